"""Turns the `.cl` files into launches, and launches into programs."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files

from rewarm.engines.opencl.kernels.contract import Epilogue, Launch

Constants = Mapping[str, int]

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_MACRO = re.compile(r"^\s*#\s*define (\w+)", re.MULTILINE)
_HELPER = re.compile(r"^INLINE [\w *]*?(\w+)\(", re.MULTILINE)


@cache
def _read(name: str) -> str:
    """A file with its includes in place: drivers differ in how they search for them."""
    text = files(__package__).joinpath("cl", *name.split("/")).read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda match: _read(match[1]), text)


def _epilogue_source(epilogue: Epilogue) -> str:
    forms = {
        "EPILOGUE_BUFFERS": ", INPUT({})",
        "EPILOGUE_OPEN": " OPEN_INPUT({});",
        "EPILOGUE_PARAMETERS": ", global const float *{}",
        "EPILOGUE_ARGUMENTS": ", {}",
    }
    lines = [f"#define {macro} {''.join(map(form.format, epilogue.operands))}" for macro, form in forms.items()]
    lines += [f"#define {name} LOCAL({name})" for name in ("epilogue1", "epilogue8")]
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
    numbers: Sequence[int] = (),
) -> Launch:
    """The kernel in `file`, which takes `reads`, `write`, the epilogue's operands and `numbers`, in that order."""
    body = _read(file)
    parts = [f"#define {name} ({int(value)})" for name, value in constants.items()]
    parts += [f"#define {name} LOCAL({name})" for name in dict.fromkeys(_HELPER.findall(body))]
    parts += [_read("common.cl"), _epilogue_source(epilogue) if epilogue else "", body]
    source = "\n".join(parts)
    source += "".join(f"\n#undef {name}" for name in dict.fromkeys(_MACRO.findall(source)))
    arrays = (*reads, write, *(epilogue.operands if epilogue else ()))
    return Launch(source + "\n", arrays, (write,), tuple(grid), tuple(group or [1] * len(grid)), tuple(numbers))


def assemble(sources: Mapping[str, str]) -> str:
    """One program that has each launch's source as a kernel of the name it is listed under."""
    return "\n".join(
        f"#define KERNEL_NAME {name}\n#define LOCAL(helper) helper##_{name}\n{source}\n#undef KERNEL_NAME\n#undef LOCAL"
        for name, source in sources.items()
    )
