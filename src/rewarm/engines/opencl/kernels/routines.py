"""Chooses the kernels that serve a problem."""

import hashlib
from types import ModuleType
from typing import Literal

from rewarm.engines.opencl.kernels import cpu_depthwise, cpu_direct, cpu_winograd, gpu
from rewarm.engines.opencl.kernels.contract import (
    ConvolutionProblem,
    Epilogue,
    ProductProblem,
    Routine,
    Settings,
    Target,
)
from rewarm.engines.opencl.kernels.geometry import Walk

Kind = Literal["forward", "input_gradient", "weight_gradient", "product"]
Problem = ConvolutionProblem | ProductProblem


def key_of(kind: Kind, problem: Problem, target: Target) -> str:
    """What `Target.tiles` files a problem's settings under."""
    return f"{target.family}-{kind}-{hashlib.sha256(repr(problem).encode()).hexdigest()[:16]}"


def _settings(kind: Kind, problem: Problem, target: Target) -> Settings:
    return target.tiles.get(key_of(kind, problem, target), {})


def _family(walk: Walk, target: Target, settings: Settings) -> ModuleType:
    if target.family == "gpu":
        return gpu
    if cpu_depthwise.suits(walk.problem):
        return cpu_depthwise
    if target.winograd and settings.get("winograd", True) and cpu_winograd.suits(walk):
        return cpu_winograd
    return cpu_direct


def can_pool(problem: ConvolutionProblem, target: Target) -> bool:
    """Whether `convolution` takes an epilogue with `pool`."""
    return target.family == "cpu" and problem.groups == 1 and not any(size % 2 for size in problem.output)


def convolution(problem: ConvolutionProblem, epilogue: Epilogue, target: Target) -> Routine:
    walk, settings = Walk(problem), _settings("forward", problem, target)
    return _family(walk, target, settings).convolution(walk, epilogue, target, settings)


def convolution_input_gradient(problem: ConvolutionProblem, epilogue: Epilogue, target: Target) -> Routine:
    walk, settings = Walk(problem, backward=True), _settings("input_gradient", problem, target)
    return _family(walk, target, settings).convolution(walk, epilogue, target, settings)


def convolution_weight_gradient(problem: ConvolutionProblem, target: Target) -> Routine:
    settings = _settings("weight_gradient", problem, target)
    return _family(Walk(problem), target, settings).weight_gradient(problem, target, settings)


def product(problem: ProductProblem, epilogue: Epilogue, target: Target) -> Routine:
    family = gpu if target.family == "gpu" else cpu_direct
    return family.product(problem, epilogue, target, _settings("product", problem, target))


def routine_of(kind: Kind, problem: Problem, epilogue: Epilogue, target: Target) -> Routine:
    if isinstance(problem, ProductProblem):
        return product(problem, epilogue, target)
    if kind == "weight_gradient":
        return convolution_weight_gradient(problem, target)
    make = convolution if kind == "forward" else convolution_input_gradient
    return make(problem, epilogue, target)
