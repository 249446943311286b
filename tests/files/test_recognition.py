import gzip
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.numpy

import rewarm
from rewarm.files.hdf5 import open_hdf5, read_array


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\n\n<!DOCTYPE html>\n<html lang=en>", "a saved web page.*raw link"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer.*git lfs pull"),
        (b"", "is empty"),
        (b"\x89PNG\r\n\x1a\n", "is an image"),
        (np.int32([0, 2, 0, 0, 0, 1, 2]).tobytes(), r"Darknet weights and holds no network.*\.cfg"),
        (b"\xff\xfe\xfd\x00\x01\x02\x03", "no known format"),
        (safetensors.numpy.save({"x": np.zeros(2)}), "not one that rewarm wrote"),
    ],
    ids=range(7),
)
def test_a_file_is_named_for_what_it_is(tmp_path, content, words):
    (tmp_path / "model.prototxt").write_bytes(content)
    with pytest.raises(rewarm.RewarmError, match=words):
        rewarm.load(tmp_path / "model.prototxt")


def test_an_archive_is_to_be_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.t7", "w") as archive:
        archive.writestr("model.t7", "3\n")
    with pytest.raises(rewarm.RewarmError, match=r"zip archive.*Unpack"):
        rewarm.load(tmp_path / "model.t7")


def test_swapped_compressed_and_misnamed_files_open(solver):
    model = rewarm.load("net.prototxt", allow_missing=True)
    model.save("a.caffemodel")
    Path("weights.txt").write_bytes(gzip.compress(Path("a.caffemodel").read_bytes()))
    with pytest.warns(rewarm.RewarmWarning, match="is the definition"):
        swapped = rewarm.load("weights.txt", "net.prototxt")
    np.testing.assert_array_equal(swapped.weights["conv/weights"], model.weights["conv/weights"])


@pytest.mark.parametrize("trick", ["link", "storage", "virtual"])
def test_an_hdf5_file_cannot_reach_another(tmp_path, trick):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["x"] = np.ones(4)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        if trick == "link":
            file["group/x"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "x")
        elif trick == "storage":
            file.create_dataset("group/x", (4,), "u1", external=[(str(tmp_path / "other.h5"), 0, 4)])
        else:
            layout = h5py.VirtualLayout((4,), "f8")
            layout[:] = h5py.VirtualSource(str(tmp_path / "other.h5"), "x", (4,))
            file.create_virtual_dataset("group/x", layout)
    with pytest.raises(rewarm.RewarmError, match="'group/x' points into another file"), open_hdf5(tmp_path / "a.h5"):
        pass


def test_an_hdf5_array_that_the_file_cannot_hold_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (2**30,), "f4")
    with pytest.raises(rewarm.RewarmError, match="past the limit"), open_hdf5(tmp_path / "a.h5") as file:
        read_array(file["x"], "x")
