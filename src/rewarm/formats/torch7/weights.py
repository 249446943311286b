"""Where a tree keeps its weights, and how they leave it and return."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from rewarm import limits
from rewarm.errors import FormatError
from rewarm.formats.torch7.objects import Storage, Tensor
from rewarm.formats.torch7.tree import Module
from rewarm.model import custom

WEIGHT_FIELDS = ("weight", "bias", "running_mean", "running_var", "running_std")
GRADIENT_FIELDS = ("gradWeight", "gradBias")
# What a forward or backward pass leaves behind. Torch sizes these anew in every pass.
BUFFER_FIELDS = (
    *("output", "gradInput", "finput", "fgradInput", "_input", "_gradOutput", "indices", "noise"),
    *("buffer", "buffer2", "centered", "normalized", "negative", "grad_tmp", "scale", "output_tensor"),
)
OVERLAP = 4  # the most by which distinct views may exceed their storages


@dataclass(frozen=True)
class StoredTensor:
    """One parameter. Early batch norms hold 1 / sqrt(variance + `epsilon`) for the variance."""

    key: str
    tensor: Tensor
    epsilon: float | None = None

    def read(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            if self.epsilon is None:
                return self.tensor.array.astype(np.float32, order="C")
            return (self.tensor.array.astype(np.float64) ** -2 - self.epsilon).astype(np.float32)

    def encoded(self, values: np.ndarray) -> np.ndarray:
        values = values.reshape(self.tensor.shape)
        values = values if self.epsilon is None else (values.astype(np.float64) + self.epsilon) ** -0.5
        return values.astype(self.tensor.array.dtype)


class Weights:
    """The parameters of a tree. Modules that view the same memory share the key of the first.

    With `batch_statistics` the batch norms' stored moments are kept, but never used.
    """

    def __init__(self, network: Module, batch_statistics: bool = False) -> None:
        self.network, self.batch_statistics = network, batch_statistics
        self.by_view: dict[Hashable, StoredTensor] = {}
        for module in network.walk():
            for field in _float_fields(module) if custom_type(module) else WEIGHT_FIELDS:
                if isinstance(module.get(field), Tensor) and module.has(field):
                    self.add(module, field)
        storages = {each.tensor.storage for each in self.all()}
        room = sum(storage.values.size for storage in storages if storage)
        asked = sum(each.tensor.size for each in self.all())
        limits.require_within(asked, OVERLAP * room, f"{network.file}: the number of weights viewed in its storages")

    def add(self, module: Module, field: str) -> None:
        tensor = module.tensor(field)
        if tensor.array.dtype.kind != "f":
            raise FormatError(f"{module.place}: its {field} holds whole numbers. Use a copy with float weights.")
        epsilon = module.number("eps", 1e-5) if field == "running_std" else None
        name = "running_var" if field == "running_std" and not module.has("running_var") else field
        self.by_view.setdefault(view_of(tensor), StoredTensor(f"{module.path}/{name}", tensor, epsilon))

    def of(self, module: Module, field: str) -> StoredTensor:
        return self.by_view[view_of(module.tensor(field))]

    def all(self) -> list[StoredTensor]:
        return list(self.by_view.values())

    def keep_only(self, keys: Collection[str]) -> None:
        """Leave alone the tensors that are named like weights, but that no layer uses."""
        self.by_view = {view: each for view, each in self.by_view.items() if each.key in keys}

    def hollow_out(self) -> None:
        """Drop weights, gradients and buffers, leaving a skeleton small enough for every snapshot to carry."""
        covered: dict[Storage | None, int] = {}
        for each in self.all():
            covered[each.tensor.storage] = covered.get(each.tensor.storage, 0) + each.tensor.size
        modules = list(self.network.walk())
        kept = {module.get(field) for module in modules for field in WEIGHT_FIELDS + GRADIENT_FIELDS}
        for module in modules:
            for field in BUFFER_FIELDS:
                if isinstance(buffer := module.get(field), Tensor) and buffer not in kept:
                    buffer.clear()
            for field in GRADIENT_FIELDS:
                gradient = module.get(field)
                if isinstance(gradient, Tensor) and gradient.storage and gradient.storage not in covered:
                    gradient.storage.empty_out()
        for storage, count in covered.items():
            # The rest of a storage that is only partly ours may be another network's.
            if storage and count >= storage.values.size:
                storage.empty_out()

    def fill(self, values: Mapping[str, np.ndarray]) -> None:
        for storage in {each.tensor.storage for each in self.all()}:
            if storage:
                storage.values, storage.hollow = np.array(storage.values), False
        for each in self.all():
            each.tensor.array[...] = each.encoded(values[each.key])
        for each in self.all():
            # Views that overlap without being equal were trained apart, so they can share no longer.
            wanted = each.encoded(values[each.key])
            if each.tensor.storage and not np.array_equal(each.tensor.array, wanted, equal_nan=True):
                apart = Tensor.covering(Storage(each.tensor.storage.name, wanted.flatten()), wanted.shape)
                each.tensor.strides, each.tensor.offset, each.tensor.storage = apart.strides, 0, apart.storage


def custom_type(module: Module) -> str:
    """Return the name under which the module's class is registered, with its package or without, if it is."""
    return next((name for name in (module.instance.name, module.kind) if name in custom.registered()), "")


def _float_fields(module: Module) -> list[str]:
    """A custom module may keep its weights under any names."""
    tensors = {str(name): each for name, each in module.instance.fields.items() if isinstance(each, Tensor)}
    return [name for name, each in tensors.items() if each.size and each.array.dtype.kind == "f"]


def view_of(tensor: Tensor) -> Hashable:
    """A matrix and a 4-D tensor over the same run of memory are the same weights."""
    assert tensor.storage is not None
    packed = Tensor.covering(tensor.storage, tensor.shape).strides
    steps = zip(tensor.shape, tensor.strides, packed, strict=True)
    contiguous = all(size == 1 or found == wanted for size, found, wanted in steps)
    return tensor.storage, tensor.offset, tensor.size if contiguous else (tensor.shape, tensor.strides)
