"""Turn a picture into a model's input."""

import numpy as np

from rewarm.data.fitting import fitted, normalised
from rewarm.errors import ModelError
from rewarm.files.pictures import PictureLike, open_picture
from rewarm.model.model import ModelData
from rewarm.model.record import Shape


def picture_input(model: ModelData) -> tuple[str, Shape]:
    """Return the name and declared shape of the input that takes pictures."""
    for name, shape in model.graph.inputs.items():
        if len(shape) == 4 and shape[1] in (1, 3):
            return name, shape
    raise ModelError(f"{model.origin.name} takes {dict(model.graph.inputs)}, not pictures. Use predict with arrays.")


def input_from(model: ModelData, image: PictureLike) -> dict[str, np.ndarray]:
    name, shape = picture_input(model)
    pixels = open_picture(image).plain(shape[1])
    return {name: normalised(fitted(pixels, shape[2:], model.picture), model.picture)}
