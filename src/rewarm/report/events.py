"""The event stream of a run. The log, the progress bar, the monitor and the report are all views of it.

Kinds and their fields:

    start     name, family, device, engine, description, reason, folder, seed, workers, resumed
    note      text
    warning   text
    compile   done, total
    stage     index, count, name, step (where it starts), stop (where this call ends it), steps, batch, memory
    steps     stage, step (updates made), losses and rates (one for each step since the last such event),
              samples, seconds (by activity, since the last such event: data, copy, compute, test, snapshot),
              memory (resident bytes), outputs (the graph's small outputs, on steps that the recipe reports)
    test      stage, step, index (of the test), metrics, seconds, device, covered and available (samples)
    snapshot  stage, step, path, best
    end       status (finished, stopped or failed), step, seconds, message
"""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

VERSION = 1


@dataclass(frozen=True)
class Event:
    kind: str
    time: float
    fields: Mapping[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]


Listener = Callable[[Event], None]


class Stream:
    """Hands each event to every listener. A listener may emit events of its own."""

    def __init__(self, listeners: Iterable[Listener] = ()) -> None:
        self.listeners = list(listeners)

    def emit(self, kind: str, /, **fields: Any) -> None:
        event = Event(kind, time.time(), fields)
        for listener in self.listeners:
            listener(event)
