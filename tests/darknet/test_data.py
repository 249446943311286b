import colorsys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import rewarm
from rewarm.data.darknet.color_jitter import shifted_hsv
from rewarm.data.darknet.image_lists import classed_images
from rewarm.data.darknet.image_sets import ImageSet
from rewarm.data.detection.splits import read_split
from rewarm.data.detection.yolo import read_boxes
from rewarm.data.loader import Opening, open_sources
from rewarm.model.boxes import corners
from rewarm.model.sources.images import BoxedImages, ClassedImages, ColorJitter
from tests.darknet.nets import write_squares


@pytest.fixture
def squares(tmp_path):
    return write_squares(tmp_path / "caf\xe9 set", train=8, valid=3)


def boxed(squares, **options):
    return BoxedImages(str(squares), "train", 4, (3, 64, 96), 2, **options)


@pytest.mark.parametrize(
    "content",
    [
        b"1 0.5 0.25 0.125 0.75",
        b"\xef\xbb\xbf1\t.5\t.25\t1.25e-1\t.75  \r\n\r\n",
        "1 0.5 0.25 0.125 0.75\n".encode("utf-16"),
        b"class,x,y,w,h\n1,0.5,0.25,0.125,0.75\n",
        b"class_id x_center y_center width height\n1.0, 0.5, 0.25, 0.125, 0.75\n",
        b"1 0,5 0,25 0,125 0,75\n",
        b"1;0,5;0,25;0,125;0,75\n;;;;\n",
        b'"1","0,5","0,25","0,125","0,75"\n',
    ],
)
def test_label_files_are_read_however_they_were_saved(tmp_path, content):
    (tmp_path / "a.txt").write_bytes(content)
    faults = []
    assert read_boxes(tmp_path / "a.txt", 2, faults).tolist() == [[0.5, 0.25, 0.125, 0.75, 1]]
    assert not faults


@pytest.mark.parametrize(
    "content", ["1,0,5,0,25,0,125,0,75", "class,xmin,ymin,w,h\n1 .5 .5 .1 .1", "x y w h class\n0 .5 .1 .1 1"]
)
def test_ambiguous_label_files_are_faults(tmp_path, content):
    (tmp_path / "a.txt").write_text(content)
    faults = []
    read_boxes(tmp_path / "a.txt", 2, faults)
    assert "a.txt:1" in faults[0]


def test_every_fault_is_reported_at_once_with_its_line(squares):
    listed = squares.parent / "train.txt"
    first, second, third = (squares.parent / each for each in listed.read_text().split()[:3])
    first.with_suffix(".txt").write_text("0 .5 .5 0 .1\n\n0 1.5 .5 .1 .1\n2 .5 .5 .1 .1\n0 nan .5 .1 .1\n")
    second.write_bytes(second.read_bytes()[:60])
    third.unlink()
    with pytest.raises(rewarm.RewarmError, match="6 fault") as caught:
        open_sources([boxed(squares)], Opening())
    label = first.with_suffix(".txt").name
    for part in (
        f"{label}:1: the box has no area",
        f"{label}:3: the box (1.5",
        f"{label}:4: the class is 2",
        "train.txt:2",
        "train.txt:3",
    ):
        assert part in str(caught.value)


def test_an_empty_label_file_means_no_objects_and_a_missing_one_is_warned_of(squares):
    first, second = sorted(squares.parent.glob("obj/valid*.txt"))[:2]
    first.write_text("")
    second.unlink()
    with pytest.warns(rewarm.RewarmWarning, match=f"1 image.*{second.stem}"):
        boxes = [each.boxes for each in read_split(squares, "test", 2)]
    assert sorted(map(len, boxes)) == [0, 0, 1]


def test_a_data_set_from_another_machine_is_found(squares):
    expected = [each.path for each in read_split(squares, "train", 2)]
    listed = squares.parent / "train.txt"
    listed.write_text(
        "".join(f"C:\\old\\data\\{line}\r\n" for line in listed.read_text().replace("/", "\\").split()), "utf-16"
    )
    squares.write_text("classes= 2\r\ntrain  =\tdata\\train.txt # all of them\r\n", "utf-8-sig")
    assert [each.path for each in read_split(squares, "train", 2)] == expected


def test_folders_of_images_and_labels_serve_without_lists(tmp_path):
    for split, label in (("train", 0), ("val", 1)):
        for kind in ("images", "labels"):
            (tmp_path / kind / split).mkdir(parents=True)
        Image.new("L", (8, 8)).save(tmp_path / "images" / split / "a.jpg")
        (tmp_path / "labels" / split / "a.txt").write_text(f"{label} .5 .5 .5 .5")
    assert [read_split(tmp_path, split, 2)[0].boxes[0, 4] for split in ("train", "test")] == [0, 1]


def test_a_class_is_the_longest_label_in_the_nearest_part_of_the_path(tmp_path):
    folder = tmp_path / "cat images"
    folder.mkdir()
    (folder / "pets.names").write_text("cat\nbobcat\n")
    for name in ("1_bobcat.png", "2_cat.png"):
        Image.new("RGB", (4, 4)).save(folder / name)
    assert classed_images(ImageSet.open(folder), "train", 2)[1].tolist() == [1, 0]


@pytest.mark.parametrize("options", [{}, {"letterbox": True}, {"mosaic": True, "zoom": 1.5}, {"zoom": 0.7}])
def test_boxes_follow_their_pixels(squares, options):
    batches = open_sources(
        [boxed(squares, jitter=0.3, appearance=ColorJitter(True, 0.02, 1.2, 1.2), **options)], Opening(3)
    )
    for index in range(6):
        batch = batches.at(index)
        for pixels, truth in zip(batch["data"], batch["truth"], strict=True):
            drawn, rows = np.zeros((64, 96)), truth[truth[:, 0] > 0]
            for (x0, y0, x1, y1), label in zip(
                np.rint(corners(rows) * (96, 64, 96, 64)).astype(int), rows[:, 4], strict=True
            ):
                drawn[y0:y1, x0:x1] = 1 - 2 * label
            redness = pixels[0] - pixels[2]
            assert (np.sign(redness) * (np.abs(redness) > 0.35) != drawn).mean() < 0.03


def test_a_batch_depends_on_the_seed_and_its_number_alone(squares):
    appearance = ColorJitter(True, 0.1, 1.5, 1.5, 3.0)
    classed = ClassedImages(
        str(squares), "train", 4, (3, 16, 16), 2, appearance, (16, 32), 1.2, 7, ("cutmix", "mosaic")
    )
    for source in (boxed(squares, jitter=0.2, mixup=True, appearance=appearance), classed):
        first, second, other = (open_sources([source], Opening(seed)) for seed in (1, 1, 2))
        in_order = [first.at(index) for index in range(6)]
        np.testing.assert_equal([second.at(index) for index in (5, 2)], [in_order[5], in_order[2]])
        assert not np.array_equal(other.at(5)["data"], in_order[5]["data"])


def test_sizes_change_every_ten_steps_and_are_all_announced(squares):
    source = replace(boxed(squares), batch=1, sizes=((32, 32), (40, 40), (48, 48)), largest_from=200)
    batches = open_sources([source], Opening(parts=2))
    sides = np.array([batches.size_at(step)[0] for step in range(220)]).reshape(-1, 10)
    assert (sides == sides[:, :1]).all() and (sides[[0, 20, 21]] == 48).all()
    assert set(sides.flat) == {specs["data"].shape[2] for specs in batches.specs()} == {32, 40, 48}
    assert [batches.at(20 * run + 19)["data"].shape[2] for run in range(5)] == sides[:5, 0].tolist()


@pytest.mark.parametrize("mix", ["mixup", "cutmix", "mosaic"])
def test_a_mixed_truth_is_each_class_s_share_of_the_pixels(tmp_path, mix):
    for name in ("black", "white"):
        (tmp_path / name).mkdir()
        Image.new("RGB", (20, 20), name).save(tmp_path / name / "a.png")
    batches = open_sources([ClassedImages(str(tmp_path), "train", 4, (3, 20, 20), 2, mixes=(mix,))], Opening())
    found = [batches.at(index) for index in range(6)]
    shares = np.concatenate([each["truth"][:, 1] for each in found])
    np.testing.assert_allclose(shares, np.concatenate([each["data"].mean((1, 2, 3)) for each in found]), atol=1e-5)
    assert ((shares > 0.05) & (shares < 0.95)).any()


def test_colours_shift_as_hsv_says():
    planes = np.random.default_rng(0).choice(np.array([0, 17, 90, 200, 255], np.uint8), (3, 10, 20))
    hsv = (colorsys.rgb_to_hsv(*each) for each in planes.reshape(3, -1).T / 255)
    expected = [colorsys.hsv_to_rgb((h - 0.13) % 1, min(s * 1.3, 1), min(v * 1.2, 1)) for h, s, v in hsv]
    np.testing.assert_allclose(shifted_hsv(planes, -0.13, 1.3, 1.2).reshape(3, -1).T, expected, atol=1e-5)
