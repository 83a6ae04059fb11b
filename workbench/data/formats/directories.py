"""Reader for directories of text files, laid out as `[SPLIT/][LABEL/]FILE`. Each file is a row."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa

from jobs.errors import UserError, make_choice_error
from workbench.data import split_column
from workbench.data.arrays import make_string_array
from workbench.data.formats.parquet import CLASS_NAMES_KEY
from workbench.data.formats.source import (
    MAX_ROW_LENGTH,
    TOO_LONG_MESSAGE,
    SourceFile,
    prefix_errors,
    split_lines,
)
from workbench.data.split_names import get_split_role, is_standard_name

BATCH_SIZE = 1024
PREVIEW_ROWS = 8
MAX_LISTED_PATHS = 5
# Names without a suffix are accepted, because corpora such as 20 Newsgroups number their files.
_TEXT_FILE_PATTERN = re.compile(
    r"(?i)(?!(readme|licen[cs]e)(\.|$))([^.]+|.+\.(txt|text|md)(\.gz)?)"
)
_UNLABELLED_PATTERN = re.compile(r"(?i)unsup(ervised)?|unlabell?ed")

# A file's split, label and path.
FileEntry = tuple[str | None, str | None, Path]


def read(source: SourceFile) -> Iterator[pa.Table]:
    """Read the directory `source.path`, and add a note that lists any skipped paths."""
    skipped: list[Path] = []
    entries = list(
        islice(_iter_entries(source, skipped), PREVIEW_ROWS if source.head_only else None)
    )
    if not entries:
        raise UserError(
            "This directory has no text files, directly or in a subdirectory per label. "
            "Give a file instead."
        )
    has_labels = any(label for _, label, _ in entries)
    note_counts: Counter[str] = Counter()
    for start in range(0, len(entries), BATCH_SIZE):
        source.progress(start / len(entries))
        splits, labels, paths = zip(*entries[start : start + BATCH_SIZE], strict=True)
        texts = [_read_text(source, path, note_counts) for path in paths]
        table = pa.table({"text": make_string_array(texts)})
        if has_labels:
            label_field = pa.field("label", pa.string(), metadata={CLASS_NAMES_KEY: b""})
            table = table.append_column(label_field, make_string_array(labels))
        file_names = [_get_relative_name(source, path) for path in paths]
        table = table.append_column("file", make_string_array(file_names))
        yield (
            table.append_column(split_column.SPLIT_COLUMN, make_string_array(splits))
            if splits[0]
            else table
        )
    if not has_labels:
        source.notes.append("There are no label directories. Each file is an unlabelled row.")
    source.notes.extend(f"{count:,} of the files: {note}" for note, count in note_counts.items())
    if skipped:
        source.notes.append(_format_skipped_note(source, skipped))


def _format_skipped_note(source: SourceFile, skipped: list[Path]) -> str:
    names = ", ".join(
        _get_relative_name(source, path) + ("/" if path.is_dir() else "")
        for path in skipped[:MAX_LISTED_PATHS]
    )
    if len(skipped) > MAX_LISTED_PATHS:
        names += f" and {len(skipped) - MAX_LISTED_PATHS:,} more"
    return f"Skipped, as not texts with a label: {names}."


def _iter_entries(source: SourceFile, skipped: list[Path]) -> Iterator[FileEntry]:
    """Yield the text files, training split first. Append all other paths to `skipped`."""
    root = source.path
    subdirectories, files = _list_directory(root)
    # An extracted archive adds one top-level directory.
    is_wrapped = len(subdirectories) == 1 and not is_standard_name(subdirectories[0].name)
    if is_wrapped and _has_subdirectories(subdirectories[0]):
        skipped += files
        root = subdirectories[0]
        subdirectories, files = _list_directory(root)
    splits = {path.name.lower(): path for path in subdirectories if is_standard_name(path.name)}
    # A label may be named `test`. A split has subdirectories, or has only splits as siblings.
    has_splits = bool(splits) and (
        len(splits) == len(subdirectories) or all(map(_has_subdirectories, splits.values()))
    )
    if not has_splits:
        yield from _iter_split_entries(root, None, skipped)
        return
    skipped += [path for path in subdirectories if path not in splits.values()]
    skipped += files
    if requested_split := source.options.split:
        if requested_split.lower() not in splits:
            raise make_choice_error(
                "split directory", requested_split, splits, "Or name one of them as the path."
            )
        yield from _iter_split_entries(splits[requested_split.lower()], None, skipped)
        return
    for name in sorted(splits, key=lambda name: get_split_role(name) != "train"):
        yield from _iter_split_entries(splits[name], name, skipped)


def _iter_split_entries(
    directory: Path, split: str | None, skipped: list[Path]
) -> Iterator[FileEntry]:
    """Yield the files in each label subdirectory or, if there is none, in `directory` itself."""
    subdirectories, files = _list_directory(directory)
    if not subdirectories:
        yield from ((split, None, path) for path in _filter_text_files(files, skipped))
        return
    label_directories = []
    for path in subdirectories:
        if _UNLABELLED_PATTERN.fullmatch(path.name):
            skipped.append(path)
        else:
            label_directories.append(path)
    skipped += files
    for label_directory in label_directories:
        label = _decode_name(label_directory.name)
        nested_directories, label_files = _list_directory(label_directory)
        skipped += nested_directories
        yield from ((split, label, path) for path in _filter_text_files(label_files, skipped))


def _filter_text_files(paths: list[Path], skipped: list[Path]) -> Iterator[Path]:
    for path in paths:
        if _TEXT_FILE_PATTERN.fullmatch(path.name):
            yield path
        else:
            skipped.append(path)


def _list_directory(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the subdirectories and the files that are not hidden, sorted by name."""
    with os.scandir(directory) as entries:
        visible = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
    visible.sort(key=lambda entry: entry.name)
    subdirectories = [Path(entry) for entry in visible if entry.is_dir()]
    files = [Path(entry) for entry in visible if not entry.is_dir()]
    return subdirectories, files


def _has_subdirectories(directory: Path) -> bool:
    return bool(_list_directory(directory)[0])


def _get_relative_name(source: SourceFile, path: Path) -> str:
    return _decode_name(path.relative_to(source.path).as_posix())


def _decode_name(name: str) -> str:
    """Replace the bytes of a file name that are not valid UTF-8."""
    return os.fsencode(name).decode(errors="replace")


def _read_text(source: SourceFile, path: Path, note_counts: Counter[str]) -> str:
    file = SourceFile(path, source.options)
    with prefix_errors(_get_relative_name(source, path)), file.open_text() as stream:
        text = stream.read(MAX_ROW_LENGTH)
        if len(text) == MAX_ROW_LENGTH:
            raise UserError(TOO_LONG_MESSAGE)
    note_counts.update(file.notes)
    return "\n".join(split_lines(text)).rstrip("\n")
