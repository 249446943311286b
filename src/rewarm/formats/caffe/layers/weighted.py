"""Convolutions, inner products, embeddings and recurrent layers."""

import math
from typing import TypeVar

import numpy as np

from rewarm.formats.caffe.layer import MANY, Blob, Layer, translates
from rewarm.formats.caffe.message import Message
from rewarm.model.graph import Parameter
from rewarm.model.ops.convolution import Convolution, FilterBank, Linear, TransposedConvolution
from rewarm.model.ops.layout import Concat, Reshape, Slice
from rewarm.model.ops.normalisation import BatchNorm
from rewarm.model.ops.pointwise import Activation, Affine, Elementwise, Identity, Scale, Variable
from rewarm.model.ops.selection import TakeRows, TopK
from rewarm.model.ops.sequences import CTCGreedyDecoding, Recurrence
from rewarm.model.ops.windows import Im2Col
from rewarm.model.record import Shape

Sliding = TypeVar("Sliding", bound=FilterBank)
_C3D_DEFAULTS = {"kernel_size": 0, "stride": 1, "pad": 0}
_MAX_ROUNDS = 200


def _weights_and_bias(settings: Message, prefix: str = "") -> list[Blob]:
    return [
        Blob(f"{prefix}weights", settings.stated("weight_filler")),
        Blob(f"{prefix}bias", settings.stated("bias_filler")),
    ]


def _per_axis(layer: Layer, name: str, rank: int, default: int | None) -> Shape:
    """Read a setting that is given once, for each spatial axis, or as `<stem>_h` and `<stem>_w`."""
    settings, stem = layer.spec.convolution_param, name.removesuffix("_size")
    values = settings.stated(name) or []
    if f"{stem}_h" in settings or f"{stem}_w" in settings:
        layer.require(rank == 2 and not values, f"has {stem}_h or {stem}_w, which need a 2-d window and no {name}.")
        return settings.stated(f"{stem}_h") or default or 0, settings.stated(f"{stem}_w") or default or 0
    if not values and default is not None:
        return (default,) * rank
    layer.require(len(values) in (1, rank), f"has {len(values)} values for {name}. Give one, or {rank}.")
    return tuple(values * (rank // len(values)))


def _sliding(layer: Layer, op: type[Sliding], filters: int, groups: int) -> Sliding:
    settings = layer.spec.convolution_param
    rank = len(layer.shape) - layer.axis(settings.axis) - 1
    layer.require(1 <= rank <= 3, f"has {rank} spatial axes in its input {layer.shape}. It takes one to three.")
    return op(
        filters,
        _per_axis(layer, "kernel_size", rank, None),
        _per_axis(layer, "stride", rank, 1),
        tuple((pad, pad) for pad in _per_axis(layer, "pad", rank, 0)),
        _per_axis(layer, "hole" if "hole" in settings else "dilation", rank, 1),
        groups,
        settings.bias_term,
    )


@translates(
    "Convolution", "Deconvolution", "ConvolutionDepthwise", "DepthwiseConvolution", bottoms=(1, MANY), tops=(1, MANY)
)
def convolution(layer: Layer) -> None:
    settings, kind = layer.spec.convolution_param, layer.spec.type
    layer.require(len(layer.inputs) == len(layer.spec.top), "needs one top for each bottom.")
    channels = layer.shape[layer.axis(settings.axis)]
    filters, groups = (
        (settings.num_output or channels, channels) if "Depthwise" in kind else (settings.num_output, settings.group)
    )
    op = _sliding(layer, TransposedConvolution if kind == "Deconvolution" else Convolution, filters, groups)
    keys = layer.keys(op, [layer.x], _weights_and_bias(settings))
    for bottom, top in zip(layer.inputs, layer.spec.top, strict=True):
        layer.add(op, bottom, tops=[top], keys=keys)


@translates("Convolution3D", "Deconvolution3D")
def convolution_3d(layer: Layer) -> None:
    """C3D's. Its first version has the settings in convolution_param, where kernel_size and the like repeat."""
    settings = layer.spec.stated("convolution3d_param") or layer.spec.convolution_param
    size, stride, pad = (int(np.ravel(settings.stated(name) or usual)[0]) for name, usual in _C3D_DEFAULTS.items())
    op = (Convolution if layer.spec.type == "Convolution3D" else TransposedConvolution)(
        settings.num_output,
        (settings.kernel_depth, size, size),
        (settings.temporal_stride, stride, stride),
        ((settings.temporal_pad,) * 2, (pad, pad), (pad, pad)),
        (1, 1, 1),
        bias=settings.bias_term,
    )
    layer.top(op, layer.x, blobs=_weights_and_bias(settings))


@translates("DenseBlock")
def dense_block(layer: Layer) -> None:
    """Rounds of BatchNorm, ReLU, 3 x 3 convolution and Concat. The blobs are by role, and share one count."""
    settings = layer.spec.denseblock_param
    layer.require(not layer.training and not settings.use_BC, "is implemented for prediction without use_BC only.")
    layer.require(0 < settings.numTransition <= _MAX_ROUNDS, f"needs a numTransition of 1 to {_MAX_ROUNDS}.")
    growth, roles = settings.growthRate, ("weights", "scale", "bias", "mean", "variance")
    widths = [layer.shape[layer.axis(1)] + at * growth for at in range(settings.numTransition)]
    keys = [
        [
            layer.declare(Blob(f"{role}{at}"), (growth, width, 3, 3) if role == "weights" else (1, width, 1, 1))
            for at, width in enumerate(widths)
        ]
        for role in roles
    ]
    total, x = layer.declare(Blob("total"), (1,)), layer.x
    for weights, scale, bias, mean, variance in zip(*keys, strict=True):
        [normalised] = layer.add(BatchNorm(averaging="sums"), x, keys=[mean, variance, total, scale, bias])
        op = Convolution(growth, (3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1), bias=False)
        x = layer.step(Concat(), x, *layer.add(op, layer.step(Activation("relu"), normalised), keys=[weights]))
    layer.top(Identity(), x)


@translates("Im2col")
def im2col(layer: Layer) -> None:
    layer.top(Im2Col(_sliding(layer, Convolution, 1, 1)), layer.x)


@translates("InnerProduct")
def inner_product(layer: Layer) -> None:
    settings = layer.spec.inner_product_param
    op = Linear(settings.num_output, settings.bias_term, layer.axis(settings.axis), settings.transpose)
    layer.top(op, layer.x, blobs=_weights_and_bias(settings))


@translates("Embed")
def embed(layer: Layer) -> None:
    settings = layer.spec.embed_param
    layer.require(settings.input_dim and settings.num_output, "needs an input_dim and a num_output.")
    weights, bias = _weights_and_bias(settings)
    table = layer.step(Variable((settings.input_dim, settings.num_output)), blobs=[weights])
    if settings.bias_term:
        layer.top(Scale(multiply=False, axis=-1), layer.step(TakeRows(), table, layer.x), blobs=[bias])
    else:
        layer.top(TakeRows(), table, layer.x)


@translates("Parameter", bottoms=(0, 0))
def parameter(layer: Layer) -> None:
    layer.top(Variable(tuple(layer.spec.parameter_param.shape.dim)), blobs=[Blob("weights")])


@translates("LSTM", "RNN", bottoms=(2, 5), tops=(1, 3))
def recurrent(layer: Layer) -> None:
    settings, tops = layer.spec.recurrent_param, layer.spec.top
    layer.require(len(layer.shape) >= 2, f"needs a T x N x ... input, not {layer.shape}.")
    streams = 0 if settings.expose_hidden else layer.shape[1]
    op = Recurrence("lstm" if layer.spec.type == "LSTM" else "tanh", settings.num_output, streams)
    exposed = op.states * settings.expose_hidden
    x, continuation, *others = layer.inputs
    static, first_state = others[: len(others) - exposed], others[len(others) - exposed :]
    fits = len(static) < 2 and len(first_state) == exposed == len(tops) - 1
    layer.require(fits, f"takes x, cont and perhaps a static input, then {exposed} state(s) as bottoms and as tops.")

    filler, width = settings.stated("weight_filler"), op.gates * op.width
    if len(layer.shape) == 2:
        x = layer.step(Reshape((1,), axis=2), x)
    drive = layer.step(Linear(width, axis=2), x, blobs=_weights_and_bias(settings))
    if static:
        fixed = layer.step(Linear(width, bias=False), *static, blobs=[Blob("static_weights", filler)])
        drive = layer.step(Elementwise("sum"), drive, fixed)
    inputs = [drive, continuation, *first_state]
    keys = layer.keys(op, inputs, [Blob("recurrent_weights", filler)])
    for state in ("hidden", "cell")[: op.states - exposed]:
        keys.append(f"{layer.label}/{state}@{layer.net.title}")
        layer.builder.parameters[keys[-1]] = Parameter((streams, op.width), role="carried")
    if op.cell == "lstm":
        layer.add(op, *inputs, tops=tops, keys=keys)
        return
    hidden, *last = layer.add(op, *inputs, keys=keys)
    layer.builder.names.update(zip(tops[1:], last, strict=True))
    output = layer.step(Linear(op.width, axis=2), hidden, blobs=_weights_and_bias(settings, "output_"))
    layer.top(Activation("tanh"), output)


@translates("Lstm")
def whole_sequence_lstm(layer: Layer) -> None:
    """That of CTPN and of the OCR forks, which starts each call from a zero state."""
    settings = layer.spec.lstm_param
    layer.require(len(layer.shape) >= 3, f"needs a T x N x ... input, not {layer.shape}.")
    layer.require(not (layer.training and settings.clipping_threshold), "trains only without a clipping_threshold.")
    op, filler = Recurrence("lstm", settings.num_output), settings.stated("weight_filler")
    gates = op.gates * op.width
    weights = layer.declare(Blob("weights", filler), (gates, math.prod(layer.shape[2:])))
    recurrent_weights = layer.declare(Blob("recurrent_weights", filler), (gates, op.width))
    bias = layer.declare(Blob("bias", settings.stated("bias_filler")), (gates,))
    [drive] = layer.add(Linear(gates, axis=2), layer.x, keys=[weights, bias])
    goes_on = layer.chain(drive, Slice(2, 0, 1), Reshape((0, 0)), Affine(0, 1))
    zeros = layer.chain(drive, Slice(0, 0, 1), Slice(2, 0, op.width), Affine(0))
    layer.add(op, drive, goes_on, zeros, zeros, tops=layer.spec.top, keys=[recurrent_weights])


@translates("CTCGreedyDecoder")
def ctc_greedy_decoder(layer: Layer) -> None:
    settings = layer.spec.ctc_decoder_param
    blank = settings.blank_index if settings.blank_index >= 0 else layer.shape[layer.axis(2)] - 1
    best = layer.chain(layer.x, TopK(2), Reshape((0, 0)))
    layer.top(Reshape((0, 0, 1, 1)), layer.step(CTCGreedyDecoding(blank, settings.ctc_merge_repeated), best))
