"""Inputs on which PyTorch's own CPU kernels drift or crash, against float64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from rewarm.compute.noise import Noise
from rewarm.compute.registry import Call, Context, form_of
from rewarm.model.ops.convolution import Convolution
from rewarm.model.ops.normalisation import BatchNorm


def computed(op, x, *parameters):
    return form_of(op)(op, Call([x], parameters, Context(x.device, Noise(x.device)), 0))


def assert_close_with_gradients(found, expected, leaves, tolerance):
    seed = torch.rand(found.shape, generator=torch.Generator().manual_seed(1)) + expected.detach().float() / 4
    gradients = torch.autograd.grad(found, leaves, seed), torch.autograd.grad(expected, leaves, seed.double())
    for one, other in ((found, expected), *zip(*gradients, strict=True)):
        assert (one - other).abs().max() <= tolerance * other.abs().max()


@pytest.mark.parametrize("shape", [(16, 2, 256, 256), (2**20, 2), (2**20, 2, 1, 1), (4, 3, 160, 160)], ids=str)
def test_batch_statistics_of_many_pixels_do_not_drift(shape):
    x = torch.from_numpy(np.random.default_rng(0).integers(0, 256, shape).astype(np.float32))
    x = x.movedim(1, -1).contiguous().movedim(-1, 1).requires_grad_()
    mean, variance, scale, shift = (torch.linspace(1, 2, shape[1]).requires_grad_() for _ in range(4))
    found = computed(BatchNorm(statistics="batch"), x, mean, variance, scale, shift)
    expected = F.batch_norm(x.double(), None, None, scale.double(), shift.double(), training=True)
    assert_close_with_gradients(found, expected, (x, scale, shift), 2e-5)


@pytest.mark.parametrize(
    ("window", "stride", "padding", "dilation"),
    [((1, 1), 4, (2, 1), 6), ((1, 1), 2, (2, 1), 6), ((2, 2), 4, (3, 5), 6), ((1, 2), 4, (2, 4), 2)],
)
@pytest.mark.parametrize("groups", [1, 2, 6])
def test_dilated_windows_that_hold_only_padding(window, stride, padding, dilation, groups):
    torch.manual_seed(0)
    op = Convolution(6, window, (stride,) * 2, tuple((pad, pad) for pad in padding), (dilation,) * 2, groups)
    x = torch.randn(2, 48, 3, 3).contiguous(memory_format=torch.channels_last).requires_grad_()
    weights, bias = (torch.randn(shape).requires_grad_() for shape in op.parameters([x.shape]))
    expected = F.conv2d(x.double(), weights.double(), bias.double(), stride, padding, dilation, groups)
    assert_close_with_gradients(computed(op, x, weights, bias), expected, (x, weights, bias), 1e-5)
