"""A network as single-assignment nodes."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import field, replace
from typing import Literal

from rewarm import limits
from rewarm.errors import ModelError
from rewarm.model.fillers import ConstantFiller, Filler
from rewarm.model.op import Op, Shapes
from rewarm.model.record import Shape, record

ZEROS = ConstantFiller()


@record("parameter")
class Parameter:
    """A stored array. Nodes and graphs that name the same key share it.

    A "learned" one is trained, a "statistic" is written by its op, and so is "carried" state, which
    starts from its filler and is no part of a weights file. `preset` means that the definition fixes
    the starting value, so that prediction needs no stored one. `rate` and `decay` multiply the solver's;
    `penalty` overrides its kind of decay. After every `max_norm_every` updates, each row along axis 0 is
    shrunk to an L2 norm of at most `max_norm`.
    """

    shape: Shape
    filler: Filler = ZEROS
    role: Literal["learned", "statistic", "carried"] = "learned"
    preset: bool = False
    rate: float = 1.0
    decay: float = 1.0
    penalty: Literal["l1", "l2"] | None = None
    max_norm: float | None = None
    max_norm_every: int = 1
    dtype: Literal["float32", "int8"] = "float32"


@record("node")
class Node:
    """One op applied to values. A source's layer may become several nodes with the same `layer`.

    `kind` is the layer's type as its source spells it, for display only.
    """

    layer: str
    op: Op
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    parameters: tuple[str, ...] = ()
    kind: str = ""


@record("loss")
class Loss:
    """Training minimises weight * sum(`objective`) and reports `reported_weight` * sum(`reported`).

    The two differ where a framework states a gradient that is not the derivative of what it prints.
    """

    objective: str
    weight: float
    reported: str
    reported_weight: float

    @classmethod
    def plain(cls, value: str, weight: float = 1.0) -> "Loss":
        return cls(value, weight, value, weight)


@record("graph")
class Graph:
    """`inputs` have their declared shapes. `names` leads from each name a user may ask for to its value."""

    inputs: Mapping[str, Shape]
    nodes: tuple[Node, ...]
    parameters: Mapping[str, Parameter]
    outputs: tuple[str, ...]
    names: Mapping[str, str] = field(default_factory=dict)
    losses: tuple[Loss, ...] = ()

    def value(self, name: str) -> str:
        return self.names.get(name, name)

    def shapes(self, inputs: Mapping[str, Shape] | None = None) -> dict[str, Shape]:
        """Return the shape of every value, with `inputs` in place of the declared shapes."""
        shapes = {**self.inputs, **(inputs or {})}
        for node in self.nodes:
            outputs, parameters = signature(node, [shapes[value] for value in node.inputs])
            for key, wanted in zip(node.parameters, parameters, strict=True):
                require_fit(node.layer, self.parameters[key].shape, wanted)
            shapes.update(zip(node.outputs, outputs, strict=True))
        return shapes

    def needed_for(self, values: Iterable[str], given: Collection[str] = ()) -> "Graph":
        """Return the part that computes `values`, taking those in `given` as known."""
        wanted, nodes = set(values), []
        for node in reversed(self.nodes):
            if wanted.intersection(node.outputs).difference(given):
                nodes.append(node)
                wanted.update(node.inputs)
        keys = {key for node in nodes for key in node.parameters}
        return replace(
            self,
            inputs={name: shape for name, shape in self.inputs.items() if name in wanted},
            nodes=tuple(reversed(nodes)),
            parameters={key: each for key, each in self.parameters.items() if key in keys},
        )

    def trainable(self) -> tuple[str, ...]:
        return tuple(key for key, each in self.parameters.items() if each.role == "learned" and each.rate)


def signature(node: Node, inputs: Shapes, place: str = "") -> tuple[Shapes, Shapes]:
    """Return a node's output and parameter shapes, or say which layer refuses its inputs."""
    where = f"{place}: layer {node.layer!r}" if place else f"Layer {node.layer!r}"
    try:
        outputs, parameters = node.op.infer(inputs), node.op.parameters(inputs)
    except (ValueError, IndexError) as error:
        raise ModelError(
            f"{where} cannot take {', '.join(map(str, inputs)) or 'no input'}: {error}. "
            "Check the layer's settings and the size of the input."
        ) from error
    for shape in (*outputs, *parameters):
        limits.checked_size(shape, where)
    return outputs, parameters


def require_fit(layer: str, held: Shape, wanted: Shape) -> None:
    if held != wanted and limits.checked_size(held, layer) != limits.checked_size(wanted, layer):
        raise ModelError(
            f"Layer {layer!r} has weights of shape {held}, but this input needs {wanted}. "
            "Give the input the size that the model was made for."
        )
