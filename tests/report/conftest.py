import numpy as np
import pytest

NET = """
name: "small"
layer { name: "in" type: "Input" top: "data" top: "label"
        input_param { shape { dim: 4 dim: 2 dim: 6 dim: 6 } shape { dim: 4 } } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
        convolution_param { num_output: 4 kernel_size: 1 weight_filler { type: "msra" } } }
layer { name: "<script>" type: "%s" bottom: "conv" top: "middle" %s }
layer { name: "dense" type: "InnerProduct" bottom: "middle" top: "score"
        inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }
"""


@pytest.fixture
def write_solver(tmp_path):
    """Write a small Caffe project whose middle layer is named `<script>`, and return its solver."""

    def write(middle="ReLU", settings="", rate=0.01):
        (tmp_path / "net.prototxt").write_text(NET % (middle, settings))
        solver = f'net: "net.prototxt" base_lr: {rate} lr_policy: "fixed" momentum: 0.9 max_iter: 12 snapshot: 2'
        (tmp_path / "solver.prototxt").write_text(solver)
        return tmp_path / "solver.prototxt"

    return write


@pytest.fixture
def arrays():
    random = np.random.default_rng(0)
    return {"data": random.random((24, 2, 6, 6), np.float32), "label": np.arange(24, dtype=np.float32) % 3}
