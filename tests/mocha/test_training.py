import numpy as np
import pytest

import rewarm
from rewarm.formats import mocha
from rewarm.formats.request import Request
from tests.mocha.files import memory_data, write_hdf5, write_jld

CPU = {"device": "cpu", "engine": "torch"}
RANDOM = np.random.default_rng(0)
X, Y, START = RANDOM.standard_normal((6, 4)), RANDOM.standard_normal((6, 3)), RANDOM.standard_normal((3, 4))


def regression(solver, fields=""):
    return (
        memory_data(data=(2, 4), label=(2, 3))
        + f'ip = InnerProductLayer(name="ip", output_dim=3, {fields} bottoms=[:data], tops=[:ip])\n'
        + 'net = Net("n", b, [data, ip, SquareLossLayer(bottoms=[:ip, :label])])\n'
        + f"method = {solver[0]}()\n"
        + f"solve(Solver(method, make_solver_parameters(method, max_iter=5, regu_coef=0.1, {solver[1]})), net)"
    )


def reference(rule, penalty=lambda weights: 0.2 * weights, constrain=lambda weights: weights, every=1):
    """Mocha's loop. `rule` takes the iteration, the gradient, the layer's rate factor and its history."""
    values, histories, losses = [START.copy(), np.zeros(3)], [{"a": 0, "b": 0}, {"a": 0, "b": 0}], []
    for iteration in range(1, 6):
        rows = np.arange(2 * iteration - 2, 2 * iteration) % 6
        error = X[rows] @ values[0].T + values[1] - Y[rows]
        losses.append((error**2).sum() / 4)
        gradients = (error.T @ X[rows] / 2 + penalty(values[0]), error.mean(0))
        values = [
            value - rule(iteration, *rest) for value, *rest in zip(values, gradients, (1, 2), histories, strict=True)
        ]
        if iteration % every == 0:
            values[0] = constrain(values[0])
    return losses, values[0]


def sgd(iteration, gradient, factor, history):
    history["a"] = (
        min(0.5 + 0.2 * (iteration - 1), 0.8) * history["a"] + 0.1 * 0.5 ** (iteration // 2) * factor * gradient
    )
    return history["a"]


def nesterov(iteration, gradient, factor, history):
    before, history["a"] = history["a"], 0.9 * history["a"] + 0.1 * 0.9**iteration * factor * gradient
    return 1.9 * history["a"] - 0.9 * before


def adam(iteration, gradient, factor, history):
    history |= {"a": 0.8 * history["a"] + 0.2 * gradient, "b": 0.999 * history["b"] + 0.001 * gradient**2}
    rate = 0.003 * (1 + 0.0001 * iteration) ** -0.5 * np.sqrt(1 - 0.999**iteration) / (1 - 0.8**iteration)
    return rate * history["a"] / (np.sqrt(history["b"]) + 1e-8)


def adagrad(iteration, gradient, factor, history):
    history["a"] += (gradient**2).sum()
    return 0.3 * gradient / np.sqrt(history["a"])


def adadelta(iteration, gradient, factor, history):
    history["a"] = 0.95 * history["a"] + 0.05 * gradient**2
    step = np.sqrt((history["b"] + 1e-3) / (history["a"] + 1e-3)) * gradient
    history["b"] = 0.95 * history["b"] + 0.05 * step**2
    return step


def assert_trains_like(path, expected):
    start = write_hdf5(path.parent / "start.hdf5", {"ip___weight": START, "ip___bias": np.zeros((1, 3))})
    run = rewarm.train(path, weights=start, data={"data": X, "label": Y}, out="run", **CPU)
    np.testing.assert_allclose(run.losses, expected[0], rtol=1e-4)
    np.testing.assert_allclose(run.model.weights["ip/weight"], expected[1], atol=1e-5)


@pytest.mark.parametrize(
    ("solver", "rule"),
    [
        (("SGD", "lr_policy=LRPolicy.Step(0.1, 0.5, 2), mom_policy=MomPolicy.Linear(0.5, 0.2, 1, 0.8)"), sgd),
        (("Nesterov", "lr_policy=LRPolicy.Exp(0.1, 0.9), mom_policy=MomPolicy.Fixed(0.9)"), nesterov),
        (("Adam", "beta1=0.8"), adam),
        (("Adagrad", "gamma=0.3"), adagrad),
        (("Adadelta", "eps=1e-3"), adadelta),
    ],
)
def test_each_solver_makes_mochas_updates(script, solver, rule):
    assert_trains_like(script(regression(solver)), reference(rule))


@pytest.mark.parametrize("every", [1, 3])
def test_l1_regularisation_and_the_norm_constraint(script, every):
    expected = reference(
        lambda iteration, gradient, factor, history: 0.01 * factor * gradient,
        lambda weights: 0.3 * np.sign(weights),
        lambda weights: weights * np.minimum(1, 1.5 / np.linalg.norm(weights, axis=1, keepdims=True)),
        every,
    )
    fields = f"weight_regu=L1Regu(3), weight_cons=L2Cons(1.5, {every}),"
    assert_trains_like(script(regression(("SGD", ""), fields)), expected)


def test_staged_policies_count_from_the_start_of_the_run(script):
    policies = (
        "lr_policy=LRPolicy.Staged((2, LRPolicy.Fixed(1.0)), (2, LRPolicy.Exp(1.0, 0.5)), (1, LRPolicy.Fixed(0.01))),"
        "mom_policy=MomPolicy.Staged((1, MomPolicy.Fixed(0.1)), (9, MomPolicy.Step(0.1, 2.0, 1, 0.7)))"
    )
    [stage] = mocha.read(Request(script(regression(("SGD", policies))))).recipe.stages
    assert [stage.rate.at(step) for step in range(6)] == [1, 0.25, 0.125, 0.01, 0.01, 0.01]
    assert [stage.momentum.at(step) for step in range(4)] == [0.1, 0.2, 0.4, 0.7]


def test_decay_on_validation_becomes_the_goal(script):
    text = regression(("SGD", "")).rpartition("solve(")[0] + (
        'policy = LRPolicy.DecayOnValidation(0.1, "square-loss-square-loss", 0.25, higher_better=false)\n'
        "solver = Solver(method, make_solver_parameters(method, max_iter=5, lr_policy=policy))\n"
        "check = ValidationPerformance(net)\nadd_coffee_break(solver, check, every_n_iter=2)\n"
        "setup(policy, check, solver)\nsolve(solver, net)"
    )
    goal = mocha.read(Request(script(text))).recipe.stages[0].goal
    assert (goal.metric, goal.higher_is_better, goal.rate_on_setback) == ("square-loss", False, 0.25)


AUTOENCODERS = (
    memory_data(data=(6, 4))
    + """
method = SGD()
params = make_solver_parameters(method, max_iter=1, regu_coef=0.0, lr_policy=LRPolicy.Fixed(0.1))
layers = Any[data]
for (i, bottom) in enumerate([:data, :h1])
  push!(layers, InnerProductLayer(name="ip$i", param_key="w$i", output_dim=3, bottoms=[bottom], tops=[Symbol("h$i")]))
  decoder = TiedInnerProductLayer(name="tied$i", tied_param_key="w$i", bottoms=[Symbol("h$i")], tops=[:again])
  net = Net("coder $i", backend, [layers..., decoder, SquareLossLayer(bottoms=[:again, bottom])])
  freeze_all!(net)
  unfreeze!(net, "ip$i", "tied$i")
  solve(Solver(method, params), net)
end
"""
)


def test_each_solve_is_a_stage_and_tied_weights_learn_through_their_owner_alone(script, tmp_path):
    start = write_hdf5(tmp_path / "start.hdf5", {"ip1___weight": START, "ip1___bias": np.zeros((1, 3))})
    run = rewarm.train(script(AUTOENCODERS), weights=start, data={"data": X}, out="run", **CPU)
    error = X @ START.T @ START - X
    assert len(run.losses) == 2
    np.testing.assert_allclose(run.model.weights["ip1/weight"], START - 0.1 * (error @ START.T).T @ X / 6, atol=1e-4)


def test_a_snapshot_resumes_the_stage_whose_layers_it_holds(script, tmp_path):
    layers = {"ip1": [START, np.zeros((1, 3))], "ip2": [np.eye(3), np.zeros((1, 3))], "tied2": [np.zeros((1, 3))]}
    snapshot = write_jld(tmp_path / "s.jld", layers, {"iteration": 0})
    assert mocha.read(Request(script(AUTOENCODERS), snapshot, "resume")).progress.stage == 1


def test_random_crops_masks_and_noise_train_alike_on_every_engine(script, place):
    path = script(
        memory_data(data=(4, 2, 5, 6), label=(4, 1))
        + """CropLayer(crop_size=(3, 2), random_crop=true, random_mirror=true, bottoms=[:data], tops=[:crop])
        RandomMaskLayer(ratio=0.2, bottoms=[:crop])
        RandomNormalLayer(tops=[:noise], output_dims=[3, 2, 2], batch_sizes=[4])
        ElementWiseLayer(bottoms=[:crop, :noise], tops=[:noisy])
        InnerProductLayer(name="ip", output_dim=3, bottoms=[:noisy], tops=[:ip])
        SoftmaxLossLayer(bottoms=[:ip, :label])"""
    )
    data = {"data": np.random.default_rng(0).random((4, 2, 5, 6)), "label": np.arange(4) % 3}
    settings = {"max_iter": 4, "lr_policy": "LRPolicy.Fixed(0.0)"}
    runs = [
        rewarm.train(path, data=data, seed=1, settings=settings, out=f"run{at}", **each)
        for at, each in enumerate((CPU, place))
    ]
    assert len(set(runs[0].losses)) == 4
    np.testing.assert_allclose(runs[0].losses, runs[1].losses, rtol=1e-4)


def test_mochas_recorded_run_is_reproduced_and_resumed(corpus_copy, place):
    corpus_copy("mocha/train_sgd_resume")
    settings = {"max_iter": 12, "regu_coef": 0.01}
    settings |= {"lr_policy": "LRPolicy.Inv(0.02, 0.1, 0.75)", "mom_policy": "MomPolicy.Fixed(0.9)"}
    options, expected = {"data": dict(np.load("inputs.npz")), "settings": settings, **place}, np.load("expected.npz")
    run = rewarm.train("net.jl", weights="snapshot-000000.jld", out="unbroken", **options)
    np.testing.assert_allclose(run.losses, expected["objective"][:12], atol=2e-4)
    for key, array in rewarm.load("net.jl", "snapshot-000012.jld").weights.items():
        np.testing.assert_allclose(run.model.weights[key], array, atol=2e-5)
    resumed = rewarm.train("net.jl", resume="snapshot-000006.jld", out="resumed", **options)
    np.testing.assert_allclose(resumed.losses, expected["objective_resumed"][:6], atol=2e-4)


PATCHES = (
    memory_data(data=(4, 3, 31, 31), label=(4, 1))
    + """
ConvolutionLayer(name="conv1", n_filter=96, kernel=(7,7), neuron=Neurons.ReLU(), bottoms=[:data], tops=[:conv1])
PoolingLayer(name="pool1", kernel=(2,2), stride=(2,2), bottoms=[:conv1], tops=[:pool1])
ConvolutionLayer(name="conv2", n_filter=256, kernel=(5,5), neuron=Neurons.ReLU(), bottoms=[:pool1], tops=[:conv2])
PoolingLayer(name="pool2", kernel=(2,2), stride=(2,2), bottoms=[:conv2], tops=[:pool2])
InnerProductLayer(name="ip1", output_dim=1024, neuron=Neurons.ReLU(), bottoms=[:pool2], tops=[:ip1])
InnerProductLayer(name="ip2", output_dim=2, bottoms=[:ip1], tops=[:ip2])
SoftmaxLossLayer(name="loss", bottoms=[:ip2, :label])
SoftmaxLayer(name="class", bottoms=[:ip2], tops=[:prob])
MemoryOutputLayer(name="output", bottoms=[:prob])
"""
)


def test_a_net_trained_on_one_engine_agrees_on_the_other(script, place):
    patches = np.random.default_rng(0).random((4, 3, 31, 31), np.float32)
    data, settings = {"data": patches, "label": np.arange(4) % 2}, {"max_iter": 3, "lr_policy": "LRPolicy.Fixed(1e-3)"}
    run = rewarm.train(script(PATCHES), data=data, seed=0, settings=settings, out="run", **place)
    assert run.losses[-1] < run.losses[0]
    run.model.save("trained.hdf5")
    other = CPU if place["engine"] == "native" else {"device": "cpu", "engine": "native"}
    with run.model.on(**place) as net:
        expected = net.predict(patches)["output"]
    assert 0.01 < expected.min() < expected.max() < 0.99
    for model in (rewarm.load(run.snapshot), rewarm.load("net.jl", "trained.hdf5")):
        with model.on(**other) as net:
            np.testing.assert_allclose(net.predict(patches)["output"], expected, atol=1e-4)
