"""What holds on every engine that compiles."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from rewarm.engines.compiled import tuning
from rewarm.errors import ModelError
from rewarm.files import cache
from rewarm.model.job import ROWS, WEIGHING, Spec, prediction_job, resident_name
from rewarm.model.ops.pointwise import Affine
from tests.compiler.nets import Net, gradients, residual_net
from tests.compiler.rig import arrays_for
from tests.conftest import ROOT
from tests.engines.jobs import PREDICTING, SMALL, TRAINING, assert_like_torch, opened, run


@pytest.fixture(params=["native", "opencl"])
def engine(request):
    if request.param == "opencl":
        request.getfixturevalue("opencl")
    return request.param


@pytest.fixture
def workspace(engine):
    with opened(engine) as each:
        yield each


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


def test_asking_for_the_need_allocates_and_compiles_nothing(workspace):
    workspace.on_compile = lambda *_: pytest.fail("it compiled")
    assert workspace.need(gradients(residual_net(batch=4096, side=128))) > 2**31
    assert not workspace.runtime.slabs


def test_a_damaged_deleted_or_unwritable_cache_costs_only_time(workspace, tmp_path, monkeypatch):
    def compiles():
        heard = []
        workspace.close()
        workspace.on_compile = lambda done, total: heard.append(done == total)
        assert_like_torch(workspace, [SMALL])
        return bool(heard) and heard[-1]

    monkeypatch.setenv("REWARM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "UNSAVED", {})
    assert compiles()
    assert not compiles()
    for path in tmp_path.glob("cache/*/*"):
        path.write_bytes(path.read_bytes()[:-5])
    assert compiles()
    shutil.rmtree(tmp_path / "cache")
    assert_like_torch(workspace, [SMALL])
    (tmp_path / "cache").touch()
    assert compiles()
    assert not compiles()


def test_another_process_that_traces_a_job_anew_compiles_nothing(workspace, engine):
    """Kernels are cached by the batch, so their order must not follow the hashes of a process."""
    assert_like_torch(workspace, TRAINING)
    script = f"""
from rewarm.engines.compiled import executables
from tests.engines.jobs import TRAINING, opened
executables.cached = lambda *_: None
with opened({engine!r}) as workspace:
    workspace.on_compile = print
    print(len([workspace.prepare(job) for job in TRAINING]))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == f"{len(TRAINING)}\n"


def test_a_cached_executable_runs_without_torch(workspace, engine):
    assert_like_torch(workspace, [SMALL])
    script = f"""
import sys, numpy as np
from rewarm.engines.choice import Preference, choose
from tests.compiler.nets import dense_net, predicting
job, workspace = predicting(dense_net()), choose("cpu", {engine!r}, Preference(False)).open()
workspace.write({{name: np.ones(spec.shape, np.float32) for name, spec in job.state().items()}})
program = workspace.prepare(job)
workspace.run(program, {{"data": np.full((4, 6), 9, np.float32)}})
print(workspace.fetch(program)["scores"][0, 0], "torch" in sys.modules, "rewarm.compiler.ir.nodes" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "10.0 False False\n"


def test_tuning_keeps_a_clear_winner_for_later_executables(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("REWARM_CACHE", str(tmp_path))
    measure, offer = tuning._best_times, tuning.candidates
    monkeypatch.setattr(tuning, "candidates", lambda *problem: (offer(*problem)[0], [{}, {"vectors": 3}]))
    monkeypatch.setattr(tuning, "_best_times", lambda *given: {key: 2 - key[1] for key in measure(*given)})
    found = tuning.tune(SMALL, workspace)
    assert [(each.layers[0], each.settings, each.after) for each in found] == [
        (layer, {"vectors": 3}, 1) for layer in ("hidden", "scores")
    ]
    assert len(workspace.target(SMALL).tiles) == 2
    assert_like_torch(workspace, [SMALL])


def test_denormals_are_flushed_in_the_kernels_alone(workspace):
    net = Net()
    net.layer("half", Affine(0.5), net.input("data", (2,)))
    job = prediction_job(net.finish(["half"]), {"data": Spec((2,))})
    small = np.float32([1e-30, 1.5e-38])
    assert run(workspace, job, {"data": small})["half"].tolist() == [small[0] / 2, 0]
    assert small[1] / 2 > 0


def test_a_setting_dumps_each_stage(tmp_path, monkeypatch):
    monkeypatch.setenv("REWARM_DUMP", str(tmp_path))
    with opened("native") as workspace:
        workspace.need(PREDICTING)
    stages = [path.read_text() for path in sorted(tmp_path.glob("predict-*/*"))]
    assert len(stages) == 4
    assert all("stem" in each for each in stages[:3]) and "CPU_KERNEL" in stages[3]
