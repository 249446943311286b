"""The state of a graph while a net's layers are added to it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rewarm.files import paths
from rewarm.files.hdf5 import open_hdf5, read_array
from rewarm.formats.mocha.fields import Fields
from rewarm.formats.mocha.julia.values import Unknown
from rewarm.formats.mocha.topology import MochaLayer
from rewarm.model import fillers
from rewarm.model.builder import GraphBuilder
from rewarm.model.op import Op
from rewarm.model.ops.pointwise import Affine, Constant, Elementwise
from rewarm.model.record import Shape, Table

Phase = Literal["train", "test", "predict"]

_INITIALISERS: dict[str, dict[str, Any]] = {
    "XavierInitializer": {},
    "ConstantInitializer": {"value": None},
    "GaussianInitializer": {"mean": 0.0, "std": 1.0},
    "OrthogonalInitializer": {"gain": 1.0},
    "NullInitializer": {},
}
_REGULARISERS: dict[str, dict[str, Any]] = {
    "L2Regu": {"coefficient": None},
    "L1Regu": {"coefficient": None},
    "NoRegu": {"coefficient": 0},
}
_CONSTRAINTS: dict[str, dict[str, Any]] = {"L2Cons": {"threshold": None, "every_n_iter": 1}, "NoCons": {}}
TRANSFORMERS: dict[str, dict[str, Any]] = {
    "DataTransformers.Scale": {"scale": 1.0},
    "DataTransformers.SubMean": {"mean_file": "", "mean_blob": None},
}


@dataclass
class SharedParameters:
    """What the graphs of one model have in common.

    `owners` names the layer that first used each of Mocha's sharing keys, and `shapes` has the parameters
    declared so far. `sample_shape` gives the shape of one sample of a data layer's top, where that is known.
    """

    script: Path
    owners: dict[str, str]
    sample_shape: Callable[[MochaLayer, str], Shape | None]
    data_scale: float = 1.0
    shapes: dict[str, Shape] = field(default_factory=dict)
    means: dict[str, np.ndarray] = field(default_factory=dict)

    def key(self, layer: MochaLayer, role: str) -> str:
        return f"{self.owners[layer.shared_as]}/{role}"


class UnknownShapeError(Exception):
    def __init__(self, layer: MochaLayer, top: str) -> None:
        self.layer = layer
        self.top = top


class MochaNetwork:
    """A data layer's tops become inputs when they are first read, since a label's shape may follow from its use."""

    def __init__(self, shared: SharedParameters, phase: Phase, input_names: dict[str, str]) -> None:
        self.shared = shared
        self.phase = phase
        self.input_names = input_names
        self.builder = GraphBuilder()
        self.blobs: dict[str, str] = {}
        self.awaited: dict[str, MochaLayer] = {}
        self.outputs: dict[str, str] = {}

    def shape(self, value: str) -> Shape:
        return self.builder.shapes[value]

    def apply(self, layer: MochaLayer, op: Op, *inputs: str, parameters: Sequence[str] = ()) -> str:
        self.builder.place = layer.place
        return self.builder.add(layer.name, op, inputs, (), parameters, layer.kind)[0]

    def chain(self, layer: MochaLayer, value: str, *ops: Op) -> str:
        for op in ops:
            value = self.apply(layer, op, value)
        return value

    def read(self, blob: str, usual: Shape | None = None) -> str:
        """Return a blob's value. `usual` is the shape of a sample, should nothing else tell it."""
        if blob in self.awaited:
            layer = self.awaited.pop(blob)
            known = self.shared.sample_shape(layer, blob)
            sample = usual if known is None else known
            if sample is None:
                raise UnknownShapeError(layer, blob)
            # Prediction takes batches of any size, so it need not know the script's.
            any_batch = self.phase == "predict" and isinstance(layer.values["batch_size"], Unknown)
            value = self.declare(layer, blob, (1 if any_batch else layer.whole("batch_size"), *sample))
            self.blobs[blob] = self.transformed(layer, blob, value)
        return self.blobs[blob]

    def declare(self, layer: MochaLayer, blob: str, shape: Shape) -> str:
        self.builder.place = layer.place
        return self.builder.input(self.input_names.get(blob, blob), shape)

    def transformed(self, layer: MochaLayer, blob: str, value: str) -> str:
        if blob == layer.tops[0] and self.shared.data_scale != 1:
            value = self.apply(layer, Affine(self.shared.data_scale), value)
        for transformer in transformers_of(layer, blob):
            if transformer.kind.endswith("Scale"):
                value = self.apply(layer, Affine(transformer.number("scale")), value)
                continue
            mean, sample = self.mean(transformer), self.shape(value)[1:]
            if mean.size != math.prod(sample):
                raise transformer.refusal(f"the mean has the shape {mean.shape}, and a sample {sample}")
            negated = self.apply(layer, Constant(Table.of(-mean.reshape(1, *sample))))
            value = self.apply(layer, Elementwise("sum"), value, negated)
        return value

    def mean(self, transformer: Fields) -> np.ndarray:
        name = transformer.text("mean_file")
        if not name:
            raise transformer.refusal("a mean_blob cannot be followed", "Save it as `mean` in an HDF5 mean_file.")
        if name not in self.shared.means:
            path = paths.find(name, self.shared.script, transformer.place)
            with open_hdf5(path) as file:
                if not hasattr(file.get("mean"), "dtype"):
                    raise transformer.refusal(f"{path} has no data set named `mean`", "Check the file.")
                self.shared.means[name] = read_array(file["mean"], str(path)).astype(np.float32)
        return self.shared.means[name]

    def report(self, name: str, value: str) -> None:
        """Make `value` an output. Layers may keep their default names, so these can repeat."""
        self.outputs[name if name not in self.outputs else f"{name}-{len(self.outputs) + 1}"] = value

    def learned(self, layer: MochaLayer, op: Op, value: str, borrowed: Sequence[str] = ()) -> str:
        keys = [self.shared.key(layer, role) for role in layer.roles]
        fresh = [key not in self.builder.parameters for key in keys]
        result = self.apply(layer, op, value, parameters=[*borrowed, *keys])
        for role, key, is_fresh in zip(layer.roles, keys, fresh, strict=True):
            shape = self.builder.parameters[key].shape
            if is_fresh:
                self.builder.configure(key, **_parameter_settings(layer, role, shape))
            if self.shared.shapes.setdefault(key, shape) != shape and is_fresh:
                earlier = self.shared.shapes[key]
                raise layer.refusal(f"its {role} is {shape} here, but {earlier} in another net that shares it")
        return result


def transformers_of(layer: MochaLayer, blob: str) -> list[Fields]:
    pairs = layer.items("transformers")
    for pair in pairs:
        if not isinstance(pair, tuple) or len(pair) != 2 or not isinstance(pair[0], str):
            raise layer.wrong("each of the transformers", pair, "a pair such as (:data, DataTransformers.Scale(...))")
    return [layer.constructed("a transformer", made, TRANSFORMERS) for top, made in pairs if top == blob]


def axis_of_dim(layer: MochaLayer, name: str, shape: Shape, may_be_batch: bool = False) -> int:
    """Mocha counts dimensions from 1 in W, H, C, N order, or from -1 backwards."""
    dim = layer.whole(name, -len(shape))
    axis = -dim - 1 if dim < 0 else len(shape) - dim
    if not (0 if may_be_batch else 1) <= axis < len(shape):
        raise layer.refusal(f"{name}={dim} is none of a sample's dimensions in a blob of size {shape[::-1]}")
    return axis


def _parameter_settings(layer: MochaLayer, role: str, shape: Shape) -> dict[str, Any]:
    initialiser = layer.choice(f"{role}_init", _INITIALISERS)
    regulariser = layer.choice(f"{role}_regu", _REGULARISERS)
    constraint = layer.choice(f"{role}_cons", _CONSTRAINTS)
    # Mocha holds a dense layer's bias as one row, which matters to fan-in and to norms.
    rows = (1, *shape) if role == "bias" and layer.kind != "Convolution" else shape
    settings = {
        "filler": _filler(initialiser, math.prod(rows[1:])),
        "preset": initialiser.kind == "ConstantInitializer",
        "rate": layer.number(f"{role}_lr"),
        "decay": regulariser.number("coefficient") * {"L2Regu": 2, "L1Regu": 1, "NoRegu": 0}[regulariser.kind],
        "penalty": "l1" if regulariser.kind == "L1Regu" else None,
    }
    if constraint.kind == "L2Cons" and (every := constraint.whole("every_n_iter", 0)):
        settings["max_norm_every"] = every
        settings |= {"max_norm": constraint.number("threshold", 0), "shape": (1, *shape) if role == "bias" else shape}
    return settings


def _filler(initialiser: Fields, fan_in: int) -> fillers.Filler:
    if initialiser.kind == "XavierInitializer":
        reach = math.sqrt(3 / max(fan_in, 1))
        return fillers.UniformFiller(-reach, reach)
    if initialiser.kind == "GaussianInitializer":
        return fillers.GaussianFiller(initialiser.number("std"), initialiser.number("mean"))
    if initialiser.kind == "OrthogonalInitializer":
        return fillers.OrthogonalFiller(initialiser.number("gain"))
    return fillers.ConstantFiller(initialiser.number("value") if initialiser.values else 0.0)
