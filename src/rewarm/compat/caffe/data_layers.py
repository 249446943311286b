"""Caffe's own layers that move data in and out. They run on the host, by the protocol of Python layers."""

import contextlib
import itertools
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rewarm.compat.caffe.blob import Blob
from rewarm.compat.caffe.hdf5_output import appending
from rewarm.compat.caffe.layer import Layer
from rewarm.data.loader import Opening, dense, open_sources
from rewarm.data.prefetch import prefetched
from rewarm.formats.caffe.feeds import Feeder, declared_shapes, dummy_tops
from rewarm.formats.caffe.layer import filler_of, refusal
from rewarm.formats.caffe.message import Message

Blobs = Sequence[Blob]


class Surroundings(NamedTuple):
    """The net that a layer stands in."""

    file: Path
    phase: str
    layers: Sequence[Message]
    random: np.random.Generator


class HostLayer(Layer):
    def __init__(self, spec: Message, net: Surroundings) -> None:
        self.type, self._spec, self._net = spec.type, spec, net


class SilenceLayer(HostLayer):
    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        for blob in itertools.compress(bottom, propagate_down):
            blob._diff.assign(None)


class InputLayer(HostLayer):
    def setup(self, bottom: Blobs, top: Blobs) -> None:
        for blob, shape in zip(top, declared_shapes(self._spec).values(), strict=False):
            blob.reshape(*shape)


class DummyDataLayer(HostLayer):
    """Constants are written once, so a script may replace them."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self._fillers = []
        for blob, (shape, filler) in zip(top, dummy_tops(self._spec).values(), strict=True):
            blob.reshape(*shape)
            if filler.type == "constant":
                blob.data[...] = filler.value
            else:
                self._fillers.append((blob, filler_of(filler, shape)))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        for blob, filler in self._fillers:
            blob._fill(filler.fill(blob.shape, self._net.random))


class MemoryDataLayer(InputLayer):
    _arrays: tuple[np.ndarray, ...] = ()
    _position = 0

    def reset(self, data: np.ndarray, labels: np.ndarray) -> None:
        """The arrays are not copied, so a later change to them is seen."""
        batch, *sample = next(iter(declared_shapes(self._spec).values()))
        if data.shape[1:] != tuple(sample) or labels.size != len(data) or not len(data) or len(data) % batch:
            raise refusal(
                self._spec,
                f"was given data {data.shape} and labels {labels.shape}. Pass a multiple of {batch} samples of the "
                f"shape {tuple(sample)}, and one label for each.",
            )
        self._arrays, self._position = (data, labels), 0

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        if not self._arrays:
            raise refusal(self._spec, "has no data yet. Call set_input_arrays first.")
        rows = slice(self._position, self._position + self._spec.memory_data_param.batch_size)
        for blob, array in zip(top, self._arrays, strict=False):
            blob._fill(np.array(array[rows], np.float32))
        self._position = rows.stop % len(self._arrays[0])


class SourceLayer(HostLayer):
    """Any layer that reads a data set. Batches are made ahead, from the first pass on."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        training = (self._spec.stated("phase") or self._net.phase) == "TRAIN"
        feeder = Feeder(self._net.file, "train" if training else "test", required=True, layers=self._net.layers)
        for blob, shape in zip(top, feeder(self._spec).values(), strict=True):
            blob.reshape(*shape)
        loader = open_sources(feeder.sources, Opening(int(self._net.random.integers(2**31))))
        self._batches = prefetched(loader.at, itertools.count())
        opened = contextlib.ExitStack()
        opened.callback(loader.close)
        opened.callback(self._batches.close)
        weakref.finalize(self, opened.close)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        batch = next(self._batches)
        for blob, name in zip(top, self._spec.top, strict=True):
            blob._fill(dense(batch[name]))


class Hdf5OutputLayer(HostLayer):
    """The file is complete once the net is freed, or the script ends."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self._names = ("data", "label", *self._spec.bottom[2:])[: len(bottom)]
        files = {Path(self._spec.hdf5_output_param.file_name): {name: name for name in self._names}}
        opened = contextlib.ExitStack()
        self._append = opened.enter_context(appending(files))
        weakref.finalize(self, opened.close)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._append({name: blob._values() for name, blob in zip(self._names, bottom, strict=True)})


HOST_LAYERS: dict[str, type[HostLayer]] = {
    "DummyData": DummyDataLayer,
    "HDF5Output": Hdf5OutputLayer,
    "Input": InputLayer,
    "MemoryData": MemoryDataLayer,
    "Silence": SilenceLayer,
}
