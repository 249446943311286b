import numpy as np

from rewarm.model.ops.convolution import Convolution, Linear, TransposedConvolution
from rewarm.model.ops.quantization import Int8, Quantize
from tests.ops.table import Case

GRID = Quantize(0.25, 100)


def cases(random):
    def layer(op, shape):
        codes = random.integers(-127, 128, op.parameters([shape])[0]).astype(np.int8)
        scales = random.uniform(0.001, 0.002, Int8(op, GRID).parameters([shape])[1])
        return Case(Int8(op, GRID), [random.integers(-9, 9, shape) * GRID.scale], {0: codes, 1: scales})

    yield Case(Quantize(2**-6, 100), [(2, 3, 5, 4)])
    yield layer(Convolution(5, (3, 3), bias=False), (2, 3, 5, 6))
    yield layer(TransposedConvolution(5, (2, 2), (2, 2), bias=False), (2, 3, 4, 4))
    yield layer(Linear(4, bias=False), (2, 3, 2))
