"""Draw an acyclic graph as an SVG file, from top to bottom."""

import collections
import itertools
import statistics
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from rewarm.files.atomic import write_bytes
from rewarm.files.text import printable

_LETTER, _HEIGHT, _ROW, _GAP = 7.3, 40, 68, 14  # pixels


@dataclass(frozen=True)
class Box:
    """Boxes of one `kind` share a colour. `sources` are the indices of earlier boxes."""

    title: str
    caption: str
    kind: str
    sources: tuple[int, ...] = ()
    tooltip: str = ""

    @property
    def width(self) -> float:
        return _LETTER * max(len(self.title), len(self.caption)) + 2 * _GAP


Spot = tuple[int, int]  # a box and a row: its own, or a later one that its edges pass through


def write(boxes: Sequence[Box], path: Path) -> None:
    rows = _rows(boxes)
    centres = _centres(boxes, rows)
    left = min((centres[at, row] - boxes[at].width / 2 for at, row in centres), default=0) - _GAP
    width = max((centres[at, row] + boxes[at].width / 2 for at, row in centres), default=0) + _GAP - left
    size = {"width": f"{width:.0f}", "height": str((max(rows, default=0) + 1) * _ROW)}
    style = {"font-family": "monospace", "font-size": "12", "text-anchor": "middle"}
    svg = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", **size, **style})
    SubElement(svg, "rect", size, fill="white")
    centres = {spot: round(x - left) for spot, x in centres.items()}
    for at, box in enumerate(boxes):
        for source in box.sources:
            spots = [*((source, row) for row in range(rows[source], rows[at])), (at, rows[at])]
            SubElement(svg, "path", d=_edge([(centres[each], each[1]) for each in spots]), fill="none", stroke="#777")
    for at, box in enumerate(boxes):
        _draw(SubElement(svg, "g", transform=f"translate({centres[at, rows[at]]} {_top(rows[at])})"), box)
    write_bytes(path, tostring(svg, "utf-8"))


def _rows(boxes: Sequence[Box]) -> list[int]:
    """Each box lies below all its sources. One without sources lies just above its first reader."""
    rows: list[int] = []
    for box in boxes:
        rows.append(max((rows[source] + 1 for source in box.sources), default=0))
    for at in (at for at, box in enumerate(boxes) if not box.sources):
        rows[at] = min((row - 1 for row, box in zip(rows, boxes, strict=True) if at in box.sources), default=0)
    return rows


def _centres(boxes: Sequence[Box], rows: Sequence[int]) -> dict[Spot, float]:
    """Put each spot under those that feed it, and then spread each row so that nothing overlaps."""
    above: dict[int, dict[int, Sequence[int]]] = collections.defaultdict(dict)
    for at, box in enumerate(boxes):
        above[rows[at]][at] = box.sources
        for source in box.sources:
            for row in range(rows[source] + 1, rows[at]):
                above[row][source] = (source,)
    centres: dict[Spot, float] = {}
    for row, spots in sorted(above.items()):
        wish = {at: statistics.fmean([centres[each, row - 1] for each in fed] or [0]) for at, fed in spots.items()}
        order = sorted(wish, key=wish.__getitem__)
        widths = [(boxes[at].width if rows[at] == row else 0) + _GAP for at in order]
        packed = [end - width / 2 for end, width in zip(itertools.accumulate(widths), widths, strict=True)]
        shifts = _nearest_rising([wish[at] - x for at, x in zip(order, packed, strict=True)])
        centres |= {(at, row): x + shift for at, x, shift in zip(order, packed, shifts, strict=True)}
    return centres


def _nearest_rising(numbers: Sequence[float]) -> list[float]:
    runs: list[list[float]] = []
    for number in numbers:
        runs.append([number])
        while len(runs) > 1 and statistics.fmean(runs[-2]) > statistics.fmean(runs[-1]):
            runs[-2:] = [runs[-2] + runs[-1]]
    return [statistics.fmean(run) for run in runs for _ in run]


def _top(row: int) -> int:
    return row * _ROW + _GAP


def _edge(points: Sequence[tuple[float, int]]) -> str:
    parts = [f"M{points[0][0]} {_top(points[0][1])}"]
    for (x, row), (next_x, _) in itertools.pairwise(points):
        bend = _top(row + 1) - _GAP
        parts.append(f"v{_HEIGHT}C{x} {bend} {next_x} {bend} {next_x} {_top(row + 1)}")
    return "".join(parts)


def _draw(group: Element, box: Box) -> None:
    SubElement(group, "title").text = printable(box.tooltip or box.title)
    colour = f"hsl({zlib.crc32(printable(box.kind).encode()) % 360},60%,90%)" if box.kind else "white"
    shape = {"x": f"{-box.width / 2:.0f}", "width": f"{box.width:.0f}", "height": str(_HEIGHT), "rx": "6"}
    SubElement(group, "rect", shape, fill=colour, stroke="#555")
    SubElement(group, "text", {"y": "17", "font-weight": "bold"}).text = printable(box.title)
    SubElement(group, "text", y="32").text = printable(box.caption)
