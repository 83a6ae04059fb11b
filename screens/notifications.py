"""Notifications and the terminal bell for jobs that have ended."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from jobs.job import Job, State
from jobs.process import get_current_user

if TYPE_CHECKING:
    from screens.app import WorkbenchApp

# The app submits these kinds of job automatically, so they do not ring the bell.
AUTOMATIC_JOB_KINDS = ("predict", "errors")


def should_ring_bell(ended: Iterable[Job], jobs: Iterable[Job]) -> bool:
    """Return whether any job in `ended` should ring the terminal bell.

    That is a job that the current user requested and did not cancel. A study rings only when none
    of its steps in `jobs` is still active.
    """
    active_studies = {job.payload.get("study") for job in jobs if job.active} - {None}
    return any(
        job.user == get_current_user()
        and job.state is not State.CANCELLED
        and job.kind not in AUTOMATIC_JOB_KINDS
        and job.payload.get("study") not in active_studies
        for job in ended
    )


class JobNotifier:
    """Tracks the jobs that the app waits for, and reports each one's end."""

    def __init__(self, app: "WorkbenchApp") -> None:
        self._app = app
        self._awaited_ids: set[int] = set()
        # The jobs that were started from this app.
        self._own_ids: set[int] = set()
        # The analysis whose report opens when its job ends.
        self._analysis_id: int | None = None

    @property
    def is_waiting(self) -> bool:
        """Whether the end of any job is still to be reported."""
        return bool(self._awaited_ids)

    def await_job_id(self, job_id: int) -> None:
        """Report the end of job `job_id`, even if it ends before the next poll."""
        self._awaited_ids.add(job_id)

    def await_job(self, job: Job) -> None:
        """Like `await_job_id`, and open the job's result when it is done."""
        self.await_job_id(job.id)
        self._own_ids.add(job.id)

    def collect_ended(self, jobs: Collection[Job]) -> list[Job]:
        """Return the awaited jobs that have ended, and await the active ones from now on."""
        ended = [job for job in jobs if job.id in self._awaited_ids and not job.active]
        self._awaited_ids |= {job.id for job in jobs if job.active}
        self._awaited_ids -= {job.id for job in ended}
        return ended

    def report_ended(self, ended: Collection[Job], jobs: Collection[Job]) -> None:
        """Notify the user of each job in `ended`. `jobs` is the whole queue."""
        for job in ended:
            self._report_job(job)
        if should_ring_bell(ended, jobs):
            self._app.bell()

    def _report_job(self, job: Job) -> None:
        app = self._app
        is_own_job = job.id in self._own_ids
        is_on_data_screen = app.navigation.screen == "data"
        if job.kind == "step" or job.state == State.CANCELLED:
            return  # a study has many steps, and Compare marks those that fail
        is_own_import = is_own_job and job.kind in ("import", "generate")
        if (
            job.state == State.FAILED
            and is_own_import
            and is_on_data_screen
            and app.screen is app.main_screen
        ):
            from screens.dialogs.datasets import resolve_conflict

            resolve_conflict(app.main_screen, job)
        elif job.state != State.DONE:
            app.show_message(f"{job.name} {job.state}: {job.error}", "error")
        elif job.kind in ("import", "generate"):
            for note in app.workspace.get_import_notes(job):
                app.show_message(note, "warning")
            if job.kind == "generate":
                app.show_message(f"{job.name} is generated. In Data, x shows its pairs.")
            if is_on_data_screen and is_own_job and app.screen is app.main_screen:
                dataset = app.workspace.dataset(job.name)
                app.open_split(
                    dataset.split((job.result or {})["staged"][0]["split"]), chosen=False
                )
        elif job.kind == "graph":
            app.show_message(
                f"The graph {job.name} is imported. Import claims for it with i in Data."
            )
        elif job.id == self._analysis_id:
            self.show_analysis(job)
        elif job.kind == "command":
            app.show_message(f"{job.name} is done.")
        elif job.kind == "train" and is_on_data_screen:
            app.show_message(f"{job.name} is done. A shows what it gets wrong.")

    def show_analysis(self, job: Job) -> None:
        """Show the report of an analysis job, now or when the job is done.

        If the user is then annotating or in a dialog, only a notification is shown.
        """
        from screens.widgets.dialogs import TextDialog
        from workbench.corpus.analysis import Analysis

        app = self._app
        title = f"{job.kind.title()} of {job.name}"
        was_awaited = job.id == self._analysis_id
        self._analysis_id = job.id if job.active else None
        if job.active:
            self.await_job(job)
            app.show_message(f"{title} has started. It opens when it is done.")
        elif was_awaited and (
            app.screen is not app.main_screen or app.navigation.screen == "annotate"
        ):
            app.show_message(f"{title} is done. Enter on its job shows it.")
        else:
            app.push_screen(
                TextDialog.from_loader(
                    title, lambda: Analysis.from_job(app.workspace, job).format_lines()
                )
            )
