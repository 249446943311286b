"""Mocha.jl: the user's Julia script, .jld snapshots and .hdf5 parameters."""

from pathlib import Path

from rewarm.errors import FormatError
from rewarm.files.text import read_text
from rewarm.formats.mocha.reader import FAMILY, SETTINGS, Reader
from rewarm.formats.mocha.script import Script
from rewarm.formats.mocha.stored import write_parameters
from rewarm.formats.request import Request
from rewarm.model.model import ModelData


def read(request: Request) -> ModelData:
    request.require_known_settings(*SETTINGS)
    script = Script(request.definition, request.files)
    script.read(request.files.once("script", lambda: read_text(request.definition)), request.definition)
    return Reader(request, script).model()


def write(model: ModelData, path: Path) -> None:
    if model.origin.family != FAMILY:
        raise FormatError(f"{path}: only a model that came from Mocha can be saved so. Use .safetensors or .onnx.")
    write_parameters(model, path)
