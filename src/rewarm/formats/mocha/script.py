"""The nets and solvers that a script builds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rewarm import limits
from rewarm.errors import FormatError
from rewarm.files import paths
from rewarm.files.text import read_text
from rewarm.formats.mocha.julia.interpreter import Interpreter, Keywords
from rewarm.formats.mocha.julia.statements import parse
from rewarm.formats.mocha.julia.values import Function, Grid, Made, Symbol, Unknown, describe
from rewarm.formats.mocha.vocabulary import CONSTRUCTORS, METHODS, defaults_of
from rewarm.formats.request import ReadFiles

_INCLUDES = 32


@dataclass(frozen=True)
class Freezing:
    """`layer` is a name, a position, or None for all."""

    layer: Any
    frozen: bool
    place: str


@dataclass(eq=False)
class MochaNet:
    """Nets of one `generation` share the parameters of layers with the same key."""

    name: str
    place: str
    items: list[Any]
    generation: int = 0
    freezings: tuple[Freezing, ...] = ()
    stored_in: str = ""


@dataclass(eq=False)
class Solver:
    """Each of the coffee `breaks` is a call with the coffee as its argument."""

    method: Any
    settings: Any
    place: str
    breaks: list[Made] = field(default_factory=list)
    watched: Any = None


@dataclass(frozen=True)
class Solving:
    """A solver and a net's frozen layers, as they stood when `solve` was called."""

    solver: Solver
    net: Any
    freezings: tuple[Freezing, ...] = ()


def _included(includer: Path, name: str) -> tuple[Path, str] | None:
    path = paths.locate(str(includer.parent / name), includer)
    return (path, read_text(path)) if path and path.suffix == ".jl" and path.is_file() else None


class Script(Interpreter):
    def __init__(self, path: Path, read_files: ReadFiles | None = None) -> None:
        super().__init__()
        self.read_files = read_files or ReadFiles()
        self.path = path
        self.files: list[Path] = []
        self.included = 0
        self.layers: list[Made] = []
        self.nets: list[MochaNet] = []
        self.solvers: list[Solver] = []
        self.solvings: list[Solving] = []
        self.generation = 0
        self.seed: int | None = None
        self.prefers_gpu = False

    def read(self, text: str, path: Path) -> None:
        self.files.append(path)
        self.follow(parse(text, str(path)))
        self.files.pop()

    def setting(self, name: str, value: Any) -> Any:
        """Text that the user gives as a setting is a Julia expression."""
        return self.follow(parse(value, f"the setting {name}")) if isinstance(value, str) else value

    def all_nets(self) -> list[MochaNet]:
        """Return the script's nets. Without any, its layers make one."""
        if self.nets:
            return self.nets
        for name, why in self.unfollowed.items():
            if name == "Net" or name.endswith("Layer") or self.builds_layers(name):
                raise FormatError(
                    f"{why.place}: layers or nets are made here, but {why.reason}. "
                    "Rewrite this part with plain constants, or copy the layers into a script of their own."
                )
        if not self.layers:
            idle = [name for name in self.globals if self.builds_layers(name)]
            remedy = f"Add a call of `{idle[0]}`." if idle else "Pass the script that holds the layers' constructors."
            raise FormatError(f"{self.path}: this script makes no layer. {remedy}")
        self.nets.append(MochaNet(self.path.stem, self.layers[0].place, list(self.layers)))
        return self.nets

    def builds_layers(self, name: str) -> bool:
        function = self.globals.get(name)
        trees = function.methods[0].walk() if isinstance(function, Function) else ()
        return any(tree.kind == "name" and tree.value.endswith("Layer") for tree in trees)

    def foreign_call(self, name: str, arguments: Sequence[Any], keywords: Keywords, place: str) -> Any:
        if name.endswith("Layer"):
            return self.layer(name, {**defaults_of(name), **keywords}, place, arguments)
        if name in METHODS and arguments:  # before Mocha 0.1, a method was its own solver
            return self.call_Solver(place, Made(name, place), *arguments)
        if name in CONSTRUCTORS:
            return Made(name, place, tuple(arguments), keywords)
        if name in ("@__FILE__", "@__DIR__"):
            file = (self.files or [self.path])[-1].absolute()
            return (file if name == "@__FILE__" else file.parent).as_posix()
        handler = getattr(self, f"call_{name.removesuffix('!').replace('.', '_')}", None)
        return handler(place, *arguments, **keywords) if handler else NotImplemented

    def layer(self, kind: str, fields: Keywords, place: str, arguments: Sequence[Any] = ()) -> Made:
        limits.require_within(len(self.layers) + 1, limits.LAYERS, f"{place}: the number of layers")
        self.layers.append(Made(kind, place, tuple(arguments), fields))
        return self.layers[-1]

    def call_copy(self, place: str, original: Any, /, **changes: Any) -> Any:
        if isinstance(original, Made) and original.kind.endswith("Layer"):
            return self.layer(original.kind, original.fields | changes, place)
        if isinstance(original, Grid):
            return Grid(original.sizes, None if original.values is None else original.values.copy())
        if isinstance(original, dict):
            return original | changes
        return list(original) if isinstance(original, list) else original

    call_deepcopy = call_copy

    def call_include(self, place: str, name: Any) -> Unknown:
        includer = (self.files or [self.path])[-1]
        key = f"{includer.absolute()} includes {name}"
        included = self.read_files.once(key, lambda: _included(includer, name)) if isinstance(name, str) else None
        if not included:
            why = Unknown(place, f"the included file {describe(name)} is not found")
            self.unfollowed.setdefault("include", why)
            return why
        self.included += 1
        limits.require_within(self.included, _INCLUDES, f"{place}: the number of included files")
        path, text = included
        self.spend(len(text) // 8, place)
        self.read(text, path)
        return Unknown(place, "the value of an included file is not followed")

    def call_Net(self, place: str, /, *arguments: Any) -> MochaNet:
        name = arguments[0] if isinstance(arguments[0], str) else f"net {len(self.nets) + 1}"
        limits.require_within(len(self.nets) + 1, limits.NESTING, f"{place}: the number of nets")
        items, pending = [], [arguments[-1]]
        while pending:
            self.spend(1, place)
            item = pending.pop()
            if isinstance(item, list | tuple):  # until Julia 0.5, [a, b] joined lists
                self.spend(len(item) // 16, place)
                pending += reversed(item)
            else:
                items.append(item)
        self.nets.append(MochaNet(name, place, items, self.generation))
        return self.nets[-1]

    def call_registry_reset(self, place: str, _: Any) -> None:
        self.generation += 1

    def call_freeze(self, place: str, net: Any, /, *layers: Any, frozen: bool = True) -> None:
        if isinstance(net, MochaNet):
            net.freezings += tuple(Freezing(each, frozen, place) for each in layers)
            self.spend(len(net.freezings) // 16, place)

    def call_unfreeze(self, place: str, net: Any, /, *layers: Any) -> None:
        self.call_freeze(place, net, *layers, frozen=False)

    def call_freeze_all(self, place: str, net: Any) -> None:
        self.call_freeze(place, net, None)

    def call_unfreeze_all(self, place: str, net: Any) -> None:
        self.call_unfreeze(place, net, None)

    def call_load_snapshot(self, place: str, net: Any, name: Any, _: Any = None) -> None:
        if isinstance(net, MochaNet) and isinstance(name, str):
            net.stored_in = name

    def call_make_solver_parameters(self, place: str, /, *_: Any, **settings: Any) -> dict[str, Any]:
        return {Symbol(name): value for name, value in settings.items()}

    call_SolverParameters = call_make_solver_parameters

    def call_Solver(self, place: str, method: Any, settings: Any) -> Solver:
        self.solvers.append(Solver(method, settings, place))
        return self.solvers[-1]

    def call_add_coffee_break(self, place: str, solver: Any, coffee: Any, /, **intervals: Any) -> None:
        if isinstance(solver, Solver):
            solver.breaks.append(Made("add_coffee_break", place, (coffee,), intervals))

    def call_setup(self, place: str, _: Any, validation: Any, solver: Any) -> None:
        if isinstance(solver, Solver):
            solver.watched = validation

    def call_solve(self, place: str, solver: Any, net: Any) -> None:
        limits.require_within(len(self.solvings) + 1, limits.NESTING, f"{place}: the number of solver runs")
        if not isinstance(solver, Solver):
            solver = Solver(solver, solver, place)
        settings = dict(solver.settings) if isinstance(solver.settings, dict) else solver.settings
        solver = replace(solver, settings=settings, breaks=list(solver.breaks))
        self.solvings.append(Solving(solver, net, net.freezings if isinstance(net, MochaNet) else ()))

    call_init_solve = call_solve

    def call_srand(self, place: str, seed: Any) -> None:
        self.seed = seed if isinstance(seed, int) and seed >= 0 else None

    call_Random_seed = call_srand

    def call_GPUBackend(self, place: str) -> None:
        self.prefers_gpu = True
