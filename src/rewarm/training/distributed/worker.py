"""A local worker's process. Its orders, the model and any arrays arrive on standard input."""

import contextlib
import io
import json
import os
import signal
import sys
import threading

import numpy as np

from rewarm.engines.choice import Preference, choose
from rewarm.errors import RewarmError
from rewarm.formats import native
from rewarm.training.distributed.collectives import Rendezvous, TorchGroup, WorkerLostError
from rewarm.training.options import RunOptions
from rewarm.training.run import run_as_worker
from rewarm.training.signals import HANGUP


def _receive() -> bytes:
    return sys.stdin.buffer.read(int.from_bytes(sys.stdin.buffer.read(8), "little"))


def _leave_with_parent() -> None:
    """The pipe closes when the parent dies, however it dies."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> int:
    for number in (signal.SIGINT, *HANGUP):  # the terminal sends them to the leader too, which decides
        signal.signal(number, signal.SIG_IGN)
    orders, snapshot, arrays = json.loads(_receive()), _receive(), _receive()
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    options = RunOptions(**orders["options"], arrays=dict(np.load(io.BytesIO(arrays))) or None)
    try:
        choice = choose(options.device, options.engine, Preference(False), training=True)
        rendezvous = Rendezvous.joined(orders["group"]["rendezvous"], orders["group"]["rank"])
        with contextlib.closing(
            TorchGroup(**orders["group"], device=choice.device.name, store=rendezvous.store)
        ) as group:
            run_as_worker(group.leaders_state(native.parse(snapshot, "the model")), options, choice, group)
    except (WorkerLostError, KeyboardInterrupt):
        return 1
    except RewarmError as error:
        print(f"worker {orders['group']['rank']} on {options.device}: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
