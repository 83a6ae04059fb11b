"""The interface of a row editor, and the editor for rows with labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Protocol

from textual.containers import Vertical
from textual.content import Content
from textual.geometry import Size

from screens.data.table import get_status_marks
from screens.keys import DIGITS, KEY_STYLE
from screens.widgets.text import (
    MUTED,
    LineView,
    Prose,
    escape_line,
    escape_paragraph,
    get_max_width,
    truncate_middle,
)
from workbench.annotation.session import AnnotationSession, RowPrediction
from workbench.display import format_bar
from workbench.workspace.corrections.entries import Change
from workbench.workspace.formatting import format_labels
from workbench.workspace.predicting.inference_client import WordAttributions
from workbench.workspace.rows import Row

# The statuses that reveal nothing about a row's labels, and so are shown in a blind queue.
BLIND_SAFE_STATUSES = ("flagged", "excluded")
NO_LABELS_HINT = escape_line("There are no labels yet. / adds one.", MUTED)
MAX_DISPLAY_CHARACTERS = 20_000
# In log-odds. Words with a smaller attribution are not shown.
MIN_ATTRIBUTION = 0.3
MAX_WORDS_PER_LABEL = 4
# At or below this probability, a label that nobody has chosen shows no words.
MIN_PLAUSIBLE_PROBABILITY = 0.005


@dataclass(frozen=True)
class DrawContext:
    """What a row editor needs to draw a row.

    Attributes:
        size: The available size.
        label_keys: The key of each offered label.
        attributions: The word attributions that have been loaded so far.
        similar_rows: The lines about similar, already decided rows.
        remarks: The lines about the row's status, duplicates and note.
    """

    size: Size
    label_keys: Sequence[str]
    attributions: WordAttributions
    similar_rows: Sequence[Content]
    remarks: Sequence[Content]


class RowEditor(Protocol):
    """The interface through which `AnnotationPanel` edits labels or spans."""

    def reset(self) -> None:
        """Discard unsaved edits."""

    def has_unsaved_changes(self, row: Row) -> bool:
        """Return whether the user has edited the labels or spans of `row` without saving."""

    def undo_edit(self, row: Row) -> bool:
        """Undo an unsaved edit of `row`, and return whether there was one."""

    def draw(self, session: AnnotationSession, row: Row, context: DrawContext) -> None:
        """Draw `row`, with any unsaved edits."""

    def get_offered_labels(self, session: AnnotationSession, row: Row) -> list[str]:
        """Return the labels that the digit keys select, in key order."""

    def toggle_label(self, session: AnnotationSession, row: Row, label: str) -> Change | None:
        """Toggle `label`. Return the change to save if that decides the row."""

    def get_pending_change(self, session: AnnotationSession, row: Row) -> tuple[Change, str]:
        """Return the change that saving stores, and a confirmation question or ""."""

    def get_predicted_change(self, session: AnnotationSession, row: Row) -> Change:
        """Return the change that accepts the model's prediction."""

    def get_current_change(self, row: Row) -> Change:
        """Return the change that keeps the row's current labels or spans."""


def get_top_labels(session: AnnotationSession, row: Row) -> list[str]:
    """Return all labels if each can have a digit key, or else the row's and the most probable."""
    labels = session.split.manifest.task.labels
    prediction = session.get_prediction(row.position)
    if len(labels) <= len(DIGITS):
        return list(labels)
    scores = prediction.scores if prediction else {}
    row_labels = row.labels or ()
    return sorted(labels, key=lambda name: (name not in row_labels, -scores.get(name, 0)))[
        : len(DIGITS)
    ]


def format_hidden_labels(session: AnnotationSession, shown_count: int) -> list[Content]:
    """Return a line that counts the labels beyond `shown_count`, if there are any."""
    hidden_count = len(session.split.manifest.task.labels) - shown_count
    return [escape_line(f"/ picks among {hidden_count:,} more", MUTED)] if hidden_count > 0 else []


def format_remarks(session: AnnotationSession, row: Row, copy_count: int) -> list[Content]:
    """Return a line with the row's status, others' labels, duplicates and note, if it has any."""
    parts = [
        f"{sign} {name}"
        for sign, name in get_status_marks(row)
        if not session.blind or name in BLIND_SAFE_STATUSES
    ]
    parts += [
        f"{annotator}: {format_labels(labels)}"
        for annotator, labels in session.queue.get_alternatives(row).items()
    ]
    if copy_count > 1:
        scope = "as one" if session.applies_to_duplicates else "one by one (=)"
        parts.append(f"{copy_count:,} copies, decided {scope}")
    if row.note:
        parts.append(f"note: {row.note}")
    return [escape_line(" · ".join(parts), "$text-accent")] if parts else []


class LabelEditor(Vertical):
    """A `RowEditor` for classification: the text, and a line for each label."""

    DEFAULT_CSS = """
    LabelEditor {
        & > Prose { height: auto; margin: 0 3 1 4; }
        & > #labels { height: auto; padding: 0 1 0 2; }
    }
    """

    def __init__(self) -> None:
        self._text = Prose()
        self._pair = Prose()
        self._labels = LineView(id="labels")
        super().__init__(self._text, self._pair, self._labels)
        self._selected: set[str] | None = None

    def reset(self) -> None:
        self._selected = None
        self._text.scroll_to_top()
        self._pair.scroll_to_top()

    def has_unsaved_changes(self, row: Row) -> bool:
        return self._get_selected_labels(row) != set(row.labels or ())

    def undo_edit(self, row: Row) -> bool:
        edited = self.has_unsaved_changes(row)
        self._selected = None
        return edited

    def scroll_text(self, lines: int) -> None:
        self._text.scroll_lines(lines)
        self._pair.scroll_lines(lines)

    def _get_selected_labels(self, row: Row) -> set[str]:
        return set(row.labels or ()) if self._selected is None else self._selected

    def get_offered_labels(self, session: AnnotationSession, row: Row) -> list[str]:
        offered = get_top_labels(session, row)
        return offered + sorted(self._get_selected_labels(row) - set(offered))

    def toggle_label(self, session: AnnotationSession, row: Row, label: str) -> Change | None:
        if not session.split.manifest.task.multi_label:
            return {"labels": [label]}
        self._selected = self._get_selected_labels(row) ^ {label}
        return None

    def get_pending_change(self, session: AnnotationSession, row: Row) -> tuple[Change, str]:
        is_expected = self._get_selected_labels(row) or () in session.split.source_labels[0]
        question = "" if is_expected else "No label is selected. Save this row as having none?"
        return {"labels": sorted(self._get_selected_labels(row))}, question

    def get_predicted_change(self, session: AnnotationSession, row: Row) -> Change:
        prediction = session.get_prediction(row.position)
        return {"labels": list(prediction.labels if prediction else ())}

    def get_current_change(self, row: Row) -> Change:
        return {"labels": list(row.labels or ())}

    def draw(self, session: AnnotationSession, row: Row, context: DrawContext) -> None:
        lines = self._format_labels(session, row, context)
        lines = [*lines, *format_hidden_labels(session, len(lines))] or [NO_LABELS_HINT]
        if self.has_unsaved_changes(row):
            lines.append(escape_line("unsaved", "$text-warning"))
        lines += [
            line for remark in context.remarks for line in remark.wrap(context.size.width - 4)[:3]
        ]
        self._labels.show_lines([*lines, *context.similar_rows])
        self._text.show(
            _format_text(row.text, session.get_prediction(row.position), context.attributions)
        )
        self._pair.display = row.pair is not None
        # Keep the labels at a fixed position for short texts, and both texts of a pair visible.
        height = max(context.size.height - len(lines) - 1, 3)
        if row.pair is not None:
            self._pair.show(_format_text(row.pair, None, []))
            pair_height = max(height - 1 - self._text.virtual_size.height, (height - 1) // 2)
            self._pair.styles.max_height = pair_height
            height -= 1 + min(self._pair.virtual_size.height, pair_height)
        self._text.styles.min_height = min(height, 4 if row.pair is None else 2)
        self._text.styles.max_height = height

    def _format_labels(
        self, session: AnnotationSession, row: Row, context: DrawContext
    ) -> list[Content]:
        labels = self.get_offered_labels(session, row)
        selected = self._get_selected_labels(row)
        prediction = session.get_prediction(row.position)
        width = context.size.width
        label_width = min(get_max_width(labels), width // 3)
        scores, predicted = (prediction.scores, prediction.labels) if prediction else ({}, ())
        boxes = "□■" if session.split.manifest.task.multi_label else "○●"
        lines = []
        for key, label in zip(chain(context.label_keys, repeat(" ")), labels, strict=False):
            is_selected = label in selected
            is_predicted = label in predicted
            is_given = label in (row.labels or ())
            cells = [
                escape_line(key, KEY_STYLE),
                escape_line(boxes[is_selected]),
                truncate_middle(label, label_width, "bold" if is_selected else ""),
            ]
            if prediction:
                score = scores.get(label, 0)
                cells += [
                    escape_line(
                        format_bar(score, width // 6),
                        "$success" if is_predicted else "$foreground 40%",
                    ),
                    escape_line(f"{score:.2f}".removeprefix("0").rjust(4)),
                    escape_line("model" if is_predicted else "     ", "$text-success"),
                ]
            cells.append(escape_line("label" if is_given else "     ", "$text-primary"))
            for start, end, attribution in _get_top_words(context.attributions, label):
                # Show words only for labels that are given, predicted or plausible.
                if (
                    is_predicted
                    or is_given
                    or (attribution > 0 and scores.get(label, 0) > MIN_PLAUSIBLE_PROBABILITY)
                ):
                    sign = "+" if attribution > 0 else "−"
                    word = escape_line(f"{sign}{row.text[start:end]}", MUTED)
                    # A clipped word would read as a different word.
                    if Content(" ").join([*cells, word]).cell_length <= width:
                        cells.append(word)
            lines.append(Content(" ").join(cells))
        return lines


def _format_text(
    full_text: str, prediction: RowPrediction | None, attributions: WordAttributions
) -> Sequence[Content]:
    """Format `full_text`, with words for the top label underlined and words against it italic."""
    text = escape_paragraph(full_text[:MAX_DISPLAY_CHARACTERS], "bold")
    if prediction:
        for start, end, attribution in _get_top_words(
            attributions, max(prediction.scores, key=prediction.scores.__getitem__)
        ):
            style = "underline $text-success" if attribution > 0 else "italic $text-warning"
            text = text.stylize(style, start, end)
    omitted_count = len(full_text) - MAX_DISPLAY_CHARACTERS
    return (
        [text, escape_line(f"… and {omitted_count:,} more characters", MUTED)]
        if omitted_count > 0
        else [text]
    )


def _get_top_words(attributions: WordAttributions, label: str) -> list[tuple[int, int, float]]:
    """Return the start, end and attribution of the most influential words for `label`."""
    words = [(start, end, by_label.get(label, 0)) for start, end, by_label in attributions]
    notable = [word for word in words if abs(word[2]) >= MIN_ATTRIBUTION]
    return sorted(notable, key=lambda word: -abs(word[2]))[:MAX_WORDS_PER_LABEL]
