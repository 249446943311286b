"""Every rewrite of a graph against the graph as its reader made it. Engines that share a pass share its faults."""

import random

import pytest
import torch

from rewarm.compute.steps import step_of
from rewarm.model.job import Job, Spec
from tests.compiler.rig import assert_agree, eagerly
from tests.random_nets import random_model

CASES = {"caffe": 60, "darknet": 20, "torch7": 30, "mocha": 6, "dbn": 2}


def untouched(model, inputs, outputs):
    graph = model._data.graph
    specs = {name: Spec(each.shape) for name, each in inputs.items()}
    job = Job("predict", graph, specs, {name: graph.value(name) for name in outputs})
    found = eagerly(step_of(job, torch.device("cpu")), inputs, model.weights)
    return {name: found[name] for name in outputs}


def check(family, seed, folder, **place):
    model, inputs = random_model(family, seed, folder)
    graph = model._data.graph
    with model.on(**place) as net:
        for outputs in (graph.outputs, (*graph.outputs, random.Random(seed).choice(sorted(graph.names)))):
            assert_agree(net.predict(inputs, outputs), untouched(model, inputs, outputs), 1e-4)


@pytest.mark.parametrize("engine", ["torch", "onnxruntime"])
@pytest.mark.parametrize("family", CASES)
def test_pruning_stride_propagation_and_export_change_no_result(family, engine, tmp_path):
    for seed in range(CASES[family]):
        check(family, seed, tmp_path, device="cpu", engine=engine)


@pytest.mark.parametrize("family", CASES)
def test_the_compiler_s_passes_change_no_result(family, tmp_path):
    for seed in range(2):
        check(family, seed, tmp_path, device="cpu", engine="native")
