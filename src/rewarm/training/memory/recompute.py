"""Choose where the backward pass restarts the forward one."""

import itertools
import math
from collections.abc import Iterator

from rewarm.model.job import Job

_SEGMENT_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24, 32)


def candidates(job: Job) -> Iterator[tuple[int, ...]]:
    """Yield sets of checkpoints, from the least recomputation to the most."""
    shapes, nodes = job.shapes(), job.graph.nodes
    produced = [sum(math.prod(shapes[value]) for value in node.outputs) for node in nodes]
    before = [0, *itertools.accumulate(produced)]
    last_use = {value: at for at, node in enumerate(nodes) for value in node.inputs}
    changes = [0] * (len(nodes) + 2)
    for at, node in enumerate(nodes):
        for value in node.outputs:
            changes[at + 1] += math.prod(shapes[value])
            changes[last_use.get(value, at) + 1] -= math.prod(shapes[value])
    crossing = list(itertools.accumulate(changes))

    seen = set()
    for count in _SEGMENT_COUNTS:
        if count > len(nodes):
            return
        share = before[-1] / count
        # A cut costs what crosses it, for the whole step, and what it adds to the longer of its segments.
        cuts = {
            min(range(1, len(nodes)), key=lambda at: 2 * crossing[at] + abs(before[at] - number * share))
            for number in range(1, count)
        }
        if (chosen := tuple(sorted(cuts))) not in seen:
            seen.add(chosen)
            yield chosen
