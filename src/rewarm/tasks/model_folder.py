"""A folder of waifu2x models, in which a file's name says what it does."""

import re
from dataclasses import dataclass
from pathlib import Path

from rewarm.errors import FormatError

# In order of preference. A prototxt counts only with weights beside it.
SUFFIXES = (".t7", ".t7.gz", ".param", ".prototxt", ".json", ".safetensors")
NOISE_LEVELS = (0, 1, 2, 3)

_CAFFE_WEIGHTS = (".json.caffemodel", ".caffemodel")
# Below the folder given. The last of each is where waifu2x's web service looks.
_STYLE_FOLDERS = {"art": ("art", "cunet/art"), "photo": ("photo", "upconv_7/photo")}
_STANDARD_NAME = re.compile(r"(noise[0-3]|(noise[0-3]_)?scale[2-8]\.0x)_model\.")


def model_name(noise_level: int | None, scale: int) -> str:
    """Return a name such as "noise1_scale2.0x", which waifu2x follows with "_model.t7"."""
    return "_".join([f"noise{noise_level}"] * (noise_level is not None) + [f"scale{scale:.1f}x"] * (scale > 1))


def caffe_weights_beside(definition: Path) -> Path | None:
    return next((path for suffix in _CAFFE_WEIGHTS if (path := definition.with_suffix(suffix)).is_file()), None)


def style_folders(root: Path) -> dict[str, "ModelFolder"]:
    """Return the folders of models by style. A folder that holds models itself has the one style ""."""

    def holds_models(folder: Path) -> bool:
        return folder.is_dir() and any(_STANDARD_NAME.match(each.name) for each in folder.iterdir())

    if holds_models(root):
        return {"": ModelFolder(root)}
    found = ((style, root / name) for style, names in _STYLE_FOLDERS.items() for name in reversed(names))
    return {style: ModelFolder(folder) for style, folder in found if holds_models(folder)}


@dataclass(frozen=True)
class Choice:
    """The files for the `Networks` of the same names."""

    first: tuple[Path, ...] = ()
    later: Path | None = None
    for_alpha: Path | None = None


@dataclass(frozen=True)
class ModelFolder:
    path: Path

    def find(self, name: str) -> Path | None:
        paths = (self.path / f"{name}_model{suffix}" for suffix in SUFFIXES)
        whole = (each for each in paths if each.suffix != ".prototxt" or caffe_weights_beside(each))
        return next((each for each in whole if each.is_file()), None)

    def require(self, name: str) -> Path:
        if found := self.find(name):
            return found
        held = sorted(each.name for each in self.path.glob("*_model.*") if each.name.endswith(SUFFIXES))
        suffix = next((suffix for suffix in SUFFIXES if any(each.endswith(suffix) for each in held)), SUFFIXES[0])
        lacking = f"no weights for {name}_model{suffix}" if f"{name}_model{suffix}" in held else None
        raise FormatError(
            f"{self.path} has {lacking or f'no {name}_model{suffix}'}, but {', '.join(held) or 'no models'}. "
            "Check the folder, the noise level and the scale."
        )

    def models(self) -> list[Path]:
        names = (model_name(level, scale) for level in (None, *NOISE_LEVELS) for scale in (1, 2))
        return [path for name in names if name and (path := self.find(name))]

    def noise_levels(self) -> tuple[int, ...]:
        return tuple(each for each in NOISE_LEVELS if self.find(model_name(each, 1)) or self.find(model_name(each, 2)))

    def enlarges(self) -> bool:
        return any(self.find(model_name(level, 2)) for level in (None, *NOISE_LEVELS))

    def choose(self, noise: int | None, ratio: float) -> Choice:
        """Noise is removed once, by the model that also enlarges if there is one. ncnn's port repeats that model."""
        if ratio <= 1:
            if noise is None:
                return Choice()
            denoiser = self.find(model_name(noise, 1)) or self.find(model_name(noise, 2))
            return Choice((denoiser or self.require(model_name(noise, 1)),))
        own = ratio in range(3, 9) and any(self.find(model_name(level, int(ratio))) for level in (None, noise))
        scale = int(ratio) if own else 2
        scaler, both = self.find(model_name(None, scale)), self.find(model_name(noise, scale))
        if noise is None:
            return Choice((self.require(model_name(None, scale)),))
        if both:
            return Choice((both,), None if both.suffix == ".param" else scaler, scaler)
        denoiser = self.find(model_name(noise, 1)) or self.require(model_name(noise, scale))
        return Choice((denoiser, self.require(model_name(None, scale))))
