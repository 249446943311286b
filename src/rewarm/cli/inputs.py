"""A model's inputs, from the files on a command line."""

from pathlib import Path

import numpy as np

from rewarm.errors import DataError
from rewarm.files.arrays import open_npz, read_npy
from rewarm.files.content import Kind, recognise
from rewarm.files.paths import existing
from rewarm.model.model import ModelData
from rewarm.tasks.images import input_from


def read_inputs(model: ModelData, paths: list[Path]) -> dict[str, np.ndarray]:
    """An .npz names its inputs. An .npy feeds the next free one, and an image the one that takes images."""
    arrays: dict[str, np.ndarray] = {}
    for path in map(existing, paths):
        kind, free = recognise(path), [name for name in model.graph.inputs if name not in arrays]
        if not free:
            raise DataError(f"{path} is one input too many: the model takes {', '.join(model.graph.inputs)}.")
        if kind is Kind.ZIP:
            with open_npz(path) as archive:
                arrays |= archive
        elif kind is Kind.NUMPY:
            arrays[free[0]] = read_npy(path)
        else:
            arrays |= input_from(model, path)
    return arrays
