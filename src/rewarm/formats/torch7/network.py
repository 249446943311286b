"""Turn a tree of modules into a graph, for given input shapes."""

from collections.abc import Mapping

from rewarm.errors import ModelError
from rewarm.formats.torch7.layers import containers, normalisation, pointwise, shaping, windows
from rewarm.formats.torch7.translation import Flow, Translation
from rewarm.formats.torch7.tree import ROOT, Module
from rewarm.formats.torch7.weights import Weights, custom_type
from rewarm.model.builder import GraphBuilder
from rewarm.model.custom import HOW_TO_ADD
from rewarm.model.ops.pointwise import Identity
from rewarm.model.record import Shape

INPUT = "data"
OUTPUT = "output"
FOR_TENSORS = {
    **containers.FOR_TENSORS,
    **normalisation.FOR_TENSORS,
    **pointwise.FOR_TENSORS,
    **shaping.FOR_TENSORS,
    **windows.FOR_TENSORS,
}


def require_known_modules(network: Module) -> None:
    unknown: dict[str, str] = {}
    for module in network.walk():
        if not (module.kind in FOR_TENSORS or module.kind in containers.FOR_TABLES or custom_type(module)):
            unknown.setdefault(module.instance.name[:80], module.path)
    if unknown:
        listed = ", ".join(f"{name!r} (module {path})" for name, path in list(unknown.items())[:50])
        raise ModelError(
            f"{network.file} uses classes that rewarm does not know: {listed}. "
            f"Their Lua code is never run. {HOW_TO_ADD}."
        )


def numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}{number}" for number in range(count)]


def translate(
    weights: Weights,
    inputs: Mapping[str, Shape],
    *,
    training: bool = False,
    keeps_batch: bool = False,
    builder: GraphBuilder | None = None,
) -> tuple[GraphBuilder, list[str]]:
    """Return the builder with the whole network in it, and the names of the outputs."""
    builder = builder or GraphBuilder()
    builder.place = weights.network.file
    translation = Translation(weights, FOR_TENSORS, containers.FOR_TABLES, training, keeps_batch, builder)
    fed: list[Flow] = [builder.input(name, shape) for name, shape in inputs.items()]
    flow = translation.current(translation.run(weights.network, fed[0] if len(fed) == 1 else fed))
    values = containers.flatten_table(flow)
    if not values:
        raise ModelError(f"{builder.place}: the network has no output. Check that its containers hold modules.")
    names = [OUTPUT] if isinstance(flow, str) else [f"{OUTPUT}{number}" for number in range(len(values))]
    taken = set(inputs)
    for name, value in zip(names, values, strict=True):
        builder.names[name] = builder.apply(ROOT, Identity(), value, kind="Identity") if value in taken else value
        taken.add(value)
    return builder, names
