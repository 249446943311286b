"""Whole detections, resizing and boxes included, against OpenCV 4."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import rewarm
from benchmarks import contenders, darknet_nets
from benchmarks.harness import OURS, Contender, Workload
from benchmarks.seeding import seeded_files
from rewarm.engines.devices import cores

THRESHOLD = 0.25
# OpenCV samples a picture at other places than Darknet does, so scores agree only roughly.
TOLERANCE = 0.05

OPENCV_SCRIPT = """
import json, sys, cv2
model = cv2.dnn.DetectionModel(sys.argv[1], sys.argv[2])
model.setInputParams(1 / 255, (416, 416), swapRB=True)
print(json.dumps(sorted(map(float, model.detect(cv2.imread(sys.argv[3]), 0.25, 0.45)[1]), reverse=True)))
"""


def frame():
    """A 720p picture smooth enough for two ways of resizing to see the same thing."""
    coarse = np.random.default_rng(0).integers(0, 256, (9, 16, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((1280, 720), Image.Resampling.BICUBIC))


def best_score(scores):
    return [np.array(max(scores))]


def workloads(context):
    def files():
        return seeded_files(context.folder, "net.cfg", darknet_nets.yolov2_tiny(), output_deviation=1.2)

    def warm(stack):
        import cv2

        definition, weights = files()
        rgb = frame()
        net = stack.enter_context(rewarm.load(definition, weights).on(context.device, context.engine))
        found = contenders.warmed(net, lambda: net.detect(rgb, THRESHOLD), context)
        cv2.setNumThreads(cores())
        peer = cv2.dnn.DetectionModel(str(definition), str(weights))
        peer.setInputParams(1 / 255, (416, 416))
        return [
            Contender(
                OURS,
                lambda: net.detect(rgb, THRESHOLD),
                best_score(each.score for each in found),
                engine=net.placement.engine,
            ),
            Contender(
                "OpenCV", lambda: peer.detect(rgb, THRESHOLD, 0.45), best_score(peer.detect(rgb, THRESHOLD, 0.45)[1])
            ),
        ]

    def launch(stack):
        definition, weights = files()
        picture = context.folder / "frame.jpg"
        Image.fromarray(frame()).save(picture, quality=95)

        def run(*command):
            return subprocess.run(
                list(map(str, command)), capture_output=True, text=True, check=True, cwd=context.folder
            )

        ours = [Path(sys.executable).with_name("rewarm"), "detect", definition, picture, "--weights", weights, "--json"]
        ours += ["--device", context.device, *(["--engine", context.engine] if context.engine else [])]
        theirs = [sys.executable, "-c", OPENCV_SCRIPT, definition, weights, picture]
        first = run(*ours)
        engine = next(name for name in ("onnxruntime", "opencl", "torch") if f"{name} engine" in first.stderr)
        found = [
            Contender(
                OURS,
                lambda: run(*ours),
                best_score(each["score"] for each in json.loads(first.stdout)["detections"]),
                engine=engine,
            ),
            Contender("OpenCV script", lambda: run(*theirs), best_score(json.loads(run(*theirs).stdout))),
        ]
        if shutil.which("darknet"):
            (context.folder / "net.names").write_text("".join(f"{number}\n" for number in range(20)))
            (context.folder / "net.data").write_text("classes=20\nnames=net.names\n")
            found.append(
                Contender(
                    "darknet", lambda: run("darknet", "detector", "test", "net.data", definition, weights, picture)
                )
            )
        return found

    yield Workload("Detect: YOLOv2-tiny on a 720p frame", warm, 1.5, TOLERANCE)
    yield Workload("Second launch of rewarm detect", launch, 0.5, TOLERANCE, rounds=5)
