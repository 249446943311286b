"""Find where a NaN or an infinity first appears."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from rewarm.compute.attribution import claim_nodes
from rewarm.compute.execute import Observer
from rewarm.compute.steps import step_of
from rewarm.model.graph import Node
from rewarm.model.job import ROWS, Job, gradient_name, resident_name


class _FoundError(Exception):
    pass


def first_non_finite(runs: Sequence[tuple[Job, Mapping[str, np.ndarray]]], state: Mapping[str, np.ndarray]) -> str:
    """Run jobs in order on the CPU, and return a phrase such as "in the forward pass of layer 'conv2'", or ""."""
    held = {name: torch.from_numpy(np.array(array)) for name, array in state.items()}
    try:
        for job, feed in runs:
            _follow(job, {name: torch.from_numpy(np.array(array)) for name, array in feed.items()}, held)
    except _FoundError as found:
        return str(found)
    return ""


def _follow(job: Job, feed: Mapping[str, Tensor], state: dict[str, Tensor]) -> None:
    for name in job.inputs:
        given = state[resident_name(name)][feed[ROWS]] if name in job.resident else feed[name]
        _require_finite([given], f"in the input {name!r}")
    step_of(job, torch.device("cpu"))(state, feed, _Inspector(job, state))
    if job.kind == "gradients":
        for node in job.graph.nodes:
            place = f"in the running statistics of layer {node.layer!r}"
            _require_finite((state[key] for key in node.parameters), place)
        for node in reversed(job.graph.nodes):
            gradients = (state.get(gradient_name(key)) for key in node.parameters if key in job.trained)
            _require_finite(gradients, f"in the backward pass of layer {node.layer!r}")


class _Inspector(Observer):
    def __init__(self, job: Job, state: dict[str, Tensor]) -> None:
        self.job, self.state = job, state
        # A metric that no loss depends on may be NaN without harm, as an accuracy over no samples is.
        ends = [value for loss in job.graph.losses for value in (loss.objective, loss.reported)]
        graph = job.graph.needed_for(ends) if job.kind == "gradients" else job.graph
        self.relevant = {node.outputs for node in graph.nodes}

    @contextlib.contextmanager
    def scope(self, layer: str, phase: str) -> Iterator[None]:
        before = dict(self.state) if phase == "update" else None
        yield
        if before is not None:
            changed = (each for name, each in self.state.items() if each is not before[name])
            _require_finite(changed, f"in the update of layer {layer!r}")

    def produced(self, node: Node, outputs: list[Tensor]) -> list[Tensor]:
        if node.outputs in self.relevant and not _finite(outputs):
            _require_finite((self.state[key] for key in node.parameters), f"in the weights of layer {node.layer!r}")
            raise _FoundError(f"in the forward pass of layer {node.layer!r}")
        place = f"in the backward pass of layer {node.layer!r}"
        for made in claim_nodes(outputs):
            made.register_hook(lambda gradients, _: _require_finite(gradients, place))
        return outputs


def _finite(tensors: Iterable[Tensor | None]) -> bool:
    return all(each is None or bool(each.isfinite().all()) for each in tensors)


def _require_finite(tensors: Iterable[Tensor | None], place: str) -> None:
    if not _finite(tensors):
        raise _FoundError(place)
