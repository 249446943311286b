"""A network as the common model: a graph to predict with, and a stage for each layer and for fine-tuning."""

import math
from dataclasses import replace

from rewarm.formats.dbn.network import CLASSIFIER, OUTPUT_BIAS, OUTPUT_WEIGHTS, RBM, BeliefNetwork, hidden_keys
from rewarm.model.builder import GraphBuilder
from rewarm.model.fillers import ConstantFiller, Filler, GaussianFiller, UniformFiller
from rewarm.model.graph import Graph, Loss
from rewarm.model.model import ModelData, Origin
from rewarm.model.ops.convolution import Linear
from rewarm.model.ops.layout import Reshape
from rewarm.model.ops.losses import ContrastiveDivergence, SoftmaxLoss, SquaredError
from rewarm.model.ops.normalisation import Softmax
from rewarm.model.ops.pointwise import Activation, Affine, Dropout, Elementwise
from rewarm.model.optimizers import SGD, Update
from rewarm.model.recipe import Recipe, Stage, Test
from rewarm.model.schedules import Fixed
from rewarm.model.sources.base import Supplied
from rewarm.model.tasks.base import Classification, ImageInput

FAMILY = "dbn"
DOCUMENT = "estimator"
DATA, TARGET, MASK = "data", "target", "mask"
OUTPUT, FEATURES, ERROR = "output", "features", "reconstruction error"
FINE_TUNING = "fine-tuning"

_PRODUCT = Elementwise("product")


def model_of(network: BeliefNetwork, stages: tuple[Stage, ...] = ()) -> ModelData:
    graph = _prediction_graph(network)
    return ModelData(
        graph,
        Origin(FAMILY, network.kind, {DOCUMENT: network.document()}),
        dict(network.weights),
        Classification(OUTPUT) if network.classes else None,
        ImageInput(scale=1 / 255),
        tuple(map(str, network.classes)),
        Recipe(stages) if stages else None,
    )


class _Builder(GraphBuilder):
    def __init__(self, network: BeliefNetwork, samples: int = 0) -> None:
        super().__init__()
        self.network = network
        self.place = network.kind
        self.samples = samples
        self.batch = network.settings["batch_size"]
        self.steps_per_epoch = math.ceil(samples / self.batch)
        self.activation = Activation(network.settings["activation_function"])
        self.data = self.input(DATA, (self.batch, network.features))
        self.mask = self.input(MASK, (self.batch,)) if samples % self.batch else ""

    def hidden(self, layer: int, value: str, scale: float = 1.0) -> str:
        name, keys = f"rbm{layer}", hidden_keys(layer)
        value = self.apply(name, Linear(self.network.widths[layer]), value, parameters=keys[:2], kind=RBM)
        if scale != 1:
            value = self.apply(name, Affine(scale), value, kind=RBM)
        return self.apply(name, self.activation, value, name=name, kind=RBM)

    def through(self, layers: int) -> str:
        value = self.data
        for layer in range(1, layers + 1):
            value = self.hidden(layer, value)
        return value

    def scores(self, value: str) -> str:
        keys = (OUTPUT_WEIGHTS, OUTPUT_BIAS)
        value = self.apply(OUTPUT, Linear(self.network.outputs), value, name=OUTPUT, parameters=keys, kind="Linear")
        for key in keys:
            self.configure(key, filler=GaussianFiller(1 / math.sqrt(self.network.widths[-1])))
        return value

    def masked(self, layer: str, value: str) -> str:
        if not self.mask:
            return value
        return self.apply(layer, _PRODUCT, value, self.apply(layer, Reshape((-1, 1)), self.mask))

    def source(self, *outputs: str, shuffle: bool = True) -> tuple[Supplied]:
        return (Supplied(outputs, self.batch, shuffle, whole_epochs=True, mask=self.mask),)


def _prediction_graph(network: BeliefNetwork) -> Graph:
    builder = _Builder(network)
    value = builder.names[FEATURES] = builder.names[OUTPUT] = builder.through(len(network.widths) - 1)
    if network.outputs:
        value = builder.scores(value)
    if network.kind == CLASSIFIER and network.outputs:
        builder.apply(OUTPUT, Softmax(), value, name=OUTPUT, kind="Softmax")
    # No prediction reads the visible biases, but they belong to the model and its snapshots.
    for layer, width in enumerate(network.widths[:-1], 1):
        builder.parameters[hidden_keys(layer)[2]] = replace(builder.parameters[hidden_keys(layer)[1]], shape=(width,))
    return builder.finish([OUTPUT])


def pre_training(network: BeliefNetwork, samples: int) -> tuple[Stage, ...]:
    """A verbose estimator measures its reconstruction error after each epoch, as the original did."""
    return tuple(_machine_stage(network, samples, layer) for layer in range(1, len(network.widths)))


def _machine_stage(network: BeliefNetwork, samples: int, layer: int) -> Stage:
    settings, suffix = network.settings, "" if network.kind == RBM else "_rbm"
    builder, name, keys = _Builder(network, samples), f"rbm{layer}", hidden_keys(layer)
    op = ContrastiveDivergence(
        network.widths[layer], settings["activation_function"], settings["contrastive_divergence_iter"]
    )
    inputs = [builder.through(layer - 1), *filter(None, [builder.mask])]
    builder.losses.append(Loss.plain(builder.apply(name, op, *inputs, parameters=keys, kind=RBM)))
    for key, filler in zip(keys, _machine_fillers(op, network.widths[layer - 1]), strict=True):
        builder.configure(key, filler=filler)
    return Stage(
        f"pre-training {name}",
        builder.finish(()),
        builder.source(DATA),
        keys,
        Update(SGD()),
        Fixed(settings[f"learning_rate{suffix}"]),
        settings[f"n_epochs{suffix}"] * builder.steps_per_epoch,
        tests=(_reconstruction_test(network, samples, layer),) if settings["verbose"] else (),
        test_every=builder.steps_per_epoch,
    )


def _machine_fillers(op: ContrastiveDivergence, visible: int) -> tuple[Filler, ...]:
    scale = 1 / math.sqrt(visible)
    if op.activation == "sigmoid":
        return (GaussianFiller(scale),) * 3
    # The original's normal distribution, cut off at 0.2 deviations, is flat to within 2%.
    return UniformFiller(-0.2 * scale, 0.2 * scale), ConstantFiller(0.1 * scale), ConstantFiller(0.1 * scale)


def _reconstruction_test(network: BeliefNetwork, samples: int, layer: int) -> Test:
    builder, name, (weights, _, bias) = _Builder(network, samples), f"rbm{layer}", hidden_keys(layer)
    visible = builder.through(layer - 1)
    backwards = Linear(network.widths[layer - 1], transposed=True)
    rebuilt = builder.apply(name, backwards, builder.hidden(layer, visible), parameters=(weights, bias))
    ends = (builder.masked(name, each) for each in (builder.apply(name, builder.activation, rebuilt), visible))
    half_mean = builder.apply(name, SquaredError(), *ends)
    builder.apply(name, Affine(2 * builder.steps_per_epoch * builder.batch / samples), half_mean, name=ERROR)
    return Test(builder.finish([ERROR]), builder.source(DATA, shuffle=False), builder.steps_per_epoch)


def fine_tuning(network: BeliefNetwork, samples: int) -> Stage:
    """The original trains W / p and c / p under dropout that keeps a share p and does not rescale.

    Training W and c themselves, at p ** 2 times the rate, makes the same updates, and leaves every snapshot
    ready to predict with.
    """
    settings, builder = network.settings, _Builder(network, samples)
    ratio = settings["dropout_p"]

    def dropped(layer: str, value: str) -> str:
        return builder.apply(layer, Dropout(ratio, rescale=False), value, kind="Dropout") if ratio else value

    value = dropped(DATA, builder.data)
    for layer in range(1, len(network.widths)):
        value = dropped(f"rbm{layer}", builder.hidden(layer, value, 1 / (1 - ratio)))
        weights, bias, _ = hidden_keys(layer)
        builder.configure(weights, rate=(1 - ratio) ** 2, decay=(1 - ratio) ** -2)
        builder.configure(bias, rate=(1 - ratio) ** 2, decay=0.0)
    scores = builder.scores(value)
    builder.configure(OUTPUT_BIAS, decay=0.0)
    builder.losses.append(Loss.plain((_class_loss if network.kind == CLASSIFIER else _squared_loss)(builder, scores)))
    graph = builder.finish(())
    return Stage(
        FINE_TUNING,
        graph,
        builder.source(DATA, TARGET),
        graph.trainable(),
        Update(SGD(), settings["l2_regularization"] / samples),
        Fixed(settings["learning_rate"]),
        settings["n_iter_backprop"] * builder.steps_per_epoch,
    )


def _class_loss(builder: _Builder, scores: str) -> str:
    labels = builder.input(TARGET, (builder.batch,))
    if builder.mask:  # rows that only fill the batch up get the class -1
        counted = builder.apply("loss", _PRODUCT, builder.apply("loss", Affine(shift=1.0), labels), builder.mask)
        labels = builder.apply("loss", Affine(shift=-1.0), counted)
    return builder.apply("loss", SoftmaxLoss(ignore=-1, divisor="labels"), scores, labels)


def _squared_loss(builder: _Builder, scores: str) -> str:
    targets = builder.input(TARGET, (builder.batch, builder.network.outputs))
    return builder.apply("loss", SquaredError(), builder.masked("loss", scores), builder.masked("loss", targets))
