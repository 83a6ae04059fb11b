"""Modal dialogs to confirm, enter a line, read a text or select an item. Escape returns None."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from inspect import iscoroutinefunction
from typing import Any, Self

from textual import work
from textual.app import ComposeResult
from textual.await_complete import AwaitComplete
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.suggester import Suggester
from textual.widgets import Input, Static

from screens.tasks import EXPECTED_ERRORS, run_with_status, wrap_in_thread
from screens.widgets.line_input import LineInput
from screens.widgets.text import (
    MUTED,
    Menu,
    Prose,
    escape_line,
    escape_paragraph,
    get_max_width,
    truncate_middle,
)

MAX_CHOICE_WIDTH = 40
# The choices by name, and optional hints by name.
type ChoiceSet[T] = tuple[Mapping[str, T], Mapping[str, str]]


class Dialog[T](ModalScreen[T]):
    """The base class of modal dialogs: a centred box with a title and key hints."""

    DEFAULT_CSS = """
    Dialog {
        align: center middle;
        background: $background 40%;
        & > Vertical {
            width: 96;
            max-width: 100%;
            height: auto;
            max-height: 100%;
            padding: 0 1;
            background: $surface;
            border: round $primary;
            border-title-color: $foreground;
            border-title-style: bold;
            border-subtitle-color: $foreground 70%;
        }
        Menu, Prose { height: auto; max-height: 70vh; }
    }
    """
    BINDINGS = [Binding("escape", "dismiss(None)", "close", priority=True)]
    # Receives the result, even if it arrives after the dialog has closed.
    result_callback: Callable[[T], None] | None = None

    def dismiss(self, result: T | None = None) -> AwaitComplete:
        removal = super().dismiss(result)
        if self.result_callback and result is not None:
            self.result_callback(result)
        return removal

    def create_frame(self, title: str, key_hints: str) -> Vertical:
        """Create the dialog's bordered container, with `title` above and `key_hints` below."""
        self._box = Vertical()
        self._box_title = title
        self._box.border_title = escape_line(title)
        self._box.border_subtitle = escape_line(key_hints)
        return self._box

    def set_status(self, text: str) -> None:
        """Show `text` beside the title while work is in progress. An empty text clears it."""
        self._box.border_title = escape_line(" · ".join(filter(None, [self._box_title, text])))


class ConfirmDialog(Dialog[bool]):
    """A yes or no question. Enter is not bound, because users often press it by habit."""

    BINDINGS = [
        Binding("y", "dismiss(True)", "yes", priority=True),
        Binding("n", "dismiss(None)", "no", priority=True),
    ]

    def __init__(self, question: str) -> None:
        super().__init__()
        self._question = question

    def compose(self) -> ComposeResult:
        with self.create_frame("", "y yes · n no"):
            yield Static(escape_paragraph(self._question))


class InputDialog(Dialog[str]):
    """A prompt for one line of text."""

    def __init__(self, title: str, value: str = "", suggester: Suggester | None = None) -> None:
        super().__init__()
        self._heading = title
        self._input = LineInput(value, suggester=suggester)

    def compose(self) -> ComposeResult:
        with self.create_frame(self._heading, "enter ok · esc cancel"):
            yield self._input

    def on_input_submitted(self, event: Input.Submitted) -> None:
        # If two Enters arrive in a burst, the first has already dismissed the dialog.
        if self.is_active:
            self.dismiss(event.value)


class TextDialog(Dialog[None]):
    """A scrollable, read-only text."""

    DEFAULT_CSS = """
    TextDialog > Vertical { width: 120; }
    TextDialog > Vertical > Prose { max-height: 85vh; }
    """
    BINDINGS = [
        Binding("enter,q", "dismiss(None)", "close"),
        Binding("up", "scroll_lines(-1)", "up"),
        Binding("down", "scroll_lines(1)", "down"),
        Binding("pageup", "scroll_lines(-10)", "page up"),
        Binding("pagedown,space", "scroll_lines(10)", "page down"),
        Binding("home", "scroll_lines(-1000000)", "first line"),
        Binding("end", "scroll_lines(1000000)", "last line"),
    ]

    def __init__(self, title: str, paragraphs: Sequence[Content]) -> None:
        super().__init__()
        self._heading = title
        self._prose = Prose(paragraphs)
        self._loader: Callable[[], Awaitable[Iterable[str | Content]]] | None = None

    @classmethod
    def from_loader(cls, title: str, read: Callable[[], Any]) -> Self:
        """Create a dialog that opens immediately, and then shows the lines that `read` returns.

        `read` runs in a thread, unless it is a coroutine function.
        """
        dialog = cls(title, [escape_line("Working…", MUTED)])
        dialog._loader = read if iscoroutinefunction(read) else wrap_in_thread(lambda: list(read()))
        return dialog

    def on_mount(self) -> None:
        self._load_lines()

    @work
    async def _load_lines(self) -> None:
        try:
            if self._loader:
                lines = await run_with_status(self._loader, "working", self.set_status)
                self._prose.show(
                    [escape_paragraph(line) if isinstance(line, str) else line for line in lines]
                )
        except EXPECTED_ERRORS as error:
            self._prose.show([escape_paragraph(f"✗ {error}", "$text-error")])

    def compose(self) -> ComposeResult:
        with self.create_frame(self._heading, "↑↓ scroll · esc close"):
            yield self._prose

    def action_scroll_lines(self, lines: int) -> None:
        self._prose.scroll_lines(lines)


class SelectDialog[T](Dialog[T]):
    """Select one of `choices`, which typing filters.

    If given, `other` builds an extra (name, value) choice from the typed text.
    """

    BINDINGS = [
        Binding("up", "move(-1)", "up", priority=True),
        Binding("down", "move(1)", "down", priority=True),
        Binding("pageup", "move(-10)", "page up", priority=True),
        Binding("pagedown", "move(10)", "page down", priority=True),
    ]

    def __init__(
        self,
        title: str,
        choices: Mapping[str, T],
        hints: Mapping[str, str] | None = None,
        other: Callable[[str], tuple[str, T]] | None = None,
    ) -> None:
        super().__init__()
        self.hints = hints or {}
        self._heading = title
        self._choices = choices
        self._make_other_choice = other
        self._items: list[tuple[str, T]] = []
        self._menu = Menu()
        self._loader: Callable[[], ChoiceSet[T]] | None = None
        # While a lookup is running the list is stale, and Enter is deferred until it finishes.
        self._is_stale = False
        self._submit_pending = False

    @classmethod
    def from_loader(cls, title: str, read: Callable[[], ChoiceSet[T]]) -> Self:
        """Create a dialog whose choices `read` loads in a thread.

        The dialog opens immediately, so that it receives the keys typed in the meantime.
        """
        dialog = cls(title, {})
        dialog._loader = read
        return dialog

    def compose(self) -> ComposeResult:
        with self.create_frame(self._heading, "↑↓ move · enter choose · esc cancel"):
            yield LineInput(placeholder="type to filter")
            yield self._menu

    def on_mount(self) -> None:
        self.filter_choices("")
        if self._loader:
            self.start_lookup(self._loader, self._set_choices)

    def start_lookup(self, read: Callable[[], Any], callback: Callable[[Any], None]) -> None:
        """Run `read` in a thread, and pass its result to `callback`. Enter waits until then."""
        self._is_stale = True
        self._run_lookup(read, callback)

    @work(exclusive=True)
    async def _run_lookup(self, read: Callable[[], Any], callback: Callable[[Any], None]) -> None:
        try:
            callback(await run_with_status(wrap_in_thread(read), "reading", self.set_status))
        except EXPECTED_ERRORS as error:
            self._menu.show_items([escape_line(f"✗ {error}", "$text-error")])
            return
        self._is_stale = False
        if self._submit_pending:
            self.on_input_submitted()

    def _set_choices(self, choices: ChoiceSet[T]) -> None:
        self._choices, self.hints = choices
        self.filter_choices(self.query_one(Input).value.strip())

    def on_input_changed(self, event: Input.Changed) -> None:
        self.filter_choices(event.value.strip())

    def filter_choices(self, query: str) -> None:
        """List the choices that contain `query`, with exact and prefix matches first."""
        folded_query = query.casefold()
        names = [name for name in self._choices if folded_query in name.casefold()]
        names.sort(
            key=lambda name: (
                name != query,
                name.casefold() != folded_query,
                not name.casefold().startswith(folded_query),
            )
        )
        items = [(name, self._choices[name]) for name in names]
        if self._make_other_choice and query and folded_query not in map(str.casefold, names):
            items.append(self._make_other_choice(query))
        self.show_choices(items)

    def show_choices(self, items: list[tuple[str, T]]) -> None:
        """List `items`, which are (name, value) pairs."""
        self._items = items
        names = [name for name, _ in items]
        width = min(get_max_width(names), MAX_CHOICE_WIDTH)

        def render_item(index: int) -> Content:
            hint = self.hints.get(name := names[index])
            return (
                truncate_middle(name, width) + escape_line(f"  {hint}", MUTED)
                if hint
                else escape_line(name)
            )

        self._menu.show_range(len(names), render_item)

    def action_move(self, rows: int) -> None:
        self._menu.move_to(self._menu.cursor + rows)

    def on_input_submitted(self) -> None:
        self._submit_pending = self._is_stale
        if self._items and self.is_active and not self._is_stale:
            self.dismiss(self._items[self._menu.cursor][1])
