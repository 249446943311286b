"""Julia's expressions as trees."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from rewarm import limits
from rewarm.formats.mocha.julia.tokens import Token

ASSIGNMENT, CHOICE, COMPARISON, RANGE, SIGN, POWER = 1, 3, 7, 9, 13, 14
_LEVELS = {
    ASSIGNMENT: "= += -= *= /= ^= %= ÷= |= &= ->",
    2: "=>",
    CHOICE: "?",
    5: "||",
    6: "&&",
    COMPARISON: "== != === !== < <= > >= <: >: in isa ∈ ≤ ≥ ≠",
    8: "|>",
    RANGE: ":",
    10: "+ - |",
    11: "* / ÷ % & \\ //",
    12: "<< >>",
    POWER: "^",
}
PRECEDENCE = {operator: level for level, operators in _LEVELS.items() for operator in operators.split()}
CLOSERS = {"(": ")", "[": "]", "{": "}"}


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Tree:
    """`value` is a literal, a name or an operator, as `kind` has it."""

    kind: str
    place: str
    parts: tuple["Tree", ...] = ()
    value: Any = None

    def walk(self) -> Iterator["Tree"]:
        """Yield each tree within this one once, though `x += y` holds its `x` twice."""
        pending, seen = [self], set()
        while pending:
            tree = pending.pop()
            if id(tree) not in seen:
                seen.add(id(tree))
                yield tree
                pending.extend(tree.parts)


class UnreadableError(Exception):
    def __init__(self, token: Token) -> None:
        self.token = token


@dataclass(frozen=True)
class Setting:
    """What newlines, blanks, colons and `end` mean at this point."""

    lines_continue: bool = False
    blanks_separate: bool = False
    colon_is_range: bool = True
    end_is_index: bool = False


class ExpressionParser:
    def __init__(self, tokens: list[Token], file: str, depth: int = 0) -> None:
        self.tokens = tokens
        self.file = file
        self.depth = depth
        self.at = 0
        self.setting = Setting()

    def keyword_form(self) -> Tree | None:
        """Parse what starts with a keyword or a macro, if that comes next."""
        raise NotImplementedError

    def do_block(self) -> Tree:
        raise NotImplementedError

    def peek(self) -> Token:
        if self.setting.lines_continue:
            self.skip_newlines()
        return self.tokens[self.at]

    def take(self) -> Token:
        token = self.peek()
        if token.kind == "finish":
            raise UnreadableError(token)
        self.at += 1
        return token

    def accept(self, text: str) -> bool:
        found = self.peek().text == text
        self.at += found
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise UnreadableError(self.peek())

    def skip_newlines(self) -> None:
        while self.tokens[self.at].kind == "newline":
            self.at += 1

    def place(self) -> str:
        return f"{self.file}:{self.peek().line}"

    @contextlib.contextmanager
    def within(self, setting: Setting) -> Iterator[None]:
        outer, self.setting = self.setting, setting
        self.depth += 1
        try:
            limits.require_within(self.depth, limits.NESTING, f"{self.place()}: the nesting")
            yield
        finally:
            self.setting = outer
            self.depth -= 1

    def operand(self, level: int = ASSIGNMENT, **changes: bool) -> Tree:
        self.skip_newlines()
        with self.within(replace(self.setting, **changes) if changes else self.setting):
            return self.expression(level)

    def expression(self, lowest: int = ASSIGNMENT) -> Tree:
        left = self.signed()
        while (level := self.operator_level()) >= lowest:
            operator = self.take().text
            if operator == "?":
                left = self.choice(left)
                continue
            right = self.operand(level if level <= CHOICE or level == POWER else level + 1)
            left = joined(operator, left, right)
        return Tree("splat", left.place, (left,)) if lowest <= CHOICE and self.accept("...") else left

    def operator_level(self) -> int:
        token = self.peek()
        level = PRECEDENCE.get(token.text.removeprefix("."), 0)
        if level == RANGE and not self.setting.colon_is_range:
            return 0
        if self.setting.blanks_separate and token.text in ("+", "-", ":") and token.spaced:
            return level if self.tokens[self.at + 1].spaced else 0
        return level

    def choice(self, condition: Tree) -> Tree:
        chosen = self.operand(CHOICE, colon_is_range=False, blanks_separate=False)
        self.skip_newlines()
        self.expect(":")
        return Tree("if", condition.place, (condition, chosen, self.operand(CHOICE)))

    def signed(self) -> Tree:
        token, place = self.peek(), self.place()
        if token.text in ("-", "+", "!", "~", "$", "::", "<:") and self.tokens[self.at + 1].text not in (",", ")"):
            self.take()
            inner = self.operand(SIGN)
            if token.text == "::":
                return Tree("name", place, value="_")
            return Tree("operator", place, (inner,), token.text)
        tree = self.keyword_form() or self.suffixed(self.atom())
        after = self.tokens[self.at]
        if token.kind == "number" and not after.spaced and (after.kind == "name" or after.text == "("):
            return Tree("operator", place, (tree, self.operand(SIGN)), "*")
        return tree

    def atom(self) -> Tree:
        place, token = self.place(), self.take()
        after = self.tokens[self.at]
        if token.kind == "number":
            return _number(token, place)
        if token.kind == "string":
            return Tree("string", place, tuple(self.string_part(part, place) for part in token.parts))
        if token.kind == "name" and after.kind == "foreign" and not after.spaced:
            token = self.take()
        if token.kind == "foreign":
            return Tree("skipped", place, value="such a string is not followed")
        if token.kind == "name" and (token.text != "end" or self.setting.end_is_index):
            return Tree("name", place, value=token.text)
        if token.text == "(":
            return self.parenthesised(place)
        if token.text in CLOSERS:
            return self.bracketed(CLOSERS[token.text], place, self.setting.end_is_index)
        if token.text == ":" and after.kind == "name" and not after.spaced:
            return Tree("symbol", place, value=self.take().text)
        if token.text in PRECEDENCE and after.text in (",", ")", "]"):
            return Tree("name", place, value=token.text)
        raise UnreadableError(token)

    def string_part(self, part: str | list[Token], place: str) -> Tree:
        if isinstance(part, str):
            return Tree("literal", place, value=part)
        return type(self)(part, self.file, self.depth).operand(lines_continue=True)

    def suffixed(self, tree: Tree) -> Tree:
        while tree.kind != "literal":
            token = self.tokens[self.at]
            if token.spaced and (token.text not in ("(", "::") or self.setting.blanks_separate):
                break
            if token.text not in ("(", "[", "{", ".", "'", "::"):
                break
            self.take()
            tree = self.suffix(tree, token.text)
        return tree

    def suffix(self, tree: Tree, mark: str) -> Tree:
        place = tree.place
        if mark == "(" or (mark == "." and self.accept("(")):
            arguments = [
                replace(each, kind="keyword") if each.kind == "assign" else each for each in self.listed(")")[0]
            ]
            if self.accept("do"):
                arguments.insert(0, self.do_block())
            return Tree("call" if mark == "(" else "broadcast", place, (tree, *arguments))
        if mark == "[":
            return Tree("index", place, (tree, self.bracketed("]", place, True)))
        if mark == "'" or (mark == "." and self.accept("'")):
            return Tree("operator", place, (tree,), "'")
        if mark == ".":
            return Tree("field", place, (tree,), self.take().text)
        if mark == "{":
            self.listed("}")
            return tree
        self.operand(POWER + 1)
        return tree

    def listed(self, closer: str) -> tuple[list[Tree], bool]:
        """Return the items up to `closer`, and whether a comma came among them."""
        items: list[Tree] = []
        commas = False
        with self.within(Setting(lines_continue=True, end_is_index=self.setting.end_is_index)):
            while not self.accept(closer):
                if self.accept(";"):
                    items.append(Tree("semicolon", self.place()))
                    continue
                item = self.expression()
                items.append(self.comprehension(item) if self.peek().text == "for" else item)
                if self.accept(","):
                    commas = True
                elif self.peek().text not in (";", closer):
                    raise UnreadableError(self.peek())
        return items, commas

    def parenthesised(self, place: str) -> Tree:
        items, commas = self.listed(")")
        items = [item for item in items if item.kind != "semicolon"]
        if commas or not items or items[0].kind == "splat":
            return Tree("tuple", place, tuple(items))
        return Tree("block", place, tuple(items))

    def bracketed(self, closer: str, place: str, indexing: bool) -> Tree:
        rows: list[list[Tree]] = [[]]
        items: list[Tree] = []
        with self.within(Setting(blanks_separate=True, end_is_index=indexing)):
            while not self.accept(closer):
                if self.accept("\n") or self.accept(";"):
                    rows.append([])
                    continue
                if len(items) == 1 and self.accept(","):
                    return Tree("vector", place, (items[0], *self.listed(closer)[0]))
                if len(items) == 1 and self.peek().text == "for":
                    self.setting = Setting(lines_continue=True, end_is_index=indexing)
                    tree = self.comprehension(items[0])
                    self.expect(closer)
                    return tree
                items.append(self.expression())
                rows[-1].append(items[-1])
        return _stacked([row for row in rows if row], place)

    def comprehension(self, body: Tree) -> Tree:
        loops = []
        while self.accept("for"):
            loops += self.loops()
        condition = self.operand() if self.accept("if") else Tree("literal", body.place, value=True)
        return Tree("comprehension", body.place, (body, condition, *loops))

    def loops(self) -> list[Tree]:
        loops: list[Tree] = []
        while not loops or self.accept(","):
            target = self.operand(COMPARISON + 1)
            if (token := self.take()).text not in ("=", "in", "∈"):
                raise UnreadableError(token)
            loops.append(Tree("loop", target.place, (target, self.operand(CHOICE))))
        return loops


def _stacked(rows: list[list[Tree]], place: str) -> Tree:
    if any(len(row) > 1 for row in rows):
        return Tree("matrix", place, tuple(Tree("vector", place, tuple(row)) for row in rows))
    return Tree("stack" if len(rows) > 1 else "vector", place, tuple(row[0] for row in rows))


def joined(operator: str, left: Tree, right: Tree) -> Tree:
    place = left.place
    if operator == "->":
        return Tree("function", place, (right, *(left.parts if left.kind in ("tuple", "block") else (left,))))
    if operator == "=":
        return Tree("assign", place, (left, right))
    if operator in ("&&", "||"):
        settled = Tree("literal", place, value=operator == "||")
        return Tree("if", place, (left, right, settled) if operator == "&&" else (left, settled, right))
    if PRECEDENCE[operator.removeprefix(".")] == ASSIGNMENT:
        return Tree("assign", place, (left, Tree("operator", place, (left, right), operator[:-1])))
    if operator == ":" and left.kind == "operator" and left.value == ":" and len(left.parts) == 2:
        return Tree("operator", place, (*left.parts, right), ":")
    if operator in ("<", "<=", ">", ">=") and left.kind == "operator" and left.value in ("<", "<=", ">", ">="):
        return joined("&&", left, Tree("operator", place, (left.parts[1], right), operator))
    return Tree("operator", place, (left, right), operator)


def _number(token: Token, place: str) -> Tree:
    text = token.text.replace("_", "")
    try:
        if text.startswith("0x"):
            return Tree("literal", place, value=int(text[:18], 16))
        whole = text.isdigit() and len(text) < 19
        return Tree("literal", place, value=int(text) if whole else float(text.replace("f", "e")))
    except ValueError:
        raise UnreadableError(token) from None
