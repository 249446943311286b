"""`--help`, in the words of a command line. Typer's own shows Python's types."""

import inspect
from pathlib import Path
from typing import Any, get_args, get_type_hints

from typer.core import TyperCommand, TyperGroup

# Help loads no reader, so a test holds these against what each reader accepts.
SETTINGS = {
    "all": "mean input_scale channel_order std",
    "Caffe": "crop input_shape level more_weights outputs stage",
    "Darknet": (
        "derive hier_thresh hold_back letter_box statistics_momentum test_epochs test_every map_iou map_points "
        "map_rule map_threshold"
    ),
    "Mocha": (
        "net input_shape data_scale method max_iter regu_coef lr_policy mom_policy beta1 beta2 epsilon gamma rho eps"
    ),
    "Torch7": (
        "method noise_level scale style color loss update_criterion learning_rate learning_rate_decay batch_size "
        "crop_size max_size patches inner_epoch epoch resume_epoch validation_rate validation_crops "
        "active_cropping_rate active_cropping_tries nr_rate jpeg_chroma_subsampling_rate downsampling_filters "
        "resize_blur_min resize_blur_max random_half_rate random_color_noise_rate random_overlay_rate "
        "random_unsharp_mask_rate random_blur_rate random_blur_size random_blur_sigma_min random_blur_sigma_max "
        "pairwise_flip pairwise_y_binary input_shape project net"
    ),
}

# The commands that never train or test leave out the settings that only those read.
_TRAINING_COMMANDS = ("inspect", "profile", "test", "train")
_TO_PREDICT = {
    "Darknet": "letter_box hier_thresh",
    "Mocha": "net input_shape data_scale",
    "Torch7": "input_shape project net",
}
_VALUES = {Path: "PATH", int: "N", float: "NUMBER"}


class _Help:
    help: str | None
    callback: Any
    get_params: Any

    def collect_usage_pieces(self, context: Any) -> list[str]:
        return [*(_argument(each) for each in self.shown(context, "argument")), "[OPTIONS]"]

    def format_help(self, context: Any, formatter: Any) -> None:
        formatter.write_usage(context.command_path, " ".join(self.collect_usage_pieces(context)))
        formatter.write_paragraph()
        formatter.write_text(inspect.cleandoc(self.help or ""))
        for title, rows in self.sections(context).items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def sections(self, context: Any) -> dict[str, list[tuple[str, str]]]:
        options, hints = self.shown(context, "option"), get_type_hints(self.callback)
        known = SETTINGS if context.info_name in _TRAINING_COMMANDS else SETTINGS | _TO_PREDICT
        settings = known.items() if any("--set" in each.opts for each in options) else ()
        return {
            "Arguments": [(_argument(each), each.help or "") for each in self.shown(context, "argument")],
            "Options": [(_option(each, hints.get(each.name)), _explanation(each)) for each in options],
            "Settings for --set, which each family's guide explains": [
                (family, ", ".join(names.split())) for family, names in settings
            ],
        }

    def shown(self, context: Any, kind: str) -> list[Any]:
        return [each for each in self.get_params(context) if each.param_type_name == kind and not each.hidden]


class Command(_Help, TyperCommand):
    pass


class Program(_Help, TyperGroup):
    def collect_usage_pieces(self, context: Any) -> list[str]:
        return ["COMMAND", "[ARGUMENTS]"]

    def sections(self, context: Any) -> dict[str, list[tuple[str, str]]]:
        summaries = {
            name: inspect.cleandoc(each.help or "").partition("\n\n")[0] for name, each in self.commands.items()
        }
        return {"Commands": sorted(summaries.items()), **super().sections(context)}


def _argument(argument: Any) -> str:
    name = (argument.metavar or argument.name).upper().replace("PICTURE", "IMAGE") + "..." * (argument.nargs != 1)
    return name if argument.required else f"[{name}]"


def _option(option: Any, hint: Any) -> str:
    names = ", ".join([*sorted(option.opts, key=len, reverse=True), *option.secondary_opts])
    while get_args(hint):  # list[Path] | None
        hint = get_args(hint)[0]
    value = option.metavar or _VALUES.get(hint) or option.opts[0].split("-")[-1].upper()
    return names if option.is_flag else f"{names} {value}"


def _explanation(option: Any) -> str:
    default = "" if option.is_flag or option.default is None else option.default
    if option.secondary_opts:
        default = (option.opts if option.default else option.secondary_opts)[0]
    note = " [required]" if option.required else f" [default: {default}]" * (default != "")
    return f"{option.help or ''}{note}"
