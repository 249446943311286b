"""Layers against formulas written out in NumPy, and against OpenCV 4."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rewarm
from rewarm.errors import RewarmWarning
from tests.caffe.nets import caffemodel, inputs, layer, normal, predict, run, saved

X = normal(2, 4, 7, 6)
FILLED = 'weight_filler { type: "gaussian" } bias_filler { type: "uniform" }'


def close(found, expected):
    assert found.shape == np.shape(expected)
    assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (
            "Convolution",
            f"convolution_param {{ num_output: 6 kernel_h: 3 kernel_w: 2 pad_h: 1 pad_w: 0 group: 2 {FILLED} }}",
        ),
        ("Deconvolution", f"convolution_param {{ num_output: 2 kernel_size: 3 stride: 2 pad: 1 {FILLED} }}"),
        ("InnerProduct", f"inner_product_param {{ num_output: 3 {FILLED} }}"),
        ("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }"),
        ("Pooling", "pooling_param { kernel_size: 2 stride: 2 }"),
        ("Pooling", "pooling_param { kernel_size: 2 stride: 2 ceil_mode: false }"),
        ("LRN", "lrn_param { local_size: 3 alpha: 0.5 }"),
        ("MVN", "mvn_param { across_channels: true }"),
        ("PReLU", 'prelu_param { filler { type: "uniform" } }'),
        ("Scale", 'scale_param { bias_term: true filler { type: "gaussian" } bias_filler { value: 2 } }'),
        ("Normalize", 'norm_param { across_spatial: false channel_shared: false scale_filler { type: "uniform" } }'),
        ("Permute", "permute_param { order: 0 order: 2 order: 3 order: 1 }"),
        ("ShuffleChannel", "shuffle_channel_param { group: 2 }"),
        ("Interp", "interp_param { zoom_factor: 2 }"),
        ("Flatten", "flatten_param { axis: 1 end_axis: 2 }"),
        ("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }"),
        ("ReLU6", ""),
        ("BNLL", ""),
    ],
    ids=lambda value: value.split(" ")[0],
)
def test_opencv_computes_the_same_from_the_files_that_we_write(kind, settings):
    cv2 = pytest.importorskip("cv2")
    start = 'input: "data" input_dim: 2 input_dim: 4 input_dim: 7 input_dim: 6\n'
    model = rewarm.load(saved("net.prototxt", start + layer(kind, settings=settings)), allow_missing=True)
    model.save("copy.prototxt")
    model.save("copy.caffemodel")
    peer = cv2.dnn.readNetFromCaffe("copy.prototxt", "copy.caffemodel")
    peer.setInput(X)
    close(predict(model, data=X)["out"], peer.forward())


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        ("Threshold", "threshold_param { threshold: 0.5 }", X > 0.5),
        ("Tile", "tile_param { axis: 2 tiles: 2 }", np.tile(X, (1, 1, 2, 1))),
        ("Reduction", "reduction_param { operation: ASUM axis: 2 coeff: 3 }", 3 * np.abs(X).sum((2, 3))),
        ("Log", "log_param { base: 2 shift: 9 }", np.log2(X + 9)),
        ("Clip", "clip_param { min: -1 max: 0.5 }", X.clip(-1, 0.5)),
        ("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }", X * 0.75),
        ("Upsample", "upsample_param { scale: 2 }", X.repeat(2, 2).repeat(2, 3)),
        ("CropCenter", "crop_center_param { crop_size: [0, 1, 2, 0] }", X[:, 1:-1, 2:-2]),
        ("Interp", "interp_param { shrink_factor: 3 pad_beg: -1 pad_end: -1 }", X[:, :, 1:6:4, 1:5:3]),
        ("MVN", "mvn_param { eps: 1 }", (X - X.mean((2, 3), keepdims=True)) / (X.std((2, 3), keepdims=True) + 1)),
        ("SPP", "spp_param { pyramid_height: 1 }", X.max((2, 3), keepdims=True)),
    ],
    ids=lambda value: value.split(" ")[0] if isinstance(value, str) else "",
)
def test_plain_formulas(kind, settings, expected):
    close(run(layer(kind, settings=settings), data=X)["out"], expected)


def test_argmax_gives_ties_to_the_highest_index():
    found = run(layer("ArgMax", settings="argmax_param { top_k: 2 out_max_val: true }"), data=[[3, 1, 3, 2]])
    assert found["out"].tolist() == [[[2, 0], [3, 3]]]


def test_unpooling_puts_each_maximum_back_in_its_place():
    layers = layer("Pooling", "data", "pool mask", "pooling_param { kernel_size: 2 stride: 2 }")
    found = run(layers + layer("Upsample", "pool mask", "out", "upsample_param { pad_out_h: true }"), data=X)["out"]
    padded = np.pad(X, ((0, 0), (0, 0), (0, 1), (0, 0)), constant_values=-9)
    best = padded.reshape(2, 4, 4, 2, 3, 2).max((3, 5)).repeat(2, 2).repeat(2, 3)[:, :, :7]
    assert_array_equal(found, np.where(best == X, X, 0))


def test_stochastic_pooling_is_a_weighted_mean_in_a_test():
    settings = "pooling_param { pool: STOCHASTIC kernel_size: 2 stride: 2 }"
    close(run(layer("Pooling", settings=settings), data=[[[[1, 3, 0], [0, 0, 0]]]])["out"], [[[[2.5, 0]]]])
    pyramid = layer("SPP", settings="spp_param { pool: STOCHASTIC pyramid_height: 2 }")
    close(run(pyramid, data=[[[[1, 3], [0, 4]]]])["out"], [[26 / 8, 1, 3, 0, 4]])


def bins(start, width, count, size):
    edges = ((math.floor(at * width + start), math.ceil((at + 1) * width + start)) for at in range(count))
    return [slice(min(max(low, 0), size), min(max(high, 0), size)) for low, high in edges]


def test_region_pooling_for_regions_inside_across_and_beyond_the_map():
    random = np.random.default_rng(0)
    corners = np.sort(random.integers(-6, 14, (40, 2, 2)), 1).reshape(40, 4)
    regions = np.column_stack([random.integers(0, 2, 40), corners])
    layers = layer("ROIPooling", "data rois", "best", "roi_pooling_param { pooled_h: 2 pooled_w: 2 }")
    layers += layer("PSROIPooling", "data rois", "mean", "psroi_pooling_param { output_dim: 1 group_size: 2 }")
    found = run(layers, data=X, rois=regions)
    for at, (image, left, top, right, bottom) in enumerate(regions):
        rows, columns = bins(top, (bottom - top + 1) / 2, 2, 7), bins(left, (right - left + 1) / 2, 2, 6)
        for row, column in itertools.product((0, 1), (0, 1)):
            box = X[image, :, rows[row], columns[column]]
            close(found["best"][at, :, row, column], box.max((1, 2)) if box.size else np.zeros(4))
            close(found["mean"][at, 0, row, column], box[row * 2 + column].mean() if box.size else 0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_an_lstm_resets_on_cont_and_carries_its_state_between_calls():
    x, cont = normal(4, 2, 3), np.array([[0, 0], [1, 1], [1, 0], [1, 1]])
    weights, bias, recurrent = normal(8, 3, seed=1), normal(8, seed=2), normal(8, 2, seed=3)
    hidden, cell, expected = np.zeros((2, 2)), np.zeros((2, 2)), []
    for now, goes_on in zip(x, cont[..., None], strict=True):
        admit, keep, emit, candidate = np.split(now @ weights.T + bias + (hidden * goes_on) @ recurrent.T, 4, 1)
        cell = goes_on * sigmoid(keep) * cell + sigmoid(admit) * np.tanh(candidate)
        hidden = sigmoid(emit) * np.tanh(cell)
        expected.append(hidden)
    text = inputs(x=(2, 2, 3), cont=(2, 2)) + layer("LSTM", "x cont", settings="recurrent_param { num_output: 2 }")
    model = rewarm.load(saved("net.prototxt", text), caffemodel(out=[weights, bias, recurrent]))
    with model.on("cpu", "torch") as net:
        halves = [net.predict({"x": x[half], "cont": cont[half]})["out"] for half in (slice(2), slice(2, 4))]
        close(np.concatenate(halves), expected)
        close(net.predict({"x": x[:, :1], "cont": cont[:, :1]})["out"], np.array(expected)[:, :1])


def test_detections_are_suppressed_within_a_class_and_ordered():
    priors = np.array([[0, 0, 0.5, 0.5], [0.05, 0, 0.55, 0.5], [0.5, 0.5, 1, 1]])
    scores = [[0.9, 0.8, 0.1], [0.9, 0.9, 0.7], [0.9, 0.6, 0.2]]
    settings = "detection_output_param { num_classes: 3 confidence_threshold: 0.5 nms_param { nms_threshold: 0.5 } }"
    found = run(
        layer("DetectionOutput", "offsets scores priors", settings=settings),
        offsets=np.zeros((1, 12)),
        scores=np.reshape(scores, (1, 9)),
        priors=np.stack([priors.ravel(), np.ones(12)])[None],
    )
    close(found["out"][0, 0], [[0, 1, 0.9, *priors[1]], [0, 1, 0.6, *priors[2]], [0, 2, 0.7, *priors[1]]])


EDGE_NET = (
    layer(
        "Convolution",
        "data",
        "conv",
        "convolution_param { num_output: 1 kernel_size: 1 pad: 3 weight_filler { value: 1 } }",
    )
    + layer("Pooling", "conv", "pool", "pooling_param { pool: AVE kernel_size: 2 stride: 2 }")
    + layer(
        "Deconvolution",
        "pool",
        "up",
        'convolution_param { num_output: 1 kernel_size: 4 stride: 2 weight_filler { type: "bilinear" } }',
    )
    + layer("Split", "up", "whole cut")
    + layer("Crop", "cut data")
)


def test_a_crop_after_a_deconvolution_warns_and_can_be_aligned():
    ramp = np.arange(81, dtype=np.float32).reshape(1, 1, 9, 9)
    with pytest.warns(RewarmWarning, match=r"would cut at \(4, 4\)"):
        found = run(EDGE_NET, data=ramp)
    assert_array_equal(found["out"], found["whole"][..., :9, :9])
    assert_array_equal(run(EDGE_NET, settings={"crop": "corner"}, data=ramp)["out"], found["out"])
    assert_array_equal(run(EDGE_NET, settings={"crop": "centre"}, data=ramp)["out"], found["whole"][..., 4:13, 4:13])
    # Pooling and interpolating leave a ramp as it is, so an aligned crop gives the input back.
    close(run(EDGE_NET, settings={"crop": "aligned"}, data=ramp)["out"][..., 2:-2, 2:-2], ramp[..., 2:-2, 2:-2])


def test_an_even_slice_and_a_pyramid_follow_the_size_that_is_fed():
    layers = layer("Slice", tops="left right", settings="slice_param { axis: 3 }")
    layers += layer("SPP", "right", settings="spp_param { pyramid_height: 2 }")
    found = predict(rewarm.load(saved("net.prototxt", inputs(data=(1, 4, 8, 8)) + layers)), data=X)
    assert_array_equal(found["left"], X[..., :3])
    assert found["out"].shape == (2, 20)


def test_silence_hides_a_blob_unless_the_net_has_no_other_output():
    silenced = layer("ReLU") + layer("Silence", "out", "", name="hush")
    assert run(silenced + layer("TanH", tops="other"), data=X).keys() == {"other"}
    assert run(silenced, data=X).keys() == {"out"}


def test_proposals_feed_region_pooling():
    scores, offsets = np.zeros((1, 18, 2, 2)), np.zeros((1, 36, 2, 2))
    scores[0, 9, 1, 1], scores[0, 9, 1, 0], scores[0, 12, 0, 0] = 0.9, 0.8, 0.7
    offsets[0, 0, 1] = 1
    layers = layer("Proposal", "scores offsets size", "rois sure", "proposal_param { post_nms_topn: 2 }")
    layers += layer("Split", "rois", "shown read")
    layers += layer("ROIPooling", "data read", "out", "roi_pooling_param { pooled_h: 1 pooled_w: 1 }")
    found = run(layers, scores=scores, offsets=offsets, size=[[60, 500, 1]], data=X[:1])
    # The first anchor is 184 x 96 around (24, 24), moved right by its width. Its neighbour overlaps it too much.
    close(found["shown"], [[0, 116, 0, 300, 59], [0, 0, 0, 72, 59]])
    close(found["sure"], [[0.9], [0.7]])
    close(found["out"][1, :, 0, 0], X[0].max((1, 2)))


def test_settings_and_fork_fields_survive_in_a_caffemodel_that_is_opened_alone():
    pool = layer("Pooling", "out", "small", "pooling_param { kernel_size: 2 stride: 2 ceil_mode: false engine: MKL }")
    expected = run(EDGE_NET + pool, settings={"crop": "aligned"}, data=X[:, :1])["small"]
    rewarm.load("net.prototxt", settings={"crop": "aligned"}).save("alone.caffemodel")
    close(predict(rewarm.load("alone.caffemodel"), data=X[:, :1])["small"], expected)


def test_the_batch_norms_of_segnet_and_pspnet():
    scale, bias, mean, variance = np.abs(normal(4, 1, 4, 1, 1))
    segnet = run(layer("BN", settings="bn_param { bn_mode: INFERENCE }"), caffemodel(out=[scale, bias]), data=X)
    close(segnet["out"], X * scale + bias)
    pspnet = run(
        layer("BN", settings="bn_param { frozen: true }"), caffemodel(out=[scale, bias, mean, variance]), data=X
    )
    close(pspnet["out"], (X - mean) / np.sqrt(variance + 1e-5) * scale + bias)
