"""Selection of the rows that a torch model is evaluated on during training."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from jobs.errors import UserError
from workbench.data.examples import Examples, Task
from workbench.data.predictions import AnyPredictions
from workbench.evaluation.metrics import get_primary_metric, score_rows
from workbench.models.holdout import select_held_out
from workbench.models.neural.options import TrainingOptions
from workbench.training.fitting import Fitting

if TYPE_CHECKING:
    from workbench.training.loop import EvalMetric

# Dev rows evaluated per training row processed. Ten evaluations then cost about 3% of the fit.
DEV_SAMPLE_RATIO = 0.01
MIN_DEV_SAMPLE_SIZE = 100


def watched(
    task: Task,
    options: TrainingOptions,
    train: Examples,
    fitting: Fitting,
    predict: Callable[[Examples], AnyPredictions],
) -> tuple[Examples, tuple["EvalMetric", ...]]:
    """Select the evaluation rows, and build the metrics that the training loop tracks.

    Args:
        task: Determines the metric.
        options: `best_on` and `patience` determine whether training rows are held out.
        train: All training rows.
        fitting: Provides the dev rows, the seed and the reporter.
        predict: Predicts with the model's current weights.

    Returns:
        The rows left to train on, and the metrics. If one selects the best weights, it is first.

    Raises:
        UserError: If `best_on` is "dev" without dev rows, or no rows can be held out.
    """
    from workbench.training.loop import EvalMetric

    eval_sets: dict[str, Examples] = {}
    if options.validation_source == "holdout":
        is_held_out = select_held_out(train, options.holdout, fitting)
        eval_sets["holdout"] = train.take(np.flatnonzero(is_held_out))
        train = train.take(np.flatnonzero(~is_held_out))
        fitting.report.note(
            f"Held out {len(eval_sets['holdout']):,} rows to pick the best weights."
        )
    if fitting.dev and options.validation_source == "dev":
        eval_sets["dev"] = fitting.dev
    elif fitting.dev:
        processed_row_count = options.max_steps * options.batch_size or options.epochs * len(train)
        sample_size = max(MIN_DEV_SAMPLE_SIZE, int(processed_row_count * DEV_SAMPLE_RATIO))
        eval_sets["dev"] = fitting.dev.take(
            np.random.default_rng(0).permutation(len(fitting.dev))[:sample_size]
        )
    elif options.validation_source == "dev":
        raise UserError(
            "best_on=dev needs a dev split. Give one with --dev, or use best_on=holdout."
        )
    metric = get_primary_metric(task)

    def evaluate(rows: Examples) -> float:
        return score_rows(task, rows, predict(rows)).metrics.get(metric, np.nan)

    return train, tuple(
        EvalMetric(
            f"{name}_{metric}", partial(evaluate, rows), lower_is_better=metric == "perplexity"
        )
        for name, rows in eval_sets.items()
    )
