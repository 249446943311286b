"""The options of a Torch7 model, under the names and with the defaults of waifu2x's train.lua."""

import contextlib
import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from rewarm.errors import RewarmError
from rewarm.formats.request import Request
from rewarm.formats.torch7.losses import LOSSES
from rewarm.formats.torch7.projects import PROJECTS

CHOICES: dict[str, tuple[Any, ...]] = {
    "method": ("noise", "scale", "noise_scale", "user"),
    "pairwise_flip": (0, 1),
    "pairwise_y_binary": (0, 1),
    "noise_level": (0, 1, 2, 3),
    "style": ("art", "photo"),
    "color": ("rgb", "y"),
    "loss": LOSSES,
    "project": tuple(PROJECTS),
    "update_criterion": ("mse", "loss"),
}


@dataclass(frozen=True)
class Settings:
    """An empty text, a 0 or a `noise_level` of -1 is worked out from the model."""

    method: str = ""
    noise_level: int = -1
    scale: int = 0
    style: str = "art"
    color: str = "rgb"
    loss: str = ""
    update_criterion: str = "mse"
    learning_rate: float = 0.00025
    learning_rate_decay: float = 3e-7
    batch_size: int = 16
    crop_size: int = 0
    max_size: int = 256
    patches: int = 64
    inner_epoch: int = 4
    epoch: int = 50
    resume_epoch: int = 1
    validation_rate: float = 0.05
    validation_crops: int = 200
    active_cropping_rate: float = 0.5
    active_cropping_tries: int = 10
    nr_rate: float = 0.65
    jpeg_chroma_subsampling_rate: float = 0.5
    downsampling_filters: str = "Box,Lanczos,Sinc"
    resize_blur_min: float = 0.95
    resize_blur_max: float = 1.05
    random_half_rate: float = 0.0
    random_color_noise_rate: float = 0.0
    random_overlay_rate: float = 0.0
    random_unsharp_mask_rate: float = 0.0
    random_blur_rate: float = 0.0
    random_blur_size: str = "3,5"
    random_blur_sigma_min: float = 0.5
    random_blur_sigma_max: float = 1.0
    pairwise_flip: int = 1
    pairwise_y_binary: int = 0
    input_shape: str = ""
    project: str = ""
    net: str = ""

    def bounds(self, name: str) -> tuple[float, float]:
        low, high = getattr(self, f"{name}_min"), getattr(self, f"{name}_max")
        if low > high:
            raise RewarmError(f"The setting {name}_min is {low}, above {name}_max, {high}. Swap or change them.")
        return low, high

    def sizes(self, name: str) -> tuple[int, ...]:
        """Read a setting that lists whole numbers."""
        words = getattr(self, name).split(",")
        if not all(word.strip().isdecimal() and 0 < int(word) < 2**31 for word in words):
            raise RewarmError(
                f"The setting {name} is {getattr(self, name)!r}. Give positive numbers with commas between."
            )
        return tuple(map(int, words))


def settings_of(request: Request) -> Settings:
    defaults = {field.name: field.default for field in dataclasses.fields(Settings)}
    request.require_known_settings(*defaults)
    batch, size = request.overrides.batch, request.overrides.size
    if size and (size[0] != size[1] or request.arrays):
        raise RewarmError("size is the side of the square patches that are cut from images. Give one number, or none.")
    given = {**request.settings, **({"batch_size": batch} if batch else {}), **({"crop_size": size[0]} if size else {})}
    return Settings(**{name: checked(name, value, type(defaults[name])) for name, value in given.items()})


def checked(name: str, given: Any, kind: type) -> Any:
    value: Any = ",".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
    if kind is not str:
        number, value = value, math.nan
        with contextlib.suppress(ValueError):
            value = float(number)
    if name in CHOICES:
        fits, wanted = value in CHOICES[name], "one of " + ", ".join(map(str, CHOICES[name]))
    elif kind is int:
        fits, wanted = value.is_integer() and 0 < value < 2**31, "a positive whole number"
    elif name.endswith(("_min", "_max")):
        fits, wanted = 0 < value <= 16, "a number above 0 and up to 16"
    else:
        fits, wanted = kind is str or 0 <= value <= 1, "a number from 0 to 1"
    if not fits:
        raise RewarmError(f"The setting {name} is {given!r}. Give {wanted}.")
    return kind(value)
