"""Set a net's layers up one by one, as Caffe does: each makes its blobs, and gives its tops their shapes."""

import difflib
import functools
import gc
from collections.abc import Sequence

import numpy as np
from cachetools import LRUCache

from rewarm.compat.caffe.blob import Blob, Buffer
from rewarm.compat.caffe.data_layers import HOST_LAYERS, SourceLayer, Surroundings
from rewarm.compat.caffe.layer import Layer, python_layer
from rewarm.compat.caffe.runtime import Runtime
from rewarm.compat.caffe.segment import Segment
from rewarm.compat.caffe.wiring import Wired, mark_backward, with_splits
from rewarm.engines.workspace import CACHED_PROGRAMS
from rewarm.errors import ModelError, warn
from rewarm.formats.caffe.definition import Phase
from rewarm.formats.caffe.layer import Holder, NetContext, Shared, Slot, refusal
from rewarm.formats.caffe.layers.custom import custom_translator
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.net import require_known
from rewarm.formats.caffe.selection import DATA_SETTINGS, is_fork_source, is_loss, translator_of
from rewarm.formats.caffe.stored import StoredBlobs, distinct
from rewarm.model.fillers import Filler
from rewarm.model.graph import Parameter
from rewarm.model.record import Shape

_AUTOMATIC = "(automatic)"  # Caffe's name for the top of a loss that states none
_WORTH_COLLECTING = 2**24  # values


class Randomness:
    """Caffe has one generator for the process."""

    generator = np.random.default_rng()


def set_random_seed(seed: int) -> None:
    """Make fillers, shuffling and dropout repeatable. They do not draw the numbers that Caffe would."""
    Randomness.generator = np.random.default_rng(seed)


class Setting:
    """What the nets of one solver have in common."""

    uncollected = 0  # the values in all nets that were built since the last collection

    def __init__(self, name: str, stored: StoredBlobs, scale: float = 1.0) -> None:
        self.shared = Shared(stored)
        self.runtime = Runtime(name, scale)
        self.nets = 0
        # Blobs and their passes refer to each other, so a net that was dropped may still hold its memory.
        if Setting.uncollected > _WORTH_COLLECTING:
            Setting.uncollected = 0
            gc.collect()


class NetBuilder:
    """`unread` are the blobs that no layer reads, and `learned` the layers whose weights must come from a file."""

    def __init__(self, phase: Phase, setting: Setting) -> None:
        self.file, self.phase, self.forced = phase.file, phase.state.phase, phase.net.force_backward
        self.shared, self.runtime, self.title = setting.shared, setting.runtime, f"net{setting.nets}"
        setting.nets += 1
        self.random = Randomness.generator.spawn(1)[0]
        self.layers: list[Wired] = []
        self.blobs: dict[str, Blob] = {}
        self.unread: set[str] = set()
        self.holders: dict[str, Holder] = {}
        self.learned: list[str] = []
        self._segments: LRUCache[tuple[int, int], Segment] = LRUCache(CACHED_PROGRAMS + 2 * len(phase.layers))
        self._specs = phase.layers
        # Some forks changed a layer without renaming it, and only their data layers give them away.
        self._sources = [each for each in self._specs if each.type != "Python" and is_fork_source(each)]
        require_known([each for each in phase.layers if each.type != "Python"], self.file)
        for spec in with_splits(phase.layers):
            self._add(spec)
        self._share_splits()
        mark_backward(self.layers, self.forced)
        Setting.uncollected += sum(blob.count for blob in (*self.blobs.values(), *self.runtime.blobs.values()))

    def noise(self) -> int:
        return int(self.random.integers(2**31))

    def segment(self, layers: Sequence[Wired]) -> Segment:
        """A translation depends on how many axes its inputs have."""
        key = (layers[0].index, layers[-1].index)
        found = self._segments.get(key)
        if found is None or any(
            len(found.graph.inputs[name]) != len(blob.shape) for name, blob in found.inputs.items()
        ):
            found = self._segments[key] = self._translated(layers)
            for text in dict.fromkeys(self.shared.warnings):
                warn(text)
            self.shared.warnings.clear()
        return found

    def _translated(self, layers: Sequence[Wired]) -> Segment:
        return Segment(layers, NetContext(self.title, self.file, self.phase, self.shared, layers=self._sources))

    def _add(self, spec: Message) -> None:
        bottoms = [self._bottom(spec, name) for name in spec.bottom]
        tops = [self.blobs.setdefault(name, Blob(name=name)) for name in spec.top]
        self.unread = self.unread.difference(spec.bottom).union(spec.top)
        if is_loss(spec) and not tops:
            name = distinct(_AUTOMATIC, self.blobs)
            tops.append(self.blobs.setdefault(name, Blob(name=name)))
        host = self._host_layer(spec)
        label = distinct(spec.name, self.holders)
        wired = Wired(len(self.layers), spec, label, host or Layer(), bottoms, tops, host is not None)
        self.layers.append(wired)
        if host:
            self._set_up(wired)
        else:
            self._translate(wired)
        self._weigh_losses(wired)
        for blob, array in zip(wired.layer.blobs, spec.blobs, strict=False):
            blob._data.assign(np.reshape(array, blob.shape))

    def _bottom(self, spec: Message, name: str) -> Blob:
        if name not in self.blobs:
            near = difflib.get_close_matches(name, self.blobs, n=1)
            remedy = f"Did you mean {near[0]!r}?" if near else "Check the name and the include rules."
            raise refusal(spec, f"reads {name!r}, which no layer before it makes in the {self.phase} phase. {remedy}")
        return self.blobs[name]

    def _host_layer(self, spec: Message) -> Layer | None:
        if spec.type != "Python":
            kind = HOST_LAYERS.get(
                spec.type, SourceLayer if spec.type in DATA_SETTINGS or is_fork_source(spec) else None
            )
            return kind(spec, Surroundings(self.file, self.phase, self._specs, self.random)) if kind else None
        if custom_translator(spec):
            return None
        try:
            return python_layer(spec, self.phase)
        except (ModelError, ImportError, SyntaxError) as error:
            if not translator_of(spec):
                raise
            warn(f"rewarm's own {spec.python_param.layer} stands in for one that cannot be imported: {error}")
            return None

    def _set_up(self, wired: Wired) -> None:
        wired.layer.setup(wired.bottoms, wired.tops)
        wired.layer.reshape(wired.bottoms, wired.tops)
        slots, parameters = [], {}
        for index, blob in enumerate(wired.layer.blobs):
            stated = (wired.spec.param[index:] or [Message("Multipliers")])[0]
            slot = Slot(f"{wired.label}/{index}", blob.shape)
            slots.append(self.shared.named.setdefault(stated.name, slot) if stated.name else slot)
            key = blob._name = slots[-1].key
            parameters[key] = Parameter(blob.shape, rate=stated.lr_mult, decay=stated.decay_mult)
            owner = self.runtime.blobs.setdefault(key, blob)
            blob._data, blob._diff = owner._data, owner._diff
        self._register(wired, Holder(wired.spec.name, wired.spec.type, slots), parameters)

    def _translate(self, wired: Wired) -> None:
        segment = self._translated([wired])
        segment.reshape()
        wired.layer.type, wired.host_ops = wired.spec.type, segment.host_ops
        parameters = dict(segment.graph.parameters)
        holder = segment.holders.get(wired.label, Holder(wired.spec.name, wired.spec.type))
        shapes = {key: each.shape for key, each in parameters.items()} | dict(holder.slots)
        for key, each in parameters.items():
            if key not in self.runtime.blobs:
                self.runtime.blobs[key] = blob = Blob(shapes[key], key)
                blob._data.defer(functools.partial(_fill, each.filler, each.shape, self.noise()))
        for slot in holder.slots:
            wired.layer.blobs.append(self.runtime.blobs[slot.key] if slot.key else _unused(slot.shape))
        if any(not each.preset and each.role != "carried" for each in parameters.values()):
            self.learned.append(wired.label)
        self._register(wired, holder, parameters)

    def _register(self, wired: Wired, holder: Holder, parameters: dict[str, Parameter]) -> None:
        for key, each in parameters.items():
            self.runtime.parameters.setdefault(key, each)
        held = {key: self.runtime.parameters[key] for key in parameters}
        wired.keys = tuple(key for key, each in held.items() if each.role == "learned" and (each.rate or self.forced))
        if holder.slots:
            self.holders[wired.label] = holder

    def _weigh_losses(self, wired: Wired) -> None:
        spec = wired.spec
        if spec.loss_weight and len(spec.loss_weight) not in (len(wired.tops), is_loss(spec)):
            raise refusal(spec, "needs one loss_weight for each top, or none.")
        for blob, weight in zip(wired.tops, spec.loss_weight or [1.0] * is_loss(spec), strict=False):
            if weight:
                blob._loss_weight = float(np.float32(weight))
                blob._diff.assign(np.full(blob.shape, weight, np.float32))

    def _share_splits(self) -> None:
        """A Split's tops are its bottom under other names, unless a later layer overwrites any of them."""
        last_written = {blob: each for each in self.layers for blob in each.tops}
        for each in self.layers:
            if each.spec.type == "Split" and last_written[each.bottoms[0]].index < each.index:
                for top in each.tops:
                    top._data = each.bottoms[0]._data if last_written[top] is each else top._data


def _fill(filler: Filler, shape: Shape, seed: int, buffer: Buffer) -> None:
    buffer.assign(filler.fill(shape, np.random.default_rng(seed)))


def _unused(shape: Shape) -> Blob:
    blob = Blob(shape)
    blob.data[...] = 1
    return blob
