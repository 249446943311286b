"""Turns the `.cl` files into launches, and launches into programs."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from importlib.resources import files

from rewarm.compiler.dtypes import ELEMENTS
from rewarm.compiler.kernels.contract import Epilogue, Launch

Constants = Mapping[str, int]

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_MACRO = re.compile(r"^\s*#\s*define (\w+)", re.MULTILINE)
_HELPER = re.compile(r"^INLINE [\w *]*?(\w+)\(", re.MULTILINE)


@cache
def _read(name: str) -> str:
    """A file with its includes in place: drivers differ in how they search for them."""
    text = files(__package__).joinpath(*name.split("/")).read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda match: _read(match[1]), text)


def _list_macros(forms: Mapping[str, str], names: Collection[str]) -> list[str]:
    return [f"#define {macro} {''.join(map(form.format, names))}" for macro, form in forms.items()]


def _epilogue_source(epilogue: Epilogue) -> str:
    forms = {
        "EPILOGUE_BUFFERS": ", INPUT({})",
        "EPILOGUE_OPEN": " OPEN_INPUT({});",
        "EPILOGUE_PARAMETERS": ", global const float *{}",
        "EPILOGUE_ARGUMENTS": ", {}",
    }
    lines = _list_macros(forms, epilogue.operands)
    lines += _list_macros({"FETCH_OPERANDS": " PREFETCH({});"}, epilogue.streams)
    lines += [f"#define {name} LOCAL({name})" for name in ("epilogue1", "epilogue8", "epilogue16")]
    lines += [f"#define RESULT {ELEMENTS[epilogue.dtype].c_type}", f"#define RESULT_IS_{epilogue.dtype.upper()}"]
    return "\n".join([*lines, epilogue.source or _read("no_epilogue.cl")])


def launch(
    file: str,
    constants: Constants,
    reads: Sequence[str],
    write: str,
    grid: Sequence[int],
    *,
    group: Sequence[int] | None = None,
    epilogue: Epilogue | None = None,
    variables: Constants | None = None,
) -> Launch[str]:
    """The kernel in `file`, which takes `reads`, `write`, the epilogue's operands and `variables`, in that order.

    `constants` are compiled in. `variables` are arguments, so all their values share one compiled kernel.
    """
    body, variables = _read(file), variables or {}
    words = set(re.findall(r"\w+", body))
    parts = [f"#define {name} ({int(value)})" for name, value in constants.items() if name in words]
    parts += [f"#define {name} LOCAL({name})" for name in dict.fromkeys(_HELPER.findall(body))]
    parts += _list_macros({"VARIABLE_PARAMETERS": ", long {}", "VARIABLE_ARGUMENTS": ", {}"}, variables)
    parts += [_read("common.cl"), _epilogue_source(epilogue) if epilogue else "", body]
    source = "\n".join(parts)
    source += "".join(f"\n#undef {name}" for name in dict.fromkeys(_MACRO.findall(source)))
    arrays = (*reads, write, *(epilogue.operands if epilogue else ()))
    numbers = tuple(map(int, variables.values()))
    return Launch(source + "\n", arrays, (write,), tuple(grid), tuple(group or [1] * len(grid)), numbers)


def assemble(sources: Mapping[str, str]) -> str:
    """One program that has each launch's source as a kernel of the name it is listed under."""
    return "\n".join(
        f"#define KERNEL_NAME {name}\n#define LOCAL(helper) helper##_{name}\n{source}\n#undef KERNEL_NAME\n#undef LOCAL"
        for name, source in sources.items()
    )
