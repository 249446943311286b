import numpy as np

from rewarm.model.ops.convolution import Convolution, Linear, TransposedConvolution
from rewarm.model.ops.layout import Concat, DepthToSpace, Pad, Permute, Reshape, Resize, Slice
from rewarm.model.ops.losses import Accuracy, SoftmaxLoss, SquaredError
from rewarm.model.ops.normalisation import BatchNorm, LocalResponseNorm, Softmax
from rewarm.model.ops.pointwise import (
    Activation,
    Affine,
    Clip,
    Constant,
    Dropout,
    Elementwise,
    Identity,
    PReLU,
    Scale,
    StopGradient,
    Variable,
)
from rewarm.model.ops.pooling import Pool, Reduce
from rewarm.model.record import Table
from tests.ops.table import Case

ONE = ((1, 1), (1, 1))


def cases(random):
    def image(channels=None):
        return (2, channels or int(random.integers(2, 12)), int(random.integers(6, 11)), int(random.integers(6, 11)))

    x = image()
    yield Case(Convolution(5, (3, 3), padding=ONE), [image()])
    yield Case(Convolution(6, (2, 3), (2, 1), ((0, 1), (2, 1)), (1, 2), groups=2, bias=False), [image(4)])
    yield Case(Convolution(3, (2, 2, 2), (1, 2, 1), ((1, 1),) * 3, (1, 1, 1)), [(2, 2, 3, 4, 3)])
    yield Case(Convolution(2, (2,) * 4, (2, 1, 1, 1), ((0, 0),) * 4, (1,) * 4), [(1, 2, 4, 2, 3, 2)])
    yield Case(TransposedConvolution(3, (4, 4), (2, 2), ONE, extra=(1, 0)), [image()])
    yield Case(TransposedConvolution(2, (2,) * 4, (2, 1, 1, 1), ((0, 0),) * 4, (1,) * 4), [(1, 2, 2, 2, 1, 2)])
    yield Case(Convolution(7, (1, 1), (2, 3)), [(2, 3, 16, 17)])
    yield Case(Linear(7), [image()])
    yield Case(Linear(3, bias=False, axis=2, transposed=True), [image()])
    yield Case(Pool("max", (3, 3), (2, 2), rounding="up"), [image()])
    yield Case(Pool("max", (2, 2), (1, 1), ((0, 1), (0, 1))), [image()])
    yield Case(Pool("average", (3, 3), (2, 2), ONE, "up", "padded"), [(2, 3, 8, 7)])
    yield Case(Pool("average", (3, 2), (1, 2), ((2, 2), (0, 0)), divisor="inside"), [image()])
    yield Case(Reduce("mean", (2, 3)), [x])
    yield Case(Reduce("max", (2, 3), keep=False), [x])
    yield Case(BatchNorm(averaging="sums", affine=False), [x])
    yield Case(BatchNorm(statistics="batch", unbiased=True), [x])
    yield Case(BatchNorm(statistics="batch", averaging="sums", affine=False), [(6, 5)])
    yield Case(LocalResponseNorm(3, 0.5, 0.75), [x])
    yield Case(LocalResponseNorm(3, 0.5, 0.75, across="pixels"), [x])
    yield Case(Softmax(), [x])
    yield Case(Softmax(-1, log=True), [(3, 9)])
    for kind in ("relu", "leaky", "elu", "sigmoid", "tanh", "softplus", "swish", "mish", "abs", "exp"):
        yield Case(Activation(kind, 0.3), [x])
    for kind in ("log", "sqrt"):
        yield Case(Activation(kind), [random.uniform(0.1, 3, x)])
    yield Case(Clip(-0.5, 0.7), [x])
    yield Case(Clip(0, 1, transparent=True), [x])
    yield Case(Affine(2, -1, 2), [x])
    yield Case(PReLU(), [x])
    yield Case(Scale(), [x])
    yield Case(Elementwise("sum", (1, -0.5)), [x, x])
    yield Case(Elementwise("max"), [x, x, x])
    yield Case(Elementwise("product"), [x, (*x[:2], 1, 1)])
    yield Case(Dropout(0.4), [x])
    yield Case(Identity(), [x])
    yield Case(StopGradient(), [x])
    yield Case(Constant(Table.of(random.random((2, 3)))), [])
    yield Case(Variable((2, 3)), [])
    yield Case(Reshape((0, -1), axis=1), [x])
    yield Case(Permute((0, 2, 3, 1)), [x])
    yield Case(Concat(), [x, (2, 3, *x[2:])])
    yield Case(Slice(2, 1, -1, 2), [x])
    yield Case(Pad(((1, -1), (0, 2)), value=0.5), [x])
    yield Case(Pad(((1, 2), (2, 0)), "reflect"), [x])
    yield Case(Pad(((1, 2), (2, 0)), "replicate"), [x])
    yield Case(DepthToSpace(2), [image(8)])
    yield Case(Resize("nearest", (2, 2)), [x])
    yield Case(Resize("bilinear", size=(5, 13)), [x])
    labels = random.integers(0, 4, (3, 2, 2)).astype(np.float32)
    yield Case(SoftmaxLoss(ignore=1, floor=1e-3), [(3, 4, 2, 2), labels])
    yield Case(Accuracy(2, by_class=True), [(3, 4, 2, 2), labels])
    yield Case(SquaredError(), [x, x])
