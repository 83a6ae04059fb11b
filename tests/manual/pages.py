"""The manual's pages, parsed into Markdown tokens."""

from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


@cache
def parse_page(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def get_code_blocks(page):
    return [token for token in parse_page(page) if token.type in ("fence", "code_block")]


def get_inline_tokens(page, *token_types):
    return [
        child
        for token in parse_page(page)
        for child in token.children or ()
        if child.type in token_types
    ]
