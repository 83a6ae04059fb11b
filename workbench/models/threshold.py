"""Calibration of a binary classifier's threshold to the false-positive rate `fpr`."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, Field, WithJsonSchema

from jobs.errors import UserError, make_choice_error
from workbench.data.examples import Examples, Mask, Positions, Task
from workbench.data.predictions import Predictions
from workbench.evaluation.detection import (
    THRESHOLD_FILE,
    Threshold,
    apply_threshold,
    check_negative_count,
    compute_min_negative_count,
    find_machine_label,
    is_binary,
    require_positive_label,
)
from workbench.models.calibration import (
    UNCALIBRATED_THRESHOLD,
    CalibrationRows,
    Fold,
    Scores,
    select_threshold,
)
from workbench.models.classifier import Classifier, targets_of
from workbench.models.contract import Config, Model
from workbench.models.holdout import restrict_to_rows
from workbench.models.text import count_characters
from workbench.training.fitting import Fitting, ProgressRange

DEFAULT_FPR = 0.05
NO_DOMAIN = "none"
POSITIVE_OPTION = "the model option positive=LABEL"
FITTING_SHARE = 0.95
# With more text than this, every model is too slow for cross-validation.
MAX_CROSS_VALIDATED_CHARACTERS = 50_000_000
# A single fit scores at most this many held-out rows of each label, unless fpr needs more.
MAX_SCORED_ROWS = 1000

# None selects the default. The error message for an invalid value is built from the schema.
OptionalRate = Annotated[
    Annotated[float, Field(ge=0, lt=1)] | None,
    BeforeValidator(lambda value: None if value in ("", "auto") else value),
    WithJsonSchema({"type": "number", "minimum": 0, "exclusiveMaximum": 1}),
]


class ThresholdOptions(Config):
    """Options of every classifier that supports threshold calibration."""

    fpr: OptionalRate = Field(
        None, description="Target false-positive rate; 0 for off. auto is 0.05 for human/machine."
    )
    positive: str = Field(
        "", description="The positive label of two; by default inferred from their names."
    )
    domain: str = Field(
        "", description="Domain column that fpr holds out by, or none; by default detected."
    )

    def check_task(self, task: Task) -> None:
        super().check_task(task)
        if (self.fpr or self.positive) and not is_binary(task):
            raise UserError(f"fpr and positive need a binary single-label task, not {task}.")
        if self.positive and self.positive not in task.labels:
            raise make_choice_error("label for positive named", self.positive, task.labels)
        if self.fpr:
            require_positive_label(task, self.positive, POSITIVE_OPTION)


def apply_default_fpr[ConfigT: Config](config: ConfigT, task: Task) -> ConfigT:
    """Give a human-or-machine detector the default `fpr`, unless its config has one.

    An ensemble's members keep their unset `fpr`, so only the ensemble is calibrated.

    Args:
        config: The options of a run or of a study's step.
        task: The task that it will be fitted on.

    Returns:
        The config to store.
    """
    if not isinstance(config, ThresholdOptions) or config.fpr is not None:
        return config
    machine = find_machine_label(task)
    if machine is None or config.positive not in ("", machine):
        return config
    return config.model_copy(update={"fpr": DEFAULT_FPR})


@cache
def add_threshold(model_type: type[Model[Any]]) -> type[Model[Any]]:
    """Return a subclass of `model_type` that calibrates its decision threshold."""
    return type(
        model_type.__name__, (ThresholdMixin, model_type), {"uncalibrated_class": model_type}
    )


class ThresholdMixin(Classifier[ThresholdOptions]):
    """Mixin that sets the threshold from held-out negatives. Precedes the model in the MRO."""

    uncalibrated_class: ClassVar[type[Classifier[Any]]]
    positive: str
    threshold = UNCALIBRATED_THRESHOLD

    def fit(self, train: Examples, fitting: Fitting) -> None:
        """Cross-validate a fast model and then fit it on all rows. Fit a slow model only once."""
        is_large = int(count_characters(train).sum()) > MAX_CROSS_VALIDATED_CHARACTERS
        single_fit = self.config.is_slow or is_large
        if fitting.parent_model is None:
            self.positive = require_positive_label(self.task, self.config.positive, POSITIVE_OPTION)
            self._fit_and_calibrate(train, fitting, single_fit)
        elif single_fit:
            self._load_threshold(fitting.parent_model)
            self.threshold = UNCALIBRATED_THRESHOLD
            self._fit_and_calibrate(train, fitting, single_fit)
        else:
            # The parent's threshold comes from fits like this one. Nesting would take five more.
            self._load_threshold(fitting.parent_model)
            super().fit(train, fitting)  # type: ignore[safe-super]

    def _fit_and_calibrate(self, train: Examples, fitting: Fitting, single_fit: bool) -> None:
        fpr = self.config.fpr
        assert fpr, "the registry adds a threshold only if fpr is above 0"
        is_positive = targets_of(train)[:, self._positive_column]
        group_ids = fitting.group_ids() if fitting.group_ids else np.arange(len(train))
        rows = CalibrationRows(is_positive, group_ids, fitting.seed)
        domains = fitting.domains() if fitting.domains else None
        folds = [] if domains is None else rows.make_folds(domains, fpr, single_fit=single_fit)
        if rows.count_negatives(folds) < compute_min_negative_count(fpr):
            domains = None
            folds = rows.make_folds(None, fpr, single_fit=single_fit)
        # The default rate never fails: too few negatives give the best threshold that they allow.
        if fpr < DEFAULT_FPR:
            check_negative_count(self.positive, rows.count_negatives(folds), fpr)
        if not folds:
            super().fit(train, fitting)  # type: ignore[safe-super]
            fitting.report.note(f"Too few unrelated rows to calibrate fpr={fpr:g}; 0.5 is used.")
            return

        if single_fit:
            held_out_rows = _sample_rows(folds[0].held_out_rows, is_positive, fpr, fitting.seed)
            scores = self._fit_once(train, Fold(folds[0].train_rows, held_out_rows), fitting)
        else:
            held_out_rows = np.concatenate([fold.held_out_rows for fold in folds])
            scores = self._cross_validate(train, folds, fitting)
        is_positive = is_positive[held_out_rows]
        domains = None if domains is None else domains[held_out_rows]
        self.threshold = select_threshold(scores, is_positive, domains, fpr, single_fit=single_fit)
        fitting.report.note(self._describe_calibration(scores, is_positive, domains, fpr))
        fitting.report.progress(1)

    def _fit_once(self, train: Examples, fold: Fold, fitting: Fitting) -> Scores:
        stage = ProgressRange(fitting.report, 0, FITTING_SHARE)
        fold_fitting = replace(restrict_to_rows(fitting, fold.train_rows), report=stage)
        super().fit(train.take(fold.train_rows), fold_fitting)  # type: ignore[safe-super]
        fitting.report.progress(FITTING_SHARE, "calibrating")
        return self.predict(train.take(fold.held_out_rows)).scores[:, self._positive_column]

    def _cross_validate(self, train: Examples, folds: list[Fold], fitting: Fitting) -> Scores:
        scores = []
        share = 1 / (len(folds) + 1)
        for index, fold in enumerate(folds):
            title = f"calibrating {index + 1}/{len(folds)}"
            stage = ProgressRange(fitting.report, index * share, (index + 1) * share, title)
            fold_fitting = replace(
                restrict_to_rows(fitting, fold.train_rows), report=stage, dev=None
            )
            model = self.uncalibrated_class(self.config, self.task)
            model.fit(train.take(fold.train_rows), fold_fitting)
            scores.append(
                model.predict(train.take(fold.held_out_rows)).scores[:, self._positive_column]
            )
        final_fitting = replace(fitting, report=ProgressRange(fitting.report, 1 - share, 1))
        super().fit(train, final_fitting)  # type: ignore[safe-super]
        return np.concatenate(scores)

    def _describe_calibration(
        self, scores: Scores, is_positive: Mask, domains: Positions | None, fpr: float
    ) -> str:
        source = f"{len(scores):,} held-out rows"
        if domains is not None:
            source = f"{len(scores):,} rows of held-out domains ({len(np.unique(domains)):,})"
        rates = Threshold.measure(self.positive, is_positive, scores, self.threshold)
        description = f"Calibrated on {source}. {rates}"
        negative_count = int((~is_positive).sum())
        if negative_count < compute_min_negative_count(fpr):
            description += (
                f" fpr={fpr:g} is not guaranteed: "
                f"it takes {compute_min_negative_count(fpr):,} held-out rows"
                f" that are not {self.positive}, and there are {negative_count:,}."
            )
        return description

    @property
    def _positive_column(self) -> int:
        return self.task.labels.index(self.positive)

    def predict(self, examples: Examples) -> Predictions:
        return apply_threshold(super().predict(examples), self._positive_column, self.threshold)

    def save(self, folder: Path) -> None:
        super().save(folder)
        saved = {"positive": self.positive, "threshold": self.threshold}
        (folder / THRESHOLD_FILE).write_text(json.dumps(saved))

    @classmethod
    def load(cls, folder: Path, config: ThresholdOptions, task: Task) -> Self:
        model = super().load(folder, config, task)
        model._load_threshold(folder)
        return model

    def _load_threshold(self, model_directory: Path) -> None:
        saved = json.loads((model_directory / THRESHOLD_FILE).read_bytes())
        self.positive = saved["positive"]
        self.threshold = saved["threshold"]


def _sample_rows(rows: Positions, is_positive: Mask, fpr: float, seed: int) -> Positions:
    """Limit the rows of each label, since a slow model may score more rows than it fits."""
    limit = max(MAX_SCORED_ROWS, 10 * compute_min_negative_count(fpr))
    shuffled = np.random.default_rng(seed).permutation(rows)
    by_label = [shuffled[is_positive[shuffled] == value][:limit] for value in (False, True)]
    return np.sort(np.concatenate(by_label))
