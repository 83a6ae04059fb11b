"""Correction log entries, and their serialization as JSON Lines."""

import getpass
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile, zip_longest
from pathlib import Path
from typing import Any, TypedDict

import orjson

from jobs.errors import UserError

ANNOTATOR_VARIABLE = "WORKBENCH_ANNOTATOR"
# A key of `shown`: the position of the displayed row, in a step that also covers its duplicates.
REVIEWED_POSITION_KEY = "on"
# A key of `shown`: whether the entry resolves a conflict between annotators.
RESOLVES_KEY = "resolves"
# Ends each line of a step but the last, so that the last line commits the step. JSON parsers
# ignore it, and a reader finds the step boundaries without parsing.
CONTINUATION = b" "


class Change(TypedDict, total=False):
    """The fields that a correction sets on a row."""

    labels: list[str]
    spans: Sequence[Any]
    entities: list[str]
    text: str
    excluded: bool
    flagged: bool
    note: str


@dataclass(frozen=True, slots=True)
class Correction:
    """A log entry: a change to a row, or the undoing of one.

    Attributes:
        id: A random id.
        time: Nanoseconds since the epoch.
        who: The annotator.
        row: The row's id, in hexadecimal.
        change: The fields that it sets.
        shown: What the annotator saw, and the id of a step with several entries.
        undoes: The id of the entry that it undoes, if any.
    """

    id: str
    time: int
    who: str
    row: str
    change: Change
    shown: dict[str, Any]
    undoes: str | None = None

    @property
    def step(self) -> str:
        """An id that is shared by the entries of one action."""
        return str(self.shown.get("step", self.id))

    @property
    def was_seen(self) -> bool:
        """Whether the annotator saw this row. That holds for at most one entry of a step."""
        return "step" not in self.shown or self.shown.get(REVIEWED_POSITION_KEY) == self.shown.get(
            "position"
        )

    @property
    def row_id(self) -> int:
        return int(self.row, 16)


# A row's id, a change to it, and what was on screen.
PendingEntry = tuple[int, Change, dict[str, Any]]


def get_annotator() -> str:
    """Return `$WORKBENCH_ANNOTATOR`, for people who share an account, or else the login name."""
    return os.environ.get(ANNOTATOR_VARIABLE, "").strip() or getpass.getuser()


def parse_entries(
    lines: Iterable[bytes], path: Path, first_line_number: int = 1
) -> list[Correction]:
    """Parse lines of the log file `path`. Raise `UserError` with the number of an invalid line."""
    entries = []
    for line_number, line in enumerate(lines, start=first_line_number):
        try:
            entries.append(Correction(**orjson.loads(line)))
        except (ValueError, TypeError) as error:
            raise UserError(
                f"{path}, line {line_number}, is not a correction. Repair or remove that line."
            ) from error
    return entries


def serialize_entries(entries: Sequence[Correction]) -> bytes:
    """Serialize entries as JSON Lines, with `CONTINUATION` between those of one step."""
    lines = []
    for entry, next_entry in zip_longest(entries, entries[1:]):
        continues = next_entry is not None and _is_same_step(entry, next_entry)
        lines.append(orjson.dumps(entry) + (CONTINUATION + b"\n" if continues else b"\n"))
    return b"".join(lines)


def _is_same_step(entry: Correction, next_entry: Correction) -> bool:
    # The entries of one undo have no step id, only consecutive times.
    if entry.undoes and next_entry.undoes:
        return next_entry.time == entry.time + 1
    return entry.step == next_entry.step


def read_committed_lines(path: Path, offset: int = 0) -> list[bytes]:
    """Return the lines of a log file's complete steps, without their newlines.

    It takes no lock, and is safe while another process appends.

    Args:
        path: The log file.
        offset: The byte position to start at, which is the start of a line.
    """
    while True:
        with path.open("rb") as file:
            file.seek(offset)
            lines = [line[:-1] for line in takewhile(lambda line: line.endswith(b"\n"), file)]
        while lines and lines[-1].endswith(CONTINUATION):
            lines.pop()
        if not lines:
            return lines
        # A writer may have replaced an incomplete step during the read, which would splice two
        # steps. Committed bytes never change, so a second read that agrees rules that out.
        with path.open("rb") as file:
            file.seek(offset)
            if all(file.readline()[:-1] == line for line in lines):
                return lines
