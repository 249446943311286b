"""Records to JSON values and back. Decoding builds nothing but registered records, and checks types."""

import base64
import dataclasses
import functools
import math
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from rewarm import limits
from rewarm.discovery import import_all
from rewarm.model.record import CLASS_OF_TAG, TAG_OF_CLASS

TAG = "$"
_PLAIN = (bool, int, str)


class SchemaError(ValueError):
    pass


def encode(value: object) -> Any:
    if value is None or isinstance(value, _PLAIN):
        return value
    cls: Any = type(value)
    if cls in TAG_OF_CLASS:
        return {TAG: TAG_OF_CLASS[cls], **{name: encode(getattr(value, name)) for name in field_names(cls)}}
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {TAG: "float", "text": str(float(value))}
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if isinstance(value, np.generic):
        return encode(value.item())
    if isinstance(value, bytes):
        return {TAG: "bytes", "base64": base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {TAG: "map", "items": [[key, encode(item)] for key, item in value.items()]}
    raise TypeError(f"{cls.__name__} is no record, and cannot be stored")


@functools.cache
def field_names(cls: Any) -> tuple[str, ...]:
    return tuple(each.name for each in dataclasses.fields(cls))


@functools.cache
def field_types(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    return {name: hints[name] for name in field_names(cls)}


def decode(document: Any, wanted: Any) -> Any:
    """Rebuild a value of the type `wanted`, or raise `SchemaError`."""
    import_all("rewarm.model")
    try:
        value = _rebuild(document, 0)
    except (KeyError, TypeError, ValueError) as error:
        raise SchemaError(str(error)) from error
    if not _conforms(value, wanted):
        raise SchemaError(f"it holds no {wanted.__name__}")
    return value


def _rebuild(document: Any, depth: int) -> Any:
    if depth > limits.NESTING:
        raise SchemaError("it is nested too deeply")
    if isinstance(document, list):
        return tuple(_rebuild(item, depth + 1) for item in document)
    if not isinstance(document, dict):
        return document
    tag = document[TAG]
    if tag == "float":
        return float(document["text"])
    if tag == "bytes":
        return base64.b64decode(document["base64"], validate=True)
    if tag == "map":
        return {key: _rebuild(item, depth + 1) for key, item in document["items"]}
    if tag not in CLASS_OF_TAG:
        raise SchemaError(f"this version of rewarm does not know {tag!r}")
    hints = field_types(CLASS_OF_TAG[tag])
    fields = {name: _rebuild(item, depth + 1) for name, item in document.items() if name != TAG}
    for name, value in fields.items():
        if name not in hints:
            raise SchemaError(f"this version of rewarm does not know the field {name!r} of {tag!r}")
        if not _conforms(value, hints[name]):
            raise SchemaError(f"the field {name!r} of {tag!r} holds {value!r:.60}")
        if hints[name] is bool and value not in (0, 1):
            fields[name] = True  # ops count with their flags
    return CLASS_OF_TAG[tag](**fields)


def _conforms(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is None:
        # Numbers pass for one another: a reader may well hold 1 where a float or a flag is declared.
        return isinstance(value, {float: int | float, bool: int}.get(hint, hint))
    if origin is Literal:
        return value in arguments
    if origin in (types.UnionType, typing.Union):
        return any(_conforms(value, option) for option in arguments)
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        items = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        return len(items) == len(value) and all(map(_conforms, value, items))
    return isinstance(value, dict) and all(
        _conforms(key, arguments[0]) and _conforms(item, arguments[1]) for key, item in value.items()
    )
