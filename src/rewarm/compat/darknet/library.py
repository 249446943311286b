"""The functions of libdarknet, under their C names. Memory is Python's, so those that free it do nothing."""

import ctypes
import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rewarm.api.model import load
from rewarm.compat.darknet import structures
from rewarm.compat.darknet.structures import DETECTION, DETNUMPAIR, IMAGE, METADATA, image_of, planes_of
from rewarm.compat.mode import Mode, gpus
from rewarm.data.darknet.image_sets import ImageSet
from rewarm.data.preprocess import fitted, image_frame
from rewarm.errors import DataError, ModelError, warn
from rewarm.files.images import open_image
from rewarm.files.resampling import resize
from rewarm.model.boxes import Detections, corners, nms
from rewarm.model.tasks.base import ImageInput
from rewarm.model.tasks.yolo import YoloDetections
from rewarm.model.yolo_decoding import sample_rows
from rewarm.tasks.predictor import Predictor

MODE = Mode()

Fit = Literal["stretch", "letterbox"]
_LETTERBOX = ImageInput(fit="letterbox", sampling="corners")


class Network:
    """A net and its last outputs.

    To `network_predict_image`, AlexeyAB's fork stretches an image and pjreddie's letterboxes it. `fit` follows the
    fork whose calls the script makes.
    """

    def __init__(self, cfg: Any, weights: Any, fit: Fit) -> None:
        self.model = load(os.fsdecode(cfg), os.fsdecode(weights) if weights else None)._frozen()
        [(self.input, (_, *sample))] = self.model.graph.inputs.items()
        self.sample, self.fit = tuple(sample), fit
        self.predictor = Predictor(self.model, *MODE.request("auto"))
        self.outputs: dict[str, np.ndarray] = {}
        self.image: np.ndarray | None = None  # the last one, if `fit` made a difference to it

    def run(self, batch: np.ndarray) -> Any:
        self.outputs, self.image = self.predictor.predict({self.input: batch}), None
        return structures.floats(self.outputs[self.model.graph.outputs[-1]])

    def run_image(self, planes: np.ndarray, fit: Fit) -> Any:
        if len(planes) != self.sample[0]:
            raise DataError(f"The image has {len(planes)} channel(s), and the net takes {self.sample[0]}.")
        return self.run((planes if planes.shape == self.sample else _fitted(planes, self.sample[1:], fit))[None])

    def rows(self, sample: int, size: tuple[int, int], thresh: float, relative: int, letter: int) -> np.ndarray:
        """Return (x, y, w, h, objectness, *probabilities) for an image of this height and width."""
        task = self.model.task
        if not isinstance(task, YoloDetections):
            raise ModelError(f"{self.model.origin.name} has no YOLO head, so it gives no boxes.")
        if not self.outputs:
            raise ModelError("The net has seen no image yet. Call predict_image before get_network_boxes.")
        rows = np.concatenate(
            [sample_rows(head, self.outputs[head.output][sample], self.sample, thresh) for head in task.heads]
        )
        rows[:, 5:] *= rows[:, 5:] > thresh
        if letter:
            frame = image_frame(size, self.sample[1:], _LETTERBOX)
            rows[:, :2] -= frame[:2]
            rows[:, :4] /= np.tile(frame[2:] - frame[:2], 2)
        rows[:, :4] *= 1 if relative else np.tile(size[::-1], 2)
        return rows


def _fitted(planes: np.ndarray, size: tuple[int, ...], fit: Fit) -> np.ndarray:
    pixels = fitted(planes.transpose(1, 2, 0) * np.float32(255), size, replace(_LETTERBOX, fit=fit))
    return pixels.transpose(2, 0, 1) / np.float32(255)


def load_network(cfg: Any, weights: Any, clear: int = 0) -> Network:
    return Network(cfg, weights, "letterbox")


def load_network_custom(cfg: Any, weights: Any, clear: int = 0, batch: int = 1) -> Network:
    """Any batch fits, whichever is announced."""
    return Network(cfg, weights, "stretch")


def free_network_ptr(net: Network) -> None:
    net.predictor.close()


def reset_rnn(net: Network) -> None:
    net.predictor.close()
    net.predictor = Predictor(net.model, *MODE.request("auto"))


def network_width(net: Network) -> int:
    return net.sample[2]


def network_height(net: Network) -> int:
    return net.sample[1]


def cuda_set_device(number: int) -> None:
    """It chooses among GPUs. As in Darknet, it is no request for one."""
    if MODE.device or gpus():
        MODE.use_gpu(number, "set_gpu")
    else:
        warn("The script calls set_gpu, but this machine has no usable GPU. Its nets run on the CPU.")


def get_metadata(path: Any, *, returns: Any = METADATA) -> Any:
    data = ImageSet.open(Path(os.fsdecode(path)))
    names = [name.encode() for name in data.names() or data.class_keys()]
    classes = data.number("classes") or len(names)
    if not 0 < classes <= len(names):
        raise DataError(f"{data.path} leads to {len(names)} names for {classes} classes. Check its `names` line.")
    return returns(classes=classes, names=(ctypes.c_char_p * len(names))(*names))


def make_image(w: int, h: int, c: int, *, returns: Any = IMAGE) -> Any:
    return image_of(np.zeros((c, h, w), np.float32), returns)


def load_image_color(path: Any, w: int = 0, h: int = 0, *, returns: Any = IMAGE) -> Any:
    pixels = open_image(os.fsdecode(path)).plain(3)
    pixels = resize(pixels, h, w, "corners") if w and h else pixels
    return image_of(pixels.transpose(2, 0, 1) / np.float32(255), returns)


def resize_image(image: Any, w: int, h: int, *, returns: Any = IMAGE) -> Any:
    return image_of(_fitted(planes_of(image), (h, w), "stretch"), returns)


def letterbox_image(image: Any, w: int, h: int, *, returns: Any = IMAGE) -> Any:
    return image_of(_fitted(planes_of(image), (h, w), "letterbox"), returns)


def copy_image_from_bytes(image: Any, pixels: Any) -> None:
    """`pixels` are H x W x C bytes, or a pointer to them."""
    planes = planes_of(image)
    data = pixels if isinstance(pixels, bytes | bytearray) else ctypes.string_at(pixels, planes.size)
    if len(data) != planes.size:
        raise DataError(
            f"{len(data)} bytes do not fill an image of {image.w} x {image.h} x {image.c}. Resize it first."
        )
    values = np.frombuffer(data, np.uint8).reshape(image.h, image.w, image.c).transpose(2, 0, 1)
    np.divide(values, np.float32(255), out=planes)


def rgbgr_image(image: Any) -> None:
    planes = planes_of(image)
    planes[[0, 2]] = planes[[2, 0]]


def network_predict(net: Network, values: Any) -> Any:
    return net.run(structures.view(values, 1, *net.sample))


def network_predict_image(net: Network, image: Any) -> Any:
    planes = planes_of(image)
    output = net.run_image(planes, net.fit)
    net.image = None if planes.shape == net.sample else planes.copy()
    return output


def network_predict_image_letterbox(net: Network, image: Any) -> Any:
    return net.run_image(planes_of(image), "letterbox")


def get_network_boxes(
    net: Network,
    w: int,
    h: int,
    thresh: float,
    hier_thresh: float,
    class_map: Any,
    relative: int,
    count: Any,
    letter: int | None = None,
    *,
    returns: Any = DETECTION,
) -> Any:
    """Only AlexeyAB's fork has `letter`, so this call tells how the image should have been fitted."""
    fit: Fit = "letterbox" if letter is None else "stretch"
    if net.image is not None and fit != net.fit:
        net.run_image(net.image, fit)
    net.fit = fit
    rows = net.rows(0, (h, w), thresh, relative, letter is None or letter)
    if count is not None:
        ctypes.cast(count, ctypes.POINTER(ctypes.c_int))[0] = len(rows)
    return structures.detections_of(rows, returns)


def network_predict_batch(
    net: Network,
    images: Any,
    batch_size: int,
    w: int,
    h: int,
    thresh: float,
    hier_thresh: float,
    class_map: Any,
    relative: int,
    letter: int,
    *,
    returns: Any = DETNUMPAIR,
) -> Any:
    """`images` holds the batch at the net's size, whatever size it states. Boxes are for images of `w` x `h`."""
    net.run(structures.view(images.data, batch_size, *net.sample))
    structure = dict(returns._fields_)["dets"]._type_
    found = (net.rows(sample, (h, w), thresh, relative, letter) for sample in range(batch_size))
    return (returns * batch_size)(*(returns(len(rows), structures.detections_of(rows, structure)) for rows in found))


def do_nms_sort(detections: Any, count: int, classes: int, thresh: float) -> None:
    """Within each class, zero the probability of a box that a likelier one overlaps."""
    if count:
        table = structures.table_of(detections, count)
        block, rows = structures.probabilities_of(table)
        entry, kind = block[rows].nonzero()
        found = Detections(corners(table["bbox"][entry]), block[rows[entry], kind], kind)
        beaten = np.delete(np.arange(len(entry)), nms(found, thresh))
        block[rows[entry[beaten]], kind[beaten]] = 0


def do_nms_obj(detections: Any, count: int, classes: int, thresh: float) -> None:
    """Sort by objectness, and zero all of a box that an earlier one overlaps, whatever their classes."""
    if count:
        table = structures.table_of(detections, count)
        table[:] = table[np.argsort(-table["objectness"], kind="stable")]
        block, rows = structures.probabilities_of(table)
        found = Detections(corners(table["bbox"]), table["objectness"], np.zeros(count, np.intp))
        beaten = np.delete(np.arange(count), nms(found, thresh))
        table["objectness"][beaten] = block[rows[beaten]] = 0


def _nothing(*_: Any) -> None:
    pass


network_predict_ptr, free_network = network_predict, free_network_ptr
free_image = free_detections = free_batch_detections = free_ptrs = init_cpu = _nothing


class _Function:
    """What ctypes gives for a function: the script states its types, and a structure among them is honoured."""

    argtypes: Any = None
    restype: Any = None

    def __init__(self, name: str) -> None:
        self.name = name
        found = None if name.startswith("_") else globals().get(name)
        self.function: Callable[..., Any] | None = found if getattr(found, "__module__", "") == __name__ else None
        self.makes_structure = bool(self.function and "returns" in inspect.signature(self.function).parameters)

    def __call__(self, *arguments: Any) -> Any:
        if self.function is None:
            raise ModelError(f"The stand-in for libdarknet has no {self.name}. See docs/scripts.md for what it has.")
        values = [each.value if isinstance(each, ctypes._SimpleCData) else each for each in arguments]
        if self.makes_structure and self.restype:
            return self.function(*values, returns=getattr(self.restype, "_type_", self.restype))
        return self.function(*values)


class Library:
    """Stands for `CDLL("libdarknet.so")`. A function that it lacks can be declared, and fails only when called."""

    def __getattr__(self, name: str) -> _Function:
        if name.startswith("_"):
            raise AttributeError(name)
        function = vars(self)[name] = _Function(name)
        return function
