"""Does `rewarm serve` keep up? Sixteen clients on loopback send JPEGs to a YOLOv2-tiny for a minute.

    python -m benchmarks.serving [--seconds 60] [--clients 16] [--model NET.cfg NET.weights]

`net.detect` runs on the same encoded images before and after, so that the machine's drift weighs on both alike. The
exit status is 1 if a request fails or gets another answer, if memory grows, or if the service has under 80 % of that
throughput. Broken and oversized uploads are sent all the while, and must be refused.
"""

import argparse
import contextlib
import http.client
import io
import itertools
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

import rewarm
from benchmarks import darknet_nets
from benchmarks.seeding import seeded_files

IMAGES, BOXES = 8, 20
WANTED_SHARE = 0.8
ALLOWED_GROWTH = 16 * 2**20  # the allocators keep a few decoded images for each thread
BAD_UPLOADS = ((b"no image", 400), (bytes(2**21), 413))


def jpeg(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (36, 64, 3), np.uint8)
    Image.fromarray(coarse).resize((1280, 720), Image.Resampling.BICUBIC).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def direct_rate(net, images, threshold, seconds):
    start = time.perf_counter()
    for count, image in enumerate(itertools.cycle(images), 1):
        net.detect(image, threshold)
        if (spent := time.perf_counter() - start) > seconds:
            return count / spent
    return 0.0


@contextlib.contextmanager
def service(files):
    words = ["serve", files[0], "--weights", files[1], "--port", "0", "--max-body", "1M"]
    with subprocess.Popen([sys.executable, "-m", "rewarm", *words], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield psutil.Process(process.pid), int(re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())[1])
        finally:
            process.terminate()


def connected(port):
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120))


def client(port, threshold, cases, deadline):
    """Return the numbers of right and of wrong answers."""
    counts = [0, 0]
    with connected(port) as connection:
        for image, expected in itertools.takewhile(lambda _: time.perf_counter() < deadline, itertools.cycle(cases)):
            connection.request("POST", f"/detect?threshold={threshold!r}", image)
            counts[json.load(connection.getresponse()).get("detections") != expected] += 1
    return counts


def watch(process, port, deadline):
    """Return the resident bytes twice a second, the seconds that refusals took, and how many were not as expected."""
    memory, waits, wrong = [], [], 0
    for body, status in itertools.takewhile(lambda _: time.perf_counter() < deadline, itertools.cycle(BAD_UPLOADS)):
        start = time.perf_counter()
        with connected(port) as connection:
            connection.request("POST", "/detect", body)
            wrong += connection.getresponse().status != status
        waits.append(time.perf_counter() - start)
        memory.append(process.memory_info().rss)
        time.sleep(0.5)
    return memory, waits, wrong


def measure(files, seconds, clients):
    images = [jpeg(seed) for seed in range(IMAGES)]
    with rewarm.load(*files).on() as net, service(files) as (process, port), ThreadPoolExecutor(clients) as pool:
        net.warm_up()
        threshold = net.detect(images[0], 0.001)[:BOXES][-1].score
        cases = [(each, json.loads(json.dumps([*map(vars, net.detect(each, threshold))]))) for each in images]
        before, start = direct_rate(net, images, threshold, seconds / 6), time.perf_counter()
        orders = (cases[at % IMAGES :] + cases[: at % IMAGES] for at in range(clients))
        running = [pool.submit(client, port, threshold, each, start + seconds) for each in orders]
        memory, waits, unrefused = watch(process, port, start + seconds)
        right, wrong = np.sum([each.result() for each in running], axis=0)
        served = right / (time.perf_counter() - start)
        direct = (before + direct_rate(net, images, threshold, seconds / 6)) / 2
    _, early, _, late = (np.median(part) for part in np.array_split(memory, 4))
    print(f"{right:,} right answers, {wrong} wrong or failed, from {clients} clients in {seconds:g} s")
    print(f"{served:.1f} images/s served, {direct:.1f} from net.detect: {served / direct:.0%}")
    print(f"Memory: {early / 2**20:.1f} MiB in the second quarter, {late / 2**20:.1f} MiB in the last")
    print(f"{len(waits)} bad uploads, {unrefused} not refused; the median took {1e3 * statistics.median(waits):.0f} ms")
    return not (wrong or unrefused) and late - early <= ALLOWED_GROWTH and served >= WANTED_SHARE * direct


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--model", nargs=2, metavar=("DEFINITION", "WEIGHTS"))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        files = given.model or seeded_files(Path(folder), "net.cfg", darknet_nets.yolov2_tiny())
        sys.exit(not measure(files, given.seconds, given.clients))


if __name__ == "__main__":
    main()
