"""A stand-in for AlexeyAB's and pjreddie's darknet.py. After `install()`, `import darknet` gives it."""

import ctypes
import os
import re
import sys
from ctypes import CDLL, POINTER, RTLD_GLOBAL, Structure, byref, c_char_p, c_float, c_int, c_void_p, cast, pointer
from typing import Any

from rewarm.compat.darknet import library
from rewarm.compat.darknet.helpers import (
    array_to_image,
    bbox2points,
    c_array,
    class_colors,
    classify,
    decode_detection,
    detect,
    detect_image,
    draw_boxes,
    load_network,
    print_detections,
    remove_negatives,
    remove_negatives_faster,
    sample,
)
from rewarm.compat.darknet.library import (
    copy_image_from_bytes,
    do_nms_obj,
    do_nms_sort,
    free_batch_detections,
    free_detections,
    free_image,
    free_network_ptr,
    free_ptrs,
    get_network_boxes,
    init_cpu,
    letterbox_image,
    make_image,
    network_height,
    network_predict,
    network_predict_batch,
    network_width,
    reset_rnn,
    rgbgr_image,
)
from rewarm.compat.darknet.structures import BOX, DETECTION, DETNUMPAIR, IMAGE, METADATA

__all__ = [
    "BOX", "CDLL", "DETECTION", "DETNUMPAIR", "IMAGE", "METADATA", "POINTER", "RTLD_GLOBAL", "Structure",
    "array_to_image", "bbox2points", "byref", "c_array", "c_char_p", "c_float", "c_int", "c_void_p", "cast",
    "class_colors", "classify", "copy_image_from_bytes", "ct", "decode_detection", "detect", "detect_image",
    "do_nms_obj", "do_nms_sort", "draw_boxes", "free_batch_detections", "free_detections", "free_image",
    "free_network_ptr", "free_ptrs", "get_network_boxes", "init_cpu", "install", "letterbox_image", "lib", "load_image",
    "load_meta", "load_net", "load_net_custom", "load_network", "make_image", "network_height", "network_predict",
    "network_predict_batch", "network_width", "pointer", "predict", "predict_image", "predict_image_letterbox",
    "print_detections", "remove_negatives", "remove_negatives_faster", "reset_rnn", "rgbgr_image", "sample", "set_gpu",
]  # fmt: skip

ct, lib, darknet = ctypes, library.Library(), sys.modules[__name__]
load_net, load_net_custom, load_meta = library.load_network, library.load_network_custom, library.get_metadata
load_image, set_gpu, predict = library.load_image_color, library.cuda_set_device, library.network_predict
predict_image, predict_image_letterbox = library.network_predict_image, library.network_predict_image_letterbox

__path__: list[str] = []  # for `import darknet.darknet`, from beside a clone
_LIBRARY = re.compile(r"(?i)(^|[/\\])(lib)?(darknet|dark|yolo_cpp_dll)[\w-]*\.(so|dll|dylib)$")


def _load_library(cls: type, name: Any = None, *_: Any, **__: Any) -> Any:
    is_darknet = isinstance(name, str | bytes | os.PathLike) and _LIBRARY.search(os.fsdecode(name))
    return library.Library() if is_darknet else object.__new__(cls)


def install(*, device: str | None = None, engine: str | None = None) -> None:
    """Make `import darknet` give this module, and `ctypes.CDLL("libdarknet.so")` a stand-in for the library."""
    library.MODE.overrule(device, engine)
    sys.modules.update({"darknet": darknet, "darknet.darknet": darknet})
    ctypes.CDLL.__new__ = staticmethod(_load_library)  # type: ignore[method-assign]
