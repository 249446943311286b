"""Every op: its shape rule against its output, and compiled kernels against PyTorch in values and gradients."""

import contextlib
import json

import numpy as np
import pytest

from rewarm.discovery import import_all
from rewarm.engines.choice import Preference, choose
from rewarm.engines.runner import GraphRunner
from rewarm.model import schema
from rewarm.model.job import DEFAULT_NUMERICS
from rewarm.model.op import HostOp, Op
from rewarm.model.ops.python_layer import PythonLayer
from rewarm.model.record import CLASS_OF_TAG
from tests.ops.table import all_cases, fullest_job, prediction_graph

CASES = all_cases()
DEVICE_CASES = [case for case in CASES if not isinstance(case.op, HostOp)]
# Their noise follows the sample only in a training step, which the tests of memory limits cover.
NOISY = {"ContrastiveDivergence", "Dropout", "StochasticPool", "UniformNoise"}


def workspace_on(device, engine):
    return contextlib.closing(choose(device, engine, Preference(False)).open())


def predict(graph, inputs, weights):
    with workspace_on("cpu", "torch") as workspace:
        workspace.write(weights)
        return GraphRunner(graph, graph.outputs, DEFAULT_NUMERICS).run(workspace, inputs)


def outputs_and_state(case, device, engine):
    job, feed, weights = fullest_job(case)
    with workspace_on(device, engine) as workspace:
        workspace.write({name: np.zeros(spec.shape, np.float32) for name, spec in job.state().items()} | weights)
        program = workspace.prepare(job)
        workspace.run(program, feed)
        return workspace.fetch(program) | workspace.read(job.state())


def test_every_op_has_a_case():
    import_all("rewarm.model")
    ops = {cls for cls in CLASS_OF_TAG.values() if issubclass(cls, Op) and cls.__module__.startswith("rewarm.model")}
    assert ops - {PythonLayer} == {type(case.op) for case in CASES}


@pytest.mark.parametrize("case", [*CASES, *all_cases(1), *all_cases(2)], ids=str)
def test_the_shape_rule_holds(case):
    graph, inputs, weights = prediction_graph(case)
    shapes = graph.shapes()
    for name, output in predict(graph, inputs, weights).items():
        if isinstance(case.op, HostOp):
            assert all(found <= most for found, most in zip(output.shape, shapes[name], strict=True))
        else:
            assert output.shape == shapes[name]


@pytest.mark.parametrize("case", DEVICE_CASES, ids=str)
def test_compiled_kernels_agree_with_pytorch(case):
    found = outputs_and_state(case, "cpu", "native")
    for name, expected in outputs_and_state(case, "cpu", "torch").items():
        allowed = 1e-4 * np.abs(expected).max(initial=0.1)
        np.testing.assert_allclose(found[name], expected, rtol=0, atol=allowed, err_msg=name)


def splits(case):
    shapes = [np.shape(each) if isinstance(each, np.ndarray) else each for each in case.inputs]
    rows = {shape[:1] for shape in shapes}
    return len(rows) == 1 and rows.pop() > (1,) and case.op.samples(shapes) != "mixed" and str(case) not in NOISY


@pytest.mark.parametrize("case", list(filter(splits, DEVICE_CASES)), ids=str)
def test_an_op_that_says_its_batch_can_be_split_is_right(case):
    graph, inputs, weights = prediction_graph(case)
    rule = case.op.samples([array.shape for array in inputs.values()])
    rows = range(len(inputs["input0"]))
    singles = [predict(graph, {name: array[row : row + 1] for name, array in inputs.items()}, weights) for row in rows]
    combine = {"apart": np.concatenate, "averaged": np.mean, "summed": np.sum}[rule]
    for name, whole in predict(graph, inputs, weights).items():
        np.testing.assert_allclose(combine([each[name] for each in singles], axis=0), whole, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_an_op_survives_a_snapshot(case):
    assert schema.decode(json.loads(json.dumps(schema.encode(case.op), allow_nan=False)), Op) == case.op
