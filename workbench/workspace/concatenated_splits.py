"""Several splits of a dataset, concatenated so that their rows share one index."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jobs.errors import make_choice_error
from workbench.data.arrays import hash_values
from workbench.data.examples import Examples, Mask, Positions, Task
from workbench.data.parts import UNLABELLED
from workbench.data.tables import get_column_values, to_text
from workbench.workspace.dataset import Dataset
from workbench.workspace.grouping import compute_group_ids
from workbench.workspace.split import Split


@dataclass(frozen=True, eq=False)
class ConcatenatedSplits:
    """The splits `names` of `dataset`, in that order. Methods mirror those of `Split`."""

    dataset: Dataset
    names: tuple[str, ...]

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def __str__(self) -> str:
        return f"{self.dataset.name}/{'+'.join(self.names)}"

    @cached_property
    def splits(self) -> list[Split]:
        return [self.dataset.split(name) for name in self.names]

    @cached_property
    def offsets(self) -> Positions:
        """The index of each split's first row, followed by the total row count."""
        return np.cumsum([0, *map(len, self.splits)])

    def concatenate(self, get_array: Callable[[Split], NDArray[Any]]) -> NDArray[Any]:
        """Concatenate the per-row array that `get_array` returns for each split."""
        return np.concatenate([get_array(split) for split in self.splits])

    def get_split_rows(self, name: str) -> Positions:
        """Return the indices of the rows of the split `name`."""
        index = self.names.index(name)
        return np.arange(self.offsets[index], self.offsets[index + 1])

    def locate_rows(self, rows: Positions) -> list[tuple[Split, Positions]]:
        """Group ascending `rows` by split, and convert them to positions within their split."""
        pieces = np.split(rows, np.searchsorted(rows, self.offsets[1:-1]))
        segments = zip(self.splits, pieces, self.offsets[:-1], strict=True)
        return [(split, piece - start) for split, piece, start in segments if len(piece)]

    def get_usable_mask(self, task: Task) -> Mask:
        return self.concatenate(lambda split: split.get_usable_mask(task))

    def get_examples(self, rows: Positions, task: Task | None = None) -> Examples:
        return Examples.concatenate(
            [split.get_examples(positions, task) for split, positions in self.locate_rows(rows)]
        )

    def get_gold(self, rows: Positions, task: Task) -> Examples:
        pieces = self.locate_rows(rows) or [(self.splits[0], rows)]
        golds = [split.get_gold(positions, task) for split, positions in pieces]
        return golds[0] if len(golds) == 1 else Examples.concatenate(golds)

    def get_original_gold(self, rows: Positions, task: Task) -> tuple[Positions, Examples]:
        """As `Split.get_original_gold`, for ascending `rows`, of which there is at least one."""
        kept_rows = []
        golds = []
        for split, positions in self.locate_rows(rows):
            kept_positions, gold = split.get_original_gold(positions, task)
            kept_rows.append(kept_positions + self.offsets[self.names.index(split.name)])
            golds.append(gold)
        return np.concatenate(kept_rows), Examples.concatenate(golds)

    @cached_property
    def group_ids(self) -> Positions:
        """Each row's group id. Related rows share one."""
        return compute_group_ids(self.splits)

    @cached_property
    def source_label_hashes(self) -> NDArray[np.uint64]:
        """A hash of each row's imported label set, or 0 for an unlabelled row."""

        def hash_source_labels(split: Split) -> NDArray[np.uint64]:
            label_sets, codes = split.source_labels
            return np.where(codes == UNLABELLED, 0, hash_values([*label_sets, ()])[codes])

        return self.concatenate(hash_source_labels)

    @cached_property
    def text_fingerprints(self) -> NDArray[np.uint64]:
        """A hash per row that changes with its text or its graph links."""

        def hash_rows(split: Split) -> NDArray[np.uint64]:
            hashes = split.ids.copy()
            edited_texts = split.get_state().texts
            hashes[list(edited_texts)] ^= hash_values(list(edited_texts.values()))
            if split.manifest.task.graph:
                hashes ^= hash_values(split.get_links(np.arange(len(split))))
            return hashes

        return self.concatenate(hash_rows)

    @cached_property
    def row_fingerprints(self) -> NDArray[np.uint64]:
        """A hash per row that changes with its text, its graph links or its labels."""

        def hash_rows(split: Split) -> NDArray[np.uint64]:
            if split.manifest.task.has_spans:
                return hash_values(split.get_spans(np.arange(len(split))))
            return hash_values([*split.get_state().label_sets, None])[split.get_state().codes]

        return np.asarray(self.text_fingerprints ^ self.concatenate(hash_rows))

    @property
    def column_names(self) -> list[str]:
        """The names of the source columns of any split."""
        return list(
            dict.fromkeys(name for split in self.splits for name in split.table.column_names)
        )

    def encode_column(self, name: str) -> tuple[list[str], Positions]:
        """Return a column's distinct values as text, and each row's index into them."""
        if name not in self.column_names:
            raise make_choice_error(f"column of {self} named", name, self.column_names)
        value_codes: dict[str, int] = {}
        codes = [
            value_codes.setdefault(to_text(cell), len(value_codes))
            for split in self.splits
            for cell in (
                get_column_values(split.table, name)
                if name in split.table.column_names
                else [""] * len(split)
            )
        ]
        return list(value_codes), np.array(codes)
