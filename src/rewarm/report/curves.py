"""Line charts as SVG."""

import contextlib
import io
import itertools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator, NullFormatter

from rewarm.files.atomic import write_bytes
from rewarm.files.text import printable

COLOURS = ("#0b6fb8", "#d9621c", "#12876a", "#a3489c", "#b08900", "#c23b4b", "#4aa3c7", "#6b7280")
MAX_METRICS = 12
_POINTS = 150
_FEW_POINTS = 40
_CHART_INCHES = (5.0, 2.7)
_DOTS_AN_INCH = 160
_LABEL_LETTERS = 48
_LARGEST = 1e150  # the library's own arithmetic overflows on the values of a diverging run
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#eceef1",
    "xtick.color": "#4b5563",
    "ytick.color": "#4b5563",
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Line:
    label: str
    steps: Sequence[float]
    values: Sequence[float]
    colour: str = COLOURS[0]


@dataclass(frozen=True)
class Chart:
    """`marks` are steps to draw a dashed line at, each with a word. `wide_ranges` may get a logarithmic axis.

    With `fraction`, that quantity takes the place of the step, and both axes run from 0 to 1.
    """

    title: str
    lines: Sequence[Line]
    marks: Sequence[tuple[float, str]] = ()
    wide_ranges: bool = False
    from_zero: bool = False
    fraction: str = ""


def svg_of(charts: Sequence[Chart], columns: int = 1) -> str:
    text = _rendered(
        charts, columns, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    ).decode()
    return text[text.index("<svg") :]


def png_of(charts: Sequence[Chart], columns: int = 1) -> bytes:
    return _rendered(charts, columns, format="png", dpi=_DOTS_AN_INCH)


def _rendered(charts: Sequence[Chart], columns: int, **saving: Any) -> bytes:
    rows, content = math.ceil(len(charts) / columns), io.BytesIO()
    with _styled("".join(each.title for each in charts)):
        figure = Figure((_CHART_INCHES[0] * columns, _CHART_INCHES[1] * rows), layout="constrained")
        for place, chart in enumerate(charts, 1):
            _draw(figure.add_subplot(rows, columns, place), chart)
        figure.savefig(content, **saving)
    return content.getvalue()


def write_scores(path: Path, rows: Sequence[tuple[int, Mapping[str, float]]]) -> None:
    """Draw each metric over the steps at which it was taken."""
    charts = []
    for name in list(dict.fromkeys(name for _, metrics in rows for name in metrics))[:MAX_METRICS]:
        steps, values = zip(*sorted((step, each[name]) for step, each in rows if name in each), strict=True)
        charts.append(Chart(name, [Line(name, steps, values)]))
    charts = charts or [Chart("No scores", [])]
    write_bytes(path, svg_of(charts, min(len(charts), 2)).encode(), durable=False)


@contextlib.contextmanager
def _styled(salt: str) -> Iterator[None]:
    """The salt keeps the ids of one page's charts apart. The viewer's fonts draw the text, so ours may lack letters."""
    with matplotlib.rc_context(), warnings.catch_warnings(action="ignore", category=UserWarning):
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE | {"svg.hashsalt": _plain(salt)})
        yield


def _plain(text: str) -> str:
    text = printable(" ".join(text.split())).replace("\ufffe", "").replace("\uffff", "")
    return text if len(text) <= _LABEL_LETTERS else f"{text[: _LABEL_LETTERS - 3]}..."


def _draw(axes: Any, chart: Chart) -> None:
    axes.set_title(_plain(chart.title))
    axes.set_xlabel(chart.fraction or "step", loc="right", color="#4b5563", labelpad=0)
    if chart.fraction:
        axes.set(xlim=(0, 1), ylim=(0, 1.1))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=(1, 2, 5, 10)))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    drawn = [_draw_line(axes, line) for line in chart.lines]
    if len(drawn) > 1:
        axes.legend(drawn, [_plain(line.label) for line in chart.lines], fontsize=8)
    for (step, word), height in zip(chart.marks, itertools.cycle((0.98, 0.9, 0.82))):
        axes.axvline(step, color="#9ca3af", linestyle="--", linewidth=0.8)
        place, shift = ("data", "axes fraction"), "offset points"
        axes.annotate(_plain(word), (step, height), (3, 0), place, shift, va="top", size=7, color="#6b7280")
    lowest, highest = axes.dataLim.intervaly
    if chart.wide_ranges and 0 < 100 * lowest < highest:
        axes.set_yscale("log")
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    elif chart.from_zero and highest > 0:
        axes.set_ylim(0, 1.15 * highest)


def _draw_line(axes: Any, line: Line) -> Any:
    """A long series is drawn as the means of short stretches, in a band from their least to their most."""
    steps, values = np.asarray(line.steps, float), np.asarray(line.values, float)
    usable = np.abs(values) < _LARGEST
    steps, values = steps[usable], values[usable]
    if len(steps) > _POINTS:
        starts = np.arange(0, len(steps), math.ceil(len(steps) / _POINTS))
        counts = np.diff(starts, append=len(steps))
        band = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
        steps, values = (np.add.reduceat(each, starts) / counts for each in (steps, values))
        axes.fill_between(steps, *band, color=line.colour, alpha=0.2, linewidth=0)
    marker = "o" if len(steps) <= _FEW_POINTS else ""
    return axes.plot(steps, values, color=line.colour, linewidth=1.3, marker=marker, markersize=3)[0]
