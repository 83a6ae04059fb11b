"""Inter-annotator agreement and conflicts, computed from the correction log."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from workbench.data.arrays import Hashes, isin_hashes
from workbench.data.examples import Task
from workbench.evaluation import agreement
from workbench.evaluation.agreement import AnnotationSet
from workbench.workspace.corrections.entries import RESOLVES_KEY, Change, Correction
from workbench.workspace.corrections.log import CorrectionLog
from workbench.workspace.corrections.log_index import EntrySummary
from workbench.workspace.corrections.spans import deserialize_spans
from workbench.workspace.dataset import Dataset


def _is_decision(task: Task, change: Change) -> bool:
    return ("spans" if task.has_spans else "labels") in change


def get_judgement(task: Task, change: Change) -> AnnotationSet:
    """Return the labels or spans that `change` assigns, under their current names."""
    if task.has_spans:
        return frozenset(task.resolve_span_labels(deserialize_spans(change["spans"])))
    return frozenset(task.resolve_label_set(change["labels"]))


def find_repeated_decisions(log: CorrectionLog, task: Task) -> dict[int, list[EntrySummary]]:
    """Return the active decisions, oldest first, of each row that has more than one."""
    log_index = log.index
    indices = log_index.find_active(lambda summary: _is_decision(task, summary.change))
    sorted_ids = np.sort(log_index["row"][indices])
    indices = indices[
        isin_hashes(log_index["row"][indices], sorted_ids[1:][sorted_ids[1:] == sorted_ids[:-1]])
    ]
    by_row = defaultdict(list)
    for row, summary in zip(
        log_index["row"][indices].tolist(), log_index.get_summaries(indices), strict=True
    ):
        by_row[row].append(summary)
    return by_row


def _slice_from_last_resolution(resolves: Sequence[object]) -> slice:
    return slice(max((index for index, flag in enumerate(resolves) if flag), default=0), None)


def get_unresolved_decisions(log: CorrectionLog, task: Task, row_id: int) -> dict[str, Correction]:
    """Return each annotator's latest decision on a row, starting at its latest resolution."""
    entries = [
        entry
        for entry in log.get_row_history(row_id)
        if log.is_active(entry) and _is_decision(task, entry.change)
    ]
    recent = _slice_from_last_resolution([entry.shown.get(RESOLVES_KEY) for entry in entries])
    return {entry.who: entry for entry in entries[recent]}


def find_conflicts(log: CorrectionLog, task: Task) -> list[int]:
    """Return the ids of the rows on which annotators disagree, except excluded rows."""

    def has_conflict(summaries: list[EntrySummary]) -> bool:
        latest_changes = {
            summary.who: summary.change
            for summary in summaries[
                _slice_from_last_resolution([summary.resolves for summary in summaries])
            ]
        }
        return len({get_judgement(task, change) for change in latest_changes.values()}) > 1

    log_index = log.index
    ids, summary_ids = log_index.get_latest_changes("excluded")
    pairs = zip(ids.tolist(), summary_ids.tolist(), strict=True)
    excluded = {
        row for row, summary_id in pairs if log_index.summaries[summary_id].change["excluded"]
    }
    return [
        row
        for row, decisions in find_repeated_decisions(log, task).items()
        if row not in excluded and has_conflict(decisions)
    ]


def find_overlap_candidates(log: CorrectionLog, task: Task) -> Hashes:
    """Return the ids of the rows that others have decided and the current annotator has not."""
    log_index = log.index
    independent = log_index.find_active(
        lambda summary: _is_decision(task, summary.change) and _is_independent(summary)
    )
    completed = log_index.find_active(
        lambda summary: (
            _is_decision(task, summary.change) and (summary.who == log.who or summary.resolves)
        )
    )
    rows: Hashes = log_index["row"][independent]
    return rows[~isin_hashes(rows, log_index["row"][completed])]


@dataclass(frozen=True)
class PairAgreement:
    """The raw agreement and Cohen's kappa of annotators `a` and `b` on their shared rows."""

    a: str
    b: str
    rows: int
    agreement: float
    kappa: float | None


@dataclass(frozen=True)
class Agreement:
    """Agreement on the rows that several annotators decided. `kappa` is the mean over `pairs`."""

    rows: int
    people: list[str]
    pairs: list[PairAgreement]
    kappa: float | None
    alpha: float | None
    alpha_exact: float | None
    per_label: dict[str, float | None]
    conflicts: int

    @classmethod
    def from_dataset(cls, dataset: Dataset, split: str | None = None) -> Agreement:
        """Measure agreement, ignoring resolutions and bulk edits, which are not independent."""
        task = dataset.task
        splits = [dataset.split(split)] if split else dataset.splits.values()
        dataset.log.refresh()
        by_row = find_repeated_decisions(dataset.log, task)
        row_ids = {
            row
            for member in splits
            for row in member.ids[member.find_positions(list(by_row))].tolist()
        }
        judgements = [
            {
                summary.who: get_judgement(task, summary.change)
                for summary in by_row[row]
                if _is_independent(summary)
            }
            for row in sorted(row_ids)
        ]
        shared = [row for row in judgements if len(row) > 1]
        people = sorted({annotator for row in shared for annotator in row})
        pairs = [pair for a, b in combinations(people, 2) if (pair := _measure_pair(a, b, shared))]
        kappas = [pair.kappa for pair in pairs if pair.kappa is not None]
        rows = [list(row.values()) for row in shared]
        per_label = {
            label: agreement.compute_krippendorff_alpha(
                [[label_set & {label} for label_set in row] for row in rows]
            )
            for label in (task.labels if rows and not task.has_spans else ())
        }
        return cls(
            len(rows),
            people,
            pairs,
            sum(kappas) / len(kappas) if kappas else None,
            agreement.compute_krippendorff_alpha(rows, agreement.compute_masi_similarity),
            agreement.compute_krippendorff_alpha(rows),
            per_label,
            len(row_ids.intersection(find_conflicts(dataset.log, task))),
        )

    def format_lines(self) -> list[str]:
        from workbench.display import align_columns, format_count

        if not self.rows:
            return ["No row has been decided by two people. The overlap queue lists rows to share."]
        exact_note = ""
        if self.alpha != self.alpha_exact:
            exact_note = f" by MASI, and {_format_coefficient(self.alpha_exact)} on whole sets"
        pairs = [
            (pair.a, pair.b, pair.rows, f"{pair.agreement:.1%}", _format_coefficient(pair.kappa))
            for pair in self.pairs
        ]
        labels = [(name, _format_coefficient(value)) for name, value in self.per_label.items()]
        return [
            f"{format_count(self.rows, 'row')} decided by several people; "
            f"{format_count(self.conflicts, 'conflict')} to resolve.",
            f"Krippendorff's alpha: {_format_coefficient(self.alpha)}{exact_note}",
            "",
            *align_columns([("", "", "rows", "same", "Cohen's kappa"), *pairs]),
            *(["", *align_columns([("label", "alpha"), *labels])] if labels else []),
        ]


def _is_independent(summary: EntrySummary) -> bool:
    return summary.was_seen and not summary.resolves


def _measure_pair(a: str, b: str, shared: list[dict[str, Any]]) -> PairAgreement | None:
    judgement_pairs = [(row[a], row[b]) for row in shared if a in row and b in row]
    if not judgement_pairs:
        return None
    raw_agreement = sum(first == second for first, second in judgement_pairs) / len(judgement_pairs)
    return PairAgreement(
        a,
        b,
        len(judgement_pairs),
        raw_agreement,
        agreement.compute_cohen_kappa(*zip(*judgement_pairs, strict=True)),
    )


def _format_coefficient(value: float | None) -> str:
    return "undefined" if value is None else f"{value:z.3f}"
