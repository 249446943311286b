"""Turn the timings of several runs into the rows of a profile."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from rewarm.engines.workspace import Timing
from rewarm.profiling.work import Key, Work
from rewarm.report.profile import Row

Group = tuple[frozenset[str], str]  # layers, phase

_IDLE = "idle"
_PHASES = ("copy", "forward", "backward", "update", _IDLE)


def end_to_end(timelines: Sequence[Sequence[Timing]]) -> list[Timing]:
    """Join timings that each have a clock of their own."""
    joined: list[Timing] = []
    for timeline in filter(None, timelines):
        offset = duration(joined) - timeline[0].start
        joined += [replace(each, start=each.start + offset) for each in timeline]
    return joined


def duration(timeline: Sequence[Timing]) -> float:
    return max((each.start + each.device_time for each in timeline), default=0.0)


def rows_of(runs: Sequence[Sequence[Timing]], work: Work, peak_flops: float) -> list[Row]:
    """Average `runs`. Gaps between kernels are measured too, and get a row where there are any."""
    kernels: dict[Group, Counter[str]] = defaultdict(Counter)
    enqueued: Counter[Group] = Counter()
    homes = _homes([each for run in runs for each in run])
    for run in runs:
        for each in run:
            group = homes[frozenset(each.layers), each.phase]
            kernels[group].update({each.kernel: each.device_time / len(runs)})
            enqueued.update({group: each.enqueue_time / len(runs)})
    seconds: dict[Group, float] = {group: each.total() for group, each in kernels.items()}
    idle = sum(map(duration, runs)) / len(runs) - sum(seconds.values())
    if idle > 1e-7:
        seconds[frozenset(), _IDLE] = idle

    # A layer that is spread over several rows has its work shared out by their times.
    spread: Counter[Key] = Counter()
    for (layers, phase), spent in seconds.items():
        spread.update({(layer, phase): spent for layer in layers})
    rows, total = [], sum(seconds.values())
    for group in sorted(seconds, key=lambda group: _place(group, work)):
        (layers, phase), spent = group, seconds[group]
        flops = sum(work.flops[layer, phase] * spent / spread[layer, phase] for layer in layers if spent)
        rate = flops / spent if spent else 0.0
        row = Row(
            layers=tuple(sorted(layers, key=lambda layer: work.order.get(layer, 0))),
            phase=phase,
            kernels=tuple(name for name, _ in kernels[group].most_common() if name),
            device_time=spent,
            enqueue_time=enqueued[group],
            share=spent / total if total else 0.0,
            gflops=rate / 1e9,
            share_of_peak=rate / peak_flops,
            memory=sum(work.memory[layer, phase] for layer in layers),
        )
        rows.append(row)
    return rows


def _homes(timings: Sequence[Timing]) -> dict[Group, Group]:
    """A kernel that serves some of a fused row's layers, as by packing their weights, joins that row."""
    seconds: Counter[Group] = Counter()
    for each in timings:
        seconds.update({(frozenset(each.layers), each.phase): each.device_time})
    holding: dict[Key, list[Group]] = defaultdict(list)
    homes = {}
    for group in sorted(seconds, key=lambda group: -len(group[0])):
        layers, phase = group
        wider = [each for each in holding[min(layers, default=""), phase] if layers < each[0]]
        homes[group] = home = max(wider, key=seconds.__getitem__, default=group)
        for layer in layers if home == group else ():
            holding[layer, phase].append(group)
    return homes


def _place(group: Group, work: Work) -> tuple[int, bool, list[int]]:
    layers, phase = group
    sign = -1 if phase == "backward" else 1
    return _PHASES.index(phase), not layers, sorted(sign * work.order.get(layer, 0) for layer in layers)
