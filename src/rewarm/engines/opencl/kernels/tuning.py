"""The settings worth timing for a problem. The winner goes in `Target.tiles` under the problem's key."""

from dataclasses import replace

from rewarm.engines.opencl.kernels import routines
from rewarm.engines.opencl.kernels.contract import (
    ConvolutionProblem,
    Epilogue,
    ProductProblem,
    Routine,
    Settings,
    Target,
)
from rewarm.engines.opencl.kernels.routines import Kind

_GPU: tuple[Settings, ...] = (
    *({"threads": threads, "each": each} for threads in (64, 256) for each in (2, 4, 8)),
    {"step": 8},
    {"step": 32},
)
_CPU: tuple[Settings, ...] = (
    *({"vectors": vectors} for vectors in (2, 3)),
    *({"tiles": tiles} for tiles in (1, 3, 12)),
    *({"staged": staged} for staged in (0, 1)),
    *({"span": span} for span in (4, 6)),
    *({"patch": patch} for patch in (96, 512)),
    {"block": 32},
    {"held": 16},
    {"held": 48},
    {"winograd": 0},
)


def _routine(kind: Kind, problem: ConvolutionProblem | ProductProblem, target: Target) -> Routine:
    if isinstance(problem, ProductProblem):
        return routines.product(problem, Epilogue(), target)
    if kind == "weight_gradient":
        return routines.convolution_weight_gradient(problem, target)
    build = routines.convolution if kind == "forward" else routines.convolution_input_gradient
    return build(problem, Epilogue(), target)


def candidates(kind: Kind, problem: ConvolutionProblem | ProductProblem, target: Target) -> tuple[str, list[Settings]]:
    """The problem's key, and settings that each give different kernels. The first, `{}`, is the default."""
    key = routines.key_of(kind, problem, target)
    distinct: dict[object, Settings] = {}
    for settings in ({}, *(_GPU if target.family == "gpu" else _CPU)):
        distinct.setdefault(_routine(kind, problem, replace(target, tiles={key: settings})).launches, settings)
    return key, list(distinct.values())
