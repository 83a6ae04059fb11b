"""The top bar of every main screen."""

from typing import TYPE_CHECKING, cast

from textual.content import Content

from jobs.job import State
from screens.navigation import SCREEN_NAMES
from screens.widgets.text import MUTED, LineView, escape_line, truncate_middle

if TYPE_CHECKING:
    from screens.app import WorkbenchApp

MIN_NAME_WIDTH = 9


class TopBar(LineView):
    """One line with the screen tabs, the open split, and the status of background work."""

    DEFAULT_CSS = "TopBar { dock: top; height: 1; padding: 0 1; background: $panel; }"

    def on_resize(self) -> None:
        self.draw()

    def draw(self) -> None:
        """Redraw the bar. If it is too narrow, names are truncated rather than numbers."""
        app = cast("WorkbenchApp", self.app)
        tabs = Content(" ").join(
            escape_line(f"[{name.title()}]", "bold $text-primary")
            if name == app.navigation.screen
            else escape_line(f" {name.title()} ", MUTED).stylize("underline", 1, 2)
            for name in SCREEN_NAMES
        )
        width = self.size.width - tabs.cell_length - 1
        active = [job for job in app.jobs.values() if job.active]
        other_jobs = f" +{len(active) - 1:,}" if len(active) > 1 else ""
        if app.statuses:
            right = _fit_name(next(iter(app.statuses.values())), width, "$text-accent")
        elif running := next((job for job in active if job.state == State.RUNNING), None):
            right = (
                _fit_name(running.name, width // 2 - 4)
                + f" {app.progress.fraction:.0%}{other_jobs}"
            )
        else:
            right = escape_line(f"1 job queued{other_jobs}" if active else "")
        remaining_width = width - (right.cell_length + 3 if right else 0)
        if app.navigation.dataset and remaining_width >= MIN_NAME_WIDTH:
            split = _fit_name(f"{app.navigation.dataset}/{app.navigation.split}", remaining_width)
            right = Content(" · ").join(filter(None, [split, right]))
        self.show_lines([tabs + " " * (1 + max(width - right.cell_length, 0)) + right])


def _fit_name(name: str, width: int, style: str = "") -> Content:
    return truncate_middle(name, max(width, 1), style).rstrip()
