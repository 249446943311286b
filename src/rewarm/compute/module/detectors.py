"""The layers of detectors. As with `layers`, an exported file gets a copy of those that it uses."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rewarm.compute.module.layers import fx_leaf


class YoloHead(nn.Module):
    """Squashes each anchor's x, y, w, h, objectness and classes, but for w and h.

    `squash` is "logistic", "softmax" (of the classes) or "none".
    """

    def __init__(
        self,
        anchors: int,
        squash: str = "logistic",
        scale_xy: float = 1,
    ) -> None:
        super().__init__()
        self.anchors, self.squash, self.scale_xy = anchors, squash, scale_xy

    def forward(self, x: Tensor) -> Tensor:
        x = x.unflatten(1, (self.anchors, -1))
        xy, wh, scores = x[:, :, :2], x[:, :, 2:4], x[:, :, 4:]
        if self.squash == "logistic":
            xy, scores = xy.sigmoid(), scores.sigmoid()
        elif self.squash == "softmax":
            objectness, classes = scores[:, :, :1].sigmoid(), scores[:, :, 1:]
            xy, scores = xy.sigmoid(), torch.cat([objectness, classes.softmax(2)], 2)
        xy = xy * self.scale_xy - (self.scale_xy - 1) / 2
        return torch.cat([xy, wh, scores], 2).flatten(1, 2)


class PriorBoxes(nn.Module):
    """SSD's boxes of `sizes` (width, height) around each cell of a feature map.

    The output is (1, 2, 4 * boxes): corners in 0..1, and then the variances.
    `image` (height, width) and `step` (down, across) replace what the inputs imply.
    """

    def __init__(
        self,
        sizes: Sequence[Sequence[float]],
        variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
        offset: float = 0.5,
        clip: bool = False,
        step: Sequence[float] = (),
        image: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.sizes, self.variances, self.offset = sizes, variances, offset
        self.clip, self.step, self.image = clip, step, image

    @fx_leaf
    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        rows, columns = features.shape[2:]
        height, width = self.image or image.shape[2:]
        down, across = self.step or (height / rows, width / columns)
        y = (torch.arange(rows) + self.offset) * down / height
        x = (torch.arange(columns) + self.offset) * across / width
        centres = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)[:, :, None]
        halves = torch.tensor(self.sizes) / torch.tensor([width, height]) / 2
        boxes = torch.cat([centres - halves, centres + halves], -1)
        boxes = boxes.clamp(0, 1) if self.clip else boxes
        variances = torch.tensor(self.variances).expand_as(boxes)
        return torch.stack([boxes, variances]).reshape(1, 2, -1).to(features)


def nms(boxes: Tensor, iou: float, most: int | None, eta: float = 1) -> list[int]:
    """The indices of the boxes, which come best first, that overlap no better one.

    The `iou` allowed shrinks by `eta` with each box kept, down to 0.5.
    """
    low, high = boxes.cpu().double().split(2, 1)
    areas = (high - low).clamp(min=0).prod(1)
    worst = torch.zeros_like(areas)
    kept: list[int] = []
    for at in range(len(boxes)):
        if len(kept) == most:
            break
        if worst[at] <= iou:
            kept.append(at)
            sides = high.minimum(high[at]) - low.maximum(low[at])
            shared = sides.clamp(min=0).prod(1)
            worst = worst.fmax(shared / (areas + areas[at] - shared))
            iou *= eta if eta < 1 and iou > 0.5 else 1
    return kept


class DetectionOutput(nn.Module):
    """SSD's decoding and NMS, from offsets, class scores and prior boxes.

    The output is (1, 1, detections, 7): rows of (image, class, score, x0, y0, x1, y1).
    Each class has at most `top_k` before NMS, and each image `keep_top_k` after it.
    """

    def __init__(
        self,
        coding: str,
        threshold: float,
        iou: float,
        top_k: int | None = None,
        keep_top_k: int | None = None,
        background: int = 0,
        eta: float = 1,
        use_variances: bool = True,
        clip: bool = False,
    ) -> None:
        super().__init__()
        self.coding, self.threshold, self.iou = coding, threshold, iou
        self.top_k, self.keep_top_k, self.background = top_k, keep_top_k, background
        self.eta, self.use_variances, self.clip = eta, use_variances, clip

    @fx_leaf
    @torch.no_grad()
    def forward(self, offsets: Tensor, scores: Tensor, priors: Tensor) -> Tensor:
        priors, variances = priors[0].reshape(2, -1, 1, 4)
        offsets = offsets.reshape(len(offsets), len(priors), -1, 4)
        scores = scores.reshape(len(offsets), len(priors), -1)
        offsets = offsets * variances if self.use_variances else offsets
        boxes = self.decode(offsets, priors).expand(*scores.shape, 4)
        rows = [self.select(boxes[at], scores[at]) for at in range(len(boxes))]
        rows = [F.pad(each, (1, 0), value=at) for at, each in enumerate(rows)]
        return torch.cat(rows)[None, None]

    def decode(self, offsets: Tensor, priors: Tensor) -> Tensor:
        low, size = priors[..., :2], priors[..., 2:] - priors[..., :2]
        if self.coding == "centre_size":
            centre = low + size * (0.5 + offsets[..., :2])
            half = size * offsets[..., 2:].clamp(max=40).exp() / 2
            boxes = torch.cat([centre - half, centre + half], -1)
        elif self.coding == "corner_size":
            boxes = priors + offsets * size.tile(2)
        else:
            boxes = priors + offsets
        return boxes.clamp(0, 1) if self.clip else boxes

    def select(self, boxes: Tensor, scores: Tensor) -> Tensor:
        """One image's rows of (class, score, box), by class and falling score."""
        rows = [scores.new_zeros(0, 6)]
        for label in sorted(set(range(scores.shape[1])) - {self.background}):
            own = torch.cat([scores[:, label, None], boxes[:, label]], 1)
            own = own[own[:, 0] > self.threshold]
            own = own[own[:, 0].argsort(descending=True, stable=True)[: self.top_k]]
            own = own[nms(own[:, 1:], self.iou, self.keep_top_k, self.eta)]
            rows.append(F.pad(own, (1, 0), value=label))
        table = torch.cat(rows)
        best = table[:, 1].argsort(descending=True, stable=True)[: self.keep_top_k]
        return table[best.sort().values]


class ROIPool(nn.Module):
    """Max-pools regions (image, x0, y0, x1, y1), ends included, into a grid of bins."""

    def __init__(self, bins: tuple[int, int], scale: float) -> None:
        super().__init__()
        self.bins, self.scale = bins, scale

    def spans(self, ends: Tensor, bins: int) -> list[slice]:
        first, last = (ends * self.scale + 0.5 * ends.sign()).trunc()
        edges = torch.arange(bins + 1) * ((last - first + 1).clamp(min=1) / bins)
        spans = torch.stack([edges[:-1].floor(), edges[1:].ceil()], 1) + first
        return [slice(*each) for each in spans.clamp(min=0).long().tolist()]

    @fx_leaf
    def forward(self, x: Tensor, regions: Tensor) -> Tensor:
        regions = regions.detach().reshape(-1, 5).cpu()
        y = x.new_zeros(len(regions), x.shape[1], *self.bins)
        for at, region in enumerate(regions):
            image = x[int(region[0].clamp(0, len(x) - 1))]
            across = self.spans(region[1::2], self.bins[1])
            for row, rows in enumerate(self.spans(region[2::2], self.bins[0])):
                for column, columns in enumerate(across):
                    if (inside := image[:, rows, columns]).numel():
                        y[at, :, row, column] = inside.amax((1, 2))
        return y
