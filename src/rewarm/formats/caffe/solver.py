"""A solver's update rule and schedule."""

import itertools
import math
import os
from pathlib import Path

from rewarm.errors import ModelError
from rewarm.formats.caffe.message import Message
from rewarm.model import optimizers, schedules


def _refusal(solver: Message, cause: str) -> ModelError:
    return ModelError(f"{solver.place}: {cause}")


def update_of(solver: Message) -> optimizers.Update:
    name = solver.type if "type" in solver else solver.solver_type
    known = {
        "SGD": optimizers.Momentum(),
        "Nesterov": optimizers.Nesterov(),
        "AdaGrad": optimizers.AdaGrad(solver.delta),
        "RMSProp": optimizers.RMSProp(solver.rms_decay, solver.delta),
        "AdaDelta": optimizers.AdaDelta(solver.delta),
        "Adam": optimizers.Adam(solver.momentum2, solver.delta),
    }
    rule = next((rule for spelling, rule in known.items() if spelling.upper() == name.upper()), None)
    if rule is None:
        raise _refusal(solver, f"there is no solver of type {name!r}. Use one of {', '.join(known)}.")
    if isinstance(rule, optimizers.AdaGrad | optimizers.RMSProp) and solver.momentum:
        raise _refusal(solver, f"{name} takes no momentum. Remove that line.")
    if isinstance(rule, optimizers.Adam) and not (0 <= solver.momentum < 1 and 0 <= solver.momentum2 < 1):
        raise _refusal(solver, "Adam's momentum and momentum2 must lie in [0, 1). Try 0.9 and 0.999.")
    if solver.regularization_type not in ("L1", "L2"):
        raise _refusal(solver, f"there is no regularization_type {solver.regularization_type!r}. Use L1 or L2.")
    for field in ("larc", "local_lr_auto"):
        if solver.stated(field):
            raise _refusal(solver, f"rewarm does not scale the rate by layer, as {field} asks. Remove that line.")
    if not solver.iter_size:
        raise _refusal(solver, "iter_size must be at least 1.")
    # Caffe clips the sum of a step's gradients, before it divides that by iter_size.
    clip = solver.clip_gradients / solver.iter_size if solver.clip_gradients >= 0 else None
    return optimizers.Update(rule, solver.weight_decay, "l1" if solver.regularization_type == "L1" else "l2", clip)


def milestones(solver: Message) -> tuple[int, ...]:
    """Caffe passes at most one stepvalue in an iteration, and takes them in the order written."""
    steps = (max(step, 0) for step in solver.stepvalue)
    return tuple(itertools.accumulate(steps, lambda before, step: max(step, before + 1)))


def schedule_of(solver: Message) -> schedules.Schedule:
    """Intel's warm-up is linear, and NVCaffe's ramp-up a parabola."""
    schedule = _policy(solver)
    if solver.warmup_iter:
        schedule = schedules.WarmUp(solver.base_lr, solver.warmup_iter, 1, schedule, solver.warmup_start_lr)
    if solver.rampup_interval:
        schedule = schedules.WarmUp(solver.base_lr, solver.rampup_interval, 2, schedule, solver.rampup_lr)
    return schedules.AtLeast(schedule, solver.min_lr) if solver.min_lr else schedule


def momentum_of(solver: Message) -> schedules.Schedule:
    if solver.momentum_policy == "poly":
        last = schedules.Fixed(solver.max_momentum)
        return schedules.WarmUp(solver.max_momentum, solver.max_iter, solver.momentum_power, last, solver.momentum)
    if solver.momentum_policy != "fixed":
        raise _refusal(solver, f"there is no momentum_policy {solver.momentum_policy!r}. Use fixed or poly.")
    if solver.warmup_iter and isinstance(update_of(solver).rule, optimizers.Momentum):
        return schedules.CorrectedMomentum(solver.momentum, schedule_of(solver), solver.warmup_iter)
    return schedules.Fixed(solver.momentum)


def _policy(solver: Message) -> schedules.Schedule:
    base, gamma, policy = solver.base_lr, solver.gamma, solver.lr_policy
    known = {
        "fixed": schedules.Fixed(base),
        "step": schedules.Staircase(base, gamma, solver.stepsize),
        "exp": schedules.Staircase(base, gamma),
        "inv": schedules.Inverse(base, gamma, solver.power),
        "multistep": schedules.Milestones(base, milestones(solver), (gamma,) * len(solver.stepvalue)),
        "poly": schedules.Polynomial(base, solver.max_iter, solver.power, solver.min_lr),
        "multifixed": schedules.Piecewise(
            tuple(last + 1 for last in solver.stageiter), tuple(map(schedules.Fixed, solver.stagelr))
        ),
        "sigmoid": schedules.Logistic(base, gamma, solver.stepsize),
    }
    if policy not in known:
        raise _refusal(solver, f"there is no lr_policy {policy!r}. Use one of {', '.join(known)}.")
    if policy == "multifixed" and not 0 < len(solver.stagelr) == len(solver.stageiter):
        raise _refusal(solver, "the multifixed policy needs one stagelr for each stageiter.")
    if policy == "step" and solver.stepsize <= 0:
        raise _refusal(solver, "the step policy needs a positive stepsize.")
    if not all(map(math.isfinite, (base, gamma, solver.power))) or (gamma < 0 and policy == "inv"):
        raise _refusal(solver, "base_lr, gamma and power must be finite, and gamma not negative. Correct them.")
    return known[policy]


def snapshot_prefix(solver: Message, path: Path) -> Path:
    """Return what Caffe's snapshot names start with. With no prefix, or a folder, the solver lends its name."""
    prefix = solver.snapshot_prefix.replace("\\", "/")
    if not prefix:
        return path.with_suffix("")
    return Path(prefix, path.stem) if prefix.endswith("/") or os.path.isdir(prefix) else Path(prefix)  # noqa: PTH112


def snapshot_files(solver: Message, prefix: Path, iteration: int) -> tuple[Path, Path]:
    """Return the names of the weights and of the solver state."""
    suffix = ".h5" if solver.snapshot_format == "HDF5" else ""
    return Path(f"{prefix}_iter_{iteration}.caffemodel{suffix}"), Path(f"{prefix}_iter_{iteration}.solverstate{suffix}")
