"""From a traced step to an executable: launches, their sources, and a place for every array."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rewarm import limits
from rewarm.compiler.codegen.calls import convolution_problem, launches_of, problem_of
from rewarm.compiler.codegen.cpu_nests import CpuNest, launch_alone, launch_together
from rewarm.compiler.codegen.generated import pointers_of
from rewarm.compiler.codegen.gpu_nests import launch_on_gpu
from rewarm.compiler.dtypes import FLOAT32, DotProduct, size_of
from rewarm.compiler.dump import write_stages
from rewarm.compiler.executable import MAX_BUFFERS, BufferRef, Executable, Kernel, KernelLaunch, Upload
from rewarm.compiler.ir.arrays import Array, View
from rewarm.compiler.ir.nodes import Geometry, MatMul, Trace
from rewarm.compiler.ir.steps import LoopNest, RoutineCall
from rewarm.compiler.kernels import dots, routines
from rewarm.compiler.kernels.contract import Launch
from rewarm.compiler.passes import memory
from rewarm.compiler.passes.convolutions import restated
from rewarm.compiler.passes.narrowing import Routine, narrowed
from rewarm.compiler.passes.schedule import StepOrder, schedule
from rewarm.compiler.passes.storage import FusionOptions
from rewarm.compiler.target import Target
from rewarm.errors import OutOfMemoryError

_PARCEL_BYTES = 2**15
_MAX_WORK_TOGETHER = 400_000


def fitted(trace: Trace, target: Target) -> Trace:
    """Return the trace with the element types and the convolutions that suit the target."""

    def choose(routine: Routine, integers: bool, fixed_weights: bool) -> DotProduct:
        kind, problem = problem_of(routine, fixed_weights)
        if integers:
            return dots.for_integers(kind, problem, target)
        # Batched matmuls are how losses pick boxes and labels, which bfloat16 would spoil.
        is_batched = isinstance(routine, MatMul) and len(routine.shape) == 3
        return dots.for_mixed(kind, problem, target) if target.mixed and not is_batched else FLOAT32

    def gains_winograd(routine: Routine, against: float) -> bool:
        return routines.uses_winograd(*problem_of(routine, trace.predicts), target, against)

    trace = narrowed(trace, choose)
    return restated(trace, gains_winograd) if target.family == "cpu" else trace


def scheduled(trace: Trace, target: Target) -> StepOrder:
    def can_pool(geometry: Geometry) -> bool:
        return routines.can_pool(convolution_problem(geometry, trace.predicts), target)

    return schedule(trace, FusionOptions(trace.predicts, target.fused, target.family == "gpu", can_pool))


def compile(trace: Trace, target: Target, dump: Path | None = None) -> Executable:
    """With `dump`, each stage is written into that folder as text."""
    trace = fitted(trace, target)
    work = scheduled(trace, target)
    executable = _executable(work, trace, target)
    if dump:
        write_stages(dump, trace, work, executable)
    return executable


def _executable(work: StepOrder, trace: Trace, target: Target) -> Executable:
    slab_limit = target.slab_limit
    units = [
        each
        for step in work.steps
        for each in (launches_of(step, target) if isinstance(step, RoutineCall) else [step])
        if isinstance(each, Launch | LoopNest)
    ]
    once = _hoistable(units, work) if trace.predicts else set()
    prologue, main = (
        list(_launches([each for at, each in enumerate(units) if (at in once) == hoisted], target))
        for hoisted in (True, False)
    )
    lifetimes = _lifetimes(prologue, main, work)
    _require_fit(lifetimes, [*prologue, *main], slab_limit)
    parcels = _parcels(work.feeds, lifetimes, slab_limit)
    placement = memory.place(list(lifetimes.values()), slab_limit)
    places = _Places(
        {
            array: BufferRef("scratch", *slot, array.dtype)
            for array, slot in zip(lifetimes, placement.slots, strict=True)
        }
    )
    for parcel, offsets in parcels.items():
        for name, offset in offsets.items():
            places.known[work.feeds[name]] = places.of(parcel, offset)._replace(dtype=work.feeds[name].dtype)
    kernels: dict[str, Kernel] = {}

    def planned(each: Launch[View]) -> KernelLaunch:
        digest = hashlib.sha256(each.source.encode()).hexdigest()[:24]
        kernels[digest] = Kernel(each.source, len(each.arrays), len(each.numbers))
        arguments = [places.of(view.array, view.offset) for view in each.arrays]
        phase: Any = each.phase or "forward"
        shown = each.label, each.layers, phase
        return KernelLaunch(digest, arguments, each.numbers, each.grid, each.group, *shown, each.work, each.problem)

    return Executable(
        kernels,
        [planned(each) for each in prologue],
        [planned(each) for each in main],
        [
            Upload(places.of(parcel), parcel.bytes, offsets, lifetimes[parcel].last + 1 - len(prologue))
            for parcel, offsets in parcels.items()
        ],
        {name: (places.of(array.home), trace.outputs[name].shape) for name, array in work.outputs.items()},
        work.changed,
        placement.slabs,
        memory.largest_live_set(list(lifetimes.values())),
        bytes(places.constants),
    )


class _Places:
    def __init__(self, scratch: dict[Array, BufferRef]) -> None:
        self.known = scratch
        self.constants = bytearray()

    def of(self, array: Array, elements: int = 0) -> BufferRef:
        if array not in self.known and array.content is not None:
            self.known[array] = BufferRef("constants", 0, len(self.constants), array.dtype)
            self.constants += array.content.tobytes().ljust(memory.aligned(array.bytes), b"\0")
        place = self.known.get(array) or BufferRef("state", array.name, 0, array.dtype)
        return place._replace(offset=place.offset + size_of(array.dtype) * elements)


def _touched(unit: Launch[View] | LoopNest) -> tuple[set[Array], set[Array]]:
    """Return all the arrays that a unit uses, and those that it writes."""
    if isinstance(unit, LoopNest):
        return set(pointers_of([unit])), {array.home for array in unit.writes}
    return {view.array for view in unit.arrays}, {view.array for view in unit.writes}


def _hoistable(units: Sequence[Launch[View] | LoopNest], work: StepOrder) -> set[int]:
    """Return which units give the same result on every run, as long as the state stays the same."""
    touched = [_touched(unit) for unit in units]
    varying = {array for used, _ in touched for array in used if array.kind == "state" and array.name in work.changed}
    varying.update(work.feeds.values())
    once, settled = set(range(len(units))), False
    while not settled:
        settled = True
        for at in sorted(once):
            if touched[at][0] & varying:
                once.remove(at)
                varying |= touched[at][1]
                settled = False
    return once


def _launches(units: Sequence[Launch[View] | LoopNest], target: Target) -> Iterator[Launch[View]]:
    small: list[CpuNest] = []
    for unit in units:
        nest = CpuNest(unit) if isinstance(unit, LoopNest) and target.family == "cpu" else None
        if small and not (nest and _can_join(small, nest, target.fused)):
            yield launch_together(small)
            small = []
        if nest and nest.is_small:
            small.append(nest)
        elif nest:
            yield launch_alone(nest)
        else:
            yield launch_on_gpu(unit, target) if isinstance(unit, LoopNest) else unit
    if small:
        yield launch_together(small)


def _can_join(small: Sequence[CpuNest], nest: CpuNest, fused: bool) -> bool:
    first, together = small[0].nest, [*small, nest]
    return (
        nest.is_small
        and nest.nest.phase == first.phase
        and (fused or nest.nest.layers == first.layers)
        and sum(each.work for each in together) <= _MAX_WORK_TOGETHER
        and len(pointers_of(each.nest for each in together)) <= MAX_BUFFERS
    )


def _lifetimes(
    prologue: Sequence[Launch[View]], main: Sequence[Launch[View]], work: StepOrder
) -> dict[Array, memory.Lifetime]:
    """Feeds arrive after the prologue. What the prologue leaves for the runs, and the outputs, stay to the end."""
    start, end = len(prologue), len(prologue) + len(main)
    spans = dict.fromkeys(work.feeds.values(), (start, start))
    for at, launch in enumerate([*prologue, *main]):
        for array in (view.array for view in launch.arrays):
            if array.kind in ("scratch", "feed"):
                first = spans.get(array, (at, at))[0]
                spans[array] = (first, end if first < start <= at else at)
    for array in work.outputs.values():
        spans[array.home] = (spans[array.home][0], end)
    return {array: memory.Lifetime(max(array.bytes, 1), *span) for array, span in spans.items()}


def _parcels(
    feeds: Mapping[str, Array], lifetimes: dict[Array, memory.Lifetime], limit: int
) -> dict[Array, dict[str, int]]:
    """Let small feeds travel in one copy: their `lifetimes` become that of one array, which holds each at an offset."""
    small, size = dict[str, int](), 0
    for name, array in sorted(feeds.items(), key=lambda item: item[1].bytes):
        if size + memory.aligned(array.bytes) <= min(_PARCEL_BYTES, limit):
            small[name] = size
            size += memory.aligned(array.bytes)
    parcels = {array: {name: 0} for name, array in feeds.items() if name not in small}
    if small:
        parcel, lives = Array(size, "uint8"), [lifetimes.pop(feeds[name]) for name in small]
        lifetimes[parcel] = memory.Lifetime(size, lives[0].first, max(life.last for life in lives))
        parcels[parcel] = small
    return parcels


def _require_fit(lifetimes: Mapping[Array, memory.Lifetime], launches: Sequence[Launch[View]], slab_limit: int) -> None:
    for launch in launches:
        for array in (view.array for view in launch.arrays):
            too_large = array in lifetimes and memory.aligned(array.bytes) > slab_limit
            if too_large or array.size > limits.TENSOR_ELEMENTS:
                where = f"Layer {launch.layers[0]!r}" if launch.layers else "The step"
                most = min(slab_limit, limits.TENSOR_ELEMENTS * size_of(array.dtype))
                raise OutOfMemoryError(
                    f"{where} needs one array of {array.bytes:,} bytes, and this device holds at most "
                    f"{most:,} in one. Use a smaller batch or input, or set a memory limit."
                )
