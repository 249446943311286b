"""A graph as a list of named modules, and the place of each of the model's arrays among them."""

import collections
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from rewarm.compute.module import layers
from rewarm.compute.module.constructors import New, new
from rewarm.compute.module.forms import Site, modules_of
from rewarm.model.graph import Graph, Node
from rewarm.model.model import ModelData
from rewarm.model.ops.normalisation import BatchNorm
from rewarm.model.record import Shape

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Home:
    """Where a module holds the model's array `key`: a dotted `path`, and the `shape` that it has there."""

    key: str
    path: str
    shape: Shape


@dataclass(frozen=True)
class Step:
    """`outputs = self.name(*inputs)`. A layer whose nodes form no chain takes several, and the last has its name."""

    name: str
    layer: str
    module: New
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    homes: tuple[Home, ...]
    tables: Arrays


def arrange(
    model: ModelData, graph: Graph, claim: Callable[[str], str], otherwise: Callable[[Node, Site, list[New]], list[New]]
) -> list[Step]:
    """`claim` turns a wish into an attribute's name. `otherwise` may replace each node's modules, or supply them."""
    trained = collections.defaultdict(list)
    for node in model.recipe.stages[-1].graph.nodes if model.recipe else ():
        trained[node.layer].append(node.op)
    shapes, runs = graph.shapes(), []
    held: dict[str, Shape] = {}
    uses = collections.Counter([*(value for node in graph.nodes for value in node.inputs), *graph.names.values()])
    for layer, nodes in itertools.groupby(graph.nodes, lambda node: node.layer):
        chains: list[list[tuple[Node, list[New]]]] = []
        for node in nodes:
            given = not graph.inputs.keys().isdisjoint(node.inputs)
            site = Site([shapes[value] for value in node.inputs], tuple(trained[layer]), given)
            wanted = zip(node.parameters, node.op.parameters(site.shapes), strict=True)
            # One tensor can serve several modules only if they read it in the same shape.
            alike = all(held.setdefault(key, shape) == shape for key, shape in wanted)
            modules = otherwise(node, site, modules_of(node.op, site) if alike else [])
            before = chains[-1][-1][0] if chains else None
            single = before and len(before.inputs) == len(node.inputs) == 1 and before.outputs == node.inputs
            if not (single and uses[node.inputs[0]] == 1 and modules[0].flatten is None):
                chains.append([])
            chains[-1].append((node, modules))
        runs += [(chain is chains[-1], chain) for chain in chains]
    # Layers choose their names before their parts do.
    names = {at: claim(_wish(*runs[at])) for at in sorted(range(len(runs)), key=lambda at: not runs[at][0])}
    return [_step(names[at], chain, shapes) for at, (_, chain) in enumerate(runs)]


def _wish(last: bool, chain: list[tuple[Node, list[New]]]) -> str:
    node = chain[0][0]
    return node.layer if last else f"{node.layer}_{getattr(node.op, 'kind', type(node.op).__name__.lower())}"


def _step(name: str, chain: list[tuple[Node, list[New]]], shapes: Mapping[str, Shape]) -> Step:
    modules = [module for _, own in chain for module in own]
    homes: list[Home] = []
    tables: dict[str, np.ndarray] = {}
    for (node, own), end in zip(chain, itertools.accumulate(len(own) for _, own in chain), strict=True):
        path = f"{name}.{end - 1}" if len(modules) > 1 else name
        held = zip(node.parameters, own[-1].arrays, node.op.parameters([shapes[x] for x in node.inputs]), strict=False)
        homes += [Home(key, f"{path}.{attribute}", shape) for key, attribute, shape in held if attribute]
        tables |= {f"{path}.{attribute}": table for attribute, table in own[-1].tables.items()}
    module = modules[0] if len(modules) == 1 else replace(_sequence(modules), flatten=modules[0].flatten)
    first, last = chain[0][0], chain[-1][0]
    return Step(name, first.layer, module, first.inputs, last.outputs, tuple(homes), tables)


def _sequence(modules: list[New]) -> New:
    conv, norm, *rest = modules
    usual = (conv.factory, norm.factory) == (nn.Conv2d, nn.BatchNorm2d) and "affine" not in norm.options
    if not (usual and "bias" in conv.options and len(rest) <= 1):
        return new(nn.Sequential, *modules)
    options = {"momentum": 0.1, **conv.options, **norm.options, "act": rest[0] if rest else None}
    del options["bias"]
    return new(layers.conv_bn, *conv.arguments, **options)


def sums(graph: Graph) -> Iterator[tuple[str, str, str]]:
    """Yield the keys of (mean, variance, total) where a batch norm keeps sums. PyTorch's keeps their quotients."""
    for node in graph.nodes:
        if isinstance(node.op, BatchNorm) and node.op.averaging == "sums":
            yield node.parameters[0], node.parameters[1], node.parameters[2]


def averaged(graph: Graph, weights: Arrays) -> dict[str, np.ndarray]:
    """Return the same weights with every total at 1."""
    found = dict(weights)
    for mean, variance, total in sums(graph):
        share = np.float32(1 / weights[total].item() if weights[total].item() else 0)
        found |= {mean: weights[mean] * share, variance: weights[variance] * share, total: np.ones_like(weights[total])}
    return found
