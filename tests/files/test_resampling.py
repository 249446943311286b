import tracemalloc

import numpy as np
import pytest

from rewarm.data.preprocess import fitted
from rewarm.files.resampling import resize
from rewarm.model.tasks.base import ImageInput


@pytest.mark.parametrize("sampling", ["centres", "corners"])
@pytest.mark.parametrize("size", [(9, 31), (20, 13), (8, 7)])
def test_the_centre_alone_is_the_centre_of_the_whole(sampling, size):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 31, 3), np.uint8)
    top, left = (size[0] - 6) // 2, (size[1] - 5) // 2
    expected = resize(pixels, *size, sampling)[top : top + 6, left : left + 5]
    np.testing.assert_array_equal(resize(pixels, *size, sampling, (6, 5)), expected)


@pytest.mark.parametrize("fit", ["crop", "stretch", "letterbox"])
@pytest.mark.parametrize("shape", [(1, 2000, 3), (2000, 1, 3)])
def test_a_thin_image_needs_little_more_memory_than_the_input(fit, shape):
    tracemalloc.start()
    result = fitted(np.ones(shape, np.uint8), (224, 224), ImageInput(fit=fit))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * result.nbytes
