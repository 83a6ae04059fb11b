"""Infer the columns' roles and the span task, from column names and sampled cells."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import pyarrow as pa

from jobs.errors import UserError
from workbench.data import group_column, span_cells
from workbench.data.columns import (
    LABEL_NAMES,
    TEXT_NAMES,
    ImportOptions,
    normalize_column_name,
    resolve_column,
    select_columns,
)
from workbench.data.examples import SPAN_KINDS, TaskKind
from workbench.data.parts import Columns
from workbench.data.tables import make_unique_name

TOKEN_NAMES = ("tokens", "words")
TAG_NAMES = ("nertags", "tags", "ner", "nertag", "biotags", "iobtags")
ENTITY_NAMES = ("spans", "entities", "ents")
ANSWER_NAMES = ("answers",)
CONTEXT_NAMES = ("context", "passage", "paragraph")
SAMPLE_ROW_COUNT = 1000

CellShape = Literal["tags", "entities", "answers", "empty", "other"]


def assign_roles(
    schema: pa.Schema,
    tables: Iterable[pa.Table],
    options: ImportOptions,
    existing: Columns | None = None,
) -> tuple[Columns, TaskKind | None]:
    """Infer the role of each column, and whether the task has spans.

    Args:
        schema: The source's schema.
        tables: Its rows. They are iterated more than once.
        options: The user's import options, which take precedence.
        existing: The columns of the dataset being extended, if any.

    Returns:
        The columns, and `tagging` or `qa` for a span task, or else None.

    Raises:
        UserError: A required column is missing or ambiguous, or `options` conflict.
    """
    names = schema.names
    tokens = _find_token_column(names, tables, options)
    label, shape = _find_span_column(names, tables, options, existing, tokens)
    context = _find_column(names, CONTEXT_NAMES)
    question = _find_column(names, ["question"])
    kind = options.task if options.task in SPAN_KINDS else None
    if options.task is None and label:
        kind = "qa" if shape == "answers" else "tagging"
    elif options.task is None and context and question and not options.roles and not existing:
        kind = None if any(_find_column(names, tier) for tier in LABEL_NAMES) else "qa"

    if kind == "qa" or (options.task == "text" and context and question and not options.text):
        paired = kind or existing is None or existing.pair
        pair = options.pair or (question if paired else None)
        options = replace(options, text=options.text or context, pair=pair)
    has_existing_group = (
        existing and existing.group and _find_column(names, [normalize_column_name(existing.group)])
    )
    if not options.group and not has_existing_group:
        marked_group = group_column.read_marker(names, tables)
        groups = [marked_group] if marked_group else group_column.find_by_name(names, kind)
        if len(groups) == 1 and groups[0] not in _get_given_columns(names, options):
            options = replace(options, group=groups[0])

    has_text = any(_find_column(names, tier) for tier in TEXT_NAMES)
    prefers_tokens = (
        options.text or not has_text or shape == "tags" or (existing and existing.tokens)
    )
    if tokens and prefers_tokens and not (shape == "entities" and has_text and not options.text):
        options = replace(options, text=tokens)
    else:
        tokens = None
    if kind:
        unlabelled = ImportOptions(options.text, options.pair, group=options.group, task="text")
        columns = replace(select_columns(names, unlabelled, existing), label=label)
        if kind == "qa" and columns.pair is None:
            raise UserError("Cannot tell which column is the question. Give it with --pair.")
        if kind == "tagging" and options.pair:
            raise UserError("Tagging takes one text per row. Leave out --pair.")
        columns = columns if kind == "qa" else replace(columns, pair=None)
    else:
        columns = select_columns(names, options, existing)
    if tokens:
        columns = replace(columns, text=make_unique_name("text", names), tokens=tokens)
    return columns, kind


def _find_column(names: Sequence[str], keys: Iterable[str]) -> str | None:
    return next(
        (name for name_key in keys for name in names if normalize_column_name(name) == name_key),
        None,
    )


def _get_given_columns(names: Sequence[str], options: ImportOptions) -> list[str]:
    roles = replace(options, label=None).roles if options.task == "text" else options.roles
    return [resolve_column(role, column, names) for role, column in roles.items()]


def _find_token_column(
    names: Sequence[str], tables: Iterable[pa.Table], options: ImportOptions
) -> str | None:
    name = (
        resolve_column("text", options.text, names)
        if options.text
        else _find_column(names, TOKEN_NAMES)
    )
    is_candidate = name and (
        options.text or options.task == "tagging" or normalize_column_name(name) in TOKEN_NAMES
    )
    return name if name and is_candidate and _infer_shape(tables, name) == "tags" else None


def _find_span_column(
    names: Sequence[str],
    tables: Iterable[pa.Table],
    options: ImportOptions,
    existing: Columns | None,
    tokens: str | None,
) -> tuple[str | None, CellShape]:
    """Return the span column and its shape, unless a column of class labels takes precedence."""
    if options.graph or options.task in ("text", "classification"):
        return None, "other"
    tag_names = TAG_NAMES if options.task != "qa" else ()
    entity_names = ENTITY_NAMES if options.task != "qa" else ()
    answer_names = ANSWER_NAMES if options.task != "tagging" else ()
    label_names = list(LABEL_NAMES[0])
    if existing and existing.label:
        label_names.insert(0, normalize_column_name(existing.label))
    keys = dict.fromkeys([*label_names, *tag_names, *entity_names, *answer_names])
    candidates = [name for name_key in keys if (name := _find_column(names, [name_key]))]
    for name in [resolve_column("label", options.label, names)] if options.label else candidates:
        shape = _infer_shape(tables, name)
        if shape == "tags" and (
            tokens or options.task == "tagging" or normalize_column_name(name) == TAG_NAMES[0]
        ):
            if (
                options.task
                or normalize_column_name(name) in TAG_NAMES
                or _is_token_aligned(tables, name, tokens)
            ):
                return name, shape
        elif shape in ("entities", "answers"):
            return name, shape
        elif shape == "empty" and normalize_column_name(name) in (*entity_names, *answer_names):
            return name, "answers" if normalize_column_name(name) in ANSWER_NAMES else "entities"
        if normalize_column_name(name) in answer_names and _find_column(names, CONTEXT_NAMES):
            return name, "answers"
        if options.task and (options.label or normalize_column_name(name) not in label_names):
            return name, shape
        if not options.task and normalize_column_name(name) in label_names:
            break
    return None, "other"


def _is_token_aligned(tables: Iterable[pa.Table], name: str, tokens: str | None) -> bool:
    """Return whether the column has one item per token, unlike a column of label sets."""
    head = next(iter(tables)).slice(0, SAMPLE_ROW_COUNT)
    rows = zip(
        span_cells.read_cells(head, name), span_cells.read_cells(head, tokens or name), strict=True
    )
    return all(
        len(cell) == len(row_tokens or ()) for cell, row_tokens in rows if isinstance(cell, list)
    )


def _infer_shape(tables: Iterable[pa.Table], name: str) -> CellShape:
    """Classify the column by its first non-empty cell. Any flat list counts as `tags`."""
    for table in tables:
        for start in range(0, table.num_rows, SAMPLE_ROW_COUNT):
            for cell in span_cells.read_cells(table.slice(start, SAMPLE_ROW_COUNT), name):
                if isinstance(cell, dict) and "answer_start" in cell:
                    return "answers"
                if cell is None or cell == []:
                    continue
                if isinstance(cell, list) and span_cells.is_tag_sequence(cell):
                    return "tags"
                with suppress(UserError):
                    match span_cells.get_span_items(cell):
                        case []:
                            continue
                        case [{"answer_start": _}, *_]:
                            return "answers"
                        case [dict(item), *_] if not item.keys().isdisjoint(span_cells.START_KEYS):
                            return "entities"
                        case [[int(), int(), str()], *_]:
                            return "entities"
                return "other"
    return "empty"
