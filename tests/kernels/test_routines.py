"""Each kernel, at shapes that reach its edges, against PyTorch."""

import random
from dataclasses import replace

import numpy as np
import pytest

from rewarm.compiler.kernels import routines
from rewarm.compiler.kernels.tuning import candidates
from tests.kernels.rig import CPU, GPU, WIDE_CPU, Bound, convolution_case, problem, product_case

pytestmark = pytest.mark.usefixtures("opencl")

KINDS = {"y": "forward", "dx": "input_gradient", "dw": "weight_gradient"}
ALL = ("y", "dx", "dw")

CPU_CASES = {
    "first layer": (problem(2, 3, 20, (18, 26), 3, padding=1), "direct", ("y", "dw")),
    "small maps in a batch": (problem(7, 10, 13, 7, 4), "direct", ALL),
    "padded and strided": (problem(2, 19, 21, (9, 12), 3, stride=2, padding=1), "direct", ALL),
    "three channels upscaled": (problem(1, 3, 24, 14, 4, stride=2, padding=3), "direct", ("dx",)),
    "skipped pixels": (problem(1, 16, 9, 9, 1, stride=2), "direct", ("dx",)),
    "dilated groups": (problem(2, 10, 18, (11, 9), (2, 3), (1, 2), (2, 1), 2, groups=2), "direct", ALL),
    "pointwise": (problem(2, 13, 4, 9, 1), "pointwise", ("y", "dx")),
    "pointwise in runs": (problem(3, 13, 29, 11, 1), "direct", ("dw",)),
    "weights packed by their own kernel": (problem(1, 72, 130, 6, 3, stride=2), "direct", ("y",)),
    "depthwise": (problem(2, 13, 13, (9, 23), 3, padding=1, groups=13), "depthwise", ALL),
    "depthwise and strided": (problem(1, 16, 16, (12, 21), 5, 2, 2, groups=16), "depthwise", ALL),
    "winograd": (problem(3, 43, 37, (18, 21), 3, padding=1), "winograd", ALL),
    "winograd 4 x 4": (problem(2, 20, 27, (14, 16), 4, padding=1), "winograd", ALL),
    "winograd 4 x 4 on a small map": (problem(1, 136, 128, (8, 10), 4, padding=2), "winograd staged", ALL),
    "winograd 5 x 5": (problem(2, 20, 27, (12, 15), 5, padding=2), "winograd", ALL),
    "winograd 5 x 5 on a small map": (problem(1, 64, 72, 9, 5, padding=2), "winograd staged", ("y", "dx")),
    "winograd to three channels": (problem(1, 32, 3, 18, 3), "winograd", ("y", "dw")),
    "winograd on small maps": (problem(2, 136, 260, (13, 7), 3, padding=1), "winograd staged", ("y", "dw")),
    "winograd in chunks": (problem(3, 528, 128, 30, 3, padding=1), "winograd staged", ("y", "dw")),
}
GPU_CASES = {
    "padded and strided": (problem(3, 19, 21, (15, 18), 3, stride=2, padding=1), "tiled", ("y", "dx")),
    "padded, strided and split": (problem(3, 19, 21, (15, 18), 3, stride=2, padding=1), "tiled split", ("dw",)),
    "dilated groups": (problem(2, 10, 18, (11, 9), (2, 3), (1, 2), (2, 1), 2, groups=2), "tiled", ("y", "dx")),
    "vector loads": (problem(2, 36, 40, 9, 3, padding=1), "tiled split", ("y", "dx")),
    "vector loads unsplit": (problem(2, 36, 40, 9, 3, padding=1), "tiled", ("dw",)),
    "one pixel": (problem(2, 40, 24, 3, 3), "matvec split", ("y",)),
    "winograd": (problem(2, 36, 33, (15, 18), 3, padding=(1, 0), fixed=True), "winograd", ("y", "dx")),
    "narrow groups": (problem(2, 6, 12, (19, 21), 3, stride=(2, 1), padding=1, groups=6), "narrow", ALL),
}


def table(target, cases):
    return [
        pytest.param(target, shape, label, result, id=f"{target.family}{target.lanes} {name} {result}")
        for name, (shape, label, results) in cases.items()
        for result in results
    ]


@pytest.mark.parametrize(
    ("target", "shape", "label", "result"), table(CPU, CPU_CASES) + table(WIDE_CPU, CPU_CASES) + table(GPU, GPU_CASES)
)
def test_a_convolution_matches_pytorch(target, shape, label, result):
    case = convolution_case(shape, result, target, fused=True)
    assert case.routine.label == label
    case.check(2e-5)


@pytest.mark.parametrize(
    "shape",
    [
        problem(2, 3, 16, 20, 3, padding=1),
        problem(1, 24, 40, (14, 16), 3, padding=1),
        problem(1, 64, 72, 14, 3, padding=1),
    ],
    ids=["direct", "winograd", "winograd staged"],
)
def test_pooling_follows_the_epilogue(shape):
    assert routines.can_pool(shape, CPU)
    convolution_case(shape, "y", CPU, fused=True, pool=True).check(2e-5)


@pytest.mark.parametrize("target", [CPU, GPU], ids=["cpu", "gpu"])
@pytest.mark.parametrize(
    "arguments",
    [
        (1, 1, 70, 33, False, True),
        (3, 17, 3, 7, True, False),
        (1, 9, 27, 50, False, False),
        (2, 40, 45, 19, True, False),
        (1, 3, 21, 600, False, True),
        (1, 4, 70, 130, True, False),
    ],
    ids=str,
)
def test_a_product_matches_numpy(arguments, target):
    product_case(*arguments, target, fused=True, shared_b=arguments[0] == 2).check(1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_any_convolution_is_served(seed):
    choose = random.Random(seed).choice

    def pair(*values):
        return choose(values), choose(values)

    groups = choose([1, 1, 2, 3])
    counts = choose([1, 2, 5]), groups * choose([1, 3, 8, 13]), groups * choose([1, 3, 8, 20])
    windows = pair(7, 9, 12), pair(1, 2, 3, 4), pair(1, 2, 3), pair(0, 1, 3), pair(1, 2)
    shape = problem(*counts, *windows, groups, after=pair(0, 1, 3))
    convolution_case(shape, ALL[seed % 3], GPU if seed % 4 == 3 else CPU).check(1e-5)


def test_a_sample_gives_the_same_bits_in_any_batch():
    many = convolution_case(problem(9, 64, 64, 13, 3, padding=1), "y", CPU)
    one = convolution_case(problem(1, 64, 64, 13, 3, padding=1), "y", CPU)
    assert many.routine.label != one.routine.label
    alone = Bound(one.routine, {"x": many.arrays["x"][4:5], "w": many.arrays["w"], "y": one.expected})
    alone.run()
    np.testing.assert_array_equal(alone.read("y")[0], many.check()[4])


@pytest.mark.parametrize("flipped", [False, True])
def test_a_gpu_s_largest_tiles(flipped):
    case = product_case(1, 252, 240, 20, flipped, flipped, replace(GPU, compute_units=1), fused=True)
    assert "EACH_M (8)" in case.routine.launches[0].source and "A_WIDTH (4)" in case.routine.launches[0].source
    case.check(1e-5)


def test_a_small_gpu_gets_tiles_within_its_limits():
    small = replace(GPU, group_limit=48, group_sizes=(24, 1, 1), local_memory=512)
    case = convolution_case(problem(2, 9, 40, 12, 3), "y", small)
    assert all(each.group[0] <= 24 and set(each.group[1:]) <= {1} for each in case.routine.launches)
    case.check(1e-5)


@pytest.mark.parametrize("result", ["y", "dw"])
def test_tuning_candidates_compute_the_same(result):
    shape = problem(2, 48, 48, 16, 3, padding=1)
    key, found = candidates(KINDS[result], shape, CPU)
    assert found[0] == {} and {"winograd": 0} in found
    for settings in found[1::2]:
        convolution_case(shape, result, replace(CPU, tiles={key: settings})).check(2e-5)
