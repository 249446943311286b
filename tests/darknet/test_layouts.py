"""One set of boxes, written as each labelling tool writes it."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import rewarm
from rewarm.data.detection.splits import hold_back, open_set, read_split

NAMES = ("cat", "no")
SIZE = (40, 20)
SPLITS = {"train": ["a", "b", "c"], "val": ["d"]}
BOXES = {"a": [(0, 4, 2, 20, 10), (1, 10, 5, 40, 20)], "b": [], "c": [(1, 0, 0, 8, 8)], "d": [(0, 30, 10, 38, 19)]}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def images(folder, stems):
    folder.mkdir(parents=True, exist_ok=True)
    for stem in stems:
        Image.new("RGB", SIZE).save(folder / f"{stem}.jpg")


def rows(stem):
    return [[(x0 + x1) / 80, (y0 + y1) / 40, (x1 - x0) / 40, (y1 - y0) / 20, at] for at, x0, y0, x1, y1 in BOXES[stem]]


def yolo(image_folder, label_folder, stems, polygons=False):
    images(image_folder, stems)
    for stem in stems:
        lines = [[row[4], *row[:4]] for row in rows(stem)]
        if polygons:
            lines = [[at, x0 / 40, y0 / 20, x1 / 40, y0 / 20, x1 / 40, y1 / 20] for at, x0, y0, x1, y1 in BOXES[stem]]
        write(label_folder / f"{stem}.txt", "".join(" ".join(map(str, line)) + "\n" for line in lines))


def coco(file, folder, stems, prefix="", ids=(3, 7), polygons=False, extra=()):
    images(folder, stems)
    annotations = [
        {"id": 10 * number + at, "image_id": number, "category_id": ids[at]}
        | ({"segmentation": [[x0, y0, x1, y0, x1, y1]]} if polygons else {"bbox": [x0, y0, x1 - x0, y1 - y0]})
        for number, stem in enumerate(stems)
        for at, x0, y0, x1, y1 in BOXES[stem]
    ]
    listed = [
        {"id": at, "file_name": f"{prefix}{stem}.jpg", "width": 40, "height": 20} for at, stem in enumerate(stems)
    ]
    categories = [{"id": at, "name": name, "supercategory": "pets"} for at, name in zip(ids, NAMES, strict=True)]
    return write(file, json.dumps({"images": listed, "annotations": annotations, "categories": [*extra, *categories]}))


def voc(image_folder, label_folder, stems):
    images(image_folder, stems)
    box = (
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    )
    for stem in stems:
        objects = "".join(box.format(NAMES[at], *edges) for at, *edges in BOXES[stem])
        size = "<size><width>40</width><height>20</height></size>"
        write(label_folder / f"{stem}.xml", f"<annotation><filename>old.png</filename>{size}{objects}</annotation>")


def ultralytics(home):
    for split, stems in SPLITS.items():
        yolo(home / "pets/images" / split, home / "pets/labels" / split, stems)
    return write(home / "pets.yaml", "path: pets\ntrain: [images/train]\nval: images/val\nnames:\n  1: no\n  0: cat\n")


def roboflow_yaml(home):
    for split, stems in zip(("train", "valid"), SPLITS.values(), strict=True):
        yolo(home / split / "images", home / split / "labels", stems, polygons=True)
    write(home / "data.yaml", "train: ../train/images\nval: ../valid/images\nnc: 2\nnames: ['cat', 'no']\nroboflow: {}")
    return home


def coco_2017(home):
    for split, stems in SPLITS.items():
        coco(home / f"annotations/instances_{split}2017.json", home / f"{split}2017", stems)
    return home / "annotations/instances_train2017.json"


def roboflow_coco(home):
    for split, stems in zip(("train", "valid"), SPLITS.values(), strict=True):
        parent = {"id": 0, "name": "pets", "supercategory": "none"}
        coco(home / split / "_annotations.coco.json", home / split, stems, polygons=True, extra=[parent])
    return home


def voc_devkit(home):
    for split, stems in SPLITS.items():
        voc(home / "VOC2007/JPEGImages", home / "VOC2007/Annotations", stems)
        write(home / f"VOC2007/ImageSets/Main/{split}.txt", "\n".join(stems))
    return home


def roboflow_voc(home):
    for split, stems in zip(("train", "valid"), SPLITS.values(), strict=True):
        voc(home / split, home / split, stems)
    return home


def cvat(home):
    yolo(home / "obj_train_data", home / "obj_train_data", SPLITS["train"])
    write(home / "train.txt", "".join(f"data/obj_train_data/{stem}.jpg\n" for stem in SPLITS["train"]))
    write(home / "obj.names", "\n".join(NAMES))
    write(home / "obj.data", "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/\n")
    return home


def labelimg(home):
    yolo(home / "images", home / "labels", SPLITS["train"])
    write(home / "labels/classes.txt", "\n".join(NAMES))
    return home / "images"


def label_studio(home):
    yolo(home / "images", home / "labels", SPLITS["train"])
    write(home / "notes.json", json.dumps({"categories": [], "info": {}}))
    write(home / "classes.txt", "\n".join(NAMES))
    return home


def label_studio_coco(home):
    return coco(home / "result.json", home / "images", SPLITS["train"], prefix="images\\", ids=(0, 1))


DIVIDED = (ultralytics, roboflow_yaml, coco_2017, roboflow_coco, voc_devkit, roboflow_voc)


@pytest.mark.filterwarnings("ignore:.*does not exist, so")
@pytest.mark.parametrize("layout", [*DIVIDED, cvat, labelimg, label_studio, label_studio_coco])
def test_every_layout_gives_the_same_boxes(layout, tmp_path):
    path = layout(tmp_path / "set")
    assert (open_set(path).names(), open_set(path).has_test_split()) == (NAMES, layout in DIVIDED)
    for split, stems in (("train", SPLITS["train"]), ("test", SPLITS["val" if layout in DIVIDED else "train"])):
        if (layout, split) == (cvat, "test"):
            continue  # a .data file without `valid` has nothing to test on
        found = read_split(path, split, 2)
        assert [each.path.stem for each in found] == stems
        for each in found:
            np.testing.assert_allclose(each.boxes, np.reshape(rows(each.path.stem), (-1, 5)), atol=1e-6)


def test_classes_are_matched_to_the_models_by_name(tmp_path):
    path = voc_devkit(tmp_path)
    assert read_split(path, "train", 3, ("no", "background", "cat"))[0].boxes[:, 4].tolist() == [2, 0]
    with pytest.warns(rewarm.RewarmWarning, match="matched by number: 'no' for 'dog'"):
        assert read_split(path, "train", 2, ("cat", "dog"))[0].boxes[:, 4].tolist() == [0, 1]
    with pytest.raises(rewarm.RewarmError, match="has boxes of 'no'"):
        read_split(path, "train", 2, ("dog", "cat"))


def test_the_tenth_that_is_held_back_stays_apart_wherever_the_set_goes(tmp_path):
    for number in range(30):
        images(tmp_path / "a", [str(number)])
        write(tmp_path / f"a/{number}.txt", "0 .5 .5 .5 .5")
    held = hold_back(read_split(tmp_path / "a", "train"))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    train = {each.path.name for each in read_split(tmp_path / "a", "train", held_back=held)}
    test = {each.path.name for each in read_split(tmp_path / "b", "test", held_back=held)}
    assert (len(train), len(test), len(train | test)) == (27, 3, 30)
    assert len(read_split(label_studio(tmp_path / "c"), "test", held_back=held)) == 3


def test_a_category_s_name_is_stripped_and_must_be_there(tmp_path):
    file = coco(tmp_path / "a.json", tmp_path, "a", extra=[{"id": 9, "name": " bird "}])
    assert open_set(file).names()[-1] == "bird"
    coco(file, tmp_path, "a", extra=[{"id": 9, "name": None}])
    with pytest.raises(rewarm.RewarmError, match="each category needs"):
        open_set(file).names()


def test_faults_of_exported_labels_are_listed_with_their_places(tmp_path):
    file = label_studio_coco(tmp_path)
    document = json.loads(file.read_text())
    first, second, third = document["annotations"]
    first["bbox"][2], third["iscrowd"] = 0, 1
    file.write_text(json.dumps(document))
    with pytest.warns(rewarm.RewarmWarning, match="1 box.*no area.*annotation 0"):
        assert [(len(each.boxes), len(each.ignored)) for each in read_split(file, "train")] == [(1, 0), (0, 0), (0, 1)]
    first["bbox"], second["category_id"] = [50, 0, 5, 5], 9
    file.write_text(json.dumps(document))
    (tmp_path / "images/b.jpg").unlink()
    with pytest.raises(rewarm.RewarmError, match=r"(?s)3 fault.*image 1: cannot find.*category_id.*out of range"):
        read_split(file, "train")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("data.yaml", "train: a\nnames: [cat\nnc: 1", r"data.yaml:3 is not valid YAML"),
        ("data.yaml", "train: gone\nnames: [cat]", "cannot find 'gone'"),
        ("labels.json", '[{"image_id": 1}]', "no list of `images`"),
        ("a.xml", "<annotation/>", "Pass the folder"),
    ],
)
def test_a_broken_description_is_named(tmp_path, name, text, cause):
    with pytest.raises(rewarm.RewarmError, match=cause):
        read_split(write(tmp_path / name, text), "train", names=["cat"])
