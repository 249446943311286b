"""The GPU family under Oclgrind, which sees the races and stray reads that a CPU device hides."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from rewarm.compiler.kernels.gpu import tiled
from tests.kernels import rig

PRODUCTS = ("tiled", "tiled split", "matvec", "matvec split")
SIMULATED = replace(rig.GPU, compute_units=1, group_limit=16)


def run_all():
    assert "Oclgrind" in rig.runtime_on("opencl").identity
    rig.GUARD = 0  # so that any stray access leaves its buffer
    print(f"checked {check_each_routine()}")


def check_each_routine():
    cases = [rig.product_case(2, 5, 7, 19, flipped, not flipped, SIMULATED, fused=True) for flipped in (False, True)]
    for shape in (rig.problem(2, 3, 5, (17, 15), (3, 2), 2, 1), rig.problem(2, 3, 3, 9, 3, 1, 1, groups=3)):
        cases += [rig.convolution_case(shape, result, SIMULATED, fused=True) for result in ("y", "dx", "dw")]
    cases += [rig.product_case(1, rows, 8, 72, False, True, SIMULATED, fused=True) for rows in (2, 8)]
    cases += [
        rig.product_case(1, 3, 5, 300, True, False, SIMULATED),
        rig.product_case(1, 60, 64, 8, True, False, SIMULATED),
    ]
    tiled._winograd_suits, tiled._WINOGRAD_SCRATCH, tiled._SHORTEST_CHUNK = lambda walk: True, 1, 5
    shape = rig.problem(1, 2, 3, (9, 10), 3, padding=1)  # two chunks, the second not full
    cases.append(rig.convolution_case(shape, "y", SIMULATED, fused=True))
    assert {case.routine.label for case in cases} == {"narrow", "winograd", *PRODUCTS}
    for case in cases:
        case.check()
    return len(cases)


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")
def test_the_gpu_family_is_clean(request):
    script = "from tests.kernels.test_oclgrind import run_all; run_all()"
    command = ["oclgrind", "--data-races", "--uniform-writes", sys.executable, "-c", script]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True, check=False)
    assert (done.stdout, done.stderr) == ("checked 13\n", "")
