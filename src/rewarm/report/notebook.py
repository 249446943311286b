"""Pieces of HTML for a notebook."""

import base64
import html
from collections.abc import Iterable, Sequence

from rewarm.files.text import printable
from rewarm.model.description import Description, shape_text


def table(caption: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A long table scrolls."""

    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{_escaped(each)}</{tag}>" for each in cells) + "</tr>"

    body = "".join(line("td", each) for each in rows)
    return (
        f'<p><b>{_escaped(caption)}</b></p><div style="max-height: 24em; overflow: auto">'
        f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table></div>"
    )


def description(model: Description) -> str:
    inputs = ", ".join(f"{name} {shape_text(shape)}" for name, shape in model.inputs.items())
    caption = f"{model.name} ({model.family}): {inputs}; {model.parameters:,} parameters, {model.flops:,} FLOPs"
    rows = (
        (each.name, each.kind, ", ".join(map(shape_text, each.shapes)), f"{each.parameters:,}", f"{each.flops:,}")
        for each in model.layers
    )
    return table(caption, ("layer", "kind", "output", "parameters", "FLOPs"), rows)


def png(content: bytes) -> str:
    return f'<img src="data:image/png;base64,{base64.b64encode(content).decode()}" style="max-width: 100%">'


def _escaped(text: str) -> str:
    return html.escape(printable(text))
