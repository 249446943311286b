"""A .t7 of plain data, as Python's own objects."""

from pathlib import Path
from typing import Any

from rewarm import limits
from rewarm.files.compression import read_bytes
from rewarm.formats.torch7.objects import Function, Instance, LuaTable, Storage, Tensor
from rewarm.formats.torch7.parser import parse

CLASS_KEY = "_typename"


def read_data(path: Path) -> Any:
    return _Conversion(str(path)).of(parse(read_bytes(path), str(path)), 0)


class _Conversion:
    """What is one object in the file is one object here, so tables may share parts and contain themselves."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.made: dict[Any, Any] = {}

    def of(self, value: Any, depth: int) -> Any:
        if isinstance(value, float):
            return int(value) if value.is_integer() and abs(value) < 2**53 else value
        if not isinstance(value, Tensor | Storage | LuaTable | Instance):
            return None if isinstance(value, Function) else value
        if value not in self.made:
            limits.require_within(depth, limits.NESTING, f"{self.file}: the nesting of tables")
            self._make(value, depth + 1)
        return self.made[value]

    def _make(self, value: Tensor | Storage | LuaTable | Instance, depth: int) -> None:
        if isinstance(value, Storage):
            self.made[value] = value.values if value.values.flags.writeable else value.values.copy()
        elif isinstance(value, Tensor):
            if value.storage:
                value.storage.values = self.of(value.storage, depth)
            self.made[value] = value.array
        elif isinstance(value, LuaTable) and len(items := value.sequence()) == len(value):
            self.made[value] = []
            self.made[value].extend(self.of(item, depth) for item in items)
        else:
            table = self.made[value] = {CLASS_KEY: value.name} if isinstance(value, Instance) else {}
            for key, item in (value.fields if isinstance(value, Instance) else value).items():
                table[self.of(key, depth) if isinstance(key, float) else key] = self.of(item, depth)
