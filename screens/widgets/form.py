"""Dialogs of one-line fields, which stay open and show the error if a submission fails."""

import asyncio
import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, cast

from textual import work
from textual.app import ComposeResult
from textual.await_complete import AwaitComplete
from textual.binding import Binding
from textual.containers import Horizontal
from textual.content import Content
from textual.events import DescendantFocus
from textual.suggester import Suggester
from textual.widgets import Input, Static

from screens.tasks import EXPECTED_ERRORS, run_with_status, wrap_in_thread
from screens.widgets.dialogs import Dialog
from screens.widgets.line_input import LineInput
from screens.widgets.text import MUTED, Prose, escape_line, escape_paragraph

if TYPE_CHECKING:
    from screens.app import WorkbenchApp

DEBOUNCE_SECONDS = 0.25


class Choice(Static, can_focus=True):
    """A control that cycles through a few values with the arrow keys."""

    DEFAULT_CSS = """
    Choice { height: 1; width: 1fr; background: $foreground 8%; }
    Choice:focus { background: $primary 30%; }
    """
    BINDINGS = [
        Binding("left", "step(-1)", "previous"),
        Binding("right,space", "step(1)", "next"),
    ]

    def __init__(self, values: Sequence[str], value: str) -> None:
        super().__init__(escape_line(f"‹ {value} ›"))
        self.values = list(values)
        self.value = value

    def set_choices(self, values: Sequence[str], value: str) -> None:
        """Replace the available `values`, and select `value`."""
        self.values = list(values)
        self.value = value
        self.update(escape_line(f"‹ {value} ›"))

    def action_step(self, steps: int) -> None:
        index = (self.values.index(self.value) + steps) % len(self.values)
        self.set_choices(self.values, self.values[index])
        self.query_ancestor(Form).handle_change(self.query_ancestor(Field))


class Field(Horizontal):
    """A labelled form row: a `Choice` if `choices` is given, otherwise a `LineInput`."""

    DEFAULT_CSS = """
    Field { height: 1; & > .caption { width: 18; } & > LineInput { width: 1fr; } }
    Field > .caption.current { text-style: bold reverse; }
    """

    def __init__(
        self,
        key: str,
        value: str = "",
        help: str = "",
        choices: Sequence[str] = (),
        placeholder: str = "",
        suggester: Suggester | None = None,
    ) -> None:
        self.key = key
        self.help = help
        self.control = (
            Choice(choices, value)
            if choices
            else LineInput(value, placeholder=placeholder, suggester=suggester)
        )
        super().__init__(Static(escape_line(key), classes="caption"), self.control)

    @property
    def value(self) -> str:
        return self.control.value.strip()

    def set_choices(self, values: Sequence[str], value: str) -> None:
        """Replace the available `values` of a choice field, and select `value`."""
        assert isinstance(self.control, Choice)
        self.control.set_choices(values, value)


class Form[T](Dialog[T]):
    """The base class of forms. Subclasses implement `compose_fields` and `process_values`."""

    DEFAULT_CSS = """
    Form #remark { height: auto; min-height: 2; max-height: 7; margin-top: 1; }
    /* In a small terminal, these would push the error message off the screen. */
    Form.refused #outlook { display: none; }
    Form.refused > Vertical > #options { max-height: 25vh; }
    """
    AUTO_FOCUS = "Choice, LineInput"
    BINDINGS = [
        Binding("up", "app.focus_previous", "previous field", priority=True),
        Binding("down", "app.focus_next", "next field", priority=True),
        Binding("enter", "submit", "submit"),
    ]

    _final_values: dict[str, str] | None = None

    def __init__(self, title: str, verb: str) -> None:
        super().__init__()
        self._heading = title
        self._submit_label = verb
        self._message_line = Static(id="remark")
        self._is_submitting = False

    def compose_fields(self) -> ComposeResult:
        """Yield the form's fields and any other widgets."""
        raise NotImplementedError

    def process_values(self, values: dict[str, str]) -> T:
        """Do the form's work and return its result. This runs in a thread."""
        raise NotImplementedError

    def handle_change(self, field: Field) -> None:
        """Respond to an edit of `field`. By default, do nothing."""

    def compose(self) -> ComposeResult:
        with self.create_frame(
            self._heading, f"↑↓ field · ←→ choose · enter {self._submit_label} · esc cancel"
        ):
            yield from self.compose_fields()
            yield self._message_line

    def get_values(self) -> dict[str, str]:
        """Return each field's value by its key."""
        if self._final_values is not None:
            return self._final_values
        return {field.key: field.value for field in self.query(Field)}

    def dismiss(self, result: T | None = None) -> AwaitComplete:
        # A delayed preview can still read the values while the fields are being removed.
        self._final_values = self.get_values()
        return super().dismiss(result)

    def show_message(self, text: object, *, is_error: bool = False) -> None:
        """Show `text` below the fields, as help or as an error."""
        if is_error:
            # Library errors name CLI options, which correspond to this form's fields.
            for key in self.get_values():
                text = re.sub(rf"(?<= )--{re.escape(key)}\b(?!-)", f"the field {key}", str(text))
        self._message_line.update(escape_paragraph(text, "$text-error" if is_error else MUTED))
        self.set_class(is_error, "refused")

    def on_descendant_focus(self, event: DescendantFocus) -> None:
        # Textual would not redraw a caption for :focus-within when the focus goes to a sibling.
        field = event.widget.query_ancestor(Field)
        for caption in self.query(".caption"):
            caption.set_class(caption.parent is field, "current")
        self.show_message(field.help)

    def on_input_changed(self, event: Input.Changed) -> None:
        field = event.input.query_ancestor(Field)
        if self.has_class("refused"):
            self.show_message(field.help)
        self.handle_change(field)

    def on_input_submitted(self) -> None:
        self.action_submit()

    def action_submit(self) -> None:
        if not self._is_submitting:
            self._is_submitting = True
            self.show_message("Working… Esc closes this form, and the work goes on.")
            self.app.run_worker(self._submit(cast("WorkbenchApp", self.app), self.get_values()))

    async def _submit(self, app: "WorkbenchApp", values: dict[str, str]) -> None:
        def show_status(text: str) -> None:
            self.set_status(text)
            app.set_status(self, text)

        try:
            result = await run_with_status(
                wrap_in_thread(partial(self.process_values, values)), "working", show_status
            )
        except EXPECTED_ERRORS as error:
            self._is_submitting = False
            if self in app.screen_stack:
                self.show_message(f"✗ {error}", is_error=True)
            else:
                app.show_message(f"{self._heading}: {error}", "error")
            return
        while self in app.screen_stack[:-1]:  # Another screen covers the form.
            await asyncio.sleep(DEBOUNCE_SECONDS)
        if app.screen is self:
            self.dismiss(result)
        elif self.result_callback:
            self.result_callback(result)


class PreviewForm[T](Form[T]):
    """A form that shows, in `preview_panel`, the effect of its current values."""

    DEFAULT_CSS = "PreviewForm #outlook { margin-top: 1; }"

    def __init__(self, title: str, verb: str) -> None:
        super().__init__(title, verb)
        self.preview_panel = Prose(id="outlook")

    def build_preview(self, values: dict[str, str]) -> Sequence[Content]:
        """Return the preview's paragraphs for `values`. This runs in a thread."""
        raise NotImplementedError

    def on_mount(self) -> None:
        self._refresh_preview()

    def handle_change(self, field: Field) -> None:
        self._refresh_preview(DEBOUNCE_SECONDS)

    @work(exclusive=True)
    async def _refresh_preview(self, delay: float = 0) -> None:
        await asyncio.sleep(delay)
        try:
            preview = wrap_in_thread(partial(self.build_preview, self.get_values()))
            self.preview_panel.show(await run_with_status(preview, "looking", self.set_status))
        except EXPECTED_ERRORS as error:
            self.preview_panel.show([escape_paragraph(error, "$text-warning")])
