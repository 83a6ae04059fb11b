"""Audit a dataset for shortcuts: label-correlated words, baselines, duplicates and domain shift."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations, count
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jobs.errors import UserError, make_choice_error
from jobs.job import Job
from jobs.worker import Context
from workbench.corpus.analysis import load_job_datasets, request_analysis
from workbench.data.examples import Examples, Mask, Positions, Task
from workbench.data.splits import assign_splits, make_folds
from workbench.display import align_columns, format_count
from workbench.evaluation.metrics import score_rows
from workbench.models import registry
from workbench.models.text import join_text_pairs
from workbench.training.fitting import Fitting, ProgressRange
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.concatenated_splits import ConcatenatedSplits
from workbench.workspace.domains import find_default_domain_column
from workbench.workspace.split import Split

# Word statistics and baselines use a sample within these limits. Duplicate detection uses all rows.
MAX_SAMPLE_ROWS = 30_000
MAX_SAMPLE_CHARACTERS = 30_000_000
FOLD_COUNT = 5
MAX_FIT_COUNT = 4 * FOLD_COUNT
FIT_PROGRESS_FRACTION = 0.9
WORDS_PER_LABEL = 15
# The total pseudo-count of the prior, which follows the whole dataset's word frequencies.
PRIOR_STRENGTH = 1000
LEXICAL_MODEL = "svm"
METRICS = ("auroc", "macro_f1")


def request_audit(workspace: BaseWorkspace, name: str, domain: str | None = None) -> Job:
    """Submit an audit of the dataset `name`.

    `domain` names the domain column. None selects a column with a conventional name, and "" none.

    Raises:
        UserError: If the dataset has no labels, or no column `domain`.
    """
    dataset = workspace.dataset(name)
    if dataset.task.kind == "text":
        raise UserError(f"{dataset.name} has no labels to audit.")
    domain = find_default_domain_column(dataset) if domain is None else domain
    if domain and domain not in (
        columns := ConcatenatedSplits(dataset, tuple(dataset.splits)).column_names
    ):
        raise make_choice_error(f"column of {dataset.name} named", domain, columns)
    return request_analysis(workspace, "audit", dataset.name, [dataset], {"domain": domain})


@dataclass(frozen=True)
class AuditSample:
    """The sampled rows on which baselines are cross-validated."""

    task: Task
    rows: Examples
    targets: Mask
    group_ids: Positions
    context: Context
    fit_counter: Iterator[int] = field(default_factory=count)

    def cross_validate(
        self, model: str, held_out_folds: list[Positions], score_mask: Mask | None = None
    ) -> list[dict[str, float]]:
        """Fit `model` once per held-out fold, and return each fold's metrics.

        Rows in the same group as a held-out row are not trained on. If `score_mask` is given, only
        the held-out rows that it selects are scored.
        """
        config = registry.build_model_config(model, {})
        fold_metrics = []
        for rows in held_out_folds:
            training_rows = np.flatnonzero(~np.isin(self.group_ids, self.group_ids[rows]))
            scored_rows = self.rows.take(rows if score_mask is None else rows[score_mask[rows]])
            start = FIT_PROGRESS_FRACTION * min(next(self.fit_counter) / MAX_FIT_COUNT, 1)
            reporter = ProgressRange(self.context.report, start, start, "fitting baselines")
            if len(training_rows) and len(scored_rows):
                fitted = registry.get_model_class(model)(config, self.task)
                fitted.fit(self.rows.take(training_rows), Fitting(reporter, self.context.folder))
                fold_metrics.append(
                    score_rows(self.task, scored_rows, fitted.predict(scored_rows)).metrics
                )
        return fold_metrics


def run_audit_job(context: Context) -> dict[str, Any]:
    """Run an audit, and return its result."""
    (dataset,) = load_job_datasets(context)
    domain = context.payload["domain"]
    splits = ConcatenatedSplits(dataset, tuple(dataset.splits))
    context.report.progress(0, "sampling rows")
    # The test split is excluded, so that its content cannot influence a model's design.
    usable = splits.concatenate(
        lambda split: split.get_state().labelled & (not split.is_test or len(splits.names) == 1)
    )
    if not usable.any():
        raise UserError(f"{dataset.name} has no labelled rows to audit.")
    rows = _sample_rows(splits, np.flatnonzero(usable))
    # A span task is audited as multi-label classification of entity types, or of having an answer.
    task = Task("classification", dataset.task.labels or ("answered",), True, dataset.task.paired)
    task = task if dataset.task.has_spans else dataset.task
    examples = splits.get_examples(rows, dataset.task)
    if examples.spans is not None:
        row_labels = [
            tuple({span.label or "answered" for span in spans}) for spans in examples.spans
        ]
        examples = Examples(examples.texts, examples.pairs, task.encode_label_sets(row_labels))
    assert examples.targets is not None
    strata = np.unique(examples.targets, axis=0, return_inverse=True)[1].ravel()
    sample = AuditSample(task, examples, examples.targets, splits.group_ids[rows], context)

    # If all rows had the same labels, every score would be trivially perfect.
    has_several_classes = strata.max() > 0
    held_out_folds = (
        make_folds(strata, sample.group_ids, FOLD_COUNT, 0) if has_several_classes else []
    )
    baselines = {
        name: _average_folds(sample.cross_validate(name, held_out_folds))
        for name in ("length", LEXICAL_MODEL)
    }
    by_domain = (
        _compare_domains(sample, domain, splits.encode_column(domain)[1][rows])
        if domain and has_several_classes
        else None
    )
    context.report.progress(FIT_PROGRESS_FRACTION, "finding duplicates")
    return {
        "dataset": dataset.name,
        "rows": int(usable.sum()),
        "sampled": len(rows),
        "labels": _rank_label_words(sample),
        "length_only": baselines["length"],
        "lexical": baselines[LEXICAL_MODEL],
        "duplicates": _count_duplicates(splits),
        "domains": by_domain,
    }


def _sample_rows(splits: ConcatenatedSplits, rows: Positions) -> Positions:
    """Sample whole groups of `rows`, so that a text and its rewrites stay together."""
    probe_texts = splits.get_examples(rows[:: len(rows) // 500 + 1]).texts
    max_rows = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CHARACTERS / (fmean(map(len, probe_texts)) + 1))
    if len(rows) <= max_rows:
        return rows
    rng = np.random.default_rng(0)
    order = np.lexsort((rng.random(len(rows)), rng.random(len(splits))[splits.group_ids[rows]]))
    return np.sort(rows[order[: int(max_rows) + 1]])


def _rank_label_words(sample: AuditSample) -> dict[str, Any]:
    """Return each label's words, ranked by the z-score of their log-odds (Monroe et al. 2008)."""
    from workbench.models.classical.vectorizer import count_terms
    from workbench.models.preprocessing import PreprocessingOptions

    prepare = PreprocessingOptions.model_validate({"lowercase": True}).get_preprocessor()
    texts = join_text_pairs(sample.rows)
    counts, words = count_terms(texts, prepare)
    # Use document frequencies, so that one text that repeats a word cannot dominate.
    present = (counts > 0).astype(float)
    statistics = {}
    total_counts = present.sum(axis=0)
    prior = PRIOR_STRENGTH * total_counts / max(total_counts.sum(), 1)
    lengths = np.array([len(text.split()) for text in texts])
    for label, has_label in zip(sample.task.labels, sample.targets.T, strict=True):
        if has_label.any():
            label_counts = present.T @ has_label.astype(float)
            smoothed = label_counts + prior
            smoothed_rest = total_counts - label_counts + prior
            with np.errstate(divide="ignore", invalid="ignore"):
                log_odds = np.log(smoothed / (smoothed.sum() - smoothed)) - np.log(
                    smoothed_rest / (smoothed_rest.sum() - smoothed_rest)
                )
            z = np.nan_to_num(log_odds, posinf=0, neginf=0) / np.sqrt(
                1 / smoothed + 1 / smoothed_rest
            )
            top_indices = [
                index
                for index in np.argsort(-z, kind="stable")[:WORDS_PER_LABEL]
                if z[index] > 1e-6
            ]
            statistics[label] = {
                "rows": int(has_label.sum()),
                "median_words": float(np.median(lengths[has_label])),
                "words": [
                    {
                        "word": words[index],
                        "log_odds": log_odds[index],
                        "z": z[index],
                        "rows": int(label_counts[index]),
                    }
                    for index in top_indices
                ],
            }
    return statistics


def _count_duplicates(splits: ConcatenatedSplits) -> dict[str, Any]:
    """Count duplicates by current text. "relatives" also counts rows that share a group."""
    kept = ~splits.concatenate(lambda split: split.get_state().excluded)
    text_keys = splits.concatenate(Split.get_keys)
    labelled = splits.get_usable_mask(splits.dataset.task)
    rows = {
        name: splits.get_split_rows(name)[kept[splits.get_split_rows(name)]]
        for name in splits.names
    }
    group_ids = splits.group_ids
    across = [
        {
            "split": later,
            "in": earlier,
            "rows": len(rows[later]),
            "duplicates": int(np.isin(text_keys[rows[later]], text_keys[rows[earlier]]).sum()),
            "relatives": int(np.isin(group_ids[rows[later]], group_ids[rows[earlier]]).sum()),
        }
        for earlier, later in combinations(
            sorted(splits.names, key=lambda name: name != splits.dataset.split().name), 2
        )
    ]
    distinct_indices = _find_first_indices(
        (splits.concatenate(Split.hash_labels) ^ text_keys)[labelled]
    )
    _, label_set_counts = np.unique(text_keys[labelled][distinct_indices], return_counts=True)
    return {
        "across_splits": across,
        "repeated": int(kept.sum() - len(_find_first_indices(text_keys[kept]))),
        "conflicting": int((label_set_counts > 1).sum()),
    }


def _find_first_indices(hashes: NDArray[np.uint64]) -> Positions:
    """Return the index of the first occurrence of each hash."""
    return np.unique(hashes, return_index=True)[1]


def _compare_domains(sample: AuditSample, column: str, domain_ids: Positions) -> dict[str, Any]:
    """Score the same rows with models trained with and without other rows of their domains."""
    _, domain_ids = np.unique(domain_ids, return_inverse=True)
    domain_folds = make_folds(np.zeros(len(domain_ids)), domain_ids, FOLD_COUNT, 0)
    facts = {"column": column, "values": int(domain_ids.max()) + 1, "inside": {}, "across": {}}
    if len(domain_folds) < 2:
        return facts
    is_scored = assign_splits(domain_ids, sample.group_ids, [1, 1], 0) == 1
    in_domain = sample.cross_validate(
        LEXICAL_MODEL, [rows[is_scored[rows]] for rows in domain_folds]
    )
    cross_domain = sample.cross_validate(LEXICAL_MODEL, domain_folds, is_scored)
    return facts | {"inside": _average_folds(in_domain), "across": _average_folds(cross_domain)}


def _average_folds(by_fold: list[dict[str, float]]) -> dict[str, float]:
    by_metric = {name: [fold[name] for fold in by_fold if name in fold] for name in METRICS}
    return {name: fmean(values) for name, values in by_metric.items() if values}


def format_audit(facts: dict[str, Any]) -> Iterator[str]:
    """Format an audit's result as lines of text."""
    sample_note = ""
    if facts["sampled"] < facts["rows"]:
        sample_note = f", of which {facts['sampled']:,} were sampled"
    yield f"{facts['dataset']}: {format_count(facts['rows'], 'labelled row')}{sample_note}"
    yield from ("", "Words that predict a label, with their log-odds")
    for label, statistics in facts["labels"].items():
        words = ", ".join(
            f"{entry['word']} {entry['log_odds']:.1f}" for entry in statistics["words"]
        )
        row_count = format_count(statistics["rows"], "row")
        size = f"{row_count}, median {statistics['median_words']:g} words"
        yield from (f"{label} ({size})", f"  {words or 'none'}")

    domains = facts["domains"] or {}
    scores = {"length only": facts["length_only"], "words (svm)": facts["lexical"]}
    if domains.get("across"):
        scores |= {"  in-domain": domains["inside"], "  cross-domain": domains["across"]}
    rows = [
        [name, *(f"{values[metric]:.3f}" if metric in values else "" for metric in METRICS)]
        for name, values in scores.items()
    ]
    if facts["lexical"]:
        yield from ("", *align_columns([["Cross-validated", *METRICS], *rows]))
        yield from ("An AUROC of 0.5 is chance.", _describe_domain_shift(domains))
    else:
        yield from ("", "No baseline was fitted: that takes unrelated rows with different labels.")

    yield from ("", "Duplicates")
    duplicates = facts["duplicates"]
    for pair in duplicates["across_splits"]:
        yield (
            "{split}: {duplicates:,} of {rows:,} rows are also in {in}, "
            "and {relatives:,} have a duplicate or a row of their group there."
        ).format_map(pair)
    yield (
        f"Rows that repeat an earlier one: {duplicates['repeated']:,}. "
        f"Texts whose copies have different labels: {duplicates['conflicting']:,}."
    )


def _describe_domain_shift(domains: dict[str, Any]) -> str:
    """Describe how the score changes on unseen domains."""
    if not domains:
        return "Name a column of domains to see how far the score falls on unseen ones."
    common_metrics = [
        name for name in METRICS if name in domains["across"].keys() & domains["inside"]
    ]
    if not common_metrics:
        return f"{domains['column']} has too few unrelated values to leave some out."
    change = domains["across"][common_metrics[0]] - domains["inside"][common_metrics[0]]
    return (
        f"On unseen values of {domains['column']} ({domains['values']:,} in all), "
        f"{common_metrics[0]} changes by {change:+.3f}."
    )
