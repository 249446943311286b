"""How a cfg and a data set train and test."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from rewarm.errors import DataError
from rewarm.formats.darknet import graphs, heads
from rewarm.formats.darknet.cfg import Cfg, Section
from rewarm.formats.darknet.network import DATA, TRUTH, batch_and_parts, input_size
from rewarm.model import schedules
from rewarm.model.graph import Graph, Node
from rewarm.model.model import ModelData
from rewarm.model.ops.losses import Accuracy
from rewarm.model.optimizers import Adam, Momentum, Optimizer, Update
from rewarm.model.recipe import Goal, Recipe, Stage, Test
from rewarm.model.record import Shape
from rewarm.model.schedules import CosineRestarts
from rewarm.model.sources.base import Source, Supplied
from rewarm.model.sources.images import BoxedImages, ClassedImages, ColorJitter
from rewarm.model.tasks.base import Classification
from rewarm.model.tasks.yolo import AveragePrecision, YoloDetections

if TYPE_CHECKING:
    from rewarm.formats.darknet.training_data import TrainingData

_POLICIES = ("constant", "steps", "step", "exp", "poly", "sigmoid", "sgdr")
_INTERVAL = 100  # steps between snapshots, and the fewest between tests
_EPOCHS_BETWEEN_TESTS = 4
_LARGEST_TEST_BATCH = 8
_USUAL_SIZE_RANGE = 1.4
_MAX_SIZES = 24
_MAX_POINTS = 10_001


def recipe_of(
    cfg: Cfg, model: ModelData, data: "TrainingData | None", arrays: Mapping[str, Shape] | None, testing: bool
) -> Recipe:
    """`testing` asks for the test even where the data are not divided, and spares the train split."""
    net = cfg.net
    batch, parts = batch_and_parts(cfg)
    if arrays is not None and set(arrays) != {DATA, TRUTH}:
        raise DataError(f"A Darknet net trains on the arrays 'data' and 'truth', not {', '.join(map(repr, arrays))}.")
    graph = graphs.training_graph(cfg, *((arrays[DATA][1:], arrays[TRUTH][1:]) if arrays else ()))
    source = _source(cfg, model, str(data.path) if data else "")
    if isinstance(source, BoxedImages) and data:
        source = replace(source, held_back=data.held_back)
    sources: tuple[Source, ...] = (Supplied((DATA, TRUTH), batch),) if arrays or source is None else (source,)
    # Without data the test is kept, for a snapshot of this model that is given some later.
    tested = testing or data is None or data.has_test_split()
    test, goal = _test(net, model, source, data) if source and tested and not arrays else (None, None)
    interval = _test_interval(net, data, batch * parts) if data and test and not testing else 0
    stage = Stage(
        name="train",
        graph=graph,
        sources=sources,
        trained=graph.trainable(),
        update=Update(_rule(net, batch * parts), net.number("decay", 0.0001)),
        rate=schedules.Shifted(_rate(net)),
        steps=net.whole("max_batches", 0, least=0),
        momentum=schedules.Fixed(net.number("B1" if net.flag("adam") else "momentum", 0.9)),
        parts=parts,
        tests=(test,) if test else (),
        test_every=net.whole("test_every", interval, least=0),
        report_every=10,
        snapshot_every=_INTERVAL,
        snapshot_kept_every=1000 if net.whole("max_batches", 0) <= 10_000 else 10_000,
        goal=goal,
    )
    return Recipe((stage,), folder=data.backup_folder() if data else "")


def _rule(net: Section, batch: int) -> Optimizer:
    if not net.flag("adam"):
        return Momentum(rate_inside=False)
    # Darknet's Adam sees the sum over the batch, against which its epsilon weighs less than against our mean.
    return Adam(net.number("B2", 0.999, 0, 1), net.number("eps", 1e-6, least=0) / batch)


def _rate(net: Section) -> schedules.Schedule:
    base, power = net.number("learning_rate", 0.001, least=0), net.number("power", 4, least=0)
    policy = net.choice("policy", "constant", _POLICIES)
    schedule: schedules.Schedule = schedules.Fixed(base)
    if policy == "steps":
        steps, scales = net.wholes("steps"), net.numbers("scales")
        if not steps or len(scales) < len(steps):
            raise net.refusal("scales", "policy=steps needs `steps`, and as many `scales`.")
        # Darknet stops at the first step that is still ahead, so one out of order waits for those before it.
        waited = tuple(max(steps[: at + 1]) for at in range(len(steps)))
        schedule = schedules.Milestones(base, waited, scales[: len(steps)])
    elif policy == "step":
        schedule = schedules.Staircase(base, net.number("scale", 1), net.whole("step", 1, least=1))
    elif policy == "exp":
        schedule = schedules.Staircase(base, net.number("gamma", 1))
    elif policy == "poly":
        schedule = schedules.Polynomial(base, net.whole("max_batches", 0, least=1), power)
    elif policy == "sigmoid":
        schedule = schedules.Logistic(base, -net.number("gamma", 1), net.whole("step", 1))
    elif policy == "sgdr":
        cycle = net.whole("sgdr_cycle", net.whole("max_batches", 0), least=1)
        schedule = CosineRestarts(
            base, net.number("learning_rate_min", 1e-5), cycle, net.whole("sgdr_mult", 2, least=1)
        )
    burn_in = net.whole("burn_in", 0, least=0)
    return schedules.WarmUp(base, burn_in, power, schedule) if burn_in else schedule


def _source(cfg: Cfg, model: ModelData, path: str) -> BoxedImages | ClassedImages | None:
    net, size = cfg.net, input_size(cfg)
    batch, _ = batch_and_parts(cfg)
    appearance = ColorJitter(
        flip=net.flag("flip", True),
        hue=net.number("hue", 0, -1, 1),
        saturation=net.number("saturation", 1, least=1e-3),
        exposure=net.number("exposure", 1, least=1e-3),
        noise=net.number("gaussian_noise", 0, least=0),
    )
    if isinstance(model.task, YoloDetections):
        head = cfg.layers[heads.grid_indices(cfg)[-1]]
        return BoxedImages(
            path,
            "train",
            batch,
            size,
            model.task.classes,
            max_boxes=head.whole("max", 200, least=1),
            letterbox=net.flag("letter_box"),
            appearance=appearance,
            jitter=head.number("jitter", 0.2, 0, 1),
            zoom=head.number("resize", 1, 0.01, 100),
            mosaic=net.flag("mosaic"),
            mixup=net.flag("mixup"),
            sizes=_random_sizes(net, head, size),
            # The rolling statistics end at the largest size, unless that would be most of a short run.
            largest_from=steps - _INTERVAL if (steps := net.whole("max_batches", 0)) >= 10 * _INTERVAL else None,
        )
    if not isinstance(model.task, Classification):
        return None
    width = size[2]
    low = net.whole("min_crop", int(net.number("min_ratio", 1, 0, 100) * width), least=1)
    high = net.whole("max_crop", int(net.number("max_ratio", 2, 0, 100) * width), least=1)
    return ClassedImages(
        path,
        "train",
        batch,
        size,
        class_count(model),
        appearance,
        crop_range=(min(low, high), max(low, high)),
        aspect=net.number("aspect", 1, least=1e-3),
        angle=net.number("angle", 0),
        mixes=tuple(key for key in ("cutmix", "mosaic") if net.flag(key)) or ("mixup",) * net.flag("mixup"),
        smoothing=net.number("label_smooth_eps", 0, 0, 1),
    )


def class_count(model: ModelData) -> int:
    if isinstance(model.task, YoloDetections):
        return model.task.classes
    return math.prod(model.graph.shapes()[model.graph.value(model.graph.outputs[0])][1:])


def _random_sizes(net: Section, head: Section, size: Shape) -> tuple[Shape, ...]:
    """Return the sizes of `random`: for 416, the ten from 320 to 608."""
    spread = head.number("random", 0, 0, 10)
    if not spread:
        return ()
    spread = _USUAL_SIZE_RANGE if spread == 1 else max(spread, 1 / spread)
    step, longer = net.whole("resize_step", 32, least=1), max(size[1:])
    counts = range(round(longer / spread / step) + 1, round(longer * spread / step) + 2)
    kept = counts[:: -math.ceil(len(counts) / _MAX_SIZES)][::-1]
    return tuple(tuple(max(round(count * side / longer), 1) * step for side in size[1:]) for count in kept)


def _test(
    net: Section, model: ModelData, source: BoxedImages | ClassedImages, data: "TrainingData | None"
) -> tuple[Test, Goal]:
    batch = min(source.batch, _LARGEST_TEST_BATCH)
    graph = replace(model.graph, inputs={DATA: (batch, *source.size)})
    sources = (replace(source, split="test", batch=batch),)
    if isinstance(model.task, YoloDetections):
        scoring = AveragePrecision(
            model.task,
            overlap=net.number("map_iou", 0.5, 0.01, 1),
            confidence=net.number("map_threshold", 0.25, 0, 1),
            points=_points(net),
            rule=cast(Any, net.choice("map_rule", "coco", ("coco", "darknet"))),
        )
        return Test(graph, sources, scoring=scoring), Goal(f"mAP@{scoring.overlap:g}", True)
    tops = sorted({1, min((data and data.lists and data.lists.number("top")) or 1, source.classes)})
    return Test(_with_accuracies(graph, tops), sources), Goal("accuracy", True)


def _points(net: Section) -> int:
    points = net.whole("map_points", 101, least=0)
    if points == 1 or points > _MAX_POINTS:
        raise net.refusal("map_points", "Give 101 (COCO), 11 (VOC 2007), or 0 for the area under the curve.")
    return points


def _with_accuracies(graph: Graph, tops: list[int]) -> Graph:
    scores = graph.value(graph.outputs[0])
    names = tuple("accuracy" if top == 1 else f"top-{top}" for top in tops)
    nodes = [
        Node(name, Accuracy(top, ties="first"), (scores, TRUTH), (name,)) for name, top in zip(names, tops, strict=True)
    ]
    inputs = {**graph.inputs, TRUTH: graph.inputs[DATA][:1]}
    return replace(graph, inputs=inputs, nodes=(*graph.nodes, *nodes), outputs=names)


def _test_interval(net: Section, data: "TrainingData", batch: int) -> int:
    """Unless the user names the epochs, tests fall on the steps that have snapshots."""
    epochs = net.whole("test_epochs", _EPOCHS_BETWEEN_TESTS, least=1)
    if "test_epochs" in net:
        return max(epochs * data.image_count() // batch, _INTERVAL)
    return _INTERVAL * max(round(epochs * data.listed_count() / batch / _INTERVAL), 1)
