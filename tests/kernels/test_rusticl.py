"""The GPU family on a second driver, which shares no compiler back end or runtime with PoCL. See CONTRIBUTING.md."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import rewarm
from rewarm.engines import choice
from rewarm.engines.opencl import devices
from rewarm.engines.opencl.driver import Driver
from tests.kernels import rig
from tests.kernels.test_oclgrind import check_each_routine
from tests.recorded import test_answers as answers

PLACE = {"device": "cpu", "engine": "opencl"}


def run_all():
    assert "rusticl" in rig.runtime_on("opencl").identity
    listed = devices._survey().devices
    for name in list(listed)[1:]:
        del listed[name]  # or pip's PoCL would stand in
    model = rewarm.load(answers.CAFFE / "windows.prototxt", answers.CAFFE / "windows.caffemodel")
    with pytest.raises(rewarm.RewarmError, match="turns ends after 65,535"):
        model.on(**PLACE)

    # No loop of these small cases is that long. The rest of the self-test still has to pass.
    Driver.ends_loops_early = lambda _: ""
    assert not choice.OPENCL.problem(*choice.OPENCL.devices(), fresh=True)
    for name in ("windows", "pointwise"):
        answers.test_caffe_s_outputs(name, "opencl")
    for name in ("plumbing", "classifier", "detector"):
        answers.test_darknet_s_outputs(name, "opencl")
    for test, name in ((answers.test_caffe_s_training, "adam"), (answers.test_darknet_s_training, "detector")):
        with tempfile.TemporaryDirectory() as folder:
            test(name, PLACE, Path(folder))
    check_each_routine()


@pytest.mark.skipif("REWARM_RUSTICL" not in os.environ, reason="REWARM_RUSTICL does not name Rusticl's library")
def test_llvmpipe_is_refused_but_gets_small_cases_right(request, tmp_path):
    (tmp_path / "rusticl.icd").write_text(str(Path(os.environ["REWARM_RUSTICL"]).resolve()))
    settings = {
        "OCL_ICD_VENDORS": str(tmp_path),
        "RUSTICL_ENABLE": "llvmpipe",
        "LP_CL": "1",  # what Mesa 22 wants instead
        "REWARM_OPENCL_KERNELS": "gpu",
        "REWARM_CACHE": str(tmp_path / "cache"),  # so that the lenient verdict reaches nobody else
    }
    command = [sys.executable, "-c", "from tests.kernels.test_rusticl import run_all; run_all()"]
    subprocess.run(command, cwd=request.config.rootpath, env=os.environ | settings, check=True)
