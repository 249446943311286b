"""Time contenders side by side."""

import contextlib
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

OURS = "rewarm"

_PAUSE = 0.06  # lets the last contender's idle threads stop spinning
_BURST = 0.2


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

    `answer` is what it computed, to be held against rewarm's; None only where it cannot be had.
    """

    name: str
    call: Callable[[], object]
    answer: list[np.ndarray] | None = None
    self_timed: bool = False
    engine: str = ""


@dataclass(frozen=True)
class Workload:
    """`enter` returns the contenders, rewarm first, and leaves their closing to the stack.

    `target` is the wanted ratio of the fastest peer's time to rewarm's. Answers must agree within
    `tolerance` of their largest magnitude.
    """

    name: str
    enter: Callable[[contextlib.ExitStack], list[Contender]]
    target: float | None = None
    tolerance: float = 1e-3
    rounds: int = 7


@dataclass(frozen=True)
class Result:
    workload: str
    engine: str
    target: float | None
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def peer(self) -> str:
        return min((name for name in self.seconds if name != OURS), key=self.seconds.__getitem__)

    @property
    def ratio(self) -> float:
        return self.seconds[self.peer] / self.seconds[OURS]


def measure(workload: Workload) -> Result:
    with contextlib.ExitStack() as stack:
        contenders = workload.enter(stack)
        require_agreement(workload, contenders)
        times = {each.name: [] for each in contenders}
        for _ in range(workload.rounds):
            for each in contenders:
                time.sleep(_PAUSE)
                times[each.name] += burst(each)
    medians = {name: statistics.median(each) for name, each in times.items()}
    return Result(workload.name, contenders[0].engine, workload.target, medians)


def burst(contender: Contender) -> list[float]:
    times, started = [], time.perf_counter()
    while not times or time.perf_counter() - started < _BURST:
        before = time.perf_counter()
        result = contender.call()
        times.append(result if contender.self_timed else time.perf_counter() - before)
    return times


def require_agreement(workload: Workload, contenders: list[Contender]) -> None:
    ours = contenders[0].answer
    for array in ours or ():
        if (
            not np.isfinite(array).all()
            or not array.any()
            or (array.size > 1 and array.std() < 1e-3 * abs(array).max())
        ):
            raise AssertionError(f"{workload.name}: an output is degenerate, so its timing would prove nothing")
    for peer in contenders[1:]:
        if ours is None or peer.answer is None:
            continue
        for found, expected in zip(peer.answer, ours, strict=True):
            error = abs(np.ravel(found) - np.ravel(expected)).max() / abs(expected).max()
            if not error <= workload.tolerance:
                raise AssertionError(f"{workload.name}: {peer.name} and {OURS} differ by {error:.2g}")
