"""waifu2x's JSON models: a list of convolutions, with what lies between them left to convention."""

import json
from typing import Any

import numpy as np

from rewarm import limits
from rewarm.errors import FormatError, ModelError
from rewarm.formats.torch7 import architectures
from rewarm.formats.torch7.objects import Instance, LuaTable, Tensor, module
from rewarm.formats.torch7.tree import Module

GEOMETRY = (
    *("nInputPlane", "nOutputPlane", "groups", "padding"),
    *(field + axis for field in ("k", "d", "pad", "dilation", "adj") for axis in "WH"),
)
CONFIG_PREFIX = "w2nn_"
CHAINS = ("vgg_7", "upconv_7", "upconv_7l")
VALUES = 2**24


def tree_from_json(text: str, file: str) -> Instance:
    # Each object becomes a convolution and an activation.
    limits.require_within(2 * text.count("{"), limits.LAYERS, f"{file}: the number of layers")
    limits.require_within(text.count(",") + 2 * text.count("["), VALUES, f"{file}: the number of values")
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{file} is damaged or cut short: {error}. Download or copy it again.") from None
    if not isinstance(entries, list) or not entries or not all(isinstance(each, dict) for each in entries):
        raise FormatError(
            f"{file} is JSON, but no waifu2x model. That is a list of layers, as export_model.lua writes."
        )
    config = entries[0].get("model_config")
    config = config if isinstance(config, dict) else {}
    layers = [layer_from(entry, f"{file}: layer {number}") for number, entry in enumerate(entries, 1)]
    name = config.get("arch_name")
    if isinstance(name, str) and name in architectures.ARCHITECTURES and name not in CHAINS:
        return filled_in(name, layers, file)
    between = [each for layer in layers for each in (layer, architectures.leaky())]
    network = architectures.sequence(*between[:-1], architectures.clipped())
    network.fields.update({CONFIG_PREFIX + key: value for key, value in config.items() if is_scalar(value)})
    return network


def is_scalar(value: Any) -> bool:
    return isinstance(value, float | str) or (isinstance(value, int) and abs(value) < 2**53)


def layer_from(entry: dict[str, Any], place: str) -> Instance:
    name = entry.get("class_name", "nn.SpatialConvolution")
    try:
        with np.errstate(over="ignore"):
            weight, bias = (np.array(entry[field], np.float32) for field in ("weight", "bias"))
        fits = weight.ndim == 4 and weight.size and bias.ndim == 1 and isinstance(name, str) and name.isascii()
    except (KeyError, TypeError, ValueError, OverflowError):
        fits = False
    if not fits:
        raise FormatError(f"{place} is no convolution with a 4-D weight and a bias. Use the model's .t7 instead.")
    sizes = {"dW": 1, "dH": 1, "padW": 0, "padH": 0} | dict.fromkeys(["adjW", "adjH"] if "Full" in name else [], 0)
    sizes |= {field: entry[field] for field in GEOMETRY if is_scalar(entry.get(field))}
    weight = weight.reshape(len(weight), -1) if name.endswith("MM") else weight
    tensors = {"weight": Tensor.of(weight), "gradWeight": Tensor.hollow(*weight.shape)}
    tensors |= {"bias": Tensor.of(bias), "gradBias": Tensor.hollow(*bias.shape)}
    layer = module(name)
    layer.fields.update(sizes | tensors)
    return layer


def convolutions(network: Module) -> list[Module]:
    return [each for each in network.walk() if each.kind.endswith("Convolution")]


def filled_in(name: str, layers: list[Instance], file: str) -> Instance:
    """The list loses all branches, so a network that has them is rebuilt from its name."""
    network = architectures.built_in(name, 1 if layers[0].fields.get("nInputPlane") == 1 else 3)
    places = convolutions(Module(network, file))
    if len(places) != len(layers):
        raise ModelError(f"{file} names {name}, which has {len(places)} convolutions, not {len(layers)}. Use its .t7.")
    for place, layer in zip(places, layers, strict=True):
        place.instance.name, place.instance.fields = layer.name, layer.fields
    return network


def json_of(network: Module) -> bytes:
    """Refuse a network that `tree_from_json` would not give back."""
    name, layers = network.get("w2nn_arch_name"), convolutions(network)
    if name not in architectures.ARCHITECTURES and not is_chain(network):
        raise ModelError(
            f"{network.file}: waifu2x's JSON holds only its named architectures and chains of convolutions "
            "with LeakyReLU(0.1) between them. Save this model as .t7."
        )
    entries = [entry_of(layer) for layer in layers]
    fields = network.instance.fields.items()
    entries[0]["model_config"] = {
        key.removeprefix(CONFIG_PREFIX): plain(value)
        for key, value in fields
        if isinstance(key, str) and key.startswith(CONFIG_PREFIX)
    }
    return json.dumps(entries, separators=(",", ":")).encode()


def is_chain(network: Module) -> bool:
    modules = [each for each in network.walk() if each.kind not in ("Sequential", "InplaceClip01", "View")]
    slopes = [each.get("negval") or each.get("negative_scale") for each in modules[1::2]]
    alternates = all(each.kind.endswith("Convolution") for each in modules[::2]) and len(modules) % 2 == 1
    return alternates and all(slope == 0.1 for slope in slopes)


def plain(value: Any) -> Any:
    if isinstance(value, LuaTable):
        return [plain(item) for item in value.sequence() if is_scalar(item)]
    return int(value) if isinstance(value, float) and value.is_integer() else value if is_scalar(value) else None


def entry_of(layer: Module) -> dict[str, Any]:
    sizes = {field: layer.integer(field) for field in GEOMETRY if layer.has(field)}
    weight = layer.tensor("weight").array
    weight = weight.reshape(len(weight), -1, sizes["kH"], sizes["kW"])
    bias = layer.tensor("bias").array if layer.has("bias") else np.zeros(sizes["nOutputPlane"])
    return {"class_name": layer.instance.name, **sizes, "weight": weight.tolist(), "bias": bias.tolist()}
