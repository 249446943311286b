"""Host ops inside a training step, held against the same net on the device alone, and against plain PyTorch."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import rewarm
from rewarm.api.preparation import prepare_training
from rewarm.model.graph import Node
from rewarm.model.op import HostOp
from rewarm.model.record import record
from rewarm.training.run import run_training
from tests.projects import BATCH_NORM, write_project

TORCH = {"device": "cpu", "engine": "torch"}
FILTERED = """
layer { name: "in" type: "Input" top: "data" top: "label" top: "keep"
        input_param { shape { dim: 4 dim: 5 } shape { dim: 4 } shape { dim: 4 } } }
layer { name: "a" type: "InnerProduct" bottom: "data" top: "a"
        inner_product_param { num_output: 6 bias_term: false weight_filler { type: "xavier" } } }
layer { name: "filter" type: "Filter" bottom: "a" bottom: "label" bottom: "keep" top: "kept" top: "kept_label" }
layer { name: "b" type: "InnerProduct" bottom: "kept" top: "b"
        inner_product_param { num_output: 3 bias_term: false weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "b" bottom: "kept_label" top: "loss" }
layer { name: "size" type: "Reduction" bottom: "a" top: "size" reduction_param { operation: SUMSQ } loss_weight: 0.01 }
"""
CALLS = []


@record("test_host_copy")
class Copy(HostOp):
    differentiable = True

    def infer(self, inputs):
        return inputs

    def run(self, inputs):
        CALLS.append("run")
        return inputs

    def backward(self, inputs, outputs, gradients, wanted):
        CALLS.append("backward")
        return gradients


@record("test_host_linear")
class HostLinear(HostOp):
    differentiable = True

    def infer(self, inputs):
        return [(inputs[0][0], 3)]

    def parameters(self, inputs):
        return [(3, 288), (3,)]

    def run(self, inputs):
        x, weights, bias = inputs
        return [x.reshape(len(x), -1) @ weights.T + bias]

    def backward(self, inputs, outputs, gradients, wanted):
        (x, weights, _), [gradient] = inputs, gradients
        return (gradient @ weights).reshape(x.shape), gradient.T @ x.reshape(len(x), -1), gradient.sum(0)


@record("test_host_data")
class Data(HostOp):
    """Gives batches of 8 and of 5 rows in turn."""

    stateful = True

    def infer(self, inputs):
        return [(8, 1, 8, 8), (8,)]

    def run(self, inputs):
        CALLS.append("data")
        rows = (5, 8)[len(CALLS) % 2]
        return np.ones((rows, 1, 8, 8)), np.zeros(rows)


def trained(solver, change=lambda graph: graph, steps=3, sources=None, **options):
    model, usual = prepare_training(solver)
    [stage] = model.recipe.stages
    tests = tuple(replace(test, graph=change(test.graph)) for test in stage.tests if sources is None)
    stage = replace(stage, graph=change(stage.graph), tests=tests, sources=stage.sources if sources is None else ())
    options = replace(usual, folder=None, steps=steps, **options)
    return run_training(replace(model, recipe=replace(model.recipe, stages=(stage,))), options)


def copied_before(graph, layers):
    nodes = []
    for node in graph.nodes:
        if node.layer in layers:
            copies = tuple(f"{name} for {node.outputs[0]}" for name in node.inputs)
            nodes.append(Node(f"before {node.layer}", Copy(), node.inputs, copies))
            node = replace(node, inputs=copies)
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def assert_alike(one, other):
    np.testing.assert_allclose(one.losses, other.losses, rtol=1e-4)
    assert one.metrics == pytest.approx(other.metrics, rel=1e-4)
    for key, array in one.model.weights.items():
        np.testing.assert_allclose(other.model.weights[key], array, rtol=1e-3, atol=1e-5, err_msg=key)


def test_host_ops_change_neither_dropout_nor_statistics_nor_accumulation(tmp_path, place):
    solver = write_project(tmp_path, extra=BATCH_NORM, iter_size=2, test_initialization=False)

    def change(graph):
        nodes = [replace(node, op=HostLinear()) if node.layer == "score" else node for node in graph.nodes]
        return copied_before(replace(graph, nodes=tuple(nodes)), {"loss"})

    CALLS.clear()
    assert_alike(trained(solver, **TORCH), trained(solver, change, **place))
    assert CALLS == ["run", "backward"] * 6 + ["run"] * 2


@pytest.mark.parametrize(
    "layers", [{"conv"}, {"norm", "drop"}, {"conv", "relu", "score", "loss"}], ids=lambda names: "+".join(sorted(names))
)
def test_host_ops_may_stand_anywhere(tmp_path, layers):
    solver = write_project(tmp_path, extra=BATCH_NORM)
    assert_alike(trained(solver, **TORCH), trained(solver, lambda graph: copied_before(graph, layers), **TORCH))


def test_a_host_op_may_be_the_data_and_change_its_size(solver):
    def change(graph):
        data = Node("data", Data(), (), tuple(graph.inputs))
        return replace(graph, inputs={}, nodes=(data, *graph.nodes))

    events = []
    CALLS.clear()
    losses = trained(solver, change, 6, (), listeners=[events.append], **TORCH).losses
    assert (len(CALLS), losses[-1] < losses[0]) == (6, True)
    assert any("do not hold the state of data" in each["text"] for each in events if each.kind == "note")


def test_divergence_is_traced_through_host_ops(tmp_path):
    with pytest.raises(rewarm.RewarmError, match=r"first appears .* layer '(conv|score|loss)'"):
        trained(write_project(tmp_path, base_lr=1e30), lambda graph: copied_before(graph, {"score"}), **TORCH)


def test_filter_trains_as_pytorch_does_even_when_it_keeps_no_row(tmp_path, place):
    (tmp_path / "net.prototxt").write_text(FILTERED)
    solver = tmp_path / "solver.prototxt"
    solver.write_text('net: "net.prototxt" base_lr: 0.5 lr_policy: "fixed" max_iter: 3 random_seed: 1')
    random = np.random.default_rng(0)
    keep = np.array([1, 0, 1, 0, 0, 0, 0, 0, 0, 1, 1, 1])
    data = {"data": random.normal(size=(12, 5)).astype(np.float32), "label": random.integers(0, 3, 12), "keep": keep}
    with rewarm.Trainer(solver, data=data, out=tmp_path / "run", quiet=True, **place) as trainer:
        a, b = (torch.tensor(trainer.model.weights[f"{name}/weights"], requires_grad=True) for name in "ab")
        optimizer = torch.optim.SGD([a, b], 0.5)
        for x, label, kept in zip(*(torch.tensor(each).split(4) for each in data.values()), strict=True):
            hidden = x @ a.T
            loss = 0.01 * hidden.square().sum()
            if kept.any():
                loss = loss + torch.nn.functional.cross_entropy(hidden[kept > 0] @ b.T, label[kept > 0])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            assert trainer.step() == pytest.approx([loss.item()], rel=1e-4)
        np.testing.assert_allclose(trainer.model.weights["a/weights"], a.detach(), atol=1e-5)
        np.testing.assert_allclose(trainer.model.weights["b/weights"], b.detach(), atol=1e-5)


def test_a_training_step_with_a_filter_is_profiled(tmp_path):
    (tmp_path / "net.prototxt").write_text(FILTERED)
    rows = rewarm.profile(tmp_path / "net.prototxt", train=True, runs=1, **TORCH).rows
    assert {"a", "b"} <= {layer for row in rows if row.phase == "backward" for layer in row.layers}
