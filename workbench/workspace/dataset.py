"""`Dataset`: named splits that share a task and a correction log, and their export."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from warnings import warn

import numpy as np
import pyarrow as pa

from jobs.errors import UserError, make_choice_error
from workbench.data.examples import Task
from workbench.data.parts import UNLABELLED
from workbench.data.split_names import find_split_by_role
from workbench.workspace import label_names
from workbench.workspace.catalog import CACHE_DIRECTORY, open_catalog
from workbench.workspace.corrections.entries import Change, Correction
from workbench.workspace.corrections.log import CorrectionLog
from workbench.workspace.manifest import DatasetManifest, Snapshot
from workbench.workspace.split import Split

if TYPE_CHECKING:
    import datasets
    import pandas

    from workbench.data.corrected_split import CorrectedSplit


def open_log(root: Path, name: str, entry_counts: dict[str, int] | None = None) -> CorrectionLog:
    """Open a dataset's correction log, optionally limited to `entry_counts` entries per file."""
    name = name.casefold()
    return CorrectionLog(
        root / "corrections" / name, entry_counts, root / CACHE_DIRECTORY / "digests" / name
    )


class Dataset:
    """Splits with a common task, and the log of corrections to their rows.

    Attributes:
        root: The workspace's directory.
        manifest: The task, the column roles and the parts of each split.
        splits: The splits by name, as they were when the dataset was fetched.
        log: The correction log.
    """

    def __init__(
        self, root: Path, manifest: DatasetManifest, log: CorrectionLog | None = None
    ) -> None:
        self.root = root
        self.log = log or open_log(root, manifest.name)
        self._set_manifest(manifest)

    def _set_manifest(self, manifest: DatasetManifest) -> None:
        self.manifest = manifest
        self.splits = {name: Split(self.root, manifest, name, self.log) for name in manifest.splits}

    @classmethod
    def from_snapshot(cls, root: Path, snapshot: Snapshot) -> Dataset:
        """Open the dataset as it was when `snapshot` was taken, without reading the catalog."""
        return cls(root, snapshot.layout, open_log(root, snapshot.layout.name, snapshot.entries))

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}: {len(split):,}" for name, split in self.splits.items())
        return f"<Dataset {self.name} ({sizes})>"

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def task(self) -> Task:
        """The kind of task and its labels."""
        return self.manifest.task

    @property
    def version(self) -> int:
        """The number of entries in the correction log. Version 0 is the data as imported."""
        self.log.refresh()
        return self.log.version

    @property
    def dev_split_name(self) -> str | None:
        """The name of the split that is evaluated during training, or None."""
        return find_split_by_role(self.splits, "dev")

    @property
    def scoring_split_name(self) -> str:
        """The name of the split that is scored by default."""
        return find_split_by_role(self.splits, "dev", "eval", "test") or self.split().name

    def split(self, name: str | None = None) -> Split:
        """Return a split, with the latest corrections.

        Args:
            name: The split's name; by default the training split.

        Raises:
            UserError: There is no such split.
        """
        if name is None:
            name = find_split_by_role(self.splits, "train", None, "dev") or next(iter(self.splits))
        if name not in self.splits:
            raise make_choice_error(f"split of {self.name} named", name, self.splits)
        self.log.refresh()
        return self.splits[name]

    def take_snapshot(self, version: int | None = None) -> Snapshot:
        """Return a snapshot at `version`, by default the latest. Raise `UserError` if unknown."""
        latest = self.version
        if version is not None and not 0 <= version <= latest:
            raise UserError(f"{self.name} has no version {version}. It has 0 to {latest}.")
        return Snapshot(self.manifest, self.log.count_entries_per_file(version))

    def correct(self, row: int, labels: str | Iterable[Any], split: str | None = None) -> None:
        """Set a row's labels, entities or answers, and record the correction.

        Args:
            row: The row's position in its split, from 0 in import order.
            labels: One label or several. In a span task, `(start, end, label)` or `(start, end)`
                tuples, or strings as for `workbench label set`.
            split: The split's name; by default the training split.

        Raises:
            UserError: The split or row does not exist, or a label or span is invalid.
        """
        labels = [labels] if isinstance(labels, str) else list(labels)
        self.split(split).correct(row, self.build_label_change(labels))

    def build_label_change(self, annotations: list[Any]) -> Change:
        """Return the change that sets a row's labels, or in a span task its spans."""
        return {"spans": annotations} if self.task.has_spans else {"labels": annotations}

    def undo(self) -> Correction:
        """Undo this user's latest step.

        Returns:
            The step's first correction.

        Raises:
            UserError: The user has no active correction.
        """
        return self.log.undo()[0]

    def add_labels(self, *labels: str) -> None:
        """Add labels to the task.

        Args:
            *labels: The new labels. One that exists, ignoring case, is skipped.

        Raises:
            UserError: A label is empty or a former name, or the task is question answering.
        """
        self._update_task(lambda task: label_names.add_labels(task, labels))

    def rename_label(self, old: str, new: str) -> None:
        """Rename a label in all rows and corrections.

        Args:
            old: The label's current name.
            new: Its new name.

        Raises:
            UserError: `old` is unknown, or `new` is or was another label's name.
        """
        self._update_task(lambda task: label_names.rename_label(task, old, new))

    def merge_labels(self, *labels: str, into: str) -> None:
        """Merge labels. `restore_label` reverses that.

        Args:
            *labels: The labels to merge.
            into: The resulting label: one of `labels`, another existing label, or a new one.

        Raises:
            UserError: One of `labels` is unknown.
        """
        self._update_task(lambda task: label_names.merge_labels(task, labels, into))

    def restore_label(self, label: str) -> None:
        """Separate the former label `label` from the one that it was merged into.

        Raises:
            UserError: `label` is not a former name, or no row is stored with it.
        """
        self.log.refresh()
        stored_labels = (
            split.with_stored_label_names().get_used_labels() for split in self.splits.values()
        )
        if self.task.resolve_label(label) != label and not any(
            label in split_labels for split_labels in stored_labels
        ):
            raise UserError(f"No row is stored as {label}, so there is nothing to give it back to.")
        self._update_task(lambda task: label_names.restore_label(task, label))

    def remove_label(self, label: str) -> None:
        """Remove the unused label `label`, such as one added by a typo.

        Raises:
            UserError: `label` is unknown, or an imported row or an active correction has it.
        """
        self.log.refresh()
        used = {name for split in self.splits.values() for name in split.get_used_labels()}
        self._update_task(lambda task: label_names.remove_label(task, label, used))

    def _update_task(self, transform: Callable[[Task], Task]) -> None:
        if self.task.kind == "qa":
            raise UserError(f"{self.name} holds questions, whose answers have no labels.")
        with open_catalog(self.root, write=True) as catalog:
            manifest = catalog.find_manifest(self.name) or self.manifest
            manifest = replace(manifest, task=transform(manifest.task))
            catalog.put_manifest(manifest)
        self._set_manifest(manifest)

    def export(
        self,
        path: str | Path,
        split: str | None = None,
        notify: Callable[[str], None] = warn,
        format: str | None = None,
        *,
        overwrite: bool = False,
    ) -> int:
        """Write the source columns with corrections applied.

        Args:
            path: The output file. Its suffix selects the format.
            split: The split to write; by default all.
            notify: Called with a note on anything that the format cannot represent.
            format: An annotation tool to write for.
            overwrite: Whether to replace a file that is not an unmodified export.

        Returns:
            The number of rows written.

        Raises:
            UserError: `path` exists, is inside a workspace, or names no format.
        """
        from workbench.data.export import export_splits

        split_names = [split] if split else list(self.splits)
        corrected_splits = [self._build_corrected_split(name) for name in split_names]
        path = Path(path).expanduser()
        columns = self.manifest.columns
        return export_splits(
            corrected_splits,
            columns,
            self.task,
            path,
            notify,
            format,
            root=self.root,
            overwrite=overwrite,
        )

    def to_arrow(self, split: str | None = None) -> pa.Table:
        """Convert a split to an Arrow table.

        Args:
            split: The split's name; by default the training split.

        Returns:
            The source columns with corrections applied, without excluded rows.

        Raises:
            UserError: There is no such split.
        """
        from workbench.data.corrected_split import apply_corrections

        return apply_corrections(
            self._build_corrected_split(split), self.manifest.columns, self.task
        )

    def to_pandas(self, split: str | None = None) -> "pandas.DataFrame":
        """Convert a split to a DataFrame.

        Args:
            split: The split's name; by default the training split.

        Returns:
            The source columns with corrections applied, without excluded rows.

        Raises:
            UserError: There is no such split.
        """
        return self.to_arrow(split).to_pandas()

    def to_datasets(self) -> "datasets.DatasetDict":
        """Return all splits as a `datasets.DatasetDict`, each converted as by `to_arrow`."""
        import datasets

        return datasets.DatasetDict(
            {name: datasets.Dataset(self.to_arrow(name)) for name in self.splits}
        )

    def _build_corrected_split(self, name: str | None) -> "CorrectedSplit":
        from workbench.data.corrected_split import CorrectedSplit

        split = self.split(name)
        state = split.get_state()
        relabelled = np.flatnonzero(state.labelled if self.task.renamed else state.relabelled)
        spans = split.get_spans(np.arange(len(split))) if self.task.has_spans else []
        has_labels = (state.codes[: len(spans)] != UNLABELLED).tolist()
        return CorrectedSplit(
            split.name,
            _apply_entity_corrections(split),
            state.label_sets,
            state.codes,
            relabelled,
            state.texts,
            keep=~state.excluded,
            spans=[
                row if is_labelled else None
                for row, is_labelled in zip(spans, has_labels, strict=True)
            ],
        )


def _apply_entity_corrections(split: Split) -> pa.Table:
    """Return the source columns, with the corrected entities of claims."""
    from workbench.data.arrays import infer_array
    from workbench.data.claims import COMPLETE_COLUMN, ENTITY_COLUMNS, find_column
    from workbench.data.tables import replace_column

    if not split.get_state().entities or not split.manifest.task.graph:
        return split.table
    links = split.get_links(np.arange(len(split)))
    table = split.table
    entity_column = find_column(table.column_names, ENTITY_COLUMNS) or ENTITY_COLUMNS[0]
    for name, cells in (
        (entity_column, infer_array([list(row_links.entities) for row_links in links])),
        (COMPLETE_COLUMN, infer_array([row_links.complete for row_links in links])),
    ):
        if name in table.column_names:
            table = replace_column(table, name, cells)
        else:
            table = table.append_column(name, cells)
    return table
