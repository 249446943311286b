import io
import sys
from pathlib import Path

import pytest
from PIL import Image

import rewarm
from rewarm.files.listing import images_in, images_named
from rewarm.files.names import read_names
from rewarm.files.outputs import require_replaceable

pytestmark = pytest.mark.filterwarnings("error::rewarm.RewarmWarning")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


def images(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2)).save(name, "JPEG")
    return [Path(name) for name in names]


def listed(*lines, name="list.txt"):
    Path(name).write_text("\n".join(lines))
    return [each.path for each in images_named(name)]


def test_images_are_known_by_content_and_links_are_followed():
    wanted = images("set/a.jfif", "set/b.jpe", "set/c.jpg_large", "set/d")
    images("elsewhere/e.jpg", "set/.hidden/f.jpg", "set/._a.jpg")
    Path("set/a.txt").write_text("0 0.5 0.5 1 1")
    Path("set/linked").symlink_to("../elsewhere")
    Path("set/round").symlink_to(".")
    assert images_in(Path("set")) == [*wanted, Path("set/linked/e.jpg")]


def test_what_is_left_out_is_counted():
    wanted = images("set/a.jpg")
    for name in ("b.heic", "c.heic", "d.mp4"):
        Path("set", name).write_bytes(bytes(40))
    Path("set/gone.jpg").symlink_to("nowhere")
    with pytest.warns(rewarm.RewarmWarning, match=r"4 file.*2 \.heic.*such as b\.heic"):
        assert images_in(Path("set")) == wanted


def test_a_list_on_standard_input_is_read_as_a_file_is(monkeypatch):
    wanted = [each.absolute() for each in images("obj/0.jpg", "obj/1.jpg")]
    text = "\ufeffobj\\0.jpg\r\n# a note\r\nobj\\1.jpg\r\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert [each.path for each in images_named("-")] == listed(text) == wanted


def test_a_moved_list_is_followed_and_that_is_said():
    wanted = [each.absolute() for each in images("red/1.jpg", "blue/1.jpg")]
    with pytest.warns(rewarm.RewarmWarning, match=r"/old/red/1\.jpg does not exist, so .*work/red/1\.jpg is used"):
        assert listed("/old/red/1.jpg", "/old/blue/1.jpg") == wanted


@pytest.mark.parametrize("stale", ["", "/old/"])
def test_a_missing_image_is_not_swapped_for_a_namesake(stale, recwarn):
    images("red/1.jpg", "1.jpg")
    with pytest.raises(rewarm.RewarmError, match=r"list.txt:2: cannot find '.*blue/1\.jpg'"):
        listed(f"{stale}red/1.jpg", f"{stale}blue/1.jpg")


def test_a_line_that_is_found_elsewhere_than_the_rest_is_named():
    images("red/1.jpg", "red/2.jpg", "../blue/1.jpg")
    with pytest.warns(rewarm.RewarmWarning, match=r"but 'blue/1\.jpg' from"):
        assert len(listed("red/1.jpg", "blue/1.jpg", "red/2.jpg")) == 3


def test_names_may_be_digits():
    Path("names").write_text("3\n1\n4\n")
    assert read_names(Path("names")) == ("3", "1", "4")


def test_names_in_a_code_page_are_pointed_out():
    for encoding in ("utf-8", "utf-16"):
        Path("names").write_text("café\n汽车\n", encoding)
        assert read_names(Path("names")) == ("café", "汽车")
    Path("names").write_text("tea\ncafé\n", "cp1252")
    with pytest.warns(rewarm.RewarmWarning, match="names is not UTF-8.*line 2 is 'café'"):
        assert read_names(Path("names")) == ("tea", "café")


@pytest.mark.parametrize("name", ["a.npz", "a.png", "a.onnx", "a.safetensors", "a.json", "a.mp4", "a.html"])
def test_an_output_replaces_no_file_of_another_kind(name):
    require_replaceable(Path(name))
    Path(name).write_text("[net]\nwidth=8\n")
    with pytest.raises(rewarm.RewarmError, match="exists and is a Darknet cfg"):
        require_replaceable(Path(name))


def test_an_output_replaces_its_own_kind_but_no_input_and_nothing_of_a_run():
    [image] = images("a.jpg")
    require_replaceable(image)
    Path("b.jpg").hardlink_to(image)
    with pytest.raises(rewarm.RewarmError, match="also an input"):
        require_replaceable(Path("b.jpg"), image)
    require_replaceable(Path("best.safetensors"))
    Path("events.jsonl").touch()
    for name in ("best.safetensors", "step-0000009.safetensors", "events.jsonl"):
        with pytest.raises(rewarm.RewarmError, match="belongs to the run"):
            require_replaceable(Path(name))
