"""Find the files that people and definitions name."""

import difflib
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from rewarm.errors import FormatError

PathLike = str | os.PathLike[str]

_ANCESTORS = 6
_SNAPSHOTS = (".safetensors", ".jsonl")
_WEIGHTS = (".caffemodel", ".solverstate", ".h5", ".weights", ".jld", ".t7")
# In a quoted string, the backslash of data\train.txt has already been taken for an escape.
_UNESCAPED = str.maketrans({control: f"/{letter}" for control, letter in zip("\a\b\f\n\r\t\v", "abfnrtv", strict=True)})


def existing(path: PathLike) -> Path:
    """Return a path that the user typed, or say what lies near it."""
    if not isinstance(path, str | os.PathLike):
        raise FormatError(f"Expected the path of a file, not {type(path).__name__}.")
    found = Path(os.path.expanduser(path))  # noqa: PTH111 (unlike Path's, this never raises)
    if _exists(found):
        return found
    siblings = (
        [each.name for each in found.parent.iterdir()]
        if os.access(found.parent, os.R_OK) and found.parent.is_dir()
        else []
    )
    near = difflib.get_close_matches(found.name, siblings, n=1)
    remedy = (
        f"Did you mean {found.parent / near[0]}?" if near else f"Check the path; the working folder is {Path.cwd()}."
    )
    raise FormatError(f"{found} does not exist. {remedy}")


def locate(name: str, referrer: Path | None = None) -> Path | None:
    """Return the absolute path of a file or folder that `referrer` names, or None."""
    return next((each.absolute() for each in _candidates(name, referrer) if _exists(each)), None)


def find(name: str, referrer: Path | None = None, place: str = "", is_data: bool = False) -> Path:
    """`locate`, or an error that lists where it looked. `place` is the file and line that name it."""
    found = locate(name, referrer)
    if found is None:
        looked = "".join(f"\n  {each}" for each in dict.fromkeys(map(Path.absolute, _candidates(name, referrer))))
        remedy = f"Correct the path, {'name a data set with --data, ' * is_data}or put it in one of these places"
        raise FormatError(f"{place or referrer}: cannot find {name!r}. {remedy}:{looked}")
    return found


def _candidates(name: str, referrer: Path | None) -> Iterator[Path]:
    """The working folder first, as the original programs had it; then beside and above the referrer."""
    name = name.strip().strip("\"'")
    if not name:
        return
    written = PurePosixPath(name.translate(_UNESCAPED).replace("\\", "/"))
    yield Path(os.path.expanduser(written))  # noqa: PTH111 (unlike Path's, this never raises)
    if referrer is None:
        return
    home = referrer.absolute().parent
    if not written.is_absolute():
        yield from (folder / written for folder in (home, *home.parents[:_ANCESTORS]))
    # A project that has moved keeps stale leading folders. The longest tail that exists is the safest.
    yield from (home.joinpath(*written.parts[first:]) for first in range(1, len(written.parts)))


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (unlike Path's, this is False for names too long or forbidden)


def require_distinct(output: Path, *inputs: Path | None) -> None:
    for each in inputs:
        if each is not None and _exists(output) and _exists(each) and (output.samefile(each) or _holds(each, output)):
            raise FormatError(f"{output} is also an input, and would be lost. Choose another output path.")


def _holds(folder: Path, file: Path) -> bool:
    """A folder that is given as a model stands for its snapshots, or without any for its weights files."""
    if not (folder.is_dir() and file.parent.samefile(folder)):
        return False
    return file.suffix in (_SNAPSHOTS if any(folder.glob("*.safetensors")) else _WEIGHTS)
