"""A model as an ordinary `torch.nn.Module`."""

import functools
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rewarm.compute.execute import Executor
from rewarm.compute.noise import Noise
from rewarm.compute.registry import Context
from rewarm.errors import ModelError
from rewarm.model import schema
from rewarm.model.graph import Graph, Node
from rewarm.model.model import ModelData
from rewarm.model.op import HostOp
from rewarm.model.ops.normalisation import BatchNorm
from rewarm.model.ops.pointwise import Dropout
from rewarm.model.ops.windows import StochasticPool
from rewarm.model.weights import listed

Part = Executor | Node  # a run of ordinary nodes, or one that works on the host


class Weights(nn.Module):
    """The parameters and statistics of one layer."""

    def extra_repr(self) -> str:
        arrays = itertools.chain(self.named_parameters(), self.named_buffers())
        return ", ".join(f"{name}={tuple(array.shape)}" for name, array in arrays)


class Network(nn.Module):
    """Call it with the inputs, in order or by name. It returns the one output, or a dict of several.

    `outputs=` names others, which may be inner layers.
    """

    def __init__(self, model: ModelData) -> None:
        super().__init__()
        self._graphs = {False: model.graph, True: _for_training(model)}
        self._parts: dict[tuple[bool, tuple[str, ...]], list[Part]] = {}
        self._homes: dict[str, tuple[str, str]] = {}
        self._constants: dict[torch.device, dict[Any, Tensor]] = {}
        owners: dict[str, str] = {}
        for key, parameter in model.graph.parameters.items():
            layer, role = _split(key)
            if layer not in owners:
                owners[layer] = _free_name(self, layer)
                self.add_module(owners[layer], Weights())
            owner = self.get_submodule(owners[layer])
            self._homes[key] = owners[layer], (role := _free_name(owner, role))
            tensor = torch.from_numpy(np.array(model.weights[key], np.float32, order="C"))
            if parameter.role == "learned":
                owner.register_parameter(role, nn.Parameter(tensor, requires_grad=bool(parameter.rate)))
            else:
                owner.register_buffer(role, tensor, persistent=parameter.role != "carried")
        self.eval()
        self._plan(model.graph.outputs)

    def forward(
        self, *inputs: Tensor, outputs: Sequence[str] | str = (), **named: Tensor
    ) -> Tensor | dict[str, Tensor]:
        graph = self._graphs[self.training]
        names = (outputs,) if isinstance(outputs, str) else tuple(outputs or graph.outputs)
        parts, values = self._plan(names), dict(zip(graph.inputs, inputs, strict=False), **named)
        missing = [name for name in graph.needed_for(map(graph.value, names)).inputs if name not in values]
        if missing or len(values) != len(inputs) + len(named) or not named.keys() <= graph.inputs.keys():
            raise ModelError(f"This model takes {listed(graph.inputs)}. Pass each once, in that order or by name.")
        context = self._context(next(itertools.chain(values.values(), self.parameters(), [torch.empty(0)])).device)
        for part in parts:
            if isinstance(part, Executor):
                self._store(part.run(values, self._array, context))
            else:
                values.update(zip(part.outputs, _on_host(part, [values[value] for value in part.inputs]), strict=True))
        results = {name: values[graph.value(name)] for name in names}
        return results[names[0]] if len(names) == 1 else results

    def _array(self, key: str) -> Tensor:
        owner, role = self._homes[key]
        array: Tensor = getattr(getattr(self, owner), role)
        return array

    def _store(self, statistics: dict[str, Tensor]) -> None:
        for key, value in statistics.items():
            if self.training or self._graphs[False].parameters[key].role == "carried":
                self._array(key).copy_(value)

    def _context(self, device: torch.device) -> Context:
        # The key comes from PyTorch's generator, so that `torch.manual_seed` decides the dropout.
        key = torch.randint(2**31 - 1, (), dtype=torch.int32, device=device) if self.training else 0
        # What is made while tracing or in inference mode would be of no use to a later call.
        passing = torch.compiler.is_compiling() or torch.is_inference_mode_enabled() or torch.jit.is_tracing()
        constants = _Unkept() if passing else self._constants.setdefault(device, {})
        if len(constants) > 4 * len(self._graphs[False].nodes):
            constants.clear()
        return Context(device, Noise(device, key), constants=constants)

    def _plan(self, names: tuple[str, ...]) -> list[Part]:
        if (self.training, names) in self._parts:
            return self._parts[self.training, names]
        graph = self._graphs[self.training]
        if unknown := [name for name in names if name not in graph.names and name not in graph.outputs]:
            raise ModelError(f"The model has no output {listed(unknown)}. Choose among {listed(graph.names)}.")
        parts = list(_parts_of(graph, [graph.value(name) for name in names]))
        if not torch.compiler.is_compiling():
            self._parts[self.training, names] = parts
        return parts


def to_module(model: ModelData) -> nn.Module:
    """Return a module in eval mode, with a copy of the weights."""
    return Network(model)


class _Unkept(dict[Any, Tensor]):
    """Holds only the latest constant, as sizes that are being traced cannot be keys."""

    def __contains__(self, key: object) -> bool:
        return False

    def __setitem__(self, key: Any, tensor: Tensor) -> None:
        self.latest = tensor

    def __getitem__(self, key: Any) -> Tensor:
        return self.latest


def _parts_of(graph: Graph, wanted: list[str]) -> Iterator[Part]:
    nodes, shapes, done = graph.needed_for(wanted).nodes, graph.shapes(), 0
    for on_host, group in itertools.groupby(nodes, lambda node: isinstance(node.op, HostOp)):
        run = tuple(group)
        done += len(run)
        kept = {*wanted, *(value for node in nodes[done:] for value in node.inputs)}
        yield from run if on_host else [Executor(replace(graph, nodes=run), shapes, kept)]


def _split(key: str) -> tuple[str, str]:
    layer, _, role = key.rpartition("/" if "/" in key else ".")
    return layer or "network", role


def _free_name(module: nn.Module, wanted: str) -> str:
    name = re.sub(r"\W", "_", wanted) or "_"
    while hasattr(module, name):
        name += "_"
    return name


def _for_training(model: ModelData) -> Graph:
    """Return the graph with dropout and batch statistics as the model's recipe has them, if it has one."""
    trained: dict[str, list[Node]] = {}
    for node in model.recipe.stages[-1].graph.nodes if model.recipe else ():
        trained.setdefault(node.layer, []).append(node)
    nodes = []
    for layer, group in itertools.groupby(model.graph.nodes, lambda node: node.layer):
        own, twins = list(group), [node.op for node in trained.get(layer, ())]
        if len(own) == len(twins) == len(own[0].inputs) == 1 and isinstance(twins[0], Dropout | StochasticPool):
            own = [replace(own[0], op=twins[0])]
        for node in own:
            if isinstance(node.op, BatchNorm):
                twin = next((op for op in twins if isinstance(op, BatchNorm)), replace(node.op, statistics="batch"))
                node = replace(
                    node, op=replace(node.op, statistics=twin.statistics, keep=twin.keep, unbiased=twin.unbiased)
                )
            nodes.append(node)
    return replace(model.graph, nodes=tuple(nodes))


def _on_host(node: Node, inputs: list[Tensor]) -> list[Tensor]:
    return _host_operator()(json.dumps(schema.encode(node.op)), [each.detach() for each in inputs])


@functools.cache
def _host_operator() -> Callable[[str, list[Tensor]], list[Tensor]]:
    """As an operator of its own, work on the host passes through `torch.export`. It has no gradient."""

    @torch.library.custom_op("rewarm::on_host", mutates_args=())
    def on_host(op: str, inputs: list[Tensor]) -> list[Tensor]:
        results = schema.decode(json.loads(op), HostOp).run([each.float().cpu().numpy() for each in inputs])
        return [torch.tensor(each, dtype=inputs[0].dtype, device=inputs[0].device) for each in results]

    @on_host.register_fake
    def _(op: str, inputs: list[Tensor]) -> list[Tensor]:
        shapes, context = (
            schema.decode(json.loads(op), HostOp).infer([each.shape for each in inputs]),
            torch.library.get_ctx(),
        )
        return [inputs[0].new_empty([context.new_dynamic_size() for _ in shape]) for shape in shapes]

    return on_host
