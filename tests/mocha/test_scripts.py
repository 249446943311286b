import gzip

import numpy as np
import pytest

import rewarm
from rewarm import RewarmError, RewarmWarning
from rewarm.formats import mocha
from rewarm.formats.request import Request
from tests.mocha.files import memory_data, write_hdf5, write_jld

CLASSIFIER = """\
# Größe: the data say how large an image is.
ENV["MOCHA_USE_NATIVE_EXT"] = "true"
using Mocha
srand(7)
const WIDTHS = [4, 2 * 3]

train_data = AsyncHDF5DataLayer(name="train", source="data/train.txt", batch_size=8,
    shuffle=@windows ? false : true)
function block(i, bottom)
  [ConvolutionLayer(name="conv$i", n_filter=WIDTHS[i], kernel=(3,3), neuron=Neurons.ReLU(),
                    bottoms=[bottom], tops=[symbol("conv$i")]),
   PoolingLayer(name="pool$i", kernel=(2,2), stride=(2,2), bottoms=[symbol("conv$i")], tops=[symbol("pool$i")])]
end
common = [block(1, :data)..., block(2, :pool1)...]
push!(common, InnerProductLayer(name="ip", output_dim=3, bottoms=[:pool2], tops=[:ip]))
backend = isdefined(:gpu) ? GPUBackend() : CPUBackend()
init(backend)
net = Net("train", backend, [SoftmaxLossLayer(bottoms=[:ip, :label]), train_data, common...,
                             DropoutLayer(bottoms=[:pool2], ratio=0.1)])
method = SGD()
params = make_solver_parameters(method, max_iter=40, lr_policy=LRPolicy.Fixed(0.05), mom_policy=MomPolicy.Fixed(0.9))
solver = Solver(method, params)
add_coffee_break(solver, TrainingSummary(), every_n_iter=10)
add_coffee_break(solver, Snapshot("snapshots-$(Mocha.default_backend_type)"), every_n_epoch=5)
test_net = Net("test", backend, [HDF5DataLayer(source="data/test.txt", batch_size=16), common...,
                                 AccuracyLayer(name="right", bottoms=[:ip, :label], report_error=true)])
add_coffee_break(solver, ValidationPerformance(test_net), every_n_iter=20)
solve(solver, net)
"""
DENSE = memory_data(data=(2, 5)) + 'ip = InnerProductLayer(name="ip", output_dim=3, bottoms=[:data], tops=[:ip])\n'


@pytest.fixture
def project(script, tmp_path):
    """The classifier beside its data, in which the class is the brightest channel."""
    random = np.random.default_rng(0)
    (tmp_path / "data").mkdir()
    for split in ("train", "test"):
        labels = np.arange(32) % 3
        images = random.random((32, 3, 12, 12)) * 0.2 + np.eye(3)[labels, :, None, None]
        write_hdf5(tmp_path / "data" / f"{split}.hdf5", {"data": images, "label": labels[:, None].astype("f4")})
        (tmp_path / "data" / f"{split}.txt").write_text(f"data\\{split}.hdf5\r\n\r\n")
    return script(CLASSIFIER)


def test_a_whole_script_gives_its_nets_and_its_solver(project):
    model = mocha.read(Request(project))
    [stage] = model.recipe.stages
    assert model.graph.inputs == {"data": (16, 3, 12, 12)}
    assert model.graph.outputs == ("ip",)
    assert (stage.steps, stage.report_every, stage.snapshot_every, stage.test_every) == (40, 10, 20, 20)
    assert (model.recipe.seed, model.recipe.folder) == (7, str(project.parent / "snapshots-cpu"))
    assert [sum(node.kind == "Dropout" for node in graph.nodes) for graph in model.graphs()] == [1, 0, 0]


def test_a_script_trains_on_its_hdf5_files_and_is_tested(project):
    run = rewarm.train(project, device="cpu", engine="torch")
    assert len(run.losses) == 40
    assert run.metrics == {"right": 1.0, "right-error": 0.0}
    run.model.save("trained.hdf5")
    assert rewarm.evaluate(project, weights="trained.hdf5", device="cpu", engine="torch")["right"] == 1.0


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", " \t\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.rstrip().replace("  ", "\t").encode("latin-1"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_the_way_a_script_was_saved_changes_nothing(project, script, saved):
    assert mocha.read(Request(script(saved(CLASSIFIER), "other.jl"))).recipe == mocha.read(Request(project)).recipe


def test_data_are_found_from_another_working_folder(project, monkeypatch):
    monkeypatch.chdir(project.parent.parent)
    assert mocha.read(Request(project, purpose="fine-tune")).graph.inputs["data"] == (16, 3, 12, 12)


def test_without_data_the_shape_comes_from_the_weights_a_setting_or_the_name(script, tmp_path):
    path = script(CLASSIFIER)
    with pytest.raises(RewarmError, match=r"net.jl:25: .*'data/test.txt' cannot be read.*input_shape"):
        rewarm.load(path)
    sized = rewarm.load(path, allow_missing=True, settings={"input_shape": [1, 16, 16]})
    sized.save("weights.hdf5")
    with pytest.warns(RewarmWarning, match="1 x 16 x 16, which fits the weights"):
        assert rewarm.load(path, "weights.hdf5").weights.keys() == sized.weights.keys()
    with pytest.warns(RewarmWarning, match="3 x 32 x 32"):
        assert mocha.read(Request(script(CLASSIFIER, "cifar100.jl"))).graph.inputs["data"] == (16, 3, 32, 32)
    with pytest.raises(RewarmError, match=r"cannot find 'data/train.txt'"):
        rewarm.train(path, settings={"input_shape": "1x16x16"})


def test_the_net_with_an_output_layer_predicts_unless_another_is_named(script):
    script(DENSE, "layers.jl")
    path = script(
        'using Mocha\ninclude("layers.jl")\n'
        'Net("deploy", b, [data, ip, MemoryOutputLayer(name="o", bottoms=[:ip])])\n'
        'Net("bare", b, [data, ip])\n'
    )
    assert mocha.read(Request(path)).graph.outputs == ("o",)
    assert mocha.read(Request(path, settings={"net": "bare"})).graph.outputs == ("ip",)
    with pytest.raises(RewarmError, match="Choose among 'deploy', 'bare'"):
        rewarm.load(path, settings={"net": "other"})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("output_dim=3", "output_dim=n", r"net.jl:2: layer 'ip': output_dim cannot be followed.*gives `n` no value"),
        (
            "ip = ",
            'n = count()\n\nip = (k -> InnerProductLayer(name="ip", output_dim=k, bottoms=[:data], tops=[:ip]))(n) #',
            r"net.jl:4: .*`count` \(.*net.jl:2\)",
        ),
        ("output_dim=3", "output_dims=3", "no field 'output_dims'. Did you mean output_dim"),
        ("output_dim=3", "output_dim=0", "at least 1, not 0"),
        ("output_dim=3", "output_dim=10^9", "past the limit"),
        ("output_dim=3", "output_dim=3, neuron=Neurons.Swish()", r"`Neurons.Swish`"),
        ("bottoms=[:data]", "bottoms=[:date]", "net.jl:2: .*makes the blob :date"),
        ("tops=[:ip]", "tops=[:data]", "already made at .*net.jl:1"),
        ("bottoms=[:data]", "bottoms=[:ip]", "cycle"),
        ("ip = ", "A = BatchNormLayer()\nB = LSTMLayer()\nip = ", r"(?s)net.jl:2: BatchNormLayer.*net.jl:3: LSTMLayer"),
        ("ip = ", "wanted() && ", "net.jl:2: layers or nets are made here, but this condition cannot be followed"),
    ],
)
def test_a_refusal_names_the_line_and_the_cause(script, old, new, message):
    with pytest.raises(RewarmError, match=message):
        rewarm.load(script(DENSE.replace(old, new)))


def test_a_loss_that_cannot_be_built_is_refused_when_training(script):
    path = script(DENSE + "WassersteinLossLayer(M=0, lambda=1.0, bottoms=[:ip, :data])")
    assert mocha.read(Request(path)).recipe is None
    with pytest.raises(RewarmError, match=r"net.jl:3: layer 'wasserstein-loss'"):
        rewarm.train(path)


def test_a_script_that_includes_itself_is_refused(script):
    with pytest.raises(RewarmError, match="included files"):
        rewarm.load(script('using Mocha\ninclude("net.jl")\ninclude("net.jl")'))


@pytest.mark.parametrize("name", ["snapshot-000010.jld", "."])
def test_a_snapshot_that_the_script_loads_is_used(script, tmp_path, name):
    write_jld(tmp_path / "snapshot-000010.jld", {"ip": [np.ones((3, 5)), np.zeros((1, 3))]})
    model = rewarm.load(script(DENSE + f'net = Net("n", b, [data, ip])\nload_snapshot(net, "{name}")'))
    assert model.weights["ip/weight"].sum() == 15


def test_prediction_needs_neither_the_scripts_arrays_nor_their_number(script, tmp_path):
    data = 'X = load("x.jld", "X")\nMemoryDataLayer(tops=[:data], batch_size=size(X, 2), data=Array[X])\n'
    snapshot = write_jld(tmp_path / "s.jld", {"ip": [np.ones((3, 5)), np.zeros((1, 3))]})
    with pytest.warns(RewarmWarning, match="taken to be 5"):
        assert mocha.read(Request(script(data + DENSE.split("\n")[1]), snapshot)).graph.inputs == {"data": (1, 5)}
