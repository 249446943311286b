"""The planner's convolutions and products as launches of the hand-tuned routines."""

import math
from collections.abc import Sequence
from dataclasses import replace

from rewarm.compiler.codegen.generated import epilogue_of
from rewarm.compiler.dtypes import FLOAT32, is_float
from rewarm.compiler.ir.arrays import Array, View
from rewarm.compiler.ir.nodes import Convolution, Geometry, MatMul
from rewarm.compiler.ir.steps import RoutineCall
from rewarm.compiler.kernels.contract import ConvolutionProblem, Launch, MatMulProblem
from rewarm.compiler.kernels.routines import Kind, Problem, key_of, routine_of
from rewarm.compiler.target import Target

_FLOPS_PER_MICROSECOND = 50_000
_MIN_TERMS = 24  # with fewer, memory sets the pace
_KINDS: dict[str, Kind] = {"y": "forward", "dx": "input_gradient", "dw": "weight_gradient"}
_NAMES = {
    "forward": ("x", "w", "y"),
    "input_gradient": ("dy", "w", "dx"),
    "weight_gradient": ("x", "dy", "dw"),
    "matmul": ("a", "b", "c"),
}


def convolution_problem(geometry: Geometry, fixed_weights: bool) -> ConvolutionProblem:
    x, w, y = geometry.x, geometry.w, geometry.y
    extents = (x[2], x[3]), (y[2], y[3]), (w[2], w[3])
    settings = geometry.stride, geometry.padding, geometry.dilation
    return ConvolutionProblem(x[0], x[1], y[1], *extents, *settings, geometry.groups, fixed_weights)


def problem_of(node: Convolution | MatMul, fixed_weights: bool, operands: Sequence[View] = ()) -> tuple[Kind, Problem]:
    """Without `operands`, a matmul's strides are left at zero."""
    if isinstance(node, Convolution):
        problem = convolution_problem(node.geometry, fixed_weights and node.result != "dw")
        return _KINDS[node.result], replace(problem, dot=node.dot)
    batch, rows, columns = (1, *node.shape)[-3:]
    a, b = [(0, *view.strides)[-3:] for view in operands] or [(0, 0, 0)] * 2
    strides = (a[0], a[1], a[2]), (b[0], b[1], b[2])
    return "matmul", MatMulProblem(batch, rows, columns, node.depth, *strides, fixed_weights, node.dot)


def _flops(problem: Problem) -> int:
    if isinstance(problem, MatMulProblem):
        return 2 * problem.batch * problem.rows * problem.columns * problem.depth
    per_result = max(problem.channels // problem.groups * math.prod(problem.window), _MIN_TERMS)
    return 2 * problem.batch * math.prod(problem.output) * problem.filters * per_result


def launches_of(call: RoutineCall, target: Target) -> list[Launch[View]]:
    epilogue, operands = epilogue_of(call, target)
    kind, problem = problem_of(call.routine, call.fixed_weights, call.operands)
    routine = routine_of(kind, problem, epilogue, target)
    label = routine.label + ("" if problem.dot == FLOAT32 else " bfloat16" if is_float(problem.dot.b) else " int8")
    views = zip(_NAMES[kind], (*call.operands, call.result), strict=True)
    places = {name: View(view.array.home, offset=view.offset) for name, view in views}
    places |= {name: View(array) for name, array in operands.items()}
    places |= {name: View(Array(size)) for name, size in routine.scratch.items()}
    return [
        Launch(
            launch.source,
            tuple(places[name] for name in launch.arrays),
            tuple(places[name] for name in launch.writes),
            launch.grid,
            launch.group,
            launch.numbers,
            label,
            call.layers,
            call.phase,
            _flops(problem) / _FLOPS_PER_MICROSECOND / len(routine.launches),
            key_of(kind, problem, target),
        )
        for launch in routine.launches
    ]
