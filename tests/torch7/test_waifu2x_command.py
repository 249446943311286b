import os

import numpy as np
import pytest
from PIL import Image

import rewarm
from rewarm.files.images import open_image
from tests.torch7.building import image_folder, saved, scene, smoother

ON_CPU = ("-device", "cpu", "-engine", "torch")
SMALL = ("-crop_size", 24, "-patches", 8, "-batch_size", 4, "-inner_epoch", 1, "-validation_crops", 8)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image_folder(tmp_path / "data", 3, side=72)
    (tmp_path / "list.txt").write_text("data/0.png\r\ndata\\1.png\r\n")
    (tmp_path / "models").mkdir()
    saved(tmp_path / "models/noise1_model.t7", smoother(), text=True)
    saved(tmp_path / "models/scale2.0x_model.t7", smoother(scale=2), text=True)
    return tmp_path


def upscaled(model, image, **options):
    with rewarm.load(f"models/{model}_model.t7").on("cpu", "torch") as net:
        return net.upscale(image, **options)


def test_a_list_is_denoised_and_then_enlarged(project, cli):
    command = (
        "waifu2x",
        "-m",
        "noise_scale",
        "-model_dir",
        "models",
        "-l",
        "list.txt",
        "-o",
        "out/%03d_%s.png",
        *ON_CPU,
    )
    assert cli(*command, "-depth", 16, "-crop_size", 20, "-tta", 1, "-tta_level", 2)[0] == 0
    deep = open_image("data/1.png").pixels.astype(np.uint16) * 257
    expected = upscaled("scale2.0x", upscaled("noise1", deep, tta=2), tta=2)
    np.testing.assert_allclose(open_image("out/002_1.png").pixels.astype(int), expected, atol=2)

    (project / "out/001_0.png").unlink()
    status, output, _ = cli(*command, "-resume", 1)
    assert status == 0 and "001_0.png" in output and "002_1.png" not in output


def test_a_combined_model_is_preferred_and_alpha_goes_through_the_plain_one(project, cli):
    saved(project / "models/noise2_scale2.0x_model.t7", smoother(scale=2, depth=3))
    Image.fromarray(scene(12, 12, 4)).save("a.png")
    assert cli("waifu2x", "-i", "a.png", "-noise_level", 2, "-model_dir", "models", "-q", 1, *ON_CPU) == (0, "", "")
    found = open_image("a_noise_scale.png").pixels
    np.testing.assert_array_equal(found[..., :3], upscaled("noise2_scale2.0x", "a.png")[..., :3])
    np.testing.assert_array_equal(found[..., 3], upscaled("scale2.0x", "a.png")[..., 3])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-method noise -noise_level 3", "no noise3_model.t7, but noise1_model.t7, scale2.0x_model.t7"),
        ("-o one.png", "would both be saved"),
        ("-o data/%s.png", "also an input"),
        ("-nose_level 1", "Did you mean -noise_level?"),
        ("-depth 12", "one of 8, 16"),
        ("-gpu 64", "cuda"),
        ("-tta", "has no value"),
    ],
)
def test_bad_flags_are_refused(project, cli, flags, cause):
    status, _, errors = cli("waifu2x", "-l", "list.txt", "-model_dir", "models", *flags.split())
    assert status == 1 and cause in errors


def test_training_publishes_the_best_model_and_keeps_the_one_it_replaces(project, cli):
    before = (project / "models/noise1_model.t7").read_bytes()
    flags = ("-method", "noise", "-resume", "models/noise1_model.t7", "-epoch", 3, "-backend", "cudnn", "-loss", "l1")
    status, _, errors = cli("waifu2x", "train", *flags, "-test", "data/0.png", *SMALL, *ON_CPU)
    assert status == 0, errors
    assert (project / "models/noise1_model.earlier1.t7").read_bytes() == before
    assert (project / "models/noise1_model.t7").read_bytes() != before
    best = rewarm.load("models/noise1_run/best.safetensors").weights
    np.testing.assert_equal(dict(rewarm.load("models/noise1_model.t7").weights), dict(best))
    preview = open_image("models/noise1_best.png").pixels.astype(int)
    np.testing.assert_allclose(preview, upscaled("noise1", "data/0.png"), atol=1)


def test_a_built_in_trains_from_nothing(project, cli):
    flags = ("-model", "upconv_7", "-method", "noise_scale", "-noise_level", 0, "-epoch", 1, "-save_history", 1)
    status, _, errors = cli("waifu2x", "train", *flags, *SMALL, "-crop_size", 32, "-color", "y", *ON_CPU)
    assert status == 0, errors
    assert (project / "models/noise0_scale2.0x_model.4.t7").read_bytes().startswith(b"4\n1\n3\nV 1\n13\nnn.Sequential")
    assert upscaled("noise0_scale2.0x", scene(9, 8)).shape == (18, 16, 3)


def test_a_list_may_be_piped_but_not_empty_or_an_image(project, cli):
    def convert(listing):
        return cli("waifu2x", "-m", "noise", "-model_dir", "models", "-l", listing, "-o", "out/%s.png", *ON_CPU)

    reader, writer = os.pipe()
    os.write(writer, b"data/2.png\n")
    os.close(writer)
    assert convert(f"/dev/fd/{reader}")[0] == 0 and (project / "out/2.png").exists()
    assert "lists no image" in convert(f"/dev/fd/{reader}")[2]
    os.close(reader)
    assert "is not a text file" in convert("data/0.png")[2]


def write_pairs(folder, scale):
    """Each target is its input, darker and larger."""
    for number in range(3):
        given = scene(48, 56, seed=number)
        for side, pixels in (("x", given), ("y", (given // 2).repeat(scale, 0).repeat(scale, 1))):
            (folder / side).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / side / f"{number}.png")


@pytest.mark.parametrize(("scale", "listed"), [(1, False), (2, True)])
def test_the_user_s_own_pairs_are_learnt(project, cli, scale, listed):
    write_pairs(project / "pairs", scale)
    if listed:
        lines = (f'y/{number}.png,"{{""x"": ""x/{number}.png""}}"\n' for number in range(3))
        (project / "pairs/image_list.txt").write_text("".join(lines))
    start = saved(project / "start.t7", smoother(scale=scale, depth=1))
    flags = ("-method", "user", "-name", "dark", "-data_dir", "pairs", "-resume", start, "-learning_rate", 0.01)
    status, _, errors = cli("waifu2x", "train", *flags, "-epoch", 8, *SMALL, *ON_CPU)
    assert status == 0, errors
    flags = ("-m", "user", "-name", "dark", "-scale", scale, "-model_dir", "models")
    assert cli("waifu2x", "-i", "pairs/x/0.png", "-o", "out.png", *flags, *ON_CPU)[0] == 0
    assert np.abs(open_image("out.png").pixels - open_image("pairs/y/0.png").pixels.astype(int)).mean() < 10


def test_pairs_that_do_not_fit_are_all_named(project, cli):
    write_pairs(project / "pairs", 2)
    (project / "pairs/x/1.png").unlink()
    errors = cli("waifu2x", "train", "-method", "user", "-data_dir", "pairs", *SMALL, *ON_CPU)[2]
    assert "1 has 0 input(s) and 1 target(s)" in errors and "is 112 x 96, but the network makes 56 x 48" in errors
