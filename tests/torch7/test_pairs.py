from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import rewarm
from rewarm.data.loader import Opening, open_sources
from rewarm.data.waifu2x import patches
from rewarm.data.waifu2x.degrading import FILTERS, qualities, shrink
from rewarm.data.waifu2x.pair_images import list_images
from rewarm.model.sources.pairs import Degradation, Pairs, Variation
from tests.torch7.building import image_folder, scene


@pytest.fixture
def source(tmp_path):
    folder = str(image_folder(tmp_path / "images", 5))
    box = Degradation(2, ("Box",))
    return Pairs(folder, "train", ("data", "target"), 4, 16, 2, 3, True, box, Variation(), patches=6, passes=2)


def opened(source, seed=0):
    return open_sources([source], Opening(seed))


def rows(batches, numbers):
    return sorted(row.tobytes() for number in numbers for row in batches.at(number)["target"])


def test_a_batch_depends_on_seed_and_number_alone(source):
    everything = Variation(0.5, 0.5, 0.5, 0.5, 0.5)
    source = replace(source, degradation=Degradation(2, noise_level=3), variation=everything)
    in_order = opened(source)
    expected = [in_order.at(number) for number in range(15)]
    for number in (14, 3):
        np.testing.assert_equal(opened(source).at(number), expected[number])
    assert not np.array_equal(opened(source, 1).at(3)["data"], expected[3]["data"])
    assert {name: array.shape for name, array in expected[0].items()} == {
        "data": (4, 3, 8, 8),
        "target": (4, 3, 12, 12),
    }


@pytest.mark.parametrize("sheet_bytes", [patches.SHEET_BYTES, 1])
def test_a_round_repeats_its_patches_and_the_next_has_new_ones(source, monkeypatch, sheet_bytes):
    monkeypatch.setattr(patches, "SHEET_BYTES", sheet_bytes)
    batches = opened(source)
    first, second, third = (rows(batches, range(start, start + 6)) for start in (0, 6, 12))
    assert first == second and len(set(first)) == 24 and not set(first) & set(third)


def test_input_and_target_are_aligned(source):
    batch = opened(source).at(0)
    halved = batch["target"].reshape(4, 3, 6, 2, 6, 2).mean((3, 5))
    np.testing.assert_allclose(batch["data"][..., 1:-1, 1:-1], halved, atol=0.51 / 255)

    batch = opened(replace(source, small_input=False, batch=24)).at(0)
    errors = [np.abs(batch["data"][..., at : at + 12, at : at + 12] - batch["target"]).mean() for at in range(5)]
    assert np.argmin(errors) == source.border


def test_the_share_of_noisy_patches(source):
    def noisy(rate):
        plain = replace(source, batch=24, channels=1, degradation=Degradation(noise_level=2, noisy_rate=rate))
        batch = opened(plain).at(0)
        return (batch["data"][..., 2:-2, 2:-2] != batch["target"]).any((1, 2, 3)).sum()

    assert noisy(0) == 0 < noisy(0.65) < noisy(1) == 24


def test_active_cropping_finds_detail(source, tmp_path):
    for number in range(5):
        pixels = np.full((96, 96, 3), 128, np.uint8)
        pixels[:, 60:] = np.random.default_rng(number).integers(256, size=(96, 36, 3))
        Image.fromarray(pixels).save(tmp_path / f"images/{number}.png")
    chance, active = (opened(replace(source, batch=24, detail_rate=rate)).at(0)["target"].var() for rate in (0, 1))
    assert active > 2 * chance


def test_the_held_back_split_is_apart_and_the_same_for_every_seed(source):
    listing, test = list_images(source), replace(source, split="test")
    assert (len(listing.train), len(listing.test)) == (4, 1) and not set(listing.train) & set(listing.test)
    np.testing.assert_equal(opened(test, 1).at(0), opened(test, 2).at(0))


def test_jpeg_qualities_follow_level_and_style():
    random = np.random.default_rng(0)
    for level, style, low, high in ((0, "art", 85, 95), (1, "art", 65, 85), (3, "photo", 37, 70)):
        drawn = [qualities(Degradation(noise_level=level, style=style), random) for _ in range(400)]
        assert (min(drawn), max(drawn)) == ([low], [high])
    counts = np.bincount([len(qualities(Degradation(noise_level=3), random)) for _ in range(2000)])
    np.testing.assert_allclose(counts[1:] / 2000, [0.6, 0.3, 0.1], atol=0.03)


def test_filters_agree_with_pillow_and_keep_flat_colour():
    image = scene(20, 24)
    for name, theirs in (("Box", "BOX"), ("Triangle", "BILINEAR"), ("Catrom", "BICUBIC"), ("Lanczos", "LANCZOS")):
        expected = Image.fromarray(image).resize((12, 10), Image.Resampling[theirs])
        np.testing.assert_allclose(shrink(image, 2, name), np.asarray(expected, int), atol=1)
    assert all((shrink(np.full((8, 8, 3), 77, np.uint8), 2, name, 0.95) == 77).all() for name in FILTERS)


def test_a_list_names_every_bad_line_before_any_work(source, tmp_path):
    listing = tmp_path / "images/image_list.txt"
    Image.fromarray(scene(20, 20)).save(tmp_path / "images/small.png")
    good = [".\\0.png", '1.png,"{""filters"":[""Box""]}"', "", "2.png  ", "small.png"]
    listing.write_text("\r\n".join(good), "utf-16")
    found = list_images(source)
    assert found.too_small == 1 and sorted(each.filters for each in found.train + found.test) == [(), (), ("Box",)]

    (tmp_path / "images/3.png").write_bytes((tmp_path / "images/3.png").read_bytes()[:900])
    listing.write_text("\n".join([*good, "gone.png", "3.png", '4.png,"{""x"":1}"']))
    with pytest.raises(rewarm.RewarmError, match="3 image") as refusal:
        list_images(source)
    assert all(f"image_list.txt:{line}" in str(refusal.value) for line in (6, 7, 8))
