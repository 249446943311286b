"""A network as a tree of modules, each named by its path: "2.1" is the first child of the second."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from rewarm import limits
from rewarm.errors import FormatError
from rewarm.formats.torch7.objects import Instance, LuaTable, Storage, Tensor
from rewarm.model.record import Shape

PACKAGES = ("nn", "cudnn", "w2nn", "inn")
# Classes that differ from another only in the kernel that they called.
SYNONYMS = {"SpatialConvolutionMM": "SpatialConvolution", "SpatialCrossResponseNormalization": "SpatialCrossMapLRN"}
USUAL_KEYS = ("model", "net", "network")
ROOT = "network"


@dataclass(frozen=True)
class Module:
    """An instance with checked access to its fields. A default of None makes a field required."""

    instance: Instance
    file: str
    steps: tuple[int, ...] = ()

    @property
    def path(self) -> str:
        return ".".join(map(str, self.steps)) or ROOT

    @property
    def kind(self) -> str:
        """The class without the back end: cudnn.SpatialConvolution and nn.SpatialConvolutionMM are one kind."""
        package, _, name = self.instance.name.partition(".")
        return SYNONYMS.get(name, name) if package in PACKAGES else f"{package}.{name}"

    @property
    def place(self) -> str:
        return f"{self.file}: module {self.path} ({self.instance.name[:80]!r})"

    def get(self, name: str) -> Any:
        return self.instance.fields.get(name)

    def has(self, name: str) -> bool:
        value = self.get(name)
        return value.size > 0 if isinstance(value, Tensor) else value is not None and value is not False

    def refuse(self, name: str, wanted: str) -> NoReturn:
        found = "missing" if self.get(name) is None else f"{self.get(name)!r:.60}"
        raise FormatError(f"{self.place}: the field {name!r} is {found}, where {wanted} belongs. Use another copy.")

    def flag(self, name: str, default: bool = False) -> bool:
        return default if self.get(name) is None else self.get(name) is not False

    def number(self, name: str, default: float | None = None) -> float:
        value = self.get(name) if self.has(name) else default
        if not isinstance(value, int | float) or math.isnan(value):
            self.refuse(name, "a number")
        return float(value)

    def integer(self, name: str, default: int | None = None, least: int = -limits.TENSOR_ELEMENTS) -> int:
        """Torch's C code drops a fraction, as in a padding of 3 / 2."""
        value = self.number(name, default)
        if not least <= value <= limits.TENSOR_ELEMENTS:
            self.refuse(name, "a whole number" + (f" of at least {least}" if least >= 0 else ""))
        return int(value)

    def integers(self, name: str, most: int = limits.AXES) -> Shape:
        value = self.get(name)
        numbers = whole_numbers(value, most)
        if numbers is None:
            self.refuse(name, "a short list of whole numbers")
        return numbers

    def table(self, name: str) -> LuaTable:
        if not isinstance(self.get(name), LuaTable):
            self.refuse(name, "a table")
        return self.get(name)

    def tensor(self, name: str) -> Tensor:
        if not isinstance(self.get(name), Tensor) or not self.has(name):
            self.refuse(name, "a tensor")
        return self.get(name)

    def graph_nodes(self) -> list[LuaTable]:
        """Return the data of an nngraph's nodes, in the order in which they run."""
        nodes = [node_data(node) for node in self.table("forwardnodes").sequence()]
        if None in nodes:
            self.refuse("forwardnodes", "a list of nodes")
        return [data for data in nodes if data is not None]

    def children(self) -> list["Module"]:
        if self.kind == "gModule":
            found = [data["module"] for data in self.graph_nodes() if "module" in data]
        elif self.has("modules"):
            found = self.table("modules").sequence()
        else:
            found = [self.get("module")] if self.has("module") else []
        if self.kind in ("DataParallelTable", "MapTable"):
            found = found[:1]  # the others are copies
        if not all(isinstance(child, Instance) for child in found):
            self.refuse("modules", "a list of modules")
        limits.require_within(len(self.steps), limits.NESTING, f"{self.file}: the nesting of containers")
        return [Module(child, self.file, (*self.steps, number)) for number, child in enumerate(found, 1)]

    def walk(self) -> Iterator["Module"]:
        """Yield this module and all below it, depth first."""
        pending, count = [self], 1
        while pending:
            module = pending.pop()
            yield module
            children = module.children()
            count += len(children)
            limits.require_within(count, limits.LAYERS, f"{self.file}: the number of modules")
            pending.extend(reversed(children))


def whole_numbers(value: Any, most: int) -> Shape | None:
    if isinstance(value, Storage) and value.values.size <= most:
        value = LuaTable.of(value.values.tolist())
    items: list[Any] = value.sequence() if isinstance(value, LuaTable) else [None]
    fits = all(isinstance(item, int | float) and abs(item) <= limits.TENSOR_ELEMENTS for item in items)
    return tuple(map(int, items)) if fits and len(items) <= most else None


def node_data(node: Any) -> LuaTable | None:
    data = node.fields.get("data") if isinstance(node, Instance) else None
    return data if isinstance(data, LuaTable) else None


def networks_in(root: Any) -> dict[str, Instance]:
    """Return the networks of a checkpoint table and its subtables, by keys such as "2" and "models.g"."""
    tables = {"": root} if isinstance(root, LuaTable) else {}
    for prefix, table in list(tables.items()):
        tables |= {f"{prefix}{label(key)}.": value for key, value in table.items() if isinstance(value, LuaTable)}
    return {
        prefix + label(key): value for prefix in tables for key, value in tables[prefix].items() if is_module(value)
    }


def network_in(root: Any, file: str, chosen: str = "") -> Module:
    """Return the network that a file holds, by itself or in a checkpoint table, where `chosen` may be its key."""
    found = networks_in(root)
    if chosen and chosen not in found:
        remedy = f"Set net to one of {sorted(found)[:10]}." if found else "Leave the setting net out."
        raise FormatError(f"{file} has no network under {chosen!r}. {remedy}")
    if is_module(root):
        return Module(root, file)
    choices = [found[key] for key in (chosen, *USUAL_KEYS) if key in found][:1] or list(dict.fromkeys(found.values()))
    if len(choices) == 1:
        return Module(choices[0], file)
    if choices:
        raise FormatError(
            f"{file} holds several networks, under {sorted(found)[:10]}. Pick one, as in --set net={min(found)}."
        )
    raise FormatError(
        f"{file} holds {root!r:.60} and no network. Pass a file saved from an nn module, or use rewarm.load_lua."
    )


def label(key: Any) -> str:
    return f"{key:g}" if isinstance(key, float) else str(key)[:40]


def is_module(value: Any) -> bool:
    """A checkpoint's criterion has an `output` too, but it is a number."""
    if not isinstance(value, Instance) or "Criterion" in value.name:
        return False
    return value.name.partition(".")[0] in PACKAGES or isinstance(value.fields.get("output"), Tensor | LuaTable)
