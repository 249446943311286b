"""Tell a quantity that keeps rising from one that is merely disturbed."""

import itertools
from collections import deque

_POINTS = 12
_SMALLEST_STRIDE = 0.1  # of the mean stride from point to point


class Trend:
    """Follows a series at every time scale, in memory that grows with the logarithm of its length.

    A point at one scale is the lower of two at the scale below. Interference only ever adds, so this
    floor forgets bursts and periodic work, while a drift doubles from scale to scale until it shows.
    """

    def __init__(self, finest: int = 0) -> None:
        """Scales below `finest` are too short to judge by."""
        self.finest = finest
        self.scales: list[_Scale] = []

    def add(self, value: float, least_rise: float) -> tuple[float, float] | None:
        """Return where a steady rise of at least `least_rise` began and where it is now, if there is one."""
        found = None
        for number in itertools.count():
            if number == len(self.scales):
                self.scales.append(_Scale())
            scale = self.scales[number]
            rise = scale.add(value)
            if rise and number >= self.finest and rise[1] - rise[0] >= least_rise:
                found = rise
            if scale.count % 2:
                break
            value = min(value, scale.points[-2])
        return found


class _Scale:
    def __init__(self) -> None:
        self.points: deque[float] = deque(maxlen=_POINTS)
        self.count = 0
        self.highest = 0.0

    def add(self, value: float) -> tuple[float, float] | None:
        """A neighbour that moves in makes one stride, and one that comes and goes sets no record."""
        is_record, self.highest = value > self.highest, max(value, self.highest)
        self.points.append(value)
        self.count += 1
        if not is_record or len(self.points) < _POINTS:
            return None
        least = _SMALLEST_STRIDE * (value - self.points[0]) / (_POINTS - 1)
        steady = all(later - earlier > least for earlier, later in itertools.pairwise(self.points))
        return (self.points[0], value) if steady else None
