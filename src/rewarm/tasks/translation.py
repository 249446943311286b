"""Style transfer and image-to-image translation. Their normalisations span the image, so it cannot be tiled."""

from dataclasses import replace

import numpy as np

from rewarm.data.preprocess import denormalised, normalised
from rewarm.errors import ModelError, RewarmError
from rewarm.files.images import DecodedImage
from rewarm.model.graph import Graph
from rewarm.tasks.bands import Bands, gathered, lanczos
from rewarm.tasks.predictor import Predictor

_STEPS = tuple(2**power for power in range(10))


def translated(
    predictor: Predictor, image: DecodedImage, size: tuple[int, int] | None, dtype: np.dtype
) -> DecodedImage:
    """Return RGB with the image's alpha. The image is resized before the network, so that the result has `size`."""
    graph, how = predictor.model.graph, predictor.model.picture
    declared = next(iter(graph.inputs.values()))[2:]
    scale = max(round(_output_size(graph, declared)[0] / declared[0]), 1)
    size = size or (image.pixels.shape[0] * scale, image.pixels.shape[1] * scale)
    height, width = _accepted_size(graph, tuple(-(-side // scale) for side in size), scale)
    rgb = lanczos(Bands.of(image.plain(3)), height, width).rows(0, height).transpose(1, 2, 0) * np.float32(255)
    [output] = predictor.predict(normalised(rgb, how), graph.outputs[:1], finite=True).values()
    # Strides round a size up, and what they add lies at the right and the bottom.
    made = denormalised(output[..., : height * scale, : width * scale], how).transpose(2, 0, 1) / np.float32(255)
    planes = [Bands(height * scale, width * scale, lambda top, bottom: made[:, top:bottom].clip(0, 1))]
    planes += [Bands.of(image.pixels[..., -1:])] * image.has_alpha
    profile = image.profile if image.pixels.shape[2] > 2 else None
    return replace(image, pixels=gathered([lanczos(each, *size) for each in planes], dtype), profile=profile)


def _output_size(graph: Graph, size: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return graph.shapes(dict.fromkeys(graph.inputs, (1, 3, *size)))[graph.value(graph.outputs[0])][2:]
    except RewarmError:
        return (0, 0)


def _accepted_size(graph: Graph, wanted: tuple[int, ...], scale: int) -> tuple[int, ...]:
    """The size itself, or else the nearest multiple of a power of two: a U-Net must halve it to the bottom."""
    for step in _STEPS:
        size = tuple(max(round(side / step), 1) * step for side in wanted)
        if all(made >= side * scale for made, side in zip(_output_size(graph, size), size, strict=True)):
            return size
    raise ModelError(f"The network takes no image of about {wanted[1]} x {wanted[0]} pixels. Ask for another size.")
