"""Data layers: where their batches come from, and the shape of a sample.

A script states no shapes. They come from the data or, where that is absent, from the stored weights.
"""

import contextlib
import math
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from rewarm.data.loader import Opening, open_sources
from rewarm.errors import RewarmError
from rewarm.files import paths
from rewarm.formats.mocha.fields import Fields
from rewarm.formats.mocha.julia.values import Grid
from rewarm.formats.mocha.stored import ParameterFile
from rewarm.formats.mocha.topology import MochaLayer
from rewarm.formats.request import Request
from rewarm.model.fillers import GaussianFiller
from rewarm.model.graph import Graph
from rewarm.model.record import Shape
from rewarm.model.sources.base import Generated, Source, Split, Supplied
from rewarm.model.sources.labelled import Hdf5Rows

STANDARD_SHAPES = {"mnist": (1, 28, 28), "cifar": (3, 32, 32), "svhn": (3, 32, 32)}

_LARGEST_SIDE = 256
_LAYERS_TO_TRY = 10_000


class Inputs:
    """`assumed` is the shape of the samples when nothing tells it, and `layers` are all the data layers."""

    def __init__(self, request: Request, layers: Sequence[MochaLayer]) -> None:
        self.request = request
        self.layers = layers
        self.assumed: Shape | None = None
        self.stated: Shape | None = None
        self.known: dict[MochaLayer, dict[str, Shape]] = {}
        self.faults: dict[MochaLayer, str] = {}
        if "input_shape" in request.settings:
            shape = request.settings["input_shape"]
            sizes = [int(each) for each in re.findall(r"\d{1,9}", shape)] if isinstance(shape, str) else shape
            self.stated = Fields({"input_shape": sizes}, str(request.definition), "settings").wholes("input_shape")

    def sample_shape(self, layer: MochaLayer, top: str) -> Shape | None:
        first = top == layer.tops[0]
        if first and self.stated:
            return self.stated
        for each in (layer, *self.layers) if first else (layer,):
            if top in (shapes := self.whole_shapes(each)):
                return shapes[top][1:]
        return self.assumed if first else None

    def whole_shapes(self, layer: MochaLayer) -> dict[str, Shape]:
        """Return the shapes of the layer's whole data sets, as far as they can be seen."""
        if layer not in self.known:
            self.known[layer] = self.look_at(layer)
        return self.known[layer]

    def look_at(self, layer: MochaLayer) -> dict[str, Shape]:
        arrays = self.request.arrays or {}
        if any(top in arrays for top in layer.tops):
            return {top: tuple(arrays[top]) for top in layer.tops if top in arrays}
        if self.request.data:
            return _whole_shapes(self.source(layer, layer.tops, "test" if self.request.purpose == "test" else "train"))
        if layer.kind == "MemoryData":
            data = layer.values["data"]
            pairs = zip(layer.tops, data if isinstance(data, list | tuple) else (), strict=False)
            return {top: each.sizes[::-1] for top, each in pairs if isinstance(each, Grid) and each.sizes}
        try:
            return _whole_shapes(self.source(layer, layer.tops, "train"))
        except RewarmError as error:  # what is wrong with the data is said when it is needed
            self.faults[layer] = str(error)
        return {}

    def source(self, layer: MochaLayer, tops: tuple[str, ...], split: Split) -> Source:
        batch, shuffle = layer.whole("batch_size"), layer.flag("shuffle")
        if self.request.data:
            return Hdf5Rows("", tops, batch, order="rgb").reading(str(self.request.data.absolute()), split)
        if layer.kind == "MemoryData" or self.request.arrays:
            return Supplied(tops, batch, shuffle and layer.kind == "MemoryData")
        return Hdf5Rows(str(self.list_file(layer)), tops, batch, shuffle)

    def list_file(self, layer: MochaLayer, required: bool = False) -> Path:
        name, script = layer.text("source"), self.request.definition
        found = paths.find(name, script, layer.place, is_data=True) if required else paths.locate(name, script)
        return found or script.absolute().parent / name

    def sources(self, layers: Sequence[MochaLayer], graph: Graph, split: Split) -> tuple[Source, ...]:
        request = self.request
        needs_files = request.purpose != "predict" and not (request.data or request.arrays)
        sources: list[Source] = []
        for layer in layers:
            tops = tuple(top for top in layer.tops if top in graph.inputs)
            if tops and layer.kind == "RandomNormal":
                shapes = {top: graph.inputs[top] for top in tops}
                sources.append(Generated(shapes, dict.fromkeys(tops, GaussianFiller(1.0))))
            elif tops and layer.is_data:
                if needs_files and "source" in layer.values:
                    self.list_file(layer, required=True)
                sources.append(self.source(layer, tops, split))
        return tuple(sources)


def _whole_shapes(source: Source) -> dict[str, Shape]:
    with contextlib.closing(open_sources([source], Opening())) as batches:
        return {name: (batches.size, *spec.shape[1:]) for name, spec in batches.specs()[0].items()}


def standard_shape(*names: str) -> Shape | None:
    """Return the shape of a public data set that a net or its script is named after."""
    return next((shape for name in names for word, shape in STANDARD_SHAPES.items() if word in name.lower()), None)


def shape_from_weights(
    layers: Sequence[MochaLayer], stored: ParameterFile, fits: Callable[[Shape], bool]
) -> Shape | None:
    """Pooling lets a few neighbouring sizes fit the same weights. The roundest of them is the likeliest."""
    first = next((layer for layer in layers if layer.roles), None)
    weights = stored.array(first.name, first.roles[0]) if first else None
    if first is None or weights is None or not weights.ndim:
        return None
    if first.kind != "Convolution":
        return (weights.shape[-1],) if fits((weights.shape[-1],)) else None
    per_group = weights.size // (first.whole("n_filter") * math.prod(first.wholes("kernel", 2)))
    channels = per_group * first.whole("n_group")
    sides = _first_run(
        range(1, min(_LARGEST_SIDE, _LAYERS_TO_TRY // len(layers)) + 1), lambda side: fits((channels, side, side))
    )
    side = max(sides, key=lambda each: each & -each, default=0)
    return (channels, side, side) if side else None


def _first_run(numbers: range, holds: Callable[[int], bool]) -> Iterator[int]:
    started = False
    for number in numbers:
        if holds(number):
            started = True
            yield number
        elif started:
            return
