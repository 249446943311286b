"""Windows cut from images, as R-CNN trains on them."""

from rewarm.model.record import record
from rewarm.model.sources.base import Source
from rewarm.model.sources.labelled import Transform


@record("windows_source")
class Windows(Source):
    """Windows drawn at random from a listing and warped to squares of `transform.crop`, in BGR.

    For each image the listing has "# index", its path, its channels, height and width, the number of
    windows, and for each of those "class overlap x0 y0 x1 y1". A share `object_share` of a batch has an
    overlap of at least `object_overlap`; the rest has less than `background_overlap`, and the class 0.
    A window grows to a `square` and by `context` output pixels on each side; beyond the image it is 0.
    """

    path: str
    outputs: tuple[str, ...]
    batch: int
    transform: Transform
    root: str = ""
    object_overlap: float = 0.5
    background_overlap: float = 0.5
    object_share: float = 0.25
    context: int = 0
    square: bool = False
