import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rewarm
from rewarm.formats import darknet
from rewarm.formats.request import Request
from tests.darknet.nets import cfg, two_heads, two_heads_arrays, weights_file, write_net

ARRAYS = two_heads_arrays()
WHOLE = weights_file(ARRAYS.values())
BACKBONE = [key for key in ARRAYS if key < "layer3"]


@pytest.fixture
def read(tmp_path):
    def read_file(content, purpose="predict", text=None):
        definition, weights = write_net(tmp_path, text)
        weights.write_bytes(content)
        return darknet.read(Request(definition, weights, purpose))

    return read_file


@given(
    st.sampled_from([(0, 1, 0), (0, 2, 0), (0, 2, 5)]), st.integers(0, 2**32 - 1), st.integers(1, 5), st.integers(0, 99)
)
def test_a_file_loaded_and_saved_is_the_same(tmp_path, version, seen, classes, seed):
    arrays = two_heads_arrays(classes, seed)
    definition, weights = write_net(tmp_path, two_heads(classes))
    weights.write_bytes(weights_file(arrays.values(), seen, version))
    model = rewarm.load(definition, weights)
    np.testing.assert_equal(dict(model.weights), arrays)
    model.save(tmp_path / "copy.weights")
    assert (tmp_path / "copy.weights").read_bytes() == weights.read_bytes()


def test_the_way_through_a_snapshot_keeps_every_byte(tmp_path):
    definition, weights = write_net(tmp_path, seen=777)
    rewarm.load(definition, weights).save(tmp_path / "net.safetensors")
    rewarm.load(tmp_path / "net.safetensors").save(tmp_path / "copy.weights")
    assert (tmp_path / "copy.weights").read_bytes() == weights.read_bytes()


@pytest.mark.parametrize("rows", [3, 4])
def test_a_lone_batchnorm_is_read_with_or_without_biases(read, tmp_path, rows):
    content = weights_file([np.arange(1, 13)[-3 * rows :]])
    model = read(content, text=cfg("batchnorm"))
    assert model.weights["layer0/scales"].tolist() == [4, 5, 6]
    assert model.weights["layer0/biases"].any() == (rows == 4)
    darknet.write(model, tmp_path / "copy.weights")
    assert (tmp_path / "copy.weights").read_bytes() == content


def test_compressed_weights_open(read):
    np.testing.assert_equal(dict(read(gzip.compress(WHOLE)).weights), ARRAYS)


@pytest.mark.parametrize("purpose", ["predict", "resume", "fine-tune"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (WHOLE[:-40], "ends inside layer 7"),
        (WHOLE + bytes(8), "padded"),
        (WHOLE[:-1], "inside a number"),
        (WHOLE[:16], "inside its header"),
        (weights_file(list(ARRAYS.values())[::-1]), "though its size fits"),
        (b"<!DOCTYPE html><html>", "saved web page"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_misfit_is_refused(read, purpose, content, message):
    with pytest.raises(rewarm.RewarmError, match=message):
        read(content, purpose)


def test_a_backbone_only_starts_a_new_run(read):
    content = weights_file(ARRAYS[key] for key in BACKBONE)
    assert list(read(content, "fine-tune").weights) == BACKBONE
    with pytest.raises(rewarm.RewarmError, match="backbone that ends after layer 2"):
        read(content)


@pytest.mark.parametrize("classes", [1, 80])
def test_with_other_classes_the_heads_are_left_out_and_later_layers_realigned(read, classes):
    old = two_heads_arrays(classes)
    model = read(weights_file(old.values()), "fine-tune")
    np.testing.assert_equal(dict(model.weights), {key: old[key] for key in old if key[5] not in "37"})
    assert [each.split()[0] for each in model.unmatched] == ["layer3", "layer7"]
    with pytest.raises(rewarm.RewarmError, match="another number of classes"):
        read(weights_file(old.values()))


def test_a_cut_past_a_changed_head_never_misreads(read):
    old = {key: each for key, each in two_heads_arrays(9).items() if key < "layer7"}
    model = read(weights_file(old.values()), "fine-tune")
    assert set(BACKBONE) <= set(model.weights)
    np.testing.assert_equal(dict(model.weights), {key: old[key] for key in model.weights})


def test_only_resuming_takes_up_the_count_of_samples(read):
    content, text = weights_file(ARRAYS.values(), seen=64_000), two_heads(batch=8, subdivisions=2, max_batches=10)
    assert read(content, "fine-tune", text).progress is None
    resumed = read(content, "resume", text)
    assert (resumed.progress.step, resumed.progress.samples) == (8000, 64_000)
    assert "momentum" in resumed.notes[0]


def test_diverged_weights_draw_a_warning(read):
    with pytest.warns(rewarm.RewarmWarning, match="layer7/weights holds NaN"):
        read(WHOLE[:-4] + np.float32("nan").tobytes())
