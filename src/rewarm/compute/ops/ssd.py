"""Prior boxes, which depend on shapes alone."""

from torch import Tensor

from rewarm.compute.registry import Call, computes
from rewarm.model.ops.ssd import PriorBoxes


@computes(PriorBoxes)
def prior_boxes(op: PriorBoxes, call: Call) -> Tensor:
    return call.constant(lambda: op.table(call.shapes))
