"""Check that a source fits a graph, before step 1 and for every batch."""

import math
from collections.abc import Mapping

import numpy as np

from rewarm.data.batches import Batch, Batches, Specs
from rewarm.data.samples.base import refuse_all
from rewarm.errors import DataError, ModelError
from rewarm.model.graph import Graph
from rewarm.model.ops.losses import LabelledOp


def fed_specs(graph: Graph, batches: Batches) -> list[Specs]:
    """Return the source's shape variants, cut down to what the graph takes."""
    variants = []
    for specs in batches.specs():
        if missing := [name for name in graph.inputs if name not in specs]:
            raise DataError(
                f"Nothing feeds the input {missing[0]!r}; the data gives {', '.join(specs) or 'nothing'}. "
                "Pass a data set (--data), or arrays for every input (data={name: array})."
            )
        variants.append({name: specs[name] for name in graph.inputs})
        try:
            graph.shapes({name: spec.shape for name, spec in variants[-1].items()})
        except ModelError as error:
            shapes = ", ".join(f"{name} {spec.shape}" for name, spec in variants[-1].items())
            raise DataError(f"The data ({shapes}) does not fit the network. {error}") from error
    return variants


class LabelCheck:
    """A class number out of range would match no class on the device, and silently teach nothing."""

    def __init__(self, graph: Graph, specs: Specs, batches: Batches) -> None:
        shapes = graph.shapes({name: spec.shape for name, spec in specs.items()})
        self.ranges = {
            node.inputs[1]: (node.layer, shapes[node.inputs[0]][node.op.axis], node.op.ignore)
            for node in graph.nodes
            if isinstance(node.op, LabelledOp) and node.inputs[1] in graph.inputs
        }
        known = batches.label_places()
        for name, (layer, classes, ignore) in self.ranges.items():
            places = known.get(name, {})
            wrong = [label for label in sorted(places) if label != ignore and not 0 <= label < classes]
            refuse_all(
                [f"{places[label]}: the first sample with the label {label:g}." for label in wrong],
                f"Layer {layer!r} has {classes} classes, numbered from 0. "
                "Correct the labels, or give the last layer more outputs.",
            )

    def __call__(self, batch: Mapping[str, np.ndarray] | Batch) -> None:
        for name, (layer, classes, ignore) in self.ranges.items():
            if name not in batch:
                continue
            labels = batch[name] if ignore is None else batch[name][batch[name] != ignore]
            if labels.size and not 0 <= labels.min() <= labels.max() < classes:
                wrong = labels.min() if math.isnan(labels.min()) or labels.min() < 0 else labels.max()
                raise DataError(
                    f"The data has the label {wrong:g}, but layer {layer!r} has {classes} classes, numbered from 0. "
                    "Correct the labels, or give the last layer more outputs."
                )
