"""Run a stretch of Caffe's own layers as one graph.

A pass computes only the blobs that are needed or watched. It keeps its inputs, and runs again if the script asks
for another. The backward pass is such a second run too, unless the solver asks for both at once.
"""

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from rewarm.compat.caffe.blob import Blob, Buffer
from rewarm.compat.caffe.runtime import VARYING, Runtime
from rewarm.compat.caffe.wiring import Wired
from rewarm.engines.runner import GraphRunner
from rewarm.engines.workspace import CACHED_PROGRAMS, Arrays
from rewarm.errors import warn
from rewarm.formats.caffe.blobs import shape_message
from rewarm.formats.caffe.feeds import declared_shapes
from rewarm.formats.caffe.layer import NetContext
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.net import build_net
from rewarm.model.graph import Graph, Loss, Node, Parameter
from rewarm.model.job import COUNTERS, WEIGHING, Job, Spec, gradient_name
from rewarm.model.op import HostOp
from rewarm.model.ops.losses import LabelledOp
from rewarm.model.ops.pointwise import Elementwise, Variable
from rewarm.model.record import Shape
from rewarm.training.feeds import is_wrong_label

_FEW_SHAPES = 3

Item = TypeVar("Item")
Seeds = tuple[tuple[str, float | None], ...]  # values, each with its loss weight, or with None if its diff is fed


class Gradients(NamedTuple):
    """What a backward pass computes. `probed` are the values whose gradients are wanted.

    A job that `repeats` a pass leaves the running statistics alone.
    """

    seeds: Seeds = ()
    probed: tuple[str, ...] = ()
    trained: tuple[str, ...] = ()
    accumulates: bool = False
    repeats: bool = True


@dataclass(frozen=True)
class Flow:
    """Where diffs enter some layers (`entering`), and the value whose gradient each blob is left with (`written`).

    The blobs in `leaving` are made before these layers.
    """

    entering: Mapping[str, Blob]
    written: Mapping[Blob, str]
    leaving: Collection[Blob]
    trained: tuple[str, ...]


class Segment:
    """The graph of `layers`. Every top has a name of its own in it, so that in-place layers hide nothing."""

    def __init__(self, layers: Sequence[Wired], context: NetContext) -> None:
        self.layers = layers
        self.inputs: dict[str, Blob] = {}
        self.names: dict[Blob, str] = {}
        self.wiring: dict[Wired, tuple[list[str], list[str]]] = {}
        specs = [self._renamed(layer) for layer in layers]
        settings = Message("input_param", shape=[shape_message(blob.shape) for blob in self.inputs.values()])
        given = Message("Layer", specs[0].place, name="input", type="Input", top=[*self.inputs], input_param=settings)
        net = build_net([given] * bool(self.inputs) + specs, context, declared_shapes, scored=False)
        self.graph = graph = replace(net.graph, losses=())
        self.holders = net.holders
        self.tops = [(blob, name) for blob, name in self.names.items() if name not in self.inputs]
        self.host_ops = any(isinstance(node.op, HostOp) for node in graph.nodes)
        self.trains = not self.host_ops and any((each.stated("phase") or context.phase) == "TRAIN" for each in specs)
        self.carried = [key for key, each in graph.parameters.items() if each.role == "carried"]
        self.statistics = [key for key, each in graph.parameters.items() if each.role != "learned"]
        self.shapes = functools.lru_cache(CACHED_PROGRAMS)(self._shapes)
        self.job = functools.lru_cache(CACHED_PROGRAMS)(self._job)
        self.runner = functools.lru_cache(CACHED_PROGRAMS)(functools.partial(GraphRunner, self.graph))
        self.flow = functools.lru_cache(CACHED_PROGRAMS)(self._flow)

    def _renamed(self, layer: Wired) -> Message:
        for blob in layer.bottoms:
            if blob not in self.names:
                self.names[blob], self.inputs[blob._name] = blob._name, blob
        bottoms = [self.names[blob] for blob in layer.bottoms]
        tops = [f"{blob._name}@{layer.index}" for blob in layer.tops]
        self.names.update(zip(layer.tops, tops, strict=True))
        self.wiring[layer] = (bottoms, tops)
        return layer.spec.changed(name=layer.label, bottom=bottoms, top=tops, loss_weight=None)

    @functools.cached_property
    def results(self) -> dict[Buffer, str]:
        """The buffers that a pass fills. The tops of a Split share their bottom's."""
        borrowed = {top for each in self.layers for top in each.tops for blob in each.bottoms if _shares(top, blob)}
        return {blob._data: name for blob, name in self.tops if blob not in borrowed}

    def _shapes(self, inputs: tuple[Shape, ...]) -> list[tuple[Blob, Shape]]:
        shapes = self.graph.shapes(dict(zip(self.inputs, inputs, strict=True)))
        return [(blob, shapes[self.graph.value(name)]) for blob, name in self.tops]

    @functools.cached_property
    def _labelled(self) -> list[tuple[Wired, LabelledOp, str]]:
        """The layers that take class numbers straight from an input, each with its op and that input."""
        ops = {node.layer: node.op for node in self.graph.nodes if isinstance(node.op, LabelledOp)}
        given = {blob._data: name for name, blob in self.inputs.items() if blob._data not in self.results}
        layers = (each for each in self.layers if each.label in ops and len(each.bottoms) > 1)
        return [
            (each, ops[each.label], given[each.bottoms[1]._data]) for each in layers if each.bottoms[1]._data in given
        ]

    def check_labels(self, inputs: Arrays) -> None:
        """Caffe would read past the scores, and here such a sample teaches nothing."""
        for layer, op, name in self._labelled:
            classes = layer.bottoms[0].shape[op.axis]
            if is_wrong_label(inputs[name], classes, op.ignore).any():
                warn(f"Layer {layer.label!r} has {classes} classes, numbered from 0, and was given labels beyond them.")

    def reshape(self) -> None:
        for blob, shape in self.shapes(tuple(blob.shape for blob in self.inputs.values())):
            blob.shape = shape

    def _flow(self, first: int, last: int) -> Flow:
        entering: dict[str, Blob] = {}
        written: dict[Blob, str] = {}
        leaving: set[Blob] = set()
        trained: dict[str, None] = {}
        for layer in reversed(self.layers):
            if first <= layer.index <= last and layer.runs_backward:
                bottoms, tops = self.wiring[layer]
                entering.update({name: top for top, name in zip(layer.tops, tops, strict=True) if top not in written})
                leaving.difference_update(layer.tops)
                for blob, name, down in zip(layer.bottoms, bottoms, layer.propagate_down, strict=True):
                    if down:
                        written[blob] = name
                        leaving.add(blob)
                trained.update(dict.fromkeys(layer.keys))
        return Flow(entering, written, leaving, tuple(trained))

    def _job(self, inputs: tuple[Shape, ...], outputs: tuple[str, ...], wanted: Gradients) -> Job:
        """An inner value's gradient is that of a parameter of zeros, a probe, which is added to it."""
        graph, given = self.graph, dict(zip(self.inputs, inputs, strict=True))
        shapes, probed = graph.shapes(given), [graph.value(name) for name in wanted.probed]
        probes = {value: _probe(value) for value in probed if value not in given}
        nodes = []
        for node in graph.nodes:
            nodes.append(replace(node, inputs=tuple(probes.get(value, value) for value in node.inputs)))
            for value in filter(probes.__contains__, node.outputs):
                zeros = Node("", Variable(shapes[value]), (), (f"{probes[value]}/zeros",), (probes[value],))
                nodes += [zeros, Node("", Elementwise("sum"), (value, *zeros.outputs), (probes[value],))]
        parameters = {**graph.parameters, **{probe: Parameter(shapes[value]) for value, probe in probes.items()}}
        losses = tuple(Loss.plain(graph.value(name), weight) for name, weight in wanted.seeds if weight)
        values = {name: graph.value(name) for name in outputs}
        ends = [*values.values(), *(graph.value(name) for name, _ in wanted.seeds)]
        needed = Graph(given, tuple(nodes), parameters, (), {}, losses).needed_for(ends)
        return Job(
            "gradients",
            needed,
            {name: Spec(shape) for name, shape in needed.inputs.items()},
            values,
            tuple(key for key in (*wanted.trained, *probes.values()) if key in needed.parameters),
            accumulates=wanted.accumulates,
            seeded=tuple(graph.value(name) for name, weight in wanted.seeds if weight is None),
            differentiated=tuple(value for value in probed if value in needed.inputs),
            rehearsal=wanted.repeats,
        )


def _shares(top: Blob, bottom: Blob) -> bool:
    return top is not bottom and top._data is bottom._data


def _no_detections(images: int) -> np.ndarray:
    """SSD's fork marks each image by a row of -1."""
    rows = np.full((1, 1, images, 7), -1, np.float32)
    rows[..., 0] = np.arange(images)
    return rows


def _probe(value: str) -> str:
    return f"$probe/{value}"


class Pass:
    """One forward pass through a segment, on the blobs' present values. `noise` decides what Dropout drops."""

    def __init__(self, segment: Segment, runtime: Runtime, noise: int) -> None:
        self.segment, self.runtime, self.noise = segment, runtime, noise
        self.keys: Collection[str] = segment.graph.parameters
        runtime.send_weights(self.keys)
        self.inputs = {name: blob._values() for name, blob in segment.inputs.items()}
        self.shapes = tuple(array.shape for array in self.inputs.values())
        self.then = runtime.read(segment.carried) if segment.carried else {}
        self.misses = 0
        segment.reshape()
        if segment.shapes.cache_info().currsize > _FEW_SHAPES:
            runtime.prefer(VARYING)

    def forward(self, needed: Collection[Buffer], backward: bool = False, fetch: bool = True) -> None:
        """With `backward`, the segment's backward pass is part of the same job."""
        segment, runtime = self.segment, self.runtime
        segment.check_labels(self.inputs)
        results = segment.results
        watched = {each for each in results if (each.interest or each.lent) and each.is_watched()}.union(needed)
        outputs = tuple(name for each, name in results.items() if each in watched or segment.host_ops)
        moving = segment.statistics if segment.trains or backward else segment.carried
        runtime.preserve(moving)
        if backward:
            found = self._differentiate(segment.flow(0, segment.layers[-1].index), (), outputs, fetch, repeats=False)
        else:
            found = self._compute(outputs, repeats=False) if outputs else {}
        if moving and (outputs or backward):
            runtime.changed(moving)
        runtime.passes.add(self)
        for layer in segment.layers:
            layer.latest = self
        recompute = self._recompute
        for buffer, name in results.items():
            if name in found:
                buffer.assign(found[name])
            else:
                buffer.defer(recompute)
        for blob, name in segment.tops if segment.host_ops else ():
            blob.shape = found[name].shape
            if not blob.count and segment.layers[0].spec.type == "DetectionOutput":
                blob._fill(_no_detections(self.shapes[0][0]))

    def backward(self, first: int, last: int, needed: Collection[Buffer]) -> None:
        self.runtime.settle()
        self.runtime.passes.add(self)
        self._differentiate(self.segment.flow(first, last), needed)

    def _compute(self, outputs: tuple[str, ...], repeats: bool = True) -> dict[str, np.ndarray]:
        segment = self.segment
        if segment.trains:
            return self._run(segment.job(self.shapes, outputs, Gradients(repeats=repeats)), {})
        found = None if segment.carried else self.runtime.predict(segment.graph, self.inputs, outputs)
        return segment.runner(outputs).run(self.runtime.workspace, self.inputs) if found is None else found

    def _recompute(self, buffer: Buffer) -> None:
        wanted = self._missed(self.segment.results, buffer)
        with self._rewound():
            found = self._compute(tuple(wanted.values()))
        for each, name in wanted.items():
            each.assign(found[name])

    def _missed(self, buffers: Mapping[Buffer, Item], asked: Buffer) -> dict[Buffer, Item]:
        """Return those to compute now. A script that asks for a second usually goes on to ask for all."""
        self.misses += 1
        waiting = [each for each in buffers if each.pending is asked.pending] if self.misses > 1 else []
        return {each: buffers[each] for each in waiting or [asked]}

    @contextlib.contextmanager
    def _rewound(self) -> Iterator[None]:
        """Give the device the weights that the pass had."""
        if not self.then:
            yield
            return
        now = self.runtime.workspace.read(self.then)
        self.runtime.write(self.then)
        try:
            yield
        finally:
            self.runtime.write(now)

    def _differentiate(
        self,
        flow: Flow,
        needed: Collection[Buffer],
        outputs: tuple[str, ...] = (),
        fetch: bool = True,
        repeats: bool = True,
    ) -> dict[str, np.ndarray]:
        runtime, (seeds, fed) = self.runtime, self._seeds(flow)
        eager = [
            each for each in flow.written if each._diff.is_watched() or each in flow.leaving or each._diff in needed
        ]
        trained, probed = flow.trained if seeds else (), tuple(flow.written[blob] for blob in eager)
        accumulates = runtime.send_gradients(trained)
        wanted = Gradients(seeds, probed, trained, accumulates or runtime.scale != 1, repeats)
        job = self.segment.job(self.shapes, outputs, wanted)
        with self._rewound() if repeats else contextlib.nullcontext():
            found = self._run(job, fed, accumulates, fetch or bool(eager))
        runtime.changed([key for key in job.trained if key in runtime.blobs], gradients=True)
        self._assign_diffs(flow, eager, found)
        recompute = functools.partial(self._recompute_diffs, flow, seeds, fed)
        for blob in flow.written.keys() - eager:
            blob._diff.defer(recompute)
        return found

    def _seeds(self, flow: Flow) -> tuple[Seeds, dict[str, np.ndarray]]:
        """Return the seeds that are not zero, and the diffs that must be fed for them."""
        seeds: list[tuple[str, float | None]] = []
        fed = {}
        for name, blob in flow.entering.items():
            flat = blob._diff.value()
            if flat is not None and blob._loss_weight and (flat == blob._loss_weight).all():
                seeds.append((name, blob._loss_weight))
            elif flat is not None:
                seeds.append((name, None))
                diff = blob._diff.array(blob.shape) * np.float32(self.runtime.scale)
                fed[gradient_name(self.segment.graph.value(name))] = np.asarray(diff)
        return tuple(seeds), fed

    def _recompute_diffs(self, flow: Flow, seeds: Seeds, fed: Arrays, buffer: Buffer) -> None:
        blobs = self._missed({blob._diff: blob for blob in flow.written}, buffer).values()
        job = self.segment.job(self.shapes, (), Gradients(seeds, tuple(flow.written[blob] for blob in blobs)))
        with self._rewound():
            self._assign_diffs(flow, blobs, self._run(job, fed))

    def _assign_diffs(self, flow: Flow, blobs: Collection[Blob], found: Arrays) -> None:
        for blob in blobs:
            value = self.segment.graph.value(flow.written[blob])
            gradient = found.get(gradient_name(value if value in self.inputs else _probe(value)))
            blob._diff.assign(None if gradient is None else gradient / np.float32(self.runtime.scale))

    def _run(self, job: Job, fed: Arrays, accumulates: bool = False, fetch: bool = True) -> dict[str, np.ndarray]:
        """Return the job's outputs, and the gradients of its probes."""
        if not job.graph.nodes:
            return {}
        runtime, workspace = self.runtime, self.runtime.workspace
        probes = [key for key in job.trained if key not in runtime.blobs]
        zeros = {key: np.zeros(job.graph.parameters[key].shape, np.float32) for key in probes}
        if probes:
            runtime.write(zeros | {gradient_name(key): array for key, array in zeros.items()})
        feed = {**fed, **{name: self.inputs[name] for name in job.inputs}}
        feed[COUNTERS] = np.array([self.noise, 0, 0], np.int32)
        feed[WEIGHING] = np.array([accumulates, runtime.scale, 0], np.float32)
        program = workspace.prepare(job)
        workspace.run(program, feed)
        found = workspace.fetch(program) if fetch else {}
        if probes:
            found |= workspace.read(map(gradient_name, probes))
            runtime.discard([*probes, *map(gradient_name, probes)])
        return found
