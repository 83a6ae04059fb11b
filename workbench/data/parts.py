"""Parts: the rows of one import, stored as immutable files and read by memory mapping."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jobs.files import atomic
from workbench.data.duplicates import compute_text_keys
from workbench.data.examples import LabelSet, TaskKind
from workbench.data.spans import SpanColumn

# The column that names the model which generated a row.
GENERATED_BY = "generated_by"
UNLABELLED = -1
SOURCE_FILE = "source.arrow"
KEY_BATCH_ROW_COUNT = 4096
MIN_CACHED_ROW_COUNT = 1000


@dataclass(frozen=True)
class Columns:
    """The name of the source column that has each role.

    Attributes:
        text: The texts, as non-null strings.
        pair: The second texts, as non-null strings.
        label: The classes, tags, entities or answers.
        group: The ids of groups of related rows.
        tokens: The token lists from which the import built `text`, if it did.
    """

    text: str
    pair: str | None = None
    label: str | None = None
    group: str | None = None
    tokens: str | None = None


@dataclass(frozen=True)
class Part:
    """The files of one part, each loaded on first use."""

    directory: Path

    @cached_property
    def source(self) -> pa.Table:
        """Every column of the imported file."""
        return pa.ipc.open_file(pa.memory_map(str(self.directory / SOURCE_FILE))).read_all()

    @cached_property
    def columns(self) -> Columns:
        return Columns(**json.loads((self.directory / "columns.json").read_bytes()))

    @cached_property
    def label_sets(self) -> list[LabelSet]:
        """The distinct label sets, each sorted. A row's set of spans is that of their labels."""
        return [tuple(labels) for labels in json.loads((self.directory / "sets.json").read_bytes())]

    @cached_property
    def codes(self) -> NDArray[np.int32]:
        """Each row's index into `label_sets`, or `UNLABELLED`."""
        return np.asarray(np.load(self.directory / "codes.npy", mmap_mode="r"))

    @cached_property
    def content_hashes(self) -> NDArray[np.uint64]:
        """A hash of each row's exact text and pair, from which its id is derived."""
        return np.asarray(np.load(self.directory / "contents.npy", mmap_mode="r"))

    def load_text_keys(self, cache_directory: Path) -> NDArray[np.uint64]:
        """Return `compute_text_keys` of the rows, which is cached in `cache_directory`."""
        path = cache_directory / f"{self.directory.name}.npy"
        with suppress(OSError, EOFError, ValueError):
            return np.asarray(np.load(path, mmap_mode="r"))
        names = [name for name in (self.columns.text, self.columns.pair) if name]
        batches = self.source.select(names).to_batches(KEY_BATCH_ROW_COUNT)
        keys = np.concatenate(
            [
                compute_text_keys([column.to_pylist() for column in batch.columns])
                for batch in batches
            ]
        )
        if len(keys) >= MIN_CACHED_ROW_COUNT:
            with suppress(OSError):  # The workspace may be read-only.
                cache_directory.mkdir(parents=True, exist_ok=True)
                with atomic(path) as temporary_path:
                    np.save(temporary_path, keys)
        return keys

    @cached_property
    def kind(self) -> TaskKind | None:
        """The span task that the rows were imported for, if any."""
        path = self.directory / "kind.json"
        kind: TaskKind | None = json.loads(path.read_bytes()) if path.exists() else None
        return kind

    @cached_property
    def spans(self) -> SpanColumn:
        return (
            SpanColumn.load(self.directory)
            if self.kind
            else SpanColumn.create_empty(len(self.codes))
        )

    def write_spans(self, kind: TaskKind, spans: SpanColumn) -> None:
        (self.directory / "kind.json").write_text(json.dumps(kind))
        spans.save(self.directory)

    def write_index(
        self,
        columns: Columns,
        label_sets: list[LabelSet],
        codes: NDArray[np.int32],
        contents: NDArray[np.uint64],
    ) -> None:
        """Complete a new part, whose `SOURCE_FILE` has been written."""
        (self.directory / "columns.json").write_text(json.dumps(asdict(columns)))
        (self.directory / "sets.json").write_text(json.dumps(label_sets))
        np.save(self.directory / "codes.npy", codes)
        np.save(self.directory / "contents.npy", contents)
