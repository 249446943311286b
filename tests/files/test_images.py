import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

import rewarm
from rewarm.files.images import DecodedImage, open_image, save_image
from rewarm.files.resampling import resize

RGB = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_png_keeps_every_bit_and_the_profile(tmp_path, channels, dtype):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (5, 7, channels), dtype)
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    save_image(tmp_path / "a.png", DecodedImage(pixels, profile))
    image = open_image(tmp_path / "a.png")
    assert (image.pixels.dtype, image.profile) == (dtype, profile)
    np.testing.assert_array_equal(image.pixels, pixels)


def test_a_deep_png_from_another_writer(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 65536, (9, 7, 3), np.uint16).cumsum(1, np.uint16)
    cv2.imwrite(str(tmp_path / "a.png"), pixels[..., ::-1])
    np.testing.assert_array_equal(open_image(tmp_path / "a.png").pixels, pixels)
    np.testing.assert_array_equal(open_image(tmp_path / "a.png").plain(), np.rint(pixels / 257))


def test_a_palette_with_transparency_gets_alpha(tmp_path):
    image = Image.new("P", (2, 1))
    image.putpalette([10, 20, 30, 40, 50, 60])
    image.putpixel((1, 0), 1)
    image.save(tmp_path / "a.png", transparency=1)
    assert open_image(tmp_path / "a.png").pixels.tolist() == [[[10, 20, 30, 255], [40, 50, 60, 0]]]


def test_one_bit_and_cmyk(tmp_path):
    Image.fromarray(np.array([[True, False]])).save(tmp_path / "a.png")
    assert open_image(tmp_path / "a.png").plain().tolist() == [[[255] * 3, [0] * 3]]
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "a.jpg")
    np.testing.assert_allclose(open_image(tmp_path / "a.jpg").pixels[0, 0], [0, 255, 255], atol=2)


def test_an_image_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RGB).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(open_image(tmp_path / "a.png").pixels, np.rot90(RGB, -1))


def test_what_is_no_image_is_named(tmp_path):
    (tmp_path / "a.jpg").write_text("<!DOCTYPE html><html></html>")
    with pytest.raises(rewarm.RewarmError, match=r"a\.jpg is a saved web page"):
        open_image(tmp_path / "a.jpg")
    save_image(tmp_path / "b.png", DecodedImage(RGB))
    (tmp_path / "b.png").write_bytes((tmp_path / "b.png").read_bytes()[:80])
    with pytest.raises(rewarm.RewarmError, match=r"b\.png cannot be decoded"):
        open_image(tmp_path / "b.png")
    with pytest.raises(rewarm.RewarmError, match=r"must lie in 0\.\.1"):
        open_image(RGB.astype(np.float32))


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    save_image(tmp_path / "a.png", DecodedImage(RGB))
    content = bytearray((tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">2I", 60000, 60000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(rewarm.RewarmError, match="limit"):
        open_image(bytes(content))


@pytest.mark.parametrize("size", [(3, 4), (11, 9), (5, 7)])
def test_resizing_matches_opencv(size):
    expected = cv2.resize(RGB.astype(np.float32), size[::-1], interpolation=cv2.INTER_LINEAR)
    np.testing.assert_allclose(resize(RGB, *size), expected, atol=1e-3)
    np.testing.assert_allclose(resize(RGB, *size, "corners")[[0, -1], [0, -1]], RGB[[0, -1], [0, -1]], atol=1e-3)


def jpeg(pixels, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_every_orientation_is_pillows(orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(RGB).save(file := io.BytesIO(), kind, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(file))
    np.testing.assert_array_equal(open_image(file.getvalue()).pixels, expected)
    np.testing.assert_array_equal(open_image(Image.open(file)).pixels, expected)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_a_jpeg_without_its_end_marker_opens_and_a_cut_one_does_not(progressive, seed, recwarn):
    whole = jpeg(np.random.default_rng(seed).integers(0, 256, (40, 48, 3), np.uint8), progressive=progressive)
    for cut in (1, 2):
        np.testing.assert_array_equal(open_image(whole[:-cut]).pixels, open_image(whole).pixels)
    assert all("lacks the marker" in str(each.message) for each in recwarn)
    assert recwarn or not progressive
    with pytest.raises(rewarm.RewarmError, match="cannot be decoded"):
        open_image(whole[:-40])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_damaged_exif_is_warned_of(kind):
    Image.fromarray(RGB).save(file := io.BytesIO(), kind, exif=b"Exif\0\0not a directory of tags")
    with pytest.warns(rewarm.RewarmWarning, match="damaged EXIF"):
        assert open_image(file.getvalue()).pixels.shape == RGB.shape


def test_further_frames_are_not_dropped_in_silence(tmp_path):
    frames = [Image.new("L", (4, 4), 50 * number) for number in range(3)]
    frames[0].save(tmp_path / "a.gif", save_all=True, append_images=frames[1:])
    with pytest.warns(rewarm.RewarmWarning, match=r"a\.gif has several frames"):
        assert not open_image(tmp_path / "a.gif").pixels.any()


@pytest.mark.parametrize(("name", "dtype"), [("a.png", np.uint8), ("a.png", np.uint16), ("a.jpg", np.uint8)])
def test_the_print_size_is_kept(tmp_path, name, dtype):
    save_image(tmp_path / name, DecodedImage(RGB.astype(dtype), dpi=(300, 150)))
    assert open_image(tmp_path / name).dpi == pytest.approx((300, 150), abs=0.02)


def test_four_channels_are_rgba_and_opaque_by_default():
    assert DecodedImage(np.uint8([[[1, 2, 3]]])).plain(4).tolist() == [[[1, 2, 3, 255]]]
    assert DecodedImage(np.uint16([[[514, 771]]])).plain(4).tolist() == [[[2, 2, 2, 3]]]
