"""Watch a model on sample inputs, to find how its layers are best rounded to 8 bits and what that costs."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rewarm.compute.execute import Executor
from rewarm.compute.noise import Noise
from rewarm.compute.registry import Call, Context, form_of
from rewarm.errors import ModelError
from rewarm.model.graph import Graph
from rewarm.model.op import HostOp, Op
from rewarm.model.ops.quantization import WeightedOp, axes_after_channels, channel_axis_of_weights
from rewarm.model.quantization import (
    Candidate,
    Int8Layer,
    Signature,
    candidates_in,
    grid_over,
    reasons_for_float,
    rounded_together,
)

Arrays = Mapping[str, np.ndarray]

_CPU = torch.device("cpu")
_FEW_PLACES = 16


@dataclass(frozen=True)
class LayerError:
    """`error` is what rounding this layer alone adds to the outputs, as a share of their deviation.

    A layer that stays in float32 has a `reason`, and may have no error.
    """

    layer: str
    weights: int
    error: float | None
    reason: str = ""


def _applied(op: Op, x: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    y = form_of(op)(op, Call([x], parameters, Context(_CPU, Noise(_CPU)), 0))
    assert isinstance(y, Tensor)
    return y


class _Layer:
    """A candidate's weights, folded and rounded, and what has been seen of it."""

    def __init__(self, candidate: Candidate, state: Mapping[str, Tensor], shape: tuple[int, ...]) -> None:
        self.candidate, op, first = candidate, candidate.op, candidate.nodes[0]
        weights = state[first.parameters[0]].reshape(op.parameters([shape])[0])
        axis = channel_axis_of_weights(op)
        # What follows is a straight line for each channel, so two points give it.
        line = torch.arange(2, dtype=torch.float64)[:, None].repeat(1, weights.shape[axis])
        line += state[first.parameters[1]].flatten() if op.bias else 0
        for node in candidate.nodes[1:]:
            line = _applied(node.op, line, [state[key].double().flatten() for key in node.parameters])
        by_channel = (-1, *[1] * (weights.ndim - 1 - axis))
        weights = weights * (line[1] - line[0]).float().reshape(by_channel)
        largest = weights.abs().movedim(axis, 0).flatten(1).amax(1)
        self.scales, self.bias = torch.where(largest > 1e-30, largest / 127, 1), line[0].float()
        self.codes = (weights / self.scales.reshape(by_channel)).round().to(torch.int8)
        self.rounding = self.codes * self.scales.reshape(by_channel) - weights
        self.extent = (0.0, 0.0)
        self.drift, self.places = torch.zeros_like(self.bias), 0  # each channel's errors added up, and their number
        self.noise = 0.0

    def see_error(self, x: Tensor, gradient: Tensor) -> None:
        op = self.candidate.op
        error, gradient = (
            each.movedim(-1 - axes_after_channels(op), 0).reshape(len(self.bias), -1)
            for each in (_applied(replace(op, bias=False), x, [self.rounding]), gradient)
        )
        self.drift += error.sum(1)
        self.places += error.shape[1]
        self.noise += float(((error - self.mean_error()[:, None]) * gradient).square().sum())

    def mean_error(self) -> Tensor:
        """The bias takes this away. A mean over few places is mostly chance, and is shrunk."""
        return self.drift / (self.places + _FEW_PLACES)

    def result(self) -> Int8Layer:
        return Int8Layer(
            (self.codes.numpy(), self.scales.numpy(), (self.bias - self.mean_error()).numpy()), self.extent
        )


class Calibration:
    """A layer's error is estimated to first order, so one backward pass serves all layers.

    With g the gradient of a random projection of the outputs, independent rounding errors e add sum((g e)^2).
    """

    def __init__(self, graph: Graph, weights: Arrays) -> None:
        self.whole, self.graph = graph, _before_host_ops(graph)
        self.state = {key: torch.from_numpy(np.array(weights[key])) for key in self.graph.parameters}
        shapes, present = self.graph.shapes(), {node.outputs for node in self.graph.nodes}
        found = (each for each in candidates_in(graph) if each.nodes[-1].outputs in present)
        self.layers = {each.signature: _Layer(each, self.state, shapes[each.input]) for each in found}
        self.groups = rounded_together(self.graph, [each.candidate for each in self.layers.values()])
        self.group_noise = [0.0] * len(self.groups)
        self.batches = 0

    def _run(self, batch: Arrays, kept: Collection[str]) -> dict[str, Tensor]:
        values = {
            name: torch.tensor(batch[name], dtype=torch.float32, requires_grad=torch.is_grad_enabled())
            for name in self.graph.inputs
        }
        executor = Executor(self.graph, self.graph.shapes({name: batch[name].shape for name in values}), kept)
        executor.run(values, self.state.__getitem__, Context(_CPU, Noise(_CPU)))
        return values

    def see_extents(self, batch: Arrays) -> None:
        with torch.no_grad():
            values = self._run(batch, {layer.candidate.input for layer in self.layers.values()})
        for layer in self.layers.values():
            low, high = map(float, values[layer.candidate.input].aminmax())
            if not math.isfinite(high - low):
                name = layer.candidate.nodes[0].layer
                raise ModelError(f"The input of layer {name!r} is not finite. Check the weights and the samples.")
            layer.extent = min(layer.extent[0], low), max(layer.extent[1], high)

    def see_errors(self, batch: Arrays) -> None:
        """Call this once all extents are known."""
        watched = [layer.candidate.output for layer in self.layers.values()]
        watched += [value for origins, _ in self.groups for value in origins]
        with torch.enable_grad():
            values = self._run(
                batch, {*watched, *self.graph.outputs, *(each.candidate.input for each in self.layers.values())}
            )
            gradients = self._gradients(values, watched)
        values = {name: value.detach() for name, value in values.items()}
        for layer in self.layers.values():
            layer.see_error(values[layer.candidate.input], gradients[layer.candidate.output])
        for at, (origins, members) in enumerate(self.groups):
            grid = grid_over([self.layers[each.signature].extent for each in members])
            for value in origins:
                error = _applied(grid, values[value], []) - values[value]
                self.group_noise[at] += float((error * gradients[value]).square().sum())
        self.batches += 1

    def _gradients(self, values: Mapping[str, Tensor], watched: Sequence[str]) -> dict[str, Tensor]:
        """Every output counts alike, whatever its size and scale."""
        random = torch.Generator().manual_seed(self.batches)
        outputs = [values[name] for name in self.graph.outputs if values[name].requires_grad]
        names = [name for name in dict.fromkeys(watched) if values[name].requires_grad]
        gradients = {name: torch.zeros_like(values[name]) for name in watched}
        if outputs and names:
            seeds = [torch.randn(y.shape, generator=random).sign() / _spread(y) / len(outputs) ** 0.5 for y in outputs]
            found = torch.autograd.grad(outputs, [values[name] for name in names], seeds, materialize_grads=True)
            gradients |= zip(names, map(torch.nan_to_num, found), strict=True)
        return gradients

    def choose(self, tolerance: float) -> tuple[dict[Signature, Int8Layer], list[LayerError], float]:
        """Leave out the layers that suffer most, until the others' errors together are within `tolerance`.

        Return the rest, every layer's error, and theirs together.
        """
        chosen = set(self.layers)
        alone = {key: self._shares({key})[key] for key in chosen}
        while chosen and sum((shares := self._shares(chosen)).values()) > tolerance**2:
            chosen.remove(max(shares, key=shares.__getitem__))
        errors = {key[0]: (alone[key] ** 0.5, "" if key in chosen else "too sensitive") for key in self.layers}
        layers = {key: layer.result() for key, layer in self.layers.items() if key in chosen}
        return layers, list(self._report(errors)), sum(self._shares(chosen).values()) ** 0.5

    def _shares(self, chosen: Collection[Signature]) -> dict[Signature, float]:
        """Return each layer's part of the squared error. Layers that read the same integers share their error."""
        shares: dict[Signature, float] = {}
        for (_, members), noise in zip(self.groups, self.group_noise, strict=True):
            keys = [each.signature for each in members if each.signature in chosen]
            shares |= {key: (self.layers[key].noise + noise / len(keys)) / self.batches for key in keys}
        return shares

    def _report(self, errors: Mapping[str, tuple[float, str]]) -> Iterator[LayerError]:
        reasons = reasons_for_float(self.whole)
        for node in self.whole.nodes:
            if isinstance(node.op, WeightedOp):
                key = node.parameters[0]
                error, reason = errors.get(key, (None, reasons.get(key, "follows a step on the host")))
                yield LayerError(node.layer, math.prod(self.whole.parameters[key].shape), error, reason)


def _spread(output: Tensor) -> Tensor:
    """Return the norm of an output about its mean; or about zero, if it is a single number."""
    output = output.detach()
    return (output - output.mean() * (output.numel() > 1)).norm().clamp(min=1e-20)


def _before_host_ops(graph: Graph) -> Graph:
    """Return the part whose sizes do not depend on the data. What the rest reads of it is among its outputs."""
    later: set[str] = set()
    ends = list(map(graph.value, graph.outputs))
    for node in graph.nodes:
        if isinstance(node.op, HostOp) or later.intersection(node.inputs):
            later.update(node.outputs)
            ends += node.inputs
    outputs = tuple(value for value in dict.fromkeys(ends) if value not in later)
    return replace(graph.needed_for(outputs), outputs=outputs)
