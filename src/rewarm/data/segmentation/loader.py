"""Batches of images with their masks."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from rewarm.data.damage import damage_among
from rewarm.data.loader import Batch, DataLoader, Labels, Opening, Sampler, Specs, opener, random_for
from rewarm.data.preprocess import fitted, normalised
from rewarm.data.samples.base import refuse_all
from rewarm.data.segmentation.pairs import pairs_in
from rewarm.errors import DataError, warn
from rewarm.files.images import image_size, open_image
from rewarm.model.job import Spec
from rewarm.model.record import Shape
from rewarm.model.sources.annotated import MaskedImages

_AUGMENTATION = 1
_SURVEYED = 200
_WHITE = 255


def read_mask(path: Path, grey: bool = False) -> np.ndarray:
    """Return H x W class numbers: a palette's indices, grey levels, or the array in one of SBD's files."""
    try:
        if path.suffix.lower() == ".mat":
            import scipy.io

            return np.asarray(scipy.io.loadmat(path)["GTcls"][0]["Segmentation"][0])
        with Image.open(path) as image:
            mask = np.asarray(image.convert("L") if grey else image)
    except (OSError, KeyError, ValueError) as error:
        raise DataError(f"{path} is no readable mask ({error}). Replace or remove it.") from error
    if mask.ndim == 3 and mask.shape[2] > 2 and (mask[..., :3] != mask[..., :1]).any():
        raise DataError(
            f"{path} is in colour. Save masks with a class number for each pixel, in grey or with a palette."
        )
    return (mask[..., 0] if mask.ndim == 3 else mask).astype(np.int32)


class MaskLoader(DataLoader):
    def __init__(self, source: MaskedImages, opening: Opening) -> None:
        self.source, self.seed = source, opening.seed
        self.pairs = pairs_in(Path(source.path), source.split, source.root)
        self.size, self.batch = len(self.pairs), source.batch
        self.order = Sampler(self.size, source.shuffle, opening.seed)
        damaged = damage_among([each for pair in self.pairs for each in pair if each.suffix.lower() != ".mat"])
        refuse_all(list(damaged.values()), "Replace or remove these files.")
        sizes = [image_size(each.image)[::-1] for each in self.pairs]
        misfits = [
            f"{each.mask} is not the size of {each.image.name}."
            for each, size in zip(self.pairs, sizes, strict=True)
            if each.mask.suffix.lower() != ".mat" and image_size(each.mask)[::-1] != size
        ]
        refuse_all(misfits, "Give each mask its image's size.")
        largest = tuple(np.max(sizes, 0).tolist())
        self.frame = source.crop or source.size or largest
        # Padding needs a label that counts for nothing. Without one, images are stretched.
        stretches = source.ignore is None and (np.min(sizes, 0) < self.frame).any()
        self.resized = source.size or (tuple(np.maximum(largest, self.frame).tolist()) if stretches else ())
        self.surveyed = {
            each.mask: np.unique(read_mask(each.mask, source.edges is not None))
            for each in self.pairs[:: -(-self.size // _SURVEYED)]
        }
        self.binary = source.edges is None and set(np.concatenate(list(self.surveyed.values()))) == {0, _WHITE}
        if self.binary:
            warn(f"{source.path}: the masks hold only 0 and {_WHITE}, which are taken as the classes 0 and 1.")

    def specs(self) -> list[Specs]:
        shapes = [(self.batch, channels, *self.frame) for channels in (self.source.channels, 1)]
        return [dict(zip(self.source.outputs, map(Spec, shapes), strict=False))]

    def labels(self, name: str) -> Iterable[Labels]:
        if name not in self.source.outputs[1:] or self.binary or self.source.edges is not None:
            return ()
        return [Labels(values[None], lambda _, path=path: str(path)) for path, values in self.surveyed.items()]  # type: ignore[misc]

    def at(self, index: int) -> Batch:
        source, draws = self.source, random_for(self.seed, _AUGMENTATION, index).random((self.batch, 3))
        data = np.zeros((self.batch, source.channels, *self.frame), np.float32)
        masks = np.full((self.batch, 1, *self.frame), source.ignore or 0, np.float32)
        for row, number in enumerate(self.order.take(index * self.batch, self.batch)):
            image, mask = self.sample(number)
            if source.split == "train" and source.mirror and draws[row, 2] < 0.5:
                image, mask = image[..., ::-1], mask[:, ::-1]
            window = self.window(mask.shape, draws[row])
            height, width = mask[window].shape
            data[row, :, :height, :width], masks[row, 0, :height, :width] = image[:, *window], mask[window]
        return dict(zip(source.outputs, (data, masks), strict=False))

    def window(self, size: Shape, draws: np.ndarray) -> tuple[slice, ...]:
        rooms = np.maximum(np.subtract(size, self.frame), 0)
        starts = (draws[:2] * (rooms + 1)).astype(int) if self.source.split == "train" else rooms // 2
        return tuple(slice(start, start + side) for start, side in zip(starts, self.frame, strict=True))

    def sample(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        source, pair = self.source, self.pairs[number]
        pixels, mask = open_image(pair.image).plain(source.channels), read_mask(pair.mask, source.edges is not None)
        if self.resized and mask.shape != self.resized:
            pixels = fitted(pixels, self.resized, source.image)
            mask = np.asarray(Image.fromarray(mask).resize(self.resized[::-1], Image.Resampling.NEAREST))  # type: ignore[arg-type]
        if source.edges is not None:
            mask = np.where(mask > _WHITE // 2, 1, (mask > 0) * source.edges)
        return normalised(pixels, source.image)[0], np.where(mask == _WHITE, 1, mask) if self.binary else mask


opener.register(MaskedImages, MaskLoader)
