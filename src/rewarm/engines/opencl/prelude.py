"""Declarations that stand in for Clang's OpenCL header on PoCL 3.

That header declares every overload of every built-in function, and parsing it takes several times as long
as compiling a small program. A program that calls a function missing here fails to build, and is then built
with the header after all.
"""

import re
from collections.abc import Iterator

SKIP_HEADER = b"-D_OPENCL_H_"

_WIDTHS = ("", "2", "3", "4", "8", "16")
_NUMBERS = ("float", "int", "uint", "long", "ulong", "uchar", "char", "short", "ushort")
_POSITIONS = "get_global_id get_global_size get_group_id get_local_id get_local_size get_num_groups"
_BY_ARITY = (
    "acos asin atan ceil cos cosh erf exp expm1 fabs floor log log1p rint sin sinh sqrt tan tanh trunc",
    "atan2 fmax fmin fmod pow",
    "fma mad",
)


def suits(platform_version: str) -> bool:
    return "PoCL 3." in platform_version


def declarations(source: str) -> str:
    called = set(re.findall(r"\b(\w+)\s*\(", source))
    return "".join(f"__attribute__((overloadable, {kind})) {text};\n" for kind, text in _signatures(called))


def _signatures(called: set[str]) -> Iterator[tuple[str, str]]:
    if "barrier" in called:
        yield "convergent", "void barrier(cl_mem_fence_flags)"
    for name in sorted(called):
        if name in _POSITIONS.split():
            yield "const", f"size_t {name}(uint)"
        elif conversion := re.fullmatch(rf"convert_({'|'.join(_NUMBERS)})(\d*)", name):
            result, width = conversion.groups()
            yield from (("const", f"{result}{width} {name}({number}{width})") for number in _NUMBERS)
        for arity, names in enumerate(_BY_ARITY, 1):
            if name in names.split():
                yield from (("const", f"float{n} {name}({', '.join([f'float{n}'] * arity)})") for n in _WIDTHS)
