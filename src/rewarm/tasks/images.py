"""Turn an image into a model's input."""

import numpy as np

from rewarm.data.preprocess import fitted, normalised
from rewarm.errors import ModelError
from rewarm.files.images import ImageLike, open_image
from rewarm.model.model import ModelData
from rewarm.model.record import Shape


def image_input(model: ModelData) -> tuple[str, Shape]:
    """Return the name and declared shape of the input that takes images."""
    for name, shape in model.graph.inputs.items():
        if len(shape) == 4 and shape[1] in (1, 3):
            return name, shape
    raise ModelError(f"{model.origin.name} takes {dict(model.graph.inputs)}, not images. Use predict with arrays.")


def input_from(model: ModelData, image: ImageLike) -> dict[str, np.ndarray]:
    name, shape = image_input(model)
    pixels = open_image(image).plain(shape[1])
    return {name: normalised(fitted(pixels, shape[2:], model.picture), model.picture)}
