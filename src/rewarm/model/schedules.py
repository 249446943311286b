"""Learning rates and momenta as functions of the number of updates already made."""

import math

from rewarm.model.record import record


class Schedule:
    def at(self, step: int) -> float:
        raise NotImplementedError


@record("fixed")
class Fixed(Schedule):
    value: float

    def at(self, step: int) -> float:
        return self.value


@record("staircase")
class Staircase(Schedule):
    """base * factor ** (step // every), held between `low` and `high`. Exponential if `every` is 1."""

    base: float
    factor: float
    every: int = 1
    low: float = -math.inf
    high: float = math.inf

    def at(self, step: int) -> float:
        try:
            value = self.base * self.factor ** (step // self.every)
        except OverflowError:
            value = math.inf
        return min(max(value, self.low), self.high)


@record("milestones")
class Milestones(Schedule):
    """`base` times the factor of every milestone reached."""

    base: float
    steps: tuple[int, ...]
    factors: tuple[float, ...]

    def at(self, step: int) -> float:
        reached = (factor for at, factor in zip(self.steps, self.factors, strict=True) if step >= at)
        return self.base * math.prod(reached)


@record("inverse")
class Inverse(Schedule):
    """base * (1 + gamma * step) ** -power."""

    base: float
    gamma: float
    power: float = 1.0

    def at(self, step: int) -> float:
        return self.base * math.pow(1 + self.gamma * step, -self.power)


@record("polynomial")
class Polynomial(Schedule):
    """base * (1 - step / end) ** power, and zero from `end` on. With `low`, it falls so to that instead."""

    base: float
    end: int
    power: float
    low: float = 0.0

    def at(self, step: int) -> float:
        return self.low + (self.base - self.low) * (math.pow(1 - step / self.end, self.power) if step < self.end else 0)


@record("logistic")
class Logistic(Schedule):
    """base / (1 + exp(-gamma * (step - middle)))."""

    base: float
    gamma: float
    middle: int

    def at(self, step: int) -> float:
        return self.base / (1 + math.exp(min(-self.gamma * (step - self.middle), 700)))


@record("warm_up")
class WarmUp(Schedule):
    """start + (base - start) * (step / steps) ** power for the first `steps`, and `then` afterwards."""

    base: float
    steps: int
    power: float
    then: Schedule
    start: float = 0.0

    def at(self, step: int) -> float:
        if step >= self.steps:
            return self.then.at(step)
        return self.start + (self.base - self.start) * math.pow(step / self.steps, self.power)


@record("at_least")
class AtLeast(Schedule):
    schedule: Schedule
    low: float

    def at(self, step: int) -> float:
        return max(self.schedule.at(step), self.low)


@record("corrected_momentum")
class CorrectedMomentum(Schedule):
    """`value`, times the growth of `rate` in each of the first `steps`, as if the rate lay outside the velocity."""

    value: float
    rate: Schedule
    steps: int

    def at(self, step: int) -> float:
        before = self.rate.at(step - 1) if 0 < step < self.steps else 0
        return self.value * self.rate.at(step) / before if before else self.value


@record("shifted")
class Shifted(Schedule):
    """For frameworks that count updates from 1."""

    schedule: Schedule
    by: int = 1

    def at(self, step: int) -> float:
        return self.schedule.at(step + self.by)


@record("rescaled")
class Rescaled(Schedule):
    """`schedule` times `factor`, stretched so that it reaches its step `old` at step `new`."""

    schedule: Schedule
    old: int = 1
    new: int = 1
    factor: float = 1.0

    def at(self, step: int) -> float:
        return self.factor * self.schedule.at(step * self.old // self.new)


@record("ramp")
class Ramp(Schedule):
    """base + slope * (step // every), and at most `high`."""

    base: float
    slope: float
    every: int
    high: float

    def at(self, step: int) -> float:
        return min(self.base + self.slope * (step // self.every), self.high)


@record("piecewise")
class Piecewise(Schedule):
    """Each piece takes over at the end of the one before, and sees the whole step count. The last never ends."""

    ends: tuple[int, ...]
    pieces: tuple[Schedule, ...]

    def at(self, step: int) -> float:
        return self.pieces[min(sum(step >= end for end in self.ends), len(self.pieces) - 1)].at(step)


@record("cosine_restarts")
class CosineRestarts(Schedule):
    """Half a cosine from `base` down to `low` in each cycle. Each cycle is `growth` times as long as the last."""

    base: float
    low: float
    cycle: int
    growth: int = 2

    def at(self, step: int) -> float:
        cycle = self.cycle
        if self.growth <= 1 and step > cycle:
            step = (step - 1) % cycle + 1
        while step > cycle:
            step, cycle = step - cycle, cycle * self.growth
        return self.low + (self.base - self.low) * (1 + math.cos(math.pi * step / cycle)) / 2


def base_rate(schedule: Schedule) -> float:
    """Return the rate that a definition states, which warming up and decay are relative to."""
    if isinstance(schedule, Rescaled | Shifted):
        return getattr(schedule, "factor", 1.0) * base_rate(schedule.schedule)
    if isinstance(schedule, Piecewise):
        return base_rate(schedule.pieces[0])
    return getattr(schedule, "base", schedule.at(0))
