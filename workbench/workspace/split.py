"""`Split`: the rows of one split, with corrections applied on top of the imported parts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from jobs.errors import UserError, make_choice_error
from workbench.data.arrays import Hashes, find_indices, hash_values, take_cells, to_arrow
from workbench.data.duplicates import combine_text_keys, compute_text_keys, normalize_text
from workbench.data.examples import Examples, LabelSet, Links, Mask, Positions, Spans, Task
from workbench.data.parts import UNLABELLED, Part
from workbench.data.spans import SpanColumn, get_span_labels
from workbench.data.split_names import get_split_role, is_evaluation_name
from workbench.data.tables import combine_parts
from workbench.graph.store import Graph, open_graph
from workbench.workspace.catalog import CACHE_DIRECTORY
from workbench.workspace.corrections.entries import Change, Correction
from workbench.workspace.corrections.log import CorrectionLog
from workbench.workspace.corrections.overlay import compute_split_state, prepare_entries
from workbench.workspace.corrections.spans import get_latest_spans, remap_all_spans
from workbench.workspace.manifest import DatasetManifest
from workbench.workspace.rows import Row, SplitState

if TYPE_CHECKING:
    from workbench.graph.evidence import Evidence
    from workbench.graph.retrieval import RetrievalMethod

IDS_FILE = "ids.npy"
MAX_STEP_ROW_COUNT = 100_000


class Split:
    """The rows of one split. A row's position counts from 0 in import order.

    The `source_*` attributes hold the imported data; the methods apply the corrections.
    """

    def __init__(
        self, root: Path, manifest: DatasetManifest, name: str, log: CorrectionLog
    ) -> None:
        self.root = root
        self.manifest = manifest
        self.name = name
        self.log = log
        self.parts = [Part(root / "datasets" / part) for part in manifest.splits[name]]
        self._state: SplitState | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __str__(self) -> str:
        return f"{self.manifest.name}/{self.name}"

    @property
    def key(self) -> str:
        """A hash that is equal for two splits only if they have the same rows in the same order."""
        return xxhash.xxh3_64_hexdigest(" ".join(self.manifest.splits[self.name]).encode())

    @cached_property
    def table(self) -> pa.Table:
        """The source columns, as imported."""
        return combine_parts(self.parts, self.manifest.columns)

    @cached_property
    def ids(self) -> NDArray[np.uint64]:
        """Each row's id, by which corrections refer to it."""
        return _concatenate(
            [np.load(part.directory / IDS_FILE, mmap_mode="r") for part in self.parts]
        )

    @cached_property
    def content_hashes(self) -> NDArray[np.uint64]:
        """The hash of each row's imported text and pair."""
        return _concatenate([part.content_hashes for part in self.parts])

    @cached_property
    def source_text_keys(self) -> Hashes:
        """The duplicate key of each imported text, with a second column in a paired task."""
        cache_directory = self.root / CACHE_DIRECTORY / "duplicate-keys"
        return _concatenate([part.load_text_keys(cache_directory) for part in self.parts])

    @cached_property
    def source_keys(self) -> Hashes:
        """The duplicate key of each imported row."""
        return combine_text_keys(self.source_text_keys)

    def get_keys(self) -> Hashes:
        """Return the duplicate key of each row with its current text."""
        edited_texts = self.get_state().texts
        if not edited_texts:
            return self.source_keys
        text_keys = self.source_text_keys.copy()
        text_keys[list(edited_texts), :1] = compute_text_keys([list(edited_texts.values())])
        return combine_text_keys(text_keys)

    def get_key_versions(self) -> Hashes:
        """Return a column of current keys and, if any text was edited, one of imported keys.

        A row whose text was fixed is still related to the duplicates of its imported text.
        """
        if not self.get_state().texts:
            return self.source_keys[:, None]
        return np.column_stack([self.get_keys(), self.source_keys])

    def hash_labels(self) -> Hashes:
        """Return a hash of each row's labels, which is equal for duplicates that agree.

        A span counts by its label and its normalized text, since duplicates' offsets can differ.
        """
        state = self.get_state()
        if not self.manifest.task.has_spans:
            return hash_values([*state.label_sets, None]).take(state.codes)
        rows = np.arange(len(self))
        labelled_texts = zip(self.get_examples(rows).texts, self.get_spans(rows), strict=True)
        return hash_values(
            [
                [(span.label, normalize_text(text[span.start : span.end])) for span in spans]
                for text, spans in labelled_texts
            ]
        )

    @property
    def is_evaluation(self) -> bool:
        """Whether the split's name marks it as held out, as `dev` and `test-2` do."""
        return is_evaluation_name(self.name)

    @property
    def is_test(self) -> bool:
        return get_split_role(self.name) == "test"

    @cached_property
    def source_labels(self) -> tuple[list[LabelSet], NDArray[np.int32]]:
        """The distinct imported label sets, and each row's index into them or `UNLABELLED`."""
        label_set_codes: dict[LabelSet, int] = {}
        codes = []
        for part in self.parts:
            label_sets = map(self.manifest.task.resolve_label_set, part.label_sets)
            renumbered = [
                label_set_codes.setdefault(labels, len(label_set_codes)) for labels in label_sets
            ]
            is_identity = renumbered == list(range(len(renumbered)))
            code_map = np.array([*renumbered, UNLABELLED], np.int32)
            codes.append(part.codes if is_identity else code_map.take(part.codes))
        return list(label_set_codes), _concatenate(codes)

    @cached_property
    def source_spans(self) -> SpanColumn:
        """The imported spans, with the labels' current names."""
        spans = SpanColumn.concatenate([part.spans for part in self.parts])
        return replace(spans, labels=self.manifest.task.resolve_label_array(spans.labels))

    def with_stored_label_names(self) -> Split:
        """Return a view of the split in which labels are neither renamed nor merged."""
        manifest = replace(self.manifest, task=replace(self.manifest.task, renamed=()))
        return Split(self.root, manifest, self.name, self.log)

    def get_used_labels(self) -> set[str]:
        """Return the labels of the imported rows and of all active corrections."""
        used = {label for labels in self.source_labels[0] for label in labels}
        for change in self.log.index.get_active_changes():
            used.update(change.get("labels", ()))
            used.update(label for _, _, label in change.get("spans", ()))
        return set(map(self.manifest.task.resolve_label, used))

    def row(self, position: int) -> Row:
        """Return one row, with its corrections applied.

        Args:
            position: The row's position.

        Returns:
            The row, with its `text`, `labels`, `spans`, `flagged` and `note`.

        Raises:
            UserError: `position` is out of range.
        """
        return self.get_rows([position])[0]

    def get_rows(self, positions: Sequence[int]) -> list[Row]:
        """Return the rows at `positions`. Raise `UserError` if one is out of range."""
        for position in (min(positions), max(positions)) if positions else ():
            if not 0 <= position < len(self):
                raise UserError(f"{self} has no row {position}. Its rows are 0 to {len(self) - 1}.")
        indices = np.array(positions, np.intp)
        columns = self.manifest.columns
        label_sets, codes = self.source_labels
        missing_values = [None] * len(indices)
        source_columns = (
            indices.tolist(),
            self.ids[indices].tolist(),
            take_cells(self.table[columns.text], indices),
            take_cells(self.table[columns.pair], indices) if columns.pair else missing_values,
            [None if code == UNLABELLED else label_sets[code] for code in codes[indices].tolist()],
            self.source_spans.take(indices) if self.manifest.task.has_spans else missing_values,
        )
        return list(map(self._apply_corrections, *source_columns, strict=True))

    def _apply_corrections(
        self,
        position: int,
        row_id: int,
        text: str,
        pair: str | None,
        labels: LabelSet | None,
        source_spans: Spans | None,
    ) -> Row:
        task = self.manifest.task
        change = self.log.get_row_change(row_id)
        current_labels = task.resolve_label_set(change["labels"]) if "labels" in change else labels
        spans = None
        if labels is None:
            source_spans = None
        if task.has_spans:
            annotated_text, spans = get_latest_spans(self.log, row_id, text, source_spans)
            spans = remap_all_spans(change.get("text", text), annotated_text, spans)
            spans = spans and task.resolve_span_labels(spans)
            current_labels = None if spans is None else get_span_labels(spans)
        return Row(
            position=position,
            id=row_id,
            text=change.get("text", text),
            pair=pair,
            labels=current_labels,
            source_text=text,
            source_labels=labels,
            decided=self.label_change_key in change and current_labels is not None,
            excluded=change.get("excluded", False),
            flagged=change.get("flagged", False),
            note=change.get("note", ""),
            spans=spans,
            source_spans=source_spans,
            has_corrected_entities="entities" in change,
        )

    @property
    def label_change_key(self) -> str:
        """The `Change` key that labels a row. The other key may remain from an earlier task."""
        return "spans" if self.manifest.task.has_spans else "labels"

    def find_positions(self, row_ids: Sequence[int] | Hashes) -> Positions:
        """Return the positions of the rows with `row_ids`, skipping ids that the split lacks."""
        return find_indices(self.ids, np.asarray(row_ids, np.uint64))

    def get_state(self) -> SplitState:
        """Return the corrected state of all rows. It is cached until the log changes."""
        # Read each attribute once, since another thread may replace it.
        log_index = self.log.index
        state = self._state
        if state is None or state.version != len(log_index):
            state = self._state = compute_split_state(self, log_index)
        return state

    def get_spans(self, rows: Positions) -> list[Spans]:
        """Return the current spans of `rows`. An unlabelled row has none."""
        spans = self.source_spans.take(rows)
        corrected_spans = self.get_state().spans
        for index in np.flatnonzero(np.isin(rows, list(corrected_spans))):
            spans[index] = corrected_spans[rows[index]] or ()
        return spans

    def get_usable_mask(self, task: Task) -> Mask:
        """Return the rows that can be trained on and scored. A language model needs no labels."""
        return ~self.get_state().excluded if task.kind == "text" else self.get_state().labelled

    def get_examples(self, rows: Positions, task: Task | None = None) -> Examples:
        """Return the model inputs of `rows`, with the targets of `task` if it is given."""
        columns = self.manifest.columns
        state = self.get_state()
        texts = take_cells(self.table[columns.text], rows)
        for index in np.flatnonzero(np.isin(rows, list(state.texts))):
            texts[index] = state.texts[rows[index]]
        return Examples(
            texts,
            take_cells(self.table[columns.pair], rows) if columns.pair else None,
            state.get_targets(task, rows) if task and task.kind == "classification" else None,
            self.get_spans(rows) if task and task.has_spans else None,
            self.get_links(rows) if self.manifest.task.graph else None,
            state.decided[rows],
        )

    def get_links(self, rows: Positions) -> list[Links]:
        """Return the graph links of the claims in `rows`, with corrected entities."""
        from workbench.data import claims

        names = claims.find_link_columns(self.table.column_names)
        corrected_entities = self.get_state().entities
        table = self.table.select(names).take(to_arrow(rows)) if names else None
        source_links = claims.read_links(table) if names else [Links()] * len(rows)
        return [
            row_links._replace(entities=tuple(corrected_entities[row]), complete=True)
            if row in corrected_entities
            else row_links
            for row, row_links in zip(rows.tolist(), source_links, strict=True)
        ]

    def get_claim(self, position: int) -> tuple[str, Links]:
        """Return a claim's current text and graph links."""
        return self.row(position).text, self.get_links(np.array([position]))[0]

    def evidence(self, position: int, method: "RetrievalMethod" = "paths") -> "Evidence":
        """Retrieve a claim's subgraph from the dataset's knowledge graph.

        Args:
            position: The claim's position.
            method: The retrieval method.

        Returns:
            The evidence. `to_networkx()` converts it, and `text` is an encoder's input.

        Raises:
            UserError: The dataset has no graph, `method` is unknown, or `position` is out of range.
        """
        from workbench.graph.retrieval import RETRIEVAL_METHODS, Retriever

        if method not in RETRIEVAL_METHODS:
            raise make_choice_error("retrieval method", method, RETRIEVAL_METHODS)
        return Retriever(self.graph, method).retrieve_claim(*self.get_claim(position))

    def get_gold(self, rows: Positions, task: Task) -> Examples:
        """Return the targets of `rows` for scoring. Only QA gets texts, which load slowly."""
        if task.kind == "qa":
            return self.get_examples(rows, task)
        targets = (
            self.get_state().get_targets(task, rows) if task.kind == "classification" else None
        )
        return Examples(
            [""] * len(rows), None, targets, self.get_spans(rows) if task.has_spans else None
        )

    def get_original_gold(self, rows: Positions, task: Task) -> tuple[Positions, Examples]:
        """Return those of `rows` that were imported with labels, and those labels as gold.

        Spans are moved to the current text. A row whose spans do not fit it is left out.
        """
        label_sets, codes = self.source_labels
        rows = rows[codes[rows] != UNLABELLED]
        if not task.has_spans:
            return rows, Examples(
                [""] * len(rows), None, task.encode_label_sets(label_sets)[codes[rows]]
            )
        spans: list[Spans | None] = list(self.source_spans.take(rows))
        for index in np.flatnonzero(np.isin(rows, list(self.get_state().texts))):
            row = self.row(int(rows[index]))
            spans[index] = remap_all_spans(row.text, row.source_text, row.source_spans)
        rows = rows[np.array([row_spans is not None for row_spans in spans], bool)]
        kept_spans = [row_spans for row_spans in spans if row_spans is not None]
        return rows, replace(self.get_gold(rows, task), spans=kept_spans)

    def get_column(self, name: str) -> pa.ChunkedArray:
        """Return the source column `name`, or raise `UserError` if there is none."""
        if name not in self.table.column_names:
            raise make_choice_error("column", name, self.table.column_names)
        return self.table[name]

    def correct(
        self, position: int, change: Change, shown: dict[str, Any] | None = None
    ) -> Correction:
        """Record a change to one row. It is on disk when this returns.

        Args:
            position: The row's position.
            change: Any of `labels` or `spans`, `entities`, `text`, `excluded`, `flagged`, `note`.
            shown: What the annotator saw, to be stored with the correction.

        Returns:
            The log entry.

        Raises:
            UserError: `position` is out of range, `change` is invalid, or the write fails.
        """
        return self.correct_all(np.array([position]), change, shown)[0]

    def correct_all(
        self, positions: Positions, change: Change, shown: dict[str, Any] | None = None
    ) -> list[Correction]:
        """Record the same change to many rows, as one step that one `undo` reverts.

        Args:
            positions: The rows' positions; at most `MAX_STEP_ROW_COUNT`.
            change: As for `correct`.
            shown: As for `correct`.

        Returns:
            One log entry per row.

        Raises:
            UserError: `positions` is empty or too long, or as for `correct`.
        """
        positions = np.asarray(positions)
        if not 0 < len(positions) <= MAX_STEP_ROW_COUNT:
            raise UserError(
                f"A step changes 1 to {MAX_STEP_ROW_COUNT:,} rows, "
                f"and these are {len(positions):,}."
            )
        return self.log.record(
            prepare_entries(self, self.get_rows(positions.tolist()), change, shown or {})
        )

    def find_duplicates(self, position: int) -> Positions:
        """Return `position`, followed by the rows with the same imported and current text."""
        duplicates = np.flatnonzero(self.content_hashes == self.content_hashes[position])[
            :MAX_STEP_ROW_COUNT
        ].tolist()
        edited_texts = {
            row: self.log.get_row_change(int(self.ids[row])).get("text")
            for row in {position, *duplicates}
        }
        others = (
            row
            for row in duplicates
            if row != position and edited_texts[row] == edited_texts[position]
        )
        return np.array([position, *others])

    @property
    def graph(self) -> Graph:
        """The claims' knowledge graph. Raises `UserError` if the dataset has none."""
        if not self.manifest.task.graph:
            raise UserError(f"{self.manifest.name} has no graph. Import claims with --graph.")
        return open_graph(self.manifest.task.resolve_graph_path(self.root).graph)


def _concatenate(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return np.asarray(arrays[0]) if len(arrays) == 1 else np.concatenate(arrays)
