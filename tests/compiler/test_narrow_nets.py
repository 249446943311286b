"""Whole random nets in int8 and bfloat16, compiled as for other CPUs, against PyTorch."""

import contextlib
import math
from dataclasses import replace

import numpy as np
import pytest

from rewarm.compiler.kernels import dots
from rewarm.engines.choice import NATIVE
from rewarm.engines.native.targets import Platform
from rewarm.engines.torch.workspace import TorchWorkspace
from rewarm.model.job import Numerics, gradient_name
from tests.compiler import nets
from tests.compiler.rig import arrays_for
from tests.random_nets import random_model


@pytest.fixture
def pretend(monkeypatch):
    """Choose kernels for another instruction set, and narrow ones for every layer. This CPU runs their plain form."""
    own = Platform.target
    monkeypatch.setattr(dots, "_MIN_BFLOAT16_DEPTH", 2)
    monkeypatch.setattr(dots, "_ROWS_TO_REPAY_PACKING", 1)

    def choose(name):
        monkeypatch.setattr(Platform, "target", lambda *given: replace(own(*given), instructions=frozenset({name})))

    return choose


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def predict(model, inputs, engine, **options):
    with model.on("cpu", engine, **options) as net:
        return np.concatenate([each.ravel() for each in net.predict(inputs).values()])


@pytest.mark.parametrize(
    ("family", "seed", "instructions"), [("caffe", 3, "avx512vnni"), ("darknet", 1, "avx2"), ("torch7", 2, "dotprod")]
)
def test_a_quantized_net_agrees_with_pytorch(family, seed, instructions, pretend, tmp_path):
    pretend(instructions)
    model, inputs = random_model(family, seed, tmp_path)
    small = model.quantize(inputs, tolerance=math.inf)
    expected = predict(small, inputs, "torch")
    assert distance(expected, predict(model, inputs, "torch")) < 0.15
    assert distance(predict(small, inputs, "native"), expected) < 2e-3


@pytest.mark.parametrize(("family", "seed"), [("darknet", 1)])
def test_a_mixed_net_is_close_to_pytorch(family, seed, pretend, tmp_path):
    pretend("avx512bf16")
    model, inputs = random_model(family, seed, tmp_path)
    assert 1e-5 < distance(predict(model, inputs, "native", precision="mixed"), predict(model, inputs, "torch")) < 0.02


def test_mixed_gradients_are_close_to_pytorch_s(pretend):
    pretend("avx512bf16")
    exact = nets.gradients(nets.residual_net(batch=4, side=12))
    state, [feed] = arrays_for(exact)
    found = []
    for workspace, job in (
        (NATIVE.open(None), replace(exact, numerics=Numerics(mixed=True))),
        (TorchWorkspace("cpu"), exact),
    ):
        with contextlib.closing(workspace):
            workspace.write(state)
            workspace.run(workspace.prepare(job), feed)
            found.append(
                np.concatenate([each.ravel() for each in workspace.read(map(gradient_name, job.trained)).values()])
            )
    assert 1e-5 < distance(*found) < 0.05
