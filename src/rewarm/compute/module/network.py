"""A model as an ordinary `torch.nn.Module`."""

import functools
import itertools
import keyword
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx import Proxy

from rewarm.compute.module.constructors import New
from rewarm.compute.module.fallback import OpLayer
from rewarm.compute.module.forms import Site
from rewarm.compute.module.layout import Step, arrange, averaged, sums
from rewarm.errors import ModelError
from rewarm.model.graph import Graph, Node, Parameter
from rewarm.model.model import ModelData
from rewarm.model.weights import listed


@dataclass
class _Tie:
    """One tensor at several `paths`: first under the model's name for it, and then where layers read it."""

    paths: list[str]
    tensor: Tensor


@dataclass
class _Wiring:
    graph: Graph
    steps: list[Step]
    ties: dict[str, _Tie] = field(default_factory=dict)
    unlisted: list[str] = field(default_factory=list)  # state that is no array of the model


class Network(nn.Module):
    """Call it with the inputs, in order or by name. It returns the one output, or a dict of several.

    `outputs=` names others, which may be inner layers.
    """

    _wiring: _Wiring = None  # type: ignore[assignment]

    def __init__(self, model: ModelData) -> None:
        super().__init__()
        steps, names = layout(model)
        self._wiring = _Wiring(model.graph, steps)
        with torch.device("meta"):
            # A layer comes before its parts, as the first name of a shared tensor is the one that is listed.
            for _, group in itertools.groupby(steps, lambda step: step.layer):
                *parts, last = group
                for step in (last, *parts):
                    self.add_module(step.name, step.module.make())
        self._fill(averaged(model.graph, model.weights), names)
        self.eval()

    def forward(self, *inputs: Tensor, **named: Any) -> Tensor | dict[str, Tensor]:
        graph = self._wiring.graph
        if isinstance(inputs, Proxy):
            # torch.fx gives one stand-in for all the arguments.
            inputs, named = tuple(inputs[at] for at in range(len(graph.inputs))), {}
        elif not torch.compiler.is_compiling():
            self._retie()
        outputs = named.pop("outputs", ())
        names = (outputs,) if isinstance(outputs, str) else tuple(outputs or graph.outputs)
        if unknown := [name for name in names if name not in graph.names and name not in graph.outputs]:
            raise ModelError(f"The model has no output {listed(unknown)}. Choose among {listed(graph.names)}.")
        plan, needed = _plan(self._wiring.steps, [graph.value(name) for name in names])
        values = dict(zip(graph.inputs, inputs, strict=False), **named)
        missing = [name for name in graph.inputs if name in needed and name not in values]
        if missing or len(values) != len(inputs) + len(named) or not named.keys() <= graph.inputs.keys():
            raise ModelError(f"This model takes {listed(graph.inputs)}. Pass each once, in that order or by name.")
        for step, dying in plan:
            values.update(self._run(step, [values[value] for value in step.inputs]))
            for value in dying:
                del values[value]
        results = {name: values[graph.value(name)] for name in names}
        return results[names[0]] if len(names) == 1 else results

    def _run(self, step: Step, inputs: list[Tensor]) -> dict[str, Tensor]:
        if step.module.flatten is not None:
            inputs = [inputs[0].flatten(step.module.flatten)]
        result = getattr(self, step.name)(*inputs)
        return {value: result[at] if len(step.outputs) > 1 else result for at, value in enumerate(step.outputs)}

    def _fill(self, weights: Mapping[str, np.ndarray], names: Mapping[str, str]) -> None:
        wiring = self._wiring
        homes = [home for step in wiring.steps for home in step.homes]
        for home in homes:
            if self._at(home.path) is not None:
                delattr(*self._place(home.path))
        tables = {path: table for step in wiring.steps for path, table in step.tables.items()}
        for path, buffer in list(self.named_buffers()):
            table = tables.get(path)
            setattr(
                *self._place(path), torch.zeros_like(buffer, device="cpu") if table is None else torch.tensor(table)
            )
            wiring.unlisted.append(path)
        shapes = {home.key: home.shape for home in reversed(homes)}
        for key, parameter in wiring.graph.parameters.items():
            array = np.array(weights[key], np.float32, order="C").reshape(shapes.get(key, parameter.shape))
            tensor = torch.from_numpy(array)
            tensor = nn.Parameter(tensor, bool(parameter.rate)) if parameter.role == "learned" else tensor
            owner, _, role = names[key].partition(".")
            if not hasattr(self, owner):
                self.add_module(owner, nn.Module())
            path = f"{owner}.{_free_name(role, functools.partial(hasattr, getattr(self, owner)))}"
            self._register(path, tensor, parameter)
            wiring.ties[key] = _Tie([path], tensor)
        for home in homes:
            if home.path not in (tie := wiring.ties[home.key]).paths:
                self._register(home.path, tie.tensor, wiring.graph.parameters[home.key])
                tie.paths.append(home.path)

    def _register(self, path: str, tensor: Tensor, parameter: Parameter) -> None:
        module, name = self._place(path)
        if isinstance(tensor, nn.Parameter):
            module.register_parameter(name, tensor)
        else:
            module.register_buffer(name, tensor, persistent=parameter.role != "carried")

    def _place(self, path: str) -> tuple[nn.Module, str]:
        module, _, name = path.rpartition(".")
        return self.get_submodule(module), name

    def _at(self, path: str) -> Tensor | None:
        found: Any = self
        for name in path.split("."):
            found = getattr(found, name, None)
        return found if isinstance(found, Tensor) else None

    def _retie(self) -> None:
        """Let an array's two names follow each other, after one of them was assigned to or its layer replaced."""
        for tie in self._wiring.ties.values():
            if len(tie.paths) == 1 or (named := self._at(tie.paths[0])) is None:
                continue
            read = self._at(tie.paths[1])
            if read is None:
                delattr(*self._place(tie.paths[0]))
            elif read is not named and isinstance(read, nn.Parameter) == isinstance(named, nn.Parameter):
                before, tie.tensor = tie.tensor, named if read is tie.tensor else read
                for path in (*tie.paths[:2], *(each for each in tie.paths[2:] if self._at(each) is before)):
                    setattr(*self._place(path), tie.tensor)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._retie()
        super()._apply(fn, recurse)
        self._retie()  # moving a buffer makes a new tensor for each of its names
        return self

    def _twins(self) -> Iterator[tuple[str, str]]:
        """Yield the model's name and a layer's for each tensor that has both."""
        self._retie()
        for named, *others in (tie.paths for tie in self._wiring.ties.values()):
            if (tensor := self._at(named)) is not None:
                yield from ((named, path) for path in others if self._at(path) is tensor)

    def state_dict(self, *args: Any, prefix: str = "", **options: Any) -> Any:
        """It lists each array once, under the model's name for it."""
        hidden = [*(path for _, path in self._twins()), *self._wiring.unlisted]
        state = super().state_dict(*args, prefix=prefix, **options)
        for path in hidden:
            state.pop(prefix + path, None)
        return state

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for keys in sums(self._wiring.graph):
            paths = mean, variance, total = [prefix + self._wiring.ties[key].paths[0] for key in keys]
            if state.keys() >= set(paths):
                share = torch.where(state[total] == 0, 0.0, 1 / state[total])
                state |= {mean: state[mean] * share, variance: state[variance] * share}
                state[total] = torch.ones_like(share)
        for named, path in self._twins():
            for one, other in ((prefix + named, prefix + path), (prefix + path, prefix + named)):
                if one in state:
                    state.setdefault(other, state[one])
        for path in self._wiring.unlisted:
            if (tensor := self._at(path)) is not None:
                state.setdefault(prefix + path, tensor)
        super()._load_from_state_dict(state, prefix, *rest)


def layout(model: ModelData) -> tuple[list[Step], dict[str, str]]:
    """Return the steps, and each array's own name, which is `layer.role`."""
    graph, bare, taken = model.graph, nn.Module(), set[str]()

    def claim(wish: str) -> str:
        name = _free_name(wish, lambda name: name in taken or hasattr(bare, name) or hasattr(Network, name))
        taken.add(name)
        return name

    def otherwise(node: Node, site: Site, modules: list[New]) -> list[New]:
        if modules and not modules[-1].source_only:
            return modules
        roles = tuple(graph.parameters[key].role for key in node.parameters)
        arrays = tuple(f"array{at}" for at in range(len(roles)))
        return [New(OpLayer, (node.op, roles, node.op.parameters(site.shapes)), {}, arrays)]

    parts = {key: _split(key) for key in graph.parameters}
    owners = {layer: claim(layer) for layer in dict.fromkeys(layer for layer, _ in parts.values())}
    names = {
        key: f"{owners[layer]}.{_free_name(role, functools.partial(hasattr, bare))}"
        for key, (layer, role) in parts.items()
    }

    def attribute(wish: str) -> str:
        name = owners.pop(wish, "") or claim(wish)
        # torch.fx writes attributes as code, and names its variables after them.
        return claim(name) if keyword.iskeyword(name) or name == "self" else name

    return arrange(model, graph, attribute, otherwise), names


def _plan(steps: Sequence[Step], wanted: list[str]) -> tuple[list[tuple[Step, list[str]]], set[str]]:
    """Return the steps that lead to `wanted`, each with the values that it is the last to read, and all values."""
    needed, plan = set(wanted), []
    for step in reversed(steps):
        if any(value in needed for value in step.outputs):
            plan.append((step, [value for value in dict.fromkeys(step.inputs) if value not in needed]))
            needed.update(step.inputs)
    return plan[::-1], needed


def _split(key: str) -> tuple[str, str]:
    layer, _, role = key.rpartition("/" if "/" in key else ".")
    return layer or "network", role


def _free_name(wish: str, taken: Callable[[str], bool]) -> str:
    name = re.sub(r"\W", "_", wish) or "_"
    while taken(name):
        name += "_"
    return name
