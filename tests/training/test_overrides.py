import json

import numpy as np
import pytest

import rewarm

NET = """
layer { name: "in" type: "Input" top: "x" top: "y" input_param { shape { dim: [BATCH, 3] } shape { dim: [BATCH, 1] } } }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
        inner_product_param { num_output: 1 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "EuclideanLoss" bottom: "fc" bottom: "y" top: "loss" }
"""
ARRAYS = {"x": np.random.default_rng(0).random((20, 3)), "y": np.ones((20, 1))}


def trained(folder, rows, solver, **overrides):
    folder.mkdir()
    (folder / "net.prototxt").write_text(NET.replace("BATCH", str(rows)))
    (folder / "solver.prototxt").write_text(f'net: "{folder}/net.prototxt" lr_policy: "step" gamma: 0.5 {solver}')
    given = {"data": ARRAYS, "engine": "torch", "seed": 1, "out": folder / "run", "quiet": True}
    return rewarm.train(folder / "solver.prototxt", **given, **overrides)


def test_overrides_train_as_the_edited_solver_does(tmp_path):
    edited = trained(tmp_path / "a", 5, "base_lr: 0.25 max_iter: 8 stepsize: 2")
    given = trained(tmp_path / "b", 2, "base_lr: 0.5 max_iter: 1000 stepsize: 250", epochs=2, batch=5, lr=0.25)
    assert len(given.losses) == 8 and given.losses == edited.losses
    longer = rewarm.train(resume=tmp_path / "b/run", data=ARRAYS, epochs=3, engine="torch", quiet=True)
    last = json.loads([each for each in (tmp_path / "b/run/events.jsonl").open() if '"rates"' in each][-1])
    assert len(longer.losses) == 4 and last["rates"][-1] == 0.25 / 8


@pytest.mark.parametrize(("given", "cause"), [({"size": 64}, "fix its input"), ({"epochs": 0}, "above 0")])
def test_what_cannot_be_overridden_is_refused(tmp_path, given, cause):
    with pytest.raises(rewarm.RewarmError, match=cause):
        trained(tmp_path / "a", 2, "base_lr: 0.5 max_iter: 4 stepsize: 1", **given)
