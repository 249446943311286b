"""Compile a model into a library that needs no rewarm."""

from collections.abc import Mapping
from pathlib import Path

from rewarm import host
from rewarm.api.model import Model
from rewarm.engines.choice import NATIVE, numerics_of
from rewarm.engines.native import pool
from rewarm.engines.native.standalone import writer
from rewarm.engines.native.standalone.results import Decoding
from rewarm.engines.native.targets import Platform, platform_named
from rewarm.errors import DeviceError, warn
from rewarm.formats.onnx import Options, exported_graph
from rewarm.model.record import Shape

_USUAL_CORES = 4
THIS_MACHINE = ("native", "host")


def compile_library(
    model: Model, folder: Path, shapes: Mapping[str, Shape] | None, target: str, precision: str, decoding: Decoding
) -> tuple[Platform, list[Path]]:
    if obstacle := NATIVE.obstacle():
        raise DeviceError(f"The native engine cannot compile here: {obstacle}.")
    here, numerics = target in THIS_MACHINE, numerics_of(precision)
    platform, threads = (pool.this_platform(), host.threads()) if here else (platform_named(target), _USUAL_CORES)
    if numerics.mixed and not platform.target(threads).multiplies_bfloat16:
        warn(f"{platform} has no bfloat16 instructions, so mixed precision multiplies in float32 there.")
    graph = exported_graph(model._data, Options(shapes))
    return platform, writer.write(model._data, graph, folder, platform, threads, numerics, decoding)
