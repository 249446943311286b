"""What this machine has: its cores, instruction sets and free memory."""

import functools
import math
import os
import platform
from pathlib import Path

import psutil


def cores() -> int:
    """Return how many this process may keep busy: those of its affinity, within its cgroup's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *_quotas()])


def threads() -> int:
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(wanted), cores()) if wanted.isdecimal() and int(wanted) else cores()


@functools.cache
def _quotas(root: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> list[int]:
    """Return the CPU quota of each cgroup around this process, in whole cores, of version 2 or 1."""
    places = {Path(line.split(":", 2)[2].lstrip("/")) for line in _text(own).splitlines()} or {Path()}
    groups = {group for place in places for group in (place, *place.parents)}
    texts = [_text(root / group / "cpu.max") for group in groups]
    texts += [
        " ".join(_text(root / "cpu" / group / f"cpu.cfs_{each}_us") for each in ("quota", "period")) for group in groups
    ]
    pairs = [words for words in map(str.split, texts) if len(words) == 2 and words[0].isdecimal()]
    return [math.ceil(int(quota) / int(period)) for quota, period in pairs]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def total_memory() -> int:
    return int(psutil.virtual_memory().total)


def free_memory() -> int:
    """A container's limit counts too, since the kernel enforces it by killing."""
    free = int(psutil.virtual_memory().available)
    try:
        return min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) - psutil.Process().memory_info().rss)
    except (OSError, ValueError):
        return free


def processor_fact(name: str) -> str:
    """Return one of Linux's facts about the first core, or nothing on another system."""
    try:
        with Path("/proc/cpuinfo").open(encoding="ascii", errors="replace") as file:
            return next((line.partition(":")[2].strip() for line in file if line.startswith(name)), "")
    except OSError:
        return ""


@functools.cache
def processor_name() -> str:
    return processor_fact("model name") or platform.processor() or platform.machine()
