"""What is chosen for a problem. Nothing here needs a device."""

import math
from dataclasses import replace

import pytest

from rewarm.compiler.kernels import routines
from rewarm.compiler.kernels.contract import Epilogue
from tests.kernels.rig import CPU, GPU, problem


def passes(shape, target=CPU):
    return [
        routines.convolution(shape, Epilogue(), target),
        routines.convolution_input_gradient(shape, Epilogue(), target),
        routines.convolution_weight_gradient(shape, target),
    ]


def test_winograd_can_be_turned_off():
    shape = problem(4, 64, 64, 32, 3, padding=1)
    assert {each.label for each in passes(shape)} == {"winograd"}
    assert {each.label for each in passes(shape, replace(CPU, winograd=False))} == {"direct"}


@pytest.mark.parametrize("target", [CPU, GPU], ids=["cpu", "gpu"])
@pytest.mark.parametrize(("channels", "window"), [(16, 3), (512, 3), (64, 1), (24, 4)])
def test_scratch_does_not_grow_with_the_batch(channels, window, target):
    small, large = (passes(problem(batch, channels, channels, 64, window, padding=1), target) for batch in (16, 160))
    for few, many in zip(small, large, strict=True):
        assert sum(many.scratch.values()) <= 1.1 * sum(few.scratch.values())


def test_the_chunks_of_a_batch_share_their_kernels():
    for routine in passes(problem(32, 512, 512, 28, 3, padding=1)):
        assert len(routine.launches) > 6
        assert len({each.source for each in routine.launches}) <= 3


def test_fixed_weights_of_all_shapes_are_packed_by_one_kernel():
    shapes = [problem(1, 3, 16, 32, 3), problem(1, 512, 256, 7, 1), problem(1, 32, 32, 9, 3, groups=32)]
    packing = [passes(replace(shape, fixed_weights=True))[0].launches[0] for shape in shapes]
    assert {each.arrays for each in packing} == {("w", "packed")}
    assert len({each.source for each in packing}) == 1


@pytest.mark.parametrize(("channels", "size", "window"), [(64, 112, 3), (512, 14, 3), (256, 28, 1), (3, 224, 7)])
def test_many_cores_all_get_work(channels, size, window):
    shape = problem(8, channels, max(channels, 64), size, window, padding=window // 2)
    for routine in passes(shape, replace(CPU, compute_units=32)):
        assert max(math.prod(each.grid) for each in routine.launches) >= 32
