"""The settings worth timing for a problem. The winner goes in `Target.tiles` under the problem's key."""

from dataclasses import replace

from rewarm.compiler.kernels.contract import Epilogue
from rewarm.compiler.kernels.routines import Kind, Problem, key_of, routine_of
from rewarm.compiler.target import Settings, Target

_GPU: tuple[Settings, ...] = (
    *({"threads": threads, "each": each} for threads in (64, 256) for each in (2, 4, 8)),
    {"step": 8},
    {"step": 32},
    {"split": 0},
    {"winograd": 0},
)
_CPU: tuple[Settings, ...] = (
    *({"vectors": vectors} for vectors in (2, 3, 4)),
    {"rows": 4},
    *({"tiles": tiles} for tiles in (1, 3, 12)),
    *({"staged": staged} for staged in (0, 1)),
    *({"span": span} for span in (4, 6)),
    *({"patch": patch} for patch in (96, 512)),
    {"block": 32},
    {"held": 16},
    {"held": 48},
    {"winograd": 0},
)


def candidates(kind: Kind, problem: Problem, target: Target) -> tuple[str, list[Settings]]:
    """The problem's key, and settings that each give different kernels. The first, `{}`, is the default."""
    key = key_of(kind, problem, target)
    distinct: dict[object, Settings] = {}
    for settings in ({}, *(_GPU if target.family == "gpu" else _CPU)):
        routine = routine_of(kind, problem, Epilogue(), replace(target, tiles={key: settings}))
        distinct.setdefault(routine.launches, settings)
    return key, list(distinct.values())
