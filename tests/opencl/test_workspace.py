import contextlib
import gc
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from rewarm.engines.opencl.building import binaries_from_helpers

from rewarm.engines.compiled import self_test, tiles, tuning
from rewarm.engines.compiled.workspace import OpenCLWorkspace, is_cached
from rewarm.engines.opencl import devices, pocl
from rewarm.engines.opencl.binaries import binaries_of
from rewarm.engines.opencl.driver import TALLY
from rewarm.engines.torch.workspace import TorchWorkspace
from rewarm.errors import DeviceError, ModelError, OutOfMemoryError
from rewarm.model.job import ROWS, WEIGHING, Spec, prediction_job, resident_name
from rewarm.model.ops.pointwise import Affine
from tests.compiler.nets import Net, dense_net, gradients, predicting, residual_net, updating
from tests.conftest import ROOT
from tests.opencl.rig import arrays_for, assert_agree

TRAINING = [gradients(residual_net()), updating(residual_net())]
PREDICTING = predicting(residual_net(statistics="stored"))
SMALL = predicting(dense_net())


@pytest.fixture
def workspace(opencl):
    with contextlib.closing(OpenCLWorkspace(opencl)) as opened:
        yield opened


@pytest.fixture
def empty_cache(opencl, tmp_path, monkeypatch):
    """The device keeps its good name, but no plan or kernel is known."""
    monkeypatch.setenv("REWARM_CACHE", str(tmp_path))
    monkeypatch.setattr("rewarm.engines.compiled.workspace.self_test", lambda name: "")
    binaries_of.cache_clear()
    return tmp_path


def run(workspace, job, feed):
    program = workspace.prepare(job)
    workspace.run(program, feed)
    return workspace.fetch(program)


def results_of(workspace, jobs, state, feeds):
    workspace.write(state)
    outputs = [run(workspace, job, feed) for job, feed in zip(jobs, feeds, strict=True)]
    return {f"{at} {name}": each for at, found in enumerate(outputs) for name, each in found.items()} | workspace.read(
        state
    )


def assert_like_torch(workspace, jobs, state=None, feeds=None):
    state, feeds = (state, feeds) if state else arrays_for(*jobs)
    assert_agree(*(results_of(each, jobs, state, feeds) for each in (workspace, TorchWorkspace("cpu"))), tolerance=1e-4)


def test_training_and_testing_take_turns_in_one_scratch(workspace):
    assert_like_torch(workspace, [PREDICTING, *TRAINING, PREDICTING, PREDICTING, *TRAINING, PREDICTING])
    assert sum(slab.size for slab in workspace.runtime.slabs) == max(map(workspace.need, [*TRAINING, PREDICTING]))


def test_recomputed_and_accumulated_gradients_agree_with_pytorch(workspace):
    job = gradients(residual_net(), checkpoints=(4,), accumulates=True)
    state, feeds = arrays_for(job, job)
    feeds[1][WEIGHING] = np.float32([1, 0.5, 4])
    assert_like_torch(workspace, [job, job], state, feeds)


def test_resident_bytes_are_picked_by_row(workspace):
    job = replace(SMALL, inputs={"data": Spec((4, 6), "uint8")}, resident={"data": 9})
    state, _ = arrays_for(job)
    state[resident_name("data")] = np.arange(54, dtype=np.uint8).reshape(9, 6) % 7
    assert_like_torch(workspace, [job], state, [{ROWS: np.int32([8, 0, 3, 3])}])


def test_new_weights_reach_a_warm_prediction(workspace):
    state, feeds = arrays_for(PREDICTING)
    assert_like_torch(workspace, [PREDICTING], state, feeds)
    assert_like_torch(workspace, [PREDICTING], {name: each * 1.5 for name, each in state.items()}, feeds)


def test_results_never_vary_with_more_threads_than_cores(opencl):
    script = f"""
from tests.opencl.test_workspace import *
from tests.compiler.nets import Linear, Net
net = Net()
graph = net.classify(net.layer("hidden", Linear(96), net.input("data", (128, 200))))
jobs, workspace = [gradients(graph), updating(graph)], OpenCLWorkspace({opencl!r})
state, feeds = arrays_for(*jobs)
assert_like_torch(workspace, jobs)
assert any(command.grid[0] > 1 for command in workspace.prepare(jobs[0]).program.commands)
first, *others = (results_of(workspace, jobs, state, feeds) for _ in range(200))
assert all(np.array_equal(other[name], first[name]) for other in others for name in first)
"""
    threads = dict.fromkeys(("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"), "5")
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=os.environ | threads, check=True)


def test_threads_are_pinned_only_when_every_core_has_one():
    assert pocl.thread_settings({}, 8, 8) == {"POCL_AFFINITY": "1"}
    assert pocl.thread_settings({"POCL_DEVICES": "pthread pthread"}, 8, 8) == {}
    assert pocl.thread_settings({"POCL_MAX_PTHREAD_COUNT": "3"}, 8, 8) == {}
    assert set(pocl.thread_settings({}, 2, 8).values()) == {"2"}
    assert set(pocl.thread_settings({"OMP_NUM_THREADS": "3"}, 8, 8).values()) == {"3"}


def test_a_thousand_predictions_create_nothing_and_prepare_the_weights_once(workspace):
    state, [feed] = arrays_for(PREDICTING)
    workspace.write(state)
    run(workspace, PREDICTING, feed)
    created, copies, launches = TALLY.created.copy(), TALLY.copies.copy(), TALLY.launches
    for _ in range(1000):
        run(workspace, PREDICTING, feed)
    assert TALLY.created == created
    assert TALLY.copies - copies == {"to device": 1000, "to host": 1000}
    assert TALLY.launches - launches == 1000 * len(workspace.prepare(PREDICTING).program.commands)


def test_warm_steps_create_nothing_and_read_nothing_back(workspace):
    state, feeds = arrays_for(*TRAINING)
    results_of(workspace, TRAINING, state, feeds)
    created, reads = TALLY.created.copy(), TALLY.copies["to host"]
    for _ in range(100):
        for job, feed in zip(TRAINING, feeds, strict=True):
            workspace.run(workspace.prepare(job), feed)
        assert workspace.runtime.runs_in_flight <= 4
    workspace.wait()
    assert (TALLY.created, TALLY.copies["to host"], workspace.runtime.runs_in_flight) == (created, reads, 0)


def test_two_hundred_workspaces_leave_nothing_behind(opencl):
    def cycle():
        with contextlib.closing(OpenCLWorkspace(opencl)) as workspace:
            results_of(workspace, [SMALL], *arrays_for(SMALL))

    cycle()
    gc.collect()
    live, held = +TALLY.live, TALLY.held_bytes
    for _ in range(200):
        cycle()
    assert (+TALLY.live, TALLY.held_bytes) == (live, held)


def test_old_programs_are_dropped(workspace, monkeypatch):
    monkeypatch.setattr("rewarm.engines.compiled.workspace.CACHED_PROGRAMS", 2)
    state, [feed] = arrays_for(SMALL)
    workspace.write(state)
    gc.collect()
    kernels = []
    for number in range(5):
        run(workspace, replace(SMALL, outputs={f"result {number}": "scores"}), feed)
        kernels.append(TALLY.live["kernel"])
    assert kernels[0] < kernels[1] == kernels[-1]


def test_asking_for_the_need_allocates_and_compiles_nothing(workspace, opencl):
    job, created = gradients(residual_net(batch=4096, side=128)), TALLY.created.copy()
    assert workspace.need(job) > 2**31
    assert TALLY.created == created
    assert not is_cached(job, opencl)


def test_timings_cover_the_run_in_order(workspace):
    state, feeds = arrays_for(*TRAINING)
    workspace.write(state)
    timings = workspace.timings(TRAINING[0], feeds[0])
    assert list(dict.fromkeys(each.phase for each in timings)) == ["copy", "forward", "backward"]
    assert [each.start for each in timings] == sorted(each.start for each in timings)
    assert all(each.device_time > 0 for each in timings if each.phase != "copy")
    assert {layer for each in timings for layer in each.layers} == {node.layer for node in TRAINING[0].graph.nodes}


def test_arrays_that_do_not_fit_the_job_never_reach_a_kernel(workspace):
    state, [feed] = arrays_for(SMALL)
    workspace.write(state | {"hidden/0": np.zeros(2, np.float32)})
    with pytest.raises(ModelError, match="hidden/0"):
        run(workspace, SMALL, feed)
    workspace.write(state)
    with pytest.raises(ModelError, match=r"'data' has the shape \(5, 6\)"):
        run(workspace, SMALL, {"data": np.zeros((5, 6), np.float32)})


def test_a_buffer_past_the_cap_is_an_out_of_memory_error(workspace, monkeypatch):
    monkeypatch.setattr(workspace.driver, "slab_limit", 1000)
    with pytest.raises(OutOfMemoryError, match="4,000 bytes"):
        workspace.write({"large": np.zeros(1000, np.float32)})


def test_a_damaged_or_unwritable_cache_costs_only_time(opencl, empty_cache, monkeypatch):
    def compiles():
        binaries_of.cache_clear()
        heard = []
        with contextlib.closing(OpenCLWorkspace(opencl)) as workspace:
            workspace.on_compile = lambda done, total: heard.append(done == total)
            assert_like_torch(workspace, [SMALL])
        return bool(heard) and heard[-1]

    assert not is_cached(SMALL, opencl)
    assert compiles()
    assert is_cached(SMALL, opencl)
    assert not compiles()
    for path in empty_cache.glob("opencl-*/*"):
        path.write_bytes(path.read_bytes()[:-5])
    assert compiles()
    (empty_cache / "file").touch()
    monkeypatch.setenv("REWARM_CACHE", str(empty_cache / "file"))
    assert compiles()


def test_a_cached_plan_runs_without_torch(workspace, opencl):
    assert_like_torch(workspace, [SMALL])
    script = f"""
import sys, numpy as np
from rewarm.engines.opencl.workspace import OpenCLWorkspace
from tests.compiler.nets import dense_net, predicting
job, workspace = predicting(dense_net()), OpenCLWorkspace({opencl!r})
workspace.write({{name: np.ones(spec.shape, np.float32) for name, spec in job.state().items()}})
program = workspace.prepare(job)
workspace.run(program, {{"data": np.full((4, 6), 9, np.float32)}})
print(workspace.fetch(program)["scores"][0, 0], "torch" in sys.modules, "rewarm.compiler.ir.nodes" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split() == [
        "10.0",
        "False",
        "False",
    ]


def test_kernels_also_run_one_launch_at_a_time(opencl, empty_cache, monkeypatch):
    monkeypatch.setenv("REWARM_OPENCL_RELAY", "0")
    with contextlib.closing(OpenCLWorkspace(opencl)) as workspace:
        assert_like_torch(workspace, [SMALL])
        program = workspace.prepare(SMALL).program
    binaries_of.cache_clear()
    assert len(program.commands) == len(program.plan.launches) > 1


def test_other_processes_can_compile_and_may_fail(opencl):
    good, bad = binaries_from_helpers(opencl, ["kernel void fine(global int *a) { *a = 1; }", "not a program"], 1)
    driver = devices.driver_of(opencl)
    assert driver.kernel(driver.load(good), "fine")
    assert bad == b""


def test_a_device_that_gives_wrong_numbers_is_not_used(opencl, tmp_path, monkeypatch):
    assert devices.self_test(opencl, fresh=True) == ""
    monkeypatch.setenv("REWARM_CACHE", str(tmp_path))
    right = self_test._answers
    monkeypatch.setattr(
        self_test, "_answers", lambda **feeds: {name: each * 1.01 for name, each in right(**feeds).items()}
    )
    with pytest.raises(DeviceError, match="failed the self-test"):
        OpenCLWorkspace(opencl)
    assert "failed the self-test" in devices.list_devices()[0].problem


def test_an_absent_device_is_an_error(opencl):
    with pytest.raises(DeviceError, match=r"no device 'opencl:99'.*opencl:0"):
        OpenCLWorkspace("opencl:99")


def test_a_machine_without_a_driver_is_told_what_to_install(monkeypatch):
    monkeypatch.setattr(devices, "_survey", lambda: devices._Survey({}, [], []))
    assert "No OpenCL driver" in devices.explain_missing()[0]
    monkeypatch.setattr(devices, "_survey", lambda: devices._Survey({}, ["rusticl"], ["Listing failed"]))
    monkeypatch.setattr(os, "environ", {})
    notes = devices.explain_missing()
    assert notes[0] == "Listing failed"
    assert "RUSTICL_ENABLE" in notes[-1]


def test_tuning_keeps_a_clear_winner_for_later_plans(opencl, empty_cache, monkeypatch):
    measure, offer = tuning._best_times, tuning.candidates
    monkeypatch.setattr(tuning, "candidates", lambda *problem: (offer(*problem)[0], [{}, {"vectors": 3}]))
    monkeypatch.setattr(tuning, "_best_times", lambda *given: {key: 2 - key[1] for key in measure(*given)})
    found = tuning.tune(SMALL, opencl)
    assert [(each.layers[0], each.settings, each.after) for each in found] == [
        (layer, {"vectors": 3}, 1) for layer in ("hidden", "scores")
    ]
    assert len(tiles.load(devices.driver_of(opencl))) == 2
    with contextlib.closing(OpenCLWorkspace(opencl)) as workspace:
        assert_like_torch(workspace, [SMALL])


def test_denormals_are_flushed_on_the_device_alone(empty_cache, opencl):
    net = Net()
    net.layer("half", Affine(0.5), net.input("data", (2,)))
    job = prediction_job(net.finish(["half"]), {"data": Spec((2,))})
    small = np.float32([1e-30, 1.5e-38])
    for _ in ("compiled", "loaded from the cache"):
        with contextlib.closing(OpenCLWorkspace(opencl)) as workspace:
            assert run(workspace, job, {"data": small})["half"].tolist() == [small[0] / 2, 0]
        binaries_of.cache_clear()
    assert small[1] / 2 > 0
