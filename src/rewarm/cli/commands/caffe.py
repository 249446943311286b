"""`rewarm caffe`: the commands and flags of Caffe's own program."""

import argparse
import dataclasses
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from rewarm.cli.caffe_tools import TOOLS
from rewarm.cli.options import parse_settings
from rewarm.cli.original_flags import register_unparsed
from rewarm.errors import DeviceError, RewarmError

if TYPE_CHECKING:
    from rewarm.compat.caffe.log import Log
    from rewarm.engines.device import Device

_EFFECTS = ("snapshot", "stop", "none")
FLAGS: Mapping[str, dict[str, Any]] = {
    "solver": {"help": "train: the solver"},
    "snapshot": {"help": "train: the solver state, native snapshot or run folder to resume"},
    "weights": {"help": "weights to start from or to test; several are separated by commas"},
    "model": {"help": "test, time: the net"},
    "iterations": {"type": int, "default": 50, "help": "test, time: the number of batches (50)"},
    "gpu": {"help": "GPU numbers separated by commas, or all"},
    "phase": {"choices": ("TRAIN", "TEST"), "default": "TRAIN", "help": "time: the phase (TRAIN)"},
    "stage": {"help": "the net's stages, separated by commas"},
    "level": {"type": int, "help": "the net's level"},
    "sigint_effect": {"choices": _EFFECTS, "default": "stop", "help": "train: what Ctrl-C does (stop)"},
    "sighup_effect": {"choices": _EFFECTS, "default": "snapshot", "help": "train: what SIGHUP does (snapshot)"},
    "log_dir": {"type": Path, "help": "also write the log to caffe.INFO in this folder"},
    "device": {"help": "in place of -gpu: auto, cpu, cuda[:N], mps or opencl[:N]"},
    "engine": {"help": "native, torch, opencl or onnxruntime"},
    "data": {"help": "train, test: a data set that replaces the net's sources"},
    "out": {"help": "train: a folder that replaces that of snapshot_prefix"},
    "memory_limit": {"help": "train, test: such as 512M or 6G"},
    "set": {"action": "append", "metavar": "KEY=VALUE", "help": "a setting, such as crop=aligned"},
    "logtostderr": {"nargs": "?", "help": argparse.SUPPRESS},
    "alsologtostderr": {"nargs": "?", "help": argparse.SUPPRESS},
}


def register(app: typer.Typer) -> None:
    register_unparsed(app, caffe)


def caffe(context: typer.Context) -> None:
    """Caffe's train, test, time and device_query, and its tools, with their flags and Caffe's log."""
    if context.args and context.args[0] in TOOLS:
        TOOLS[context.args[0]](context.args[1:])
        return
    commands = {"train": _train, "test": _test, "time": _time, "device_query": _device_query}
    parser = argparse.ArgumentParser(
        "rewarm caffe", description=f"{caffe.__doc__} Flags take one dash or two.", allow_abbrev=False
    )
    parser.add_argument("command", choices=[*commands, *TOOLS], help="a tool has a --help of its own")
    for name, settings in FLAGS.items():
        parser.add_argument(f"-{name}", **settings)
        parser.add_argument(f"--{name}", **settings).help = argparse.SUPPRESS
    flags = parser.parse_args(context.args)
    if flags.iterations < 1:
        raise RewarmError(f"-iterations {flags.iterations}: give a positive number.")

    from rewarm.compat.caffe.log import Log

    commands[flags.command](flags, Log(flags.log_dir))


def _require(flags: argparse.Namespace, *names: str) -> None:
    missing = [f"-{name}" for name in names if not getattr(flags, name)]
    if missing:
        raise RewarmError(f"`rewarm caffe {flags.command}` needs {' and '.join(missing)}. See `rewarm caffe --help`.")


def _weights_and_settings(flags: argparse.Namespace) -> tuple[str | None, dict[str, Any]]:
    is_one_file = flags.weights and Path(flags.weights).exists()
    first, *more = [flags.weights] if is_one_file else (flags.weights or "").split(",")
    given = {"stage": flags.stage, "level": flags.level, "more_weights": more or None}
    return first or None, parse_settings(flags.set) | {key: value for key, value in given.items() if value is not None}


def _gpus(choice: str) -> "list[Device]":
    from rewarm.compat import mode

    gpus = mode.gpus()
    numbers = [str(number) for number in range(len(gpus))]
    chosen = numbers if choice == "all" else [each.strip() for each in choice.split(",")]
    if not chosen or not set(chosen) <= set(numbers):
        found = f"GPU {', '.join(numbers)}" if gpus else "no usable GPU"
        raise DeviceError(f"-gpu {choice}: this machine has {found}. See `rewarm devices`, or leave -gpu out.")
    return [gpus[int(number)] for number in chosen]


def _device(flags: argparse.Namespace) -> str:
    """Return the devices that were asked for, separated by commas."""
    if flags.gpu and flags.device:
        raise RewarmError("-gpu and -device both choose the device. Give one of them.")
    return ",".join(gpu.name for gpu in _gpus(flags.gpu)) if flags.gpu else flags.device or ""


def _one_device(flags: argparse.Namespace) -> str:
    return _device(flags).split(",")[0] or "cpu"


def _train(flags: argparse.Namespace, log: "Log") -> None:
    _require(flags, "solver")
    if flags.snapshot and flags.weights:
        raise RewarmError("Give -snapshot to resume a run or -weights to start a new one, not both.")
    from rewarm.compat.caffe.training import TrainFlags, train

    given = TrainFlags(**{each.name: getattr(flags, each.name) for each in dataclasses.fields(TrainFlags)})
    train(given, log, _device(flags), *_weights_and_settings(flags))


def _test(flags: argparse.Namespace, log: "Log") -> None:
    _require(flags, "model", "weights")
    from rewarm.api.evaluation import open_evaluator
    from rewarm.api.preparation import read_with_data
    from rewarm.compat.caffe.hdf5_output import appending
    from rewarm.compat.caffe.log import loss_weight, numbers, output_lines
    from rewarm.formats.caffe import output_files

    weights, settings = _weights_and_settings(flags)
    model, _ = read_with_data(flags.model, weights, "test", flags.data, settings)
    batches, files = itertools.count(), output_files(model)
    stored = {blob for blobs in files.values() for blob in blobs.values()}

    def logged(outputs: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in outputs.items() if name not in stored}

    def show_batch(outputs: Mapping[str, Any]) -> None:
        batch = next(batches) % flags.iterations
        append(outputs)
        for name, value in numbers(logged(outputs)):
            log(f"Batch {batch}, {name} = {value:g}")

    where = _one_device(flags), flags.engine, flags.memory_limit
    with appending(files) as append, open_evaluator(model, None, flags.iterations, *where, quiet=True) as evaluator:
        log(f"Use {evaluator.placement}")
        for path in files:
            log(f"Saving HDF5 file {path}")
        for note in (note for tester in evaluator.testers for note in tester.coverage()):
            log(note)
        log(f"Running for {flags.iterations} iterations.")
        for tester, result in zip(evaluator.testers, evaluator.score(model, show_batch), strict=True):
            graph = tester.test.graph
            log(f"Loss: {sum(loss_weight(graph, name) * value for name, value in numbers(result.metrics)):g}")
            for line in output_lines(logged(result.metrics), graph):
                log(line)


def _time(flags: argparse.Namespace, log: "Log") -> None:
    _require(flags, "model")
    from rewarm.api.model import load
    from rewarm.api.profiling import only_predicts, profile
    from rewarm.compat.caffe.log import benchmark_lines

    device, (weights, settings) = _one_device(flags), _weights_and_settings(flags)
    model = load(flags.model, weights, settings=settings)
    forward_only = flags.phase == "TEST" or only_predicts(model)
    measured = profile(
        model, train=not forward_only, runs=flags.iterations, fused=False, device=device, engine=flags.engine
    )
    for line in benchmark_lines(measured):
        log(line)


def _device_query(flags: argparse.Namespace, log: "Log") -> None:
    from rewarm.api.devices import devices

    chosen = _gpus(flags.gpu) if flags.gpu else devices()
    log(f"Querying GPUs {flags.gpu}" if flags.gpu else "Querying all devices")
    for device in chosen:
        facts = {
            "Device id": device.name,
            "Name": device.description,
            "Total global memory": device.memory,
            "Engines": ", ".join(device.engines),
            **({"Problem": device.problem} if device.problem else {}),
        }
        for title, fact in facts.items():
            log(f"{title + ':':<31}{fact}", "common.cpp")
