"""A model's inputs, from the files on a command line."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rewarm.api.model import Model
from rewarm.errors import DataError
from rewarm.files.arrays import open_npz, read_npy
from rewarm.files.content import Kind, recognise
from rewarm.files.listing import images_named
from rewarm.tasks.images import takes_images

Arrays = dict[str, np.ndarray]


class Inputs:
    """An .npz names its inputs, and an .npy feeds the next free one.

    Images feed the inputs that take them. If there is one such, the model runs once for each image.
    """

    def __init__(self, model: Model, arguments: Sequence[Path]) -> None:
        self.model, self.shapes = model, model.describe().inputs
        self.arrays: Arrays = {}
        self.images: list[Path] = []
        self.fed: list[str] = []
        self.are_many = False
        for argument in arguments:
            self.add(argument.expanduser())

    def add(self, path: Path) -> None:
        kind = recognise(path) if path.is_file() else None
        free = [name for name in self.shapes if name not in (*self.arrays, *self.fed)]
        if kind in (Kind.ZIP, Kind.NUMPY) and not free:
            raise DataError(f"{path} is one input too many: the model takes {', '.join(self.shapes)}.")
        if kind is Kind.ZIP:
            with open_npz(path) as archive:
                self.arrays |= archive
        elif kind is Kind.NUMPY:
            self.arrays[free[0]] = read_npy(path)
        else:
            images = [each.path for each in images_named(path)]
            self.fed += [name for name in free if takes_images(self.shapes[name])][: len(images)]
            if not self.fed:
                raise DataError(f"{path} is no array, and no free input takes images: the model takes {self.shapes}.")
            self.images += images
            self.are_many |= images != [path] or len(self.images) > len(self.fed)

    def runs(self) -> Iterator[list[Path]]:
        """Yield the images of each run."""
        if len(self.fed) == 1:
            yield from ([each] for each in self.images)
        elif len(self.images) == len(self.fed):
            yield self.images
        else:
            raise DataError(f"The model takes images as {', '.join(self.fed)}. Give one for each, in that order.")

    def with_images(self, images: Sequence[Path]) -> Arrays:
        prepared = (self.model.preprocess(image, name) for image, name in zip(images, self.fed, strict=True))
        return self.arrays | {name: array for each in prepared for name, array in each.items()}


def read_inputs(model: Model, arguments: Sequence[Path]) -> Arrays:
    """Return the inputs of one run."""
    inputs = Inputs(model, arguments)
    first, *others = inputs.runs()
    if others:
        raise DataError(f"There are {len(inputs.images):,} images for the input {inputs.fed[0]!r}. Give one.")
    return inputs.with_images(first)
