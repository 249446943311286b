"""`caffe.draw`: a net as a Graphviz graph."""

import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rewarm.compat.caffe import caffe_pb2
from rewarm.errors import RewarmError
from rewarm.files.atomic import write_bytes
from rewarm.files.paths import PathLike
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.text import parse
from rewarm.formats.caffe.upgrade import upgraded

_COLOURS = {"Convolution": "#f2a391", "Deconvolution": "#f2a391", "Pooling": "#f5cd84", "InnerProduct": "#c9a8e6"}
_OTHER_COLOUR, _IN_PLACE_COLOUR, _BLOB_COLOUR = "#a3c4ed", "#b4dfb0", "#ececec"


def _quoted(*lines: str) -> str:
    return '"' + "\\n".join(line.replace("\\", "\\\\").replace('"', '\\"') for line in lines) + '"'


def _description(layer: Message, multipliers: bool) -> Iterator[str]:
    yield layer.name
    yield f"({layer.pooling_param.pool} Pooling)" if layer.type == "Pooling" else f"({layer.type})"
    for settings in (layer.stated("convolution_param"), layer.stated("pooling_param")):
        for name, value in settings.items() if settings else ():
            if name.startswith(("kernel", "stride", "pad", "dilation", "group")):
                yield f"{name.replace('_', ' ')}: {value}"
    if multipliers and layer.param:
        yield "lr mult: " + ", ".join(f"{each.lr_mult:g}" for each in layer.param)


def _takes_part(layer: Message, phase: int | None) -> bool:
    if phase is None:
        return True
    name = caffe_pb2.Phase.Name(phase)
    included = not layer.include or any(rule.stated("phase") in (None, name) for rule in layer.include)
    return included and not any(rule.stated("phase") == name for rule in layer.exclude)


def as_dot(net: Message, rankdir: str, label_edges: bool = True, phase: int | None = None, lrm: bool = False) -> str:
    """Return the graph in the DOT language, with a box for each layer and an octagon for each blob."""
    lines = [f"digraph {_quoted(net.name or 'Net')} {{", f"rankdir={_quoted(rankdir)}", "node [style=filled]"]
    layers = [layer for layer in net.layer if _takes_part(layer, phase)]
    for blob in dict.fromkeys(name for layer in layers for name in (*layer.bottom, *layer.top)):
        lines.append(f'{_quoted(f"blob {blob}")} [label={_quoted(blob)}, shape=octagon, fillcolor="{_BLOB_COLOUR}"]')
    for at, layer in enumerate(layers):
        colour = _IN_PLACE_COLOUR if layer.top == layer.bottom else _COLOURS.get(layer.type, _OTHER_COLOUR)
        lines.append(f'layer{at} [label={_quoted(*_description(layer, lrm))}, shape=box, fillcolor="{colour}"]')
        outputs = layer.convolution_param.num_output or layer.inner_product_param.num_output
        label = f" [label={outputs}]" if label_edges and outputs else ""
        lines += [f"{_quoted(f'blob {name}')} -> layer{at}" for name in layer.bottom]
        lines += [f"layer{at} -> {_quoted(f'blob {name}')}{label}" for name in layer.top]
    return "\n".join([*lines, "}\n"])


def rendered(dot: str, kind: str) -> bytes:
    if kind in ("dot", "gv", "raw"):
        return dot.encode()
    if not (program := shutil.which("dot")):
        raise RewarmError(f"Drawing a .{kind} file needs Graphviz's `dot` program. Install that, or write a .dot file.")
    done = subprocess.run([program, f"-T{kind}"], input=dot.encode(), capture_output=True, check=False)
    if done.returncode:
        raise RewarmError(f"Graphviz cannot draw a .{kind} file: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def _message(caffe_net: Any) -> Message:
    return caffe_net if isinstance(caffe_net, Message) else upgraded(parse(str(caffe_net), "Net", "the net"))


def get_pydot_graph(
    caffe_net: Any, rankdir: str, label_edges: bool = True, phase: int | None = None, display_lrm: bool = False
) -> Any:
    """This one needs pydot."""
    import pydot

    return pydot.graph_from_dot_data(as_dot(_message(caffe_net), rankdir, label_edges, phase, display_lrm))[0]


def draw_net(
    caffe_net: Any, rankdir: str, ext: str = "png", phase: int | None = None, display_lrm: bool = False
) -> bytes:
    """Return the image of a NetParameter, in the format `ext`."""
    return rendered(as_dot(_message(caffe_net), rankdir, True, phase, display_lrm), ext)


def draw_net_to_file(
    caffe_net: Any, filename: PathLike, rankdir: str = "LR", phase: int | None = None, display_lrm: bool = False
) -> None:
    path = Path(filename)
    write_bytes(path, draw_net(caffe_net, rankdir, path.suffix[1:].lower(), phase, display_lrm))
