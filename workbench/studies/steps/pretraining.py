"""The `pretrain` step: masked language modelling that produces the next step's base model."""

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from jobs.worker import Context
from workbench.corpus.shuffling import ShuffleScope, shuffle_words
from workbench.data.duplicates import compute_text_keys
from workbench.data.examples import Examples
from workbench.evaluation.metrics import score_rows
from workbench.studies.recipe_tables import RecipeTable, prefix_key_path
from workbench.studies.steps import fitting
from workbench.studies.steps.base import ArmPlan, Step, StepCorpus, load_corpus_texts
from workbench.studies.steps.filtering import get_corpus_rows
from workbench.studies.steps.step_files import StepDirectory

PRETRAINING_MODEL = "mlm"


class PretrainingData(RecipeTable):
    """The options of a `pretrain` step that select its data. The rest are model options."""

    dataset: str = ""
    split: str = ""
    seed: int = Field(0, ge=0, lt=2**31)
    shuffle: ShuffleScope = "none"
    dev_share: float = Field(0, ge=0, le=0.5)


def plan(flow: ArmPlan, table: dict[str, Any], where: str) -> ArmPlan:
    """Plan pre-training on a named, filtered or generated corpus, or else the training texts."""
    source = PretrainingData.from_table(
        {key: value for key, value in table.items() if key in PretrainingData.model_fields}, where
    )
    options = {
        key: value for key, value in table.items() if key not in PretrainingData.model_fields
    }
    with prefix_key_path(where):
        if source.dataset:
            corpus_selection = get_corpus_rows(flow, source.dataset, source.split)
            flow = replace(flow, corpora=(corpus_selection,), generate_step=None)
        corpus = StepCorpus.from_arm_plan(flow)
        seeded_flow = replace(flow, seed=source.seed)
        settings = fitting.resolve_model_settings(
            seeded_flow, PRETRAINING_MODEL, options, corpus.first_rows
        )
    step = Step(
        "pretrain",
        "pretrain-step",
        corpus.format_title(flow, "pretrain"),
        settings | source.model_dump(include={"shuffle", "dev_share"}, exclude_defaults=True),
        corpus.rows,
        corpus.dependencies | ({"base": flow.pretrain_step} if flow.pretrain_step else {}),
        gpu=True,
    )
    return replace(flow, pretrain_step=step, corpora=(), generate_step=None)


@fitting.step_job
def run_pretrain_step(directory: StepDirectory, context: Context) -> dict[str, Any]:
    """Pre-train and save the model, and score it on the held-out texts."""
    spec = PretrainingData.from_table({}, "").model_dump() | directory.spec
    model = fitting.create_model(directory, {})
    rows = Examples(shuffle_words(load_corpus_texts(directory), spec["shuffle"], spec["seed"]))
    # Duplicates share a group id, so that no text is both a training row and a held-out row.
    group_ids = np.unique(compute_text_keys([rows.texts])[:, 0], return_inverse=True)[1]
    group_ranks = np.random.default_rng(0).permutation(group_ids.max() + 1)[group_ids]
    is_held_out = group_ranks < min(
        np.ceil(spec["dev_share"] * (group_ids.max() + 1)), group_ids.max()
    )
    train, dev = (rows.take(np.flatnonzero(mask)) for mask in (~is_held_out, is_held_out))
    if directory.run_files.has_model():
        model = type(model).load(directory.path / "model", model.config, model.task)
    else:
        fitting.fit_model(model, train, group_ids[~is_held_out], context, spec["seed"], dev or None)
        directory.run_files.save_model(model)
    scores = score_rows(model.task, dev, model.predict(dev)).metrics if dev else {}
    return {"pretrained": {"texts": len(train), **scores}}
