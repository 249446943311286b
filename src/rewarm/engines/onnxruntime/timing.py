"""Time a job's layers with ONNX Runtime's profiler."""

import json
import re
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

from rewarm.engines.onnxruntime.session import library, open_session, session_options
from rewarm.engines.workspace import Arrays, Timing
from rewarm.formats.onnx.tensors import Body, Tensor
from rewarm.model.job import Job

_MICROSECOND = 1e-6
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def time_layers(body: Body, job: Job, feed: Arrays, fused: bool) -> list[Timing]:
    # The runtime names a fused kernel after one of its nodes or their outputs, so both carry the node's number.
    for number, step in enumerate(body.steps):
        step.name = f"<{number}>"
        for index, output in enumerate(step.outputs):
            output.name = f"<{number}>{index}"
    inner = {step.name for step in body.all_steps()[len(body.steps) :]}
    events = _last_run(body, job, feed, fused)
    events = [each for each in events if each["name"].removesuffix("_kernel_time") not in inner]
    numbers = [int(found[1]) if (found := re.search(r"<(\d+)>", each["name"])) else -1 for each in events]
    layers = _layers_by_kernel(body, set(numbers), fused)
    timings, began = [], 0.0
    # The kernels are laid end to end, since the gaps between them are the profiler's own work.
    for event, number in zip(events, numbers, strict=True):
        kernel, took = event["args"]["op_name"], event["dur"] * _MICROSECOND
        phase: Any = "copy" if kernel.startswith("Reorder") else "forward"
        timings.append(Timing(layers.get(number, ()), phase, kernel, began, took, 0.0))
        began += took
    return timings


def _last_run(body: Body, job: Job, feed: Arrays, fused: bool) -> list[dict[str, Any]]:
    """Return the kernels of a warm run."""
    options = session_options()
    if not fused:
        options.graph_optimization_level = library().GraphOptimizationLevel.ORT_DISABLE_ALL
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "profile"))
        session = open_session(body, options)
        # The first runs plan and allocate memory, and the next are still cold.
        for _ in range(5):
            session.run(job, feed)
        events = json.loads(Path(session.runtime.end_profiling()).read_bytes(), strict=False)
    start = max(each["ts"] for each in events if each["name"] == "model_run")
    return [each for each in events if each["name"].endswith("_kernel_time") and each["ts"] >= start]


def _layers_by_kernel(body: Body, named: Collection[int], fused: bool) -> dict[int, tuple[str, ...]]:
    """A node that no kernel is named after was fused: a product into what follows it, the rest into what precedes."""
    layers: dict[int, list[str]] = {number: [] for number in named}
    kernel_of: dict[Tensor | None, int] = {}
    waiting: dict[Tensor | None, list[str]] = {}
    for number, step in enumerate(body.steps):
        own = [layer for each in step.inputs for layer in waiting.pop(each, ())] + [step.layer]
        earlier = [kernel_of[each] for each in step.inputs if each in kernel_of]
        if number in named or (fused and earlier and len(own) == 1 and step.kind not in _PRODUCTS):
            kernel = number if number in named else max(earlier)
            layers[kernel] += own
            kernel_of |= dict.fromkeys(step.outputs, kernel)
        elif fused:
            waiting[step.outputs[0]] = own
    return {number: tuple(dict.fromkeys(filter(None, names))) for number, names in layers.items()}
