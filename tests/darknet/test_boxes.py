import numpy as np
import pytest

from rewarm.model.boxes import Detections, corners, nms
from rewarm.tasks.anchors import cluster_anchors
from rewarm.training.evaluation.mean_ap import MeanAP, best_threshold, rates_at
from rewarm.training.evaluation.scorers.detections import in_darknet_order


def random_boxes(random, count):
    return corners(np.hstack([random.uniform(0.2, 0.8, (count, 2)), random.uniform(0.05, 0.3, (count, 2))]))


def measure(first, second, power):
    common = np.prod((np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0))
    iou = common / (np.prod(first[2:] - first[:2]) + np.prod(second[2:] - second[:2]) - common)
    gap = (first[:2] + first[2:] - second[:2] - second[2:]) / 2
    hull = np.maximum(first[2:], second[2:]) - np.minimum(first[:2], second[:2])
    return iou - (gap @ gap / (hull @ hull)) ** power if power else iou


@pytest.mark.parametrize(("count", "power"), [(0, None), (60, None), (60, 0.6), (450, 0.6)])
def test_suppression_equals_the_plain_loop(count, power):
    random = np.random.default_rng(count)
    found, kept = Detections(random_boxes(random, count), random.random(count), random.integers(0, 2, count)), []
    for row in np.argsort(-found.scores):
        rivals = (each for each in kept if found.classes[each] == found.classes[row])
        if not any(measure(found.boxes[row], found.boxes[each], power) > 0.1 for each in rivals):
            kept.append(row)
    np.testing.assert_equal(nms(found, 0.1, power), kept)
    assert np.bincount(found.classes[nms(found, 0.1, power, most=3)], minlength=2).tolist() == [min(count, 3)] * 2


def test_adaptive_nms_equals_the_plain_loop():
    random = np.random.default_rng(0)
    found, kept, allowed = Detections(random_boxes(random, 300), random.random(300), np.zeros(300, int)), [], 0.7
    for row in np.argsort(-found.scores):
        if all(measure(found.boxes[row], found.boxes[each], None) <= allowed for each in kept):
            kept.append(row)
            allowed *= 0.998 if allowed > 0.5 else 1
    np.testing.assert_equal(nms(found, 0.7, eta=0.998), kept)


def test_average_precision_equals_pycocotools():
    coco, cocoeval = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    random, tally, truths, results = np.random.default_rng(0), MeanAP(), [], []

    def entries(image, boxes, classes):
        sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]) * 100
        return [
            {"image_id": image, "category_id": int(each), "bbox": box.tolist()}
            for box, each in zip(sized, classes, strict=True)
        ]

    for image in range(20):
        count = int(random.integers(0, 8))
        boxes, classes = random_boxes(random, count), random.integers(0, 3, count)
        near = np.tile(boxes, (2, 1)) + random.normal(0, 0.012, (2 * count, 4))
        labels = np.concatenate([classes, classes, random.integers(0, 4, 4)])
        found = Detections(
            np.vstack([near, random_boxes(random, 4)]), np.sort(random.random(len(labels)))[::-1], labels
        )
        crowd = np.array([[0.3, 0.3, 0.5, 0.5, image % 3, 1]])
        tally.add(found, boxes, classes, crowd)
        truths += entries(image, boxes, classes)
        truths += [each | {"iscrowd": 1} for each in entries(image, corners(crowd), [image % 3])]
        results += [
            each | {"score": score}
            for each, score in zip(entries(image, found.boxes, labels), found.scores, strict=True)
        ]
    known = coco.COCO()
    known.dataset = {
        "info": {},
        "images": [{"id": each} for each in range(20)],
        "categories": [{"id": each} for each in range(4)],
        "annotations": [{"id": at, "area": 1, "iscrowd": 0} | each for at, each in enumerate(truths, 1)],
    }
    known.createIndex()
    evaluation = cocoeval.COCOeval(known, known.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    expected = evaluation.eval["precision"][:, :, :3, 0, -1].mean(1).T
    assert 0.1 < expected.mean() < 0.9
    np.testing.assert_allclose(list(tally.precisions().values()), expected, atol=1e-9)

    judged = [each for each in evaluation.evalImgs if each and each["aRng"] == evaluation.params.areaRng[0]]
    scores = np.concatenate([np.array(each["dtScores"])[~each["dtIgnore"][0].astype(bool)] for each in judged])
    right = np.concatenate([each["dtMatches"][0][~each["dtIgnore"][0].astype(bool)] > 0 for each in judged])
    count = sum(tally.truths.values())

    def rates(threshold):
        hits = right[scores > threshold]
        return hits.mean(), hits.sum() / count, 2 * hits.sum() / (len(hits) + count)

    np.testing.assert_allclose(np.ravel(rates_at(np.array([0.25]), tally.ranking(), count)), rates(0.25))
    threshold, best = best_threshold(tally.ranking(), count)
    assert best == rates(threshold)[2] == max(rates(each - 1e-9)[2] for each in scores)


def test_darknet_s_order_is_that_of_sorting_by_each_class_in_turn():
    random = np.random.default_rng(0)
    boxes, scores = random_boxes(random, 30), random.random((30, 3), np.float32) * (random.random((30, 3)) < 0.5)
    order, (entries, classes) = list(range(30)), scores.nonzero()
    for column in scores.T:
        order.sort(key=lambda row, column=column: -column[row])
    rows = in_darknet_order(Detections(boxes[entries], scores[entries, classes], classes), np.arange(len(entries)))
    assert list(dict.fromkeys(entries[rows])) == [each for each in order if scores[each].any()]


def test_anchors_find_the_clusters():
    centres = np.array([[10, 14], [60, 30], [90, 120]])
    sizes = np.random.default_rng(0).uniform(0.95, 1.05, (300, 2)) * np.tile(centres, (100, 1))
    anchors, fit = cluster_anchors(sizes, 3)
    np.testing.assert_allclose(anchors, centres, rtol=0.02)
    assert fit > 0.9
