"""The R-CNN family's layers and detection, against plain loops written from each fork's source."""

import itertools
import math

import numpy as np
import pytest

import rewarm
from tests.caffe.nets import ON_CPU, inputs, layer, run, saved
from tests.caffe.test_ssd import overlap

RANDOM = np.random.default_rng(0)
MAPS = RANDOM.standard_normal((2, 8, 6, 7)).astype(np.float32)
REGIONS = np.float32([[0, 1.2, 2, 9, 7.5], [1, -4, 3, 20, 11], [1, 5, 5, 5, 8]])
SCALING = "bbox_reg_param { bbox_mean: [0, 0, 0, 0] bbox_std: [0.1, 0.1, 0.2, 0.2] }"


def python(module, settings):
    return f'python_param {{ module: "{module}" layer: "ProposalLayer" param_str: "{settings}" }}'


def suppressed(rows, threshold):
    """Rows start with a box whose ends are included, and end in its score."""
    kept = []
    for row in sorted(rows, key=lambda row: -row[-1]):
        if all(overlap(*(np.add(each[:4], (0, 0, 1, 1)) for each in (row, other))) <= threshold for other in kept):
            kept.append(row)
    return kept


def moved(box, offsets):
    width, height = box[2] - box[0] + 1, box[3] - box[1] + 1
    x, y = box[0] + width / 2 + offsets[0] * width, box[1] + height / 2 + offsets[1] * height
    width, height = width * math.exp(offsets[2]), height * math.exp(offsets[3])
    return np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2])


@pytest.mark.parametrize(("module", "least", "threshold"), [("rpn", 24, 0.7), ("SSH.layers", 0, 1)])
def test_the_python_proposal_layer(module, least, threshold):
    scores, offsets, rows = RANDOM.random((1, 12, 4, 5)), RANDOM.normal(0, 0.3, (1, 24, 4, 5)), []
    anchors = [(width * scale, height * scale) for width, height in ((23, 12), (16, 16), (11, 22)) for scale in (1, 3)]
    for y, x, (at, (width, height)) in itertools.product(range(4), range(5), enumerate(anchors)):
        anchor = np.array([1 - width, 1 - height, width - 1, height - 1]) / 2 + 7.5 + (16 * x, 16 * y) * 2
        box = moved(anchor, offsets[0, 4 * at : 4 * at + 4, y, x]).clip(0, (79, 59, 79, 59))
        rows += [[*box, scores[0, 6 + at, y, x]]] * int(min(box[2:] - box[:2]) + 1 >= least)
    settings = python(f"{module}.proposal_layer", r"'feat_stride': 16 \n'scales': !!python/tuple [1, 3]")
    found = run(layer("Python", "s o info", "rois best", settings), s=scores, o=offsets, info=[[60, 80, 1.5]])
    np.testing.assert_allclose(np.hstack([found["rois"][:, 1:], found["best"]]), suppressed(rows, threshold), atol=1e-4)


def test_ctpns_proposal_layer():
    scores, offsets, rows = RANDOM.random((1, 20, 2, 3)), RANDOM.normal(0, 0.3, (1, 20, 2, 3)), []
    for y, x, (at, side) in itertools.product(
        range(2), range(3), enumerate([11, 16, 23, 33, 48, 68, 97, 139, 198, 283])
    ):
        top, bottom = int(7.5 - side / 2) + 16 * y, int(7.5 + side / 2) + 16 * y
        height = math.exp(offsets[0, 2 * at + 1, y, x]) * (bottom - top + 1)
        top = offsets[0, 2 * at, y, x] * (bottom - top + 1) + (top + bottom) / 2 - height / 2
        rows.append([*np.clip([16 * x, top, 16 * x + 15, top + height], 0, (39, 89) * 2), scores[0, 10 + at, y, x]])
    text = layer("Python", "s o info", "rois best", python("layers.text_proposal_layer", "'feat_stride': 16"))
    found = run(text, s=scores, o=offsets, info=[[90, 40]])
    np.testing.assert_allclose(np.hstack([found["rois"], found["best"]]), rows, atol=1e-3)


def test_position_sensitive_pooling():
    expected = np.zeros((3, 2, 2, 2))
    for at, output, row, column in np.ndindex(expected.shape):
        image, *box = np.trunc(REGIONS[at] + np.copysign(0.5, REGIONS[at]))
        cuts = []
        for index, first, last, size in ((row, box[1], box[3], 6), (column, box[0], box[2], 7)):
            start, side = first / 2, max((last + 1 - first) / 2, 0.1) / 2
            cuts.append(
                slice(*np.clip([math.floor(index * side + start), math.ceil((index + 1) * side + start)], 0, size))
            )
        values = MAPS[int(image), (output * 2 + row) * 2 + column, *cuts]
        expected[at, output, row, column] = values.mean() if values.size else 0
    text = layer(
        "PSROIPooling", "maps rois", settings="psroi_pooling_param { spatial_scale: .5 output_dim: 2 group_size: 2 }"
    )
    np.testing.assert_allclose(run(text, maps=MAPS, rois=REGIONS)["out"], expected, atol=1e-6)


def test_cascades_roi_align():
    expected = np.zeros((3, 8, 3, 3))
    for at, row, column in np.ndindex(3, 3, 3):
        image, x0, y0, x1, y1 = REGIONS[at] * (1, 0.5, 0.5, 0.5, 0.5) - (0, 0.5, 0.5, 0.5, 0.5)
        y, x = y0 + row * (y1 - y0) / 2, x0 + column * (x1 - x0) / 2
        if x1 > x0 and y1 > y0 and -0.5 <= y <= 5.5 and -0.5 <= x <= 6.5:
            for channel, plane in enumerate(MAPS[int(image)]):
                expected[at, channel, row, column] = np.interp(
                    y, range(6), [np.interp(x, range(7), each) for each in plane]
                )
    text = layer("ROIAlign", "maps rois", settings="roi_pooling_param { pooled_h: 2 pooled_w: 2 spatial_scale: 0.5 }")
    np.testing.assert_allclose(run(text, maps=MAPS, rois=REGIONS)["out"], expected, atol=1e-5)
    with pytest.raises(rewarm.RewarmError, match="as in Cascade R-CNN only"):
        run(text + layer("ReLU", "out", "next"), maps=MAPS, rois=REGIONS)


def test_cascades_proposals():
    scores, offsets, expected = RANDOM.random((4, 2, 3, 4)), RANDOM.normal(0, 5, (4, 4, 3, 4)), []
    for image in range(2):
        rows = []
        for (at, size), y, x in itertools.product(enumerate(np.array([[20, 10], [12, 24]])), range(3), range(4)):
            own = offsets[2 * image + at, :, y, x] * (0.1, 0.1, 0.2, 0.2)
            sides = size * np.exp(own[2:].clip(-math.log(2), math.log(2)))
            low = own[:2].clip(-0.5, 0.5) * size + (np.array([x, y]) + 0.5) * 8 - sides / 2
            box, score = [*low.clip(0), *np.minimum(low + sides - 1, (32, 24))], 1 - scores[2 * image + at, 0, y, x]
            rows += [[*box, score]] * int(score >= 0.2 and min(box[2] - box[0], box[3] - box[1]) + 1 >= 6.5)
        expected += [[image, *row] for row in suppressed(rows, 0.5)[:7]]
    level = "box_group_param { field_w: [20, 12] field_h: [10, 24] stride: 8 }"
    settings = f"{SCALING} box_group_output_param {{ fg_thr: 0.2 min_size: 6.5 max_post_nms_num: 7 {level} }}"
    found = run(layer("BoxGroupOutput", "s o", "rois scored", settings), s=scores, o=offsets)
    np.testing.assert_allclose(found["scored"][..., 0, 0], expected, atol=1e-4)


def test_cascades_refinement_routing_and_detections():
    scores, offsets = RANDOM.random((3, 2)), RANDOM.standard_normal((3, 8))
    text = layer("DecodeBBox", "o rois", "better", SCALING) + layer("FrcnnOutput", "s o rois size", "found", SCALING)
    text += layer("ScaleRoute", "rois", "small", "scale_route_param { high_scale: 9 }")
    text += layer("ScaleRoute", "rois", "nearest", "scale_route_param { low_scale: 99 }")
    found = {
        name: np.squeeze(each) for name, each in run(text, s=scores, o=offsets, rois=REGIONS, size=[[9, 12]]).items()
    }
    boxes = np.array([moved(*each) for each in zip(REGIONS[:, 1:], offsets[:, 4:] * (0.1, 0.1, 0.2, 0.2), strict=True)])
    boxes[:, 2:] -= 1
    np.testing.assert_allclose(found["better"][:, 1:], boxes, atol=1e-5)
    np.testing.assert_array_equal(np.vstack([found["small"], found["nearest"]]), REGIONS[[0, 2, 1]])
    rows = suppressed(np.column_stack([boxes[:, :2].clip(0), np.minimum(boxes[:, 2:], (12, 9)), scores[:, 1]]), 0.5)
    np.testing.assert_allclose(found["found"][1:, [3, 4, 5, 6, 2]], rows, atol=1e-5)


def test_routes_that_are_joined_again_are_planned_for_no_more_rows(place):
    text = inputs(rois=(4, 5))
    for top, bounds in (("small", "high_scale: 50"), ("large", "low_scale: 50")):
        text += layer("ScaleRoute", "rois", top, f"scale_route_param {{ {bounds} }}")
        text += layer("AbsVal", top, f"{top}_kept")
    model = rewarm.load(
        saved("net.prototxt", text + layer("Concat", "small_kept large_kept", settings="concat_param { axis: 0 }"))
    )
    assert model.describe().outputs == {"out": (4, 5)}
    rois = np.float32([[0, 0, 0, side, side] for side in (5, 90, 6, 7)])
    with model.on(**place) as net:
        np.testing.assert_array_equal(net.predict(rois)["out"], rois[[0, 2, 3, 1]])


def faster_rcnn(offsets):
    def learned(kind, bottom, top, settings):
        block = "convolution_param" if kind == "Convolution" else "inner_product_param"
        return layer(kind, bottom, top, f'{block} {{ {settings} weight_filler {{ type: "gaussian" std: 0.003 }} }}')

    text = inputs(data=(1, 3, 224, 224), im_info=(1, 3))
    text += layer("Pooling", "data", "maps", "pooling_param { kernel_size: 128 stride: 128 }")
    text += learned("Convolution", "maps", "s", "num_output: 6 kernel_size: 1")
    text += learned("Convolution", "maps", "o", "num_output: 12 kernel_size: 1")
    text += layer("Python", "s o im_info", "rois", python("rpn.proposal_layer", "{'feat_stride': 128, 'scales': [9]}"))
    text += layer(
        "ROIPooling", "maps rois", "pooled", "roi_pooling_param { pooled_h: 2 pooled_w: 2 spatial_scale: .008 }"
    )
    text += learned("InnerProduct", "pooled", "bbox_pred", f"num_output: {offsets}")
    text += learned("InnerProduct", "pooled", "cls", "num_output: 3") + layer("Softmax", "cls", "cls_prob")
    return rewarm.load(saved("net.prototxt", text), labels=["cat", "dog"], allow_missing=True)


@pytest.mark.parametrize("offsets", [12, 8], ids=["by class", "shared"])
def test_detection_does_what_the_originals_demo_does(offsets):
    image, data = np.full((100, 250, 3), (200, 90, 30), np.uint8), np.empty((1, 3, 400, 1000), np.float32)
    data[:] = np.reshape([30 - 102.9801, 90 - 115.9465, 200 - 122.7717], (3, 1, 1))
    with faster_rcnn(offsets).on(**ON_CPU) as net:
        raw = net.predict({"data": data, "im_info": np.float32([[400, 1000, 4]])}, ["rois", "cls_prob", "bbox_pred"])
        found = net.detect(image, threshold=0.01, nms=0)
    expected = []
    for region, scores, own in zip(*raw.values(), strict=True):
        for label in (1, 2):
            box = moved(region[1:] / 4, own[4:] if offsets == 8 else own[4 * label :]).clip(0, (249, 99) * 2)
            expected += [(label, *box, scores[label])] * int(scores[label] > 0.01 and min(box[2:] - box[:2]) > 0)
    rows = np.array([(each.index, *each.box, each.score) for each in found])
    assert len(rows) == len(expected) > 10 and {each.label for each in found} == {"cat", "dog"}
    assert np.abs(rows[:, None] - expected).max(2).min(0).max() < 1e-2


def test_no_proposal_gives_no_rows(place):
    with faster_rcnn(12).on(**place) as net:
        inputs = {"data": np.ones((1, 3, 128, 128), np.float32), "im_info": np.float32([[8, 8, 1]])}
        assert net.predict(inputs)["cls_prob"].shape == (0, 3)
