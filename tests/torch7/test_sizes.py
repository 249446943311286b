"""Scales and sizes, folders of models, frames, and whole images through ONNX."""

import av
import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageSequence

import rewarm
from rewarm import host
from rewarm.formats.torch7 import architectures
from rewarm.tasks.predictor import Predictor
from tests.torch7.building import convolution, saved, scene, sequence, smoother
from tests.torch7.test_upscale import ON_CPU, net_of, worst
from tests.video.clips import frame_times, tone_span, write_clip

PLACE = {"device": "cpu", "engine": "torch"}
IMAGE = scene(40, 50)


def shrunk(pixels, width, height):
    planes = [Image.fromarray(plane.astype(np.float32)) for plane in pixels.transpose(2, 0, 1)]
    return np.dstack([each.resize((width, height), Image.Resampling.LANCZOS) for each in planes]).clip(0, 255)


@pytest.mark.parametrize(
    ("asked", "doublings", "size"),
    [
        ({"scale": 4}, 2, (200, 160)),
        ({"scale": 1.5}, 1, (75, 60)),
        ({"scale": 3}, 2, (150, 120)),
        ({"scale": 0.5}, 1, (25, 20)),
        ({"width": 101}, 2, (101, 81)),
        ({"height": 80}, 1, (100, 80)),
        ({"width": 60, "height": 170}, 3, (60, 170)),
    ],
)
@pytest.mark.parametrize(("name", "inner"), [("net.t7", 2), ("scale2.0x_model.t7", 1)])
def test_any_size_is_repeated_doubling_and_then_shrinking(tmp_path, name, inner, asked, doublings, size):
    with net_of(tmp_path, smoother(scale=inner), name) as net:
        expected = IMAGE
        for _ in range(doublings):
            expected = net.upscale(expected)
        if inner == 1 and asked == {"scale": 0.5}:
            expected = net.upscale(IMAGE, scale=1)
        assert worst(net.upscale(IMAGE, **asked), shrunk(expected, *size)) <= 1.5


def test_shrinking_runs_no_tile_twice(tmp_path, monkeypatch):
    calls, real = [], Predictor.predict
    monkeypatch.setattr(Predictor, "predict", lambda *each, **named: calls.append(None) or real(*each, **named))
    with net_of(tmp_path, smoother(scale=2)) as net:
        assert net.upscale(scene(300, 20), 24, scale=1.1).shape == (330, 22, 3)
    assert len(calls) == 15


@pytest.mark.parametrize(
    "asked",
    [{"scale": 0}, {"scale": "2"}, {"scale": np.nan}, {"width": 1.5}, {"scale": 2, "width": 9}, {"scale": 1e30}],
)
def test_a_size_that_makes_no_sense_is_refused(tmp_path, asked):
    with net_of(tmp_path, smoother(scale=2)) as net, pytest.raises(rewarm.RewarmError, match=r"Give a|Leave|smaller"):
        net.upscale(IMAGE, **asked)


def test_the_tile_follows_the_free_memory_and_the_result_does_not(tmp_path, monkeypatch):
    sides, real = [], Predictor.predict

    def predict(predictor, inputs, *others, **named):
        sides.append(inputs["data"].shape[2])
        return real(predictor, inputs, *others, **named)

    monkeypatch.setattr(Predictor, "predict", predict)
    with net_of(tmp_path, smoother(scale=2)) as net:
        roomy = net.upscale(scene(250, 250))
        monkeypatch.setattr(host, "free_memory", lambda: 6 * 2**20)
        assert worst(net.upscale(scene(250, 250)), roomy) <= 1
    assert sides[0] == 256 and sides[-1] <= 128


def folder_of(folder, *names):
    folder.mkdir(parents=True)
    for depth, name in enumerate(names, 1):
        saved(folder / f"{name}_model.t7", smoother(scale=1 + ("scale" in name), depth=depth))
    return folder


@pytest.mark.parametrize(
    ("held", "asked", "used"),
    [
        ("scale2.0x noise1 noise1_scale2.0x", {}, "scale2.0x"),
        ("scale2.0x noise1 noise1_scale2.0x", {"noise": 1, "scale": 4}, "noise1_scale2.0x scale2.0x"),
        ("scale2.0x noise1 noise1_scale2.0x", {"noise": 1, "scale": 1}, "noise1"),
        ("scale2.0x noise1 noise2", {"noise": 2, "scale": 4}, "noise2 scale2.0x scale2.0x"),
        ("noise0", {"noise": 0}, "noise0"),
        ("noise0", {"noise": -1, "scale": 1}, ""),
    ],
)
def test_a_folder_s_models_are_chosen_as_waifu2x_chooses_them(tmp_path, held, asked, used):
    folder = folder_of(tmp_path / "cunet/art", *held.split())
    image = expected = scene(12, 10).astype(np.uint16) * 257
    for name in used.split():
        with rewarm.load(folder / f"{name}_model.t7").on(**PLACE) as net:
            expected = net.upscale(expected)
    with rewarm.Upscaler(tmp_path, **PLACE) as upscaler:
        assert worst(upscaler.upscale(image, **asked), expected) <= 2 and upscaler.styles == ("art",)


def test_what_a_folder_lacks_is_named(tmp_path):
    with rewarm.Upscaler(folder_of(tmp_path / "a", "noise1_scale2.0x"), **PLACE) as upscaler:
        assert upscaler.upscale(IMAGE, noise=1, scale=1).shape == IMAGE.shape
        with pytest.raises(rewarm.RewarmError, match=r"no scale2.0x_model.t7, but noise1_scale2.0x_model.t7"):
            upscaler.upscale(IMAGE)
    with pytest.raises(rewarm.RewarmError, match="Pass one of its folders: a"):
        rewarm.Upscaler(tmp_path)


CAFFE = """
layer { name: "input" type: "Input" top: "input" input_param { shape { dim: 1 dim: 3 dim: 142 dim: 142 } } }
layer { name: "up" type: "Deconvolution" bottom: "input" top: "up" convolution_param {
  num_output: 3 group: 3 kernel_size: 4 stride: 2 pad: 3 bias_term: false weight_filler { type: "bilinear" } } }
"""


def test_waifu2x_caffe_s_folders_and_flags(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = folder_of(tmp_path / "models/cunet")
    for name in ("scale2.0x", "noise0"):
        (folder / f"{name}_model.prototxt").write_text(CAFFE)
    rewarm.load(folder / "scale2.0x_model.prototxt").save(folder / "scale2.0x_model.json.caffemodel")
    rewarm.load(saved(tmp_path / "noise.t7", sequence(convolution(3, 3)))).save(folder / "noise0_model.json")
    (tmp_path / "in").mkdir()
    Image.fromarray(IMAGE).save("in/a.png", dpi=(300, 300))
    place = ("-p", "cpu", "-engine", "torch")

    assert cli("waifu2x", "-i", "in/a.png", "-o", "a.png", "-m", "scale", "-s", "2.0", *place)[0] == 0
    with Image.open("a.png") as found:
        expected = Image.fromarray(IMAGE).resize((100, 80), Image.Resampling.BILINEAR)
        assert worst(np.asarray(found), np.asarray(expected)) <= 1 and round(found.info["dpi"][0]) == 300
    flags = ("--model_dir", "models/cunet", "--noise_level=0", "-h", 60, "-e", "jpg", "-t", 1)
    assert cli("waifu2x", "-i", "in", "-o", "out", *flags, *place)[0] == 0
    assert Image.open("out/a.jpg").size == (75, 60)
    assert cli("upscale", folder, "-i", "in/a.png", "-o", "b.webp", "-n", 0, "-s", 4, *ON_CPU)[0] == 0
    assert Image.open("b.webp").size == (200, 160)


@pytest.mark.parametrize("suffix", [".gif", ".webp", ".png"])
def test_an_animation_keeps_its_frames_timing_and_transparency(tmp_path, cli, suffix):
    frames = np.zeros((3, 12, 20, 4), np.uint8)
    for number, frame in enumerate(frames):
        frame[2:8, 5 * number : 5 * number + 5] = (80 * number, 200, 50, 255)
        frame[4, 5 * number + 2] = 0
    first, *others = map(Image.fromarray, frames)
    options = {"disposal": 2} if suffix == ".gif" else {"lossless": True}
    first.save(tmp_path / f"a{suffix}", save_all=True, append_images=others, duration=[40, 300, 90], loop=2, **options)
    model = saved(tmp_path / "net.t7", smoother(scale=2, depth=0))
    assert "40 x 24, 3 frames" in cli("upscale", model, tmp_path / f"a{suffix}", *ON_CPU)[1]
    with Image.open(tmp_path / f"a_upscaled{suffix}") as result:
        assert result.info["loop"] == 2
        made = [each.convert("RGBA") for each in ImageSequence.Iterator(result)]
    assert [each.info["duration"] for each in made] == [40, 300, 90]
    visible = np.array(made) * (np.array(made)[..., 3:] > 0)
    assert worst(visible, frames.repeat(2, 1).repeat(2, 2)) <= 1


def test_a_video_keeps_its_timing_and_sound_and_a_part_never_passes_for_the_whole(tmp_path):
    source, target = write_clip(tmp_path / "in.mp4", [0, 100, 150, 900], "aac"), tmp_path / "out.mp4"

    def interrupt(done, _):
        if done == 2:
            raise KeyboardInterrupt

    with rewarm.Upscaler(saved(tmp_path / "net.t7", smoother(scale=2)), **PLACE) as upscaler:
        with pytest.raises(KeyboardInterrupt), pytest.warns(rewarm.RewarmWarning, match="first 2 frame"):
            upscaler.convert(source, target, progress=interrupt)
        assert not target.exists() and len(frame_times(tmp_path / "out_unfinished.mp4")) == 2
        assert upscaler.convert(source, target, scale=1.5).frames == 4
    assert frame_times(target) == pytest.approx([0, 0.1, 0.15, 0.9]) and not list(tmp_path.glob("*unfinished*"))
    assert tone_span(target) == pytest.approx(tone_span(source), abs=1e-3)
    with av.open(target) as written:
        assert (written.streams.video[0].width, written.streams.video[0].height) == (96, 72)


def halving():
    """Like cunet, it takes only every other size."""
    up = convolution(4, 3, 2, 2, name="nn.SpatialFullConvolution")
    return sequence(convolution(3, 4), convolution(4, 4, 2, 2), up, architectures.clipped(), architectures.flattened())


@pytest.mark.parametrize(
    ("name", "network"), [("up.t7", smoother(scale=2)), ("scale2.0x_model.t7", smoother()), ("u.t7", halving())]
)
def test_onnx_maps_an_image_of_any_size_to_an_image(tmp_path, cli, name, network):
    model = saved(tmp_path / name, network)
    status, out, errors = cli("convert", model, "--out", tmp_path / "net.onnx", "--any-size")
    assert status == 0 and "largest difference" in out, errors
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    assert len(session.get_outputs()[0].shape) == 4
    with rewarm.load(model).on(**PLACE) as net:
        for image in (scene(1, 1), scene(17, 30), scene(40, 9)):
            [found] = session.run(None, {"data": image.transpose(2, 0, 1)[None] / np.float32(255)})
            assert worst(net.upscale(image), 255 * found[0].transpose(1, 2, 0)) <= 0.51
