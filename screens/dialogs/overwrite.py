"""Confirmation before an existing output file is replaced."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, cast

from textual.message import Message

from jobs.errors import UserError
from jobs.outputs import OutputExistsError
from screens.widgets.dialogs import ConfirmDialog
from screens.widgets.form import Form

if TYPE_CHECKING:
    from screens.app import WorkbenchApp
    from screens.main_screen import MainScreen


def write_output[T](
    screen: "MainScreen", activity: str, write: Callable[..., T], on_done: Callable[[T], object]
) -> None:
    """Call `write` in a thread. If that would destroy a file, ask, and call it again on a yes.

    Args:
        screen: The screen that asks.
        activity: Shown in the top bar during the write.
        write: Takes the keyword argument `overwrite`.
        on_done: Receives the result of `write`.
    """

    def try_write() -> T | OutputExistsError:
        try:
            return write(overwrite=False)
        except OutputExistsError as error:
            return error

    def force_write() -> None:
        screen.run_write(activity, lambda: write(overwrite=True), on_done)

    def handle_outcome(outcome: T | OutputExistsError) -> object:
        if isinstance(outcome, OutputExistsError):
            return screen.confirm(_format_question(outcome), force_write)
        return on_done(outcome)

    screen.run_write(activity, try_write, handle_outcome)


class OutputForm[T](Form[T]):
    """A form that writes files. It stays open if the user declines to overwrite one."""

    _confirmed_values: dict[str, str] | None = None

    class OutputExists(Message):
        """Submitting `values` needs the user's confirmation."""

        def __init__(self, error: OutputExistsError, values: dict[str, str]) -> None:
            super().__init__()
            self.error = error
            self.values = values

    def write_output(self, values: dict[str, str], overwrite: bool) -> T:
        """Do the form's work, in a thread."""
        raise NotImplementedError

    def get_workspace_root(self) -> Path:
        """Return the directory of the open workspace."""
        return cast("WorkbenchApp", self.app).workspace.root

    def process_values(self, values: dict[str, str]) -> T:
        overwrite = values == self._confirmed_values
        self._confirmed_values = None
        try:
            return self.write_output(values, overwrite)
        except OutputExistsError as error:
            self.post_message(self.OutputExists(error, values))
            raise UserError(f"{error.problem} Nothing was written.") from error

    def on_output_form_output_exists(self, message: OutputExists) -> None:
        def handle_answer(confirmed: bool | None) -> None:
            if confirmed:
                self._confirmed_values = message.values
                self.action_submit()

        if self.is_active:
            self.app.push_screen(ConfirmDialog(_format_question(message.error)), handle_answer)


def _format_question(error: OutputExistsError) -> str:
    return f"{error.problem} Overwrite?"
