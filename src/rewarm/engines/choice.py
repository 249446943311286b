"""Turn `device=` and `engine=` into a place to run. What was asked for is served or refused, never swapped."""

import re
from dataclasses import dataclass
from typing import Any

from rewarm import host
from rewarm.engines import devices
from rewarm.engines.device import Device, Placement
from rewarm.engines.self_check import known_problem
from rewarm.engines.workspace import Workspace
from rewarm.errors import DeviceError
from rewarm.model.job import Numerics

ENGINES = ("torch", "opencl", "onnxruntime")
PRECISIONS = {"default": Numerics(), "strict": Numerics(strict=True), "mixed": Numerics(mixed=True)}


@dataclass(frozen=True)
class Preference:
    """The engine that suits the work if it lands on the CPU, and the one to use if that is unavailable."""

    engine: str
    reason: str
    otherwise: str = "torch"


@dataclass(frozen=True)
class EngineChoice:
    """A placement, with the engine's own name for the device."""

    placement: Placement
    device: Device

    def open(self) -> Workspace[Any]:
        if self.placement.engine == "opencl":
            from rewarm.engines.opencl.workspace import OpenCLWorkspace

            return OpenCLWorkspace(self.device.name)
        if self.placement.engine == "onnxruntime":
            from rewarm.engines.onnxruntime.workspace import OnnxRuntimeWorkspace

            return OnnxRuntimeWorkspace()
        from rewarm.engines.torch.workspace import TorchWorkspace

        return TorchWorkspace(self.device.name)

    def free_memory(self) -> int:
        if self.device.name.startswith("cuda"):
            import torch

            return int(torch.cuda.mem_get_info(self.device.name)[0])
        # OpenCL has no portable way to ask a GPU what is free, so a tenth is left for others.
        return host.free_memory() if self.device.kind == "cpu" else self.device.memory * 9 // 10


def numerics_of(precision: str, choice: EngineChoice | None = None) -> Numerics:
    if precision not in PRECISIONS:
        raise DeviceError(f"There is no precision {precision!r}. Use {', '.join(PRECISIONS)}.")
    if precision == "mixed" and choice and not choice.device.name.startswith("cuda"):
        raise DeviceError(f"Mixed precision needs a CUDA device, and this is {choice.placement.device}. Leave it off.")
    return PRECISIONS[precision]


def choose(device: str, engine: str | None, preference: Preference, training: bool = False) -> EngineChoice:
    match = re.fullmatch(r"(auto|cpu|mps)|(cuda|opencl)(?::(\d+))?", str(device).strip().lower())
    if not match:
        hint = " Several devices can only train." if "," in str(device) else ""
        raise DeviceError(f"There is no device {device!r}. Use auto, cpu, cuda[:N], mps or opencl[:N].{hint}")
    if engine not in (None, *ENGINES):
        raise DeviceError(f"There is no engine {engine!r}. Use {', '.join(ENGINES)}, or leave it out.")
    if engine == "onnxruntime" and training:
        raise DeviceError("The onnxruntime engine only predicts. Use torch or opencl, or leave the engine out.")
    kind = match[1] or match[2]
    if kind == "auto":
        return _automatic(engine, preference)
    if kind == "cpu":
        return _on_cpu(engine, preference, "the device was asked for")
    found = _named(kind, match[3])
    if engine not in (None, *found.engines):
        raise DeviceError(f"The {engine} engine cannot run on {found.name}. Use {found.engines[0]}, or another device.")
    return _choice(found, "the device was asked for")


def _choice(device: Device, reason: str) -> EngineChoice:
    return EngineChoice(Placement(device.name, device.engines[0], device.description, reason), device)


def _named(kind: str, index: str | None) -> Device:
    listed = devices.opencl_devices() if kind == "opencl" else devices.torch_gpus()
    listed = [each for each in listed if each.name.startswith(kind)]
    if not listed:
        causes = {
            "cuda": devices.why_no_cuda,
            "mps": devices.why_no_mps,
            "opencl": lambda: " ".join(devices.why_no_opencl()),
        }
        raise DeviceError(f"There is no {kind} device: {causes[kind]().rstrip('.')}. See `rewarm devices`, or use cpu.")
    if int(index or 0) >= len(listed):
        raise DeviceError(f"There is no {kind}:{index}. This machine has {', '.join(each.name for each in listed)}.")
    found = listed[int(index or 0)]
    if problem := known_problem(found):
        raise DeviceError(f"{found.name} ({found.description}) cannot be used: {problem}. Choose another device.")
    return found


def _automatic(engine: str | None, preference: Preference) -> EngineChoice:
    passed_over: list[str] = []
    if engine in (None, "torch"):
        gpus = devices.torch_gpus()
        if choice := _first_sound(gpus, passed_over, "auto takes CUDA or MPS first"):
            return choice
        passed_over += [f"no CUDA ({devices.why_no_cuda()})"] * (not gpus)
    if engine in (None, "opencl"):
        gpus = [each for each in devices.opencl_devices() if each.kind == "gpu"]
        if choice := _first_sound(gpus, passed_over, "auto takes an OpenCL GPU next"):
            return choice
        passed_over += ["no OpenCL GPU"] * (not gpus)
    return _on_cpu(engine, preference, ", ".join(passed_over) or "this engine runs on the CPU alone")


def _first_sound(gpus: list[Device], passed_over: list[str], reason: str) -> EngineChoice | None:
    for gpu in gpus:
        if not (problem := known_problem(gpu)):
            return _choice(gpu, "; ".join([*passed_over, reason]))
        passed_over.append(f"not {gpu.name} ({problem})")
    return None


def opencl_cpu() -> tuple[Device | None, str]:
    """Return the OpenCL device that is the CPU itself, or why there is none."""
    problems = []
    for each in devices.opencl_devices():
        if each.kind == "cpu":
            if not (problem := known_problem(each)):
                return each, ""
            problems.append(f"{each.name}: {problem}")
    return None, " ".join(problems or devices.why_no_opencl()).rstrip(".") or "no OpenCL driver serves the CPU"


def _on_cpu(engine: str | None, preference: Preference, reason: str) -> EngineChoice:
    cpu = device = devices.cpu_device()
    chosen, why = (engine, "the engine was asked for") if engine else (preference.engine, preference.reason)
    if chosen == "opencl":
        found, problem = opencl_cpu()
        if found:
            device = found
        elif engine:
            raise DeviceError(f"The opencl engine cannot run on the CPU: {problem}. Or use the torch engine.")
        else:
            chosen, why = preference.otherwise, f"OpenCL would be faster, but {problem}"
    return EngineChoice(Placement("cpu", chosen, cpu.description, f"{reason}; {why}"), device)
