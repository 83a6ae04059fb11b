"""The body of the Annotate screen: the open queue, the row editor and saving decisions."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from textual.app import ComposeResult
from textual.containers import Container, Horizontal, Vertical
from textual.content import Content
from textual.geometry import Size
from textual.widgets import Static

from jobs.errors import UserError
from screens.annotate.label_editor import DrawContext, LabelEditor, RowEditor, format_remarks
from screens.annotate.span_editor import SpanEditor
from screens.annotate.suggestions import NoiseEstimated, SuggestionLoader
from screens.main_screen import MainScreen
from screens.widgets.text import MUTED, LineView, Prose, escape_line, escape_paragraph
from workbench.annotation.guidelines import Guide
from workbench.annotation.queues import QUEUES, AnnotationQueue
from workbench.annotation.session import AnnotationSession
from workbench.data.spans import get_span_labels
from workbench.workspace.corrections.entries import Change, Correction
from workbench.workspace.formatting import describe_correction
from workbench.workspace.rows import Row
from workbench.workspace.split import Split

SAVING_ACTIVITY = "saving"
MAX_EDITOR_WIDTH = 130
MIN_WIDTH_FOR_SIDEBAR = 150
# The top bar, the key bar, and the progress line with its margin.
RESERVED_LINES = 4
MAX_MESSAGE_LINES = 4
MAX_SIDEBAR_STEPS = 10
MAX_SIDEBAR_ROWS = 8
MIN_RECENT_DECISIONS = 10
SPAN_ACTIONS = {
    "extend_selection",
    "hold_selection",
    "clear_spans",
    "select_span",
    "select_disagreement",
    "move_word",
    "move_line",
    "move_to_edge",
}


class AnnotationPanel(Vertical):
    """Shows the current row of an `AnnotationSession`, and saves the decisions on it."""

    def __init__(self, screen: MainScreen) -> None:
        super().__init__()
        self.main_screen = screen
        self.session: AnnotationSession | None = None
        self.suggestions = SuggestionLoader(screen, self.post_message)
        self.label_editor = LabelEditor()
        self.span_editor = SpanEditor(self.draw)
        # True while a thread writes a multi-row step. Only that thread may use the session.
        self.is_writing = False
        self._selection_title = self._announcement = ""
        self._recent_steps: deque[Content] = deque(maxlen=MAX_SIDEBAR_STEPS)
        self._guide = Guide()
        self._binding_state: object = None
        self._progress = LineView(id="progress")
        self._sidebar = LineView(id="sidebar")
        self._messages = Prose(id="messages")
        self._placeholder = Static()
        self._editors = Horizontal(self.label_editor, self.span_editor, self._sidebar, id="editors")
        self._empty = Container(self._placeholder, id="empty")

    def compose(self) -> ComposeResult:
        yield self._progress
        yield self._editors
        yield self._empty
        yield self._messages

    def on_resize(self) -> None:
        self.draw()

    def on_unmount(self) -> None:
        if self.session:
            self.session.close()

    def on_suggestions_loaded(self) -> None:
        self.draw()

    def on_noise_estimated(self, message: NoiseEstimated) -> None:
        if message.session is self.session:
            noise = message.noise
            self.set_announcement(
                f"Of {noise.sampled:,} random labels, {noise.short_summary}" if noise else ""
            )

    # The open queue

    def open_queue(
        self, split: Split, queue: AnnotationQueue, selection_title: str = "", cursor: int = 0
    ) -> None:
        """Start a session on `queue`, at the index `cursor`.

        `selection_title` is the title of a queue of manually selected rows.
        """
        self.close_queue("")
        self.session = AnnotationSession(split, queue, cursor)
        self._guide = Guide.from_split(split)
        self.suggestions.set_session(self.session)
        self._selection_title = selection_title
        self._enter_row()
        self.suggestions.handle_change()

    def set_split(self, split: Split) -> None:
        """Replace the session's split by its reloaded version, and keep the queue."""
        if session := self.session:
            if session.split.manifest.task.renamed != split.manifest.task.renamed:
                session.set_predictions(None, None)  # the predictions have the old label names
            session.split = split
            self._guide = Guide.from_split(split)
            self.draw()

    def close_queue(self, message: str) -> None:
        """End the session, and show `message` instead of a row."""
        if self.has_unsaved_changes:  # every key confirms first, so the cause is external
            cause = "The split has changed, so the unsaved changes to its row were discarded."
            self.main_screen.workbench_app.show_message(cause, "error")
        self.on_unmount()
        self.session = None
        self._announcement = ""
        self.suggestions.set_session(None)
        self._recent_steps.clear()
        self._progress.show_lines([])
        self._show_placeholder(message)

    @property
    def row(self) -> Row | None:
        return self.session.row if self.session else None

    @property
    def has_unsaved_changes(self) -> bool:
        """Whether the row on screen has toggled labels or edited spans that are not saved."""
        row = None if self.is_writing else self.row
        return row is not None and self.editor.has_unsaved_changes(row)

    @property
    def is_untouched(self) -> bool:
        """Whether the queue can be reopened without losing the user's position or edits."""
        return (
            self.session is not None and self.session.is_untouched and not self.has_unsaved_changes
        )

    def discard_changes(self) -> None:
        """Revert the row on screen to its saved labels or spans."""
        self.editor.reset()
        self.draw()

    @property
    def session_and_row(self) -> tuple[AnnotationSession, Row]:
        """The session and its current row. Raises `UserError` if there is no row."""
        if self.session is None or (row := self.session.row) is None:
            raise UserError("There is no row on screen.")
        return self.session, row

    @property
    def editor(self) -> RowEditor:
        """The editor for the open split's task."""
        if self.session and self.session.split.manifest.task.has_spans:
            return self.span_editor
        return self.label_editor

    # Drawing

    def set_announcement(self, text: str) -> None:
        """Show `text` below the editor until it is replaced."""
        self._announcement = text
        self.draw()

    def _enter_row(self) -> None:
        """Reset the editor, and load the suggestions for a new current row."""
        self.editor.reset()
        if self.session and (row := self.row):
            self.suggestions.load_row(self.session, row)
        self.draw()

    def draw(self) -> None:
        """Redraw the progress line, the sidebar, the messages and the editor."""
        if (session := self.session) is None or self.is_writing:
            return
        width, height = self.app.size
        self._progress.show_lines([_format_progress(session, self._selection_title, width)])
        if (row := self.row) is None:
            reason = "That was the last row." if len(session.rows) else "This queue is empty."
            self._show_placeholder(f"{reason} Press t to retrain, or o for another queue.")
            return
        self._editors.display = True
        self._empty.display = False
        self._sidebar.display = width >= MIN_WIDTH_FOR_SIDEBAR
        editor_width = min(width * 2 // 3 if self._sidebar.display else width, MAX_EDITOR_WIDTH)
        for editor in self.label_editor, self.span_editor:
            editor.display = editor is self.editor
            editor.styles.width = editor_width
        if self._sidebar.display:
            self._sidebar.show_lines(
                _format_sidebar(session, self._guide, self._recent_steps, width - editor_width - 3)
            )
        banner_lines = int(self.main_screen.workbench_app.evaluation_split is not None)
        context = DrawContext(
            Size(editor_width, height - RESERVED_LINES - banner_lines - self._draw_messages()),
            self.main_screen.label_keys,
            self.suggestions.get_attributions(session, row),
            self.suggestions.format_similar_rows(),
            format_remarks(session, row, self.suggestions.copy_count),
        )
        self.editor.draw(session, row, context)

    def _show_placeholder(self, message: str) -> None:
        self._editors.display = False
        self._empty.display = True
        self._placeholder.update(escape_paragraph(message))
        self._draw_messages()

    def _draw_messages(self) -> int:
        """Draw the messages below the editor, and return their height in lines."""
        last_step = self._recent_steps[0] if self._recent_steps else Content()
        lines = [escape_paragraph(self._announcement, "$text-accent")] if self._announcement else []
        lines += [
            *_format_change_rate(self.session),
            last_step.truncate(self.app.size.width - 4, ellipsis=True),
        ]
        self._messages.show(lines)
        # Refreshing the bindings costs more than drawing a row, so it is done only on a change.
        row = self.row
        labels = self.session and self.session.split.manifest.task.labels
        binding_state = (
            self.session,
            labels,
            row and (row.labels is None, self.is_action_enabled("accept_prediction")),
        )
        if binding_state != self._binding_state:
            self._binding_state = binding_state
            self.refresh_bindings()
        return min(self._messages.virtual_size.height, MAX_MESSAGE_LINES)

    # Decisions

    def is_action_enabled(self, action: str, parameters: tuple[Any, ...] = ()) -> bool:
        """Return whether the screen's action named `action` applies to the current row."""
        if (session := self.session) is None or self.is_writing:
            return False
        if action in ("move_row", "undo"):
            return True
        if (row := session.row) is None:
            return False
        task = session.split.manifest.task
        match action:
            case "mark_answer" | "save_no_answer" | "find_text":
                return task.kind == "qa"
            case "toggle_label":
                return task.kind != "qa" and parameters[0] < len(task.labels)
            case "pick_label":
                return task.kind != "qa"
            case "save_row":
                return task.multi_label or task.has_spans
            case "accept_prediction":
                return session.get_prediction(row.position) is not None
            case "keep_labels":
                return row.labels is not None
            case "show_history":
                return not session.blind
            case "show_evidence":
                return not (session.blind or task.has_spans)
            case "scroll_text":
                return not task.has_spans
        return action not in SPAN_ACTIONS or task.has_spans

    def toggle_label_at(self, index: int) -> None:
        """Toggle the offered label at `index`."""
        self._toggle_label(self.editor.get_offered_labels(*self.session_and_row)[index])

    async def select_label(self) -> None:
        """Ask for a label by name, add it to the dataset if it is new, and toggle it."""
        from screens.annotate.label_picker import pick_label

        def add_and_toggle(label: str) -> None:
            self._add_labels(label)
            self._toggle_label(label)

        await pick_label(
            self.main_screen, self.session_and_row[0].split.manifest.task.labels, add_and_toggle
        )

    def _toggle_label(self, label: str) -> None:
        if change := self.editor.toggle_label(*self.session_and_row, label):
            self.save_decision(change)
        else:
            self.draw()

    async def save_row(self) -> None:
        """Save the editor's labels or spans, after a confirmation if it asks for one."""
        change, question = self.editor.get_pending_change(*self.session_and_row)
        if question:
            await self.main_screen.confirm(question, partial(self.save_decision, change))
        else:
            self.save_decision(change)

    def accept_prediction(self) -> None:
        """Save the model's prediction as the decision."""
        self.save_decision(self.editor.get_predicted_change(*self.session_and_row))

    def keep_labels(self) -> None:
        """Save the row's current labels or spans as the decision."""
        self.save_decision(self.editor.get_current_change(self.session_and_row[1]))

    def save_no_answer(self) -> None:
        """Save the question as unanswerable."""
        self.save_decision({"spans": ()})

    def move_row(self, offset: int) -> None:
        """Move `offset` rows along the queue without saving."""
        if self.session:
            self.session.move_cursor(offset)
            self._enter_row()

    def scroll_text(self, lines: int) -> None:
        self.label_editor.scroll_text(lines)

    def undo(self) -> None:
        """Undo the unsaved edit if there is one, or else the user's latest saved step."""
        if (row := self.row) and self.editor.undo_edit(row):
            self.draw()
        elif session := self.session:
            last_entry = session.split.log.get_latest_entry()
            split = last_entry.shown["split"] if last_entry else ""
            verb = "undone" if split == session.split.name else f"undone in {split}"
            self._write_step(
                session.undo, verb, multi_row=bool(last_entry and last_entry.step != last_entry.id)
            )

    def save_decision(self, change: Change) -> None:
        """Save a decision, and advance to the next row."""
        session, _ = self.session_and_row
        self._add_labels(
            *change.get("labels", ()), *get_span_labels(tuple(change.get("spans", ())))
        )
        self._write_step(
            partial(session.submit_change, change), "saved", multi_row=session.applies_to_duplicates
        )

    def amend_row(self, change: Change) -> None:
        """Save a change, and stay on the row."""
        self._record_step([self.session_and_row[0].amend(change)], "saved")
        if "text" in change:
            self.suggestions.load_row(*self.session_and_row)
        self.draw()

    def _write_step(
        self, write_step: Callable[[], list[Correction]], verb: str, *, multi_row: bool
    ) -> None:
        """Call `write_step`. If it may change many rows, run it in a thread with a deadline."""

        def write_or_unlock() -> list[Correction]:
            try:
                return write_step()
            except BaseException:
                self._set_writing(False)
                raise

        def handle_written(entries: list[Correction]) -> None:
            self._set_writing(False)
            self._record_step(entries, verb)
            self._enter_row()

        if multi_row:
            self._set_writing(True)
            self.main_screen.run_with_deadline(SAVING_ACTIVITY, write_or_unlock, handle_written)
        else:
            handle_written(write_step())

    def _set_writing(self, writing: bool) -> None:
        self.is_writing = writing
        self.suggestions.set_reordering(enabled=not writing)

    def _record_step(self, step: list[Correction], verb: str) -> None:
        self._recent_steps.appendleft(_format_step(step, verb, min(self.app.size.width // 3, 32)))
        self.suggestions.handle_change()

    def _add_labels(self, *labels: str) -> None:
        """Add any of `labels` that the dataset does not have yet."""
        session = self.session_and_row[0]
        app = self.main_screen.workbench_app
        if not set(labels) <= set(session.split.manifest.task.labels):
            dataset = app.workspace.dataset(session.split.manifest.name)
            dataset.add_labels(*labels)
            session.split = dataset.split(session.split.name)
            app.reload_split()


def _format_progress(session: AnnotationSession, selection_title: str, width: int) -> Content:
    title = escape_line(QUEUES[session.kind].title if session.kind else selection_title, "bold")
    if session.kind and QUEUES[session.kind].needs_predictions and session.predictions is None:
        title = escape_line("Undecided rows", "bold")
    if session.predictions:
        title += escape_line(f" · {session.predictions.name}")
    if session.is_learning:
        title += escape_line(" · re-ranked live", MUTED)
    parts = [f"{min(session.cursor + 1, len(session.rows)):,} of {len(session.rows):,}"]
    parts.append(f"{session.decided_count:,} done")
    if pace := session.decisions_per_minute:
        parts.append(f"{pace:,.0f} a minute")
    counts = " · ".join(parts)
    return title.truncate(max(width - 3 - len(counts), 1), ellipsis=True, pad=True) + f" {counts}"


def _format_step(step: list[Correction], verb: str, text_width: int) -> Content:
    """Describe a saved step in one line, with at most `text_width` cells of the row's text."""
    entry = step[0]
    if len(step) > 1:
        verb += f", {len(step):,} rows"
    text = escape_line(entry.shown.get("text", "")[:200]).truncate(text_width, ellipsis=True)
    return Content.assemble(
        (f"{verb}: ", MUTED), "“", text, "”  ", escape_line(describe_correction(entry))
    )


def _format_change_rate(session: AnnotationSession | None) -> list[Content]:
    recent = session.recent_changes if session else []
    if len(recent) < MIN_RECENT_DECISIONS:
        return []
    return [escape_line(f"{sum(recent)} of the last {len(recent)} needed a change", MUTED)]


def _format_sidebar(
    session: AnnotationSession, guide: Guide, steps: Sequence[Content], width: int
) -> list[Content]:
    """Return the sidebar of a wide terminal: the next rows, recent steps and the guidelines."""
    is_qa = session.split.manifest.task.kind == "qa"
    next_rows = filter(None, map(session.peek_row, range(1, MAX_SIDEBAR_ROWS + 1)))
    guide_entries = [
        escape_line(label, "$text-primary") + "  " + escape_paragraph(text)
        for label, text in guide.descriptions.items()
    ]
    guide_entries += filter(None, [escape_paragraph(guide.guidelines)])
    sections = {
        "Next": [
            escape_line(((row.pair if is_qa else row.text) or "")[:width], MUTED)
            for row in next_rows
        ],
        "Done": steps,
        "Guide": [line for entry in guide_entries for line in entry.wrap(width)],
    }
    return [
        line
        for title, lines in sections.items()
        if lines
        for line in (escape_line(title, "bold"), *lines, Content())
    ]
