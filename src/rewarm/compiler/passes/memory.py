"""Give every temporary array a place, such that two that are alive at once never overlap."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

ALIGNMENT = 128


class Lifetime(NamedTuple):
    """`size` bytes are needed from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


class Slot(NamedTuple):
    slab: int
    offset: int


@dataclass(frozen=True)
class MemoryLayout:
    slots: Sequence[Slot]
    slabs: tuple[int, ...]  # their sizes in bytes


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def largest_live_set(lifetimes: Sequence[Lifetime]) -> int:
    """Return the bytes that no placement can go below."""
    changes = [(each.first, aligned(each.size)) for each in lifetimes]
    changes += [(each.last + 1, -aligned(each.size)) for each in lifetimes]
    return max(itertools.accumulate(change for _, change in sorted(changes)), default=0)


_PRIORITIES: tuple[Callable[[Lifetime], tuple[int, ...]], ...] = (
    lambda each: (-each.size, each.first),
    lambda each: (each.first - each.last, -each.size),
    lambda each: (-each.size * (each.last - each.first + 1),),
    lambda each: (-each.last, each.first, -each.size),
    lambda each: (each.first, -each.size),
)


def place(lifetimes: Sequence[Lifetime], slab_limit: int) -> MemoryLayout:
    """Try a few orders of first fit and keep the smallest. No array may be larger than `slab_limit`."""
    slab_limit -= slab_limit % ALIGNMENT
    good_enough, tried = 1.02 * largest_live_set(lifetimes), []
    for priority in _PRIORITIES:
        order = sorted(range(len(lifetimes)), key=lambda at: priority(lifetimes[at]))
        tried.append(_first_fit(lifetimes, order, slab_limit))
        if sum(tried[-1].slabs) <= good_enough:
            break
    return min(tried, key=lambda placement: sum(placement.slabs))


def _first_fit(lifetimes: Sequence[Lifetime], order: Sequence[int], slab_limit: int) -> MemoryLayout:
    placed: list[tuple[int, int, int, int]] = []  # start and end in all slabs laid end to end, first, last
    slots, slabs = [Slot(0, 0)] * len(lifetimes), list[int]()
    for at in order:
        size, first, last = lifetimes[at]
        size, start = aligned(size), 0
        for low, high, _, _ in sorted(each for each in placed if each[2] <= last and each[3] >= first):
            if start + size <= low:
                break
            start = max(start, high)
            if start % slab_limit + size > slab_limit:
                start += slab_limit - start % slab_limit
        placed.append((start, start + size, first, last))
        slab, offset = slots[at] = Slot(*divmod(start, slab_limit))
        slabs += [0] * (slab + 1 - len(slabs))
        slabs[slab] = max(slabs[slab], offset + size)
    return MemoryLayout(slots, tuple(slabs))
