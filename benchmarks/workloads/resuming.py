"""A cunet resumed from a .t7, against a fresh one. All start from the same weights, so their losses agree."""

import rewarm
from benchmarks.contenders import Training
from benchmarks.harness import Workload
from benchmarks.seeding import sample_input
from rewarm.formats.torch7.parser import parse
from rewarm.formats.torch7.serialiser import serialise
from rewarm.formats.torch7.tree import network_in

FRESH = "waifu2x:cunet"


def saved_with(package, path):
    rewarm.load(FRESH, allow_missing=True).save(path)
    root = parse(path.read_bytes(), str(path))
    for module in network_in(root, str(path)).walk():
        if package == "cudnn" and module.kind.endswith(("Convolution", "ReLU")) and module.kind != "LeakyReLU":
            module.instance.name = f"cudnn.{module.kind}"
    path.write_bytes(serialise(root))
    return path


def workloads(context):
    def against_fresh(package):
        def enter(stack):
            path = saved_with(package, context.folder / f"{package}-cunet.t7")
            batch = {"data": sample_input((8, 3, 88, 88)), "target": sample_input((8, 3, 32, 32), 1)}
            given = {"data": batch, "settings": {"epoch": 100000, "learning_rate": 1e-5}}
            resumed = Training(path, context, stack, resume=path, **given)
            return [resumed.contender(), Training(FRESH, context, stack, **given).contender("a fresh cunet")]

        return enter

    for package in ("nn", "cudnn"):
        yield Workload(f"Resume: cunet saved with {package}.* classes", against_fresh(package), 0.97, 1e-5, rounds=41)
