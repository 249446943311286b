"""The base of all tasks, and how an image becomes an input."""

from typing import Literal

from rewarm.model.record import Table, record


@record("picture_input")
class ImageInput:
    """The input is (pixels in 0..255 - `mean`) * `scale`, with the channels in `order`.

    `mean` is as in `Transform`. `fit` says how an image gets the input's size: "stretch" resizes it;
    "crop" resizes it to `frame` x `frame_width` (0: until it just covers the input; a width of 0: square)
    and takes the centre; "centre" takes the centre as it is, and enlarges only an image that is too small;
    "letterbox" keeps its proportions and fills the rest with grey. `sampling` is bilinear either way:
    "centres" as OpenCV does it, "corners" with the corner pixels aligned. If `rounded`, resized pixels
    are whole numbers again, as they are in Caffe's data layers. With `shorter_side`, "crop" first resizes the image
    to that, keeping its proportions. If there is a `deviation`, each channel is also divided by its own.
    """

    order: Literal["rgb", "bgr"] = "rgb"
    mean: Table | None = None
    scale: float = 1.0
    fit: Literal["stretch", "crop", "centre", "letterbox"] = "stretch"
    frame: int = 0
    sampling: Literal["centres", "corners"] = "centres"
    frame_width: int = 0
    rounded: bool = False
    shorter_side: int = 0
    deviation: tuple[float, ...] = ()


class Task:
    pass


@record("classification")
class Classification(Task):
    """`output` holds a score for each class; `normalised` if they are probabilities already."""

    output: str
    normalised: bool = True


@record("listed_detections")
class ListedDetections(Task):
    """`output` holds rows of (image, class, score, x0, y0, x1, y1), with coordinates in 0..1."""

    output: str
