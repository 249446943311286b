"""Any op as a module, through the form that the torch engine runs."""

import functools
import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from rewarm.compute.module.layers import fx_leaf
from rewarm.compute.noise import Noise
from rewarm.compute.registry import Call, Context, form_of
from rewarm.model import schema
from rewarm.model.op import HostOp, Op, Shapes


class OpLayer(nn.Module):
    """Its arrays are `array0`, `array1` and so on, of the given `roles`, and are read in `shapes`."""

    def __init__(self, op: Op, roles: tuple[str, ...], shapes: Shapes) -> None:
        super().__init__()
        self.op, self.roles, self.shapes = op, roles, shapes

    def extra_repr(self) -> str:
        return type(self.op).__name__

    @fx_leaf
    def forward(self, *inputs: Tensor) -> Any:
        outputs = _on_host(self.op, inputs) if isinstance(self.op, HostOp) else self._computed(inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _computed(self, inputs: tuple[Tensor, ...]) -> list[Tensor]:
        arrays = [getattr(self, f"array{at}") for at in range(len(self.roles))]
        device = next((each.device for each in (*inputs, *arrays)), torch.device("cpu"))
        # The key comes from PyTorch's generator, so that `torch.manual_seed` decides the noise.
        key = torch.randint(2**31 - 1, (), dtype=torch.int32, device=device) if self.training else 0
        shaped = [each.reshape(shape) for each, shape in zip(arrays, self.shapes, strict=True)]
        call = Call(inputs, shaped, Context(device, Noise(device, key), constants=_Unkept()), 0)
        result = form_of(self.op)(self.op, call)
        for at, value in call.stored.items():
            if self.training or self.roles[at] == "carried":
                arrays[at].copy_(value.detach().reshape(arrays[at].shape))
        return [result] if isinstance(result, Tensor) else list(result)


class _Unkept(dict[Any, Tensor]):
    """Holds only the latest constant, as sizes that are being traced cannot be keys."""

    def __contains__(self, key: object) -> bool:
        return False

    def __setitem__(self, key: Any, tensor: Tensor) -> None:
        self.latest = tensor

    def __getitem__(self, key: Any) -> Tensor:
        return self.latest


def _on_host(op: HostOp, inputs: tuple[Tensor, ...]) -> list[Tensor]:
    detached = [each.detach() for each in inputs]
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return _host_operator()(json.dumps(schema.encode(op)), detached)
    return _run(op, detached)


def _run(op: HostOp, inputs: list[Tensor]) -> list[Tensor]:
    results = op.run([each.float().cpu().numpy() for each in inputs])
    return [torch.tensor(each, dtype=inputs[0].dtype, device=inputs[0].device) for each in results]


@functools.cache
def _host_operator() -> Callable[[str, list[Tensor]], list[Tensor]]:
    """As an operator of its own, work on the host passes through `torch.export`. It has no gradient."""

    @torch.library.custom_op("rewarm::on_host", mutates_args=())
    def on_host(op: str, inputs: list[Tensor]) -> list[Tensor]:
        return _run(schema.decode(json.loads(op), HostOp), inputs)

    @on_host.register_fake
    def _(op: str, inputs: list[Tensor]) -> list[Tensor]:
        shapes, context = (
            schema.decode(json.loads(op), HostOp).infer([each.shape for each in inputs]),
            torch.library.get_ctx(),
        )
        return [inputs[0].new_empty([context.new_dynamic_size() for _ in shape]) for shape in shapes]

    return on_host
