"""The `param_str` of the Python layers that are built in. It is parsed, and never run."""

import ast
import contextlib
from typing import Any

from rewarm.formats.caffe.layer import refusal
from rewarm.formats.caffe.message import Message


def python_settings(layer: Message) -> dict[str, Any]:
    """FCN's layers take a Python dict, and Faster R-CNN's take YAML."""
    import yaml

    text = layer.python_param.param_str
    for parse in (ast.literal_eval, lambda text: yaml.safe_load(text.replace("!!python/tuple", "")) or {}):
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, yaml.YAMLError):
            if isinstance(found := parse(text), dict):
                return found
    raise refusal(layer, f"has the param_str {text[:60]!r}. Write it as \"{{'name': value}}\".")
