"""A columnar index of a correction log, to open and query a long log without parsing it."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray
from xxhash import xxh3_64, xxh3_64_intdigest

from jobs.errors import UserError
from jobs.files import atomic
from workbench.data.arrays import Hashes, isin_hashes
from workbench.data.examples import Mask, Positions
from workbench.workspace.corrections.entries import RESOLVES_KEY, Change, Correction, parse_entries

# `id`, `step` and `undoes` are ids as integers. `file` indexes `LogIndex.extents`, and
# `summary` indexes `LogIndex.summaries`.
COLUMNS = {
    "time": np.int64,
    "id": np.uint64,
    "row": np.uint64,
    "step": np.uint64,
    "undoes": np.uint64,
    "file": np.int32,
    "line": np.int32,
    "start": np.int64,
    "size": np.int32,
    "summary": np.int32,
}
# Increment this when the cache format changes, to invalidate existing caches.
CACHE_VERSION = 1
CHUNK_SIZE = 1 << 16

Columns = dict[str, NDArray[Any]]


class Extent(NamedTuple):
    """The lines and bytes of a log file that have been read."""

    lines: int = 0
    size: int = 0


class EntrySummary(NamedTuple):
    """The fields shared by many entries. Predicates run once per summary, not per entry."""

    who: str
    change: Change
    queue: str | None
    was_seen: bool
    resolves: bool


def encode_entry_id(entry_id: str | None) -> int:
    """Convert an id to 64 bits. Hexadecimal ids keep their order; any other text is hashed."""
    with suppress(ValueError):
        if (number := int(entry_id or "0", 16)) >> 64 == 0 and len(entry_id or "") in (0, 16):
            return number
    return xxh3_64_intdigest((entry_id or "").encode())


@dataclass(frozen=True, eq=False)
class LogIndex:
    """An immutable index of a log's entries, in order of time.

    Attributes:
        columns: An array for each of `COLUMNS`, with one element per entry.
        summaries: The entry summaries that the column `summary` refers to.
        extents: How much of each log file is indexed, by file name.
    """

    columns: Columns = field(default_factory=lambda: _build_columns([]))
    summaries: list[EntrySummary] = field(default_factory=list)
    extents: dict[str, Extent] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self["id"])

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.columns[column]

    @cached_property
    def is_active(self) -> Mask:
        """The entries that are no undos and have not been undone."""
        is_undo = self["undoes"] != 0
        return np.asarray(~is_undo & ~isin_hashes(self["id"], self["undoes"][is_undo]))

    def match_entries(self, predicate: Callable[[EntrySummary], object]) -> Mask:
        """Return a mask of the entries, active or not, whose summary satisfies `predicate`."""
        passes = np.array([bool(predicate(summary)) for summary in self.summaries], bool)
        return np.asarray(passes.take(self["summary"]))

    def find_active(self, predicate: Callable[[EntrySummary], object]) -> Positions:
        """Return the positions of the active entries whose summary satisfies `predicate`."""
        return np.flatnonzero(self.is_active & self.match_entries(predicate))

    def get_summaries(self, positions: Positions) -> list[EntrySummary]:
        """Return the summaries of the entries at `positions`."""
        return list(map(self.summaries.__getitem__, self["summary"][positions].tolist()))

    def get_active_changes(self) -> list[Change]:
        """Return the changes of the active entries, once per summary."""
        used = np.flatnonzero(np.bincount(self["summary"][self.is_active]))
        return [self.summaries[index].change for index in used.tolist()]

    def get_latest_changes(self, key: str) -> tuple[Hashes, Positions]:
        """Return the sorted ids of rows with an active `key`, and their latest summary indices."""
        positions = self.find_active(lambda summary: key in summary.change)
        if not len(positions):
            return np.empty(0, np.uint64), np.empty(0, np.intp)
        positions = positions[np.argsort(self["row"][positions])]
        rows = self["row"][positions]
        starts = np.flatnonzero(np.r_[True, rows[1:] != rows[:-1]])
        return rows[starts], self["summary"][np.maximum.reduceat(positions, starts)].astype(np.intp)

    @cached_property
    def _by_row(self) -> tuple[Hashes, Positions]:
        order = np.argsort(self["row"])
        return self["row"][order], order

    def find_row_entries(self, row_id: int) -> list[int]:
        """Return the positions of the row's entries, oldest first."""
        rows, order = self._by_row
        target_id = np.uint64(row_id)
        return sorted(
            order[rows.searchsorted(target_id) : rows.searchsorted(target_id, "right")].tolist()
        )

    def with_lines(self, path: Path, lines: Sequence[bytes]) -> LogIndex:
        """Return a copy with a file's next `lines`, given without newlines. Skip known entries."""
        name = path.name
        first_line, offset = self.extents.get(name, Extent())
        starts = list(accumulate((len(line) + 1 for line in lines), initial=offset))
        extents = self.extents | {name: Extent(first_line + len(lines), starts[-1])}
        file_index = list(extents).index(name)
        summaries = list(self.summaries)
        rows = []
        summary_indices: dict[bytes, int] = {}
        for index, entry in enumerate(parse_entries(lines, path, first_line + 1)):
            shown = entry.shown
            summary = (
                entry.who,
                entry.change,
                shown.get("queue"),
                entry.was_seen,
                bool(shown.get(RESOLVES_KEY)),
            )
            summary_index = summary_indices.setdefault(orjson.dumps(summary), len(summaries))
            if summary_index == len(summaries):
                summaries.append(EntrySummary(*summary))
            ids = (
                encode_entry_id(entry.id),
                entry.row_id,
                encode_entry_id(entry.step),
                encode_entry_id(entry.undoes),
            )
            rows.append(
                (
                    entry.time,
                    *ids,
                    file_index,
                    first_line + index,
                    starts[index],
                    len(lines[index]),
                    summary_index,
                )
            )
        new_columns = _build_columns(rows)
        unique = np.sort(np.unique(new_columns["id"], return_index=True)[1])
        new_columns = _take_rows(
            new_columns, unique[~isin_hashes(new_columns["id"][unique], self["id"])]
        )
        columns = {key: np.concatenate([self[key], new_columns[key]]) for key in COLUMNS}
        if (np.diff(columns["time"][max(len(self) - 1, 0) :]) <= 0).any():
            columns = _take_rows(columns, np.lexsort([columns["id"], columns["time"]]))
        return LogIndex(columns, summaries, extents)

    def with_entry_limit(self, entry_counts: Mapping[str, int]) -> LogIndex:
        """Return a copy with only the first `entry_counts[name]` entries of each file."""
        limits = np.array([entry_counts.get(name, 0) for name in self.extents], np.intp)
        return replace(self, columns=_take_rows(self.columns, self["line"] < limits[self["file"]]))

    def read_entries(self, directory: Path, positions: Any) -> list[Correction]:
        """Read the entries at `positions` from the files. Raise `UserError` if one was edited."""
        locations = (self[key][positions].tolist() for key in ("file", "start", "size", "id"))
        names = list(self.extents)
        entries = []
        with ExitStack() as stack:
            open_file = cache(
                lambda file: stack.enter_context((directory / names[file]).open("rb", 0))
            )
            for file, start, size, number in zip(*locations, strict=True):
                with suppress(ValueError, TypeError):
                    entry = Correction(
                        **orjson.loads(os.pread(open_file(file).fileno(), size, start))
                    )
                    if encode_entry_id(entry.id) == number:
                        entries.append(entry)
                        continue
                raise UserError(
                    f"{directory / names[file]} has been edited. Start workbench again."
                )
        return entries

    def save(self, path: Path, directory: Path) -> None:
        """Cache the index at `path`, with a checksum of the log files in `directory`."""
        extents = {name: tuple(extent) for name, extent in self.extents.items()}
        metadata = orjson.dumps(
            [_compute_checksum(directory, self.extents), extents, [*map(tuple, self.summaries)]]
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic(path) as temporary_path, temporary_path.open("wb") as file:
            for array in (np.frombuffer(metadata, np.uint8), *self.columns.values()):
                np.save(file, array)

    @classmethod
    def load(cls, path: Path, directory: Path) -> LogIndex:
        """Load the cached index, or return an empty one if the indexed lines have changed."""
        with suppress(OSError, EOFError, ValueError, TypeError), path.open("rb") as file:
            checksum, stored_extents, summaries = orjson.loads(np.load(file).tobytes())
            extents = {name: Extent(*extent) for name, extent in stored_extents.items()}
            if checksum == _compute_checksum(directory, extents):
                columns = {key: np.load(file) for key in COLUMNS}
                return cls(columns, [EntrySummary(*summary) for summary in summaries], extents)
        return cls()


def _build_columns(rows: Sequence[tuple[int, ...]]) -> Columns:
    table = np.array(rows, list(COLUMNS.items()))
    return {key: table[key].copy() for key in COLUMNS}


def _take_rows(columns: Columns, positions: Positions | Mask) -> Columns:
    return {key: column[positions] for key, column in columns.items()}


def _compute_checksum(directory: Path, extents: Mapping[str, Extent]) -> int:
    hasher = xxh3_64(seed=CACHE_VERSION)
    for name, (_, size) in extents.items():
        with (directory / name).open("rb") as file:
            for offset in range(0, size, CHUNK_SIZE):
                hasher.update(file.read(min(CHUNK_SIZE, size - offset)))
    return hasher.intdigest()
