"""The append-only correction log, which is the only data that cannot be recomputed."""

import fcntl
import os
import secrets
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from jobs.errors import UserError
from jobs.files import TEMPORARY_PREFIX, atomic, fsync_path
from workbench.data.arrays import Hashes, isin_hashes
from workbench.workspace.corrections.entries import (
    ANNOTATOR_VARIABLE,
    Change,
    Correction,
    PendingEntry,
    get_annotator,
    read_committed_lines,
    serialize_entries,
)
from workbench.workspace.corrections.log_index import Extent, LogIndex, encode_entry_id

# The cached index is rewritten once updating it requires parsing this many lines.
MIN_ENTRIES_TO_CACHE = 1000
# This many bytes at the start of a line include the entry's random id.
ID_PREFIX_SIZE = 32


class CorrectionLog:
    """One dataset's corrections. Each user on each host appends to a separate file.

    An entry is active unless it is an undo or has been undone.

    Args:
        directory: The directory of the log files.
        entry_counts: Read only this many entries of each file, which gives an earlier version.
        cache: The file that caches the log's index between processes.
    """

    def __init__(
        self,
        directory: Path,
        entry_counts: Mapping[str, int] | None = None,
        cache: Path | None = None,
    ) -> None:
        self.directory = directory
        self.who = get_annotator()
        self._entry_counts = entry_counts
        # The app searches in one thread while key handlers write in another.
        self._lock = threading.RLock()
        # By file name: the offset, size and first bytes of an incomplete step at its end.
        self._incomplete_steps: dict[str, tuple[int, int, bytes]] = {}
        cached_index = LogIndex.load(cache, directory) if cache else LogIndex()
        self.index = (
            cached_index if entry_counts is None else cached_index.with_entry_limit(entry_counts)
        )
        self.refresh()
        people = dict.fromkeys(summary.who for summary in self.index.summaries)
        if self.who not in people and os.environ.get(
            ANNOTATOR_VARIABLE
        ):  # a name typed as Bo, then as bo
            self.who = next(
                (name for name in people if name.casefold() == self.who.casefold()), self.who
            )
        if (
            cache
            and entry_counts is None
            and len(self.index) - len(cached_index) >= MIN_ENTRIES_TO_CACHE
        ):
            with suppress(OSError):  # The cache is optional; the workspace may be read-only.
                self.index.save(cache, directory)

    @property
    def version(self) -> int:
        """The number of entries, including undos."""
        return len(self.index)

    def count_entries_per_file(self, version: int | None = None) -> dict[str, int]:
        """Return the entry count of each log file at `version`, by default the latest."""
        log_index = self.index
        counts = np.bincount(log_index["file"][:version]).tolist()
        return {
            name: count for name, count in zip(log_index.extents, counts, strict=False) if count
        }

    def get_row_change(self, row_id: int) -> Change:
        """Merge the row's active changes, with later entries overriding earlier ones."""
        log_index = self.index
        change: Change = {}
        for position in log_index.find_row_entries(row_id):
            if log_index.is_active[position]:
                change.update(log_index.summaries[log_index["summary"][position]].change)
        return change

    def get_changed_row_ids(self) -> Hashes:
        """Return the row id of each active entry. Ids may repeat."""
        log_index = self.index
        return log_index["row"][log_index.is_active]

    def get_edited_row_ids(self) -> Hashes:
        """Return the ids of the rows whose text was ever edited, even if that was undone."""
        log_index = self.index
        return log_index["row"][log_index.match_entries(lambda summary: "text" in summary.change)]

    def get_row_history(self, row_id: int) -> list[Correction]:
        """Return all of the row's entries, oldest first."""
        log_index = self.index
        positions = log_index.find_row_entries(row_id)
        return log_index.read_entries(self.directory, positions) if positions else []

    def is_active(self, entry: Correction) -> bool:
        """Return whether `entry` is in the log, is no undo, and has not been undone."""
        log_index = self.index
        entry_id = encode_entry_id(entry.id)
        positions = log_index.find_row_entries(entry.row_id)
        return any(
            log_index.is_active[position] and log_index["id"][position] == entry_id
            for position in positions
        )

    def read_active_entries(self) -> list[Correction]:
        """Read the active entries, oldest first."""
        log_index = self.index
        return log_index.read_entries(self.directory, np.flatnonzero(log_index.is_active))

    def read_entries(self) -> list[Correction]:
        """Read all entries, oldest first."""
        return self.index.read_entries(self.directory, slice(None))

    def count_by_annotator(self) -> Counter[str]:
        """Return the number of active entries of each annotator."""
        log_index = self.index
        people = Counter[str]()
        counts = np.bincount(log_index["summary"][log_index.is_active]).tolist()
        for summary, count in zip(log_index.summaries, counts, strict=False):
            people[summary.who] += count
        return +people

    def find_missing_entries(self, entries: Sequence[Correction]) -> list[Correction]:
        """Return those of `entries` that this log lacks, without duplicates."""
        self.refresh()
        entry_ids = np.array([encode_entry_id(entry.id) for entry in entries], np.uint64)
        is_missing = ~isin_hashes(entry_ids, self.index["id"])
        missing = {entry.id: entry for entry in compress(entries, is_missing)}
        return list(missing.values())

    def record(self, pending_entries: Sequence[PendingEntry]) -> list[Correction]:
        """Append entries as one step. When this returns, they are on disk.

        A reader sees all of them or none, also if this process is killed during the write.
        """
        step = {"step": secrets.token_hex(8)} if len(pending_entries) > 1 else {}
        return self._append(
            [(f"{row:016x}", change, shown | step, None) for row, change, shown in pending_entries]
        )

    def get_latest_entry(self) -> Correction | None:
        """Return this user's latest active entry, or None."""
        self.refresh()
        log_index = self.index
        positions = log_index.find_active(lambda summary: summary.who == self.who)
        return next(iter(log_index.read_entries(self.directory, positions[-1:])), None)

    def undo(self) -> list[Correction]:
        """Undo this user's latest active step, and return the entries that were undone."""
        last = self.get_latest_entry()
        if last is None:
            raise UserError("There is nothing of yours to undo.")
        log_index = self.index
        step = log_index.read_entries(
            self.directory, log_index.is_active & (log_index["step"] == encode_entry_id(last.step))
        )
        self._append([(entry.row, {}, {}, entry.id) for entry in step])
        return step

    def merge_entries(self, entries: Iterable[Correction]) -> list[Correction]:
        """Store those of `entries` that this log lacks in a new file, and return them."""
        if new_entries := self.find_missing_entries(list(entries)):
            self.directory.mkdir(exist_ok=True)
            with atomic(self.directory / f"merged-{secrets.token_hex(4)}.jsonl") as temporary_path:
                temporary_path.write_bytes(serialize_entries(new_entries))
            self.refresh()
        return new_entries

    def refresh(self) -> None:
        """Read the entries that any process has appended since the last refresh."""
        with self._lock:
            paths = [
                path
                for path in self.directory.glob("*.jsonl")
                if not path.name.startswith(TEMPORARY_PREFIX)
            ]
            # The longest first, so that an older copy of a file is the one that adds nothing.
            for path in sorted(paths, key=lambda path: (-path.stat().st_size, path.name)):
                if lines := self._read_new_lines(path):
                    self.index = self.index.with_lines(path, lines)

    def _read_new_lines(self, path: Path) -> list[bytes]:
        count, offset = self.index.extents.get(path.name, Extent())
        max_line_count = (
            None
            if self._entry_counts is None
            else max(self._entry_counts.get(path.name, 0) - count, 0)
        )
        if max_line_count == 0:
            return []
        with path.open("rb", buffering=0) as file:
            prefix = os.pread(file.fileno(), ID_PREFIX_SIZE, offset)
            tail = (offset, os.fstat(file.fileno()).st_size, prefix)
        # A killed writer's step stays until their next append, and may be megabytes long.
        if not prefix or self._incomplete_steps.get(path.name) == tail:
            return []
        if not (lines := read_committed_lines(path, offset)):
            self._incomplete_steps[path.name] = tail
        return lines[:max_line_count]

    def _append(
        self, pending_entries: Sequence[tuple[str, Change, dict[str, Any], str | None]]
    ) -> list[Correction]:
        path = self.directory / f"{quote(f'{self.who}@{socket.gethostname()}', safe='@')}.jsonl"
        try:
            self.directory.mkdir(exist_ok=True)
            with self._lock, path.open("ab", buffering=0) as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                self._incomplete_steps.pop(path.name, None)  # never truncate on a cached result
                self.refresh()
                committed_size = self.index.extents.get(path.name, Extent()).size
                if os.fstat(file.fileno()).st_size > committed_size:
                    # Part of a step from a crash or a full disk. It was never acknowledged.
                    _save_incomplete_step(path, committed_size)
                    file.truncate(committed_size)
                # Later than every known entry, even if another host's clock runs ahead.
                now = max(time.time_ns(), int(self.index["time"].max(initial=0)) + 1)
                entries = [
                    Correction(secrets.token_hex(8), now + offset, self.who, *fields)
                    for offset, fields in enumerate(pending_entries)
                ]
                try:
                    unwritten = memoryview(serialize_entries(entries))
                    while unwritten:
                        unwritten = unwritten[file.write(unwritten) :]
                except OSError:
                    file.truncate(committed_size)  # free the space of the incomplete step
                    raise
                os.fsync(file.fileno())
            if not committed_size:
                fsync_path(self.directory)
                fsync_path(self.directory.parent)
        except OSError as error:
            raise UserError(f"Not saved: {error.strerror} ({path}).") from error
        self.refresh()
        return entries


def _save_incomplete_step(path: Path, offset: int) -> None:
    """Copy any whole lines after `offset` to a file that no reader loads.

    An acknowledged step looks incomplete too if someone has deleted its last line by hand.
    """
    with path.open("rb") as file:
        file.seek(offset)
        tail = file.read()
    if b"\n" in tail:
        with atomic(path.with_name(f"incomplete-{secrets.token_hex(4)}.txt")) as temporary_path:
            temporary_path.write_bytes(tail)
