"""Make the edits that a cfg needs for a data set: its heads, its schedule, and what the caller overrides."""

import math
from dataclasses import dataclass, field

from rewarm.errors import TrainingError
from rewarm.formats.darknet import heads
from rewarm.formats.darknet.cfg import SETTING, Cfg, Section
from rewarm.formats.darknet.network import DATA, batch_and_parts
from rewarm.formats.darknet.training_data import DetectorData, TrainingData
from rewarm.formats.request import Request
from rewarm.model.weights import listed

_PUBLISHED_BATCH = 64  # what the published rates are for
_SMALLEST_BATCH = 8
_IMAGES_FOR_A_SAMPLE = 125  # so a batch grows from 8 at 1,000 images to 64 at 8,000
_USUAL_BOXES = 10
_EPOCHS, _FEWEST_STEPS, _FROM_SCRATCH = 50, 600, 4
_LONG_RUN = 2000
_COUNTED_IN_STEPS = ("burn_in", "steps", "step", "sgdr_cycle")


@dataclass
class Derivation:
    """Edits go into `cfg` at once, where they keep the file's line numbers. `notes` say what was derived."""

    cfg: Cfg
    edits: list[tuple[Section, str, str | None]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def set(self, section: Section, key: str, value: object) -> None:
        """None removes the key."""
        text = None if value is None else f"{value:.9g}" if isinstance(value, float) else str(value)
        if text != (section.text(key) if key in section else None):
            self.edits.append((section, key, text))
            line = section.options.pop(key, ("", SETTING))[1]
            section.options.update({} if text is None else {key: (text, line)})

    def patched(self, text: str) -> str:
        """Return the cfg's text with the edits, and all else as it was."""
        lines: list[str | None] = list(text.split("\n"))
        starts = [each.line for each in (self.cfg.net, *self.cfg.layers)] + [len(lines) + 1]
        for (start, key), value in {(section.line, key): value for section, key, value in self.edits}.items():
            rows = range(start, starts[starts.index(start) + 1] - 1)
            own = [at for at in rows if "".join((lines[at] or "").partition("=")[0].split()) == key]
            for at in own:
                lines[at] = None
            if value is not None and own:
                lines[own[0]] = f"{key}={value}"
            elif value is not None:
                lines[start - 1] = f"{lines[start - 1]}\n{key}={value}"
        return "\n".join(each for each in lines if each is not None)


def derive(cfg: Cfg, data: TrainingData | None, request: Request) -> Derivation:
    """A cfg that fits its data, and is not overridden, stays as it is."""
    derived, asked = Derivation(cfg), request.overrides
    derives = data is not None and cfg.net.flag("derive", True)
    resized = derives and data is not None and _resize_heads(derived, data)
    if isinstance(data, DetectorData) and derives and not data.has_test_split():
        _hold_back(derived, data, cfg.net.flag("hold_back", bool(resized or asked or not data.lists)))
    if asked.size:
        derived.set(cfg.net, "height", asked.size[0])
        derived.set(cfg.net, "width", asked.size[1])
    if resized and data:
        _fine_tuning_schedule(derived, data, request)
    else:
        _override_schedule(derived, data, request)
    if derived.edits:
        keys = ("width", "height", "batch", "subdivisions", "learning_rate", "burn_in", "max_batches", "steps")
        derived.notes.append(
            "The cfg now has " + " ".join(f"{key}={cfg.net.text(key)}" for key in keys if key in cfg.net) + "."
        )
    return derived


def _resize_heads(derived: Derivation, data: TrainingData) -> bool:
    layers = derived.cfg.layers
    outputs = heads.class_layers(derived.cfg)
    if not outputs or any(layers[at].kind not in ("convolutional", "connected") for at in outputs):
        return False
    key = {at: "filters" if layers[at].kind == "convolutional" else "output" for at in outputs}
    first, head = next(iter(outputs.items()))
    present = heads.outputs_of(head).classes if head.kind in heads.GRID_KINDS else layers[first].whole(key[first], 1)
    classes = data.classes(present)
    if classes == present:
        return False
    for at, head in outputs.items():
        if head.kind in heads.GRID_KINDS:
            derived.set(head, "classes", classes)
            derived.set(head, "counters_per_class", None)
        derived.set(layers[at], key[at], heads.outputs_of(head).channels if head.kind in heads.GRID_KINDS else classes)
    named = f" ({listed(data.names)})" if data.names else ""
    widths = ", ".join(f"{key[at]}={layers[at].text(key[at])} on line {layers[at].line}" for at in outputs)
    derived.notes.append(
        f"The data have {classes} classes{named} and the cfg {present}, so its heads are resized: {widths}."
    )
    return True


def _hold_back(derived: Derivation, data: DetectorData, wanted: bool) -> None:
    if wanted:
        data.hold_back()
    derived.notes.append(
        f"The data have no validation split, so a seeded tenth is held back: {len(data.held_back):,} of "
        f"{len(data.images):,} images. --set hold_back=0 trains on all."
        if data.held_back
        else "The data have no validation split, so nothing is scored."
        + " With --set hold_back=1 a tenth is held back." * (not wanted)
    )


def _fine_tuning_schedule(derived: Derivation, data: TrainingData, request: Request) -> None:
    net, asked, images = derived.cfg.net, request.overrides, max(data.image_count(), 1)
    suited = 2 ** int(math.log2(max(images / _IMAGES_FOR_A_SAMPLE, _SMALLEST_BATCH)))
    batch = asked.batch or min(suited, _PUBLISHED_BATCH, images)
    _set_batch(derived, batch)
    per_epoch, longer = math.ceil(images / batch), 1 if request.has_weights else _FROM_SCRATCH
    epochs = asked.epochs or longer * max(_EPOCHS, math.ceil(_FEWEST_STEPS / per_epoch))
    steps = math.ceil(epochs * per_epoch)
    rate = net.number("learning_rate", 0.001, least=0) * batch / _PUBLISHED_BATCH
    if isinstance(data, DetectorData):
        # A detector's deltas add up over an image's objects.
        rate /= max(data.boxes_per_image() / _USUAL_BOXES, 1)
    elif request.has_weights:
        rate /= 10
    derived.set(net, "learning_rate", asked.lr or float(f"{rate:.2g}"))
    drops = f"{math.ceil(0.8 * steps)},{math.ceil(0.93 * steps)}"
    schedule = {
        "burn_in": min(steps // 20, 1000),
        "max_batches": steps,
        "policy": "steps",
        "steps": drops,
        "scales": ".1,.1",
    }
    for key, value in schedule.items():
        derived.set(net, key, value)
    if steps < _LONG_RUN:
        # Darknet's rolling statistics would lag through most of the run, and every size has to be compiled.
        net.options["statistics_momentum"] = (str(min(max(1 - 20 / steps, 0.5), 0.97)), SETTING)
        for head in (derived.cfg.layers[at] for at in heads.grid_indices(derived.cfg)):
            if head.number("random", 0):
                derived.set(head, "random", 0)
                derived.notes.append("A run this short trains at one size: random=0.")
    derived.notes.append(
        f"The schedule for {images:,} images is {epochs:g} epoch(s) of {per_epoch:,} steps. "
        "--epochs, --batch, --size and --lr override it."
    )


def _override_schedule(derived: Derivation, data: TrainingData | None, request: Request) -> None:
    """The cfg's schedule keeps its shape."""
    net, asked = derived.cfg.net, request.overrides
    if asked.batch:
        _set_batch(derived, asked.batch)
    if asked.lr:
        derived.set(net, "learning_rate", asked.lr)
    if not asked.epochs:
        return
    samples = data.image_count() if data else (request.arrays or {}).get(DATA, (0,))[0]
    if not samples:
        raise TrainingError("epochs counts passes over a data set, and there is none. Pass --data.")
    before = net.whole("max_batches", 0, least=0)
    steps = math.ceil(asked.epochs * math.ceil(samples / math.prod(batch_and_parts(derived.cfg))))
    for key in (each for each in _COUNTED_IN_STEPS if each in net and before):
        scaled = [max(round(each * steps / before), min(each, 1)) for each in net.wholes(key)]
        # A burn-in that shrank with a schedule of half a million steps would be gone.
        least = min(net.whole(key, 0), steps // 20) if key == "burn_in" else 0
        derived.set(net, key, ",".join(str(max(each, least) if each > 0 else each) for each in scaled))
    derived.set(net, "max_batches", steps)


def _set_batch(derived: Derivation, batch: int) -> None:
    """A pass is no larger than the cfg's, unless that is too small for batch norm, as in a cfg set up for testing."""
    most = max(batch_and_parts(derived.cfg)[0], _SMALLEST_BATCH)
    parts = next((each for each in range(math.ceil(batch / most), batch // 4 + 1) if not batch % each), 1)
    derived.set(derived.cfg.net, "batch", batch)
    derived.set(derived.cfg.net, "subdivisions", parts)
