"""Read a pickle as plain data. Nothing that it names is imported or called."""

import codecs
import io
import pickletools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rewarm import limits
from rewarm.errors import FormatError

_OPCODES = {ord(each.code): each for each in pickletools.opcodes}
_LITERALS = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|STRING|BYTES|BYTEARRAY|UNICODE|FLOAT)\d?")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_INSTRUCTIONS = 400_000
_ELEMENT_TYPE = re.compile(r"[biuf][1248]|[US]\d{1,4}")


@dataclass(frozen=True)
class Global:
    module: str
    name: str


@dataclass(eq=False, repr=False)
class PickledCall:
    """What a pickle would have made by calling `maker`, and the state that it would have set."""

    maker: Global
    arguments: tuple[Any, ...]
    state: Any = None


@dataclass(eq=False, repr=False)
class Pairs:
    """A dict whose keys are not hashed, since hashing a hostile one can exhaust the stack."""

    items: list[tuple[Any, Any]] = field(default_factory=list)

    def named(self) -> dict[str, Any]:
        return {key: value for key, value in self.items if isinstance(key, str)}


_BUILDERS = re.compile(
    r"numpy (ndarray|dtype)|numpy\._?core\.multiarray (_reconstruct|scalar)|numpy\._?core\.numeric _frombuffer"
    r"|copy_?reg _reconstructor|(__builtin__|builtins) (object|bytes)|_codecs encode"
)


def unpickle(content: bytes, place: str, allowed: re.Pattern[str]) -> Any:
    """`allowed` matches the "module name" of all that the pickle may name, beside NumPy's builders."""
    machine = _Machine(place, allowed)
    stream = io.BytesIO(content)
    argument: Any
    try:
        for _ in range(_INSTRUCTIONS):
            opcode = _OPCODES[stream.read(1)[0]]
            if opcode.name == "STOP":
                return machine.stack.pop()
            if opcode.name == "STRING":  # Python 2 keeps an array's bytes in one, which pickletools rejects
                argument = codecs.escape_decode(stream.readline().rstrip(b"\r\n")[1:-1])[0].decode("latin-1")
            else:
                argument = opcode.arg.reader(stream) if opcode.arg else None
            machine.step(opcode.name, argument)
    except (LookupError, ValueError, TypeError, AttributeError, OverflowError, DeprecationWarning) as error:
        raise FormatError(
            f"{place} is damaged or cut short at byte {stream.tell():,}. Download or copy it again."
        ) from error
    raise FormatError(
        f"{place} has more than {_INSTRUCTIONS:,} instructions, which no saved network needs. Check the file."
    )


class _Machine:
    def __init__(self, place: str, allowed: re.Pattern[str]) -> None:
        self.place = place
        self.allowed = allowed
        self.stack: list[Any] = []
        self.outer: list[list[Any]] = []
        self.memo: dict[int, Any] = {}

    def marked(self) -> list[Any]:
        items, self.stack = self.stack, self.outer.pop()
        return items

    def popped(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def refusal(self, what: str) -> FormatError:
        return FormatError(
            f"{self.place} holds {what:.100}, which is no part of a saved deep belief network. "
            "rewarm runs no code from a pickle. Pass a file that the estimator's own save() wrote."
        )

    def named(self, module: str, name: str) -> Global:
        if not isinstance(module, str) or not isinstance(name, str):
            raise TypeError
        if not (_BUILDERS.fullmatch(f"{module} {name}") or self.allowed.fullmatch(f"{module} {name}")):
            raise self.refusal(repr(f"{module}.{name}"))
        return Global(module, name)

    def step(self, name: str, argument: Any) -> None:
        if name == "MARK":
            self.outer.append(self.stack)
            self.stack = []
        elif name == "MEMOIZE" or name.endswith("PUT"):
            self.memo[len(self.memo) if argument is None else argument] = self.stack[-1]
        elif name in ("APPEND", "APPENDS"):
            items = self.popped(1) if name == "APPEND" else self.marked()
            list.extend(self.stack[-1], items)
        elif name in ("SETITEM", "SETITEMS"):
            pairs = _paired(self.popped(2) if name == "SETITEM" else self.marked())
            self.stack[-1].items += pairs
        elif name == "BUILD":
            state = self.stack.pop()
            self.stack[-1].state = state
        elif name == "POP":
            self.stack.pop()
        elif name not in ("PROTO", "FRAME"):
            value = self.made(name, argument)
            self.stack.append(value)

    def made(self, name: str, argument: Any) -> Any:
        if name.endswith("GET"):
            return self.memo[argument]
        if _LITERALS.fullmatch(name):
            return argument
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if name.startswith("TUPLE"):
            return tuple(self.popped(int(name[5:])) if name[5:] else self.marked())
        if name in ("LIST", "EMPTY_LIST"):
            return self.marked() if name == "LIST" else []
        if name in ("DICT", "EMPTY_DICT"):
            return Pairs(_paired(self.marked()) if name == "DICT" else [])
        if name in ("GLOBAL", "STACK_GLOBAL"):
            return self.named(*(argument.split(" ", 1) if name == "GLOBAL" else self.popped(2)))
        if name not in ("REDUCE", "NEWOBJ"):
            raise self.refusal(f"the instruction {name}")
        maker, arguments = self.popped(2)
        if maker.name == "_reconstructor":
            maker, arguments = arguments[0], ()
        if not isinstance(maker, Global) or not isinstance(arguments, tuple):
            raise TypeError
        return PickledCall(maker, arguments)


def _paired(items: list[Any]) -> list[tuple[Any, Any]]:
    return list(zip(items[::2], items[1::2], strict=True))


def array_of(value: Any, place: str) -> np.ndarray:
    """Return the array or scalar that NumPy's builders would have made. Raises `ValueError` or the like."""
    unpack: dict[str, Callable[[], tuple[Any, ...]]] = {
        "_reconstruct": lambda: value.state[-4:],
        "_frombuffer": lambda: (value.arguments[2], value.arguments[1], value.arguments[3] == "F", value.arguments[0]),
        "scalar": lambda: ((), value.arguments[0], False, value.arguments[1]),
    }
    shape, element, column_major, content = unpack[value.maker.name]()
    code, order = element.arguments[0], element.state[1]
    if not _ELEMENT_TYPE.fullmatch(code) or order not in ("<", ">", "|", "="):
        raise ValueError("an array holds neither numbers nor text")
    if not isinstance(shape, tuple) or not all(isinstance(size, int) and size.bit_length() < 64 for size in shape):
        raise ValueError("an array has no shape")
    limits.checked_size(shape, place)
    if isinstance(content, PickledCall):  # before protocol 3, bytes travel as Latin-1 text
        content = content.arguments[0] if content.arguments else b""
    content = content.encode("latin-1") if isinstance(content, str) else content
    if not content and not shape and code[0] in "US":
        return np.array("")
    return np.frombuffer(content, order + code).reshape(shape, order="F" if column_major is True else "C")
