"""`rewarm.load_lua`."""

from typing import Any

from rewarm.api.model import as_path
from rewarm.files.paths import PathLike, existing
from rewarm.formats.torch7.data import read_data


def load_lua(path: PathLike) -> Any:
    """Return what a .t7 holds, without running any Lua.

    Tensors and storages become NumPy arrays, tables with the keys 1..n lists, and other tables dicts. An object
    becomes a dict of its fields, with its class under "_typename". Functions become None.
    """
    return read_data(existing(as_path(path)))
