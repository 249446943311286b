"""Choose anchors for a set of boxes."""

import numpy as np

from rewarm.errors import DataError

_ROUNDS = 1000
_STARTS = 5


def shape_overlaps(sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    common = np.minimum(sizes[:, :1], anchors[:, 0]) * np.minimum(sizes[:, 1:], anchors[:, 1])
    return common / (sizes.prod(1, keepdims=True) + anchors.prod(1) - common)


def cluster_anchors(sizes: np.ndarray, count: int) -> tuple[np.ndarray, float]:
    """k-means on 1 - IoU over rows of (width, height). Return the anchors, smallest first, and the mean IoU."""
    distinct = np.unique(sizes, axis=0)
    if len(distinct) < count:
        raise DataError(
            f"The labels hold {len(distinct)} different box sizes, too few for {count} anchors. Ask for fewer."
        )
    random = np.random.default_rng(0)
    tries = [_settled(sizes, random.choice(distinct, count, replace=False)) for _ in range(_STARTS)]
    fit, best = max((float(shape_overlaps(sizes, each).max(1).mean()), at) for at, each in enumerate(tries))
    return tries[best][np.argsort(tries[best].prod(1))], fit


def _settled(sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    for _ in range(_ROUNDS):
        nearest = shape_overlaps(sizes, anchors).argmax(1)
        members = np.bincount(nearest, minlength=len(anchors))[:, None]
        sums = np.stack([np.bincount(nearest, sizes[:, axis], len(anchors)) for axis in (0, 1)], 1)
        moved = np.where(members > 0, sums / np.maximum(members, 1), anchors)
        if np.allclose(moved, anchors, rtol=1e-4):
            break
        anchors = moved
    return anchors
