"""The C structures of Darknet's interface, and NumPy's view of them.

A script may define its own, in the layout of its Darknet's age. So they are filled and read by the fields' names.
"""

import ctypes
from ctypes import POINTER, Structure, c_char_p, c_float, c_int
from typing import Any

import numpy as np

from rewarm.errors import DataError

Floats = POINTER(c_float)


class BOX(Structure):
    _fields_ = tuple((name, c_float) for name in "xywh")


class DETECTION(Structure):
    _fields_ = (("bbox", BOX), ("classes", c_int), ("best_class_idx", c_int), ("prob", Floats), ("mask", Floats),
                ("objectness", c_float), ("sort_class", c_int))  # fmt: skip


class DETNUMPAIR(Structure):
    _fields_ = (("num", c_int), ("dets", POINTER(DETECTION)))


class IMAGE(Structure):
    _fields_ = (*((name, c_int) for name in "whc"), ("data", Floats))


class METADATA(Structure):
    _fields_ = (("classes", c_int), ("names", POINTER(c_char_p)))


def floats(array: np.ndarray) -> Any:
    """Return a C array with a copy of the values. Whatever points to it keeps it alive."""
    values = np.array(array, np.float32, order="C").reshape(-1)
    return (c_float * values.size).from_buffer(values.data)


def _at(address: int, count: int, dtype: np.dtype) -> np.ndarray:
    return np.frombuffer(memoryview((ctypes.c_char * (count * dtype.itemsize)).from_address(address)), dtype, count)


def view(pointer: Any, *shape: int) -> np.ndarray:
    # Casting an array would put it in a cycle with the result, and so keep every frame until the next collection.
    address = ctypes.addressof(pointer if isinstance(pointer, ctypes.Array) else pointer.contents)
    return _at(address, int(np.prod(shape)), np.dtype(np.float32)).reshape(shape)


def planes_of(image: Any) -> np.ndarray:
    """Return the C x H x W values of an IMAGE, in place."""
    if not hasattr(image, "data") or not hasattr(image, "c") or not image.data:
        raise DataError(f"Expected a Darknet IMAGE, not {type(image).__name__}. Use make_image or load_image.")
    return view(image.data, image.c, image.h, image.w)


def image_of(planes: np.ndarray, structure: Any) -> Any:
    channels, height, width = planes.shape
    return structure(w=width, h=height, c=channels, data=floats(planes))


def table_of(detections: Any, count: int) -> np.ndarray:
    """Return the fields of `count` DETECTIONs as a record array, in place. `prob` holds addresses."""
    structure = detections._type_
    kinds = {
        "bbox": (np.float32, 4),
        "classes": np.intc,
        "best_class_idx": np.intc,
        "prob": np.uintp,
        "objectness": "f",
    }
    fields = {name: (kind, getattr(structure, name).offset) for name, kind in kinds.items() if hasattr(structure, name)}
    formats, offsets = zip(*fields.values(), strict=True)
    size = ctypes.sizeof(structure)
    layout = np.dtype({"names": [*fields], "formats": formats, "offsets": offsets, "itemsize": size})
    return _at(ctypes.addressof(detections[0]), count, layout)


def detections_of(rows: np.ndarray, structure: Any) -> Any:
    """Turn rows of (x, y, w, h, objectness, *probabilities) into a C array of DETECTIONs."""
    count, classes = len(rows), rows.shape[1] - 5
    detections = (structure * max(count, 1))()
    detections.probabilities = floats(rows[:, 5:])
    table = table_of(detections, count)
    table["bbox"], table["objectness"], table["classes"] = rows[:, :4], rows[:, 4], classes
    table["prob"] = ctypes.addressof(detections.probabilities) + 4 * classes * np.arange(count)
    if hasattr(structure, "best_class_idx"):
        table["best_class_idx"] = np.where(rows[:, 5:].any(1), rows[:, 5:].argmax(1), -1)
    return detections


def probabilities_of(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the block that `detections_of` keeps the probabilities in, in place, and each detection's row in it."""
    classes, first = int(table["classes"][0]), int(table["prob"].min())
    rows = (table["prob"] - first).astype(np.intp) // (4 * classes)
    return _at(first, (int(rows.max()) + 1) * classes, np.dtype(np.float32)).reshape(-1, classes), rows
