"""Turn an ONNX graph's convolutions and matmuls, and the plain layers between them, to float16.

Inputs, outputs, boxes, softmax and everything else that needs range or exactness stay float32.
"""

from dataclasses import replace

import numpy as np

from rewarm.formats.onnx.tensors import ELEMENT_TYPES, OnnxGraph, OnnxNode, Tensor

_PRODUCTS = frozenset({"Conv", "ConvTranspose", "Gemm"})
_FOLLOWERS = frozenset(
    {"Add", "BatchNormalization", "Concat", "Flatten", "LeakyRelu", "MaxPool", "Mul", "PRelu", "Relu"}
)
_LARGEST = float(np.finfo(np.float16).max)


def to_float16(net: OnnxGraph) -> None:
    """Every result is still there as float32. The casts that nothing reads go when the graph is finished."""
    steps, net.steps = net.steps, []
    halves: dict[Tensor, Tensor] = {}
    computed: set[Tensor] = set()
    for step in steps:
        follows = step.kind in _FOLLOWERS and not computed.isdisjoint(step.inputs)
        if not (follows or step.kind in _PRODUCTS) or not _fits(step):
            net.steps.append(step)
            continue
        net.layer, [result] = step.layer, step.outputs
        for each in filter(None, step.inputs):
            halves[each] = halves.get(each) or _halved(each)
        halves[result] = Tensor(net, "float16")
        net.steps.append(
            replace(step, inputs=[each and halves[each] for each in step.inputs], outputs=[halves[result]])
        )
        net.steps.append(OnnxNode("Cast", [halves[result]], [result], {"to": ELEMENT_TYPES["float32"]}, step.layer))
        computed.add(result)


def _fits(step: OnnxNode) -> bool:
    return len(step.outputs) == 1 and all(
        each.dtype == "float32" and (each.array is None or np.abs(each.array).max(initial=0) <= _LARGEST)
        for each in filter(None, step.inputs)
    )


def _halved(tensor: Tensor) -> Tensor:
    if tensor.array is None:
        return tensor.cast("float16")
    return Tensor(tensor.net, "float16", tensor.name, tensor.array.astype(np.float16))
