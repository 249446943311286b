"""The event log: one JSON object a line, appended to by every call that works on a run."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rewarm.errors import FormatError
from rewarm.report.events import VERSION, Event

_LINE_BYTES = 16 * 2**20
_NOT_LOGGED = ("compile",)


class EventLog:
    """Writes unbuffered, so that a killed run loses at most the line it was in. Failure never stops a run."""

    def __init__(self, path: Path, complain: Callable[[str], None]) -> None:
        self.path, self.complain = path, complain
        self.failed = False
        try:
            self.file = path.open("a+b", buffering=0)
            self.file.seek(max(self.file.seek(0, os.SEEK_END) - 1, 0))
            self.torn = self.file.read(1) not in (b"", b"\n")
        except OSError as error:
            raise FormatError(f"Cannot write the log {path}: {error.strerror}. Choose another --out.") from error

    def __call__(self, event: Event) -> None:
        if event.kind in _NOT_LOGGED:
            return
        if event.kind == "snapshot":
            self.follow(Path(event["path"]).with_name(self.path.name))
        pending = b"\n" * self.torn + encode(event)
        try:
            while pending:
                written = self.file.write(pending)
                self.torn, pending = not pending[:written].endswith(b"\n"), pending[written:]
        except OSError as error:
            if not self.failed:
                self.failed = True
                self.complain(
                    f"Cannot write to {self.path}: {error.strerror}. The run goes on, with a gap in its log. "
                    "Free some disk space before the next snapshot."
                )

    def follow(self, path: Path) -> None:
        """A run whose folder was moved or deleted makes a new one, which gets the whole log."""
        with contextlib.suppress(OSError):
            if not (path.exists() and os.path.samestat(path.stat(), os.fstat(self.file.fileno()))):
                old, self.file, self.path = self.file, path.open("a+b", buffering=0), path
                with old:
                    old.seek(0)
                    shutil.copyfileobj(old, self.file)

    def close(self) -> None:
        self.file.close()


def encode(event: Event) -> bytes:
    """JSON has no NaN or infinity, so they are written as null."""
    record = {"version": VERSION, "kind": event.kind, "time": event.time, **event.fields}
    try:
        text = json.dumps(record, separators=(",", ":"), allow_nan=False, default=_plain)
    except ValueError:
        record = json.loads(json.dumps(record, default=_plain), parse_constant=lambda _: None)
        text = json.dumps(record, separators=(",", ":"))
    return text.encode() + b"\n"


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def read_events(path: Path) -> Iterator[Event]:
    """Yield a log's events, passing over lines that were cut short."""
    try:
        with path.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(_LINE_BYTES), b""), 1):
                if event := _decode(line, f"{path}:{number}"):
                    yield event
    except OSError as error:
        raise FormatError(f"Cannot read {path}: {error.strerror}. Pass the folder that the run announced.") from error


def _decode(line: bytes, place: str) -> Event | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not (isinstance(record, dict) and isinstance(record.get("version"), int)):
        return None
    if (version := record.pop("version")) > VERSION:
        raise FormatError(
            f"{place}: this event has format version {version}, and this rewarm reads up to {VERSION}. Upgrade rewarm."
        )
    kind, time = record.pop("kind", None), record.pop("time", None)
    return Event(kind, time, record) if isinstance(kind, str) and isinstance(time, int | float) else None
