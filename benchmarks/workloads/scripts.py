"""The stand-in for pycaffe, against rewarm's own calls. Its live blobs should cost next to nothing."""

import functools
import time

import numpy as np

import rewarm
from benchmarks import caffe_nets, contenders
from benchmarks.harness import OURS, Contender, Workload
from benchmarks.seeding import sample_input, seeded_files
from benchmarks.workloads.training import caffe_project, write_lmdb
from rewarm import caffe


def workloads(context):
    def forward(text, stack):
        caffe.install(device=context.device, engine=context.engine)
        files = seeded_files(context.folder, "net.prototxt", text())
        net = caffe.Net(*files, caffe.TEST)
        image = sample_input(net.blobs["data"].shape)

        def call():
            net.blobs["data"].data[...] = image
            return net.forward()

        plain = stack.enter_context(rewarm.load(*files).on(context.device, context.engine))
        predict = functools.partial(plain.predict, image)
        answers = [
            [each.copy() for each in contenders.warmed(*pair, context).values()]
            for pair in ((net, call), (plain, predict))
        ]
        return [
            Contender(OURS, call, answers[0], engine=net.placement.engine),
            Contender("predict", predict, answers[1]),
        ]

    def step(solver_file, weights, stack, batch=None):
        plain = contenders.Training(solver_file, context, stack, weights=weights, data=batch)
        # A long run would get here by itself, at the step from which compiling pays.
        caffe.install(device=context.device, engine=plain.trainer.placement.engine)
        solver = caffe.get_solver(solver_file)
        solver.net.copy_from(weights)
        for name, array in (batch or {}).items():
            solver.net.blobs[name].data[...] = array
        losses = []
        for _ in plain.losses:
            solver.step(1)
            losses.append(solver.net.blobs[solver.net.outputs[0]].data.copy())

        def advance():
            started = time.perf_counter()
            solver.step(plain.steps)
            return (time.perf_counter() - started) / plain.steps

        return [Contender(OURS, advance, losses, True, solver.net.placement.engine), plain.contender("train")]

    def lenet(stack):
        random = np.random.default_rng(0)
        write_lmdb(
            context.folder / "lmdb", random.integers(0, 256, (6400, 1, 28, 28), np.uint8), random.integers(0, 10, 6400)
        )
        return step(*caffe_project(context.folder, caffe_nets.lenet((context.folder / "lmdb").as_posix())), stack)

    def vgg(stack):
        batch = {"data": sample_input((8, 3, 64, 64)), "label": np.arange(8, dtype=np.float32)}
        return step(*caffe_project(context.folder, caffe_nets.vgg_like(8, training=True)), stack, batch)

    for title, text in (("SqueezeNet 1.1", caffe_nets.squeezenet), ("ResNet-50", caffe_nets.resnet)):
        yield Workload(f"pycaffe: net.forward, {title}", functools.partial(forward, text), 1 / 1.1)
    yield Workload("pycaffe: solver.step, LeNet from LMDB", lenet, 1 / 1.15)
    yield Workload("pycaffe: solver.step, VGG-like", vgg, 1 / 1.15)
