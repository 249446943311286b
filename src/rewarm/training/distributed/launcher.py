"""Start a worker for each device, on this machine or under torchrun."""

import contextlib
import io
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rewarm.data.loader import dense
from rewarm.engines.choice import EngineChoice, Preference, choose
from rewarm.errors import DeviceError
from rewarm.formats import native
from rewarm.host import cores
from rewarm.model.model import ModelData
from rewarm.training.distributed.group import Group
from rewarm.training.options import RunOptions

_EXIT_SECONDS = 10


class Launcher:
    """This process runs the first of `devices`, and starts a worker for each of the others.

    Under torchrun there are several such processes. If it starts more than one on a machine, they take
    the listed devices in turn instead, or with "auto", "cuda" or "opencl" the GPUs of that kind.
    """

    def __init__(self, device: str) -> None:
        self.devices = [each.strip() for each in str(device).split(",")]
        launched = "TORCHELASTIC_RUN_ID" in os.environ
        self.processes, self.process, self.local_processes, self.local_rank = (
            int(os.environ[name]) if launched else default
            for name, default in (("WORLD_SIZE", 1), ("RANK", 0), ("LOCAL_WORLD_SIZE", 1), ("LOCAL_RANK", 0))
        )
        self.size = self.processes * (1 if self.local_processes > 1 else len(self.devices))
        self.is_rank_zero = self.process == 0

    def choices(self, engine: str | None, preference: Preference) -> list[EngineChoice]:
        """Return where this process and its own workers run."""
        names = self.devices
        if self.local_processes > 1:
            first = choose(names[0], engine, preference, training=True)
            if first.device.kind == "gpu" and len(names) == 1 and ":" not in names[0]:
                names = [each.name for each in first.engine.gpus() if not first.engine.problem(each)]
            names = [names[at % len(names)] for at in range(self.local_processes)]
        choices = [choose(name, engine, preference, training=True) for name in names]
        cards = [choice.device.name for choice in choices if choice.device.name.startswith("cuda")]
        if shared := next((card for card in cards if cards.count(card) > 1), None):
            raise DeviceError(
                f"Two of this machine's {len(names)} workers would share {shared}. "
                "List each card once, and start at most one process for each."
            )
        return choices if self.local_processes == 1 else [choices[self.local_rank]]

    def assemble(
        self, model: ModelData, options: RunOptions, choices: Sequence[EngineChoice], stack: contextlib.ExitStack
    ) -> tuple[Group, ModelData]:
        """Return the group, and the leader's weights and progress under this process's own recipe."""
        if self.size == 1:
            return Group(), model
        from rewarm.training.distributed.collectives import Rendezvous, TorchGroup

        on_cuda = [choice.device.name.startswith("cuda") for choice in choices]
        first = self.process * len(choices)
        rendezvous = Rendezvous.hosted_by_torchrun() if self.processes > 1 else Rendezvous.on_this_machine()
        common = {
            "rendezvous": rendezvous.address,
            "size": self.size,
            "local_size": len(choices) * self.local_processes,
            "nccl": all(on_cuda),
        }
        settings = {name: getattr(options, name) for name in ("precision", "steps", "memory_limit")}
        workers = []
        for number, choice in enumerate(choices[1:], 1):
            where = {"device": choice.placement.device, "engine": choice.placement.engine}
            orders = {"group": common | {"rank": first + number}, "options": settings | where}
            workers.append(stack.enter_context(_worker(orders, model, options, len(choices))))
        rendezvous.wait_for(range(first + 1, first + len(choices)), workers)
        group = TorchGroup(rank=first, device=choices[0].device.name, store=rendezvous.store, **common)  # type: ignore[arg-type]
        stack.callback(group.close)
        return group, group.leaders_state(model)


@contextlib.contextmanager
def _worker(
    orders: dict[str, Any], model: ModelData, options: RunOptions, local_size: int
) -> Iterator[subprocess.Popen[bytes]]:
    arrays = io.BytesIO()
    np.savez(arrays, **{name: dense(array) for name, array in (options.arrays or {}).items()})  # type: ignore[arg-type]
    environment = {"OMP_NUM_THREADS": str(max(cores() // local_size, 1)), **os.environ, "POCL_AFFINITY": "0"}
    # A module of our own rather than multiprocessing, which would run the user's script again.
    # -P keeps it from importing files of the working folder.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "rewarm.training.distributed.worker"], stdin=subprocess.PIPE, env=environment
    ) as process:
        assert process.stdin
        try:
            with contextlib.suppress(BrokenPipeError):
                for content in (json.dumps(orders).encode(), native.serialise(model), arrays.getvalue()):
                    process.stdin.writelines((len(content).to_bytes(8, "little"), content))
                process.stdin.flush()
            del model, arrays, content
            yield process
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_SECONDS)
        finally:
            process.kill()
