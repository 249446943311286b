"""Nets for the stand-in's tests, and the same arithmetic in plain PyTorch."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from rewarm import caffe
from rewarm.caffe import layers as L

OWN_LAYERS = """
import caffe
import numpy as np

class Batches(caffe.Layer):
    def setup(self, bottom, top):
        self.count, self.width = 0, int(self.param_str)

    def reshape(self, bottom, top):
        top[0].reshape(2 + self.count % 2, self.width)

    def forward(self, bottom, top):
        top[0].data[...] = np.cos(np.arange(top[0].count) + self.count).reshape(top[0].shape)
        self.count += 1

class Gain(caffe.Layer):
    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.blobs[0].data[0] = 1.5

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data * self.blobs[0].data

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[0] += (top[0].diff * bottom[0].data).sum()
        if propagate_down[0]:
            bottom[0].diff[...] = top[0].diff * self.blobs[0].data

class Squares(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        top[0].data[0] = (bottom[0].data ** 2).sum()

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = 2 * bottom[0].data
"""


def written(spec, header="", name="net.prototxt"):
    Path(name).write_text(f"{header}\n{spec.to_proto()}")
    return name


def branching(header="force_backward: true", loss=False):
    """An in-place layer, and a blob that two layers read."""
    n, filler = caffe.NetSpec(), {"type": "xavier"}
    n.data = L.Input(shape={"dim": [2, 2, 5, 5]})
    n.conv = L.Convolution(n.data, num_output=3, kernel_size=3, weight_filler=filler)
    n.relu = L.ReLU(n.conv, in_place=True)
    n.side = L.TanH(n.relu)
    n.sum = L.Eltwise(n.relu, n.side)
    n.score = L.InnerProduct(n.sum, num_output=4, weight_filler=filler)
    if loss:
        n.label = L.Input(shape={"dim": [2]})
        n.loss = L.SoftmaxWithLoss(n.score, n.label)
    return written(n, header)


def fed(net, seed=0):
    net.blobs["data"].data[...] = np.random.default_rng(seed).normal(size=net.blobs["data"].shape)
    return net


def by_torch(net):
    """Return the values of `branching`, and its parameters, for the net's present input and weights."""
    found = {f"{name}{at}": blob.data for name, blobs in net.params.items() for at, blob in enumerate(blobs)}
    v = {
        name: torch.tensor(each, requires_grad=True)
        for name, each in (found | {"data": net.blobs["data"].data}).items()
    }
    v["before"] = F.conv2d(v["data"], v["conv0"], v["conv1"])
    v["conv"] = v["before"].relu()
    v["side"] = v["conv"].tanh()
    v["sum"] = v["conv"] + v["side"]
    v["score"] = F.linear(v["sum"].flatten(1), v["score0"], v["score1"])
    for each in v.values():
        each.retain_grad()
    return v


def with_python_layers(**solver):
    """Return a solver for Batches -> InnerProduct -> Gain -> TanH -> Squares."""
    Path("own_layers.py").write_text(OWN_LAYERS)
    n = caffe.NetSpec()
    n.data = L.Python(module="own_layers", layer="Batches", param_str="3")
    n.ip = L.InnerProduct(n.data, num_output=2, bias_term=False, weight_filler={"value": 0.25})
    n.gain = L.Python(n.ip, module="own_layers", layer="Gain")
    n.tanh = L.TanH(n.gain)
    n.loss = L.Python(n.tanh, module="own_layers", layer="Squares", loss_weight=1)
    return solver_for(written(n), **solver)


def python_layers_by_torch(steps, parts):
    """Return the weights of `with_python_layers` after plain gradient descent."""
    weights, gain = torch.full((2, 3), 0.25, requires_grad=True), torch.tensor([1.5], requires_grad=True)
    optimizer = torch.optim.SGD([weights, gain], 0.1)
    for count in range(steps * parts):
        x = torch.cos(torch.arange(3 * (2 + count % 2)) + count).reshape(-1, 3)
        ((x @ weights.T * gain).tanh().square().sum() / parts).backward()
        if count % parts == parts - 1:
            optimizer.step()
            optimizer.zero_grad()
    return weights.detach().numpy(), gain.detach().numpy()


def solver_for(net, **fields):
    stated = {"net": net, "base_lr": 0.1, "lr_policy": "fixed", "max_iter": 4, "snapshot_prefix": "s"} | fields
    Path("solver.prototxt").write_text(str(caffe.proto.caffe_pb2.SolverParameter(**stated)))
    return "solver.prototxt"


def assert_close(found, wanted):
    wanted = wanted.detach().numpy() if isinstance(wanted, torch.Tensor) else wanted
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)
