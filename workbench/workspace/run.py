"""`Run`: a model trained on one version of a dataset, with its predictions and scores."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jobs.errors import UserError
from jobs.job import Job
from jobs.queue import Queue
from workbench.data.examples import Examples, Mask, Task
from workbench.data.predictions import AnyPredictions, align_predictions
from workbench.evaluation.detection import (
    THRESHOLD_FILE,
    Threshold,
    is_binary,
    require_positive_label,
)
from workbench.workspace.dataset import Dataset
from workbench.workspace.label_names import extend_labels
from workbench.workspace.manifest import RunSpec
from workbench.workspace.predicting import inference, prediction_jobs
from workbench.workspace.predicting.dataframe import build_dataframe
from workbench.workspace.predicting.records import PredictionRecord
from workbench.workspace.predicting.storage import PredictionStore, SplitPredictions
from workbench.workspace.run_files import DIVERGED_FILE, RunDirectory
from workbench.workspace.scores import SplitScores, score_split
from workbench.workspace.seen_rows import (
    check_ancestors,
    find_seen_rows,
    load_ancestors,
    needs_folds,
)
from workbench.workspace.split import Split
from workbench.workspace.waiting import Waiter, require_success

if TYPE_CHECKING:
    import pandas

    from workbench.models.contract import Model


@dataclass(frozen=True)
class Run:
    """A model trained on one version of a dataset, or another tool's imported predictions.

    Attributes:
        root: The workspace's directory.
        spec: The contents of `run.json`: model, options, seed, dataset version and splits.
        job_id: The id of the training job.
    """

    root: Path
    spec: RunSpec
    job_id: int

    def __repr__(self) -> str:
        return f"<Run {self.name} ({self.spec.model} on {self.spec.dataset.layout.name})>"

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def directory(self) -> RunDirectory:
        return RunDirectory(self.root / "runs" / self.name)

    @property
    def job(self) -> Job:
        """The training job, in its current state."""
        return Queue(self.root).get(self.job_id)

    def wait(self) -> Run:
        """Block until training has ended.

        Returns:
            This run.

        Raises:
            UserError: The training job failed or was cancelled. The message has its error.
        """
        require_success(Queue(self.root).wait(self.job_id))
        return self

    @property
    def has_diverged(self) -> bool:
        """Whether the model is the last checkpoint before the loss stopped being finite."""
        return (self.directory.path / DIVERGED_FILE).exists()

    def check_has_model(self) -> None:
        """Raise `UserError` if the run was imported or is not trained yet."""
        if self.spec.is_imported:
            raise UserError(f"{self.name} is another tool's predictions. It has no model.")
        if not self.directory.has_model():
            raise UserError(f"{self.name} has no model yet: its job is {self.job.state}.")

    @cached_property
    def model(self) -> "Model[Any]":
        """The trained model, loaded on first access. Raises `UserError` if there is none."""
        self.check_has_model()
        return self.directory.load_model()

    def predict(
        self,
        texts: Iterable[str],
        pairs: Iterable[str] | None = None,
        *,
        threshold: float | None = None,
        positive: str = "",
        explain: bool = False,
    ) -> list[PredictionRecord]:
        """Predict texts in this process.

        Args:
            texts: The texts, or for question answering the contexts.
            pairs: The second text of each pair, or the questions.
            threshold: The probability at which a binary classifier chooses the positive label.
            positive: The positive label; by default the run's own.
            explain: Add word attributions, and for claims triple weights. Classifiers only.

        Returns:
            One record per text, as the `predict` command prints it.

        Raises:
            UserError: The run has no model, `texts` is a string, `pairs` differs in length, or an
                argument does not apply to the run's task.
        """
        examples = inference.build_examples(texts, pairs)
        return list(self.predict_records(examples, threshold, explain, positive))

    def predict_records(
        self,
        examples: Examples,
        threshold: float | None = None,
        explain: bool = False,
        positive: str = "",
    ) -> Iterator[PredictionRecord]:
        """Predict `examples` as JSON records. The other arguments are those of `predict`."""
        return inference.predict_records(self, examples, threshold, explain, positive)

    def predict_examples(
        self, examples: Examples, threshold: float | None = None, positive: str = ""
    ) -> AnyPredictions:
        """Predict `examples` as arrays. The other arguments are those of `predict`."""
        return inference.predict_examples(self, examples, threshold, positive)

    @property
    def declared_positive(self) -> str:
        """The label of the run's stored threshold, or else its option `positive`; or empty."""
        if self.spec.config.get("fpr") and self.directory.has_model():
            path = self.directory.path / "model" / THRESHOLD_FILE
            return str(json.loads(path.read_bytes())["positive"])
        return str(self.spec.config.get("positive", ""))

    def get_positive_label(self, requested: str = "", split: Split | None = None) -> str:
        """Return `requested`, the declared or the inferred label, as `split` or the run names it.

        Raises:
            UserError: The run is not binary, lacks `requested`, or has unclear label names.
        """
        task = self.spec.task
        if split is not None and is_binary(task):
            scored_task = extend_labels(split.manifest.task, task.labels)
            task = scored_task if is_binary(scored_task) else task
        return require_positive_label(task, requested or self.declared_positive)

    def threshold_for(
        self, split: Split, fpr: float, wait: Waiter | None = None, *, positive: str = ""
    ) -> Threshold:
        """Calibrate a binary classifier's threshold to a false-positive rate.

        Args:
            split: Labelled rows that resemble the texts that the threshold is for.
            fpr: The target false-positive rate.
            wait: Waits for each required job; by default silently.
            positive: The positive label; by default the run's own.

        Returns:
            The `threshold`, with the `fpr` and `tpr` that it gives on `split`.

        Raises:
            UserError: `fpr` is out of range, the run is not binary, or it cannot predict `split`.
        """
        return inference.calibrate_threshold(self, split, fpr, wait, positive)

    def check_pairs(self, paired: bool) -> None:
        """Raise `UserError` unless `paired` matches the input that the run was trained on."""
        task = self.spec.task
        if self.spec.supervised and paired != task.paired:
            pairs = "contexts with questions" if task.kind == "qa" else "pairs of texts"
            expected_input = pairs if task.paired else "single texts"
            raise UserError(f"{self.name} reads {expected_input}, and these rows are not.")

    def is_compatible(self, task: Task) -> bool:
        """Return whether the run's predictions can be compared with the labels of `task`."""
        run_task = self.spec.task
        is_unlabelled_text = run_task.kind == "classification" and task.kind == "text"
        is_same_kind = run_task.kind == task.kind or is_unlabelled_text
        run_labels = map(task.resolve_label, run_task.labels)
        shares_labels = not task.labels or not set(task.labels).isdisjoint(run_labels)
        is_same_graph = not run_task.graph or task.graph in ("", run_task.graph)
        return (
            self.spec.supervised
            and is_same_kind
            and is_same_graph
            and shares_labels
            and task.paired == run_task.paired
        )

    def check_compatible(self, split: Split) -> None:
        """Raise `UserError`, naming the mismatch, if the run cannot be scored on `split`."""
        run_task = self.spec.task
        task = split.manifest.task
        name = split.manifest.name
        if self.spec.is_imported and not self.has_predictions(split):
            raise UserError(f"{self.name} has no predictions of {split}. `runs import` adds them.")
        if not self.spec.supervised or self.is_compatible(task):
            return
        if run_task.graph and task.graph not in ("", run_task.graph):
            raise UserError(
                f"{self.name} reads the graph {run_task.graph}, and {name} is on {task.graph}."
            )
        if run_task.kind != task.kind and (run_task.has_spans or task.has_spans):
            raise UserError(
                f"{self.name} is for {run_task.kind}, and the task of {name} is {task.kind}."
            )
        self.check_pairs(task.paired)
        raise UserError(
            f"{self.name} predicts {', '.join(run_task.labels[:8])}, "
            f"and {name} has none of these labels."
        )

    @cached_property
    def training_dataset(self) -> Dataset:
        """The dataset at the version that the run was trained on."""
        return Dataset.from_snapshot(self.root, self.spec.dataset)

    def get_prediction_store(self, split: Split) -> PredictionStore:
        """Return the store of the run's predictions of `split`."""
        return PredictionStore(self.directory, self.spec, split)

    def needs_folds(self, split: Split) -> bool:
        """Return whether `split` is the run's training data, and so is predicted out-of-fold."""
        return needs_folds(self.root, self.spec, split)

    def find_seen_rows(self, split: Split) -> Mask:
        """Return the rows whose prediction comes from a model that was trained on a duplicate."""
        return find_seen_rows(self.directory, self.spec, split)

    def has_seen(self, split: Split) -> bool:
        """Return whether the run or a base run was trained on a duplicate of any row."""
        return self.needs_folds(split) or bool(self.find_seen_rows(split).any())

    def check_base_runs(self, split: Split) -> None:
        """Raise `UserError` if `split` needs folds, but a base run was trained on its labels."""
        ancestors = load_ancestors(self.directory, self.spec) if self.spec.supervised else []
        if ancestors and (self.needs_folds(split) or not split.is_evaluation):
            check_ancestors(ancestors, self.spec.task, split, np.ones(len(split), bool))

    def is_costly(self, split: Split) -> bool:
        """Return whether predicting `split` is too expensive to start without a user's request."""
        return prediction_jobs.is_costly(self, split)

    def has_predictions(self, split: Split) -> bool:
        """Return whether `split` has been predicted, although rows may have been edited since."""
        return self.get_prediction_store(split).exists()

    def needs_prediction_job(self, split: Split) -> bool:
        """Return whether `split` is not predicted yet, or has rows that were edited since."""
        store = self.get_prediction_store(split)
        return not (store.exists() if self.spec.is_imported else store.is_current())

    def find_prediction_job(self, split: Split) -> Job | None:
        """Return the job that predicts `split`, in any state, or None."""
        return prediction_jobs.find_job(self, split)

    def request_predictions(self, split: Split) -> Job:
        """Queue the job that predicts `split`, unless it is active or no row is outdated."""
        return prediction_jobs.submit_job(self, split)

    def ensure_prediction_job(self, split: Split) -> Job | None:
        """As `request_predictions`, for work that the user did not ask for.

        Returns:
            The job, or None if it would be costly. A job that failed or was cancelled is
            returned as it is, and waits to be resumed.
        """
        return prediction_jobs.ensure_job(self, split)

    def update_predictions(self, split: Split, wait: Waiter | None = None) -> None:
        """Block until every row of `split` has a prediction of its current text."""
        prediction_jobs.wait_for_predictions(self, split, wait)

    def update_edited_rows(self, split: Split) -> None:
        """Predict a held-out split's edited rows in this process, unless that would need torch."""
        prediction_jobs.update_in_process(self, split)

    def load_predictions(self, split: Split) -> tuple[Task, SplitPredictions]:
        """Read the stored predictions of `split`, which may be outdated in edited rows.

        Returns:
            The task, which has the split's labels and then any others of the run's, and the
            predictions in its columns.
        """
        stored = self.get_prediction_store(split).load()
        if not self.spec.supervised:
            return self.spec.task, stored
        task = extend_labels(split.manifest.task, self.spec.task.labels)
        predicted = align_predictions(stored.align_spans(split).predicted, self.spec.task, task)
        return task, replace(stored, predicted=predicted)

    def get_current_predictions(
        self, split: Split, wait: Waiter | None = None
    ) -> tuple[Task, AnyPredictions]:
        """Call `update_predictions`, then `load_predictions`. Training rows are out-of-fold."""
        self.update_predictions(split, wait)
        task, stored = self.load_predictions(split)
        return task, stored.predicted

    def evaluate(
        self, split: Split, wait: Waiter | None = None, *, positive: str = ""
    ) -> SplitScores:
        """Score the run against a split's current labels. Edited rows are predicted again.

        Args:
            split: The rows to score. Training rows are predicted out-of-fold.
            wait: Waits for each required job; by default silently.
            positive: The label for the detection rates; by default the run's own.

        Returns:
            The scores: `metrics` and `per_label`, and where they apply `unseen` and `original`.

        Raises:
            UserError: `split` has no rows to score, is incompatible with the run, or was seen by a
                base run; or `positive` is unknown.
        """
        if positive:
            positive = self.get_positive_label(positive, split)
        if not split.get_usable_mask(self.spec.task).any():
            adjective = "labelled " if self.spec.supervised else ""
            raise UserError(f"{split} has no {adjective}rows to score.")
        self.update_predictions(split, wait)
        if (scores := self.score_stored_predictions(split, positive=positive)) is None:
            raise UserError(f"Every row of {split} was edited after {self.name} predicted it.")
        return scores

    def score_stored_predictions(
        self, split: Split, metric: str | None = None, *, positive: str = ""
    ) -> SplitScores | None:
        """Score the stored predictions, without outdated rows. None if there is nothing to score.

        Args:
            split: The rows and their labels.
            metric: The only metric to compute; by default all.
            positive: The label for the detection rates; by default the run's own.
        """
        if not self.has_predictions(split):
            return None
        task, stored = self.load_predictions(split)
        is_current = stored.get_current_rows(split)
        is_seen = self.find_seen_rows(split)
        positive = positive or self.declared_positive
        return score_split(split, task, stored.predicted, is_current, is_seen, metric, positive)

    def predictions(self, split: Split) -> "pandas.DataFrame":
        """Return a split's texts, labels and predictions, predicting them first if necessary.

        Args:
            split: The rows. Training rows are predicted out-of-fold; excluded rows are omitted.

        Returns:
            A DataFrame with `text`, `labels`, `predicted` and a `p_LABEL` per label. Span tasks
            have `spans`, `predicted`, `certainty` and any `question`; language models have
            `perplexity` and `tokens`.

        Raises:
            UserError: The run cannot predict `split`, or a required job failed.
        """
        task, predicted = self.get_current_predictions(split)
        return build_dataframe(split, task, predicted)
