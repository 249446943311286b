"""Give the blobs of a weights file or a solver state to the parameters that they belong to."""

import math
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np

from rewarm.errors import ModelError
from rewarm.formats.caffe.blobs import squeezed
from rewarm.formats.caffe.layer import Holder, Slot
from rewarm.formats.caffe.stored import SolverState, StoredBlobs
from rewarm.model.graph import Parameter
from rewarm.model.model import slot_name
from rewarm.model.recipe import Stage
from rewarm.model.record import Shape

_MAX_LISTED = 10


def _fits(blob: np.ndarray, shape: Shape) -> bool:
    return squeezed(blob.shape) == squeezed(shape) or blob.shape == (math.prod(shape),)


def matched_weights(
    stored: StoredBlobs,
    holders: Mapping[str, Holder],
    parameters: Mapping[str, Parameter],
    strict: Collection[str],
    source: str,
) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    """Return the weights by key, and the stored layers that found no place.

    A layer that does not fit is an error if it is among `strict`, and otherwise left out as a whole.
    """
    weights, unmatched, misfits = {}, [], []
    for label, blobs in stored.items():
        slots = holders[label].slots if label in holders else []
        pairs = [(slot, blob) for slot, blob in zip(slots, blobs, strict=False) if blob is not None and slot.key]
        # An HDF5 file holds a shared blob only under its owner.
        absent = [slot for slot in slots[len(blobs) :] if slot.key.rpartition("/")[0] == label]
        if len(blobs) <= len(slots) and not absent and all(_fits(blob, slot.shape) for slot, blob in pairs):
            weights.update(
                {slot.key: blob.reshape(parameters[slot.key].shape) for slot, blob in pairs if slot.key in parameters}
            )
            continue
        unmatched.append(label)
        if label in strict:
            held = ", ".join("shared" if blob is None else str(blob.shape) for blob in blobs)
            misfits.append(f"\n  {label!r} holds {held}; the net needs {', '.join(str(slot.shape) for slot in slots)}")
    if misfits:
        more = f"\n  and {len(misfits) - _MAX_LISTED} more" * (len(misfits) > _MAX_LISTED)
        raise ModelError(
            f"{source} does not fit the net:{''.join(misfits[:_MAX_LISTED])}{more}\n"
            "Use the definition that these weights were trained with, or fine-tune to make those layers anew."
        )
    return weights, tuple(unmatched)


def history_order(holders: Mapping[str, Holder], trained: Iterable[str]) -> list[Slot]:
    """Return the blobs that a solver keeps history for: all of the training net's, a shared one once."""
    owners: dict[object, Slot] = {}
    for label in trained:
        for slot in holders[label].slots:
            owners.setdefault(slot.key or object(), slot)
    return list(owners.values())


def matched_history(state: SolverState, order: list[Slot], stage: Stage, path: Path) -> dict[str, np.ndarray]:
    wanted = [(name, slot) for name in stage.update.rule.slots for slot in order]
    pairs = list(zip(wanted, state.history, strict=False))
    misfit = next((f"{blob.shape} for {slot.key!r}" for (_, slot), blob in pairs if not _fits(blob, slot.shape)), "")
    if misfit or len(wanted) != len(state.history):
        raise ModelError(
            f"{path} holds {misfit or f'{len(state.history)} history blobs, where {len(wanted)} are needed'}, so it is "
            "from another net or another type of solver. Resume with its own, or start a new run with --weights."
        )
    return {
        slot_name(name, slot.key): blob.reshape(stage.graph.parameters[slot.key].shape)
        for (name, slot), blob in pairs
        if slot.key in stage.trained
    }
