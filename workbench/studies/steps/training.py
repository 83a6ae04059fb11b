"""The `train` step: fit a model on the fold's training rows and predict its scored rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from jobs.errors import UserError, make_choice_error
from jobs.files import atomic
from jobs.worker import Context
from workbench.corpus.bias import compute_gaps
from workbench.models import registry
from workbench.studies.recipe_tables import prefix_key_path
from workbench.studies.steps import fitting
from workbench.studies.steps.base import ArmPlan, Step
from workbench.studies.steps.step_files import (
    FITTED_ROLE,
    GENDER_GAPS_FILE,
    SCORED_ROLE,
    StepDirectory,
)
from workbench.studies.steps.tuning import get_best_options
from workbench.training.fitting import ProgressRange
from workbench.workspace.run_planning import check_class_count


def plan(flow: ArmPlan, table: dict[str, Any], where: str) -> ArmPlan:
    """Plan the arm's final step, and the trials of a pending hyperparameter search."""
    options = dict(table)
    models = [
        name for name in registry.list_model_names() if registry.get_model_class(name).supervised
    ]
    if (model := options.pop("model", "")) not in models:
        raise make_choice_error(f"model for {where}.model named", model, models)
    with prefix_key_path(where):
        if flow.corpora or flow.generate_step:
            raise UserError("A corpus has been picked or generated, and no pretrain uses it.")
        settings = fitting.resolve_model_settings(flow, model, options, flow.training_rows)
        check_class_count(
            flow.training_rows.task, flow.training_rows.label_sets, f"what {flow.fold} fits"
        )
    trials = flow.plan_trials(flow, settings) if flow.plan_trials else {}
    if flow.polarity:
        settings["polarity"] = flow.polarity
    step = Step(
        "train",
        "train-step",
        f"{flow.arm} {flow.fold} seed {flow.seed}",
        settings | ({"keep_weights": True} if flow.planner.keep_weights else {}),
        {FITTED_ROLE: flow.training_rows, SCORED_ROLE: flow.scored_rows},
        trials | ({"base": flow.pretrain_step} if flow.pretrain_step else {}),
        fitting.uses_gpu(settings),
        side_steps=flow.side_steps,
    )
    return replace(flow, plan_trials=None, result=step)


@fitting.step_job
def run_train_step(directory: StepDirectory, context: Context) -> dict[str, Any]:
    """Train the model, and store its predictions and any gender bias measurements."""
    tuned_options = get_best_options(directory)
    model = fitting.create_model(directory, tuned_options)
    fitting.fit_model(
        model, *directory.load_examples(FITTED_ROLE, model.task), context, directory.spec["seed"]
    )
    context.report.progress(fitting.TRAINING_PROGRESS_FRACTION, "predicting")
    scored_examples, _ = directory.load_examples(SCORED_ROLE, None)
    directory.run_files.save_predictions(SCORED_ROLE, model.predict(scored_examples))
    if polarity := directory.spec.get("polarity"):
        with atomic(directory.path / GENDER_GAPS_FILE) as temporary_path:
            np.save(
                temporary_path,
                compute_gaps(
                    model,
                    scored_examples,
                    polarity,
                    ProgressRange(context.report, fitting.TRAINING_PROGRESS_FRACTION, 1),
                ),
            )
    if directory.spec.get("keep_weights") and not directory.run_files.has_model():
        directory.run_files.save_model(model)
    return {"tuned": tuned_options}
