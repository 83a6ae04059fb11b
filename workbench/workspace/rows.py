"""The corrected state of a split's rows: `Row` for one, and `SplitState` for all as arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.data.arrays import iter_chunks
from workbench.data.examples import LabelSet, Mask, Positions, Spans, Task
from workbench.data.parts import UNLABELLED
from workbench.data.spans import span_to_json


@dataclass(frozen=True)
class Row:
    """One row, with its corrections applied.

    Attributes:
        position: The index in its split, in import order.
        id: The id by which corrections refer to it.
        labels: The current labels, or None if unlabelled. In a span task, those of `spans`.
        source_text: The imported text. `source_labels` and `source_spans` are analogous.
        decided: Whether a person has set or confirmed the labels.
        spans: The current spans, or None if the row is unlabelled or the task has no spans.
        has_corrected_entities: Whether a claim's entities were corrected.
    """

    position: int
    id: int
    text: str
    pair: str | None
    labels: LabelSet | None
    source_text: str
    source_labels: LabelSet | None
    decided: bool
    excluded: bool
    flagged: bool
    note: str
    spans: Spans | None = None
    source_spans: Spans | None = None
    has_corrected_entities: bool = False

    @property
    def corrected(self) -> bool:
        """Whether the row is excluded or differs from its imported state."""
        imported = self.source_text, self.source_labels, self.source_spans
        return (
            self.excluded
            or self.has_corrected_entities
            or (self.text, self.labels, self.spans) != imported
        )

    def to_json(self) -> dict[str, Any]:
        """Return the row as the CLI prints it, omitting empty optional fields."""
        optional_fields = {
            key: getattr(self, key) for key in ("pair", "excluded", "flagged", "note")
        }
        if self.spans is not None:
            optional_fields["spans"] = [span_to_json(self.text, span) for span in self.spans]
        return {
            "row": self.position,
            "text": self.text,
            "labels": self.labels,
            **{key: value for key, value in optional_fields.items() if value or key == "spans"},
        }


@dataclass(frozen=True)
class SplitState:
    """All rows of a split at one version of the correction log.

    Attributes:
        version: The number of log entries applied.
        label_sets: The distinct label sets.
        codes: Each row's index into `label_sets`, or `UNLABELLED`.
        texts: The edited texts, by position.
        spans: The spans that were set or remapped, by position.
        decided: The rows whose labels a person has set or confirmed.
        relabelled: The rows whose labels or spans differ from the imported ones.
        entities: The corrected entities of claims, by position.
    """

    version: int
    label_sets: list[LabelSet]
    codes: NDArray[np.int32]
    texts: dict[int, str]
    spans: dict[int, Spans | None]
    decided: Mask
    relabelled: Mask
    excluded: Mask
    flagged: Mask
    entities: dict[int, list[str]]

    @property
    def corrected(self) -> Mask:
        """The rows that are excluded or differ from their imported state."""
        corrected = self.relabelled | self.excluded
        corrected[[*self.texts, *self.entities]] = True
        return corrected

    @property
    def changes_gold(self) -> Mask:
        """The rows whose corrections make a score differ from that on the imported labels."""
        return self.relabelled | self.excluded

    @cached_property
    def labelled(self) -> Mask:
        """The rows that can be trained on and scored."""
        return np.not_equal(self.codes, UNLABELLED) & ~self.excluded

    def get_targets(self, task: Task, rows: Positions | slice = slice(None)) -> Mask:
        """Return the multi-hot label matrix of `rows`, in the label order of `task`."""
        # `UNLABELLED` is -1, and so selects the empty set at the end.
        return task.encode_label_sets([*self.label_sets, ()]).take(self.codes[rows], axis=0)

    def count_labels(self) -> dict[str, int]:
        """Return the number of rows with each label, not counting excluded rows."""
        # Adding 1 to the codes maps `UNLABELLED` to bin 0.
        bin_count = len(self.label_sets) + 1
        code_counts = -np.bincount(self.codes[self.excluded] + 1, minlength=bin_count)
        for chunk in iter_chunks(len(self.codes)):
            code_counts += np.bincount(self.codes[chunk] + 1, minlength=bin_count)
        counts: dict[str, int] = {}
        for labels, row_count in zip(self.label_sets, code_counts[1:].tolist(), strict=True):
            for label in labels if row_count else ():
                counts[label] = counts.get(label, 0) + row_count
        return counts
