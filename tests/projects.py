"""Small Caffe projects, made on the spot."""

import json

import lmdb
import numpy as np

from rewarm.files import wire

NET = """
layer { name: "data" type: "Data" top: "data" top: "label" include { phase: TRAIN }
        transform_param { scale: 0.00390625 } data_param { source: "train_lmdb" backend: LMDB batch_size: 8 } }
layer { name: "data" type: "Data" top: "data" top: "label" include { phase: TEST }
        transform_param { scale: 0.00390625 } data_param { source: "test_lmdb" backend: LMDB batch_size: 10 } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
        convolution_param { num_output: 8 kernel_size: 3 weight_filler { type: "msra" } } }
EXTRA
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "drop" type: "Dropout" bottom: "conv" top: "conv" dropout_param { dropout_ratio: 0.2 } }
layer { name: "score" type: "InnerProduct" bottom: "conv" top: "score"
        inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
layer { name: "accuracy" type: "Accuracy" bottom: "score" bottom: "label" top: "accuracy" include { phase: TEST } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }
"""
BATCH_NORM = 'layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" }'
SOLVER = {
    "net": "net.prototxt",
    "base_lr": 0.02,
    "lr_policy": "inv",
    "gamma": 0.01,
    "power": 0.75,
    "momentum": 0.9,
    "weight_decay": 0.0005,
    "max_iter": 30,
    "test_iter": 2,
    "test_interval": 10,
    "snapshot": 10,
    "random_seed": 7,
}


def samples(count, seed=0):
    """8 x 8 noise with a bright band whose place is the class."""
    random = np.random.default_rng(seed)
    images, labels = random.integers(0, 120, (count, 1, 8, 8), np.uint8), random.integers(0, 3, count)
    for image, label in zip(images, labels, strict=True):
        image[:, 3 * label : 3 * label + 2] += 120
    return images, labels


def write_lmdb(path, images, labels):
    with lmdb.open(str(path)) as environment, environment.begin(write=True) as transaction:
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            fields = (*image.shape, image.tobytes(), int(label))
            transaction.put(b"%08d" % number, b"".join(wire.encode_field(*each) for each in enumerate(fields, 1)))


def write_project(folder, net=NET, extra="", **solver):
    """Write a net, its solver, two LMDBs and the same data as data.npz. Return the solver's path."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "net.prototxt").write_text(net.replace("EXTRA", extra))
    lines = (f"{key}: {json.dumps(value)}\n" for key, value in (SOLVER | solver).items())
    (folder / "solver.prototxt").write_text("".join(lines))
    train, test = samples(52), samples(20, 1)
    write_lmdb(folder / "train_lmdb", *train)
    write_lmdb(folder / "test_lmdb", *test)
    np.savez(folder / "data.npz", x_train=train[0], y_train=train[1], x_test=test[0], y_test=test[1])
    return folder / "solver.prototxt"


def logged(folder, kind):
    events = map(json.loads, (folder / "events.jsonl").read_text().splitlines())
    return [event for event in events if event["kind"] == kind]
