"""Peak resident memory of training, above that of a run with next to nothing in it."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import rewarm
from benchmarks import caffe_nets

MIB = 2**20

# VmHWM, unlike getrusage, does not start from the peak of the process that launched this one.
CHILD = """
import json, re, sys, rewarm
run = rewarm.train(sys.argv[1], seed=1, device="cpu", quiet=True, **json.loads(sys.argv[2]))
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
events = [json.loads(line) for line in open(run.snapshot.with_name("events.jsonl"))]
steps = [each for each in events if each["kind"] == "steps"][1:]
print(json.dumps({
    "peak": peak,
    "losses": run.losses,
    "planned": next(each["memory"]["train"] for each in events if each["kind"] == "stage"),
    "seconds": min((sum(each["seconds"].values()) / len(each["losses"]) for each in steps), default=0),
    "snapshot": str(run.snapshot),
}))
"""


def dummy_data(phase, batch, size):
    shapes = f"shape {{ dim: [{batch}, 3, {size}, {size}] }} shape {{ dim: {batch} }}"
    settings = f'dummy_data_param {{ {shapes} data_filler {{ type: "gaussian" }} data_filler {{ type: "constant" }} }}'
    return f'layer {{ name: "d" type: "DummyData" top: "data" top: "label" include {{ phase: {phase} }} {settings} }}\n'


def plain_net(size):
    """Eight convolutions of 16 channels: at 256 x 256 and batch 16, each activation is 64 MiB."""
    net, x = caffe_nets.Prototxt(dummy_data("TRAIN", 16, size) + dummy_data("TEST", 50, size)), "data"
    for _ in range(8):
        x = net.conv(x, 16, 1)
    return net.ending(net.dense(net.average(x), 10), training=True)


def residual_net(size):
    """ResNet-56, with batch norm."""
    net = caffe_nets.Prototxt(dummy_data("TRAIN", 64, size))
    x = net.conv("data", 16, 3, normalise=True)
    for level, width in enumerate((16, 32, 64)):
        for block in range(9):
            stride = 2 if level and not block else 1
            skip = x if stride == 1 else net.conv(x, width, 1, stride, relu=False, normalise=True)
            x = net.conv(net.conv(x, width, 3, stride, normalise=True), width, 3, relu=False, normalise=True)
            x = net.relu(net.add("Eltwise", skip, x))
    return net.ending(net.dense(net.average(x), 10), training=True)


def train(folder, net, engine, testing=False, **options):
    (folder / "net.prototxt").write_text(net.replace("num_output", 'weight_filler { type: "msra" } num_output'))
    tests = "test_iter: 1 test_interval: 2" if testing else ""
    (folder / "solver.prototxt").write_text(caffe_nets.solver("net.prototxt") + f"display: 1 {tests}")
    command = [sys.executable, "-c", CHILD, "solver.prototxt", json.dumps({"engine": engine, "steps": 4, **options})]
    # The first launch fills the kernel cache, so that the compiler's memory is in no figure.
    for _ in range(1 if engine == "torch" else 2):
        output = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output)


def compare(folder, engine):
    idle = train(folder, plain_net(4), engine)["peak"]

    def show(title, run, reference):
        change = np.abs(np.divide(run["losses"], reference["losses"]) - 1).max()
        sizes = f"{(run['peak'] - idle) / MIB:.0f} | {run['planned'] / MIB:.0f}"
        print(f"| {engine} | {title} | {sizes} | {run['seconds']:.2f} | {change:.1g} |", flush=True)

    plain = train(folder, plain_net(256), engine)
    show("plain net", plain, plain)
    show("with its test", train(folder, plain_net(256), engine, testing=True), plain)
    show("with its test, limit 256M", train(folder, plain_net(256), engine, True, memory_limit="256M"), plain)
    free = train(folder, residual_net(32), engine)
    tight = train(folder, residual_net(32), engine, memory_limit=free["planned"] * 4 // 10)
    show("ResNet-56", free, free)
    show("ResNet-56, limit 40 %", tight, free)
    weights = [rewarm.load(folder / run["snapshot"]).weights for run in (free, tight)]
    for key, array in weights[0].items():
        np.testing.assert_allclose(weights[1][key], array, rtol=1e-4, atol=1e-5, err_msg=key)


def main():
    print("| Engine | Run | Above idle (MiB) | Planned (MiB) | Step (s) | Change in loss |")
    print("|---|---|---|---|---|---|")
    for engine in sys.argv[1:] or ("torch", "native"):
        with tempfile.TemporaryDirectory() as folder:
            compare(Path(folder), engine)


if __name__ == "__main__":
    main()
