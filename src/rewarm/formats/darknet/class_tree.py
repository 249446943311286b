"""YOLO9000's hierarchy of classes: a softmax over each group of siblings, and products along each path."""

import itertools
import re
from collections import defaultdict

import numpy as np

from rewarm.errors import FormatError
from rewarm.formats.darknet.network import DarknetNetwork
from rewarm.model.op import Op
from rewarm.model.ops.layout import Concat, Permute, Reshape, Slice
from rewarm.model.ops.normalisation import Softmax
from rewarm.model.ops.pointwise import Activation, Affine, Constant, Elementwise
from rewarm.model.ops.pooling import Reduce
from rewarm.model.ops.selection import TakeRows, Threshold
from rewarm.model.record import Table


def parse(text: str, file: str) -> tuple[int, ...]:
    """Return each class's parent, which is -1 at the top."""
    parents: list[int] = []
    for index, line in enumerate(text.rstrip().splitlines()):
        match = re.fullmatch(r"\s*\S+(?:\s+(-1|[0-9]{1,9}))?\s*", line)
        if not match or (parent := int(match[1] or -1)) >= index:
            raise FormatError(
                f"{file}:{index + 1}: {line[:60]!r} is no line of a tree. "
                "Write a name, and then -1 or the number of an earlier line, counted from 0."
            )
        parents.append(parent)
    return tuple(parents)


def softmax(net: DarknetNetwork, logits: str) -> str:
    """Give each class's probability among its siblings. "layerN/leaves" has those of the leaves among all."""
    to_rows, from_rows = (Reshape((0, -1)), Permute((1, 0))), (Permute((1, 0)), Reshape((0, 0, 1, 1)))
    tree = _Tree(net, net.chain(logits, *to_rows))
    leaves = tree.constant(~np.isin(np.arange(len(tree.parents)), tree.parents))
    absolute = tree.times(tree.along_paths(tree.conditional), leaves)
    net.builder.names[f"{net.name}/leaves"] = net.chain(absolute, *from_rows)
    return net.chain(tree.conditional, *from_rows)


def region(net: DarknetNetwork, anchors: int) -> str:
    """In "layerN/grid" each box has a score of 1 for its one class."""
    raw = net.chain(net.previous, Reshape((anchors, -1), 1, 1), Permute((2, 1, 0, 3, 4)))
    centre, objectness = (net.chain(raw, Slice(0, *span), Activation("sigmoid")) for span in ((0, 2), (4, 5)))
    box = (centre, net.apply(Slice(0, 2, 4), raw), objectness)
    tree = _Tree(net, net.apply(Slice(0, 5), raw))

    def grid(scores: str) -> str:
        return net.chain(net.apply(Concat(0), *box, scores), Permute((2, 1, 0, 3, 4)), Reshape((-1,), 1, 2))

    net.builder.names[f"{net.name}/grid"] = grid(tree.chosen(net.cfg.net.number("hier_thresh", 0.5, 0, 1)))
    return grid(tree.conditional)


class _Tree:
    """Its values have the classes along axis 0. A group is a run of lines with one parent."""

    def __init__(self, net: DarknetNetwork, logits: str) -> None:
        self.net, self.logits, self.parents = net, logits, net.cfg.trees[net.section.text("tree")]
        count, *others = net.shape(logits)
        if count != len(self.parents):
            raise net.section.refusal("tree", f"It has {len(self.parents)} classes, but the layer gets {count}.")
        self.column = (-1, *[1] * len(others))
        self.groups = [list(run) for _, run in itertools.groupby(range(count), self.parents.__getitem__)]
        self.conditional = self.by_group(logits, Softmax(1))

    def constant(self, by_class: np.ndarray) -> str:
        return self.net.apply(Constant(Table.of(by_class.astype(np.float32).reshape(self.column))))

    def times(self, *factors: str) -> str:
        return self.net.apply(Elementwise("product"), *factors)

    def rows(self, x: str, indices: np.ndarray) -> str:
        return self.net.apply(TakeRows(), x, self.net.apply(Constant(Table.of(indices.astype(np.float32)))))

    def by_group(self, x: str, op: Op) -> str:
        """Apply `op`, along axis 1, to all groups of one size at once. Each member gets what a reduction gives."""
        by_size = defaultdict(list)
        for group in self.groups:
            by_size[len(group)].append(group)
        parts, places, start = [], np.empty(len(self.parents)), 0
        for groups in map(np.array, by_size.values()):
            parts.append(self.net.chain(self.rows(x, groups), op, Reshape((-1,), 0, 2)))
            count = self.net.shape(parts[-1])[0]
            places[groups] = start + np.arange(count).reshape(len(groups), -1)
            start += count
        return self.rows(self.net.apply(Concat(0), *parts), places)

    def along_paths(self, x: str) -> str:
        """Multiply each class by all its ancestors, doubling the reach in each round. A row of ones ends the paths."""
        x = self.net.apply(Concat(0), self.net.chain(x, Slice(0, 0, 1), Affine(0, 1)), x)
        above = np.array([-1, *self.parents]) + 1
        while above.any():
            x, above = self.times(x, self.rows(x, above)), above[above]
        return self.net.apply(Slice(0, 1), x)

    def equal_to(self, x: str, most: str) -> str:
        return self.net.chain(self.net.apply(Elementwise("sum", (1, -1)), most, x), Threshold(), Affine(-1, 1))

    def chosen(self, threshold: float) -> str:
        """Darknet follows the likeliest child for as long as the product of the absolute probabilities is enough."""
        classes = np.arange(len(self.parents))
        # Of several groups with one parent, only the last is ever entered.
        entered = {self.parents[group[0]]: group for group in self.groups} | {-1: self.groups[0]}
        best = self.equal_to(self.logits, self.by_group(self.logits, Reduce("max", (1,))))
        followed = self.times(best, self.constant(np.isin(classes, np.concatenate(list(entered.values())))))
        belief = self.along_paths(self.times(followed, self.along_paths(self.conditional)))
        at_the_top = self.times(followed, self.constant(np.array(self.parents) < 0))
        passed = self.net.apply(Elementwise("max"), self.net.apply(Threshold(threshold), belief), at_the_top)
        # A child comes after its parent, so the last class that passed is the deepest.
        numbered = self.times(passed, self.constant(classes + 1))
        return self.equal_to(numbered, self.net.apply(Reduce("max", (0,)), numbered))
