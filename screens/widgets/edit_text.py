"""The dialog for editing a row's text."""

from textual.app import ComposeResult
from textual.binding import Binding
from textual.widgets import TextArea

from screens.widgets.dialogs import Dialog
from workbench.display import to_plain_text

PRIVATE_USE_START = 0xF0000


class EditText(Dialog[str]):
    """A multi-line editor that returns the edited text, preserving control characters."""

    DEFAULT_CSS = "EditText TextArea { height: auto; min-height: 3; max-height: 70vh; }"
    BINDINGS = [Binding("enter", "save", "save", priority=True)]

    def __init__(self, text: str, title: str = "Fix the text") -> None:
        super().__init__()
        self._heading = title
        # TextArea would send control characters to the terminal and normalise line endings. Each is
        # edited as a placeholder: its control picture if unused, or else a private-use character.
        self._placeholders: dict[str, str] = {}
        for character in sorted(set(text)):
            picture = to_plain_text(character, lines=True).plain
            if picture != character:
                is_unused = not picture.isspace() and picture not in {
                    *text,
                    *self._placeholders.values(),
                }
                self._placeholders[character] = (
                    picture if is_unused else chr(PRIVATE_USE_START + ord(character))
                )
        self._text_area = TextArea(text.translate(str.maketrans(self._placeholders)), compact=True)
        self._text_area.cursor_blink = False

    def compose(self) -> ComposeResult:
        with self.create_frame(self._heading, "enter save · esc cancel"):
            yield self._text_area

    def on_mount(self) -> None:
        self._text_area.move_cursor(self._text_area.document.end)

    def action_save(self) -> None:
        # Keys typed just before Enter may still be in the text area's message queue.
        self._text_area.call_later(self._save)

    def _save(self) -> None:
        originals = {
            placeholder: character for character, placeholder in self._placeholders.items()
        }
        self.dismiss(self._text_area.text.translate(str.maketrans(originals)))
