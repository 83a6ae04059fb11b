"""The banner that marks an evaluation split wherever its rows can be corrected."""

from textual.widgets import Static

from screens.widgets.text import escape_line


class EvaluationBanner(Static):
    """A one-line warning in reverse video, which is visible without colour."""

    DEFAULT_CSS = """
    EvaluationBanner {
        height: 1;
        padding: 0 1;
        color: $text-warning;
        text-style: bold reverse;
        text-wrap: nowrap;
        text-overflow: ellipsis;
    }
    """

    def __init__(self, split_name: str | None = None) -> None:
        super().__init__()
        self._split_name: str | None = None
        self.display = False
        self.show_split(split_name)

    def show_split(self, split_name: str | None) -> None:
        """Show the banner for the evaluation split `split_name`, or hide it if that is None."""
        if split_name != self._split_name:
            self._split_name = split_name
            self.display = split_name is not None
            self.update(
                escape_line(
                    f"EVALUATION SPLIT {split_name}: corrections change the score, not the model"
                )
            )
