"""`rewarm.compare`."""

import bisect
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from rewarm.api.arguments import as_inputs, require_numbers
from rewarm.api.inputs import read_inputs
from rewarm.api.model import Model, as_path, load
from rewarm.api.net import Net
from rewarm.api.probes import FILE_PROBES, Arrays, ModelProbe, Place, Probe
from rewarm.errors import ModelError
from rewarm.files.paths import PathLike, existing
from rewarm.model.description import shape_text
from rewarm.model.model import ModelData
from rewarm.model.record import Shape
from rewarm.model.weights import listed

TOLERANCE = 2e-4
_MIN_SCALE = 0.1  # outputs that are nearly zero are held to an absolute difference

Inputs = Mapping[str, ArrayLike] | np.ndarray | PathLike | Sequence[PathLike] | None


@dataclass(frozen=True)
class Difference:
    """The largest in one output. `relative` is to the output's largest magnitude, or to 0.1 if that is more."""

    output: str
    inputs: str
    absolute: float
    relative: float


@dataclass(frozen=True)
class Comparison:
    """`first` names the first layer that differs by more than the `tolerance`, or else the first such output.

    It is None if the two agree. `unmatched` are the layers that only one of them shows.
    """

    first: str | None
    tolerance: float
    layers: tuple[Difference, ...]
    outputs: tuple[Difference, ...]
    unmatched: tuple[str, ...]


def compare(
    one: Model | Net | PathLike, other: Model | Net | PathLike, inputs: Inputs = None, *, tolerance: float = TOLERANCE
) -> Comparison:
    """Run both on the same inputs, and compare the layers of the same name.

    Each is a model, which runs strictly on the torch engine, a net, or a file: one may be .onnx or exported .py.
    `inputs` are arrays, or image and NumPy files. By default they are seeded noise.
    """
    require_tolerance(tolerance)
    if _is_exported(one):
        one, other = other, one
    if _is_exported(one):
        raise ModelError("Both are exported files. Compare each with the model that it came from.")
    reference = _probe_of_model(one)
    model = reference.model
    if _is_exported(other):
        path = existing(as_path(other))
        copy: Probe = FILE_PROBES[path.suffix.lower()](path, model)
    else:
        copy = _probe_of_model(other)
    # A file of fixed sizes runs on no others.
    declared = getattr(copy, "inputs", {})
    fixed = {name: tuple(sizes) for name, sizes in declared.items() if all(isinstance(x, int) and x for x in sizes)}
    shapes = {name: fixed.get(name, shape) for name, shape in model.graph.inputs.items()}
    return compare_probes(reference, copy, given_inputs(model, inputs) or random_inputs(model, shapes), tolerance)


def require_tolerance(tolerance: float) -> None:
    require_numbers(tolerance=tolerance)
    if not tolerance >= 0:
        raise ModelError(f"tolerance is {tolerance}. Give a share of an output's largest value, such as {TOLERANCE}.")


def _is_exported(subject: object) -> bool:
    return isinstance(subject, str | os.PathLike) and Path(subject).suffix.lower() in FILE_PROBES


def _probe_of_model(subject: Model | Net | PathLike) -> ModelProbe:
    if isinstance(subject, Net):
        return ModelProbe(subject._predictor.model, subject._predictor)
    return ModelProbe((subject if isinstance(subject, Model) else load(subject))._data)


def compare_probes(reference: ModelProbe, copy: Probe, inputs: Arrays, tolerance: float) -> Comparison:
    shared = [place for place in reference.layers if place in copy.layers]

    def of_layers(places: Sequence[Place]) -> list[Difference]:
        expected, found = (_watched(each, inputs, places) for each in (reference, copy))
        return list(differences(inputs, found, expected))

    def first_of(found: Sequence[Difference]) -> str | None:
        return next((each.output for each in found if each.relative > tolerance), None)

    expected, found = reference.run(inputs), copy.run(inputs)
    if len(expected) == len(found) == 1 and (expected.keys() == found.keys() or not shared):
        found = dict(zip(expected, found.values(), strict=True))
    outputs = list(differences(inputs, found, {name: expected[name] for name in expected if name in found}))
    if not outputs and not shared:
        raise ModelError(
            f"The two have no layer or output in common: one gives {listed(expected)}, the other {listed(found)}."
        )
    layers = of_layers(shared) if shared else []
    first = first_of(layers)
    if not first and first_of(outputs):
        # Watching every layer keeps an engine from fusing them, which may be where the fault is.
        at = bisect.bisect_left(shared, True, key=lambda place: bool(first_of(of_layers([place]))))
        first = _label(shared[at]) if at < len(shared) else first_of(outputs)
    unmatched = dict.fromkeys(place[0] for place in (*reference.layers, *copy.layers) if place not in shared)
    return Comparison(first, tolerance, tuple(layers), tuple(outputs), tuple(unmatched))


def _watched(probe: Probe, inputs: Arrays, places: Sequence[Place]) -> Arrays:
    found = probe.run(inputs, [probe.layers[place] for place in places])
    return {_label(place): found[probe.layers[place]] for place in places if probe.layers[place] in found}


def _label(place: Place) -> str:
    return f"{place[0]}[{place[1]}]" if place[1] else place[0]


def given_inputs(model: ModelData, inputs: Inputs) -> Arrays:
    """Return nothing if none were given."""
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else [] if inputs is None else inputs
    if isinstance(paths, list | tuple) and all(isinstance(each, str | os.PathLike) for each in paths):
        return read_inputs(Model(model), list(map(as_path, paths))) if paths else {}
    arrays = as_inputs(inputs)
    return arrays if isinstance(arrays, dict) else dict(zip(model.graph.inputs, [arrays], strict=False))


def random_inputs(model: ModelData, shapes: Mapping[str, Shape]) -> dict[str, np.ndarray]:
    """The first input is noise in the range of an image, if it takes one. The rest lie in 0..1."""
    random = np.random.default_rng(0)
    inputs = {name: np.asarray(random.random(shape, np.float32)) for name, shape in shapes.items()}
    first = next(iter(inputs), None)
    if first and inputs[first].ndim == 4 and model.task:
        mean = model.picture.mean.array.mean() if model.picture.mean else 0
        inputs[first] = ((inputs[first] * 255 - mean) * model.picture.scale).astype(np.float32)
    return inputs


def differences(inputs: Arrays, found: Arrays, expected: Arrays) -> Iterator[Difference]:
    """An array that is missing or has another shape differs without limit."""
    sizes = ", ".join(shape_text(each.shape) for each in inputs.values()) or "nothing"
    for name, wanted in expected.items():
        absolute = np.inf
        if name in found and found[name].shape == wanted.shape:
            differs = (found[name] != wanted) & ~(np.isnan(found[name]) & np.isnan(wanted))
            gaps = np.abs(found[name][differs].astype(np.float64) - wanted[differs])
            absolute = float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0))
        scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=_MIN_SCALE))
        yield Difference(name, sizes, absolute, absolute / scale)
