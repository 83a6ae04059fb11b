"""The table operations of a transform: filtering, joining and rewriting texts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import regex
from numpy.typing import NDArray

from jobs.errors import UserError
from workbench.corpus import gender
from workbench.corpus.shuffling import shuffle_words
from workbench.corpus.transform.options import TransformOptions
from workbench.data.arrays import extend_hashes, make_string_array, to_arrow
from workbench.data.columns import resolve_column
from workbench.data.duplicates import combine_text_keys, compute_text_keys
from workbench.data.examples import Mask, Positions
from workbench.data.part_writer import compute_content_hashes
from workbench.data.parts import Columns
from workbench.data.span_cells import read_cells
from workbench.data.tables import (
    concatenate_tables,
    get_column_values,
    make_unique_name,
    replace_column,
    to_text,
)
from workbench.workspace.dataset import Dataset
from workbench.workspace.split import Split

# Tables are processed in chunks, so that their texts are never all Python strings at once.
CHUNK_ROWS = 10_000
EVIDENCE_COLUMN = "evidence"
# Scripts without spaces between words, in which a word can start at any character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD_START = rf"(?<![[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]])"

ProgressCallback = Callable[[float], None]
RowTexts = tuple[str, ...]
Keys = NDArray[np.uint64]


def iter_table_chunks(
    table: pa.Table, progress: ProgressCallback = lambda fraction: None
) -> Iterator[pa.Table]:
    """Yield `table` in chunks of `CHUNK_ROWS` rows. An empty table yields one empty chunk."""
    row_count = max(table.num_rows, 1)
    for start in range(0, row_count, CHUNK_ROWS):
        progress(start / row_count)
        yield table.slice(start, CHUNK_ROWS)


def replace_texts(table: pa.Table, column: str, texts: Sequence[str]) -> pa.Table:
    """Replace `column` with `texts`, in chunks, because one Arrow array holds at most 2 GB."""
    chunks = [
        make_string_array(texts[start : start + CHUNK_ROWS])
        for start in range(0, len(texts), CHUNK_ROWS)
    ]
    return replace_column(table, column, pa.chunked_array(chunks, pa.string()))


def compile_keyword_pattern(keywords: Sequence[str]) -> regex.Pattern[str]:
    """Compile a pattern for words that start with any of `keywords`, in NFC or NFD form."""
    spellings = {normalize(form, keyword) for keyword in keywords for form in ("NFC", "NFD")}
    alternatives = "|".join(map(regex.escape, sorted(spellings)))
    return regex.compile(f"{_WORD_START}(?:{alternatives})", regex.V1 | regex.IGNORECASE)


@dataclass
class RowFilter:
    """Filter a dataset's splits in turn. Deduplication also considers the earlier splits."""

    options: TransformOptions
    notify: Callable[[str], None]
    # For each row kept so far: the hash of its texts, and the hash of its texts and labels.
    _seen: Keys = field(default_factory=lambda: np.empty((0, 2), np.uint64))

    def select_rows(
        self, split: Split, table: pa.Table, columns: Columns, progress: ProgressCallback
    ) -> Mask:
        """Return which rows of `table`, the non-excluded rows of `split`, pass the filters."""
        options = self.options
        current = split.get_state()
        rows = np.flatnonzero(~current.excluded)
        kept = np.ones(table.num_rows, bool)
        if options.label:
            has_label = [not set(options.label).isdisjoint(labels) for labels in current.label_sets]
            kept &= np.array([*has_label, False])[current.codes[rows]]
        if (
            options.keyword
            or options.without
            or options.min_words
            or options.max_words
            or options.deduplicate
        ):
            keys = []
            start = 0
            for chunk in iter_table_chunks(table, progress):
                chunk_rows = slice(start, start + chunk.num_rows)
                start += chunk.num_rows
                texts = _get_row_texts(split, rows[chunk_rows], chunk, columns)
                kept[chunk_rows] &= _match_text_filters(texts, options)
                if options.deduplicate:
                    text_columns = list(zip(*texts, strict=True)) or [()]
                    keys.append(combine_text_keys(compute_text_keys(text_columns)))
            if options.deduplicate:
                row_keys = np.concatenate(keys)[kept]
                labelled_keys = extend_hashes(row_keys, split.hash_labels()[rows[kept]])
                kept[kept.copy()] = self._find_new_rows(
                    split, np.column_stack([row_keys, labelled_keys])
                )
        if options.sample:
            shuffled_rows = np.random.default_rng(options.seed).permutation(np.flatnonzero(kept))
            kept[shuffled_rows[options.sample :]] = False
        return kept

    def _find_new_rows(self, split: Split, keys: Keys) -> Mask:
        """Return which rows are not duplicates of an earlier row.

        A copy with different labels is kept, because dropping it would resolve the conflict
        arbitrarily.
        """
        seen_count = len(self._seen)
        self._seen = np.concatenate([self._seen, keys])
        is_new_text, is_new = (_is_first_occurrence(hashes)[seen_count:] for hashes in self._seen.T)
        message = f"Repeats dropped from {split.name}: {(~is_new).sum():,}."
        if conflict_count := int((is_new & ~is_new_text).sum()):
            message += f" Kept, as their labels differ from a copy's: {conflict_count:,}."
        self.notify(message)
        return is_new


def _get_row_texts(
    split: Split, rows: Positions, table: pa.Table, columns: Columns
) -> list[RowTexts]:
    if columns.tokens:
        return [(text,) for text in split.get_examples(rows).texts]
    text_columns = [get_column_values(table, name) for name in (columns.text, columns.pair) if name]
    return list(zip(*text_columns, strict=True))


def _match_text_filters(texts: list[RowTexts], options: TransformOptions) -> Mask:
    kept = np.ones(len(texts), bool)
    for keywords, should_match in ((options.keyword, True), (options.without, False)):
        if keywords:
            search = compile_keyword_pattern(keywords).search
            kept &= np.array([any(map(search, row)) for row in texts], bool) == should_match
    if options.min_words or options.max_words:
        word_counts = np.array([len(row[0].split()) for row in texts])
        kept &= (word_counts >= options.min_words) & (word_counts <= (options.max_words or np.inf))
    return kept


def _is_first_occurrence(keys: Keys) -> Mask:
    is_first = np.zeros(len(keys), bool)
    is_first[np.unique(keys, return_index=True)[1]] = True
    return is_first


def join_dataset(
    table: pa.Table, other: Dataset, on: str, sentences: str, notify: Callable[[str], None]
) -> pa.Table:
    """Left-join `table` with all splits of `other`.

    Args:
        table: The left table.
        other: The dataset whose columns are appended.
        on: The key: a column of both, or `LEFT=RIGHT`.
        sentences: A column of sentence indices, from which an evidence column is built, or "".
        notify: Receives the number of unmatched rows.

    Raises:
        UserError: If a key is not unique in `other`, or no row matches.
    """
    right = concatenate_tables([other.to_arrow(name) for name in other.splits])
    roles = other.manifest.columns
    left_key, _, right_key = on.partition("=")
    left_key = resolve_column("on", left_key, table.column_names)
    right_key = resolve_column("on", right_key or left_key, right.column_names)
    row_by_key: dict[str, int] = {}
    for row, key in enumerate(_get_join_keys(right, right_key)):
        if key and row_by_key.setdefault(key, row) != row:
            raise UserError(f"{other.name} has {right_key} {key!r} twice. A key must be unique.")
    matches = np.array(
        [row_by_key.get(key, -1) for key in _get_join_keys(table, left_key)], np.int64
    )
    if len(matches) and (matches < 0).all():
        raise UserError(f"No {left_key} is among the values of {right_key} in {other.name}.")
    if unmatched_count := int((matches < 0).sum()):
        notify(f"Rows without a match in {other.name}, kept with empty cells: {unmatched_count:,}.")
    matched = right.take(to_arrow(matches, matches >= 0)).drop_columns(right_key)

    if sentences:
        selection = read_cells(table, resolve_column("sentences", sentences, table.column_names))
        sentence_lists = get_column_values(
            matched, roles.tokens or _find_sentence_column(matched, other.name)
        )
        evidence = [
            _select_sentences(row_sentences, row_selection, row)
            for row, (row_sentences, row_selection) in enumerate(
                zip(sentence_lists, selection, strict=True)
            )
        ]
        matched = matched.append_column(
            make_unique_name(EVIDENCE_COLUMN, matched.column_names), make_string_array(evidence)
        )
    if roles.tokens and roles.text in matched.column_names:
        names = [roles.tokens if name == roles.text else name for name in matched.column_names]
        matched = matched.rename_columns(names).remove_column(
            matched.column_names.index(roles.tokens)
        )
    for schema_field, column in zip(matched.schema, matched.columns, strict=True):
        name = (
            f"{other.name}_{schema_field.name}"
            if schema_field.name in table.column_names
            else schema_field.name
        )
        table = table.append_column(
            schema_field.with_name(make_unique_name(name, table.column_names)), column
        )
    return table


def _get_join_keys(table: pa.Table, column: str) -> list[str]:
    """Return the join keys as strings, so that 7 in a CSV file matches 7 in a JSON file."""
    return [to_text(cell).strip() for cell in get_column_values(table, column)]


def _find_sentence_column(table: pa.Table, dataset: str) -> str:
    names = [field.name for field in table.schema if field.type == pa.list_(pa.string())]
    if len(names) != 1:
        raise UserError(f"Import {dataset} with --text naming its column of sentence lists.")
    return str(names[0])


def _select_sentences(sentences: list[str] | None, selection: Any, row: int) -> str:
    """Join the selected sentences. `selection` has 0-based indices, or objects with one each."""
    if not isinstance(selection, list):
        selection = [] if selection in (None, "") else [selection]
    indices = set()
    for item in selection:
        numbers = [
            value
            for value in (item.values() if isinstance(item, dict) else [item])
            if type(value) is int
        ]
        if len(numbers) != 1 or (sentences and not 0 <= numbers[0] < len(sentences)):
            raise UserError(f"Row {row}: {to_text(item)[:60]} is not a valid sentence index.")
        indices.add(numbers[0])
    return " ".join(sentences[index] for index in sorted(indices)) if sentences else ""


def rewrite_table(
    table: pa.Table, columns: Columns, options: TransformOptions, progress: ProgressCallback
) -> tuple[pa.Table, Columns]:
    """Apply the gender, case and shuffle options, and return the table and its column roles."""
    if not options.changes_texts:
        return table, columns
    names = [name for name in (columns.text, columns.pair) if name]
    group = columns.group
    if options.gender == "both":
        group = group or make_unique_name("group", table.column_names)
    chunks = []
    for chunk in iter_table_chunks(table, progress):
        chunk = (
            _duplicate_by_gender(chunk, columns, str(group)) if options.gender == "both" else chunk
        )
        for name in names:
            chunk = replace_texts(
                chunk, name, _rewrite_texts(get_column_values(chunk, name), options)
            )
        chunks.append(chunk)
    table = pa.concat_tables(chunks)
    if options.shuffle != "none":
        for name in names:
            table = replace_texts(
                table,
                name,
                shuffle_words(get_column_values(table, name), options.shuffle, options.seed),
            )
    return table, replace(columns, group=group)


def _duplicate_by_gender(table: pa.Table, columns: Columns, group: str) -> pa.Table:
    """Duplicate each row for both genders, in one group so that no split separates them."""
    if columns.group is None:
        ids = [
            f"{content_hash:016x}"
            for content_hash in compute_content_hashes(table, columns).tolist()
        ]
        table = table.append_column(group, make_string_array(ids))
    versions = make_string_array(gender.GENDERS * table.num_rows)
    table = table.take(to_arrow(np.arange(2 * table.num_rows) // 2))
    return table.append_column(make_unique_name("gender", table.column_names), versions)


def _rewrite_texts(texts: list[str], options: TransformOptions) -> list[str]:
    if genders := [option for option in gender.GENDERS if options.gender in (option, "both")]:
        texts = [
            gender.convert_gender(text, genders[index % len(genders)])
            for index, text in enumerate(texts)
        ]
    return [text.lower() for text in texts] if options.lowercase else texts
