"""An executable's kernels as source files for Clang."""

import functools
import re
from collections.abc import Iterator, Mapping
from importlib import resources

from rewarm.compiler.executable import Kernel, entry_name
from rewarm.compiler.kernels.sources import assemble

_ELEMENTS = ("char", "uchar", "short", "ushort", "int", "uint", "long", "ulong", "float", "double")
_WIDTHS = ("", "2", "4", "8", "16")
_FILE_TEXT = 60_000  # characters of source that are worth a process of their own
_MATH = re.compile(r"\b(exp|expm1|log|log1p|a?(sin|cos|tan)h?|atan2|erf|pow|fmod)\(")


def own_file(name: str, package: str = "rewarm.engines.native") -> str:
    return resources.files(package).joinpath(name).read_text(encoding="utf-8")


def kernel_files(kernels: Mapping[str, Kernel], processes: int) -> list[dict[str, Kernel]]:
    """Deal kernels into files of about equal size: a few for each process, as size says little of the time."""
    text = sum(len(each.source) for each in kernels.values())
    count = max(min(text // _FILE_TEXT, 3 * processes, len(kernels)), bool(kernels))
    by_size = sorted(kernels, key=lambda digest: -len(kernels[digest].source))
    return [{digest: kernels[digest] for digest in by_size[first::count]} for first in range(count)]


def source_of(kernels: Mapping[str, Kernel], exported: bool = True, more: str = "") -> str:
    named = {entry_name(digest): kernel for digest, kernel in kernels.items()}
    bodies = assemble({name: kernel.source for name, kernel in named.items()}) + more
    visible = "#ifdef _WIN32\n#define LINKAGE __attribute__((dllexport))\n#else\n#define LINKAGE\n#endif"
    parts = [own_file("opencl.h"), visible if exported else '#define LINKAGE __attribute__((visibility("hidden")))']
    parts += [*_types(), _math() if _MATH.search(bodies) else ""]
    parts += [f"#define {name}(...) body_of_{name}(POSITION, __VA_ARGS__)" for name in named]
    parts.append(bodies)
    for name, kernel in named.items():
        arguments = [f"ARRAY({at})" for at in range(kernel.arrays)]
        arguments += [f"NUMBER({kernel.arrays}, {at})" for at in range(kernel.numbers)]
        parts += [f"#undef {name}", f"ENTRY({name}, {', '.join(arguments)})"]
    return "\n".join([*parts, ""])


def _types() -> Iterator[str]:
    for element in _ELEMENTS:
        for width in _WIDTHS:
            name = element + width
            if width:
                yield f"typedef {element} {name} __attribute__((ext_vector_type({width})));"
            yield f"#define as_{name}(...) __builtin_astype((__VA_ARGS__), {name})"
            converted = f"__builtin_convertvector((__VA_ARGS__), {name})" if width else f"(({name})(__VA_ARGS__))"
            yield f"#define convert_{name}(...) {converted}"


@functools.cache
def _math() -> str:
    template = own_file("exponential.cl", "rewarm.compiler.codegen") + own_file("math.cl")
    functions = "".join(template.replace("WIDTH", width) for width in _WIDTHS)
    return f"#define LOCAL(name) built_in_##name\n{functions}\n#undef LOCAL"
