"""Train, resume, test, run, profile and export Caffe, Darknet, Torch7, Mocha.jl and DBN models."""

import importlib
from typing import TYPE_CHECKING, Any

from rewarm.errors import RewarmError, RewarmWarning

if TYPE_CHECKING:
    from rewarm.api.custom_layers import register_layer
    from rewarm.api.devices import devices
    from rewarm.api.model import Model, load
    from rewarm.api.profiling import profile
    from rewarm.api.training import Trainer, evaluate, train

__version__ = "0.1.0"
__all__ = [
    "Model",
    "RewarmError",
    "RewarmWarning",
    "Trainer",
    "devices",
    "evaluate",
    "load",
    "profile",
    "register_layer",
    "train",
]

# Names load on first use, so that `rewarm --help` pays for none of them.
_HOMES = {
    "Model": "model",
    "load": "model",
    "devices": "devices",
    "Trainer": "training",
    "evaluate": "training",
    "train": "training",
    "profile": "profiling",
    "register_layer": "custom_layers",
}


def __getattr__(name: str) -> Any:
    if name in ("dbn", "dnn"):
        return importlib.import_module(f"rewarm.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"rewarm.api.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'rewarm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "dbn", "dnn"]
