"""The base of all tasks, and how an image becomes an input."""

from typing import Literal

from rewarm.model.record import Table, record


@record("picture_input")
class ImageInput:
    """The input is (pixels in 0..255 - `mean`) * `scale`, with the channels in `order`.

    `mean` is as in `Transform`. `fit` says how an image gets the input's size: "stretch" resizes it;
    "crop" resizes it to `frame` x `frame` (0: until it just covers the input) and takes the centre;
    "letterbox" keeps its proportions and fills the rest with grey. `sampling` is bilinear either way:
    "centres" as OpenCV does it, "corners" with the corner pixels aligned.
    """

    order: Literal["rgb", "bgr"] = "rgb"
    mean: Table | None = None
    scale: float = 1.0
    fit: Literal["stretch", "crop", "letterbox"] = "stretch"
    frame: int = 0
    sampling: Literal["centres", "corners"] = "centres"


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
