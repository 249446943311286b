import contextlib
import errno
import json
from pathlib import Path

import numpy as np
import pytest

from rewarm.errors import FormatError
from rewarm.report.events import Event
from rewarm.report.history import read_history
from rewarm.report.log import EventLog, encode, read_events

VERSION_1 = Path(__file__).with_name("events-version-1.jsonl")


def note(text):
    return Event("note", 1.0, {"text": text})


def append(path, *events):
    with contextlib.closing(EventLog(path, pytest.fail)) as log:
        for event in events:
            log(event)


def test_version_1_is_read_through_stages_a_kill_and_a_resume():
    history = read_history(VERSION_1)
    assert list(history.loss.steps) == [1, 2, 3, 4, 5, 6, 7]
    assert list(history.loss.values) == [9, 8, 2, 1.5, 1.25, 1, 0.75]
    assert list(history.tests["accuracy"].steps) == [4, 7]
    sessions = [(each.first, each.last, each.status) for each in history.sessions]
    assert sessions == [(0, 6, "running or killed"), (4, 7, "stopped")]
    assert dict(history.split.spent) == {"data": 0.25, "copy": 0.25, "compute": 3.5, "test": 2, "snapshot": 0}
    assert (history.best_step, history.unreadable) == (7, 0)


def test_version_1_is_what_is_written():
    whole = [line for line in VERSION_1.read_bytes().splitlines(keepends=True) if line.endswith(b"}\n")]
    assert list(map(encode, read_events(VERSION_1))) == whole


def test_a_line_cut_anywhere_costs_only_itself(tmp_path):
    path, first, second = tmp_path / "log", encode(note("first")), encode(note("second"))
    for kept in range(len(second) - 1):
        path.write_bytes(first + second[:kept])
        append(path, note("third"))
        assert [event["text"] for event in read_events(path)] == ["first", "third"]


def test_lines_are_strict_json_whatever_the_values(tmp_path):
    fields = {"values": [float("nan"), np.float32("inf"), np.float32(2)], "text": "a\nb\ud800"}
    append(tmp_path / "log", Event("test", 1.0, fields))
    [line] = (tmp_path / "log").read_text().splitlines()
    assert json.loads(line, parse_constant=pytest.fail)["values"] == [None, None, 2]


class FillingFile:
    def __init__(self, file, room):
        self.file, self.room, self.close = file, room, file.close

    def write(self, content):
        if not self.room:
            raise OSError(errno.ENOSPC, "No space left on device")
        written = self.file.write(content[: self.room])
        self.room -= written
        return written


def test_a_full_disk_is_said_once_and_leaves_a_gap(tmp_path):
    said = []
    with contextlib.closing(EventLog(tmp_path / "log", said.append)) as log:
        log.file = FillingFile(log.file, len(encode(note("a"))) + 9)
        for text in "abc":
            log(note(text))
        log.file.room = 1000
        log(note("d"))
    assert len(said) == 1 and "No space left" in said[0]
    assert [event["text"] for event in read_events(tmp_path / "log")] == ["a", "d"]


def test_a_newer_version_is_refused_with_its_line(tmp_path):
    (tmp_path / "log").write_bytes(encode(note("a")) + b'{"version":2,"kind":"note"}\n')
    with pytest.raises(FormatError, match=r"log:2: .*version 2.*Upgrade"):
        list(read_events(tmp_path / "log"))


def test_unknown_kinds_are_ignored_and_damaged_events_counted(tmp_path):
    extra = encode(Event("novelty", 1.0, {})) + encode(Event("steps", 1.0, {"step": "x"})) + b"[1]\n\xff\n"
    (tmp_path / "log").write_bytes(VERSION_1.read_bytes() + extra)
    history = read_history(tmp_path / "log")
    assert (history.unreadable, history.step) == (1, 7)
