"""Decide which predictions a queue needs, and build the queue for a caller that can wait."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from jobs.errors import UserError, make_choice_error
from workbench.annotation.active_learning_client import create_ranker, supports_live_updates
from workbench.annotation.label_errors import LabelErrorJob
from workbench.annotation.queues import (
    QUEUES,
    AnnotationQueue,
    build_queue,
    get_default_queue_kind,
    needs_label_error_job,
)
from workbench.data.examples import LabelSet
from workbench.evaluation.queues import QueueKind
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.catalog import CACHE_DIRECTORY
from workbench.workspace.predicting.row_predictions import RowPredictions
from workbench.workspace.run import Run
from workbench.workspace.split import Split
from workbench.workspace.waiting import Waiter, require_success

if TYPE_CHECKING:
    from workbench.models.languages.silver import SilverSource


@dataclass(frozen=True)
class PredictionSources:
    """The predictions that a queue needs: none, the label-error job's, one run's or two runs'."""

    uses_label_error_job: bool = False
    run: Run | None = None
    second_run: Run | None = None


def select_prediction_sources(
    workspace: BaseWorkspace,
    split: Split,
    kind: QueueKind | None,
    run: Run | None,
    against: str | None,
    *,
    is_run_explicit: bool,
    will_wait: bool,
) -> PredictionSources:
    """Decide which predictions a queue needs. No job is started.

    Args:
        workspace: The workspace of `split`.
        split: The split that the queue lists.
        kind: The queue, or None for rows that were selected by hand.
        run: The run that the user selected, or else the split's default run.
        against: The name of the disagreement queue's second run, if the user selected one.
        is_run_explicit: Whether the user selected `run`.
        will_wait: Whether the caller blocks until the predictions exist. One that does skips
            optional predictions that need folds. One that does not uses the label-error job in
            place of a selected run whose folds are too costly to start unasked.
    """
    if kind is None:
        return PredictionSources(run=run)
    if QUEUES[kind].blind:
        return PredictionSources()
    if kind == QueueKind.DISAGREEMENT:
        second_run = workspace.run(against) if against else _find_other_run(workspace, split, run)
        if run == second_run and not is_run_explicit:
            run = _find_other_run(workspace, split, second_run)
        return PredictionSources(run=run, second_run=second_run)
    is_run_deferred = not will_wait and run is not None and run.is_costly(split)
    if (is_run_deferred or not is_run_explicit) and needs_label_error_job(split, kind, run):
        return PredictionSources(uses_label_error_job=True)
    is_run_optional = not is_run_explicit and not QUEUES[kind].needs_predictions
    if will_wait and is_run_optional and not _can_predict_without_folds(run, split):
        return PredictionSources()
    return PredictionSources(run=run)


def load_queue(
    workspace: BaseWorkspace,
    split: Split,
    kind: str | None,
    run: str | None,
    against: str | None,
    wait: Waiter | None = None,
    warn: Callable[[Run, Split], None] | None = None,
) -> AnnotationQueue:
    """Build a queue, blocking until the predictions that it needs exist.

    Args:
        workspace: The workspace of `split`.
        split: The split to list.
        kind: A key of `QUEUES`. Defaults to the queue that suits the split.
        run: The name of the run whose predictions order the queue.
        against: The name of the disagreement queue's second run.
        wait: Waits for a job, in place of the job queue's own `wait`.
        warn: Called with a run and `split` before that run's predictions are awaited.

    Raises:
        UserError: `kind` is unknown, the runs do not suit the queue, or a job fails.
    """
    if kind is not None and kind not in QUEUES:
        raise make_choice_error("queue", kind, QUEUES)
    queue_kind = QueueKind(kind or ("disagreement" if against else get_default_queue_kind(split)))
    if against and queue_kind != QueueKind.DISAGREEMENT:
        raise UserError(f"A second run is for the disagreement queue, not for {queue_kind}.")

    def load_predictions(source_run: Run | None) -> RowPredictions | None:
        if source_run and warn:
            warn(source_run, split)
        return RowPredictions.from_run(source_run, split, wait) if source_run else None

    selected_run = workspace.run(run) if run else workspace.find_default_run(split)
    sources = select_prediction_sources(
        workspace,
        split,
        queue_kind,
        selected_run,
        against,
        is_run_explicit=bool(run),
        will_wait=True,
    )
    if sources.uses_label_error_job:
        job = LabelErrorJob.find_or_submit(workspace, split).job
        job = require_success(wait(job) if wait else workspace.queue.wait(job.id))
        return build_queue(split, queue_kind, LabelErrorJob(workspace, job).load_predictions(split))
    predictions = load_predictions(sources.run)
    if (
        queue_kind == QueueKind.UNLABELLED
        and not run
        and supports_live_updates(split, queue_kind, predictions)
    ):
        run_name = sources.run.name if sources.run else None
        ranking = create_ranker(workspace, split, queue_kind, run_name, None).compute_ranking()
        if ranking:
            return AnnotationQueue(
                ranking.rows, queue_kind, ranking.predictions, has_prediction=ranking.scored
            )
    return build_queue(split, queue_kind, predictions, load_predictions(sources.second_run))


def compute_silver_labels(
    split: Split, source: "SilverSource", progress: Callable[[float], None]
) -> dict[int, LabelSet]:
    """Return the silver labels that training on `split` would add, by row position."""
    from workbench.models.languages.options import LanguageOptions
    from workbench.models.languages.silver import infer_silver_labels

    task = split.manifest.task
    rows = np.flatnonzero(split.get_state().labelled)
    LanguageOptions.model_validate({"silver": source}).check_task(task)
    silver = infer_silver_labels(
        task, split.get_examples(rows, task), source, split.root / CACHE_DIRECTORY, progress
    )
    return {
        int(rows[index]): task.decode_label_set(silver[index])
        for index in np.flatnonzero(silver.any(axis=1))
    }


def _find_other_run(workspace: BaseWorkspace, split: Split, run: Run | None) -> Run | None:
    """Return the newest run, other than `run`, that can predict `split`."""
    return next((other for other in workspace.list_compatible_runs(split) if other != run), None)


def _can_predict_without_folds(run: Run | None, split: Split) -> bool:
    return run is not None and (run.has_predictions(split) or not run.needs_folds(split))
