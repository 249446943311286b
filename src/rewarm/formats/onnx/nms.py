"""From scored boxes to a list of detections, inside the graph."""

from dataclasses import dataclass

from rewarm.formats.onnx.tensors import LOWEST, Tensor


@dataclass(frozen=True)
class NMS:
    """Greedy, within each class. The fields are as in `PriorDetections` and `GridDetections`."""

    threshold: float
    overlap: float
    candidates: int | None = None
    kept: int | None = None
    tightening: float = 1.0
    distance_power: float | None = None

    @property
    def is_plain(self) -> bool:
        """Whether ONNX's NonMaxSuppression can do it."""
        tightens = self.tightening < 1 and self.overlap > 0.5
        return not tightens and self.distance_power is None and 0 <= self.overlap <= 1


def detections(
    boxes: Tensor, scores: Tensor, rule: NMS, shared_boxes: bool = True, labels: Tensor | None = None
) -> Tensor:
    """Return rows of (image, class, score, x0, y0, x1, y1), by image, class and falling score.

    `scores` is (images, classes, n), and `boxes` is (images, 1 or classes, n, 4). `labels`, shaped as
    `scores`, replaces the classes in the result.
    """
    net = scores.net
    passing = scores > max(rule.threshold, LOWEST)
    # Only as many are ranked as pass the threshold in some class, which is usually a handful.
    count = passing.cast().reduce("sum", [2]).reduce("max")
    count = (count if rule.candidates is None else count.at_most(rule.candidates)).at_least(1).cast("int64").reshape(1)
    ranked, order = passing.where(scores, LOWEST).top(count, 2)
    if rule.candidates == 0:
        ranked = ranked.filled(LOWEST)
    if shared_boxes:
        boxes = boxes.squeeze(1).then("GatherND", order.unsqueeze(3), batch_dims=1)
    else:
        boxes = boxes.then("GatherElements", order.unsqueeze(3).then("Tile", net.vector([1, 1, 1, 4])), axis=2)
    suppress = _natively if rule.is_plain else _one_by_one
    left = suppress(boxes.reshape(-1, count, 4), ranked.reshape(-1, count), count, rule).reshape(scores.size(0), -1)
    if rule.kept is not None:
        best, places = left.top(left.size(1).at_most(rule.kept), 1)
        left = left.filled(LOWEST).then("ScatterElements", places, best, axis=1)
    found = (left.reshape_like(ranked) > LOWEST).then("NonZero").permute(1, 0)
    rows = net.concat([ranked.unsqueeze(3), boxes], 3).then("GatherND", found)
    classes = found.slice(1, 1, 2)
    if labels is not None:
        classes = labels.then("GatherElements", order, axis=2).then("GatherND", found).unsqueeze(1)
    return net.concat([found.slice(1, 0, 1).cast(), classes.cast(), rows], 1)


def _natively(boxes: Tensor, scores: Tensor, count: Tensor, rule: NMS) -> Tensor:
    """Return `scores` (groups, count), with the lowest number in place of those that were suppressed."""
    net, low = boxes.net, boxes.slice(2, 0, 2)
    # NonMaxSuppression would turn a box that is inside out the right way round. Here it overlaps nothing.
    boxes = net.concat([low, boxes.slice(2, 2).at_least(low)], 2).reshape(0, 0, 4)
    # Ranks stand in for the scores: they have no ties, and some runtimes take no score below zero.
    ranks = (scores > LOWEST).where(net.number(count) - net.range(count), 0).unsqueeze(1)
    chosen = boxes.then("NonMaxSuppression", ranks, count, net.tensor([rule.overlap]), net.tensor([0.5]))
    chosen = chosen.then("Gather", net.vector([0, 2]), axis=1)
    return scores.filled(LOWEST).then("ScatterND", chosen, scores.then("GatherND", chosen))


def _one_by_one(boxes: Tensor, scores: Tensor, count: Tensor, rule: NMS) -> Tensor:
    """Like `_natively`, for any rule: a scan down the ranks, over all groups at once."""
    net, low, high = boxes.net, boxes.slice(2, 0, 2), boxes.slice(2, 2)
    areas = _area(high - low)

    def step(worst: Tensor, allowed: Tensor, rank: Tensor) -> list[Tensor]:
        own_low, own_high, own_area, own_worst = (
            each.then("Gather", rank, axis=1) for each in (low, high, areas, worst)
        )
        shared = _area(high.at_most(own_high) - low.at_least(own_low))
        measure = shared / (areas + own_area - shared).at_least(1e-30)
        if rule.distance_power is not None:
            gaps, hull = (low + high - own_low - own_high) / 2, high.at_least(own_high) - low.at_most(own_low)
            distance, diagonal = (each.then("ReduceSumSquare", axes=[2], keepdims=0) for each in (gaps, hull))
            measure = measure - (distance / diagonal.at_least(1e-30)) ** rule.distance_power
        survives = own_worst <= allowed
        tighter = (survives & (allowed > 0.5)).where(allowed * min(rule.tightening, 1), allowed)
        return [survives.where(worst.at_least(measure), worst), tighter, survives.cast()]

    state = [scores.filled(LOWEST), scores.slice(1, 0, 1).filled(rule.overlap)]
    *_, survivors = net.scan(step, state, [net.range(count, "int64").unsqueeze(1)])
    return (survivors.squeeze(2).permute(1, 0) > 0).where(scores, LOWEST)


def _area(sides: Tensor) -> Tensor:
    return sides.then("Relu").then("ReduceProd", axes=[2], keepdims=0)
