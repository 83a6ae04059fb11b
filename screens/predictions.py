"""Get a run's predictions for a screen without waiting for jobs. Call this from a thread."""

from dataclasses import dataclass

from jobs.errors import UserError
from jobs.job import Job, State
from workbench.workspace.predicting.row_predictions import RowPredictions
from workbench.workspace.run import Run
from workbench.workspace.split import Split

JOBS_HINT = "J shows the time left."


@dataclass(frozen=True)
class PredictionStatus:
    """Loaded predictions, or a message that explains why there are none yet.

    `costly_run` is a run whose prediction job is not started until the user confirms it.
    """

    predictions: RowPredictions | None = None
    message: str = ""
    costly_run: Run | None = None


def request_predictions(run: Run, split: Split) -> Job | None:
    """Submit the job that predicts `split`, if it is needed and not too costly."""
    return run.ensure_prediction_job(split)


def get_prediction_status(
    run: Run, split: Split, cached: RowPredictions | None = None
) -> PredictionStatus:
    """Load the run's predictions for `split`, or submit the job that makes them.

    `cached` is returned instead of a fresh load if it is from `run` and covers every label.
    """
    try:
        run.check_base_runs(split)
    except UserError as error:
        return PredictionStatus(message=str(error))
    if run.has_predictions(split):
        if run.needs_prediction_job(split):
            run.ensure_prediction_job(split)
        is_cache_valid = (
            cached and cached.run == run and {*split.manifest.task.labels} <= {*cached.task.labels}
        )
        return PredictionStatus(cached if is_cache_valid else RowPredictions.load(run, split))
    if (job := run.ensure_prediction_job(split)) is None:
        return PredictionStatus(None, _describe_fold_cost(run, split), run)
    if not job.active and job.state != State.DONE:
        return PredictionStatus(message=f"{run.name} could not predict: {job.error or job.state}")
    qualifier = "out-of-fold " if run.needs_folds(split) else ""
    return PredictionStatus(
        message=f"Waiting for {run.name}'s {qualifier}predictions of {split}…\n{JOBS_HINT}"
    )


def _describe_fold_cost(run: Run, split: Split) -> str:
    from workbench.workspace.score_reports import describe_out_of_fold_cost

    return f"{describe_out_of_fold_cost(run, split)}\nPress F to start that."
