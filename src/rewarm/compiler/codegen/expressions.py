"""Write the planner's scalar values as OpenCL C, for one element or for a vector of neighbours."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import NamedTuple

from rewarm.compiler.dtypes import ELEMENTS, DType, Kind, size_of
from rewarm.compiler.ir.arrays import Array
from rewarm.compiler.ir.index import Index, variable
from rewarm.compiler.ir.values import Value

LANE = "lane"  # the variable that runs through a vector

# PoCL calls built-in functions instead of inlining them, so whatever can be is written with operators.
_OPERATORS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "where": "{0} ? {1} : {2}",
    "convert": "convert_{type}({0})",
}
_BY_KIND = {
    "float": {
        "maximum": "({0} > {1}) | ({0} != {0}) ? {0} : {1}",
        "minimum": "({0} < {1}) | ({0} != {0}) ? {0} : {1}",
        "abs": "as_float{n}(as_int{n}({0}) & 0x7fffffff)",
        "round_to_bfloat16": "as_float{n}(({0} != {0} ? (uint{n})(0x7fc00000) : "
        "as_uint{n}({0}) + (as_uint{n}({0}) >> 16 & 1) + 0x7fff) & 0xffff0000)",
    },
    "int": {
        "add": "as_int{n}(as_uint{n}({0}) + as_uint{n}({1}))",  # signed overflow would be undefined
        "subtract": "as_int{n}(as_uint{n}({0}) - as_uint{n}({1}))",
        "multiply": "as_int{n}(as_uint{n}({0}) * as_uint{n}({1}))",
        "quotient": "{0} / ({1} == 0 ? (int{n})(1) : {1})",
        "shift_left": "{0} << {1}",
        "shift_right": "{0} >> {1}",
        "maximum": "{0} > {1} ? {0} : {1}",
        "minimum": "{0} < {1} ? {0} : {1}",
        "abs": "{0} < 0 ? -{0} : {0}",
        "not": "~{0}",
    },
    "bool": {"not": "!{0}"},
}
_AGAINST_A_NUMBER = {"maximum": "{0} < {1} ? {1} : {0}", "minimum": "{0} > {1} ? {1} : {0}"}  # these keep a NaN too


class Term(NamedTuple):
    """A C expression. A `wide` one is a vector, in which true is -1; in a scalar it is 1."""

    text: str
    kind: Kind
    wide: bool = False


@dataclass
class Unit:
    """What the functions of one kernel share: the helpers that they need."""

    on_cpu: bool
    helpers: dict[str, str] = field(default_factory=dict)

    def loose(self, dtype: DType, width: int) -> str:
        """Return a vector type that may lie at any element."""
        _, c_type, size = ELEMENTS[dtype]
        name = f"LOCAL(loose_{c_type}{width})"
        self.helpers[name] = f"typedef {c_type}{width} __attribute__((aligned({size}))) {name};"
        return name

    def exponential(self, function: str, suffix: str) -> str:
        if not self.on_cpu:
            return "exp"
        if (name := f"exp{suffix}") not in self.helpers:
            template = resources.files(__package__).joinpath("exponential.cl").read_text()
            self.helpers[name] = template.replace("WIDTH", suffix)
        return f"LOCAL({function}{suffix})"

    def prefetch(self) -> str:
        self.helpers["prefetch"] = resources.files(__package__).joinpath("prefetch.cl").read_text()
        return "LOCAL(prefetch)"

    def preamble(self) -> str:
        return "".join(f"{helper}\n" for helper in self.helpers.values())


def number_text(number: float, kind: Kind) -> str:
    if kind != "float":
        return "(-2147483647 - 1)" if number == -(2**31) else f"({int(number)})" if number < 0 else str(int(number))
    if math.isnan(number):
        return "NAN"
    size = "INFINITY" if abs(number) > 3.4028235677973366e38 else f"{abs(float(number))!r}f"
    return f"(-{size})" if math.copysign(1, number) < 0 else size


class Writer:
    """Appends to `lines`. `bindings` gives the planner's variables in terms of the C loops' own and LANE."""

    def __init__(
        self,
        unit: Unit,
        pointers: Mapping[Array, str],
        bindings: Mapping[str, Index],
        width: int,
        lines: list[str],
        terms: Mapping[Value, Term] | None = None,
    ) -> None:
        self.unit, self.pointers, self.bindings, self.width, self.lines = unit, pointers, bindings, width, lines
        self.terms = dict(terms or {})

    def inner(self, bindings: Mapping[str, Index], width: int) -> "Writer":
        return Writer(self.unit, self.pointers, {**self.bindings, **bindings}, width, self.lines, self.terms)

    def type_of(self, kind: Kind, wide: bool) -> str:
        return ("float" if kind == "float" else "int") + (str(self.width) if wide else "")

    def widened(self, term: Term) -> str:
        if term.wide:
            return term.text
        return f"({self.type_of(term.kind, True)})({'-' if term.kind == 'bool' else ''}{term.text})"

    def write(self, values: Iterable[Value]) -> None:
        for value in values:
            if value.operation == "literal":
                self.terms[value] = Term(number_text(value.detail, value.kind), value.kind)
                continue
            term = self._expression(value)
            self.lines.append(f"const {self.type_of(value.kind, term.wide)} {value.name} = {term.text};")
            self.terms[value] = Term(value.name, value.kind, term.wide)

    def applied(self, function: str, kind: Kind, operands: Sequence[Term], against_number: bool = False) -> Term:
        wide = any(each.wide for each in operands)
        texts = [self.widened(each) if wide else each.text for each in operands]
        if function == "where":
            texts[0] = operands[0].text
        suffix = str(self.width) if wide else ""
        template = _AGAINST_A_NUMBER.get(function) if against_number else None
        template = template or _BY_KIND[kind].get(function) or _OPERATORS.get(function)
        if template:
            return Term(template.format(*texts, n=suffix, type=self.type_of(kind, wide)), kind, wide)
        name = self.unit.exponential(function, suffix) if function in ("exp", "exp_of_small") else function
        return Term(f"{name}({', '.join(texts)})", kind, wide)

    def _expression(self, value: Value) -> Term:
        operands = [self.terms[operand] for operand in value.operands]
        if value.operation == "given":
            return Term("value", "float", self.width > 1)
        if value.operation == "position":
            low = self.applied("maximum", "int", [operands[0], Term("0", "int")])
            self.lines.append(f"const {self.type_of('int', low.wide)} {value.name}_low = {low.text};")
            return self.applied(
                "minimum", "int", [low._replace(text=f"{value.name}_low"), Term(str(value.detail - 1), "int")]
            )
        if fused := self._multiply_add(value):
            return fused
        if value.index is None:
            last = value.operands[-1]
            is_number = last.operation == "literal" and last.detail == last.detail
            return self.applied(value.operation, value.kind, operands, is_number)
        index = value.index.substitute(self.bindings)
        if value.operation == "load":
            return self._load(value, index)
        if value.operation == "inside" and LANE in index.variables and LANE not in (index // self.width).variables:
            index //= self.width  # the bound falls between two vectors
        lanes = self._lanes(index, value.needs)
        text = self._vector_of(lanes) if lanes else index.text
        return Term(f"{text} >= 0" if value.operation == "inside" else text, value.kind, bool(lanes))

    def _vector_of(self, lanes: Sequence[Index]) -> str:
        steps = [each - lanes[0] for each in lanes]
        if any(each.terms for each in steps):
            return f"(int{self.width})({', '.join(map(str, lanes))})"
        return f"(int{self.width})({lanes[0]}) + (int{self.width})({', '.join(map(str, steps))})"

    def _multiply_add(self, value: Value) -> Term | None:
        """Compilers fuse a product into a sum only within one expression."""
        if value.kind != "float" or value.operation not in ("add", "subtract"):
            return None
        product = next((each for each in value.operands if each.operation == "multiply"), None)
        if product is None:
            return None
        operands = [self.terms[each] for each in value.operands]
        wide = any(each.wide for each in operands)
        factors = (self.widened(self.terms[each]) if wide else self.terms[each].text for each in product.operands)
        operands[value.operands.index(product)] = Term(" * ".join(factors), "float", wide)
        return self.applied(value.operation, "float", operands)

    def _lanes(self, index: Index, needs: Iterable[Value]) -> list[Index]:
        """Return an index for each lane, or nothing if all lanes agree."""
        positions = [each for each in needs if each.name in index.variables and self.terms[each].wide]
        if LANE not in index.variables and not positions:
            return []
        return [
            index.substitute(
                {LANE: Index(lane)} | {each.name: variable(f"{each.name}.s{lane:x}", each.detail) for each in positions}
            )
            for lane in range(self.width)
        ]

    def _pointer(self, array: Array) -> str:
        """Every array arrives as floats."""
        name = self.pointers[array.home]
        return name if array.dtype == "float32" else f"((global {ELEMENTS[array.dtype].c_type} *){name})"

    def _is_run(self, lanes: Sequence[Index]) -> bool:
        return self.unit.on_cpu and all(each == lanes[0] + at for at, each in enumerate(lanes))

    def _run(self, array: Array, first: Index) -> str:
        text = f"*(global const {self.unit.loose(array.dtype, self.width)} *)({self._pointer(array)} + ({first}))"
        return _from_memory(text, array.dtype, self.width)

    def _load(self, value: Value, index: Index) -> Term:
        pointer, dtype = self._pointer(value.detail), value.detail.dtype

        def element(at: Index) -> str:
            return _from_memory(f"{pointer}[{at}]", dtype)

        guard = self.terms[value.guard] if value.guard else None
        lanes = self._lanes(index, value.needs)
        if guard and guard.wide:
            parts = [
                f"{guard.text}.s{at:x} ? {element(each)} : 0" for at, each in enumerate(lanes or [index] * self.width)
            ]
            text = f"({self.type_of(value.kind, True)})({', '.join(parts)})"
            if lanes and self._is_run(lanes) and value.detail.size >= self.width:
                # The lanes that fail the guard are idle, and need only lie inside the array.
                inside = f"(uint)({lanes[0]}) <= {value.detail.size - self.width}"
                text = f"{inside} ? {self._run(value.detail, lanes[0])} : {text}"
            return Term(text, value.kind, True)
        own_type = self.type_of(value.kind, bool(lanes))
        if not lanes:
            text = element(index)
        elif self._is_run(lanes):
            text = self._run(value.detail, lanes[0])
        else:
            text = f"({own_type})({', '.join(map(element, lanes))})"
        return Term(f"{guard.text} ? {text} : ({own_type})(0)" if guard else text, value.kind, bool(lanes))

    def store(self, array: Array, address: Index, value: Value) -> None:
        term, address = self.terms[value], address.substitute(self.bindings)
        pointer, dtype = self._pointer(array), array.dtype
        lanes = self._lanes(address, ())
        if not lanes:
            self.lines.append(f"{pointer}[{address}] = {_to_memory(term.text, dtype)};")
        elif self._is_run(lanes):
            loose, text = self.unit.loose(dtype, self.width), _to_memory(self.widened(term), dtype, self.width)
            self.lines.append(f"*(global {loose} *)({pointer} + ({lanes[0]})) = {text};")
        else:
            for at, each in enumerate(lanes):
                text = _to_memory(f"{term.text}.s{at:x}" if term.wide else term.text, dtype)
                self.lines.append(f"{pointer}[{each}] = {text};")


def _converted(text: str, c_type: str, width: int) -> str:
    return f"convert_{c_type}{width}({text})" if width > 1 else f"({c_type})({text})"


def _from_memory(text: str, dtype: DType, width: int = 1) -> str:
    if dtype == "bfloat16":
        return f"as_float{width if width > 1 else ''}({_converted(text, 'uint', width)} << 16)"
    return text if size_of(dtype) == 4 else _converted(text, "int", width)


def _to_memory(text: str, dtype: DType, width: int = 1) -> str:
    if dtype == "bfloat16":
        text = f"as_uint{width if width > 1 else ''}({text}) >> 16"
    return text if size_of(dtype) == 4 else _converted(text, ELEMENTS[dtype].c_type, width)


def indented(lines: Iterable[str]) -> str:
    depth, text = 0, []
    for line in lines:
        depth -= line.startswith("}")
        text.append("    " * depth + line + "\n")
        depth += line.endswith("{")
    return "".join(text)
