"""Each call of `solve` as a stage of a recipe."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rewarm.formats.mocha.fields import Fields
from rewarm.formats.mocha.graphs import scoring_graph
from rewarm.formats.mocha.inputs import Inputs
from rewarm.formats.mocha.julia.values import Made
from rewarm.formats.mocha.network import SharedParameters
from rewarm.formats.mocha.policies import METHOD_DEFAULTS, RATE_POLICIES, Method, method_of
from rewarm.formats.mocha.script import MochaNet, Solver, Solving
from rewarm.formats.mocha.topology import MochaLayer, frozen_among
from rewarm.model.graph import Graph
from rewarm.model.optimizers import Update
from rewarm.model.recipe import Goal, Stage, Test

SOLVER_SETTINGS = (
    "method",
    "max_iter",
    "regu_coef",
    *dict.fromkeys(name for each in METHOD_DEFAULTS.values() for name in each),
)
ENDLESS = 2**31 - 1

_DEFAULTS = {"max_iter": math.inf, "regu_coef": 0.0005, "load_from": ""}


def settings_of(solver: Solver, overrides: Mapping[str, Any]) -> Fields:
    """Return the solver's parameters, with the method's name as their `kind`."""
    context = Fields({}, solver.place, "the solver")
    method = context.constructed(
        "its method", overrides.get("method", solver.method), {kind: {} for kind in METHOD_DEFAULTS}
    )
    if not isinstance(solver.settings, dict):
        raise context.wrong("its parameters", solver.settings, "made by make_solver_parameters")
    values = {**_DEFAULTS, **METHOD_DEFAULTS[method.kind], **solver.settings, **overrides}
    return Fields(values, solver.place, "the solver", method.kind)


def coffee_of(solver: Solver, kind: str) -> list[tuple[Made, Made]]:
    """Return each coffee of this kind, with the break that serves it."""
    pairs = ((each.arguments[0], each) for each in solver.breaks)
    return [(coffee, each) for coffee, each in pairs if isinstance(coffee, Made) and coffee.kind == kind]


class Stages:
    """`notes` collects what the user should hear when training starts."""

    def __init__(self, shared: SharedParameters, inputs: Inputs, nets: Mapping[MochaNet, Sequence[MochaLayer]]) -> None:
        self.shared = shared
        self.inputs = inputs
        self.nets = nets
        self.notes: list[str] = []

    def stage(self, solving: Solving, settings: Fields) -> Stage:
        layers, method = self.nets[solving.net], method_of(settings)
        graph = self.trained_graph(layers, frozen_among(layers, solving.freezings), method)
        endless = settings.values["max_iter"] == math.inf
        if endless:
            self.notes.append("No max_iter is set, so training goes on until it is stopped or has made `steps` steps.")
        sources, validations = self.inputs.sources(layers, graph, "train"), self.validations(solving)
        tests = tuple(self.test(net) for net, _ in validations)
        return Stage(
            solving.net.name,
            graph,
            sources,
            graph.trainable(),
            Update(method.rule, settings.number("regu_coef", 0)),
            method.rate,
            ENDLESS if endless else settings.whole("max_iter", least=0),
            method.momentum,
            tests=tests,
            test_every=self.interval(layers, [each for _, each in validations]),
            test_at_start=any("every_n_iter" in each.fields for _, each in validations),
            report_every=self.interval(layers, [each for _, each in coffee_of(solving.solver, "TrainingSummary")]),
            snapshot_every=self.interval(layers, [each for _, each in coffee_of(solving.solver, "Snapshot")]),
            goal=self.goal(solving.solver, settings, tests),
        )

    def trained_graph(self, layers: Sequence[MochaLayer], frozen: set[MochaLayer], method: Method) -> Graph:
        graph = scoring_graph(self.shared, layers, "train")
        # Every layer that shares a parameter regularises it once more.
        users = Counter(self.shared.key(layer, role) for layer in layers if layer not in frozen for role in layer.roles)
        parameters = {
            key: replace(
                each, rate=(each.rate if method.layer_rates else 1.0) * (key in users), decay=each.decay * users[key]
            )
            for key, each in graph.parameters.items()
        }
        return replace(graph, parameters=parameters)

    def test(self, net: MochaNet) -> Test:
        graph = scoring_graph(self.shared, self.nets[net], "test")
        return Test(graph, self.inputs.sources(self.nets[net], graph, "test"))

    def validations(self, solving: Solving) -> list[tuple[MochaNet, Made]]:
        found = []
        for coffee, each in coffee_of(solving.solver, "ValidationPerformance"):
            net = next(iter(coffee.arguments), None)
            if not isinstance(net, MochaNet) or net not in self.nets:
                raise Fields({}, coffee.place, coffee.kind).wrong("its argument", net, "a net that can be followed")
            if self.has_data(net, solving.net):
                found.append((net, each))
            else:
                self.notes.append(
                    f"Net {net.name!r} ({net.place}) is not tested, since the arrays given are for training."
                )
        return found

    def has_data(self, net: MochaNet, trained: MochaNet) -> bool:
        """Arrays serve a validation net only if the script, too, tests on its training data."""
        request = self.inputs.request
        if request.data or request.purpose == "test":
            return True
        training = [_data_of(layer) for layer in self.nets[trained] if layer.is_data]
        supplied = (each for each in self.nets[net] if each.is_data and (request.arrays or each.kind == "MemoryData"))
        return all(any(_data_of(layer) is each for each in training) for layer in supplied)

    def interval(self, layers: Sequence[MochaLayer], breaks: Sequence[Made]) -> int:
        intervals = []
        for each in breaks:
            fields = Fields({"every_n_iter": 0, "every_n_epoch": 0, **each.fields}, each.place, "the coffee break")
            intervals.append(fields.whole("every_n_iter", 0) or fields.whole("every_n_epoch", 0) * self.epoch(layers))
        return min(filter(None, intervals), default=0)

    def epoch(self, layers: Sequence[MochaLayer]) -> int:
        for layer in (each for each in layers if each.is_data):
            for shape in self.inputs.whole_shapes(layer).values():
                return math.ceil(math.prod(shape[:1]) / layer.whole("batch_size"))
        return 0

    def goal(self, solver: Solver, settings: Fields, tests: Sequence[Test]) -> Goal | None:
        made = settings.values.get("lr_policy")
        if getattr(made, "kind", "") != "LRPolicy.DecayOnValidation" or solver.watched is None or not tests:
            return None
        policy = settings.choice("lr_policy", RATE_POLICIES)
        key, outputs = policy.text("key"), tests[0].graph.outputs
        # Mocha's statistics are the layer's name with a suffix such as "-accuracy".
        metric = max((name for name in outputs if f"{key}-".startswith(f"{name}-")), key=len, default=None)
        if metric is None:
            raise policy.refusal(f"the first validation net has no statistic {key!r}, only {', '.join(outputs)}")
        self.notes.append(
            f"The rate falls whenever {metric} gets worse. Mocha would also go back to its last snapshot; "
            "rewarm goes on, and keeps the best snapshot."
        )
        return Goal(metric, policy.flag("higher_better"), policy.number("gamma", 0))


def _data_of(layer: MochaLayer) -> object:
    data = layer.values.get("data")
    return data[0] if isinstance(data, list) and data else layer
