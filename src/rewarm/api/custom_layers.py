"""Layers of the user's own."""

import io
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from rewarm.errors import ModelError, RewarmError
from rewarm.model import custom
from rewarm.model.op import Shapes
from rewarm.model.ops.custom import FunctionLayer, RegisteredFunction


def register_layer(
    type: str,
    function: Callable[..., Any],
    shape: Callable[..., Any] | None = None,
    *,
    parameters: Callable[..., Mapping[str, Any]] | None = None,
    loss: bool = False,
) -> None:
    """Let a PyTorch function stand for a type of layer, in models of any family that are loaded from now on.

    `function(*inputs, *parameters)` returns a tensor or several. `shape(*input_shapes)` returns their shapes;
    without it there is one, of the first input's shape. `parameters(*input_shapes)` returns the starting value
    of each learned array by name, in the order of the weights file. All three also get those of the layer's
    settings that they name as arguments, and `training`. A Caffe layer that is a `loss` is minimised.
    """
    if not isinstance(type, str) or not all(map(callable, (function, shape or function, parameters or function))):
        raise RewarmError(
            "register_layer takes the layer's type as its file spells it, and then functions, "
            "as in register_layer('Square', lambda x: x * x, shape=lambda x: x)."
        )
    custom.register(type.strip("[]"), FunctionLayer(function, shape, parameters, _to_onnx, loss))


def _to_onnx(op: RegisteredFunction, inputs: Shapes) -> bytes:
    import torch

    from rewarm.formats.onnx.encoding import OPSET

    class Wrapper(torch.nn.Module):
        def forward(self, *tensors: torch.Tensor) -> Any:
            return op.called(op.layer.function, tensors)

    samples, file = tuple(torch.ones(shape) for shape in (*inputs, *op.shapes)), io.BytesIO()
    names = [f"argument{at}" for at in range(len(samples))]
    axes = {name: list(range(len(shape))) for name, shape in zip(names, inputs, strict=False)}
    try:
        # The tracing exporter needs no further package, and takes milliseconds where the newer one takes seconds.
        with warnings.catch_warnings(action="ignore"):
            options: dict[str, Any] = {"input_names": names, "dynamic_axes": axes, "opset_version": OPSET}
            torch.onnx.export(Wrapper(), samples, file, dynamo=False, **options)  # type: ignore[arg-type]
    except RuntimeError as error:
        raise ModelError(
            f"PyTorch cannot express the custom layer {op.type!r} in ONNX: {str(error).splitlines()[0]} "
            "Write it with other functions, or use another engine."
        ) from error
    return file.getvalue()
