"""Small nets and data sets, made on the spot."""

from pathlib import Path

import numpy as np

import rewarm
from rewarm.files import wire

ON_CPU = {"device": "cpu", "engine": "torch"}


def layer(kind, bottoms="data", tops="out", settings="", name=None):
    ends = [f'{end}: "{blob}"' for end, blobs in (("bottom", bottoms), ("top", tops)) for blob in blobs.split()]
    return f'layer {{ name: "{name or tops.split()[0]}" type: "{kind}" {" ".join(ends)} {settings} }}\n'


def inputs(**shapes):
    return "".join(
        layer("Input", "", name, f"input_param {{ shape {{ dim: {list(shape)} }} }}") for name, shape in shapes.items()
    )


def saved(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def predict(model, **arrays):
    with model.on(**ON_CPU) as net:
        return net.predict(arrays)


def run(layers, weights=None, settings=None, **arrays):
    net = saved("net.prototxt", inputs(**{name: np.shape(array) for name, array in arrays.items()}) + layers)
    return predict(rewarm.load(net, weights, settings=settings), **arrays)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def fields(*pairs):
    return b"".join(
        wire.encode_field(number, value.encode() if isinstance(value, str) else value) for number, value in pairs
    )


def blob(array):
    array = np.asarray(array, "<f4")
    return fields((7, fields(*((1, size) for size in array.shape))), (5, array.tobytes()))


def caffemodel(name="net.caffemodel", **layers):
    """Encode weights by hand, so that the reader is not tested against the writer alone."""
    encoded = (
        fields((1, title), *((7, each if isinstance(each, bytes) else blob(each)) for each in blobs))
        for title, blobs in layers.items()
    )
    return saved(name, fields((1, "net"), *((100, each) for each in encoded)))


def make_lmdb(name, count, seed):
    """Grey 8 x 8 images whose class, 0 to 2, is the band of rows that is bright."""
    import lmdb

    random = np.random.default_rng(seed)
    with lmdb.open(name, map_size=2**20) as database, database.begin(write=True) as transaction:
        for index in range(count):
            pixels = random.integers(0, 90, (8, 8), np.uint8)
            pixels[index % 3 * 2 :][:2] += 150
            transaction.put(b"%08d" % index, fields((1, 1), (2, 8), (3, 8), (4, pixels.tobytes()), (5, index % 3)))


def data_layer(phase, source, batch):
    settings = (
        f'data_param {{ source: "{source}" batch_size: {batch} backend: LMDB }} transform_param {{ scale: 0.0078125 }}'
    )
    return layer("Data", "", "data label", f"include {{ phase: {phase} }} {settings}")


XAVIER = 'weight_filler { type: "xavier" }'
BODY = (
    layer("Convolution", "data", "conv", f"convolution_param {{ num_output: 4 kernel_size: 3 {XAVIER} }}")
    + layer("BatchNorm", "conv", "conv", name="norm")
    + layer("ReLU", "conv", "conv", name="relu")
    + layer("InnerProduct", "conv", "fc", f"inner_product_param {{ num_output: 3 {XAVIER} }}")
)
SCORING = layer("Accuracy", "fc label", "accuracy", "include { phase: TEST }") + layer(
    "SoftmaxWithLoss", "fc label", "loss"
)
SOLVER = """net: "train_val.prototxt" base_lr: 0.02 momentum: 0.9 lr_policy: "multistep" stepvalue: 3 gamma: 0.5
max_iter: 8 display: 2 test_iter: 2 test_interval: 4 snapshot: 4 snapshot_prefix: "snapshots/bands" random_seed: 1
"""


def make_project(extra=""):
    make_lmdb("train_lmdb", 24, 0)
    make_lmdb("test_lmdb", 12, 1)
    data = data_layer("TRAIN", "train_lmdb", 6) + data_layer("TEST", "test_lmdb", 6)
    saved("train_val.prototxt", 'name: "Bands"\n' + data + BODY + SCORING)
    return saved("solver.prototxt", SOLVER + extra)
