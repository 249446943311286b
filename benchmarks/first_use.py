"""What an empty cache costs: a first compile, and the frames of a stream while it compiles in the background."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import rewarm
from benchmarks import darknet_nets
from benchmarks.seeding import seeded_files
from benchmarks.workloads.detection import frame


def predict(definition, weights):
    with rewarm.load(definition, weights).on("cpu", "native") as net:
        started = time.perf_counter()
        net.warm_up()
        return f"Compile YOLOv2-tiny to predict, importing PyTorch included: {time.perf_counter() - started:.1f} s"


def train(definition, weights):
    data = {"data": np.zeros((4, 3, 416, 416), np.float32), "truth": np.full((4, 1, 5), 0.5, np.float32)}
    started, out = time.perf_counter(), Path(definition).with_name("run")
    with rewarm.Trainer(definition, weights=weights, data=data, batch=4, engine="native", out=out, quiet=True) as run:
        run.step()
        return f"Train YOLOv2-tiny, from the call to the end of step 1: {time.perf_counter() - started:.1f} s"


def stream(definition, weights):
    image, times = frame(), []
    with rewarm.load(definition, weights).on() as net:
        while net.placement.engine != "native" and sum(times) < 120:
            started = time.perf_counter()
            net.detect(image, threshold=0.99)
            times.append(time.perf_counter() - started)
        return (
            f"Yolo-Fastest stream: on {net.placement.engine} after {sum(times):.1f} s. "
            f"The first frame took {times[0]:.2f} s, and the slowest later one {max(times[1:]):.2f} s"
        )


WORK = {predict: darknet_nets.yolov2_tiny, train: darknet_nets.yolov2_tiny, stream: darknet_nets.yolo_fastest}


def main():
    if sys.argv[1:]:
        return print(globals()[sys.argv[1]](*sys.argv[2:]))
    for work, text in WORK.items():
        with tempfile.TemporaryDirectory() as folder:
            command = [
                sys.executable,
                "-m",
                __spec__.name,
                work.__name__,
                *seeded_files(Path(folder), "net.cfg", text()),
            ]
            subprocess.run(command, env=os.environ | {"REWARM_CACHE": f"{folder}/cache"}, check=True)
    return None


if __name__ == "__main__":
    main()
