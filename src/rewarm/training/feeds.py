"""Check that a source fits a graph, before step 1 and for every batch."""

from collections.abc import Iterable, Mapping

import numpy as np

from rewarm.data.loader import Batch, DataLoader, Labels, Specs
from rewarm.data.samples.base import refuse_all
from rewarm.errors import DataError, ModelError
from rewarm.model.graph import Graph
from rewarm.model.ops.losses import LabelledOp

_MAX_LISTED = 1000


def fed_specs(graph: Graph, batches: DataLoader) -> list[Specs]:
    """Return the source's shape variants, cut down to what the graph takes."""
    variants = []
    for specs in batches.specs():
        if missing := [name for name in graph.inputs if name not in specs]:
            raise DataError(
                f"Nothing feeds the input {missing[0]!r}; the data gives {', '.join(specs) or 'nothing'}. "
                "Pass a data set (--data), or arrays for every input (data={name: array})."
            )
        variants.append({name: specs[name] for name in graph.inputs})
        require_fit(graph, variants[-1])
    return variants


def require_fit(graph: Graph, specs: Specs) -> None:
    try:
        graph.shapes({name: spec.shape for name, spec in specs.items()})
    except ModelError as error:
        shapes = ", ".join(f"{name} {spec.shape}" for name, spec in specs.items())
        raise DataError(f"The data ({shapes}) does not fit the network. {error}") from error


class LabelCheck:
    """A class number out of range would match no class on the device, and silently teach nothing."""

    def __init__(self, graph: Graph, specs: Specs, batches: DataLoader) -> None:
        shapes = graph.shapes({name: spec.shape for name, spec in specs.items()})
        self.ranges = {
            node.inputs[1]: (node.layer, shapes[node.inputs[0]][node.op.axis], node.op.ignore)
            for node in graph.nodes
            if isinstance(node.op, LabelledOp) and node.inputs[1] in graph.inputs
        }
        for name, (layer, classes, ignore) in self.ranges.items():
            places = _places_of_wrong(batches.labels(name), classes, ignore)
            refuse_all(
                [f"{place}: the first sample with the label {label}." for label, place in places.items()],
                f"Layer {layer!r} has {classes} classes, numbered from 0. "
                "Correct the labels, or give the last layer more outputs.",
            )

    def __call__(self, batch: Mapping[str, np.ndarray] | Batch) -> None:
        for name, (layer, classes, ignore) in self.ranges.items():
            if name in batch and (wrong := batch[name][is_wrong_label(batch[name], classes, ignore)]).size:
                raise DataError(
                    f"The data has the label {wrong[0]:g}, but layer {layer!r} has {classes} classes, numbered from 0. "
                    "Correct the labels, or give the last layer more outputs."
                )


def is_wrong_label(labels: np.ndarray, classes: int, ignore: float | None) -> np.ndarray:
    wrong: np.ndarray = ~((labels >= 0) & (labels < classes))
    return wrong if ignore is None else wrong & (labels != ignore)


def _places_of_wrong(pieces: Iterable[Labels], classes: int, ignore: float | None) -> dict[str, str]:
    """Return where each label that is out of range first stands."""
    places: dict[str, str] = {}
    for values, place in pieces:
        wrong = is_wrong_label(values, classes, ignore)
        labels, firsts = np.unique(values[wrong], return_index=True)
        for label, row in zip(labels[:_MAX_LISTED], np.nonzero(wrong)[0][firsts], strict=False):
            places.setdefault(f"{label:g}", place(int(row)))
        if len(places) >= _MAX_LISTED:
            break
    return places
