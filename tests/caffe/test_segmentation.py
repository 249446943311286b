"""Nets that label each pixel, and their data."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.special import log_softmax

import rewarm
from rewarm.data.segmentation.pairs import pairs_in
from tests.caffe.nets import ON_CPU, layer, run, saved

IGNORED = 3


def write_pair(image, mask, seed, size=(16, 16)):
    random, classes = np.random.default_rng(seed), np.zeros(size, np.uint8)
    for label in (1, 2):
        y, x = random.integers(0, 10, 2)
        classes[y : y + 6, x : x + 6] = label
    pixels = (np.eye(3) * 150)[classes] + random.uniform(0, 100, (*size, 3))
    classes[0] = IGNORED
    for path, array in ((image, pixels.astype(np.uint8)), (mask, classes)):
        Image.fromarray(array).save(saved(path, b""))
    return classes


def write_segnet(source):
    def convolution(bottom, top, width):
        settings = f'num_output: {width} kernel_size: 3 pad: 1 weight_filler {{ type: "msra" }}'
        return layer("Convolution", bottom, top, f"convolution_param {{ {settings} }}")

    text = source + convolution("data", "down", 12)
    text += layer("BN", "down", "normal", "bn_param { scale_filler { value: 1 } }") + layer("ReLU", "normal", "active")
    text += layer("Pooling", "active", "pooled mask", "pooling_param { kernel_size: 2 stride: 2 }")
    text += layer("Upsample", "pooled mask", "up") + convolution("up", "scores", 3)
    weighting = f"loss_param {{ ignore_label: {IGNORED} weight_by_label_freqs: true class_weighting: [0.7, 1, 1] }}"
    text += layer("SoftmaxWithLoss", "scores label", "loss", weighting) + layer("Accuracy", "scores label", "accuracy")
    saved("net.prototxt", text)
    rule = 'type: "Adam" momentum: 0.9 base_lr: 0.03 lr_policy: "fixed"'
    return saved("solver.prototxt", f'net: "net.prototxt" {rule} max_iter: 60 test_iter: 1 test_interval: 1000')


DENSE = layer("DenseImageData", "", "data label", 'dense_image_data_param { source: "pairs.txt" batch_size: 4 }')


def test_a_segnet_learns_from_folders_and_writes_a_mask(cli):
    truth = [write_pair(f"set/images/{at}.png", f"set/masks/{at}.png", at) for at in range(40)]
    trained = rewarm.train(write_segnet(DENSE), data="set", seed=0, quiet=True, **ON_CPU)
    assert trained.metrics["mean_iou"] > 0.8
    assert cli("predict", trained.snapshot, "set/images/9.png", "--out", "mask.png", "--engine", "torch")[0] == 0
    assert (np.asarray(Image.open("mask.png")) == truth[9])[1:].mean() > 0.9


def test_mean_iou_counts_the_labelled_pixels_of_a_list():
    truth = np.array([write_pair(f"a/{at}.png", f"b/{at}.png", at) for at in range(4)])
    saved("pairs.txt", "".join(f"a/{at}.png b/{at}.png\n" for at in range(4)))
    trained = rewarm.train(write_segnet(DENSE), steps=3, quiet=True, **ON_CPU)
    images = np.array([np.asarray(Image.open(f"a/{at}.png"))[..., ::-1].transpose(2, 0, 1) for at in range(4)])
    with trained.model.on(**ON_CPU) as net:
        found, truth = net.predict(images.astype(np.float32))["scores"].argmax(1)[:, 1:], truth[:, 1:]
    ious = [((found == each) & (truth == each)).sum() / ((found == each) | (truth == each)).sum() for each in range(3)]
    assert trained.metrics["mean_iou"] == pytest.approx(np.mean(ious))


def test_fcns_data_layer_reads_voc_with_images_of_any_size():
    for at in range(3):
        write_pair(f"voc/JPEGImages/{at}.jpg", f"voc/SegmentationClass/{at}.png", at, (16 + 2 * at, 20 - 2 * at))
    saved("voc/ImageSets/Segmentation/train.txt", "0\n2\n")
    settings = "{'voc_dir': 'voc', 'split': 'train', 'mean': (104.0, 116.5, 122.5)}"
    source = f'python_param {{ module: "voc_layers" layer: "VOCSegDataLayer" param_str: "{settings}" }}'
    trained = rewarm.train(write_segnet(layer("Python", "", "data label", source)), steps=2, quiet=True, **ON_CPU)
    assert trained.model.describe().inputs["data"] == (1, 3, 20, 20)
    assert trained.model._data.picture.mean.array.ravel().tolist() == [104, 116.5, 122.5]


@pytest.mark.parametrize(
    "layout",
    [
        "{0}/images/{1}.png {0}/masks/{1}_mask.png",
        "images/{0}/{1}.jpg masks/{0}/{1}.png",
        "{0}/{1}.png {0}annot/{1}.png",
    ],
)
def test_the_usual_layouts_give_their_splits(layout):
    for at, split in enumerate(("train", "train", "val")):
        write_pair(*layout.format(split, at).split(), at)
    assert [[each.image.stem for each in pairs_in(Path(), split)] for split in ("train", "test")] == [["0", "1"], ["2"]]


def test_a_missing_or_wrong_mask_is_named():
    write_pair("set/images/a.png", "set/masks/a.png", 0)
    write_pair("set/images/b.png", "set/masks/c.png", 0)
    with pytest.raises(rewarm.RewarmError, match=r"b\.png has no mask"):
        rewarm.train(write_segnet(DENSE), data="set", quiet=True, **ON_CPU)
    Image.fromarray(np.full((16, 16), 9, np.uint8)).save("set/masks/b.png")
    with pytest.raises(rewarm.RewarmError, match=r"b\.png: the first sample with the label 9"):
        rewarm.train("solver.prototxt", data="set", quiet=True, **ON_CPU)


def test_class_weighting_weighs_each_pixels_term():
    random = np.random.default_rng(0)
    scores, labels = random.standard_normal((2, 3, 4, 4)), random.integers(4, size=(2, 1, 4, 4))
    text = layer(
        "SoftmaxWithLoss", "scores label", settings="loss_param { ignore_label: 3 class_weighting: [1, 2, 5] }"
    )
    terms = -np.take_along_axis(log_softmax(scores, 1), labels % 3, 1) * np.array([1, 2, 5, 0])[labels]
    assert run(text, scores=scores, label=labels)["out"] == pytest.approx(terms.sum() / (labels < 3).sum(), rel=1e-5)


@pytest.mark.parametrize(("crop", "faint", "weight"), [("Crop", 0, 1), ("AutoCrop", 2, 1.1)], ids=["HED", "RCF"])
def test_an_edge_detectors_loss_is_balanced(crop, faint, weight):
    levels = np.random.default_rng(0).choice(np.uint8([0, 0, 0, 60, 255]), (8, 8))
    Image.fromarray(levels).save("edges.png")
    saved("pairs.txt", "edges.png edges.png")
    text = layer("ImageLabelmapData", "", "data label", 'image_data_param { source: "pairs.txt" batch_size: 1 }')
    text += layer(
        "Convolution", tops="c", settings="convolution_param { num_output: 1 kernel_size: 1 bias_filler { value: 1 } }"
    )
    saved("net.prototxt", text + layer(crop, "c data") + layer("SigmoidCrossEntropyLoss", "out label", "loss"))
    solver = saved("solver.prototxt", 'net: "net.prototxt" base_lr: 0.1 lr_policy: "fixed" max_iter: 1')
    labels = np.select([levels == 255, levels == 60], [1, faint])
    edges, rest = (labels == 1).sum(), (labels == 0).sum()
    expected = edges * rest / (edges + rest) * (np.logaddexp(0, -1) + weight * np.logaddexp(0, 1))
    assert rewarm.train(solver, quiet=True, **ON_CPU).losses[0] == pytest.approx(expected, rel=1e-5)
