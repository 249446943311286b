"""What real GPUs and their drivers do, acted by mocks."""

import functools
import itertools
import json
import sys
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import rewarm
from rewarm import host
from rewarm.cli import device_report
from rewarm.compute.ops.windows import exact_quotient
from rewarm.engines import choice
from rewarm.engines.opencl import devices, driver
from rewarm.engines.opencl import engine as opencl_engine
from rewarm.engines.torch import engine as torch_engine
from rewarm.engines.torch.workspace import TorchWorkspace
from rewarm.errors import DataError, DeviceError, OutOfMemoryError
from rewarm.model.job import Numerics
from rewarm.tasks import video
from tests.compiler.rig import arrays_for, on_device
from tests.engines.jobs import SMALL, opened, run

ANY = choice.Preference(False)


def fail(error):
    raise error


@pytest.fixture(autouse=True)
def no_verdicts(monkeypatch):
    """Verdicts on mocks must not be kept, nor real ones found."""
    kept = {}
    verdicts = SimpleNamespace(
        get=lambda _, key: kept.get(key), put=lambda _, key, found: kept.update({key: found}), key_of=lambda *key: key
    )
    monkeypatch.setattr("rewarm.engines.self_test.cache", verdicts)


@pytest.fixture
def cards(monkeypatch):
    """CUDA cards of these compute capabilities, whose work the CPU does."""

    def have(*capabilities, built_for=("sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "compute_100")):
        def card(at):
            major, minor = capabilities[at]
            return SimpleNamespace(name="Card", total_memory=2**33, major=major, minor=minor, is_integrated=0)

        monkeypatch.setattr(torch_engine, "_torch_build", lambda: "cuda")
        monkeypatch.setattr(torch_engine, "_has_nvidia_driver", lambda: True)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_properties", card)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(built_for))
        monkeypatch.setattr(choice.TORCH, "open", lambda device: TorchWorkspace("cpu"))
        monkeypatch.setattr(choice.OPENCL, "gpus", list)

    return have


def test_a_card_that_pytorch_has_no_kernels_for_is_passed_over(cards):
    cards((6, 1), (7, 0), (8, 9), (12, 0))
    assert [bool(each.problem) for each in choice.TORCH.gpus()] == [True, True, False, False]
    placement = choice.choose("auto", None, ANY).placement
    assert placement.device == "cuda:2" and "not cuda:0 (this PyTorch has no kernels for" in placement.reason
    with pytest.raises(DeviceError, match=r"capability of 7\.0"):
        choice.choose("cuda:1", None, ANY)


def test_a_card_is_tested_once_before_it_is_used(cards, monkeypatch):
    cards((8, 6))
    with monkeypatch.context() as broken:
        broken.setattr(TorchWorkspace, "run", lambda *_: fail(RuntimeError("no kernel image")))
        placement = choice.choose("auto", None, ANY).placement
        assert placement.device == "cpu" and "self-test: no kernel image" in placement.reason
    assert choice.choose("auto", None, ANY).placement.device == "cuda:0"
    monkeypatch.delattr(TorchWorkspace, "run")
    assert choice.choose("auto", None, ANY).placement.device == "cuda:0"


def test_what_earlier_work_left_in_pytorch_s_cache_counts_as_free(cards, monkeypatch):
    cards((8, 6))
    for name, size in {"mem_get_info": (100, 1000), "memory_reserved": 800, "memory_allocated": 50}.items():
        monkeypatch.setattr(torch.cuda, name, lambda _, size=size: size)
    assert choice.TORCH.free_memory(*choice.TORCH.gpus()) == 850


@pytest.mark.parametrize(
    "text",
    [
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes.",
        "DefaultCPUAllocator: not enough memory: you tried to allocate 8 bytes.",
        "bad allocation",
        "CUDA out of memory. Tried to allocate 2.00 GiB",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "MPS backend out of memory (MPS allocated: 9.00 GB)",
        "Invalid buffer size: 20.25 GB",
        "Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)",
    ],
)
def test_each_system_s_words_for_a_lack_of_memory_are_understood(text):
    with pytest.raises(OutOfMemoryError), TorchWorkspace("cpu").failures_explained():
        raise RuntimeError(text)
    with pytest.raises(RuntimeError, match="illegal"), TorchWorkspace("cpu").failures_explained():
        raise RuntimeError("CUDA error: an illegal memory access was encountered")


def test_another_thread_s_run_does_not_change_a_strict_step_s_flags():
    workspace, seen = TorchWorkspace("cuda:0"), []
    inside, done = threading.Event(), threading.Event()

    def test_meanwhile():
        with workspace.numerics(SMALL):
            seen.append(torch.backends.cudnn.benchmark)
            inside.set()
            done.wait()

    other = threading.Thread(target=test_meanwhile)
    with workspace.numerics(replace(SMALL, numerics=Numerics(strict=True))):
        other.start()
        inside.wait(0.2)
        flags = torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic
    done.set()
    other.join()
    assert (flags, seen, torch.backends.cudnn.deterministic) == ((False, True), [True], False)


@pytest.mark.parametrize("convolutions", ["ieee", "tf32"])
def test_a_program_s_own_tf32_settings_are_set_aside_and_put_back(convolutions, request):
    operators = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    for operator, precision in zip(operators, (convolutions, "tf32"), strict=True):
        request.addfinalizer(functools.partial(setattr, operator, "fp32_precision", operator.fp32_precision))
        operator.fp32_precision = precision
    with TorchWorkspace("cuda:0").numerics(SMALL):
        assert [each.fp32_precision for each in operators] == ["ieee", "ieee"]
    assert [each.fp32_precision for each in operators] == [convolutions, "tf32"]


def test_auto_takes_no_accelerator_and_an_integrated_gpu_is_budgeted_from_the_host(opencl, monkeypatch):
    real, types = devices.driver_of(opencl).device, driver.library().device_type

    class Acting(SimpleNamespace):
        def __getattr__(self, name):
            return getattr(real, name)

    acting = [
        Acting(type=kind, host_unified_memory=shared, global_mem_size=2**33)
        for kind, shared in ((types.ACCELERATOR, 0), (types.GPU, 1), (types.GPU, 0))
    ]
    survey = devices._Survey({f"opencl:{at}": each for at, each in enumerate(acting)}, ["acting"], [])
    monkeypatch.setattr(devices, "_survey", lambda: survey)
    monkeypatch.setattr(opencl_engine, "_has_system_driver", lambda: True)
    monkeypatch.setattr(host, "free_memory", lambda: 2**30)
    integrated, card = choice.OPENCL.gpus()
    assert rewarm.devices()[0].kind == "accelerator" and (integrated.name, card.name) == ("opencl:1", "opencl:2")
    assert choice.OPENCL.free_memory(integrated) < 2**30 < 2**32 < choice.OPENCL.free_memory(card)
    assert integrated.uses_host_memory and real.driver_version.strip() in card.description


def test_opencl_s_scratch_can_be_given_back_and_fails_while_loading(opencl, monkeypatch):
    state, [feed] = arrays_for(SMALL)
    with opened("opencl") as workspace:
        workspace.write(state)
        held, expected = driver.TALLY.held_bytes, run(workspace, SMALL, feed)
        workspace.free_scratch()
        assert driver.TALLY.held_bytes <= held
        with monkeypatch.context() as full, pytest.raises(OutOfMemoryError, match="allocating"):
            cl = driver.library()
            lazy = cl.MemoryError(cl._cl._ErrorRecord("", cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, "write"))
            upload = driver.Driver.upload
            full.setattr(driver.Driver, "upload", lambda *given: upload(*given) if given[4].size > 1 else fail(lazy))
            workspace.prepare(SMALL)
        np.testing.assert_equal(run(workspace, SMALL, feed), expected)


def test_a_driver_that_ends_long_loops_fails_the_self_test(opencl, monkeypatch):
    monkeypatch.setattr(driver, "_COUNTING", driver._COUNTING.replace("i < turns", "i < turns && i < 65535"))
    with pytest.raises(DeviceError, match="131,072 turns ends after 65,535"):
        choice.choose(opencl, None, ANY)


def test_a_bin_s_width_is_the_correctly_rounded_quotient_without_a_division(opencl):
    lengths = np.concatenate([np.arange(1, 2048), np.arange(2, 4096) / 16, [0.1]]).astype(np.float32)
    for bins in range(1, 33):
        assert np.array_equal(exact_quotient(torch.from_numpy(lengths), bins), lengths / np.float32(bins))

    def step(state, feed, observer=None):
        return {str(bins): exact_quotient(feed["lengths"], bins) for bins in (3, 6, 7, 14)}

    for device in ("cpu", opencl):
        for bins, found in on_device(step, {"lengths": lengths}, device).items():
            assert np.array_equal(found, lengths / np.float32(bins))


@pytest.mark.parametrize(
    ("platform", "source", "opened"),
    [
        ("linux", "camera:1", ("/dev/video1", "v4l2", None)),
        ("darwin", "camera:0", ("0", "avfoundation", {"framerate": "30"})),
        ("win32", "camera:1", ("video=@device_2", "dshow", None)),
        ("win32", "camera:Desk", ("video=Desk", "dshow", None)),
    ],
)
def test_a_camera_is_opened_as_its_system_wants(platform, source, opened, monkeypatch):
    kinds = enumerate(["video", "audio", "video"])
    listed = [SimpleNamespace(name=f"@device_{at}", description="Desk", media_types=[kind]) for at, kind in kinds]
    av = SimpleNamespace(
        open=lambda name, format, options=None, **_: (name, format, options), enumerate_input_devices=lambda _: listed
    )
    monkeypatch.setitem(sys.modules, "av", av)
    monkeypatch.setattr(video, "sys", SimpleNamespace(platform=platform))
    assert video.open_container(source) == opened
    if platform == "win32":
        with pytest.raises(DataError, match=r"has camera:0 \(Desk\), camera:1"):
            video.open_container("camera:2")


def test_the_report_tries_a_device_out_and_names_what_fails(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.prototxt").write_text("the user's own")
    monkeypatch.setattr(device_report, "all_devices", lambda check: [])
    monkeypatch.setattr(device_report, "choose", lambda *_, **__: choice.choose("cpu", "torch", ANY))
    monkeypatch.setattr(device_report, "peak_flops", lambda _: 1e9)
    monkeypatch.setattr(device_report, "_seconds", lambda work: (work(), 1.0)[1])
    monkeypatch.setattr(device_report, "_LASTING_SECONDS", 0)
    monkeypatch.setattr(choice.TORCH, "held_memory", lambda _: 0)
    assert cli("devices", "--report")[0] == 0
    checks = json.loads((tmp_path / "rewarm-device-report.json").read_text())["checks"]
    assert [each["result"] for each in checks.values()] == ["passed"] * 8 and len(list(tmp_path.iterdir())) == 2

    sizes, left = itertools.count(0, 2**30), []
    monkeypatch.setattr(choice.TORCH, "held_memory", lambda _: next(sizes))

    def crash(_):
        left.append(json.loads((tmp_path / "second.json").read_text()))
        raise RuntimeError("the driver gave up")

    monkeypatch.setitem(device_report._CHECKS, "a resumed run is as fast", crash)
    status, output, _ = cli("devices", "--report", "--out", "second.json", "--json")
    assert status == 1 and "the driver gave up" in output
    results = [each["result"] for each in left[0]["checks"].values()]
    assert results[:5] == ["passed", "passed", "failed", "did not finish", "not run"]
