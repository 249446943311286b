"""A model's layers as a table."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path

from rewarm.files.paths import PathLike
from rewarm.files.text import printable
from rewarm.model.model import ModelData
from rewarm.model.record import Shape


@dataclass(frozen=True)
class Layer:
    """`inputs` names the layers and the model's inputs that feed it."""

    name: str
    kind: str
    shapes: tuple[Shape, ...]
    parameters: int
    flops: int
    inputs: tuple[str, ...] = ()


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
        rows = [("layer", "kind", "output", "parameters", "FLOPs", "from")]
        for each in self.layers:
            shapes = ", ".join(map(shape_text, each.shapes))
            rows.append(
                (each.name, each.kind, shapes, f"{each.parameters:,}", f"{each.flops:,}", ", ".join(each.inputs))
            )
        rows.append(("total", "", "", f"{self.parameters:,}", f"{self.flops:,}", ""))
        widths = [max(len(row[column]) for row in rows) for column in range(6)]
        lines = [f"{self.name} ({self.family})" + (f", at step {self.step}" if self.step is not None else "")]
        for title, shapes_by_name in (("inputs", self.inputs), ("outputs", self.outputs)):
            lines.append(
                f"{title}: " + ", ".join(f"{name} {shape_text(each)}" for name, each in shapes_by_name.items())
            )
        for row in rows:
            lines.append(
                "  ".join(
                    f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<<>><", widths, strict=True)
                ).rstrip()
            )
        return printable("\n".join(lines))

    def draw(self, path: PathLike) -> None:
        """Write the layers and their connections as an .svg file."""
        from rewarm.files import diagram
        from rewarm.files.outputs import require_replaceable

        require_replaceable(Path(path), suffixes=(".svg",))
        boxes = [diagram.Box(name, shape_text(shape), "") for name, shape in self.inputs.items()]
        latest = {name: at for at, name in enumerate(self.inputs)}
        for each in self.layers:
            caption = f"{each.kind} {', '.join(map(shape_text, each.shapes))}"
            tooltip = f"{each.parameters:,} parameters, {each.flops:,} FLOPs"
            boxes.append(
                diagram.Box(each.name, caption, each.kind, tuple(map(latest.__getitem__, each.inputs)), tooltip)
            )
            latest[each.name] = len(boxes) - 1
        diagram.write(boxes, Path(path))


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def describe(model: ModelData) -> Description:
    graph = model.graph
    shapes, layers = graph.shapes(), []
    counted: set[str] = set()
    makers = {name: name for name in graph.inputs}
    for name, group in itertools.groupby(graph.nodes, lambda node: node.layer):
        nodes = list(group)
        keys = {key for node in nodes for key in node.parameters if graph.parameters[key].role != "carried"} - counted
        counted |= keys
        feeding = dict.fromkeys(makers[value] for node in nodes for value in node.inputs if value in makers)
        makers |= {value: name for node in nodes for value in node.outputs}
        layers.append(
            Layer(
                name,
                next((node.kind for node in nodes if node.kind), type(nodes[0].op).__name__),
                tuple(shapes[value] for value in nodes[-1].outputs),
                sum(math.prod(graph.parameters[key].shape) for key in keys),
                sum(node.op.flops([shapes[value] for value in node.inputs]) for node in nodes),
                tuple(feeding),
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
