import functools
import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent
RECORDED = Path(os.environ.get("REWARM_CORPUS", ROOT.parent / "shared" / "corpus"))

# Tests run side by side, so threads that spin or pin themselves would only get in each other's way.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("POCL_AFFINITY", "0")
os.environ.setdefault("REWARM_CACHE", str(ROOT / ".kernel_cache"))


@functools.cache
def has_opencl():
    import rewarm

    return any(device.name.startswith("opencl") and not device.problem for device in rewarm.devices())


@pytest.fixture(scope="session")
def opencl():
    """The name of an OpenCL device. In CI its absence is a failure, not a reason to skip."""
    if not has_opencl():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no OpenCL device")
    return "opencl:0"


@pytest.fixture(params=["torch", "native"])
def place(request):
    """`device` and `engine` arguments, once for PyTorch and once for compiled kernels."""
    return {"device": "cpu", "engine": request.param}


@pytest.fixture(scope="session")
def corpus():
    """Answers recorded from the original programs, which are not part of the project. Read-only."""
    if not RECORDED.is_dir():
        pytest.skip("the recorded answers are not on this machine")
    return RECORDED


@pytest.fixture
def corpus_copy(corpus, tmp_path, monkeypatch):
    """Copy one recorded case to a writable folder, and make that the working folder."""

    def copy(case):
        folder = Path(shutil.copytree(corpus / case, tmp_path / "case", copy_function=shutil.copyfile))
        for each in (folder, *folder.rglob("*")):
            each.chmod(0o755)
        monkeypatch.chdir(folder)
        return folder

    return copy


@pytest.fixture
def cli(capsys):
    """Run a command line in this process, and return (status, standard output, standard error)."""
    from rewarm.cli.main import run

    def invoke(*arguments):
        status = run([str(each) for each in arguments])
        return status, *capsys.readouterr()

    return invoke


@pytest.fixture
def solver(tmp_path, monkeypatch):
    """The solver of a small Caffe project, whose folder is the working folder."""
    from tests.projects import write_project

    monkeypatch.chdir(tmp_path)
    return write_project(tmp_path)


@pytest.fixture
def hangups():
    """SIGHUP as a terminal's program has it, even if the tests run under nohup."""
    if not hasattr(signal, "SIGHUP"):
        pytest.skip("there is no SIGHUP here")
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield signal.SIGHUP
    signal.signal(signal.SIGHUP, before)
