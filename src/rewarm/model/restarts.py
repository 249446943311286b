"""A schedule that starts over."""

import math

from rewarm.model.record import record
from rewarm.model.schedules import Schedule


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
