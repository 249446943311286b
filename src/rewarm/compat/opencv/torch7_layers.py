"""OpenCV's view of a Torch7 net: "l1_Convolution" and so on, numbered as the modules run."""

import itertools
import sys
from collections.abc import Iterator
from dataclasses import replace

from rewarm.compat.opencv.listing import ListedLayer, keys_of, layers
from rewarm.formats.torch7.parser import parse
from rewarm.formats.torch7.reader import SKELETON
from rewarm.formats.torch7.tree import Module, network_in
from rewarm.model.model import ModelData

_TYPES_AND_KINDS = {
    "BatchNorm": "BatchNormalization SpatialBatchNormalization",
    "Convolution": "SpatialConvolution SpatialDilatedConvolution",
    "Deconvolution": "SpatialFullConvolution",
    "Identity": "Dropout TotalVariation",
    "InnerProduct": "Linear",
    "LRN": "SpatialCrossMapLRN",
    "MaxUnpool": "SpatialMaxUnpooling",
    "Padding": "SpatialZeroPadding SpatialReflectionPadding",
    "Pooling": "SpatialMaxPooling SpatialAveragePooling SpatialLPPooling",
    "Power": "MulConstant Square Sqrt SpatialDropout",
    "Reshape": "View",
    "Resize": "SpatialUpSamplingNearest",
    "Slice": "ShaveImage",
    "Softmax": "SoftMax LogSoftMax",
    "TanH": "Tanh",
}
_MERGES = {
    "Concat": "Concat",
    "DepthConcat": "Concat",
    "JoinTable": "Concat",
    "Parallel": "Concat",
    "CAddTable": "Eltwise",
}


def entries(model: ModelData) -> list[ListedLayer]:
    graph, name = model.graph, model.origin.name
    nodes, outputs = dict(layers(graph)), [graph.value(each) for each in graph.outputs]
    types = {kind: title for title, kinds in _TYPES_AND_KINDS.items() for kind in kinds.split()}
    numbers, found = itertools.count(1), []
    # The skeleton was made from the file a moment ago, so the room for its hollow storages needs no bound.
    root = parse(model.origin.documents[SKELETON], name, hollow=sys.maxsize)
    for module in _in_order(network_in(root, name), numbers):
        kind = _MERGES.get(module.kind) or types.get(module.kind, module.kind)
        title = {"Concat": "torchMerge", "Eltwise": "torchCAddTable"}.get(kind, kind)
        own = nodes.get(module.path, [])
        found.append(
            ListedLayer(f"l{next(numbers)}_{title}", kind, own[-1].outputs if own else (), keys_of(graph, own))
        )
    # A module that changes nothing has no value of its own. If it is the last, it gives the net's output.
    if found and not found[-1].values:
        found[-1] = replace(found[-1], values=(outputs[-1],))
    last = {value: at for at, entry in enumerate(found) for value in entry.values}
    found += [
        ListedLayer(each, "Identity", (value,))
        for each, value in zip(graph.outputs, outputs, strict=True)
        if value not in last
    ]
    ends = {last[value] for value in outputs if value in last}
    return [replace(entry, unconnected=at in ends or entry.name in graph.outputs) for at, entry in enumerate(found)]


def _in_order(module: Module, numbers: Iterator[int]) -> Iterator[Module]:
    """Yield the modules that become layers. OpenCV spends a number on the split of a container that branches."""
    children = [] if module.kind == "SpatialLPPooling" else module.children()
    if module.kind == "ConcatTable":
        next(numbers)
    for child in children:
        yield from _in_order(child, numbers)
    if module.kind == "Concat":
        next(numbers)
    if not children or module.kind in _MERGES:
        yield module
