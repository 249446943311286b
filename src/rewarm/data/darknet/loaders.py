"""Batches of listed images, for detectors and classifiers."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from rewarm import limits
from rewarm.data.darknet import class_augmentation
from rewarm.data.darknet.box_augmentation import BoxAugmenter
from rewarm.data.darknet.color_jitter import DecodedImages
from rewarm.data.darknet.image_lists import classed_images
from rewarm.data.darknet.image_sets import ImageSet
from rewarm.data.detection.splits import read_split
from rewarm.data.loader import Batch, DataLoader, Opening, Sampler, Specs, opener, random_for
from rewarm.data.preprocess import fitted, image_frame, normalised
from rewarm.errors import DataError, warn
from rewarm.model.job import Spec
from rewarm.model.record import Shape
from rewarm.model.sources.images import BoxedImages, ClassedImages
from rewarm.model.tasks.base import ImageInput

_SAMPLE, _MIX, _SIZE = range(3)  # what a generator is for
_STEPS_AT_ONE_SIZE = 10
_MAX_THREADS = 16


def _path(source: BoxedImages | ClassedImages) -> Path:
    if not source.path:
        raise DataError("A cfg names no data. Pass a .data file, a list of images or a folder as --data.")
    return Path(source.path)


class ImageLoader(DataLoader):
    """Each sample has a generator of its own, so the number of threads changes nothing."""

    def __init__(self, source: BoxedImages | ClassedImages, paths: Sequence[Path], opening: Opening) -> None:
        self.size, self.batch, self.opening = len(paths), source.batch, opening
        self.images = DecodedImages(paths, source.size[0])
        self.order = Sampler(self.size, source.split == "train", opening.seed)
        threads = min((os.cpu_count() or 1) // 2, self.batch, _MAX_THREADS)
        self.pool = ThreadPoolExecutor(threads, thread_name_prefix="rewarm-images") if threads > 1 else None

    def chosen(self, index: int) -> np.ndarray:
        return self.order.take(index * self.batch, self.batch)

    def each_sample(self, make: Callable[[int], None]) -> None:
        list((self.pool.map if self.pool else map)(make, range(self.batch)))

    def unaugmented(self, chosen: np.ndarray, size: Shape, how: ImageInput) -> tuple[np.ndarray, np.ndarray]:
        """Return the images as prediction would take them, and where each lies in its input."""
        data, frames = np.empty((self.batch, *size), np.float32), np.empty((self.batch, 4))

        def make(sample: int) -> None:
            pixels = self.images.pixels(chosen[sample])
            data[sample] = normalised(fitted(pixels, size[1:], how), how)[0]
            frames[sample] = image_frame(pixels.shape, size[1:], how)

        self.each_sample(make)
        return data, frames

    def close(self) -> None:
        if self.pool:
            self.pool.shutdown()


class BoxLoader(ImageLoader):
    """Test batches hold each image's `AnnotatedImage` ("annotated") and "frame" for the scorer."""

    def __init__(self, source: BoxedImages, opening: Opening) -> None:
        self.annotated = read_split(_path(source), source.split, source.classes, source.names, source.held_back)
        paths, self.boxes = [each.path for each in self.annotated], [each.boxes for each in self.annotated]
        super().__init__(source, paths, opening)
        self.source = source
        self.mixed = 4 if source.mosaic else 2 if source.mixup else 1
        most = max(map(len, self.boxes))
        # The loss costs as much for an empty row as for a box, so there are no more rows than can be filled.
        self.rows = max(min(most * self.mixed, source.max_boxes), 1)
        if most > source.max_boxes and source.split == "train":
            warn(
                f"{paths[np.argmax([len(each) for each in self.boxes])]} has {most} boxes, and a random "
                f"{source.max_boxes} are used at a time. Set max={most} in the last head to use them all."
            )

    def specs(self) -> list[Specs]:
        source = self.source
        if source.split == "test":
            return [{"data": Spec((self.batch, *source.size))}]
        shapes = [(self.batch, source.size[0], *size) for size in reversed(source.sizes or [source.size[1:]])]
        limits.checked_size(shapes[0], f"{source.path}: a batch")
        return [{"data": Spec(shape), "truth": Spec((self.batch, self.rows, 5))} for shape in shapes]

    def size_at(self, step: int) -> Shape:
        source = self.source
        if not source.sizes:
            return source.size[1:]
        run = step // _STEPS_AT_ONE_SIZE
        # The largest comes first too, so that a machine too small for it shows at once.
        if run == 0 or (source.largest_from is not None and step >= source.largest_from):
            return source.sizes[-1]
        return source.sizes[random_for(self.opening.seed, _SIZE, run).integers(len(source.sizes))]

    def at(self, index: int) -> Batch:
        source, chosen = self.source, self.chosen(index)
        if source.split == "test":
            how = ImageInput(scale=1 / 255, fit="letterbox" if source.letterbox else "stretch", sampling="corners")
            data, frames = self.unaugmented(chosen, source.size, how)
            return {"data": data, "frame": frames, "annotated": [self.annotated[each] for each in chosen]}
        height, width = self.size_at(index // self.opening.parts)
        data = np.empty((self.batch, source.size[0], height, width), np.float32)
        truth = np.zeros((self.batch, self.rows, 5), np.float32)
        count = self.mixed if random_for(self.opening.seed, _MIX, index).random() < 0.5 else 1

        def make(sample: int) -> None:
            random = random_for(self.opening.seed, _SAMPLE, index, sample)
            members = random.permutation([chosen[sample], *random.integers(self.size, size=count - 1)])
            labelled = [(self.images.image(each), self.boxes[each]) for each in members]
            augmenter = BoxAugmenter(source, height, width, random)
            mix = augmenter.mosaic if source.mosaic else augmenter.blend
            data[sample], rows = mix(labelled) if count > 1 else augmenter.single(labelled[0])
            rows = random.permutation(rows)[: self.rows]
            truth[sample, : len(rows)] = rows

        self.each_sample(make)
        return {"data": data, "truth": truth}


class ClassLoader(ImageLoader):
    def __init__(self, source: ClassedImages, opening: Opening) -> None:
        paths, own = classed_images(ImageSet.open(_path(source)), source.split, len(source.numbers) or source.classes)
        self.classes = np.take(source.numbers, own) if source.numbers else own
        super().__init__(source, paths, opening)
        self.source = source

    def specs(self) -> list[Specs]:
        truth = (self.batch, self.source.classes) if self.source.split == "train" else (self.batch,)
        return [{"data": Spec((self.batch, *self.source.size)), "truth": Spec(truth)}]

    def at(self, index: int) -> Batch:
        source, chosen = self.source, self.chosen(index)
        if source.split == "test":
            data, _ = self.unaugmented(chosen, source.size, ImageInput(scale=1 / 255, fit="crop", sampling="corners"))
            return {"data": data, "truth": self.classes[chosen].astype(np.float32)}
        data = np.empty((self.batch, *source.size), np.float32)

        def make(sample: int) -> None:
            random = random_for(self.opening.seed, _SAMPLE, index, sample)
            data[sample] = class_augmentation.augmented(self.images.image(chosen[sample]), source, random)

        self.each_sample(make)
        truth = np.full((self.batch, source.classes), source.smoothing / max(source.classes - 1, 1), np.float32)
        truth[np.arange(self.batch), self.classes[chosen]] = 1 - source.smoothing
        random = random_for(self.opening.seed, _MIX, index)
        if source.mixes and random.random() < 0.5:
            data, truth = class_augmentation.mixed(data, truth, str(random.choice(source.mixes)), random)
        return {"data": data, "truth": truth}


opener.register(BoxedImages, BoxLoader)
opener.register(ClassedImages, ClassLoader)
