"""Find the command that the first words name, and the ones that need no module of their own."""

import importlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rewarm.api.model import load
from rewarm.cli.darknet.arguments import HELP, Arguments, whole
from rewarm.cli.output import say, show
from rewarm.data.darknet.image_sets import ImageSet
from rewarm.data.detection.splits import open_set, read_split
from rewarm.errors import RewarmError
from rewarm.files.atomic import write_bytes
from rewarm.formats.darknet import cut_backbone
from rewarm.tasks.anchors import cluster_anchors

# Modules are named, not imported, so that detecting never loads what training needs.
COMMANDS = {
    ("detect",): "detector.detect",
    ("detector", "test"): "detector.test",
    ("detector", "demo"): "detector.demo",
    ("detector", "valid"): "detector.valid",
    ("detector", "train"): "training.train",
    ("detector", "map"): "scoring.mean_precision",
    ("detector", "recall"): "scoring.recall",
    ("detector", "calc_anchors"): "commands.calc_anchors",
    ("classifier", "predict"): "commands.predict",
    ("classifier", "train"): "training.train",
    ("classifier", "valid"): "scoring.accuracy",
    ("partial",): "commands.partial",
}


def dispatch(given: Sequence[str]) -> None:
    arguments = Arguments(given)
    for words, target in COMMANDS.items():
        if tuple(arguments.words[: len(words)]) == words:
            del arguments.words[: len(words)]
            module, _, function = target.partition(".")
            getattr(importlib.import_module(f"{__package__}.{module}"), function)(arguments)
            return
    known = ", ".join(map(" ".join, COMMANDS))
    raise RewarmError(f"rewarm darknet has no command {' '.join(arguments.words[:2])!r}. It has: {known}. {HELP}")


def partial(arguments: Arguments) -> None:
    arguments.expect("CFG WEIGHTS OUTPUT LAYERS")
    layers = whole(arguments.words[3], "LAYERS", 1)
    cut_backbone(arguments.path(0), arguments.path(1), arguments.path(2), layers)
    say(f"Wrote layers 0 to {layers - 1} to {arguments.path(2)}")


def calc_anchors(arguments: Arguments) -> None:
    arguments.expect("DATA", "num_of_clusters width height")
    count, size = arguments.whole("num_of_clusters", 5), (arguments.whole("width"), arguments.whole("height"))
    classes = open_set(arguments.path(0)).stated_classes()
    rows = np.concatenate([each.boxes for each in read_split(arguments.path(0), "train", classes)])
    anchors, fit = cluster_anchors(rows[:, 2:4].astype(np.float64) * size, count)
    text = ", ".join(f"{width},{height}" for width, height in np.rint(anchors).clip(1).astype(int))
    write_bytes(Path("anchors.txt"), f"{text}\n".encode())
    counters = np.bincount(rows[:, 4].astype(int), minlength=classes or 0)
    show(f"counters_per_class = {', '.join(map(str, counters))}\navg IoU = {100 * fit:.2f} %\nanchors = {text}")
    say("The anchors are in anchors.txt, in pixels. For [region], divide them by the head's stride.")


def predict(arguments: Arguments) -> None:
    arguments.expect("DATA CFG WEIGHTS [IMAGE...]", "t")
    data = ImageSet.open(arguments.path(0))
    model = load(arguments.path(1), arguments.path(2), labels=data.names() or None)
    top = arguments.whole("t", data.number("top") or 1)
    with model.on(arguments.device(), arguments.engine) as net:
        say(f"Running on {net.placement}")
        for image in arguments.images(3):
            show("\n".join([f"{image}:", *(f"{each.label}: {each.score:f}" for each in net.classify(image, top))]))
