"""A text with its spans: the selection of words, and the widget that draws it."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from rich.cells import cell_len
from textual.content import Content

from screens.widgets.text import MUTED, LineView, escape_line
from workbench.data.examples import Span, Spans
from workbench.data.spans import find_token_spans, find_word_spans, normalize_spans
from workbench.workspace.corrections.spans import find_occurrences

GUTTER_WIDTH = 7
SOURCE_STYLES = {"label": "$text-primary", "model": "$text-success"}
# The lines kept visible above and below the cursor, so that its spans are visible too.
SCROLL_MARGIN = 3


def split_words(text: str, spans: Iterable[Span], *, tokenised: bool) -> list[Span]:
    """Split `text` into selectable words, with extra splits at the boundaries of `spans`."""
    edges = sorted({edge for span in spans for edge in span[:2]})
    return [
        Span(*piece)
        for start, end, _ in (find_token_spans(text) if tokenised else find_word_spans(text))
        for piece in pairwise(
            [start, *edges[bisect_right(edges, start) : bisect_left(edges, end)], end]
        )
    ]


def get_word_range(words: Sequence[Span], span: Span) -> tuple[int, int]:
    """Return the indices of the first and the last word that `span` overlaps."""
    first = min(bisect_right(words, span.start, key=lambda word: word.end), len(words) - 1)
    return first, max(bisect_left(words, span.end, key=lambda word: word.start) - 1, first)


class SpanSelection:
    """A range of selected words in a text, and the spans that are being edited.

    Attributes:
        spans: The row's spans, with any unsaved edits.
        predicted_spans: The model's spans.
        anchor: The index of the word at which the selection starts.
        cursor: The index of the word at which it ends.
        is_anchored: Whether moving the cursor extends the selection.
        is_pending: Whether the selection was extended or found, and has not been used yet.
        undo_stack: The value of `spans` before each edit.
    """

    def __init__(
        self, text: str, spans: Spans, predicted_spans: Collection[Span], tokenised: bool
    ) -> None:
        self.text = text
        self.spans = spans
        self.predicted_spans = tuple(predicted_spans)
        self.words = split_words(text, [*spans, *predicted_spans], tokenised=tokenised) or [
            Span(0, 0)
        ]
        self.anchor = self.cursor = 0
        self.is_anchored = self.is_pending = False
        self.undo_stack: list[Spans] = []
        if first := self._get_span_ranges(disputed=True) or self._get_span_ranges(disputed=False):
            self.select(first[0])

    @property
    def selection(self) -> Span:
        """The character range of the selected words."""
        first, last = sorted((self.anchor, self.cursor))
        return Span(self.words[first].start, self.words[last].end)

    def select(self, span: Span) -> None:
        """Select the words that `span` overlaps."""
        self.anchor, self.cursor = get_word_range(self.words, span)
        self.is_anchored = self.is_pending = False

    def move_to(self, word_index: int, *, extend: bool = False) -> None:
        """Move the cursor to `word_index`. The anchor follows, unless extending or anchored."""
        self.cursor = min(max(word_index, 0), len(self.words) - 1)
        self.is_pending = extend or self.is_anchored
        if not self.is_pending:
            self.anchor = self.cursor

    def move_by(self, offset: int) -> None:
        """Move by `offset` words, from the selection's edge or, if anchored, from the cursor."""
        edge = (max if offset > 0 else min)(self.anchor, self.cursor)
        self.move_to((self.cursor if self.is_anchored else edge) + offset)

    def toggle_anchor(self) -> None:
        """Toggle whether moving the cursor extends the selection."""
        self.is_anchored = not self.is_anchored
        self.is_pending = True

    def select_next_span(self, offset: int, *, disputed: bool = False) -> None:
        """Select the next or previous span of the row or the model, and wrap around at the ends."""
        self._select_next(self._get_span_ranges(disputed=disputed), offset)

    def find_text(self, query: str) -> bool:
        """Select the next case-insensitive match of `query`, and return whether there is one."""
        matches = find_occurrences(self.text, query, re.IGNORECASE)
        self._select_next(matches, 1)
        self.is_pending = self.is_pending or bool(matches)
        return bool(matches)

    def _get_span_ranges(self, *, disputed: bool) -> list[Span]:
        """Return the ranges of all spans, or with `disputed` of those that only one side has."""
        row_spans = set(self.spans)
        predicted_spans = set(self.predicted_spans)
        return sorted(
            {
                Span(*span[:2])
                for span in (
                    row_spans ^ predicted_spans if disputed else row_spans | predicted_spans
                )
            }
        )

    def _select_next(self, ranges: list[Span], offset: int) -> None:
        if ranges:
            current = self.selection
            index = (
                bisect_right(ranges, current) if offset > 0 else bisect_left(ranges, current) - 1
            )
            self.select(ranges[index % len(ranges)])

    def filter_overlapping(self, spans: Iterable[Span]) -> list[Span]:
        """Return those of `spans` that overlap the selection."""
        start, end, _ = self.selection
        return [span for span in spans if span.start < end and start < span.end]

    def mark_span(self, label: str = "", kept_spans: Iterable[Span] = ()) -> None:
        """Set the spans to `kept_spans`, plus the selection with `label`."""
        self.set_spans([*kept_spans, self.selection._replace(label=label)])

    def get_unselected_spans(self) -> list[Span]:
        """Return the row's spans that do not overlap the selection."""
        touched = self.filter_overlapping(self.spans)
        return [span for span in self.spans if span not in touched]

    def set_spans(self, spans: Iterable[Span]) -> None:
        """Validate and set the row's spans, as an edit that can be undone."""
        new_spans = normalize_spans(self.text, spans)
        if new_spans != self.spans:
            self.undo_stack.append(self.spans)
        self.spans = new_spans
        self.is_anchored = False
        self.is_pending = False

    def undo_edit(self) -> None:
        self.spans = self.undo_stack.pop()


@dataclass(frozen=True)
class WordPosition:
    """A word's index, its start column in the line, and its width in cells with padding."""

    word_index: int
    column: int
    width: int


@dataclass(frozen=True)
class DisplayLine:
    """A line of words or, if `source` is "label" or "model", of the `brackets` below them."""

    words: Sequence[WordPosition]
    source: str = ""
    brackets: str = ""


class SpanView(LineView):
    """Draws wrapped words, with brackets for the row's and the model's spans below them."""

    DEFAULT_CSS = "SpanView { overflow-y: auto; }"

    def __init__(self) -> None:
        super().__init__()
        self._lines: Sequence[DisplayLine] = ()

    def show(self, span_selection: SpanSelection, width: int, height: int) -> None:
        """Draw the text of `span_selection`, and scroll its cursor into view."""
        text = span_selection.text
        words = tuple(span_selection.words)
        selection = span_selection.selection
        text_width = max(width - GUTTER_WIDTH - 1, 8)
        self._lines = lines = _wrap_words(
            text, words, span_selection.spans, span_selection.predicted_spans, text_width
        )

        def get_line(index: int) -> Content:
            if (line := lines[index]).source:
                return escape_line(line.source.ljust(GUTTER_WIDTH), MUTED) + escape_line(
                    line.brackets, SOURCE_STYLES[line.source]
                )
            line_text = " " * GUTTER_WIDTH
            selected = []
            for position in line.words:
                start, end, _ = words[position.word_index]
                line_text += " " * (GUTTER_WIDTH + position.column - cell_len(line_text))
                word = escape_line(text[start:end]).truncate(text_width, ellipsis=True).plain
                if selection.start <= start < selection.end:
                    selected += [len(line_text), len(line_text) + len(word)]
                line_text += word
            content = escape_line(line_text, "bold")
            return content.stylize("reverse", selected[0], selected[-1]) if selected else content

        self.styles.height = height = min(len(lines), height)
        self.show_lazily(len(lines), get_line)
        cursor_line = self._find_line(span_selection.cursor)
        margin = min(SCROLL_MARGIN, (height - 1) // 2)
        top = min(
            max(self.scroll_offset.y, cursor_line + margin + 1 - height), cursor_line - margin
        )
        if max(top, 0) != self.scroll_offset.y:
            # Until the next refresh the view has its old size, and cannot scroll that far.
            self.call_after_refresh(self.scroll_to, y=max(top, 0), animate=False, immediate=True)

    def _find_line(self, word_index: int) -> int:
        indices = (
            index
            for index, line in enumerate(self._lines)
            if line.words[-1].word_index >= word_index
        )
        return next(indices, 0)

    def find_word_below(self, word_index: int, line_offset: int) -> int:
        """Return the index of the word in the same column, `line_offset` lines of text below."""
        rows = [line.words for line in self._lines if not line.source]
        line_index = bisect_right([row[0].word_index for row in rows], word_index) - 1
        column = rows[line_index][word_index - rows[line_index][0].word_index].column
        target = rows[min(max(line_index + line_offset, 0), len(rows) - 1)]
        return target[
            max(bisect_right([position.column for position in target], column) - 1, 0)
        ].word_index


@lru_cache(maxsize=2)
def _wrap_words(
    text: str, words: Spans, row_spans: Spans, predicted_spans: Spans, max_width: int
) -> list[DisplayLine]:
    """Wrap `words` to `max_width`, and add lines of brackets below each line of words."""
    widths = [
        min(max(escape_line(text[start:end]).cell_length, 1), max_width) for start, end, _ in words
    ]
    gaps = [0, *(min(word.start - words[index].end, 1) for index, word in enumerate(words[1:]))]

    # Widen each span to fit its label, and wrap a short span as a whole.
    unbroken_widths: dict[int, int] = {}
    for span in (*row_spans, *predicted_spans):
        first, last = get_word_range(words, span)
        width = sum(widths[first : last + 1]) + sum(gaps[first + 1 : last + 1])
        padding = max(min(cell_len(span.label) + 2, max_width // 2) - width, 0) if span.label else 0
        widths[last] += padding
        if width + padding <= max_width // 2:
            unbroken_widths[first] = max(unbroken_widths.get(first, 0), width + padding)

    rows: list[list[WordPosition]] = [[]]
    column = 0
    for word_index, (width, gap) in enumerate(zip(widths, gaps, strict=True)):
        has_newline = (
            word_index and "\n" in text[words[word_index - 1].end : words[word_index].start]
        )
        # Punctuation stays with the word before it.
        attached_width = (
            sum(widths[word_index + 1 : word_index + 2])
            if gaps[word_index + 1 : word_index + 2] == [0]
            else 0
        )
        if word_index and (
            has_newline
            or column + gap + max(width + attached_width, unbroken_widths.get(word_index, 0))
            > max_width
        ):
            rows.append([])
        column = column + gap if rows[-1] else 0
        rows[-1].append(WordPosition(word_index, column, width))
        column += width

    spans_by_source = {
        "label": [(*get_word_range(words, span), span.label) for span in row_spans],
        "model": [(*get_word_range(words, span), span.label) for span in predicted_spans],
    }
    lines = []
    for row in rows:
        lines.append(DisplayLine(row))
        lines += [
            DisplayLine(row, source, lane)
            for source, spans in spans_by_source.items()
            for lane in _draw_brackets(row, spans)
        ]
    return lines


def _draw_brackets(row: Sequence[WordPosition], spans: Sequence[tuple[int, int, str]]) -> list[str]:
    """Return the bracket lines for a line of words. Overlapping spans get separate lines."""
    lanes: list[str] = []
    for first, last, label in spans:
        if last < row[0].word_index or first > row[-1].word_index:
            continue
        left = row[max(first - row[0].word_index, 0)]
        right = row[min(last, row[-1].word_index) - row[0].word_index]
        inner_width = right.column + right.width - left.column - 2
        name = (
            escape_line(label).truncate(max(inner_width, 1), ellipsis=True).plain
            if inner_width > 0
            else ""
        )
        ends = "└" if left.word_index == first else "─", "┘" if right.word_index == last else "─"
        bracket = (
            f"{ends[0]}{name}{'─' * (inner_width - cell_len(name))}{ends[1]}"
            if inner_width >= 0
            else "┴"
        )
        lane_index = next(
            (index for index, lane in enumerate(lanes) if cell_len(lane) <= left.column), len(lanes)
        )
        if lane_index == len(lanes):
            lanes.append("")
        lanes[lane_index] += " " * (left.column - cell_len(lanes[lane_index])) + bracket
    return lanes
