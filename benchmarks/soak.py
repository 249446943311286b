"""Does a compiled net slow down or grow? 100,000 frames and 20,000 training steps through a small region net.

    python benchmarks/soak.py [--device cpu|opencl] [--frames 100000] [--steps 20000]

At its end the worn net takes turns with a fresh one in a new process, block by block, so that whatever else
the machine does weighs on both alike. The exit status is 1 if it is over 3 % slower, or if memory grew.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

import rewarm
from rewarm.api.preparation import prepare_training
from rewarm.engines.opencl.driver import TALLY
from rewarm.training.run import run_training

SIDE, BATCH = 48, 4
# Short turns cancel the machine's drift best, but training waits for the device only every ten steps.
FRAMES_A_BLOCK, STEPS_A_BLOCK = 5, 10
COMPARED = 5000  # frames or steps
BOXES_A_FRAME = 5
ALLOWED_SLOWING = 1.03
ALLOWED_GROWTH = 4 * 2**20  # a run returns its losses, 32 bytes a step, and allocators round

BLOCK = "[convolutional]\nfilters={}\nsize=3\npad=1\nbatch_normalize=1\nactivation=leaky\n[maxpool]\nstride=2\n"
NET = (
    f"[net]\nwidth={SIDE}\nheight={SIDE}\nchannels=3\nbatch={BATCH}\nlearning_rate=0.0001\n"
    + "".join(BLOCK.format(filters) for filters in (8, 16, 32))
    + "[convolutional]\nfilters=16\nactivation=linear\n"
    + "[region]\nclasses=3\nnum=2\nanchors=1,1,3,3\nsoftmax=1\nbias_match=1\nrescore=1\n"
)


def engine_of(device):
    return "native" if device == "cpu" else "opencl"


def detect(definition, device, blocks, after_block):
    frames = np.random.default_rng(0).integers(0, 256, (FRAMES_A_BLOCK, 72, 96, 3), np.uint8)
    with rewarm.load(definition, allow_missing=True).on(device, engine_of(device)) as net:
        threshold = net.detect(frames[0], threshold=0)[BOXES_A_FRAME].score
        for _ in range(blocks):
            for frame in frames:
                net.detect(frame, threshold)
            after_block()


def train(definition, device, blocks, after_block):
    random = np.random.default_rng(0)
    truth = np.concatenate([random.uniform(0.2, 0.7, (64, 3, 4)), random.integers(0, 3, (64, 3, 1))], 2)
    model, options = prepare_training(definition, data={"data": random.random((64, 3, SIDE, SIDE)), "truth": truth})

    def hear(event):
        # Losses are reported, and the device is waited for, at least once in every block.
        if event.kind == "steps":
            before = event["step"] - len(event["losses"])
            for _ in range(before // STEPS_A_BLOCK, event["step"] // STEPS_A_BLOCK):
                after_block()

    steps = blocks * STEPS_A_BLOCK
    run_training(
        model,
        replace(options, device=device, engine=engine_of(device), steps=steps, seed=0, folder=None, listeners=[hear]),
    )


class Turns:
    """From block `first` on, hands the machine over the pipe after each block and waits to get it back."""

    def __init__(self, pipe, first):
        self.pipe, self.first = pipe, first
        self.blocks, self.started = 0, 0.0
        self.seconds, self.memory, self.objects = [], [], []

    def __call__(self):
        self.blocks += 1
        if self.blocks > self.first:
            self.seconds.append(time.perf_counter() - self.started)
        if self.blocks in (max(self.first // 10, 1), self.first):
            self.memory.append(psutil.Process().memory_info().rss)
            self.objects.append(TALLY.created.total())
        if self.blocks >= self.first:
            self.pipe.send(None)
            self.pipe.recv()
        self.started = time.perf_counter()


def run_fresh(work, definition, device, rounds, pipe):
    pipe.recv()
    turns = Turns(pipe, first=3)
    work(definition, device, turns.first + rounds, turns)
    pipe.send(turns.seconds)


def soak(name, work, count, per_block, definition, device):
    ours, theirs = multiprocessing.Pipe()
    rounds = COMPARED // per_block
    fresh = multiprocessing.get_context("spawn").Process(
        target=run_fresh, args=(work, definition, device, rounds, theirs), daemon=True
    )
    fresh.start()
    theirs.close()
    turns = Turns(ours, first=max(-(-count // per_block), 2))
    work(definition, device, turns.first + rounds, turns)
    ours.send(None)
    fresh_seconds = ours.recv()
    ours.close()
    fresh.join()

    ratio = statistics.median(worn / new for worn, new in zip(turns.seconds, fresh_seconds, strict=True))
    worn_time, fresh_time = (1000 * statistics.median(each) / per_block for each in (turns.seconds, fresh_seconds))
    growth, created = turns.memory[-1] - turns.memory[0], turns.objects[-1] - turns.objects[0]
    holds = ratio <= ALLOWED_SLOWING and growth <= ALLOWED_GROWTH and not created
    print(
        f"{count:,} {name}: worn {worn_time:.3f} ms, fresh {fresh_time:.3f} ms, median ratio {ratio:.3f}; over the "
        f"last 90 %: memory {growth / 2**20:+.1f} MiB, {created} OpenCL objects made: {'holds' if holds else 'FAILS'}",
        flush=True,
    )
    return holds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--frames", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=20_000)
    options = parser.parse_args()
    soaks = (("frames", detect, options.frames, FRAMES_A_BLOCK), ("steps", train, options.steps, STEPS_A_BLOCK))
    with tempfile.TemporaryDirectory() as folder:
        definition = Path(folder, "soak.cfg")
        definition.write_text(NET)
        results = [soak(*each, definition, options.device) for each in soaks if each[2]]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
