"""What workers say to each other, over torch.distributed: NCCL between CUDA cards, and Gloo otherwise."""

import contextlib
import itertools
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from rewarm.engines.torch.workspace import TorchWorkspace
from rewarm.engines.workspace import Workspace
from rewarm.errors import TrainingError, warn
from rewarm.formats import native
from rewarm.model.model import ModelData
from rewarm.training.distributed.group import Group

# A dead worker shows at once, as a closed connection. This only bounds the wait for a leader that is testing.
_PATIENCE = timedelta(hours=6)
_MEETING_PATIENCE = timedelta(minutes=10)
_LOOPBACK = "127.0.0.1"
_MEETING_NUMBERS = itertools.count()


class WorkerLostError(TrainingError):
    pass


def _store(host: str, port: int, hosting: bool, **options: Any) -> Any:
    options["use_libuv"] = sys.platform != "win32"  # PyTorch is built without it there
    return dist.TCPStore(host, port, None, hosting, _MEETING_PATIENCE, wait_for_workers=False, **options)


@dataclass(frozen=True)
class Rendezvous:
    """The key-value store through which workers find each other. `address` is (host, port, key prefix)."""

    address: tuple[str, int, str]
    store: Any

    @classmethod
    def on_this_machine(cls) -> "Rendezvous":
        # The store would listen on every interface, so it is handed a socket that does not.
        listener = socket.create_server((_LOOPBACK, 0))
        port = listener.getsockname()[1]
        store = _store(_LOOPBACK, port, hosting=True, master_listen_fd=listener.detach())
        return cls((_LOOPBACK, port, "local"), dist.PrefixStore("local", store))

    @classmethod
    def hosted_by_torchrun(cls) -> "Rendezvous":
        prefix = f"rewarm-{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}-{next(_MEETING_NUMBERS)}"
        host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        hosting = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True" and os.environ["RANK"] == "0"
        store = _store(host, port, hosting)
        return cls((host, port, prefix), dist.PrefixStore(prefix, store))

    @classmethod
    def joined(cls, address: Sequence[Any], rank: int) -> "Rendezvous":
        host, port, prefix = address
        store = dist.PrefixStore(prefix, _store(host, port, hosting=False))
        store.set(f"ready {rank}", "")
        return cls((host, port, prefix), store)

    def wait_for(self, ranks: range, processes: Sequence[subprocess.Popen[bytes]]) -> None:
        while ranks and not self.store.check([f"ready {rank}" for rank in ranks]):
            if any(process.poll() is not None for process in processes):
                raise WorkerLostError("A worker could not start; its own message is above.")
            time.sleep(0.05)


class TorchGroup(Group):
    """It makes process groups of its own, and leaves the default one to the user's program."""

    def __init__(
        self, rank: int, size: int, local_size: int, nccl: bool, rendezvous: Sequence[Any], device: str, store: Any
    ) -> None:
        self.rank, self.size, self.local_size = rank, size, local_size
        self.statistics: dict[str, np.ndarray] = {}
        with self.losses_explained():
            options = dist.ProcessGroupGloo._Options()  # type: ignore[attr-defined]
            local = rendezvous[0] in (_LOOPBACK, "localhost")
            if local:
                options._devices, options._timeout = (
                    [dist.ProcessGroupGloo.create_device(hostname=_LOOPBACK)],
                    _PATIENCE,
                )
            self.gloo: Any = dist.ProcessGroupGloo(
                dist.PrefixStore("gloo", store), rank, size, options if local else _PATIENCE
            )
            self.nccl: Any = None
            off_cuda, lacking = self.agree(not nccl, not dist.is_nccl_available())
            if lacking and not off_cuda and self.is_rank_zero:
                warn("This PyTorch has no NCCL, so the cards exchange gradients through the host, which is slower.")
            if not (off_cuda or lacking):
                torch.cuda.set_device(device)
                self.nccl = dist.ProcessGroupNCCL(
                    dist.PrefixStore("nccl", store), rank, size, dist.ProcessGroupNCCL.Options()
                )

    @contextlib.contextmanager
    def losses_explained(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise WorkerLostError("A worker has died, so the others stop. Resume from the run's folder.") from error

    def all_reduce_sum(self, array: np.ndarray) -> np.ndarray:
        with self.losses_explained():
            self.gloo.allreduce([torch.from_numpy(array)]).wait()
        return array

    def agree(self, *wishes: bool) -> tuple[bool, ...]:
        return tuple((self.all_reduce_sum(np.array(wishes, np.int32)) > 0).tolist())

    def leaders_state(self, model: ModelData) -> ModelData:
        content = bytearray(native.serialise(model) if self.is_rank_zero else b"")
        length = int(self.all_reduce_sum(np.array([len(content)]))[0])
        tensor = torch.frombuffer(content or bytearray(length), dtype=torch.uint8)
        with self.losses_explained():
            self.gloo.broadcast(tensor, 0).wait()
        if self.is_rank_zero:
            return model
        leader = native.parse(tensor.numpy().tobytes(), "the leader's model")
        return replace(model, weights=leader.weights, slots=leader.slots, progress=leader.progress)

    def remember(self, workspace: Workspace[Any], statistics: list[str]) -> None:
        self.statistics = workspace.read(statistics)

    def combine(self, workspace: Workspace[Any], gradients: list[str], kept: Mapping[str, float]) -> None:
        if self.nccl and isinstance(workspace, TorchWorkspace):
            # Asked first over Gloo, which notices a dead worker; NCCL would wait for it.
            self.agree(False)
            flat = torch.cat([workspace.state[name].reshape(-1) for name in gradients])
            self.nccl.allreduce([flat]).wait()
            for name, piece in zip(
                gradients, flat.split([workspace.state[name].numel() for name in gradients]), strict=True
            ):
                workspace.state[name] = piece.view_as(workspace.state[name])
            gradients = []
        arrays = workspace.read([*gradients, *kept])
        # A worker turned s into k * s + c. Had they run in turn, each later one would have shrunk c by k too.
        for key, share in kept.items():
            arrays[key] = (arrays[key] - share * self.statistics[key]) * share ** (self.size - 1 - self.rank)
        if not arrays:
            return
        flat_array = self.all_reduce_sum(np.concatenate([array.reshape(-1) for array in arrays.values()]))
        pieces = np.split(flat_array, np.cumsum([array.size for array in arrays.values()])[:-1])
        arrays = {name: piece.reshape(arrays[name].shape) for name, piece in zip(arrays, pieces, strict=True)}
        self.statistics = {key: arrays[key] + share**self.size * self.statistics[key] for key, share in kept.items()}
        workspace.write(arrays | self.statistics)

    def close(self) -> None:
        # Dropping the groups closes their connections, which is how the others learn of a failure here.
        self.gloo = self.nccl = None
