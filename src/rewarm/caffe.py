"""A stand-in for pycaffe, on rewarm's engines and devices. After `install()`, `import caffe` gives it."""

import sys
import types

from rewarm.compat.caffe import caffe_pb2, coord_map, draw, io, net_spec
from rewarm.compat.caffe.blob import Blob, BlobVec
from rewarm.compat.caffe.building import set_random_seed
from rewarm.compat.caffe.caffe_pb2 import TEST, TRAIN
from rewarm.compat.caffe.image_nets import Classifier, Detector
from rewarm.compat.caffe.layer import Layer
from rewarm.compat.caffe.net import Net
from rewarm.compat.caffe.net_spec import NetSpec, layers, params, to_proto
from rewarm.compat.caffe.process import (
    NCCL,
    Timer,
    has_nccl,
    init_log,
    layer_type_list,
    log,
    set_device,
    set_mode_cpu,
    set_mode_gpu,
    set_multiprocess,
    set_solver_count,
    set_solver_rank,
    solver_count,
    solver_rank,
)
from rewarm.compat.caffe.runtime import MODE
from rewarm.compat.caffe.solver import (
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    NesterovSolver,
    RMSPropSolver,
    SGDSolver,
    Solver,
    get_solver,
)

__version__ = "1.0.0"
__all__ = [
    "NCCL", "TEST", "TRAIN", "AdaDeltaSolver", "AdaGradSolver", "AdamSolver", "Blob", "BlobVec", "Classifier",
    "Detector", "Layer", "NesterovSolver", "Net", "NetSpec", "RMSPropSolver", "SGDSolver", "Solver", "Timer",
    "coord_map", "draw", "get_solver", "has_nccl", "init_log", "install", "io", "layer_type_list", "layers", "log",
    "net_spec", "params", "proto", "set_device", "set_mode_cpu", "set_mode_gpu", "set_multiprocess", "set_random_seed",
    "set_solver_count", "set_solver_rank", "solver_count", "solver_rank", "to_proto",
]  # fmt: skip

__path__: list[str] = []  # scripts import its parts as they would a package's
proto = types.ModuleType(f"{__name__}.proto")
vars(proto).update(caffe_pb2=caffe_pb2, __path__=[])
_caffe = pycaffe = classifier = detector = sys.modules[__name__]


def _register(package: str) -> None:
    parts = ("_caffe", "classifier", "coord_map", "detector", "draw", "io", "net_spec", "proto", "pycaffe")
    sys.modules.update({f"{package}.{name}": globals()[name] for name in parts})
    sys.modules.update({package: pycaffe, f"{package}.proto.caffe_pb2": caffe_pb2})


def install(*, device: str | None = None, engine: str | None = None) -> None:
    """Make `import caffe` give this module. A `device` overrules the script's `set_mode_gpu` and `set_mode_cpu`."""
    MODE.overrule(device, engine)
    _register("caffe")


_register(__name__)
