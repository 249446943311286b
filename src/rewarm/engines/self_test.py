"""A numeric test of a device against NumPy: some drivers give wrong numbers without any error."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from rewarm.engines.workspace import Workspace
from rewarm.errors import DeviceError
from rewarm.files import cache

_VERDICTS, _EDITION = "self-tests", "3"
# Sums as long as a real layer's, and sizes that fill no tile evenly.
_SHAPES = ((1, 256, 7, 8), (24, 256, 3, 3), (3, 1000))
_TOLERANCE = 1e-3  # of the largest value; a wrong driver is off by far more


def recorded(identity: str) -> str | None:
    """Return the last verdict on the device and driver that `identity` names."""
    known = cache.get(_VERDICTS, cache.key_of(identity, _EDITION))
    return None if known is None else known.decode(errors="replace")


def verdict(identity: str, open_workspace: Callable[[], Workspace[Any]], own_test: Callable[[], str] = str) -> str:
    """Test a device, and return what is wrong with it, or nothing. `own_test` is one that only its engine needs."""
    try:
        with contextlib.closing(open_workspace()) as workspace:
            fault = own_test() or _wrong_answers(workspace)
    except (DeviceError, RuntimeError) as error:
        return f"it failed its self-test: {error}"  # not kept, as a full disk or a lack of memory passes
    found = fault and f"it failed its self-test: {fault}. Update its driver, then run `rewarm devices --check`"
    cache.put(_VERDICTS, cache.key_of(identity, _EDITION), found.encode())
    return found


def _wrong_answers(workspace: Workspace[Any]) -> str:
    from rewarm.model.builder import GraphBuilder
    from rewarm.model.job import Spec, prediction_job
    from rewarm.model.ops.convolution import Convolution
    from rewarm.model.ops.normalisation import Softmax
    from rewarm.model.ops.pointwise import Activation

    random, net = np.random.default_rng(0), GraphBuilder()
    x, w, scores = (random.standard_normal(shape, np.float32) for shape in _SHAPES)
    y = net.apply("y", Convolution(len(w), (3, 3), bias=False), net.input("x", x.shape), name="y", parameters=["w"])
    net.apply("convolution", Activation("relu"), y, name="convolution")
    net.apply("softmax", Softmax(), net.input("scores", scores.shape), name="softmax")
    feed, windows = {"x": x, "scores": scores}, np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    answers = {
        "convolution": np.maximum(np.einsum("ncyxrs,fcrs->nfyx", windows, w), 0),
        "softmax": np.exp(scores) / np.exp(scores).sum(1, keepdims=True),
    }
    workspace.write({"w": w})
    job = prediction_job(net.finish(list(answers)), {name: Spec(each.shape) for name, each in feed.items()})
    program = workspace.prepare(job)
    workspace.run(program, feed)
    for name, found in workspace.fetch(program).items():
        error = np.abs(found - answers[name]).max() / np.abs(answers[name]).max()
        if not error <= _TOLERANCE:
            return f"a {name} is off by {error:.2g} of its largest value"
    return ""
