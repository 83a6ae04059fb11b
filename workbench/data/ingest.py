"""Import files or Arrow tables as parts, and preview the first rows of a file."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa

from jobs.errors import UserError
from workbench.data import formats, group_column, guards, labels, roles, split_column
from workbench.data.columns import ImportOptions, format_column_list, normalize_column_name
from workbench.data.examples import TaskKind
from workbench.data.formats import parquet
from workbench.data.formats.source import SourceFile, prefix_errors
from workbench.data.part_writer import PartWriter, Spool, coerce_text_columns, spool_tables
from workbench.data.parts import Columns, Part
from workbench.data.span_cells import RowError
from workbench.data.split_names import DefaultSplit
from workbench.data.tables import concatenate_tables

type ImportSource = Path | pa.Table
ProgressCallback = Callable[[float], None]

NO_ROWS_MESSAGE = "There are no rows."
# The approximate fraction of the time spent reading a source; the rest is spent writing parts.
READ_FRACTION = 0.7
PREVIEW_ROW_COUNT = 5


@dataclass(frozen=True)
class ImportedPart:
    """A part that an import has written.

    Attributes:
        split: The split that it belongs to.
        part: Its files.
        multi_label: Whether the labels were parsed as sets.
        notes: Messages for the user about what was inferred.
        headerless: The names assigned to the columns, if the file had no header.
        unused_labels: Labels of the task that the files declare and no row has.
    """

    split: str
    part: Part
    multi_label: bool
    notes: tuple[str, ...]
    headerless: Sequence[str] = ()
    unused_labels: Sequence[str] = ()


@dataclass(frozen=True)
class ImportPreview:
    """A file's first rows with the selected `columns`, or the `error` that prevents its import."""

    table: pa.Table
    columns: Columns | None
    error: str | None
    split_column: str | None = None


def ingest_sources(
    sources: Sequence[ImportSource],
    options: ImportOptions,
    directory: Path,
    *,
    existing: Columns | None = None,
    known_labels: Sequence[str] = (),
    multi_label: bool = False,
    headerless: Sequence[str] = (),
    default_splits: Sequence[DefaultSplit] = (),
    known_contents: guards.KnownContentHashes = tuple,
    progress: ProgressCallback | None = None,
) -> list[ImportedPart]:
    """Write one part per split of each source. After an error, no part remains.

    Args:
        sources: The files or tables to import.
        options: The user's import options.
        directory: The directory in which each part gets a new subdirectory.
        existing: The columns of the dataset being extended, if any.
        known_labels: That dataset's labels.
        multi_label: Whether that dataset is multi-label.
        headerless: The column names that its files without a header were assigned.
        default_splits: One split per source. By default, all are `train`.
        known_contents: The content hashes of earlier rows, used to recognize formula guards.
        progress: Called with the completed fraction.

    Returns:
        The parts, in the order of `sources`.

    Raises:
        UserError: A source is empty or malformed, or its columns, splits or labels are ambiguous.
    """
    report = progress or (lambda fraction: None)
    directory.mkdir(parents=True, exist_ok=True)
    written: list[tuple[str, PartWriter, list[str]]] = []
    declared_labels: set[str] = set()
    with ExitStack() as rollback:
        for index, source in enumerate(sources):

            def report_source(fraction: float, completed_count: int = index) -> None:
                report((completed_count + fraction) / len(sources))

            def report_reading(
                fraction: float, report_source: ProgressCallback = report_source
            ) -> None:
                report_source(READ_FRACTION * fraction)

            with prefix_errors(_get_source_name(source)):
                notes: list[str] = []
                if isinstance(source, Path):
                    file = SourceFile(source, options, False, report_reading, notes, headerless)
                    file.keep_guards = True
                    tables = formats.read(file)
                else:
                    file = None
                    tables = parquet.read_table(source)
                with spool_tables(tables, directory) as spool:
                    columns, kind, split_column_name = _infer_layout(
                        spool, options, existing, notes
                    )
                    batches: Iterable[pa.Table] = spool
                    if guards.has_guards(spool, columns, file, known_contents, notes):
                        batches = map(guards.remove_guards, spool)
                    if group_column.read_marker(spool.schema.names, spool):
                        batches = (
                            table.drop_columns(group_column.MARKER_COLUMN) for table in batches
                        )
                    default = default_splits[index] if default_splits else DefaultSplit()
                    split = "" if split_column_name else options.split or default.resolve(notes)
                    create_writer = partial(PartWriter, directory, columns, spool.schema, kind)
                    batches = _report_writing(batches, len(spool.sizes), report_source)
                    writers = _write_splits(
                        batches, create_writer, split, split_column_name, rollback
                    )
            headerless = file.headerless if file else ()
            if file and columns.label and not kind:
                declared_labels |= file.declared_labels
            for split, writer in writers.items():
                if writer.empty_text_count:
                    notes.append(
                        f"Rows with empty text, kept in {split}: {writer.empty_text_count:,}."
                    )
                prefix = f"{_get_source_name(source)}: " if len(sources) > 1 else ""
                written.append((split, writer, [prefix + note for note in notes]))
                existing = existing or writer.columns
                notes = []

        # Labels are parsed last and jointly, since one file can disambiguate another's cells.
        with prefix_errors(", ".join(map(_get_source_name, sources))):
            all_writers = [writer for _, writer, _ in written]
            parsed, spelling, notes = _parse_labels(all_writers, options, known_labels, multi_label)
        written[0][2].extend(notes)
        unused_labels = labels.find_unused_labels(
            declared_labels, parsed, known_labels, options.keep_case
        )
        results = [
            ImportedPart(
                split,
                writer.finish(parsed, spelling),
                parsed.multi_label,
                tuple(notes),
                headerless,
                unused_labels,
            )
            for split, writer, notes in written
        ]
        rollback.pop_all()
    return results


def preview_file(
    path: Path,
    options: ImportOptions,
    existing: Columns | None = None,
    headerless: Sequence[str] = (),
) -> ImportPreview:
    """Read the first rows of `path` and infer its columns. Errors are returned, not raised."""
    head = pa.Table.from_batches([], pa.schema([]))
    try:
        with prefix_errors(path.name):
            tables: list[pa.Table] = []
            file = SourceFile(path, options, head_only=True, headerless=headerless)
            for table in formats.read(file):
                tables.append(table)
                if sum(map(len, tables)) >= PREVIEW_ROW_COUNT:
                    break
            if not tables:
                raise UserError(NO_ROWS_MESSAGE)
            block = concatenate_tables(tables)
            head = block.slice(0, PREVIEW_ROW_COUNT)
            columns, _ = roles.assign_roles(block.schema, [block], options, existing)
            unassigned = [field for field in block.schema if field.name not in astuple(columns)]
            split_column_name = (
                None if options.split else split_column.find_split_column(unassigned, [block])
            )
            return ImportPreview(
                coerce_text_columns(head, columns), columns, None, split_column_name
            )
    except UserError as error:
        return ImportPreview(head, None, str(error))


def _parse_labels(
    writers: Sequence[PartWriter],
    options: ImportOptions,
    known_labels: Sequence[str],
    multi_label: bool,
) -> tuple[labels.ParsedLabels, dict[str, str], list[str]]:
    """Return the parsed class labels, the spelling of each entity label, and notes on both."""
    multi_label_option = options.multi_label
    if (
        multi_label_option is None
        and not multi_label
        and all(writer.has_classes for writer in writers)
    ):
        multi_label_option = False
    class_counts = sum((writer.cell_counts for writer in writers if not writer.kind), Counter())
    parsed = labels.parse_labels(
        class_counts, multi_label_option, known_labels, multi_label, options.keep_case
    )
    entity_counts = sum((writer.cell_counts for writer in writers if writer.kind), Counter())
    spelling, merge_notes = labels.resolve_spellings(
        {cell: cell or () for cell in entity_counts}, entity_counts, known_labels, options.keep_case
    )
    return parsed, spelling, [*parsed.notes, *merge_notes]


def _get_source_name(source: ImportSource) -> str:
    return source.name if isinstance(source, Path) else "The table"


def _report_writing(
    tables: Iterable[pa.Table], table_count: int, progress: ProgressCallback
) -> Iterator[pa.Table]:
    for completed_count, table in enumerate(tables, 1):
        yield table
        progress(READ_FRACTION + (1 - READ_FRACTION) * completed_count / table_count)


def _write_splits(
    tables: Iterable[pa.Table],
    create_writer: Callable[[], PartWriter],
    default_split: str,
    split_column_name: str | None,
    rollback: ExitStack,
) -> dict[str, PartWriter]:
    """Write one source's rows, by the column `split_column_name` or else to `default_split`."""
    writers: dict[str, PartWriter] = {}
    row_counts: Counter[str] = Counter()
    for table in tables:
        rows_by_split: Iterable[tuple[str, pa.Table]] = [(default_split, table)]
        if split_column_name:
            rows_by_split = split_column.partition_by_split(table, split_column_name)
        for split, rows in rows_by_split:
            if split not in writers:
                writers[split] = create_writer()
                rollback.callback(writers[split].discard)
            try:
                writers[split].write_batch(rows)
            except RowError as error:
                raise error.with_location(
                    rows, row_counts[split], split_column_name and split
                ) from None
            row_counts[split] += rows.num_rows
    return writers


def _infer_layout(
    spool: Spool, options: ImportOptions, existing: Columns | None, notes: list[str]
) -> tuple[Columns, TaskKind | None, str | None]:
    """Return the columns' roles, the span task if any, and the split column if any."""
    if not spool.sizes:
        raise UserError(NO_ROWS_MESSAGE)
    columns, kind = roles.assign_roles(spool.schema, spool, options, existing)
    unassigned = [field for field in spool.schema if field.name not in astuple(columns)]
    split_column_name = None if options.split else split_column.find_split_column(unassigned, spool)
    if split_column_name and normalize_column_name(split_column_name) != split_column.SPLIT_COLUMN:
        notes.append(
            f"The splits are from the column {split_column_name!r}. For one split, give --split."
        )
    assigned = (*astuple(columns), split_column_name, group_column.MARKER_COLUMN)
    unused = [name for name in spool.schema.names if name not in assigned]
    if columns.label is None and options.task in (None, kind) and unused:
        notes.append(
            "No column is named like a label, so the rows are unlabelled. "
            f"To use one, give --label: {format_column_list(spool.schema.names)}."
        )
    elif columns.label and not (kind or options.task or options.label or options.graph):
        for name in unused:
            if normalize_column_name(name) in roles.TAG_NAMES[:1] + roles.ENTITY_NAMES[:1]:
                notes.append(f"The labels are in {columns.label!r}. For {name!r}: --task tagging.")
    return columns, kind, split_column_name
