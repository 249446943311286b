import io
import os
from pathlib import Path

import pytest

from rewarm.report.console import Narrator
from rewarm.report.displays import Display, TerminalDisplay, open_display
from rewarm.report.log import read_events
from rewarm.report.units import time_text

VERSION_1 = Path(__file__).with_name("events-version-1.jsonl")


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def capable_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)


def narrated(kind, file):
    now = [0.0]
    narrator = Narrator(kind(file, lambda: now[0]))
    for event in read_events(VERSION_1):
        now[0] = event.time
        narrator(event)
    return file.getvalue()


def test_plain_lines_say_where_and_why_how_fast_and_how_to_go_on():
    lines = narrated(Display, io.StringIO()).splitlines()
    assert lines[0] == "Training digits on cpu (a CPU) with the torch engine: the device was asked for"
    assert "Step 5/6: loss 1, 3.0 steps/s, 333 ms left, rate 0.01" in lines
    assert "warning: The device ran out of memory." in lines
    quote = '"' if os.name == "nt" else "'"
    assert lines[-1] == f"To go on: rewarm train --resume {quote}my run{quote}"
    assert not any("\x1b" in line or "\r" in line for line in lines)


def test_a_terminal_gets_a_bar_and_its_cursor_back_and_names_stay_text():
    shown = narrated(TerminalDisplay, Terminal())
    assert "━" in shown and "3.0 steps/s, 333 ms left" in shown
    assert "[bold]<script>alert(1)</script>\\x1b[2J" in shown
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")


def test_only_a_capable_terminal_gets_bars(monkeypatch):
    assert [type(open_display(file)) for file in (io.StringIO(), Terminal())] == [Display, TerminalDisplay]
    monkeypatch.setenv("TERM", "dumb")
    assert type(open_display(Terminal())) is Display


def test_a_file_gets_a_line_every_ten_seconds():
    file = io.StringIO()
    display = Display(file, iter(range(100)).__next__)
    for step in range(100):
        display.progress("Step", step, 1000, "going")
    assert len(file.getvalue().splitlines()) == 10


@pytest.mark.parametrize(
    "seconds, text",
    [(0.0123, "12.3 ms"), (0.9999, "1.0 s"), (59.99, "1 min 0 s"), (7260, "2 h 1 min"), (2e5, "2 d 7 h")],
)
def test_times_read_well(seconds, text):
    assert time_text(seconds) == text
