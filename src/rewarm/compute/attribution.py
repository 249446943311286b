"""Tell which layer a backward pass is working on."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor
from torch.autograd.graph import Node


def claim_nodes(outputs: Iterable[Tensor]) -> Iterator[Node]:
    """Yield the autograd nodes behind `outputs` that no earlier call has yielded.

    Called on each layer's outputs in turn, it gives the nodes that the layer made.
    """
    pending: list[Any] = [each.grad_fn for each in outputs]
    while pending:
        node = pending.pop()
        if node is not None and node.next_functions and not node.metadata.get("claimed"):
            node.metadata["claimed"] = True
            pending += [earlier for earlier, _ in node.next_functions]
            yield node
