"""Julia's blocks and statements. One that cannot be parsed is stepped over, and spoils only what it sets."""

import itertools

from rewarm import limits
from rewarm.errors import FormatError
from rewarm.formats.mocha.julia.expressions import (
    ASSIGNMENT,
    CHOICE,
    CLOSERS,
    PRECEDENCE,
    ExpressionParser,
    Setting,
    Tree,
    UnreadableError,
    joined,
)
from rewarm.formats.mocha.julia.tokens import TOKENS, Token, tokens_of

_BLOCK_WORDS = {"if", "for", "while", "function", "begin", "let", "try", "do", "module", "quote", "macro", "struct"}
_TYPE_WORDS = {"type", "immutable"}  # keywords until Julia 0.7, and then only before a name
_DECLARATIONS = {"abstract", "mutable", "primitive", "typealias", "using", "import", "importall", "export"}
_TRANSPARENT_MACROS = {"compat", "static", "time", "timev", "profile", "inbounds", "simd", "show", "everywhere"}
# A script must mean the same on every system, so these have fixed answers.
_SYSTEM_MACROS = {"windows": False, "osx": False, "unix": True, "linux": True}


def parse(text: str, file: str) -> Tree:
    return _Parser(tokens_of(text, file), file).block("the end of the file")


class _Parser(ExpressionParser):
    stepped_over = 0

    def block(self, *closers: str) -> Tree:
        place, statements = self.place(), []
        with self.within(Setting()):
            while (token := self.peek()).text not in closers:
                if token.text in ("\n", ";"):
                    self.take()
                elif token.kind == "finish":
                    raise FormatError(f"{place}: the block that starts here has no `end`. Add it.")
                else:
                    statements.append(self.statement(closers))
        return Tree("block", place, tuple(statements))

    def closed_block(self) -> Tree:
        body = self.block("end")
        self.take()
        return body

    def statement(self, closers: tuple[str, ...]) -> Tree:
        start, place = self.at, self.place()
        try:
            tree = self.bare_tuple()
            if self.peek().text not in ("\n", ";", *closers):
                raise UnreadableError(self.peek())
        except UnreadableError as error:
            self.at = start
            reason = f"{error.token.text!r} on line {error.token.line} is not understood there"
            return Tree("skipped", place, _effects(self.step_over(), place), reason)
        return tree

    def bare_tuple(self) -> Tree:
        """Parse `a, b = c, d`, or any plain expression."""
        items = [self.expression(ASSIGNMENT + 1)]
        while self.accept(","):
            items.append(self.operand(ASSIGNMENT + 1))
        left = items[0] if len(items) == 1 else Tree("tuple", items[0].place, tuple(items))
        if self.operator_level() != ASSIGNMENT:
            return left
        operator = self.take().text
        self.skip_newlines()
        with self.within(self.setting):
            return joined(operator, left, self.bare_tuple())

    def step_over(self) -> list[Token]:
        """Pass one statement by its brackets and block words alone."""
        start = self.at
        opened: list[Token] = []
        while True:
            token, before = self.tokens[self.at], self.tokens[max(self.at - 1, start)]
            if token.kind == "finish" and opened:
                raise FormatError(f"{self.file}:{opened[-1].line}: this {opened[-1].text!r} is never closed. Close it.")
            continued = before.text == "," or before.text in PRECEDENCE
            if token.kind == "finish" or (token.kind == "newline" and not opened and not continued):
                self.stepped_over += self.at - start
                limits.require_within(self.stepped_over, TOKENS, f"{self.place()}: the number of tokens not understood")
                return self.tokens[start : self.at]
            self.at += 1
            if token.text in CLOSERS or self.opens_block(token, before, opened):
                opened.append(token)
            elif opened and token.text == CLOSERS.get(opened[-1].text, "end"):
                opened.pop()
            elif token.text in CLOSERS.values() or (token.text == "end" and not opened):
                partner = f"the {opened[-1].text!r} of line {opened[-1].line}" if opened else "anything"
                raise FormatError(
                    f"{self.file}:{token.line}: this {token.text!r} does not close {partner}. Check the brackets."
                )

    def opens_block(self, token: Token, before: Token, opened: list[Token]) -> bool:
        if opened and opened[-1].text in CLOSERS:  # `for` and `if` may be a comprehension's, and `end` an index
            return False
        if before.text in (":", ".") and not token.spaced:
            return False
        return token.text in _BLOCK_WORDS or (token.text in _TYPE_WORDS and self.tokens[self.at].kind == "name")

    def keyword_form(self) -> Tree | None:
        token, place = self.peek(), self.place()
        word, start = token.text, self.at
        if token.kind == "finish":
            return None
        declares = word in _DECLARATIONS | _TYPE_WORDS and self.tokens[start + 1].kind == "name"
        if declares or word in ("struct", "macro", "quote", "using", "import"):
            self.step_over()
            return Tree("skipped", place, value="declarations are not followed")
        self.take()
        if word == "@":
            return self.macro(place)
        if word == "if":
            return self.conditional(place)
        if word == "function":
            return self.function(place)
        if word in ("for", "while"):
            with self.within(Setting()):
                heads = self.loops() if word == "for" else [self.expression()]
            return Tree(word, place, (self.closed_block(), *heads))
        if word in ("begin", "let", "module"):
            self.at += word == "module" and self.peek().kind == "name"
            return Tree("let", place, (self.closed_block(),)) if word == "let" else self.closed_block()
        if word == "try":
            body = self.block("catch", "finally", "end")
            if self.take().text != "end":
                self.closed_block()
            return body
        if word in ("const", "local", "global", "return"):
            with self.within(self.setting):
                rest = () if self.peek().text in ("\n", ";", "end", ")") else (self.bare_tuple(),)
            return Tree(word if word in ("global", "return") else "block", place, rest)
        if word in ("break", "continue"):
            return Tree(word, place)
        self.at = start
        return None

    def conditional(self, place: str) -> Tree:
        with self.within(Setting()):
            condition = self.expression()
            chosen = self.block("elseif", "else", "end")
            word = self.take().text
            if word == "elseif":
                return Tree("if", place, (condition, chosen, self.conditional(self.place())))
            return Tree(
                "if", place, (condition, chosen, self.closed_block() if word == "else" else Tree("block", place))
            )

    def function(self, place: str) -> Tree:
        with self.within(Setting()):
            head = self.expression(CHOICE)
            while self.accept("where"):
                self.operand(CHOICE)
        body = self.closed_block()
        return Tree("assign", place, (head, body)) if head.kind == "call" else joined("->", head, body)

    def do_block(self) -> Tree:
        place = f"{self.file}:{self.tokens[self.at].line}"
        with self.within(Setting()):
            head = Tree("tuple", place) if self.peek().text in ("\n", ";") else self.bare_tuple()
        return joined("->", head, self.closed_block())

    def macro(self, place: str) -> Tree:
        name = self.take().text
        while self.tokens[self.at].text == ".":
            self.take()
            name = self.take().text
        if name in _SYSTEM_MACROS and self.accept("?"):
            return self.choice(Tree("literal", place, value=_SYSTEM_MACROS[name]))
        if name in ("__DIR__", "__FILE__"):
            return Tree("call", place, (Tree("name", place, value=f"@{name}"),))
        if self.tokens[self.at].text == "(" and not self.tokens[self.at].spaced:
            self.take()
            arguments = self.listed(")")[0]
        else:
            arguments = []
            while (token := self.peek()).kind != "finish" and token.text not in ("\n", ";", ",", "end", ")", "]"):
                if token.text == "for" and arguments:
                    break
                arguments.append(self.operand())
        if name in _TRANSPARENT_MACROS and len(arguments) == 1:
            return arguments[0]
        if name == "sprintf":
            return Tree("call", place, (Tree("name", place, value="@sprintf"), *arguments))
        return Tree("skipped", place, tuple(arguments), f"the macro @{name} is not followed")


def _effects(tokens: list[Token], place: str) -> tuple[Tree, ...]:
    """Return stand-ins for the assignments and calls that unparsed tokens seem to hold."""
    effects, depth = [], 0
    for at, (token, after) in enumerate(itertools.pairwise(tokens)):
        depth += (token.text in CLOSERS) - (token.text in CLOSERS.values())
        if token.kind != "name":
            continue
        name = Tree("name", place, value=token.text)
        if after.text == "(":
            first = [Tree("name", place, value=each.text) for each in tokens[at + 2 : at + 3]]
            effects.append(Tree("call", place, (name, *first)))
        elif not depth and (PRECEDENCE.get(after.text) == ASSIGNMENT or after.text == "," or not at):
            effects.append(Tree("assign", place, (name, name)))
    return tuple(effects)
