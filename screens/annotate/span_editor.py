"""The row editor for tagging and question answering."""

from collections.abc import Callable

from textual.containers import Vertical
from textual.content import Content

from screens.annotate.label_editor import (
    NO_LABELS_HINT,
    DrawContext,
    format_hidden_labels,
    get_top_labels,
)
from screens.annotate.span_view import SpanSelection, SpanView
from screens.keys import KEY_STYLE
from screens.widgets.text import MUTED, LineView, Prose, escape_line, escape_paragraph
from workbench.annotation.session import AnnotationSession
from workbench.data.spans import remap_spans
from workbench.workspace.corrections.entries import Change
from workbench.workspace.corrections.spans import format_spans
from workbench.workspace.rows import Row

KEY_HINTS = {"←→↑↓": "move", "> <": "extend", "space": "hold", "tab": "next span", "-": "clear"}
MAX_QUESTION_LINES = 4


class SpanEditor(Vertical):
    """A `RowEditor` for entities or answers. It calls `redraw` after each move or edit."""

    DEFAULT_CSS = """
    SpanEditor {
        & > Prose { height: auto; max-height: 4; }
        & > Prose, & > SpanView { margin: 0 0 1 2; }
        & > #labels { height: auto; padding: 0 1 0 2; }
    }
    """

    def __init__(self, redraw: Callable[[], None]) -> None:
        self._question = Prose()
        self._span_view = SpanView()
        self._lines = LineView(id="labels")
        super().__init__(self._question, self._span_view, self._lines)
        self._redraw = redraw
        self.last_query = ""
        self.reset()

    def reset(self) -> None:
        self.span_selection = SpanSelection("", (), (), tokenised=False)
        self._needs_rebuild = True
        self._question.scroll_to_top()

    def has_unsaved_changes(self, row: Row) -> bool:
        return bool(self.span_selection.undo_stack) and self.span_selection.spans != (
            row.spans or ()
        )

    def undo_edit(self, row: Row) -> bool:
        if not self.span_selection.undo_stack:
            return False
        self.span_selection.undo_edit()
        return True

    def get_offered_labels(self, session: AnnotationSession, row: Row) -> list[str]:
        return get_top_labels(session, row)

    def toggle_label(self, session: AnnotationSession, row: Row, label: str) -> None:
        self.span_selection.mark_span(label, self.span_selection.get_unselected_spans())

    def get_pending_change(self, session: AnnotationSession, row: Row) -> tuple[Change, str]:
        is_qa = session.split.manifest.task.kind == "qa"
        if is_qa and self.span_selection.is_pending:
            self.span_selection.mark_span()
        needs_confirmation = is_qa and not self.span_selection.spans and row.spans != ()
        question = "Save this question as having no answer?" if needs_confirmation else ""
        return {"spans": self.span_selection.spans}, question

    def get_predicted_change(self, session: AnnotationSession, row: Row) -> Change:
        return {"spans": self.span_selection.predicted_spans}

    def get_current_change(self, row: Row) -> Change:
        return {"spans": row.spans or ()}

    def _sync_selection(self, session: AnnotationSession, row: Row) -> None:
        """Rebuild the selection if the text or the prediction has changed. Keep unsaved spans."""
        previous = self.span_selection
        predicted_spans = tuple(session.predictions.get_spans(row)) if session.predictions else ()
        if self._needs_rebuild or (previous.text, previous.predicted_spans) != (
            row.text,
            predicted_spans,
        ):
            spans = saved_spans = row.spans or ()
            if previous.undo_stack:
                spans = tuple(filter(None, remap_spans(previous.text, row.text, previous.spans)))
                if len(spans) < len(previous.spans):
                    message = "An unsaved span was removed, because its words have changed."
                    self.notify(message, severity="warning")
            tokenised = session.split.manifest.columns.tokens is not None
            self.span_selection = SpanSelection(row.text, spans, predicted_spans, tokenised)
            self._needs_rebuild = False
            self.span_selection.undo_stack = [] if spans == saved_spans else [saved_spans]

    def draw(self, session: AnnotationSession, row: Row, context: DrawContext) -> None:
        self._sync_selection(session, row)
        is_qa = self._question.display = session.split.manifest.task.kind == "qa"
        width = context.size.width - 3
        lines = (
            self._format_answers(session, row)
            if is_qa
            else [self._format_labels(session, row, context)]
        )
        lines = [wrapped for line in lines for wrapped in line.wrap(width - 1)[:3]]
        hints = KEY_HINTS | ({"/": "find"} if is_qa else {"j": "disputed"})
        keys = Content("  ").join(
            escape_line(key, KEY_STYLE) + escape_line(f" {hint}", MUTED)
            for key, hint in hints.items()
        )
        lines += [self._format_selection(session, row, width), *context.remarks, keys]
        self._lines.show_lines(lines)
        used_height = len(lines) + 1
        if is_qa:
            question = escape_paragraph(row.pair, "bold $text-accent")
            self._question.show([question])
            used_height += min(len(question.wrap(width - 1)), MAX_QUESTION_LINES) + 1
        self._span_view.show(self.span_selection, width, max(context.size.height - used_height, 4))

    def _format_labels(self, session: AnnotationSession, row: Row, context: DrawContext) -> Content:
        # No-break spaces keep each digit with its label.
        hints = [
            escape_line(key, KEY_STYLE) + escape_line(f" {label}".replace(" ", "\xa0"))
            for key, label in zip(context.label_keys, get_top_labels(session, row), strict=False)
        ]
        return (
            Content("  ").join([*hints, *format_hidden_labels(session, len(hints))])
            or NO_LABELS_HINT
        )

    def _format_answers(self, session: AnnotationSession, row: Row) -> list[Content]:
        task = session.split.manifest.task
        selection = self.span_selection
        label_spans = None if row.spans is None and not selection.undo_stack else selection.spans
        lines = [
            escape_line("label  ", MUTED)
            + escape_line(format_spans(task, row.text, label_spans), "$text-primary")
        ]
        if session.predictions:
            predicted = escape_line(
                format_spans(task, row.text, selection.predicted_spans), "$text-success"
            )
            score = "".join(
                f"  {probability:.2f}"
                for probability in session.predictions.get_spans(row).values()
            )
            lines.append(escape_line("model  ", MUTED) + predicted + escape_line(score, MUTED))
        return lines

    def _format_selection(self, session: AnnotationSession, row: Row, width: int) -> Content:
        selection = self.span_selection
        start, end, _ = selection.selection
        selected = escape_line(selection.text[start:end]).truncate(width // 3, ellipsis=True)
        verb = "holding " if selection.is_anchored else "selected "
        parts = [Content.assemble((verb, MUTED), "“", selected, "”")]
        if session.predictions and session.split.manifest.task.kind == "tagging":
            span_scores = session.predictions.get_spans(row)
            predicted = [
                f"{span.label} {span_scores[span]:.2f}"
                for span in selection.filter_overlapping(span_scores)
            ]
            parts.append(escape_line(f"model: {', '.join(predicted) or 'nothing'}", MUTED))
        if self.has_unsaved_changes(row):
            parts.insert(0, escape_line("unsaved", "$text-warning"))
        return Content(" · ").join(parts)

    # Selection and editing

    def move_word(self, offset: int) -> None:
        self.span_selection.move_by(offset)
        self._redraw()

    def move_line(self, offset: int) -> None:
        self.span_selection.move_to(
            self._span_view.find_word_below(self.span_selection.cursor, offset)
        )
        self._redraw()

    def move_to_edge(self, end: int) -> None:
        """Move to the first word if `end` is 0, or to the last if it is 1."""
        self.span_selection.move_to(end * len(self.span_selection.words))
        self._redraw()

    def extend_selection(self, offset: int) -> None:
        self.span_selection.move_to(self.span_selection.cursor + offset, extend=True)
        self._redraw()

    def toggle_anchor(self) -> None:
        self.span_selection.toggle_anchor()
        self._redraw()

    def select_span(self, offset: int) -> None:
        """Select the next span if `offset` is positive, or else the previous one."""
        self.span_selection.select_next_span(offset)
        self._redraw()

    def select_disagreement(self) -> None:
        """Select the next span on which the row and the model disagree."""
        self.span_selection.select_next_span(1, disputed=True)
        self._redraw()

    def clear_spans(self) -> None:
        """Remove the spans that overlap the selection."""
        self.span_selection.set_spans(self.span_selection.get_unselected_spans())
        self._redraw()

    def mark_answer(self, append: bool) -> None:
        """Make the selection the answer, or an additional answer if `append` is true."""
        self.span_selection.mark_span(kept_spans=self.span_selection.spans if append else ())
        self._redraw()
