"""`rewarm devices --report`: try a device out, and write what happened into one file."""

import contextlib
import json
import os
import platform
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

import rewarm
from rewarm.cli.output import plain, say
from rewarm.engines.choice import EngineChoice, Preference, all_devices, choose, missing_devices
from rewarm.engines.peak import peak_flops
from rewarm.files.atomic import write_bytes

Findings = dict[str, Any]  # `passed`, and the figures behind it

_SECONDS = 100  # after which no further check starts
_LASTING_SECONDS = 10
_STEPS = 6
_AGREEMENT = 2e-3  # of the losses; rounding grows from step to step
_SLOWER = 1.5  # what a busy machine can do to two timings of the same work
_HEAP_SLACK = 2**24  # bytes by which an allocator's figure may wander
_PACKAGES = ("rewarm", "torch", "pyopencl", "onnxruntime", "numpy")
_SETTINGS = ("REWARM_OPENCL", "REWARM_INSTRUCTIONS", "CUDA_VISIBLE", "RUSTICL_", "POCL_", "OMP_NUM")
_SOLVER = """max_iter: 100000 base_lr: 0.0005 lr_policy: "fixed" momentum: 0.9 weight_decay: 0.0005
test_iter: 1 test_interval: 100000 test_initialization: false random_seed: 1"""


def _net() -> str:
    """Strided, depthwise and wide convolutions, batch norm, pooling, dropout and a dense layer."""

    def layer(name: str, kind: str, bottom: str, settings: str = "") -> str:
        return f'layer {{ name: "{name}" type: "{kind}" bottom: "{bottom}" top: "{name}" {settings} }}\n'

    def convolution(name: str, bottom: str, settings: str) -> str:
        options = f'convolution_param {{ kernel_size: 3 pad: 1 {settings} weight_filler {{ type: "msra" }} }}'
        return layer(name, "Convolution", bottom, options)

    source = 'layer {{ name: "data" type: "Data" top: "data" top: "label" include {{ phase: {} }} {} }}\n'
    batch = 'transform_param { scale: 0.004 } data_param { source: "images" batch_size: 16 }'
    return "".join(
        [
            *(source.format(phase, batch) for phase in ("TRAIN", "TEST")),
            convolution("strided", "data", "num_output: 32 stride: 2"),
            layer("norm", "BatchNorm", "strided") + layer("relu", "ReLU", "norm"),
            convolution("wide", "relu", "num_output: 32"),
            layer("pool", "Pooling", "wide", "pooling_param { pool: MAX kernel_size: 2 stride: 2 }"),
            convolution("depthwise", "pool", "num_output: 32 group: 32"),
            layer("drop", "Dropout", "depthwise", "dropout_param { dropout_ratio: 0.1 }"),
            layer(
                "score",
                "InnerProduct",
                "drop",
                'inner_product_param { num_output: 10 weight_filler { std: 0.01 type: "gaussian" } }',
            ),
            layer("loss", "SoftmaxWithLoss", "score", 'bottom: "label"'),
        ]
    )


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


class Trial:
    """Each check goes on from where the one before left the run."""

    def __init__(self, device: str, folder: Path, stack: contextlib.ExitStack) -> None:
        self.asked, self.folder, self.stack = device, folder, stack
        images = np.random.default_rng(0).integers(0, 256, (64, 3, 32, 32), np.uint8)
        labels, self.image = np.arange(64) % 10, {"data": images[:1] * np.float32(0.004)}
        np.savez(folder / "data.npz", x_train=images, y_train=labels, x_test=images[:16], y_test=labels[:16])
        write_bytes(folder / "net.prototxt", _net().encode())
        write_bytes(
            folder / "solver.prototxt",
            f"net: {json.dumps(str(folder / 'net.prototxt'), ensure_ascii=False)} {_SOLVER}".encode(),
        )

    def open(self, name: str, place: dict[str, str], resume: Path | None = None) -> rewarm.Trainer:
        start: dict[str, Any] = {"resume": resume} if resume else {"source": self.folder / "solver.prototxt"}
        options = {**start, **place, "data": self.folder / "data.npz", "out": self.folder / name}
        return self.stack.enter_context(rewarm.Trainer(**options, quiet=True))

    def held(self) -> int:
        return self.choice.engine.held_memory(self.choice.device)

    def grew(self, before: int) -> Findings:
        allowed = 0 if self.choice.placement.device.startswith("opencl") else _HEAP_SLACK
        return {"passed": (after := self.held()) <= before + allowed, "bytes before": before, "bytes after": after}

    def self_test(self) -> Findings:
        found = all_devices(check=True)
        self.choice: EngineChoice = choose(self.asked, None, Preference(True, "it is the CPU's fastest"), training=True)
        self.place = {"device": self.choice.placement.device, "engine": self.choice.placement.engine}
        return {"passed": True, "placement": str(self.choice.placement), "devices": found}

    def training(self) -> Findings:
        self.run, self.reference = self.open("run", self.place), self.open("cpu", {"device": "cpu", "engine": "torch"})
        losses, expected = self.run.step(_STEPS), self.reference.step(_STEPS)
        return {"passed": np.allclose(losses, expected, _AGREEMENT, 0), "losses": losses, "on the CPU": expected}

    def testing(self) -> Findings:
        before = self.held()
        self.run.test()
        self.run.step()
        return self.grew(before)

    def resuming(self) -> Findings:
        resumed = self.open("resumed", self.place, self.run.save())
        same = np.allclose(resumed.step(_STEPS), self.run.step(_STEPS), _AGREEMENT, 0)
        turns = [[_seconds(each.step) for each in (self.run, resumed)] for _ in range(12)]
        fresh, later = np.min(turns, 0)
        resumed.close()
        return {"passed": same and later < _SLOWER * fresh, "same losses": same, "seconds a step": [fresh, later]}

    def moving(self) -> Findings:
        here = self.open("moved here", self.place, self.reference.save())
        there = self.open("moved there", {"device": "cpu", "engine": "torch"}, self.run.save())
        pairs = [[one.step()[0], other.step()[0]] for one, other in ((here, self.reference), (there, self.run))]
        here.close()
        return {"passed": all(np.isclose(a, b, _AGREEMENT, 0) for a, b in pairs), "losses of moved and unmoved": pairs}

    def lasting(self) -> Findings:
        self.run.step()
        before, deadline, times = self.held(), time.perf_counter() + _LASTING_SECONDS, list[float]()
        while len(times) < 10 or (len(times) < 300 and time.perf_counter() < deadline):
            times.append(_seconds(self.run.step))
        early, late = map(np.min, np.array_split(times, 2))
        found = self.grew(before) | {"steps": len(times), "seconds a step, early and late": [early, late]}
        return found | {"passed": found["passed"] and late < _SLOWER * early}

    def staying(self) -> Findings:
        self.net = self.stack.enter_context(self.run.model.on(**self.place))
        with ThreadPoolExecutor(1) as thread:
            compared = thread.submit(rewarm.compare, self.run.model, self.net, self.image).result()
        places = {(each.placement.device, each.placement.engine) for each in (self.net, self.run)}
        refusal = ""
        try:
            self.run.model.on("cuda:999").close()
        except rewarm.RewarmError as error:
            refusal = str(error)
        passed = places == {tuple(self.place.values())} and bool(refusal) and compared.first is None
        return {"passed": passed, "first layer that differs": compared.first, "an absent device": refusal}

    def timings(self) -> Findings:
        return {
            "passed": True,
            "seconds a prediction": min(_seconds(lambda: self.net.predict(self.image)) for _ in range(20)),
            "seconds a step": _seconds(lambda: self.run.step(10)) / 10,
            "peak GFLOP/s": peak_flops(self.choice) / 1e9,
        }


_CHECKS = {
    "self-test": Trial.self_test,
    "training agrees with the CPU": Trial.training,
    "testing adds no memory": Trial.testing,
    "a resumed run is as fast": Trial.resuming,
    "snapshots open on other devices": Trial.moving,
    "nothing slows down or grows": Trial.lasting,
    "work runs where it was asked to": Trial.staying,
    "timings": Trial.timings,
}


def write_report(device: str, path: Path) -> dict[str, Any]:
    """The file is written before each check too, so that it names the one in which a driver crashed or hung."""
    checks: dict[str, Findings] = {name: {"result": "not run"} for name in _CHECKS}
    report, deadline = {"asked for": device, **_machine(), "checks": checks}, time.perf_counter() + _SECONDS
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        trial = Trial(device, Path(folder), stack)
        for name, check in _CHECKS.items():
            say(f"{name} ...")
            checks[name] = {"result": "did not finish"}
            _write(report, path)
            checks[name] = _outcome(check, trial)
            _write(report, path)
            if "error" in checks[name] or time.perf_counter() > deadline:
                break
    return report


def _outcome(check: Callable[[Trial], Findings], trial: Trial) -> Findings:
    began = time.perf_counter()
    try:
        found = check(trial)
    except Exception as error:
        found = {"passed": False, "error": str(error), "traceback": traceback.format_exc().splitlines()}
    return {"result": "passed" if found.pop("passed") else "failed", "seconds": time.perf_counter() - began, **found}


def _machine() -> dict[str, Any]:
    installed = {each.name.lower(): each.version for each in metadata.distributions()}
    return {
        "system": platform.platform(),
        "versions": {"python": platform.python_version(), **{name: installed.get(name) for name in _PACKAGES}},
        "environment": {
            name: value for name, value in os.environ.items() if name.startswith(_SETTINGS) and "DIR" not in name
        },
        "missing": missing_devices(),
    }


def _write(report: dict[str, Any], path: Path) -> None:
    """The file is meant for strangers, so tracebacks lose the user's name."""
    home = json.dumps(str(Path.home()) + os.sep)[1:-1]
    write_bytes(path, json.dumps(plain(report), indent=1).replace(home, "~/").encode())
