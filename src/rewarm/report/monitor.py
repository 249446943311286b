"""Warn, once each, of a stage that creeps, memory that leaks and a device that starves."""

import functools
import os
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping

import psutil

from rewarm.report.events import Event
from rewarm.report.trend import Trend
from rewarm.report.units import size_text, time_text

WINDOW_SECONDS = 2.0
_FINEST_SCALE = 2  # points of 4 windows, so a rise must last a minute and a half
_CREEP = 0.2  # of the best time for a whole step
_LEAK_BYTES = 64 * 2**20
_DATA_CACHE_BYTES = 256 * 2**20  # what a run's sources may keep as they go through their first epoch
_STARVED_WINDOWS = range(15, 60)  # the fewest and the most that are judged
_STARVED_SHARE = 0.8
_PERIODIC = ("test", "snapshot")

_CREEP_ADVICE = {
    "data": (
        "waiting for data",
        "Check whether the disk or the network is busy, and whether later inputs are larger.",
    ),
    "copy": ("copying to the device", "Check whether the machine has begun to swap."),
    "compute": (
        "computing",
        "Check the device's temperature and what else runs on it, or try another --engine; "
        "`rewarm profile` shows what each layer should take.",
    ),
    "output": ("handling results", "Check the disk that they go to, and whatever reads them."),
}


@functools.lru_cache(1)
def _process(identity: int) -> psutil.Process:
    return psutil.Process(identity)


def memory_in_use() -> int:
    """Resident bytes less those of mapped files: reading through a database would look like a leak."""
    memory = _process(os.getpid()).memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


class Monitor:
    """Reads no clock: callers say what their work took. `unit` is what they count, such as "frame".

    A `live` source sets the pace itself, so waiting for it is no fault. `cache_bytes` is how far memory
    may grow by design.
    """

    def __init__(self, warn: Callable[[str], None], unit: str, live: bool = False, cache_bytes: int = 0) -> None:
        self.warn, self.unit, self.live = warn, unit, live
        self.leak_bytes = _LEAK_BYTES + cache_bytes
        self.said: set[str] = set()
        self.restart()

    def restart(self) -> None:
        """Forget the pace so far, since the work is about to change."""
        self.count = 0.0
        self.seconds: dict[str, float] = defaultdict(float)
        self.times: dict[str, Trend] = defaultdict(lambda: Trend(_FINEST_SCALE))
        self.memory = Trend(_FINEST_SCALE)
        self.best = float("inf")
        self.waits: deque[float] = deque(maxlen=_STARVED_WINDOWS.stop)

    def add(self, count: float, seconds: Mapping[str, float], memory: int | None = None) -> None:
        """Take `count` more units, with their `seconds` of "data", "copy", "compute" and "output".

        Without `memory`, the process's is looked up once in each window.
        """
        self.count += count
        for stage, spent in seconds.items():
            if stage not in _PERIODIC:
                self.seconds[stage] += spent
        if self.count and sum(self.seconds.values()) >= WINDOW_SECONDS:
            each = {stage: spent / self.count for stage, spent in self.seconds.items()}
            self.count, self.seconds = 0.0, defaultdict(float)
            self.check_pace(each)
            self.check_supply(each)
            self.check_memory(memory_in_use() if memory is None else memory)

    def check_pace(self, each: Mapping[str, float]) -> None:
        self.best = min(self.best, sum(each.values()))
        for stage, spent in each.items():
            if rise := self.times[stage].add(spent, _CREEP * self.best):
                doing, remedy = _CREEP_ADVICE[stage]
                self.once(
                    stage,
                    f"The time per {self.unit} keeps rising: {doing} took {time_text(rise[0])} and now takes "
                    f"{time_text(rise[1])}. {remedy}",
                )

    def check_supply(self, each: Mapping[str, float]) -> None:
        self.waits.append(each.get("data", 0.0) / sum(each.values()))
        starved = sum(share > 0.5 for share in self.waits) >= _STARVED_SHARE * len(self.waits)
        if starved and len(self.waits) >= _STARVED_WINDOWS.start and not self.live:
            self.once(
                "starved",
                f"The device spends {sum(self.waits) / len(self.waits):.0%} of its time waiting for data. Put the "
                "data on a faster disk, store images near the size that the net takes, or free some CPU cores.",
            )

    def check_memory(self, memory: int) -> None:
        if rise := self.memory.add(memory, self.leak_bytes):
            self.once(
                "memory",
                f"This process's memory keeps rising: it was {size_text(rise[0])} and is now {size_text(rise[1])}. "
                "Stop and resume before it runs out. Unless your own code keeps results, try another --engine, "
                "since a driver may be leaking.",
            )

    def once(self, subject: str, text: str) -> None:
        if subject not in self.said:
            self.said.add(subject)
            self.warn(text)


class RunMonitor:
    """The monitor as a view of a training run's events."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self.place = ""
        self.monitor = Monitor(lambda text: warn(self.place + text), "step", cache_bytes=_DATA_CACHE_BYTES)

    def __call__(self, event: Event) -> None:
        if event.kind == "steps":
            self.monitor.add(len(event["losses"]), event["seconds"], event["memory"])
        elif event.kind == "stage":
            self.place = f"In the stage {event['name']!r}: " if event["count"] > 1 else ""
            self.monitor.restart()


class TimeSplit:
    """Where a run's time has gone. Tests on another device take none of it, unless training waits for them."""

    def __init__(self) -> None:
        self.spent: Counter[str] = Counter()
        self.devices: list[str] = []
        self.unclaimed = 0.0

    def __call__(self, event: Event) -> None:
        if event.kind == "start":
            self.devices = str(event["device"]).split(",")
        elif event.kind == "test" and event["device"] in self.devices:
            self.spent.update(test=event["seconds"])
            self.unclaimed += event["seconds"]
        elif event.kind == "steps":
            # The loop counts the tests between its steps too, but not those before the first or after the last.
            seconds = event["seconds"]
            self.spent.update({**seconds, "test": max(seconds["test"] - self.unclaimed, 0.0)})
            self.unclaimed = 0.0

    def shares(self) -> dict[str, float]:
        total = self.spent.total()
        return {activity: spent / total for activity, spent in self.spent.most_common() if spent > 0}

    def __str__(self) -> str:
        return ", ".join(f"{activity} {share:.0%}" for activity, share in self.shares().items() if share >= 0.005)
