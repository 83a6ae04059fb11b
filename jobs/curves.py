"""A job's metric curves: incremental reading of its event file, and export."""

import csv
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from numpy.typing import NDArray

from jobs.errors import UserError
from jobs.events import Progress, parse_event
from jobs.job import EVENTS_FILE, Job
from jobs.outputs import is_stream, write_directory, write_file

METRICS_PREFIX = b'{"step": '
BLOCK_SIZE = 1 << 23
# Arrow reads only strict JSON, so sentinel numbers replace the non-finite values.
NON_FINITE_SENTINELS = {b"NaN": 1.2345e308, b"Infinity": 1.2346e308, b"-Infinity": 1.2347e308}
MAX_STEP = np.iinfo(np.int64).max
FORMULA_PREFIXES = tuple("=+-@\t\r")


class Curve(NamedTuple):
    """The values of one metric, in increasing order of step."""

    steps: NDArray[np.int64]
    values: NDArray[np.float64]


class History:
    """The curves, notes and progress in an event file.

    Each `poll` reads only the new lines. Arrow parses the metrics, of which there may be millions.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._reset()

    def _reset(self) -> None:
        self._offset = 0
        self.curves: dict[str, Curve] = {}
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.progress, self.phase, self.seconds_left = Progress()

    def poll(self) -> bool:
        """Read the new events, and return whether anything changed."""
        try:
            with self._path.open("rb") as file:
                if truncated := file.seek(0, 2) < self._offset:
                    self._reset()
                start = file.seek(self._offset)
                while block := file.read(BLOCK_SIZE) + file.readline():
                    complete_lines = block[: block.rfind(b"\n") + 1]
                    self._parse_block(complete_lines)
                    self._offset += len(complete_lines)
                    if len(complete_lines) < len(block):
                        break
        except FileNotFoundError:
            return False
        return truncated or self._offset > start

    def _parse_block(self, block: bytes) -> None:
        present = [literal for literal in NON_FINITE_SENTINELS if literal in block]
        for literal, end in product(present, (b",", b"}")):
            block = block.replace(
                b'": ' + literal + end, b'": %r%b' % (NON_FINITE_SENTINELS[literal], end)
            )
        ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1
        buffers = [None, pa.py_buffer(np.pad(ends, (1, 0))), pa.py_buffer(block)]
        lines = pa.Array.from_buffers(pa.large_binary(), len(ends), buffers)
        is_metrics = pc.starts_with(lines, METRICS_PREFIX)
        other_indices = _to_numpy(pc.indices_nonzero(pc.invert(is_metrics))).tolist()
        consumed = 0
        for index in other_indices:
            line = block[ends[index - 1] if index else 0 : ends[index]]
            event = parse_event(line)
            if "rewind" in event:
                self._append_metrics(lines[consumed:index].filter(is_metrics[consumed:index]))
                consumed = index
                for name, curve in self.curves.items():
                    self.curves[name] = _truncate_curve(curve, event["rewind"] + 1)
            elif "progress" in event:
                self.progress, self.phase, self.seconds_left = event["progress"]
            elif "note" in event and event["note"] not in self.notes:
                self.notes.append(event["note"])
                if event.get("warning"):
                    self.warnings.append(event["note"])
        self._append_metrics(lines[consumed:].filter(is_metrics[consumed:]))

    def _append_metrics(self, lines: pa.Array) -> None:
        for table in _parse_tables(lines):
            for name in table.column_names[1:]:
                column = table[name].combine_chunks()
                steps = _to_numpy(table["step"].combine_chunks().filter(column.is_valid()))
                values = _to_numpy(column.drop_null().cast(pa.float64()))
                for literal, sentinel in NON_FINITE_SENTINELS.items():
                    values = np.where(values == sentinel, float(literal), values)
                # A job with no checkpoint restarts without a rewind event, so later points win.
                suffix_minimum = np.minimum.accumulate(np.append(steps, MAX_STEP)[::-1])[::-1]
                kept = steps < suffix_minimum[1:]
                name = name.removeprefix("metrics.")
                old = _truncate_curve(
                    self.curves.get(name, Curve(steps[:0], values[:0])), suffix_minimum[0]
                )
                self.curves[name] = Curve(
                    np.concatenate([old.steps, steps[kept]]),
                    np.concatenate([old.values, values[kept]]),
                )


def _parse_tables(lines: pa.Array) -> Iterator[pa.Table]:
    """Parse JSON lines, bisecting to skip any that a kill or a full disk has truncated."""
    if not len(lines):
        return
    data = lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]
    try:
        options = pyarrow.json.ReadOptions(
            block_size=max(1 << 20, pc.max(pc.binary_length(lines)).as_py() * 2)
        )
        table = pyarrow.json.read_json(pa.BufferReader(data), options).flatten()
    except pa.ArrowInvalid:
        half = len(lines) // 2
        if half:
            for part in (lines[:half], lines[half:]):
                yield from _parse_tables(pa.concat_arrays([part]))
    else:
        yield table


def _to_numpy(array: pa.Array) -> NDArray[Any]:
    """Convert without Arrow's `to_numpy`, which imports pandas."""
    return np.from_dlpack(array)


def _truncate_curve(curve: Curve, step: int) -> Curve:
    """Return the points of `curve` before `step`."""
    length = np.searchsorted(curve.steps, step)
    return Curve(curve.steps[:length], curve.values[:length])


def export_curves(root: Path, job: Job, path: Path, *, overwrite: bool = False) -> list[str]:
    """Write a job's curves, and return their names.

    Args:
        root: The workspace.
        job: The job whose events are read.
        path: A .csv file or a stream, or else a directory for TensorBoard events.
        overwrite: Whether to replace what is not an unmodified export.

    Raises:
        UserError: The job has no curves, or `path` is refused.
    """
    history = History(root / job.folder / EVENTS_FILE)
    history.poll()
    curves = {name: curve for name, curve in history.curves.items() if len(curve.steps)}
    if not curves:
        raise UserError(f"{job.name} has no curves.")
    if path.suffix.lower() == ".csv" or is_stream(path):
        with write_file(
            path, root, "curves file", overwrite=overwrite, create_parents=True
        ) as temporary_path:
            _write_csv(curves, temporary_path)
    elif path.is_file() or path.suffix.lower() in (".json", ".jsonl", ".tsv", ".txt"):
        raise UserError(f"Name a .csv file, or a new directory for TensorBoard, not {path}.")
    else:
        with write_directory(path, root, "TensorBoard log", overwrite=overwrite) as temporary_path:
            _write_events(curves, temporary_path)
    return list(curves)


def _write_csv(curves: Mapping[str, Curve], path: Path) -> None:
    points = [
        dict(zip(curve.steps.tolist(), curve.values.tolist(), strict=True))
        for curve in curves.values()
    ]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        # A spreadsheet would evaluate a name with such a prefix as a formula.
        names = [f"'{name}" if name.startswith(FORMULA_PREFIXES) else name for name in curves]
        writer.writerow(["step", *names])
        steps = sorted(set().union(*points))
        writer.writerows([step, *(by_step.get(step) for by_step in points)] for step in steps)


def _write_events(curves: Mapping[str, Curve], directory: Path) -> None:
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event

    writer = EventsWriter(str(directory / "events"))
    for name, curve in curves.items():
        for step, value in zip(curve.steps.tolist(), curve.values.tolist(), strict=True):
            event = Event(step=step)
            event.summary.value.add(tag=name, simple_value=value)
            writer.write_event(event)
    writer.close()
