import math
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rewarm
from rewarm.formats import darknet
from rewarm.formats.darknet.cfg import parse
from rewarm.formats.request import Request
from tests.darknet.nets import cfg, two_heads

CLASSIFIER = ("connected output=2 activation=linear", "softmax")


@pytest.fixture
def read(tmp_path):
    def read_text(text, purpose="predict"):
        (tmp_path / "net.cfg").write_bytes(text if isinstance(text, bytes) else text.encode())
        return darknet.read(Request(tmp_path / "net.cfg", purpose=purpose))

    return read_text


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"# r\xe9seau\n{text}".encode("latin-1"),
        lambda text: text.replace("=", "\t= ").replace("\n", "  \n\n").rstrip().encode(),
        lambda text: text.replace("width=32", "width=32#900").replace("leaky", "leaky # was relu").encode(),
        lambda text: text.replace("[net]", "[network]").replace("convolutional", "conv").encode(),
    ],
)
def test_an_untidy_cfg_gives_the_same_net_and_no_warning(read, save):
    clean = read(two_heads())
    with warnings.catch_warnings(action="error"):
        untidy = read(save(two_heads()))
    assert (untidy.graph, untidy.recipe, untidy.task) == (clean.graph, clean.recipe, clean.task)


def test_the_first_of_a_repeated_key_wins_and_both_lines_are_named(read):
    with pytest.warns(rewarm.RewarmWarning, match=r"net.cfg:7: filters .* line 6 \(4\)"):
        model = read(cfg("convolutional filters=4 filters=9"))
    assert model.graph.parameters["layer0/weights"].shape[0] == 4


def test_a_mistyped_key_is_pointed_out(read):
    with pytest.warns(rewarm.RewarmWarning, match="batch_normalise.*Did you mean batch_normalize"):
        read(cfg("convolutional batch_normalise=1"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            cfg("convolutional filters=255", "yolo classes=3 num=3"),
            r"net.cfg:6: .*filters=255.*line 7 needs filters=24",
        ),
        (
            cfg("conv_lstm", "convolutional cbn=1", "eca"),
            r"(?s)\[conv_lstm\] on line 5.*\[eca\] on line 8.*cbn=1.*line 7",
        ),
        (cfg("convolutional activation=leeky"), "net.cfg:6: .*leeky"),
        (cfg("maxpool", "route layers=-3"), "net.cfg:7: .*This is layer 1"),
        (cfg("maxpool", "maxpool stride=2", "route layers=0,1"), "net.cfg:8: .*cannot be joined"),
        (cfg("convolutional").replace("channels", "Channels"), "has Channels. Keys are lower case"),
        (cfg("convolutional filters=many"), "whole number"),
        (cfg("convolutional filters=2000000000 size=3"), "past the limit"),
        (cfg("convolutional filters=6", "yolo classes=1 mask=3 num=2"), "picks from 0 to 1"),
        ("[convolutional]\n", "starts with \\[net\\]"),
    ],
)
def test_a_refusal_gives_the_place_and_the_cause(read, text, message):
    with pytest.raises(rewarm.RewarmError, match=message):
        read(text)


def test_a_decimal_comma_in_the_rate_is_not_read_as_zero(read):
    with pytest.raises(rewarm.RewarmError, match=r"write 0\.001"):
        read(cfg(*CLASSIFIER, learning_rate="0,001"), "fine-tune")


def test_an_option_that_training_lacks_is_reported_when_training(read):
    with warnings.catch_warnings(action="error"):
        read(two_heads(head="focal_loss=1"))
    with pytest.warns(rewarm.RewarmWarning, match=r"focal_loss=1 in \[yolo\] on line \d+, \d+ is not implemented"):
        read(two_heads(head="focal_loss=1"), "fine-tune")


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({"burn_in": 4, "power": 2}, {1: 1 / 16, 3: 9 / 16, 4: 1}),
        ({"policy": "steps", "steps": "3,5", "scales": ".1,.5"}, {2: 1, 3: 0.1, 5: 0.05}),
        ({"policy": "step", "step": 2, "scale": 0.5}, {1: 1, 2: 0.5, 5: 0.25}),
        ({"policy": "exp", "gamma": 0.5}, {3: 0.125}),
        ({"policy": "poly", "power": 2}, {5: 0.25}),
        ({"policy": "sigmoid", "gamma": 1, "step": 3}, {5: 1 / (1 + math.e**2)}),
        ({"policy": "sgdr", "sgdr_cycle": 2, "learning_rate_min": 0}, {1: 0.5, 2: 0, 4: 0.5, 6: 0, 10: 0.5}),
    ],
)
def test_rates_count_updates_from_one(read, options, rates):
    schedule = read(cfg(*CLASSIFIER, learning_rate=1, max_batches=10, **options)).recipe.stages[0].rate
    assert {update: schedule.at(update - 1) for update in rates} == pytest.approx(rates)


def test_random_at_416_has_the_ten_usual_sizes(read):
    [source] = read(two_heads(head="random=1", width=416, height=416)).recipe.stages[0].sources
    assert source.sizes == tuple((side, side) for side in range(320, 609, 32))


WORDS = st.text("abcxyz_019.,-", min_size=1, max_size=6)


@given(st.lists(st.dictionaries(WORDS, WORDS, max_size=4), min_size=1, max_size=4), st.sampled_from(["", " ", "\t "]))
def test_options_survive_writing_and_parsing(sections, gap):
    bodies = ("".join(f"{gap}{key}{gap}={gap}{value}{gap}#x\n" for key, value in each.items()) for each in sections)
    parsed = parse("[net]\n" + "".join(f"[route]\n{body}" for body in bodies), "net.cfg")
    assert [{key: each.text(key) for key in each.options} for each in parsed.layers] == sections


@given(st.data())
def test_a_cfg_with_any_value_changed_loads_or_is_refused(tmp_path, data):
    lines = two_heads().split("\n")
    at = data.draw(st.sampled_from([at for at, line in enumerate(lines) if "=" in line]))
    value = data.draw(st.sampled_from(["", "0", "-1", "1e99", "nan", "2147483647", ",", "3,"]))
    lines[at] = f"{lines[at].partition('=')[0]}={value}"
    (tmp_path / "net.cfg").write_text("\n".join(lines))
    try:
        with warnings.catch_warnings(action="ignore"):
            graph = darknet.read(Request(tmp_path / "net.cfg", purpose="fine-tune")).graph
    except rewarm.RewarmError as error:
        assert "net.cfg" in str(error)
    else:
        assert np.all([min(shape) > 0 for shape in graph.shapes().values()])


def test_published_cfgs_load_without_a_warning(corpus):
    for path in sorted((corpus / "darknet" / "zoo").glob("*.cfg")):
        with warnings.catch_warnings(action="error"):
            assert darknet.read(Request(path, purpose="fine-tune")).recipe.stages[0].trained
