"""`caffe.proto.caffe_pb2`: real protobuf classes, described by rewarm's own table of Caffe's fields."""

import re
from collections.abc import Iterator
from typing import Any

# Scripts reach text_format through `google.protobuf`, since the generated module used to import it.
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format  # noqa: F401
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

from rewarm.formats.caffe.schema import ENUMS, Field, fields_of

_Field = descriptor_pb2.FieldDescriptorProto

_ROOTS = ("Net", "Solver", "SolverState", "BlobVector", "Datum", "LabelMap")
_NAMED_ALIKE = ("BatchSampler", "Datum", "LabelMap", "SampleConstraint", "Sampler", "SolverState")
_CLASS_NAMES = {
    "Blob": "BlobProto",
    "BlobVector": "BlobProtoVector",
    "Emitting": "EmitConstraint",
    "Label": "LabelMapItem",
    "Multipliers": "ParamSpec",
    "Rule": "NetStateRule",
    "Resizing": "ResizeParameter",
    "SavedOutput": "SaveOutputParameter",
    "Shape": "BlobShape",
    "State": "NetState",
    "Suppression": "NonMaximumSuppressionParameter",
    "norm_param": "NormalizeParameter",
    "normalize_param": "L2NormalizeParameter",
    "transform_param": "TransformationParameter",
}
# Words that are not simply capitalised in a class's name.
_WORDS = {
    each.lower(): each
    for each in "ArgMax BN ELU HDF5 LRN MultiBox MVN PReLU PSROI ReLU ReLU6 ROI SPP TanH".split()  # noqa: SIM905
}
_ENUM_NAMES = {
    "backend": "DB",
    "bn_mode": "BNMode",
    "coding": "CodeType",
    "combination": "EltwiseOp",
    "fan": "VarianceNorm",
    "normalization": "NormalizationMode",
    "pool": "PoolMethod",
    "processor": "SolverMode",
    "reduction": "ReductionOp",
    "region": "NormRegion",
    "rounding": "RoundMode",
    "sharing": "DimCheckMode",
    "solver": "SolverType",
    "v1_type": "LayerType",
}
_V1_TYPES = {"AbsVal": "ABSVAL", "ArgMax": "ARGMAX", "ReLU": "RELU", "SoftmaxWithLoss": "SOFTMAX_LOSS", "TanH": "TANH"}
_SCALARS = {
    "bool": _Field.TYPE_BOOL,
    "float": _Field.TYPE_FLOAT,
    "int": _Field.TYPE_INT32,
    "text": _Field.TYPE_STRING,
    "uint": _Field.TYPE_UINT32,
}
# Where the table, which reads all numbers alike, says too little.
_EXACT_TYPES = {
    ("Blob", "double_data"): _Field.TYPE_DOUBLE,
    ("Blob", "double_diff"): _Field.TYPE_DOUBLE,
    ("Datum", "data"): _Field.TYPE_BYTES,
    ("Shape", "dim"): _Field.TYPE_INT64,
    ("Solver", "random_seed"): _Field.TYPE_INT64,
}
_FIRST_SPARE_NUMBER = 30_000


def _camel(name: str) -> str:
    return "".join(_WORDS.get(word, word[:1].upper() + word[1:]) for word in name.split("_"))


def _class_name(kind: str) -> str:
    return kind if kind in _NAMED_ALIKE else _CLASS_NAMES.get(kind) or f"{_camel(kind.removesuffix('_param'))}Parameter"


def _kinds() -> list[str]:
    found = list(_ROOTS)
    for kind in found:
        found += dict.fromkeys(
            each.type for each in fields_of(kind).values() if each.is_message and each.type not in found
        )
    return found


def _spelled(enum: str, value: str) -> str:
    if enum != "v1_type":
        return value
    return _V1_TYPES.get(value) or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", value).upper()


def _enum(enum: str) -> Any:
    values = [{"name": _spelled(enum, name), "number": number} for number, name in enumerate(ENUMS[enum]) if name]
    return descriptor_pb2.EnumDescriptorProto(name=_ENUM_NAMES.get(enum) or _camel(enum), value=values)


def _field(kind: str, field: Field, number: int) -> Any:
    label = _Field.LABEL_REPEATED if field.repeated else _Field.LABEL_OPTIONAL
    described = _Field(name=field.name, number=number, label=label)
    if field.is_message:
        described.type, described.type_name = _Field.TYPE_MESSAGE, f".caffe.{_class_name(field.type)}"
        return described
    if field.type in ENUMS:
        scope = "" if field.type == "phase" else f"{_class_name(kind)}."
        described.type, described.type_name = _Field.TYPE_ENUM, f".caffe.{scope}{_enum(field.type).name}"
    else:
        described.type = _EXACT_TYPES.get((kind, field.name), _SCALARS[field.type])
    if field.repeated and kind in ("Blob", "Shape"):
        described.options.packed = True
    elif field.default and not field.repeated:
        described.default_value = "true" if field.default is True else _spelled(field.type, str(field.default))
    return described


def _message(kind: str) -> Any:
    message = descriptor_pb2.DescriptorProto(name=_class_name(kind))
    taken = {0}
    for at, field in enumerate(fields_of(kind).values()):
        message.field.append(_field(kind, field, _FIRST_SPARE_NUMBER + at if field.number in taken else field.number))
        taken.add(field.number)
    enums = [field.type for field in fields_of(kind).values() if field.type in ENUMS and field.type != "phase"]
    enums += ["coding"] * (kind == "prior_box_param")  # where SSD's scripts look for it
    message.enum_type.extend(map(_enum, dict.fromkeys(enums)))
    return message


def _classes(file: Any) -> Iterator[tuple[str, type]]:
    for name, descriptor in file.message_types_by_name.items():
        made = message_factory.GetMessageClass(descriptor)
        made.__module__ = __name__  # so that messages can be pickled
        yield name, made


_FILE = descriptor_pb2.FileDescriptorProto(
    name="caffe.proto", package="caffe", message_type=map(_message, _kinds()), enum_type=[_enum("phase")]
)
# A pool of its own leaves room for a caffe_pb2 that the script brings along.
DESCRIPTOR = descriptor_pool.DescriptorPool().AddSerializedFile(_FILE.SerializeToString())
Phase = EnumTypeWrapper(DESCRIPTOR.enum_types_by_name["Phase"])
TRAIN, TEST = Phase.values()

_CLASSES = dict(_classes(DESCRIPTOR))
__all__ = ["DESCRIPTOR", "TEST", "TRAIN", "Phase"]
__all__ += _CLASSES
globals().update(_CLASSES)


def __getattr__(name: str) -> Any:
    raise AttributeError(f"caffe_pb2 has no {name!r}. If it is a fork's, import that fork's own caffe_pb2.py.")
