"""The original's saved estimators: objects from its NumPy back end, and dicts from its TensorFlow one."""

import pickle
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from rewarm.errors import FormatError, ModelError
from rewarm.formats.dbn.network import (
    CLASSIFIER,
    DEFAULTS,
    OUTPUT_BIAS,
    OUTPUT_WEIGHTS,
    RBM,
    REGRESSOR,
    UNSUPERVISED,
    BeliefNetwork,
    SettingError,
    checked_settings,
    hidden_keys,
)
from rewarm.formats.dbn.unpickling import Global, Pairs, PickledCall, array_of, unpickle

_ALLOWED = re.compile(
    rf"dbn(\.models)? ({'|'.join(DEFAULTS)})|dbn\.activations (Sigmoid|ReLU)ActivationFunction"
    r"|tensorflow[\w.]* (sigmoid|relu)"
)
_ACTIVATION_CLASSES = {"sigmoid": "SigmoidActivationFunction", "relu": "ReLUActivationFunction"}


def read_pickle(content: bytes, place: str) -> BeliefNetwork:
    saved = unpickle(content, place, _ALLOWED)
    try:
        return _network(saved, place)
    except SettingError as error:
        raise FormatError(f"{place}: {error}") from error
    except (LookupError, ValueError, TypeError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise FormatError(
            f"{place} holds no fitted deep belief network ({cause:.200}). Pass a file that save() wrote after fit()."
        ) from error


def _attributes(saved: Any) -> dict[str, Any]:
    state = saved.state if isinstance(saved, PickledCall) else saved
    if not isinstance(state, Pairs):
        raise ValueError("an estimator is missing")
    return state.named()


def _kind(saved: Any, attributes: Mapping[str, Any]) -> str:
    if isinstance(saved, PickledCall):
        return saved.maker.name
    if "unsupervised_dbn" in attributes:
        return CLASSIFIER if "idx_to_label_map" in attributes else REGRESSOR
    return UNSUPERVISED if "rbm_layers" in attributes else RBM


def _network(saved: Any, place: str) -> BeliefNetwork:
    own = _attributes(saved)
    kind = _kind(saved, own)
    stack = _attributes(own["unsupervised_dbn"]) if kind in (CLASSIFIER, REGRESSOR) else own
    if kind != RBM and not stack["rbm_layers"]:
        raise ValueError("it was never fitted")
    listed = [saved] if kind == RBM else stack["rbm_layers"]
    if len({id(each) for each in listed}) < len(listed):
        raise ValueError("a layer occurs twice")
    machines = [_attributes(each) for each in listed]
    weights, widths = _hidden_weights(machines, place)
    # The weights, not arguments that may have been changed after fitting, say what the network is.
    given = {name: _plain(value, place) for name, value in (stack | own).items() if name in DEFAULTS[kind]}
    given |= {"hidden_layers_structure": widths[1:], "n_hidden_units": widths[1]}
    [given["activation_function"]] = {_activation(each) for each in machines}
    settings = checked_settings(kind, given)
    if kind in (RBM, UNSUPERVISED) or "W" not in own:
        return BeliefNetwork(kind, settings, widths[0], weights=weights)
    matrix, bias = _floats(own["W"], place), _floats(own["b"], place)
    matrix = matrix if isinstance(saved, PickledCall) else matrix.T
    if bias.ndim != 1 or not bias.size or matrix.shape != (bias.size, widths[-1]):
        raise ValueError(f"the output weights are {matrix.shape}, after {widths[-1]} hidden units")
    classes = _labels(own["idx_to_label_map"], bias.size, place) if kind == CLASSIFIER else np.zeros(0)
    order = np.argsort(classes) if classes.size else np.arange(bias.size)
    weights |= {OUTPUT_WEIGHTS: np.ascontiguousarray(matrix[order]), OUTPUT_BIAS: bias[order]}
    return BeliefNetwork(kind, settings, widths[0], bias.size, tuple(np.sort(classes).tolist()), weights=weights)


def _hidden_weights(machines: list[dict[str, Any]], place: str) -> tuple[dict[str, np.ndarray], list[int]]:
    weights: dict[str, np.ndarray] = {}
    widths: list[int] = []
    if len({id(each["W"]) for each in machines}) < len(machines):
        raise ValueError("two layers have the same weights")
    for layer, machine in enumerate(machines, 1):
        arrays = matrix, hidden, visible = [_floats(machine[name], place) for name in "Wcb"]
        widths = widths or [visible.size]
        if matrix.shape != (*hidden.shape, *visible.shape) or visible.shape != (widths[-1],) or hidden.ndim != 1:
            raise ValueError(f"the arrays of layer {layer} do not fit together")
        weights |= zip(hidden_keys(layer), arrays, strict=True)
        widths.append(hidden.size)
    if not all(widths):
        raise ValueError("a layer is empty")
    return weights, widths


def _activation(machine: Mapping[str, Any]) -> str:
    function = machine["_activation_function_class"]
    return function.name.lower().removesuffix("activationfunction") if isinstance(function, Global) else ""


def _floats(value: Any, place: str) -> np.ndarray:
    array = array_of(value, place)
    if array.dtype.kind != "f":
        raise ValueError("some weights are not floating-point numbers")
    with np.errstate(all="ignore"):
        return np.array(array, np.float32, order="C")


def _plain(value: Any, place: str) -> Any:
    if isinstance(value, PickledCall) and value.maker.name == "scalar":
        array = array_of(value, place)
        value = (
            array.tobytes().decode("utf-32-be" if array.dtype.byteorder == ">" else "utf-32-le")
            if array.dtype.kind == "U"
            else array.item()
        )
        value = value.rstrip("\0") if isinstance(value, str) else value
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _labels(table: Pairs, count: int, place: str) -> np.ndarray:
    pairs = [(_plain(index, place), _plain(label, place)) for index, label in table.items]
    if not all(isinstance(each, str | int | float) and len(str(each)) < 1000 for pair in pairs for each in pair):
        raise ValueError("a label is neither a number nor short text")
    by_index = dict(pairs)
    labels = np.array([by_index[index] for index in range(count)])
    if labels.dtype.kind == "O" or len(np.unique(labels)) < count:
        raise ValueError("its labels cannot be told apart")
    return labels


def pickled(network: BeliefNetwork, place: str) -> bytes:
    """Return the pickle that the original's NumPy back end would write."""
    settings, hidden = network.settings, network.widths[1:]
    keys = [key for layer in range(1, len(hidden) + 1) for key in hidden_keys(layer)]
    lacking = [
        key for key in keys + [OUTPUT_WEIGHTS, OUTPUT_BIAS] * bool(network.outputs) if key not in network.weights
    ]
    if lacking:
        raise ModelError(f"{place}: the model has no weights for {lacking[0]}. Finish its training first.")
    machines = [_machine(network, layer) for layer in range(1, len(hidden) + 1)]
    result = machines[0]
    if network.kind != RBM:
        own = {name: settings[name] for name in DEFAULTS[UNSUPERVISED]}
        result = _instance(UNSUPERVISED, own | {"rbm_layers": machines, "rbm_class": Global("dbn.models", RBM)})
    if network.kind in (CLASSIFIER, REGRESSOR):
        result = _instance(network.kind, _output_layer(network) | {"unsupervised_dbn": result})
    return pickle.PROTO + b"\x02" + _instructions(result) + pickle.STOP


def _instance(kind: str, attributes: dict[str, Any]) -> PickledCall:
    return PickledCall(Global("dbn.models", kind), (), attributes)


def _machine(network: BeliefNetwork, layer: int) -> PickledCall:
    settings = network.settings
    own = {name: settings.get(f"{name}_rbm", settings.get(name)) for name in DEFAULTS[RBM]}
    own |= {name: network.weights[key].astype(float) for name, key in zip("Wcb", hidden_keys(layer), strict=True)}
    own |= {"n_visible_units": network.widths[layer - 1], "n_hidden_units": network.widths[layer]}
    activation = Global("dbn.activations", _ACTIVATION_CLASSES[settings["activation_function"]])
    return _instance(RBM, own | {"_activation_function_class": activation})


def _output_layer(network: BeliefNetwork) -> dict[str, Any]:
    own = {name: network.settings[name] for name in DEFAULTS[network.kind].keys() - DEFAULTS[UNSUPERVISED].keys()}
    own |= {name: network.settings[name] for name in ("batch_size", "verbose")}
    own |= {"p": 1 - own["dropout_p"], "unsupervised_dbn_class": Global("dbn.models", UNSUPERVISED)}
    if network.outputs:
        own |= {name: network.weights[key].astype(float) for name, key in (("W", OUTPUT_WEIGHTS), ("b", OUTPUT_BIAS))}
        own["num_classes"] = network.outputs
    if network.classes:
        own["idx_to_label_map"] = dict(enumerate(network.classes))
        own["label_to_idx_map"] = {label: index for index, label in enumerate(network.classes)}
    return dict(sorted(own.items()))


def _instructions(value: Any) -> bytes:
    """`pickle` only names classes that it can import, so the structure around the values is spelled out here."""
    if isinstance(value, Global):
        return pickle.GLOBAL + f"{value.module}\n{value.name}\n".encode()
    if isinstance(value, PickledCall):
        state = b"".join(_instructions(each) for pair in value.state.items() for each in pair)
        made = _instructions(value.maker) + pickle.EMPTY_TUPLE + pickle.NEWOBJ
        return made + pickle.MARK + state + pickle.DICT + pickle.BUILD
    if isinstance(value, list):
        return pickle.MARK + b"".join(map(_instructions, value)) + pickle.LIST
    # The old name of NumPy's module is the one that all its versions open.
    return pickle.dumps(value, 2)[2:-1].replace(b"cnumpy._core.multiarray\n", b"cnumpy.core.multiarray\n", 1)
