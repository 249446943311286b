"""The event stream as TensorBoard's logs."""

import secrets
import statistics
from pathlib import Path

from rewarm.errors import FormatError, RewarmError
from rewarm.report.events import Event

FOLDER = "tensorboard"


class TensorBoard:
    """Writes one point for each report of steps, since one for each step would slow a fast run down."""

    def __init__(self, run_folder: Path) -> None:
        try:
            from tensorboardX import SummaryWriter
        except ImportError as error:
            raise RewarmError(
                "TensorBoard's logs need tensorboardX. Run: pip install 'rewarm[tensorboard]', or leave them out."
            ) from error
        self.path = run_folder / FOLDER
        try:
            # The library names its file after the second, in which a run may stop and resume.
            self.writer = SummaryWriter(str(self.path), flush_secs=10, filename_suffix=f".{secrets.token_hex(4)}")
        except OSError as error:
            raise FormatError(f"Cannot write to {self.path}: {error.strerror}. Check its permissions.") from error
        self.prefixes: dict[int, str] = {}

    def __call__(self, event: Event) -> None:
        if event.kind == "stage":
            # Stages count their steps from 0, so each gets curves of its own.
            self.prefixes[event["index"]] = f"{event['index'] + 1}_{event['name']}/" if event["count"] > 1 else ""
        elif event.kind == "steps":
            steps = len(event["losses"])
            values = {f"seconds_per_step/{name}": spent / steps for name, spent in event["seconds"].items()}
            values |= {"train/rate": event["rates"][-1], "memory/MiB": event["memory"] / 2**20}
            self.add(event, values | {"train/loss": statistics.fmean(event["losses"])})
        elif event.kind == "test":
            self.add(event, {f"test{event['index'] or ''}/{name}": each for name, each in event["metrics"].items()})
        elif event.kind == "warning":
            self.writer.add_text("warnings", event["text"], walltime=event.time)

    def add(self, event: Event, values: dict[str, object]) -> None:
        for tag, value in values.items():
            if isinstance(value, int | float):
                self.writer.add_scalar(self.prefixes.get(event["stage"], "") + tag, value, event["step"], event.time)

    def close(self) -> None:
        self.writer.close()
