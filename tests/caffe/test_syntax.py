import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import rewarm
from rewarm.errors import FormatError, RewarmError, RewarmWarning
from rewarm.files.wire import WireError
from rewarm.formats.caffe.binary import decode, encode
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.schema import ENUMS, FORK_SETTINGS, fields_of
from rewarm.formats.caffe.text import parse, render
from tests.caffe.nets import BODY, inputs, layer, saved

SCALARS = {
    "int": st.integers(-(2**31), 2**31 - 1),
    "uint": st.integers(0, 2**32 - 1),
    "float": st.floats(width=32, allow_nan=False),
    "bool": st.booleans(),
    "text": st.text(max_size=6),
    "Blob": arrays.arrays(
        np.float32, arrays.array_shapes(min_dims=0, max_dims=3, max_side=3), elements=st.floats(-9, 9, width=32)
    ),
}


@st.composite
def messages(draw, kind):
    numbered = [
        field for field in fields_of(kind).values() if field.number and field.name not in FORK_SETTINGS.values()
    ]
    message = Message(kind)
    for field in draw(st.lists(st.sampled_from(numbered), max_size=4)):
        if field.type in ENUMS:
            value = st.sampled_from([name for name in ENUMS[field.type] if name])
        else:
            value = SCALARS[field.type] if field.type in SCALARS else messages(field.type)
        message.add(field.name, draw(value))
    return message


def plain(value):
    if isinstance(value, Message):
        return {name: plain(each) for name, each in value.values.items()}
    if isinstance(value, list):
        return [plain(each) for each in value]
    if isinstance(value, np.ndarray):
        return value.shape, value.tolist()
    return np.float32(value) if isinstance(value, float) else value


@given(st.sampled_from(["Layer", "V1Layer", "Solver", "SolverState"]).flatmap(messages))
def test_messages_survive_text_and_binary(message):
    assert plain(parse(render(message), message.kind, "text")) == plain(message)
    assert plain(decode(b"".join(encode(message)), message.kind, "binary")) == plain(message)


@given(st.integers(0, 300), st.integers(0, 255))
def test_damaged_bytes_are_read_or_refused(place, byte):
    net = parse(inputs(data=(1, 1, 8, 8)) + BODY + "layer { blobs { data: [1, 2] } }", "Net", "net")
    content = bytearray(b"".join(encode(net)))
    content[place % len(content)] = byte
    with contextlib.suppress(WireError, RewarmError):
        assert decode(bytes(content), "Net", "net").kind == "Net"


def test_every_spelling_of_the_text_format():
    text = """name: 'a' "b\\101"  # a comment with { and "
    layer < type: "Power", power_param: { scale: 2.f; shift: -.5 power: 1e1 } top: ["x#1", 'y'] >
    layer { pooling_param { pool: 1 kernel_size: 0x10 stride: 010 global_pooling: True } }"""
    net = parse(text, "Net", "net")
    assert net.name == "abA"
    assert net.layer[0].top == ["x#1", "y"]
    assert net.layer[0].power_param.values == {"scale": 2, "shift": -0.5, "power": 10}
    assert net.layer[1].pooling_param.values == {"pool": "AVE", "kernel_size": 16, "stride": 8, "global_pooling": True}


def test_a_windows_path_keeps_its_backslashes():
    assert parse(r'net: "C:\models\net.prototxt"', "Solver", "solver").net == r"C:\models\net.prototxt"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('name: "a"\nlayer {\n name: "b"\n', r"net:4: expected a field name or the \} for line 2"),
        ('\n\nname: "a', "net:3: .*never closed"),
        ("layer { convolution_param {\nnum_output: -3 } }", "net:2: num_output takes a whole number from 0 up"),
        ("layer { pooling_param { pool: MEAN } }", "one of MAX, AVE, STOCHASTIC"),
        ("layer: 3", "a message in braces"),
        ("a {" * 200, "depth of nesting"),
        ("layer {}" * 20_001, "number of layers"),
        ("layer { blobs { shape { dim: [100000, 100000] } } }", "past the limit"),
    ],
    ids=range(8),
)
def test_errors_give_the_line_and_the_cause(text, message):
    with pytest.raises(FormatError, match=message):
        parse(text, "Net", "net")


def test_a_field_given_twice_is_warned_about_with_both_lines():
    with pytest.warns(RewarmWarning, match="solver:2: base_lr is also set on line 1"):
        assert parse("base_lr: 1\nbase_lr: 2", "Solver", "solver").base_lr == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_line_ends_and_encodings_change_nothing(encoding):
    text = inputs(data=(1, 1, 8, 8)) + BODY
    messy = ("# café\n\n" + text.replace(" ", "\t ")).rstrip().replace("\n", " \r\n").encode(encoding)
    assert rewarm.load(saved("messy", messy))._data.graph == rewarm.load(saved("clean", text))._data.graph


def test_unknown_layers_are_all_listed_at_once():
    text = inputs(data=(1, 2)) + layer("Warp") + layer("Warp") + layer("Relu", name="typo")
    text += layer("Python", settings='python_param { module: "rpn" layer: "Proposals" }')
    with pytest.raises(RewarmError) as refusal:
        rewarm.load(saved("net.prototxt", text))
    for part in ("Warp: 'out' at net.prototxt:2, and 1 more", "did you mean ReLU?", "rpn.Proposals", "never run"):
        assert part in str(refusal.value)


def test_a_layer_of_another_phase_need_not_be_known():
    text = inputs(data=(1, 2)) + layer("ReLU") + layer("MultiBoxLoss", "out", "loss", "include { phase: TRAIN }")
    assert rewarm.load(saved("net.prototxt", text))._data.graph.outputs == ("out",)


def test_an_unknown_field_is_a_warning_and_is_written_back():
    text = inputs(data=(1, 2)) + layer("ReLU", settings='relu_param { bits: 8 } quantise { mode: "fast" }')
    with pytest.warns(RewarmWarning, match=r"(?s)net.prototxt:2: quantise.*relu_param.bits"):
        rewarm.load(saved("net.prototxt", text), settings={"input_shape": "3,2"}).save("copy.prototxt")
    with pytest.warns(RewarmWarning, match="relu_param.bits"):
        assert rewarm.load("copy.prototxt")._data.graph.inputs == {"data": (3, 2)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (layer("ReLU", "date"), "net.prototxt:2: .*reads 'date'.*Did you mean 'data'"),
        (layer("ReLU", "data data"), r"has 2 bottom\(s\). Give it 1"),
        (layer("Convolution", settings="convolution_param { num_output: 2 kernel_size: 9 }"), "too small"),
        (layer("InnerProduct", settings="inner_product_param { num_output: 2000000000 }"), "past the limit"),
        ('layers { type: RELU bottom: "data" top: "out" }', "mixes old"),
    ],
    ids=range(5),
)
def test_a_faulty_layer_is_named(text, message):
    with pytest.raises(RewarmError, match=message):
        rewarm.load(saved("net.prototxt", inputs(data=(1, 2, 4, 4)) + text))


def test_nets_of_all_three_ages_give_one_graph():
    start = 'input: "data" input_dim: [1, 2, 4, 4]\n'
    v0 = """layers { layer { name: "pad" type: "padding" pad: 1 } bottom: "data" top: "padded" }
    layers { layer { name: "out" type: "conv" num_output: 3 kernelsize: 3 blobs_lr: [1, 2] }
             bottom: "padded" top: "out" }"""
    window = "convolution_param { num_output: 3 kernel_size: 3 pad: 1 }"
    v1 = f'layers {{ name: "out" type: CONVOLUTION bottom: "data" top: "out" blobs_lr: [1, 2] {window} }}'
    v2 = layer("Convolution", settings=f"param {{}} param {{ lr_mult: 2 }} {window}")
    graphs = [rewarm.load(saved("net.prototxt", start + text))._data.graph for text in (v0, v1, v2)]
    assert graphs[0] == graphs[1] == graphs[2]
    assert graphs[0].parameters["out/bias"].rate == 2


def test_stages_and_levels_choose_layers():
    text = inputs(data=(1, 2)) + layer("ReLU", tops="always")
    text += layer("ReLU", tops="staged", settings='include { stage: "a" not_stage: "b" }')
    text += layer("ReLU", tops="low", settings="exclude { min_level: 2 }")

    def outputs(**settings):
        return rewarm.load(saved("net.prototxt", text), settings=settings)._data.graph.outputs

    assert outputs() == outputs(stage="a,b") == ("always", "low")
    assert outputs(stage="a", level=2) == ("always", "staged")
