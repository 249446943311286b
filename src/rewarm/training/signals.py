"""Let Ctrl-C and SIGTERM finish the step and save."""

import signal
import threading
from typing import Any, Self


class StopRequest:
    """While entered, the first signal only sets `asked`. A second one acts as it would have."""

    def __init__(self) -> None:
        self.asked: int | None = None
        self.handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        self.asked = None
        if threading.current_thread() is threading.main_thread():
            self.handlers = {number: signal.signal(number, self.hear) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def hear(self, number: int, _frame: object) -> None:
        self.asked = number
        self.__exit__()

    def __exit__(self, *_: object) -> None:
        while self.handlers:
            number, handler = self.handlers.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def pass_on(self) -> None:
        """Once the snapshot is safe, the caller stops as it would have without us."""
        if self.asked == signal.SIGTERM:
            raise SystemExit(128 + signal.SIGTERM)
        if self.asked:
            raise KeyboardInterrupt
