"""Runs routines alone between guard bands, and computes what they should give."""

from dataclasses import dataclass, replace

import numpy as np

from rewarm.compiler.executable import BufferRef, Executable, Kernel, KernelLaunch
from rewarm.compiler.kernels import routines
from rewarm.compiler.kernels.contract import ConvolutionProblem, Epilogue, MatMulProblem, Routine
from rewarm.compiler.target import Target
from rewarm.files.cache import key_of
from tests.compiler.rig import runtime_on

GUARD = 1024
CPU = Target("cpu", 2, 8, 4096, (4096, 4096, 4096), 1 << 19)
WIDE_CPU = replace(CPU, vector_width=16)
GPU = Target("gpu", 4, 1, 256, (256, 256, 256), 1 << 15)

# A bias, a residual and a leaky rectifier: it shows any slip in `row` or `column`.
EPILOGUE = """
float epilogue1(float value, long row, int column EPILOGUE_PARAMETERS) {
    value += bias[column] + residual[row];
    return value > 0 ? value : 0.1f * value;
}
float8 epilogue8(float8 value, long row, int column EPILOGUE_PARAMETERS) {
    global const float *b = bias + column;
    value += (float8)(b[0], b[1], b[2], b[3], b[4], b[5], b[6], b[7]) + residual[row];
    return value > 0 ? value : 0.1f * value;
}
float16 epilogue16(float16 value, long row, int column EPILOGUE_PARAMETERS) {
    return (float16)(epilogue8(value.lo, row, column EPILOGUE_ARGUMENTS),
                     epilogue8(value.hi, row, column + 8 EPILOGUE_ARGUMENTS));
}
"""


def problem(batch, channels, filters, size, window, stride=1, padding=0, dilation=1, groups=1, fixed=False, after=None):
    size, window, stride, padding, dilation, after = (
        each if isinstance(each, tuple) else (each, each)
        for each in (size, window, stride, padding, dilation, padding if after is None else after)
    )
    axes = zip(size, window, stride, padding, after, dilation, strict=True)
    output = tuple((n + before + end - gap * (k - 1) - 1) // step + 1 for n, k, step, before, end, gap in axes)
    return ConvolutionProblem(batch, channels, filters, size, output, window, stride, padding, dilation, groups, fixed)


class Bound:
    """A routine with its arrays. Each lies between NaNs, which a stray read spreads and a stray write replaces.

    Kernels with work-groups run on OpenCL, and the others natively.
    """

    def __init__(self, routine: Routine, arrays: dict, device=None):
        arrays = arrays | {name: np.full(size, np.nan, np.float32) for name, size in routine.scratch.items()}
        self.shapes = {name: array.shape for name, array in arrays.items()}
        grouped = any("CPU_KERNEL" not in each.source for each in routine.launches)
        self.runtime = runtime_on(device or ("opencl" if grouped else "cpu"))
        self.runtime.write({name: np.pad(each.ravel(), GUARD, constant_values=np.nan) for name, each in arrays.items()})
        kernels, launches = {}, []
        for each in routine.launches:
            digest, refs = key_of(each.source)[:24], [BufferRef("state", name, 4 * GUARD) for name in each.arrays]
            kernels[digest] = Kernel(each.source, len(refs), len(each.numbers))
            launches.append(KernelLaunch(digest, refs, each.numbers, each.grid, each.group, "", (), "forward", 50, ""))
        self.program = self.runtime.load(Executable(kernels, [], launches, [], {}, (), [], 0, b""))

    def run(self):
        self.runtime.run(self.program, {})

    def read(self, name):
        whole = self.runtime.read([name])[name]
        before, inside, after = np.split(whole, [GUARD, whole.size - GUARD])
        assert np.isnan(before).all() and np.isnan(after).all(), f"a write outside {name}"
        return inside.reshape(self.shapes[name])


@dataclass
class Case:
    routine: Routine
    arrays: dict
    result: str
    expected: np.ndarray

    def check(self, tolerance=1e-4, device=None):
        result = np.full(self.expected.shape, np.nan, np.float32)
        bound = Bound(self.routine, self.arrays | {self.result: result}, device)
        bound.run()
        for name in self.routine.scratch:
            bound.read(name)
        found = bound.read(self.result)
        np.testing.assert_allclose(found, self.expected, rtol=0, atol=tolerance * np.nanmax(np.abs(self.expected)))
        return found


def _random(*shapes):
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape, np.float32) for shape in shapes]


def _finished(values, fused, pool=False):
    """The epilogue, its operands and what it makes of `values`. Three columns of each row must stay NaN."""
    if not fused:
        return Epilogue(), {}, values
    bias, residual = _random(values.shape[-1], (*values.shape[:-1], 1))
    values = values + bias + residual
    values = np.where(values > 0, values, 0.1 * values)
    if pool:
        batch, height, width, channels = values.shape
        values = values.reshape(batch, height // 2, 2, width // 2, 2, channels).max((2, 4))
    values = np.concatenate([values, np.full((*values.shape[:-1], 3), np.nan)], axis=-1)
    return (
        Epilogue(EPILOGUE, ("bias", "residual"), values.shape[-1], pool),
        {"bias": bias, "residual": residual},
        values,
    )


def convolution_case(p: ConvolutionProblem, result: str, target: Target, fused=False, pool=False) -> Case:
    import torch

    shapes = (
        (p.batch, *p.size, p.channels),
        (p.filters, p.channels // p.groups, *p.window),
        (p.batch, *p.output, p.filters),
    )
    x, w, dy = _random(*shapes)
    leaves = [torch.tensor(each, requires_grad=True) for each in (x, w)]
    after = [p.output[i] * p.stride[i] + p.window[i] * p.dilation[i] for i in (0, 1)]
    padded = torch.nn.functional.pad(leaves[0].permute(0, 3, 1, 2), (p.padding[1], after[1], p.padding[0], after[0]))
    reach = [(p.output[i] - 1) * p.stride[i] + (p.window[i] - 1) * p.dilation[i] + 1 for i in (0, 1)]
    y = torch.conv2d(padded[..., : reach[0], : reach[1]], leaves[1], None, p.stride, 0, p.dilation, p.groups)
    y = y.permute(0, 2, 3, 1)
    if result == "y":
        epilogue, operands, expected = _finished(y.detach().numpy(), fused, pool)
        return Case(routines.convolution(p, epilogue, target), {"x": x, "w": w, **operands}, "y", expected)
    [gradient] = torch.autograd.grad(y, leaves[result == "dw"], torch.tensor(dy))
    if result == "dw":
        return Case(routines.convolution_weight_gradient(p, target), {"x": x, "dy": dy}, "dw", gradient.numpy())
    epilogue, operands, expected = _finished(gradient.numpy(), fused)
    return Case(
        routines.convolution_input_gradient(p, epilogue, target), {"dy": dy, "w": w, **operands}, "dx", expected
    )


def product_case(batch, rows, columns, depth, flip_a, flip_b, target, fused=False, fixed=False, shared_b=False) -> Case:
    a, b = _random(
        (batch, depth, rows) if flip_a else (batch, rows, depth),
        (1 if shared_b else batch, *((columns, depth) if flip_b else (depth, columns))),
    )
    left, right = a.mT if flip_a else a, b.mT if flip_b else b
    right = np.broadcast_to(right, (batch, depth, columns))
    strides = [tuple(step // 4 for step in each.strides) for each in (left, right)]
    epilogue, operands, expected = _finished(left @ right, fused)
    routine = routines.matmul(MatMulProblem(batch, rows, columns, depth, *strides, fixed), epilogue, target)
    return Case(routine, {"a": a, "b": b, **operands}, "c", expected)
