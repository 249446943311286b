"""Detectors that classify and refine proposed regions: Faster R-CNN and R-FCN."""

from collections.abc import Mapping

import numpy as np

from rewarm.model.boxes import Detections
from rewarm.model.ops.regions import refined
from rewarm.model.record import Shape, record
from rewarm.model.tasks.base import Task


@record("region_detections")
class RegionDetections(Task):
    """Each of the `regions` has `scores` for the `classes`, of which 0 is the background, and `offsets`.

    There are four offsets for each class, or eight of which the last four serve all. An image is zoomed until its
    sides reach `shorter` or `longer`, and the input `info` tells the net its new height and width, and the zoom.
    """

    regions: str
    scores: str
    offsets: str
    info: str
    classes: int
    shorter: int = 600
    longer: int = 1000

    def zoom(self, image: Shape) -> float:
        zoom = self.shorter / min(image[:2])
        return zoom if round(zoom * max(image[:2])) <= self.longer else self.longer / max(image[:2])

    def decode(
        self, outputs: Mapping[str, np.ndarray], image: Shape, zooms: np.ndarray, threshold: float
    ) -> Detections:
        """Boxes are refined in the pixels of the `image`, which was zoomed by `zooms` across and down."""
        scores = outputs[self.scores].reshape(-1, self.classes)
        rows, classes = np.nonzero((scores > threshold) & (np.arange(self.classes) > 0))
        offsets = outputs[self.offsets].reshape(len(scores), -1, 4) if len(scores) else np.zeros((0, 2, 4))
        own = offsets[rows, classes if offsets.shape[1] == self.classes else 1, None]
        boxes = refined(outputs[self.regions][rows] / (1, *zooms, *zooms), own)[:, 0]
        sides = np.array(image[1::-1] * 2)
        return Detections(boxes.clip(0, sides - 1) / sides, scores[rows, classes], classes)
