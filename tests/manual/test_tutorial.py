"""The tutorial, block by block."""

import json
import re
from pathlib import Path
from urllib.parse import urlsplit

import rewarm
from rewarm.cli.commands.demo import _write_project
from tests.manual.pages import DOCS, blocks, command_lines
from tests.server.conftest import serve  # noqa: F401


def demo_with_a_short_schedule():
    """The demo has a test of its own. Here the run ends soon after the step at which the tutorial stops it."""
    _write_project(Path("rewarm-demo"))
    solver = Path("rewarm-demo/solver.prototxt")
    solver.write_text(re.sub(r"max_iter: \d+", "max_iter: 310", solver.read_text()))


def test_the_tutorial_can_be_followed(tmp_path, monkeypatch, capsys, cli, serve):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    said = {}
    for language, text in blocks(DOCS / "tutorial.md", "sh", "python"):
        if language == "python":
            exec(text, {})
            said["python"] = capsys.readouterr().out
            continue
        for words in command_lines(text):
            match words:
                case ["rewarm", "demo"]:
                    demo_with_a_short_schedule()
                case ["rewarm", "serve", model]:
                    client = serve(rewarm.load(model))
                case ["rewarm", command, *arguments]:
                    status, said[command], errors = cli(command, *arguments)
                    assert status == 0 and "warning" not in errors, errors
                case ["curl", "--data-binary", file, address]:
                    address = urlsplit(address)
                    answer = client.ask(f"{address.path}?{address.query}", Path(file[1:]).read_bytes())[2]
                case _:
                    assert words[0] in ("python", "pip"), "only the installation is left out"

    assert float(re.search(r"step-0000310\S+ +310 +(\S+)", said["test"])[1]) > 0.95
    assert "Confusion matrix" in Path("runs/first/report.html").read_text("utf-8")
    assert re.findall(r"\.png\n +\S+% +(\w+)", said["classify"]) == ["five", "zero"]
    assert said["python"].startswith("zero ")
    assert Path("small.safetensors").stat().st_size < Path("digits.caffemodel").stat().st_size / 2
    assert [each["label"] for each in json.loads(answer)["classes"]] == ["zero"]
    assert Path("digits.onnx").exists()
