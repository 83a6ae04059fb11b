"""The dialog for reviewing generated texts beside their originals."""

import asyncio

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding

from screens.tasks import EXPECTED_ERRORS
from screens.widgets.dialogs import Dialog
from screens.widgets.evaluation_banner import EvaluationBanner
from screens.widgets.text import MUTED, LineView, escape_line
from workbench.corpus.generation.pairs import get_pair
from workbench.display import format_side_by_side
from workbench.workspace.split import Split

MAX_DISPLAY_CHARACTERS = 20_000


class PairsDialog(Dialog[int]):
    """Shows one pair at a time, and returns the position of the last row shown.

    Rejecting a pair excludes its row in the correction log.
    """

    DEFAULT_CSS = """
    PairsDialog > Vertical { width: 100%; max-width: 100%; height: 100%; }
    PairsDialog #state { height: 3; }
    PairsDialog #texts { height: 1fr; overflow-y: auto; }
    """
    BINDINGS = [
        Binding("right,enter,k", "move_row(1)", "next"),
        Binding("left", "move_row(-1)", "previous"),
        Binding("x", "reject", "reject"),
        Binding("u", "undo", "undo"),
        Binding("down", "scroll_text(1)", "down"),
        Binding("up", "scroll_text(-1)", "up"),
        Binding("pagedown,space", "scroll_text(10)", "page down"),
        Binding("pageup", "scroll_text(-10)", "page up"),
        Binding("escape,q", "close", "close", priority=True),
    ]

    def __init__(self, split: Split, row: int, evaluation_split: str | None) -> None:
        super().__init__()
        self._banner = EvaluationBanner(evaluation_split)
        self._split = split
        self._row = row
        self._message = ""
        self._rejected_count: int | None = None
        # The position and previous `excluded` value of each changed row.
        self._undo_stack: list[tuple[int, bool]] = []
        self._state = LineView(id="state")
        self._texts = LineView(id="texts")

    def compose(self) -> ComposeResult:
        keys = "←→ pair · ↑↓ scroll · x reject or restore · u undo · esc close"
        with self.create_frame(f"Pairs of {self._split}", keys):
            yield self._banner
            yield self._state
            yield self._texts

    def on_mount(self) -> None:
        self._count_rejected()

    @work(exclusive=True)
    async def _count_rejected(self) -> None:
        self._rejected_count = int((await asyncio.to_thread(self._split.get_state)).excluded.sum())
        self.on_resize()

    def on_resize(self) -> None:
        pair = get_pair(self._split, self._row)
        width = self.size.width - 5
        style = "bold $text-warning" if pair.rejected or pair.status != "ok" else "bold"
        position_text = f"row {self._row:,} of {len(self._split):,}"
        if self._rejected_count is not None:
            position_text += f" · {self._rejected_count:,} rejected"
        (heading,) = format_side_by_side("original", "generated", width)
        state = escape_line(str(pair), style) + escape_line(f"   {position_text}", MUTED)
        self._state.show_lines(
            [state, escape_line(self._message, MUTED), escape_line(heading, "$text-primary")]
        )
        lines = format_side_by_side(
            pair.original[:MAX_DISPLAY_CHARACTERS], pair.text[:MAX_DISPLAY_CHARACTERS], width
        )
        self._texts.show_lines([*map(escape_line, lines)])

    def action_move_row(self, offset: int) -> None:
        self._row = max(0, min(self._row + offset, len(self._split) - 1))
        self._texts.scroll_home(animate=False, immediate=True)
        self.on_resize()

    def action_scroll_text(self, lines: int) -> None:
        self._texts.scroll_relative(y=lines, animate=False, immediate=True)

    def action_reject(self) -> None:
        was_excluded = self._split.row(self._row).excluded
        if self._set_excluded(not was_excluded):
            self._undo_stack.append((self._row, was_excluded))
        self.action_move_row(int(self._split.row(self._row).excluded))

    def action_undo(self) -> None:
        if self._undo_stack:
            self._row, was_excluded = self._undo_stack.pop()
            self._set_excluded(was_excluded)
        self.action_move_row(0)

    def _set_excluded(self, excluded: bool) -> bool:
        """Exclude or include the current row, and return whether that was saved."""
        try:
            self._split.correct(self._row, {"excluded": excluded})
        except EXPECTED_ERRORS as error:
            self._message = f"✗ {error}"
            return False
        self._message = f"saved: {'rejected' if excluded else 'restored'} row {self._row:,}"
        self._count_rejected()
        return True

    def action_close(self) -> None:
        self.dismiss(self._row)
