"""The forks' layers against plain loops written from their sources, and nets with layers that rewarm lacks."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.special import expit, softmax

import rewarm
from tests.caffe.nets import ON_CPU, inputs, layer, make_project, predict, run, saved
from tests.caffe.test_ssd import overlap

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((2, 4, 4, 6)).astype(np.float32)
CLIP = RANDOM.standard_normal((2, 2, 5, 5, 4)).astype(np.float32)


def blobs(*arrays):
    return " ".join(
        f"blobs {{ shape {{ dim: {list(np.shape(each))} }} data: {np.ravel(each).tolist()} }}" for each in arrays
    )


def reorganised(x):
    result = np.empty(x[0].size * len(x))
    for at, (n, k, j, i) in enumerate(np.ndindex(x.shape)):
        result[at] = x.flat[i * 2 + k % 2 + 12 * (j * 2 + k // 2 + 8 * n)]
    return result.reshape(2, 16, 2, 3)


def spatial_dropout(phase):
    stated = f"param_str: \"{{'phase': '{phase}', 'p': '0.25'}}\""
    return f'python_param {{ module: "spatial_dropout" layer: "SpatialDropoutLayer" {stated} }}'


def by_channel(*arrays):
    return [np.reshape(each, (-1, 1, 1)) for each in arrays]


MEAN, VARIANCE, SCALE, BIAS = RANDOM.uniform(0.5, 2, (4, 4))
NORMALISED = (X - by_channel(MEAN)[0]) / np.sqrt(by_channel(VARIANCE)[0] + 1e-5) * by_channel(SCALE)[0] + by_channel(
    BIAS
)[0]
BY_BATCH = (X - X.mean((0, 2, 3), keepdims=True)) / X.std((0, 2, 3), keepdims=True)


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        ("Flip", "", X[..., ::-1]),
        ("Flip", "flip_param { flip_width: false flip_height: true }", X[:, :, ::-1]),
        ("Reverse", "", X[::-1]),
        ("Transpose", "transpose_param { dim: [3, 2, 0, 1] }", X.transpose(3, 2, 0, 1)),
        ("Reorg", "reorg_param { stride: 2 }", reorganised(X)),
        ("SeLu", "", torch.selu(torch.from_numpy(X)).numpy()),
        ("SeLuDropout", "selu_dropout_param { dropout_ratio: 0.2 }", X),
        ("Python", spatial_dropout("TEST"), X / 0.75),
        ("Insanity", "insanity_param { lb: 3 ub: 5 }", np.where(X > 0, X, X * np.log(5 / 3) / 2)),
        ("Normalize", "normalize_param { }", X / np.sqrt((X * X).sum(1, keepdims=True) + 1e-6)),
        ("BatchNorm", blobs(3 * MEAN, 3 * VARIANCE, [3], SCALE, BIAS), NORMALISED),
        ("BatchNorm", blobs(MEAN, VARIANCE, [1], SCALE, BIAS), NORMALISED),
        ("BatchNorm", blobs(SCALE, BIAS, MEAN, VARIANCE, [7]), NORMALISED),
        ("BN", blobs(SCALE, BIAS, MEAN, VARIANCE), NORMALISED),
        (
            "BN",
            "bn_param { bn_mode: LEARN } " + blobs(SCALE, BIAS),
            BY_BATCH * by_channel(SCALE)[0] + by_channel(BIAS)[0],
        ),
    ],
    ids=lambda each: each[:20] if isinstance(each, str) else "",
)
def test_layers_of_one_bottom(kind, settings, expected):
    np.testing.assert_allclose(run(layer(kind, settings=settings), data=X)["out"], expected, atol=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        layer("Insanity", settings="insanity_param { lb: 2 }"),
        layer("Concat", "data data", settings="concat_param { per_fla_fuse: true }"),
    ],
    ids=["lb", "per_fla_fuse"],
)
def test_a_saved_caffemodel_keeps_the_forks_fields(text):
    expected = run(text, data=X)["out"]
    rewarm.load("net.prototxt").save("net.caffemodel")
    np.testing.assert_array_equal(predict(rewarm.load("net.caffemodel"), data=X)["out"], expected)


def test_layers_of_two_bottoms():
    text = layer("ChannelScale", "data plane", "scaled") + layer(
        "Concat", "data plane", "joined", "concat_param { per_fla_fuse: true }"
    )
    text += layer(
        "Python", "dot data", "spread", 'python_param { module: "caffe_traininglayers" layer: "SpatialRepLayer" }'
    )
    found = run(text, data=X, plane=X[:, :1], dot=X[..., :1, :1])
    np.testing.assert_allclose(found["scaled"], X * X[:, :1])
    np.testing.assert_array_equal(found["spread"], np.broadcast_to(X[..., :1, :1], X.shape))
    np.testing.assert_array_equal(
        found["joined"][..., 0, 0], np.hstack([X.transpose(0, 2, 3, 1).reshape(2, -1), X[:, 0].reshape(2, -1)])
    )


@pytest.mark.parametrize(
    ("kind", "settings"), [("Upsample", ""), ("Unpooling", "unpooling_param { kernel_size: 2 stride: 2 }")]
)
def test_unpooling_puts_each_maximum_back(kind, settings):
    text = layer("Pooling", tops="pooled mask", settings="pooling_param { kernel_size: 2 stride: 2 }")
    maxima = X.reshape(2, 4, 2, 2, 3, 2).max((3, 5)).repeat(2, 2).repeat(2, 3)
    np.testing.assert_array_equal(
        run(text + layer(kind, "pooled mask", settings=settings), data=X)["out"], X * (maxima == X)
    )


@pytest.mark.parametrize(("kind", "settings"), [("AutoCrop", {}), ("Crop", {"crop": "aligned"})])
def test_an_aligned_crop_brings_a_pixel_back_to_its_place(kind, settings):
    dot = np.zeros((1, 1, 8, 8))
    dot[0, 0, 2:4, 4:6] = 1
    text = layer(
        "Convolution",
        tops="wide",
        settings="convolution_param { num_output: 1 kernel_size: 1 pad: 4 bias_term: false } " + blobs([1]),
    )
    text += layer("Pooling", "wide", "small", "pooling_param { kernel_size: 2 stride: 2 }")
    up = 'convolution_param { num_output: 1 kernel_size: 4 stride: 2 weight_filler { type: "bilinear" } }'
    found = run(text + layer("Deconvolution", "small", "up", up) + layer(kind, "up data"), settings=settings, data=dot)
    np.testing.assert_array_equal(found["out"] == found["out"].max(), dot)


def test_c3ds_layers():
    weights = RANDOM.standard_normal((3, 2, 2, 3, 3)).astype(np.float32)
    window = "kernel_size: 3 kernel_depth: 2 pad: 1 stride: 2 bias_term: false"
    text = layer(
        "Convolution3D", tops="new", settings=f"convolution3d_param {{ num_output: 3 {window} }} {blobs(weights)}"
    )
    text += layer("Deconvolution3D", "new", "old", f"convolution_param {{ num_output: 2 {window} }} {blobs(weights)}")
    pooling = "pooling3d_param {{ pool: {} kernel_size: 2 kernel_depth: 2 stride: 2 temporal_stride: 2 }}"
    found = run(
        text + "".join(layer("Pooling3D", tops=each, settings=pooling.format(each)) for each in ("MAX", "AVE")),
        data=CLIP,
    )
    geometry = (torch.from_numpy(weights), None, (1, 2, 2), (0, 1, 1))
    np.testing.assert_allclose(
        found["old"], torch.conv_transpose3d(torch.conv3d(torch.from_numpy(CLIP), *geometry), *geometry), atol=1e-4
    )
    for place in np.ndindex(2, 2, 3, 3, 2):
        values = CLIP[*place[:2], *(slice(2 * each, 2 * each + 2) for each in place[2:])]
        assert (found["MAX"][place], found["AVE"][place]) == pytest.approx((values.max(), values.mean()), abs=1e-6)


@pytest.mark.parametrize(("kind", "pool"), [("MAX", F.max_pool3d), ("AVE", F.avg_pool3d)])
def test_pooling_takes_a_window_for_each_axis(kind, pool):
    windows = {
        "own": "kernel_size: [3, 2, 1] stride: [2, 2, 1] pad: [1, 0, 0]",
        "cube": "kernel_size: 2",
        "whole": "global_pooling: true",
    }
    text = "".join(
        layer("Pooling", tops=top, settings=f"pooling_param {{ pool: {kind} {window} }}")
        for top, window in windows.items()
    )
    rewarm.load(saved("net.prototxt", inputs(data=CLIP.shape) + text)).save("net.caffemodel")
    found, clip = predict(rewarm.load("net.caffemodel"), data=CLIP), torch.from_numpy(CLIP)
    np.testing.assert_allclose(found["own"], pool(clip, (3, 2, 1), (2, 2, 1), (1, 0, 0), ceil_mode=True), atol=1e-6)
    np.testing.assert_allclose(found["cube"], pool(clip, 2, 1), atol=1e-6)
    np.testing.assert_allclose(found["whole"], pool(clip, CLIP.shape[2:]), atol=1e-6)


def test_normalize_gives_the_norm_as_a_second_top():
    found, norm = run(layer("Normalize", tops="unit norm"), data=X), np.linalg.norm(X, axis=1, keepdims=True)
    np.testing.assert_allclose(found["norm"], norm, rtol=1e-4)
    np.testing.assert_allclose(found["unit"], X / norm, rtol=1e-4)


def test_the_ocr_forks_lstm_and_decoder():
    x, (weights, recurrent, bias) = (
        X.reshape(12, 4, 4),
        (RANDOM.standard_normal(each) for each in ((12, 4), (12, 3), 12)),
    )
    hidden, cell, steps = np.zeros((4, 3)), 0, []
    for step in x:
        admit, keep, emit, candidate = np.split(step @ weights.T + hidden @ recurrent.T + bias, 4, 1)
        cell = expit(keep) * cell + expit(admit) * np.tanh(candidate)
        steps.append(hidden := expit(emit) * np.tanh(cell))
    text = layer("Lstm", settings=f"lstm_param {{ num_output: 3 }} {blobs(weights, recurrent, bias)}")
    found = run(text + layer("CTCGreedyDecoder", tops="labels"), data=x)
    np.testing.assert_allclose(found["out"], steps, atol=1e-5)
    for row, best in zip(found["labels"][..., 0, 0].tolist(), x.argmax(2).T, strict=True):
        assert row == ([label for label, _ in itertools.groupby(best) if label] + [-1] * 12)[:12]


def test_a_dense_block():
    filters = [RANDOM.standard_normal((2, width, 3, 3)) for width in (4, 6)]
    scales, biases, means, variances = ([RANDOM.uniform(0.5, 2, (width, 1, 1)) for width in (4, 6)] for _ in range(4))
    x = X.astype(float)
    for at in range(2):
        active = np.maximum(scales[at] * (x - means[at] / 2) / np.sqrt(variances[at] / 2 + 1e-5) + biases[at], 0)
        x = np.hstack([x, torch.conv2d(torch.from_numpy(active), torch.from_numpy(filters[at]), padding=1)])
    settings = "denseblock_param { numTransition: 2 growthRate: 2 } " + blobs(
        *filters, *scales, *biases, *means, *variances, [2]
    )
    np.testing.assert_allclose(run(layer("DenseBlock", settings=settings), data=X)["out"], x, atol=1e-3)


@pytest.mark.parametrize("version", ["v2", "v3", "gaussian"])
def test_the_detection_outputs_of_yolos_ports(version):
    step, anchors, rows = 1 + (version == "gaussian"), np.array([[1.0, 2], [3, 1.5]]), []
    x = RANDOM.standard_normal((1, 2, 4 * step + 4, 3, 3))
    for at, row, column, label in itertools.product(range(2), range(3), range(3), range(3)):
        own = x[0, at, :, row, column]
        score = expit(own[4 * step]) * (softmax if version == "v2" else expit)(own[-3:])[label]
        score *= 1 - expit(own[1:8:2]).mean() * (step - 1)
        centre = (expit(own[[0, step]]) + np.array([column, row])) / 3
        half = np.exp(own[[2 * step, 3 * step]]) * anchors[at] / 6
        rows += [[0, label + 1, score, *centre - half, *centre + half]] * int(score > 0.1)
    kept = []
    for row in sorted(rows, key=lambda row: -row[2]):
        kept += [row] * all(overlap(row[3:], other[3:]) < 0.45 for other in kept)
    common = "num_classes: 3 num_box: 2 confidence_threshold: 0.1"
    if version == "v2":
        text = layer(
            "YoloDetectionOutput", settings=f"yolo_detection_output_param {{ {common} biases: [1, 2, 3, 1.5] }}"
        )
    else:
        own = f"biases: [9, 9, 8, 16, 24, 12] mask: [1, 2] anchors_scale: 8 gaussian_box: {step - 1}"
        text = layer("Yolov3DetectionOutput", settings=f"yolov3_detection_output_param {{ {common} {own} }}")
    np.testing.assert_allclose(run(text, data=x.reshape(1, -1, 3, 3))["out"][0, 0], kept, atol=1e-5)


def test_offsets_for_twice_the_priors_mean_textboxes():
    text = layer("PriorBox", "grid image", "priors", "prior_box_param { min_size: 2 }")
    text += layer(
        "DetectionOutput",
        "offsets scores priors",
        settings="detection_output_param { num_classes: 2 nms_param { nms_threshold: 1 } }",
    )
    found = run(
        text, grid=X[:1, :, :1, :2], image=np.zeros((1, 3, 8, 8)), offsets=np.zeros((1, 16)), scores=np.ones((1, 8))
    )
    np.testing.assert_allclose(found["out"][0, 0, :, 3:] * 8, [[1, 3, 3, 5], [1, 7, 3, 9], [5, 3, 7, 5], [5, 7, 7, 9]])


def test_offsets_for_21_priors_of_three_sizes_mean_faceboxes():
    text = layer("PriorBox", "grid image", "priors", "prior_box_param { min_size: [32, 64, 128] step: 32 }")
    settings = "detection_output_param { num_classes: 2 nms_param { nms_threshold: 1 } }"
    text += layer("DetectionOutput", "offsets scores priors", settings=settings)
    arrays = {"offsets": np.zeros((1, 168)), "scores": np.ones((1, 84))}
    found, expected = run(text, grid=X[:1, :, :1, :2], image=np.zeros((1, 3, 32, 64)), **arrays), []
    for centre in (16, 48):
        for size, places, step in ((32, range(-2, 2), 8), (64, range(-1, 1), 16), (128, [0], 0)):
            for i, j in itertools.product(places, places):
                x, y, half = centre + j * step, 16 + i * step, (size - 1) / 2
                expected.append([(x - half) / 64, (y - half) / 32, (x + half) / 64, (y + half) / 32])
    np.testing.assert_allclose(found["out"][0, 0, :, 3:], expected, atol=1e-6)


def test_the_forks_dropouts_in_training():
    x = RANDOM.standard_normal((8, 50, 3, 3)).astype(np.float32)
    text = layer("Python", "x", "maps", f"phase: TRAIN {spatial_dropout('TRAIN')}")
    found = run(text + layer("SeLuDropout", "x", "alpha", "phase: TRAIN"), x=x)
    kept = found["maps"].any((2, 3), keepdims=True)
    np.testing.assert_allclose(found["maps"], x * kept / 0.75, rtol=1e-6)
    scale = (0.9 * (1 + 1.75809934**2 * 0.1)) ** -0.5
    restored = (found["alpha"] - scale * 0.1 * 1.75809934) / scale
    dropped = np.isclose(restored, -1.75809934, atol=1e-5)
    np.testing.assert_allclose(restored[~dropped], x[~dropped], atol=1e-5)
    assert (kept.mean(), dropped.mean()) == pytest.approx((0.75, 0.1), rel=0.15)


OBLONG = 'data_param { source: "gone" batch_size: 2 } transform_param { crop_height: 12 crop_width: 6 }'


@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        (layer("HDF5Data", "", "x zoomed y", 'hdf5_data_param { source: "gone" batch_size: 2 }'), (2, 1, 28, 28)),
        (
            layer(
                "VideoData", "", "x zoomed y", "v_param { crop_size: 9 new_length: 5 num_segments: 3 modality: FLOW }"
            ),
            (1, 30, 9, 9),
        ),
        (layer("Data", "", "x zoomed", OBLONG), (2, 1, 12, 6)),
    ],
    ids=["several images", "stacked frames", "an oblong crop"],
)
@pytest.mark.filterwarnings("ignore::rewarm.RewarmWarning")
def test_the_shapes_of_absent_data_follow_from_the_net(source, shapes):
    pooled = layer("Pooling", "zoomed", "small", "pooling_param { kernel_size: 2 }")
    model = rewarm.load(saved("net.prototxt", source + EDGE + pooled))
    assert model.describe().inputs == {"x": shapes, "zoomed": shapes}


@pytest.mark.filterwarnings("ignore::rewarm.RewarmWarning")
def test_an_oblong_crop_is_refused_in_training():
    solver = make_project()
    saved("train_val.prototxt", Path("train_val.prototxt").read_text().replace("scale:", "crop_height: 6 scale:"))
    with pytest.raises(rewarm.RewarmError, match="crop_height in its transform_param"):
        rewarm.train(solver, quiet=True, **ON_CPU)


@pytest.mark.filterwarnings("ignore::rewarm.RewarmWarning")
def test_the_batch_of_a_sequence_net_follows_from_its_markers():
    text = layer("Python", "", "x label markers", 'python_param { module: "video" layer: "Read" }')
    text += layer("InnerProduct", "x", "fc", "inner_product_param { num_output: 5 }")
    text += layer("Reshape", "fc", "steps", "reshape_param { shape { dim: [4, 2, 5] } }")
    text += layer("Reshape", "markers", "goes_on", "include { phase: TRAIN } reshape_param { shape { dim: [4, 2] } }")
    text += layer("LSTM", "steps goes_on", settings="recurrent_param { num_output: 3 }")
    model = rewarm.load(saved("net.prototxt", text), settings={"input_shape": "3,2,2"})
    assert model.describe().inputs == {"x": (8, 3, 2, 2), "markers": (8,)}


def test_losses_of_the_r_cnn_forks():
    fixed = "loss_param { normalization: PRE_FIXED pre_fixed_normalizer: 8 }"
    text = layer("SoftmaxWithLoss", "scores label", "classes", fixed)
    text += layer("SmoothL1Loss", "data zeros inside data", "boxes", "smooth_l1_loss_param { sigma: 2 }")
    found = run(text, scores=np.zeros((4, 2)), label=np.zeros(4), data=X, zeros=0 * X, inside=X > 0)
    errors = np.maximum(X, 0)
    assert found["classes"] == pytest.approx(4 * np.log(2) / 8)
    assert found["boxes"] == pytest.approx(
        (X * np.where(errors < 1 / 4, 2 * errors**2, errors - 1 / 8)).sum() / 2, rel=1e-5
    )


def test_bayesian_dropout_draws_anew_in_each_prediction(place):
    text = inputs(data=(1, 1000)) + layer("Dropout", settings="dropout_param { sample_weights_test: true }")
    with rewarm.load(saved("net.prototxt", text)).on(**place) as net:
        first, second = (net.predict(np.ones((1, 1000), np.float32))["out"] for _ in range(2))
    assert set(first.flat) == {0, 2} and abs(first.mean() - 1) < 0.1 and 0.4 < (first != second).mean() < 0.6


@pytest.mark.parametrize(
    ("fields", "rates", "momenta"),
    [
        ("warmup_iter: 2 warmup_start_lr: 0.1 momentum: 0.25", [0.1, 0.2, 0.3, 0.3], [0.25, 0.5, 0.25, 0.25]),
        ("rampup_interval: 2 rampup_lr: 0.1", [0.1, 0.15, 0.3, 0.3], [0] * 4),
        ('lr_policy: "poly" power: 1 min_lr: 0.1', [0.3, 0.25, 0.2, 0.15], [0] * 4),
        ('lr_policy: "multifixed" stagelr: [0.5, 0.1] stageiter: [1, 2]', [0.5, 0.5, 0.1, 0.1], [0] * 4),
        ('momentum_policy: "poly" momentum: 0.5 max_momentum: 0.9', [0.3] * 4, [0.5, 0.6, 0.7, 0.8]),
    ],
)
def test_the_forks_schedules(fields, rates, momenta):
    text = layer("DummyData", "", "one", "dummy_data_param { shape { dim: [1, 1] } data_filler { value: 1 } }")
    saved(
        "net.prototxt",
        text
        + layer("InnerProduct", "one", "fit", "inner_product_param { num_output: 1 bias_term: false }")
        + layer("EuclideanLoss", "fit one"),
    )
    policy = 'lr_policy: "fixed"' * ("lr_policy" not in fields)
    solver = saved("solver.prototxt", f'net: "net.prototxt" base_lr: 0.3 max_iter: 4 {policy} {fields}')
    error, velocity, losses = -1, 0, []
    for rate, momentum in zip(rates, momenta, strict=True):
        losses.append(error**2 / 2)
        error -= (velocity := momentum * velocity + rate * error)
    assert rewarm.train(solver, quiet=True, **ON_CPU).losses == pytest.approx(losses, abs=1e-6)


EDGE = layer(
    "Convolution", "x", "edge", 'convolution_param { num_output: 2 kernel_size: 3 weight_filler { type: "gabor" } }'
)


@pytest.mark.parametrize(
    "end",
    [
        layer("MyLoss", "edge y", "cost"),
        layer("Strange", "edge y", "cost", "loss_weight: 1"),
        layer("AngularError", "edge y", "accuracy"),
        layer("MatWrite", "edge", "", name="file"),
        layer("Margin", "edge y", "scores angle") + layer("SoftmaxWithLoss", "scores y", "cost"),
        layer("Eltwise", "edge y", "masked") + layer("EuclideanLoss", "masked y", "cost"),
    ],
    ids=["by type", "by weight", "by name", "a writer", "a head that reads labels", "masked by labels"],
)
def test_prediction_does_without_unknown_data_and_scoring_layers(end):
    with pytest.warns(rewarm.RewarmWarning, match=r"prediction does without .*MyPictures"):
        model = rewarm.load(
            saved("net.prototxt", layer("MyPictures", "", "x y") + EDGE + end), settings={"input_shape": "3,8,8"}
        )
    assert (model.describe().inputs, model.describe().outputs) == ({"x": (1, 3, 8, 8)}, {"edge": (1, 2, 6, 6)})


def test_an_unknown_layer_that_computes_a_result_is_never_dropped():
    text = inputs(x=X.shape, y=(2,)) + layer("TanH", "x", "edge") + layer("MyOutput", "edge", "boxes")
    net = saved("net.prototxt", text + layer("MyAccuracy", "boxes y", "score"))
    with pytest.raises(rewarm.RewarmError, match=r"(?s)1 type.*MyOutput.*register_layer.*outputs=edge"):
        rewarm.load(net)
    np.testing.assert_allclose(
        predict(rewarm.load(net, settings={"outputs": "edge"}), x=X)["edge"], np.tanh(X), atol=1e-6
    )


def test_an_unknown_filler_matters_only_when_it_must_fill():
    net = saved("net.prototxt", inputs(x=X.shape) + EDGE)
    assert rewarm.load(net).describe().parameters == 74
    with pytest.raises(rewarm.RewarmError, match="no filler 'gabor'"):
        rewarm.load(net, allow_missing=True)


def test_a_net_that_is_only_whole_in_training_trains_and_predicts():
    text = layer("DummyData", "", "x y", "dummy_data_param { shape { dim: [2, 1] } }")
    text += layer("TanH", "x", "squashed", "include { phase: TRAIN }")
    text += layer("InnerProduct", "squashed", "fit", "inner_product_param { num_output: 1 }")
    saved("net.prototxt", text + layer("EuclideanLoss", "fit y"))
    solver = saved(
        "solver.prototxt", 'train_net: "net.prototxt" test_iter: 1 base_lr: 1 lr_policy: "fixed" max_iter: 1'
    )
    with pytest.warns(rewarm.RewarmWarning, match="test_iter but no test net"):
        assert list(rewarm.train(solver, quiet=True, **ON_CPU).model.describe().outputs) == ["fit"]
