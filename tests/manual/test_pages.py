"""What the manual points at is there."""

import ast
import inspect
import re
from urllib.parse import urlsplit

import pytest
import typer

from rewarm.cli.commands import run
from rewarm.cli.main import build_app
from rewarm.cli.waifu2x import ports
from tests.core.test_public import original_commands
from tests.manual import api_page
from tests.manual.pages import PAGES, anchors, blocks, inlines

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def flags():
    """By command. The original programs' flags count with one dash or two."""
    program = typer.main.get_command(build_app())

    def options(command):
        return {word for each in command.params for word in (*each.opts, *each.secondary_opts)} | {"--help", "-h"}

    known = {name: options(program) | options(command) for name, command in program.commands.items()}
    known["run"] |= set(re.findall(r"-[-\w]+", run.parser().format_usage()))
    for name, words in original_commands():
        known[name.split()[1]] |= {dash + word for word in words for dash in ("", "-")}
    known["waifu2x"] |= {dash + word for word in ports._PORTS_ONLY for dash in ("-", "--")}
    return known


def broken_links(page):
    for each in inlines(page, "link_open", "image"):
        link = urlsplit(each.attrs.get("href") or each.attrs["src"])
        target = page.parent / link.path if link.path else page
        if not link.scheme and not (target.exists() and (not link.fragment or link.fragment in anchors(target))):
            yield link.geturl()


def unknown_flags(page, flags):
    texts = [text for _, text in blocks(page, "sh", "console")] + [
        each.content for each in inlines(page, "code_inline")
    ]
    for command, rest in re.findall(r"\brewarm ([a-z]\w+)\b([^#|\n]*)", "\n".join(texts).replace("\\\n", " ")):
        if command == "run":
            rest = rest.partition(".py")[0]  # what follows is the script's
        if command not in flags:
            yield command
        else:
            yield from (
                f"{command} {each}"
                for each in re.findall(r"(?<=[ \[])--?[a-z][-\w]*", rest)
                if each not in flags[command]
            )


@every_page
def test_links_and_anchors_resolve(page):
    assert list(broken_links(page)) == []


@every_page
def test_commands_and_flags_exist(page, flags):
    assert list(unknown_flags(page, flags)) == []


def test_the_checks_find_faults(tmp_path, flags):
    page = tmp_path / "page.md"
    page.write_text("# A `b`\n[1](#a-b) [2](#c) ![3](gone.png) `rewarm fly`\n```sh\nrewarm test x --json --fast\n```\n")
    assert list(broken_links(page)) == ["#c", "gone.png"]
    assert list(unknown_flags(page, flags)) == ["test --fast", "fly"]


@pytest.mark.parametrize("page", [each for each in PAGES if each != api_page.PAGE], ids=lambda page: page.name)
def test_snippets_call_what_exists(page):
    for _, text in blocks(page, "python"):
        for call in ast.walk(ast.parse(text)):
            if isinstance(call, ast.Call) and re.fullmatch(r"rewarm(\.\w+)+", path := ast.unparse(call.func)):
                inspect.signature(api_page.resolve(path)).bind(*call.args, **{each.arg: 0 for each in call.keywords})


def test_the_api_page_is_current():
    assert api_page.PAGE.read_text("utf-8") == api_page.render(), "run python -m tests.manual.api_page"
