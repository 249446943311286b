"""A layer that the user wrote as a PyTorch function."""

import inspect
import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rewarm.errors import ModelError
from rewarm.model import custom
from rewarm.model.fillers import ConstantFiller, Filler, TableFiller
from rewarm.model.op import Op, Shapes
from rewarm.model.record import Shape, Table, record


@record("registered_function")
class RegisteredFunction(Op):
    """The function registered as `type`, of the inputs and of parameters of these `shapes`. `settings` is JSON.

    A snapshot holds no code, so the function must be registered wherever one is opened.
    """

    type: str
    settings: str = "{}"
    shapes: tuple[Shape, ...] = ()

    @property
    def layer(self) -> "FunctionLayer":
        found = custom.registered("").get(self.type)
        if not isinstance(found, FunctionLayer):
            raise ModelError(
                f"The model has a custom layer of type {self.type!r}, whose code no file holds. "
                "Call rewarm.register_layer for it in this process, before the model is opened."
            )
        return found

    @property
    def revision(self) -> str:
        return self.layer.revision

    def infer(self, inputs: Shapes) -> Shapes:
        if self.layer.shape is None:
            return [inputs[0]]
        shapes = self.called(self.layer.shape, inputs)
        return [tuple(map(int, each)) for each in (shapes if shapes and np.ndim(shapes[0]) else [shapes])]

    def parameters(self, inputs: Shapes) -> Shapes:
        return self.shapes

    def called(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        """Call one of the user's functions, with those of the settings that it takes."""
        settings, signature = json.loads(self.settings), inspect.signature(function)
        try:
            open_ended = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
            names = (settings if open_ended else signature.parameters).keys() & settings.keys()
            chosen = {name: settings[name] for name in names - signature.bind_partial(*arguments).arguments.keys()}
            signature.bind(*arguments, **chosen)
        except TypeError as error:
            raise ModelError(
                f"The custom layer {self.type!r} cannot call {getattr(function, '__name__', function)}{signature} with "
                f"{len(arguments)} argument(s) and the settings {', '.join(settings)}: {error}. Make the two agree."
            ) from None
        return function(*arguments, **chosen)


@dataclass
class FunctionLayer(custom.CustomLayer):
    """The arguments of `register_layer`. `to_onnx` returns a serialised model of the op, for inputs of given shapes."""

    function: Callable[..., Any]
    shape: Callable[..., Any] | None
    parameters: Callable[..., Mapping[str, Any]] | None
    to_onnx: Callable[[RegisteredFunction, Shapes], bytes]
    loss: bool = False
    # Nothing tells whether a function, with all that it calls, is the one that an earlier program was compiled from.
    revision: str = field(default_factory=lambda: uuid.uuid4().hex)

    def build(self, declaration: custom.Declaration) -> custom.Built:
        settings = json.dumps({**declaration.settings, "training": declaration.training}, sort_keys=True)
        bare = RegisteredFunction(declaration.type, settings)
        given = bare.called(self.parameters, declaration.inputs) if self.parameters else {}
        starts = {name: np.asarray(each, np.float32) for name, each in given.items()}
        op = RegisteredFunction(declaration.type, settings, tuple(each.shape for each in starts.values()))
        return custom.Built(op, {name: _filler(each) for name, each in starts.items()})


def _filler(start: np.ndarray) -> Filler:
    return ConstantFiller(float(start.flat[0])) if start.min() == start.max() else TableFiller(Table.of(start))
