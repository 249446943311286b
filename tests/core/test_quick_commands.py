"""The quick reading of a command line is Typer's, or none."""

import functools
import importlib
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from PIL import Image

from rewarm.cli import quick


def as_typer_reads(command, words):
    found, app = {}, typer.Typer()
    app.command()(functools.wraps(command)(lambda **arguments: found.update(arguments)))
    app(words, standalone_mode=False)
    return found


def command_named(name):
    return getattr(importlib.import_module(f"rewarm.cli.commands.{name}"), name)


@pytest.mark.parametrize(
    "line",
    [
        "detect a.cfg b.jpg",
        "detect a.cfg --weights w b.jpg --threshold=0.5 c.jpg --no-clip --json --set a=1 --set b=2 --nms 0 --nms 1",
        "classify a b --top 3 --mean 1,2,3",
        "predict a b.npy --allow-missing --engine native",
    ],
)
def test_both_give_the_same_arguments(line):
    name, *words = line.split()
    assert quick.arguments_for(command_named(name), words) == as_typer_reads(command_named(name), words)


@pytest.mark.parametrize("line", ["a", "a b --help", "a b --thresh 1", "a b --threshold high", "a b --no-json"])
def test_help_and_mistakes_are_left_to_typer(line):
    assert quick.arguments_for(command_named("detect"), line.split()) is None


def test_a_plain_launch_loads_no_pydantic():
    script = "import sys; from rewarm.cli.main import run; run(['detect', 'a', 'b']); print('pydantic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


def test_detect_builds_its_net_once(cli, tmp_path, monkeypatch):
    from rewarm.formats.darknet import graphs

    built, build = [], graphs.build
    monkeypatch.setattr(graphs, "build", lambda *given, **named: built.append(1) or build(*given, **named))
    Image.new("RGB", (32, 32)).save(tmp_path / "a.png")
    net = Path(__file__).parents[1] / "recorded/darknet/detector"
    status, *_ = cli("detect", f"{net}.cfg", tmp_path / "a.png", "--weights", f"{net}.weights", "--engine", "torch")
    assert (status, len(built)) == (0, 1)


def test_a_png_loads_few_of_pillow_s_plugins(tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "a.png")
    script = "import sys; from rewarm.files import images; print(images.is_image('a.png'), *sys.modules)"
    verdict, *modules = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert verdict == "True" and "PIL.PngImagePlugin" in modules and "PIL.PdfImagePlugin" not in modules
