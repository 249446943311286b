import itertools
import json
import time
from collections import Counter

import numpy as np
import pytest

import rewarm
from rewarm.engines import peak
from rewarm.engines.choice import Preference, choose
from rewarm.engines.workspace import Timing
from rewarm.profiling.comparison import largest_difference, places_in
from rewarm.profiling.rows import duration, end_to_end, rows_of
from rewarm.profiling.work import Work

CONV_FLOPS, DENSE_FLOPS = 2 * 4 * 4 * 36 * 2, 2 * 4 * 144 * 3


@pytest.fixture(autouse=True)
def short_peaks(monkeypatch):
    monkeypatch.setattr(peak, "_SECONDS", 0.0)


def flops(profile, phase):
    return sum(row.gflops * row.device_time * 1e9 for row in profile.rows if row.phase == phase)


def test_a_training_step_needs_no_data_and_covers_every_pass(write_solver, place):
    profile = rewarm.profile(write_solver(), train=True, runs=2, **place)
    for phase in ("forward", "backward", "update"):
        assert {"conv", "dense"} <= {layer for row in profile.rows if row.phase == phase for layer in row.layers}
    assert all(row.kernels and row.memory for row in profile.rows if "conv" in row.layers)
    assert sum(row.share for row in profile.rows) == pytest.approx(1)
    # The first layer passes no gradient back, and the layers without weights add a little.
    assert CONV_FLOPS + 2 * DENSE_FLOPS <= flops(profile, "backward") + 1 < CONV_FLOPS + 2 * DENSE_FLOPS + 700
    assert (profile.placement.engine, len(profile.runs)) == (place["engine"], 2)


@pytest.mark.parametrize("engine", ["native", "opencl", "onnxruntime"])
def test_fused_layers_share_a_row_until_they_are_split(write_solver, engine, request):
    device = request.getfixturevalue("opencl") if engine == "opencl" else "cpu"
    fused, apart = (
        rewarm.profile(write_solver(), runs=1, fused=each, device=device, engine=engine) for each in (True, False)
    )
    assert any({"conv", "<script>"} <= set(row.layers) for row in fused.rows)
    assert {("conv",), ("<script>",)} <= {row.layers for row in apart.rows}
    assert flops(fused, "forward") == pytest.approx(flops(apart, "forward"))


def test_on_torch_each_layer_gets_its_own_time(write_solver, monkeypatch):
    """The clock stands still, but for one second in the forward pass of the middle layer and two in its backward."""
    import torch

    from rewarm.compute import registry
    from rewarm.model.ops.pointwise import Activation

    now = [0.0]

    def spend(seconds):
        now[0] += seconds

    class Slow(torch.autograd.Function):
        forward = staticmethod(lambda _, x: spend(1) or x.clone())
        backward = staticmethod(lambda _, gradient: spend(2) or gradient)

    registry.import_all("rewarm.compute.ops")
    monkeypatch.setitem(registry._FORMS, Activation, lambda op, call: Slow.apply(call.x))
    monkeypatch.setattr("rewarm.profiling.measuring.peak_flops", lambda choice, seen: 1e9)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    profile = rewarm.profile(write_solver(), train=True, runs=2, device="cpu", engine="torch")
    spent = {(row.layers, row.phase): row.device_time for row in profile.rows if row.device_time}
    assert spent == {(("<script>",), "forward"): 1, (("<script>",), "backward"): 2}
    assert profile.seconds == 3


def test_on_cuda_the_device_and_the_host_have_their_own_clocks():
    from rewarm.engines.torch.timing import _Cut, _times

    class Stamp(float):
        def elapsed_time(self, later):
            return later - self

    begin, end = _Cut("a", "forward", 1.0, Stamp(500), 1.5), _Cut("b", "forward", 2.0, Stamp(3500), 2.5)
    assert _times(begin, end, "cuda") == (3.0, 0.5)


def test_rows_join_helper_kernels_share_out_work_and_measure_gaps():
    gradients = [
        Timing(("a",), "forward", "pack", 5.0, 1.0, 0.5),
        Timing(("b", "a"), "forward", "direct", 7.0, 3.0, 0.25),
        Timing(("a", "c"), "forward", "element-wise", 10.0, 1.0, 0.0),
    ]
    run = end_to_end([gradients, [], [Timing(("a",), "update", "step", 0.0, 2.0, 0.0)]])
    rows = rows_of([run, run], Work(Counter({("a", "forward"): 10e9}), order={"a": 0, "b": 1, "c": 2}), 4e9)
    assert [(row.layers, row.phase, row.kernels, row.device_time, row.gflops) for row in rows] == [
        (("a", "b"), "forward", ("direct", "pack"), 4, 2),
        (("a", "c"), "forward", ("element-wise",), 1, 2),
        (("a",), "update", ("step",), 2, 0),
        ((), "idle", (), 1, 0),
    ]
    assert (duration(run), rows[0].enqueue_time, rows[0].share, rows[0].share_of_peak) == (8, 0.75, 0.5, 0.5)


def test_a_comparison_as_json_with_a_trace(write_solver, cli, tmp_path):
    arguments = ["profile", write_solver(), "--compare", "cpu,onnxruntime", "--runs", 1, "--batch", 2]
    status, out, _ = cli(*arguments, "--json", "--trace", tmp_path / "trace.json")
    result = json.loads(out)
    assert status == 0 and [each["placement"]["engine"] for each in result["profiles"]] == ["torch", "onnxruntime"]
    assert result["profiles"][0]["inputs"] == {"data": [2, 2, 6, 6], "label": [2]}
    assert result["differences"][0]["relative"] < 1e-5
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    for process in (1, 2):
        slices = [each for each in events if each["ph"] == "X" and each["pid"] == process]
        assert "dense" in {each["name"] for each in slices}
        assert all(one["ts"] + one["dur"] < later["ts"] for one, later in itertools.pairwise(slices))
    assert "in conv" in cli(*arguments)[1]


def test_a_model_without_a_loss_gets_one_and_says_so():
    profile = rewarm.profile("waifu2x:upconv_7", train=True, size=(16, 16), runs=1, device="cpu", engine="torch")
    assert "No loss is known" in str(profile) and flops(profile, "backward") > flops(profile, "forward")


@pytest.mark.parametrize(
    "arguments, words",
    [
        (["--runs", 0], "above 0"),
        (["--size", "big"], "not a size"),
        (["--size", "9x12"], "12 wide and 9 high does not fit. Layer 'dense'"),
        (["--batch", 10**9], "limit"),
        (["--compare", "cpu"], "fewer than two"),
        (["--compare", "cpu,tpu"], "no device 'tpu'"),
        (["--train", "--engine", "onnxruntime"], "only predicts"),
    ],
)
def test_refusals(write_solver, cli, arguments, words):
    status, _, error = cli("profile", write_solver(), *arguments)
    assert status == 1 and words in error and "internal" not in error


def test_a_trace_never_replaces_the_definition(write_solver, cli):
    solver = write_solver()
    assert "also an input" in cli("profile", solver, "--trace", solver)[2]


def test_the_peak_is_measured_once_unless_real_work_beats_it(tmp_path, monkeypatch):
    trials, product = [], peak._matmul
    monkeypatch.setenv("REWARM_CACHE", str(tmp_path))
    monkeypatch.setattr(peak, "_matmul", lambda choice: trials.append(choice) or product(choice))
    choice = choose("cpu", "torch", Preference(False))
    first = peak.peak_flops(choice)
    assert peak.peak_flops(choice) == first > 0 and len(trials) == 1
    assert peak.peak_flops(choice, seen=2 * first) >= first and len(trials) == 2


def test_places_and_differences():
    assert places_in("cpu, opencl:1,cpu/opencl") == [("cpu", "torch"), ("opencl:1", None), ("cpu", "opencl")]
    one = {"a": np.array([4.0, np.nan]), "b": np.zeros(2)}
    found = largest_difference(one, one | {"a": np.array([3.0, np.nan])})
    assert (found.output, found.absolute, found.relative) == ("a", 1, 0.25)
    assert largest_difference(one, one | {"b": np.array([0, np.nan])}).absolute == np.inf
