"""Record Caffe's answers. Run it with a Python that has pycaffe, such as that of conda-forge's `caffe` package."""

import os
from pathlib import Path

import caffe
import numpy as np

STEPS = 6


def seeded(net, name):
    """Give the net weights under which every layer matters, and return its inputs."""
    random = np.random.RandomState(0)
    for blobs in net.params.values():
        for blob in blobs:
            shape = blob.data.shape
            spread = np.prod(shape[1:]) ** -0.5
            blob.data[...] = random.uniform(0.5, 1, shape) if len(shape) == 1 else random.normal(0, spread, shape)
    net.save(name + ".caffemodel")
    for each in net.inputs:
        shape = net.blobs[each].data.shape
        net.blobs[each].data[...] = random.randint(0, 3, shape) if each == "label" else random.normal(0, 1, shape)
    return {"input/" + each: net.blobs[each].data.copy() for each in net.inputs}


def main():
    os.chdir(str(Path(__file__).parent / "caffe"))
    for name in ("windows", "pointwise"):
        net = caffe.Net(name + ".prototxt", caffe.TEST)
        arrays = seeded(net, name)
        arrays.update(("output/" + each, array) for each, array in net.forward().items())
        np.savez(name, **arrays)
    for path in sorted(Path().glob("*.solver")):
        solver = caffe.get_solver(str(path))
        arrays, losses = seeded(solver.net, "trained"), []
        for _ in range(STEPS):
            solver.step(1)
            weights = solver.net.blob_loss_weights.items()
            losses.append(sum(weight * float(solver.net.blobs[each].data) for each, weight in weights if weight))
        for layer, blobs in solver.net.params.items():
            arrays.update((f"weights/{layer}/{at}", blob.data) for at, blob in enumerate(blobs))
        np.savez(path.stem, losses=losses, **arrays)


if __name__ == "__main__":
    main()
