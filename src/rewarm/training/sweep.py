"""The snapshots of a folder, in order, perhaps as they appear."""

import time
from collections.abc import Iterator
from pathlib import Path

from rewarm.formats import folders
from rewarm.training.folder import is_live

_POLL_SECONDS = 0.5


def snapshots_in(folder: Path, follow: bool = False) -> Iterator[Path]:
    """Native snapshots if there are any, since the others would then be copies of them.

    With `follow`, go on until the run that writes the folder ends. A run of another program holds no
    lock, so it is followed until Ctrl-C, and each of its files is left until it stops growing.
    """
    seen: set[Path] = set()
    sizes: dict[Path, int] = {}
    while True:
        ours = (folder / folders.LOG).exists()
        going_on = follow and (is_live(folder) or not ours)
        native = folders.native_snapshots(folder) if folder.is_dir() else []
        foreign = (
            folders.foreign_snapshots(folder) if folder.is_dir() and not native and not (ours and going_on) else []
        )
        for path in native or foreign:
            if path not in seen:
                size, sizes[path] = sizes.get(path), path.stat().st_size
                if foreign and going_on and size != sizes[path]:
                    break
                seen.add(path)
                yield path
        if not going_on:
            return
        time.sleep(_POLL_SECONDS)
