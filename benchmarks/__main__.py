"""Run the workloads and print the table."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks.harness import OURS, Context, Result, measure
from rewarm.discovery import import_all

MEAN_TARGETS = {"float32": 1.6, "mixed": 1.25, "int8": 1.15}
HEADER = "| Workload | Engine | rewarm: ms (error) | Of peak | Peers: ms (error) | Ratio | Target | |"


def all_workloads(context):
    return [each for module in import_all("benchmarks.workloads") for each in module.workloads(context)]


def verdict(ratio, target):
    return ("", "") if target is None else (f"{target:.3g} x", "met" if ratio >= target else "MISSED")


def row(result):
    def figures(name):
        error = f" ({result.errors[name]:.0e})" if name in result.errors else ""
        return f"{1e3 * result.seconds[name]:.4g}{error}"

    cells = (
        result.workload,
        result.engine,
        figures(OURS),
        f"{result.peak_share:.0%}" if result.peak_share else "",
        ", ".join(f"{name} {figures(name)}" for name in result.seconds if name != OURS),
        f"tie ({result.ratio:.2f} x)" if result.is_tie else f"{result.ratio:.2f} x",
        *verdict(result.ratio, result.target),
    )
    return f"| {' | '.join(cells)} |"


def means(results):
    for precision, target in MEAN_TARGETS.items():
        if ratios := [each.ratio for each in results if each.headline and each.precision == precision]:
            mean = statistics.geometric_mean(ratios)
            cells = (f"Geometric mean of {len(ratios)} nets, {precision}", *[""] * 4, f"{mean:.2f} x")
            yield f"| {' | '.join((*cells, *verdict(mean, target)))} |"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("-k", default="", help="only workloads whose name contains this")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--engine")
    parser.add_argument("--models", type=Path, help="also predict with the models in this folder")
    parser.add_argument("--json", action="store_true", help="one JSON line for each row")
    parser.add_argument("--alone", help=argparse.SUPPRESS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        workloads = all_workloads(Context(Path(folder), options.device, options.engine, options.models))
        if options.alone:
            [workload] = (each for each in workloads if each.name == options.alone)
            print(json.dumps([asdict(each) for each in measure(workload)]))
            return 0
    if not options.json:
        print(HEADER, "|" + "---|" * 8, sep="\n")
    failures, results = 0, []
    for workload in workloads:
        if options.k.lower() in workload.name.lower():
            # A process each, so that no workload inherits another's threads or heap.
            command = [sys.executable, "-m", "benchmarks", *sys.argv[1:], "--alone", workload.name]
            done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
            failures += bool(done.returncode)
            if done.returncode:
                print(f"| {workload.name} | FAILED |", flush=True)
                continue
            for fields in json.loads(done.stdout.splitlines()[-1]):
                results.append(Result(**fields))
                print(json.dumps(fields) if options.json else row(results[-1]), flush=True)
    if not options.json:
        print(*means(results), sep="\n")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
