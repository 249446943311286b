"""Small nets with the shapes of well-known ones, and seeded weights."""

from dataclasses import replace

import numpy as np

import rewarm
from rewarm.api.model import Model


def layer(name, kind, bottoms, settings="", top=None):
    listed = "".join(f'bottom: "{each}" ' for each in bottoms.split())
    tops = "".join(f'top: "{each}" ' for each in (name if top is None else top).split())
    return f'layer {{ name: "{name}" type: "{kind}" {listed}{tops}{settings} }}\n'


def convolution(name, bottom, filters, size=3, stride=1, pad=None, kind="Convolution"):
    geometry = f"num_output: {filters} kernel_size: {size} stride: {stride} pad: {size // 2 if pad is None else pad}"
    return layer(name, kind, bottom, f"convolution_param {{ {geometry} }}")


def image_input(name, channels, side):
    return f'input: "{name}"\ninput_shape {{ dim: 1 dim: {channels} dim: {side} dim: {side} }}\n'


def ssd(coding="CENTER_SIZE", suppression=""):
    text = image_input("data", 3, 48)
    for name, bottom, size in (("near", "data", 10), ("far", "near", 24)):
        text += convolution(name, bottom, 8, stride=3) + layer(f"{name}/relu", "ReLU", name, top=name)
        for part, filters in (("loc", 12), ("conf", 12)):
            text += convolution(f"{name}_{part}", name, filters)
            order = "permute_param { order: 0 order: 2 order: 3 order: 1 }"
            text += layer(f"{name}_{part}_perm", "Permute", f"{name}_{part}", order)
            text += layer(f"{name}_{part}_flat", "Flatten", f"{name}_{part}_perm")
        variances = "variance: 0.1 variance: 0.1 variance: 0.2 variance: 0.2"
        priors = (
            f"prior_box_param {{ min_size: {size} aspect_ratio: 2 flip: true clip: false {variances} offset: 0.5 }}"
        )
        text += layer(f"{name}_priors", "PriorBox", f"{name} data", priors)
    text += layer("loc", "Concat", "near_loc_flat far_loc_flat") + layer(
        "conf", "Concat", "near_conf_flat far_conf_flat"
    )
    text += layer("priors", "Concat", "near_priors far_priors", "concat_param { axis: 2 }")
    text += layer("rows", "Reshape", "conf", "reshape_param { shape { dim: 0 dim: -1 dim: 4 } }")
    text += layer("softmax", "Softmax", "rows", "softmax_param { axis: 2 }") + layer("scores", "Flatten", "softmax")
    settings = (
        f"num_classes: 4 background_label_id: 0 code_type: {coding} keep_top_k: 40 confidence_threshold: 0.3 "
        f"share_location: true nms_param {{ {suppression or 'nms_threshold: 0.45'} top_k: 30 }}"
    )
    return text + layer(
        "detection_out", "DetectionOutput", "loc scores priors", f"detection_output_param {{ {settings} }}"
    )


def hed():
    pool = "pooling_param { pool: MAX kernel_size: 2 stride: 2 }"
    text = (
        image_input("data", 3, 32) + convolution("conv1", "data", 4, pad=5) + layer("pool1", "Pooling", "conv1", pool)
    )
    text += convolution("conv2", "pool1", 6) + layer("relu2", "ReLU", "conv2", top="conv2")
    text += convolution("score1", "conv1", 1, 1) + layer("crop1", "Crop", "score1 data")
    text += convolution("score2", "conv2", 1, 1) + convolution("up2", "score2", 1, 4, 2, 0, "Deconvolution")
    text += layer("crop2", "Crop", "up2 data") + layer("concat", "Concat", "crop1 crop2")
    return text + convolution("fuse", "concat", 1, 1) + layer("sigmoid-fuse", "Sigmoid", "fuse")


def colorization(trained_part=False):
    """The weights file has nothing for the last layers, which the script fills in."""
    text = image_input("data_l", 1, 24) + convolution("conv1", "data_l", 6, stride=2)
    text += layer("norm1", "BatchNorm", "conv1") + convolution("conv8_313", "norm1", 313, 1)
    if trained_part:
        return text
    text += layer("conv8_313_rh", "Scale", "conv8_313", "scale_param { bias_term: false }")
    text += layer("class8_313_rh", "Softmax", "conv8_313_rh") + convolution("class8_ab", "class8_313_rh", 2, 1)
    return text + layer("Silence", "Silence", "class8_ab", top="")


def classifier():
    text = image_input("data", 3, 12) + convolution("conv/1", "data", 4, pad=0)
    text += layer("conv/1/norm", "BatchNorm", "conv/1", top="conv/1") + layer("relu", "ReLU", "conv/1", top="conv/1")
    text += layer("drop", "Dropout", "conv/1", top="conv/1")
    return (
        text
        + layer("train", "InnerProduct", "conv/1", "inner_product_param { num_output: 5 }")
        + layer("prob", "Softmax", "train")
    )


def section(kind, **options):
    return f"[{kind}]\n" + "".join(f"{key}={value}\n" for key, value in options.items())


def block(filters, size=3, stride=1, activation="leaky"):
    normalised = int(activation in ("leaky", "mish"))
    return section(
        "convolutional",
        batch_normalize=normalised,
        filters=filters,
        size=size,
        stride=stride,
        pad=1,
        activation=activation,
    )


def yolo(**head):
    head = {"anchors": "6,9,14,10,20,26,40,30", "classes": 3, "num": 4, **head}
    last = block(16, 1, activation="logistic" if head.get("new_coords") else "linear")
    text = section("net", width=64, height=64, channels=3) + block(8, stride=2) + section("maxpool", size=2, stride=2)
    text += section("route", layers=-1, groups=2, group_id=1) + block(8, activation="mish")
    text += section("shortcut", activation="linear", **{"from": -3}) + section("dropout") + block(8, stride=2) + last
    text += section("yolo", mask="2,3", **head) + section("route", layers=-3) + section("upsample", stride=2)
    return text + section("route", layers="-1,4") + last + section("yolo", mask="0,1", **head)


def yolo_v2():
    text = section("net", width=64, height=64, channels=3) + block(8, stride=2) + block(8, stride=4)
    head = section("region", anchors="1,2,3,2,2,1,4,4,2,3", classes=2, num=5, coords=4, softmax=1)
    return text + block(35, 1, activation="linear") + head


def write(folder, text, trained_text=None):
    """Return the paths of the definition and of its weights."""
    suffixes = (".cfg", ".weights") if text.startswith("[") else (".prototxt", ".caffemodel")
    definition, weights = (folder / f"net{suffix}" for suffix in suffixes)
    definition.write_text(trained_text or text)
    data, random, arrays = rewarm.load(definition)._data, np.random.default_rng(0), {}
    for key, each in data.graph.parameters.items():
        spread = 1.5 / np.sqrt(np.prod(each.shape[1:])) if len(each.shape) > 1 else 0.2
        positive = each.role == "statistic" or key.endswith("scales")
        values = random.uniform(0.5, 1, each.shape) if positive else random.normal(0, spread, each.shape)
        arrays[key] = values.astype(np.float32)
    Model(replace(data, weights=arrays)).save(weights)
    definition.write_text(text)
    return str(definition), str(weights)


def noise(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def frame(height=90, width=120):
    return np.random.default_rng(2).integers(0, 256, (height, width, 3), np.uint8)
