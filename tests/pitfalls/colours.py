"""Nets that call a red image class 0, a green one 1 and a blue one 2, and images for them."""

from pathlib import Path

import numpy as np
from PIL import Image

import rewarm

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
INPUT = 'layer { name: "d" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }\n'
DATABASE = 'layer { name: "d" type: "Data" top: "data" top: "label" %s data_param { source: "db" batch_size: 2 } }\n'
BODY = """
layer { name: "pool" type: "Pooling" bottom: "data" top: "pool" pooling_param { pool: AVE global_pooling: true } }
layer { name: "fc" type: "InnerProduct" bottom: "pool" top: "fc" inner_product_param { num_output: 3 } }
"""
SCORES = """
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
layer { name: "accuracy" type: "Accuracy" bottom: "fc" bottom: "label" top: "accuracy" }
"""
SOFTMAX = 'layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }\n'


def image(name, colour, size=(8, 8)):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(name)
    return name


def folders(root, count=1, **colours):
    for name, colour in colours.items():
        for number in range(count):
            image(f"{root}/{name}/{number}.png", colour)


def caffe_model(text, solver=False, **options):
    Path("net.prototxt").write_text(text)
    Path("solver.prototxt").write_text('net: "net.prototxt" base_lr: 1e-9 lr_policy: "fixed" max_iter: 9 test_iter: 1')
    options["settings"] = {"input_shape": "3,8,8", **options.get("settings", {})}
    model = rewarm.load("solver.prototxt" if solver else "net.prototxt", allow_missing=True, **options)
    model.weights["fc/weights"] = np.eye(3)[: len(model.weights["fc/bias"]), ::-1] / 50
    return model


def scores_of(model, image, **options):
    with model.on("cpu", "onnxruntime") as net:
        return [each.score for each in sorted(net.classify(image, **options), key=lambda each: each.index)]


def metrics_of(model, **options):
    return rewarm.evaluate(model, engine="torch", quiet=True, **options)
