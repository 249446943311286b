"""Build the nets of one model, which share their parameters, and its recipe."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterator

from rewarm.errors import ModelError, RewarmError
from rewarm.formats.caffe import segmentation, ssd
from rewarm.formats.caffe.definition import Definition, Phase
from rewarm.formats.caffe.deploy import as_document, with_joined_inputs, with_plain_inputs
from rewarm.formats.caffe.documents import Documents
from rewarm.formats.caffe.feeds import Feeder, UnknownShapeError, declared_shapes
from rewarm.formats.caffe.layer import NetContext, Shared
from rewarm.formats.caffe.layers.detection import OtherPriors
from rewarm.formats.caffe.matching import matched_weights
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.net import CaffeNet, build_net
from rewarm.formats.caffe.pruning import without_scoring
from rewarm.formats.caffe.selection import feeding_layers, is_fork_source, is_loss, with_borrowed_inputs
from rewarm.formats.caffe.settings import Settings
from rewarm.formats.caffe.solver import momentum_of, schedule_of, snapshot_prefix, update_of
from rewarm.formats.caffe.stored import StoredBlobs
from rewarm.formats.caffe.tasks import labels_of, task_of, with_usual_mean
from rewarm.formats.caffe.text import render
from rewarm.formats.request import Request
from rewarm.model import optimizers, schedules
from rewarm.model.graph import Graph
from rewarm.model.model import ModelData
from rewarm.model.ops.losses import Accuracy
from rewarm.model.recipe import MEAN_OUTPUTS, Goal, Recipe, Scoring, Stage, Test
from rewarm.model.record import Shape
from rewarm.model.sources.annotated import AnnotatedImages, MaskedImages
from rewarm.model.sources.base import Split
from rewarm.model.tasks.segmentation import MeanIoU
from rewarm.model.tasks.yolo import AveragePrecision

_USUAL_CLIP = (3, 16, 112, 112)
_USUAL_SIDES = (32, 224, 227, 256, 299, 300, 28, 64, 96, 112, 128, 48, 24, 12)


class Assembly:
    """`trained` names the training net's layers with blobs, in the order that a solver state has them."""

    def __init__(
        self,
        request: Request,
        settings: Settings,
        definition: Definition,
        predicting: list[Message],
        stored: StoredBlobs,
        classes: ssd.Classes,
    ) -> None:
        self.classes = classes
        self.request = request
        self.settings = settings
        self.definition = definition
        self.predicting = predicting
        self.shared = Shared(stored, settings.crop)
        of_clips = any(layer.type.endswith("3D") for layer in predicting) and any(map(is_fork_source, predicting))
        self.assumed: Shape = settings.input_shape[-4:] or _USUAL_CLIP if of_clips else settings.input_shape[-3:]
        self.trained: tuple[str, ...] = ()

    def model(self) -> ModelData:
        try:
            return self.attempt()
        except UnknownShapeError as unknown:
            return self.with_usual_shape(unknown)

    def with_usual_shape(self, unknown: UnknownShapeError) -> ModelData:
        failures = []
        for sample in self.usual_shapes():
            self.assumed = sample
            try:
                model = self.attempt()
            except ModelError as error:
                failures.append(f"With {sample}: {error}")
                continue
            name, shape = next(iter(model.graph.inputs.items()))
            self.shared.warnings.append(
                f"{self.definition.prediction.file} does not state the size of {name!r}, and its data cannot "
                f"be opened. {shape[1:]} is the first usual size that fits; set input_shape for another."
            )
            return model
        raise UnknownShapeError(f"{unknown}\nNone of the usual sizes fits. {failures[0]}")

    def usual_shapes(self) -> Iterator[Shape]:
        """Digits come first, unless a crop or a mean file speaks of photographs."""
        transforms = [layer.transform_param for layer in self.predicting]
        if any(map(is_fork_source, self.predicting)):
            yield from ((3, 224, 224), (3, 360, 480))
        if not any(each.crop_size > 28 or each.mean_file for each in transforms):
            yield 1, 28, 28
        yield from ((channels, side, side) for side in _USUAL_SIDES for channels in (3, 1))
        yield from ((2, 28, 28), (2, 64, 64), (6, 224, 224))  # pairs, for siamese nets

    def attempt(self) -> ModelData:
        try:
            return self.assembled()
        except OtherPriors as misfit:
            self.shared.priors = misfit.fork
            try:
                return self.assembled()
            except ModelError:
                raise misfit from None

    def assembled(self) -> ModelData:
        self.shared = Shared(self.shared.stored, self.shared.crop, self.shared.priors)
        purpose, phase = self.request.purpose, self.definition.prediction
        recipe = None if purpose == "predict" else self.recipe()
        known = {top: shape for graph in _graphs(recipe) for top, shape in graph.inputs.items()}
        feeder = self.feeder(phase, "test", required=False)
        feeder.layers = [*phase.layers, *self.predicting]  # they differ where a net is made only to train
        layers = with_plain_inputs(self.predicting, feeder, known, self.settings.input_shape)
        net = build_net(
            layers, NetContext("prediction", phase.file, "TEST", self.shared), declared_shapes, scored=False
        )
        strict = set(self.shared.holders) if purpose != "fine-tune" else set()
        if recipe is None:
            recipe = self.optional_recipe()
        if self.settings.outputs:
            net = dataclasses.replace(net, graph=dataclasses.replace(net.graph, outputs=self.settings.outputs))
        source = next(iter(feeding_layers(self.predicting)), None)
        task = task_of(net.graph)
        model = ModelData(
            net.graph,
            self.documents(layers).origin(phase.net.name or self.definition.path.stem),
            task=task,
            picture=with_usual_mean(feeder.image_input(source), task),
            labels=ssd.labels_of(self.classes, layers)
            or (() if self.request.loaded else labels_of(self.predicting, phase.file)),
            recipe=recipe,
        )
        lacks_mean = (
            source and source.type != "HDF5Data" and source.transform_param.mean_file and not model.picture.mean
        )
        if source and lacks_mean and self.request.arrays is None:
            name = source.transform_param.mean_file
            self.shared.warnings.append(
                f"{source.place}: cannot find {name!r}, so images keep their mean. Pass --set mean=VALUES."
            )
        file = str(self.request.weights or self.request.definition)
        weights, unmatched = matched_weights(self.shared.stored, self.shared.holders, model.parameters(), strict, file)
        return dataclasses.replace(model, weights=weights, unmatched=unmatched)

    def feeder(self, phase: Phase, split: Split, required: bool) -> Feeder:
        return Feeder(
            phase.file,
            split,
            required,
            self.request.data,
            self.request.arrays,
            self.assumed,
            self.request.files,
            phase.layers,
            self.classes,
        )

    def scored_net(self, phase: Phase, title: str, split: Split) -> tuple[CaffeNet, Feeder]:
        feeder = self.feeder(phase, split, required=self.request.purpose != "predict")
        context = NetContext(title, phase.file, phase.state.phase, self.shared)
        layers = with_borrowed_inputs(phase.net, phase.layers) if phase is self.definition.prediction else phase.layers
        feeder.layers = layers = layers if self.request.data is None else with_joined_inputs(layers)
        if split == "test" and ssd.is_ssd(layers) and self.request.arrays is None:
            layers = without_scoring(layers)  # the scorer does that work
        return build_net(layers, context, feeder, scored=True), feeder

    def test(self, index: int, phase: Phase) -> Test:
        net, feeder = self.scored_net(phase, f"test{index}", "test")
        graph = net.graph
        scoring: Scoring | None = None
        for source in feeder.sources:
            if isinstance(source, AnnotatedImages):
                scoring = ssd.scoring_of([*phase.layers, *self.predicting], self.definition.solver)
            elif isinstance(source, MaskedImages):
                graph, scoring = segmentation.with_mean_iou(graph, source)
        scores = scoring or net.graph.losses or any(isinstance(node.op, Accuracy) for node in net.graph.nodes)
        if self.request.data and not scores:
            raise ModelError(f"{phase.file} has no Accuracy or loss layer to test with. Pass the train_val net.")
        # A test_iter is meant for the definition's own data; other data gets one whole pass.
        replaced = self.request.data is not None or self.request.arrays is not None
        return Test(graph, tuple(feeder.sources), 0 if replaced else phase.batches, scoring or MEAN_OUTPUTS)

    def optional_recipe(self) -> Recipe | None:
        """Prediction needs none, but a profile or a later run can use it."""
        before = Shared(**{name: copy.copy(value) for name, value in vars(self.shared).items()})
        with contextlib.suppress(RewarmError):
            if self.definition.solver or any(map(is_loss, self.definition.training.layers)):
                return self.recipe()
        self.shared, self.trained = before, ()
        return None

    def recipe(self) -> Recipe:
        definition, solver = self.definition, self.definition.solver
        idle = (optimizers.Update(optimizers.Momentum()), schedules.Fixed(0.0), 0)
        if self.request.purpose == "test":
            tests = tuple(self.test(*each) for each in enumerate(definition.tests or [definition.prediction]))
            return Recipe((Stage("test", tests[0].graph, tests[0].sources, (), *idle, tests=tests),))
        net, feeder = self.scored_net(definition.training, "training", "train")
        graph, sources, self.trained = net.graph, tuple(feeder.sources), tuple(net.holders)
        if not graph.losses:
            raise ModelError(
                f"{definition.training.file} has no loss in the TRAIN phase. Train with the train_val net."
            )
        if solver is None:
            return Recipe((Stage("train", graph, sources, graph.trainable(), *idle),))
        has_split = self.request.data and any(isinstance(each, AnnotatedImages | MaskedImages) for each in sources)
        tests = tuple(
            self.test(*each) for each in enumerate(definition.tests or [definition.prediction] * bool(has_split))
        )
        stage = Stage(
            "train",
            graph,
            sources,
            graph.trainable(),
            update_of(solver),
            schedule_of(solver),
            solver.max_iter,
            momentum=momentum_of(solver),
            parts=solver.iter_size,
            tests=tests,
            test_every=solver.test_interval,
            test_at_start=solver.test_initialization and solver.test_interval > 0,
            report_every=solver.display,
            snapshot_every=solver.snapshot,
            goal=_goal(tests),
        )
        folder = f"{snapshot_prefix(solver, definition.path)}_run" if solver.snapshot_prefix else ""
        return Recipe(
            (stage,), folder, solver.random_seed if solver.random_seed >= 0 else None, solver.solver_mode == "GPU"
        )

    def documents(self, layers: list[Message]) -> Documents:
        solver = self.definition.solver or Message("Solver")
        bare_solver = solver.changed(net_param=None, train_net_param=None, test_net_param=None)
        net = as_document(self.definition, layers, self.shared.crop_offsets)
        return Documents(net, render(bare_solver), self.shared.holders, self.trained)


def _goal(tests: tuple[Test, ...]) -> Goal | None:
    scoring = tests[0].scoring if tests else None
    if isinstance(scoring, AveragePrecision):
        return Goal(f"mAP@{scoring.overlap:g}", True)
    return Goal("mean_iou", True) if isinstance(scoring, MeanIoU) else None


def _graphs(recipe: Recipe | None) -> list[Graph]:
    """Return the training graph and then the first test's, whose input shapes suit prediction better."""
    return [recipe.stages[0].graph, *(test.graph for test in recipe.stages[0].tests[:1])] if recipe else []
