"""Sources of images with boxes, as SSD augments them, and of images with masks."""

from dataclasses import replace
from typing import Literal

from rewarm.model.record import Shape, record
from rewarm.model.sources.base import Source, Split
from rewarm.model.tasks.base import ImageInput

Range = tuple[float, float]


@record("distortion")
class Distortion:
    """Each change is (probability, low, high). Brightness is in levels of 255, and hue in 180ths of a turn."""

    brightness: tuple[float, float, float] = (0, 0, 0)
    contrast: tuple[float, float, float] = (0, 1, 1)
    saturation: tuple[float, float, float] = (0, 1, 1)
    hue: tuple[float, float, float] = (0, 0, 0)
    reordering: float = 0.0


@record("crop_sampler")
class CropSampler:
    """Offers the first `most` of `trials` random crops for which some box's measures lie within the ranges.

    The measures are the IoU, the share of the crop that the box covers, and the share of the box in the crop.
    """

    scale: Range = (1.0, 1.0)
    aspect: Range = (1.0, 1.0)
    trials: int = 100
    most: int | None = None
    iou: Range | None = None
    crop_covered: Range | None = None
    box_covered: Range | None = None


NO_DISTORTION = Distortion()


@record("ssd_source")
class AnnotatedImages(Source):
    """`outputs` are images of `size` (C, H, W), and ground truth as rows of (x, y, w, h, class), padded with zeros.

    `path` is a database of AnnotatedDatum, or any layout of boxes, whose classes `names` are numbered around the
    `background`. The train split is shuffled, distorted, with probability `expansion[0]` placed on a canvas up to
    `expansion[1]` times as wide, cropped as one of the `samplers` offers, resized by one of the `filters`, and
    perhaps mirrored. A box stays if `emits` says so: its centre is in the crop, or more than that share of it.
    """

    path: str
    split: Split
    outputs: tuple[str, ...]
    batch: int
    size: Shape
    image: ImageInput
    classes: int | None = None
    background: int = 0
    names: tuple[str, ...] = ()
    held_back: tuple[int, ...] = ()
    uses_difficult: bool = True
    distortion: Distortion = NO_DISTORTION
    expansion: Range = (0.0, 1.0)
    samplers: tuple[CropSampler, ...] = ()
    filters: tuple[str, ...] = ("LINEAR",)
    mirror: bool = False
    emits: Literal["centre"] | float = 0.0

    def reading(self, path: str, split: Split) -> Source:
        return replace(self, path=path, split=split)


@record("masked_source")
class MaskedImages(Source):
    """`outputs` are images and their masks of class numbers, N x 1 x H x W.

    `path` is a list of pairs, or of VOC's ids, under `root`; or a folder that holds both splits. Images are resized
    to `size` if there is one, and then cut or padded to `crop`, or else to the largest; padding has the label
    `ignore`. The train split is cropped anywhere. Masks of `edges` are grey: from 128 on they give 1, and what is
    fainter but not black gives this value.
    """

    path: str
    split: Split
    outputs: tuple[str, ...]
    batch: int
    image: ImageInput
    channels: int = 3
    root: str = ""
    size: Shape = ()
    crop: Shape = ()
    shuffle: bool = False
    mirror: bool = False
    ignore: int | None = None
    edges: int | None = None

    def reading(self, path: str, split: Split) -> Source:
        return replace(self, path=path, split=split, root="", shuffle=split == "train")
