"""docs/api.md, from the public objects' signatures and docstrings. `python -m tests.manual.api_page` rewrites it."""

import ast
import functools
import importlib
import inspect
import pkgutil
import textwrap
from typing import get_overloads

import rewarm
from tests.manual.pages import DOCS

PAGE = DOCS / "api.md"
WIDTH = 110
HEAD = """# Python API

<!-- Written from the source by `python -m tests.manual.api_page`. Edit the docstrings, not this page. -->

Every public function and class, with its types. [Commands and API](reference.md) says which to use for what. The
signatures use these aliases:"""
ALIASES = (
    "files.paths:PathLike",
    "files.images:ImageLike",
    "model.record:Shape",
    "api.net:Shapes",
    "api.preparation:Data",
    "api.comparison:Inputs",
    "api.upscaling:Progress",
    "compat.opencv.readers:Source",
)

# The stand-ins' other names are the original programs'.
STAND_INS = ("rewarm.caffe.install", "rewarm.darknet.install")
# Calls return these, though `rewarm` has no name for them.
RESULTS = (
    "api.comparison:Comparison",
    "api.comparison:Difference",
    "api.inspection:Inspection",
    "training.forecast:Forecast",
    "api.quantization:Report",
    "compute.calibration:LayerError",
    "api.upscaling:Converted",
    "tasks.frames:DetectionStream",
)
CONSTRUCTED = ("rewarm.Trainer", "rewarm.Upscaler", "rewarm.dbn.", "rewarm.dnn.Cl", "rewarm.dnn.De", "rewarm.dnn.Mo")


@functools.cache
def syntax_of(value):
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def as_written(annotation):
    """Evaluated, an alias such as ArrayLike fills lines, and differs between releases of NumPy."""
    text = ast.unparse(annotation)
    return text if "Literal" in text else text.replace("'", "")


def signature(name, function):
    syntax = syntax_of(function)
    types = {each.arg: each.annotation for each in ast.walk(syntax.args) if isinstance(each, ast.arg)}
    words = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        if each.name not in ("self", "cls"):
            stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
            default = "" if each.default is each.empty else f" = {each.default!r}"
            words.append(f"{stars}{each.name}: {as_written(types[each.name])}{default}")
    # Of overloads, the implementation's own result says nothing.
    results = dict.fromkeys(as_written(syntax_of(each).returns) for each in get_overloads(function) or [function])
    end = ")" if function.__name__ == "__init__" else f") -> {' | '.join(results)}"
    line = f"{name}({', '.join(words)}{end}"
    if len(line) <= WIDTH:
        return line
    unbroken = ", ".join(word.replace(" ", "\0") for word in words)
    body = textwrap.fill(unbroken, WIDTH, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False)
    return f"{name}(\n{body}\n{end}".replace("\0", " ")


def alias(path):
    module, _, name = path.partition(":")
    statements = ast.parse(inspect.getsource(importlib.import_module(f"rewarm.{module}"))).body
    return next(text for text in map(ast.unparse, statements) if text.startswith(f"{name} = "))


def code(text):
    return f"```python\n{text}\n```" if text else ""


def docstring(value):
    return ast.get_docstring(syntax_of(value)) or ""


def describe_function(name, function):
    return [code(signature(name, function)), docstring(function)]


def describe_class(path, cls, homes):
    """`homes` has the class under which each method stands, so that an inherited one is described once."""
    bases = [base for base in reversed(cls.__mro__) if base.__module__.startswith("rewarm")]
    members = {name: member for base in bases for name, member in vars(base).items()}
    statements = [each for base in bases for each in syntax_of(base).body]
    fields = {each.target.id: as_written(each.annotation) for each in statements if isinstance(each, ast.AnnAssign)}
    if path.startswith(CONSTRUCTED):
        yield code(signature(path, cls.__init__))
    yield docstring(cls)
    rows = [f"{name}: {kind}" for name, kind in fields.items() if not name.startswith("_")]
    methods, inherited = [], {}
    for name, member in members.items():
        if name.startswith(("_", "set_")):
            continue
        if isinstance(member, property):
            about = (inspect.getdoc(member) or "").partition("\n")[0]
            kind = getattr(syntax_of(member.fget), "returns", None)  # a lambda has none
            rows.append(f"{name}: {as_written(kind) if kind else 'Any'}{about and '  # '}{about}")
        elif inspect.isroutine(member) and homes.setdefault(member, path) != path:
            inherited.setdefault(homes[member], []).append(f"`{name}`")
        elif inspect.isroutine(member):
            methods += describe_function(f"{cls.__name__}.{name}", inspect.unwrap(member))
    yield code("\n".join(rows))
    yield from methods
    yield from (f"As in `{home}`: {', '.join(names)}." for home, names in inherited.items())


def public_paths():
    for module in (rewarm, rewarm.dbn, rewarm.dnn):
        names = [name for name in module.__all__ if callable(getattr(module, name))]
        yield from (f"{module.__name__}.{name}" for name in sorted(names, key=lambda each: (each[0].isupper(), each)))
    yield from STAND_INS


def resolve(path):
    return pkgutil.resolve_name(path.replace("rewarm.", "rewarm:", 1))


def render():
    entries = {path: resolve(path) for path in public_paths()}
    entries |= {path.rpartition(":")[2]: pkgutil.resolve_name(f"rewarm.{path}") for path in RESULTS}
    parts = [HEAD, code("\n".join(map(alias, ALIASES)))]
    homes = {}
    for path, value in entries.items():
        about = describe_class(path, value, homes) if inspect.isclass(value) else describe_function(path, value)
        parts += [f"## {path}", *about]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
