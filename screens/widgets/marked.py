"""Render a text with its spans inline in brackets, for views with no space to draw them below."""

from textual.content import Content

from screens.widgets.text import MUTED, escape_line, escape_paragraph
from workbench.data.examples import Spans

# The characters of context that are kept before the first span.
LEADING_CONTEXT = 60


def render_inline_spans(
    text: str,
    spans: Spans,
    max_length: int | None = None,
    *,
    lines: bool = False,
    skip: bool = False,
) -> Content:
    """Render `text` with each span as `[text]label`. Of overlapping spans, only the first.

    Args:
        text: The text.
        spans: Its spans, in order.
        max_length: The maximum number of characters to show, or None for all.
        lines: Whether to keep line breaks.
        skip: Whether to start shortly before the first span.
    """
    escape = escape_paragraph if lines else escape_line
    position = (
        text.rfind(" ", 0, max(spans[0].start - LEADING_CONTEXT, 0)) + 1 if skip and spans else 0
    )
    limit = len(text) if max_length is None else position + max_length
    parts = [escape_line("…", MUTED)] if position else []
    for start, end, label in spans:
        if position <= start < limit:
            bracketed = (
                escape_line("[") + escape(text[start:end], "underline") + escape_line(f"]{label}")
            )
            parts += [escape(text[position:start]), bracketed.stylize("$text-primary")]
            position = end
    return Content().join([*parts, escape(text[position:limit])])
