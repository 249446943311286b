"""Seeded weights under which every layer's output keeps a deviation of about one."""

from dataclasses import replace

import numpy as np
import torch

import rewarm
from rewarm.compute.execute import Executor
from rewarm.compute.noise import Noise
from rewarm.compute.registry import Context
from rewarm.model.ops.convolution import FilterBank, Linear


def sample_input(shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def seeded(definition, output_deviation=1.0):
    """Return the model with such weights. The last learned layer gives `output_deviation`."""
    data, random = rewarm.load(definition)._data, np.random.default_rng(0)
    graph, cpu = data.graph, torch.device("cpu")
    weights = {
        key: torch.from_numpy(random.uniform(0.8, 1.2, each.shape).astype(np.float32))
        for key, each in graph.parameters.items()
    }
    values = {name: torch.from_numpy(sample_input(shape)) for name, shape in graph.inputs.items()}
    executor = Executor(graph, graph.shapes(), keep=graph.shapes())
    learned = [at for at, node in enumerate(graph.nodes) if isinstance(node.op, FilterBank | Linear)]
    for at, node in enumerate(graph.nodes):
        for number, key in enumerate(node.parameters):
            if at in learned or key.endswith(("mean", "bias", "biases", "shift")):
                deviation = 1.0 if at in learned and not number else 0.05
                weights[key] = torch.from_numpy(deviation * random.standard_normal(weights[key].shape, np.float32))
        arguments = (values, weights.__getitem__, Context(cpu, Noise(cpu)))
        executor.run(*arguments, span=range(at, at + 1))
        if at in learned:
            wanted = output_deviation if at == learned[-1] else 1.0
            weights[node.parameters[0]] *= wanted / values[node.outputs[0]].square().mean().sqrt()
            executor.run(*arguments, span=range(at, at + 1))
    return rewarm.Model(replace(data, weights={key: each.numpy() for key, each in weights.items()}))


def seeded_files(folder, name, text, **options):
    """Write a definition and weights for it in its own family's format, and return both paths."""
    definition = folder / name
    definition.write_text(text)
    weights = definition.with_suffix(".weights" if definition.suffix == ".cfg" else ".caffemodel")
    seeded(definition, **options).save(weights)
    return definition, weights
