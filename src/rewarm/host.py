"""What this machine has: its cores, instruction sets and free memory."""

import os
import platform
from pathlib import Path

import psutil


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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


def processor_name() -> str:
    return processor_fact("model name") or platform.processor() or platform.machine()
