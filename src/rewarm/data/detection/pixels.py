"""Labels that count pixels, as COCO's and VOC's do."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rewarm.data.damage import damage_among
from rewarm.data.detection.base import AnnotatedImage, Findings
from rewarm.files.images import image_size


class PixelBox(NamedTuple):
    """`crowd` is None for a box that counts, and else as in `AnnotatedImage.ignored`."""

    place: str
    corners: Sequence[float]
    label: int
    crowd: bool | None = None


class PixelLabels(NamedTuple):
    """`size` is the (width, height) that the labels state, or zeros."""

    place: str
    path: Path
    size: tuple[float, float]
    boxes: list[PixelBox]


def annotated_images(labelled: Sequence[PixelLabels], findings: Findings) -> list[AnnotatedImage]:
    damage = damage_among([each.path for each in labelled])
    findings.faults += [f"{each.place}: {damage[each.path]}" for each in labelled if each.path in damage]
    sound = sorted((each for each in labelled if each.path not in damage), key=lambda each: each.path)
    return [_normalised(each.path, _size(each, findings), each.boxes, findings) for each in sound]


def _size(labels: PixelLabels, findings: Findings) -> Sequence[float]:
    stated, real = labels.size, image_size(labels.path)
    if stated == real or not min(stated) > 0:
        return real
    sizes = f"{stated[0]:g} x {stated[1]:g}, but {labels.path.name} is {real[0]} x {real[1]}"
    if stated == real[::-1]:
        findings.faults.append(f"{labels.place}: the labels are for {sizes} when upright. Label it the right way up.")
    else:
        findings.doubt("image(s) were resized after labelling, so their boxes are scaled", f"{labels.place} ({sizes})")
    return stated


def _normalised(path: Path, size: Sequence[float], boxes: Sequence[PixelBox], findings: Findings) -> AnnotatedImage:
    """`size` is (width, height). Tools let a box hang over the edge, and keep the empty one that a stray click made."""
    rows: list[list[float]] = []
    ignored: list[list[float]] = []
    for place, corners, label, crowd in boxes:
        x0, y0, x1, y1 = (min(max(edge / size[at % 2], 0), 1) for at, edge in enumerate(corners))
        shown = f"the box from ({corners[0]:g}, {corners[1]:g}) to ({corners[2]:g}, {corners[3]:g})"
        if not all(map(math.isfinite, corners)) or corners[2] < corners[0] or corners[3] < corners[1]:
            findings.faults.append(f"{place}: {shown} does not run from its top left to its bottom right.")
        elif corners[2] == corners[0] or corners[3] == corners[1]:
            findings.doubt("box(es) have no area and are left out", place)
        elif x1 <= x0 or y1 <= y0:
            findings.faults.append(f"{place}: {shown} is out of range for an image of {size[0]:g} x {size[1]:g}.")
        else:
            row = [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0, label]
            if crowd is None:
                rows.append(row)
            else:
                ignored.append([*row, crowd])
    if boxes and min(size) > 2 and 0 < max(max(each.corners) for each in boxes) <= 1:
        findings.faults.append(f"{boxes[0].place}: the boxes lie between 0 and 1, but this format counts pixels.")
    return AnnotatedImage(path, np.array(rows, np.float32).reshape(-1, 5), np.array(ignored, np.float32).reshape(-1, 6))
