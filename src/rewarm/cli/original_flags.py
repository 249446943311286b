"""What the commands that take an original program's flags share: `caffe`, `darknet` and `waifu2x`."""

import difflib
from collections.abc import Callable, Iterable, Iterator

import typer

from rewarm.errors import RewarmError

_MAX_DIGITS = 9


def register_unparsed(app: typer.Typer, command: Callable[[typer.Context], None]) -> None:
    """Add a command that reads its own arguments, from `context.args`."""
    # With -h as an option, every flag that holds the letter would be taken for a cluster that asks for help.
    settings = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
    app.command(context_settings=settings)(command)


def wants_usage(arguments: list[str]) -> bool:
    return not arguments or not {"-h", "-help", "--help"}.isdisjoint(arguments)


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest flag, with a space after it, or nothing if none is near."""
    return "".join(f"Did you mean -{each}? " for each in difflib.get_close_matches(name, known, 1))


def value_of(flag: str, remaining: Iterator[str]) -> str:
    """Take the word that follows a flag."""
    value = next(remaining, None)
    if value is None:
        raise RewarmError(f"The flag {flag} has no value. Write it as `{flag} VALUE`.")
    return value


def is_whole(text: str) -> bool:
    return text.isdecimal() and len(text) <= _MAX_DIGITS
