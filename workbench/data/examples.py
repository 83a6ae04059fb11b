"""The task definition, and the rows that models receive."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

TaskKind = Literal["text", "classification", "tagging", "qa"]
SPAN_KINDS: tuple[TaskKind, ...] = ("tagging", "qa")
GRAPHS_DIRECTORY = "graphs"
LabelSet = tuple[str, ...]
Positions = NDArray[np.intp]
Mask = NDArray[np.bool_]


class Span(NamedTuple):
    """The range `text[start:end]`: an entity with its label, or an answer with an empty label."""

    start: int
    end: int
    label: str = ""


# Sorted. Entities do not overlap. Answers are alternatives; an empty tuple means unanswerable.
Spans = tuple[Span, ...]


class Links(NamedTuple):
    """A claim's links to a knowledge graph.

    Attributes:
        entities: The entities that the data gives for the claim.
        relations: The proposed relations, if any.
        complete: Whether `entities` is exhaustive, so that no others are linked.
        left_out: Triples to withhold from the model, to measure their effect on its prediction.
    """

    entities: tuple[str, ...] = ()
    relations: tuple[str, ...] = ()
    complete: bool = False
    left_out: tuple[tuple[int, int, int], ...] = ()


@dataclass(frozen=True)
class Task:
    """What a model predicts.

    Attributes:
        kind: The type of task.
        labels: The label names, in the column order of every target and score matrix.
        multi_label: Whether a row has a set of labels instead of exactly one.
        paired: Whether each row has a second text.
        graph: For claims, the knowledge graph's name; in a model's task, its directory.
        renamed: Pairs of a former and a current label name, for the rows, corrections and
            predictions that were stored under the former name.
    """

    kind: TaskKind
    labels: tuple[str, ...] = ()
    multi_label: bool = False
    paired: bool = False
    graph: str = ""
    renamed: tuple[tuple[str, str], ...] = ()

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Task:
        """Restore a task from the JSON form of `dataclasses.asdict`."""
        renamed = tuple(map(tuple, stored.get("renamed", ())))
        return cls(**{**stored, "labels": tuple(stored["labels"]), "renamed": renamed})

    def resolve_label(self, label: str) -> str:
        """Return the current name of `label`, which may have been renamed."""
        return next((new for old, new in self.renamed if old == label), label)

    def resolve_label_set(self, labels: Sequence[str]) -> LabelSet:
        """Return the sorted set `labels` with current names."""
        return tuple(sorted(set(map(self.resolve_label, labels))) if self.renamed else labels)

    def resolve_span_labels(self, spans: Spans) -> Spans:
        """Return `spans` with current label names."""
        if not self.renamed:
            return spans
        return tuple(span._replace(label=self.resolve_label(span.label)) for span in spans)

    def resolve_label_array(self, labels: NDArray[np.str_]) -> NDArray[np.str_]:
        """Return the array `labels` with current names."""
        if not self.renamed:
            return labels
        distinct, indices = np.unique(labels, return_inverse=True)
        return np.array([*map(self.resolve_label, distinct.tolist())], np.str_)[indices]

    @property
    def has_spans(self) -> bool:
        return self.kind in SPAN_KINDS

    def resolve_graph_path(self, root: Path) -> Task:
        """Return the task for a model, with `graph` as a directory of the workspace at `root`."""
        return replace(self, graph=self.graph and str(root / GRAPHS_DIRECTORY / self.graph))

    def __str__(self) -> str:
        if self.graph:
            return f"claims on {Path(self.graph).name}, {len(self.labels):,} labels"
        if self.kind == "qa":
            return "question answering"
        if self.kind == "tagging":
            noun = "label" if len(self.labels) == 1 else "labels"
            return f"tagging, {len(self.labels):,} {noun}"
        if not self.labels:
            return "unlabelled pairs" if self.paired else "unlabelled text"
        kind = "multi-label" if self.multi_label else "single-label"
        if self.paired:
            kind += " pairs"
        return f"{kind}, {len(self.labels):,} labels"

    def encode_label_sets(self, label_sets: Sequence[LabelSet]) -> Mask:
        """Return a multi-hot matrix of shape (len(label_sets), len(labels))."""
        column_by_label = {label: index for index, label in enumerate(self.labels)}
        matrix = np.zeros((len(label_sets), len(self.labels)), dtype=bool)
        for row, labels in enumerate(label_sets):
            matrix[row, [column_by_label[label] for label in labels]] = True
        return matrix

    def decode_label_set(self, row: Mask) -> LabelSet:
        """Return the labels of one multi-hot `row`."""
        return tuple(self.labels[column] for column in np.flatnonzero(row))


@dataclass(frozen=True)
class Examples:
    """A batch of rows. Each attribute is None or has one item per row.

    Attributes:
        texts: The texts. In question answering, the contexts.
        pairs: The second texts of a paired task. In question answering, the questions.
        targets: The gold labels as a multi-hot matrix, in the order of `Task.labels`.
        spans: The gold entities or answers.
        links: Each claim's links to the knowledge graph.
        decided: True for the rows whose targets an annotator has set.
    """

    texts: Sequence[str]
    pairs: Sequence[str] | None = None
    targets: Mask | None = None
    spans: Sequence[Spans] | None = None
    links: Sequence[Links] | None = None
    decided: Mask | None = None

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, positions: Positions) -> Examples:
        """Return the rows at `positions`."""
        return Examples(
            list(map(self.texts.__getitem__, np.asarray(positions).tolist())),
            None if self.pairs is None else [self.pairs[position] for position in positions],
            None if self.targets is None else self.targets[positions],
            None if self.spans is None else [self.spans[position] for position in positions],
            None if self.links is None else [self.links[position] for position in positions],
            None if self.decided is None else self.decided[positions],
        )

    @classmethod
    def concatenate(cls, batches: Sequence[Examples]) -> Examples:
        """Return the rows of all `batches`, in order."""
        targets = [batch.targets for batch in batches if batch.targets is not None]
        decided = [batch.decided for batch in batches if batch.decided is not None]
        return cls(
            [text for batch in batches for text in batch.texts],
            [pair for batch in batches for pair in batch.pairs or ()] or None,
            np.concatenate(targets) if targets else None,
            [spans for batch in batches for spans in batch.spans or ()] or None,
            [links for batch in batches for links in batch.links or ()] or None,
            np.concatenate(decided) if decided else None,
        )
