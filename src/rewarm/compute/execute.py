"""Run a graph's nodes on tensors."""

import contextlib
import zlib
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from rewarm.compute.registry import Call, Context, form_of
from rewarm.model.graph import Graph, Node
from rewarm.model.op import Op
from rewarm.model.ops.convolution import FilterBank, Linear
from rewarm.model.ops.losses import ContrastiveDivergence
from rewarm.model.ops.normalisation import BatchNorm
from rewarm.model.ops.sequences import Recurrence
from rewarm.model.record import Shape


class Observer:
    """Hears which layer the ops now running belong to. Tracing, profiling and diagnosis subclass it."""

    def scope(self, layer: str, phase: str) -> AbstractContextManager[object]:
        """Entered around each node ("forward"), each parameter's "update", and "backward" passes.

        `layer` is empty for work that belongs to none. In a backward pass an op's layer is the one
        that made its autograd node.
        """
        return contextlib.nullcontext()

    def produced(self, node: Node, outputs: list[Tensor]) -> list[Tensor]:
        return outputs


UNOBSERVED = Observer()


def _bears_bfloat16(op: Op) -> bool:
    """Under autocast, what is not named here gets float32: losses, boxes, softmax and sums above all."""
    return op.selects or op.pixelwise or isinstance(op, FilterBank | Linear | BatchNorm)


def _multiplies_in_bfloat16(op: Op) -> bool:
    """Other ops' matmuls pick boxes and labels or add terms up, and must not round them."""
    return _bears_bfloat16(op) or isinstance(op, Recurrence | ContrastiveDivergence)


def _precision_of(op: Op, device: torch.device) -> AbstractContextManager[object]:
    mixed = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    if mixed and not _multiplies_in_bfloat16(op):
        return torch.autocast(device.type, enabled=False)
    return contextlib.nullcontext()


class Executor:
    """A graph with everything that depends on shapes alone worked out beforehand."""

    def __init__(self, graph: Graph, shapes: Mapping[str, Shape], keep: Collection[str]) -> None:
        self.nodes = graph.nodes
        self.forms = [form_of(node.op) for node in graph.nodes]
        self.widens = [not _bears_bfloat16(node.op) for node in graph.nodes]
        self.identities = [zlib.crc32(node.outputs[0].encode()) if node.outputs else 0 for node in graph.nodes]
        self.parameter_shapes = [node.op.parameters([shapes[value] for value in node.inputs]) for node in graph.nodes]
        last_use = {value: at for at, node in enumerate(graph.nodes) for value in node.outputs + node.inputs}
        self.dying: list[list[str]] = [[] for _ in graph.nodes]
        for value, at in last_use.items():
            if value not in keep:
                self.dying[at].append(value)

    def run(
        self,
        values: dict[str, Tensor],
        parameter: Callable[[str], Tensor],
        context: Context,
        observer: Observer = UNOBSERVED,
        span: range | None = None,
    ) -> dict[str, Tensor]:
        """Run the nodes in `span`, adding to `values` and dropping what is dead. Return new statistics."""
        statistics: dict[str, Tensor] = {}
        for at in range(len(self.nodes)) if span is None else span:
            node = self.nodes[at]
            with observer.scope(node.layer, "forward"):
                held = [statistics[key] if key in statistics else parameter(key) for key in node.parameters]
                shaped = [
                    each if each.shape == shape else each.reshape(shape)
                    for each, shape in zip(held, self.parameter_shapes[at], strict=True)
                ]
                inputs = [values[value] for value in node.inputs]
                if self.widens[at]:
                    inputs = [each.float() if each.dtype == torch.bfloat16 else each for each in inputs]
                call = Call(inputs, shaped, context, self.identities[at])
                with _precision_of(node.op, context.device):
                    result = self.forms[at](node.op, call)
                outputs = observer.produced(node, [result] if isinstance(result, Tensor) else list(result))
                for index, value in call.stored.items():
                    statistics[node.parameters[index]] = value.detach().float().reshape(held[index].shape)
            values.update(zip(node.outputs, outputs, strict=True))
            del inputs, call, result, outputs
            for name in self.dying[at]:
                values.pop(name, None)
        return statistics
