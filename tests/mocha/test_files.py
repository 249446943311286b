import gzip

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rewarm
from rewarm import RewarmError, RewarmWarning
from rewarm.formats import mocha
from rewarm.formats.request import Request
from tests.mocha.files import memory_data, write_hdf5, write_jld


def net(filters=2, kernel=(3, 2), outputs=4):
    return (
        memory_data(data=(2, 3, 4, 5), label=(2, 1))
        + f'ConvolutionLayer(name="conv", n_filter={filters}, kernel={kernel}, bottoms=[:data], tops=[:conv])\n'
        + f'InnerProductLayer(name="ip", output_dim={outputs}, bottoms=[:conv], tops=[:ip])\n'
        + "SoftmaxLossLayer(bottoms=[:ip, :label])\n"
    )


def arrays(seed=0):
    random = np.random.default_rng(seed)
    return {
        "ip": [random.random((4, 18)), random.random((1, 4))],
        "conv": [random.random((2, 3, 2, 3)), random.random(2)],
    }


def assert_holds(model, layers):
    stored = [*layers["conv"], *layers["ip"]]
    for key, array in zip(("conv/filter", "conv/bias", "ip/weight", "ip/bias"), stored, strict=True):
        assert model.weights[key].dtype == np.float32
        np.testing.assert_array_equal(model.weights[key].ravel(), array.astype("f4").ravel())


@pytest.mark.parametrize("style", [{}, {"suffix": ""}, {"listed": True}])
def test_a_snapshot_is_read_by_its_structure(script, tmp_path, style):
    assert_holds(rewarm.load(script(net()), write_jld(tmp_path / "snapshot.jld", arrays(), **style)), arrays())


def test_folders_compressed_files_and_swapped_arguments_open(script, tmp_path):
    (tmp_path / "run").mkdir()
    newest = write_jld(tmp_path / "run" / "snapshot-001000.jld", arrays(1))
    write_jld(tmp_path / "run" / "snapshot-000500.jld", arrays(2))
    assert_holds(rewarm.load(script(net()), "run"), arrays(1))
    assert_holds(rewarm.load("net.jl", script(gzip.compress(newest.read_bytes()), "packed")), arrays(1))
    with pytest.warns(RewarmWarning):
        assert_holds(rewarm.load(newest, "net.jl"), arrays(1))


@given(st.integers(1, 3), st.tuples(st.integers(1, 5), st.integers(1, 4)), st.integers(1, 3))
def test_hdf5_parameters_round_trip_in_mochas_layout(tmp_path_factory, filters, kernel, outputs):
    folder = tmp_path_factory.mktemp("round")
    (folder / "net.jl").write_text(net(filters, kernel, outputs))
    model = rewarm.load(folder / "net.jl", allow_missing=True)
    model.save(folder / "out.hdf5")
    with h5py.File(folder / "out.hdf5") as file:
        assert file["conv___filter"].shape == (filters, 3, *kernel[::-1])
        assert (file["conv___bias"].shape, file["ip___bias"].shape) == ((filters,), (1, outputs))
    again = rewarm.load(folder / "net.jl", folder / "out.hdf5")
    assert all(np.array_equal(again.weights[key], array) for key, array in model.weights.items())


def test_a_missing_bias_is_only_a_warning(script, tmp_path):
    stored = {"conv___filter": np.ones((2, 3, 2, 3)), "conv___bias": np.ones(2), "ip___weight": np.ones((1, 1, 4, 18))}
    with pytest.warns(RewarmWarning, match="no bias for layer 'ip'"):
        model = rewarm.load(script(net()), write_hdf5(tmp_path / "p.hdf5", stored))
    with model.on("cpu", "torch") as runner:
        assert runner.predict(np.zeros((1, 3, 4, 5)))["ip"].tolist() == [[18] * 4]


def test_a_renamed_layer_is_named_with_its_near_match(script, tmp_path):
    model = rewarm.load(script(net().replace('"ip"', '"ip1"')), write_jld(tmp_path / "s.jld", arrays()))
    with pytest.raises(RewarmError, match=r"'ip'.*renamed to 'ip1'"):
        model.on("cpu", "torch")


def test_a_changed_head_is_refused_for_prediction_and_made_anew_for_training(script, tmp_path):
    path, snapshot = script(net(outputs=7)), write_jld(tmp_path / "s.jld", arrays())
    with pytest.raises(RewarmError, match=r"weight of layer 'ip' has the size \(18, 4\).*net.jl:3 needs \(18, 7\)"):
        rewarm.load(path, snapshot)
    model = mocha.read(Request(path, snapshot, "fine-tune"))
    assert (set(model.weights), model.unmatched, model.progress) == ({"conv/filter", "conv/bias"}, ("ip",), None)


def test_adams_moments_resume_in_the_order_of_the_net(script, tmp_path):
    first, second = arrays(1), arrays(2)
    solver = {"iter": 30, "t": 30.0, "learning_rate": 0.02}
    solver |= {
        "grad_1st_moment_est": [first["conv"], first["ip"]],
        "grad_2nd_moment_est": [second["conv"], second["ip"]],
    }
    model = mocha.read(Request(script(net()), write_jld(tmp_path / "s.jld", arrays(), solver), "resume"))
    assert (model.progress.step, model.recipe.stages[0].rate.at(30)) == (30, 0.02)
    np.testing.assert_allclose(model.slots["$mean/conv/filter"], first["conv"][0], rtol=1e-6)
    np.testing.assert_allclose(model.slots["$squares/ip/bias"], second["ip"][1][0], rtol=1e-6)


def _cyclic(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("params_all", (2,), h5py.ref_dtype)
        file["params_all"][:] = [file["params_all"].ref] * 2


def _linked(path):
    with h5py.File(path, "w") as file:
        file["ip___weight"] = h5py.ExternalLink("other.hdf5", "x")


def _inflated(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("ip___weight", (40_000, 40_000), "f4", chunks=(10, 10))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: write_hdf5(path, {"statistics": [1]}), "training statistics"),
        (lambda path: write_hdf5(path, {"params_all": [1.0]}), "no table of layers"),
        (lambda path: path.write_bytes(write_jld(path, arrays()).read_bytes()[:3000]), "not a readable HDF5"),
        (lambda path: path.write_text("<!DOCTYPE html><html>"), "web page"),
        (_cyclic, "nesting"),
        (_linked, "another file"),
        (_inflated, "past the limit"),
    ],
)
def test_other_files_are_named_for_what_they_are(script, tmp_path, make, message):
    make(tmp_path / "s.jld")
    with pytest.raises(RewarmError, match=message):
        rewarm.load(script(net()), "s.jld")


def test_parameters_without_a_solver_state_cannot_be_resumed(script):
    rewarm.load(script(net()), allow_missing=True).save("p.hdf5")
    with pytest.raises(RewarmError, match="no solver state"):
        rewarm.train("net.jl", resume="p.hdf5")
