"""How an op finds its ONNX form.

A form is a function `(op, call) -> tensor or tensors` that appends standard nodes. It must hold for every
input size that the op accepts, so sizes come from `call.sizes`, and `call.shapes` serves for ranks alone.
"""

import importlib
import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from rewarm.discovery import import_all
from rewarm.formats.onnx.tensors import OnnxGraph, Size, Tensor
from rewarm.model.graph import Graph
from rewarm.model.op import Op
from rewarm.model.record import Shape

AnyForm = Callable[[Any, "ExportCall"], Tensor | Sequence[Tensor]]
Form = TypeVar("Form", bound=AnyForm)

_PACKAGE = "rewarm.formats.onnx.forms"
_FORMS: dict[type[Op], tuple[AnyForm, Callable[[Any], object]]] = {}


@dataclass
class ExportCall:
    """The arguments of one node. If `fixed`, its inputs will only ever have these `shapes`."""

    net: OnnxGraph
    inputs: Sequence[Tensor]
    parameters: Sequence[Tensor]
    shapes: Sequence[Shape]
    fixed: bool

    @property
    def x(self) -> Tensor:
        return self.inputs[0]

    @property
    def rank(self) -> int:
        return len(self.shapes[0])

    def sizes(self, index: int = 0) -> list[Size]:
        """Return the sizes of an input. Those that no node goes on to use leave nothing in the file."""
        if self.fixed:
            return list(self.shapes[index])
        shape = self.inputs[index].then("Shape")
        return [shape.then("Gather", self.net.vector([axis])) for axis in range(len(self.shapes[index]))]

    def array(self, index: int) -> Any:
        return self.parameters[index].array

    def reshaped(self, index: int, *shape: int) -> Tensor:
        """Return a parameter in another shape, under its own name where that is still free."""
        return Tensor(self.net, name=self.parameters[index].name, array=self.array(index).reshape(shape))


def exports(*op_classes: type[Op], unless: Callable[[Any], object] = lambda op: False) -> Callable[[Form], Form]:
    """Register a form. `unless` picks out the settings that it cannot express."""

    def register(form: Form) -> Form:
        _FORMS.update(dict.fromkeys(op_classes, (form, unless)))
        return form

    return register


def form_of(op: Op) -> AnyForm | None:
    if type(op) not in _FORMS:
        # Most forms lie in a module named as their op's, and importing only those shortens a launch.
        namesake = f"{_PACKAGE}.{type(op).__module__.rpartition('.')[2]}"
        if importlib.util.find_spec(namesake):
            importlib.import_module(namesake)
    if type(op) not in _FORMS:
        import_all(_PACKAGE)
    if type(op) not in _FORMS:
        return None
    form, unless = _FORMS[type(op)]
    return None if unless(op) else form


def layers_without_form(graph: Graph) -> list[str]:
    lacking = (node for node in graph.nodes if not form_of(node.op))
    return list(dict.fromkeys(f"{node.layer!r} ({node.kind or type(node.op).__name__})" for node in lacking))
