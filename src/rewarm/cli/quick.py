"""Run a plain command line without Typer's type conversion, whose pydantic takes a third of a short launch to load.

Whatever this does not accept goes to Typer, which alone gives help and explains mistakes.
"""

import argparse
import inspect
import types
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from typer.models import ArgumentInfo

_PLAIN_TYPES = (str, int, float, Path)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def arguments_for(command: Callable[..., None], words: Sequence[str]) -> dict[str, Any] | None:
    parser = _Parser(add_help=False, allow_abbrev=False)
    try:
        for parameter in inspect.signature(command).parameters.values():
            _declare(parser, parameter)
        return vars(parser.parse_intermixed_args(words))
    except ValueError:
        return None


def _declare(parser: _Parser, parameter: inspect.Parameter) -> None:
    kind, info = typing.get_args(parameter.annotation)
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        kind = typing.get_args(kind)[0]
    several = typing.get_origin(kind) is list
    kind, required = typing.get_args(kind)[0] if several else kind, parameter.default is parameter.empty
    is_checked = info.callback or info.envvar or info.min is not None or info.max is not None
    if is_checked or kind not in (*_PLAIN_TYPES, bool) or required != isinstance(info, ArgumentInfo):
        raise ValueError(parameter.name)
    if required:
        parser.add_argument(parameter.name, type=kind, nargs="+" if several else None)
        return
    # In an annotation, Typer takes an option's first name in the place of its default.
    own = [each for each in (info.default, *(info.param_decls or ())) if isinstance(each, str)]
    names = own or ["--" + parameter.name.replace("_", "-")]
    if kind is bool:
        action = "store_true" if own else argparse.BooleanOptionalAction
        parser.add_argument(*names, dest=parameter.name, default=parameter.default, action=action)
    else:
        how = "append" if several else "store"
        parser.add_argument(*names, dest=parameter.name, default=parameter.default, action=how, type=kind)
