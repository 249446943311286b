"""Julia source, of any version from 0.3 on, as tokens."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from rewarm import limits
from rewarm.errors import FormatError

TOKENS = 100_000

Kind = Literal["name", "number", "string", "foreign", "mark", "newline", "finish"]

_BLANK = re.compile(r"(?:[^\S\n]+|#(?!=)[^\n]*)+")
_WORD = re.compile(
    r"""(?P<newline>\n)
    |(?P<number>0x[0-9a-fA-F_]+|(?:\d[\d_]*(?:\.(?![.*/^])[\d_]*)?|\.\d[\d_]*)(?:[eEf][+-]?\d+)?)
    |(?P<name>(?!\d)[\w∇∂]+(?:!(?!=))*)
    |(?P<mark>\.\.\.|===|!==|::|->|=>|<:|>:|\|>|&&|\|\||\.?(?:<<|>>|//|[-+*/\\^%<>=!|&÷≠≤≥]=?)|\S)""",
    re.VERBOSE,
)
_CHARACTER = re.compile(r"'(?:\\[^\n][^'\n]{0,8}|[^\\\n])'")
_COMMENT_MARK = re.compile(r"#=|=#")
_STRING_MARK = re.compile(r'\\.|\$\(|\$[^\W\d]\w*|"""|["`]', re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\n": ""}


class Token(NamedTuple):
    """`spaced` says that a blank comes before it. A string's `parts` are text and interpolated tokens."""

    kind: Kind
    text: str
    line: int
    spaced: bool = False
    parts: "tuple[str | list[Token], ...]" = ()


def tokens_of(text: str, file: str) -> list[Token]:
    return _Scanner(text, file).scan(0)


class _Scanner:
    def __init__(self, text: str, file: str) -> None:
        self.text = text
        self.file = file
        self.at = 0
        self.line = 1
        self.count = 0

    def advance(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to
        self.count += 1
        if self.count > TOKENS:
            limits.require_within(self.count, TOKENS, f"{self.file}:{self.line}: the number of tokens")

    def unclosed(self, what: str, line: int) -> FormatError:
        return FormatError(f"{self.file}:{line}: the {what} that starts here never ends. Close it.")

    def scan(self, depth: int) -> list[Token]:
        """Scan to the end of the text or, at a `depth` inside strings, to the bracket that closes "$("."""
        limits.require_within(depth, limits.NESTING, f"{self.file}:{self.line}: the nesting of strings")
        tokens: list[Token] = []
        open_brackets = 1
        while True:
            spaced = self.skip_blanks()
            if self.at >= len(self.text):
                break
            token = self.token(tokens[-1] if tokens and not spaced else None, depth)
            open_brackets += {"(": 1, ")": -1}.get(token.text, 0)
            if depth and not open_brackets:
                break
            tokens.append(token._replace(spaced=True) if spaced else token)
        return [*tokens, Token("finish", "the end of the file", self.line)]

    def skip_blanks(self) -> bool:
        start = self.at
        while True:
            if blank := _BLANK.match(self.text, self.at):
                self.at = blank.end()
            if not self.text.startswith("#=", self.at):
                return self.at > start
            self.skip_block_comment()

    def skip_block_comment(self) -> None:
        depth, line = 0, self.line
        for mark in _COMMENT_MARK.finditer(self.text, self.at):
            depth += 1 if mark[0] == "#=" else -1
            self.advance(mark.end())
            if not depth:
                return
        raise self.unclosed("comment", line)

    def token(self, touching: Token | None, depth: int) -> Token:
        line, first = self.line, self.text[self.at]
        if first in '"`':
            # Commands and prefixed strings, such as regular expressions, are never needed.
            foreign = first == "`" or (touching is not None and touching.kind == "name")
            parts = tuple(self.string_parts(foreign, depth))
            return Token("foreign", "a string", line) if foreign else Token("string", "a string", line, parts=parts)
        transposes = touching is not None and (touching.kind in ("name", "number") or touching.text in ")]}'.")
        if first == "'" and not transposes and (character := _CHARACTER.match(self.text, self.at)):
            self.advance(character.end())
            return Token("string", "a character", line, parts=(character[0][1:-1],))
        word = _WORD.match(self.text, self.at)
        assert word
        self.advance(word.end())
        return Token(word.lastgroup, word[0], line)  # type: ignore[arg-type]

    def string_parts(self, foreign: bool, depth: int) -> Iterator[str | list[Token]]:
        line = self.line
        quote = '"""' if self.text.startswith('"""', self.at) else self.text[self.at]
        self.at += len(quote)
        while found := _STRING_MARK.search(self.text, self.at):
            yield self.text[self.at : found.start()]
            mark = found[0]
            if mark.startswith(quote):
                self.advance(found.start() + len(quote))
                return
            self.advance(found.end())
            if mark[0] == "\\":
                yield _ESCAPES.get(mark[1], mark[1])
            elif foreign or mark[0] != "$":
                yield mark
            elif mark == "$(":
                yield self.scan(depth + 1)
            else:
                yield [Token("name", mark[1:], self.line), Token("finish", "the end of the string", self.line)]
        raise self.unclosed("string", line)
