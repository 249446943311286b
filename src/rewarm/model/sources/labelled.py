"""Sources of labelled samples."""

from dataclasses import replace
from typing import Literal

from rewarm.model.record import Shape, Table, record
from rewarm.model.sources.base import Source, Split


@record("transform")
class Transform:
    """(sample - mean) * scale, cropped to a square and perhaps mirrored.

    `mean` is (C, 1, 1), (1, 1, 1) or a whole (C, H, W) image, which is subtracted before cropping.
    The crop is central unless `random_crop`.
    """

    scale: float = 1.0
    mean: Table | None = None
    crop: int = 0
    random_crop: bool = False
    mirror: bool = False


UNCHANGED = Transform()


@record("labelled_source")
class LabelledSamples(Source):
    """C x H x W samples with a class each. `outputs` names the samples and, if it has two, the labels.

    What `path` holds is recognised by content: LMDB, LevelDB, a list of "image label" lines (whose
    images lie under `root`), IDX files, an .npz file, or a folder of images for each class. With a
    `split`, `path` holds both splits and this source reads one. Decoded images have `channels`
    channels (0: as stored) in `order`, and are resized to `size` (H, W) if there is one. `classes` names
    the folder or listed name of each class number; without any they are numbered in sorted order.
    """

    path: str
    outputs: tuple[str, ...]
    batch: int
    transform: Transform = UNCHANGED
    shuffle: bool = False
    split: Literal["train", "test"] | None = None
    root: str = ""
    channels: int = 0
    size: Shape = ()
    order: Literal["rgb", "bgr"] = "bgr"
    classes: tuple[str, ...] = ()

    def reading(self, path: str, split: Split) -> Source:
        # Folders by class come sorted by label, which no solver survives unshuffled.
        return replace(self, path=path, split=split, root="", shuffle=split == "train", classes=())


@record("hdf5_source")
class Hdf5Rows(Source):
    """Rows of the data sets named `outputs`, from an HDF5 file or from those that a text file lists.

    With a `split`, `path` is whatever `LabelledSamples` takes, and gives the first two outputs. The
    last three fields are for that case.
    """

    path: str
    outputs: tuple[str, ...]
    batch: int
    shuffle: bool = False
    split: Literal["train", "test"] | None = None
    transform: Transform = UNCHANGED
    order: Literal["rgb", "bgr"] = "bgr"
    classes: tuple[str, ...] = ()

    def reading(self, path: str, split: Split) -> Source:
        return replace(self, path=path, split=split, shuffle=split == "train", classes=())
