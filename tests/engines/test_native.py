"""The native engine's own parts: its maths, its pool, its instruction sets and its libraries."""

import gc
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from rewarm import host
from rewarm.engines.compiled.executables import executable_of
from rewarm.engines.native import libraries, pool, sources, toolchain
from rewarm.engines.native.targets import LEVELS, Platform
from rewarm.errors import DeviceError
from tests.compiler.nets import Linear, Net, gradients, updating
from tests.compiler.rig import arrays_for, on_device
from tests.engines.jobs import PREDICTING, SMALL, assert_like_torch, opened, results_of, run

linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
ODD = np.float32([0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 1e-20, 88, -100, np.inf, -np.inf, np.nan])
UNARY = ("exp", "expm1", "log", "log1p", "tanh", "sinh", "cosh", "atan", "asin", "acos", "sin", "cos", "tan", "erf")


def test_each_function_is_right_to_a_few_units_in_the_last_place():
    random = np.random.default_rng(0)
    spread = random.choice([-1, 1], 4003) * np.exp(random.uniform(-12, 4.4, 4003))
    x = np.concatenate([np.repeat(ODD, len(ODD)), spread]).astype(np.float32)
    y = np.concatenate([np.tile(ODD, len(ODD)), random.uniform(-6, 6, 4003)]).astype(np.float32)

    def step(state, feed, observer):
        found = {name: getattr(torch, name)(feed["x"]) for name in UNARY}
        return found | {name: getattr(torch, name)(feed["x"], feed["y"]) for name in ("pow", "atan2", "fmod")}

    found = on_device(step, {"x": x, "y": y})
    for name, exact in step({}, {"x": torch.tensor(x).double(), "y": torch.tensor(y).double()}, None).items():
        rows = ~(np.abs(x) > 2**29 * np.abs(y)) if name == "fmod" else slice(None)
        np.testing.assert_allclose(found[name][rows], exact.float()[rows], rtol=5e-7, atol=2e-38, err_msg=name)


@pytest.fixture
def threads(monkeypatch):
    """Set the size of a new pool, whatever the number of cores."""

    def have(count):
        monkeypatch.setattr(host, "threads", lambda: count)
        pool._pool.cache_clear()

    yield have
    pool._pool.cache_clear()


def wide_jobs():
    net = Net()
    graph = net.classify(net.layer("hidden", Linear(256), net.input("data", (256, 300))))
    return [gradients(graph), updating(graph)]


@pytest.mark.parametrize("count", [3, 64])
def test_results_never_vary_with_more_threads_than_cores(count, threads):
    threads(count)
    jobs = wide_jobs()
    state, feeds = arrays_for(*jobs)
    with opened("native") as workspace:
        assert_like_torch(workspace, jobs)
        assert workspace.prepare(jobs[0]).loaded._tables[1][:, 3].max() >= min(count, 32)
        first, *others = (results_of(workspace, jobs, state, feeds) for _ in range(40))
    assert all(np.array_equal(other[name], first[name]) for other in others for name in first)


def test_threads_with_small_stacks_may_call_at_once(threads):
    def call(_):
        with opened("native") as workspace:
            for _ in range(10):
                assert_like_torch(workspace, jobs)

    threads(3)
    jobs = wide_jobs()[1:]
    call(0)
    threading.stack_size(2**18)
    try:
        with ThreadPoolExecutor(3) as callers:
            list(callers.map(call, range(3)))
    finally:
        threading.stack_size(0)


def test_a_large_feed_is_read_where_it_lies():
    jobs = wide_jobs()
    state, feeds = arrays_for(*jobs)
    with opened("native") as workspace:
        first = results_of(workspace, jobs, state, feeds)
        program = workspace.prepare(jobs[0]).loaded
        assert list(program.feeds) == ["data"] and all("data" not in each.offsets for each in program.copies)
        odd = np.empty(feeds[0]["data"].size + 1, np.float32)[1:].reshape(feeds[0]["data"].shape)
        odd[...] = feeds[0]["data"]
        feeds[0]["data"][...] = np.nan
        kept = odd.copy()
        second = results_of(workspace, jobs, state, [feeds[0] | {"data": odd}, feeds[1]])
    assert all(np.array_equal(second[name], first[name]) for name in first)
    np.testing.assert_array_equal(odd, kept)


@linux
def test_idle_workers_sleep(threads):
    threads(4)
    with opened("native") as workspace:
        jobs = wide_jobs()
        state, feeds = arrays_for(*jobs)
        results_of(workspace, jobs, state, feeds)
        before = set(Path("/proc/self/task").iterdir())
        pool._pool.cache_clear()
        results_of(workspace, jobs, state, feeds)
    workers = set(Path("/proc/self/task").iterdir()) - before
    assert len(workers) == 3
    deadline = time.monotonic() + 20
    while any("(sleeping)" not in (each / "status").read_text() for each in workers):
        assert time.monotonic() < deadline


def test_the_number_of_threads_follows_quotas_and_openmp(tmp_path, monkeypatch):
    (tmp_path / "own").write_text("0::/pod/job\n")
    for group, text in {"pod": "250000 100000", "pod/job": "max 100000"}.items():
        (tmp_path / group).mkdir()
        (tmp_path / group / "cpu.max").write_text(text)
    assert host._quotas(tmp_path, tmp_path / "own") == [3]
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(host, "_quotas", lambda: [6])
    for setting, expected in {"": 6, "4": 4, "4,2": 4, "12": 6, "0": 6}.items():
        monkeypatch.setenv("OMP_NUM_THREADS", setting)
        assert host.threads() == expected


def test_every_level_of_this_cpu_has_a_library_of_its_own(monkeypatch):
    found, binaries = pool.this_platform().instructions, []
    for level in [name for name, needed in LEVELS.items() if needed <= found][:3]:
        monkeypatch.setenv("REWARM_INSTRUCTIONS", level)
        with opened("native") as workspace:
            assert_like_torch(workspace, [PREDICTING])
            executable = executable_of(PREDICTING, workspace.target(PREDICTING))
        binaries.append(libraries.kernel_binary(executable, pool.this_platform()))
    assert len(set(binaries)) == len(binaries)
    monkeypatch.setenv("REWARM_INSTRUCTIONS", "avx2" if "neon" in found else "neon")
    with pytest.raises(DeviceError, match="This CPU can run plain"):
        opened("native")


@pytest.mark.parametrize(
    ("machine", "system", "level", "magic"),
    [
        ("x86_64", "linux", "avx512bf16", b"\x7fELF"),
        ("aarch64", "linux", "dotprod", b"\x7fELF"),
        ("x86_64", "windows", "avx2", b"MZ"),
        ("aarch64", "windows", "neon", b"MZ"),
        ("aarch64", "macos", "dotprod", b"\xcf\xfa\xed\xfe"),
    ],
)
def test_the_pool_and_the_kernels_build_for_other_platforms(machine, system, level, magic):
    platform = Platform(machine, system, LEVELS[level])
    kernels = executable_of(SMALL, platform.target(4)).kernels
    binary = toolchain.build({"pool.c": sources.own_file("pool.c"), "0.cl": sources.source_of(kernels)}, platform)
    assert binary.startswith(magic)
    assert all(name.encode() in binary for name in ("pool_run" if system != "macos" else "run", next(iter(kernels))))


@linux
def test_libraries_go_with_their_programs(monkeypatch):
    def loaded():
        return sum("library.so" in each.path for each in psutil.Process().memory_maps())

    monkeypatch.setattr("rewarm.engines.compiled.workspace.CACHED_PROGRAMS", 2)
    state, [feed] = arrays_for(SMALL)
    with opened("native") as workspace:
        workspace.write(state)
        gc.collect()
        before = loaded()
        for number in range(5):
            run(workspace, replace(SMALL, outputs={f"result {number}": "scores"}), feed)
        assert loaded() == before + 2
    assert loaded() == before


def test_it_needs_no_path_and_no_home(tmp_path):
    script = "from rewarm.engines.native import pool; print(pool.this_platform().machine)"
    (tmp_path / "file").touch()
    environment = {"HOME": str(tmp_path / "file/home"), "SYSTEMROOT": os.environ.get("SYSTEMROOT", "")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr) == (Platform.here().machine, "")
