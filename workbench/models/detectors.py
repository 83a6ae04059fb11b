"""Models that fit a logistic regression on fixed features: `length`, `probe` and `curvature`."""

import sys
from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import Field

from jobs.errors import UserError
from workbench.data.examples import Examples, Positions, Task
from workbench.evaluation.detection import find_machine_label
from workbench.models.classifier import Classifier, Floats, targets_of
from workbench.models.contract import Config
from workbench.models.decisions import LabelCounts
from workbench.models.neural.options import (
    BaseModelOptions,
    TrustRemoteCode,
    WindowLength,
    WindowMode,
)
from workbench.models.regression import Regression
from workbench.models.text import get_text_columns, hash_texts, join_text_pairs
from workbench.models.threshold import ThresholdOptions
from workbench.training import hub
from workbench.training.fitting import Fitting, split_into_batches

if TYPE_CHECKING:
    from workbench.training.runner import TransformerRunner


PROGRESS_POINT_COUNT = 30
MIN_FIT_BATCH_SIZE = 50
PREDICTION_BATCH_SIZE = 5000

MAX_CACHED_CURVATURES = 1_000_000
# In log-odds per unit of curvature. Every positive slope gives the same ranking.
MIN_SLOPE = 0.05


class FixedFeatureClassifier[ConfigT: Config](Classifier[ConfigT]):
    """Base class of the models that train only a logistic regression on extracted features."""

    @abstractmethod
    def extract_features(self, examples: Examples) -> Floats:
        """Return a feature vector for each of one or more rows. NaN marks a missing value."""

    def select_training_rows(self, train: Examples) -> Positions:
        """Return the indices of the rows to fit the regression on."""
        return np.arange(len(train))

    def fit(self, train: Examples, fitting: Fitting) -> None:
        targets = targets_of(train)
        self.label_counts = LabelCounts.of(targets)
        rows = self.select_training_rows(train)
        features = []
        batch_size = max(MIN_FIT_BATCH_SIZE, len(rows) // PROGRESS_POINT_COUNT)
        for index, batch in enumerate(split_into_batches(rows, batch_size)):
            fitting.report.progress(index * batch_size / len(rows), "extracting features")
            features.append(self.extract_features(train.take(batch)))
        self.regression = Regression.fit(self.task, np.concatenate(features), targets[rows])
        self.pop_warnings()
        fitting.report.progress(1)

    def raw_logits(self, examples: Examples) -> Floats:
        logits = np.empty((len(examples), len(self.task.labels)), np.float32)
        for rows in split_into_batches(np.arange(len(examples)), PREDICTION_BATCH_SIZE):
            logits[rows] = self.regression.compute_logits(
                self.extract_features(examples.take(rows))
            )
        return logits

    def save(self, folder: Path) -> None:
        super().save(folder)
        self.regression.save(folder)

    @classmethod
    def load(cls, folder: Path, config: ConfigT, task: Task) -> Self:
        model = super().load(folder, config, task)
        model.regression = Regression.load(folder)
        return model


def sample_rows_by_hash(train: Examples, max_rows: int) -> Positions:
    """Sample `max_rows` row indices, plus the first row of each label.

    Rows are selected by text hash, so the folds of a study sample mostly the same rows.
    """
    return np.union1d(
        np.argsort(np.array(hash_texts(train), np.uint64))[:max_rows],
        targets_of(train).argmax(axis=0),
    )


class Length(FixedFeatureClassifier[Config]):
    """A baseline whose only feature is the word count."""

    config_type = Config

    def extract_features(self, examples: Examples) -> Floats:
        """Return log word counts and their squares, so that the fit can be non-monotonic."""
        word_counts = [
            [len(text.split()) for text in texts] for texts in get_text_columns(examples)
        ]
        log_counts = np.log1p(word_counts, dtype=np.float32)
        return np.concatenate([log_counts, log_counts**2]).T


class ProbeConfig(BaseModelOptions, ThresholdOptions):
    """Options of `probe`."""

    base: str = Field("", description="An encoder or causal model: a hub id, a directory or a run.")
    layers: int = Field(0, ge=0, description="Number of layers to run; 0 for the lower half.")
    max_length: WindowLength = 0
    windows: WindowMode = "scoring"
    rows: int = Field(20_000, ge=2, description="Maximum training rows to use.")
    trust_remote_code: TrustRemoteCode = False


class Probe(FixedFeatureClassifier[ProbeConfig]):
    """A logistic regression on the mean hidden states of a frozen transformer.

    It generalises to text that is unlike the training rows.
    """

    config_type = ProbeConfig

    @classmethod
    def resolve_config(
        cls, config: ProbeConfig, texts: Sequence[str], runs: Collection[str]
    ) -> ProbeConfig:
        return config.resolve_base(texts, runs)

    def fit(self, train: Examples, fitting: Fitting) -> None:
        fitting.report.progress(0, "loading")
        self._load_base_model(
            hub.get_model_source(self.config.base, fitting.runs), self.config.layers or None
        )
        self._objective.windows = "always" if self.config.windows == "always" else "never"
        super().fit(train, fitting)
        self._objective.windows = self.config.windows

    def select_training_rows(self, train: Examples) -> Positions:
        return sample_rows_by_hash(train, self.config.rows)

    def extract_features(self, examples: Examples) -> Floats:
        states: Floats = self._runner.predict(examples)
        return states

    def pop_warnings(self) -> list[str]:
        return self._objective.pop_warnings()

    def save(self, folder: Path) -> None:
        super().save(folder)
        self._backbone.save_pretrained(folder / "base")
        self._objective.tokenizer.hf_tokenizer.save_pretrained(folder / "base")

    @classmethod
    def load(cls, folder: Path, config: ProbeConfig, task: Task) -> Self:
        model = super().load(folder, config, task)
        model._load_base_model(str(folder / "base"), sys.maxsize)
        return model

    def _load_base_model(self, source: str, layer_count: int | None) -> None:
        from workbench.training.frozen import FrozenNetwork, load_lower_layers
        from workbench.training.objectives.classification import ClassificationObjective
        from workbench.training.pretrained import PretrainedLoader
        from workbench.training.runner import Runner

        pretrained = PretrainedLoader(source, self.config.trust_remote_code)
        tokens = pretrained.load_tokenizer(self.config.max_length)
        self._backbone = load_lower_layers(pretrained, layer_count)
        self._objective = ClassificationObjective(tokens, self.task, self.config.windows)
        self._runner = Runner(FrozenNetwork(self._backbone, tokens.hf_tokenizer), self._objective)


class CurvatureConfig(BaseModelOptions, ThresholdOptions):
    """Options of `curvature`."""

    base: str = Field(
        "HuggingFaceTB/SmolLM2-135M",
        description="A causal language model: a hub id or a directory.",
    )
    max_length: WindowLength = 0
    rows: int = Field(500, ge=2, description="Maximum training rows to calibrate on.")
    precision: Literal["fp32", "bf16"] = Field(
        "fp32", description="bf16 is faster and halves memory, but scores vary with the batch."
    )
    trust_remote_code: TrustRemoteCode = False


class Curvature(FixedFeatureClassifier[CurvatureConfig]):
    """Zero-shot detection of machine text by a causal language model's probability curvature.

    The labels are used only to calibrate the curvature to a probability.
    """

    config_type = CurvatureConfig
    _too_short_count = 0

    @classmethod
    def resolve_config(
        cls, config: CurvatureConfig, texts: Sequence[str], runs: Collection[str]
    ) -> CurvatureConfig:
        if config.base in runs:
            raise UserError(f"curvature needs a causal language model, not the run {config.base}.")
        return config.model_copy(update={"base": hub.resolve_base_model(config.base, ())})

    def select_training_rows(self, train: Examples) -> Positions:
        return sample_rows_by_hash(train, self.config.rows)

    def fit(self, train: Examples, fitting: Fitting) -> None:
        super().fit(train, fitting)
        if machine := find_machine_label(self.task):
            self._enforce_positive_slope(self.task.labels.index(machine), fitting)

    def _enforce_positive_slope(self, machine_column: int, fitting: Fitting) -> None:
        """Make high curvature predict the machine label, whatever the fitted slope is."""
        weights = self.regression.weights.copy()
        if weights[0, machine_column] - weights[0, 1 - machine_column] < MIN_SLOPE:
            weights[0] = MIN_SLOPE * (np.arange(2) == machine_column)
            self.regression = replace(self.regression, weights=weights)
            fitting.report.note(f"With {self.config.base}, curvature does not separate the labels.")

    def extract_features(self, examples: Examples) -> Floats:
        config = self.config
        keys = hash_texts(examples)
        cache = _get_curvature_cache(config.base, config.max_length, config.precision)
        if len(cache) > MAX_CACHED_CURVATURES:
            cache.clear()
        texts = join_text_pairs(examples)
        missing = {key: text for key, text in zip(keys, texts, strict=True) if key not in cache}
        if missing:
            computed = self._scorer.predict(Examples(list(missing.values())))
            cache.update(zip(missing, computed, strict=True))
        curvatures = np.array([[cache[key]] for key in keys], np.float32)
        self._too_short_count += int(np.isnan(curvatures).sum())
        return curvatures

    def pop_warnings(self) -> list[str]:
        count = self._too_short_count
        self._too_short_count = 0
        if not count:
            return []
        return [f"Texts too short to measure, which get the mean curvature: {count:,}."]

    @cached_property
    def _scorer(self) -> "TransformerRunner":
        import torch

        from workbench.training.objectives import causal
        from workbench.training.pretrained import PretrainedLoader
        from workbench.training.runner import TransformerRunner

        def reject_base_model(_: str) -> None:
            raise UserError(f"{self.config.base} is not a causal language model, as GPT-2 is.")

        dtype = torch.bfloat16 if self.config.precision == "bf16" else torch.float32
        pretrained = PretrainedLoader(self.config.base, self.config.trust_remote_code, dtype)
        objective = causal.CurvatureObjective(pretrained.load_tokenizer(self.config.max_length))
        return TransformerRunner(pretrained.load_model(objective, reject_base_model), objective)


@lru_cache(maxsize=4)
def _get_curvature_cache(*scorer_key: object) -> dict[int, float]:
    """Return the process-wide cache of curvatures by text hash, which all folds share."""
    return {}
