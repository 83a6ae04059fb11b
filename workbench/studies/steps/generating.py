"""The `generate` step: rewrite the corpus with a language model for the following steps."""

from collections import Counter
from dataclasses import replace
from typing import Any

from xxhash import xxh3_64_hexdigest

from jobs.errors import UserError
from jobs.files import write_json
from jobs.worker import Context
from workbench.corpus.generation.collection import collect_replies
from workbench.corpus.generation.options import GenerationConfig
from workbench.data.examples import Positions
from workbench.models.options import build_config
from workbench.studies.recipe_tables import prefix_key_path
from workbench.studies.steps import fitting
from workbench.studies.steps.base import GENERATED_TEXTS_FILE, ArmPlan, Step, StepCorpus
from workbench.studies.steps.step_files import FITTED_ROLE, StepDirectory
from workbench.workspace.concatenated_splits import ConcatenatedSplits


def plan(flow: ArmPlan, table: dict[str, Any], where: str) -> ArmPlan:
    """Plan a generation step, whose output replaces the current corpus."""
    corpus = StepCorpus.from_arm_plan(flow)
    with prefix_key_path(where):
        if list(corpus.rows) != [FITTED_ROLE]:
            raise UserError("generate rewrites the rows of one dataset.")
        config = flow.planner.memoize(
            ("writer", repr(table)),
            lambda: build_config(GenerationConfig, "generate", table).resolve(),
        )
        rows = corpus.first_rows
        column_hash = flow.planner.memoize(
            ("cells", repr(table), rows.pool, rows.file_id),
            lambda: xxh3_64_hexdigest(
                ascii(_get_prompt_columns(config, rows.pool, rows.positions)).encode()
            ),
        )
    # An endpoint's replies depend on no local library, and repeating the requests would cost money.
    dependencies = {}
    if not config.endpoint:
        dependencies = fitting.describe_dependencies(flow, [config.model], uses_torch=True)
    step = Step(
        "generate",
        "generate-step",
        corpus.format_title(flow, "generate"),
        {"writer": config.identity, "cells": column_hash, **dependencies},
        corpus.rows,
        gpu=not config.endpoint,
        # Raising the budget or the rate limit must not change the key, which would pay again.
        runtime_options={"manner": config.model_dump(exclude=set(config.identity))},
    )
    return replace(flow, generate_step=step, corpora=())


def _get_prompt_columns(
    config: GenerationConfig, pool: ConcatenatedSplits, rows: Positions
) -> dict[str, list[str]]:
    """Return the values in `rows` of each column that the prompt uses."""
    columns = {
        field: pool.encode_column(name)
        for field, name in config.match_columns(pool.column_names).items()
    }
    return {
        field: [values[index] for index in value_indices[rows]]
        for field, (values, value_indices) in columns.items()
    }


@fitting.step_job
def run_generate_step(directory: StepDirectory, context: Context) -> dict[str, Any]:
    """Generate a reply for each row, and store the usable ones."""
    config = GenerationConfig.model_validate(directory.spec["writer"] | directory.spec["manner"])
    pool, rows, _ = directory.load_rows(FITTED_ROLE)
    requests = config.build_requests(
        pool.get_examples(rows).texts, _get_prompt_columns(config, pool, rows)
    )
    replies = [*filter(None, collect_replies(config, requests, directory.path, context))]
    if len(replies) < len(requests):
        raise UserError(f"The budget ran out after {len(replies):,} rows. Raise it, and run again.")
    if not (texts := [reply.text for reply in replies if reply.usable]):
        raise UserError(f"{config.model_name} gave no text for any row. {replies[0].text[:200]}")
    write_json(directory.path / GENERATED_TEXTS_FILE, texts)
    return {"generated": {"model": config.model_name, **Counter(reply.status for reply in replies)}}
