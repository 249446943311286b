"""Run the workloads and print the table."""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks.harness import OURS, Context, Result, measure
from rewarm.discovery import import_all


def all_workloads(context):
    return [each for module in import_all("benchmarks.workloads") for each in module.workloads(context)]


def row(result):
    met = "" if result.target is None else "met" if result.ratio >= result.target else "MISSED"
    if result.engine == "onnxruntime":
        met = "tie: delegated"
    others = ", ".join(f"{name} {1e3 * seconds:.4g}" for name, seconds in result.seconds.items() if name != OURS)
    target = "" if result.target is None else f"{result.target:.3g} x"
    cells = (
        result.workload,
        result.engine,
        f"{1e3 * result.seconds[OURS]:.4g}",
        others,
        f"{result.ratio:.2f} x",
        target,
        met,
    )
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("-k", default="", help="only workloads whose name contains this")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--engine")
    parser.add_argument("--models", type=Path, help="also predict with the models in this folder")
    parser.add_argument("--json", action="store_true", help="one JSON line for each workload")
    parser.add_argument("--alone", help=argparse.SUPPRESS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        workloads = all_workloads(Context(Path(folder), options.device, options.engine, options.models))
        if options.alone:
            [workload] = (each for each in workloads if each.name == options.alone)
            print(json.dumps(asdict(measure(workload))))
            return 0
    if not options.json:
        print("| Workload | Engine | rewarm (ms) | Peers (ms) | Ratio | Target | |\n|---|---|---|---|---|---|---|")
    failures = 0
    for workload in workloads:
        if options.k.lower() in workload.name.lower():
            # A process each, so that no workload inherits another's threads or heap.
            command = [sys.executable, "-m", "benchmarks", *sys.argv[1:], "--alone", workload.name]
            done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
            failures += bool(done.returncode)
            if done.returncode:
                print(f"| {workload.name} | FAILED |", flush=True)
            else:
                line = done.stdout.splitlines()[-1]
                print(line if options.json else row(Result(**json.loads(line))), flush=True)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
