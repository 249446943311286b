"""Lines and progress, for a terminal and for a file. All text is shown as it is, never as markup."""

import contextlib
import math
import sys
import time
from collections.abc import Callable
from typing import TextIO

from rewarm.files.text import printable

_REDRAW_SECONDS = 0.45
_FIRST_LINE_SECONDS = 2.0
_LINE_SECONDS = 10.0


class Display:
    """Plain lines. Work that is done in a moment leaves only its final state."""

    def __init__(self, file: TextIO, clock: Callable[[], float] = time.monotonic) -> None:
        self.file, self.clock = file, clock
        self.due: dict[str, float] = {}

    def line(self, text: str, style: str = "") -> None:
        with contextlib.suppress(OSError):  # a closed pipe must not cost the run
            print(printable(text), file=self.file, flush=True)

    def progress(self, title: str, done: int, total: int, status: str = "", details: str = "") -> None:
        now = self.clock()
        due = self.due.setdefault(title, now + _FIRST_LINE_SECONDS)
        if now >= due or (done >= total and status):
            self.due[title] = now + _LINE_SECONDS
            self.line(_summary(title, done, total, status, details))
        if done >= total:
            del self.due[title]

    def close(self) -> None:
        self.due.clear()


class TerminalDisplay(Display):
    """Rich's bars, drawn by the caller's thread: one of their own would compete with the step for Python."""

    def __init__(self, file: TextIO, clock: Callable[[], float] = time.monotonic) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskID, TextColumn
        from rich.table import Column

        super().__init__(file, clock)
        self.console = Console(file=file, highlight=False, markup=False, emoji=False)
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=None),
            TextColumn("{task.fields[status]}", markup=False, table_column=Column(no_wrap=True)),
            console=self.console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )
        self.tasks: dict[str, TaskID] = {}
        self.drawn_at = -math.inf

    def line(self, text: str, style: str = "") -> None:
        with contextlib.suppress(OSError):
            self.console.print(printable(text), style=style or None, soft_wrap=True)

    def progress(self, title: str, done: int, total: int, status: str = "", details: str = "") -> None:
        with contextlib.suppress(OSError):
            if done < total:
                self.draw(title, done, total, status)
                return
            if title in self.tasks:
                self.bars.remove_task(self.tasks.pop(title))
                self.bars.refresh()
                if not self.tasks:
                    self.bars.stop()
            if status:
                self.line(_summary(title, done, total, status, details))

    def draw(self, title: str, done: int, total: int, status: str) -> None:
        if title not in self.tasks:
            self.tasks[title], self.drawn_at = self.bars.add_task(title, total=total, status=""), -math.inf
        description = printable(_summary(title, done, total))
        self.bars.update(self.tasks[title], description=description, completed=done, total=total, status=status)
        if self.clock() - self.drawn_at >= _REDRAW_SECONDS:
            self.bars.start()
            self.bars.refresh()
            self.drawn_at = self.clock()

    def close(self) -> None:
        while self.tasks:
            self.bars.remove_task(self.tasks.popitem()[1])
        with contextlib.suppress(OSError):
            self.bars.live.stop()


def open_display(file: TextIO) -> Display:
    if file.isatty():
        terminal = TerminalDisplay(file)
        if terminal.console.is_interactive:
            return terminal
    return Display(file)


def _summary(title: str, done: int, total: int, *remarks: str) -> str:
    return ": ".join(filter(None, [f"{title} {done:,}/{total:,}", ", ".join(filter(None, remarks))]))
