"""A model's layers as a table."""

import itertools
import math
from dataclasses import dataclass

from rewarm.files.text import printable
from rewarm.model.model import ModelData
from rewarm.model.record import Shape


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str
    shapes: tuple[Shape, ...]
    parameters: int
    flops: int


@dataclass(frozen=True, repr=False)
class Description:
    """`flops` counts one forward pass at the declared input shapes. `step` is None unless it is a snapshot."""

    name: str
    family: str
    inputs: dict[str, Shape]
    outputs: dict[str, Shape]
    layers: tuple[Layer, ...]
    parameters: int
    flops: int
    step: int | None

    def __repr__(self) -> str:
        rows = [("layer", "kind", "output", "parameters", "FLOPs")]
        for each in self.layers:
            shapes = ", ".join(map(shape_text, each.shapes))
            rows.append((each.name, each.kind, shapes, f"{each.parameters:,}", f"{each.flops:,}"))
        rows.append(("total", "", "", f"{self.parameters:,}", f"{self.flops:,}"))
        widths = [max(len(row[column]) for row in rows) for column in range(5)]
        lines = [f"{self.name} ({self.family})" + (f", at step {self.step}" if self.step is not None else "")]
        for title, shapes_by_name in (("inputs", self.inputs), ("outputs", self.outputs)):
            lines.append(
                f"{title}: " + ", ".join(f"{name} {shape_text(each)}" for name, each in shapes_by_name.items())
            )
        for row in rows:
            lines.append(
                "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<<>>", widths, strict=True))
            )
        return printable("\n".join(lines))


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def describe(model: ModelData) -> Description:
    graph = model.graph
    shapes, layers = graph.shapes(), []
    counted: set[str] = set()
    for name, group in itertools.groupby(graph.nodes, lambda node: node.layer):
        nodes = list(group)
        keys = {key for node in nodes for key in node.parameters if graph.parameters[key].role != "carried"} - counted
        counted |= keys
        layers.append(
            Layer(
                name,
                next((node.kind for node in nodes if node.kind), type(nodes[0].op).__name__),
                tuple(shapes[value] for value in nodes[-1].outputs),
                sum(math.prod(graph.parameters[key].shape) for key in keys),
                sum(node.op.flops([shapes[value] for value in node.inputs]) for node in nodes),
            )
        )
    return Description(
        model.origin.name,
        model.origin.family,
        dict(graph.inputs),
        {name: shapes[graph.value(name)] for name in graph.outputs},
        tuple(layers),
        sum(each.parameters for each in layers),
        sum(each.flops for each in layers),
        model.progress.step if model.progress else None,
    )
