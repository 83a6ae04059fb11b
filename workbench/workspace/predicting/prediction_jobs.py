"""Queue and wait for the jobs that compute a run's predictions of a split."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from jobs.job import Job, Request, State
from jobs.queue import Queue
from workbench.training.fitting import NullReporter, ProgressRange
from workbench.training.hub import make_fetch_requests
from workbench.workspace.manifest import Snapshot
from workbench.workspace.predicting.storage import FOLD_COUNT
from workbench.workspace.split import Split
from workbench.workspace.waiting import Waiter, require_success

if TYPE_CHECKING:
    from workbench.workspace.run import Run


def is_costly(run: "Run", split: Split) -> bool:
    """Return whether predicting `split` requires training fold models that use a GPU."""
    if run.has_predictions(split) or not run.needs_folds(split):
        return False
    has_fold_models = all(map(run.directory.has_model, range(1, FOLD_COUNT + 1)))
    return run.spec.options.uses_gpu and not has_fold_models


def _get_job_directory(run: "Run", split: Split) -> str:
    return f"runs/{run.name}/predict-{split.key}"


def find_job(run: "Run", split: Split) -> Job | None:
    """Return the run's prediction job for `split`, in any state."""
    directory = _get_job_directory(run, split)
    return next((job for job in Queue(run.root).list() if job.folder == directory), None)


def submit_job(run: "Run", split: Split) -> Job:
    """Queue the prediction job, unless it is active or no row is outdated, and return it.

    Raises:
        UserError: The run's training failed, or the run cannot predict `split`.
    """
    run.check_compatible(split)
    run.check_base_runs(split)
    training_job = run.job
    if not training_job.active:
        require_success(training_job)
    previous_job = run.find_prediction_job(split)
    if previous_job and (previous_job.active or not run.needs_prediction_job(split)):
        return previous_job
    snapshot = Snapshot(split.manifest, split.log.count_entries_per_file())
    request = Request(
        name=run.name,
        kind="predict",
        target="predict",
        payload={"dataset": asdict(snapshot), "split": split.name},
        folder=_get_job_directory(run, split),
        gpu=run.spec.options.uses_gpu,
        after=(run.job_id,),
        placeable=run.spec.options.uses_gpu,
        fetch=make_fetch_requests(run.spec.base_models),
    )
    return Queue(run.root, training_job.inheritable_settings).submit_all([request])[0]


def ensure_job(run: "Run", split: Split) -> Job | None:
    """Queue the prediction job unless it is costly, or has failed or been cancelled before."""
    previous_job = run.find_prediction_job(split)
    if previous_job and previous_job.state != State.DONE:
        return previous_job
    return None if run.is_costly(split) else run.request_predictions(split)


def wait_for_predictions(run: "Run", split: Split, wait: Waiter | None) -> None:
    """Run prediction jobs until every row of `split` has a prediction of its current text."""
    run.check_compatible(split)
    run.check_base_runs(split)
    waiter = wait or (lambda job: Queue(run.root).wait(job.id))
    if not run.has_predictions(split):
        require_success(waiter(run.job))
    # A job that was already active may have read the rows before the latest edit.
    while run.needs_prediction_job(split):
        require_success(waiter(run.request_predictions(split)))


def update_in_process(run: "Run", split: Split) -> None:
    """Predict a held-out split's edited rows without a job, unless the model needs torch."""
    store = run.get_prediction_store(split)
    is_outdated = store.exists() and run.needs_prediction_job(split)
    if is_outdated and not (run.spec.options.uses_gpu or store.is_out_of_fold):
        store.update(
            None, lambda *_: run.directory.load_model(), ProgressRange(NullReporter(), 0, 1)
        )
