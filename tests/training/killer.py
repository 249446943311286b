"""Kill training runs at random moments, resume them, and hold the results against an unbroken run."""

import os
import random
import signal
import sys
import time
from pathlib import Path

import numpy as np

import rewarm

KILLS = 100


def train(folder):
    start = {"resume": folder} if any(folder.glob("[!.]*.safetensors")) else {}
    return rewarm.train(sys.argv[1], data="data.npz", out=folder, device="cpu", engine="torch", quiet=True, **start)


def main():
    train(Path("warm-up"))
    started = time.perf_counter()
    whole = train(Path("whole"))
    seconds, chance, kills = time.perf_counter() - started, random.Random(0), 0
    while kills < KILLS:
        folder = Path(f"run-{kills}")
        for _ in range(5):
            if (child := os.fork()) == 0:
                try:
                    train(folder)
                    time.sleep(60)
                finally:
                    os._exit(1)
            time.sleep(chance.uniform(0.05, 0.45) * seconds)
            os.kill(child, signal.SIGKILL)
            assert os.WIFSIGNALED(os.waitpid(child, 0)[1]), "the folder would not resume"
            kills += 1
        last = train(folder)
        assert last.losses == whole.losses[len(whole.losses) - len(last.losses) :]
        assert all(np.array_equal(last.model.weights[key], array) for key, array in whole.model.weights.items())
    print(f"{kills} kills")


if __name__ == "__main__":
    main()
