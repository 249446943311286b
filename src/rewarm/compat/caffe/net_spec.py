"""`caffe.NetSpec`, `caffe.layers` and `caffe.params`: nets written as Python expressions."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from rewarm.compat.caffe import caffe_pb2
from rewarm.errors import ModelError


def param_name_dict() -> dict[str, str]:
    """Return, by layer type, the name of the field with its settings, less its "_param"."""
    fields = [each for each in caffe_pb2.LayerParameter.DESCRIPTOR.fields if each.name.endswith("_param")]
    return {each.message_type.name.removesuffix("Parameter"): each.name.removesuffix("_param") for each in fields}


_SETTINGS = param_name_dict() | {"Deconvolution": "convolution", "LSTM": "recurrent", "RNN": "recurrent"}


class UnknownFieldError(ModelError, AttributeError, KeyError):
    """pycaffe raises either."""

    __str__ = ModelError.__str__


def assign_proto(proto: Any, name: str, val: Any) -> None:
    """Set a field. Dicts are messages, and a repeated field takes one value or a list."""
    field = proto.DESCRIPTOR.fields_by_name.get(name)
    if field is None:
        raise UnknownFieldError(f"{proto.DESCRIPTOR.name} has no field {name!r}. Check the name.")
    held, val = getattr(proto, name), val.tolist() if isinstance(val, np.ndarray | np.generic) else val
    repeated = hasattr(held, "extend")
    for item in val if repeated and isinstance(val, list | tuple | range) else [val]:
        if field.message_type:
            _assign_message(held.add() if repeated else held, item)
            continue
        if isinstance(item, str) and field.enum_type:
            item = field.enum_type.values_by_name[item].number
        elif isinstance(item, float) and item.is_integer():
            item = int(item)  # what Python 2 divided is a float now
        if repeated:
            held.append(item)
        else:
            setattr(proto, name, item)


def _assign_message(message: Any, value: Any) -> None:
    if not isinstance(value, Mapping):
        message.MergeFrom(value)
        return
    for name, each in value.items():
        assign_proto(message, name, each)


class Top:
    """Output number `n` of the layer `fn`."""

    def __init__(self, fn: "Function", n: int) -> None:
        self.fn, self.n = fn, n

    def to_proto(self) -> Any:
        return to_proto(self)


class Function:
    """A layer, with the tops that it reads (`inputs`) and its fields (`params`)."""

    def __init__(self, type_name: str, inputs: Iterable[Top], params: dict[str, Any]) -> None:
        self.type_name, self.inputs, self.params = type_name, tuple(inputs), params
        for at, each in enumerate(self.inputs):
            if not isinstance(each, Top):
                raise TypeError(f"{type_name} input {at} is not a Top (type is {type(each)})")
        self.ntop, self.in_place = params.pop("ntop", 1), params.pop("in_place", False)
        self.tops = tuple(Top(self, n) for n in range(self.ntop))

    def _set_fields(self, layer: Any) -> None:
        own = getattr(layer, f"{_SETTINGS.get(self.type_name)}_param", None)
        for name, value in self.params.items():
            is_own = own is not None and name in own.DESCRIPTOR.fields_by_name
            try:
                assign_proto(own if is_own else layer, name, value)
            except (UnknownFieldError, TypeError, ValueError) as error:
                error.add_note(f"It is the setting {name}={value!r} of the {self.type_name} layer {layer.name!r}.")
                raise


def _in_order(ends: Iterable[Top | Function]) -> Iterator[Function]:
    """Yield each layer after those that it reads. A loop serves where recursion would fail on deep nets."""
    done: set[Function] = set()
    waiting = [each.fn if isinstance(each, Top) else each for each in ends][::-1]
    while waiting:
        if first := next((top.fn for top in waiting[-1].inputs if top.fn not in done), None):
            waiting.append(first)
        elif (function := waiting.pop()) not in done:
            done.add(function)
            yield function


def _net(ends: Iterable[Top | Function], names: dict[Top | Function, str]) -> Any:
    net, counts = caffe_pb2.NetParameter(), collections.Counter[str]()
    blobs: dict[Top, str] = {}

    def name_of(thing: Top | Function, kind: str) -> str:
        if thing not in names:
            counts[kind] += 1
            names[thing] = f"{kind}{counts[kind]}"
        return names[thing]

    for function in _in_order(ends):
        kind, bottoms = function.type_name, [blobs[top] for top in function.inputs]
        tops = bottoms if function.in_place else [name_of(top, kind) for top in function.tops]
        blobs.update(zip(function.tops, tops, strict=False))
        name = names.get(function) or name_of(function.tops[0] if function.tops else function, kind)
        function._set_fields(net.layer.add(name=name, type=kind, bottom=bottoms, top=tops))
    return net


def to_proto(*tops: Top) -> Any:
    """Return the NetParameter that computes `tops`. Layers are named by their type and a number."""
    return _net(tops, {})


class NetSpec:
    """A top that is assigned to an attribute or an item gives that name to its blob and its layer."""

    tops: collections.OrderedDict[str, Top | Function]

    def __init__(self) -> None:
        vars(self)["tops"] = collections.OrderedDict()

    def __setitem__(self, name: str, value: Top | Function) -> None:
        self.tops[name] = value

    def __getitem__(self, name: str) -> Any:
        if name not in vars(self).get("tops", ()):
            raise UnknownFieldError(f"The net has no top {name!r} yet.")
        return self.tops[name]

    def __delitem__(self, name: str) -> None:
        del self.tops[name]

    __setattr__, __getattr__, __delattr__ = __setitem__, __getitem__, __delitem__

    def __contains__(self, name: str) -> bool:
        return name in self.tops

    # These three are the additions of SSD's fork.
    def keys(self) -> list[str]:
        return list(self.tops)

    def vals(self) -> list[Top | Function]:
        return list(self.tops.values())

    def update(self, name: str, params: Mapping[str, Any]) -> None:
        top = self[name]
        (top.fn if isinstance(top, Top) else top).params.update(params)

    def to_proto(self) -> Any:
        for name, top in self.tops.items():
            if not isinstance(top, Top | Function):
                raise ModelError(f"{name!r} is {top!r}, not a layer's top. Give each of a layer's tops its own name.")
        return _net(self.tops.values(), {top: name for name, top in self.tops.items()})


def _layer(type_name: str, /, *inputs: Top, **params: Any) -> Any:
    function = Function(type_name, inputs, params)
    return function.tops if function.ntop > 1 else function.tops[0] if function.tops else function


class Layers:
    """`layers.Convolution(bottom, kernel_size=3)` returns the top. `ntop` and `in_place` say more about the tops."""

    def __getattr__(self, type_name: str) -> Callable[..., Any]:
        if type_name.startswith("__"):
            raise AttributeError(type_name)
        return functools.partial(_layer, type_name)


class Parameters:
    """`params.Pooling.MAX` is that value of PoolingParameter's enums."""

    def __getattr__(self, name: str) -> Any:
        return getattr(caffe_pb2, f"{name}Parameter")


layers, params = Layers(), Parameters()
