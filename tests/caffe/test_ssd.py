"""SSD's training, against plain loops written from its fork's source."""

import struct
from pathlib import Path

import lmdb
import numpy as np
import pytest
from PIL import Image
from scipy.special import log_softmax

import rewarm
from rewarm.data.caffe.ssd_augmentation import sampled_crop
from rewarm.data.loader import Opening, open_sources
from rewarm.files import wire
from rewarm.model.sources.annotated import CropSampler
from tests.caffe.nets import ON_CPU, layer, run, saved

PRIORS = "prior_box_param { min_size: 12 aspect_ratio: 2 variance: [0.1, 0.1, 0.2, 0.2] }"
COLOURS = {"red": (250, 0, 0), "blue": (0, 0, 250)}


def overlap(a, b):
    common = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return common / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - common)


def matched(priors, boxes):
    table = np.array([[overlap(prior, box) for box in boxes] for prior in priors]).reshape(len(priors), -1)
    matches, pool = {}, list(range(len(boxes)))
    while pairs := [
        (-table[i, j], i, j) for i in range(len(priors)) for j in pool if i not in matches and table[i, j] > 1e-6
    ]:
        _, i, matches[i] = min(pairs)
        pool.remove(matches[i])
    rest = {i: row.argmax() for i, row in enumerate(table) if row.max(initial=0) >= 0.5}
    return rest | matches, table.max(1, initial=0)


def multibox_loss(offsets, scores, priors, rows):
    total = count = 0
    for image, own in enumerate(log_softmax(scores, 2)):
        truth = rows[rows[:, 0] == image]
        matches, best = matched(priors, truth[:, 3:7])
        for i, j in matches.items():
            box, size = truth[j, 3:7], priors[i, 2:] - priors[i, :2]
            moved = (box[:2] + box[2:] - priors[i, :2] - priors[i, 2:]) / 2 / size / 0.1
            errors = np.abs(offsets[image, i] - [*moved, *np.log((box[2:] - box[:2]) / size) / 0.2])
            total += 2 * np.where(errors < 1, errors**2 / 2, errors - 0.5).sum() - own[i, int(truth[j, 1])]
        negatives = sorted(own[i, 0] for i in range(len(priors)) if i not in matches and best[i] < 0.5)
        total, count = total - sum(negatives[: 3 * len(matches)]), count + len(matches)
    return total / count


@pytest.mark.parametrize("spread", [1, 0], ids=["distinct", "all tied"])
def test_the_loss_matches_and_mines_as_the_original(spread):
    random = np.random.default_rng(0)
    offsets, scores = random.standard_normal((3, 108, 4)), spread * random.standard_normal((3, 108, 3))
    low = random.uniform(0.1, 0.5, (9, 2))
    low[1:4] = low[0] + random.uniform(0, 0.01, (3, 2))  # these compete for the same priors
    boxes = np.concatenate([low, low + random.uniform(0.25, 0.4, (9, 2))], 1)
    rows = np.column_stack([[0] * 6 + [2] * 3, random.integers(1, 3, 9), np.zeros(9), boxes, np.zeros(9)])
    settings = "multibox_loss_param { num_classes: 3 code_type: CENTER_SIZE loc_weight: 2 }"
    text = layer("PriorBox", "grid image", "priors", PRIORS) + layer("Split", "priors", "shown")
    text += layer("MultiBoxLoss", "offsets scores priors label", "loss", settings)
    arrays = {"offsets": offsets.reshape(3, -1), "scores": scores.reshape(3, -1), "label": rows[None, None]}
    found = run(text, grid=np.zeros((1, 1, 6, 6)), image=np.zeros((1, 3, 32, 32)), **arrays)
    priors = found["shown"][0, 0].reshape(-1, 4).astype(float)
    assert found["loss"] == pytest.approx(multibox_loss(offsets, scores, priors, rows), rel=1e-5)


def test_a_sampler_offers_only_crops_that_meet_its_constraint():
    random, box = np.random.default_rng(0), np.array([[0.2, 0.2, 0.7, 0.8]])
    crops = np.array(
        [sampled_crop([CropSampler((0.3, 1), (0.5, 2), 500, 1, (0.5, 1))], box, random) for _ in range(50)]
    )
    widths, heights = (crops[:, 2:] - crops[:, :2]).T
    assert min(overlap(crop, box[0]) for crop in crops) >= 0.5
    assert crops.min() >= 0 and crops.max() <= 1 and 0.5 <= min(widths / heights) < 1 < max(widths / heights) <= 2


def shapes(count):
    random = np.random.default_rng(0)
    for at in range(count):
        pixels, name, (x, y) = np.zeros((32, 32, 3), np.uint8), list(COLOURS)[at % 2], random.integers(2, 18, 2)
        pixels[y : y + 12, x : x + 12] = COLOURS[name]
        yield pixels, name, (x, y, x + 12, y + 12)


def write_voc(count=40):
    for at, (pixels, name, box) in enumerate(shapes(count)):
        sides = "".join(f"<{k}>{v}</{k}>" for k, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
        size = "<size><width>32</width><height>32</height></size>"
        saved(
            f"voc/{at}.xml",
            f"<annotation>{size}<object><name>{name}</name><bndbox>{sides}</bndbox></object></annotation>",
        )
        Image.fromarray(pixels).save(f"voc/{at}.png")


def write_database(count=8):
    field = wire.encode_field
    with lmdb.open("boxes_lmdb") as database, database.begin(write=True) as writing:
        for at, (pixels, name, box) in enumerate(shapes(count)):
            datum = field(1, 3) + field(2, 32) + field(3, 32) + field(4, pixels[..., ::-1].transpose(2, 0, 1).tobytes())
            sides = b"".join(
                bytes([8 * number + 5]) + struct.pack("<f", side / 32) for number, side in enumerate(box, 1)
            )
            group = field(1, 1 + list(COLOURS).index(name)) + field(2, field(2, sides))
            writing.put(b"%03d" % at, field(1, datum) + field(3, group))


def write_project(augmentation="", samplers="", classes=21):
    def convolution(bottom, top, settings):
        return layer(
            "Convolution", bottom, top, f'convolution_param {{ {settings} weight_filler {{ type: "xavier" }} }}'
        )

    resize = "scale: 0.01 resize_param { height: 32 width: 32 interp_mode: [LINEAR, NEAREST] }"
    source = f'data_param {{ source: "boxes_lmdb" batch_size: 8 }} annotated_data_param {{ {samplers} }}'
    text = layer("AnnotatedData", "", "data label", f"{source} transform_param {{ {resize} {augmentation} }}")
    text += convolution("data", "map", "num_output: 24 kernel_size: 16 stride: 4 pad: 6") + layer(
        "ReLU", "map", "map", name="r"
    )
    for head, width in (("loc", 12), ("conf", 3 * classes)):
        text += convolution("map", head, f"num_output: {width} kernel_size: 1")
        text += layer("Permute", head, f"{head}_perm", "permute_param { order: [0, 2, 3, 1] }")
        text += layer("Flatten", f"{head}_perm", f"{head}_flat")
    text += layer("PriorBox", "map data", "priors", PRIORS)
    settings = f"multibox_loss_param {{ num_classes: {classes} code_type: CENTER_SIZE }}"
    saved("net.prototxt", text + layer("MultiBoxLoss", "loc_flat conf_flat priors label", "loss", settings))
    return saved(
        "solver.prototxt",
        'train_net: "net.prototxt" type: "Adam" momentum: .9 base_lr: .01 lr_policy: "fixed" max_iter: 60',
    )


def test_augmented_boxes_stay_on_their_objects():
    write_database()
    augmentation = """mirror: true expand_param { prob: 0.5 max_expand_ratio: 2 } emit_constraint { emit_type: CENTER }
        distort_param { brightness_prob: 1 brightness_delta: 9 hue_prob: 1 hue_delta: 5 }"""
    sampler = (
        "batch_sampler { sampler { min_scale: 0.4 } sample_constraint { min_object_coverage: 0.5 } max_sample: 1 }"
    )
    trained = rewarm.train(write_project(augmentation, sampler, 3), steps=1, quiet=True, **ON_CPU)
    loader, sizes = open_sources(trained.model._data.recipe.stages[0].sources, Opening()), set()
    for batch in map(loader.at, range(4)):
        for image, [[x, y, width, height, label]] in zip(batch["data"], batch["label"], strict=True):
            if width:
                rows, columns = np.nonzero(image[2 if label == 1 else 0] > 1.25)
                box = np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2]) * 32
                np.testing.assert_allclose(
                    [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], box, atol=1.5
                )
                sizes.add(round(width * 32))
    assert min(sizes) < 12 < max(sizes)


def test_it_learns_other_classes_from_a_folder_and_then_detects_them():
    write_voc()
    solver = write_project()
    trained = rewarm.train(solver, data="voc", seed=0, quiet=True, **ON_CPU)
    assert trained.metrics["mAP@0.5"] > 0.9
    assert trained.model.labels == ("background", "blue", "red")
    trained.model.save("new.caffemodel")
    scored = rewarm.evaluate(solver, "new.caffemodel", data="voc", quiet=True, **ON_CPU)
    assert scored["mAP@0.5"] == pytest.approx(trained.metrics["mAP@0.5"])
    pixels, name, box = next(shapes(1))
    with rewarm.load(Path(trained.snapshot)).on(**ON_CPU) as net:
        found = net.detect(pixels)[0]
    assert found.label == name and overlap(found.box, box) > 0.6


def test_an_augmentation_that_rewarm_lacks_is_refused():
    write_voc(4)
    with pytest.raises(rewarm.RewarmError, match="noise_param in its transform_param"):
        rewarm.train(write_project("noise_param { prob: 1 }"), data="voc", quiet=True, **ON_CPU)
