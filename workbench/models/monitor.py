"""Reporting of progress, loss and dev scores during a fit, at the same rate for every model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.data.examples import Examples
from workbench.evaluation.metrics import find_exact_matches, get_primary_metric
from workbench.models.classifier import Classifier
from workbench.models.text import count_characters
from workbench.training.fitting import Fitting

LOSS_POINT_COUNT = 400
DEV_POINT_COUNT = 12
# A sample of dev is scored, so that evaluation costs less than training.
DEV_SAMPLE_CHARACTERS = 200_000
DEV_SAMPLE_MIN_ROWS = 200


@dataclass(frozen=True)
class Schedule:
    """The length of a fit.

    Attributes:
        epochs: The number of passes over the training rows.
        steps_per_epoch: The number of calls to `Monitor.step` in each pass.
    """

    epochs: int
    steps_per_epoch: int

    @property
    def total_steps(self) -> int:
        return self.epochs * self.steps_per_epoch


class Monitor:
    """Reports the progress, the loss and the dev score of a classifier's fit.

    Args:
        model: The model being fitted. It must be able to predict after any step.
        fitting: Provides the reporter and the dev rows.
        schedule: The number of epochs and steps.
    """

    def __init__(self, model: Classifier[Any], fitting: Fitting, schedule: Schedule) -> None:
        self._model = model
        self._reporter = fitting.report
        self._schedule = schedule
        self._dev_sample = _sample_dev_rows(fitting.dev) if fitting.dev else None
        self._step = 0
        self._losses: list[float] = []

    def step(self, loss: float | None) -> None:
        """Record a completed step of the schedule.

        Args:
            loss: The step's training loss, or None to omit it from the loss curve.
        """
        self._step += 1
        if loss is not None:
            self._losses.append(loss)
        if self._is_due(LOSS_POINT_COUNT):
            epoch = (self._step - 1) // self._schedule.steps_per_epoch + 1
            phase = f"epoch {epoch}/{self._schedule.epochs}"
            self._reporter.progress(self._step / (self._schedule.total_steps + 1), phase)
            if self._losses:
                self._reporter.metrics(self._step, loss=float(np.mean(self._losses)))
            self._losses.clear()
        if self._is_due(DEV_POINT_COUNT) and self._step < self._schedule.total_steps:
            self._report_dev_score(self._dev_sample)

    def finish(self) -> None:
        """Report the final dev score and completion. Call it once the weights are final."""
        self._report_dev_score(self._dev_sample)
        self._reporter.progress(1.0)

    def _is_due(self, point_count: int) -> bool:
        steps = self._schedule.total_steps
        return self._step * point_count // steps > (self._step - 1) * point_count // steps

    def _report_dev_score(self, dev: Examples | None) -> None:
        if dev and dev.targets is not None:
            is_correct = find_exact_matches(dev.targets, self._model.predict(dev).chosen)
            metric_name = f"dev_{get_primary_metric(self._model.task)}"
            self._reporter.metrics(self._step, **{metric_name: float(is_correct.mean())})


def _sample_dev_rows(dev: Examples) -> Examples:
    row_count = max(int(DEV_SAMPLE_CHARACTERS / count_characters(dev).mean()), DEV_SAMPLE_MIN_ROWS)
    return dev.take(np.random.default_rng(0).permutation(len(dev))[:row_count])
