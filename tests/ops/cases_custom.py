import torch

import rewarm
from rewarm.model.ops.custom import RegisteredFunction
from tests.ops.table import Case


def gated(x, gate, weights, *, sharpness):
    return x * torch.sigmoid(sharpness * gate) * weights.reshape(1, -1, 1, 1), x.mean((2, 3))


def cases(random):
    rewarm.register_layer("GatedCase", gated, lambda x, gate: [x, x[:2]])
    yield Case(RegisteredFunction("GatedCase", '{"sharpness": 2}', ((3,),)), [(2, 3, 4, 5), (2, 1, 4, 5)])
