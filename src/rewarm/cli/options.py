"""Arguments that several commands share."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import rewarm
from rewarm.errors import RewarmError

Definition = Annotated[Path, typer.Argument(help="A model's definition, a snapshot or a run folder.")]
Weights = Annotated[Path | None, typer.Option(help="The weights file, if the definition holds none.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda[:N], mps or opencl[:N].")]
Engine = Annotated[str | None, typer.Option(help="native, torch, opencl or onnxruntime. By default the fastest.")]
Precision = Annotated[
    str, typer.Option(help="default, strict (no Winograd or autotuning) or mixed (bfloat16). For int8, see quantize.")
]
Data = Annotated[Path | None, typer.Option(help="A data set whose splits replace the definition's sources.")]
Labels = Annotated[Path | None, typer.Option(help="A file with a class name on each line.")]
AllowMissing = Annotated[bool, typer.Option("--allow-missing", help="Give layers without weights random ones.")]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A family's own setting.")]
Tolerance = Annotated[float, typer.Option(min=0, help="The difference allowed, relative to the largest value.")]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", help="Fix an input's size, as 1x3x416x416 or NAME=1x3x416x416; repeatable."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
MemoryLimit = Annotated[str | None, typer.Option(help="Such as 512M or 6G. By default what the device has free.")]
Mean = Annotated[str | None, typer.Option(help="Subtracted from 0..255 pixels: 104,117,123, a .npy or a .binaryproto.")]
Scale = Annotated[float | None, typer.Option(help="Multiplies the pixels after the mean.")]
ChannelOrder = Annotated[str | None, typer.Option(help="rgb or bgr.")]


def parse_shapes(texts: list[str], inputs: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        if not re.fullmatch(r"[1-9]\d{0,9}([x,][1-9]\d{0,9})*", sizes, re.ASCII):
            raise RewarmError(f"--shape {text}: write a shape as 1x3x416x416 or NAME=1x3x416x416.")
        name = name or next(iter(inputs), "")
        shapes[name] = tuple(map(int, re.split("[x,]", sizes)))
        if len(shapes[name]) < len(inputs.get(name, ())) == 4:
            raise RewarmError(f"--shape {text}: give every axis of {name!r}, as in {'x'.join(map(str, inputs[name]))}.")
    return shapes


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    parsed = {}
    for setting in settings or ():
        key, equals, text = setting.partition("=")
        if not equals:
            raise RewarmError(f"--set {setting}: write a setting as KEY=VALUE.")
        try:
            parsed[key.replace("-", "_")] = json.loads(text)
        except ValueError:
            parsed[key.replace("-", "_")] = text
    return parsed


def load_model(
    definition: Path,
    weights: Path | None,
    labels: Path | None = None,
    settings: list[str] | None = None,
    mean: str | None = None,
    scale: float | None = None,
    channel_order: str | None = None,
    allow_missing: bool = False,
    keeps_recipe: bool = True,
) -> "rewarm.Model":
    """A command that only predicts starts sooner without the recipe, for which a net is built a second time."""
    from rewarm.api.model import as_path, load_request
    from rewarm.formats.request import Request

    image = {"mean": mean, "input_scale": scale, "channel_order": channel_order}
    given = parse_settings(settings) | {key: value for key, value in image.items() if value is not None}
    request = Request(as_path(definition), weights and as_path(weights), settings=given, keeps_recipe=keeps_recipe)
    return load_request(request, labels, allow_missing)
