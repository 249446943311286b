"""What a collection of labelled samples offers."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from rewarm.data.loader import Labels
from rewarm.data.preprocess import planes_of
from rewarm.errors import DataError
from rewarm.files.images import ImageLike, open_image
from rewarm.files.resampling import resize
from rewarm.model.record import Shape


class Samples:
    def __len__(self) -> int:
        raise NotImplementedError

    def one(self, index: int) -> tuple[np.ndarray, float]:
        """Return a sample, usually C x H x W, and its label."""
        raise NotImplementedError

    def take(self, indices: np.ndarray) -> tuple[np.ndarray | list[np.ndarray], np.ndarray]:
        samples, labels = zip(*map(self.one, indices.tolist()), strict=True)
        return list(samples), np.array(labels, np.float32)

    def surveyed(self) -> Iterable[Labels]:
        """Return the labels, or as many as are quick to read."""
        raise NotImplementedError

    def close(self) -> None:
        pass


@dataclass(frozen=True)
class Decoding:
    """Images become planes in `order`, with `channels` channels (0: as stored) and of `size` if there is one."""

    channels: int = 0
    size: Shape = ()
    order: str = "bgr"

    def planes(self, image: ImageLike, place: str) -> np.ndarray:
        pixels = open_image(image, place).plain(self.channels)
        if self.size and pixels.shape[:2] != self.size:
            pixels = np.rint(resize(pixels, self.size[0], self.size[1])).astype(np.uint8)
        return planes_of(pixels, self.order)


def refuse_all(problems: list[str], remedy: str, shown: int = 20) -> None:
    """Report a data set's faults together, so that they can be mended in one go."""
    if problems:
        more = [f"... and {len(problems) - shown} more"] * (len(problems) > shown)
        raise DataError("\n".join([*problems[:shown], *more, remedy]))
