"""Chooses the kernels that serve a problem."""

import hashlib
from types import ModuleType
from typing import Literal

from rewarm.compiler.dtypes import FLOAT32
from rewarm.compiler.kernels.contract import ConvolutionProblem, Epilogue, MatMulProblem, Routine
from rewarm.compiler.kernels.cpu import depthwise, direct, winograd
from rewarm.compiler.kernels.geometry import Walk
from rewarm.compiler.kernels.gpu import tiled
from rewarm.compiler.target import Settings, Target

Kind = Literal["forward", "input_gradient", "weight_gradient", "matmul"]
Problem = ConvolutionProblem | MatMulProblem


def key_of(kind: Kind, problem: Problem, target: Target) -> str:
    """What `Target.tiles` files a problem's settings under."""
    return f"{target.family}-{kind}-{hashlib.sha256(repr(problem).encode()).hexdigest()[:16]}"


def _settings(kind: Kind, problem: Problem, target: Target) -> Settings:
    # Registers of four floats hold only eight of the kernels' vectors.
    usual = {"rows": 3, "vectors": 2} if target.family == "cpu" and target.vector_width == 4 else {}
    return {**usual, **target.tiles.get(key_of(kind, problem, target), {})}


def _family(walk: Walk, target: Target, settings: Settings) -> ModuleType:
    if target.family == "gpu":
        return tiled
    if walk.problem.dot != FLOAT32:
        return direct
    if depthwise.suits(walk.problem):
        return depthwise
    if target.winograd and settings.get("winograd", True) and winograd.suits(walk):
        return winograd
    return direct


def uses_winograd(kind: Kind, problem: Problem, target: Target, against: float = 1.0) -> bool:
    """Whether Winograd serves it, and would also against a direct routine so many times as fast."""
    if isinstance(problem, MatMulProblem):
        return False
    walk = Walk(problem, backward=kind == "input_gradient")
    return _family(walk, target, {}) is winograd and winograd.suits(walk, against)


def can_pool(problem: ConvolutionProblem, target: Target) -> bool:
    """Whether `convolution` takes an epilogue with `pool`."""
    odd_tiles = problem.window == (4, 4) and uses_winograd("forward", problem, target)
    even = not odd_tiles and not any(size % 2 for size in problem.output)
    return target.family == "cpu" and problem.groups == 1 and even


def convolution(problem: ConvolutionProblem, epilogue: Epilogue, target: Target) -> Routine:
    walk, settings = Walk(problem), _settings("forward", problem, target)
    return _family(walk, target, settings).convolution(walk, epilogue, target, settings)


def convolution_input_gradient(problem: ConvolutionProblem, epilogue: Epilogue, target: Target) -> Routine:
    walk, settings = Walk(problem, backward=True), _settings("input_gradient", problem, target)
    return _family(walk, target, settings).convolution(walk, epilogue, target, settings)


def convolution_weight_gradient(problem: ConvolutionProblem, target: Target) -> Routine:
    settings = _settings("weight_gradient", problem, target)
    return _family(Walk(problem), target, settings).weight_gradient(problem, target, settings)


def matmul(problem: MatMulProblem, epilogue: Epilogue, target: Target) -> Routine:
    family = tiled if target.family == "gpu" else direct
    return family.matmul(problem, epilogue, target, _settings("matmul", problem, target))


def routine_of(kind: Kind, problem: Problem, epilogue: Epilogue, target: Target) -> Routine:
    if isinstance(problem, MatMulProblem):
        return matmul(problem, epilogue, target)
    if kind == "weight_gradient":
        return convolution_weight_gradient(problem, target)
    make = convolution if kind == "forward" else convolution_input_gradient
    return make(problem, epilogue, target)
