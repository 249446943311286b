"""Find the snapshots in a folder, native or not."""

import re
from pathlib import Path

from rewarm.errors import FormatError, warn
from rewarm.formats import native
from rewarm.model.model import ModelData

LAST = "last.safetensors"
BEST = "best.safetensors"
LOG = "events.jsonl"

WEIGHT_SUFFIXES = (".caffemodel", ".caffemodel.h5", ".weights", ".jld", ".t7")
STATE_SUFFIXES = (".solverstate", ".solverstate.h5", ".weights", ".jld")


def snapshot_name(step: int) -> str:
    return f"step-{step:07d}.safetensors"


def step_in_name(path: Path) -> int | None:
    match = re.search(r"[-_](\d+)(\.[a-z]\w*)+$", path.name)
    return int(match[1]) if match else None


def native_snapshots(folder: Path) -> list[Path]:
    """Oldest first."""
    found = {each: step_in_name(each) for each in folder.glob("step-*.safetensors")}
    return sorted((each for each in found if found[each] is not None), key=lambda each: found[each] or 0)


def foreign_snapshots(folder: Path, suffixes: tuple[str, ...] = WEIGHT_SUFFIXES) -> list[Path]:
    """In the order of the steps in their names, and then those named "last" or "final", by age."""

    def order(path: Path) -> tuple[bool, int, float]:
        step = step_in_name(path)
        return step is None, step or 0, path.stat().st_mtime

    return sorted(
        (each for each in folder.iterdir() if each.name.endswith(suffixes) and each.name[0] != "."), key=order
    )


def newest_native(folder: Path) -> tuple[Path, ModelData] | None:
    """Return the newest snapshot that is whole, warning of any newer one that is not."""
    candidates = [
        *reversed(native_snapshots(folder)),
        *(folder / name for name in (LAST, BEST) if (folder / name).exists()),
    ]
    for path in candidates:
        try:
            return path, native.read(path)
        except FormatError as error:
            if path == candidates[-1]:
                raise
            warn(f"{error} Falling back on the snapshot before it.")
    return None
