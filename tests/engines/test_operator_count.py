"""The torch engine's ways for GPUs, where each operator costs a launch. The CPU runs them here."""

import collections
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import rewarm
from benchmarks import darknet_nets
from rewarm.compute.noise import Noise
from rewarm.compute.ops import normalisation
from rewarm.compute.optimizers import UpdateStep
from rewarm.compute.registry import Call
from rewarm.compute.steps import step_of
from rewarm.engines.runner import specs_of
from rewarm.model import optimizers
from rewarm.model.job import Job, Spec
from rewarm.model.ops.normalisation import BatchNorm
from rewarm.training.memory.planner import gradients_job, update_job
from tests.compiler.nets import residual_net, updating
from tests.compiler.rig import arrays_for, assert_agree, eagerly
from tests.ops.table import Case, training_graph

CPU = torch.device("cpu")


class Counting(TorchDispatchMode):
    """Views and bare allocations launch nothing."""

    def __init__(self):
        super().__init__()
        self.counts = collections.Counter()

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        self.counts[operator.__name__] += not (operator.is_view or operator.__name__.startswith("empty"))
        return operator(*arguments, **(named or {}))


def test_a_yolov4_tiny_step_has_under_600_operators(tmp_path, monkeypatch):
    monkeypatch.setattr(normalisation, "_on_gpu", lambda x: True)
    published = "[yolo]\niou_loss=ciou\niou_normalizer=0.07\nscale_x_y=1.05\n"
    (tmp_path / "net.cfg").write_text(darknet_nets.yolov4_tiny().replace("[yolo]\n", published))
    stage = rewarm.load(tmp_path / "net.cfg")._data.recipe.stages[0]
    gradients = gradients_job(stage, {"data": Spec((2, 3, 64, 64)), "truth": Spec((2, 4, 5))})
    update, counting = update_job(stage), Counting()
    for job, step in ((gradients, step_of(gradients, CPU)), (update, UpdateStep(update, 2**24, bundled=True))):
        state, feed = (
            {name: torch.ones(spec.shape, dtype=getattr(torch, spec.dtype)) for name, spec in specs.items()}
            for specs in (job.state(), job.feeds())
        )
        step(state, feed)
        with counting:
            step(state, feed)
    assert counting.counts["convolution.default"] == 21 and counting.counts["atan.default"] == 4
    assert counting.counts.total() < 600


@pytest.mark.parametrize("shape", [(3, 4, 5, 2), (6, 5)], ids=str)
@pytest.mark.parametrize("settings", [{}, {"unbiased": True}, {"averaging": "sums", "affine": False}], ids=str)
def test_the_library_s_batch_norm_gives_the_same_numbers(shape, settings, monkeypatch):
    graph, feed, weights = training_graph(Case(BatchNorm(statistics="batch", **settings), [shape]))
    trained = [key for key in weights if key not in list(weights)[: 3 if "averaging" in settings else 2]]
    job = Job("gradients", graph, specs_of(feed), {"y": graph.value("output0")}, tuple(trained))
    state, [feed] = arrays_for(job)
    expected, before = eagerly(step_of(job, CPU), feed, state), {key: each.copy() for key, each in state.items()}
    monkeypatch.setattr(normalisation, "_on_gpu", lambda x: True)
    assert_agree(eagerly(step_of(job, CPU), feed, state), expected)
    np.testing.assert_equal(state, before)


def test_cudnn_s_backward_pass_is_given_no_slice(monkeypatch):
    monkeypatch.setattr(normalisation, "_on_gpu", lambda x: True)
    x, statistics = torch.ones(2, 6, 3, 3, requires_grad=True), [torch.ones(3) for _ in range(4)]
    y = normalisation.batch_norm(BatchNorm(statistics="batch"), Call([x[:, 3:]], statistics, None, 0))
    assert y.grad_fn.saved_tensors[0].is_contiguous()


def test_noise_is_two_rounds_of_murmur_in_few_operators():
    def mix(bits):
        bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
        bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
        return bits ^ bits >> 16

    def expected(key, first_sample, stream):
        index = np.arange(15, dtype=np.uint32) + np.uint32((5 * first_sample + stream * 0x9E3779B1) % 2**32)
        return (mix(mix(index) ^ np.uint32(key % 2**32)) % 2**24).reshape(3, 5) / 2**24

    np.testing.assert_array_equal(Noise(CPU).uniform((3, 5), 7), expected(0, 0, 7))
    noise = Noise(CPU, *torch.tensor([-123456789, 2**29], dtype=torch.int32))
    for stream in (1, 2**32 - 2):
        with Counting() as counting:
            found = noise.uniform((3, 5), stream)
        np.testing.assert_array_equal(found, expected(-123456789, 2**29, stream))
    assert counting.counts.total() <= 24


RULES = [
    *(optimizers.Momentum(rate_inside=inside) for inside in (False, True)),
    *(
        getattr(optimizers, name)()
        for name in ["SGD", "Nesterov", "AdaGrad", "AdaGradNorm", "RMSProp", "AdaDelta", "Adam"]
    ),
]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: type(rule).__name__)
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_bundled_updates_give_the_same_numbers(rule, penalty):
    job = updating(residual_net())
    job = replace(job, update=replace(job.update, rule=rule, decay=0.01, penalty=penalty, clip=1.0))
    state, [feed] = arrays_for(job)
    state = {name: np.abs(each) if name.startswith("$") else each for name, each in state.items()}
    bundled = UpdateStep(job, max(each.size for each in state.values()), bundled=True)
    assert len(bundled.bundles) > 1 or isinstance(rule, optimizers.AdaGradNorm)
    assert_agree(eagerly(bundled, feed, state), eagerly(UpdateStep(job), feed, state))
