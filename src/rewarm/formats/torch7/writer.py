"""Put a model's weights back into the tree that it was read from."""

from pathlib import Path

from rewarm.errors import ModelError
from rewarm.files.atomic import write_bytes
from rewarm.formats.torch7.json_model import json_of
from rewarm.formats.torch7.reader import FAMILY, SKELETON, chosen_network, hollow_tree
from rewarm.formats.torch7.serialiser import serialise
from rewarm.formats.torch7.tree import network_in
from rewarm.formats.torch7.weights import Weights
from rewarm.model.model import ModelData
from rewarm.model.weights import listed


def write(model: ModelData, path: Path) -> None:
    """Write a .t7 with the source's classes, tensor types and encoding, or waifu2x's JSON by that suffix."""
    documents = model.origin.documents
    if model.origin.family != FAMILY or SKELETON not in documents:
        raise ModelError(f"{path}: only a model that came from Torch7 can be saved so. Use .safetensors or .onnx.")
    if missing := [key for key in model.graph.parameters if key not in model.weights]:
        raise ModelError(f"{path}: the model has no weights for {listed(missing)}. Train it before saving.")
    sizes = {key: values.size for key, values in model.weights.items()}
    root, encoding = hollow_tree(model)
    weights = Weights(network_in(root, str(path), chosen_network(model)))
    weights.keep_only(model.graph.parameters)
    if missing := [each.key for each in weights.all() if sizes.get(each.key) != each.tensor.size]:
        raise ModelError(f"{path}: the weights of {listed(missing)} do not fit the model's tree. Load its .t7 again.")
    weights.fill(model.weights)
    if path.suffix.lower() == ".json":
        write_bytes(path, json_of(weights.network))
    else:
        write_bytes(path, serialise(root, text=encoding == b"ascii"))
