"""Bring nets of every age to the present form: one list of layers, inputs included."""

from collections.abc import Iterator

from rewarm import limits
from rewarm.errors import ModelError
from rewarm.formats.caffe.blobs import shape_message
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.schema import ENUMS, FORK_SETTINGS, fields_of

_V1_FORK_TYPES = ("Crop", "PReLU", "BN", "Unpooling", "Deconvolution3D", "VoxelSoftmax", "EltwiseAccuracy")
_SPELLINGS = {name.lower(): name for name in (*ENUMS["v1_type"], *FORK_SETTINGS, *_V1_FORK_TYPES)} | {
    "softmaxloss": "SoftmaxWithLoss",
    "conv": "Convolution",
    "pool": "Pooling",
    "images": "ImageData",
}
_V0_SETTINGS = {
    "Concat": "concat_param",
    "Convolution": "convolution_param",
    "Data": "data_param",
    "Dropout": "dropout_param",
    "HDF5Data": "hdf5_data_param",
    "Im2col": "convolution_param",
    "ImageData": "image_data_param",
    "InfogainLoss": "infogain_loss_param",
    "InnerProduct": "inner_product_param",
    "LRN": "lrn_param",
    "Pooling": "pooling_param",
    "WindowData": "window_data_param",
}
_V0_NAMES = {
    "batchsize": "batch_size",
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
    "shuffle_images": "shuffle",
}


def upgraded(net: Message) -> Message:
    limits.require_within(len(net.layer) + len(net.layers), limits.LAYERS, f"{net.place}: the number of layers")
    if net.layer and net.layers:
        raise ModelError(
            f"{net.layers[0].place}: the net mixes old `layers` with new `layer` entries, so their order is lost. "
            "Write them all as `layer`."
        )
    layers = [*_input_layers(net), *map(_with_transform, net.layer or map(_from_v1, _from_v0(net.layers)))]
    return net.changed(input=None, input_dim=None, input_shape=None, layers=None, layer=layers)


def _input_layers(net: Message) -> list[Message]:
    declared = {top for layer in net.layer if not layer.bottom for top in layer.top}
    # Caffe drops an `input` that has no shape.
    if not net.input or (not (net.input_dim or net.input_shape) and declared.issuperset(net.input)):
        return []
    dims, count = net.input_dim, len(net.input)
    if len(dims) % count:
        raise ModelError(f"{net.place}: {len(dims)} input_dim values do not describe {count} inputs. Give four each.")
    rank = len(dims) // count
    shapes = net.input_shape or [shape_message(dims[at * rank : (at + 1) * rank]) for at in range(count) if dims]
    settings = Message("input_param", net.place, shape=shapes)
    return [Message("Layer", net.place, name="input", type="Input", top=net.input, input_param=settings)]


def _present_type(name: str) -> str:
    return _SPELLINGS.get(name.replace("_", "").lower(), name)


def _from_v0(layers: list[Message]) -> Iterator[Message]:
    """Yield V1 layers. V0 had padding as a layer, which moves into the one that reads it."""
    paddings: dict[str, Message] = {}
    for outer in layers:
        if "layer" not in outer:
            yield outer
        elif outer.layer.type == "padding" and len(outer.bottom) == len(outer.top) == 1:
            paddings[outer.top[0]] = outer
        else:
            padding = paddings.get(outer.bottom[0]) if outer.bottom else None
            inner = outer.layer.changed(pad=padding.layer.pad) if padding else outer.layer
            yield _unwrapped(outer.changed(layer=None, bottom=(padding or outer).bottom), inner)


def _unwrapped(layer: Message, inner: Message) -> Message:
    kind = _present_type(inner.type)
    kept = {name: inner.stated(name) for name in ("name", "blobs", "blobs_lr", "weight_decay")}
    layer = layer.changed(type=kind, **kept)
    layer.unknown = layer.unknown + inner.unknown
    if kind in _V0_SETTINGS:
        settings = Message(_V0_SETTINGS[kind], layer.place)
        for name, value in inner.items():
            present = _V0_NAMES.get(name, name.removeprefix("det_"))
            if present in fields_of(settings.kind):
                settings.add(present, value)
        layer.add(settings.kind, settings)
    return layer


def _from_v1(old: Message) -> Message:
    columns = {
        "name": old.param,
        "share_mode": old.blob_share_mode,
        "lr_mult": old.blobs_lr,
        "decay_mult": old.weight_decay,
    }
    multipliers = [
        Message("Multipliers", old.place, **{name: column[at] for name, column in columns.items() if at < len(column)})
        for at in range(max(map(len, columns.values())))
    ]
    layer = Message(
        "Layer", old.place, **{name: each for name, each in old.values.items() if name in fields_of("Layer")}
    )
    layer.unknown = old.unknown
    return layer.changed(type=_present_type(old.type), param=multipliers or None)


def _with_transform(layer: Message) -> Message:
    """Data layers once held the settings that are now in `transform_param`."""
    for holder in ("data_param", "image_data_param", "window_data_param"):
        settings = layer.stated(holder)
        if settings is not None:
            moved = {
                name: settings.stated(name)
                for name in ("scale", "mean_file", "crop_size", "mirror")
                if name in settings
            }
            if moved:
                layer = layer.changed(transform_param=layer.transform_param.changed(**moved))
    return layer
