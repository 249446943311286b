"""How a net that labels each pixel is scored."""

from rewarm.model.recipe import Scoring
from rewarm.model.record import record


@record("mean_iou")
class MeanIoU(Scoring):
    """The IoU of each class over all pixels of a test, and its mean over the classes that occur.

    The output `predicted` and the input `truth` hold class numbers. The other outputs are averaged.
    """

    predicted: str
    truth: str
    classes: int
    ignore: int | None = None
