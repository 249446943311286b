"""Images of what a run's model does, for its report."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from rewarm.data.loader import Opening, open_sources
from rewarm.files.images import DecodedImage
from rewarm.model.boxes import corners
from rewarm.model.model import ModelData
from rewarm.model.sources.base import Source
from rewarm.model.sources.images import BoxedImages
from rewarm.model.sources.pairs import Pairs
from rewarm.model.tasks.base import ImageInput, ListedDetections
from rewarm.model.tasks.upscaling import Upscaling
from rewarm.model.tasks.yolo import YoloDetections
from rewarm.report.mistakes import Sample
from rewarm.tasks.annotation import Mark, annotated
from rewarm.tasks.classify import classify
from rewarm.tasks.detect import Detector
from rewarm.tasks.predictor import Predictor
from rewarm.tasks.upscale import upscale

_DETECTIONS, _PATCHES, _AUGMENTED = 6, 4, 8
_LARGEST_SIDE = 640
_CROP = 192  # of an image to upscale, whose detail would be lost if it were shrunk
_MAX_BOXES = 50


def samples_of(model: ModelData, name: str, images: Sequence[DecodedImage] = ()) -> tuple[list[Sample], str]:
    """Show the snapshot `name` on `images`, or else on its test data. Also return a remark on the result.

    It runs on the CPU, since the run may be using its device still.
    """
    source = _image_source(model)
    if not (images or source):
        return [], ""
    with contextlib.closing(Predictor(model, "cpu")) as predictor:
        if images or not source:
            return [_applied(predictor, each) for each in images], f"by {name}"
        return list(_from_data(predictor, source)), f"by {name}, on {source.split} data"


def augmented_batch(model: ModelData) -> list[np.ndarray]:
    """Return the first images that a detector trained on, with their ground truth."""
    source = next(iter(model.recipe.sources()), None) if model.recipe else None
    if not isinstance(source, BoxedImages):
        return []
    opening = Opening(
        (model.progress and model.progress.seed) or 0, model.recipe.stages[0].parts if model.recipe else 1
    )
    with contextlib.closing(open_sources([source], opening)) as loader:
        samples = (
            each
            for batch in map(loader.at, itertools.count())
            for each in zip(batch["data"], batch["truth"], strict=True)
        )
        return [
            _with_truth(_pixels(planes), rows, model.labels) for planes, rows in itertools.islice(samples, _AUGMENTED)
        ]


def _with_truth(pixels: np.ndarray, rows: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    rows = rows[rows[:, 0] > 0]
    boxes, numbers = corners(rows) * np.tile(pixels.shape[1::-1], 2), rows[:, 4].astype(int).tolist()
    return annotated(
        pixels, [Mark(box, at, labels[at] if labels else str(at)) for box, at in zip(boxes, numbers, strict=True)]
    )


def input_pixels(planes: np.ndarray, how: ImageInput) -> np.ndarray:
    """Make an image of a C x H x W input. Its range is stretched, as arrays from files state none."""
    planes = planes + how.mean.array.mean((1, 2), keepdims=True) * how.scale if how.mean else planes.astype(np.float32)
    planes = (planes - planes.min()) / max(np.ptp(planes), 1e-12)
    return _pixels(planes[::-1] if how.order == "bgr" else planes)


def _image_source(model: ModelData) -> Pairs | BoxedImages | None:
    """Without a test split, a detector is shown its training images as it trained on them."""
    if not (model.recipe and model.recipe.stages):
        return None
    stage = model.recipe.stages[-1]
    sources: list[Source] = [*(source for test in stage.tests for source in test.sources), *stage.sources]
    return next((each for each in sources if isinstance(each, Pairs | BoxedImages)), None)


def _from_data(predictor: Predictor, source: Pairs | BoxedImages) -> Iterator[Sample]:
    with contextlib.closing(open_sources([source], Opening())) as batches:
        if isinstance(source, BoxedImages):
            planes = (each for index in itertools.count() for each in batches.at(index)["data"])
            for each in itertools.islice(planes, min(batches.size, _DETECTIONS)):
                yield _applied(predictor, DecodedImage(_pixels(each)))
            return
        count = max(batches.size // batches.batch, 1)
        for index in range(0, count, -(-count // _PATCHES)):
            batch = batches.at(index)
            given, target = (batch[name][np.argmax(batch[source.outputs[1]].std((1, 2, 3)))] for name in source.outputs)
            made = next(iter(predictor.predict(given[None]).values())).reshape(target.shape)
            factor, edge = source.crop // given.shape[-1], slice(source.border, source.crop - source.border)
            before = given.repeat(factor, 1).repeat(factor, 2)[:, edge, edge]
            if source.standardise:
                before = before / max(before.std(), 1e-6) * target.std()
                before += target.mean() - before.mean()
            yield Sample({"before": _pixels(before), "after": _pixels(made), "original": _pixels(target)})


def _applied(predictor: Predictor, image: DecodedImage) -> Sample:
    task, pixels = predictor.model.task, image.plain(3)
    if isinstance(task, Upscaling):
        top, left = (max(side - _CROP, 0) // 2 for side in pixels.shape[:2])
        before = np.ascontiguousarray(pixels[top : top + _CROP, left : left + _CROP])
        after = upscale(predictor, before)
        factor = len(after) // len(before)
        return Sample({"before": before.repeat(factor, 0).repeat(factor, 1), "after": after})
    shrunk = Image.fromarray(pixels)
    shrunk.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    pixels = np.asarray(shrunk)
    if isinstance(task, YoloDetections | ListedDetections):
        [found] = Detector(predictor).detect([pixels])
        caption = f"{len(found)} found"
        del found[_MAX_BOXES:]
        return Sample({caption: found.draw()})
    return Sample(
        {", ".join(f"{each.label} {each.score:.0%}" for each in classify(predictor, image.pixels, 3)): pixels}
    )


def _pixels(planes: np.ndarray) -> np.ndarray:
    """From C x H x W in 0..1."""
    rgb = np.broadcast_to(np.nan_to_num(planes), (3, *planes.shape[1:]))
    return np.ascontiguousarray(np.rint(rgb.clip(0, 1) * 255).astype(np.uint8).transpose(1, 2, 0))
