"""The list from which a study, or the runs to compare, are selected."""

from dataclasses import dataclass

from textual.content import Content

from screens.compare.model import ComparisonTarget
from screens.widgets.text import MUTED, Menu, escape_line, get_max_width, truncate_middle
from workbench.display import format_count
from workbench.studies.study import describe_states, list_studies
from workbench.workspace.base import BaseWorkspace


@dataclass(frozen=True)
class ChooserEntry:
    """A study or a run in the list."""

    name: str
    is_study: bool
    description: str


def list_entries(workspace: BaseWorkspace) -> list[ChooserEntry]:
    """Return the studies and then the runs, newest first. No predictions are read."""
    jobs = workspace.jobs()
    jobs_by_directory = {job.folder: job for job in jobs}
    states = {job.id: job.state for job in jobs}
    entries = [
        ChooserEntry(
            study.name, True, f"study · {describe_states(study.states(jobs_by_directory))}"
        )
        for study in reversed(list_studies(workspace))
    ]
    for run in reversed(workspace.runs()):
        spec = run.spec
        state = states.get(run.job_id)
        corrections = format_count(spec.dataset.version, "correction")
        description = f"{spec.model} on {spec.dataset.layout.name}, after {corrections}"
        if state != "done":
            description += f" · {state}"
        entries.append(ChooserEntry(run.name, False, description))
    return entries


class Chooser(Menu):
    """A list of studies and runs, in which runs can be selected."""

    def __init__(self) -> None:
        super().__init__()
        self.entries: list[ChooserEntry] = []
        self._selected: list[str] = []
        self._name_width = 0

    @property
    def current_entry(self) -> ChooserEntry | None:
        return self.entries[self.cursor] if self.entries else None

    def show(self, entries: list[ChooserEntry]) -> None:
        """List `entries`. Keep the cursor and the selection on those that still exist."""
        indices = {(entry.name, entry.is_study): index for index, entry in enumerate(entries)}
        cursor = (
            indices.get((self.current_entry.name, self.current_entry.is_study), 0)
            if self.current_entry
            else 0
        )
        self.entries = entries
        self._selected = [name for name in self._selected if (name, False) in indices]
        self._name_width = min(32, get_max_width(entry.name for entry in entries))
        self.show_range(len(entries), self._format_entry, cursor)

    def toggle_run(self) -> None:
        """Select or deselect the run under the cursor, and move down."""
        if self.current_entry and not self.current_entry.is_study:
            if self.current_entry.name in self._selected:
                self._selected.remove(self.current_entry.name)
            else:
                self._selected.append(self.current_entry.name)
            self.move_to(self.cursor + 1)

    def get_target(self) -> ComparisonTarget | None:
        """Return the study under the cursor, or the selected runs, or None for fewer than two.

        A single selected run is paired with the run under the cursor.
        """
        entry = self.current_entry
        runs = self._selected
        if entry and entry.is_study:
            return ComparisonTarget(study=entry.name)
        if entry and len(runs) == 1 and entry.name not in runs:
            runs = [*runs, entry.name]
        return ComparisonTarget(runs=tuple(runs)) if len(runs) > 1 else None

    def _format_entry(self, index: int) -> Content:
        entry = self.entries[index]
        box = " " if entry.is_study else "□■"[entry.name in self._selected]
        is_baseline = not entry.is_study and self._selected[:1] == [entry.name]
        suffix = "  baseline" if is_baseline else ""
        name = truncate_middle(entry.name, self._name_width, "bold" if entry.is_study else "")
        return Content.assemble(
            f"{box} ", name, "  ", escape_line(entry.description, MUTED), suffix
        )
