"""The `profile` step: measure the corpus at this point of the arm. No step depends on it."""

from dataclasses import replace
from typing import Any

from jobs.worker import Context
from workbench.corpus.profile import job as profile_job
from workbench.corpus.profile import measures
from workbench.models.options import build_config
from workbench.studies.recipe_tables import prefix_key_path
from workbench.studies.steps import fitting
from workbench.studies.steps.base import ArmPlan, Step, StepCorpus, load_corpus_texts
from workbench.studies.steps.step_files import StepDirectory
from workbench.training import hub


def plan(flow: ArmPlan, table: dict[str, Any], where: str) -> ArmPlan:
    """Plan a profile of the current corpus.

    Args:
        flow: The arm's plan so far.
        table: The step's options in the recipe.
        where: The table's dotted key, for error messages.

    Returns:
        The arm's plan with this step added.

    Raises:
        UserError: An option in `table` is invalid.
    """
    corpus = StepCorpus.from_arm_plan(flow)
    with prefix_key_path(where):
        options = build_config(profile_job.ProfileOptions, "profile", table).model_dump()
        if model := options["model"]:
            options["model"] = flow.planner.memoize(
                ("base", model), lambda: hub.resolve_base_model(model, ())
            )
    models = [options["model"]] if model else []
    dependencies = fitting.describe_dependencies(flow, models, uses_torch=bool(model))
    step = Step(
        "profile",
        "profile-step",
        corpus.format_title(flow, "profile"),
        {"options": options, "spacy": measures.is_spacy_installed(), **dependencies},
        corpus.rows,
        corpus.dependencies,
        gpu=bool(model),
    )
    return replace(flow, side_steps=(*flow.side_steps, step))


@fitting.step_job
def run_profile_step(directory: StepDirectory, context: Context) -> dict[str, Any]:
    """Profile the step's corpus."""
    texts = load_corpus_texts(directory)
    corpus = profile_job.Corpus("The corpus", len(texts), lambda rows: [texts[row] for row in rows])
    options = profile_job.ProfileOptions.model_validate(directory.spec["options"])
    return {"profile": profile_job.compute_profile(corpus, options, context.report, context)}
