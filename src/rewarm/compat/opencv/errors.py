"""Scripts catch `cv2.error`, so rewarm's errors become that too once OpenCV is loaded."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from rewarm.errors import RewarmError

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

_STS_ERROR = -2  # OpenCV's code for an error of no special kind


@functools.cache
def _both(ours: type, theirs: type) -> type:
    message = property(str)
    return type(
        ours.__name__,
        (ours, theirs),
        {"__module__": ours.__module__, "code": _STS_ERROR, "msg": message, "err": message},
    )


def raises_cv2_errors(function: Function) -> Function:
    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        try:
            return function(*arguments, **named)
        except RewarmError as error:
            ours: type = type(error)
            theirs = getattr(sys.modules.get("cv2"), "error", Exception)
            if not isinstance(error, theirs):
                error.__class__ = _both(ours, theirs)
            raise

    return cast(Function, call)


def methods_raise_cv2_errors(cls: Class) -> Class:
    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
            setattr(cls, name, raises_cv2_errors(member))
    return cls
