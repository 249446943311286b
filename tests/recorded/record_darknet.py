"""Record Darknet's answers, given the path of its library: Debian's `darknet` has /usr/lib/darknet/libdarknet.so."""

import ctypes
import os
import sys
from pathlib import Path

import numpy as np

STEPS, BATCH, HEADER_BYTES, BOXES = 5, 4, 20, 90
FLOATS = ctypes.POINTER(ctypes.c_float)
SHAPES = {  # of one input and of one output
    "plumbing": ((3, 16, 24), (16, 8, 12)),
    "classifier": ((3, 8, 8), (5,)),
    "detector": ((3, 32, 32), (14, 4, 4)),
}


class Matrix(ctypes.Structure):
    _fields_ = (("rows", ctypes.c_int), ("columns", ctypes.c_int), ("values", ctypes.POINTER(FLOATS)))


class Data(ctypes.Structure):
    _fields_ = (("size", ctypes.c_int * 2), ("x", Matrix), ("y", Matrix), ("unused", ctypes.c_void_p * 3))


def matrix(array):
    return Matrix(len(array), array[0].size, (FLOATS * len(array))(*(row.ctypes.data_as(FLOATS) for row in array)))


def ground_truth(name, random):
    if name == "classifier":
        return np.eye(5, dtype=np.float32)[random.integers(0, 5, BATCH)]
    boxes = np.zeros((BATCH, BOXES, 5), np.float32)
    boxes[:, :2] = random.uniform((0.1, 0.1, 0.1, 0.1, 0), (0.4, 0.9, 0.5, 0.5, 2), (BATCH, 2, 5))
    boxes[:, 1, 0] += 0.5  # the forks disagree on two boxes at one anchor of one cell
    boxes[..., 4] //= 1
    return boxes


def record(darknet, name):
    def network(weights):
        return ctypes.c_void_p(darknet.load_network(f"{name}.cfg".encode(), weights, 0))

    random, weights, (shape, output) = np.random.default_rng(0), Path(f"{name}.weights"), SHAPES[name]
    darknet.save_weights(network(None), bytes(weights))
    content = weights.read_bytes()
    floats = np.frombuffer(content, "<f4", offset=HEADER_BYTES).copy()
    plain = np.isin(floats, (0, 1))  # biases, scales and statistics
    floats[plain] = random.uniform(0.5, 1, plain.sum())
    weights.write_bytes(content[:HEADER_BYTES] + floats.tobytes())

    x, net = random.random((BATCH, *shape), np.float32), network(bytes(weights))
    darknet.set_batch_network(net, 1)
    arrays = {"x": x, "y": np.ctypeslib.as_array(darknet.network_predict(net, x.ctypes.data_as(FLOATS)), output).copy()}
    if name != "plumbing":
        net, arrays["truth"] = network(bytes(weights)), ground_truth(name, random)
        data = Data(x=matrix(x), y=matrix(arrays["truth"]))
        arrays["losses"] = [darknet.train_network(net, data) for _ in range(STEPS)]
        darknet.save_weights(net, f"{name}-trained.weights".encode())
    np.savez_compressed(name, **arrays)


def main():
    darknet = ctypes.CDLL(sys.argv[1])
    darknet.load_network.restype, darknet.network_predict.restype = ctypes.c_void_p, FLOATS
    darknet.train_network.restype = ctypes.c_float
    os.chdir(Path(__file__).parent / "darknet")
    for name in SHAPES:
        record(darknet, name)


if __name__ == "__main__":
    main()
