"""How time and memory grow with ten times the work, and how long compiling takes."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import caffe_nets, darknet_nets
from benchmarks.seeding import seeded
from benchmarks.workloads.training import caffe_project, write_lmdb, yolo_batch

# Each job is a `work()`. Its first call gives the memory, and the faster of the later two the time.
CHILD = """
import json, re, time, numpy as np, rewarm, rewarm.api.training, rewarm.tasks.upscale, torch
def kib(name): return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
rewarm.devices()
before = kib("VmRSS")
{job}
times, peaks = [], []
for _ in range({calls}):
    started = time.perf_counter()
    work()
    times.append(time.perf_counter() - started)
    peaks.append(kib("VmHWM"))
print(json.dumps([min(times), (peaks[0] - before) / 1024]))
"""
TRAIN = "work = lambda: rewarm.train({source!r}, steps={steps}, device='cpu', engine='native', quiet=True, {more})"


def run(folder, job, calls=3, **environment):
    command = [sys.executable, "-c", CHILD.format(job=job, calls=calls)]
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def larger_batch(folder, times):
    rows = 4 * times
    solver, weights = caffe_project(folder, caffe_nets.vgg_like(rows, training=True))
    data = f"data={{'data': np.ones(({rows}, 3, 64, 64), 'f4'), 'label': np.zeros({rows})}}, weights={str(weights)!r}"
    return TRAIN.format(source=str(solver), steps=5, more=data)


def larger_image(folder, times):
    seeded("waifu2x:upconv_7", output_deviation=0.2).save(folder / "model.t7")
    image = f"np.random.default_rng(0).integers(0, 256, (480, {240 * times}, 3), 'u1')"
    return f"net, image = rewarm.load('model.t7').on('cpu', 'native'), {image}; work = lambda: net.upscale(image)"


def larger_data_set(folder, times):
    """One epoch."""
    random, size = np.random.default_rng(0), 6400 * times
    write_lmdb(
        folder / f"lmdb{times}", random.integers(0, 256, (size, 1, 28, 28), np.uint8), random.integers(0, 10, size)
    )
    solver, weights = caffe_project(folder, caffe_nets.lenet(f"lmdb{times}"))
    return TRAIN.format(source=str(solver), steps=size // 64, more=f"weights={str(weights)!r}")


def growth(folder):
    print("| Ten times the | Time (s) | Memory (MiB) |\n|---|---|---|")
    for title, make in (("batch", larger_batch), ("image area", larger_image), ("data set", larger_data_set)):
        figures = []
        for times in (1, 10):
            job = make(folder, times)
            run(folder, job, calls=1)  # fills the kernel cache
            figures.append(run(folder, job))
        cells = (f"{small:.3g} → {large:.3g} ({large / small:.1f} x)" for small, large in zip(*figures, strict=True))
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


def compiling(folder):
    (folder / "yolo.cfg").write_text(darknet_nets.yolov2_tiny(4))
    np.savez(folder / "batch.npz", **yolo_batch(4))
    job = TRAIN.format(source="yolo.cfg", steps=1, more="data=dict(np.load('batch.npz'))")
    for title in ("an empty cache", "cached kernels"):
        seconds, _ = run(folder, job, calls=1, REWARM_CACHE=str(folder / "cache"))
        print(f"YOLOv2-tiny, from the call through one step and its snapshot, with {title}: {seconds:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        growth(Path(name))
        compiling(Path(name))
