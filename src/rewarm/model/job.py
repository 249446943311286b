"""A unit of work for an engine, as plain data. Its digest keys the caches."""

import functools
import hashlib
import json
from collections.abc import Mapping
from dataclasses import field
from typing import Literal

from rewarm.model.graph import Graph
from rewarm.model.model import slot_name
from rewarm.model.optimizers import Update
from rewarm.model.record import Shape, record
from rewarm.model.schema import encode
from rewarm.model.stride_propagation import propagate_strides

# State and feeds that are not the model's own start with "$".
LOSSES = "$losses"  # state: a ring of recent losses, so that the host need not wait for each
LOSS_RING = 128
COUNTERS = "$counters"  # int32 feed: noise key, index of the first sample within its step, place in the ring
WEIGHING = "$weighing"  # float32 feed: 1 to add to the step's earlier parts or 0, this part's share, samples seen
SETTINGS = "$settings"  # float32 feed: rate, momentum, and whether each of the job's `norm_intervals` is due
ROWS = "$rows"  # int32 feed: which rows of the resident data make the batch


def gradient_name(key: str) -> str:
    return f"$gradient/{key}"


def resident_name(name: str) -> str:
    return f"$data/{name}"


@record("spec")
class Spec:
    shape: Shape
    dtype: Literal["float32", "int32", "uint8", "int8"] = "float32"


@record("numerics")
class Numerics:
    """`strict` turns Winograd and TF32 off; `mixed` lets convolutions and matmuls round to bfloat16."""

    strict: bool = False
    mixed: bool = False


DEFAULT_NUMERICS = Numerics()


@record("job")
class Job:
    """One of three kinds of program over a workspace's state.

    "predict" computes the values in `outputs` (result name -> value) from `inputs`. "gradients" does
    too, and stores the gradients of `trained` and the loss; if `accumulates`, it can add to what the
    step's earlier parts stored. "update" applies the stored gradients.

    `inputs` may be any values of the graph, and are cast to float32 on the device. Inputs in `resident`
    are not fed: the workspace holds all their rows (the number given), and `ROWS` picks the batch.
    `checkpoints` are the indices of the nodes at which the backward pass restarts the forward one,
    trading time for memory.

    A gradients job may be one part of a larger backward pass. It is then fed the gradients of the values in
    `seeded`, and adds those of the inputs in `differentiated` to its outputs, both by `gradient_name`.
    A `rehearsal` computes as training does, but stores neither statistics nor a loss.
    """

    kind: Literal["predict", "gradients", "update"]
    graph: Graph
    inputs: Mapping[str, Spec] = field(default_factory=dict)
    outputs: Mapping[str, str] = field(default_factory=dict)
    trained: tuple[str, ...] = ()
    update: Update | None = None
    accumulates: bool = False
    resident: Mapping[str, int] = field(default_factory=dict)
    checkpoints: tuple[int, ...] = ()
    numerics: Numerics = DEFAULT_NUMERICS
    seeded: tuple[str, ...] = ()
    differentiated: tuple[str, ...] = ()
    rehearsal: bool = False

    @functools.cached_property
    def digest(self) -> str:
        revisions = "".join(node.op.revision for node in self.graph.nodes)
        return hashlib.sha256((json.dumps(encode(self)) + revisions).encode()).hexdigest()

    @functools.cached_property
    def norm_intervals(self) -> list[int]:
        """The intervals of the constraints that do not follow every update."""
        return sorted({every for key in self.trained if (every := self.graph.parameters[key].max_norm_every) > 1})

    def shapes(self) -> dict[str, Shape]:
        return self.graph.shapes({name: spec.shape for name, spec in self.inputs.items()})

    def feeds(self) -> dict[str, Spec]:
        """Return what every run must be given."""
        if self.kind == "update":
            return {SETTINGS: Spec((2 + len(self.norm_intervals),))}
        feeds = {name: spec for name, spec in self.inputs.items() if name not in self.resident}
        if self.resident:
            feeds[ROWS] = Spec(self.inputs[next(iter(self.resident))].shape[:1], "int32")
        if self.kind == "gradients":
            feeds |= {COUNTERS: Spec((3,), "int32"), WEIGHING: Spec((3,))}
        if self.seeded:
            shapes = self.shapes()
            feeds |= {gradient_name(name): Spec(shapes[name]) for name in self.seeded}
        return feeds

    def state(self) -> dict[str, Spec]:
        """Return the arrays that the workspace must hold before a run."""
        shapes = {key: parameter.shape for key, parameter in self.graph.parameters.items()}
        gradients = {gradient_name(key): Spec(shapes[key]) for key in self.trained}
        if self.update:
            names = {key: [key, *(slot_name(slot, key) for slot in self.update.rule.slots)] for key in self.trained}
            return gradients | {name: Spec(shapes[key]) for key in names for name in names[key]}
        state = {key: Spec(each.shape, each.dtype) for key, each in self.graph.parameters.items()} | gradients
        for name, rows in self.resident.items():
            state[resident_name(name)] = Spec((rows, *self.inputs[name].shape[1:]), self.inputs[name].dtype)
        return state | ({LOSSES: Spec((LOSS_RING,))} if self.kind == "gradients" else {})


def prediction_job(
    graph: Graph,
    inputs: Mapping[str, Spec],
    outputs: tuple[str, ...] | None = None,
    numerics: Numerics = DEFAULT_NUMERICS,
) -> Job:
    """Return the job that computes the named outputs, with the nodes, inputs and pixels it does not need cut."""
    values = {name: graph.value(name) for name in outputs or graph.outputs}
    needed = graph.needed_for(values.values(), given=inputs)
    used = {value for node in needed.nodes for value in node.inputs}.union(values.values())
    fed = {name: spec for name, spec in inputs.items() if name in used}
    needed = propagate_strides(needed, {name: spec.shape for name, spec in fed.items()}, values.values())
    return Job("predict", needed, fed, values, numerics=numerics)
