"""SSD's augmentation. The crop is chosen first, so that only the pixels that it shows are resized and distorted."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from rewarm.data.darknet.color_jitter import shifted_hsv
from rewarm.model.boxes import centred, corners
from rewarm.model.sources.annotated import AnnotatedImages, CropSampler, Distortion

_FILTERS = {
    "LINEAR": Image.Resampling.BILINEAR,
    "AREA": Image.Resampling.BOX,
    "NEAREST": Image.Resampling.NEAREST,
    "CUBIC": Image.Resampling.BICUBIC,
    "LANCZOS4": Image.Resampling.LANCZOS,
}
_WHOLE = np.array([0.0, 0.0, 1.0, 1.0])


def augmented(
    source: AnnotatedImages, pixels: np.ndarray, rows: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return H x W x C pixels of the source's size, and the rows (x, y, w, h, class) of the boxes that they show."""
    boxes, place = corners(rows), _WHOLE
    if random.random() < source.expansion[0]:
        side = 1 / random.uniform(1, source.expansion[1])
        place = np.tile(random.uniform(0, 1 - side, 2), 2) + _WHOLE * side
        boxes = place[[0, 1, 0, 1]] + boxes * side
    crop = sampled_crop(source.samplers, boxes, random)
    boxes, place = _within(boxes, crop), _within(place, crop)
    pixels = _drawn(source, pixels, place, random)
    shown = boxes.clip(0, 1)
    if source.emits == "centre":
        kept = (np.abs(centred(boxes)[:, :2] - 0.5) <= 0.5).all(1) & (_areas(shown) > 0)
    else:
        kept = _areas(shown) > source.emits * _areas(boxes)
    rows = np.column_stack([centred(shown), rows[:, 4]])[kept]
    if source.mirror and random.random() < 0.5:
        pixels, rows[:, 0] = pixels[:, ::-1], 1 - rows[:, 0]
    return pixels, rows


def _within(boxes: np.ndarray, frame: np.ndarray) -> np.ndarray:
    return (boxes - frame[[0, 1, 0, 1]]) / np.tile(frame[2:] - frame[:2], 2)


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def sampled_crop(samplers: Sequence[CropSampler], boxes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    offers = np.concatenate([np.zeros((0, 4)), *(_offers(each, boxes, random) for each in samplers)])
    return offers[random.integers(len(offers))] if len(offers) else _WHOLE


def _offers(sampler: CropSampler, boxes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    scale = random.uniform(*sampler.scale, sampler.trials)
    root = np.sqrt(random.uniform(*sampler.aspect, sampler.trials)).clip(scale, 1 / scale)
    sizes = np.column_stack([scale * root, scale / root])
    starts = random.random(sizes.shape) * (1 - sizes)
    crops = np.concatenate([starts, starts + sizes], 1)[:, None]
    common = _areas(np.concatenate([np.maximum(crops, boxes)[..., :2], np.minimum(crops, boxes)[..., 2:]], -1))
    own, theirs = _areas(crops), np.maximum(_areas(boxes), 1e-12)
    measures = ((sampler.iou, own + theirs - common), (sampler.crop_covered, own), (sampler.box_covered, theirs))
    tests = [(common / whole >= span[0]) & (common / whole <= span[1]) for span, whole in measures if span]
    return crops[np.all(tests, 0).any(1) if tests else slice(None), 0][: sampler.most]


def _drawn(source: AnnotatedImages, pixels: np.ndarray, place: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draw the image at `place`, on a canvas of the mean colour."""
    channels, height, width = source.size
    canvas = np.empty((height, width, channels), np.float32)
    canvas[:] = (
        source.image.mean.array.mean((1, 2))[:: -1 if source.image.order == "bgr" else 1] if source.image.mean else 0
    )
    left, top, right, bottom = seen = np.rint(place.clip(0, 1) * (width, height, width, height)).astype(int)
    if left < right and top < bottom:
        part = _within(seen / (width, height, width, height), place).clip(0, 1) * (pixels.shape[1::-1] * 2)
        image = Image.fromarray(pixels[..., 0] if channels == 1 else pixels)
        resample = _FILTERS[source.filters[random.integers(len(source.filters))]]
        resized = np.asarray(image.resize((right - left, bottom - top), resample, tuple(part.tolist())))
        canvas[top:bottom, left:right] = _distorted(np.atleast_3d(resized), source.distortion, random)
    return canvas


def _distorted(pixels: np.ndarray, distortion: Distortion, random: np.random.Generator) -> np.ndarray:
    def drawn(change: tuple[float, float, float], otherwise: float) -> float:
        return random.uniform(*change[1:]) if random.random() < change[0] else otherwise

    shift, contrast = drawn(distortion.brightness, 0), drawn(distortion.contrast, 1)
    saturation, hue = drawn(distortion.saturation, 1), drawn(distortion.hue, 0)
    early = contrast if random.random() < 0.5 else 1  # contrast comes before the colours or after them
    levels = np.rint((np.arange(256) + shift).clip(0, 255) * early).clip(0, 255).astype(np.uint8)
    result = levels[pixels]
    if pixels.shape[2] == 3 and (hue or saturation != 1):
        result = shifted_hsv(result.transpose(2, 0, 1), hue / 180, saturation, 1).transpose(1, 2, 0) * 255
    result = np.minimum(result * np.float32(contrast / early), 255)
    return result[..., random.permutation(pixels.shape[2])] if random.random() < distortion.reordering else result
