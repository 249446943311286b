"""Batches of windows cut from images."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rewarm import limits
from rewarm.data.loader import Batch, DataLoader, Opening, Specs, opener, random_for
from rewarm.data.samples.base import refuse_all
from rewarm.errors import DataError
from rewarm.files.images import open_image
from rewarm.files.paths import locate_all
from rewarm.files.resampling import resize
from rewarm.files.text import read_lines
from rewarm.model.job import Spec
from rewarm.model.sources.windows import Windows

_DRAWING = 1


class Window(NamedTuple):
    image: Path
    label: int
    overlap: float
    corners: tuple[int, ...]
    line: int


def _read_listing(source: Windows) -> list[Window]:
    listing = Path(source.path)
    words = ((number, word) for number, line in read_lines(listing) for word in _words(line))
    windows, problems, line = [], [], 0
    lines: dict[Path, int] = {}

    def take(count: int) -> Iterator[str]:
        nonlocal line
        for _ in range(count):
            line, word = next(words, (line, ""))
            yield word

    try:
        while (mark := next(take(1))) == "#":
            _, name, _, _, _, count = take(6)
            image = Path(source.root, name)
            lines.setdefault(image, line)
            for _ in range(int(count)):
                label, overlap, *corners = take(6)
                windows.append(Window(image, int(label), float(overlap), tuple(map(int, corners)), line))
        if mark:
            raise ValueError(mark)
    except ValueError as error:
        raise DataError(
            f"{listing}:{line}: this is no window file. Each image needs '# index', its path, channels, height and "
            "width, the number of windows, and for each window 'class overlap x0 y0 x1 y1'."
        ) from error
    found = dict(zip(lines, locate_all(list(map(str, lines)), listing), strict=True))
    problems += [f"{listing}:{lines[each]}: cannot find the image {str(each)!r}." for each in lines if not found[each]]
    windows = [each._replace(image=found[each.image] or listing) for each in windows]
    for window in windows:
        left, top, right, bottom = window.corners
        if not (0 <= left <= right < limits.IMAGE_PIXELS and 0 <= top <= bottom < limits.IMAGE_PIXELS):
            problems.append(f"{listing}:{window.line}: {window.corners} is no box.")
    refuse_all(problems, "Correct or remove these entries.")
    return windows


def _words(line: str) -> list[str]:
    """A line that does not start like a number or a mark is a path, which may hold spaces."""
    words = line.replace("#", "# ", 1).split() if line.startswith("#") else line.split()
    return words if words[0] == "#" or words[0].lstrip("-").isdigit() else [line]


class WindowLoader(DataLoader):
    def __init__(self, source: Windows, opening: Opening) -> None:
        self.source, self.seed, self.batch, self.side = source, opening.seed, source.batch, source.transform.crop
        limits.checked_size((self.batch, 3, self.side, self.side), f"{source.path}: a batch")
        windows = _read_listing(source)
        objects = [each for each in windows if each.overlap >= source.object_overlap]
        least = min(source.background_overlap, source.object_overlap)
        backgrounds = [each._replace(label=0) for each in windows if each.overlap < least]
        count = int(self.batch * source.object_share)
        self.groups = [(backgrounds, self.batch - count), (objects, count)]
        if any(wanted and not group for group, wanted in self.groups):
            raise DataError(
                f"{source.path} has {len(objects)} windows of objects and {len(backgrounds)} of background, but a "
                f"batch needs {count} and {self.batch - count}. Check the overlaps and their thresholds."
            )
        self.mean = self.central_mean()

    def central_mean(self) -> np.ndarray:
        table = self.source.transform.mean
        mean = table.array if table else np.zeros((1, 1, 1), np.float32)
        if mean.shape[0] not in (1, 3) or (mean.shape[1:] != (1, 1) and min(mean.shape[1:]) < self.side):
            raise DataError(f"{self.source.path}: a mean of {mean.shape} does not cover a window. Give three values.")
        top, left = (max(size - self.side, 0) // 2 for size in mean.shape[1:])
        return mean[:, top : top + self.side, left : left + self.side]

    def specs(self) -> list[Specs]:
        shapes = ((self.batch, 3, self.side, self.side), (self.batch,))
        return [dict(zip(self.source.outputs, map(Spec, shapes), strict=False))]

    def at(self, index: int) -> Batch:
        random, transform = random_for(self.seed, _DRAWING, index), self.source.transform
        drawn = [group[random.integers(len(group))] for group, count in self.groups for _ in range(count)]
        data = np.empty((self.batch, 3, self.side, self.side), np.float32)
        for row, window in enumerate(drawn):
            planes = self.warped(window)
            planes = planes[..., ::-1] if transform.mirror and random.random() < 0.5 else planes
            data[row] = np.nan_to_num(planes - self.mean) * transform.scale
        labels = np.array([window.label for window in drawn], np.float32)
        return dict(zip(self.source.outputs, (data, labels), strict=False))

    def warped(self, window: Window) -> np.ndarray:
        """Return 3 x side x side pixels, with NaN where the window lies beyond the image."""
        pixels = open_image(window.image).plain()
        first, last = self.grown(window)
        low, high = np.maximum(first, 0), np.minimum(last + 1, (pixels.shape[1], pixels.shape[0]))
        if (high <= low).any():
            raise DataError(f"{self.source.path}:{window.line}: the window lies outside its image. Correct it.")
        zoom = self.side / (last - first + 1)
        start = np.minimum(_rounded((low - first) * zoom), self.side - 1)
        (left, top), (width, height) = start, _rounded((high - low) * zoom).clip(1, self.side - start)
        canvas = np.full((self.side, self.side, 3), np.nan, np.float32)
        inside = pixels[low[1] : high[1], low[0] : high[0]]
        canvas[top : top + height, left : left + width] = np.rint(resize(inside, int(height), int(width)))
        return canvas.transpose(2, 0, 1)[::-1]

    def grown(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and the last (x, y) of the window with its context."""
        first, last = np.reshape(window.corners, (2, 2))
        if not (self.source.context or self.source.square):
            return first, last
        half = (last - first + 1) / 2
        reach = (half.max() if self.source.square else half) * self.side / (self.side - 2 * self.source.context)
        return _rounded(first + half - reach), _rounded(first + half + reach)


def _rounded(values: np.ndarray) -> np.ndarray:
    return np.trunc(values + np.copysign(0.5, values)).astype(np.int64)


opener.register(Windows, WindowLoader)
