"""A session of ONNX Runtime over a translated job."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rewarm import host
from rewarm.engines.workspace import Arrays
from rewarm.errors import DeviceError, OutOfMemoryError
from rewarm.formats.onnx.encoding import encode
from rewarm.formats.onnx.tensors import Body
from rewarm.model.job import Job

_LENT_BYTES = 4096  # larger arrays are lent to the runtime instead of being serialised
_FATAL_ONLY = 4  # failures arrive as exceptions, and need not be logged too


@dataclass
class Session:
    """`body` keeps alive the arrays that `runtime` has borrowed."""

    body: Body
    runtime: Any

    def run(self, job: Job, feed: Arrays) -> dict[str, np.ndarray]:
        with _failures_explained():
            given = {tensor.name: feed[name] for tensor, name in zip(self.body.inputs, job.inputs, strict=True)}
            return dict(zip(job.outputs, self.runtime.run(None, given), strict=True))


def library() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # else it keeps a device id and uploads events
    import onnxruntime

    return onnxruntime


def session_options() -> Any:
    options = library().SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = _threads()
    # Threads spin between the nodes of a run, and sleep as soon as it ends.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Its integer kernels saturate on AVX2, and round where a quantized model does not. Floats do neither.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return options


def open_session(body: Body, options: Any) -> Session:
    onnxruntime = library()
    lent = {each: each.array for each in body.constants() if each.array is not None and each.array.nbytes > _LENT_BYTES}
    with _failures_explained():
        borrowed = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in lent.values()]
        if borrowed:
            options.add_external_initializers([each.name for each in lent], borrowed)
        model = b"".join(encode(body, "job", {}, {each: {"location": "memory"} for each in lent}))
        runtime = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    runtime.borrowed = borrowed
    return Session(body, runtime)


def _threads() -> int:
    """Keep to the cores that are ours. 0 leaves it to the runtime, which takes every core."""
    return host.threads() if host.threads() != os.cpu_count() or host.threads() <= 2 else 0


@contextlib.contextmanager
def _failures_explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if any(words in str(error) for words in ("Failed to allocate", "bad_alloc", "bad allocation")):
            raise OutOfMemoryError("The CPU is out of memory. Use a smaller batch, image or tile.") from error
        if not type(error).__module__.startswith("onnxruntime"):
            raise
        raise DeviceError(f"ONNX Runtime cannot run this model: {error} Use the native or torch engine.") from error
