"""Products in int8 and bfloat16, tiled as for each instruction set, against float64.

Where this CPU lacks an instruction, the kernels' plain form stands in for it.
"""

import contextlib
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import rewarm
from rewarm.api.standalone import Decoding, compile_library
from rewarm.compiler.pipeline import compile
from rewarm.compute.execute import UNOBSERVED
from rewarm.compute.tracing import trace_step
from rewarm.engines.native import sources, toolchain
from rewarm.engines.native.runtime import NativeRuntime
from rewarm.engines.native.targets import LEVELS, Platform
from rewarm.model.builder import GraphBuilder
from rewarm.model.job import Spec
from rewarm.model.model import ModelData, Origin
from rewarm.model.ops.convolution import Convolution, Linear
from rewarm.model.ops.quantization import Int8, Quantize
from tests.bochs.runtime import EmulatedRuntime, emulated

ARM_TOOLS = ("aarch64-linux-gnu-gcc", "qemu-aarch64")
INSTRUCTIONS = {
    "avx2": ("x86_64", "vpmaddwd"),
    "avxvnni": ("x86_64", "{vex}\tvpdpbusd"),
    "avx512vnni": ("x86_64", "vpdpbusd\t%zmm"),
    "avx512bf16": ("x86_64", "vdpbf16ps\t%zmm"),
    "dotprod": ("aarch64", "sdot"),
}


def rounded(x, zero_point, scale=0.5):
    return torch.fake_quantize_per_tensor_affine(x.float(), scale, zero_point, 0, 255).to(x.dtype)


def two_layers(x, first, second):
    """The first stores integers, through a pool and into its part of a concatenation."""
    x = rounded(x, 0)
    made = F.max_pool2d(rounded(F.conv2d(x, first, padding=1).relu() / 512, 0), 2)
    return F.conv2d(torch.cat([F.max_pool2d(x, 3, 2, 1), made], 1), second)


# A function, the shape of its input, and those of its weights.
INTEGER_CASES = {
    "first layer": (lambda x, w: F.conv2d(rounded(x, 131), w, None, 2, 2), (1, 3, 13, 18), (20, 3, 5, 5)),
    "padded groups": (lambda x, w: F.conv2d(rounded(x, 7), w, None, 1, 1, 1, 2), (2, 40, 5, 7), (38, 20, 3, 3)),
    "pointwise": (lambda x, w: F.conv2d(rounded(x, 255), w), (1, 13, 5, 5), (5, 13, 1, 1)),
    "transposed": (lambda x, w: F.conv_transpose2d(rounded(x, 40), w, None, 2, 3), (1, 22, 6, 7), (22, 3, 4, 4)),
    "dense": (lambda x, w: F.linear(rounded(x, 100), w), (2, 301), (450, 301)),
    "two layers": (two_layers, (1, 8, 8, 10), (17, 8, 3, 3), (9, 25, 1, 1)),
}


def all_passes(convolve):
    def function(x, w):
        x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
        y = convolve(x, w)
        weights = torch.arange(y.numel()).remainder(7).reshape(y.shape).to(y.dtype)
        return torch.cat([each.detach().flatten() for each in (y, *torch.autograd.grad(y, [x, w], weights - 3))])

    return function


BFLOAT16_CASES = {
    "strided": (all_passes(lambda x, w: F.conv2d(x, w, None, 2, 1)), (2, 19, 9, 7), (21, 19, 3, 3)),
    "pointwise": (all_passes(F.conv2d), (1, 32, 7, 7), (80, 32, 1, 1)),
    "dense": (all_passes(F.linear), (65, 67), (70, 67)),
}


def arrays_of(cases, draw_input, draw_weights):
    feed = {name: draw_input(shape) for name, (_, shape, *_) in cases.items()}
    state = {f"{name}/{at}": draw_weights(shape) for name, case in cases.items() for at, shape in enumerate(case[2:])}
    return state, feed


def integer_arrays(cases):
    """Most values are extremes, whose products would saturate 16 bits."""
    random = np.random.default_rng(0)
    return arrays_of(
        cases,
        lambda shape: random.normal(0, 150, shape).astype(np.float32),
        lambda shape: random.normal(0, 150, shape).clip(-128, 127).astype(np.int8),
    )


def float_arrays(cases):
    def draw(shape):
        return random.standard_normal(shape, np.float32)

    random = np.random.default_rng(0)
    return arrays_of(cases, draw, draw)


def step_of(cases, dtype=torch.float32):
    def step(state, feed, observer=UNOBSERVED):
        with observer.scope("", "forward"):
            return {
                name: function(feed[name].to(dtype), *(state[f"{name}/{at}"].to(dtype) for at in range(len(shapes))))
                for name, (function, _, *shapes) in cases.items()
            }

    return step


def compiled(cases, state, feed, level, predicts=True, mixed=False):
    specs = ({name: Spec(each.shape, each.dtype.name) for name, each in arrays.items()} for arrays in (state, feed))
    target = replace(Platform("", "", LEVELS[level]).target(2), winograd=False, mixed=mixed)
    return compile(replace(trace_step(step_of(cases), *specs), predicts=predicts), target)


def run(executable, state, feed, runtime=None):
    with contextlib.closing(runtime or NativeRuntime()) as runtime:
        runtime.write(state)
        program = runtime.load(executable)
        for slab in runtime.slabs:
            slab[:] = 255
        runtime.run(program, feed)
        return runtime.fetch(program)


def in_float64(cases, state, feed, prepare=lambda tensor: tensor):
    tensors = ({name: prepare(torch.from_numpy(each)) for name, each in arrays.items()} for arrays in (state, feed))
    return {name: each.numpy() for name, each in step_of(cases, torch.float64)(*tensors).items()}


def products_in(executable):
    return {each.label for each in executable.launches if each.problem}


@pytest.mark.parametrize("level", ["avx2", "avx512vnni", "dotprod"])
def test_integer_products_are_exact(level):
    state, feed = integer_arrays(INTEGER_CASES)
    executable = compiled(INTEGER_CASES, state, feed, level)
    in_float = {"direct"} if level == "avx2" else set()  # three channels would not repay padding to four
    assert products_in(executable) == {"direct int8", "pointwise int8", "matmul int8"} | in_float
    found = run(executable, state, feed)
    for name, expected in in_float64(INTEGER_CASES, state, feed).items():
        np.testing.assert_array_equal(found[name], expected.astype(np.float32), name)


@pytest.mark.parametrize("level", [emulated("avx512"), emulated("avx512vnni"), emulated("avxvnni")])
def test_integer_products_are_exact_on_an_emulated_cpu(level):
    (state, feed), runtime = integer_arrays(INTEGER_CASES), EmulatedRuntime(level)
    found = run(compiled(INTEGER_CASES, state, feed, level), state, feed, runtime)
    assert runtime.instructions == LEVELS[level]
    for name, expected in in_float64(INTEGER_CASES, state, feed).items():
        np.testing.assert_array_equal(found[name], expected.astype(np.float32), name)


def test_integers_stay_narrow_between_layers():
    cases = {"two layers": INTEGER_CASES["two layers"]}
    executable = compiled(cases, *integer_arrays(cases), "avx512vnni")
    first, last = (each.arguments for each in executable.launches if each.problem and not each.numbers)
    assert first[2].dtype == last[0].dtype == "uint8"


def test_without_instructions_integers_are_multiplied_as_floats():
    cases = {"two layers": INTEGER_CASES["two layers"]}
    state, feed = integer_arrays(cases)
    executable = compiled(cases, state, feed, "plain")
    assert products_in(executable) == {"direct", "pointwise"}
    np.testing.assert_array_equal(run(executable, state, feed)["two layers"], *in_float64(cases, state, feed).values())


@pytest.mark.parametrize("level", [None, emulated("avx512bf16")])
def test_mixed_products_round_their_factors_and_nothing_else(level):
    state, feed = float_arrays(BFLOAT16_CASES)
    executable = compiled(BFLOAT16_CASES, state, feed, "avx512bf16", predicts=False, mixed=True)
    assert products_in(executable) == {"direct bfloat16", "pointwise bfloat16", "matmul bfloat16"}
    found = run(executable, state, feed, level and EmulatedRuntime(level))
    for name, expected in in_float64(BFLOAT16_CASES, state, feed, torch.Tensor.bfloat16).items():
        np.testing.assert_allclose(found[name], expected, rtol=0, atol=2e-6 * abs(expected).max(), err_msg=name)


def test_any_cpu_reads_the_weights_of_a_large_dense_layer_as_bfloat16():
    cases = {"dense": (F.linear, (1, 301), (450, 301)), "transposed": (torch.mm, (2, 301), (301, 450))}
    state, feed = float_arrays(cases)
    executable = compiled(cases, state, feed, "plain", mixed=True)
    assert products_in(executable) == {"matmul bfloat16"}
    found = run(executable, state, feed)
    state = {name: torch.from_numpy(each).bfloat16().float().numpy() for name, each in state.items()}
    for name, expected in in_float64(cases, state, feed).items():
        np.testing.assert_allclose(found[name], expected, rtol=0, atol=2e-6 * abs(expected).max())


@pytest.mark.parametrize("level", INSTRUCTIONS)
def test_each_instruction_set_gets_its_instruction(level, tmp_path):
    (machine, instruction), mixed = INSTRUCTIONS[level], level == "avx512bf16"
    cases = {"layer": ((lambda x, w: F.conv2d(x if mixed else rounded(x, 3), w)), (1, 64, 6, 6), (64, 64, 1, 1))}
    executable = compiled(cases, *(float_arrays if mixed else integer_arrays)(cases), level, mixed=mixed)
    [digest] = (each.kernel for each in executable.launches if each.problem)
    (tmp_path / "k.cl").write_text(sources.source_of({digest: executable.kernels[digest]}))
    flags = [*Platform(machine, "linux", LEVELS[level]).flags, "-O2", "-cl-std=CL1.2", "-cl-no-stdinc", "-w"]
    flags += ["-Xclang", "-cl-ext=+cl_khr_fp64"]
    subprocess.run([toolchain.zig(), "clang", *flags, "-S", "k.cl", "-o", "k.s"], cwd=tmp_path, check=True)
    assert instruction in (tmp_path / "k.s").read_text()


@pytest.mark.skipif(not all(map(shutil.which, ARM_TOOLS)), reason="it needs QEMU and a C compiler for ARM")
def test_the_dot_product_of_arm_is_exact(tmp_path):
    random, net, weights = np.random.default_rng(0), GraphBuilder(), {}
    x = net.input("x", (1, 7, 9, 9))
    strided = Convolution(21, (3, 3), (2, 2), ((1, 1), (1, 1)), bias=False)
    for name, op, grid in (("first", strided, Quantize(1, 37)), ("last", Linear(14, bias=False), Quantize(1024, 128))):
        keys, rounding = [f"{name}/{at}" for at in range(3)], net.apply(name, grid, x)
        codes, channels, _ = net.parameter_shapes(name, Int8(op, grid), [rounding])
        arrays = random.integers(-128, 128, codes, np.int8), np.ones(channels, "f"), np.zeros(channels, "f")
        weights |= zip(keys, arrays, strict=True)
        x = net.apply(name, Int8(op, grid), rounding, name=name, parameters=keys)
        net.configure(keys[0], dtype="int8")
    model = rewarm.Model(ModelData(net.finish(["last"]), Origin("test"), weights))
    given = random.integers(-37, 219, (1, 7, 9, 9)).astype(np.float32)
    given.tofile(tmp_path / "x.bin")
    compile_library(model, tmp_path / "out", None, "aarch64-linux-dotprod", "default", Decoding())
    build = [ARM_TOOLS[0], "example.c", "-L.", "-lmodel", "-Wl,-rpath,.", "-o", "example"]
    subprocess.run(build, cwd=tmp_path / "out", check=True)
    command = [ARM_TOOLS[1], "-L", "/usr/aarch64-linux-gnu", "./example", "weights.bin", "../x.bin"]
    printed = subprocess.run(command, cwd=tmp_path / "out", check=True, capture_output=True, text=True).stdout
    with model.on("cpu", "torch") as plain:
        expected = plain.predict(given)["last"][0]
    np.testing.assert_array_equal(np.rint(np.array(printed.split(":")[1].split(), float) / 1024), expected / 1024)
