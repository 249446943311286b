"""One image through a network, against the fastest runtime."""

from functools import partial

import rewarm
from benchmarks import caffe_nets, contenders, darknet_nets, eager
from benchmarks.harness import FLOAT32, Workload
from benchmarks.seeding import sample_input, seeded, seeded_files

FLOOR = 0.95  # for each net in each precision; the means have targets of their own
HEADLINE = (
    ("YOLOv4-tiny 416", "net.cfg", darknet_nets.yolov4_tiny, 1.15),
    ("YOLOv4 416", "net.cfg", darknet_nets.yolov4, FLOOR),
    ("ResNet-50", "net.prototxt", caffe_nets.resnet, 1.15),
    ("GoogLeNet", "net.prototxt", caffe_nets.googlenet, FLOOR),
    ("AlexNet", "net.prototxt", caffe_nets.alexnet, FLOOR),
    ("SqueezeNet 1.1", "net.prototxt", caffe_nets.squeezenet, 1.0),
    ("Yolo-Fastest 320", "net.cfg", darknet_nets.yolo_fastest, 1.0),
)


def workloads(context):
    def against_runtimes(load, stack, shape=None, narrow=False):
        model = load()
        inputs = {name: sample_input(shape or declared) for name, declared in model.describe().inputs.items()}
        precisions = (FLOAT32, "mixed", "int8") if narrow else (FLOAT32,)
        return [
            *(contenders.rewarm_predictor(model, inputs, context, stack, each) for each in precisions),
            *contenders.runtimes(model, inputs, context.folder, narrow),
        ]

    def headline(title, enter, target):
        return Workload(f"Predict: {title}", enter, target, narrow_target=FLOOR, headline=True)

    def upscaling(name):
        load = partial(seeded, f"waifu2x:{name}", output_deviation=0.2)
        return partial(against_runtimes, load, shape=(1, 3, 256, 256))

    def generated(name, text):
        return rewarm.load(*seeded_files(context.folder, name, text()))

    def against_eager(stack):
        model = generated("net.prototxt", partial(caffe_nets.vgg_like, 8))
        inputs = {"data": sample_input((8, 3, 64, 64))}
        return [
            contenders.rewarm_predictor(model, inputs, context, stack),
            *eager.predictors(model._data, inputs, context.device),
        ]

    def against_darknet_too(stack):
        load = partial(generated, "net.cfg", darknet_nets.yolov2_tiny)
        return [*against_runtimes(load, stack, narrow=True), *contenders.darknet(context.folder / "net.cfg")]

    yield Workload("Predict: VGG-like, 8 x 64 x 64", against_eager, 1.5)
    yield headline("YOLOv2-tiny 416", against_darknet_too, 1.6)
    for title, name, text, target in HEADLINE:
        yield headline(title, partial(against_runtimes, partial(generated, name, text), narrow=True), target)
    yield headline("upconv_7, 256 tile", partial(upscaling("upconv_7"), narrow=True), 1.6)
    yield Workload("Predict: cunet, 256 tile", upscaling("cunet"), 1.6)
    load_ssd = partial(generated, "net.prototxt", caffe_nets.mobilenet_ssd)
    yield Workload("Predict: MobileNet-SSD 300", partial(against_runtimes, load_ssd), 1.0)
    for paths in models_in(context.models) if context.models else ():
        yield Workload(f"Predict: {paths[0]}", partial(against_runtimes, partial(rewarm.load, *paths)))


def models_in(folder):
    """Yield each .t7, and each definition with the weights of its name, or else the only ones beside it."""
    yield from ((path,) for path in sorted(folder.rglob("*.t7")))
    for definitions, suffix in (("*.cfg", ".weights"), ("*.prototxt", ".caffemodel")):
        for path in sorted(folder.rglob(definitions)):
            beside = list(path.parent.glob(f"*{suffix}"))
            if path.with_suffix(suffix) in beside or len(beside) == 1:
                yield path, beside[0] if len(beside) == 1 else path.with_suffix(suffix)
