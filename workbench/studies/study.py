"""A launched study: its stored plan, the state of its steps, and its report."""

import shutil
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from jobs.errors import UserError, make_choice_error
from jobs.job import Job
from workbench.studies.steps.step_files import (
    ROWS_DIRECTORY,
    STEPS_DIRECTORY,
    StepDirectory,
    get_step_states,
)
from workbench.studies.stored_plan import (
    StoredPlan,
    get_dataset_name,
    get_experiment_name,
    get_step_keys,
)
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.catalog import open_catalog

if TYPE_CHECKING:
    from workbench.comparison.comparison import Comparison
    from workbench.comparison.report import Report
    from workbench.comparison.tables import Section

POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Study:
    """A study in a workspace. Get one from `Workspace.run_study` or `Workspace.study`."""

    workspace: BaseWorkspace
    name: str
    stored_plan: StoredPlan

    def __repr__(self) -> str:
        return f"<Study {self.name}>"

    @property
    def title(self) -> str:
        return self.stored_plan["title"]

    @property
    def datasets(self) -> list[str]:
        return [get_dataset_name(experiment) for experiment in self.stored_plan["sheets"]]

    @property
    def experiment_names(self) -> list[str]:
        """The name of each experiment: one part of the recipe on one dataset."""
        return [get_experiment_name(experiment) for experiment in self.stored_plan["sheets"]]

    @property
    def step_directories(self) -> list[StepDirectory]:
        return [StepDirectory(self.workspace.root, key) for key in get_step_keys(self.stored_plan)]

    def states(self, jobs: Mapping[str, Job] | None = None) -> Counter[str]:
        """Count the study's steps in each state.

        Args:
            jobs: The workspace's jobs by directory. They are loaded if omitted.

        Returns:
            The number of steps by job state, or under "missing" for steps without a job.
        """
        jobs = get_jobs_by_directory(self.workspace) if jobs is None else jobs
        return Counter(get_step_states(self.step_directories, jobs).values())

    def wait(self, on_progress: Callable[[Counter[str]], object] | None = None) -> Study:
        """Block until no step is queued or running. Failed steps do not raise.

        Args:
            on_progress: Called with the result of `states` at each poll.

        Returns:
            This study.
        """
        while (states := self.states())["queued"] + states["running"]:
            if on_progress:
                on_progress(states)
            time.sleep(POLL_SECONDS)
        return self

    def cancel(self) -> int:
        """Cancel the study's active steps.

        Returns:
            The number of cancelled jobs.
        """
        return len(
            self.workspace.queue.cancel_in_directories(
                {directory.relative_path for directory in self.step_directories}
            )
        )

    def delete(self) -> None:
        """Delete the study, and every step that no remaining study uses.

        Raises:
            UserError: A step is queued or running.
        """
        from workbench.workspace.importing.pipeline import delete_unused_parts

        root = self.workspace.root
        states = self.states()
        if states["queued"] + states["running"]:
            raise UserError(f"{self.name} is running. First `workbench study cancel {self.name}`.")
        with open_catalog(root, write=True) as catalog:
            catalog.delete_study(self.name)
        other_studies = list_studies(self.workspace)
        in_use = {directory.path for study in other_studies for directory in study.step_directories}
        in_use |= {root / job.folder for job in self.workspace.jobs() if job.active}
        unused = (
            set((root / STEPS_DIRECTORY).glob("*/"))
            - in_use
            - ({root / ROWS_DIRECTORY} if other_studies else set())
        )
        self.workspace.queue.forget_in_directories({str(path.relative_to(root)) for path in unused})
        for path in unused:
            shutil.rmtree(path)
        delete_unused_parts(root, self.stored_plan["parts"])

    # The methods below import the report modules lazily, to keep listing studies fast.

    def report(self, metric: str | None = None) -> "Report":
        """Report on the fits that are done.

        Args:
            metric: The metric to compare by. Defaults to the recipe's.

        Returns:
            A report with one comparison per experiment.

        Raises:
            UserError: `metric` does not apply to a dataset's task.
        """
        indices = range(len(self.stored_plan["sheets"]))
        return self.build_report(
            [self.build_comparison(experiment_index, metric) for experiment_index in indices]
        )

    def build_report(self, comparisons: Sequence["Comparison"]) -> "Report":
        """Build the report from `comparisons`, which has one item per experiment."""
        from workbench.comparison.report import Report

        sections = [
            section
            for experiment_index, comparison in enumerate(comparisons)
            for section in self.build_experiment_sections(experiment_index, comparison)
        ]
        return Report(comparisons, [*sections, *self.build_study_sections()])

    def build_comparison(
        self, experiment_index: int = 0, metric: str | None = None
    ) -> "Comparison":
        """Compare one experiment's arms on the planned rows, with the current corrections."""
        from workbench.studies.report import build_comparison

        jobs = get_jobs_by_directory(self.workspace)
        return build_comparison(
            self.workspace, self.name, self.stored_plan, experiment_index, metric, jobs
        )

    def build_experiment_sections(
        self, experiment_index: int, comparison: "Comparison"
    ) -> list["Section"]:
        """Return one experiment's report sections, other than its scores."""
        from workbench.studies.report import build_experiment_sections

        return build_experiment_sections(self.stored_plan["sheets"][experiment_index], comparison)

    def build_study_sections(self) -> list["Section"]:
        """Return the report sections that cover the whole study."""
        from workbench.studies.report import build_study_sections

        return build_study_sections(self.workspace.root, self.stored_plan)


def list_studies(workspace: BaseWorkspace) -> list[Study]:
    """Return the workspace's studies, oldest first."""
    if not workspace.check_exists():
        return []
    with open_catalog(workspace.root) as catalog:
        plans = catalog.get_study_plans()
    return [Study(workspace, name, cast(StoredPlan, plan)) for name, plan in plans.items()]


def find_study(workspace: BaseWorkspace, name: str) -> Study:
    """Return the study called `name`, or raise `UserError`."""
    studies_by_name = {study.name: study for study in list_studies(workspace)}
    if name not in studies_by_name:
        raise make_choice_error("study", name, studies_by_name, "`workbench study run` starts one.")
    return studies_by_name[name]


def describe_states(states: Counter[str]) -> str:
    """Format step counts, as in "4 of 6 steps done, 2 failed"."""
    other_counts = [f"{count:,} {state}" for state, count in states.items() if state != "done"]
    return ", ".join([f"{states['done']:,} of {states.total():,} steps done", *other_counts])


def get_jobs_by_directory(workspace: BaseWorkspace) -> dict[str, Job]:
    return {job.folder: job for job in workspace.jobs()}
