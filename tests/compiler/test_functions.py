"""Generated kernels against eager PyTorch, values and gradients. Each table is compiled as one program."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from rewarm.compute.tracing import trace_step
from rewarm.errors import DeviceError
from rewarm.model.job import Spec
from tests.compiler.rig import assert_agree, check, eagerly, on_device
from tests.conftest import ROOT

IMAGE = (2, 11, 6, 7)
EDGES = np.float32([np.nan, np.inf, -np.inf, 0, -0.5, 3, 88, -100, 89.5, -120] * 8)
HOLED = np.where(np.arange(16 * 36).reshape(1, 16, 6, 6) % 23, np.arange(36).reshape(6, 6) % 5, np.nan)


def channels_last(x):
    """Only a convolution's results lie with their channels last."""
    return F.conv2d(x, torch.from_numpy(np.eye(x.shape[1], dtype=np.float32)[..., None, None]))


def below(x, count):
    return (x.detach().abs() * 100).long() % count


def integers(x):
    n = (x * 20).int()
    return n // 3, n % -4, torch.fmod(n, 5), n * 0x45D9F3B1, (n >> 2) ^ ~n, n.to(torch.uint8), n.abs().clamp(2, 9)


def truths(x, y):
    a, b = x > 0, y <= 0.2
    return a & b, a | ~b, a ^ b, a == b, (a & b).any(1), (a | b).all(0), a.sum(1), torch.where(a, 1.5, y)


ARITHMETIC = {
    "waves": (lambda x: x.sin() + x.cos() * x.atan() + x.erf() + (x * 0.3).tan().tanh(), (70,)),
    "powers": (lambda x: [(x.abs() + 0.5) ** power for power in (-2, -0.75, 0, 0.5, 1.7, 3)] + [2**x], (3, 21)),
    "logarithms": (lambda x: x.abs().log() + x.abs().log1p() * x.expm1() + F.logsigmoid(x), (5, 13)),
    "roundings": (lambda x: [(x * 3).floor() + (x * 3).ceil() * 10, (x * 3).round(), x.sign(), x % 0.7], (90,)),
    "decomposed": (lambda x: F.gelu(x) + F.hardswish(x) + F.softsign(x) + F.smooth_l1_loss(x, x.flip(0)), (19,)),
    "extremes": (lambda x, y: torch.maximum(x, y) * torch.minimum(x, y).clamp(-1, 0.5), (4, 1, 9), (3, 9)),
    "integers": (integers, (67,)),
    "truths": (truths, (9, 17), (9, 17)),
    "edges": (lambda x: [each.detach() for each in (x.relu(), F.leaky_relu(x), x.sigmoid(), x.clamp(-1, 1))], EDGES),
    "exponential": (lambda x: (x.detach().exp() + 1e-30).log(), EDGES),
    "scalar": (lambda x, y: x * y.sum() + x.mean(), (), (1, 1)),
}

MOVEMENT = {
    "views": (lambda x: channels_last(x).permute(0, 2, 1, 3).reshape(4, -1)[1::2, 5:].flip(1).t(), IMAGE),
    "selected": (lambda x: [x[0, :, -1], x.unbind(2)[3].roll(2, 1), x[..., 0].repeat(2, 1, 2).tril()], IMAGE),
    "joined": (lambda x, y: torch.cat([y.exp(), torch.cat([channels_last(x), y, y], 1), x], 1), IMAGE, (2, 5, 6, 7)),
    "stacked": (lambda x: torch.stack([x, x * 2, x.flip(0)], -1).split([1, 3], 1), (3, 4)),
    "cut channels": (lambda x: channels_last(channels_last(x)[:, 8:] * 2), (1, 24, 5, 5)),
    "padded": (lambda x: F.pad(channels_last(x), (1, -2, 0, 2, 3, 2), value=0.5), IMAGE),
    "mirrored": (lambda x: F.pad(x, (2, 1, 0, 3), "reflect") + F.pad(x, (0, 3, 2, 1), "replicate"), IMAGE),
    "shuffled": (lambda x: F.pixel_unshuffle(F.pixel_shuffle(channels_last(x), 2)[..., 2:], 2), (1, 36, 3, 4)),
    "gathered": (lambda x, at: x.gather(1, below(at, 9)), (3, 9, 10), (3, 12, 10)),
    "gathered once": (lambda x, at: x.gather(-1, below(at, 9)), (17, 9), (17, 2)),
    "embedded": (lambda table, at: F.embedding(below(at, 6), table), (6, 19), (4, 5)),
    "subscripted": (lambda x, at: [x[below(at, 2), :, below(at, 6) - 6], x[:, [3, 3, 0]]], IMAGE, (7,)),
    "sorted": (lambda x: [*x.sort(0), *x.topk(3), x.cumsum(1)], (6, 10)),
}

WINDOWS = {
    "overlapping": (lambda x: F.max_pool2d(channels_last(x), 3, 2, 1, ceil_mode=True, return_indices=True), IMAGE),
    "dilated": (lambda x: F.max_pool2d(x, (2, 3), (3, 1), dilation=2), IMAGE),
    "tied": (lambda x: F.max_pool2d(channels_last(x).relu(), 2), IMAGE),
    "holed": (lambda x: [F.max_pool2d(x.detach(), 2), F.max_pool2d(x.detach(), 3), x.detach().amax(1)], HOLED),
    "averaged": (lambda x: F.avg_pool2d(channels_last(x), 3, 2, 1, True, False), IMAGE),
    "adaptive": (lambda x: F.adaptive_avg_pool2d(x, (4, 3)), IMAGE),
    "nearest": (lambda x: [F.interpolate(channels_last(x), scale_factor=2), F.interpolate(x, (4, 10))], IMAGE),
    "bilinear": (lambda x: F.interpolate(channels_last(x), (9, 5), mode="bilinear"), IMAGE),
    "unfolded": (lambda x: [F.unfold(x, 2, padding=1, stride=2), x.unfold(1, 3, 2)], (1, 7, 4, 3)),
    "line": (lambda x, w: F.conv1d(x, w, stride=2, padding=1), (2, 3, 9), (4, 3, 3)),
    "volume": (
        lambda x, w: F.conv_transpose3d(x, w, stride=2, padding=(1, 0, 0), groups=2),
        (1, 4, 3, 2, 2),
        (4, 1, 3, 2, 1),
    ),
}

REDUCTIONS = {
    "rows": (lambda x: [x.sum(1), *x.max(1), x.softmax(1), x.var(1)], (5, 77)),
    "columns": (lambda x: [x.mean(0), x.argmin(0), x.log_softmax(0)], (13, 22)),
    "prime": (lambda x: [(x * x).sum(), x.max()], (40_009,)),
    "chunked": (lambda x: channels_last(x).sum((0, 2, 3)), (3, 5, 37, 41)),
    "normalised": (
        lambda x, a, b: torch.native_batch_norm(channels_last(x) + 30, a, b, None, None, True, 0.1, 1e-5),
        (2, 20, 44, 40),
        (20,),
        (20,),
    ),
    "batched": (lambda a, b: torch.bmm(a.transpose(1, 2), b.expand(3, 5, 6)).relu(), (3, 5, 4), (5, 6)),
}


def with_running_statistics(x, scale, training):
    stored = [torch.linspace(0.5, 1.5, 11) + 0 * scale.detach() for _ in range(2)]
    return F.batch_norm(x, *stored, scale, None, training, 0.25), *stored


NORMS = {
    "layer": (lambda x, scale, shift: F.layer_norm(x, (6, 7), scale, shift), IMAGE, (6, 7), (6, 7)),
    "plain layer": (lambda x: F.layer_norm(x, (7,)), (3, 7)),
    "group": (lambda x, scale, shift: F.group_norm(x, 3, scale, shift), (2, 12, 5, 4), (12,), (12,)),
    "stored": (lambda x, scale: with_running_statistics(x, scale, False), IMAGE, (11,)),
    "running": (lambda x, scale: with_running_statistics(x, scale, True), IMAGE, (11,)),
}
WHOLE = np.arange(-300, 300, dtype=np.float32)
DTYPES = {
    "bfloat16": (lambda x, y: (x.bfloat16() * y.bfloat16() + 1.5).exp(), IMAGE, IMAGE),
    "bfloat16 edges": (lambda x: x.detach().bfloat16(), EDGES),
    "bfloat16 stored": (lambda x: F.max_pool2d(x.detach().bfloat16() * 3, 3, 1).sum(1), IMAGE),
    "bfloat16 product": (lambda a, b: a.detach().bfloat16() @ b.detach().bfloat16(), (3, 4), (4, 5)),
    "wrapping": (lambda x: (x.int().to(torch.int8) * 3, x.short() * 200, x.int().byte() + x.int().char()), WHOLE),
}
TABLES = {
    "norms": NORMS,
    "dtypes": DTYPES,
    "arithmetic": ARITHMETIC,
    "movement": MOVEMENT,
    "windows": WINDOWS,
    "reductions": REDUCTIONS,
}


@pytest.mark.parametrize("table", TABLES)
def test_kernels_for_cpus_agree_with_pytorch(table):
    check(TABLES[table])


def test_kernels_for_gpus_agree_with_pytorch(opencl):
    every = ARITHMETIC | MOVEMENT | WINDOWS | REDUCTIONS
    check({name: every[name] for name in ("integers", "gathered", "holed", "rows", "prime")}, opencl, family="gpu")


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_a_type_that_cannot_be_kept_is_refused(dtype):
    with pytest.raises(DeviceError, match=str(dtype)):
        trace_step(lambda state, feed, observer: {"y": feed["x"].to(dtype)}, {}, {"x": Spec((3,))})


def test_the_scratch_may_lie_in_several_slabs(opencl):
    check({"rows": REDUCTIONS["rows"]}, opencl, slab_limit=2048)


def test_state_is_replaced_as_if_all_at_once():
    def step(state, feed, observer):
        a, b, c, d = state.values()
        state.update(a=b, b=a, c=c.t() + 1, d=d * 2 + feed["x"].float())
        return {"old": d.sum(0), "same": a, "fed": feed["x"].float()}

    random = np.random.default_rng(0)
    state = {name: random.standard_normal((40, 40), np.float32) for name in "abcd"}
    feed = {"x": random.integers(0, 256, (40, 40), np.uint8)}
    assert_agree(on_device(step, feed, state=state), eagerly(step, feed, state))


def test_positions_out_of_range_stay_inside_their_array():
    def step(state, feed, observer):
        at = feed["at"].long()
        return {"read": feed["x"].gather(0, at), "written": torch.zeros(3).index_add(0, at, torch.ones(5))}

    found = on_device(step, {"x": np.float32([1, 2, 3]), "at": np.float32([-9e8, 1, 1, 7, 9e8])})
    assert found["read"].tolist() == [1, 2, 2, 3, 3]
    assert found["written"].tolist() == [1, 2, 2]


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")
def test_generated_kernels_have_no_race_and_no_stray_access(tmp_path):
    script = """
from tests.compiler.test_functions import *
tiny = {"rows": REDUCTIONS["rows"], "padded": (lambda x: F.max_pool2d(F.pad(x, (2, 1)), 3, 2, 1), (1, 2, 5, 17))}
for family in ("gpu", "cpu"):
    check(tiny | {"gathered": MOVEMENT["gathered once"]}, "opencl", family=family)
"""
    log = tmp_path / "log"
    subprocess.run(["oclgrind", "--data-races", "--log", log, sys.executable, "-c", script], cwd=ROOT, check=True)
    assert log.read_text() == ""
