"""Which options exist, so that none that matters is passed over in silence."""

import difflib
from collections.abc import Iterator

from rewarm.errors import FormatError
from rewarm.formats.darknet.cfg import YOLOR_KINDS, Cfg, Section
from rewarm.formats.darknet.heads import has_yolor_boxes
from rewarm.model import custom

_MAX_LISTED = 20

# Read, or without effect on results (scheduling, display, tracking after detection, OpenCV's own).
_EVERY_LAYER = "stopbackward onlyforward dont_update learning_rate dontload dontloadscales stream wait_stream"
_HEAD = "anchors classes num max jitter resize random"
_ACCEPTED = {
    "net": """batch subdivisions width height channels inputs momentum decay learning_rate learning_rate_min
        max_batches burn_in power policy step scale steps scales gamma sgdr_cycle sgdr_mult adam B1 B2 eps angle
        aspect hue saturation exposure min_crop max_crop min_ratio max_ratio flip gaussian_noise mixup cutmix mosaic
        letter_box label_smooth_eps resize_step loss_scale use_cuda_graph optimized_memory workspace_size_limit_MB
        max_chart_loss show_receptive_field augment_speed max_epochs seen time_steps""",
    "convolutional": """filters size stride stride_x stride_y pad padding dilation groups activation
        batch_normalize share_index flipped bin_output angle xnor binary""",
    "local": "filters size stride pad activation",
    "depthwise": "filters size stride pad padding activation batch_normalize",
    "se": "filters",
    "gru": "output batch_normalize tanh",
    "lstm": "output batch_normalize",
    "rnn": "output hidden activation batch_normalize shortcut",
    "crnn": "output hidden activation batch_normalize shortcut size stride dilation pad padding groups",
    **dict.fromkeys(("implicit", "implicit_add", "implicit_mul"), "filters mean std"),
    **dict.fromkeys(YOLOR_KINDS, "from"),
    "route_lhalf": "layers",
    "detection": """classes side num softmax sqrt rescore jitter max random forced reorg object_scale noobject_scale
        class_scale coord_scale""",
    "connected": "output activation batch_normalize",
    "batchnorm": "",
    "activation": "activation",
    "maxpool": "size stride stride_x stride_y padding out_channels strideW strideH",
    "local_avgpool": "size stride stride_x stride_y padding",
    "avgpool": "",
    "dropout": "probability dropblock_size_rel dropblock_size_abs",
    "route": "layers groups group_id",
    "channel_slice": "from start end axis",
    "channel_shuffle": "groups",
    "shortcut": "from activation alpha beta weights_normalization",
    "sam": "from activation",
    "scale_channels": "from scale_wh activation",
    "upsample": "stride scale",
    "reorg": "stride reverse extra",
    "reorg3d": "stride reverse",
    "crop": "crop_width crop_height noadjust",
    "empty": "",
    "softmax": "groups temperature noloss tree",
    "cost": "type scale",
    "region": f"""{_HEAD} softmax rescore thresh bias_match coord_scale object_scale noobject_scale class_scale
        absolute log sqrt mask_scale tree""",
    "yolo": f"""{_HEAD} mask scale_x_y new_coords ignore_thresh iou_thresh iou_loss iou_normalizer obj_normalizer
        cls_normalizer delta_normalizer max_delta objectness_smooth label_smooth_eps counters_per_class nms_kind
        beta_nms uc_normalizer show_details track_history_size sim_thresh dets_for_track dets_for_show
        track_ciou_norm embedding_layer thresh nms_threshold""",
}

_ACCEPTED["Gaussian_yolo"] = _ACCEPTED["yolo"] + " truth_thresh map"
_ONLY_PREDICT = ("detection", "Gaussian_yolo", "rnn", "crnn", "gru", "lstm")

# Not implemented. Each has the value that turns it off.
_CHANGES_OUTPUTS = {
    "convolutional": "antialiasing=0 coordconv=0 cbn=0",
    "depthwise": "flipped=0",
    "se": "reduction=",  # two ports take it, and gate differently
    "rnn": "logistic=0",
    "crnn": "xnor=0 output_filters= hidden_filters=",
    "implicit": "atoms=1",
    "detection": "coords=4",
    "Gaussian_yolo": "yolo_point=center",
    "maxpool": "maxpool_depth=0 antialiasing=0 maxpool_zero_nonmax=0",
    "shortcut": "weights_type=none",
    "reorg": "flatten=0",
    "softmax": "spatial=0",
    "region": "coords=4 classfix=0 background=0",
}
_EVERY_LAYER_IN_TRAINING = "clip=0 burnin_update=0 train_only_bn=0 smooth=0 truth=0 numload=0 dontsave=0"
_CHANGES_TRAINING = {
    "net": """blur=0 mosaic_bound=0 ema_alpha=0 track=0 sequential_subdivisions= seq_scales= try_fix_nan=0 center=0
        weights_reject_freq=0 equidistant_point=0 badlabels_rejection_percentage=0 num_sigmas_reject_badlabels=0
        dynamic_minibatch=0 contrastive=0 contrastive_jit_flip=0 contrastive_color=0 unsupervised=0 attention=0
        adversarial_lr=0 random=0""",
    "convolutional": "assisted_excitation=0 sway=0 rotate=0 stretch=0 stretch_sway=0 grad_centr=0 reverse=0 dot=0",
    "dropout": "dropblock=0",
    "crop": "flip=0 angle=0 saturation=1 exposure=1 shift=0",
    "cost": "ratio=0 noobj=1 thresh=0",
    "region": "map= focal_loss=0",
    "yolo": "map= focal_loss=0 truth_thresh=1 iou_thresh_kind=iou",
}


def require_supported(cfg: Cfg) -> None:
    """Refuse, all at once, the layers and options without which the outputs would be wrong."""
    unknown: dict[str, list[int]] = {}
    for section in cfg.layers:
        if section.kind not in (*_ACCEPTED, *custom.registered()) or section.kind == "net":
            unknown.setdefault(section.kind, []).append(section.line)
    faults = [f"[{kind:.60}] on line {', '.join(map(str, lines[:_MAX_LISTED]))}" for kind, lines in unknown.items()]
    faults += _grouped(_switched_on(cfg, _CHANGES_OUTPUTS, ""))
    if faults:
        raise FormatError(
            f"{cfg.net.file} uses layers or options that rewarm does not implement, and would give wrong results "
            f"without. {custom.HOW_TO_ADD}, or use a variant of the net that lacks them:"
            + "".join(f"\n  {each}" for each in faults)
        )


def require_trainable(cfg: Cfg) -> None:
    """Refuse what rewarm implements for prediction alone."""
    faults = [f"[{each.kind}] on line {each.line}" for each in _built_in(cfg) if each.kind in _ONLY_PREDICT]
    faults += _grouped(_switched_on(cfg, {"net": "time_steps=1", "convolutional": "xnor=0 binary=0"}, ""))
    faults += _grouped(_switched_on(cfg, {"softmax": "tree=", "region": "tree="}, ""))
    faults += ["YOLOR's form of boxes"] * any(has_yolor_boxes(cfg, each) for each in cfg.layers)
    if faults:
        raise FormatError(
            f"{cfg.net.file} can predict, but rewarm does not train or test {', '.join(faults[:_MAX_LISTED])}. "
            "Use a variant of the net that lacks them."
        )


def unimplemented_in_training(cfg: Cfg) -> list[str]:
    found = _grouped(_switched_on(cfg, _CHANGES_TRAINING, _EVERY_LAYER_IN_TRAINING))
    return [f"{cfg.net.file}: {each} is not implemented. Training goes on without it." for each in found]


def remark_on_unknown_keys(cfg: Cfg) -> None:
    known = {kind: _known(kind) for kind in _ACCEPTED}
    for section in _built_in(cfg):
        for key in section.options:
            if key not in known[section.kind] and len(cfg.remarks) < 10 * _MAX_LISTED:
                near = difflib.get_close_matches(key[:60], known[section.kind], n=1)
                remedy = f"Did you mean {near[0]}?" if near else "It may belong to another fork."
                section.remark(key, f"[{section.kind}] has no option {key!r:.60}, so it has no effect. {remedy}")


def _built_in(cfg: Cfg) -> list[Section]:
    return [section for section in (cfg.net, *cfg.layers) if section.kind not in custom.registered()]


def _known(kind: str) -> set[str]:
    lists = [table.get(kind, "") for table in (_ACCEPTED, _CHANGES_OUTPUTS, _CHANGES_TRAINING)]
    lists += [_EVERY_LAYER_IN_TRAINING, "" if kind == "net" else _EVERY_LAYER]
    return {each.partition("=")[0] for each in " ".join(lists).split()}


def _switched_on(cfg: Cfg, table: dict[str, str], common: str) -> Iterator[tuple[Section, str]]:
    for section in _built_in(cfg):
        for entry in f"{table.get(section.kind, '')} {common}".split():
            key, _, off = entry.partition("=")
            if key in section and (section.number(key, 0) != int(off) if off.isdigit() else section.text(key) != off):
                yield section, key


def _grouped(found: Iterator[tuple[Section, str]]) -> list[str]:
    lines: dict[str, list[str]] = {}
    for section, key in found:
        lines.setdefault(f"{key}={section.text(key):.60} in [{section.kind}]", []).append(str(section.options[key][1]))
    return [f"{what} on line {', '.join(numbers[:_MAX_LISTED])}" for what, numbers in lines.items()]
