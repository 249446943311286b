"""Layers that copy, cut, join and reorder blobs."""

from rewarm.formats.caffe.layer import MANY, Layer, translates
from rewarm.model.ops.convolution import FilterBank, TransposedConvolution
from rewarm.model.ops.layout import Concat, Flip, Permute, Reshape, Resize, Slice, reorg_steps
from rewarm.model.ops.pointwise import Identity
from rewarm.model.ops.pooling import Pool
from rewarm.model.ops.selection import Chunk, CropLike, FilterRows, Repeat, TakeRows
from rewarm.model.record import Shape

CROP_RULES = ("corner", "aligned", "centre")


@translates("Split", tops=(1, MANY))
def split(layer: Layer) -> None:
    for top in layer.spec.top:
        layer.add(Identity(), layer.x, tops=[top])


@translates("Silence", bottoms=(1, MANY), tops=(0, 0))
def silence(layer: Layer) -> None:
    for value in layer.inputs:
        layer.add(Identity(), value)


@translates("HDF5Output", bottoms=(1, MANY), tops=(0, 0))
def hdf5_output(layer: Layer) -> None:
    layer.warn("makes its bottoms outputs of the net. Only `rewarm caffe test` writes them to its file.")


@translates("Flatten")
def flatten(layer: Layer) -> None:
    first, last = layer.axis(layer.spec.flatten_param.axis), layer.axis(layer.spec.flatten_param.end_axis)
    layer.require(first <= last, "has its end_axis before its axis. Swap them.")
    layer.top(Reshape((-1,), first, last - first + 1), layer.x)


@translates("Reshape")
def reshape(layer: Layer) -> None:
    settings = layer.spec.reshape_param
    layer.top(Reshape(tuple(settings.shape.dim), settings.axis, settings.num_axes), layer.x)


@translates("Permute")
def permute(layer: Layer) -> None:
    first = layer.spec.permute_param.order
    layer.top(Permute((*first, *(axis for axis in range(len(layer.shape)) if axis not in first))), layer.x)


@translates("Transpose")
def transpose(layer: Layer) -> None:
    layer.top(Permute(tuple(layer.spec.transpose_param.dim)), layer.x)


@translates("Reverse")
def reverse(layer: Layer) -> None:
    layer.top(Flip(layer.axis(layer.spec.reverse_param.axis)), layer.x)


@translates("Flip")
def flip(layer: Layer) -> None:
    settings = layer.spec.flip_param
    flips = [Flip(2)] * settings.flip_height + [Flip(3)] * settings.flip_width
    layer.top(Identity(), layer.chain(layer.x, *flips))


@translates("Reorg")
def reorg(layer: Layer) -> None:
    settings, channels = layer.spec.reorg_param, layer.shape[layer.axis(1)]
    layer.require(
        settings.stride and not channels % settings.stride**2, "needs a stride whose square divides its channels."
    )
    layer.top(Identity(), layer.chain(layer.x, *reorg_steps(channels, settings.stride, settings.reverse)))


@translates("Python caffe_traininglayers.SpatialRepLayer", bottoms=(2, 2))
def spatial_repetition(layer: Layer) -> None:
    layer.top(Resize("nearest"), *layer.inputs)


@translates("ShuffleChannel")
def shuffle_channel(layer: Layer) -> None:
    groups = layer.spec.shuffle_channel_param.group
    layer.require(groups, "needs at least one group.")
    grouped = layer.step(Reshape((groups, -1), 1, 1), layer.x)
    swapped = layer.step(Permute((0, 2, 1, *range(3, len(layer.shape) + 1))), grouped)
    layer.top(Reshape((-1,), 1, 2), swapped)


@translates("Concat", bottoms=(1, MANY))
def concat(layer: Layer) -> None:
    settings = layer.spec.concat_param
    if settings.per_fla_fuse:  # Intel's does the work of SSD's Permute and Flatten layers too
        steps = (Permute((0, 2, 3, 1)), Reshape((-1, 1, 1), axis=1))
        layer.top(Concat(), *(layer.chain(value, *steps) for value in layer.inputs))
        return
    layer.top(Concat(layer.axis(settings.concat_dim if "concat_dim" in settings else settings.axis)), *layer.inputs)


@translates("Slice", tops=(1, MANY))
def slice_(layer: Layer) -> None:
    settings, tops = layer.spec.slice_param, layer.spec.top
    axis, points = layer.axis(settings.slice_dim if "slice_dim" in settings else settings.axis), settings.slice_point
    if not points:
        layer.top(Chunk(axis, len(tops)), layer.x)
        return
    layer.require(len(points) == len(tops) - 1, f"has {len(tops)} tops, which need {len(tops) - 1} slice points.")
    for index, (start, stop) in enumerate(zip([0, *points], [*points, None], strict=True)):
        layer.top(Slice(axis, start, stop), layer.x, index=index)


@translates("Tile")
def tile(layer: Layer) -> None:
    layer.top(Repeat(layer.axis(layer.spec.tile_param.axis), layer.spec.tile_param.tiles), layer.x)


@translates("BatchReindex", bottoms=(2, 2))
def batch_reindex(layer: Layer) -> None:
    layer.top(TakeRows(), *layer.inputs)


@translates("Filter", bottoms=(2, MANY), tops=(1, MANY))
def filter_(layer: Layer) -> None:
    layer.require(len(layer.spec.top) == len(layer.inputs) - 1, "needs one top for each bottom but the selector.")
    layer.top(FilterRows(), *layer.inputs)


@translates("CropCenter")
def crop_center(layer: Layer) -> None:
    margins, x = layer.spec.crop_center_param.crop_size, layer.x
    layer.require(len(margins) == len(layer.shape), f"needs a crop_size for each axis of {layer.shape}.")
    for axis, margin in enumerate(margins):
        if margin:
            x = layer.step(Slice(axis, margin, -margin), x)
    layer.top(Identity(), x)


@translates("Crop", bottoms=(2, 2))
def crop(layer: Layer) -> None:
    settings, rule = layer.spec.crop_param, layer.net.shared.crop
    axis = layer.axis(settings.axis)
    cropped = len(layer.shape) - axis
    offsets: Shape | None = tuple(settings.offset * cropped if len(settings.offset) == 1 else settings.offset)
    if not offsets:
        offsets = (0,) * cropped
        aligned = _aligning_offsets(layer) if (axis, cropped) == (2, 2) else None
        if aligned is not None and rule == "aligned":
            offsets = layer.net.shared.crop_offsets[layer.spec] = aligned
        elif aligned is not None and rule == "centre":
            offsets = None
        elif aligned is not None and any(aligned) and not rule:
            layer.warn(
                "has no offset after a Deconvolution. BVLC Caffe keeps the top left corner, as is done here; "
                f"the fork of HED and of the first FCNs would cut at {aligned}. "
                "Choose with the setting crop=corner, crop=aligned or crop=centre."
            )
    layer.top(CropLike(axis, offsets), *layer.inputs)


@translates("AutoCrop", bottoms=(2, 2))
def auto_crop(layer: Layer) -> None:
    layer.top(CropLike(2, _aligning_offsets(layer, always=True)), *layer.inputs)


def _aligning_offsets(layer: Layer, always: bool = False) -> Shape | None:
    """Return the offsets at which the two bottoms see the same part of the image, if the first is enlarged."""
    own, reference = (_lineage(layer, value) for value in layer.inputs)
    if not always and not any(isinstance(op, TransposedConvolution) for op in own):
        return None
    offsets = []
    for axis in (0, 1):
        (spacing, origin), (_, wanted) = _coordinates(own, axis), _coordinates(reference, axis)
        offset = (wanted - origin) / spacing if spacing else 0.0
        offsets.append(round(offset) if abs(offset) < 2**31 else 0)
    return offsets[0], offsets[1]


def _lineage(layer: Layer, value: str) -> list[FilterBank | Pool | CropLike]:
    """Return the ops that move pixels on the way from the input to `value`, along first bottoms."""
    ops: list[FilterBank | Pool | CropLike] = []
    for node in reversed(layer.builder.nodes):
        if value in node.outputs and node.inputs:
            value = node.inputs[0]
            if isinstance(node.op, CropLike) or (isinstance(node.op, FilterBank | Pool) and len(node.op.window) == 2):
                ops.append(node.op)
    return ops[::-1]


def _coordinates(ops: list[FilterBank | Pool | CropLike], axis: int) -> tuple[float, float]:
    """Return (spacing, origin) such that pixel i lies at origin + spacing * i in the input."""
    spacing, origin = 1.0, 0.0
    for op in ops:
        if isinstance(op, CropLike):
            origin += spacing * (0, 0, *(op.offsets or ()))[axis - 2]
            continue
        reach = op.reach[axis] if isinstance(op, FilterBank) else op.window[axis]
        centre = (reach - 1) / 2 - op.padding[axis][0]
        if isinstance(op, TransposedConvolution):
            spacing /= op.stride[axis]
            origin -= spacing * centre
        else:
            origin += spacing * centre
            spacing *= op.stride[axis]
    return spacing, origin
