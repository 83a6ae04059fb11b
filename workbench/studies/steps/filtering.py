"""The `filter` step: narrow the training rows, or select another dataset for pre-training."""

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from jobs.errors import UserError
from workbench.corpus.transform import compile_keyword_pattern
from workbench.data.examples import Mask, Task
from workbench.data.tables import to_text
from workbench.models.text import join_text_pairs
from workbench.studies.recipe_tables import RecipeTable, prefix_key_path
from workbench.studies.steps.base import ArmPlan, StepRows
from workbench.workspace.concatenated_splits import ConcatenatedSplits
from workbench.workspace.seen_rows import match_rows
from workbench.workspace.selection import MatchMode, Selection, select_rows
from workbench.workspace.split import Split


class Filter(RecipeTable):
    """The options of a `filter` step."""

    dataset: str = ""
    split: str = ""
    labels: list[str] = Field([], description="a list of labels")
    where: dict[str, Any] = Field({}, description='columns and values, as in {source = "news"}')
    matches: str = ""
    without: list[str] = Field([], description="a list of keywords")
    min_words: int = Field(0, ge=0)
    max_words: int = Field(0, ge=0)
    rows: int = Field(0, ge=0)


def plan(flow: ArmPlan, table: dict[str, Any], where: str) -> ArmPlan:
    """Filter the training rows or the corpora. Scored rows are kept, so arms stay comparable."""
    criteria = Filter.from_table(table, where)

    def apply_filter(rows: StepRows) -> StepRows:
        key = "filter", criteria.model_dump_json(), rows.pool
        rows = rows.filter_by_mask(
            flow.planner.memoize(
                key, lambda: rows.pool.concatenate(lambda split: _match_filter(split, criteria))
            )
        )
        if criteria.rows:
            order = np.random.default_rng(0).permutation(rows.positions)
            rows = replace(rows, positions=np.sort(order[: criteria.rows]))
        if not len(rows.positions):
            raise UserError(f"No row of {rows.pool} matches the filters.")
        return rows

    with prefix_key_path(where):
        if flow.generate_step:
            raise UserError("A filter cannot follow generate. Put it before.")
        if criteria.dataset:
            corpus = apply_filter(get_corpus_rows(flow, criteria.dataset, criteria.split))
            return replace(flow, corpora=(*flow.corpora, corpus))
        if criteria.split:
            raise UserError(
                "split is for use with dataset. The protocol picks the training splits."
            )
        if flow.corpora:
            return replace(flow, corpora=tuple(map(apply_filter, flow.corpora)))
        return replace(
            flow,
            training_rows=apply_filter(flow.training_rows),
            tuning_rows=apply_filter(flow.tuning_rows),
        )


def get_corpus_rows(arm_plan: ArmPlan, name: str, split: str) -> StepRows:
    """Return the texts of the dataset `name`, except duplicates of the fold's scored rows."""

    def get_all_rows() -> StepRows:
        dataset = arm_plan.planner.get_dataset(name)
        pool = ConcatenatedSplits(dataset, (dataset.split(split or None).name,))
        return StepRows(
            pool, np.flatnonzero(pool.get_usable_mask(Task("text"))), pool.group_ids, Task("text")
        )

    def get_unscored_rows() -> StepRows:
        rows = arm_plan.planner.memoize(("corpus", name, split), get_all_rows)
        scored_keys = arm_plan.scored_rows.pool.concatenate(Split.get_keys)[
            arm_plan.scored_rows.positions
        ]
        return rows.filter_by_mask(
            ~rows.pool.concatenate(lambda corpus: match_rows(corpus, scored_keys))
        )

    return arm_plan.planner.memoize(
        ("corpus", name, split, arm_plan.scored_rows), get_unscored_rows
    )


def _match_filter(split: Split, criteria: Filter) -> Mask:
    groups = [
        [Selection(criteria.matches, MatchMode.REGEX)],
        [Selection(label=label) for label in criteria.labels],
    ]
    for column, values in criteria.where.items():
        allowed_values = values if isinstance(values, list) else [values]
        groups.append([Selection(where=(column, to_text(value))) for value in allowed_values])
    mask = np.ones(len(split), bool)
    for alternatives in filter(None, groups):
        positions = np.concatenate([select_rows(split, selection) for selection in alternatives])
        mask &= np.bincount(positions, minlength=len(split)) > 0
    if criteria.without:
        rows = split.get_examples(np.arange(len(split)))
        search = compile_keyword_pattern(criteria.without).search
        mask &= np.array([not search(text) for text in join_text_pairs(rows)])
    if criteria.min_words or criteria.max_words:
        word_counts = np.array(
            [len(text.split()) for text in split.get_examples(np.arange(len(split))).texts]
        )
        mask &= (word_counts >= criteria.min_words) & (
            word_counts <= (criteria.max_words or np.inf)
        )
    return mask
