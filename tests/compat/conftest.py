import ctypes
import sys

import pytest

from rewarm.compat.caffe import runtime
from rewarm.compat.darknet import library


@pytest.fixture(autouse=True)
def untouched_process(tmp_path, monkeypatch):
    """The stand-ins change the process, which other tests share."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOG_minloglevel", "1")
    monkeypatch.setattr(sys, "path", list(sys.path))
    for mode in (runtime.MODE, library.MODE):
        monkeypatch.setattr(mode, "device", "cpu")
        monkeypatch.setattr(mode, "engine", "torch")
    yield
    # CPython cannot take a __new__ off a class again, so a plain one replaces it.
    if "__new__" in vars(ctypes.CDLL):
        ctypes.CDLL.__new__ = staticmethod(lambda cls, *_, **__: object.__new__(cls))
    for name in [name for name in sys.modules if name.split(".")[0] in ("caffe", "darknet", "own_layers")]:
        del sys.modules[name]
