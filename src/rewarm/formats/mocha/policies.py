"""Mocha's solver methods and its policies for the rate and the momentum."""

import itertools
from dataclasses import dataclass
from typing import Any

from rewarm import limits
from rewarm.formats.mocha.fields import Fields
from rewarm.formats.mocha.julia.values import Made
from rewarm.model import optimizers
from rewarm.model.recipe import NO_MOMENTUM
from rewarm.model.schedules import Fixed, Inverse, Piecewise, Ramp, Schedule, Shifted, Staircase

_MOMENTUM_DEFAULTS = {"lr_policy": Made("LRPolicy.Fixed", "", (0.01,)), "mom_policy": Made("MomPolicy.Fixed", "", (0,))}
METHOD_DEFAULTS: dict[str, dict[str, Any]] = {
    "SGD": _MOMENTUM_DEFAULTS,
    "Nesterov": _MOMENTUM_DEFAULTS,
    "Adam": {
        "lr_policy": Made("LRPolicy.Inv", "", (0.003, 0.0001, 0.5)),
        "beta1": 0.9,
        "beta2": 0.999,
        "epsilon": 1e-8,
    },
    "Adagrad": {"gamma": 1.0, "epsilon": 1e-8},
    "Adadelta": {"rho": 0.95, "eps": 1e-6},
}
RATE_POLICIES: dict[str, dict[str, Any]] = {
    "LRPolicy.Fixed": {"base": None},
    "LRPolicy.Step": dict.fromkeys(("base", "gamma", "stepsize")),
    "LRPolicy.Exp": dict.fromkeys(("base", "gamma")),
    "LRPolicy.Inv": dict.fromkeys(("base", "gamma", "power")),
    "LRPolicy.DecayOnValidation": {"base": None, "key": None, "gamma": 0.5, "min_lr": 1e-8, "higher_better": True},
    "LRPolicy.Staged": {},
}
_MOMENTUM_POLICIES: dict[str, dict[str, Any]] = {
    "MomPolicy.Fixed": {"base": None},
    "MomPolicy.Step": dict.fromkeys(("base", "gamma", "stepsize", "max_mom")),
    "MomPolicy.Linear": dict.fromkeys(("base", "gamma", "stepsize", "max_mom")),
    "MomPolicy.Staged": {},
}


@dataclass(frozen=True)
class Method:
    """Only with `layer_rates` do fields such as bias_lr count."""

    rule: optimizers.Optimizer
    rate: Schedule
    momentum: Schedule = NO_MOMENTUM
    layer_rates: bool = False


def method_of(settings: Fields) -> Method:
    """Mocha counts updates from 1, yet gives each one the momentum of the update before."""
    if settings.kind == "Adagrad":
        return Method(optimizers.AdaGradNorm(settings.number("epsilon", 0)), Fixed(settings.number("gamma")))
    if settings.kind == "Adadelta":
        return Method(optimizers.AdaDelta(settings.number("eps", 0)), Fixed(1.0), Fixed(settings.number("rho", 0, 1)))
    rate = Shifted(_schedule(settings, "lr_policy", settings.values["lr_policy"], RATE_POLICIES))
    if settings.kind == "Adam":
        first, second = (settings.number(name, 0, 1 - 1e-9) for name in ("beta1", "beta2"))
        return Method(optimizers.Adam(second, settings.number("epsilon", 0)), rate, Fixed(first))
    if "momentum" in settings.values:  # older than the policies
        momentum: Schedule = Fixed(settings.number("momentum"))
    else:
        momentum = _schedule(settings, "mom_policy", settings.values["mom_policy"], _MOMENTUM_POLICIES)
    return Method(
        optimizers.Momentum() if settings.kind == "SGD" else optimizers.Nesterov(), rate, momentum, layer_rates=True
    )


def _schedule(settings: Fields, name: str, made: Any, signatures: dict[str, dict[str, Any]]) -> Schedule:
    if isinstance(made, Made) and made.kind in signatures and made.kind.endswith("Staged"):
        return _staged(settings, name, made, signatures)
    policy = settings.constructed(name, made, signatures)
    kind, base = policy.kind.partition(".")[2], policy.number("base")
    if kind in ("Fixed", "DecayOnValidation"):
        return Fixed(base)
    gamma = policy.number("gamma", least=0)
    if kind == "Inv":
        return Inverse(base, gamma, policy.number("power", 0))
    every = 1 if kind == "Exp" else policy.whole("stepsize")
    if "max_mom" not in policy.values:
        return Staircase(base, gamma, every)
    high = policy.number("max_mom")
    return Ramp(base, gamma, every, high) if kind == "Linear" else Staircase(base, gamma, every, high=high)


def _staged(settings: Fields, name: str, made: Made, signatures: dict[str, dict[str, Any]]) -> Schedule:
    limits.require_within(len(made.arguments), limits.LAYERS, f"{made.place}: the number of stages")
    plain = {kind: signature for kind, signature in signatures.items() if kind != made.kind}
    lengths, pieces = [], []
    for stage in made.arguments or (None,):
        if not isinstance(stage, tuple) or len(stage) != 2:
            raise settings.wrong(f"each stage of {name}", stage, "a pair of a length and a policy")
        lengths.append(Fields({"length": stage[0]}, made.place, made.kind).whole("length", least=0))
        pieces.append(_schedule(settings, name, stage[1], plain))
    return Piecewise(tuple(itertools.accumulate(lengths)), tuple(pieces))
