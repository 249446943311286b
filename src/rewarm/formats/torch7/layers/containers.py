"""Containers, and modules that take or give tables."""

import functools
from typing import Any, Literal

from rewarm import limits
from rewarm.formats.torch7.layers.shaping import selected
from rewarm.formats.torch7.objects import LuaTable
from rewarm.formats.torch7.translation import Flow, ModuleCall, Translations
from rewarm.formats.torch7.tree import node_data
from rewarm.model.ops.layout import CentredConcat, Concat, Reshape
from rewarm.model.ops.pointwise import Elementwise
from rewarm.model.ops.pooling import Reduce


def sequential(layer: ModuleCall, flow: Flow) -> Flow:
    for child in layer.children():
        flow = layer.translation.run(child, flow)
    return flow


def concat_table(layer: ModuleCall, flow: Flow) -> Flow:
    return [layer.translation.run(child, flow) for child in layer.children()]


def parallel_table(layer: ModuleCall, flow: Flow) -> Flow:
    children = layer.children()
    items = layer.items(flow[: len(children)] if isinstance(flow, list) else flow, len(children))
    return [layer.translation.run(child, item) for child, item in zip(children, items, strict=True)]


def map_table(layer: ModuleCall, flow: Flow) -> Flow:
    return [sequential(layer, item) for item in layer.items(flow)]


def concat(layer: ModuleCall, flow: Flow) -> Flow:
    values = layer.tensors(concat_table(layer, flow))
    axis = layer.axis(values[0], "dimension")
    return layer.apply(CentredConcat(axis) if layer.kind == "DepthConcat" else Concat(axis), *values)


def join_table(layer: ModuleCall, flow: Flow) -> Flow:
    values = layer.tensors(flow)
    return layer.apply(Concat(layer.axis(values[0], "dimension", "nInputDims")), *values)


def slices(layer: ModuleCall, value: str, axis: int) -> list[Flow]:
    count = layer.shape(value)[axis]
    limits.require_within(count, limits.LAYERS, f"{layer.place}: the number of slices")
    # The graph has a branch for each slice, so this makes an input of another length fail, not lose slices.
    value = layer.apply(Reshape((count,), axis, 1), value)
    return [selected(layer, value, axis, index) for index in range(count)]


def split_table(layer: ModuleCall, value: str) -> Flow:
    return slices(layer, value, layer.axis(value, "dimension", "nInputDims"))


def parallel(layer: ModuleCall, value: str) -> Flow:
    axis = layer.axis(value, "inputDimension")
    layer.demand_size(value, axis, len(layer.children()))
    values = layer.tensors(parallel_table(layer, slices(layer, value, axis)))
    return layer.apply(Concat(layer.axis(values[0], "outputDimension")), *values)


def select_table(layer: ModuleCall, flow: Flow, name: str = "index") -> Flow:
    items, index = layer.items(flow), layer.integer(name, 1)
    if not 0 < abs(index) <= len(items):
        raise layer.fail(f"a table of {len(items)} has no entry {index}")
    return items[index - (index > 0)]


def narrow_table(layer: ModuleCall, flow: Flow) -> Flow:
    first = layer.integer("offset", least=1) - 1
    return layer.items(flow)[first : first + layer.integer("length", 1, least=1)]


def flatten_table(flow: Flow) -> list[str]:
    return [flow] if isinstance(flow, str) else [value for item in flow for value in flatten_table(item)]


def auxiliary_outputs(layer: ModuleCall, flow: Flow) -> Flow:
    """All are outputs in training. The one that counts otherwise is put first, for losses that take only it."""
    main = select_table(layer, flow, "i")
    return [main, *(item for item in layer.items(flow) if item is not main)] if layer.training else main


def combined(kind: Literal["sum", "product", "quotient", "max", "min"], layer: ModuleCall, flow: Flow) -> Flow:
    values = layer.tensors(flow)
    for value in values[1:]:
        if len(layer.shape(value)) != len(layer.shape(values[0])):
            raise layer.fail(f"its inputs have different shapes: {layer.shape(values[0])} and {layer.shape(value)}")
    weights = {"CSubTable": (1.0, -1.0), "CAveTable": (1 / len(values),) * len(values)}.get(layer.kind, ())
    result = layer.apply(Elementwise(kind, weights), *values)
    if layer.flag("inplace"):
        layer.overwrite(values[0], result)
    return result


def shake_shake(layer: ModuleCall, flow: Flow) -> Flow:
    if layer.training:
        raise layer.fail("its random mixing of branches is not implemented, so this model can only predict")
    return combined("sum", layer, flow)


def dot_product(layer: ModuleCall, flow: Flow) -> Flow:
    return layer.apply(Reduce("sum", (-1,), keep=False), layer.apply(Elementwise("product"), *layer.tensors(flow, 2)))


def graph_module(layer: ModuleCall, flow: Flow) -> Flow:
    """Each node's `mapindex` lists the data of the nodes that feed it, in the order of its inputs."""
    first, last = node_data(layer.get("innode")), node_data(layer.get("outnode"))
    children = iter(layer.children())
    results: dict[Any, Flow] = {}
    for data in layer.graph_nodes():
        if data is first:
            given = flow
        else:
            parents = data["mapindex"].sequence() if isinstance(data.get("mapindex"), LuaTable) else []
            if not all(parent in results for parent in parents):
                layer.refuse("forwardnodes", "a list with every node after its inputs")
            given = results[parents[0]] if len(parents) == 1 else [results[parent] for parent in parents]
        if "module" in data:
            given = layer.translation.run(next(children), given)
        elif "selectindex" in data:
            items = dict(enumerate(layer.items(given), 1))
            if data["selectindex"] not in items:
                raise layer.fail(f"a table of {len(items)} has no entry {data['selectindex']!r:.20}")
            given = items[data["selectindex"]]
        results[data] = given
    if last not in results:
        layer.refuse("outnode", "one of the graph's nodes")
    return results[last]


WRAPPERS = ("Decorator", "Inception", "DataParallelTable", "GPU", "DontCast", "NaN", "Profile", "Serial")

FOR_TABLES: Translations = {
    **dict.fromkeys(("Sequential", "SpatialLPPooling", "Maxout", *WRAPPERS), sequential),
    **dict.fromkeys(("Identity", "Print", "PrintTable", "PrintSize"), lambda layer, flow: flow),
    "ConcatTable": concat_table,
    "ParallelTable": parallel_table,
    "MapTable": map_table,
    "Concat": concat,
    "DepthConcat": concat,
    "JoinTable": join_table,
    "SelectTable": select_table,
    "NarrowTable": narrow_table,
    "FlattenTable": lambda layer, flow: list(flatten_table(flow)),
    "AuxiliaryLossTable": auxiliary_outputs,
    **dict.fromkeys(("CAddTable", "CSubTable", "CAveTable"), functools.partial(combined, "sum")),
    **dict.fromkeys(("CMulTable", "ScaleTable"), functools.partial(combined, "product")),
    "CDivTable": functools.partial(combined, "quotient"),
    "CMaxTable": functools.partial(combined, "max"),
    "CMinTable": functools.partial(combined, "min"),
    "ShakeShakeTable": shake_shake,
    "DotProduct": dot_product,
    "gModule": graph_module,
}
FOR_TENSORS: Translations = {"SplitTable": split_table, "Parallel": parallel}
