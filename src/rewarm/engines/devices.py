"""What this machine can run on, and why something is missing."""

import ctypes
import importlib.util
import os
import platform
import re
import sys
from pathlib import Path

import psutil

from rewarm.engines.device import Device
from rewarm.host import cores, processor_name


def all_devices() -> list[Device]:
    opencl = opencl_devices()
    engines = ("torch", "onnxruntime", *["opencl"] * any(each.kind == "cpu" and not each.problem for each in opencl))
    return [*torch_gpus(), *opencl, cpu_device(engines)]


def cpu_device(engines: tuple[str, ...] = ("torch", "onnxruntime")) -> Device:
    return Device("cpu", "cpu", f"{processor_name()}, {cores()} cores", psutil.virtual_memory().total, engines)


def opencl_devices() -> list[Device]:
    from rewarm.engines.opencl.devices import list_devices

    return list_devices()


def why_no_opencl() -> list[str]:
    from rewarm.engines.opencl.devices import explain_missing

    return explain_missing()


def torch_gpus() -> list[Device]:
    """Importing torch takes over a second, so it happens only where a GPU is plausible."""
    build = _torch_build()
    if not (_is_apple_silicon() or build == "hip" or (build == "cuda" and _has_nvidia_driver())):
        return []
    import torch

    if torch.backends.mps.is_available():
        return [Device("mps", "gpu", f"Apple {processor_name()}", torch.mps.recommended_max_memory(), ("torch",))]
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count() if torch.cuda.is_available() else 0))
    return [Device(f"cuda:{at}", "gpu", card.name, card.total_memory, ("torch",)) for at, card in enumerate(cards)]


def why_no_cuda() -> str:
    if _torch_build() == "cpu":
        if _has_nvidia_driver():
            return "there is an NVIDIA driver, but this PyTorch is a CPU-only build; install a CUDA build of torch"
        return "no NVIDIA driver was found, and this PyTorch is a CPU-only build"
    if not _has_nvidia_driver():
        return "no NVIDIA driver was found"
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return f"PyTorch sees no card with CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']!r}"
    return "PyTorch sees no card; the NVIDIA driver may be too old for this build of torch"


def why_no_mps() -> str:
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
