"""The small programs that came with Caffe, as commands of `rewarm caffe`, with their arguments."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rewarm.errors import RewarmError

_BACKEND: dict[str, Any] = {"choices": ("lmdb", "leveldb"), "type": str.lower}
_SWITCH: dict[str, Any] = {"action": "store_true"}
_TRUTHS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def _parsed(tool: Callable[..., None], words: Sequence[str], arguments: dict[str, dict[str, Any]]) -> Any:
    """Flags take one dash or two."""
    parser = argparse.ArgumentParser(f"rewarm caffe {tool.__name__}", description=tool.__doc__, allow_abbrev=False)
    for name, settings in arguments.items():
        parser.add_argument(*([f"-{name}", name] if name.startswith("-") else [name]), **settings)
    switches = [name[1:] for name, settings in arguments.items() if settings.get("action") == "store_true"]
    return parser.parse_intermixed_args(list(_plain_switches(words, switches)))


def _plain_switches(words: Sequence[str], switches: list[str]) -> Iterator[str]:
    """gflags also writes a switch as -name=true, -name=false and -noname."""
    for word in words:
        name, _, value = word.lstrip("-").partition("=")
        if word.startswith("-") and name in switches and value.lower() in _TRUTHS:
            yield from [f"-{name}"] * _TRUTHS[value.lower()]
        elif not (word.startswith("-") and name.startswith("no") and name[2:] in switches):
            yield word


def convert_imageset(words: Sequence[str]) -> None:
    """Write the images of a list, each with its class number, to a new database."""
    arguments: dict[str, dict[str, Any]] = {
        "root": {"help": "the folder that the list's paths start from"},
        "listing": {"type": Path},
        "database": {"type": Path},
        "-backend": _BACKEND | {"default": "lmdb"},
        **dict.fromkeys(("-resize_height", "-resize_width"), {"type": int, "default": 0}),  # noqa: RUF024
        **dict.fromkeys(("-gray", "-shuffle", "-check_size", "-encoded"), _SWITCH),
        "-encode_type": {"default": "", "help": "store the images as png or jpg"},
    }
    flags = _parsed(convert_imageset, words, arguments)
    size = (max(flags.resize_height, 0), max(flags.resize_width, 0))
    if any(size) and not all(size):
        raise RewarmError("Give both -resize_height and -resize_width, or neither.")
    from rewarm.compat.caffe import tools
    from rewarm.compat.caffe.log import Log
    from rewarm.data.samples.base import Decoding

    decoding = Decoding(1 if flags.gray else 3, size if all(size) else ())
    encoding = flags.encode_type if flags.encoded or flags.encode_type else None
    places = (flags.root, flags.listing, flags.database, flags.backend)
    tools.convert_imageset(*places, decoding, flags.shuffle, flags.check_size, encoding, Log())


def compute_image_mean(words: Sequence[str]) -> None:
    """Print each channel's mean over a database, and write the mean image."""
    arguments: dict[str, dict[str, Any]] = {
        "database": {"type": Path},
        "output": {"type": Path, "nargs": "?"},
        "-backend": _BACKEND | {"help": "not needed: the database is recognised"},
    }
    flags = _parsed(compute_image_mean, words, arguments)
    from rewarm.compat.caffe import tools
    from rewarm.compat.caffe.log import Log
    from rewarm.files.outputs import require_replaceable

    if flags.output:
        require_replaceable(flags.output, flags.database)
    tools.compute_image_mean(flags.database, flags.output, Log())


def extract_features(words: Sequence[str]) -> None:
    """Run a net on its own data, and write each sample's values of some blobs to new databases."""
    arguments: dict[str, dict[str, Any]] = {
        "weights": {"type": Path},
        "net": {"type": Path},
        "blobs": {"help": "names, separated by commas"},
        "databases": {"help": "one for each blob, separated by commas"},
        "batches": {"type": int},
        "backend": _BACKEND,
        "mode": {"nargs": "?", "choices": ("CPU", "GPU"), "default": "CPU"},
        "gpu": {"nargs": "?", "type": lambda word: int(word.removeprefix("DEVICE_ID=")), "default": 0},
    }
    flags = _parsed(extract_features, words, arguments)
    from rewarm.compat.caffe import process, tools
    from rewarm.compat.caffe.log import Log
    from rewarm.compat.caffe.net import Net

    if flags.mode == "GPU":
        process.set_device(flags.gpu)
        process.set_mode_gpu()
    databases = list(map(Path, flags.databases.split(",")))
    net = Net(flags.net, flags.weights)
    tools.extract_features(net, flags.blobs.split(","), databases, flags.batches, flags.backend, Log())


def draw_net(words: Sequence[str]) -> None:
    """Draw a net, in the format of the image's suffix. Any but .dot needs Graphviz."""
    arguments: dict[str, dict[str, Any]] = {
        "net": {"type": Path},
        "image": {"type": Path},
        "-rankdir": {"choices": ("LR", "RL", "TB", "BT"), "default": "LR"},
        "-phase": {"choices": ("TRAIN", "TEST", "ALL"), "default": "ALL"},
        "-display_lrm": _SWITCH | {"help": "show the learning rates' multipliers"},
    }
    flags = _parsed(draw_net, words, arguments)
    from rewarm.compat.caffe import draw
    from rewarm.files.outputs import require_replaceable
    from rewarm.files.paths import existing
    from rewarm.formats.caffe.definition import open_definition
    from rewarm.formats.caffe.message import Message

    require_replaceable(flags.image, flags.net)
    net = open_definition(existing(flags.net), Message("State")).training.net
    phase = {"TRAIN": 0, "TEST": 1}.get(flags.phase)
    print(f"Drawing net to {flags.image}")
    draw.draw_net_to_file(net, flags.image, flags.rankdir, phase, flags.display_lrm)


TOOLS = {tool.__name__: tool for tool in (convert_imageset, compute_image_mean, extract_features, draw_net)}
