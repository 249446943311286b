"""Work out what a script's names stand for, within a fixed budget of steps.

Whatever depends on the outside world is `Unknown`, and so is all that an unfollowed statement sets.
"""

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rewarm import limits
from rewarm.formats.mocha.julia import library
from rewarm.formats.mocha.julia.expressions import Tree
from rewarm.formats.mocha.julia.library import MISFITS, items_of
from rewarm.formats.mocha.julia.values import Function, Grid, Made, Name, Scope, Symbol, Unknown

STEPS = 300_000
STEPS_OF_A_LOOP = 30_000  # more than this prepares data or trains; it does not define layers

Keywords = dict[str, Any]


class _Leave(Exception):
    """`return`, `break` or `continue`; or "abandon", which gives up the loops under way."""

    def __init__(self, kind: str, value: Any = None) -> None:
        self.kind = kind
        self.value = value


class Interpreter:
    """Subclasses give meaning to the calls that Julia itself does not define."""

    def __init__(self) -> None:
        self.globals: Scope = ChainMap({})
        self.steps = 0
        self.depth = 0
        self.loop_ends_at: int | None = None
        self.unfollowed: dict[str, Unknown] = {}  # why, for each function that an unfollowed statement calls

    def foreign_call(self, name: str, arguments: Sequence[Any], keywords: Keywords, place: str) -> Any:
        """Return the call's value, or `NotImplemented`."""
        return NotImplemented

    def follow(self, tree: Tree) -> Any:
        try:
            return self.value(tree, self.globals)
        except _Leave as leave:
            return leave.value

    def spend(self, steps: int, place: str) -> None:
        self.steps += steps
        if self.steps > STEPS:
            limits.require_within(self.steps, STEPS, f"{place}: the number of steps taken to follow the script")

    def value(self, tree: Tree, scope: Scope) -> Any:
        self.spend(1, tree.place)
        self.depth += 1
        try:
            if self.depth > limits.NESTING:
                return self.skip(tree, scope, Unknown(tree.place, "it is nested too deeply to follow"))
            form: Callable[[Tree, Scope], Any] = getattr(self, f"on_{tree.kind}", self.on_skipped)
            result = form(tree, scope)
        except MISFITS:
            return self.skip(tree, scope, Unknown(tree.place, "this expression cannot be worked out"))
        finally:
            self.depth -= 1
        if tree.kind not in ("name", "literal", "block", "assign") and not isinstance(result, range):
            self.spend(_weight(result), tree.place)
        return result

    def skip(self, tree: Tree, scope: Scope, why: Unknown) -> Unknown:
        """Forget whatever `tree` might change."""
        for each in tree.walk():
            self.spend(1, tree.place)
            if each.kind == "assign":
                self.forget(each.parts[0], scope, why)
            elif each.kind == "call" and each.parts[0].kind in ("name", "field"):
                self.unfollowed.setdefault(each.parts[0].value, why)
                if each.parts[0].value.endswith("!") and len(each.parts) > 1:
                    self.forget(Tree("index", each.place, each.parts[1:2]), scope, why)
        return why

    def forget(self, target: Tree, scope: Scope, why: Unknown) -> None:
        if target.kind in ("name", "tuple"):
            scope.update({each.value: why for each in target.walk() if each.kind == "name"})
            return
        while target.kind in ("index", "field"):
            target = target.parts[0]
        held = scope.get(target.value) if target.kind == "name" else None
        if isinstance(held, Grid):
            held.values = None
        elif isinstance(held, list):
            held[:] = [why]
            scope[target.value] = why
        elif isinstance(held, dict):
            held.update(dict.fromkeys(held, why))

    def on_skipped(self, tree: Tree, scope: Scope) -> Any:
        return self.skip(tree, scope, Unknown(tree.place, tree.value or "this expression is not followed"))

    def on_literal(self, tree: Tree, scope: Scope) -> Any:
        return tree.value

    def on_symbol(self, tree: Tree, scope: Scope) -> Any:
        return Symbol(tree.value)

    def on_name(self, tree: Tree, scope: Scope) -> Any:
        if tree.value in scope:
            return scope[tree.value]
        return library.CONSTANTS.get(tree.value, _undefined(tree.value, tree.place))

    def on_field(self, tree: Tree, scope: Scope) -> Any:
        owner = self.value(tree.parts[0], scope)
        if isinstance(owner, Name):
            name = tree.value if owner.name in ("Mocha", "Base", "Compat") else f"{owner.name}.{tree.value}"
            # This one only ever names a folder, and results here do not depend on the back end.
            return "cpu" if name == "default_backend_type" else _undefined(name, tree.place)
        if isinstance(owner, Made) and tree.value in owner.fields:
            return owner.fields[tree.value]
        return _blame([owner], tree.place, f"the field {tree.value} is not followed")

    def on_string(self, tree: Tree, scope: Scope) -> Any:
        return self.builtin("string", self.spread(tree.parts, scope), tree.place)

    def on_operator(self, tree: Tree, scope: Scope) -> Any:
        operands = self.spread(tree.parts, scope)
        if tree.value == "|>":
            return self.call(operands[1], operands[:1], {}, tree.place)
        return self.builtin(tree.value, operands, tree.place)

    def on_vector(self, tree: Tree, scope: Scope) -> Any:
        return self.spread(tree.parts, scope)

    def on_tuple(self, tree: Tree, scope: Scope) -> Any:
        return tuple(self.spread(tree.parts, scope))

    def on_stack(self, tree: Tree, scope: Scope) -> Any:
        return self.builtin("vcat", self.spread(tree.parts, scope), tree.place)

    def on_matrix(self, tree: Tree, scope: Scope) -> Any:
        rows = self.spread(tree.parts, scope)
        if all(isinstance(item, int | float) for row in rows for item in row):
            return library.matrix(rows)
        return library.concatenated(*rows)

    def spread(self, trees: Sequence[Tree], scope: Scope) -> list[Any]:
        """Return the values of `trees`, with splats opened. An unknown splat stays as one unknown item."""
        values: list[Any] = []
        for tree in trees:
            if tree.kind == "splat":
                inner = self.value(tree.parts[0], scope)
                items = [inner] if isinstance(inner, Unknown | Made) else items_of(inner)
                self.spend(_weight(items), tree.place)
                values += items
            elif tree.kind != "semicolon":
                values.append(self.value(tree, scope))
        return values

    def on_index(self, tree: Tree, scope: Scope) -> Any:
        container = self.value(tree.parts[0], scope)
        if isinstance(container, Name) and container.name[0].isupper() and not container.name.isupper():
            return self.value(tree.parts[1], scope)  # a typed vector, such as Array[x, y]
        if isinstance(container, Unknown):
            return container
        indices = self.indices(container, tree.parts[1], scope)
        try:
            return library.element(container, *indices)
        except MISFITS:
            return _blame(indices, tree.place, "this element is not known")

    def indices(self, container: Any, brackets: Tree, scope: Scope) -> list[Any]:
        ends = container.sizes if isinstance(container, Grid) and len(brackets.parts) > 1 else ()
        inner = (
            scope.new_child({"end": ends[at] if ends else library.length(container)})
            for at in range(len(brackets.parts))
        )
        return [self.value(part, each) for part, each in zip(brackets.parts, inner, strict=True)]

    def on_block(self, tree: Tree, scope: Scope) -> Any:
        result = None
        for part in tree.parts:
            result = self.value(part, scope)
        return result

    def on_let(self, tree: Tree, scope: Scope) -> Any:
        return self.value(tree.parts[0], scope.new_child())

    def on_global(self, tree: Tree, scope: Scope) -> Any:
        for part in tree.parts:
            if part.kind == "assign":
                self.bind(part.parts[0], self.value(part.parts[1], scope), self.globals)
            else:
                scope.update({f"global {each.value}": True for each in part.walk() if each.kind == "name"})

    def on_assign(self, tree: Tree, scope: Scope) -> Any:
        target, source = tree.parts
        if target.kind != "call":
            value = self.value(source, scope)
            self.bind(target, value, scope)
            return value
        name, method = target.parts[0], Tree("function", tree.place, (source, *target.parts[1:]))
        if name.kind == "name":
            earlier = scope.get(name.value)
            scope[name.value] = Function(
                [method, *(earlier.methods[:32] if isinstance(earlier, Function) else ())], scope
            )
        return None

    def bind(self, target: Tree, value: Any, scope: Scope) -> None:
        if target.kind == "name":
            (self.globals if f"global {target.value}" in scope else scope)[target.value] = value
        elif isinstance(value, Unknown) and target.kind == "tuple":
            self.forget(target, scope, value)
        elif target.kind == "tuple":
            for part, item in zip(target.parts, items_of(value)[: len(target.parts)], strict=True):
                self.bind(part, item, scope)
        elif target.kind == "index" and not isinstance(container := self.value(target.parts[0], scope), Unknown):
            library.set_element(container, self.indices(container, target.parts[1], scope), value)

    def on_if(self, tree: Tree, scope: Scope) -> Any:
        condition = self.value(tree.parts[0], scope)
        if isinstance(condition, bool):
            return self.value(tree.parts[1 if condition else 2], scope)
        why = self.skip(tree, scope, _undecided(condition, tree.place, "condition"))
        jumps = {each.kind for each in tree.walk()}
        if self.loop_ends_at is not None and jumps & {"break", "continue"}:
            raise _Leave("abandon", why)
        if "return" in jumps and scope is not self.globals:
            raise _Leave("return", why)
        return why

    def on_return(self, tree: Tree, scope: Scope) -> Any:
        raise _Leave("return", self.on_block(tree, scope))

    def on_break(self, tree: Tree, scope: Scope) -> Any:
        raise _Leave(tree.kind)

    on_continue = on_break

    def on_for(self, tree: Tree, scope: Scope) -> Any:
        return self.repeat(tree, scope, scope, self.rounds(tree.parts[1:], scope))

    def on_while(self, tree: Tree, scope: Scope) -> Any:
        return self.repeat(tree, scope, scope, iter(lambda: self.decided(tree.parts[1], scope), False))

    def on_comprehension(self, tree: Tree, scope: Scope) -> Any:
        inner = scope.new_child()
        rounds = (each for each in self.rounds(tree.parts[2:], inner) if self.decided(tree.parts[1], inner))
        items = self.repeat(tree, scope, inner, rounds)
        if len(tree.parts) == 4 and isinstance(items, list) and all(isinstance(item, int | float) for item in items):
            rows = library.length(self.value(tree.parts[2].parts[1], scope))
            return library.matrix(
                [items[at : at + len(items) // rows] for at in range(0, len(items), len(items) // rows)]
            )
        return items

    def decided(self, condition: Tree, scope: Scope) -> bool:
        value = self.value(condition, scope)
        if not isinstance(value, bool):
            raise _Leave("abandon", _undecided(value, condition.place, "condition"))
        return value

    def rounds(self, loops: Sequence[Tree], scope: Scope) -> Iterator[object]:
        target, source = loops[0].parts
        items = self.value(source, scope)
        if not isinstance(items, list | tuple | range) or len(loops) > limits.AXES:
            raise _Leave("abandon", _undecided(items, source.place, "loop"))
        for item in items:
            self.spend(1, source.place)
            self.bind(target, item, scope)
            yield from self.rounds(loops[1:], scope) if loops[1:] else [None]

    def repeat(self, tree: Tree, scope: Scope, inner: Scope, rounds: Iterator[object]) -> Any:
        outer = self.loop_ends_at
        self.loop_ends_at = ends_at = outer or self.steps + STEPS_OF_A_LOOP
        results = []
        try:
            for _ in rounds:
                if self.steps > ends_at:
                    raise _Leave("abandon", Unknown(tree.place, "this loop is too long to follow"))
                try:
                    results.append(self.value(tree.parts[0], inner))
                except _Leave as leave:
                    if leave.kind != "continue":
                        raise
        except _Leave as leave:
            if leave.kind == "abandon":
                return self.skip(tree, scope, leave.value)
            if leave.kind != "break":
                raise
        finally:
            self.loop_ends_at = outer
        return results

    def on_function(self, tree: Tree, scope: Scope) -> Any:
        return Function([tree], scope)

    def on_call(self, tree: Tree, scope: Scope) -> Any:
        function = self.value(tree.parts[0], scope)
        arguments, keywords = [], {}
        after_semicolon = False
        for part in tree.parts[1:]:
            after_semicolon |= part.kind == "semicolon"
            if part.kind == "keyword":
                keywords[str(part.parts[0].value)] = self.value(part.parts[1], scope)
            elif part.kind == "splat" and after_semicolon:
                keywords.update(dict.items(self.value(part.parts[0], scope)))
            else:
                arguments += self.spread([part], scope)
        result = self.call(function, arguments, keywords, tree.place)
        if isinstance(result, Unknown) and isinstance(function, Name):
            for each in arguments:
                if isinstance(each, Function):
                    self.skip(each.methods[0], scope.new_child(), result)
            if function.name.endswith("!") and len(tree.parts) > 1:
                self.forget(Tree("index", tree.place, tree.parts[1:2]), scope, result)
        return result

    def on_broadcast(self, tree: Tree, scope: Scope) -> Any:
        function, *arguments = self.spread(tree.parts, scope)
        if isinstance(function, Name) and f".{function.name}" in library.FUNCTIONS:
            return self.builtin(function.name, arguments, tree.place)
        return self.mapped(function, arguments, tree.place)

    def mapped(self, function: Any, lists: Sequence[Any], place: str) -> Any:
        if not all(isinstance(each, list | tuple | range) and len(each) <= limits.LAYERS // 10 for each in lists):
            return _blame(lists, place, "this mapping is not followed")
        self.spend(sum(map(len, lists)), place)
        return [self.call(function, row, {}, place) for row in zip(*lists, strict=True)]

    def call(self, function: Any, arguments: Sequence[Any], keywords: Keywords, place: str) -> Any:
        if isinstance(function, Function):
            return self.enter(function, arguments, keywords, place)
        if not isinstance(function, Name):
            return _blame([function], place, "this is no function")
        if function.name in ("map", "foreach"):
            return self.mapped(arguments[0], arguments[1:], place)
        result = self.foreign_call(function.name, arguments, keywords, place)
        return self.builtin(function.name, arguments, place) if result is NotImplemented else result

    def builtin(self, name: str, arguments: Sequence[Any], place: str) -> Any:
        if name not in library.FUNCTIONS:
            return Unknown(place, f"only running the script would give the result of `{name}`")
        if name != "push!":
            self.spend(sum(map(_weight, arguments)), place)
        try:
            return library.FUNCTIONS[name](*arguments)
        except MISFITS:
            return _blame(arguments, place, f"`{name}` cannot be worked out for these values")

    def enter(self, function: Function, arguments: Sequence[Any], keywords: Keywords, place: str) -> Any:
        for method in function.methods:
            body, *parameters = method.parts
            cut = next((at for at, each in enumerate(parameters) if each.kind == "semicolon"), len(parameters))
            required = sum(each.kind not in ("keyword", "splat") for each in parameters[:cut])
            if required <= len(arguments) and (len(arguments) <= cut or (cut and parameters[cut - 1].kind == "splat")):
                break
        else:
            return _blame(arguments, place, "no method of this function takes these arguments")
        scope, left = function.scope.new_child(), dict(keywords)
        for at, each in enumerate(parameters):
            target = each.parts[0] if each.kind in ("keyword", "splat") else each
            if each.kind == "splat":
                self.bind(target, tuple(arguments[at:]) if at < cut else left, scope)
            elif at < min(cut, len(arguments)):
                self.bind(target, arguments[at], scope)
            elif at > cut and target.value in left:
                self.bind(target, left.pop(target.value), scope)
            elif each.kind == "keyword":
                self.bind(target, self.value(each.parts[1], scope), scope)
        try:
            return self.value(body, scope)
        except _Leave as leave:
            return leave.value


def _weight(value: Any) -> int:
    """Count the steps that handling a large value is worth."""
    if isinstance(value, Grid):
        return 0 if value.values is None else value.values.size // 16
    return len(value[: library.LONGEST]) // 4 if isinstance(value, list | tuple | str | range) else 0


def _undefined(name: str, place: str) -> Name:
    return Name(place, f"the script gives `{name}` no value", name)


def _blame(values: Sequence[Any], place: str, reason: str) -> Unknown:
    """Return the first cause among `values`, since that is the line to mend, or else a new one."""
    unknown = [each for each in values if isinstance(each, Unknown)]
    causes = [each for each in unknown if not isinstance(each, Name)] or unknown[-1:]
    return Unknown(causes[0].place or place, causes[0].reason) if causes else Unknown(place, reason)


def _undecided(value: Any, place: str, what: str) -> Unknown:
    cause = _blame([value], place, "its value is of the wrong kind")
    source = f" ({cause.place})" if cause.place != place else ""
    return Unknown(place, f"this {what} cannot be followed, because {cause.reason:.200}{source}")
