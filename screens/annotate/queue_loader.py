"""Load the Annotate screen's queue and its predictions, or the reason that they are pending.

This runs in a thread. Unlike `queue_selection.load_queue`, it submits jobs without waiting.
"""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from jobs.job import State
from screens.predictions import JOBS_HINT, PredictionStatus, get_prediction_status
from workbench.annotation.label_errors import LabelErrorJob
from workbench.annotation.queue_selection import select_prediction_sources
from workbench.annotation.queues import (
    QUEUES,
    AnnotationQueue,
    build_queue,
    get_default_queue_kind,
    get_pending_mask,
)
from workbench.annotation.session import AnnotationSession
from workbench.evaluation.queues import QueueKind
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.predicting.row_predictions import LabelPredictions, RowPredictions
from workbench.workspace.run import Run
from workbench.workspace.score_reports import describe_retraining
from workbench.workspace.split import Split

if TYPE_CHECKING:
    from screens.app import WorkbenchApp


@dataclass(frozen=True)
class QueueLoadResult:
    """The result of loading a queue.

    Attributes:
        queue: The queue's rows, or None if they are unchanged or cannot be ordered yet.
        comparison: A line that compares a retrained run with its predecessor.
    """

    status: PredictionStatus = field(default_factory=PredictionStatus)
    queue: AnnotationQueue | None = None
    comparison: str = ""


def try_load_queue(
    app: "WorkbenchApp", split: Split, session: AnnotationSession | None
) -> QueueLoadResult:
    """Load the queue of the open `session`, or else the one that the navigation state selects."""
    workspace = app.workspace
    navigation = app.navigation
    run = app.get_selected_run(split)
    kind = (
        session.kind if session else navigation.queue or _choose_default_kind(workspace, split, run)
    )
    cached = session.predictions if session else None
    is_costly = run is not None and run.is_costly(split)
    sources = select_prediction_sources(
        workspace,
        split,
        kind,
        run,
        navigation.against,
        is_run_explicit=bool(navigation.run),
        will_wait=False,
    )
    comparison = ""
    if sources.uses_label_error_job:
        status = _get_label_error_status(app, split, cached)
        if run:
            comparison = describe_retraining(workspace, run, split)
            if is_costly and not run.find_prediction_job(split):
                status = replace(status, costly_run=run)
    elif sources.run:
        status = get_prediction_status(sources.run, split, cached)
        if status.predictions or status.costly_run:
            comparison = describe_retraining(workspace, sources.run, split)
    elif kind and QUEUES[kind].blind:
        status = PredictionStatus()
    elif run:
        # The only run is the second run of a disagreement queue.
        status = PredictionStatus(
            message="The disagreement queue needs two runs. Press t to train another."
        )
    else:
        status = PredictionStatus(message=_describe_missing_run(workspace, split))
    if kind is None or (session and status.predictions is cached):
        return QueueLoadResult(status, None, comparison)
    if status.predictions is None and QUEUES[kind].needs_predictions:
        if is_costly and navigation.queue is None and split.manifest.task.has_spans:
            # No fast model predicts spans, so the rows stay unordered until the folds are fitted.
            return QueueLoadResult(
                status,
                AnnotationQueue(np.flatnonzero(get_pending_mask(split, kind)), kind),
                comparison,
            )
        return QueueLoadResult(status, None, comparison)
    second_predictions = None
    if sources.second_run:
        second_status = get_prediction_status(sources.second_run, split)
        second_predictions = second_status.predictions
        if not second_predictions:
            return QueueLoadResult(second_status)
    return QueueLoadResult(
        status, build_queue(split, kind, status.predictions, second_predictions), comparison
    )


def _choose_default_kind(
    workspace: BaseWorkspace, split: Split, selected_run: Run | None
) -> QueueKind:
    """Prefer the mispredicted queue once a run exists, or the errors queue if it is costly."""
    kind = get_default_queue_kind(split)
    if kind == QueueKind.UNLABELLED or split.manifest.task.has_spans:
        return kind
    if run := selected_run or next(reversed(_get_dataset_runs(workspace, split)), None):
        return QueueKind.ERRORS if run.is_costly(split) else QueueKind.MISPREDICTED
    return kind


def _get_label_error_status(
    app: "WorkbenchApp", split: Split, cached: RowPredictions | None
) -> PredictionStatus:
    if isinstance(cached, LabelPredictions) and cached.screening:
        return PredictionStatus(cached)
    if not split.get_state().labelled.any():
        return PredictionStatus(message="No row has a label to check. Press o for another queue.")
    label_error_job = LabelErrorJob.find_or_submit(app.workspace, split, retry=False)
    if label_error_job.is_done:
        return PredictionStatus(label_error_job.load_predictions(split))
    if (job := label_error_job.job).active:
        app.await_job(job)
        return PredictionStatus(
            message=f"Fitting folds of {split}, to find its likely errors…\n{JOBS_HINT}"
        )
    cause = job.error or job.state
    return PredictionStatus(
        message=f"The search for errors ended: {cause}\nIn Jobs, r tries again."
    )


def _get_dataset_runs(workspace: BaseWorkspace, split: Split) -> list[Run]:
    runs = [run for run in workspace.runs() if run.is_compatible(split.manifest.task)]
    return [run for run in runs if run.spec.dataset.layout.name == split.manifest.name]


def _describe_missing_run(workspace: BaseWorkspace, split: Split) -> str:
    if not (runs := _get_dataset_runs(workspace, split)):
        return "No model has seen this dataset. Press t to train one, or o for another queue."
    job = runs[-1].job
    if job.active or job.state == State.DONE:
        return f"Training {job.name}… Its errors will be here soon. J shows its loss."
    return f"{job.name} {job.state}: {job.error or 'no model'}\nPress t to train again."
