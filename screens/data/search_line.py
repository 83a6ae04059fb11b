"""The search input of the Data screen."""

from textual.containers import Horizontal
from textual.widgets import Static

from screens.widgets.line_input import LineInput
from workbench.workspace.selection import Selection


class SearchLine(Horizontal):
    """A prompt with the match mode, and an input for the query."""

    DEFAULT_CSS = """
    SearchLine {
        height: 1;
        & > Static { width: auto; padding: 0 1 0 2; color: $text-accent; }
        & > LineInput { width: 1fr; }
    }
    """

    def __init__(self, selection: Selection) -> None:
        self.prompt = Static(f"{selection.match} /")
        self.input = LineInput(selection.search)
        super().__init__(self.prompt, self.input)
