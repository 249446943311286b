"""The report: one HTML file that needs no network and runs no script."""

import base64
import contextlib
import datetime
import io
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from PIL import Image

from rewarm.errors import FormatError
from rewarm.files.atomic import write_bytes
from rewarm.files.text import printable
from rewarm.report import notebook
from rewarm.report.curves import COLOURS, MAX_METRICS, Chart, Line, png_of, svg_of
from rewarm.report.history import History, Series, read_history
from rewarm.report.mistakes import Mistakes, Sample
from rewarm.report.units import size_text, time_text, value_text

NAME = "report.html"
_MAX_MARKS = 12
_MAIN_CHARTS = 4
_RECENT_STEPS = 50
_HEADLINE_METRICS = 4
_COUNTS = ("TP/", "FP/", "FN/", "best_")  # a detector's, which its own section shows
_LOSSLESS_PIXELS = 2**17
_ACTIVITIES = {"compute": "#0b6fb8", "data": "#d9621c", "copy": "#12876a", "test": "#a3489c", "snapshot": "#b08900"}


@dataclass(frozen=True)
class ReportedRun:
    """A run in a report. `remark` says where its samples come from, or why there are none."""

    history: History
    samples: Sequence[Sample] = ()
    remark: str = ""
    mistakes: Mistakes | None = None
    augmented: Sequence[np.ndarray] = ()


def write_report(path: Path, entries: Sequence[ReportedRun]) -> None:
    histories = [each.history for each in entries]
    titles = _titles([each.folder for each in histories])
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, finalize=_shown, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"size": size_text, "span": time_text, "date": _date, "inlined": _inlined, "drawn": _drawn}
    page = environment.from_string(resources.files("rewarm.report").joinpath("page.html").read_text("utf-8")).render(
        runs=list(zip(titles, itertools.cycle(COLOURS), entries, map(_headlines, histories))),
        charts=_charts(histories, titles),
        activities=_ACTIVITIES,
    )
    write_bytes(path, page.encode(), durable=False)


def notebook_view(losses: Sequence[float], metrics: Mapping[str, Any], snapshot: Path | None, placement: str) -> str:
    """Show the curves of a run's log, or where that is gone the `losses` of one call."""
    charts = [Chart("Loss", [Line("loss", range(1, len(losses) + 1), losses)], wide_ranges=True)]
    if snapshot:
        with contextlib.suppress(FormatError):
            charts = _main_charts(snapshot.parent) or charts
    rows = [(name, value_text(each)) for name, each in metrics.items()]
    return svg_of(charts, min(len(charts), 2)) + notebook.table(f"Trained on {placement}", ("metric", "value"), rows)


def write_chart(folder: Path, *paths: Path) -> None:
    """Draw the loss and the first scores of a run, as Darknet's chart.png has them."""
    if charts := _main_charts(folder):
        content = png_of(charts, min(len(charts), 2))
        for path in paths:
            write_bytes(path, content, durable=False)


def _main_charts(folder: Path) -> list[Chart]:
    return _charts([read_history(folder)], [folder.name])[:_MAIN_CHARTS]


def _drawn(chart: Chart) -> Markup:
    return Markup(svg_of([chart]))


def _shown(value: object) -> object:
    if isinstance(value, Markup):
        return value
    return f"{value:,}" if isinstance(value, int) else printable(str(value))


def _date(seconds: float) -> str:
    try:
        return f"{datetime.datetime.fromtimestamp(seconds, datetime.UTC):%Y-%m-%d %H:%M} UTC"
    except (ValueError, OverflowError, OSError):
        return "unknown"


def _inlined(pixels: np.ndarray) -> str:
    """Small images stay exact, since their finest detail may be the point."""
    content, kind = io.BytesIO(), "png" if pixels[..., 0].size <= _LOSSLESS_PIXELS else "jpeg"
    Image.fromarray(pixels).save(content, kind, quality=92, subsampling=0)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def _titles(folders: Sequence[Path]) -> list[str]:
    """Return the shortest ends of the paths that tell them apart."""
    parts = [each.resolve().parts for each in folders]
    length = next(n for n in itertools.count(1) if len({each[-n:] for each in parts}) == len(set(parts)))
    return [str(Path(*each[-length:])) for each in parts]


def _headlines(history: History) -> list[tuple[str, str]]:
    figures = [("steps", f"{history.step:,}"), ("time", time_text(sum(each.seconds for each in history.sessions)))]
    if recent := history.loss.values[-_RECENT_STEPS:]:
        figures.append((f"loss, last {len(recent)} steps", value_text(sum(recent) / len(recent))))
    tested = [(f"test {name}", value_text(each.values[-1])) for name, each in history.tests.items() if each.values]
    figures += tested[:_HEADLINE_METRICS]
    if history.step_time.values:
        steps = np.diff(history.step_time.steps, prepend=history.loss.steps[0] - 1).clip(1)
        median = np.quantile(history.step_time.values, 0.5, weights=steps, method="inverted_cdf")
        figures.append(("median step", time_text(float(median) / 1e3)))
    if history.memory.values:
        figures.append(("most memory", size_text(max(history.memory.values) * 2**20)))
    return figures


def _charts(histories: Sequence[History], titles: Sequence[str]) -> list[Chart]:
    def overlaid(series_of: Callable[[History], Series | None]) -> list[Line]:
        runs = zip(titles, map(series_of, histories), itertools.cycle(COLOURS))
        return [Line(title, each.steps, each.values, colour) for title, each, colour in runs if each and each.steps]

    alone = histories[0] if len(histories) == 1 else None
    marks = _marks(alone) if alone else ()
    metrics = list(dict.fromkeys(name for each in histories for name in each.tests if not name.startswith(_COUNTS)))[
        :MAX_METRICS
    ]
    times = overlaid(lambda each: each.step_time)
    if alone and times:
        times = [Line(name, each.steps, each.values, _ACTIVITIES[name]) for name, each in alone.activities.items()]

    def test_chart(name: str) -> Chart:
        return Chart(f"Test {name}", overlaid(lambda each: each.tests.get(name)), marks)

    charts = [
        Chart("Loss", overlaid(lambda each: each.loss), marks, wide_ranges=True),
        *map(test_chart, metrics[:2]),
        Chart("Learning rate", overlaid(lambda each: each.rate), marks, from_zero=True),
        Chart("Time per step (ms)", times, marks, wide_ranges=not alone, from_zero=True),
        Chart("Memory (MiB)", overlaid(lambda each: each.memory), marks, from_zero=True),
        *map(test_chart, metrics[2:]),
    ]
    return [chart for chart in charts if chart.lines]


def _marks(history: History) -> list[tuple[int, str]]:
    marks = {each.first: "resumed" for each in history.sessions[1:] if each.first is not None and each.resumed}
    marks |= {each.first: each.name for each in history.stages.values() if each.first}
    return [(step, word if len(marks) <= _MAX_MARKS else "") for step, word in sorted(marks.items())]
