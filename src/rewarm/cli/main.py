"""The entry point. Each module in `rewarm.cli.commands` is named after its command, and has a `register(app)`."""

import contextlib
import gc
import importlib.util
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

import rewarm
from rewarm.cli import quick
from rewarm.cli.help import Command, Program
from rewarm.cli.output import say
from rewarm.discovery import import_all
from rewarm.errors import RewarmError, RewarmWarning

_COMMANDS = "rewarm.cli.commands"
_PYTHON_LAYERS = "--python-layers"
_BRIEF_COMMANDS = ("classify", "detect", "predict")
_INTERRUPTED = 130


def _show_version(asked: bool) -> None:
    if asked:
        print(f"rewarm {rewarm.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks. It may stand anywhere.")] = False,
    python_layers: Annotated[
        bool,
        typer.Option(_PYTHON_LAYERS, help="Let a Caffe net's Python layers run their code. It may stand anywhere."),
    ] = False,
) -> None:
    """Train, resume, test, run, profile and export Caffe, Darknet, Torch7, Mocha.jl and DBN models."""


def build_app(command: str = "") -> typer.Typer:
    """Given a command's name, the others are left out, which spares every launch their set-up."""
    app = typer.Typer(
        cls=Program,
        callback=_root,
        rich_markup_mode=None,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    own = f"{_COMMANDS}.{command}"
    known = command.isalnum() and importlib.util.find_spec(own)
    for module in [importlib.import_module(own)] if known else import_all(_COMMANDS):
        module.register(app)
    for each in app.registered_commands:
        each.cls = Command
    return app


def _run_quickly(words: Sequence[str]) -> bool:
    if not words or words[0] not in _BRIEF_COMMANDS:
        return False
    command = getattr(importlib.import_module(f"{_COMMANDS}.{words[0]}"), words[0])
    arguments = quick.arguments_for(command, words[1:])
    if arguments is not None:
        command(**arguments)
    return arguments is not None


def _permission(python_layers: bool) -> contextlib.AbstractContextManager[None]:
    if not python_layers:
        return contextlib.nullcontext()
    from rewarm.model.ops.python_layer import allowing

    return allowing(True)


def run(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit status."""
    if list(arguments[:1]) == ["run"]:  # a script's flags, warnings and errors are none of rewarm's business
        return int(importlib.import_module(f"{_COMMANDS}.run").run_script(arguments[1:]))
    try:
        with warnings.catch_warnings(), _permission(_PYTHON_LAYERS in arguments):
            warnings.simplefilter("default", RewarmWarning)
            warnings.filterwarnings("ignore", "Image size .* could be decompression bomb")  # limits.py has the say
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            words = [each for each in arguments if each not in ("--debug", _PYTHON_LAYERS)]
            if not _run_quickly(words):
                build_app(*words[:1])(words, prog_name="rewarm")
    except typer.Exit as leaving:
        return leaving.exit_code
    except KeyboardInterrupt:
        return _INTERRUPTED
    except SystemExit as leaving:
        return leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
    except Exception as error:
        if "--debug" in arguments:
            raise
        if isinstance(error, RewarmError | OSError):
            say(f"error: {error}")
        elif isinstance(error, MemoryError):
            say("error: this machine is out of memory. Use a smaller input, batch or tile.")
        else:
            say(f"internal error: {error!r}\nThis is a fault in rewarm. Run again with --debug to see where.")
        return 1
    return 0


def main() -> None:
    # OpenMP's threads spin for milliseconds by default, which makes small steps crawl on a busy machine.
    os.environ.setdefault("GOMP_SPINCOUNT", "20000")
    # Searching the libraries' objects for garbage, as they load and again at the exit, takes a fifth of a short launch.
    # The brief commands make no garbage as they go, so they can put the first search off until after their start.
    gc.set_threshold(150_000 if set(sys.argv[1:2]) & set(_BRIEF_COMMANDS) else 50_000)
    # Under `> result.txt` on Windows the encoding is a code page, which lacks the letters of many names.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
