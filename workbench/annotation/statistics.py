"""Annotation statistics: progress by split and annotator, and label noise from the blind audit."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from workbench.data.arrays import Hashes, extend_hashes, isin_hashes, iter_chunks
from workbench.data.examples import Positions
from workbench.data.parts import UNLABELLED
from workbench.evaluation.queues import QueueKind
from workbench.workspace.dataset import Dataset
from workbench.workspace.split import Split

# The standard normal quantile of a two-sided 95% interval.
Z_95 = 1.959964
# The row masks that are counted per split. They are also JSON keys.
COUNTED_FIELDS = ("labelled", "decided", "corrected", "excluded", "flagged")


def get_audit_order(split: Split) -> Positions:
    """Return the rows with imported labels, in a pseudo-random order that never varies."""
    rows = np.flatnonzero(split.source_labels[1] != UNLABELLED)
    return rows[np.argsort(_compute_shuffle_keys(split.ids)[rows])]


def _compute_shuffle_keys(ids: Hashes) -> Hashes:
    keys = np.empty_like(ids)
    for chunk in iter_chunks(len(ids)):
        keys[chunk] = extend_hashes(ids[chunk], np.uint64(1))
    return keys


@dataclass(frozen=True)
class NoiseEstimate:
    """The estimated `share` of wrong imported labels, with a 95% Wilson interval."""

    sampled: int
    changed: int
    skipped: int
    share: float
    low: float
    high: float
    imported: int
    corrected: int

    @classmethod
    def from_split(cls, split: Split) -> NoiseEstimate | None:
        """Estimate the label noise of `split`, or return None if no row has been sampled.

        The sample is the audit order up to where the audit has reached, whichever queue each row
        was decided in. Leaving out rows that another queue showed would drop the likeliest errors.
        """
        state = split.get_state()
        log_index = split.log.index
        seen_ids = log_index["row"][log_index.find_active(lambda summary: summary.was_seen)]
        audit_entries = log_index.find_active(
            lambda summary: summary.was_seen and summary.queue == QueueKind.AUDIT
        )
        if not state.decided.any():
            return None
        eligible = (split.source_labels[1] != UNLABELLED) & ~state.excluded
        # Only the start of the order matters: to the last audited row, or the first undecided one.
        keys = _compute_shuffle_keys(split.ids)
        decided_rows = np.flatnonzero(eligible & state.decided)
        audited = decided_rows[
            isin_hashes(split.ids[decided_rows], log_index["row"][audit_entries])
        ]
        first_undecided_key = keys.min(
            where=eligible & ~state.decided, initial=np.iinfo(np.uint64).max
        )
        order = np.flatnonzero(eligible & (keys <= keys[audited].max(initial=first_undecided_key)))
        order = order[np.argsort(keys[order])]
        decided = state.decided[order]
        audited_indices = np.flatnonzero(np.isin(order, audited))
        was_reviewed = decided & isin_hashes(split.ids[order], seen_ids)
        reviewed_prefix_length = len(order) if was_reviewed.all() else int(np.argmin(was_reviewed))
        imported = int(np.count_nonzero(eligible))
        # A few rows that happen to lead the order may have been decided for being suspect.
        if reviewed_prefix_length < min(imported, 10):
            reviewed_prefix_length = 0
        end = max(int(audited_indices.max(initial=-1)) + 1, reviewed_prefix_length)
        sample = order[:end][decided[:end]]
        if not len(sample):
            return None
        changed = int(state.relabelled[sample].sum())
        low, high = compute_wilson_interval(changed, len(sample))
        return cls(
            sampled=len(sample),
            changed=changed,
            skipped=end - len(sample),
            share=changed / len(sample),
            low=low,
            high=high,
            imported=imported,
            corrected=int(np.count_nonzero(state.relabelled & eligible)),
        )

    @property
    def short_summary(self) -> str:
        return f"{self.share:.1%} wrong (95%: {self.low:.1%} to {self.high:.1%})"

    def __str__(self) -> str:
        bias = f" {self.skipped:,} were skipped, which may bias it." if self.skipped else ""
        return (
            f"{self.changed:,} of {self.sampled:,} random rows needed a change: "
            f"{self.short_summary}. "
            f"That is about {self.share * self.imported:,.0f} of the {self.imported:,} imported "
            f"labels, and {self.corrected:,} have been corrected.{bias}"
        )


def compute_wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of a binomial proportion."""
    margin = Z_95 * sqrt(successes * (trials - successes) / trials + Z_95**2 / 4)
    low, high = ((successes + Z_95**2 / 2 + sign * margin) / (trials + Z_95**2) for sign in (-1, 1))
    return max(low, 0), min(high, 1)


@dataclass(frozen=True)
class AnnotationStats:
    """A dataset's annotation progress. `corrections` and `people` count active log entries."""

    version: int
    corrections: int
    splits: dict[str, dict[str, int]]
    people: dict[str, int]
    audit: dict[str, NoiseEstimate]

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> AnnotationStats:
        version = dataset.version
        people = dataset.log.count_by_annotator()
        splits = {
            name: {"rows": len(split)}
            | {
                key: int(np.count_nonzero(getattr(split.get_state(), key)))
                for key in COUNTED_FIELDS
            }
            for name, split in dataset.splits.items()
        }
        audit = {
            name: noise
            for name, split in dataset.splits.items()
            if (noise := NoiseEstimate.from_split(split))
        }
        return cls(version, people.total(), splits, dict(people.most_common()), audit)

    def format_lines(self) -> list[str]:
        from workbench.display import align_columns

        counts = [(name, *split_counts.values()) for name, split_counts in self.splits.items()]
        people = ", ".join(f"{annotator} {count:,}" for annotator, count in self.people.items())
        return [
            *align_columns([("split", "rows", *COUNTED_FIELDS), *counts]),
            "",
            f"Version {self.version}. Corrections that stand: {people or 'none'}.",
            *(f"Audit of {name}: {noise}" for name, noise in self.audit.items()),
        ]
