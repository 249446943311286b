"""pycaffe's settings of the whole process, and its small helpers."""

import time
from typing import Any

from rewarm.compat.caffe.data_layers import HOST_LAYERS
from rewarm.compat.caffe.log import GLOG
from rewarm.compat.caffe.runtime import MODE
from rewarm.discovery import import_all
from rewarm.errors import DeviceError
from rewarm.formats.caffe.layer import TRANSLATORS
from rewarm.formats.caffe.selection import DATA_SETTINGS

_NO_NCCL = "The stand-in for pycaffe runs one solver on one device. For several, use `rewarm caffe train -gpu all`."


class _Gpu:
    number = 0


def set_mode_cpu() -> None:
    MODE.scripted = None


def set_mode_gpu() -> None:
    """Nets that exist already move there at their next pass."""
    MODE.use_gpu(_Gpu.number, "caffe.set_mode_gpu()")


def set_device(device_id: int) -> None:
    _Gpu.number = device_id
    if MODE.scripted:
        set_mode_gpu()


def layer_type_list() -> list[str]:
    import_all("rewarm.formats.caffe.layers")
    return sorted({*TRANSLATORS, *DATA_SETTINGS, *HOST_LAYERS, "Python"})


def init_log(level: int = 0, stderr: bool = True) -> None:
    GLOG.level = level


def log(text: str) -> None:
    GLOG(text)


def has_nccl() -> bool:
    return False


def solver_count() -> int:
    return 1


def solver_rank() -> int:
    return 0


def set_solver_count(count: int) -> None:
    if count != 1:
        raise DeviceError(_NO_NCCL)


def set_solver_rank(rank: int) -> None:
    set_solver_count(rank + 1)


def set_multiprocess(value: bool) -> None:
    """With one solver, it means nothing."""


class NCCL:
    def __init__(self, *_: Any) -> None:
        raise DeviceError(_NO_NCCL)

    @staticmethod
    def new_uid() -> bytes:
        raise DeviceError(_NO_NCCL)


class Timer:
    def __init__(self) -> None:
        self._started: float | None = None
        self._seconds = 0.0

    def start(self) -> None:
        self._started = self._started or time.perf_counter()

    def stop(self) -> None:
        if self._started is not None:
            self._seconds, self._started = time.perf_counter() - self._started, None

    @property
    def ms(self) -> float:
        self.stop()
        return self._seconds * 1e3
