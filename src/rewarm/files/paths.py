"""Find the files that people and definitions name."""

import difflib
import itertools
import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rewarm.errors import FormatError, warn

PathLike = str | os.PathLike[str]

_ANCESTORS = 6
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
    return locate_all([name], *[referrer] if referrer else [])[0]


def find(name: str, referrer: Path | None = None, place: str = "", is_data: bool = False) -> Path:
    """`locate`, or an error that lists where it looked. `place` is the file and line that name it."""
    found = locate(name, referrer)
    if found is None:
        raise FormatError(not_found(name, referrer, place, is_data))
    return found


def not_found(name: str, referrer: Path | None = None, place: str = "", is_data: bool = False) -> str:
    written = as_written(name[:1000])
    places = [folder / written for folder in _folders(*[referrer] if referrer else [])] if written else []
    if written and referrer:
        places += [referrer.absolute().parent.joinpath(*written.parts[at:]) for at in range(1, len(written.parts))]
    looked = "".join(f"\n  {each}" for each in dict.fromkeys(places))
    remedy = f"Correct the path, {'name a data set with --data, ' * is_data}or put it in one of these places"
    return f"{place or referrer}: cannot find {name!r:.200}. {remedy}:{looked}"


def locate_all(names: Sequence[str], *referrers: Path) -> list[Path | None]:
    """Locate the paths of one list. A missing file must not be swapped for a namesake, so they are found alike."""
    folders = _folders(*referrers)
    paths = [_as_stored(path, folders) if path else None for path in map(as_written, names)]
    homes = [path and next((each for each in folders if _exists(each / path)), None) for path in paths]
    if referrers and not any(homes):
        return _moved(paths, referrers)
    counts = Counter(home for path, home in zip(paths, homes, strict=True) if path and home and not path.is_absolute())
    for (usual, _), (rare, _) in itertools.pairwise(counts.most_common(2)):
        warn(f"{referrers[0]}: most paths count from {usual}, but {names[homes.index(rare)]!r} from {rare}.")
    return [home / path if path and home else None for path, home in zip(paths, homes, strict=True)]


def _moved(paths: Sequence[Path | None], referrers: Sequence[Path]) -> list[Path | None]:
    """A project that has moved keeps stale leading folders. Only those that all its paths share are dropped."""
    parents = [path.parent.parts for path in paths if path and not str(path).startswith("#")]
    shared = os.path.commonprefix(parents)  # noqa: RUF071 (these are tuples of folders)
    for count, referrer in itertools.product(range(1, len(shared) + 1), referrers):
        home = referrer.absolute().parent
        tails = [home.joinpath(*path.parts[count:]) if path and path.parts[count:] else None for path in paths]
        found = [each if each and _exists(each) else None for each in tails]
        if first := next(filter(None, found), None):
            warn(f"{referrers[0]}: {paths[found.index(first)]} does not exist, so {first} is used{_likewise(paths)}.")
            return found
    return [None] * len(paths)


def _likewise(paths: Sequence[object]) -> str:
    return ", and likewise for the other lines" * (len(paths) > 1)


def as_written(name: str) -> Path | None:
    """Return a path as people write it in a file: perhaps quoted, with either slash, ~, or blanks escaped."""
    name = name.strip().strip("\"'").translate(_UNESCAPED).replace("\\ ", " ").replace("\\", "/")
    return Path(os.path.expanduser(name)) if name else None  # noqa: PTH111 (unlike Path's, this never raises)


def _as_stored(path: Path, folders: Sequence[Path]) -> Path:
    """macOS stores accents as characters of their own, and other systems tell the two forms apart."""
    if str(path).isascii():
        return path
    forms = (path, *(Path(unicodedata.normalize(form, str(path))) for form in ("NFC", "NFD")))
    return next((each for each in forms if any(_exists(folder / each) for folder in folders)), path)


def _folders(*referrers: Path) -> list[Path]:
    """The working folder first, as the original programs had it; then beside and above the referrers."""
    above = (folder for each in referrers for folder in each.absolute().parents[: _ANCESTORS + 1])
    return list(dict.fromkeys([Path.cwd(), *above]))


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (unlike Path's, this is False for names too long or forbidden)
