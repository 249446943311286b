"""Data layers: the sources that they describe, and the shapes of their tops."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from rewarm import limits
from rewarm.data.segmentation.pairs import holds_masks
from rewarm.errors import DataError, RewarmError, warn
from rewarm.files.paths import find, locate
from rewarm.formats.caffe import segmentation, ssd
from rewarm.formats.caffe.fork_feeds import fork_shapes, settings_of, stated_size, unapplied, whole, with_stated_mean
from rewarm.formats.caffe.layer import filler_of, refusal
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.selection import DATA_SETTINGS, is_fork_source
from rewarm.formats.caffe.stored import read_blob
from rewarm.formats.request import ReadFiles
from rewarm.model.custom import HOW_TO_ADD
from rewarm.model.ops.python_layer import HOW_TO_ALLOW
from rewarm.model.record import Shape, Table
from rewarm.model.sources.base import Generated, Source, Split, Supplied
from rewarm.model.sources.labelled import Hdf5Rows, LabelledSamples, Transform
from rewarm.model.sources.windows import Windows
from rewarm.model.tasks.base import ImageInput

_USUAL_FRAME, _USUAL_CROPS = 256, (224, 227)
_OF_IMAGES = ("Convolution", "Deconvolution", "Pooling")
_FORK_AUGMENTATION = re.compile("resize|stretch|aspect_ratio|distort|expand|noise|rotat|crop_[hw]")


class UnknownShapeError(DataError):
    """Neither the definition nor any data says how large an input is."""


def dummy_tops(layer: Message) -> dict[str, tuple[Shape, Message]]:
    """Return the shape and the filler of each top of a DummyData layer."""
    settings = layer.dummy_data_param
    old_axes = [
        _for_each_top(layer, name, settings.stated(name) or [])
        for name in ("num", "channels", "height", "width")
        if not settings.shape
    ]
    shapes = list(zip(*old_axes, strict=True)) or [
        tuple(each.dim) for each in _for_each_top(layer, "shape", settings.shape)
    ]
    fillers = _for_each_top(layer, "data_filler", settings.data_filler or [Message("Filler")])
    return dict(zip(layer.top, zip(shapes, fillers, strict=True), strict=False))


def _for_each_top(layer: Message, name: str, values: list) -> list:
    if not layer.top or len(values) not in (1, len(layer.top)):
        raise refusal(layer, f"has {len(layer.top)} top(s) and {len(values)} {name}. Give one, or one for each top.")
    return values * (len(layer.top) // len(values))


def declared_shapes(layer: Message) -> dict[str, Shape]:
    """Return the shapes of the tops if the layer states them, and else nothing."""
    if layer.type == "DummyData":
        return {top: shape for top, (shape, _) in dummy_tops(layer).items()}
    if layer.type == "MemoryData":
        held = layer.memory_data_param
        return dict(
            zip(
                layer.top, [(held.batch_size, held.channels, held.height, held.width), (held.batch_size,)], strict=False
            )
        )
    if layer.type == "Input" and layer.input_param.shape:
        shapes = _for_each_top(layer, "shape", layer.input_param.shape)
        return {top: tuple(shape.dim) for top, shape in zip(layer.top, shapes, strict=True)}
    return {}


def sample_top(layer: Message) -> str:
    """Return the top that holds the samples. Only HDF5Data may have its labels first."""
    likely = (top for top in layer.top if layer.type != "HDF5Data" or "label" not in top.lower())
    return str(next(likely, layer.top[0]))


def _batch(layer: Message) -> int:
    if is_fork_source(layer):
        return whole(settings_of(layer), "batch_size") or 1
    if layer.type not in DATA_SETTINGS:
        return next((shape[0] for shape in declared_shapes(layer).values() if shape), 1)
    batch: int = getattr(layer, DATA_SETTINGS[layer.type]).batch_size
    if not batch:
        raise refusal(layer, "needs a batch_size.")
    limits.require_within(batch, limits.TENSOR_ELEMENTS, f"{layer.place}: the batch_size")
    return batch


def mean_of(layer: Message, file: Path, required: bool, files: ReadFiles) -> Table | None:
    settings = layer.transform_param
    if settings.mean_value and settings.mean_file:
        raise refusal(layer, "has both a mean_file and mean_value. Keep one.")
    if settings.mean_value:
        return Table.of(np.reshape(settings.mean_value, (-1, 1, 1)))
    key = f"mean {settings.mean_file}"
    if not settings.mean_file or not (required or key in files or locate(settings.mean_file, file)):
        return None
    mean = files.once(key, lambda: read_blob(find(settings.mean_file, file, settings.place)))
    if mean.ndim < 2 or not mean.size or np.prod(mean.shape[:-3]) != 1:
        raise refusal(layer, f"has a mean_file of shape {mean.shape}. It must hold one C x H x W image.")
    return Table.of(mean.reshape((1, *mean.shape)[-3:]))


@dataclass
class Feeder:
    """Finds the shapes of one net's inputs, and collects its `sources` on the way.

    `data` and `arrays` replace the definition's sources. Unless the data is `required`, a source that
    cannot be opened has samples of the shape `assumed`, as far as the definition does not say better.
    """

    file: Path
    split: Split
    required: bool
    data: Path | None = None
    arrays: Mapping[str, Shape] | None = None
    assumed: Shape = ()
    files: ReadFiles = field(default_factory=ReadFiles)
    layers: Sequence[Message] = ()
    classes: ssd.Classes = field(default_factory=ssd.Classes)
    sources: list[Source] = field(default_factory=list)

    def __call__(self, layer: Message) -> dict[str, Shape]:
        if not layer.top or layer.bottom or len(set(layer.top)) < len(layer.top):
            raise refusal(layer, "needs tops with names of their own, and no bottom.")
        if self.arrays is not None and (layer.type != "DummyData" or layer.top[0] in self.arrays):
            return self.supplied(layer, self.arrays)
        if self.required and ssd.is_ssd(self.layers) and (self.data or layer.type == "AnnotatedData"):
            return self.with_boxes(layer)
        if self.required and (segmentation.reads_masks(layer) or (self.data and holds_masks(self.data))):
            return self.with_masks(layer)
        if is_fork_source(layer):
            return self.of_fork(layer)
        declared = declared_shapes(layer)
        if self.data is None and layer.type == "DummyData":
            return self.generated(layer, layer.top)
        if self.data is None and layer.type in ("Input", "MemoryData"):
            if self.required:
                raise DataError(
                    f"{layer.place}: layer {layer.name!r} ({layer.type}) reads no data that rewarm can open. "
                    f"Pass a data set with --data, or arrays named {', '.join(layer.top)} as data=."
                )
            self.sources.append(Supplied(tuple(layer.top), _batch(layer)))
            return declared or self.guessed(layer)
        from rewarm.data.loader import input_shapes

        self.sources.append(self.source(layer, declared))
        if not self.required and layer.type != "HDF5Data" and all(self.stated_sample(layer)):
            return self.guessed(layer)  # opening a large data set takes time, and could tell no more
        with contextlib.suppress(*() if self.required else (RewarmError,)):
            shapes = input_shapes(self.sources[-1])
            return {top: tuple(shapes[top]) for top in layer.top}
        return declared or self.guessed(layer)

    def with_boxes(self, layer: Message) -> dict[str, Shape]:
        path = str(self.data.absolute()) if self.data else self.path(layer.data_param.source, layer.place)
        declared = next(iter(declared_shapes(layer).values()), ())
        if len(self.assumed) == 3:
            declared = (_batch(layer), *self.assumed)
        source = ssd.annotated_source(
            layer, self.layers, path, self.split, self.whole_image(layer), declared, self.classes
        )
        self.sources.append(source)
        # How many rows the ground truth has is left to the loader.
        return dict(zip(layer.top, ((source.batch, *source.size), (source.batch, 1, 5)), strict=False))

    def with_masks(self, layer: Message) -> dict[str, Shape]:
        from rewarm.data.loader import input_shapes

        if self.data:
            path, root = str(self.data.absolute()), ""
        else:
            listing, root = segmentation.own_files(layer)
            path, root = self.path(listing, layer.place), str(root and (locate(root, self.file) or root))
        sample = self.assumed or next(iter(declared_shapes(layer).values()), ())[1:]
        image = self.whole_image(with_stated_mean(layer))
        source = segmentation.masked_source(layer, self.layers, path, root, self.split, _batch(layer), image, sample)
        self.sources.append(source)
        return input_shapes(source)

    def whole_image(self, layer: Message) -> ImageInput:
        return ImageInput("bgr", mean_of(layer, self.file, True, self.files), layer.transform_param.scale)

    def of_fork(self, layer: Message) -> dict[str, Shape]:
        if self.required and layer.type == "Python":
            raise refusal(
                layer, f"is a data layer. {HOW_TO_ALLOW} Or pass arrays named {', '.join(layer.top)} as data=."
            )
        if self.required:
            raise refusal(
                layer,
                f"is a fork's data layer, which rewarm does not know. Pass arrays named {', '.join(layer.top)} as "
                f"data=, or replace it by a Data or ImageData layer. {HOW_TO_ADD}.",
            )
        if not self.assumed and not stated_size(layer):
            raise self.unknown_shape(layer)
        self.sources.append(Supplied(tuple(layer.top), 1))
        return fork_shapes(layer, self.assumed or (3,), self.layers)

    def unknown_shape(self, layer: Message) -> UnknownShapeError:
        return UnknownShapeError(
            f"{layer.place}: the size of {sample_top(layer)!r} is stated nowhere, and the data that would tell "
            "cannot be opened. Give it as the setting input_shape=C,H,W, or use the deploy definition."
        )

    def generated(self, layer: Message, tops: list[str]) -> dict[str, Shape]:
        found = {top: each for top, each in dummy_tops(layer).items() if top in tops}
        shapes = {top: shape for top, (shape, _) in found.items()}
        for shape in shapes.values():
            limits.checked_size(shape, layer.place)
        if found:
            self.sources.append(
                Generated(shapes, {top: filler_of(filler, shape) for top, (shape, filler) in found.items()})
            )
        return shapes

    def supplied(self, layer: Message, arrays: Mapping[str, Shape]) -> dict[str, Shape]:
        missing = [top for top in layer.top if top not in arrays]
        if missing and layer.type != "DummyData":
            raise DataError(
                f"{layer.place}: layer {layer.name!r} gives {', '.join(missing)}, but data= has only "
                f"{', '.join(arrays) or 'nothing'}. Add an array for each top."
            )
        shapes = {top: (_batch(layer), *arrays[top][1:]) for top in layer.top if top in arrays}
        self.sources.append(Supplied(tuple(shapes), _batch(layer)))
        return shapes | (self.generated(layer, missing) if missing else {})

    def source(self, layer: Message, declared: Mapping[str, Shape]) -> Source:
        tops, batch = tuple(layer.top), _batch(layer)
        settings = getattr(layer, DATA_SETTINGS.get(layer.type, "data_param"))
        path = "" if self.data else self.path(settings.source, settings.place)
        shuffle = bool(settings.stated("shuffle"))
        odd = [name for name, _ in layer.transform_param.items()] + [name for name, *_ in layer.transform_param.unknown]
        if self.required and (odd := list(filter(_FORK_AUGMENTATION.search, odd))):
            raise unapplied(layer, odd)
        if len(tops) > 2 and (self.data or layer.type != "HDF5Data"):
            raise refusal(
                layer, f"has {len(tops)} tops, but a data set gives only samples and labels. Remove the others."
            )
        if layer.type == "WindowData" and not self.data:
            return self.windows(layer, path)
        source: Source = Hdf5Rows(path, tops, batch, shuffle)
        if layer.type == "HDF5Data" and "transform_param" in layer:
            warn(
                f"{layer.place}: HDF5Data does not transform, so the transform_param of {layer.name!r} is ignored, "
                "in training and in prediction. Transform the stored arrays, or add a Scale or Power layer."
            )
        if layer.type != "HDF5Data":
            channels, size = self.images(layer, next(iter(declared.values()), ()))
            if self.data and not size:
                channels, size = self.prepared_images(layer)
            root = self.root(layer, path)
            source = LabelledSamples(path, tops, batch, self.transform(layer), shuffle, None, root, channels, size)
        return (source.reading(str(self.data.absolute()), self.split) if self.data else None) or source

    def windows(self, layer: Message, path: str) -> Windows:
        settings, transform = layer.window_data_param, self.transform(layer)
        if transform.crop <= 2 * settings.context_pad or not 0 <= settings.fg_fraction <= 1:
            raise refusal(layer, "needs a crop_size of more than twice its context_pad, and an fg_fraction in 0..1.")
        shares = (settings.fg_threshold, settings.bg_threshold, settings.fg_fraction)
        square = settings.crop_mode == "square"
        return Windows(
            path,
            tuple(layer.top),
            _batch(layer),
            transform,
            self.root(layer, path),
            *shares,
            settings.context_pad,
            square,
        )

    def path(self, name: str, place: str) -> str:
        found = find(name, self.file, place, is_data=True) if self.required else locate(name, self.file)
        return str(found or Path(name).absolute())

    def root(self, layer: Message, listing: str) -> str:
        name = layer.image_data_param.root_folder or layer.window_data_param.root_folder
        return str(locate(name, self.file) or locate(name, Path(listing)) or name) if name and listing else ""

    def transform(self, layer: Message) -> Transform:
        settings = layer.transform_param
        mean = mean_of(layer, self.file, self.required, self.files)
        return Transform(settings.scale, mean, settings.crop_size, self.split == "train", settings.mirror)

    def image_input(self, layer: Message | None) -> ImageInput:
        """Caffe decodes with OpenCV: BGR in 0..255. The rest is what the data layer does in a test."""
        if layer is None or layer.type == "HDF5Data" or len(self.assumed) == 4:
            return ImageInput("bgr")
        settings, mean = layer.transform_param, mean_of(layer, self.file, False, self.files)
        reads_images = layer.type in ("Data", "ImageData") or (self.data is not None and layer.type != "WindowData")
        image = ImageInput("bgr", mean, settings.scale, rounded=reads_images)
        if not settings.crop_size or segmentation.reads_masks(layer):
            return image
        frame = self.stated_sample(layer, cropped=False)[1]
        if layer.type == "ImageData" and not (frame or self.data):
            return replace(image, fit="centre")
        if reads_images and (self.data or not frame):
            from rewarm.data.sources.labelled import sample_sizes

            with contextlib.suppress(RewarmError):  # prediction needs no data
                frame, *others = sample_sizes(self.source(layer, declared_shapes(layer)))
                if others:
                    return replace(image, fit="centre")
        height, width = frame if len(frame) == 2 else (0, 0)
        return replace(image, fit="crop", frame=height, frame_width=width)

    def images(self, layer: Message, declared: Shape) -> tuple[int, Shape]:
        """Return the channels and the size that encoded images are given; 0 and () leave them as stored."""
        settings, listed = layer.transform_param, layer.image_data_param
        if len(declared) == 4:
            return declared[1], declared[2:]
        if layer.type == "ImageData":
            if bool(listed.new_height) != bool(listed.new_width):
                raise refusal(layer, "needs both new_height and new_width, or neither.")
            return 3 if listed.is_color else 1, (listed.new_height, listed.new_width) if listed.new_height else ()
        coloured = settings.force_color or layer.data_param.force_encoded_color or layer.type == "WindowData"
        return 3 if coloured else int(settings.force_gray), ()

    def prepared_images(self, layer: Message) -> tuple[int, Shape]:
        """Other images must be brought to the form that the net's own data set was made in."""
        (channels, size), crop = self.stated_sample(layer, cropped=False), layer.transform_param.crop_size
        if len(self.assumed) == 3:
            channels, size = self.assumed[0], size or (() if crop else self.assumed[1:])
        frame = _USUAL_FRAME if crop in _USUAL_CROPS else crop * 8 // 7
        return channels, size or ((frame, frame) if crop else ())

    def stated_sample(self, layer: Message, cropped: bool = True) -> tuple[int, Shape]:
        """Return the channels and the size of a sample, as far as the definition tells; 0 and () otherwise."""
        crop, mean = layer.transform_param.crop_size, mean_of(layer, self.file, False, self.files)
        channels, size = self.images(layer, ())
        if mean is not None and mean.shape != (1, 1, 1):
            channels = channels or mean.shape[0]
            size = size or (mean.shape[1:] if layer.transform_param.mean_file else ())
        return channels, (crop, crop) if crop and cropped else size

    def guessed(self, layer: Message) -> dict[str, Shape]:
        channels, size = self.stated_sample(layer)
        size = size or stated_size(layer)
        sample = (channels, *size)
        if not (channels and size):
            if not self.assumed:
                raise self.unknown_shape(layer)
            sample = (channels or self.assumed[0], *(size or self.assumed[1:]))
        batch = _batch(layer)
        images = {
            sample_top(layer),
            *(each.bottom[0] for each in self.layers if each.type in _OF_IMAGES and each.bottom),
        }
        return {top: (batch, *sample) if top in images else (batch,) for top in layer.top}
