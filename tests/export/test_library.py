"""`rewarm compile`: the folder works alone, from C and from NumPy."""

import re
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest

import rewarm
from rewarm.api.standalone import Decoding, compile_library
from rewarm.engines.native.targets import Platform, platform_named
from tests.compiler.rig import assert_agree
from tests.export import nets

linux = pytest.mark.skipif(sys.platform != "linux", reason="it builds and runs a Linux program")


def built(model, folder, decoding=(), target="native", shapes=None):
    compile_library(model, folder / "out", shapes, target, "default", Decoding(*decoding))
    return folder / "out"


def module_in(folder):
    return runpy.run_path(str(folder / "model.py"))


def predicted(model, x):
    with model.on("cpu", "torch") as net:
        return net.predict(x)


@pytest.fixture
def yolo(tmp_path):
    return rewarm.load(*nets.write(tmp_path, nets.yolo()), labels=['a "b"\\n*/', "é", ""])


def input_of(model):
    return nets.noise(*next(iter(model.describe().inputs.values())))


def test_the_module_needs_numpy_alone_and_gives_rewarm_s_dict(yolo, tmp_path, cli):
    yolo.save(tmp_path / "yolo.safetensors")
    status, out, _ = cli("compile", tmp_path / "yolo.safetensors", "--out", tmp_path / "out", "--shape", "2x3x64x32")
    assert status == 0 and "model.h" in out
    np.save(tmp_path / "x.npy", x := nets.noise(2, 3, 64, 32))
    script = "import sys; sys.modules.update(rewarm=None, torch=None); import model, numpy as np\n"
    script += "np.savez('y', **model.predict(np.load('../x.npy')))"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "out", check=True)
    assert_agree(dict(np.load(tmp_path / "out/y.npz")), predicted(yolo, x))
    module = module_in(tmp_path / "out")
    assert module["LABELS"] == yolo.labels
    with pytest.raises(ValueError, match=r"compiled for .*\(2, 3, 64, 32\)"):
        module["predict"](x[:1])


@pytest.mark.parametrize(
    ("text", "decoding"),
    [
        (nets.yolo(), (True,)),
        (nets.yolo(), (False, 0.3, 0.2)),
        (nets.yolo(new_coords=1, nms_kind="diounms", beta_nms=0.6), (False, 0.1, 0.1)),
        (nets.yolo_v2(), (False, 0.3, 0.1)),
    ],
    ids=["decoded", "nms", "diou", "region"],
)
def test_yolo_s_boxes_are_those_of_the_onnx_export(text, decoding, tmp_path):
    import onnxruntime

    model = rewarm.load(*nets.write(tmp_path, text))
    x = np.concatenate([input_of(model), input_of(model)[..., ::-1]])
    model.save(tmp_path / "net.onnx", **dict(zip(("decode", "nms", "threshold"), decoding, strict=False)))
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    expected = dict(zip((each.name for each in session.get_outputs()), session.run(None, {"data": x}), strict=True))
    assert all(each.size > 30 for each in expected.values())
    assert_agree(module_in(built(model, tmp_path, decoding, shapes={"data": x.shape}))["predict"](x), expected, 1e-4)


@pytest.mark.parametrize(
    "settings", [("CENTER_SIZE", ""), ("CORNER", "nms_threshold: 0.7 eta: 0.9"), ("CORNER_SIZE", "")], ids=str
)
def test_ssd_s_detections_are_rewarm_s(settings, tmp_path):
    model = rewarm.load(*nets.write(tmp_path, nets.ssd(*settings)))
    x = np.concatenate([input_of(model), input_of(model)[..., ::-1]])
    expected = predicted(model, x)
    assert all(each.size > 30 for each in expected.values())
    assert_agree(module_in(built(model, tmp_path, shapes={"data": x.shape}))["predict"](x), expected, 1e-4)


def example_in(folder):
    command = ["cc", "-Wall", "-Werror", "example.c", "-L.", "-lmodel", "-Wl,-rpath,.", "-o", "example"]
    subprocess.run(command, cwd=folder, check=True)
    return lambda *words, under=(): subprocess.run(
        [*under, "./example", *words], cwd=folder, capture_output=True, text=True
    )


@linux
@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_the_example_links_with_libc_alone_and_refuses_other_weights(yolo, tmp_path):
    folder, x = built(yolo, tmp_path), input_of(yolo)
    example = example_in(folder)
    x.tofile(folder / "x.bin")
    printed = re.findall(r"(\w+) \(\d+ floats\):(.*)", example("weights.bin", "x.bin").stdout)
    found = {name: np.float32(text.split()) for name, text in printed}
    assert_agree(found, {name: each.ravel()[:14] for name, each in predicted(yolo, x).items()})
    (folder / "short.bin").write_bytes((folder / "weights.bin").read_bytes()[:-1])
    for weights, cause in {
        "short.bin": "cut short",
        "x.bin": "not this library's",
        "absent": "cannot be opened",
    }.items():
        done = example(weights)
        assert done.returncode == 1 and cause in done.stderr


@linux
@pytest.mark.skipif(Platform.here().machine != "x86_64" or not shutil.which("qemu-x86_64"), reason="it needs qemu")
def test_a_cpu_without_the_instructions_is_told_so(yolo, tmp_path):
    done = example_in(built(yolo, tmp_path, target="x86_64-linux"))(under=("qemu-x86_64", "-cpu", "Nehalem"))
    assert done.returncode == 1 and "needs a CPU with avx2" in done.stderr


@pytest.mark.parametrize(
    ("target", "library"), [("raspberry-pi", "libmodel.so"), ("windows", "model.dll"), ("macos", "libmodel.dylib")]
)
def test_other_targets_build_from_here(yolo, tmp_path, target, library):
    assert b"model_open" in (built(yolo, tmp_path, (False, 0.45), target) / library).read_bytes()


def test_targets_have_their_usual_spellings():
    for names, meant in {
        ("aarch64", "linux-arm64", "aarch64-unknown-linux-gnu"): "aarch64-linux-neon",
        ("x86-64", "linux", "x86_64-linux"): "x86_64-linux-avx2",
        ("macos", "arm64-apple-darwin"): "aarch64-macos-dotprod",
        ("windows-amd64+avx512",): "x86_64-windows-avx512",
    }.items():
        assert {str(platform_named(name)) for name in names} == {meant}
    for name in ("aarch64-avx2", "riscv", "linux-windows", ""):
        with pytest.raises(rewarm.RewarmError, match="There is no target"):
            platform_named(name)


def test_only_an_earlier_library_is_replaced(yolo, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/model.py").write_text("mine")
    with pytest.raises(rewarm.RewarmError, match="no part of a compiled model"):
        built(yolo, tmp_path)
    (tmp_path / "out/model.py").unlink()
    assert built(yolo, tmp_path) == built(yolo, tmp_path)


def test_only_a_detector_can_be_decoded(tmp_path):
    with pytest.raises(rewarm.RewarmError, match="nothing to decode"):
        built(rewarm.load(*nets.write(tmp_path, nets.classifier())), tmp_path, (True,))
