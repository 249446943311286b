"""Time a job's layers on the torch engine. A run is cut wherever the layer changes, so no moment is left out."""

import bisect
import contextlib
import itertools
import os
import time
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from rewarm.compute.attribution import claim_nodes
from rewarm.compute.execute import Observer
from rewarm.engines.workspace import Arrays, Timing
from rewarm.model.graph import Node
from rewarm.model.job import Job


class Observable(Protocol):
    """What timing needs of the torch engine's workspace."""

    device: torch.device

    def prepare(self, job: Job) -> Any: ...

    def run(self, program: Any, feed: Arrays, observer: Observer) -> None: ...

    def wait(self) -> None: ...


_OWN = "timing"  # the phase of the timer's own work
_MARKER = "rewarm cut"
_NO_SCOPE = contextlib.nullcontext()
_OPERATORS: weakref.WeakKeyDictionary[object, list[str]] = weakref.WeakKeyDictionary()


class _Cut(NamedTuple):
    """Where a piece begins. The host came here at `reached`, and went on at `left`."""

    layer: str
    phase: Any
    reached: float
    event: Any
    left: float


class _Cutter(Observer):
    def __init__(self, mark: Callable[[], Any]) -> None:
        self.mark = mark
        self.cuts: list[_Cut] = []
        self.current = ("", _OWN)

    def cut(self, layer: str, phase: str) -> None:
        if (layer, phase) != self.current:
            reached, self.current = time.perf_counter(), (layer, phase)
            self.cuts.append(_Cut(layer, phase, reached, self.mark(), time.perf_counter()))

    def scope(self, layer: str, phase: str) -> AbstractContextManager[object]:
        self.cut(layer, phase)
        return _NO_SCOPE

    def produced(self, node: Node, outputs: list[Tensor]) -> list[Tensor]:
        if torch.is_grad_enabled():
            self.cut("", _OWN)
            for made in claim_nodes(outputs):
                made.register_prehook(lambda _: self.cut(node.layer, "backward"))
            self.cut(node.layer, "forward")
        return outputs

    def follow(self, workspace: Observable, program: Any, feed: Arrays) -> list[_Cut]:
        self.cut("", "copy")
        workspace.run(program, feed, self)
        self.cut("", _OWN)
        workspace.wait()
        return self.cuts


def time_layers(workspace: Observable, job: Job, feed: Arrays) -> list[Timing]:
    program, device = workspace.prepare(job), workspace.device
    if program.step not in _OPERATORS:
        _OPERATORS[program.step] = _operators(workspace, program, feed)

    def record() -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(device))
        return event

    # MPS is waited for at every cut, which makes the host's clock the device's.
    cuts = _Cutter(record if device.type == "cuda" else workspace.wait).follow(workspace, program, feed)
    timings, start = [], 0.0
    for (begin, end), operator in zip(itertools.pairwise(cuts), _OPERATORS[program.step], strict=True):
        if begin.phase != _OWN:
            took, enqueued = _times(begin, end, device.type)
            kernel = "to device" if begin.phase == "copy" else operator
            timings.append(Timing((begin.layer,) if begin.layer else (), begin.phase, kernel, start, took, enqueued))
            start += took
    return timings


def _times(begin: _Cut, end: _Cut, device_type: str) -> tuple[float, float]:
    """Return the seconds of the device and of the host. The CPU does its work on the spot, and enqueues none."""
    host = end.reached - begin.left
    if device_type == "cuda":
        return begin.event.elapsed_time(end.event) * 1e-3, host
    return (host, 0.0) if device_type == "cpu" else (end.left - begin.left, host)


def _operators(workspace: Observable, program: Any, feed: Arrays) -> list[str]:
    """Name each piece after the operator that took longest in it, which tells the library that PyTorch chose.

    This is a run of its own, since PyTorch's profiler slows every operator down.
    """

    def mark() -> None:
        with torch.autograd.profiler.record_function(_MARKER):
            pass

    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it announces every start and stop on standard error
    with torch.autograd.profiler.profile() as profiler:
        cuts = _Cutter(mark).follow(workspace, program, feed)
    events = profiler.function_events or []
    starts = sorted(each.time_range.start for each in events if each.name == _MARKER)
    spent = [Counter[str]() for _ in cuts[1:]]
    for each in events:
        piece = bisect.bisect_right(starts, each.time_range.start) - 1
        if each.name.startswith("aten::") and 0 <= piece < len(spent):
            spent[piece][each.name.removeprefix("aten::")] += each.self_cpu_time_total
    return [each.most_common(1)[0][0] if each else "" for each in spent]
