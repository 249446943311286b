from torch import Tensor

from rewarm.compute.registry import Call, computes
from rewarm.errors import ModelError
from rewarm.model.ops.custom import RegisteredFunction


@computes(RegisteredFunction)
def registered_function(op: RegisteredFunction, call: Call) -> list[Tensor]:
    # Copies, since a function that works in place would otherwise change what other layers read.
    result = op.called(op.layer.function, [each.clone() for each in (*call.inputs, *call.parameters)])
    outputs = list(result) if isinstance(result, list | tuple) else [result]
    found = [tuple(each.shape) if isinstance(each, Tensor) else type(each).__name__ for each in outputs]
    if found != (promised := op.infer(call.shapes)):
        raise ModelError(
            f"The custom layer {op.type!r} gave {found}, but its shape rule promised {promised}. "
            "Return tensors, and give register_layer a shape= that agrees with them."
        )
    return [each if each.is_floating_point() else each.float() for each in outputs]
