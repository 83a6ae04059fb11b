"""A one-line input, with completion of paths and names."""

import asyncio
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from textual.binding import Binding
from textual.events import Key, MouseDown
from textual.suggester import Suggester
from textual.widgets import Input

from screens.tasks import EXPECTED_ERRORS

EDITING_ACTIONS = {
    binding.key: binding.action
    for binding in Binding.make_bindings(Input.BINDINGS)
    if binding.action.startswith(("delete", "cursor", "home", "end", "submit"))
}


class LineInput(Input):
    """An input that selects its value on focus, so typing replaces it and arrow keys edit it.

    The cursor does not blink, so that an idle app writes nothing to the terminal.
    """

    DEFAULT_CSS = """
    LineInput.-textual-compact {
        background: $foreground 8%;
        & > .input--placeholder, & > .input--suggestion {
            color: $foreground 55%;
            text-style: italic;
        }
        & > .input--selection { background: transparent; text-style: reverse; }
        &:focus { background: $primary 30%; background-tint: transparent; }
    }
    """
    BINDINGS = [Binding("tab", "complete", "complete", show=False)]

    def __init__(
        self,
        value: str = "",
        *,
        placeholder: str = "",
        suggester: Suggester | None = None,
        id: str | None = None,
    ) -> None:
        super().__init__(value, placeholder, suggester=suggester, id=id, compact=True)
        self.cursor_blink = False
        self._click_gave_focus = False

    def focus_on_click(self) -> bool:
        self._click_gave_focus = not self.has_focus
        return True

    def on_mouse_down(self, event: MouseDown) -> None:
        """Keep the selection on the click that focuses the input. Later clicks move the cursor."""
        if self._click_gave_focus:
            event.prevent_default()

    async def on_key(self, event: Key) -> None:
        """Handle editing keys and Enter in order.

        As bindings, they would run after the characters that follow them in a burst of input.
        """
        if event.key in EDITING_ACTIONS:
            event.stop()
            await self.run_action(EDITING_ACTIONS[event.key])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "complete" or isinstance(self.suggester, PathSuggester)

    def action_complete(self) -> None:
        """Complete the path as a shell does. With nothing to complete, focus the next field."""
        matches = list_path_completions(self.value)
        common = os.path.commonprefix(matches)  # noqa: RUF071 (a character prefix is intended)
        if len(common) > len(self.value):
            self.value = common
            self.cursor_position = len(common)
        elif len(matches) < 2 or Path(self.value).expanduser().is_file():
            self.screen.focus_next()


class PathSuggester(Suggester):
    """Suggest file system paths."""

    def __init__(self) -> None:
        super().__init__(use_cache=False, case_sensitive=True)

    async def get_suggestion(self, value: str) -> str | None:
        return next((path for path in list_path_completions(value) if path.isprintable()), None)


class NameSuggester(Suggester):
    """Suggest the names that `read` returns. They are loaded on first use, in a thread."""

    def __init__(self, read: Callable[[], Iterable[str]]) -> None:
        super().__init__(case_sensitive=True)
        self._load_names = cache(lambda: list(read()))

    async def get_suggestion(self, value: str) -> str | None:
        with suppress(*EXPECTED_ERRORS):
            return next(
                (
                    name
                    for name in await asyncio.to_thread(self._load_names)
                    if name.startswith(value)
                ),
                None,
            )
        return None


def list_path_completions(prefix: str) -> list[str]:
    """Return the paths that start with `prefix`. Directories end with a slash."""
    directory, slash, name_prefix = prefix.rpartition("/")
    try:
        with os.scandir(Path(directory + slash).expanduser()) as entries:
            return sorted(
                directory + slash + entry.name + ("/" if entry.is_dir() else "")
                for entry in entries
                if entry.name.startswith(name_prefix)
                and (name_prefix or not entry.name.startswith("."))
            )
    except OSError, RuntimeError, ValueError:
        return []
