"""Convolutions that the compiler restates, against eager PyTorch."""

import pytest
import torch.nn.functional as F

from rewarm.compiler.ir.nodes import Convolution
from rewarm.compiler.pipeline import fitted
from rewarm.compiler.target import Target
from rewarm.compute.tracing import trace_step
from tests.bochs.runtime import emulated
from tests.compiler.rig import check, inputs_of, specs_of, with_gradients

# A function, its inputs, and the result, window and stride of each convolution that is left.
CASES = {
    "7 x 7 stem": (
        (lambda x, w: F.conv2d(x, w, stride=2, padding=3), (2, 3, 45, 48), (64, 3, 7, 7)),
        {("y", 4, 1), ("dw", 4, 1), ("y", 1, 1)},
    ),
    "11 x 11 stem that leaves pixels over": (
        (lambda x, w: F.conv2d(x, w, stride=4), (1, 3, 57, 58), (48, 3, 11, 11)),
        {("y", 3, 1), ("dw", 3, 1), ("dx", 11, 4)},
    ),
    "a stem with a pool, which odd tiles cannot fuse": (
        (lambda x, w: F.max_pool2d(F.conv2d(x, w, stride=2, padding=3), 2), (1, 4, 36, 36), (64, 4, 8, 8)),
        {("y", 4, 1), ("dw", 4, 1), ("dx", 8, 2)},
    ),
    "upscaling to three channels": (
        (lambda x, w: F.conv_transpose2d(x, w, stride=2, padding=3), (2, 64, 9, 11), (64, 3, 4, 4)),
        {("y", 1, 1), ("y", 4, 2), ("dw", 4, 2)},
    ),
    "a window that is no multiple of the stride": (
        (lambda x, w: F.conv_transpose2d(x, w, None, (2, 3), (1, 0), (1, 2)), (1, 40, 5, 6), (40, 2, 3, 5)),
        {("y", 1, 1), ("y", 3, 2), ("dw", 3, 2)},
    ),
    "skipped pixels": (
        (lambda x, w: F.conv2d(x, w, stride=(2, 3)), (2, 10, 8, 8), (12, 10, 1, 1)),
        {("y", 1, 2), ("dw", 1, 2), ("dx", 1, 1)},
    ),
    "large groups": (
        (lambda x, w: F.conv2d(x, w, padding=1, groups=2), (1, 64, 12, 12), (64, 32, 3, 3)),
        {("y", 3, 1), ("dw", 3, 1), ("dx", 3, 1)},
    ),
}


def convolutions_of(function, target):
    functions = {"case": function}
    trace = trace_step(with_gradients(functions), {}, specs_of(inputs_of(functions)))
    return [node for node in fitted(trace, target).nodes() if isinstance(node, Convolution)]


@pytest.mark.parametrize(("function", "expected"), CASES.values(), ids=CASES)
def test_a_convolution_takes_its_faster_form(function, expected):
    found = convolutions_of(function, Target("cpu", 2, 8))
    assert {(node.result, node.geometry.w[2], node.geometry.stride[0]) for node in found} == expected
    assert all(node.geometry.groups == 1 for node in found)


@pytest.mark.parametrize("device", ["cpu", emulated("avx512")])
def test_each_form_gives_pytorch_s_results_and_gradients(device):
    check({name: function for name, (function, _) in CASES.items()}, device)


def test_without_winograd_a_stem_keeps_its_stride():
    found = convolutions_of(CASES["7 x 7 stem"][0], Target("cpu", 2, 8, winograd=False))
    assert {node.geometry.stride for node in found if node.result == "dw"} == {(2, 2)}
