"""Time contenders side by side."""

import contextlib
import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

OURS = "rewarm"
FLOAT32 = "float32"

_PAUSE = 0.06  # lets the last contender's idle threads stop spinning
_BURST = 0.2
_NOISE = 0.05
_NARROW_TOLERANCES = {"mixed": 0.1, "int8": 0.5}  # these catch nonsense; accuracy is measured on trained models


@dataclass(frozen=True)
class Context:
    """`folder` is scratch space. `models` is a folder of the user's own models, if they gave one."""

    folder: Path
    device: str = "cpu"
    engine: str | None = None
    models: Path | None = None


@dataclass(frozen=True)
class Contender:
    """`call` does the work once. If it does several units, it is `self_timed` and returns the seconds for one.

    `answer` is what it computed, to be held against the first contender's `reference`, or else its answer; None
    only where it cannot be had. `peak_seconds` is what the work would take at the device's peak.
    """

    name: str
    call: Callable[[], object]
    answer: list[np.ndarray] | None = None
    self_timed: bool = False
    engine: str = ""
    precision: str = FLOAT32
    reference: list[np.ndarray] | None = None
    peak_seconds: float | None = None

    @property
    def title(self) -> str:
        return self.name if self.precision == FLOAT32 else f"{self.name} {self.precision}"


@dataclass(frozen=True)
class Workload:
    """`enter` returns the contenders, rewarm first, and leaves their closing to the stack.

    `target` is the wanted ratio of the fastest peer's time to rewarm's. Answers must agree within
    `tolerance` of their largest magnitude. rewarm may contend in narrow types too, each a row with `narrow_target`.
    The rows of `headline` workloads are also averaged.
    """

    name: str
    enter: Callable[[contextlib.ExitStack], list[Contender]]
    target: float | None = None
    tolerance: float = 1e-3
    rounds: int = 7
    narrow_target: float | None = None
    headline: bool = False


@dataclass(frozen=True)
class Result:
    """One row: rewarm in one precision, against the peers in that precision and in float32.

    `errors` are of the largest magnitude in the reference. `spread` holds the quartiles of the rounds' ratios.
    `peak_share` is of the float32 peak, and counts a direct convolution's arithmetic: Winograd and narrow types
    can pass 1.
    """

    workload: str
    engine: str
    target: float | None
    seconds: dict[str, float]
    errors: dict[str, float]
    spread: tuple[float, float]
    precision: str = FLOAT32
    peak_share: float | None = None
    headline: bool = False

    @property
    def ratio(self) -> float:
        return min(each for name, each in self.seconds.items() if name != OURS) / self.seconds[OURS]

    @property
    def is_tie(self) -> bool:
        return abs(self.ratio - 1) < _NOISE or self.spread[0] <= 1 <= self.spread[1]


def measure(workload: Workload) -> list[Result]:
    with contextlib.ExitStack() as stack:
        contenders = workload.enter(stack)
        errors = checked_errors(workload, contenders)
        rounds = {each.title: [] for each in contenders}
        for _ in range(workload.rounds):
            for each in contenders:
                time.sleep(_PAUSE)
                rounds[each.title].append(burst(each))
    return [_result(workload, ours, contenders, rounds, errors) for ours in contenders if ours.name == OURS]


def _result(workload: Workload, ours: Contender, contenders: list[Contender], rounds: dict, errors: dict) -> Result:
    peers = [each for each in contenders if each.name != OURS and each.precision in (FLOAT32, ours.precision)]
    titles = {OURS: ours.title} | {each.title: each.title for each in peers}
    seconds = {name: statistics.median(itertools.chain(*rounds[title])) for name, title in titles.items()}
    best = min((each.title for each in peers), key=seconds.__getitem__)
    pairs = zip(rounds[best], rounds[ours.title], strict=True)
    low, high = np.percentile([statistics.median(peer) / statistics.median(own) for peer, own in pairs], [25, 75])
    is_float32 = ours.precision == FLOAT32
    return Result(
        workload.name if is_float32 else f"{workload.name}, {ours.precision}",
        ours.engine,
        workload.target if is_float32 else workload.narrow_target,
        seconds,
        {name: errors[title] for name, title in titles.items() if title in errors},
        (float(low), float(high)),
        ours.precision,
        ours.peak_seconds and ours.peak_seconds / seconds[OURS],
        workload.headline,
    )


def burst(contender: Contender) -> list[float]:
    times, started = [], time.perf_counter()
    while not times or time.perf_counter() - started < _BURST:
        before = time.perf_counter()
        result = contender.call()
        times.append(result if contender.self_timed else time.perf_counter() - before)
    return times


def checked_errors(workload: Workload, contenders: list[Contender]) -> dict[str, float]:
    """Return how far each answer is from the reference. A peer's error in a narrow type is its own affair."""
    first = contenders[0]
    reference = first.reference or first.answer or []
    for array in reference:
        if (
            not np.isfinite(array).all()
            or not array.any()
            or (array.size > 1 and array.std() < 1e-3 * abs(array).max())
        ):
            raise AssertionError(f"{workload.name}: an output is degenerate, so its timing would prove nothing")
    errors = {}
    for each in contenders if first.reference else contenders[1:]:
        if not reference or each.answer is None:
            continue
        pairs = zip(each.answer, reference, strict=True)
        gaps = [abs(np.ravel(found) - np.ravel(expected)).max() / abs(expected).max() for found, expected in pairs]
        error = errors[each.title] = float(np.max(gaps))
        allowed = workload.tolerance if each.precision == FLOAT32 else _NARROW_TOLERANCES[each.precision]
        if not error <= allowed and (each.name == OURS or each.precision == FLOAT32):
            raise AssertionError(f"{workload.name}: {each.title} is off by {error:.2g}")
    return errors
