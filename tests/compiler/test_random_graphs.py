"""Random tangles of convolutions, views and joins, which meet the planner's rules in odd combinations."""

import random

import numpy as np
import torch
import torch.nn.functional as F

from tests.compiler.rig import assert_agree, check, eagerly, on_device

SHAPE = (2, 8, 4, 4)


def tangle(seed, length=9):
    """Return a function of an image and weights. Every value keeps SHAPE, so any two can meet."""

    def function(x, w):
        choose = random.Random(seed).choice
        moves = [
            lambda a, b: F.conv2d(a, w, padding=1) * 0.2,
            lambda a, b: F.conv2d(a, w[..., 1:2, 1:2], w[:, 0, 0, 0]) * 0.3 + b,
            lambda a, b: F.conv2d(torch.cat([a, b], 1)[:, 4:12], w[..., :1, :1]) * 0.3,
            lambda a, b: F.conv2d(torch.cat([a, b], 1), torch.cat([w, w.tanh()], 1)[..., :1, :1]) * 0.2,
            lambda a, b: F.interpolate(F.max_pool2d(F.conv2d(a, w, padding=1).tanh(), 2), scale_factor=2),
            lambda a, b: F.linear(a.reshape(-1, 8), w[..., 0, 0]).reshape(SHAPE) * 0.3,
            lambda a, b: torch.cat([a, b], 0)[1:3],
            lambda a, b: torch.cat([a[..., 1:], b[..., :1]], 3),
            lambda a, b: F.leaky_relu(a, 0.1),
            lambda a, b: a + b,
            lambda a, b: a * b.sigmoid(),
            lambda a, b: a - b.mean((0, 2, 3), keepdim=True) * w[0, :, :1, :1].cos(),
            lambda a, b: a.softmax(choose([1, 3])) + b,
            lambda a, b: a.transpose(2, 3).flip(1),
            lambda a, b: a.permute(0, 2, 3, 1).reshape(SHAPE),
            lambda a, b: F.avg_pool2d(F.pad(a, (1, 0, 0, 1)), 2, 1),
        ]
        values = [x]
        for _ in range(length):
            values.append(choose(moves)(choose(values[-2:]), choose(values)))
        return values[-1], choose(values)

    return function


def check_training(seeds, device, **options):
    check({f"tangle {seed}": (tangle(seed), SHAPE, (8, 8, 3, 3)) for seed in seeds}, device, **options)


def check_predicting(seeds, device):
    def step(state, feed, observer):
        return {f"{seed} {at}": each for seed in seeds for at, each in enumerate(tangle(seed)(feed["x"], state["w"]))}

    x, w = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in (SHAPE, (8, 8, 3, 3)))
    assert_agree(on_device(step, {"x": x}, device, {"w": w}, predicts=True), eagerly(step, {"x": x}, {"w": w}))


def test_random_graphs_train_as_in_pytorch():
    check_training(range(4), "cpu")


def test_random_graphs_predict_as_in_pytorch():
    check_predicting(range(4, 16), "cpu")
