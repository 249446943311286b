"""Turn an image into a model's input."""

import numpy as np

from rewarm.data.preprocess import fitted, normalised
from rewarm.errors import ModelError
from rewarm.files.images import ImageLike, open_image
from rewarm.model.model import ModelData
from rewarm.model.record import Shape


def takes_images(shape: Shape) -> bool:
    return len(shape) == 4 and shape[1] in (1, 3, 4)


def image_input(model: ModelData, wanted: str | None = None) -> tuple[str, Shape]:
    """Return the name and declared shape of the input that takes images."""
    for name, shape in model.graph.inputs.items():
        if takes_images(shape) and wanted in (None, name):
            return name, shape
    images = f"images as {wanted!r}" if wanted else "images"
    raise ModelError(f"{model.origin.name} takes {dict(model.graph.inputs)}, not {images}. Use predict with arrays.")


def input_from(model: ModelData, image: ImageLike, name: str | None = None) -> dict[str, np.ndarray]:
    name, shape = image_input(model, name)
    pixels = open_image(image).plain(shape[1])
    return {name: normalised(fitted(pixels, shape[2:], model.picture), model.picture)}
