"""Python text, laid out as its usual formatters leave it. Text from a model file enters only through `literal`."""

import ast
import inspect
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

from torch import nn

from rewarm.compute.module.constructors import New

WIDTH = 88
INDENT = "    "


@dataclass(frozen=True)
class Brackets:
    opening: str
    items: Sequence["Code"]
    closing: str = ")"

    def __str__(self) -> str:
        return f"{self.opening}{', '.join(map(str, self.items))}{self.closing}"


Code = str | Brackets


def after(prefix: str, code: Code) -> Code:
    return prefix + code if isinstance(code, str) else replace(code, opening=prefix + code.opening)


def lines(code: Code, depth: int = 0, end: str = "") -> Iterator[str]:
    """One line if that fits, and else one for each item."""
    margin = INDENT * depth
    if isinstance(code, str) or len(f"{margin}{code}{end}") <= WIDTH or not code.items:
        yield f"{margin}{code}{end}"
        return
    yield margin + code.opening
    for item in code.items:
        yield from lines(item, depth + 1, ",")
    yield margin + code.closing + end


def packed(name: str, items: Iterable[str]) -> Iterator[str]:
    """A long list of strings, several to a line."""
    rows = [""]
    for item in map(literal, items):
        if rows[-1] and len(f"{INDENT}{rows[-1]} {item},") > WIDTH:
            rows.append("")
        rows[-1] += f" {item},"
    yield from (f"{name} = [", *(INDENT + row[1:] for row in rows), "]  # fmt: skip")


def literal(value: Any) -> Code:
    match value:
        case New():
            name = value.factory.__name__
            options = [after(f"{key}=", literal(each)) for key, each in value.options.items()]
            module = "nn." if getattr(nn, name, None) is value.factory else ""
            return Brackets(f"{module}{name}(", [*map(literal, value.arguments), *options])
        case tuple():
            items = list(map(literal, value))
            return f"({items[0]},)" if len(items) == 1 else Brackets("(", items)
        case dict():
            return Brackets("{", [after(f"{literal(key)}: ", literal(each)) for key, each in value.items()], "}")
        case str():
            text = ascii(value)
            return text if '"' in value else f'"{text[1:-1]}"'
        case float() if not math.isfinite(value):
            return str(value).replace("inf", "torch.inf").replace("nan", "torch.nan")
        case float():
            return repr(value).replace("e+", "e").replace("e-0", "e-")
        case None | int():
            return repr(value)
    return f"torch.{value.__name__}"


def names_in(text: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)}


def definitions_for(text: str, modules: Sequence[ModuleType]) -> list[str]:
    """Return the source of what `text` uses from `modules`, directly or not, in their order."""
    found = dict(itertools.chain.from_iterable(map(_definitions, modules)))
    used = names_in(text)
    for name in reversed(found):
        if name in used:
            used |= names_in(found[name])
    return [source for name, source in found.items() if name in used]


def _definitions(module: ModuleType) -> Iterator[tuple[str, str]]:
    source = re.sub(r"  # type: ignore.*", "", inspect.getsource(module))
    rows = source.splitlines()
    for node in ast.parse(source).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            yield node.name, "\n".join(rows[node.lineno - 1 : node.end_lineno])
