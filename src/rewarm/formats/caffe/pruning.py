"""What a net does not need in order to predict: its losses, its scoring, and whatever serves only those."""

import re
from collections.abc import Collection

from rewarm.errors import ModelError
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.selection import feeding_layers, is_fork_source, is_known, is_loss, kind_of, translator_of

_SCORING_NAME = re.compile(r"(?i:loss|accuracy|evaluat)|^Eval|Eval$|^mAP$")
_SCORE_NAME = re.compile(r"(loss|acc|accuracy|error)[\d_]*", re.IGNORECASE)
_WRITER_NAME = re.compile("write|save", re.IGNORECASE)  # such as DeepLab's MatWrite
_TRUTH_NAME = re.compile(r"label|^gt|_gt$|truth|target|_weights$|^sem$|^geo$", re.IGNORECASE)
_NO_TRUTH = ("im_info", "rois", "depth", "hha")
# In training these pick from their first bottom, or add to it, by the ground truth. Prediction takes it whole.
_TRAINING_DETOURS = ("ProposalTargetLayer", "ProposalTarget", "AssistedExcitation")
_DETECTION_DEFAULTS = {"keep_top_k": 200, "confidence_threshold": 0.01}


def is_scoring(layer: Message) -> bool:
    """An unknown layer gives itself away by its type, its loss_weight, or its name if it compares blobs."""
    if not is_known(layer):
        named = len(layer.bottom) > 1 and _SCORE_NAME.fullmatch(layer.name)
        named = named or (not layer.top and _WRITER_NAME.search(kind_of(layer)))
        return bool(layer.bottom and (named or _SCORING_NAME.search(kind_of(layer)) or any(layer.loss_weight)))
    compares = layer.type == "CTCGreedyDecoder" and len(layer.bottom) == 2
    return is_loss(layer) or layer.type in ("Accuracy", "EltwiseAccuracy", "DetectionEvaluate") or compares


def truth_tops(layer: Message) -> set[str]:
    """Return the tops of a data layer that hold ground truth, as far as their names and places tell."""
    pair = len(layer.top) == 2 and layer.type != "Input"
    return {top for top in layer.top[1:] if _TRUTH_NAME.search(top) or (pair and top not in _NO_TRUTH)}


def without_scoring(layers: list[Message], keeps_known: bool = False) -> list[Message]:
    """Cut the losses and accuracies, and all that serves only them, so that the scores are the outputs.

    With `keeps_known` only unknown ones go. A layer that computes a result of its own always stays.
    """
    layers = [new for layer in layers for new in _for_prediction(layer, layers)]
    fed = {top for layer in feeding_layers(layers) for top in layer.top}
    read = {bottom for layer in layers for bottom in layer.bottom if bottom not in layer.top}
    supervised = _supervised(layers)
    wanted: set[str] = set()
    kept: list[Message] = []
    for layer in reversed(layers):
        free = supervised.get(layer, layer.bottom)
        if is_scoring(layer) and not (keeps_known and is_known(layer)):
            count = 2 if layer.type == "ContrastiveLoss" else 1 if is_known(layer) else len(free)
            if not layer.bottom or layer.bottom[0] in free or not is_known(layer):
                wanted.update([bottom for bottom in free if bottom not in fed][:count])
            continue
        if layer in supervised and wanted.isdisjoint(layer.top) and (read.intersection(layer.top) or not free):
            wanted.update([bottom for bottom in free if bottom not in fed][:1])
            continue
        ends = layer.bottom and not any(layer.loss_weight) and not read.issuperset(layer.top)
        if ends or wanted.intersection(layer.top) or layer.type == "HDF5Output" or (keeps_known and is_known(layer)):
            kept.append(layer)
            wanted.update(layer.bottom)
    return kept[::-1] if any(layer.bottom for layer in kept) else layers


def _supervised(layers: list[Message]) -> dict[Message, list[str]]:
    """Return the layers that prediction cannot run for want of ground truth, each with its other bottoms.

    The labels of Caffe's own data layers can be fed, so they only rule out unknown layers.
    """
    truth: set[str] = set()
    lost: set[str] = set()
    found = {}
    for layer in layers:
        if not layer.bottom:
            truth |= truth_tops(layer)
            lost |= truth_tops(layer) if is_fork_source(layer) else set()
        elif lost.intersection(layer.bottom) or (truth.intersection(layer.bottom) and not is_known(layer)):
            found[layer] = [bottom for bottom in layer.bottom if bottom not in lost | truth]
            lost.update(layer.top)
        elif truth.issuperset(layer.bottom):
            truth.update(layer.top)
    return found


def _for_prediction(layer: Message, layers: list[Message]) -> list[Message]:
    """Return the layer, or what does its work when there is no ground truth."""

    def made(type: str, bottom: list[str], top: str, **settings: Message) -> Message:
        return Message("Layer", layer.place, name=top, type=type, bottom=bottom, top=[top], **settings)

    if kind_of(layer) in _TRAINING_DETOURS and layer.bottom and layer.top and not translator_of(layer):
        # Its other tops are ground truth, so a layer stays to say so.
        rest = layer.changed(top=layer.top[1:], bottom=layer.bottom[1:])
        return [made("Split", layer.bottom[:1], layer.top[0]).changed(name=layer.name), *[rest] * bool(rest.top)]
    if layer.type == "DecodeBBox" and len(layer.bottom) == 3:
        return [layer.changed(bottom=layer.bottom[:2], propagate_down=None)]
    if layer.type != "MultiBoxLoss" or len(layer.bottom) < 4 or any(each.type == "DetectionOutput" for each in layers):
        return [layer]
    loss, (offsets, scores, priors) = layer.multibox_loss_param, layer.bottom[:3]
    shared = ("num_classes", "share_location", "background_label_id", "code_type")
    settings = Message(
        "detection_output_param", **{name: getattr(loss, name) for name in shared}, **_DETECTION_DEFAULTS
    )
    settings.add("variance_encoded_in_target", loss.encode_variance_in_target)
    settings.add("nms_param", Message("Suppression", nms_threshold=0.45, top_k=400))
    by_class = Message("reshape_param", shape=Message("Shape", dim=[0, -1, loss.num_classes]))
    squash = {"softmax_param": Message("softmax_param", axis=2)} if loss.conf_loss_type == "SOFTMAX" else {}
    return [
        made("Reshape", [scores], f"{scores}_reshape", reshape_param=by_class),
        made("Softmax" if squash else "Sigmoid", [f"{scores}_reshape"], f"{scores}_softmax", **squash),
        made("Flatten", [f"{scores}_softmax"], f"{scores}_flatten"),
        made(
            "DetectionOutput", [offsets, f"{scores}_flatten", priors], "detection_out", detection_output_param=settings
        ),
    ]


def needed_for(layers: list[Message], blobs: Collection[str]) -> list[Message]:
    """Return the layers that compute these blobs."""
    wanted, kept = set(blobs), []
    for layer in reversed(layers):
        if wanted.intersection(layer.top):
            kept.append(layer)
            wanted.update(layer.bottom)
    if missing := [blob for blob in blobs if not any(blob in layer.top for layer in kept)]:
        raise ModelError(f"The setting outputs names {', '.join(missing)}, which no layer of the net makes.")
    return kept[::-1]


def computable_ends(layers: list[Message]) -> list[str]:
    """Return the last blobs before the unknown layers."""
    beyond: set[str] = set()
    ends: dict[str, None] = {}
    for layer in layers:
        if beyond.intersection(layer.bottom) or not (is_known(layer) or is_fork_source(layer)):
            beyond.update(layer.top)
        elif layer.bottom:
            ends = {blob: None for blob in ends if blob not in layer.bottom} | dict.fromkeys(layer.top)
    # A blob that an unknown layer changes in place has no name left for its earlier value.
    return [blob for blob in ends if blob not in beyond]
