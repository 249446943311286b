"""Whole detections, resizing and boxes included, against OpenCV 4."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import rewarm
from benchmarks import contenders, darknet_nets
from benchmarks.harness import OURS, Contender, Workload
from benchmarks.seeding import seeded_files
from rewarm.host import cores

BOXES = 20
# OpenCV samples an image at other places than Darknet does, so scores agree only roughly.
TOLERANCE = 0.05

OPENCV_SCRIPT = """
import json, sys, cv2
model = cv2.dnn.DetectionModel(sys.argv[1], sys.argv[2])
model.setInputParams(1 / 255, (int(sys.argv[5]),) * 2, swapRB=True)
print(json.dumps(sorted(map(float, model.detect(cv2.imread(sys.argv[3]), float(sys.argv[4]), 0.45)[1]), reverse=True)))
"""


def frame():
    """A 720p image smooth enough for two ways of resizing to see the same thing."""
    coarse = np.random.default_rng(0).integers(0, 256, (9, 16, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((1280, 720), Image.Resampling.BICUBIC))


def best_score(scores):
    return [np.array(max(scores))]


def workloads(context):
    def files(text=darknet_nets.yolov2_tiny):
        """Return the files, and the threshold that leaves a street scene's number of boxes."""
        definition, weights = seeded_files(context.folder, "net.cfg", text())
        with rewarm.load(definition, weights).on("cpu", "torch") as net:
            threshold = net.detect(frame(), threshold=0.01)[BOXES].score
        # OpenCV drops scores under the cfg's own threshold too.
        definition.write_text(definition.read_text().replace("thresh=0.6", f"thresh={threshold}"))
        return definition, weights, threshold

    def warm(stack):
        import cv2

        definition, weights, threshold = files()
        rgb = frame()
        net = stack.enter_context(rewarm.load(definition, weights).on(context.device, context.engine))
        found = contenders.warmed(net, lambda: net.detect(rgb, threshold), context)
        cv2.setNumThreads(cores())
        peer = cv2.dnn.DetectionModel(str(definition), str(weights))
        peer.setInputParams(1 / 255, (416, 416))
        return [
            Contender(
                OURS,
                lambda: net.detect(rgb, threshold),
                best_score(each.score for each in found),
                engine=net.placement.engine,
            ),
            Contender(
                "OpenCV", lambda: peer.detect(rgb, threshold, 0.45), best_score(peer.detect(rgb, threshold, 0.45)[1])
            ),
        ]

    def launch(text, side, stack):
        definition, weights, threshold = files(text)
        image = context.folder / "frame.jpg"
        Image.fromarray(frame()).save(image, quality=95)

        def run(*command):
            return subprocess.run(
                list(map(str, command)), capture_output=True, text=True, check=True, cwd=context.folder
            )

        ours = [Path(sys.executable).with_name("rewarm"), "detect", definition, image, "--weights", weights, "--json"]
        ours += [
            "--threshold",
            threshold,
            "--device",
            context.device,
            *(["--engine", context.engine] if context.engine else []),
        ]
        theirs = [sys.executable, "-c", OPENCV_SCRIPT, definition, weights, image, threshold, side]
        with rewarm.load(definition, weights).on(context.device, context.engine) as net:
            net.warm_up()
        first = run(*ours)
        engine = next(name for name in ("onnxruntime", "native", "opencl", "torch") if f"{name} engine" in first.stderr)
        return [
            Contender(
                OURS,
                lambda: run(*ours),
                best_score(each["score"] for each in json.loads(first.stdout)[0]["detections"]),
                engine=engine,
            ),
            Contender("OpenCV script", lambda: run(*theirs), best_score(json.loads(run(*theirs).stdout))),
        ]

    yield Workload("Detect: YOLOv2-tiny on a 720p frame", warm, 1.5, TOLERANCE)
    for name, text, side, target in (
        ("YOLOv2-tiny", darknet_nets.yolov2_tiny, 416, 2),
        ("Yolo-Fastest", darknet_nets.yolo_fastest, 320, 1 / 1.5),
    ):
        yield Workload(f"Launch rewarm detect, kernels cached: {name}", partial(launch, text, side), target, TOLERANCE)
