"""Mocha's constructors, with the fields that each layer takes and their defaults."""

from typing import Any

from rewarm.formats.mocha.julia.values import Made, Symbol

METHODS = ("SGD", "Nesterov", "Adam", "Adagrad", "Adadelta")
_MODULES = {
    "Neurons": "Identity ReLU LReLU Sigmoid Tanh Exponential",
    "Pooling": "Max Mean",
    "LRNMode": "AcrossChannel WithinChannel",
    "ElementWiseFunctors": "Add Subtract Multiply Divide",
    "DataTransformers": "Scale SubMean",
    "LRPolicy": "Fixed Step Exp Inv Staged DecayOnValidation",
    "MomPolicy": "Fixed Step Linear Staged",
}
CONSTRUCTORS = {
    *METHODS,
    *(f"{module}.{name}" for module, names in _MODULES.items() for name in names.split()),
    *(f"{name}Initializer" for name in ("Constant", "Xavier", "Gaussian", "Orthogonal", "Null")),
    *("NoRegu", "L1Regu", "L2Regu", "NoCons", "L2Cons", "Snapshot", "TrainingSummary", "ValidationPerformance"),
}


def _made(kind: str, *arguments: Any) -> Made:
    return Made(kind, "", arguments)


def _learned(role: str) -> dict[str, Any]:
    bias = role == "bias"
    return {
        f"{role}_init": _made("ConstantInitializer", 0) if bias else _made("XavierInitializer"),
        f"{role}_regu": _made("NoRegu") if bias else _made("L2Regu", 1),
        f"{role}_cons": _made("NoCons"),
        f"{role}_lr": 2.0 if bias else 1.0,
    }


_SINK: dict[str, Any] = {"bottoms": ()}
_THROUGH = {"bottoms": (), "tops": ()}
_LOSS = {**_SINK, "weight": 1.0}
_CLASS_LOSS = {**_LOSS, "weights": (), "normalize": Symbol("local"), "dim": -2}
_DATA = {"tops": (Symbol("data"), Symbol("label")), "batch_size": None, "shuffle": False, "transformers": ()}
_NEURON = {"neuron": _made("Neurons.Identity")}
_WINDOW = {"kernel": (1, 1), "stride": (1, 1), "pad": (0, 0)}
_POOLING = {**_THROUGH, "pooling": _made("Pooling.Max")}
_BIASED = {**_THROUGH, **_NEURON, "param_key": "", **_learned("bias")}

# The kind without "Layer": its default name, and its other fields. None marks what must be given.
_LAYERS: dict[str, tuple[str | None, dict[str, Any]]] = {
    "HDF5Data": ("hdf5-data", {**_DATA, "source": None}),
    "AsyncHDF5Data": ("hdf5-data", {**_DATA, "source": None, "chunk_size": 2**20}),
    "MemoryData": ("memory-data", {**_DATA, "data": None}),
    "RandomNormal": ("random-normal", {"tops": (), "output_dims": None, "batch_sizes": None, "eltype": None}),
    "Convolution": (None, {**_BIASED, **_WINDOW, **_learned("filter"), "n_filter": 1, "n_group": 1}),
    "InnerProduct": (None, {**_BIASED, **_learned("weight"), "output_dim": None}),
    "TiedInnerProduct": (None, {**_BIASED, "tied_param_key": None}),
    "Pooling": ("pooling", {**_POOLING, **_WINDOW, **_NEURON}),
    "ChannelPooling": ("channel-pooling", {**_POOLING, "kernel": 1, "stride": 1, "pad": (0, 0), "channel_dim": -2}),
    "LRN": (
        "lrn",
        {**_THROUGH, "kernel": 5, "scale": 1, "shift": 1, "power": 0.75, "channel_dim": -2}
        | {"mode": _made("LRNMode.AcrossChannel")},
    ),
    "Softmax": ("softmax", {**_THROUGH, "dim": -2}),
    "Argmax": ("argmax", {**_THROUGH, "dim": -2}),
    "Index2Onehot": ("index2onehot", {**_THROUGH, "dim": -2, "n_class": None}),
    "Power": ("power", {**_THROUGH, "power": 1, "scale": 1, "shift": 0}),
    "ElementWise": ("element-wise", {**_THROUGH, "operation": _made("ElementWiseFunctors.Add")}),
    "Concat": ("concat", {**_THROUGH, "dim": 3}),
    "Split": ("split", {**_THROUGH, "no_copy": False}),
    "Identity": ("identity", _THROUGH),
    "Reshape": ("reshape", {**_THROUGH, "shape": None}),
    "Crop": ("crop", {**_THROUGH, "crop_size": None, "random_crop": False, "random_mirror": False}),
    "Dropout": ("dropout", {**_SINK, "ratio": 0.5, "auto_scale": True}),
    "RandomMask": ("random-mask", {**_SINK, "ratio": 0.5}),
    "SoftmaxLoss": ("softmax-loss", _CLASS_LOSS),
    "MultinomialLogisticLoss": ("multinomial-logistic-loss", _CLASS_LOSS),
    "SoftlabelSoftmaxLoss": ("softlabel-softmax-loss", {**_LOSS, "dim": -2}),
    "SquareLoss": ("square-loss", _LOSS),
    "HingeLoss": ("hinge-loss", _LOSS),
    "BinaryCrossEntropyLoss": ("binary-cross-entropy-loss", _LOSS),
    "GaussianKLLoss": ("gauss-kl-loss", {**_LOSS, "bottoms": (Symbol("mu"), Symbol("sigma"))}),
    "WassersteinLoss": ("wasserstein-loss", {**_SINK, "M": None, "lambda": None, "sinkhorn_iter": 50}),
    "Accuracy": ("accuracy", {**_SINK, "dim": -2, "report_error": False}),
    "BinaryAccuracy": ("binary-accuracy", {**_SINK, "threshold": 0.0, "report_error": False}),
    "MemoryOutput": ("memory-output", _SINK),
    "HDF5Output": ("hdf5-output", {**_SINK, "datasets": (), "filename": None, "force_overwrite": False}),
}
LAYER_KINDS = tuple(f"{kind}Layer" for kind in _LAYERS)

# The parameters that a layer stores, in a snapshot's order.
ROLES = {"Convolution": ("filter", "bias"), "InnerProduct": ("weight", "bias"), "TiedInnerProduct": ("bias",)}


def defaults_of(kind: str) -> dict[str, Any]:
    """Return the fields of a layer such as "PoolingLayer"; none if Mocha has no such layer."""
    if kind not in LAYER_KINDS:
        return {}
    name, fields = _LAYERS[kind.removesuffix("Layer")]
    return {"name": name, **fields}
