"""What a run allocates on the host beside its plan."""

import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

import rewarm
from rewarm.engines.torch import workspace
from tests.projects import write_project

TORCH = {"device": "cpu", "engine": "torch", "quiet": True}
LAYER = """layer {{ name: "f{0}" type: "InnerProduct" bottom: "data" top: "f{0}" loss_weight: 1
    inner_product_param {{ num_output: 512 weight_filler {{ type: "xavier" }} }} }}
"""


def test_snapshots_and_the_restore_point_stay_within_the_limit(tmp_path):
    """All of the native engine's memory is NumPy's, which tracemalloc counts."""
    data = 'layer { name: "d" type: "DummyData" top: "data" dummy_data_param { shape { dim: 2 dim: 2048 } } }\n'
    (tmp_path / "net.prototxt").write_text(data + "".join(map(LAYER.format, range(8))))
    solver = tmp_path / "solver.prototxt"
    solver.write_text('net: "net.prototxt" base_lr: 0.001 lr_policy: "fixed" max_iter: 5 snapshot: 2 momentum: 0.9')
    limit = 110 * 2**20  # the weights, their gradients and their momentum take 96 MiB
    how = {"device": "cpu", "engine": "native", "quiet": True, "memory_limit": limit}
    rewarm.train(solver, steps=1, out=tmp_path / "warm", **how)
    for start in ({"source": solver, "out": tmp_path / "run", "steps": 3}, {"resume": tmp_path / "run"}):
        tracemalloc.start()
        try:
            snapshot = rewarm.train(**start, **how).snapshot
            assert 96 * 2**20 < tracemalloc.get_traced_memory()[1] < limit
        finally:
            tracemalloc.stop()
    assert safetensors.numpy.load_file(snapshot)["weights/f7/weights"].shape == (512, 2048)


def test_a_restore_point_on_disk_still_names_the_layer(tmp_path, monkeypatch):
    monkeypatch.setattr("rewarm.training.stepping.Stepper.spare_host_memory", 0)
    with pytest.raises(rewarm.RewarmError, match=r"first appears .* layer"):
        rewarm.train(write_project(tmp_path, base_lr=1e30), out=tmp_path / "run", **TORCH)


@pytest.mark.parametrize("kind", ["SGD", "Nesterov", "Adam"])
def test_an_update_in_blocks_is_the_whole_one(tmp_path, monkeypatch, kind):
    solver = write_project(tmp_path, type=kind, base_lr=0.001, clip_gradients=1)
    whole = rewarm.train(solver, steps=4, out=tmp_path / "whole", **TORCH)
    monkeypatch.setattr(workspace, "_UPDATED_AT_ONCE", 50)
    for key, array in rewarm.train(solver, steps=4, out=tmp_path / "cut", **TORCH).model.weights.items():
        np.testing.assert_allclose(array, whole.model.weights[key], rtol=1e-5, atol=1e-8)
