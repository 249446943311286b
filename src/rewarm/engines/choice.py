"""Turn `device=` and `engine=` into a place to run. What was asked for is served or refused, never swapped."""

import re
from dataclasses import dataclass, replace
from typing import Any

from rewarm.engines.device import Device, Placement
from rewarm.engines.engine import Engine, cpu_device
from rewarm.engines.native.engine import NativeEngine
from rewarm.engines.onnxruntime.engine import OnnxRuntimeEngine
from rewarm.engines.opencl.engine import OpenCLEngine
from rewarm.engines.torch.engine import TorchEngine
from rewarm.engines.workspace import Workspace
from rewarm.errors import DeviceError, warn
from rewarm.model.graph import Graph
from rewarm.model.job import DEFAULT_NUMERICS, Numerics
from rewarm.model.ops.quantization import is_quantized

NATIVE, TORCH, OPENCL, ONNXRUNTIME = NativeEngine(), TorchEngine(), OpenCLEngine(), OnnxRuntimeEngine()
ENGINES: dict[str, Engine] = {each.name: each for each in (NATIVE, TORCH, OPENCL, ONNXRUNTIME)}
PRECISIONS = {"default": Numerics(), "strict": Numerics(strict=True), "mixed": Numerics(mixed=True)}

_ASKED = "the device was asked for"


@dataclass(frozen=True)
class Preference:
    """Whether compiled kernels suit the work if it lands on the CPU, and why. `predicted` is all that it runs."""

    compiled: bool
    reason: str = ""
    predicted: Graph | None = None


@dataclass(frozen=True)
class EngineChoice:
    """A placement, with its engine and the engine's own name for the device."""

    placement: Placement
    engine: Engine
    device: Device

    def open(self) -> Workspace[Any]:
        return self.engine.open(self.device)

    def free_memory(self) -> int:
        return self.engine.free_memory(self.device)


def all_devices(check: bool = False) -> list[Device]:
    """Return the GPUs and OpenCL's devices, then the CPU with all that runs on it. `check` tests each afresh."""
    found = [(engine, each) for engine in ENGINES.values() for each in engine.devices()]
    if check:
        found = [(engine, replace(each, problem=engine.problem(each, fresh=True))) for engine, each in found]
    usable = dict.fromkeys(engine.name for engine, each in found if each.kind == "cpu" and not each.problem)
    problems = [f"{engine.name}: {each.problem}" for engine, each in found if each.name == "cpu" and each.problem]
    cpu = replace(cpu_device(*usable), problem="; ".join(problems))
    return [*(each for _, each in found if each.name != "cpu"), cpu]


def missing_devices() -> dict[str, str]:
    return {kind: why for engine in ENGINES.values() for kind, why in engine.missing().items()}


def numerics_of(precision: str, choice: EngineChoice | None = None) -> Numerics:
    if str(precision) not in PRECISIONS:
        raise DeviceError(f"There is no precision {precision!r}. Use {', '.join(PRECISIONS)}.")
    if precision == "mixed" and choice and not choice.engine.multiplies_bfloat16(choice.device):
        where = f"The {choice.engine.name} engine has no bfloat16 instructions on {choice.device.description}"
        warn(f"{where}, so mixed precision multiplies in float32 there.")
    return PRECISIONS[precision]


def advice_for(placement: Placement, numerics: Numerics, predicted: Graph | None = None) -> str:
    """Say which narrower types would be faster than float32. Only a graph that is `predicted` can be quantized."""
    if placement.engine != NATIVE.name or numerics != DEFAULT_NUMERICS or (predicted and is_quantized(predicted)):
        return ""
    ways = {"bfloat16": "--precision mixed", "int8": "`rewarm quantize`" if predicted else ""}
    faster = [f"{name} ({ways[name]})" for name in NATIVE.narrower_types() if ways[name]]
    return f"This CPU multiplies faster in {' and in '.join(faster)}." if faster else ""


def place_named(word: str) -> tuple[str, str | None]:
    """Read DEVICE, ENGINE or DEVICE/ENGINE. A bare "cpu" is PyTorch's, so that two words never mean one place."""
    device, _, engine = word.partition("/")
    if device in ENGINES and device != OPENCL.name:
        return "auto", device
    return device, engine or (TORCH.name if device == "cpu" else None)


def choose(device: str, engine: str | None, preference: Preference, training: bool = False) -> EngineChoice:
    match = re.fullmatch(r"(auto|cpu|mps)|(cuda|opencl)(?::(\d+))?", str(device).strip().lower())
    if not match:
        hint = " Several devices can only train." if "," in str(device) else ""
        raise DeviceError(f"There is no device {device!r}. Use auto, cpu, cuda[:N], mps or opencl[:N].{hint}")
    if engine not in (None, *ENGINES):
        raise DeviceError(f"There is no engine {engine!r}. Use {', '.join(ENGINES)}, or leave it out.")
    asked, kind = ENGINES[engine] if engine else None, match[1] or match[2]
    if asked and training and not asked.trains:
        trainers = ", ".join(name for name, each in ENGINES.items() if each.trains)
        raise DeviceError(f"The {engine} engine only predicts. Use {trainers}, or leave the engine out.")
    if kind == "auto":
        return _automatic(asked, preference)
    if kind == "cpu":
        return _on_cpu(asked, preference, _ASKED)
    owner = OPENCL if kind == OPENCL.name else TORCH
    found = _named(owner, kind, match[3])
    if asked not in (None, owner):
        raise DeviceError(f"The {engine} engine cannot run on {found.name}. Use {owner.name}, or another device.")
    return _on(owner, found, _ASKED)


def _on(engine: Engine, device: Device, reason: str) -> EngineChoice:
    return EngineChoice(Placement(device.name, engine.name, device.description, reason), engine, device)


def _named(engine: Engine, kind: str, index: str | None) -> Device:
    listed = [each for each in engine.devices() if each.name.startswith(kind)]
    if not listed:
        cause = engine.missing().get(kind, "no driver lists one").rstrip(".")
        raise DeviceError(f"There is no {kind} device: {cause}. See `rewarm devices`, or use cpu.")
    if int(index or 0) >= len(listed):
        raise DeviceError(f"There is no {kind}:{index}. This machine has {', '.join(each.name for each in listed)}.")
    found = listed[int(index or 0)]
    if problem := engine.problem(found):
        raise DeviceError(f"{found.name} ({found.description}) cannot be used: {problem}. Choose another device.")
    return found


def _automatic(asked: Engine | None, preference: Preference) -> EngineChoice:
    passed_over: list[str] = []
    for engine, reason in ((TORCH, "auto takes CUDA or MPS first"), (OPENCL, "auto takes an OpenCL GPU next")):
        if asked not in (None, engine):
            continue
        for gpu in engine.gpus():
            if not (problem := engine.problem(gpu)):
                return _on(engine, gpu, "; ".join([*passed_over, reason]))
            passed_over.append(f"not {gpu.name} ({problem})")
        if engine is TORCH and (hint := TORCH.unused_gpu()):
            passed_over.append(f"no CUDA ({hint})")
    return _on_cpu(asked, preference, ", ".join(passed_over) or ("" if asked else "no GPU was found"))


def _cpu_of(engine: Engine) -> tuple[Device | None, str]:
    """Return the engine's device that is the CPU itself, or why there is none."""
    problems = []
    for each in engine.cpus():
        if not (problem := engine.problem(each)):
            return each, ""
        problems.append(problem)
    return None, " ".join(problems or engine.missing().values()).rstrip(".") or "no driver serves the CPU"


def _on_cpu(asked: Engine | None, preference: Preference, reason: str) -> EngineChoice:
    engine, why = (asked, "the engine was asked for") if asked else (_suited(preference), preference.reason)
    device, problem = _cpu_of(engine)
    if device is None and (asked or not preference.compiled):
        raise DeviceError(f"The {engine.name} engine cannot run on the CPU: {problem}. Use another engine.")
    if device is None:
        why = f"the native engine would be faster, but {problem}"
        return _on_cpu(None, Preference(False, why, preference.predicted), reason)
    placement = Placement("cpu", engine.name, cpu_device().description, "; ".join(filter(None, (reason, why))))
    return EngineChoice(placement, engine, device)


def _suited(preference: Preference) -> Engine:
    if preference.compiled:
        return NATIVE
    return ONNXRUNTIME if preference.predicted and ONNXRUNTIME.supports(preference.predicted) else TORCH
