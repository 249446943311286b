"""How the models of well-known Torch7 projects take and give images. Their files do not say: their scripts did."""

from dataclasses import dataclass

import numpy as np

from rewarm.formats.torch7.objects import LuaTable
from rewarm.formats.torch7.tree import Module
from rewarm.model.record import Table
from rewarm.model.tasks.base import ImageInput


def _channels(*values: float) -> Table:
    return Table.of(np.array(values, np.float32).reshape(-1, 1, 1))


@dataclass(frozen=True)
class Project:
    """With `batch_statistics` the project never evaluates, so batch norms use each image's own moments."""

    name: str
    image: ImageInput
    description: str
    gives_images: bool = False
    batch_statistics: bool = False


_IMAGENET = ImageInput(
    mean=_channels(123.675, 116.28, 103.53), deviation=(58.395, 57.12, 57.375), fit="crop", shorter_side=256
)
_CIFAR = ImageInput(mean=_channels(125.3, 123.0, 113.9), deviation=(63.0, 62.1, 66.7))
_SIGNED = ImageInput("bgr", _channels(127.5), 1 / 127.5)
_VGG = ImageInput("bgr", _channels(103.939, 116.779, 123.68))
PLAIN = Project("none", ImageInput(scale=1 / 255), "RGB in 0..1")
PROJECTS = {
    each.name: each
    for each in (
        PLAIN,
        Project("openface", PLAIN.image, PLAIN.description),
        Project("fast-neural-style", _VGG, "BGR less VGG's mean", gives_images=True),
        Project("fast-neural-style-resnet", _IMAGENET, "RGB by ImageNet's mean and deviation", gives_images=True),
        Project("pix2pix", _SIGNED, "BGR in -1..1, with batch statistics", gives_images=True, batch_statistics=True),
        Project("cyclegan", _SIGNED, "BGR in -1..1, with batch statistics", gives_images=True, batch_statistics=True),
        Project("fb.resnet", _IMAGENET, "a central crop, by ImageNet's mean and deviation"),
        Project("fb.resnet-cifar", _CIFAR, "RGB by CIFAR-10's mean and deviation"),
    )
}


def stated_project(root: object) -> Project | None:
    """fast-neural-style saves its options beside the network."""
    options = root.get("opt") if isinstance(root, LuaTable) else None
    if not (isinstance(options, LuaTable) and "tanh_constant" in options):
        return None
    return PROJECTS["fast-neural-style" + "-resnet" * (options.get("preprocessing") == "resnet")]


def likely_project(network: Module) -> Project | None:
    """Judge by the layers with which each project builds its networks."""
    modules = [each for each in network.walk() if each.kind not in ("Sequential", "gModule", "TotalVariation")]
    kinds, filters = [each.kind for each in modules], [each for each in modules if "Convolution" in each.kind]
    if not filters or filters[0].get("nInputPlane") != 3:
        return None
    gives_rgb = filters[-1].get("nOutputPlane") == 3 and filters[-1] in modules[-3:]
    if gives_rgb and kinds[-2:] == ["Tanh", "MulConstant"] and modules[-1].number("constant_scalar") > 100:
        return PROJECTS["fast-neural-style"]
    # A network that was saved after `evaluate` is meant to be run so, and none of theirs is.
    evaluated = any(not each.flag("train") for each in modules if each.kind == "SpatialBatchNormalization")
    if gives_rgb and kinds[-1] == "Tanh" and "SpatialFullConvolution" in kinds and not evaluated:
        return PROJECTS["pix2pix"]
    ending = [kind for kind in kinds if kind != "SoftMax"][-3:]
    if "CAddTable" in kinds and ending == ["SpatialAveragePooling", "View", "Linear"]:
        stem = (filters[0].get("kW"), filters[0].get("dW"), filters[0].get("nOutputPlane"))
        return (
            PROJECTS["fb.resnet"] if stem[:2] == (7, 2) else PROJECTS["fb.resnet-cifar"] if stem == (3, 1, 16) else None
        )
    return None
