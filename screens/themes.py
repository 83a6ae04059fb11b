"""Colour themes: the light and dark defaults, the saved choice, and NO_COLOR support."""

import os
from contextlib import suppress

from textual.app import App
from textual.theme import Theme

from screens.keys import get_config_directory

# Textual's own light theme has yellow keys on grey, which are hard to read.
LIGHT_THEME = Theme(
    "light",
    primary="#005faf",
    secondary="#8700af",
    accent="#af5f00",
    warning="#af5f00",
    error="#d70000",
    success="#008700",
    foreground="#000000",
    background="#ffffff",
    surface="#f4f4f4",
    panel="#e4e4e4",
    dark=False,
)
DARK_THEME_NAME = "textual-dark"
THEME_FILENAME = "theme"


class ThemedApp(App[None]):
    """An app that saves the user's theme in the configuration directory."""

    def __init__(self) -> None:
        # With NO_COLOR, Textual would draw grey on black, even in a terminal with a light theme.
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)
        self.animation_level = "none"
        self.register_theme(LIGHT_THEME)
        with suppress(OSError, ValueError):
            if (
                name := (get_config_directory() / THEME_FILENAME).read_text().strip()
            ) in self.available_themes:
                self.theme = name
        self._saved_theme_name = self.theme

    def on_load(self) -> None:
        self.theme_changed_signal.subscribe(self, self._save_theme)

    def _save_theme(self, theme: Theme) -> None:
        if theme.name != self._saved_theme_name:
            self._saved_theme_name = theme.name
            with suppress(OSError):  # with a read-only home, the theme lasts until exit
                get_config_directory().mkdir(parents=True, exist_ok=True)
                (get_config_directory() / THEME_FILENAME).write_text(f"{theme.name}\n")

    def action_toggle_dark(self) -> None:
        self.theme = LIGHT_THEME.name if self.current_theme.dark else DARK_THEME_NAME
