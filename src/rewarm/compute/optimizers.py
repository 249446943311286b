"""The update rules. Each returns the amount to subtract from the weights, then its new slots."""

import math
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import torch
from torch import Tensor

from rewarm.compute.execute import UNOBSERVED, Observer
from rewarm.compute.foreach import Bundle
from rewarm.model import optimizers
from rewarm.model.graph import Parameter
from rewarm.model.job import SETTINGS, Job, gradient_name
from rewarm.model.model import slot_name


@dataclass(frozen=True)
class UpdateInputs:
    gradient: Tensor
    slots: list[Tensor]
    rate: Tensor
    momentum: Tensor


@singledispatch
def apply_rule(rule: optimizers.Optimizer, given: UpdateInputs) -> tuple[Tensor, ...]:
    raise NotImplementedError(type(rule))


@apply_rule.register
def descent(rule: optimizers.SGD, given: UpdateInputs) -> tuple[Tensor, ...]:
    return (given.gradient * given.rate,)


@apply_rule.register
def momentum(rule: optimizers.Momentum, given: UpdateInputs) -> tuple[Tensor, ...]:
    """v' = momentum * v + rate * g with the step v', or v' = momentum * v + g with the step rate * v'."""
    if rule.rate_inside:
        velocity = torch.addcmul(given.slots[0] * given.momentum, given.gradient, given.rate)
        return velocity, velocity
    velocity = torch.addcmul(given.gradient, given.slots[0], given.momentum)
    return velocity * given.rate, velocity


@apply_rule.register
def nesterov(rule: optimizers.Nesterov, given: UpdateInputs) -> tuple[Tensor, ...]:
    """v' = momentum * v + rate * g, and the step is (1 + momentum) * v' - momentum * v."""
    carried = given.slots[0] * given.momentum
    velocity = torch.addcmul(carried, given.gradient, given.rate)
    return velocity * (1 + given.momentum) - carried, velocity


@apply_rule.register
def adagrad(rule: optimizers.AdaGrad, given: UpdateInputs) -> tuple[Tensor, ...]:
    squares = torch.addcmul(given.slots[0], given.gradient, given.gradient)
    return given.gradient * given.rate / (squares.sqrt() + rule.epsilon), squares


@apply_rule.register
def adagrad_norm(rule: optimizers.AdaGradNorm, given: UpdateInputs) -> tuple[Tensor, ...]:
    squares = torch.addcmul(given.slots[0], given.gradient, given.gradient)
    return given.gradient * (given.rate / (squares.sum().sqrt() + rule.epsilon)), squares


@apply_rule.register
def rmsprop(rule: optimizers.RMSProp, given: UpdateInputs) -> tuple[Tensor, ...]:
    squares = _blend(given.slots[0], given.gradient * given.gradient, rule.keep)
    return given.gradient * given.rate / (squares.sqrt() + rule.epsilon), squares


@apply_rule.register
def adadelta(rule: optimizers.AdaDelta, given: UpdateInputs) -> tuple[Tensor, ...]:
    squares = _blend(given.slots[0], given.gradient * given.gradient, given.momentum)
    step = given.gradient * ((given.slots[1] + rule.epsilon) / (squares + rule.epsilon)).sqrt()
    return step * given.rate, squares, _blend(given.slots[1], step * step, given.momentum)


@apply_rule.register
def adam(rule: optimizers.Adam, given: UpdateInputs) -> tuple[Tensor, ...]:
    """The bias corrections arrive in the rate."""
    mean = _blend(given.slots[0], given.gradient, given.momentum)
    squares = _blend(given.slots[1], given.gradient * given.gradient, rule.keep)
    return mean * given.rate / (squares.sqrt() + rule.epsilon), mean, squares


def _blend(old: Tensor, new: Tensor, keep: Tensor | float) -> Tensor:
    return old * keep + new * (1 - keep)


class UpdateStep:
    """A parameter of more than `block` elements is updated in place, a block at a time, which cannot be traced.

    Whole, it would need up to three times its size beside the state. With `bundled`, smaller ones of equal
    settings are updated together, up to a block at a time.
    """

    def __init__(self, job: Job, block: int = 0, bundled: bool = False) -> None:
        assert job.update
        self.block = block
        self.update, self.norm_intervals = job.update, job.norm_intervals
        self.parameters = {key: job.graph.parameters[key] for key in job.trained}
        self.layers = {key: node.layer for node in reversed(job.graph.nodes) for key in node.parameters}
        self.bundles = list(self.bundles_of_keys()) if bundled else []

    def __call__(
        self, state: MutableMapping[str, Tensor], feed: Mapping[str, Tensor], observer: Observer = UNOBSERVED
    ) -> dict[str, Tensor]:
        rate, momentum, *flags = feed[SETTINGS].unbind()
        due = dict(zip(self.norm_intervals, flags, strict=True))
        with torch.no_grad():
            with observer.scope("", "update"):
                shrink = self.clipping(state)
            # An observer wants each layer's time apart.
            bundles, alone = self.bundles if observer is UNOBSERVED else [], dict(self.parameters)
            for keys in bundles:
                self.update_together(state, keys, shrink, rate, momentum)
                for key in keys:
                    del alone[key]
            for key, parameter in alone.items():
                with observer.scope(self.layers.get(key, ""), "update"):
                    names = [key, *(slot_name(slot, key) for slot in self.update.rule.slots)]
                    given = shrink, rate, momentum, due.get(parameter.max_norm_every)
                    held = [state[name] for name in (gradient_name(key), *names)]
                    if self.is_cut(parameter):
                        for block in zip(*(each.view(-1).split(self.block) for each in held), strict=True):
                            for old, new in zip(block[1:], self.updated(parameter, block, *given), strict=True):
                                old.copy_(new)
                    else:
                        state.update(zip(names, self.updated(parameter, held, *given), strict=True))
        return {}

    def is_elementwise(self, parameter: Parameter) -> bool:
        return parameter.max_norm is None and not isinstance(self.update.rule, optimizers.AdaGradNorm)

    def is_cut(self, parameter: Parameter) -> bool:
        return self.is_elementwise(parameter) and 0 < self.block < math.prod(parameter.shape)

    def bundles_of_keys(self) -> Iterator[list[str]]:
        filling: dict[object, tuple[list[str], int]] = {}
        for key, each in self.parameters.items():
            if self.is_elementwise(each) and not self.is_cut(each):
                settings, size = (each.rate, each.decay, each.penalty), math.prod(each.shape)
                keys, held = filling.get(settings, ([], 0))
                if held + size > self.block:
                    yield keys
                    keys, held = [], 0
                filling[settings] = [*keys, key], held + size
        yield from (keys for keys, _ in filling.values())

    def update_together(
        self, state: MutableMapping[str, Tensor], keys: list[str], shrink: Tensor | None, rate: Tensor, momentum: Tensor
    ) -> None:
        names = [keys, *([slot_name(slot, key) for key in keys] for slot in self.update.rule.slots)]
        held: Any = [Bundle([state[name] for name in each]) for each in (map(gradient_name, keys), *names)]
        found: Any = self.updated(self.parameters[keys[0]], held, shrink, rate, momentum, None)
        for each, bundle in zip(names, found, strict=True):
            state.update(zip(each, bundle.tensors, strict=True))

    def updated(
        self,
        parameter: Parameter,
        held: Sequence[Tensor],
        shrink: Tensor | None,
        rate: Tensor,
        momentum: Tensor,
        due: Tensor | None,
    ) -> list[Tensor]:
        """From a gradient, weights and slots, return the new weights and slots."""
        gradient, weights, *slots = held
        gradient = self.penalised(gradient if shrink is None else gradient * shrink, weights, parameter)
        own_rate = rate if parameter.rate == 1 else rate * parameter.rate
        step, *slots = apply_rule(self.update.rule, UpdateInputs(gradient, slots, own_rate, momentum))
        return [constrained(weights - step, parameter.max_norm, due), *slots]

    def clipping(self, state: Mapping[str, Tensor]) -> Tensor | None:
        if self.update.clip is None or not self.parameters:
            return None
        squares = [state[gradient_name(key)].square().sum() for key in self.parameters]
        return (self.update.clip / sum(squares[1:], squares[0]).sqrt()).clamp(max=1.0)

    def penalised(self, gradient: Tensor, weights: Tensor, parameter: Parameter) -> Tensor:
        decay = self.update.decay * parameter.decay
        if not decay:
            return gradient
        absolute = (parameter.penalty or self.update.penalty) == "l1"
        return gradient.add(weights.sign() if absolute else weights, alpha=decay)


def constrained(weights: Tensor, max_norm: float | None, due: Tensor | None) -> Tensor:
    if max_norm is None:
        return weights
    rows = weights.reshape(weights.shape[0], -1)
    shrink = (max_norm / rows.square().sum(1, keepdim=True).sqrt()).clamp(max=1.0)
    return (rows * (shrink if due is None else torch.where(due > 0, shrink, 1.0))).reshape(weights.shape)
