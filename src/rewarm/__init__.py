"""Train, resume, test, run, profile and export Caffe, Darknet, Torch7, Mocha.jl and DBN models."""

import importlib
from typing import TYPE_CHECKING, Any

from rewarm.errors import RewarmError, RewarmWarning
from rewarm.version import __version__ as __version__

if TYPE_CHECKING:
    from rewarm.api.comparison import compare as compare
    from rewarm.api.conversion import convert as convert
    from rewarm.api.custom_layers import register_layer as register_layer
    from rewarm.api.devices import devices as devices
    from rewarm.api.evaluation import SnapshotScore as SnapshotScore
    from rewarm.api.evaluation import evaluate as evaluate
    from rewarm.api.evaluation import evaluate_snapshots as evaluate_snapshots
    from rewarm.api.inspection import inspect as inspect
    from rewarm.api.lua import load_lua as load_lua
    from rewarm.api.model import Model as Model
    from rewarm.api.model import load as load
    from rewarm.api.net import Net as Net
    from rewarm.api.profiling import profile as profile
    from rewarm.api.training import Run as Run
    from rewarm.api.training import Trainer as Trainer
    from rewarm.api.training import train as train
    from rewarm.api.upscaling import Upscaler as Upscaler
    from rewarm.api.weights import Weights as Weights
    from rewarm.engines.device import Device as Device
    from rewarm.engines.device import Placement as Placement
    from rewarm.model.description import Description as Description
    from rewarm.model.description import Layer as Layer
    from rewarm.report.profile import Profile as Profile
    from rewarm.report.profile import Row as Row
    from rewarm.tasks.classify import ClassScore as ClassScore
    from rewarm.tasks.detection_results import Detection as Detection
    from rewarm.tasks.detection_results import DetectionResult as DetectionResult

# Names load on first use, so that `rewarm --help` pays for none of them.
_HOMES = {
    "compare": "api.comparison",
    "convert": "api.conversion",
    "register_layer": "api.custom_layers",
    "devices": "api.devices",
    "inspect": "api.inspection",
    "load_lua": "api.lua",
    "Model": "api.model",
    "load": "api.model",
    "Net": "api.net",
    "profile": "api.profiling",
    "SnapshotScore": "api.evaluation",
    "evaluate_snapshots": "api.evaluation",
    "Run": "api.training",
    "Trainer": "api.training",
    "evaluate": "api.evaluation",
    "train": "api.training",
    "Upscaler": "api.upscaling",
    "Weights": "api.weights",
    "Device": "engines.device",
    "Placement": "engines.device",
    "Description": "model.description",
    "Layer": "model.description",
    "Profile": "report.profile",
    "Row": "report.profile",
    "ClassScore": "tasks.classify",
    "Detection": "tasks.detection_results",
    "DetectionResult": "tasks.detection_results",
}
_MODULES = ("caffe", "darknet", "dbn", "dnn")
__all__ = ["RewarmError", "RewarmWarning", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"rewarm.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"rewarm.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'rewarm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
