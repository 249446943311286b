import json
import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageCms
from scipy.ndimage import uniform_filter

import rewarm
from rewarm.files.images import DecodedImage, open_image, save_image
from rewarm.formats.torch7 import architectures
from rewarm.formats.torch7.objects import module
from rewarm.tasks.bands import Bands, bled
from tests.torch7.building import convolution, linear, saved, scene, sequence, smoother, table

ON_CPU = ("--device", "cpu", "--engine", "torch")


def net_of(tmp_path, network, name="net.t7"):
    return rewarm.load(saved(tmp_path / name, network)).on("cpu", "torch")


def tile_dependent():
    """Like cunet, it subtracts something of the tile's mean."""
    mean = sequence(module("nn.SpatialAdaptiveAveragePooling", W=1, H=1), module("nn.MulConstant", constant_scalar=0.3))
    network = sequence(architectures.branches(smoother().fields["modules"][1], mean), module("nn.CSubTable"))
    network.fields["w2nn_valid_input_size"] = table(12, 16, 20)
    return network


def worst(found, expected):
    assert found.shape == expected.shape
    return np.abs(found.astype(int) - expected).max()


@pytest.mark.parametrize("tile", [None, 9, 32])
def test_tiles_join_into_the_whole_image(tmp_path, tile):
    image = scene(41, 70)
    with net_of(tmp_path, smoother(scale=2)) as net:
        padded = np.pad(image, ((2, 2), (2, 2), (0, 0)), "edge").transpose(2, 0, 1)[None] / 255
        whole = net.predict(padded)["output"].reshape(3, 82, 140).transpose(1, 2, 0)
        assert worst(net.upscale(image, tile), np.rint(whole * 255)) <= 1


@pytest.mark.parametrize("level", [2, 4, 8])
def test_augmentation_is_the_mean_over_turned_images(tmp_path, level):
    image = scene(23, 31).astype(np.uint16) * 257
    turns = [((), False), ((), True), ((1,), False), ((1,), True)]
    turns += [(axes, swap) for axes in ((0,), (0, 1)) for swap in (False, True)]
    with net_of(tmp_path, tile_dependent()) as net:
        results = []
        for axes, swap in turns[:level]:
            result = net.upscale(np.flip(image, axes).swapaxes(0, int(swap)), 16)
            results.append(np.flip(result.swapaxes(0, int(swap)), axes))
        assert worst(results[0], results[-1]) > 257
        assert worst(net.upscale(image, 16, level), np.rint(np.mean(results, axis=0))) <= 1


def test_a_change_of_tile_is_reported(tmp_path):
    with net_of(tmp_path, tile_dependent()) as net:
        with pytest.warns(rewarm.RewarmWarning, match="no tiles of 18 pixels, so they are 16"):
            moved = net.upscale(scene(20, 20), 18)
        np.testing.assert_array_equal(moved, net.upscale(scene(20, 20), 16))


@pytest.mark.parametrize("colours", [1, 3])
@pytest.mark.parametrize(("channels", "dtype"), [(1, np.uint8), (2, np.uint16), (3, np.uint16), (4, np.uint8)])
def test_channels_and_depth_are_kept(tmp_path, colours, channels, dtype):
    unit = np.iinfo(dtype).max // 255
    image = np.squeeze(np.array([200, 90, 40, 130][:channels], dtype) * unit * np.ones((9, 11, 1), dtype))
    with net_of(tmp_path, smoother(colours, scale=2, depth=0)) as net:
        found = net.upscale(image)
    assert found.dtype == dtype and worst(found, image.repeat(2, 0).repeat(2, 1)) <= 2 * (unit > 1)


def test_hidden_colours_leave_no_fringe(tmp_path):
    image = np.dstack([scene(30, 30), np.zeros((30, 30), np.uint8)])
    image[8:20, 5:25, 3] = 255
    other = np.where(image[..., 3:] > 0, image, np.array([255, 0, 255, 0], np.uint8))
    with net_of(tmp_path, smoother(scale=2)) as net:
        found = net.upscale(image)
        np.testing.assert_array_equal(found, net.upscale(other))
    assert found[20:36, 14:46, 3].min() > 200 and found[:10, :, 3].max() == 0


def test_bleeding_is_repeated_averaging_of_known_neighbours():
    colour, alpha = scene(20, 17), np.zeros((20, 17, 1), np.uint8)
    alpha[0, 0] = alpha[12:14, 9:15] = 3
    known = alpha > 0
    expected = colour / 255 * known
    for _ in range(4):
        sums, counts = (uniform_filter(each * 9.0, (3, 3, 1), mode="constant") for each in (expected, known))
        expected, known = np.where(known, expected, sums / np.maximum(counts, 1)), counts > 0.5
    bands = bled(Bands.of(colour), Bands.of(alpha), 4)
    found = np.concatenate([bands.rows(0, 7), bands.rows(7, 20)], axis=1)
    np.testing.assert_allclose(found.transpose(1, 2, 0), expected, atol=1e-5)


def test_a_scale_model_that_keeps_the_size_gets_an_enlarged_image(tmp_path):
    image = scene(12, 15)
    with net_of(tmp_path, smoother(), "scale2.0x_model.t7") as scaler, net_of(tmp_path, smoother()) as plain:
        assert worst(scaler.upscale(image), plain.upscale(image.repeat(2, 0).repeat(2, 1))) <= 1


def test_working_memory_does_not_grow_with_the_height(tmp_path):
    def spare_bytes(height):
        image = scene(height, 60, 4)
        tracemalloc.start()
        result = net.upscale(image, 64, 2)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - result.nbytes

    with net_of(tmp_path, smoother(scale=2)) as net:
        net.upscale(scene(60, 60, 4), 64)
        assert spare_bytes(1500) < 1.2 * spare_bytes(300)


def test_a_caffe_model_upscales_too(tmp_path):
    (tmp_path / "up.prototxt").write_text("""
        layer { name: "input" type: "Input" top: "input" input_param { shape { dim: 1 dim: 3 dim: 142 dim: 142 } } }
        layer { name: "up" type: "Deconvolution" bottom: "input" top: "up" convolution_param {
          num_output: 3 group: 3 kernel_size: 4 stride: 2 pad: 3 bias_term: false weight_filler { type: "bilinear" } } }
    """)
    image = scene(20, 30)
    with rewarm.load(tmp_path / "up.prototxt").on("cpu", "torch") as net:
        expected = Image.fromarray(image).resize((60, 40), Image.Resampling.BILINEAR)
        assert worst(net.upscale(image), np.asarray(expected)) <= 1


def test_what_cannot_be_upscaled_is_refused(tmp_path):
    with net_of(tmp_path, sequence(linear(3, 2))) as net, pytest.raises(rewarm.RewarmError, match="cannot upscale"):
        net.upscale(scene(8, 8))
    with net_of(tmp_path, sequence(convolution(3, 3))) as net:
        for options in ({"tta": 3}, {"tile": -5}):
            with pytest.raises(rewarm.RewarmError, match=f"{next(iter(options))} is"):
                net.upscale(scene(8, 8), **options)


@pytest.mark.parametrize("name", ["image_vgg_y", "image_upconv_7_photo"])
def test_recorded_images(corpus, name):
    folder = corpus / "torch7" / name
    case = json.loads((folder / "case.json").read_text())
    with rewarm.load(folder / case["model"]).on("cpu", "torch") as net:
        found = net.upscale(folder / "input.png", case["options"]["crop_size"])
    assert worst(found, np.asarray(Image.open(folder / "expected.png"))) <= 1


def test_the_command_converts_a_folder_and_keeps_profile_depth_and_orientation(tmp_path, cli):
    model, folder = saved(tmp_path / "net.t7", smoother(scale=2)), tmp_path / "my images"
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    save_image(folder / "inner/deep.png", DecodedImage(scene(8, 9, 4).astype(np.uint16) * 256, profile))
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(scene(8, 9)).convert("CMYK").save(folder / "turned.jpg", exif=exif)
    Image.fromarray(scene(8, 9)).quantize(4).save(folder / "palette.gif", transparency=0)
    (folder / "broken.png").write_text("<html>")

    status, _, errors = cli("upscale", model, folder, *ON_CPU)
    assert status == 1 and "broken.png is a saved web page" in errors and "1 of 4" in errors
    out = tmp_path / "my images_upscaled"
    deep = open_image(out / "inner/deep.png")
    assert (deep.pixels.shape, deep.pixels.dtype, deep.profile) == ((16, 18, 4), np.uint16, profile)
    assert open_image(out / "turned.png").pixels.shape == (18, 16, 3)
    assert open_image(out / "palette.png").has_alpha


def test_the_command_never_overwrites_an_input(tmp_path, cli):
    model = saved(tmp_path / "net.t7", smoother())
    for name in ("a.png", "a.jpg"):
        Image.fromarray(scene(8, 9)).save(tmp_path / name)
    before = (tmp_path / "a.png").read_bytes()
    for inputs, out in ((["a.png"], "a.png"), (["a.jpg", "a.png"], "."), (["."], ".")):
        status, _, errors = cli("upscale", model, *(tmp_path / each for each in inputs), "--out", tmp_path / out)
        assert status == 1 and "also an input" in errors
    assert "would both be saved" in cli("upscale", model, tmp_path / "a.png", tmp_path / "a.jpg")[2]
    assert (tmp_path / "a.png").read_bytes() == before


def test_damaged_weights_give_an_error_and_no_image(tmp_path):
    network = smoother()
    network.fields["modules"][3].fields["bias"].array[0] = np.nan
    with net_of(tmp_path, network) as net, pytest.raises(rewarm.RewarmError, match="'3'"):
        net.upscale(scene(8, 8))
