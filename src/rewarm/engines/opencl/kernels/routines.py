"""Chooses the kernels that serve a problem."""

from rewarm.engines.opencl.kernels import cpu_direct
from rewarm.engines.opencl.kernels.contract import ConvolutionProblem, Epilogue, ProductProblem, Routine, Target
from rewarm.engines.opencl.kernels.geometry import Walk


def can_pool(problem: ConvolutionProblem, target: Target) -> bool:
    """Whether `convolution` takes an epilogue with `pool`."""
    return target.family == "cpu" and problem.groups == 1 and not any(size % 2 for size in problem.output)


def convolution(problem: ConvolutionProblem, epilogue: Epilogue, target: Target) -> Routine:
    return cpu_direct.convolution(Walk(problem), epilogue, target, {})


def convolution_input_gradient(problem: ConvolutionProblem, epilogue: Epilogue, target: Target) -> Routine:
    return cpu_direct.convolution(Walk(problem, backward=True), epilogue, target, {})


def convolution_weight_gradient(problem: ConvolutionProblem, target: Target) -> Routine:
    return cpu_direct.weight_gradient(problem, target, {})


def product(problem: ProductProblem, epilogue: Epilogue, target: Target) -> Routine:
    return cpu_direct.product(problem, epilogue, target, {})
