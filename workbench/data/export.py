"""Export a dataset's corrected splits to a file that can be imported again without changes."""

import gzip
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, cast

import numpy as np
import pyarrow as pa
import pyarrow.csv

from jobs.errors import UserError
from jobs.outputs import is_stream, write_file
from workbench.data import group_column, labels, span_export, split_column
from workbench.data.arrays import make_string_scalar
from workbench.data.columns import normalize_column_name
from workbench.data.corrected_split import CorrectedSplit, apply_corrections, apply_text_corrections
from workbench.data.examples import Task
from workbench.data.formats import (
    annotation_tools,
    delimited,
    fasttext,
    get_format_suffix,
    json,
    parquet,
    xlsx,
)
from workbench.data.formats.source import prefix_errors
from workbench.data.parts import GENERATED_BY, Columns
from workbench.data.tables import concatenate_tables, get_column_values, make_unique_name

# The lossless formats, which support every task.
_WRITERS: dict[str, Callable[[pa.Table, IO[bytes]], None]] = {
    ".jsonl": json.write,
    ".csv": partial(delimited.write, ","),
    ".tsv": partial(delimited.write, "\t"),
    ".parquet": parquet.write,
    ".xlsx": xlsx.write,
}


def export_splits(
    splits: Sequence[CorrectedSplit],
    columns: Columns,
    task: Task,
    path: Path,
    notify: Callable[[str], None] | None = None,
    tool: str | None = None,
    *,
    root: Path | None = None,
    overwrite: bool = False,
) -> int:
    """Write `splits` to `path`, in the format of its suffix.

    Args:
        splits: The splits with their corrections.
        columns: The roles of their columns.
        task: The dataset's task.
        path: The output file. `-` is standard output. It and other streams without a suffix are
            written as JSON Lines.
        notify: Receives a message for each loss of information. If None, a loss is an error.
        tool: The annotation tool whose format to write, if any.
        root: See `jobs.outputs.write_files`.
        overwrite: See `jobs.outputs.write_files`.

    Returns:
        The number of rows written.

    Raises:
        UserError: The suffix is unsupported, or the format cannot represent the data.
    """
    write_for_tool = partial(_write_for_tool, tool, splits, columns, task) if tool else None
    if str(path) == "-":
        sys.stdout.flush()
        write = write_for_tool or partial(json.write, _build_table(splits, columns, task))
        write(sys.stdout.buffer)
        sys.stdout.buffer.flush()
    else:
        suffix = get_format_suffix(path)
        if not suffix and is_stream(path):
            suffix = annotation_tools.get_export_suffix(tool) if tool else ".jsonl"
        with prefix_errors(path.name):
            _check_suffix(suffix, splits, task, tool)
        with (
            write_file(path, root, "dataset export", overwrite=overwrite) as temporary_path,
            prefix_errors(path.name),
            ExitStack() as files,
        ):
            file: IO[bytes] = files.enter_context(temporary_path.open("wb"))
            if path.suffix.lower() == ".gz":
                gzip_file = gzip.GzipFile(path.stem, "wb", compresslevel=6, fileobj=file)
                file = cast(IO[bytes], files.enter_context(gzip_file))
            if write_for_tool:
                write_for_tool(file)
            elif suffix in _WRITERS:
                _WRITERS[suffix](_build_table(splits, columns, task), file)
            elif task.kind == "qa":
                merged = _merge_splits(splits)
                table = _add_split_column(
                    merged.drop_excluded(apply_text_corrections(merged, columns)), splits
                )
                if "title" in table.column_names:  # Otherwise the group is written as the title.
                    table = group_column.add_marker(table, columns.group, task.kind)
                span_export.write_squad(file, table, columns, merged.kept_spans)
            else:
                _write_lossy(splits, columns, task, file, notify)
    if notify and labels.has_case_variants(task.labels):
        notify("Some labels differ only in letter case. A new dataset needs --keep-case for them.")
    return sum(int(split.keep.sum()) for split in splits)


def get_export_suffixes(task: Task) -> tuple[str, ...]:
    """Return the file suffixes of the formats that `task` can be exported to."""
    task_suffixes = {"tagging": (".conll", ".iob", ".bio", ".txt"), "qa": (".json",)}
    return (*_WRITERS, *task_suffixes.get(task.kind, (".ft", ".txt")))


def _check_suffix(
    suffix: str, splits: Sequence[CorrectedSplit], task: Task, tool: str | None
) -> None:
    if tool:
        if suffix != (expected := annotation_tools.get_export_suffix(tool)):
            raise UserError(f"For {tool}, end the name with {expected}.")
    elif suffix not in get_export_suffixes(task):
        raise UserError(f"End the name with a format: {', '.join(get_export_suffixes(task))}.")
    elif suffix not in _WRITERS and GENERATED_BY in splits[0].table.column_names:
        raise UserError(f"This format cannot mark generated rows. Use {', '.join(_WRITERS)}.")


def _build_table(splits: Sequence[CorrectedSplit], columns: Columns, task: Task) -> pa.Table:
    """Build the output table. Splits are merged first, since an import parses labels jointly."""
    table = _add_split_column(apply_corrections(_merge_splits(splits), columns, task), splits)
    return group_column.add_marker(table, columns.group, task.kind)


def _merge_splits(splits: Sequence[CorrectedSplit]) -> CorrectedSplit:
    if len(splits) == 1:
        return splits[0]
    row_offsets = np.cumsum([0, *(split.table.num_rows for split in splits)]).tolist()
    code_offsets = np.cumsum([0, *(len(split.label_sets) for split in splits)]).tolist()
    codes = [
        np.where(split.codes < 0, split.codes, split.codes + code_offsets[index])
        for index, split in enumerate(splits)
    ]
    return CorrectedSplit(
        "",
        concatenate_tables([split.table for split in splits]),
        [names for split in splits for names in split.label_sets],
        np.concatenate(codes),
        np.concatenate(
            [split.relabelled + row_offsets[index] for index, split in enumerate(splits)]
        ),
        {
            row_offsets[index] + row: text
            for index, split in enumerate(splits)
            for row, text in split.texts.items()
        },
        np.concatenate([split.keep for split in splits]),
        [spans for split in splits for spans in split.spans],
    )


def _add_split_column(table: pa.Table, splits: Sequence[CorrectedSplit]) -> pa.Table:
    if len(splits) == 1 and not _has_misleading_column(table, splits[0].name):
        return table
    names = table.schema.names
    table = table.rename_columns(
        [
            make_unique_name(name, names) if name == split_column.SPLIT_COLUMN else name
            for name in names
        ]
    )
    chunks = [pa.repeat(make_string_scalar(split.name), int(split.keep.sum())) for split in splits]
    return table.append_column(split_column.SPLIT_COLUMN, pa.chunked_array(chunks))


def _has_misleading_column(table: pa.Table, split: str) -> bool:
    """Return whether an import would read other split names from a column such as `subset`."""
    if split_column.SPLIT_COLUMN in map(normalize_column_name, table.column_names):
        return False
    try:
        name = split_column.find_split_column(table.schema, [table])
    except UserError:
        return True
    if name is None:
        return False
    return any(other != split for other, _ in split_column.partition_by_split(table, name))


def _write_for_tool(
    tool: str, splits: Sequence[CorrectedSplit], columns: Columns, task: Task, file: IO[bytes]
) -> None:
    if task.has_spans or task.paired:
        raise UserError(f"The format for {tool} holds single texts with labels, not {task}.")
    merged = _merge_splits(splits)
    table = _add_split_column(merged.drop_excluded(apply_text_corrections(merged, columns)), splits)
    table = group_column.add_marker(table, columns.group, task.kind)
    extra_columns = [
        name for name in table.column_names if name not in (columns.text, columns.label)
    ]
    cells = {name: get_column_values(table, name) for name in extra_columns}
    label_sets = [
        merged.label_sets[code] if code >= 0 else None for code in merged.codes[merged.keep]
    ]
    rows = (
        (text, label_sets[row], {name: cells[name][row] for name in extra_columns})
        for row, text in enumerate(table[columns.text].to_pylist())
    )
    annotation_tools.write(tool, rows, task, file)


def _write_lossy(
    splits: Sequence[CorrectedSplit],
    columns: Columns,
    task: Task,
    file: IO[bytes],
    notify: Callable[[str], None] | None,
) -> None:
    """Write one split as CoNLL or fastText, and report what the format cannot represent."""
    format_name = "CoNLL" if task.has_spans else "fastText"
    if len(splits) > 1:
        raise UserError(f"{format_name}'s format holds one split. Choose it with --split.")
    (split,) = splits
    table = split.drop_excluded(apply_text_corrections(split, columns))
    if task.has_spans:
        losses = span_export.write_conll(file, table, columns, split.kept_spans)
    else:
        texts = table[columns.text].to_pylist()
        pairs = table[columns.pair].to_pylist() if columns.pair else None
        label_sets = [
            split.label_sets[code] if code >= 0 else None for code in split.codes[split.keep]
        ]
        losses = fasttext.write(file, texts, pairs, label_sets, task.multi_label)
    if columns.group:
        losses["groups"] = f"the column {columns.group!r} was left out"
    for feature, change in losses.items():
        if notify is None:
            raise UserError(
                f"{format_name}'s format cannot hold {feature}. Export to .jsonl instead."
            )
        notify(f"{format_name}'s format cannot hold {feature}: {change}.")
