import numpy as np
import pytest

import rewarm
from rewarm.errors import TrainingError
from rewarm.formats import native


def failure(solver, arrays, **place):
    with pytest.raises(TrainingError) as caught:
        rewarm.train(solver, data=arrays, seed=1, quiet=True, out=solver.parent / "run", **{"engine": "torch"} | place)
    return str(caught.value)


def test_a_forward_pass_is_named(write_solver, arrays):
    text = failure(write_solver("Log", "log_param { shift: -100 }"), arrays)
    assert "in the forward pass of layer '<script>'" in text


def test_a_backward_pass_is_named(write_solver, arrays):
    """The square root is finite at 0, and its slope is not."""
    text = failure(write_solver("Power", "power_param { power: 0.5 }"), arrays | {"data": 0 * arrays["data"]})
    assert "in the backward pass of layer '<script>'" in text


def test_an_update_is_named(write_solver, arrays):
    assert "in the update of layer 'conv'" in failure(write_solver(rate=3e38), arrays | {"data": 1e6 * arrays["data"]})


def test_a_bad_sample_is_named_and_the_steps_before_it_are_saved(write_solver, arrays, tmp_path, cli):
    arrays["data"][21, 0, 0, 0] = np.inf
    text = failure(write_solver(), arrays)
    assert "step 5" in text and "in the input 'data'" in text and "step-0000005" in text
    kept = native.read(tmp_path / "run/last.safetensors")
    assert kept.progress.step == 5 and all(np.isfinite(each).all() for each in kept.weights.values())
    assert cli("report", tmp_path / "run")[0] == 0
    assert "Failure at step 5" in (tmp_path / "run/report.html").read_text()
