"""Pairs of a degraded patch and its original, made from images."""

from dataclasses import replace
from typing import Literal

from rewarm.model.record import Shape, record
from rewarm.model.sources.base import Source, Split


@record("degradation")
class Degradation:
    """Shrink by `scale` with one of `filters`, widened within `blur`; then compress at `noise_level`, if any.

    The level and the `style` set the JPEG qualities. A share `noisy_rate` of the patches get the noise,
    and a share `subsampling_rate` of the images lose chroma resolution to it.
    """

    scale: int = 1
    filters: tuple[str, ...] = ("Box", "Lanczos", "Sinc")
    blur: tuple[float, float] = (0.95, 1.05)
    noise_level: int | None = None
    style: Literal["art", "photo"] = "art"
    noisy_rate: float = 0.65
    subsampling_rate: float = 0.5


@record("picture_variation")
class Variation:
    """How often each change is made to an image before it is degraded."""

    half_rate: float = 0.0
    blur_rate: float = 0.0
    colour_rate: float = 0.0
    overlay_rate: float = 0.0
    sharpen_rate: float = 0.0
    blur_sizes: Shape = (3, 5)
    blur_deviation: tuple[float, float] = (0.5, 1.0)


@record("pair_source")
class Pairs(Source):
    """`path` is a folder of images or a list of them, of which a share `held_back` is the test split.

    In each round every image gives a square of side `region`, which is degraded and gives `patches`
    patches of side `crop`; the round then passes over them `passes` times. A share `detail_rate` of the
    patches is the most detailed of `detail_tries`. The target lacks a `border`. The input is smaller by
    the scale if `small_input`, and otherwise enlarged again. The test split is the same for every seed,
    and all of it is `rounds` rounds.

    With `ready_pairs` each image comes with its own input, smaller by the degradation's scale, and nothing is degraded
    or varied. Patches are turned and mirrored if `flips`, and a `binary_target` is rounded to 0 or 1.
    """

    path: str
    split: Literal["train", "test"]
    outputs: tuple[str, str]
    batch: int
    crop: int
    border: int
    channels: int
    small_input: bool
    degradation: Degradation
    variation: Variation
    patches: int = 64
    passes: int = 1
    rounds: int = 1
    region: int = 256
    detail_rate: float = 0.5
    detail_tries: int = 10
    held_back: float = 0.05
    standardise: bool = False
    ready_pairs: bool = False
    flips: bool = True
    binary_target: bool = False

    def reading(self, path: str, split: Split) -> Source:
        return replace(self, path=path, split=split)
