"""A numeric test of a device: some drivers give wrong numbers without any error."""

import contextlib
from dataclasses import replace

import numpy as np

from rewarm.engines.device import Device
from rewarm.errors import DeviceError
from rewarm.files import cache
from rewarm.model.builder import GraphBuilder
from rewarm.model.job import Spec, prediction_job
from rewarm.model.ops.convolution import Convolution

_FAILED = "failed-devices"
_TOLERANCE = 1e-4


def checked(device: Device) -> Device:
    """Test the device afresh, and remember the verdict."""
    if device.name.startswith("opencl"):
        from rewarm.engines.opencl.devices import self_test

        return replace(device, problem=self_test(device.name, fresh=True))
    problem = _check_torch(device.name)
    cache.put(_FAILED, _key(device), problem.encode())
    return replace(device, problem=problem)


def known_problem(device: Device) -> str:
    """An OpenCL device is tested before its first use; others only by `rewarm devices --check`."""
    if device.problem:
        return device.problem
    if device.name.startswith("opencl"):
        from rewarm.engines.opencl.devices import self_test

        return self_test(device.name)
    return (cache.get(_FAILED, _key(device)) or b"").decode()


def _key(device: Device) -> str:
    return cache.key_of(device.name, device.description)


def _check_torch(name: str) -> str:
    from rewarm.engines.torch.workspace import TorchWorkspace

    random, builder = np.random.default_rng(0), GraphBuilder()
    x, weights = random.standard_normal((2, 16, 12, 12), np.float32), random.standard_normal((8, 16, 3, 3), np.float32)
    builder.apply("y", Convolution(8, (3, 3), bias=False), builder.input("x", x.shape), name="y", parameters=["w"])
    try:
        with contextlib.closing(TorchWorkspace(name)) as workspace:
            workspace.write({"w": weights})
            program = workspace.prepare(prediction_job(builder.finish(["y"]), {"x": Spec(x.shape)}))
            workspace.run(program, {"x": x})
            found = workspace.fetch(program)["y"]
    except (DeviceError, RuntimeError) as error:
        return f"it failed its self-test ({error}); after mending it, run `rewarm devices --check`"
    expected = np.einsum("nchwrs,kcrs->nkhw", np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3)), weights)
    if np.abs(found - expected).max() <= _TOLERANCE * np.abs(expected).max():
        return ""
    return "it gave wrong numbers in its self-test; after mending it, run `rewarm devices --check`"
