import re
from pathlib import Path

import pytest

import rewarm
from rewarm.cli.help import SETTINGS
from rewarm.cli.main import build_app
from rewarm.formats import preprocessing

DEFINITIONS = {"Caffe": 'name: "x"', "Darknet": "[net]", "Mocha": "using Mocha", "Torch7": "[{}]"}


def test_no_help_shows_a_python_type(cli):
    commands = {each.callback.__name__ for each in build_app().registered_commands} - {"run"}
    for words in [[], *([each] for each in sorted(commands))]:
        status, out, _ = cli(*words, "--help")
        assert (status, re.findall(r"<(?:bool|str|int|float|path|list)|\\\[", out)) == (0, []), words
    out = cli("classify", "--help")[1]
    assert re.search(r"(?s)DEFINITION IMAGES\.\.\..*--top N .*default: 5.*--json  .*Darknet .*letter_box", out)
    assert "map_iou" not in out and "map_iou" in cli("test", "--help")[1]
    assert re.search(r"--out PATH .*\[required\]", cli("compile", "--help")[1])


@pytest.mark.parametrize("family", DEFINITIONS)
def test_help_lists_the_settings_that_a_family_takes(family, tmp_path):
    (tmp_path / "model").write_text(DEFINITIONS[family])
    with pytest.raises(rewarm.RewarmError, match="It takes") as caught:
        rewarm.load(tmp_path / "model", settings={"unheard_of": 1})
    assert str(caught.value).partition("It takes: ")[2].rstrip(".").split(", ") == SETTINGS[family].split()
    assert list(preprocessing.SETTINGS) == SETTINGS["all"].split()


def test_the_command_line_uses_no_private_field_of_the_api():
    files = sorted(Path(rewarm.__file__).with_name("cli").rglob("*.py"))
    private = re.compile(r"(?<!self)\._(?!_|asdict|replace)\w+|\btasks\.predictor\b")
    assert len(files) > 20
    assert [(file.name, found) for file in files for found in private.findall(file.read_text("utf-8"))] == []
