"""A blend of logistic regression and naive Bayes on the same hashed n-grams."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from workbench.data.examples import Examples, Mask, Positions, Task
from workbench.models.classifier import Classifier, Floats, targets_of
from workbench.models.contract import Config
from workbench.models.decisions import LabelCounts
from workbench.models.holdout import keep_groups_together
from workbench.models.languages.options import LanguageOptions
from workbench.models.monitor import Monitor, Schedule
from workbench.models.ngram import estimators
from workbench.models.ngram.estimators import (
    LogisticEstimator,
    NaiveBayesEstimator,
    compute_margins,
)
from workbench.models.ngram.features import Features, Frequencies, build_features
from workbench.models.ngram.scoring import Scorer
from workbench.models.ngram.terms import BUCKET_COUNT, compute_overlap, extract_terms
from workbench.models.preprocessing import NgramOptions, PlaceholderOptions
from workbench.models.storage import load_arrays, save_arrays
from workbench.models.text import count_characters, get_text_columns, insert_placeholders
from workbench.training.fitting import (
    Fitting,
    NullReporter,
    ProgressRange,
    ProgressReporter,
    iter_chunks_by_size,
    split_into_batches,
)

WEIGHTS_FILE = "ngram.npz"
MAX_SLOTS = 1 << 20
# The maximum size of a slot-by-label table. More labels mean fewer slots, and more collisions.
MAX_CELLS = 1 << 25
CHUNK_CHARACTERS = 1_300_000
MAX_THREADS = 4
HASHING_SHARE = 0.125
MAX_BATCH_SIZE = 128
MIN_BATCHES = 40
HELD_OUT_SHARE = 0.15
MAX_HELD_OUT_ROWS = 3000


class OptimiserOptions(Config):
    """Options of the optimiser."""

    epochs: int = Field(3, ge=1, description="Passes over the training rows.")
    lr: float = Field(0.5, gt=0, le=100, description="AdaGrad's learning rate.")


class NgramConfig(LanguageOptions, PlaceholderOptions, NgramOptions, OptimiserOptions):
    """Options of `ngram`. They are listed from the last base class to the first."""


class Ngram(Classifier[NgramConfig]):
    """A linear model over character and word n-grams: trains in seconds, and learns online."""

    config_type = NgramConfig
    _scorer: Scorer | None = None

    def fit(self, train: Examples, fitting: Fitting) -> None:
        """Train on most rows, fit the blend on the held-out rest, and then train on those too."""
        train = self.config.augment_examples(self.task, train, fitting)
        targets = targets_of(train)
        self._initialise(targets)
        features = self._extract_training_features(
            train, ProgressRange(fitting.report, 0, HASHING_SHARE, "hashing")
        )
        fitting = replace(fitting, report=ProgressRange(fitting.report, HASHING_SHARE, 1))

        rng = np.random.default_rng(fitting.seed)
        held_out_count = min(int(HELD_OUT_SHARE * len(train)), MAX_HELD_OUT_ROWS)
        order = keep_groups_together(rng.permutation(len(train)), held_out_count, fitting)
        held_out_rows, train_rows = np.split(order, [held_out_count])
        batch_size = self._choose_batch_size(train)
        steps_per_epoch = sum(
            math.ceil(len(rows) / batch_size) for rows in (train_rows, held_out_rows)
        )
        monitor = Monitor(self, fitting, Schedule(self.config.epochs, steps_per_epoch))

        logit_bias = np.zeros(len(self.task.labels), np.float32)
        for rows in (train_rows, held_out_rows):
            if rows is held_out_rows and held_out_count:
                logit_bias = self._calibrate(
                    features, targets, split_into_batches(held_out_rows, batch_size)
                )
            for epoch in range(self.config.epochs):
                for batch in split_into_batches(rng.permutation(rows), batch_size):
                    loss = self._train_step(
                        features.take(batch), targets[batch], is_first_pass=epoch == 0
                    )
                    # The held-out rows restart at epoch 1; their loss would look like divergence.
                    monitor.step(loss if rows is train_rows else None)
        self._logistic.add_bias(logit_bias / self._blend_weights[0])
        # Weights are saved in half precision, and a loaded model must predict as this one does.
        self._logistic.weights[:] = self._logistic.weights.astype(np.float16)
        self._scorer = None
        monitor.finish()

    def learn(self, examples: Examples) -> None:
        """Update a fitted or loaded model with one gradient step.

        Args:
            examples: One or more labelled rows.

        Raises:
            UserError: If `examples` is empty or unlabelled.
        """
        targets = targets_of(examples)
        self.label_counts += LabelCounts.of(targets)
        features = self._extract_training_features(examples, NullReporter())
        self._train_step(features, targets, is_first_pass=True)

    def raw_logits(self, examples: Examples) -> Floats:
        scorer = self._scorer or Scorer(
            self.config, self._frequencies, self._slot_count, self._get_slot_weights
        )
        self._scorer = scorer

        def score_chunk(rows: slice) -> Floats:
            chunk = self._preprocess_chunk(examples, rows)
            logistic, bayes = self._split_scores(
                scorer.compute_scores(chunk), compute_overlap(chunk, self.config)
            )
            return estimators.blend_scores(self._blend_weights, logistic, bayes)

        chunks = list(iter_chunks_by_size(count_characters(examples), self._chunk_characters))
        # Arrow's count follows OMP_NUM_THREADS, which is set to the job's allocation.
        with ThreadPoolExecutor(min(pa.cpu_count(), MAX_THREADS)) as executor:
            map_chunks = executor.map if len(chunks) > 1 else map
            return np.concatenate(list(map_chunks(score_chunk, chunks)))

    def copy(self) -> Self:
        """Return a deep copy that can be trained further without affecting this model."""
        self._scorer = None
        return deepcopy(self)

    def save(self, folder: Path) -> None:
        super().save(folder)
        save_arrays(
            folder / WEIGHTS_FILE,
            counts=self._frequencies.counts,
            rows=np.array([self._frequencies.row_count]),
            weights=self._logistic.weights.astype(np.float16),
            squared_gradients=self._logistic.squared_gradients,
            sums=self._bayes.sums,
            totals=self._bayes.totals,
            blend=self._blend_weights,
        )

    @classmethod
    def load(cls, folder: Path, config: NgramConfig, task: Task) -> Self:
        saved = load_arrays(folder / WEIGHTS_FILE)
        model = super().load(folder, config, task)
        model._frequencies = Frequencies(saved["counts"], int(saved["rows"][0]))
        model._logistic = LogisticEstimator(
            saved["weights"].astype(np.float32), saved["squared_gradients"]
        )
        model._bayes = NaiveBayesEstimator(saved["sums"], saved["totals"])
        model._blend_weights = saved["blend"]
        return model

    @property
    def _slot_count(self) -> int:
        return len(self._bayes.sums)

    @property
    def _chunk_characters(self) -> int:
        return min(CHUNK_CHARACTERS, MAX_CELLS // len(self.task.labels))

    def _initialise(self, targets: Mask) -> None:
        label_count = len(self.task.labels)
        slot_count = min(MAX_SLOTS, MAX_CELLS // label_count)
        self.label_counts = LabelCounts.of(targets)
        self._frequencies = Frequencies(np.zeros(BUCKET_COUNT, np.uint32))
        self._logistic = LogisticEstimator.create_untrained(slot_count, label_count)
        self._bayes = NaiveBayesEstimator.create_untrained(slot_count, label_count)
        self._blend_weights = estimators.DEFAULT_BLEND_WEIGHTS

    def _choose_batch_size(self, train: Examples) -> int:
        """Shrink the batch for a small dataset to get enough steps, and for long texts to fit."""
        rows_per_chunk = int(self._chunk_characters / count_characters(train).mean())
        return max(1, min(MAX_BATCH_SIZE, len(train) // MIN_BATCHES, rows_per_chunk))

    def _preprocess_chunk(self, examples: Examples, rows: slice) -> Examples:
        columns = [texts[rows] for texts in get_text_columns(examples)]
        if self.config.placeholders:
            columns = [list(map(insert_placeholders, texts)) for texts in columns]
        return Examples(columns[0], columns[1] if len(columns) > 1 else None)

    def _extract_training_features(
        self, examples: Examples, reporter: ProgressReporter
    ) -> Features:
        """Add the n-grams of `examples` to the frequencies, and return their features."""

        def iter_chunks() -> Iterator[Examples]:
            for rows in iter_chunks_by_size(count_characters(examples), CHUNK_CHARACTERS):
                reporter.progress(0.75 * rows.start / len(examples))
                yield self._preprocess_chunk(examples, rows)

        terms = extract_terms(iter_chunks(), self.config)
        self._frequencies.add(terms)
        return build_features(
            terms, self._frequencies, self._slot_count, ProgressRange(reporter, 0.75, 1).progress
        )

    def _train_step(self, features: Features, targets: Mask, *, is_first_pass: bool) -> float:
        self._scorer = None
        if is_first_pass:
            self._bayes.add(features, targets)
        return self._logistic.step(self.task, features, targets, self.config.lr)

    def _score_features(self, features: Features) -> tuple[Floats, Floats]:
        return self._split_scores(
            features.multiply(self._get_slot_weights(features.slots)), features.overlap
        )

    def _get_slot_weights(self, slots: Positions) -> Floats:
        """Return the two estimators' weights for `slots`, concatenated column-wise."""
        weights = self._logistic.weights.take(slots, axis=0)
        return np.hstack([weights, self._bayes.compute_log_likelihoods(slots)])

    def _split_scores(self, products: Floats, overlaps: Floats) -> tuple[Floats, Floats]:
        """Split the products with `_get_slot_weights` into logistic logits and Bayes margins."""
        logistic, bayes = np.hsplit(products, 2)
        return self._logistic.compute_logits(logistic, overlaps), compute_margins(bayes)

    def _calibrate(
        self, features: Features, targets: Mask, held_out_batches: list[Positions]
    ) -> Floats:
        """Fit the blend on held-out batches, and return each label's logit bias."""
        scores = [self._score_features(features.take(batch)) for batch in held_out_batches]
        logistic, bayes = map(np.concatenate, zip(*scores, strict=True))
        targets = targets[np.concatenate(held_out_batches)]
        self._blend_weights = estimators.fit_blend(self.task, logistic, bayes, targets)
        logits = estimators.blend_scores(self._blend_weights, logistic, bayes)
        return self.config.compute_logit_bias(self.task, logits, targets, self.label_counts)
