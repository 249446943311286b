"""pycaffe's solvers, and Python layers under them and under rewarm's own training."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import rewarm
from rewarm import RewarmError, caffe
from tests.compat import nets
from tests.compat.nets import assert_close, branching, by_torch, fed, solver_for
from tests.projects import BATCH_NORM, NET, write_project

TORCH = {"device": "cpu", "engine": "torch", "quiet": True}


def opened(**fields):
    solver = caffe.get_solver(solver_for(branching("", loss=True), **fields))
    fed(solver.net).blobs["label"].data[...] = (1, 3)
    return solver


@pytest.mark.parametrize(
    "fields",
    [{"iter_size": 2, "clip_gradients": 1}, {"type": "Adam"}, {"type": "AdaDelta"}, {"type": "Nesterov"}],
    ids=str,
)
def test_steps_agree_with_rewarm_train(tmp_path, fields):
    net = NET.replace("dropout_ratio: 0.2", "dropout_ratio: 0").replace(
        "num_output: 8", "num_output: 8 bias_term: false"
    )
    solver = caffe.get_solver(write_project(tmp_path, net, BATCH_NORM, **fields))
    solver.net.save("start.caffemodel")
    solver.step(3)
    run = rewarm.train("solver.prototxt", weights="start.caffemodel", steps=3, **TORCH)
    assert_close(solver._lines.losses[-1], run.losses[-1])
    assert_close(solver.test_nets[0].params["conv"][0].data, run.model.weights["conv/weights"])
    assert_close(solver.net.params["norm"][0].data, run.model.weights["norm/mean"])
    assert type(solver).__name__ == f"{fields.get('type', 'SGD')}Solver"


@pytest.mark.parametrize("kind", ["SGD", "Nesterov"])
def test_after_a_step_blobs_are_from_before_the_update_and_diffs_are_the_update(kind):
    solver = opened(type=kind)
    solver.step(1)
    solver.net.params["score"][1].data[...] = 2
    wanted = by_torch(solver.net)
    torch.nn.functional.cross_entropy(wanted["score"], torch.tensor([1, 3])).backward()
    solver.step(1)
    assert_close(solver.net.params["score"][1].data, 2 - 0.1 * wanted["score1"].grad)
    assert_close(solver.net.params["conv"][0].diff, 0.1 * wanted["conv0"].grad)
    assert_close(solver.net.blobs["sum"].data, wanted["sum"])
    assert_close(solver.net.blobs["sum"].diff, wanted["sum"].grad)


def test_steps_that_no_one_watches_copy_nothing_from_the_device(monkeypatch):
    solver = opened()
    solver.step(1)
    monkeypatch.setattr(solver._runtime.workspace, "read", None)
    monkeypatch.setattr(solver._runtime.workspace, "write", lambda arrays: pytest.fail(arrays) if arrays else None)
    solver.step(3)
    solver.step(1)
    assert solver.iter == 5


def test_labels_beyond_the_classes_draw_a_warning():
    solver = opened()
    solver.net.blobs["label"].data[0] = 4
    with pytest.warns(rewarm.RewarmWarning, match="has 4 classes"):
        solver.step(1)


def test_a_kept_view_prunes_and_follows():
    solver = opened()
    weights = solver.net.params["score"][0].data
    for _ in range(2):
        weights[0] = 0
        before = by_torch(solver.net)
        solver.step(1)
        assert_close(solver.net.blobs["score"].data, before["score"])
        assert weights[0].any()


def test_callbacks_may_change_the_gradients_and_the_rate():
    solver, seen = opened(), []
    bias = solver.net.params["score"][1]
    solver.add_callback(lambda: seen.append(solver.iter), lambda: bias.diff.fill(1))
    solver.step(1)
    solver.param.base_lr = 0.5
    solver.step(1)
    assert seen == [0, 1]
    assert_close(bias.data, np.full(4, -0.6))


def test_a_step_by_hand_is_a_step():
    solver, other = opened(momentum=0.9, random_seed=1), opened(momentum=0.9, random_seed=1)
    other.step(2)
    for _ in range(2):
        solver.net.clear_param_diffs()
        solver.net.forward()
        solver.net.backward()
        solver.apply_update()
    assert_close(solver.net.params["conv"][0].data, other.net.params["conv"][0].data)


@pytest.mark.parametrize(("form", "suffix"), [("BINARYPROTO", ""), ("HDF5", ".h5")])
def test_a_restored_solver_goes_on_as_the_first_did(form, suffix, monkeypatch, capsys):
    monkeypatch.delenv("GLOG_minloglevel")
    fields = {"type": "Adam", "momentum": 0.9, "snapshot": 2, "snapshot_format": form, "display": 2}
    first, second = opened(**fields), opened(**fields)
    first.solve()
    second.solve(f"s_iter_2.solverstate{suffix}")
    assert second.iter == 4
    assert_close(second.net.params["conv"][0].data, first.net.params["conv"][0].data)
    assert "Train net output #0: loss = " in capsys.readouterr().err


def test_a_solver_moves_to_compiled_kernels_and_loses_nothing(monkeypatch):
    from rewarm.compat.caffe import runtime
    from rewarm.engines.choice import Preference

    other = opened(momentum=0.9, random_seed=1)
    other.step(12)
    monkeypatch.setattr(runtime.MODE, "engine", None)
    monkeypatch.setattr("rewarm.engines.cost_model.for_training", lambda *_: Preference(True))
    solver = opened(momentum=0.9, random_seed=1)
    solver.step(12)
    assert solver.net.placement.engine == "native"
    assert_close(solver.net.params["conv"][0].data, other.net.params["conv"][0].data)
    monkeypatch.setattr("rewarm.compat.caffe.segment._FEW_SHAPES", 0)
    solver.step(20)
    other.step(20)
    assert solver.net.placement.engine == "torch"
    assert_close(solver.net.params["conv"][0].data, other.net.params["conv"][0].data)


@pytest.mark.parametrize("parts", [1, 2])
def test_python_layers_train_under_the_stand_in(parts):
    caffe.install()
    sys.path.append(str(Path.cwd()))
    solver = caffe.SGDSolver(nets.with_python_layers(iter_size=parts))
    solver.step(3)
    for blobs, wanted in zip(solver.net.params.values(), nets.python_layers_by_torch(3, parts), strict=True):
        assert_close(blobs[0].data, wanted)


def test_python_layers_need_their_flag_everywhere_else(cli):
    solver = nets.with_python_layers(iter_size=2)
    status, _, error = cli("train", solver)
    assert status == 1
    assert "--python-layers" in error
    assert "own_layers" not in sys.modules

    run = rewarm.train(solver, steps=3, python_layers=True, **TORCH)
    for key, wanted in zip(("ip/weights", "gain/0"), nets.python_layers_by_torch(3, 2), strict=True):
        assert_close(run.model.weights[key], wanted)

    del sys.modules["own_layers"]
    with pytest.raises(RewarmError, match="--python-layers"), rewarm.load(run.snapshot).on("cpu", "torch") as net:
        net.predict(np.ones((2, 3)))
    with pytest.raises(RewarmError, match="--python-layers"):
        rewarm.train(resume=run.snapshot, **TORCH)
    assert "own_layers" not in sys.modules
    assert cli("train", "--resume", run.snapshot, "--python-layers", "--engine", "torch")[0] == 0
    with rewarm.load(run.snapshot, python_layers=True).on("cpu", "torch") as net:
        found = net.predict(np.ones((5, 3)), ["gain"])["gain"]
    assert_close(found[0], run.model.weights["ip/weights"].sum(1) * run.model.weights["gain/0"])
