"""Strides move up the graph without changing what is asked for."""

from dataclasses import replace

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rewarm.compute.steps import step_of
from rewarm.engines.cost_model import flops
from rewarm.model.job import Spec, prediction_job
from rewarm.model.ops.convolution import Convolution, TransposedConvolution
from rewarm.model.ops.normalisation import BatchNorm
from rewarm.model.ops.pointwise import Activation, Elementwise, Scale
from rewarm.model.ops.pooling import Pool
from tests.compiler.nets import Net

OPS = (
    Convolution(3, (1, 1)),
    Convolution(3, (1, 1), (2, 2)),
    Convolution(3, (1, 1), (2, 2)),
    Convolution(3, (1, 1), (1, 3)),
    Convolution(3, (1, 1), (2, 2), ((1, 1), (1, 1))),
    Convolution(3, (3, 3), padding=((1, 1), (1, 1))),
    Convolution(3, (3, 3), (2, 1), ((2, 2), (2, 2)), (2, 2), groups=3),
    TransposedConvolution(3, (1, 1), (2, 2)),
    TransposedConvolution(3, (2, 2), (2, 2)),
    Activation("tanh"),
    BatchNorm(),
    BatchNorm(statistics="batch"),
    Scale(),
    Scale(span=3),
    Elementwise("sum"),
    Elementwise("sum"),
    Pool("max", (3, 3), (1, 1), ((1, 1), (1, 1))),
)


def job_of(graph, *outputs):
    return prediction_job(graph, {"data": Spec(graph.inputs["data"])}, outputs)


@settings(max_examples=200)
@given(st.lists(st.tuples(st.sampled_from(OPS), st.integers(1, 2)), min_size=2, max_size=7), st.integers(1, 6))
def test_any_graph_gives_the_same(layers, other):
    net = Net()
    values = [net.input("data", (2, 3, 14, 11))]
    for at, (op, back) in enumerate([*layers, (OPS[1], 1)]):
        x = values[max(-back, -len(values))]
        twins = [next(each for each in values if net.shapes[each] == net.shapes[x])] * isinstance(op, Elementwise)
        values.append(net.layer(f"n{at}", op, x, *twins))
    graph = net.finish([f"n{len(layers)}", *[f"n{other}"] * (other < len(layers))])
    job, random = job_of(graph), np.random.default_rng(0)
    state = {key: torch.tensor(random.random(each.shape, np.float32)) for key, each in graph.parameters.items()}
    feed = {"data": torch.tensor(random.standard_normal((2, 3, 14, 11), np.float32))}
    found, expected = (step_of(each, torch.device("cpu"))(state, feed) for each in (job, replace(job, graph=graph)))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_a_residual_block_before_a_stride_does_a_quarter_of_its_work():
    net = Net()
    x = net.input("data", (1, 8, 12, 12))
    inner = net.block("expand", net.block("middle", x, 8, "stored"), 8, "stored", 1)
    x = net.layer("relu", Activation("relu"), net.layer("sum", Elementwise("sum"), inner, x))
    net.layer("end", Elementwise("sum"), *(net.layer(name, Convolution(1, (1, 1), (2, 2)), x) for name in ("a", "b")))
    graph = net.finish(["end"])
    assert flops(job_of(graph).graph) < 0.27 * flops(graph)
    assert flops(job_of(graph, "end", "sum").graph) > 0.98 * flops(graph)
