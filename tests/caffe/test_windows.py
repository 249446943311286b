import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import rewarm
from rewarm.data.loader import Opening, open_sources
from rewarm.errors import DataError
from tests.caffe.nets import BODY, ON_CPU, SCORING, layer, saved

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
BGR = PIXELS.transpose(2, 0, 1)[::-1].astype(np.float32)
LISTING = "# 0\nthe image.png\n3\n12\n16\n3\n2 0.9 0 0 7 7\n1 0.1 8 4 15 11\n1 0.4 1 1 2 2\n"


def project(listing=LISTING, settings=""):
    Image.fromarray(PIXELS).save("the image.png")
    saved("windows.txt", listing)
    settings = f'window_data_param {{ source: "windows.txt" batch_size: 4 bg_threshold: 0.3 {settings} }}'
    data = layer("WindowData", "", "data label", settings + " transform_param { crop_size: 8 mean_value: 10 }")
    return saved(
        "solver.prototxt", f'net_param {{ {data + BODY + SCORING} }} base_lr: 0.01 lr_policy: "fixed" max_iter: 2'
    )


def first_batch(solver):
    return open_sources(rewarm.load(solver)._data.recipe.stages[0].sources, Opening()).at(0)


def test_a_batch_has_backgrounds_and_then_objects():
    batch = first_batch(project())
    assert batch["label"].tolist() == [0, 0, 0, 2]
    assert_array_equal(batch["data"] + 10, [*[BGR[:, 4:, 8:]] * 3, BGR[:, :8, :8]])
    assert len(rewarm.train("solver.prototxt", quiet=True, **ON_CPU).losses) == 2


def test_context_beyond_the_image_is_zero():
    # The window grows to -4..12 on both axes, so a quarter of the output is outside at the top and on the left.
    window = first_batch(project(settings="context_pad: 2"))["data"][3]
    assert not window[:, :2].any()
    assert not window[:, :, :2].any()
    assert abs(window[:, 2:, 2:].mean() + 10 - BGR[:, :, :13].mean()) < 8


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        (
            LISTING.replace("the image", "gone").replace("1 1 2 2", "5 1 2 2"),
            r"(?s)'gone.png'.*windows.txt:9: .* no box",
        ),
        (LISTING[:-8], "windows.txt:9: this is no window file"),
        (LISTING.replace("0.9", "0.45"), "0 windows of objects"),
    ],
    ids=["entries", "cut", "thresholds"],
)
def test_faults_are_reported_before_the_first_step(listing, message):
    with pytest.raises(DataError, match=message):
        rewarm.train(project(listing), quiet=True, **ON_CPU)
