"""Build a graph layer by layer, checking shapes on the way."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from rewarm import limits
from rewarm.errors import ModelError
from rewarm.model.graph import Graph, Loss, Node, Parameter, require_fit, signature
from rewarm.model.op import Op, Shapes
from rewarm.model.record import Shape


class GraphBuilder:
    """Readers set `place` to the file and line that they are on, and errors carry it.

    Values are never overwritten: giving a name again, as an in-place layer does, makes a new value
    and points the name at it. Methods take and return values; `names` maps names to them.
    """

    def __init__(self) -> None:
        self.place = ""
        self.inputs: dict[str, Shape] = {}
        self.nodes: list[Node] = []
        self.parameters: dict[str, Parameter] = {}
        self.shapes: dict[str, Shape] = {}
        self.names: dict[str, str] = {}
        self.losses: list[Loss] = []

    def input(self, name: str, shape: Shape) -> str:
        limits.checked_size(shape, f"{self.place}: input {name!r}")
        if name in self.shapes:
            raise ModelError(f"{self.place}: the input {name!r} is declared twice. Rename or remove one.")
        self.inputs[name] = self.shapes[name] = tuple(shape)
        self.names[name] = name
        return name

    def parameter_shapes(self, layer: str, op: Op, inputs: Sequence[str]) -> Shapes:
        """Return what `op` would need, for readers whose fillers or file offsets depend on it."""
        return signature(Node(layer, op, (), ()), [self.shapes[value] for value in inputs], self.place)[1]

    def add(
        self,
        layer: str,
        op: Op,
        inputs: Sequence[str],
        names: Sequence[str] = (),
        parameters: Sequence[str] = (),
        kind: str = "",
    ) -> tuple[str, ...]:
        """Append a node and return its values. Outputs beyond `names` get none that a user can ask for.

        A parameter key that is new is declared with the op's shape; `configure` sets the rest.
        """
        limits.require_within(len(self.nodes) + 1, limits.LAYERS, f"{self.place}: the number of layers")
        node = Node(layer, op, tuple(inputs), (), tuple(parameters), kind)
        outputs, wanted = signature(node, [self.shapes[value] for value in inputs], self.place)
        for key, shape in zip(parameters, wanted, strict=True):
            require_fit(layer, self.parameters.setdefault(key, Parameter(tuple(shape))).shape, shape)
        values = []
        for index, shape in enumerate(outputs):
            named = index < len(names)
            value = names[index] if named else layer
            if value in self.shapes or not named:
                value = f"{value}#{len(self.shapes)}"
            self.shapes[value] = tuple(shape)
            if named:
                self.names[names[index]] = value
            values.append(value)
        self.nodes.append(replace(node, outputs=tuple(values)))
        return tuple(values)

    def apply(
        self, layer: str, op: Op, *inputs: str, name: str = "", parameters: Sequence[str] = (), kind: str = ""
    ) -> str:
        """`add` for an op with one output."""
        return self.add(layer, op, inputs, [name] if name else [], parameters, kind)[0]

    def configure(self, key: str, **fields: Any) -> None:
        self.parameters[key] = replace(self.parameters[key], **fields)

    def finish(self, outputs: Iterable[str]) -> Graph:
        """Return the graph so far, with these names as its outputs."""
        return Graph(
            dict(self.inputs),
            tuple(self.nodes),
            dict(self.parameters),
            tuple(outputs),
            dict(self.names),
            tuple(self.losses),
        )
