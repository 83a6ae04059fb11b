"""Active learning: update an `ngram` model after each decision, and reorder the queue."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, cast

import numpy as np

from workbench.annotation.queues import get_pending_mask, order_queue_rows
from workbench.annotation.quick_models import fit_ngram, get_training_splits
from workbench.data.examples import Examples, LabelSet, Mask, Positions
from workbench.data.predictions import Predictions, scatter_predictions
from workbench.evaluation.queues import QueueKind
from workbench.models.attribution import explain_scores
from workbench.models.classifier import Floats, probabilities, targets_of
from workbench.models.decisions import choose
from workbench.models.ngram import Ngram
from workbench.models.text import count_characters, join_text_pairs, tokenise_texts
from workbench.workspace.dataset import Dataset
from workbench.workspace.predicting.row_predictions import LabelPredictions
from workbench.workspace.split import Split

MODEL_NAME = "ngram"
MIN_LABELLED_ROWS = 10
# A text gains no weight beyond this many distinct words, since it also takes longer to read.
MAX_WEIGHTED_WORDS = 40
# This many rows are selected greedily, each given the words of those before it.
GREEDY_SELECTION_COUNT = 20
# Up to this much labelled text, refitting from scratch after each decision is fast enough.
MAX_REFIT_CHARACTERS = 600_000
UPDATES_BETWEEN_FITS = 200
MAX_TRAINING_ROWS = 100_000
# Limits on what is rescored after a decision, so that it takes under a second.
MAX_CANDIDATE_COUNT = 60_000
MAX_CANDIDATE_CHARACTERS = 5_000_000
UPDATE_BATCH_SIZE = 128
# Probabilities are clipped to 1 minus this, to keep their logits finite.
PROBABILITY_EPSILON = 1e-7

# The log step that decided a row, the row's position, its labels, and its text if it was edited.
LabelUpdate = tuple[str, int, LabelSet, str | None]


class InformativenessRanker:
    """Rank unlabelled texts by their expected value for training.

    The most uncertain texts are mostly short outliers, which teach the model little. A text ranks
    higher if its words are rare in the labelled rows and common in other uncertain rows.
    """

    def __init__(self, candidates: Sequence[str]) -> None:
        from scipy.sparse import csr_array

        vocabulary, rows, word_indices = tokenise_texts(candidates, lowercase=True)
        self._word_indices = {word: index for index, word in enumerate(vocabulary)}
        shape = len(candidates), len(vocabulary)
        self._word_matrix: Any = csr_array(
            (np.ones(len(rows), np.float32), (rows, word_indices)), shape=shape
        )
        self._word_matrix.data[:] = 1

    def rank(self, logits: Floats, labelled: Sequence[str], remaining: Positions) -> Positions:
        """Return the candidate indices `remaining`, most informative first."""
        word_matrix = self._word_matrix[remaining]
        second, best = np.sort(logits[remaining], axis=1)[:, -2:].T
        uncertainty = np.exp(-np.logaddexp(0, best - second))
        word_weights = np.sqrt(word_matrix.T @ uncertainty)
        labelled_counts = self._count_words(labelled)
        weights = np.sqrt(uncertainty) * np.minimum(np.diff(word_matrix.indptr), MAX_WEIGHTED_WORDS)
        selected: list[int] = []
        while True:
            utility = weights * (word_matrix @ (word_weights / (1 + labelled_counts)))
            utility[selected] = -1
            if len(selected) == min(GREEDY_SELECTION_COUNT, len(remaining)):
                break
            selected.append(int(utility.argmax()))
            labelled_counts[
                word_matrix.indices[slice(*word_matrix.indptr[selected[-1] : selected[-1] + 2])]
            ] += 1
        rest = np.argsort(-utility, kind="stable")[: len(remaining) - len(selected)]
        return remaining.take(np.concatenate([np.array(selected, np.intp), rest]))

    def _count_words(self, texts: Sequence[str]) -> Floats:
        vocabulary, _, word_indices = tokenise_texts(texts, lowercase=True)
        indices = np.array([self._word_indices.get(word, -1) for word in vocabulary], np.intp)[
            word_indices
        ]
        return np.bincount(indices[indices >= 0], minlength=len(self._word_indices)).astype(
            np.float32
        )


@dataclass(frozen=True)
class Ranking:
    """The queue's rows in order, and predictions that are current where `scored` is true."""

    rows: Positions
    predictions: LabelPredictions
    scored: Mask


class IncrementalModel:
    """A model that was fitted on an earlier state of a split, and updated with later decisions.

    A gradient step cannot be reversed, so after an undo all updates are applied again.
    """

    def __init__(self, fitted: Ngram, initial_split: Split) -> None:
        self.initial_model = fitted
        self.model = fitted.copy()
        self.initial_state = initial_split.get_state()
        self.updates: list[LabelUpdate] = []

    def apply_updates(self, split: Split) -> None:
        """Train `model` on the decisions in `split` that it has not seen."""
        updates = self._collect_updates(split)
        if updates[: len(self.updates)] != self.updates:
            self.model = self.initial_model.copy()
            self.updates = []
        for _, step in groupby(updates[len(self.updates) :], key=lambda update: update[0]):
            rows = np.array([position for _, position, *_ in step])
            for start in range(0, len(rows), UPDATE_BATCH_SIZE):
                batch = rows[start : start + UPDATE_BATCH_SIZE]
                self.model.learn(split.get_examples(batch, self.model.task))
        self.updates = updates

    def _collect_updates(self, split: Split) -> list[LabelUpdate]:
        """Return the decisions since the initial fit, oldest first."""
        state = split.get_state()
        initial_state = self.initial_state
        timed_updates = []
        for row in np.flatnonzero(
            (state.decided | initial_state.decided) & state.labelled
        ).tolist():
            labels = state.label_sets[state.codes[row]]
            text = state.texts.get(row)
            is_unchanged = (
                initial_state.decided[row]
                and initial_state.label_sets[initial_state.codes[row]] == labels
            )
            if not is_unchanged or initial_state.texts.get(row) != text:
                entries = split.log.get_row_history(int(split.ids[row]))
                last = next(filter(split.log.is_active, reversed(entries)), entries[-1])
                timed_updates.append((last.time, (last.step, row, labels, text)))
        return [update for _, update in sorted(timed_updates)]


class UnlabelledRanker:
    """Rank the unlabelled queue. It fits its own model, so it needs no run."""

    def __init__(self, dataset: Dataset, name: str, options: Mapping[str, object]) -> None:
        self._dataset = dataset
        self._split_name = name
        self._options = options
        self._incremental: IncrementalModel | None = None
        self._candidates = np.empty(0, np.intp)

    @property
    def model(self) -> Ngram | None:
        return self._incremental.model if self._incremental else None

    def explain_row(self, position: int) -> dict[str, Any] | None:
        """Return `explain_scores` of the model that made the latest ranking, if there is one."""
        row = self._dataset.split(self._split_name).row(position)
        return explain_scores(self.model, row.text, row.pair) if self.model else None

    def compute_ranking(self) -> Ranking | None:
        """Rank the pending rows. Return None until there are enough labelled rows, of 2 classes."""
        split = self._dataset.split(self._split_name)
        task = self._dataset.task
        is_pending = get_pending_mask(split, QueueKind.UNLABELLED)
        labelled = _sample_training_examples(self._dataset, split)
        if labelled is None or len(labelled) < MIN_LABELLED_ROWS or not is_pending.any():
            return None
        if (targets_of(labelled) == targets_of(labelled)[0]).all():
            return None
        model = self._get_updated_model(split, labelled)
        if 2 * is_pending[self._candidates].sum() <= len(self._candidates):
            shuffled = np.random.default_rng(0).permutation(np.flatnonzero(is_pending))
            self._candidates, self._examples = _limit_candidates(split, shuffled)
            self._ranker = InformativenessRanker(join_text_pairs(self._examples))
        logits = model.compute_logits(self._examples)
        candidates = self._candidates
        padded_logits = np.pad(logits, ((0, 0), (0, int(len(task.labels) == 1))))
        order = self._ranker.rank(
            padded_logits, join_text_pairs(labelled), np.flatnonzero(is_pending[candidates])
        )
        scored = np.isin(np.arange(len(split)), candidates)
        predictions = scatter_predictions(_make_predictions(model, logits), candidates, len(split))
        assert isinstance(predictions, Predictions)
        rows = np.concatenate([candidates[order], np.flatnonzero(is_pending & ~scored)])
        return Ranking(rows, LabelPredictions(MODEL_NAME, None, task, predictions), scored)

    def _get_updated_model(self, split: Split, labelled: Examples) -> Ngram:
        """Update the model incrementally, or refit it if that is cheap or necessary."""
        incremental = self._incremental
        state = split.get_state()
        if incremental and count_characters(labelled).sum() > MAX_REFIT_CHARACTERS:
            incremental.apply_updates(split)
            no_longer_labelled = incremental.initial_state.labelled & ~state.labelled
            if len(incremental.updates) < UPDATES_BETWEEN_FITS and not no_longer_labelled.any():
                return incremental.model
        self._incremental = IncrementalModel(
            fit_ngram(split.manifest.task, labelled, self._options), split
        )
        return self._incremental.model


class ErrorRanker:
    """Rank a queue by stored predictions, which are out-of-fold for labelled rows.

    A model that was trained on a row's label cannot assess that label. So each row keeps its stored
    logits, shifted by the change that later decisions made to the incremental model's logits.
    """

    def __init__(
        self,
        split: Split,
        kind: QueueKind,
        stored: LabelPredictions,
        initial_dataset: Dataset,
        fitted: Ngram | None,
    ) -> None:
        self._split = split
        self._kind = kind
        self._stored = stored
        self._fold_models: dict[int, Ngram] = {}
        initial_split = initial_dataset.split(split.name)
        if fitted is None or fitted.task.labels != stored.task.labels:
            labelled = _sample_training_examples(initial_dataset, initial_split)
            assert labelled is not None, "the stored predictions were fitted on labelled rows"
            fitted = fit_ngram(stored.task, labelled, {})
        self._incremental = IncrementalModel(fitted, initial_split)
        pending = np.flatnonzero(get_pending_mask(split, kind))
        ordered = pending[np.argsort(-stored.compute_error_scores(split)[pending], kind="stable")]
        ordered = stored.sort_by_uncertainty(pending) if kind == QueueKind.UNCERTAIN else ordered
        self._candidates, self._examples = _limit_candidates(
            split, ordered[: MAX_CANDIDATE_COUNT // 4]
        )
        scores = (
            stored.predictions.scores[self._candidates]
            .astype(float)
            .clip(1e-30, 1 - PROBABILITY_EPSILON)
        )
        logits = np.log(scores)
        if stored.task.multi_label:
            logits -= np.log1p(-scores)
        self._offsets = logits - fitted.compute_logits(self._examples)

    def explain_row(self, position: int) -> dict[str, Any] | None:
        """Return `explain_scores` of the row's stored model, moved as in the latest ranking.

        None for the `errors` queue's own predictions, whose models are not stored.
        """
        run = self._stored.run
        if run is None:
            return None
        fold = self._stored.get_fold(position)
        if fold not in self._fold_models:
            self._fold_models[fold] = cast(Ngram, run.directory.load_model(fold))
        model = self._fold_models[fold]
        incremental = self._incremental

        def get_logits(examples: Examples) -> Floats:
            drift = incremental.model.compute_logits(
                examples
            ) - incremental.initial_model.compute_logits(examples)
            return np.asarray(model.compute_logits(examples) + drift)

        row = self._split.row(position)
        has_drift = incremental.updates and position in self._candidates
        same_labels = model.task.labels == incremental.model.task.labels
        return explain_scores(
            model, row.text, row.pair, get_logits if has_drift and same_labels else None
        )

    def compute_ranking(self) -> Ranking:
        """Apply the latest decisions, and rank the pending rows by the shifted predictions."""
        split = self._split
        incremental = self._incremental
        split.log.refresh()
        incremental.apply_updates(split)
        scores = self._stored.predictions.scores.copy()
        chosen = self._stored.predictions.chosen.copy()
        if incremental.updates:
            logits = (incremental.model.compute_logits(self._examples) + self._offsets).astype(
                np.float32
            )
            shifted = _make_predictions(incremental.model, logits)
            scores[self._candidates] = shifted.scores
            chosen[self._candidates] = shifted.chosen
        row_predictions = replace(self._stored, predictions=Predictions(scores, chosen))
        return Ranking(
            order_queue_rows(split, self._kind, row_predictions),
            row_predictions,
            np.ones(len(split), bool),
        )


def _sample_training_examples(dataset: Dataset, split: Split) -> Examples | None:
    """Return at most `MAX_TRAINING_ROWS` labelled rows, preferring those that were decided."""
    pool = get_training_splits(dataset, split)
    rows = np.flatnonzero(pool.get_usable_mask(dataset.task))
    if not (len(rows) and dataset.task.labels):
        return None
    shuffled = np.random.default_rng(0).permutation(rows)
    undecided = ~pool.concatenate(lambda member: member.get_state().decided)[shuffled]
    kept = shuffled[np.argsort(undecided, kind="stable")[:MAX_TRAINING_ROWS]]
    return pool.get_examples(np.sort(kept), dataset.task)


def _limit_candidates(split: Split, rows: Positions) -> tuple[Positions, Examples]:
    """Return the longest prefix of `rows` that can be rescored after each decision."""
    rows = rows[:MAX_CANDIDATE_COUNT]
    examples = split.get_examples(rows)
    indices = np.arange(
        np.searchsorted(count_characters(examples).cumsum(), MAX_CANDIDATE_CHARACTERS) + 1
    )
    indices = indices[: len(rows)]
    return rows[indices], examples.take(indices)


def _make_predictions(model: Ngram, logits: Floats) -> Predictions:
    scores = probabilities(model.task, logits)
    return Predictions(scores, choose(model.task, scores, model.label_counts))
