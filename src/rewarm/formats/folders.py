"""Find the snapshots in a folder, native or not."""

import re
from pathlib import Path

from rewarm.errors import FormatError, warn
from rewarm.files.outputs import RUN_LOG
from rewarm.formats import native
from rewarm.model.model import ModelData
from rewarm.model.weights import listed

LAST = "last.safetensors"
BEST = "best.safetensors"
LOG = RUN_LOG

WEIGHT_SUFFIXES = (".caffemodel", ".caffemodel.h5", ".weights", ".jld", ".t7")
STATE_SUFFIXES = (".solverstate", ".solverstate.h5", ".weights", ".jld")

_STAGE = re.compile(r"(?:(?:^|[-_])(?:iter_)?(?:\d+|last|final|best|ema))?(?:\.[a-z]\w*)+$")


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


def newest_foreign(snapshots: list[Path], name: str = "") -> Path:
    """Choose among `foreign_snapshots`, which must be of one model, or include those of the model `name`."""
    by_model: dict[str, list[Path]] = {}
    for path in snapshots:
        by_model.setdefault(_STAGE.sub("", path.name), []).append(path)
    own = by_model.get(name, snapshots)
    if len(by_model) > 1 and name not in by_model:
        choices = listed(each[-1].name for each in by_model.values())
        raise FormatError(f"{snapshots[0].parent} holds several models: {choices}. Name the file to use.")
    if rivals := [each.name for each in own[:-1] if step_in_name(each) is None]:
        warn(f"{own[-1]} is used, as it is newer than {listed(rivals)}. Name a file to choose another.")
    return own[-1]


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
