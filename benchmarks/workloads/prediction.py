"""One image through a network, against the fastest runtime."""

import functools

import rewarm
from benchmarks import caffe_nets, contenders, darknet_nets, eager
from benchmarks.harness import Workload
from benchmarks.seeding import sample_input, seeded, seeded_files

GENERATED = (
    ("YOLOv4-tiny 416", "net.cfg", darknet_nets.yolov4_tiny, 1.15),
    ("ResNet-50", "net.prototxt", caffe_nets.resnet, 1.15),
    ("Yolo-Fastest 320", "net.cfg", darknet_nets.yolo_fastest, 1.0),
    ("MobileNet-SSD 300", "net.prototxt", caffe_nets.mobilenet_ssd, 1.0),
    ("SqueezeNet 1.1", "net.prototxt", caffe_nets.squeezenet, 1.0),
)


def workloads(context):
    def against_runtimes(load, stack, shape=None):
        model = load()
        inputs = {name: sample_input(shape or declared) for name, declared in model.describe().inputs.items()}
        return [
            contenders.rewarm_predictor(model, inputs, context, stack),
            *contenders.runtimes(model, inputs, context.folder),
        ]

    def generated(name, text):
        return rewarm.load(*seeded_files(context.folder, name, text()))

    def against_eager(stack):
        model = generated("net.prototxt", functools.partial(caffe_nets.vgg_like, 8))
        inputs = {"data": sample_input((8, 3, 64, 64))}
        return [
            contenders.rewarm_predictor(model, inputs, context, stack),
            *eager.predictors(model._data, inputs, context.device),
        ]

    def against_darknet_too(stack):
        load = functools.partial(generated, "net.cfg", darknet_nets.yolov2_tiny)
        return [*against_runtimes(load, stack), *contenders.darknet(context.folder / "net.cfg")]

    yield Workload("Predict: VGG-like, 8 x 64 x 64", against_eager, 1.5)
    yield Workload("Predict: YOLOv2-tiny 416", against_darknet_too, 1.6)
    for title, name, text, target in GENERATED:
        yield Workload(
            f"Predict: {title}", functools.partial(against_runtimes, functools.partial(generated, name, text)), target
        )
    for name in ("cunet", "upconv_7"):
        load = functools.partial(seeded, f"waifu2x:{name}", output_deviation=0.2)
        yield Workload(
            f"Predict: {name}, 256 tile", functools.partial(against_runtimes, load, shape=(1, 3, 256, 256)), 1.6
        )
    for paths in models_in(context.models) if context.models else ():
        yield Workload(
            f"Predict: {paths[0]}", functools.partial(against_runtimes, functools.partial(rewarm.load, *paths))
        )


def models_in(folder):
    """Yield each .t7, and each definition with the weights of its name, or else the only ones beside it."""
    yield from ((path,) for path in sorted(folder.rglob("*.t7")))
    for definitions, suffix in (("*.cfg", ".weights"), ("*.prototxt", ".caffemodel")):
        for path in sorted(folder.rglob(definitions)):
            beside = list(path.parent.glob(f"*{suffix}"))
            if path.with_suffix(suffix) in beside or len(beside) == 1:
                yield path, beside[0] if len(beside) == 1 else path.with_suffix(suffix)
