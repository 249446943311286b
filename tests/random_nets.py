"""Seeded random models of every family, written in the family's own format and opened by its reader."""

import random

import numpy as np

import rewarm
from rewarm.dbn import SupervisedDBNClassification
from tests.darknet.nets import cfg
from tests.mocha.files import memory_data
from tests.torch7 import building as t7

SHAPE = (2, 4, 19, 22)
_CHANNELS = SHAPE[1]
# (window, stride, padding). Strided 1 x 1 windows are frequent, as they are what stride propagation looks for.
_WINDOWS = ((1, 1, 0), (1, 2, 0), (1, 2, 0), (1, 3, 0), (1, 2, 1), (3, 1, 1), (3, 2, 1))


def _caffe(choose, folder):
    def filters(kind, window, stride, pad):
        settings = f"num_output: {_CHANNELS} kernel_size: {window} stride: {stride} pad: {pad} group: {choose((1, 2))}"
        return f'type: "{kind}" convolution_param {{ {settings} }}'

    makers = (
        lambda: filters("Convolution", *choose(_WINDOWS)),
        lambda: filters("Convolution", *choose(_WINDOWS)),
        lambda: filters("Deconvolution", *choose(((1, 1, 0), (1, 2, 0), (2, 2, 0), (3, 1, 1)))),
        lambda: f'type: "{choose(("ReLU", "TanH", "PReLU", "BatchNorm", "Scale", "Softmax", "LRN", "MVN"))}"',
        lambda: 'type: "Pooling" pooling_param { pool: AVE kernel_size: 3 pad: 1 }',
    )
    lines = [f'input: "b0" input_shape {{ {" ".join(f"dim: {size}" for size in SHAPE)} }}']
    for at in range(6):
        body = choose(makers)() if at < 5 else filters(choose(("Convolution", "Deconvolution")), 1, 2, 0)
        if at < 5 and not choose(range(5)):
            lines.append(f'layer {{ name: "s{at}" bottom: "b{at}" top: "s{at}" {filters("Convolution", 3, 1, 1)} }}')
            body = f'bottom: "s{at}" type: "Eltwise"'
        lines.append(f'layer {{ name: "b{at + 1}" bottom: "b{at}" top: "b{at + 1}" {body} }}')
    (folder / "net.prototxt").write_text("\n".join(lines))
    return folder / "net.prototxt"


def _darknet(choose, folder):
    def convolution(window, stride, pad):
        activation = choose(("leaky", "linear", "mish", "logistic"))
        sizes = f"filters={_CHANNELS} size={window} stride={stride} padding={pad}"
        return f"convolutional {sizes} batch_normalize={choose((0, 1))} activation={activation}"

    makers = (
        lambda: [convolution(*choose(_WINDOWS))],
        lambda: [convolution(*choose(_WINDOWS))],
        lambda: [convolution(3, 1, 1), convolution(1, 1, 0), "shortcut from=-2 activation=leaky"],
        lambda: [convolution(3, 1, 1), convolution(1, 1, 0), "route layers=-1,-2"],
        lambda: [choose(("upsample stride=2", "maxpool size=3 stride=1"))],
    )
    sections = [section for _ in range(4) for section in choose(makers)()]
    text = cfg(*sections, convolution(1, 2, 0), channels=_CHANNELS, height=SHAPE[2], width=SHAPE[3])
    (folder / "net.cfg").write_text(text)
    return folder / "net.cfg"


def _torch7(choose, folder):
    def convolution(*window, name="nn.SpatialConvolution"):
        return t7.convolution(_CHANNELS, _CHANNELS, *window, name=name)

    makers = (
        lambda: convolution(*choose(_WINDOWS)),
        lambda: convolution(*choose(((1, 1), (1, 2), (2, 2), (3, 1, 1))), name="nn.SpatialFullConvolution"),
        lambda: choose((t7.relu(), t7.batch_norm(_CHANNELS), t7.pooling("Max", 3, 1, 1))),
        lambda: t7.sequence(t7.branches(convolution(3, 1, 1), t7.module("nn.Identity")), t7.module("nn.CAddTable")),
    )
    return t7.saved(folder / "net.t7", t7.sequence(*(choose(makers)() for _ in range(4)), convolution(1, 2)))


def _mocha(choose, folder):
    lines, names = [memory_data(b0=SHAPE)], []
    for at in range(4):
        window, stride, pad = choose(_WINDOWS) if at < 3 else (1, 2, 0)
        sizes = f"kernel=({window},{window}), stride=({stride},{stride}), pad=({pad},{pad})"
        neuron = choose(("Identity", "ReLU", "Tanh"))
        ends = f"neuron=Neurons.{neuron}(), bottoms=[:b{at}], tops=[:b{at + 1}]"
        lines.append(f'c{at} = ConvolutionLayer(name="c{at}", n_filter={_CHANNELS}, {sizes}, {ends})')
        names.append(f"c{at}")
    lines.append(f'net = Net("net", backend, [data, {", ".join(names)}])')
    (folder / "net.jl").write_text("\n".join(lines))
    return folder / "net.jl"


def _dbn(choose, folder):
    estimator = SupervisedDBNClassification(
        hidden_layers_structure=[choose((3, 5)) for _ in range(choose((1, 2)))],
        activation_function=choose(("relu", "sigmoid")),
        n_epochs_rbm=0,
        n_iter_backprop=1,
        verbose=False,
    )
    estimator.fit(np.random.default_rng(0).random((6, 7)), np.arange(6) % 3).save(folder / "net.pkl")
    return folder / "net.pkl"


FAMILIES = {"caffe": _caffe, "darknet": _darknet, "torch7": _torch7, "mocha": _mocha, "dbn": _dbn}


def random_model(family, seed, folder):
    """Return a model with weights under which every layer matters, and an input for it."""
    model = rewarm.load(FAMILIES[family](random.Random(seed).choice, folder), allow_missing=True)
    numbers = np.random.default_rng(seed)
    for array in model.weights.values():
        # Variances are vectors, so those are positive.
        array[...] = numbers.uniform(0.5, 1, array.shape) if array.ndim < 2 else numbers.normal(0, 0.4, array.shape)
    [(name, shape)] = model.describe().inputs.items()
    return model, {name: numbers.standard_normal(SHAPE if len(shape) == 4 else shape, np.float32)}
