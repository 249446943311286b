"""`caffe.Classifier` and `caffe.Detector`: nets that take images."""

import importlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rewarm.compat.caffe import io
from rewarm.compat.caffe.net import Net
from rewarm.files.paths import PathLike


class ImageNet(Net):
    def __init__(self, model_file: PathLike, pretrained_file: PathLike, **preparation: Any) -> None:
        super().__init__(model_file, pretrained_file, 1)
        name = self.inputs[0]
        self.transformer = io.Transformer({name: self.blobs[name].shape})
        for setting, value in {"transpose": (2, 0, 1), **preparation}.items():
            if value is not None:
                getattr(self.transformer, f"set_{setting}")(name, value)

    def _scores(self, images: Iterable[np.ndarray]) -> np.ndarray:
        name = self.inputs[0]
        samples = np.stack([self.transformer.preprocess(name, image) for image in images])
        return self.forward_all(None, **{name: samples})[self.outputs[0]]


class Classifier(ImageNet):
    """Images are resized to `image_dims` and cropped to the input's size. The rest is `Transformer`'s."""

    def __init__(
        self,
        model_file: PathLike,
        pretrained_file: PathLike,
        image_dims: Sequence[int] | None = None,
        mean: np.ndarray | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        scales = {"input_scale": input_scale, "raw_scale": raw_scale}
        super().__init__(model_file, pretrained_file, mean=mean, channel_swap=channel_swap, **scales)
        self.crop_dims: Any = np.array(self.blobs[self.inputs[0]].shape[2:])
        self.image_dims: Any = self.crop_dims if image_dims is None or not len(image_dims) else image_dims

    def predict(self, inputs: Iterable[np.ndarray], oversample: bool = True) -> np.ndarray:
        """Return a row of scores for each H x W x C image: the mean over ten crops, or the centre's."""
        images = np.stack([io.resize_image(image, self.image_dims) for image in inputs])
        if not oversample:
            return self._scores(io.centre_crop(images, self.crop_dims))
        return np.asarray(self._scores(io.oversample(images, self.crop_dims)).reshape(len(images), 10, -1).mean(1))


class Detector(ImageNet):
    """R-CNN: scores windows of images, each with `context_pad` pixels of the input left for its surroundings."""

    def __init__(
        self,
        model_file: PathLike,
        pretrained_file: PathLike,
        mean: np.ndarray | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
        context_pad: int | None = None,
    ) -> None:
        scales = {"input_scale": input_scale, "raw_scale": raw_scale}
        super().__init__(model_file, pretrained_file, mean=mean, channel_swap=channel_swap, **scales)
        self.configure_crop(context_pad)

    def configure_crop(self, context_pad: int | None) -> None:
        name = self.inputs[0]
        channels, *size = sample = self.blobs[name].shape[1:]
        self.context_pad, self.crop_dims = context_pad, np.array([*size, channels])
        # What lies outside the image gets the colour that becomes zero.
        self.crop_mean = self.transformer.deprocess(name, np.zeros(sample, np.float32)).reshape(self.crop_dims)

    def detect_windows(self, images_windows: Iterable[tuple[PathLike, Iterable[Any]]]) -> list[dict[str, Any]]:
        """A window is (top, left, bottom, right). Return each with its `filename` and `prediction`."""
        found, crops = [], []
        for filename, windows in images_windows:
            image = io.load_image(filename)
            for window in windows:
                found.append({"window": window, "filename": filename})
                crops.append(self.crop(image, window))
        scores = self._scores(crops) if crops else ()
        return [each | {"prediction": row} for each, row in zip(found, scores, strict=True)]

    def detect_selective_search(self, image_fnames: Iterable[PathLike]) -> list[dict[str, Any]]:
        """The windows come from the MATLAB package that pycaffe uses, which must be installed."""
        search = importlib.import_module("selective_search_ijcv_with_python")
        paths = [str(Path(each).absolute()) for each in image_fnames]
        return self.detect_windows(zip(paths, search.get_windows(paths, cmd="selective_search_rcnn"), strict=True))

    def crop(self, im: np.ndarray, window: Any) -> np.ndarray:
        start, stop = np.asarray(window, float).reshape(2, 2)
        if not self.context_pad:
            return im[_between(start, stop)]
        side, extent = int(self.crop_dims[1]), stop - start + 1
        reach = extent / 2 * side / (side - 2 * self.context_pad)
        start, stop = np.round(start + extent / 2 - reach), np.round(start + extent / 2 + reach)
        zoom = side / (stop - start + 1)
        margin = np.round(np.maximum(-start, 0) * zoom)
        start, stop = start.clip(0, im.shape[:2]), stop.clip(0, im.shape[:2])
        size = np.minimum(np.round((stop - start + 1) * zoom), side - margin)
        padded = self.crop_mean.copy()
        padded[_between(margin, margin + size)] = io.resize_image(im[_between(start, stop)], size.tolist())
        return padded


def _between(start: np.ndarray, stop: np.ndarray) -> tuple[slice, ...]:
    return tuple(slice(int(first), int(last)) for first, last in zip(start, stop, strict=True))
