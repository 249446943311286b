"""Batches of labelled samples, with their mean, scale, crop and mirror."""

import contextlib
from collections.abc import Iterable

import numpy as np

from rewarm.data.loader import Batch, DataLoader, Labels, Opening, Sampler, Specs, opener, random_for
from rewarm.data.samples.finding import open_samples
from rewarm.errors import DataError
from rewarm.model.job import Spec
from rewarm.model.record import Shape
from rewarm.model.sources.base import Source
from rewarm.model.sources.labelled import LabelledSamples

_AUGMENTATION = 1


class LabelledLoader(DataLoader):
    def __init__(self, source: LabelledSamples, opening: Opening) -> None:
        self.source, self.seed, self.transform = source, opening.seed, source.transform
        self.samples = open_samples(source)
        self.size, self.batch = len(self.samples), source.batch
        self.order = Sampler(self.size, source.shuffle, opening.seed)
        self.mean = self.transform.mean.array if self.transform.mean else None
        self.shape = self.samples.one(0)[0].shape
        if self.transform.crop:
            self.shape = (self.shape[0], self.transform.crop, self.transform.crop)
        self.at(0)

    def specs(self) -> list[Specs]:
        return [dict(zip(self.source.outputs, (Spec((self.batch, *self.shape)), Spec((self.batch,))), strict=False))]

    def labels(self, name: str) -> Iterable[Labels]:
        return self.samples.surveyed() if name in self.source.outputs[1:2] else ()

    def at(self, index: int) -> Batch:
        indices = self.order.take(index * self.batch, self.batch)
        samples, labels = self.samples.take(indices)
        data = np.empty((self.batch, *self.shape), np.float32)
        plain = not (self.transform.crop or self.transform.mirror)
        if plain and (isinstance(samples, np.ndarray) or all(each.shape == self.shape for each in samples)):
            data[:] = self.centred(np.asarray(samples), self.shape, indices[0])
        else:
            draws = random_for(self.seed, _AUGMENTATION, index).random((self.batch, 3))
            for row, sample in enumerate(samples):
                data[row] = self.augmented(sample, draws[row], indices[row])
        if self.transform.scale != 1:
            data *= self.transform.scale
        return dict(zip(self.source.outputs, (data, labels), strict=False))

    def centred(self, samples: np.ndarray, shape: tuple[int, ...], number: int) -> np.ndarray:
        if self.mean is None:
            return samples
        if len(shape) != 3 or any(size not in (1, own) for size, own in zip(self.mean.shape, shape, strict=True)):
            raise DataError(
                f"{self.source.path}: sample {number} is {shape}, but the mean is {self.mean.shape}. "
                "Use the mean of this data set, or one value for each channel."
            )
        return samples - self.mean

    def augmented(self, sample: np.ndarray, draws: np.ndarray, number: int) -> np.ndarray:
        whole, crop = sample.shape, self.transform.crop
        sample = self.centred(sample, whole, number)
        if crop and len(whole) == 3 and min(whole[1:]) >= crop:
            room = (whole[1] - crop, whole[2] - crop)
            random = self.transform.random_crop
            top, left = (int(draws[axis] * (room[axis] + 1)) if random else room[axis] // 2 for axis in (0, 1))
            sample = sample[:, top : top + crop, left : left + crop]
        if sample.shape != self.shape:
            raise DataError(
                f"{self.source.path}: sample {number} is {whole}, but batches are made of {self.shape}. "
                "Give all images one size and channel count, or set a size to resize them to."
            )
        return sample[..., ::-1] if self.transform.mirror and draws[2] < 0.5 else sample

    def close(self) -> None:
        self.samples.close()


def sample_sizes(source: Source) -> list[Shape]:
    """Return the different sizes among a few evenly spaced samples, before any crop."""
    assert isinstance(source, LabelledSamples)
    with contextlib.closing(open_samples(source)) as samples:
        return list({samples.one(at)[0].shape[1:] for at in range(0, len(samples), -(-len(samples) // 8))})


opener.register(LabelledSamples, LabelledLoader)
