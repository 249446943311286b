"""Cropping and encoding."""

import torch
from torch import Tensor

from rewarm.compute.ops.selection import positions
from rewarm.compute.registry import Call, computes
from rewarm.model.ops.preparation import CropTo, OneHot


@computes(CropTo)
def crop_to(op: CropTo, call: Call) -> Tensor:
    x, (height, width) = call.x, op.size
    count, channels, old_height, old_width = x.shape
    top, left = (old_height - height) // 2, (old_width - width) // 2
    if not op.random and not op.mirror:
        return x[:, :, top : top + height, left : left + width]
    rows, columns = (torch.arange(size, dtype=torch.int32, device=x.device) for size in op.size)
    rows, columns = rows.reshape(1, 1, -1, 1), columns.reshape(1, 1, 1, -1)
    each = (count, 1, 1, 1)
    if op.mirror:
        columns = torch.where(call.uniform(each, 2) < 0.5, width - 1 - columns, columns)
    rows = rows + ((call.uniform(each, 0) * (old_height - height + 1)).int() if op.random else top)
    columns = columns + ((call.uniform(each, 1) * (old_width - width + 1)).int() if op.random else left)
    planes = torch.arange(count * channels, dtype=torch.int32, device=x.device).reshape(count, channels, 1, 1)
    index = (planes * old_height + rows) * old_width + columns
    return x.reshape(-1).index_select(0, index.reshape(-1)).reshape(count, channels, height, width)


@computes(OneHot)
def one_hot(op: OneHot, call: Call) -> Tensor:
    spread = call.x.detach().trunc().expand(op.infer(call.shapes)[0])
    return (spread == positions(spread, op.axis)).float()
