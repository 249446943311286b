"""A training step, against eager PyTorch with its data already in memory."""

import lmdb
import numpy as np

from benchmarks import caffe_nets, darknet_nets, eager
from benchmarks.contenders import Training
from benchmarks.harness import Workload
from benchmarks.seeding import sample_input, seeded, seeded_files
from rewarm.files import wire

# Darknet's batch norm differs from the textbook's by m / (m - 1), which moves a loss by up to half a per cent.
TOLERANCE = 1e-2


def yolo_batch(rows):
    random = np.random.default_rng(1)
    boxes = [
        random.uniform(0.2, 0.8, (rows, 5, 2)),
        random.uniform(0.1, 0.4, (rows, 5, 2)),
        random.integers(0, 20, (rows, 5, 1)),
    ]
    return {"data": sample_input((rows, 3, 416, 416)), "truth": np.concatenate(boxes, 2).astype(np.float32)}


def caffe_project(folder, net, rate=1e-3):
    """Return a solver for the net, and seeded weights."""
    definition, weights = seeded_files(folder, "net.prototxt", net)
    (folder / "solver.prototxt").write_text(caffe_nets.solver(definition.as_posix(), rate))
    return folder / "solver.prototxt", weights


def write_lmdb(path, images, labels):
    with lmdb.open(str(path), map_size=2**32) as environment, environment.begin(write=True) as transaction:
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            fields = (*image.shape, image.tobytes(), int(label))
            transaction.put(b"%08d" % number, b"".join(wire.encode_field(*each) for each in enumerate(fields, 1)))


def workloads(context):
    def against_eager(stack, source, batches, every_way=False, **start):
        ours = Training(source, context, stack, **start)
        mixed = [Training(source, context, stack, precision="mixed", **start).contender()] if every_way else []
        peers = eager.trainers(ours.model.recipe.stages[0], ours.model.weights, batches, context.device, every_way)
        return [ours.contender(), *mixed, *peers]

    def resnet(stack):
        solver, weights = caffe_project(context.folder, caffe_nets.resnet(8, training=True), rate=1e-5)
        batch = {"data": sample_input((8, 3, 224, 224)), "label": np.arange(8, dtype=np.float32)}
        return against_eager(stack, solver, [batch], every_way=True, weights=weights, data=batch)

    def vgg(stack):
        solver, weights = caffe_project(context.folder, caffe_nets.vgg_like(8, training=True))
        batch = {"data": sample_input((8, 3, 64, 64)), "label": np.arange(8, dtype=np.float32)}
        return against_eager(stack, solver, [batch], weights=weights, data=batch)

    def lenet(stack):
        random = np.random.default_rng(0)
        images, labels = random.integers(0, 256, (6400, 1, 28, 28), np.uint8), random.integers(0, 10, 6400)
        write_lmdb(context.folder / "lmdb", images, labels)
        solver, weights = caffe_project(context.folder, caffe_nets.lenet((context.folder / "lmdb").as_posix()))
        pairs = zip(np.split(images / np.float32(256), 100), np.split(labels.astype(np.float32), 100), strict=True)
        return against_eager(stack, solver, [{"data": data, "label": label} for data, label in pairs], weights=weights)

    def yolo(stack):
        definition, weights = seeded_files(context.folder, "net.cfg", darknet_nets.yolov2_tiny(4))
        return against_eager(stack, definition, [yolo_batch(4)], every_way=True, weights=weights, data=yolo_batch(4))

    def cunet(stack):
        seeded("waifu2x:cunet", output_deviation=0.2).save(context.folder / "cunet.t7")
        batch = {"data": sample_input((8, 3, 88, 88)), "target": sample_input((8, 3, 32, 32), 1)}
        settings = {"epoch": 100000, "learning_rate": 1e-5}
        return against_eager(stack, context.folder / "cunet.t7", [batch], data=batch, settings=settings)

    yield Workload("Train: VGG-like, 8 x 64 x 64", vgg, 1.2, TOLERANCE)
    yield Workload("Train: LeNet, batch 64, from LMDB", lenet, 1.3, TOLERANCE)
    yield Workload("Train: YOLOv2-tiny, batch 4", yolo, 3.3, TOLERANCE, narrow_target=2.0)
    yield Workload("Train: ResNet-50, batch 8", resnet, 2.2, TOLERANCE, narrow_target=1.6)
    yield Workload("Train: cunet, 88 crop, batch 8", cunet, 1.6, TOLERANCE)
