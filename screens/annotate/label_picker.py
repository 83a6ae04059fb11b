"""Dialogs that select a label by typing, and confirm a new one."""

from collections.abc import Callable, Sequence
from difflib import get_close_matches

from textual.app import ComposeResult
from textual.binding import Binding
from textual.widgets import Static

from screens.main_screen import MainScreen
from screens.widgets.dialogs import Dialog, SelectDialog
from screens.widgets.text import escape_paragraph

# Low enough for one wrong letter in a label of two.
MIN_SIMILARITY = 0.5


class ConfirmNewLabel(Dialog[str]):
    """Asks whether to add a label. Returns it, or the most similar existing label."""

    BINDINGS = [
        Binding("enter", "use_nearest", "use the nearest", priority=True),
        Binding("y", "add_label", "add", priority=True),
        Binding("n", "dismiss(None)", "cancel", priority=True),
    ]

    def __init__(self, new_label: str, labels: Sequence[str]) -> None:
        super().__init__()
        self._new_label = new_label
        by_folded_name = {label.casefold(): label for label in labels}
        matches = get_close_matches(new_label.casefold(), by_folded_name, 1, MIN_SIMILARITY)
        self._nearest = by_folded_name[matches[0]] if matches else None

    def compose(self) -> ComposeResult:
        question = f"There is no label “{self._new_label}”."
        keys = "y add it as a new label · esc cancel"
        if self._nearest is not None:
            question += f" The nearest is “{self._nearest}”."
            keys = f"enter use the nearest · {keys}"
        with self.create_frame("New label?", keys):
            yield Static(escape_paragraph(question))

    def action_use_nearest(self) -> None:
        if self._nearest is not None:
            self.dismiss(self._nearest)

    def action_add_label(self) -> None:
        self.dismiss(self._new_label)


async def pick_label(
    screen: MainScreen, labels: Sequence[str], callback: Callable[[str], None]
) -> None:
    """Ask for a label.

    Args:
        screen: The screen that asks.
        labels: The dataset's labels.
        callback: Receives one of `labels`, or a new label that the user has confirmed.
    """

    async def confirm_if_new(label: str) -> None:
        if label in labels:
            callback(label)
        else:
            await screen.show_dialog(ConfirmNewLabel(label, labels), callback)

    choices = {label: label for label in labels}
    await screen.show_dialog(
        SelectDialog("Label", choices, other=lambda new: (f"add “{new}”…", new)), confirm_if_new
    )
