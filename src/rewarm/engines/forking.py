"""A forked child has its parent's memory but none of its threads, so what waits on those would wait for ever."""

import ctypes
import os
import weakref
from typing import Protocol


class Forkable(Protocol):
    def after_fork(self) -> None: ...


_WATCHED = weakref.WeakSet[Forkable]()


def watch(each: Forkable) -> None:
    """Have `after_fork` called in every child that is forked while the object lives."""
    _WATCHED.add(each)


def abandon(*inherited: object) -> None:
    """Never free these, not even at the exit: freeing them would join threads that are not there."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def _in_child() -> None:
    for each in list(_WATCHED):
        each.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
