"""The public names, signatures and commands. More may come; none in fixtures/public.txt may go or change.

`python -m tests.core.test_public` prints today's list in the fixture's form.
"""

import dataclasses
import inspect
from pathlib import Path

import pytest
import typer

import rewarm
from rewarm.api.net import Net
from rewarm.api.training import Run
from rewarm.cli.commands import caffe
from rewarm.cli.darknet import arguments as darknet_arguments
from rewarm.cli.darknet.commands import COMMANDS
from rewarm.cli.main import build_app
from rewarm.cli.waifu2x import converting, training
from rewarm.cli.waifu2x import flags as waifu2x_flags
from rewarm.engines.device import Device, Placement
from rewarm.model.description import Description, Layer
from rewarm.report.profile import Profile, Row
from rewarm.tasks.classify import ClassScore
from rewarm.tasks.detect import Detection

PINNED = Path(__file__).with_name("fixtures") / "public.txt"
RETURNED = (Net, Run, Placement, Device, Description, Layer, ClassScore, Detection, Profile, Row)


def parameters_of(function):
    """Keyword-only parameters follow a "*"."""
    words = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        words.append(str(each.replace(annotation=each.empty)).replace(", ", ","))
    return [word for word in words if word != "self"]


def members_of(cls):
    fields = [each.name for each in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    own = {name for base in cls.__mro__ if base.__module__.startswith("rewarm") for name in vars(base)}
    for name in sorted(own.union(fields)):
        if not name.startswith(("_", "set_")):
            member = getattr(cls, name, None)
            yield name, parameters_of(member) if inspect.isroutine(member) else []


def python_names():
    for module in (rewarm, rewarm.dbn, rewarm.dnn):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if isinstance(value, int):
                yield path, [str(value)]
            elif value in (rewarm.Model, rewarm.dnn.Net, rewarm.RewarmError, rewarm.RewarmWarning):
                yield path, []  # users never construct these
            else:
                yield path, parameters_of(value)
            if inspect.isclass(value):
                yield from ((f"{path}.{member}", words) for member, words in members_of(value))
    for cls in RETURNED:
        yield from ((f"{cls.__name__}.{member}", words) for member, words in members_of(cls))


def commands():
    for name, command in sorted(typer.main.get_command(build_app()).commands.items()):
        arguments = [each.name.upper() for each in command.params if each.param_type_name == "argument"]
        options = [word for each in command.params for word in (*each.opts, *each.secondary_opts) if word[0] == "-"]
        yield f"rewarm {name}", [*arguments, "*", *sorted(options)]


def original_commands():
    """These read their own arguments, so Typer does not know their flags."""
    shared = (*waifu2x_flags.PLACEMENT, *waifu2x_flags.WITHOUT_EFFECT)
    flags = {
        "caffe flags": caffe.FLAGS,
        "darknet flags": f"{darknet_arguments.SWITCHES} {darknet_arguments.VALUED}".split(),
        "waifu2x flags": (*converting.FLAGS, *shared),
        "waifu2x train flags": (*training.FLAGS, *training.SETTINGS, *shared),
        **{f"darknet {' '.join(words)}": () for words in COMMANDS},
    }
    for name, words in flags.items():
        yield f"rewarm {name}", ["*", *sorted({f"-{word}" for word in words})]


def keeps(old, new):
    """Positional words keep their places, named ones stay, and a new parameter has a default."""
    positional = old[: old.index("*")] if "*" in old else old
    added = set(new) - set(old)
    optional = all("=" in word or word.startswith(("*", "-")) for word in added)
    return new[: len(positional)] == positional and set(old) - {"*"} <= set(new) and optional


def test_nothing_public_has_gone_or_changed():
    today = dict([*python_names(), *commands(), *original_commands()])
    pinned = {
        name: words.split() for name, _, words in (line.partition(":") for line in PINNED.read_text().splitlines())
    }
    assert len(pinned) > 100
    changed = {name: today.get(name) for name in pinned if name not in today or not keeps(pinned[name], today[name])}
    assert not changed


@pytest.mark.parametrize(
    ("new", "kept"),
    [
        ("a b=1 c=2 * y=0 z=0", True),
        ("b=1 a * z=0", False),
        ("a b=2 * z=0", False),
        ("a b=1", False),
        ("a b=1 * z=0 needed", False),
    ],
)
def test_only_additions_keep_a_signature(new, kept):
    assert keeps(["a", "b=1", "*", "z=0"], new.split()) == kept


if __name__ == "__main__":
    for name, words in [*python_names(), *commands(), *original_commands()]:
        print(f"{name}:", *words)
