"""The job that finds likely label errors by out-of-fold prediction. It stores no model."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from jobs.context import Context
from jobs.errors import UserError
from jobs.job import Job, Request, State
from workbench.annotation.quick_models import fit_ngram, get_training_splits
from workbench.data.examples import Examples, Mask, Positions, Task
from workbench.data.predictions import Predictions, align_predictions, scatter_predictions
from workbench.data.splits import make_folds
from workbench.evaluation.queues import compute_error_scores
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.dataset import Dataset
from workbench.workspace.label_names import extend_labels
from workbench.workspace.manifest import Snapshot
from workbench.workspace.predicting.row_predictions import LabelPredictions, RowPredictions
from workbench.workspace.run_files import RunDirectory, get_version
from workbench.workspace.split import Split

JOB_KIND = "errors"
MODEL_NAME = "ngram"
# The first round finds suspect labels, which the second round does not train on.
FOLDS_BY_ROUND = (3, 10)
# If the rows to predict are at most this fraction of all rows, they are held out as one fold.
MAX_SINGLE_FOLD_FRACTION = 0.2
# A label is suspect if its contradiction score reaches this, and is in the top fraction below.
SUSPECT_THRESHOLD = 0.9
MAX_SUSPECT_FRACTION = 0.1
# The folds are refitted after this many corrections. Until then the model updates incrementally.
CORRECTIONS_BETWEEN_FITS = 500
MAX_TRAINING_ROWS = 200_000
# Above this many training rows, one epoch ranks the errors as well as three.
ROWS_FOR_ONE_EPOCH = 10_000


@dataclass(frozen=True)
class LabelErrorJob:
    """A queued or finished label-error job for one split."""

    workspace: BaseWorkspace
    job: Job

    @classmethod
    def find_or_submit(
        cls, workspace: BaseWorkspace, split: Split, *, retry: bool = True
    ) -> LabelErrorJob:
        """Return a sufficiently recent job for `split`, or submit a new one.

        With `retry`, a job that failed or was cancelled is submitted again.
        """
        manifest = split.manifest
        identity = manifest.splits, split.name, manifest.task.multi_label
        key = xxh3_64_hexdigest(repr((manifest.name, *identity, get_version("workbench"))).encode())
        for job in reversed(workspace.jobs()):
            if job.kind == JOB_KIND and job.payload["key"] == key:
                existing = cls(workspace, job)
                snapshot_at_submission = existing.snapshot
                is_recent = (
                    abs(split.log.version - snapshot_at_submission.version)
                    < CORRECTIONS_BETWEEN_FITS
                )
                has_same_renames = (
                    snapshot_at_submission.layout.task.renamed == manifest.task.renamed
                )
                if is_recent and has_same_renames and not (job.resumable and retry):
                    return existing
                break
        snapshot = Snapshot(manifest, split.log.count_entries_per_file())
        payload = {"key": key, "dataset": asdict(snapshot), "split": split.name}
        directory = f"analyses/{JOB_KIND}-{xxh3_64_hexdigest(repr(payload).encode())}"
        request = Request("label-check", JOB_KIND, "label-errors", payload, directory, threads=1)
        return cls(workspace, workspace.queue.submit_all([request])[0])

    @property
    def snapshot(self) -> Snapshot:
        return Snapshot.from_json(self.job.payload["dataset"])

    @property
    def is_done(self) -> bool:
        return self.job.state == State.DONE

    def load_predictions(self, split: Split) -> RowPredictions:
        """Load the job's predictions, in the label order of `split`."""
        job_task = self.snapshot.layout.task
        task = extend_labels(split.manifest.task, job_task.labels)
        stored = RunDirectory(self.workspace.root / self.job.folder).load_predictions(JOB_KIND)
        predicted = align_predictions(stored, job_task, task)
        assert isinstance(predicted, Predictions)
        return LabelPredictions(MODEL_NAME, None, task, predicted, screening=self.job.id)


def run_label_error_job(context: Context) -> dict[str, Any]:
    """Predict the split's labelled rows out-of-fold, and store the predictions."""
    dataset = Dataset.from_snapshot(context.root, Snapshot.from_json(context.payload["dataset"]))
    task = dataset.task
    split = dataset.split(context.payload["split"])
    pool = get_training_splits(dataset, split)
    rows = np.flatnonzero(pool.get_usable_mask(task))
    is_in_split = np.isin(rows, pool.get_split_rows(split.name))
    examples = pool.get_examples(rows, task)
    predicted = predict_out_of_fold(
        task, examples, pool.group_ids[rows], is_in_split, context.report.progress
    )
    positions = rows[is_in_split] - pool.get_split_rows(split.name)[0]
    RunDirectory(context.folder).save_predictions(
        JOB_KIND, scatter_predictions(predicted, positions, len(split))
    )
    return {"rows": int(is_in_split.sum())}


def predict_out_of_fold(
    task: Task,
    rows: Examples,
    group_ids: Positions,
    to_predict: Mask,
    progress: Callable[[float], None] = lambda fraction: None,
) -> Predictions:
    """Predict the rows in the mask `to_predict`, each by a model not trained on its group."""
    assert rows.targets is not None
    targets = rows.targets
    indices = np.flatnonzero(to_predict)
    scores = np.zeros(targets.shape, np.float32)
    chosen = np.zeros_like(targets)
    trusted = np.ones(len(rows), bool)
    rng = np.random.default_rng(0)
    fitted_count = 0
    # A small fraction of the rows adds too little training data to be worth several folds.
    rounds = FOLDS_BY_ROUND if to_predict.mean() > MAX_SINGLE_FOLD_FRACTION else (1,)
    for fold_count in rounds:
        for fold in make_folds(
            targets[indices].argmax(axis=1), group_ids[indices], fold_count, seed=fold_count
        ):
            held_out = indices[fold]
            is_unrelated = ~np.isin(group_ids, group_ids[held_out])
            if not is_unrelated.any():
                raise UserError("There are too few unrelated labelled rows to check them by.")
            training_rows = np.flatnonzero(
                is_unrelated & trusted if (is_unrelated & trusted).any() else is_unrelated
            )
            training_rows = np.sort(rng.permutation(training_rows)[:MAX_TRAINING_ROWS])
            options: dict[str, object] = {"catch_all": "none"}
            if len(training_rows) > ROWS_FOR_ONE_EPOCH:
                options["epochs"] = 1
            predictions = fit_ngram(task, rows.take(training_rows), options).predict(
                rows.take(held_out)
            )
            scores[held_out] = predictions.scores
            chosen[held_out] = predictions.chosen
            fitted_count += 1
            progress(fitted_count / sum(rounds))
        contradiction_scores = compute_error_scores(targets, Predictions(scores, chosen))
        trusted = ~to_predict | (contradiction_scores < SUSPECT_THRESHOLD)
        # With many labels or a weak model most rows score high, so cap the fraction left out.
        trusted |= contradiction_scores < np.quantile(
            contradiction_scores[indices], 1 - MAX_SUSPECT_FRACTION
        )
        if rows.decided is not None:
            trusted |= rows.decided
    return Predictions(scores[indices], chosen[indices])
