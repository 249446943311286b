"""`rewarm run`: Python, with the stand-ins in place."""

import argparse
import atexit
import gc
import importlib.util
import os
import runpy
import sys
import traceback
import types
from collections.abc import Sequence
from pathlib import Path

import typer

from rewarm.cli import stand_ins
from rewarm.cli.original_flags import register_unparsed
from rewarm.cli.output import say
from rewarm.errors import RewarmError

_USUAL_GC_THRESHOLD = 700


def register(app: typer.Typer) -> None:
    register_unparsed(app, run)


def run(context: typer.Context) -> None:
    """Run a Python script that imports caffe or darknet, or reads their models with cv2.dnn, unchanged."""
    raise typer.Exit(run_script(context.args))


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser("rewarm run", description=run.__doc__, allow_abbrev=False)
    made.add_argument("--device", help="overrules the script's choice: auto, cpu, cuda[:N], mps or opencl[:N]")
    made.add_argument("--engine", help="native, torch, opencl or onnxruntime")
    made.add_argument("--old-indices", action="store_true", help="cv2.dnn's index shapes from before OpenCV 4.5.4")
    made.add_argument("-m", dest="module", action="store_true", help="SCRIPT is a module's name, as for python -m")
    made.add_argument("words", nargs=argparse.REMAINDER, metavar="SCRIPT ARGS", help="all after SCRIPT is the script's")
    return made


def run_script(arguments: Sequence[str]) -> int:
    """The script's errors, warnings and exit are its own, as under `python`."""
    flags = parser().parse_args(arguments)
    if not flags.words:
        parser().error("name the script to run")
    try:
        if not flags.module and not Path(flags.words[0]).is_file():
            raise RewarmError(f"There is no script {flags.words[0]}. Check the path; rewarm's flags go before it.")
        _install(flags)
    except RewarmError as error:
        say(f"error: {error}")
        return 1
    sys.argv = flags.words
    # `main` spares rewarm's own commands most collections and the last, which writes the files that are left open.
    gc.set_threshold(_USUAL_GC_THRESHOLD)
    atexit.register(gc.unfreeze)
    try:
        _execute(flags.words[0], flags.module)
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0


def _install(flags: argparse.Namespace) -> None:
    from rewarm import caffe, darknet, dnn
    from rewarm.compat import old_libraries
    from rewarm.engines.choice import Preference, choose

    place = {"device": flags.device, "engine": flags.engine}
    if flags.device or flags.engine:
        choose(flags.device or "auto", flags.engine, Preference(False))
    caffe.install(**place)
    darknet.install(**place)
    if importlib.util.find_spec("cv2"):
        dnn.install(old_indices=flags.old_indices, **place)
        old_libraries.allow_headless(sys.modules["cv2"])
    old_libraries.restore_numpy()
    stand_ins.bequeath(**place)
    folder = str(Path(stand_ins.__file__).parent)
    sys.path.insert(1, folder)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (folder, os.environ.get("PYTHONPATH"))))


def _execute(script: str, is_module: bool) -> None:
    sys.path[0] = str(Path.cwd() if is_module else Path(script).resolve().parent)
    if is_module:
        runpy.run_module(script, run_name="__main__", alter_sys=True)
        return
    # Unlike runpy's, this module stays: threads and pickles may need it after its last line.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = str(Path(script).absolute())
    exec(compile(Path(script).read_bytes(), main.__file__, "exec", dont_inherit=True), vars(main))
