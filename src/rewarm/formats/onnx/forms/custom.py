from typing import Any

from rewarm.errors import ModelError
from rewarm.formats.onnx.table import ExportCall, exports
from rewarm.formats.onnx.tensors import Tensor
from rewarm.model.ops.custom import RegisteredFunction


@exports(RegisteredFunction)
def registered_function(op: RegisteredFunction, call: ExportCall) -> list[Tensor]:
    """Copy in the nodes that PyTorch exports for the function."""
    import onnx

    def plain(attribute: Any) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.GraphProto):
            raise ModelError(f"The custom layer {op.type!r} branches on data. Use torch.where, or another engine.")
        if isinstance(value, onnx.TensorProto):
            return onnx.numpy_helper.to_array(value)
        return value.decode() if isinstance(value, bytes) else value

    graph = onnx.load_from_string(op.layer.to_onnx(op, call.shapes)).graph
    values = {f"argument{at}": each for at, each in enumerate((*call.inputs, *call.parameters))}
    for held in graph.initializer:
        array = onnx.numpy_helper.to_array(held)
        values[held.name] = call.net.tensor(array, array.dtype.name)
    for node in graph.node:
        attributes = {each.name: plain(each) for each in node.attribute}
        inputs = [values[name] if name else None for name in node.input]
        made = call.net.node(node.op_type, inputs, ["float32"] * len(node.output), **attributes)
        values.update(zip(node.output, made, strict=True))
    return [values[each.name].then("Cast", to=onnx.TensorProto.FLOAT) for each in graph.output]
