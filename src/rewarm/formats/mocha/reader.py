"""Put a script's nets, its solver runs and a parameter file together."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rewarm.data.samples.finding import holds_bytes
from rewarm.errors import FormatError, ModelError, RewarmError, warn
from rewarm.files import paths
from rewarm.formats.folders import foreign_snapshots
from rewarm.formats.mocha import graphs, weights
from rewarm.formats.mocha.fields import Fields
from rewarm.formats.mocha.inputs import Inputs, shape_from_weights, standard_shape
from rewarm.formats.mocha.julia.values import Made, Unknown
from rewarm.formats.mocha.network import SharedParameters, UnknownShapeError
from rewarm.formats.mocha.script import MochaNet, Script, Solver, Solving
from rewarm.formats.mocha.solving import SOLVER_SETTINGS, Stages, coffee_of, settings_of
from rewarm.formats.mocha.stored import LAYERS_DOCUMENT, ParameterFile, read_stored
from rewarm.formats.mocha.topology import MochaLayer, layers_of
from rewarm.formats.request import Request
from rewarm.model.graph import Graph
from rewarm.model.model import ModelData, Origin
from rewarm.model.optimizers import SGD, Update
from rewarm.model.recipe import Recipe, Stage
from rewarm.model.record import Shape
from rewarm.model.schedules import Fixed
from rewarm.model.tasks.base import ImageInput

FAMILY = "mocha"
SETTINGS = ("net", "input_shape", "data_scale", *SOLVER_SETTINGS)

_STEERING_CALLS = ("solve", "Net", "freeze!", "freeze_all!", "unfreeze!", "add_coffee_break")


class Reader:
    def __init__(self, request: Request, script: Script) -> None:
        self.request = request
        self.script = script
        self.training = request.trains
        self.notes: list[str] = []
        self.stored = read_stored(request.weights) if request.weights else None
        nets = self.followed_nets()
        self.net = self.chosen_net(nets)
        self.nets = {net: layers for net, layers in nets.items() if net.generation == self.net.generation}
        self.layers = [layer for layers in self.nets.values() for layer in layers]
        self.inputs = Inputs(request, [layer for layer in self.layers if layer.is_data])
        options = Fields({"data_scale": 1.0, **request.settings}, str(request.definition), "settings")
        self.shared = SharedParameters(
            request.definition, _owners(self.layers), self.inputs.sample_shape, options.number("data_scale")
        )
        if len(self.nets) < len(nets):
            self.notes.append("registry_reset divides the script into experiments. The setting `net` picks another.")

    def followed_nets(self) -> dict[MochaNet, list[MochaLayer]]:
        nets, errors = {}, []
        for net in self.script.all_nets():
            try:
                nets[net] = layers_of(net)
            except FormatError as error:
                if self.training or self.request.settings.get("net") == net.name:
                    raise
                errors.append(error)
        if not nets:
            raise errors[0]
        for each in errors:
            warn(f"One of the script's nets is left out. {each}")
        return nets

    def chosen_net(self, nets: dict[MochaNet, list[MochaLayer]]) -> MochaNet:
        """Predict with the net that the weights cover, that is made for it, or that comes last."""
        if "net" in self.request.settings:
            named = [net for net in nets if net.name == self.request.settings["net"]]
            if not named:
                raise ModelError(
                    f"{self.script.path} has no net named {self.request.settings['net']!r}. "
                    f"Choose among {', '.join(repr(net.name) for net in nets)}."
                )
            return named[-1]

        def rank(net: MochaNet) -> tuple[int, ...]:
            layers = nets[net]
            learned = {layer.name for layer in layers if layer.roles}
            covered = len(learned) if self.stored and not self.training and learned <= self.stored.layers.keys() else 0
            scores = [layer for layer in layers if layer.is_score]
            untrained = not any(layer.is_loss for layer in scores)
            return (
                bool(covered),
                -net.generation,
                any(layer.is_output for layer in layers),
                covered,
                not scores,
                untrained,
            )

        return max(reversed(nets), key=rank)

    def model(self) -> ModelData:
        if not (self.stored or (self.request.loaded and self.request.loaded.weights)):
            self.stored = self.named_weights()
        try:
            model = self.bare_model()
        except UnknownShapeError as unknown:
            self.inputs.assumed = self.assumed_shape(unknown)
            try:
                model = self.bare_model()
            except UnknownShapeError as other:
                raise self.shapeless(other) from None
            except ModelError as error:
                raise ModelError(
                    f"{error}\nThe samples' shape {self.inputs.assumed} was a guess. Give the setting input_shape."
                ) from error
        if self.stored is None:
            return model
        model = weights.with_weights(model, self.shared, self.layers, self.stored, self.request.purpose == "fine-tune")
        if self.request.purpose != "resume":
            return model
        return weights.resumed(model, self.shared, [self.nets[each.net] for each in self.solvings()], self.stored)

    def named_weights(self) -> ParameterFile | None:
        """Open what the script itself loads. A solver's folder of snapshots is only ever resumed on request."""
        solvers = [each.settings for each in self.script.solvers if self.training and isinstance(each.settings, dict)]
        loaded = [net.stored_in for net in self.nets]
        for name in (*loaded, *(settings.get("load_from") for settings in solvers)):
            path = paths.locate(name, self.script.path) if isinstance(name, str) else None
            if path and path.is_dir():
                path = next(reversed(foreign_snapshots(path, (".jld",))), None)
                if path and name not in loaded:
                    self.notes.append(f"Mocha would go on from {path}. To do so, resume from it.")
                    continue
            if path:
                self.notes.append(f"The weights come from {path}, which the script names.")
                return read_stored(path)
        return None

    def bare_model(self) -> ModelData:
        stages = Stages(self.shared, self.inputs, self.nets)
        try:
            recipe = self.recipe(stages)
        except (RewarmError, UnknownShapeError):
            if self.request.purpose != "predict":
                raise
            recipe = None  # whatever stands in the way of training is said when training is asked for
        layers = self.nets[self.net]
        graph = graphs.prediction_graph(self.shared, layers)
        roles = {
            layer.name: {"kind": layer.kind, "keys": {role: self.shared.key(layer, role) for role in layer.roles}}
            for layer in self.layers
            if layer.roles
        }
        return ModelData(
            graph,
            Origin(FAMILY, self.script.path.stem, {LAYERS_DOCUMENT: json.dumps(roles).encode()}),
            task=graphs.task_of(graph, self.layers),
            picture=self.image_input(layers),
            recipe=recipe,
            notes=(*self.notes, *stages.notes) if self.request.purpose != "test" else (),
        )

    def image_input(self, layers: Sequence[MochaLayer]) -> ImageInput:
        """Bytes from --data reach the net as they are, and so must those of an image."""
        image = graphs.image_input(layers, self.shared.data_scale)
        return replace(image, scale=1.0) if self.request.data and holds_bytes(self.request.data) else image

    def assumed_shape(self, unknown: UnknownShapeError) -> Shape:
        if unknown.top != unknown.layer.tops[0]:
            raise self.shapeless(unknown) from None
        if self.request.loaded:
            return next(iter(self.request.loaded.graph.inputs.values()))[1:]
        shape = standard_shape(*(net.name for net in self.nets), self.script.path.name)
        cause = "as in the data set that the net is named after"
        if self.stored and not (shape and self.fits(shape)):
            fitting = shape_from_weights(self.nets[self.net], self.stored, self.fits)
            shape, cause = (fitting, "which fits the weights") if fitting else (shape, cause)
        if shape is None:
            raise self.shapeless(unknown) from None
        if self.request.purpose == "predict":
            warn(
                f"{unknown.layer.place}: the data are not at hand, so a sample is taken to be "
                f"{' x '.join(map(str, shape))}, {cause}. The setting input_shape gives another shape."
            )
        return shape

    def shapeless(self, unknown: UnknownShapeError) -> FormatError:
        layer, fault = unknown.layer, self.inputs.faults.get(unknown.layer)
        source = layer.values.get("source")
        cause = (
            f"{source!r} cannot be read" if isinstance(source, str) else "only running the script would give its data"
        )
        return layer.refusal(
            f"the shape of :{unknown.top} is unknown, since {cause}",
            f"{fault or 'Provide the data.'} Or give a sample's shape as the setting input_shape, such as [3, 32, 32].",
        )

    def fits(self, shape: Shape) -> bool:
        assert self.stored
        self.inputs.assumed, trial = shape, replace(self.shared, shapes={})
        try:
            with warnings.catch_warnings(action="ignore"):
                graph = graphs.prediction_graph(trial, self.nets[self.net])
                weights.with_weights(ModelData(graph, Origin(FAMILY)), trial, self.layers, self.stored, lenient=False)
        except (RewarmError, UnknownShapeError):
            return False
        return True

    def solvings(self) -> list[Solving]:
        """Return the script's calls of `solve`; without any, its last solver or a default one, on a net with a loss."""
        trainable = [net for net, layers in self.nets.items() if any(layer.is_loss for layer in layers)]
        unfollowed = [each for each in self.script.solvings if not isinstance(each.net, MochaNet)]
        if unfollowed and len(trainable) > 1:
            raise Fields({}, unfollowed[0].solver.place, "solve").wrong("its net", unfollowed[0].net, "a Net")
        own = [each for each in self.script.solvings if isinstance(each.net, MochaNet) and each.net in trainable]
        solvers = [each.solver for each in unfollowed] or self.script.solvers or [self.default_solver()]
        return own or [Solving(solvers[-1], net, net.freezings) for net in trainable[:1]]

    def default_solver(self) -> Solver:
        """Without a solver in the script, a snapshot's own rate and momentum are the best guess."""
        place, settings, method = str(self.script.path), {}, "SGD"
        if self.stored and self.request.purpose == "resume":
            method = "Adam" if "t" in self.stored.solver else method
            for field, name, kind in (
                ("learning_rate", "lr_policy", "LRPolicy"),
                ("momentum", "mom_policy", "MomPolicy"),
            ):
                if (value := self.stored.number(field)) is not None:
                    settings[name] = Made(f"{kind}.Fixed", place, (value,))
        return Solver(Made(method, place), settings, place)

    def recipe(self, stages: Stages) -> Recipe:
        solvings = self.solvings()
        if self.request.purpose == "test":
            return Recipe((self.testing_stage(stages, solvings),))
        if not solvings:
            raise ModelError(f"{self.script.path} has no net with a loss layer. Add one, such as a SoftmaxLossLayer.")
        given = self.request.settings
        overrides = {name: self.script.setting(name, given[name]) for name in SOLVER_SETTINGS if name in given}
        if isinstance(method := overrides.get("method"), Unknown):
            overrides["method"] = Made(getattr(method, "name", ""), "the setting method")
        if not self.script.solvers:
            stages.notes.append("The script has no solver. Settings such as max_iter and lr_policy stand in for one.")
        for name in _STEERING_CALLS if self.training else ():
            if why := self.script.unfollowed.get(name):
                warn(f"{why.place}: a call of {name} is passed over: {why.reason}.")
        made = tuple(stages.stage(each, settings_of(each.solver, overrides)) for each in solvings)
        folders = [coffee.arguments[:1] for coffee, _ in coffee_of(solvings[-1].solver, "Snapshot")]
        folder = next((name for names in folders for name in names if isinstance(name, str)), "")
        return Recipe(made, str(Path(folder).absolute()) if folder else "", self.script.seed, self.script.prefers_gpu)

    def testing_stage(self, stages: Stages, solvings: Sequence[Solving]) -> Stage:
        scored = [net for net, layers in self.nets.items() if any(layer.is_score for layer in layers)]
        if not scored:
            raise ModelError(f"{self.script.path} has no net with a loss or an accuracy layer. Add one to test it.")
        validated = [net for each in solvings[-1:] for net, _ in stages.validations(each)]
        chosen = [self.net] if self.net in scored and self.net not in validated else validated or scored[-1:]
        tests = tuple(map(stages.test, chosen))
        return Stage(chosen[0].name, Graph({}, (), {}, ()), (), (), Update(SGD()), Fixed(0.0), 0, tests=tests)


def _owners(layers: Sequence[MochaLayer]) -> dict[str, str]:
    """Name shared parameters after the first layer that has them."""
    owners: dict[str, str] = {}
    keys: dict[str, MochaLayer] = {}
    for layer in (each for each in layers if each.roles):
        if keys.setdefault(layer.name, layer).shared_as != layer.shared_as:
            raise layer.refusal(
                f"another layer with parameters has this name ({keys[layer.name].place})", "Rename one."
            )
        owners.setdefault(layer.shared_as, layer.name)
    return owners
