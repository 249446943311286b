"""caffe.Net, against plain PyTorch and against the names that Caffe gives."""

import gc

import numpy as np
import pytest
import torch

import rewarm
from rewarm import RewarmError, RewarmWarning, caffe
from rewarm.caffe import layers as L
from rewarm.compat.caffe import runtime
from rewarm.engines.runner import GraphRunner
from tests.compat.nets import assert_close, branching, by_torch, fed, written


@pytest.fixture
def net():
    return fed(caffe.Net(branching(), caffe.TEST))


def test_layers_and_blobs_have_caffes_names_and_order(net):
    assert net._layer_names == ["data", "conv", "relu", "conv_relu_0_split", "side", "sum", "score"]
    assert list(net.blobs) == ["data", "conv", "conv_relu_0_split_0", "conv_relu_0_split_1", "side", "sum", "score"]
    assert net.bottom_names["sum"] == ["conv_relu_0_split_1", "side"]
    assert (net.inputs, net.outputs, net.layers[3].type) == (["data"], ["score"], "Split")


@pytest.mark.parametrize("engine", ["torch", "native"])
def test_every_blob_and_diff_is_right(engine, monkeypatch):
    monkeypatch.setattr(runtime.MODE, "engine", engine)
    caffe.set_random_seed(0)
    net = fed(caffe.Net(branching(), caffe.TEST))
    wanted, seed = by_torch(net), np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)
    wanted["score"].backward(torch.from_numpy(seed))
    net.forward()
    assert_close(net.backward(score=seed, diffs=["side", "conv"])["data"], wanted["data"].grad)
    assert_close(net.blobs["conv"].diff, wanted["before"].grad)
    assert_close(net.params["conv"][0].diff, wanted["conv0"].grad)
    assert net.placement.engine == engine
    if engine == "torch":
        for name in ("conv", "side", "sum", "score"):
            assert_close(net.blobs[name].data, wanted[name])
        assert_close(net.blobs["sum"].diff, wanted["sum"].grad)
        net.backward()
        assert_close(net.params["conv"][0].diff, 2 * wanted["conv0"].grad)


def test_inner_blobs_cost_nothing_until_a_script_looks(net, monkeypatch):
    asked, run = [], GraphRunner.run
    monkeypatch.setattr(GraphRunner, "run", lambda self, *rest: asked.append(len(self.wanted)) or run(self, *rest))
    net.forward()
    assert net.blobs["side"].data.any()
    for _ in range(5):
        net.forward()
    assert asked == [1, 1, 2, 2, 2, 1, 1]


def test_a_late_look_sees_the_pass_as_it_was(net):
    wanted = by_torch(net)
    net.forward()
    fed(net, 1).params["conv"][0].data[...] = 0
    net.forward(end="data")
    net.forward(start="score")
    assert_close(net.blobs["side"].data, wanted["side"])
    net.forward()
    assert not net.blobs["side"].data.any()


def test_views_that_are_kept_stay_true_both_ways(net):
    data, weights, inner = net.blobs["data"].data, net.params["conv"][0].data[1], net.blobs["sum"].data[0]
    for turn in range(6):
        data += 0.1
        weights *= -0.9
        net.forward()
        assert_close(inner, by_torch(net)["sum"][0])
        assert turn or inner.any()


def test_an_edit_in_the_middle_reaches_the_readers_of_a_split(net):
    net.forward(end="conv_relu_0_split")
    net.blobs["conv"].data[...] = 1
    assert_close(net.forward(start="side", end="sum")["sum"], np.full((2, 3, 3, 3), 1 + np.tanh(1)))


def test_gradient_ascent_on_an_inner_layer_at_changing_sizes(net):
    for size in (7, 6):
        net.blobs["data"].reshape(1, 2, size, size)
        fed(net).forward(end="side")
        net.blobs["side"].diff[:] = net.blobs["side"].data
        net.backward(start="side")
        x = torch.tensor(net.blobs["data"].data, requires_grad=True)
        y = torch.conv2d(x, *(torch.tensor(each.data) for each in net.params["conv"])).relu().tanh()
        y.backward(y)
        assert_close(net.blobs["data"].diff, x.grad)


def test_backward_without_a_loss_says_why_it_does_nothing():
    net = fed(caffe.Net(branching(""), caffe.TEST))
    net.forward()
    with pytest.warns(RewarmWarning, match="force_backward"):
        assert not net.backward(score=np.ones((2, 4)))["data"].any()


def test_dropout_and_statistics_move_once_for_each_pass():
    n = caffe.NetSpec()
    n.data = L.Input(shape={"dim": [50, 2]})
    n.drop = L.Dropout(n.data)
    n.norm = L.BatchNorm(n.drop, moving_average_fraction=1)
    n.out = L.Eltwise(n.norm, n.drop, coeff=[0, 1])
    net = caffe.Net(written(n, "force_backward: true"), caffe.TRAIN)
    first, second = (net.forward(data=np.ones((50, 2)))["out"].copy() for _ in range(2))
    assert (first != second).any()
    assert_close(net.blobs["drop"].data, second)
    assert_close(net.backward(out=np.ones((50, 2)))["data"], second)
    assert net.params["norm"][2].data == 2


def test_forward_all_pads_and_trims(net):
    x = np.random.default_rng(0).normal(size=(5, 2, 5, 5))
    found = net.forward_all(data=x, blobs=["side"])
    net.blobs["data"].reshape(*x.shape)
    net.reshape()
    assert net.blobs["side"].shape == found["side"].shape == (5, 3, 3, 3)
    assert_close(found["score"], net.forward(data=x)["score"])


def test_weights_are_saved_copied_and_shared(net):
    net.save("weights")
    net.save_hdf5("weights.h5")
    wanted = net.forward()["score"]
    for other in (caffe.Net("net.prototxt", "weights", caffe.TEST), caffe.Net("net.prototxt", 1, weights="weights.h5")):
        assert_close(fed(other).forward()["score"], wanted)
    assert_close(rewarm.load("weights").weights["conv/weights"], net.params["conv"][0].data)
    other.share_with(net)
    net.params["score"][1].data[...] += 1
    assert_close(other.forward()["score"], wanted + 1)


def test_memory_data_goes_round():
    n = caffe.NetSpec()
    n.data, n.label = L.MemoryData(batch_size=2, channels=1, height=1, width=1, ntop=2)
    net = caffe.Net(written(n), caffe.TEST)
    net.set_input_arrays(np.zeros((4, 1, 1, 1), np.float32), np.arange(4, dtype=np.float32))
    assert [net.forward()["label"].tolist() for _ in range(3)] == [[0, 1], [2, 3], [0, 1]]


def test_layers_that_run_on_the_host_set_the_shapes_after_them():
    n = caffe.NetSpec()
    n.data, n.keep = L.Input(shape=[{"dim": [3, 2]}, {"dim": [3]}], ntop=2)
    n.kept = L.Filter(n.data, n.keep)
    n.out = L.Power(n.kept, scale=2)
    found = caffe.Net(written(n), caffe.TEST).forward(data=np.arange(6).reshape(3, 2), keep=np.array([1, 0, 1]))
    assert found["out"].tolist() == [[0, 2], [8, 10]]


def test_passes_do_not_pile_up(net):
    for _ in range(20):
        net.forward()
        net.backward(score=np.ones((2, 4)))
    gc.collect()
    assert len(net._runtime.passes) == 1


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda net: net.forward(end="scor"), "Did you mean score"),
        (lambda net: net.forward(image=0), "inputs are data"),
        (lambda net: net.forward(data=np.zeros((3, 2, 5, 5))), "reshape first"),
        (lambda net: net.blobs["data"].reshape((1, 2)), "whole numbers"),
        (lambda net: net.set_input_arrays(np.zeros(1), np.zeros(1)), "no MemoryData"),
    ],
)
def test_mistakes_are_named(net, mistake, words):
    with pytest.raises(RewarmError, match=words):
        mistake(net)


def test_a_missing_gpu_is_refused_unless_the_user_overrules(monkeypatch):
    monkeypatch.setattr("rewarm.compat.mode.gpus", list)
    caffe.set_mode_gpu()
    monkeypatch.setattr(runtime.MODE, "device", None)
    with pytest.raises(RewarmError, match="rewarm run --device cpu"):
        caffe.set_mode_gpu()
