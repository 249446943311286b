"""What `rewarm detect` and `rewarm darknet` share: from a stream of results to sinks."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rewarm.api.net import Net
from rewarm.cli.output import say
from rewarm.errors import DataError, RewarmError
from rewarm.report.displays import Display, open_display
from rewarm.tasks import video
from rewarm.tasks.detection_inputs import Input
from rewarm.tasks.detection_results import DetectionResult

Sink = Callable[[DetectionResult], None]


class Search:
    """An input that cannot be read is reported, and the others go on. `options` are those of `Net.stream`."""

    def __init__(self, net: Net, inputs: Iterable[Input | str], **options: Any) -> None:
        self.net, self.unreadable = net, 0
        listed = inputs if isinstance(inputs, list) else ()
        self.live = any(isinstance(each, Input) and video.is_live(each.source) for each in listed)
        self.stream = net.stream(inputs, on_error=self.report, **options)

    def report(self, error: RewarmError) -> None:
        say(f"error: {error}")
        self.unreadable += 1

    def run(self, sinks: Sequence[Sink], stops: Callable[[], bool] = lambda: False) -> None:
        total, pace = self.stream.length, self.stream.pace
        say(f"Running on {self.net.placement}")
        with contextlib.closing(open_display(sys.stderr) if total > 1 else Display(sys.stderr)) as display, self.stream:
            try:
                for result in self.stream:
                    for sink in sinks:
                        sink(result)
                    if stops():
                        break
                    if total and pace.frames != total:
                        display.progress("Frame", pace.frames, max(total, pace.frames + 1), pace.speed())
            except KeyboardInterrupt:
                # A camera has no other end, and the files so far must be finished properly.
                if not self.live:
                    raise
        if pace.frames:
            say(pace)

    def require_all_read(self) -> None:
        if self.unreadable:
            raise DataError(f"{self.unreadable} input(s) could not be read in full, as listed above. The rest is done.")
