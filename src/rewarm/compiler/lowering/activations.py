"""Activations and their gradients. A NaN always comes through."""

from rewarm.compiler.ir.arithmetic import add, apply, at_most, divide, exp, less, multiply, negative, subtract, where
from rewarm.compiler.ir.nodes import Convolution, MatMul, Node, Pointwise, Quantization, UnsupportedError
from rewarm.compiler.lowering.arithmetic import clamp
from rewarm.compiler.lowering.table import lowers

lowers("relu")(lambda x: apply("maximum", x, 0))
lowers("threshold")(lambda x, threshold, value: where(at_most(x, threshold), value, x))
lowers("threshold_backward")(lambda gradient, x, threshold: where(at_most(x, threshold), 0.0, gradient))
lowers("hardtanh")(lambda x, min_val=-1, max_val=1: clamp(x, min_val, max_val))
lowers("sigmoid_backward")(lambda gradient, y: multiply(multiply(gradient, subtract(1, y)), y))
lowers("tanh_backward")(lambda gradient, y: multiply(gradient, subtract(1, multiply(y, y))))
lowers("_prelu_kernel")(lambda x, slope: where(less(0, x), x, multiply(x, slope)))


@lowers("fake_quantize_per_tensor_affine_cachemask")
def quantize(x: Node, scale: float, zero_point: int, lowest: int, highest: int) -> tuple[Node, Node]:
    """The second result says where the gradient passes."""
    if (lowest, highest) != (0, 255) or x.dtype != "float32":
        raise UnsupportedError("quantization other than from float32 to codes of 0 to 255")
    in_range = less(apply("abs", subtract(divide(x, scale), 127.5 - zero_point)), 128.0)
    return Quantization(x.shape, x.dtype, (x,), scale, zero_point), in_range


@lowers("_prelu_kernel_backward")
def prelu_backward(gradient: Node, x: Node, slope: Node) -> tuple[Node, Node]:
    positive = less(0, x)
    return where(positive, gradient, multiply(gradient, slope)), where(positive, 0.0, multiply(gradient, x))


@lowers("hardtanh_backward")
def hardtanh_backward(gradient: Node, x: Node, min_val: float, max_val: float) -> Node:
    return where(apply("or", at_most(x, min_val), at_most(max_val, x)), 0.0, gradient)


@lowers("leaky_relu")
def leaky_relu(x: Node, negative_slope: float = 0.01) -> Node:
    y = where(less(0, x), x, multiply(x, negative_slope))
    if negative_slope > 0 and _fresh_from_a_routine(x):
        x.same_sign = y  # then x has no second reader, and need never be stored
    elif negative_slope > 0:
        y.same_sign = x  # which is as likely to be computed anew as y is, and costs less
    return y


def _fresh_from_a_routine(x: Node) -> bool:
    if isinstance(x, Pointwise) and x.function == "add":
        return any(isinstance(operand, Convolution | MatMul) for operand in x.operands)
    return isinstance(x, Convolution | MatMul)


@lowers("leaky_relu_backward")
def leaky_relu_backward(gradient: Node, x: Node, negative_slope: float, self_is_result: bool) -> Node:
    return where(less(0, x.same_sign or x), gradient, multiply(gradient, negative_slope))


@lowers("sigmoid")
def sigmoid(x: Node) -> Node:
    return divide(1.0, add(exp(negative(x)), 1.0))


@lowers("silu")
def silu(x: Node) -> Node:
    return divide(x, add(exp(negative(x)), 1.0))


@lowers("silu_backward")
def silu_backward(gradient: Node, x: Node) -> Node:
    gate = sigmoid(x)
    return multiply(multiply(gradient, gate), add(multiply(x, subtract(1, gate)), 1))


def _mish_gate(x: Node) -> Node:
    """tanh(softplus(x)) = n / (n + 2), where n = e^x * (e^x + 2)."""
    grown = apply("exp_of_small", apply("minimum", x, 20.0))
    n = multiply(grown, add(grown, 2.0))
    return divide(n, add(n, 2.0))


lowers("mish")(lambda x: multiply(x, _mish_gate(x)))


@lowers("mish_backward")
def mish_backward(gradient: Node, x: Node) -> Node:
    gate = _mish_gate(x)
    return multiply(gradient, add(gate, multiply(multiply(x, sigmoid(x)), subtract(1, multiply(gate, gate)))))


@lowers("softplus")
def softplus(x: Node, beta: float = 1, threshold: float = 20) -> Node:
    scaled = multiply(x, beta)
    return where(less(threshold, scaled), x, divide(apply("log1p", exp(scaled)), beta))


@lowers("softplus_backward")
def softplus_backward(gradient: Node, x: Node, beta: float, threshold: float) -> Node:
    scaled = multiply(x, beta)
    return where(less(threshold, scaled), gradient, multiply(gradient, sigmoid(scaled)))


@lowers("log_sigmoid_forward")
def log_sigmoid(x: Node) -> tuple[Node, Node]:
    small = exp(negative(apply("abs", x)))
    return subtract(apply("minimum", x, 0), apply("log1p", small)), small


lowers("log_sigmoid_backward")(lambda gradient, x, buffer: multiply(gradient, sigmoid(negative(x))))


@lowers("elu")
def elu(x: Node, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Node:
    return where(less(0, x), multiply(x, scale), multiply(apply("expm1", multiply(x, input_scale)), alpha * scale))


@lowers("elu_backward")
def elu_backward(gradient: Node, alpha: float, scale: float, input_scale: float, is_result: bool, x: Node) -> Node:
    below = add(x, alpha * scale) if is_result else multiply(exp(multiply(x, input_scale)), alpha * scale)
    return multiply(gradient, where(at_most(x, 0), multiply(below, input_scale), float(scale)))
