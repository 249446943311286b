"""What is the OpenCL engine's own: its device objects, its queue and its drivers."""

import gc
import os
from dataclasses import replace

import numpy as np
import pytest

from rewarm.engines import choice
from rewarm.engines.opencl import devices, pocl
from rewarm.engines.opencl.driver import TALLY
from rewarm.engines.opencl.runtime import OpenCLRuntime
from rewarm.errors import DeviceError, OutOfMemoryError
from tests.compiler.rig import arrays_for
from tests.engines.jobs import PREDICTING, SMALL, TRAINING, opened, results_of, run


@pytest.fixture
def workspace(opencl):
    with opened("opencl") as each:
        yield each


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
    assert TALLY.launches - launches == 1000 * len(workspace.prepare(PREDICTING).loaded.commands)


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
        with opened("opencl") as workspace:
            results_of(workspace, [SMALL], *arrays_for(SMALL))

    cycle()
    gc.collect()
    live, held = +TALLY.live, TALLY.held_bytes
    for _ in range(200):
        cycle()
    assert (+TALLY.live, TALLY.held_bytes) == (live, held)


def test_a_machine_without_a_driver_is_told_what_to_install(monkeypatch):
    monkeypatch.setattr(devices, "_survey", lambda: devices._Survey({}, [], []))
    assert "No OpenCL driver" in devices.explain_missing()[0]
    monkeypatch.setattr(devices, "_survey", lambda: devices._Survey({}, ["rusticl"], ["Listing failed"]))
    monkeypatch.setattr(os, "environ", {})
    notes = devices.explain_missing()
    assert notes[0] == "Listing failed"
    assert "RUSTICL_ENABLE" in notes[-1]


def test_old_programs_are_dropped(opencl, monkeypatch):
    monkeypatch.setattr("rewarm.engines.compiled.workspace.CACHED_PROGRAMS", 2)
    state, [feed] = arrays_for(SMALL)
    gc.collect()
    kernels = []
    with opened("opencl") as workspace:
        workspace.write(state)
        for number in range(5):
            run(workspace, replace(SMALL, outputs={f"result {number}": "scores"}), feed)
            kernels.append(TALLY.live["kernel"])
    assert kernels[0] < kernels[1] == kernels[-1]


def test_a_buffer_past_the_cap_is_an_out_of_memory_error(workspace, monkeypatch):
    monkeypatch.setattr(workspace.runtime.driver, "slab_limit", 1000)
    with pytest.raises(OutOfMemoryError, match="4,000 bytes"):
        workspace.write({"large": np.zeros(1000, np.float32)})


def test_a_device_that_gives_wrong_numbers_is_not_used(opencl, tmp_path, monkeypatch):
    monkeypatch.setenv("REWARM_CACHE", str(tmp_path))
    right = OpenCLRuntime.fetch
    monkeypatch.setattr(
        OpenCLRuntime, "fetch", lambda *given: {name: 1.01 * each for name, each in right(*given).items()}
    )
    with pytest.raises(DeviceError, match="failed its self-test"):
        opened("opencl")
    assert "failed its self-test" in devices.list_devices()[0].problem


def test_an_absent_device_is_an_error(opencl):
    with pytest.raises(DeviceError, match=r"no opencl:99.*opencl:0"):
        choice.choose("opencl:99", None, choice.Preference(False))


def test_pocl_is_never_asked_to_write_where_it_cannot(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path / "file" / "pocl"))
    with pytest.raises(DeviceError, match="Free some disk space"):
        pocl.require_room()
