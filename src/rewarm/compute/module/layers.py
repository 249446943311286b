"""The layers that `torch.nn` lacks.

An exported file gets a copy of those that it uses. So they need nothing but torch, and keep to 88 columns.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Tapped(nn.Module):
    """Gives inner values on request, as in `net(x, outputs=["conv1", "pool1"])`."""

    def __init__(self, values: Mapping[str, Any], inputs: Mapping[str, str]) -> None:
        """Both lead from names in the original model to those here, if they differ."""
        super().__init__()
        self.values, self.inputs = values, inputs

    def __call__(self, *inputs: Any, outputs: Sequence[str] = (), **named: Any) -> Any:
        named = {self.inputs.get(name, name): x for name, x in named.items()}
        if not outputs:
            return super().__call__(*inputs, **named)
        names = [outputs] if isinstance(outputs, str) else outputs
        found: dict[str, Tensor] = {}
        hooks = []
        try:
            for name in names:
                hooks.append(self.tap(name, found))
            super().__call__(*inputs, **named)
        finally:
            for hook in hooks:
                hook.remove()
        return found[names[0]] if len(names) == 1 else {n: found[n] for n in names}

    def tap(self, name: str, found: dict[str, Tensor]) -> Any:
        place = self.values.get(name, name)
        layer, index = place if isinstance(place, tuple) else (place, None)

        def keep(module: nn.Module, inputs: Any, y: Any) -> None:
            found[name] = y if index is None else y[index]

        return self.get_submodule(layer).register_forward_hook(keep)


def fx_leaf(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Make torch.fx record one call of a layer whose steps depend on sizes."""

    def call(self: nn.Module, *inputs: Any) -> Any:
        if not any(isinstance(x, torch.fx.Proxy) for x in inputs):
            return forward(self, *inputs)
        tracer = next(x.tracer for x in inputs if isinstance(x, torch.fx.Proxy))
        path = tracer.path_of_module(self)  # type: ignore[attr-defined]
        return tracer.create_proxy("call_module", path, inputs, {})

    return call


def conv_bn(
    *sizes: Any,
    act: nn.Module | None = None,
    eps: float = 1e-5,
    momentum: float = 0.01,
    **options: Any,
) -> nn.Sequential:
    """nn.Conv2d(*sizes, **options), batch norm, and the activation if there is one."""
    conv = nn.Conv2d(*sizes, **options, bias=False)  # type: ignore[misc]
    norm = nn.BatchNorm2d(conv.out_channels, eps, momentum)
    return nn.Sequential(conv, norm, act) if act else nn.Sequential(conv, norm)


class FixedBatchNorm(nn.BatchNorm2d):
    """Uses the "stored" statistics, or the "batch"'s own, in train and eval mode."""

    def __init__(self, channels: int, statistics: str, **options: Any) -> None:
        super().__init__(channels, **options)
        self.statistics = statistics

    def forward(self, x: Tensor) -> Tensor:
        by_batch = self.statistics == "batch"
        mean, variance = self.running_mean, self.running_var
        if by_batch and not self.training:
            mean = variance = None
        settings = (by_batch, self.momentum or 0.0, self.eps, True)
        return torch.batch_norm(x, self.weight, self.bias, mean, variance, *settings)


class TransposedLinear(nn.Module):
    """A dense layer whose weight is (inputs, outputs)."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(inputs, outputs) * inputs**-0.5)
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.t(), self.bias)


class Scale(nn.Module):
    """x * weight + bias, each of `shape`, with `trailing` axes of x after them."""

    def __init__(
        self,
        *shape: int,
        trailing: int = 2,
        weight: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.view = (*shape, *[1] * trailing)
        self.weight = nn.Parameter(torch.ones(shape)) if weight else None
        self.bias = nn.Parameter(torch.zeros(shape)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        if self.weight is not None:
            x = x * self.weight.reshape(self.view)
        return x if self.bias is None else x + self.bias.reshape(self.view)


class Variable(nn.Module):
    """A stored array as a value."""

    def __init__(self, *shape: int, learned: bool = True) -> None:
        super().__init__()
        zeros = torch.zeros(shape)
        self.weight = nn.Parameter(zeros) if learned else nn.Buffer(zeros)

    def forward(self) -> Tensor:
        return self.weight


class Apply(nn.Module):
    """function(x, *arguments)."""

    def __init__(self, function: Callable[..., Tensor], *arguments: Any) -> None:
        super().__init__()
        self.function, self.arguments = function, arguments

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x, *self.arguments)

    def extra_repr(self) -> str:
        return ", ".join([self.function.__name__, *map(str, self.arguments)])


class Fold(nn.Module):
    """Combines its inputs two at a time, each multiplied by its factor, if given."""

    def __init__(self, function: Callable[..., Tensor], *factors: float) -> None:
        super().__init__()
        self.function, self.factors = function, factors

    def forward(self, *inputs: Tensor) -> Tensor:
        if self.factors:
            inputs = tuple(x * self.factors[at] for at, x in enumerate(inputs))
        y = inputs[0]
        for x in inputs[1:]:
            y = self.function(y, x)
        return y

    def extra_repr(self) -> str:
        return ", ".join([self.function.__name__, *map(str, self.factors)])


class Affine(nn.Module):
    """(scale * x + shift) ** power."""

    def __init__(self, scale: float = 1, shift: float = 0, power: float = 1) -> None:
        super().__init__()
        self.slope, self.offset, self.power = scale, shift, power

    def forward(self, x: Tensor) -> Tensor:
        x = x * self.slope + self.offset
        return x if self.power == 1 else x.pow(self.power)


class Swish(nn.Module):
    def __init__(self, beta: float) -> None:
        super().__init__()
        self.beta = beta

    def forward(self, x: Tensor) -> Tensor:
        return x * (x * self.beta).sigmoid()


class StraightThroughClip(nn.Hardtanh):
    """Clips the values, and lets every gradient pass."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.detach()) + (x - x.detach())


class Threshold(nn.Module):
    """1 where x > threshold, and 0 elsewhere."""

    def __init__(self, threshold: float) -> None:
        super().__init__()
        self.threshold = threshold

    def forward(self, x: Tensor) -> Tensor:
        return (x > self.threshold).to(x.dtype)


class Concat(nn.Module):
    def __init__(self, dim: int = 1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, *inputs: Tensor) -> Tensor:
        return torch.cat(inputs, self.dim)


class CentredConcat(Concat):
    """Smaller inputs are centred in zeros first, an odd one going after."""

    @fx_leaf
    def forward(self, *inputs: Tensor) -> Tensor:
        largest = [max(x.shape[dim] for x in inputs) for dim in range(inputs[0].ndim)]
        parts = []
        for x in inputs:
            gaps = [most - x.shape[dim] for dim, most in enumerate(largest)]
            gaps[self.dim] = 0
            pads = [pad for gap in gaps[::-1] for pad in (gap // 2, gap - gap // 2)]
            parts.append(F.pad(x, pads))
        return torch.cat(parts, self.dim)


class Slice(nn.Module):
    """x[start:stop:step] along `dim`."""

    def __init__(self, start: int, stop: Any, step: int = 1, dim: int = 1) -> None:
        super().__init__()
        self.index = (*[slice(None)] * dim, slice(start, stop, step))

    def forward(self, x: Tensor) -> Tensor:
        return x[self.index]


class Reshape(nn.Module):
    """Replaces the axes from `first` up to `last` by `sizes`, where 0 copies one."""

    def __init__(self, *sizes: int, first: int = 0, last: int | None = None) -> None:
        super().__init__()
        self.sizes, self.first, self.last = sizes, first, last

    @fx_leaf
    def forward(self, x: Tensor) -> Tensor:
        sizes = [size or x.shape[at] for at, size in enumerate(self.sizes, self.first)]
        rest = () if self.last is None else x.shape[self.last :]
        return x.reshape((*x.shape[: self.first], *sizes, *rest))


class Crop(nn.Module):
    """Crops the axes from `dim` on to `size`, or to the sizes of a second input.

    Without `offsets` it takes the centre.
    """

    def __init__(
        self,
        dim: int = 2,
        offsets: tuple[int, ...] = (),
        size: tuple[int, ...] = (),
    ) -> None:
        super().__init__()
        self.dim, self.offsets, self.size = dim, offsets, size

    @fx_leaf
    def forward(self, x: Tensor, *like: Tensor) -> Tensor:
        for at, kept in enumerate(self.size or like[0].shape[self.dim :]):
            spare = x.shape[self.dim + at] - kept
            start = self.offsets[at] if self.offsets else spare // 2
            x = x.narrow(self.dim + at, start, kept)
        return x


class Resize(nn.Module):
    """Resamples to a second input's size, or to factor * (size - inset) + inset."""

    def __init__(self, factor: Sequence[float], inset: int = 0, **options: Any) -> None:
        super().__init__()
        self.factor, self.inset, self.options = factor, inset, options

    @fx_leaf
    def forward(self, x: Tensor, *like: Tensor) -> Tensor:
        # The small term keeps a factor such as 1 / 3 from rounding a whole size down.
        scaled = [self.factor[at] * (x.shape[2 + at] - self.inset) for at in (0, 1)]
        size = [torch.sym_int(each + 1e-6) + self.inset for each in scaled]
        return F.interpolate(x, like[0].shape[-2:] if like else size, **self.options)


class Pool(nn.Module):
    """Pooling with any (before, after) padding of the rows and of the columns.

    With `ceil`, a last window may hang over the edge. An average divides by the whole
    "window", by its part within the "padded" input, or by its part "inside" the input.
    """

    def __init__(
        self,
        kind: str,
        window: tuple[int, int],
        stride: tuple[int, int],
        padding: Sequence[tuple[int, int]] = ((0, 0), (0, 0)),
        ceil: bool = False,
        divisor: str = "padded",
    ) -> None:
        super().__init__()
        self.kind, self.window, self.stride = kind, window, stride
        self.padding, self.ceil, self.divisor = padding, ceil, divisor

    def overhang(self, axis: int, size: int) -> int:
        """How far the last window reaches past the padding."""
        (before, after), stride = self.padding[axis], self.stride[axis]
        room = size + before + after - self.window[axis]
        more = -room % stride if self.ceil else 0
        if self.ceil and any(map(any, self.padding)) and room + more >= size + before:
            more -= stride
        return more

    @fx_leaf
    def forward(self, x: Tensor) -> Tensor:
        pads = (*self.padding[1], *self.padding[0])
        more = (0, self.overhang(1, x.shape[3]), 0, self.overhang(0, x.shape[2]))
        reach = [pads[at] + more[at] for at in range(4)]
        if self.kind == "max":
            x = F.pad(x, reach, value=torch.finfo(x.dtype).min)
            return F.max_pool2d(x, self.window, self.stride)
        ones = torch.ones_like(x[:1, :1])
        counted = F.pad(ones, pads, value=self.divisor != "inside")
        counted = F.pad(counted, more, value=self.divisor == "window")
        return self.sums(F.pad(x, reach)) / self.sums(counted).clamp(min=1)

    def sums(self, x: Tensor) -> Tensor:
        return F.avg_pool2d(x, self.window, self.stride, divisor_override=1)


class PyramidPool(nn.Module):
    """Pools planes of any size with disjoint windows of ceil(size / bins)."""

    def __init__(self, kind: str, bins: int) -> None:
        super().__init__()
        self.kind, self.bins = kind, bins

    @fx_leaf
    def forward(self, x: Tensor) -> Tensor:
        height, width = (-(-size // self.bins) for size in x.shape[2:])
        top, left = ((-size % self.bins + 1) // 2 for size in x.shape[2:])
        window, padding = (height, width), ((top, top), (left, left))
        return Pool(self.kind, window, window, padding, ceil=True)(x)


class MaxIndices(nn.MaxPool2d):
    """Where each maximum lies, as row * width + column."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x)[1].to(x.dtype)


class Unpool(nn.Module):
    """Puts values at their indices, in planes of `size` or of factor * size - trim."""

    def __init__(self, factor: tuple, trim: tuple = (0, 0), size: tuple = ()) -> None:
        super().__init__()
        self.factor, self.trim, self.size = factor, trim, size

    @fx_leaf
    def forward(self, x: Tensor, indices: Tensor) -> Tensor:
        scaled = [x.shape[2 + at] * self.factor[at] - self.trim[at] for at in (0, 1)]
        height, width = self.size or scaled
        places = indices.flatten(2).long().clamp(0, height * width - 1)
        y = x.new_zeros(*x.shape[:2], height * width)
        y = y.scatter_reduce(2, places, x.flatten(2), "mean", include_self=False)
        return y.unflatten(2, (height, width))


class Im2Col(nn.Unfold):
    """The elements under each window, as channels."""

    @fx_leaf
    def forward(self, x: Tensor) -> Tensor:
        settings: Any = (self.kernel_size, self.dilation, self.padding, self.stride)
        window, gap, pad, step = (each[0] for each in settings)
        rows = (x.shape[2] + 2 * pad - gap * (window - 1) - 1) // step + 1
        return super().forward(x).unflatten(2, (rows, -1))


class SpatialLRN(nn.LocalResponseNorm):
    """Local response normalisation over size x size pixels of each channel."""

    def forward(self, x: Tensor) -> Tensor:
        around = ((self.size - 1) // 2, self.size // 2)
        mean = F.avg_pool2d(F.pad(x * x, around * 2), self.size, 1)
        return x * (mean * self.alpha + self.k).pow(-self.beta)


class Standardise(nn.Module):
    """(x - mean) / (deviation + eps) over `dims`."""

    def __init__(self, *dims: int, eps: float) -> None:
        super().__init__()
        self.dims, self.eps = dims, eps

    def forward(self, x: Tensor) -> Tensor:
        x = x - x.mean(self.dims, keepdim=True)
        variance = (x * x).mean(self.dims, keepdim=True)
        # Written so, the gradient stays finite where the input is constant.
        margin = (2 * variance.detach().sqrt() + self.eps) * self.eps
        return x / (variance + margin).sqrt()


class TakeRows(nn.Module):
    """table[indices]. An index beyond the table reads its nearest row."""

    def forward(self, table: Tensor, indices: Tensor) -> Tensor:
        return table[indices.long().clamp(0, table.size(0) - 1)]


class FilterRows(nn.Module):
    """The rows of every input but the last, for which the last is not zero."""

    def forward(self, *inputs: Tensor) -> Tensor | list[Tensor]:
        tables = [table[inputs[-1].flatten() != 0] for table in inputs[:-1]]
        return tables if len(tables) > 1 else tables[0]


class TopK(nn.Module):
    """The indices and values of the largest. The "first" or "last" of equals leads."""

    def __init__(self, count: int, dim: int, ties: str = "first") -> None:
        super().__init__()
        self.count, self.dim, self.ties = count, dim, ties

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        order = x.argsort(dim=self.dim, descending=self.ties == "first", stable=True)
        order = order if self.ties == "first" else order.flip(self.dim)
        order = order.narrow(self.dim, 0, self.count)
        return order.to(x.dtype), x.detach().gather(self.dim, order)


class Recurrence(nn.Module):
    """A "tanh" or "lstm" cell on drive (T, N, gates * width) and continuation (T, N).

    The gates are ordered i, f, o, g. With `streams`, that many rows of the state are
    carried from call to call. Without, it comes in and goes out with the other values.
    """

    def __init__(self, cell: str, width: int, streams: int = 0) -> None:
        super().__init__()
        self.streams = streams
        rows = 4 * width if cell == "lstm" else width
        self.weight = nn.Parameter(torch.randn(rows, width) * width**-0.5)
        self.carried = ("hidden", "cell")[: 1 + (cell == "lstm")] if streams else ()
        for name in self.carried:
            self.register_buffer(name, torch.zeros(streams, width), persistent=False)

    @fx_leaf
    def forward(self, drive: Tensor, continuation: Tensor, *given: Tensor) -> Any:
        spare = drive.shape[1] - self.streams
        state = [F.pad(getattr(self, name), (0, 0, 0, spare)) for name in self.carried]
        state, steps = state or [each[0] for each in given], []
        for now, goes_on in zip(drive, continuation.detach()[..., None], strict=True):
            total = now + F.linear(state[0] * goes_on, self.weight)
            state = self.step(total, *(each * goes_on for each in state[1:]))
            steps.append(state[0])
        for at, name in enumerate(self.carried):
            getattr(self, name).copy_(F.pad(state[at].detach(), (0, 0, 0, -spare)))
        y = torch.stack(steps)
        return y if self.carried else (y, *(each[None] for each in state))

    def step(self, total: Tensor, cell: Tensor | None = None) -> list[Tensor]:
        if cell is None:
            return [total.tanh()]
        admit, keep, emit, candidate = total.chunk(4, 1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        return [emit.sigmoid() * cell.tanh(), cell]
