"""Import a package's modules, so that adding an op, source or command needs no central list."""

import functools
import importlib
import pkgutil
from types import ModuleType


@functools.cache
def import_all(package: str) -> tuple[ModuleType, ...]:
    found = pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
    return tuple(importlib.import_module(module.name) for module in found)
