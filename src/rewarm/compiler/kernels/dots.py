"""Which problems are multiplied in a narrow type, and in which."""

import math
from dataclasses import replace

from rewarm.compiler.dtypes import FLOAT32, DotProduct
from rewarm.compiler.kernels.contract import MatMulProblem
from rewarm.compiler.kernels.cpu import depthwise, winograd
from rewarm.compiler.kernels.cpu.tiles import CORE_CACHE
from rewarm.compiler.kernels.geometry import Walk, blocks
from rewarm.compiler.kernels.routines import Kind, Problem
from rewarm.compiler.target import Target

_BFLOAT16 = DotProduct("bfloat16", "bfloat16")
_MAX_INTEGER_DEPTH = 2**31 // (255 * 128)  # longer sums could overflow
# Against float32, less a tenth for what is not multiplying. Sums of int16 products take a second instruction.
_SPEEDS = {"int16": 1.4, "bfloat16": 1.8, "uint8": 3.6, "int8": 3.6}
_WORTH_CONVERTING = 1.15
_MIN_BFLOAT16_DEPTH = 16
_FEW_ROWS = 6  # up to here, reading the weights takes longer than multiplying by them
_ROWS_TO_REPAY_PACKING = 64


def for_integers(kind: Kind, problem: Problem, target: Target) -> DotProduct:
    """Both factors hold 8-bit integers. Floats serve where nothing is faster."""
    dot = target.integer_dot
    if dot is None or kind == "weight_gradient":
        return FLOAT32
    if isinstance(problem, MatMulProblem):
        if problem.batch > 1 or problem.depth > _MAX_INTEGER_DEPTH:
            return FLOAT32
        return dot._replace(b="int8") if _waits_for_weights(problem) else dot
    walk = Walk(problem, backward=kind == "input_gradient")
    fits = walk.depth * math.prod(problem.window) <= _MAX_INTEGER_DEPTH
    return dot if fits and _is_faster(walk, dot, target) else FLOAT32


def for_mixed(kind: Kind, problem: Problem, target: Target) -> DotProduct:
    """Both factors may be rounded to bfloat16."""
    if target.family != "cpu":
        return FLOAT32
    if isinstance(problem, MatMulProblem):
        if _waits_for_weights(problem):
            return DotProduct("float32", "bfloat16")
        pays = problem.rows >= (_FEW_ROWS if problem.fixed_weights else _ROWS_TO_REPAY_PACKING)
        return _BFLOAT16 if target.multiplies_bfloat16 and pays and problem.depth >= _MIN_BFLOAT16_DEPTH else FLOAT32
    walk = Walk(problem, backward=kind == "input_gradient")
    pays = walk.depth >= _MIN_BFLOAT16_DEPTH and _is_faster(walk, _BFLOAT16, target)
    return _BFLOAT16 if target.multiplies_bfloat16 and pays else FLOAT32


def _waits_for_weights(problem: MatMulProblem) -> bool:
    large = problem.depth * problem.columns > 2 * CORE_CACHE
    return problem.fixed_weights and large and problem.rows <= _FEW_ROWS


def _is_faster(walk: Walk, dot: DotProduct, target: Target) -> bool:
    if depthwise.suits(walk.problem) or (walk.problem.groups > 1 and walk.depth % dot.pack):
        return False
    speed = _SPEEDS[dot.a] * walk.depth / (blocks(walk.depth, dot.pack) * dot.pack)
    if (groups := walk.problem.groups) <= winograd.MAX_GROUPS:
        channels, filters = walk.problem.channels // groups, walk.problem.filters // groups
        walk = replace(walk, problem=replace(walk.problem, channels=channels, filters=filters, groups=1))
    return speed > _WORTH_CONVERTING and not (target.winograd and winograd.suits(walk, against=speed))
