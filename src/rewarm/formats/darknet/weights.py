"""The .weights file: a header, then floats with neither names nor shapes."""

import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rewarm.errors import FormatError, ModelError, warn
from rewarm.files.compression import read_bytes
from rewarm.files.content import Kind, mistaken, recognise
from rewarm.formats.darknet.heads import class_layers
from rewarm.formats.darknet.network import DarknetNetwork, StoredArray

Layout = Sequence[StoredArray]

_EPSILON = 1e-5  # real files have variances just below zero, which batch normalisation survives
_OLD_MARK = 1000  # a version past this marks a file whose connected weights are transposed
_PJREDDIE = (0, 2, 0)
# As AlexeyAB's fork stores them, and as pjreddie's does. Only the version in the header tells the two apart.
_GATE_ORDERS = {
    "gru": ("uz ur uh wz wr wh", "wz wr wh uz ur uh"),
    "lstm": ("wf wi wg wo uf ui ug uo", "wi wf wo wg ui uf uo ug"),
}


@dataclass(frozen=True)
class Header:
    version: tuple[int, int, int] = (0, 2, 5)
    seen: int = 0

    @classmethod
    def parse(cls, content: bytes, place: str) -> "Header":
        try:
            header = cls(struct.unpack_from("<3i", content))
            return replace(header, seen=struct.unpack_from(header.layout, content)[3])
        except struct.error:
            raise FormatError(f"{place} ends inside its header. Download or copy it again.") from None

    @property
    def transposes(self) -> bool:
        return max(self.version[:2]) > _OLD_MARK

    @property
    def layout(self) -> str:
        major, minor, _ = self.version
        return "<3iQ" if major * 10 + minor >= 2 and not self.transposes else "<3iI"

    def pack(self) -> bytes:
        return struct.pack(self.layout, *self.version, self.seen)

    def having_seen(self, seen: int) -> "Header":
        return Header(seen=seen) if seen >= 2**32 and self.layout.endswith("I") else replace(self, seen=seen)


@dataclass(frozen=True)
class Loaded:
    """`bare_norms` says that stand-alone [batchnorm] layers had no biases, as in pjreddie's fork."""

    header: Header
    arrays: dict[str, np.ndarray]
    bare_norms: bool = False
    unmatched: tuple[str, ...] = ()


def layout_of(net: DarknetNetwork, header: Header, bare_norms: bool) -> list[StoredArray]:
    layout = []
    for layer in net.stored:
        if layer.section.kind in ("connected", "rnn", *_GATE_ORDERS) and header.transposes:
            layer = replace(layer, flipped=frozenset(key for key in layer.shapes if key.endswith("/weights")))
        if layer.section.kind == "batchnorm" and bare_norms:
            layer = _without(layer, "biases")
        layout.append(layer)
    return sorted(layout, key=lambda layer: (layer.index, _gate_place(layer, header)))


def _gate_place(layer: StoredArray, header: Header) -> int:
    if layer.section.kind not in _GATE_ORDERS:
        return 0
    order = _GATE_ORDERS[layer.section.kind][header.version == _PJREDDIE]
    return order.split().index(next(iter(layer.shapes)).split("/")[1])


def _without(layer: StoredArray, *roles: str) -> StoredArray:
    return replace(layer, shapes={key: shape for key, shape in layer.shapes.items() if not key.endswith(roles)})


def load(path: Path, net: DarknetNetwork, lenient: bool) -> Loaded:
    """Read all that the net needs. If `lenient`, a cut backbone and heads of another width do too."""
    header, floats = _open(path)
    forks = (False, True) if any(layer.section.kind == "batchnorm" for layer in net.stored) else (False,)
    layouts = {bare: layout_of(net, header, bare) for bare in forks}
    for bare, layout in layouts.items():
        if _size(layout) == len(floats):
            return Loaded(header, _checked(_arrays(floats, layout), path, net), bare)
    for bare, layout in layouts.items() if lenient else ():
        found = _partly(floats, [_as_loaded(layer) for layer in layout if not layer.section.flag("dontload")], net)
        if found:
            return Loaded(header, _checked(found[0], path, net), bare, found[1])
    raise ModelError(_misfit(path, floats, layouts[False], net, lenient))


def _open(path: Path) -> tuple[Header, np.ndarray]:
    kind = recognise(path)
    if kind not in (Kind.DARKNET_WEIGHTS, Kind.BINARY):
        raise mistaken(path, kind, Kind.DARKNET_WEIGHTS.value)
    content = read_bytes(path)
    header = Header.parse(content, str(path))
    if not all(0 <= each <= 2 * _OLD_MARK for each in header.version):
        raise mistaken(path, Kind.BINARY, Kind.DARKNET_WEIGHTS.value)
    start = len(header.pack())
    if len(content) % 4:
        raise FormatError(f"{path} ends inside a number: it was cut short or padded. Download or copy it again.")
    return header, np.frombuffer(content, "<f4", offset=start)


def _as_loaded(layer: StoredArray) -> StoredArray:
    skips = layer.section.flag("dontloadscales") and layer.section.kind != "batchnorm"
    return _without(layer, "scales", "mean", "variance") if skips else layer


def _size(layout: Layout) -> int:
    return sum(layer.size for layer in layout)


def _arrays(floats: np.ndarray, layout: Layout) -> dict[str, np.ndarray]:
    arrays, at = {}, 0
    for layer in layout:
        for key, shape in layer.shapes.items():
            values = floats[at : at + math.prod(shape)]
            arrays[key] = (values.reshape(-1, shape[0]).T if key in layer.flipped else values).reshape(shape)
            at += len(values)
        if layer.section.kind == "batchnorm":
            arrays.setdefault(f"layer{layer.index}/biases", np.zeros(layer.outputs, np.float32))
    return arrays


def _negative_variance(arrays: Mapping[str, np.ndarray]) -> str:
    """Floats read at the wrong place give themselves away here: about half of all weights are negative."""
    return next((key for key, each in arrays.items() if key.endswith("/variance") and (each < -_EPSILON).any()), "")


def _checked(arrays: dict[str, np.ndarray], path: Path, net: DarknetNetwork) -> dict[str, np.ndarray]:
    if key := _negative_variance(arrays):
        raise ModelError(
            f"{path} does not belong to {net.cfg.net.file}, though its size fits: {key} would be negative. "
            "Use the cfg that these weights were trained with."
        )
    # A sum shows any NaN or infinity, without a temporary array.
    with np.errstate(all="ignore"):
        broken = next((key for key, each in arrays.items() if not np.isfinite(each.sum())), "")
    if broken:
        warn(f"{path}: {broken} holds NaN or infinite values, so its training had diverged. Use an earlier file.")
    return arrays


def _readings(count: int, layout: Layout, net: DarknetNetwork) -> Iterator[list[StoredArray]]:
    """Yield each way in which `count` floats are the net's first layers, with heads of any one class count."""
    heads = class_layers(net.cfg)
    widths = {layer.outputs for layer in layout if layer.index in heads}
    # Heads of one width may have had any other. Those of several change by their anchors for each class.
    unit = math.gcd(*widths) or 1

    size = growth = 0
    for end, layer in enumerate(layout, 1):
        size += layer.size
        growth += layer.size // unit if layer.index in heads else 0
        change, rest = divmod(count - size, growth) if growth else (0, count - size)
        if rest == 0 and unit + change > 0:
            yield [
                _widened(each, each.outputs // unit * (unit + change)) if each.index in heads else each
                for each in layout[:end]
            ]


def _widened(layer: StoredArray, outputs: int) -> StoredArray:
    return replace(layer, shapes={key: (outputs, *shape[1:]) for key, shape in layer.shapes.items()})


def _partly(
    floats: np.ndarray, layout: Layout, net: DarknetNetwork
) -> tuple[dict[str, np.ndarray], tuple[str, ...]] | None:
    """Return the arrays that fit and what was left out, or None if the file has no believable reading."""
    readings = [each for each in _readings(len(floats), layout, net) if not _negative_variance(_arrays(floats, each))]
    # A file that ends with a head of another width would explain almost any surplus in a net of several
    # heads, so a whole net or unchanged heads are believed first.
    likely = [each for each in readings if len(each) == len(layout) or each == list(layout[: len(each)])]
    if not readings:
        return None
    reading = (likely or readings)[0]
    changed = [old for old, new in zip(reading, layout, strict=False) if old.shapes != new.shapes]
    unmatched = [f"layer{old.index} ({old.outputs} outputs in the file)" for old in changed]
    kept = [each for each in reading if each not in changed]
    if len(likely) != 1:
        first_head = min(class_layers(net.cfg), default=0)
        unmatched = [f"all from layer{first_head} on (where those layers lie in the file is not certain)"]
        kept = [each for each in reading if each.index < first_head]
    arrays = _arrays(floats, reading)
    names = {f"layer{each.index}" for each in kept}
    return {key: each for key, each in arrays.items() if key.partition("/")[0] in names}, tuple(unmatched)


def _misfit(path: Path, floats: np.ndarray, layout: Layout, net: DarknetNetwork, lenient: bool) -> str:
    count, needed = len(floats), _size(layout)
    start = f"{path} holds {count:,} numbers, but {net.cfg.net.file} needs {needed:,}"
    ends = np.cumsum([layer.size for layer in layout])
    if count in ends:
        last = layout[int(np.searchsorted(ends, count))].index
        remedy = "Give the whole net's weights, or start a new run from these with `rewarm train --weights`."
        return f"{start}: it is a backbone that ends after layer {last}. {remedy}"
    if not lenient and any(len(each) == len(layout) for each in _readings(count, layout, net)):
        return (
            f"{start}, which suggests another number of classes. Set classes and filters to those it was "
            "trained with, or start a new run from it with `rewarm train --weights`."
        )
    if count < needed:
        layer = layout[int(np.searchsorted(ends, count))]
        return (
            f"{start}: it ends inside layer {layer.index} (line {layer.section.line}). "
            "It was cut short or belongs to another cfg: download it again, or use its own cfg."
        )
    return (
        f"{start}. It was padded or belongs to another cfg: use its own cfg, "
        "or cut its backbone out with `rewarm darknet partial`."
    )


def pieces(arrays: Mapping[str, np.ndarray], layout: Layout) -> Iterator[memoryview]:
    for layer in layout:
        for key, shape in layer.shapes.items():
            values = np.asarray(arrays[key], "<f4").reshape(shape[0], -1)
            yield np.ascontiguousarray(values.T if key in layer.flipped else values).data
