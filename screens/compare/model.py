"""What the Compare screen compares, and the functions that load it in a thread."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from jobs.errors import UserError
from jobs.job import State
from screens.navigation import AnnotateRows
from workbench.comparison import tables
from workbench.comparison.breakdown import get_arm_predictions
from workbench.comparison.comparison import MAJORITY, Comparison
from workbench.comparison.contrasts import Contrast, compute_contrasts
from workbench.comparison.report import Report
from workbench.comparison.run_comparison import compare_runs, select_shared_split
from workbench.data.examples import Positions
from workbench.data.predictions import scatter_predictions
from workbench.studies.study import describe_states, find_study
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.predicting.row_predictions import RowPredictions
from workbench.workspace.run import Run
from workbench.workspace.split import Split

MAX_ARM_NAME_LENGTH = 22
# Called with each finished run that has no predictions for the split yet.
RequestPredictions = Callable[[Run, Split], object]


@dataclass(frozen=True)
class ComparisonTarget:
    """What to compare: an experiment of a study, or runs on an optional dataset and split.

    `metric` and `baseline` override the defaults.
    """

    study: str | None = None
    experiment_index: int = 0
    runs: tuple[str, ...] = ()
    dataset: str | None = None
    split: str | None = None
    metric: str | None = None
    baseline: str | None = None


@dataclass(frozen=True)
class LoadedComparison:
    """A loaded comparison with its significance tests and score table.

    `state` describes an unfinished study, and `sections` loads a study's other sections.
    """

    comparison: Comparison
    contrasts: list[Contrast]
    table: tables.TextTable
    remarks: list[str]
    state: str
    sections: Callable[[], list[tables.Section]]

    @property
    def short_names(self) -> dict[str, str]:
        """Abbreviations of long arm names, with option values only. Empty if all names fit."""
        names = [name + mark for name in self.comparison.arms for mark in ("", " !")]
        if max(map(len, names)) <= MAX_ARM_NAME_LENGTH:
            return {}
        return {
            name: re.sub(r"[\w.-]+=(\S*/)?", "", name)[-2 * MAX_ARM_NAME_LENGTH :] for name in names
        }

    @property
    def baseline(self) -> str:
        """The name of the baseline arm."""
        return self.contrasts[0].a if self.contrasts else next(iter(self.comparison.arms))


def _build_comparison(
    workspace: BaseWorkspace, target: ComparisonTarget, request_predictions: RequestPredictions
) -> Comparison:
    if target.study:
        comparison = find_study(workspace, target.study).build_comparison(
            target.experiment_index, target.metric
        )
    else:
        runs = [workspace.run(name) for name in target.runs]
        try:
            split = select_shared_split(workspace, runs, target.dataset, target.split)
        except UserError as error:
            raise UserError(f"{error} Press d to choose other rows.") from None
        for run in runs:
            if run.needs_prediction_job(split) and run.job.state == State.DONE:
                request_predictions(run, split)
        comparison = compare_runs(workspace, runs, split, target.metric)
    if target.baseline and target.baseline in comparison.arms:
        others = [name for name in comparison.arms if name not in (target.baseline, MAJORITY)]
        return replace(comparison, pairs=[(target.baseline, name) for name in others])
    return comparison


def load_comparison(
    workspace: BaseWorkspace, target: ComparisonTarget, request_predictions: RequestPredictions
) -> LoadedComparison:
    """Load the comparison of `target`, and test its contrasts."""
    states = find_study(workspace, target.study).states() if target.study else Counter()
    state = describe_states(states) if states["done"] < states.total() else ""
    comparison = _build_comparison(workspace, target, request_predictions)
    tested_contrasts = compute_contrasts(comparison)
    table = tables.build_score_table(comparison, tested_contrasts)

    @cache
    def load_sections() -> list[tables.Section]:
        study = find_study(workspace, target.study) if target.study else None
        return (
            [
                *study.build_experiment_sections(target.experiment_index, comparison),
                *study.build_study_sections(),
            ]
            if study
            else []
        )

    return LoadedComparison(
        comparison,
        tested_contrasts,
        table,
        tables.collect_remarks(comparison),
        state,
        load_sections,
    )


def build_report(workspace: BaseWorkspace, target: ComparisonTarget) -> Report:
    """Return the report of all experiments. The chosen metric applies to the open one."""
    experiment_count = (
        len(find_study(workspace, target.study).experiment_names) if target.study else 1
    )
    default_target = replace(target, metric=None)
    targets = [
        target
        if index == target.experiment_index
        else replace(default_target, experiment_index=index)
        for index in range(experiment_count)
    ]
    comparisons = [
        _build_comparison(workspace, experiment_target, lambda *_: None)
        for experiment_target in targets
    ]
    return (
        find_study(workspace, target.study).build_report(comparisons)
        if target.study
        else Report(comparisons)
    )


def make_annotate_request(
    workspace: BaseWorkspace,
    comparison: Comparison,
    arm: str,
    rows: Positions,
    cursor: int,
    title: str,
) -> tuple[Split, AnnotateRows]:
    """Return the split and the request that open `rows` in Annotate with `arm`'s predictions.

    Annotate shows one split at a time, so only rows in the split of `rows[cursor]` are included.

    Raises:
        UserError: If the row at `cursor` is no longer in the dataset.
    """
    splits = comparison.pool
    arm_predictions = get_arm_predictions(comparison, arm)
    assert arm_predictions is not None, "rows are listed only for an arm that has predicted them"
    # A study uses a snapshot of the dataset, so match its rows to the current ones by id.
    ids = splits.concatenate(lambda split: split.ids)
    dataset = workspace.dataset(splits.dataset.name)
    split = next(
        (split for split in dataset.splits.values() if ids[rows[cursor]] in split.ids), None
    )
    if split is None:
        raise UserError(f"That row is no longer in {dataset.name}.")
    _, positions, indices = np.intersect1d(
        split.ids, ids[arm_predictions.rows], return_indices=True
    )
    predicted = scatter_predictions(arm_predictions.predicted.take(indices), positions, len(split))
    split_rows = np.flatnonzero(np.isin(split.ids, ids[rows]))
    start = int(np.argmax(split.ids[split_rows] == ids[rows[cursor]]))
    return split, AnnotateRows(
        split_rows, start, title, RowPredictions.from_arrays(arm, comparison.task, predicted, split)
    )
