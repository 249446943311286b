"""The Python functions of AlexeyAB's and pjreddie's darknet.py."""

import ctypes
import os
import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rewarm.compat.darknet import library, structures
from rewarm.compat.darknet.library import Network

Box = tuple[float, float, float, float]  # the centre's x and y, the width and the height
Found = list[tuple[Any, Any, Box]]
Colours = Mapping[Any, tuple[int, ...]]


def c_array(ctype: Any, values: Sequence[Any]) -> Any:
    return (ctype * len(values))(*values)


def sample(probs: Sequence[float]) -> int:
    return random.choices(range(len(probs)), probs)[0]


def class_colors(names: Sequence[Any]) -> Colours:
    return {name: tuple(random.randrange(256) for _ in "bgr") for name in names}


def _names(meta: Any) -> list[bytes]:
    return list(meta.names[: meta.classes])


def load_network(
    config_file: Any, data_file: Any, weights: Any, batch_size: int = 1
) -> tuple[Network, list[str], Colours]:
    """Return the net, its class names, and a colour for each."""
    names = list(map(bytes.decode, _names(library.get_metadata(data_file))))
    return library.load_network_custom(config_file, weights), names, class_colors(names)


def remove_negatives(detections: Any, class_names: Sequence[Any], num: int) -> Found:
    """Return (name, probability, box) for every class that a detection has a probability of."""
    if not num:
        return []
    table = structures.table_of(detections, num)
    block, rows = structures.probabilities_of(table)
    scores = block[rows, : len(class_names)]
    return [
        (class_names[kind], float(scores[at, kind]), tuple(table["bbox"][at].tolist()))
        for at, kind in np.argwhere(scores)
    ]


def remove_negatives_faster(detections: Any, class_names: Sequence[Any], num: int) -> Found:
    """Return each detection's best class alone."""
    named = (each for each in detections[:num] if each.best_class_idx >= 0)
    return [
        (
            class_names[each.best_class_idx],
            each.prob[each.best_class_idx],
            tuple(getattr(each.bbox, side) for side in "xywh"),
        )
        for each in named
    ]


def decode_detection(detections: Found) -> Found:
    """Turn the probabilities into percentages, as text."""
    return [(str(name), str(round(100 * score, 2)), box) for name, score, box in detections]


def _detected(net: Network, names: Sequence[Any], image: Any, thresh: float, nms: float, stretched: bool) -> Found:
    net.run_image(structures.planes_of(image), "stretch" if stretched else "letterbox")
    count = ctypes.pointer(ctypes.c_int())
    found = library.get_network_boxes(net, image.w, image.h, thresh, 0, None, 0, count, 0 if stretched else None)
    if nms:
        (library.do_nms_sort if stretched else library.do_nms_obj)(found, count[0], len(names), nms)
    return remove_negatives(found, names, count[0])


def _best_first(found: list[Any]) -> list[Any]:
    return sorted(found, key=lambda each: each[1], reverse=True)


def detect_image(
    network: Network,
    class_names: Any,
    image: Any,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
    debug: bool = False,
) -> Found:
    """Return (name, percentage as text, box), sorted by that text.

    Given a METADATA, as it was before mid-2020, return (name as bytes, probability, box), best first.
    """
    if hasattr(class_names, "classes"):
        return _best_first(_detected(network, _names(class_names), image, thresh, nms, stretched=True))
    found = decode_detection(_detected(network, class_names, image, thresh, nms, stretched=True))
    return sorted(found, key=lambda each: each[1])


def detect(
    net: Network,
    meta: Any,
    image: Any,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
    debug: bool = False,
) -> Found:
    """Return (name as bytes, probability, box) for an image file, best first, as the net's fork does."""
    image = library.load_image_color(image) if isinstance(image, str | bytes | os.PathLike) else image
    return _best_first(_detected(net, _names(meta), image, thresh, nms, stretched=net.fit == "stretch"))


def classify(net: Network, meta: Any, im: Any) -> list[tuple[bytes, float]]:
    return _best_first(list(zip(_names(meta), library.network_predict_image(net, im), strict=False)))


def array_to_image(arr: np.ndarray) -> tuple[Any, np.ndarray]:
    """Turn H x W x C in 0..255 into an IMAGE. Return it with its values."""
    values = structures.floats(arr.transpose(2, 0, 1) / np.float32(255))
    return structures.IMAGE(arr.shape[1], arr.shape[0], arr.shape[2], values), np.frombuffer(values, np.float32)


def bbox2points(bbox: Box) -> tuple[int, ...]:
    """Return the left, top, right and bottom pixel."""
    return tuple(round(bbox[axis] + sign * bbox[axis + 2] / 2) for sign in (-1, 1) for axis in (0, 1))


def print_detections(detections: Found, coordinates: bool = False) -> None:
    print("\nObjects:")
    for name, score, (x, y, w, h) in detections:
        box = f"    (left_x: {x:.0f}   top_y:  {y:.0f}   width:   {w:.0f}   height:  {h:.0f})"
        print(f"{name}: {score}%{box if coordinates else ''}")


def draw_boxes(detections: Found, image: np.ndarray, colors: Colours) -> np.ndarray:
    """Draw on `image` itself, with OpenCV."""
    import cv2

    for name, score, box in detections:
        corners, caption = bbox2points(box), f"{name} [{float(score):.2f}]"
        cv2.rectangle(image, corners[:2], corners[2:], colors[name])
        cv2.putText(image, caption, (corners[0], corners[1] - 5), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colors[name], 2)
    return image
