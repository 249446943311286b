"""The settings that PoCL reads from the environment when it starts. The user's own always stand."""

import atexit
import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from rewarm.errors import DeviceError
from rewarm.host import cores

PLATFORM = "Portable Computing Language"

_ROOM = 2**22
_THREAD_COUNTS = ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")  # before version 4, and since
_OURS = "REWARM_POCL_SETTINGS"  # names what a parent process chose, which its children choose anew
_PREFIX = "rewarm-pocl-"
_ABANDONED_AFTER = 30 * 24 * 3600


def thread_settings(given: Mapping[str, str], usable: int, present: int) -> dict[str, str]:
    """Keep to this process's cores and to OMP_NUM_THREADS, as the other engines do.

    Threads that are free to move often wake on one core, and then take turns. But PoCL can only pin
    thread n to core n, which is right only for one device with a thread on every core.
    """
    if any(name in given for name in _THREAD_COUNTS):
        return {}
    wanted = given.get("OMP_NUM_THREADS", "")
    threads = min(int(wanted), usable) if wanted.isdecimal() and int(wanted) else usable
    if threads < present:
        return dict.fromkeys(_THREAD_COUNTS, str(threads))
    return {} if "POCL_DEVICES" in given else {"POCL_AFFINITY": "1"}


def configure() -> None:
    inherited = dict(each.partition("=")[::2] for each in os.environ.get(_OURS, "").split("\n") if each)
    for name, value in inherited.items():
        if os.environ.get(name) == value:
            del os.environ[name]
    # Work-group sizes are part of our kernels already, and a specialised copy would double the compile time.
    settings = {"POCL_WORK_GROUP_SPECIALIZATION": "0"} | thread_settings(os.environ, cores(), os.cpu_count() or 1)
    if os.environ.get("REWARM_OPENCL_KERNELS") == "gpu":
        settings["POCL_WORK_GROUP_METHOD"] = "loops"  # vectorising across a work-group doubles the compile time
    if "POCL_CACHE_DIR" not in os.environ:
        settings["POCL_CACHE_DIR"] = _private_folder()
    ours = {name: value for name, value in settings.items() if name not in os.environ}
    os.environ.update(ours | {_OURS: "\n".join(f"{name}={value}" for name, value in ours.items())})


def require_room() -> None:
    """PoCL ends the process when it cannot write a kernel's files, so try that first."""
    folder = Path(os.environ["POCL_CACHE_DIR"])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            if file.write(bytes(_ROOM)) < _ROOM:
                raise OSError("the disk is full")
    except OSError as error:
        raise DeviceError(
            f"PoCL cannot write its kernels into {folder}: {error}. Free some disk space, or set POCL_CACHE_DIR"
        ) from error


def _private_folder() -> str:
    """Make a folder for this process alone, outside our cache. PoCL aborts on a damaged or missing file in its own."""
    folder = tempfile.mkdtemp(prefix=_PREFIX)
    atexit.register(_remove_folders, Path(folder), os.getpid())
    return folder


def _remove_folders(own: Path, owner: int) -> None:
    """Remove this process's folder, and those that killed processes left behind long ago."""
    if os.getpid() != owner:
        return
    shutil.rmtree(own, ignore_errors=True)
    with contextlib.suppress(OSError):
        for folder in own.parent.glob(f"{_PREFIX}*"):
            if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER:
                shutil.rmtree(folder, ignore_errors=True)
