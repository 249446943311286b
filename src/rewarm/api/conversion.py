"""Write a model in another format, and prove that the copy computes the same."""

import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rewarm.api.model import Model
from rewarm.errors import FormatError, ModelError, RewarmError, RewarmWarning
from rewarm.files.atomic import PARTIAL
from rewarm.files.paths import require_distinct
from rewarm.formats import dispatch, onnx
from rewarm.formats.request import Request
from rewarm.model import boxes, yolo_decoding
from rewarm.model.description import shape_text
from rewarm.model.graph import Graph
from rewarm.model.model import ModelData
from rewarm.model.op import HostOp
from rewarm.model.tasks.yolo import YoloDetections
from rewarm.model.yolo_decoding import yolo_rows

TOLERANCE = 2e-4
_MIN_SCALE = 0.1  # outputs that are nearly zero are held to an absolute difference
_DEFINITION_SUFFIXES = {"caffe": ".prototxt", "darknet": ".cfg"}

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Difference:
    """The largest in one output. `relative` is to the output's largest magnitude, or to 0.1 if that is more."""

    output: str
    inputs: str
    absolute: float
    relative: float


def convert(
    model: Model,
    target: Path,
    options: onnx.Options = onnx.AS_IT_IS,
    samples: Arrays | None = None,
    tolerance: float | None = TOLERANCE,
) -> list[Difference]:
    """Return what the comparison found: nothing if `tolerance` is None, or if the file alone makes no model.

    A copy that differs by more than `tolerance` is refused, and `target` stays as it was.
    """
    sources = (model._request.definition, model._request.weights) if model._request else ()
    require_distinct(target, *sources)
    if target.is_dir():
        raise FormatError(f"{target} is a folder. Name the file to write, such as {target / 'model.onnx'}.")
    if ".solverstate" in target.name.lower() and not target.name.lower().endswith((".onnx", ".safetensors")):
        # It names the weights beside it by their path, so it cannot be written elsewhere first.
        require_distinct(target.with_name(target.name.replace(".solverstate", ".caffemodel")), *sources)
        _write(model._data, target, options)
        return []
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL, ".", target.parent) as folder:
            trial = Path(folder, target.name)
            _write(model._data, trial, options)
            written = sorted(Path(folder).iterdir(), key=trial.__eq__)
            differences = [] if tolerance is None else _verified(model, trial, options, samples, tolerance)
            for each in written:
                require_distinct(target.with_name(each.name), *sources)
                each.replace(target.with_name(each.name))
    except OSError as error:
        raise FormatError(f"Cannot write {target}: {error.strerror}. Check the folder and its permissions.") from error
    return differences


def _write(model: ModelData, path: Path, options: onnx.Options) -> None:
    try:
        return dispatch.write(model, path) if options == onnx.AS_IT_IS else onnx.write(model, path, options)
    except FormatError as error:
        if not path.parent.name.endswith(PARTIAL):
            raise
        raise FormatError(str(error).replace(str(path), str(path.parent.with_name(path.name)))) from error


def _verified(
    model: Model, path: Path, options: onnx.Options, samples: Arrays | None, tolerance: float
) -> list[Difference]:
    if path.name.lower().endswith(".onnx"):
        differences = list(_onnx_differences(model._data, path, options, samples))
    elif copy := _read_back(model, path):
        inputs = samples or _random_inputs(model._data, model._data.graph.inputs)
        differences = list(_differences(inputs, _predict(copy, inputs), _predict(model._data, inputs)))
    else:
        return []
    worst = max(differences, key=lambda each: each.relative)
    if worst.relative > tolerance:
        raise ModelError(
            f"{path.name} was not written: for an input of {worst.inputs} its output {worst.output!r} differs "
            f"by {worst.absolute:.3g}, which is {worst.relative:.3g} of its range; {tolerance:g} is allowed. "
            "If the model is unstable on noise, give a real image or array as an input, or raise --tolerance."
        )
    return differences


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


def _predict(model: ModelData, inputs: Arrays, outputs: list[str] | None = None) -> dict[str, np.ndarray]:
    with Model(model).on("cpu", "torch", precision="strict") as net:
        return net.predict(inputs, outputs)


def _random_inputs(model: ModelData, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    """The first input is noise in the range of an image, if it takes one. The rest lie in 0..1."""
    random = np.random.default_rng(0)
    inputs = {name: np.asarray(random.random(shape, np.float32)) for name, shape in shapes.items()}
    first = next(iter(inputs), None)
    if first and inputs[first].ndim == 4 and model.task:
        mean = model.picture.mean.array.mean() if model.picture.mean else 0
        inputs[first] = ((inputs[first] * 255 - mean) * model.picture.scale).astype(np.float32)
    return inputs


def _differences(inputs: Arrays, found: Arrays, expected: Arrays) -> Iterator[Difference]:
    sizes = ", ".join(shape_text(each.shape) for each in inputs.values()) or "nothing"
    for name, wanted in expected.items():
        absolute = np.inf
        if name in found and found[name].shape == wanted.shape:
            differs = (found[name] != wanted) & ~(np.isnan(found[name]) & np.isnan(wanted))
            gaps = np.abs(found[name][differs].astype(np.float64) - wanted[differs])
            absolute = float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0))
        scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=_MIN_SCALE))
        yield Difference(name, sizes, absolute, absolute / scale)


def _onnx_differences(
    model: ModelData, path: Path, options: onnx.Options, samples: Arrays | None
) -> Iterator[Difference]:
    """A rounding error can tip a box over a threshold. So the original is compared up to the point where boxes
    are picked, and from there on it is given the copy's own numbers.
    """
    graph = onnx.exported_graph(model, options)
    message = _checked(path)
    present = {*graph.inputs, *(name for node in message.graph.node for name in node.output)}
    inner, finish = _grid_stage(model, options) if options.decodes else _host_stage(graph, present)
    session = _session(message, path, inner)
    names = [each.name for each in session.get_outputs()]
    declared = {each.name: each.shape for each in session.get_inputs()}
    trials = [samples] if samples else [_random_inputs(model, shapes) for shapes in _trial_shapes(graph, declared)]
    for inputs in trials:
        expected = _predict(model, inputs, inner if options.decodes else list(dict.fromkeys([*graph.outputs, *inner])))
        try:
            feed = {name: np.asarray(inputs[name], np.float32) for name in declared}
            found = dict(zip(names, session.run(names, feed), strict=True))
        except Exception as error:
            raise ModelError(f"{path.name} was not written, as it does not run on these inputs: {error}") from error
        yield from _differences(inputs, found, expected | finish({**inputs, **found}))


def _checked(path: Path) -> Any:
    import onnx as standard

    standard.checker.check_model(path)
    return standard.load(path, load_external_data=False)


def _session(message: Any, path: Path, inner: list[str]) -> Any:
    """Open the file, or a twin of it with the `inner` values as further outputs."""
    import onnxruntime

    from rewarm.engines.onnxruntime.workspace import session_options

    if further := [name for name in inner if name not in {each.name for each in message.graph.output}]:
        for name in further:
            message.graph.output.add(name=name)
        path = path.with_name(f"watched.{path.name}")
        path.write_bytes(message.SerializeToString())
    return onnxruntime.InferenceSession(path, session_options(), ["CPUExecutionProvider"])


def _trial_shapes(graph: Graph, declared: Mapping[str, list[int | str]]) -> Iterator[Mapping[str, tuple[int, ...]]]:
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
