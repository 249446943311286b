"""Let Ctrl-C, SIGTERM and SIGHUP finish the step and save."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any, Self

HANGUP = [signal.SIGHUP] if hasattr(signal, "SIGHUP") else []


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _exit(number: int, _frame: object = None) -> None:
    raise SystemExit(128 + number)


@contextlib.contextmanager
def exiting_on_signals() -> Iterator[None]:
    """Turn the signals that would kill the process outright into SystemExit, so that an open run is saved."""
    deadly = [each for each in (signal.SIGTERM, *HANGUP) if signal.getsignal(each) == signal.SIG_DFL]
    for number in deadly if _is_main_thread() else ():
        signal.signal(number, _exit)
    try:
        yield
    finally:
        for number in deadly:
            if _is_main_thread() and signal.getsignal(number) is _exit:
                signal.signal(number, signal.SIG_DFL)


class StopRequest:
    """While entered, the first signal only sets `asked`. A second one acts as it would have.

    But a closing terminal often hangs up twice, so a hangup never hurries. One that is ignored, as under
    nohup, or that the caller handles, is left alone.
    """

    def __init__(self) -> None:
        self.asked: int | None = None
        self.handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        self.asked = None
        if _is_main_thread():
            hangup = (each for each in HANGUP if signal.getsignal(each) in (signal.SIG_DFL, _exit))
            self.handlers = {each: signal.signal(each, self.hear) for each in (signal.SIGINT, signal.SIGTERM, *hangup)}
        return self

    def hear(self, number: int, _frame: object) -> None:
        self.asked = number
        self.restore(signal.SIGINT, signal.SIGTERM)

    def restore(self, *numbers: int) -> None:
        for number in numbers:
            if number in self.handlers:
                handler = self.handlers.pop(number)
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def __exit__(self, *_: object) -> None:
        self.restore(*self.handlers)

    def pass_on(self) -> None:
        """Once the snapshot is safe, the caller stops as it would have without us."""
        asked, self.asked = self.asked, None
        if asked == signal.SIGINT:
            raise KeyboardInterrupt
        if asked:
            _exit(asked)
