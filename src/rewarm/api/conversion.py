"""Write a model in another format, and prove that the copy computes the same."""

import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rewarm.api.comparison import (
    TOLERANCE,
    Difference,
    Inputs,
    compare_probes,
    differences,
    given_inputs,
    random_inputs,
    require_tolerance,
)
from rewarm.api.model import Model, as_path
from rewarm.api.probes import FILE_PROBES, Arrays, ModelProbe, OnnxProbe, Probe, SourceProbe
from rewarm.errors import FormatError, ModelError, RewarmError, RewarmWarning
from rewarm.files.atomic import PARTIAL
from rewarm.files.outputs import require_all_replaceable
from rewarm.files.paths import PathLike
from rewarm.formats import dispatch, onnx
from rewarm.formats.onnx.upscaling import Framing
from rewarm.formats.request import Request
from rewarm.model import boxes, yolo_decoding
from rewarm.model.graph import Graph
from rewarm.model.model import ModelData
from rewarm.model.op import HostOp
from rewarm.model.ops.quantization import is_quantized
from rewarm.model.record import Shape
from rewarm.model.tasks.yolo import YoloDetections
from rewarm.model.yolo_decoding import yolo_rows

_DEFINITION_SUFFIXES = {"caffe": ".prototxt", "darknet": ".cfg"}
_IMAGE_SIZES = ((37, 50), (64, 21))


_HALF_TOLERANCE, _INT8_TOLERANCE = 0.06, 0.3


def usual_tolerance(model: Model, half: bool) -> float:
    """In int8, a number on the edge between two integers may round either way, and later layers spread that."""
    return _INT8_TOLERANCE if is_quantized(model._data.graph) else _HALF_TOLERANCE if half else TOLERANCE


def convert(
    model: Model,
    path: PathLike,
    inputs: Inputs = None,
    *,
    tolerance: float | None = None,
    verify: bool = True,
    shapes: Mapping[str, Shape] | None = None,
    decode: bool = False,
    nms: float | None = None,
    threshold: float = 0.25,
    half: bool = False,
    any_size: bool = False,
) -> list[Difference]:
    """Save as `Model.save` does, and return the difference between the copy and the model in each output.

    That is nothing without `verify`, or if the file alone makes no model. A copy that differs by more than
    `tolerance` (2e-4, or more for float16 and int8) is refused, and `path` stays as it was. `inputs` are as for
    `compare`.
    """
    if not isinstance(model, Model):
        raise ModelError(f"model is {model!r:.60}. Give what rewarm.load returns.")
    tolerance = usual_tolerance(model, half) if tolerance is None else tolerance
    require_tolerance(tolerance)
    target, samples = as_path(path), given_inputs(model._data, inputs)
    options = onnx.Options(shapes, decode, nms, threshold, any_size, half)
    sources = (model._request.definition, model._request.weights) if model._request else ()
    require_all_replaceable([target], sources)
    if target.suffix.lower() == ".py":
        from rewarm.compute.module.source import require_no_other_weights

        require_no_other_weights(target)
    if ".solverstate" in target.name.lower() and not target.name.lower().endswith((".onnx", ".safetensors", ".py")):
        # It names the weights beside it by their path, so it cannot be written elsewhere first.
        require_all_replaceable([target.with_name(target.name.replace(".solverstate", ".caffemodel"))], sources)
        model.save(target, **vars(options))
        return []
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL, ".", target.parent) as folder:
            trial = Path(folder, target.name)
            _write_trial(model, trial, options)
            written = sorted(Path(folder).iterdir(), key=trial.__eq__)
            require_all_replaceable([target.with_name(each.name) for each in written], sources)
            found = _verified(model, trial, options, samples, tolerance) if verify else []
            for each in written:
                each.replace(target.with_name(each.name))
    except OSError as error:
        raise FormatError(f"Cannot write {target}: {error.strerror}. Check the folder and its permissions.") from error
    return found


def _write_trial(model: Model, path: Path, options: onnx.Options) -> None:
    try:
        model.save(path, **vars(options))
    except FormatError as error:
        raise FormatError(str(error).replace(str(path), str(path.parent.with_name(path.name)))) from error


def _verified(model: Model, path: Path, options: onnx.Options, samples: Arrays, tolerance: float) -> list[Difference]:
    data, original = model._data, ModelProbe(model._data)
    if options.any_size:
        copy: Probe = OnnxProbe(path, data)
        [(name, shape)] = data.graph.inputs.items()
        trials = [samples] if samples else [random_inputs(data, {name: (1, shape[1], *size)}) for size in _IMAGE_SIZES]
        results = [_framed_differences(original, copy, inputs) for inputs in trials]
    elif path.suffix.lower() in FILE_PROBES:
        file = FILE_PROBES[path.suffix.lower()](path, data)
        sizes = _trial_shapes(onnx.exported_graph(data, options), file.inputs)
        trials = [samples] if samples else [random_inputs(data, shapes) for shapes in sizes]
        copy = file
        results = [_staged_differences(original, file, options, inputs) for inputs in trials]
    elif read := _read_back(model, path):
        copy, trials = ModelProbe(read), [samples or random_inputs(data, data.graph.inputs)]
        results = [list(differences(trials[0], copy.run(trials[0]), original.run(trials[0])))]
    else:
        return []
    for inputs, found in zip(trials, results, strict=True):
        worst = max(found, key=lambda each: each.relative)
        if worst.relative > tolerance:
            layer = None if options.any_size else compare_probes(original, copy, inputs, tolerance).first
            raise ModelError(
                f"{path.name} was not written: for an input of {worst.inputs} its output {worst.output!r} differs "
                f"by {worst.absolute:.3g}, which is {worst.relative:.3g} of its largest value; "
                f"{tolerance:g} is allowed. "
                + (f"The first layer that differs is {layer!r}. " if layer else "")
                + "If the model is unstable on noise, give a real image or array as an input, or raise --tolerance."
            )
    return [each for found in results for each in found]


def _read_back(model: Model, path: Path) -> ModelData | None:
    data, request = model._data, model._request
    own_source = request if request and not dispatch.is_native(request.definition) else None
    definition_suffix = _DEFINITION_SUFFIXES.get(data.origin.family)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RewarmWarning)
        if path.suffix.lower() == definition_suffix:
            return None
        if path.suffix.lower() == ".safetensors":
            return dispatch.read(Request(path)) if data.weights or not data.graph.parameters else None
        if data.origin.family == "torch7":
            return dispatch.read(Request(path))
        if own_source:
            return dispatch.read(replace(own_source, weights=path))
        if definition_suffix:
            definition = path.with_name(f"definition{definition_suffix}")
            dispatch.write(data, definition)
            return dispatch.read(Request(definition, path))
    return None


def _framed_differences(original: ModelProbe, copy: Probe, inputs: Arrays) -> list[Difference]:
    """The original is given the image as the copy pads it, and its result is cropped alike."""
    framing, [(name, images)], output = Framing.of(original.model), inputs.items(), original.model.graph.outputs[0]
    expected = framing.cropped(original.run({name: framing.padded(images)})[output], images)
    return list(differences(inputs, copy.run(inputs), {output: expected}))


def _staged_differences(
    original: ModelProbe, copy: OnnxProbe | SourceProbe, options: onnx.Options, inputs: Arrays
) -> list[Difference]:
    """A rounding error can tip a box over a threshold. So the original is compared up to the point where boxes
    are picked, and from there on it is given the copy's own numbers.
    """
    graph = onnx.exported_graph(original.model, options)
    inner, finish = _grid_stage(original.model, options) if options.decodes else _host_stage(graph, copy.names)
    inner = [name for name in inner if name not in inputs]
    expected, found = original.run(inputs, inner), copy.run(inputs, inner)
    return list(differences(inputs, found, expected | finish({**inputs, **found})))


def _trial_shapes(graph: Graph, declared: Mapping[str, Sequence[int | str]]) -> Iterator[Mapping[str, Shape]]:
    """Yield the model's own sizes, and then others for the axes that the file leaves open."""
    yield graph.inputs
    for growth in ((1, 0, 32, 64), (1, 0, 0, 0)):
        shapes = {
            name: tuple(
                size + (growth[axis] if axis < 4 and isinstance(declared[name][axis], str) else 0)
                for axis, size in enumerate(shape)
            )
            for name, shape in graph.inputs.items()
        }
        try:
            graph.shapes(shapes)
        except RewarmError:
            continue
        if shapes != graph.inputs:
            yield shapes
        return


Finish = Callable[[Arrays], dict[str, np.ndarray]]


def _host_stage(graph: Graph, present: set[str]) -> tuple[list[str], Finish]:
    """Return the names of what the last layers that pick rows are given, and a way to run those layers."""
    name_of = {value: name for name, value in graph.names.items() if name in present}
    results = {graph.value(name): name for name in graph.outputs}
    nodes = [
        node
        for node in graph.nodes
        if isinstance(node.op, HostOp) and name_of.keys() >= set(node.inputs) and results.keys() >= set(node.outputs)
    ]

    def finish(found: Arrays) -> dict[str, np.ndarray]:
        finished: dict[str, np.ndarray] = {}
        for node in nodes:
            assert isinstance(node.op, HostOp)
            arrays = node.op.run([found[name_of[value]] for value in node.inputs])
            finished |= {results[value]: array for value, array in zip(node.outputs, arrays, strict=True)}
        return finished

    return list(dict.fromkeys(name_of[value] for node in nodes for value in node.inputs)), finish


def _grid_stage(model: ModelData, options: onnx.Options) -> tuple[list[str], Finish]:
    """Like `_host_stage`, for the decoding and suppression that were added."""
    task, image = model.task, next(iter(model.graph.inputs))
    assert isinstance(task, YoloDetections)
    heads = [head.output for head in task.heads]

    def finish(found: Arrays) -> dict[str, np.ndarray]:
        size = found[image].shape
        if options.nms is None:
            rows = np.concatenate([yolo_rows(head, found[head.output], size) for head in task.heads], 1)
            return {
                "boxes": boxes.corners(rows.reshape(-1, rows.shape[2])).reshape(len(rows), -1, 4),
                "scores": rows[..., 5:],
            }
        tables = []
        for at in range(size[0]):
            decoded = yolo_decoding.decode(task, {name: found[name][at] for name in heads}, size, options.threshold)
            kept = decoded.take(boxes.nms(decoded, options.nms, task.distance_power))
            tables.append(np.column_stack([np.full(len(kept.scores), at), kept.classes, kept.scores, kept.boxes]))
        return {"detections": _in_order_of(np.concatenate(tables), found["detections"])}

    return heads, finish


def _in_order_of(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Put each row where the nearest of `others` is, since equal scores may come in any order."""
    if len(rows) != len(others):
        return rows
    left, order = np.zeros(len(rows)), []
    for other in others:
        order.append(int((np.abs(rows - other).max(1) + left).argmin()))
        left[order[-1]] = np.inf
    return rows[order]
