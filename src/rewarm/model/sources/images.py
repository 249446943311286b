"""Sources of listed images, augmented as Darknet does it. They give "data", RGB in 0..1, and "truth"."""

from dataclasses import replace

from rewarm.model.record import Shape, record
from rewarm.model.sources.base import Source, Split


@record("appearance")
class ColorJitter:
    """Changes that move nothing but left and right.

    Hue turns by up to `hue` of the circle. Saturation and exposure are multiplied or divided by up to their
    factors. Half the images are mirrored if `flip`, and half get Gaussian `noise` (in levels of 255).
    """

    flip: bool = False
    hue: float = 0.0
    saturation: float = 1.0
    exposure: float = 1.0
    noise: float = 0.0


AS_STORED = ColorJitter()


class ListedImages(Source):
    """One `split` of `path`: a .data file, a list of images or a folder. `size` is C x H x W.

    The train split is shuffled and augmented; the test split is neither.
    """

    path: str

    def reading(self, path: str, split: Split) -> Source:
        return replace(self, path=path, split=split)  # type: ignore[type-var]


@record("boxed_pictures_source")
class BoxedImages(ListedImages):
    """Images with boxes, in any layout. The ground truth has up to `max_boxes` rows of (x, y, w, h, class).

    Each edge moves by up to `jitter` of the image, and the whole grows or shrinks by up to `zoom`. Half the
    batches are made of four images a sample if `mosaic`, or of two blended if `mixup`. With `sizes` (H, W),
    each run of ten steps takes one of them, and the steps from `largest_from` on take the last.
    The data's classes are matched to the model's `names`. Where the data have no test split, the images with the
    fingerprints `held_back` stand in for one.
    """

    path: str
    split: Split
    batch: int
    size: Shape
    classes: int
    max_boxes: int = 200
    letterbox: bool = False
    appearance: ColorJitter = AS_STORED
    jitter: float = 0.0
    zoom: float = 1.0
    mosaic: bool = False
    mixup: bool = False
    sizes: tuple[Shape, ...] = ()
    largest_from: int | None = None
    names: tuple[str, ...] = ()
    held_back: tuple[int, ...] = ()


@record("classed_pictures_source")
class ClassedImages(ListedImages):
    """Images whose path names their class. The target is one-hot to train, and the class number to test.

    To train, the shorter side is scaled to a length within `crop_range`, stretched by up to `aspect`, turned
    by up to `angle` degrees, and cropped anywhere. Half the batches mix samples by one of `mixes`
    ("mixup", "cutmix" or "mosaic"). `smoothing` of the target is shared among the other classes.
    `numbers` has the model's number for each class of the data.
    """

    path: str
    split: Split
    batch: int
    size: Shape
    classes: int
    appearance: ColorJitter = AS_STORED
    crop_range: Shape = ()
    aspect: float = 1.0
    angle: float = 0.0
    mixes: tuple[str, ...] = ()
    smoothing: float = 0.0
    numbers: tuple[int, ...] = ()
