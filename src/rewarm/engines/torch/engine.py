"""PyTorch's devices, and why some are missing."""

import ctypes
import importlib.util
import os
import platform
import re
import sys
from pathlib import Path
from typing import Any

from rewarm.engines import self_test
from rewarm.engines.device import Device
from rewarm.engines.engine import Engine
from rewarm.engines.workspace import Workspace
from rewarm.host import processor_name


class TorchEngine(Engine):
    name = "torch"

    def gpus(self) -> list[Device]:
        """Importing torch takes over a second, so it happens only where a GPU is plausible."""
        build, engines = _torch_build(), (self.name,)
        if not (_is_apple_silicon() or build == "hip" or (build == "cuda" and _has_nvidia_driver())):
            return []
        import torch

        if torch.backends.mps.is_available():
            memory = torch.mps.recommended_max_memory()
            return [Device("mps", "gpu", f"Apple {processor_name()}", memory, engines, integrated=True)]
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        cards = map(torch.cuda.get_device_properties, range(count))
        built_for = torch.cuda.get_arch_list() if count and build == "cuda" else []
        return [
            Device(
                f"cuda:{at}",
                "gpu",
                card.name,
                card.total_memory,
                engines,
                _lacking(card, built_for),
                bool(card.is_integrated),
            )
            for at, card in enumerate(cards)
        ]

    def missing(self) -> dict[str, str]:
        kinds = {each.name.partition(":")[0] for each in self.gpus()}
        return {kind: why() for kind, why in (("cuda", _why_no_cuda), ("mps", _why_no_mps)) if kind not in kinds}

    def unused_gpu(self) -> str:
        """Say why PyTorch does not use an NVIDIA card that seems to be there."""
        return _why_no_cuda() if _has_nvidia_driver() and not self.gpus() else ""

    def problem(self, device: Device, fresh: bool = False) -> str:
        """A GPU is tested before its first use with each release of PyTorch."""
        if device.problem or (device.kind == "cpu" and not fresh):
            return device.problem
        import torch

        identity = f"{self.name} {torch.__version__} {device.name} {device.description}"
        if fresh or (known := self_test.recorded(identity)) is None:
            return self_test.verdict(identity, lambda: self.open(device))
        return known

    def open(self, device: Device) -> Workspace[Any]:
        from rewarm.engines.torch.workspace import TorchWorkspace

        return TorchWorkspace(device.name)

    def multiplies_bfloat16(self, device: Device) -> bool:
        from rewarm.engines.torch.workspace import multiplies_bfloat16

        return multiplies_bfloat16(device.name)

    def held_memory(self, device: Device) -> int:
        """On CUDA it is the most so far, since a step's tensors are freed by its end."""
        import torch

        if device.name.startswith("cuda"):
            return torch.cuda.max_memory_allocated(device.name)
        return torch.mps.driver_allocated_memory() if device.name == "mps" else super().held_memory(device)

    def free_memory(self, device: Device) -> int:
        if device.uses_host_memory:
            return super().free_memory(device)
        import torch

        # To the driver, the blocks that PyTorch keeps for reuse are taken.
        spare = torch.cuda.memory_reserved(device.name) - torch.cuda.memory_allocated(device.name)
        return int(torch.cuda.mem_get_info(device.name)[0]) + spare


def _lacking(card: Any, built_for: list[str]) -> str:
    """A binary (sm_70) runs on later cards of its generation, and PTX (compute_70) on all later ones."""
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(built_for)):
        if (int(major), int(minor)) <= (card.major, card.minor) and (kind == "compute" or int(major) == card.major):
            return ""
    if not built_for:
        return ""
    return (
        f"this PyTorch has no kernels for its compute capability of {card.major}.{card.minor}, only for "
        f"{', '.join(built_for)}; install a build of torch that has, or use the card through OpenCL"
    )


def _why_no_cuda() -> str:
    if _torch_build() == "cpu":
        if _has_nvidia_driver():
            return "there is an NVIDIA driver, but this PyTorch is a CPU-only build; install a CUDA build of torch"
        return "no NVIDIA driver was found, and this PyTorch is a CPU-only build"
    if not _has_nvidia_driver():
        return "no NVIDIA driver was found"
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return f"PyTorch sees no card with CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']!r}"
    return "PyTorch sees no card; the NVIDIA driver may be too old for this build of torch"


def _why_no_mps() -> str:
    return "this PyTorch or macOS is too old for MPS" if _is_apple_silicon() else "MPS needs a Mac with Apple silicon"


def _is_apple_silicon() -> bool:
    return sys.platform == "darwin" and platform.machine() == "arm64"


def _torch_build() -> str:
    spec = importlib.util.find_spec("torch")
    try:
        version = Path(spec.origin).with_name("version.py").read_text() if spec and spec.origin else ""
    except OSError:
        return "cuda"  # unknown, so let torch itself be asked
    match = re.search(r"^(cuda|hip)\b.*= *['\"]", version, re.MULTILINE)
    return match[1] if match else "cpu"


def _has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
