"""The table of op cases. Each `cases_*.py` beside this file has a `cases(random)` that yields some."""

import importlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rewarm.engines.runner import specs_of
from rewarm.model.builder import GraphBuilder
from rewarm.model.graph import Loss
from rewarm.model.job import COUNTERS, WEIGHING, Job, prediction_job
from rewarm.model.op import Op
from rewarm.model.ops.quantization import Int8, Quantize


@dataclass
class Case:
    """An input is a shape, filled with normal values, or an array, which then takes no gradient.

    Parameters are drawn from 0.5..1.5 unless `parameters` gives one by its index.
    """

    op: Op
    inputs: list
    parameters: dict = field(default_factory=dict)

    def __str__(self):
        return type(self.op).__name__


def all_cases(seed=0):
    names = sorted(path.stem for path in Path(__file__).parent.glob("cases_*.py"))
    modules = [importlib.import_module(f"tests.ops.{name}") for name in names]
    return [case for module in modules for case in module.cases(np.random.default_rng(seed))]


def prediction_graph(case, seed=0):
    """Return a graph of the one op, its inputs and its weights."""
    random, builder = np.random.default_rng(seed), GraphBuilder()
    inputs = {
        f"input{at}": (each if isinstance(each, np.ndarray) else random.standard_normal(each)).astype(np.float32)
        for at, each in enumerate(case.inputs)
    }
    values = [builder.input(name, array.shape) for name, array in inputs.items()]
    weights = {
        f"layer/{at}": np.asarray(case.parameters.get(at, random.uniform(0.5, 1.5, shape)), np.float32).reshape(shape)
        for at, shape in enumerate(builder.parameter_shapes("layer", case.op, values))
    }
    weights |= {f"layer/{at}": each for at, each in case.parameters.items() if getattr(each, "dtype", None) == np.int8}
    names = [f"output{at}" for at in range(len(case.op.infer([array.shape for array in inputs.values()])))]
    builder.add("layer", case.op, values, names, list(weights))
    return _finished(builder, names, weights), inputs, weights


def _finished(builder, outputs, weights):
    for key in (key for key, array in weights.items() if array.dtype == np.int8):
        builder.configure(key, role="statistic", dtype="int8")
    return builder.finish(outputs)


def training_graph(case, seed=0):
    """Like `prediction_graph`, with the inputs as parameters and a loss that weighs each output at random."""
    from rewarm.model.ops.pointwise import Elementwise, Variable

    graph, inputs, weights = prediction_graph(case, seed)
    random, builder, feed = np.random.default_rng(seed + 1), GraphBuilder(), {}
    values = []
    for (name, array), given in zip(inputs.items(), case.inputs, strict=True):
        if isinstance(given, np.ndarray):
            feed[name] = array
            values.append(builder.input(name, array.shape))
        else:
            weights[name] = array
            values.append(builder.apply(name, Variable(array.shape), parameters=[name]))
    for output in builder.add("layer", case.op, values, graph.outputs, graph.nodes[0].parameters):
        feed[f"seed of {output}"] = np.asarray(random.standard_normal(builder.shapes[output]), np.float32)
        seed_value = builder.input(f"seed of {output}", builder.shapes[output])
        builder.losses.append(Loss.plain(builder.apply("loss", Elementwise("product"), output, seed_value)))
    return _finished(builder, graph.outputs, weights), feed, weights


def fullest_job(case):
    """Return a job of the op's gradients, or of its outputs if it is one that cannot train; its feed; its weights."""
    if isinstance(case.op, Quantize | Int8):
        graph, feed, weights = prediction_graph(case)
        return prediction_job(graph, specs_of(feed)), feed, weights
    graph, feed, weights = training_graph(case)
    job = Job("gradients", graph, specs_of(feed), {name: graph.value(name) for name in graph.outputs}, tuple(weights))
    return job, feed | {COUNTERS: np.int32([12345, 2, 0]), WEIGHING: np.float32([0, 1, 64])}, weights
