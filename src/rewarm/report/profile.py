"""A profile, and its forms: a table, a comparison and a trace."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rewarm.engines.device import Placement
from rewarm.engines.workspace import Timing
from rewarm.files.atomic import write_bytes
from rewarm.files.paths import PathLike
from rewarm.files.text import printable
from rewarm.model.description import shape_text
from rewarm.model.record import Shape
from rewarm.report.units import size_text, time_text

_LAYERS_SHOWN = 4
_KERNELS_SHOWN = 3
_UNOWNED = {"copy": "(copies)", "idle": "(between kernels)"}
_UNSTEADY = 1.25  # the typical run over the fastest


@dataclass(frozen=True)
class Row:
    """One pass of one layer, or of several that were fused. Times are seconds, and `memory` is bytes.

    `phase` is "forward", "backward", "update", "copy" or "idle". `kernels` has the slowest first.
    """

    layers: tuple[str, ...]
    phase: str
    kernels: tuple[str, ...]
    device_time: float
    enqueue_time: float
    share: float
    gflops: float
    share_of_peak: float
    memory: int


@dataclass(frozen=True, repr=False)
class Profile:
    """`runs` has the seconds of each whole run, measured apart from the rows, and `seconds` the typical one.

    It prints as a table.
    """

    name: str
    train: bool
    placement: Placement
    inputs: dict[str, Shape]
    seconds: float
    runs: tuple[float, ...]
    peak_gflops: float
    memory: int
    rows: tuple[Row, ...]
    notes: tuple[str, ...]
    _timeline: tuple[Timing, ...] = field(compare=False)

    def __repr__(self) -> str:
        header = ("layer", "pass", "device ms", "enqueue ms", "share", "GFLOP/s", "of peak", "memory", "kernel")
        lines = [_heading(self), f"On {self.placement}", *self.notes, ""]
        lines += _aligned([header, *map(_cells, self.rows)], "<<>>>>>><")
        return printable("\n".join([*lines, "", *_findings(self)]))

    def save_trace(self, path: PathLike) -> None:
        """Write one run as Chrome's trace-event JSON, which Perfetto opens."""
        write_trace(Path(path), [self])


def _heading(profile: Profile) -> str:
    inputs = ", ".join(f"{name} {shape_text(shape)}" for name, shape in profile.inputs.items())
    return f"{profile.name}: {'a training step' if profile.train else 'a prediction'} for {inputs or 'no input'}"


def _title(layers: Sequence[str], phase: str) -> str:
    return _first_few(layers, _LAYERS_SHOWN, " + ") or _UNOWNED.get(phase, "(no layer)")


def _first_few(names: Sequence[str], most: int, separator: str) -> str:
    shown = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more"]
    return separator.join(shown)


def _cells(row: Row) -> tuple[str, ...]:
    return (
        _title(row.layers, row.phase),
        row.phase,
        f"{row.device_time * 1e3:.3f}",
        f"{row.enqueue_time * 1e3:.3f}" if row.enqueue_time else "",
        f"{row.share:.1%}",
        f"{row.gflops:,.1f}" if row.gflops else "",
        f"{row.share_of_peak:.0%}" if row.gflops else "",
        size_text(row.memory) if row.memory else "",
        _first_few(row.kernels, _KERNELS_SHOWN, ", "),
    )


def _findings(profile: Profile) -> list[str]:
    rows, slowest = profile.rows, max(profile.rows, key=lambda row: (bool(row.layers), row.device_time))
    total, gflop = sum(row.device_time for row in rows), sum(row.gflops * row.device_time for row in rows)
    phases: dict[str, float] = defaultdict(float)
    for row in rows:
        phases[row.phase] += row.share
    findings = [
        f"Whole: {time_text(profile.seconds)} (the faster half of {len(profile.runs)} runs), "
        f"{gflop / profile.seconds:,.1f} GFLOP/s of a measured peak of {profile.peak_gflops:,.0f}, "
        f"in {size_text(profile.memory)}.",
        f"Rows: {time_text(total)}, {total / profile.seconds:.0%} of the whole: "
        + ", ".join(f"{phase} {share:.0%}" for phase, share in phases.items())
        + ".",
        f"Slowest: {_title(slowest.layers, slowest.phase)} ({slowest.phase}), {slowest.share:.0%}.",
    ]
    if phases["idle"] > 0.25 or sum(row.enqueue_time for row in rows) > 0.8 * total:
        findings.append("The device waits for the host to launch kernels. A larger batch would use it better.")
    if profile.seconds > _UNSTEADY * min(profile.runs):
        findings.append(f"Times vary, down to {time_text(min(profile.runs))}: something else may be running.")
    return findings


def _aligned(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)).rstrip()
        for row in rows
    ]


def place_name(profile: Profile) -> str:
    return f"{profile.placement.device}/{profile.placement.engine}"


def side_by_side(profiles: Sequence[Profile]) -> str:
    """Engines fuse differently, so a fused row's time stands at its first layer, and the others point there."""
    columns = [_by_layer(profile) for profile in profiles]
    keys = dict.fromkeys(key for column in sorted(columns, key=len, reverse=True) for key in column)
    rows = [("layer", "pass", *(f"{place_name(each)} ms" for each in profiles))]
    rows += [(*key, *(column.get(key, "") for column in columns)) for key in keys]
    rows.append(("whole", "", *(f"{each.seconds * 1e3:.3f}" for each in profiles)))
    rows.append(("speed", "", *(f"{profiles[0].seconds / each.seconds:.2f} x" for each in profiles)))
    places = [f"On {each.placement}" for each in profiles]
    table = _aligned(rows, "<<" + ">" * len(profiles))
    return printable("\n".join([_heading(profiles[0]), *places, *profiles[0].notes, "", *table]))


def _by_layer(profile: Profile) -> dict[tuple[str, str], str]:
    seconds: dict[tuple[str, str], float] = defaultdict(float)
    cells: dict[tuple[str, str], str] = {}
    for row in profile.rows:
        first = _title(row.layers[:1], row.phase)
        seconds[first, row.phase] += row.device_time
        cells |= {(layer, row.phase): f"in {first}" for layer in (first, *row.layers)}
    return cells | {key: f"{spent * 1e3:.3f}" for key, spent in seconds.items()}


def write_trace(path: Path, profiles: Sequence[Profile]) -> None:
    events = [event for number, each in enumerate(profiles, 1) for event in _trace_events(each, number)]
    write_bytes(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode())


def _trace_events(profile: Profile, process: int) -> Iterator[dict[str, Any]]:
    yield {
        "ph": "M",
        "pid": process,
        "name": "process_name",
        "args": {"name": f"{profile.name} on {place_name(profile)}"},
    }
    yield {"ph": "M", "pid": process, "tid": process, "name": "thread_name", "args": {"name": "device"}}
    end = 0
    for each in profile._timeline:
        # Perfetto drops a slice that overlaps the one before, if only by rounding.
        start = max(round(each.start * 1e9), end + 1)
        end = max(round((each.start + each.device_time) * 1e9), start)
        yield {
            "ph": "X",
            "pid": process,
            "tid": process,
            "name": _title(each.layers, each.phase),
            "cat": each.phase,
            "ts": start / 1e3,
            "dur": (end - start) / 1e3,
            "args": {"kernel": each.kernel, "pass": each.phase, "enqueue_us": each.enqueue_time * 1e6},
        }
