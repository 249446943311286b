"""Run a job's PyTorch step on tensors that hold nodes instead of numbers.

This is the only file that uses PyTorch's unstable interfaces. Shapes come from the lowerings, so neither
meta kernels nor the compiler stack are ever imported.
"""

import bisect
import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from rewarm.compiler.dtypes import ELEMENTS, DType, is_float
from rewarm.compiler.ir.arithmetic import cast
from rewarm.compiler.ir.movement import constant, full
from rewarm.compiler.ir.nodes import Node, Source, Trace, UnsupportedError, in_order
from rewarm.compiler.lowering.table import Mutation, lowering_of
from rewarm.compute.execute import Observer
from rewarm.compute.steps import Step, step_of
from rewarm.errors import DeviceError
from rewarm.model.job import Job, Spec

_HOST = torch.device("cpu")
_DTYPES = {getattr(torch, name): name for name in ELEMENTS}
_PLACEMENT = ("device", "layout", "memory_format", "pin_memory")

# Hears of each op: its name, whether its result shares its first argument's memory, its tensors, its results.
Watch = Callable[[str, bool, Sequence[Tensor], Sequence[Tensor]], None]


class _Traced(Tensor):
    node: Node

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, node: Node) -> "_Traced":
        tensor = Tensor._make_wrapper_subclass(cls, node.shape, dtype=getattr(torch, node.dtype), device=_HOST)
        tensor.node = node
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        raise UnsupportedError(f"{op} outside the trace")


class _Places(Observer):
    """Knows the layer and phase of the op now running, in a backward pass by its autograd node's number."""

    def __init__(self) -> None:
        self.current = ("", "forward")
        self.first_numbers: list[int] = []
        self.layers: list[str] = []

    @contextlib.contextmanager
    def scope(self, layer: str, phase: str) -> Iterator[None]:
        outer = self.current
        self._enter(layer, phase)
        yield
        self._enter(*outer)

    def _enter(self, layer: str, phase: str) -> None:
        self.current = (layer, phase)
        self.first_numbers.append(torch.autograd._get_sequence_nr())
        self.layers.append(layer)

    def now(self) -> tuple[str, str]:
        running = torch._C._current_autograd_node()
        if running is None:
            return self.current
        return self.layers[bisect.bisect_right(self.first_numbers, running._sequence_nr()) - 1], "backward"


class _Tracer(TorchDispatchMode):
    def __init__(self, watch: Watch | None) -> None:
        super().__init__()
        self.watch = watch
        self.places = _Places()
        self.serials = itertools.count()
        self.constants: dict[int, tuple[Tensor, Node]] = {}
        self.decomposing: set[Any] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping Dynamo would import it, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            result = self._dispatch(op, args, kwargs or {})
        except UnsupportedError as error:
            layer, phase = self.places.now()
            raise DeviceError(
                f"{f'Layer {layer!r}' if layer else 'The step'} cannot be compiled: its {phase} pass "
                f"needs {error}. Use the torch engine for this model."
            ) from None
        if self.watch and not self.decomposing:
            name = op.overloadpacket.__name__
            shares = op.is_view or name == "_unsafe_view" or _is_in_place(name)
            self.watch(name, shares, _tensors_in([args, *(kwargs or {}).values()]), _tensors_in(result))
        return result

    def _dispatch(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        name, overload = op.overloadpacket.__name__, op._overloadname
        in_place = _is_in_place(name)
        lowering = lowering_of(name[:-1] if in_place else name, overload)
        if lowering is None:
            return self._decomposed(op, args, kwargs)
        options = {key: self.lowered(value) for key, value in kwargs.items() if key not in _PLACEMENT}
        result = lowering(*map(self.lowered, args), **options)
        if in_place:
            return self._assign(op, args[0], result)
        if isinstance(result, Mutation):
            for position, node in result.changed.items():
                self._assign(op, args[position], node)
            result = result.result
        return self.raised(result)

    def _assign(self, op: Any, target: Tensor, result: Node) -> Tensor:
        if not isinstance(target, _Traced) or result.shape != target.shape or _is_part(target):
            raise UnsupportedError(f"{op}, which changes a part of a tensor in place")
        target.node = self.stamped(cast(result, target.node.dtype))
        return target

    def _decomposed(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Let PyTorch spell out an op that has no lowering."""
        result = NotImplemented
        if op not in self.decomposing and op.namespace == "aten":
            self.decomposing.add(op)
            with self:
                result = decomposition_table.get(op, op.decompose)(*args, **kwargs)
            self.decomposing.remove(op)
        if result is NotImplemented:
            raise UnsupportedError(str(next(iter(self.decomposing), op)))
        return result

    def lowered(self, value: Any) -> Any:
        if isinstance(value, _Traced):
            return value.node
        if isinstance(value, Tensor):
            if id(value) not in self.constants:
                self.constants[id(value)] = (value, self.stamped(_constant(value.detach())))
            return self.constants[id(value)][1]
        if isinstance(value, torch.dtype):
            return _dtype_name(value)
        return [self.lowered(item) for item in value] if isinstance(value, list | tuple) else value

    def raised(self, result: Any) -> Any:
        if isinstance(result, Node):
            return _Traced(self.stamped(result if result.size else full(result.shape, 0, result.dtype)))
        return type(result)(map(self.raised, result)) if isinstance(result, list | tuple) else result

    def stamped(self, result: Node) -> Node:
        layer, phase = self.places.now()
        for node in in_order([result], lambda node: node.serial < 0):
            node.layer, node.phase, node.serial = layer, phase, next(self.serials)
        return result

    def sources(self, kind: Any, specs: Mapping[str, Spec]) -> dict[str, Tensor]:
        return {
            name: self.raised(Source(tuple(spec.shape), spec.dtype, (), kind, name)) for name, spec in specs.items()
        }


def _is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")


def _tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def _is_part(tensor: _Traced) -> bool:
    return tensor._base is not None


def _dtype_name(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise UnsupportedError(f"elements of type {dtype}")
    return _DTYPES[dtype]


def _constant(tensor: Tensor) -> Node:
    if tensor.dtype == torch.float64 and not tensor.ndim:  # how PyTorch wraps a plain number
        return constant(tensor.numpy())
    dtype = _dtype_name(tensor.dtype)
    return cast(constant((tensor.float() if is_float(dtype) else tensor).numpy()), dtype)


def trace_step(step: Step, state: Mapping[str, Spec], feeds: Mapping[str, Spec], watch: Watch | None = None) -> Trace:
    tracer = _Tracer(watch)
    tensors, fed = tracer.sources("state", state), tracer.sources("feed", feeds)
    before = {name: tracer.lowered(tensor) for name, tensor in tensors.items()}
    with torch.inference_mode(False), tracer:
        outputs = step(tensors, fed, tracer.places)
    after = {name: tracer.lowered(tensor) for name, tensor in tensors.items()}
    return Trace(
        {name: tracer.stamped(cast(tracer.lowered(tensor), "float32")) for name, tensor in outputs.items()},
        {name: node for name, node in after.items() if node is not before[name]},
    )


def trace(job: Job) -> Trace:
    return replace(trace_step(step_of(job, _HOST), job.state(), job.feeds()), predicts=job.kind == "predict")
