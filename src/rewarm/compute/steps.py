"""A job as one PyTorch function. The torch engine calls it, and the OpenCL engine traces it."""

import itertools
from collections.abc import Mapping, MutableMapping
from typing import Any, Protocol

import torch
from torch import Tensor

from rewarm.compute.execute import UNOBSERVED, Executor, Observer
from rewarm.compute.noise import Noise
from rewarm.compute.optimizers import UpdateStep
from rewarm.compute.registry import Context
from rewarm.model.job import COUNTERS, LOSS_RING, LOSSES, ROWS, WEIGHING, Job, gradient_name, resident_name

State = MutableMapping[str, Tensor]
Tensors = Mapping[str, Tensor]


class Step(Protocol):
    def __call__(self, state: State, feed: Tensors, observer: Observer = UNOBSERVED) -> dict[str, Tensor]:
        """Return the job's outputs. State changes only by assignment: no tensor is changed in place."""


def step_of(job: Job, device: torch.device, channels_last: bool = False) -> Step:
    if job.kind == "update":
        return UpdateStep(job)
    return (PredictionStep if job.kind == "predict" else GradientStep)(job, device, channels_last)


class GraphStep:
    def __init__(self, job: Job, device: torch.device, channels_last: bool) -> None:
        self.job = job
        self.device = device
        self.channels_last = channels_last
        self.constants: dict[Any, Tensor] = {}
        keep = {*job.outputs.values(), *job.seeded}
        if job.kind == "gradients":
            keep.update(value for loss in job.graph.losses for value in (loss.objective, loss.reported))
        self.executor = Executor(job.graph, job.shapes(), keep)

    def inputs(self, state: State, feed: Tensors) -> dict[str, Tensor]:
        inputs = {}
        for name in self.job.inputs:
            x = state[resident_name(name)].index_select(0, feed[ROWS]) if name in self.job.resident else feed[name]
            if self.channels_last and x.ndim == 4:
                # Unlike `contiguous`, this also marks a tensor of one channel, and later layers follow it.
                x = torch.empty_like(x, dtype=torch.float32, memory_format=torch.channels_last).copy_(x)
            inputs[name] = x.float()
        return inputs


class PredictionStep(GraphStep):
    def __call__(self, state: State, feed: Tensors, observer: Observer = UNOBSERVED) -> dict[str, Tensor]:
        with torch.no_grad():
            values = self.inputs(state, feed)
            context = Context(self.device, Noise(self.device), constants=self.constants)
            statistics = self.executor.run(values, state.__getitem__, context, observer)
        # Predicting must not disturb training, so only a recurrent net's memory is kept.
        for key, value in statistics.items():
            if self.job.graph.parameters[key].role == "carried":
                state[key] = value
        return {name: values[value] for name, value in self.job.outputs.items()}


class GradientStep(GraphStep):
    """Forward and backward, a span of nodes at a time.

    Without checkpoints there is one span. With them, the first pass keeps only the values that cross
    from span to span, and each span runs again, last first, just before its gradients are taken.
    """

    def __init__(self, job: Job, device: torch.device, channels_last: bool) -> None:
        super().__init__(job, device, channels_last)
        nodes, trained = job.graph.nodes, set(job.trained)
        self.spans = [range(*ends) for ends in itertools.pairwise((0, *job.checkpoints, len(nodes)))]
        self.differentiable = set(job.differentiated)
        for node in nodes:
            if trained.intersection(node.parameters) or self.differentiable.intersection(node.inputs):
                self.differentiable.update(node.outputs)
        self.keys = [
            [key for key in dict.fromkeys(key for at in span for key in nodes[at].parameters) if key in trained]
            for span in self.spans
        ]

    def __call__(self, state: State, feed: Tensors, observer: Observer = UNOBSERVED) -> dict[str, Tensor]:
        noise_key, first_sample, ring_place = feed[COUNTERS].unbind()
        earlier, share, samples_seen = feed[WEIGHING].unbind()
        context = Context(self.device, Noise(self.device, noise_key, first_sample), samples_seen, self.constants)
        values = self.inputs(state, feed)
        statistics: dict[str, Tensor] = {}
        entries = []
        with torch.no_grad():
            for span in self.spans[:-1]:
                entries.append((dict(values), dict(statistics)))
                held = {**state, **statistics}
                statistics |= self.executor.run(values, held.__getitem__, context, observer, span)
        entries.append((values, dict(statistics)))

        outputs: dict[str, Tensor] = {}
        flowing: dict[str, Tensor] = {}
        gradients: dict[str, Tensor] = {}
        for span, keys in zip(reversed(self.spans), reversed(self.keys), strict=True):
            entry, statistics_then = entries.pop()
            leaves = {key: state[key].detach().requires_grad_() for key in keys}
            crossing = {
                name: value.detach().requires_grad_() for name, value in entry.items() if name in self.differentiable
            }
            values = entry | crossing
            held = {**state, **statistics_then, **leaves}
            with torch.enable_grad():
                stored = self.executor.run(values, held.__getitem__, context, observer, span)
                if span is self.spans[-1]:
                    statistics |= stored
                    outputs = {name: values[value].detach() for name, value in self.job.outputs.items()}
                    with observer.scope("", "forward"):
                        if not self.job.rehearsal:
                            self.record_loss(state, values, ring_place, earlier, share)
                        flowing = self.seeds(values, share, feed)
            ends = [(values[name], flowing[name]) for name in flowing if values[name].requires_grad]
            del entry, values
            flowing.clear()
            with observer.scope("", "backward"):
                found = differentiate(ends, [*crossing.values(), *leaves.values()])
                flowing = {name: each for name, each in zip(crossing, found, strict=False) if each is not None}
                for key, each in zip(leaves, found[len(crossing) :], strict=True):
                    if each is not None:
                        gradients[key] = gradients[key] + each if key in gradients else each
            del ends, found, crossing

        with observer.scope("", "backward"):
            for key in self.job.trained:
                name = gradient_name(key)
                gradient = gradients.pop(key) if key in gradients else torch.zeros_like(state[key])
                state[name] = torch.addcmul(gradient, state[name], earlier) if self.job.accumulates else gradient
            for name in self.job.differentiated:
                outputs[gradient_name(name)] = flowing[name] if name in flowing else torch.zeros_like(feed[name])
        if not self.job.rehearsal:
            state.update(statistics)
        return outputs

    def seeds(self, values: Tensors, share: Tensor, feed: Tensors) -> dict[str, Tensor]:
        """Return the gradient of the weighted objective by each loss value, and by each value that is `seeded`."""
        weights: dict[str, float] = {}
        for loss in self.job.graph.losses:
            weights[loss.objective] = weights.get(loss.objective, 0.0) + loss.weight
        seeds = {name: (share * weight).expand(values[name].shape) for name, weight in weights.items()}
        for name in self.job.seeded:
            seeds[name] = seeds[name] + feed[gradient_name(name)] if name in seeds else feed[gradient_name(name)]
        return seeds

    def record_loss(self, state: State, values: Tensors, place: Tensor, earlier: Tensor, share: Tensor) -> None:
        terms = (values[loss.reported].detach().float().sum() * loss.reported_weight for loss in self.job.graph.losses)
        total = sum(terms, torch.zeros((), device=self.device)) * share
        ring = state[LOSSES]
        here = torch.arange(LOSS_RING, dtype=torch.int32, device=self.device) == place
        state[LOSSES] = torch.where(here, torch.where(earlier > 0, ring + total, total), ring)


def differentiate(ends: list[tuple[Tensor, Tensor]], leaves: list[Tensor]) -> tuple[Tensor | None, ...]:
    if not ends or not leaves:
        return (None,) * len(leaves)
    values, seeds = zip(*ends, strict=True)
    return torch.autograd.grad(values, leaves, seeds, allow_unused=True)
