import numpy as np
from scipy.signal import correlate2d

from rewarm.formats.torch7.objects import Tensor, module
from tests.torch7.building import numbers, predicted, saved


def test_each_link_of_a_convolution_map_has_its_own_filter(tmp_path):
    links, weights, x = np.float32([[1, 2], [3, 1], [2, 2], [3, 2]]), numbers(4, 3, 2), numbers(2, 3, 5, 6)
    arrays = {"connTable": Tensor.of(links), "weight": Tensor.of(weights), "bias": Tensor.of(np.float32([1, 2]))}
    network = module("nn.SpatialConvolutionMap", nInputPlane=3, nOutputPlane=2, kH=3, kW=2, dH=1, dW=1, **arrays)
    expected = np.ones((2, 2, 3, 5)) * np.reshape([1, 2], (2, 1, 1))
    for (source, target), kernel in zip(links.astype(int) - 1, weights, strict=True):
        expected[:, target] += [correlate2d(each[source], kernel, "valid") for each in x]
    np.testing.assert_allclose(predicted(saved(tmp_path / "net.t7", network), x)["output"], expected, atol=1e-5)


def test_an_early_subsampling_uses_the_first_of_its_weights(tmp_path):
    weights, x = numbers(3, 2, 2), numbers(2, 3, 4, 4)
    arrays = {"weight": Tensor.of(weights), "bias": Tensor.of(np.ones(3, np.float32))}
    network = module("nn.SpatialSubSampling", nInputPlane=3, kH=2, kW=2, dH=2, dW=2, **arrays)
    expected = x.reshape(2, 3, 2, 2, 2, 2).sum((3, 5)) * weights.reshape(-1, 1, 1)[:3] + 1
    np.testing.assert_allclose(predicted(saved(tmp_path / "net.t7", network), x)["output"], expected, atol=1e-5)
