"""8-bit integers in ONNX's QDQ form, from which runtimes make their own integer kernels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rewarm.formats.onnx.table import ExportCall, exports, form_of
from rewarm.formats.onnx.tensors import Tensor
from rewarm.model.ops.quantization import Int8, Quantize, channel_axis_of_weights


@exports(Quantize)
def quantize(op: Quantize, call: ExportCall) -> Tensor:
    grid = call.net.tensor(op.scale), call.net.tensor(op.zero_point, "uint8")
    return call.x.then("QuantizeLinear", *grid, dtype="uint8").then("DequantizeLinear", *grid, dtype="float32")


@exports(Int8)
def int8(op: Int8, call: ExportCall) -> Tensor | Sequence[Tensor]:
    codes, scales, bias = call.parameters
    # Each layer has zero points of its own, since ONNX Runtime may rewrite them.
    zeros, axis = Tensor(call.net, "int8", array=np.zeros_like(call.array(1), np.int8)), channel_axis_of_weights(op.op)
    weights = codes.then("DequantizeLinear", scales, zeros, dtype="float32", axis=axis)
    # Runtimes look for DequantizeLinear right before the layer. Rounding a second time changes nothing.
    is_direct = any(step.kind == "DequantizeLinear" and step.outputs[0] is call.x for step in call.net.steps)
    x, biased = call.x if is_direct else quantize(op.input, call), replace(op.op, bias=True)
    form = form_of(biased)
    assert form
    return form(biased, replace(call, inputs=[x], parameters=[weights, bias]))
