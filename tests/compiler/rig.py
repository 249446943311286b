"""Run PyTorch functions and small graphs through the compiler, beside their eager answers."""

import contextlib
import dataclasses

import numpy as np
import torch

from rewarm.compiler.pipeline import compile
from rewarm.compute.execute import UNOBSERVED
from rewarm.compute.tracing import trace_step
from rewarm.engines.native.runtime import NativeRuntime
from rewarm.engines.opencl.devices import driver_of
from rewarm.engines.opencl.runtime import OpenCLRuntime
from rewarm.model.job import COUNTERS, SETTINGS, WEIGHING, Spec
from tests.bochs import runtime as bochs


def with_gradients(functions):
    """Return a step that gives each function's results, and the gradients of a weighted sum of them."""

    def step(state, feed, observer=None):
        outputs = {}
        for name, (function, *shapes) in functions.items():
            with observer.scope(name, "forward") if observer else contextlib.nullcontext():
                inputs = [feed[f"{name}/{at}"].detach().requires_grad_() for at in range(len(shapes))]
                results = function(*inputs)
                results = [results] if isinstance(results, torch.Tensor) else list(results)
                outputs |= {f"{name}: result {at}": each.detach().float() for at, each in enumerate(results)}
                terms = [(each * _weights(each.shape)).sum() for each in results if each.requires_grad]
                found = torch.autograd.grad(sum(terms), inputs, allow_unused=True) if terms else ()
                outputs |= {f"{name}: gradient {at}": each for at, each in enumerate(found) if each is not None}
        return outputs

    return step


def _weights(shape):
    return torch.from_numpy(np.asarray(np.random.default_rng(1).standard_normal(shape), np.float32))


def inputs_of(functions):
    """An input is a shape, filled with normal values, or an array."""
    random = np.random.default_rng(0)
    return {
        f"{name}/{at}": np.asarray(each if isinstance(each, np.ndarray) else random.standard_normal(each), np.float32)
        for name, (_, *shapes) in functions.items()
        for at, each in enumerate(shapes)
    }


def specs_of(arrays):
    return {name: Spec(array.shape, array.dtype.name) for name, array in arrays.items()}


def runtime_on(device):
    """`device` is an OpenCL device, "cpu" for the native engine, or a class of CPU to emulate."""
    if device in bochs.MODELS:
        return bochs.EmulatedRuntime(device)
    return NativeRuntime() if device == "cpu" else OpenCLRuntime(driver_of(device))


def on_device(step, feed, device="cpu", state=None, predicts=False, **target):
    """Return the outputs and the state after one run. `target` overrides fields of the device's."""
    state = state or {}
    trace = dataclasses.replace(trace_step(step, specs_of(state), specs_of(feed)), predicts=predicts)
    with contextlib.closing(runtime_on(device)) as runtime:
        plan = compile(trace, dataclasses.replace(runtime.target, **target))
        runtime.write(state)
        program = runtime.load(plan)
        for _ in range(1 + predicts):  # the second run relies on what the prologue left
            runtime.run(program, feed)
        return runtime.fetch(program) | runtime.read(state)


def eagerly(step, feed, state=None):
    state, feed = ({name: torch.from_numpy(each) for name, each in arrays.items()} for arrays in (state or {}, feed))
    outputs = step(state, feed, UNOBSERVED)
    return {name: each.detach().numpy() for name, each in (outputs | state).items()}


def assert_agree(found, expected, tolerance=2e-5):
    assert found.keys() == expected.keys()
    for name, wanted in expected.items():
        assert found[name].shape == wanted.shape, name
        allowed = tolerance * np.abs(wanted[np.isfinite(wanted)]).max(initial=0.1)
        np.testing.assert_allclose(found[name], wanted, rtol=0, atol=allowed, err_msg=name)


def check(functions, device="cpu", **options):
    step, feed = with_gradients(functions), inputs_of(functions)
    assert_agree(on_device(step, feed, device, **options), eagerly(step, feed))


def arrays_for(*jobs):
    """Return a starting state for the jobs, and a feed for each."""
    random = np.random.default_rng(0)

    def start(name, spec):
        if name.startswith("$"):
            return np.zeros(spec.shape, spec.dtype)
        if len(spec.shape) < 2:
            return random.uniform(0.5, 1, spec.shape).astype(np.float32)
        return (random.standard_normal(spec.shape) / np.sqrt(np.prod(spec.shape[1:]))).astype(np.float32)

    fixed = {COUNTERS: np.int32([7, 0, 0]), WEIGHING: np.float32([0, 1, 4]), SETTINGS: np.float32([0.01, 0.9])}
    state = {name: start(name, spec) for job in jobs for name, spec in job.state().items()}
    feeds = [
        {name: fixed.get(name, random.random(spec.shape).astype(spec.dtype)) for name, spec in job.feeds().items()}
        for job in jobs
    ]
    return state, feeds
