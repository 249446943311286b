"""The manual's pages, as a Markdown parser reads them."""

import functools
import re
import shlex
from collections import Counter

from markdown_it import MarkdownIt

from tests.conftest import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.glob("*.md"))]


@functools.cache
def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def inlines(page, *types):
    return [each for token in tokens_of(page) for each in token.children or () if each.type in types]


def blocks(page, *languages):
    """(language, text) of each fenced block."""
    return [(each.info, each.content) for each in tokens_of(page) if each.type == "fence" and each.info in languages]


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens = tokens_of(page)
    titles = [tokens[at + 1].content for at, each in enumerate(tokens) if each.type == "heading_open"]
    counts = Counter(re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles)
    return {f"{name}-{repeat}" if repeat else name for name, count in counts.items() for repeat in range(count)}


def command_lines(text):
    return [words for line in text.replace("\\\n", " ").splitlines() if (words := shlex.split(line, comments=True))]
