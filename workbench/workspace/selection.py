"""Select and order a split's rows by search, filters and sorting."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jobs.errors import UserError, make_choice_error
from workbench.data.arrays import argsort_stable, make_string_array, make_string_scalar, to_numpy
from workbench.data.examples import Mask, Positions
from workbench.data.parts import UNLABELLED
from workbench.workspace.predicting.row_predictions import RowPredictions
from workbench.workspace.split import Split

MIN_FUZZY_SCORE = 80
CHUNK_ROW_COUNT = 32_768
THREAD_COUNT = min(8, os.cpu_count() or 1)


class MatchMode(StrEnum):
    """How a search query is matched against texts."""

    SUBSTRING = "substring"
    REGEX = "regex"
    FUZZY = "fuzzy"


class RowStatus(StrEnum):
    """A status that rows can be filtered by. Most values name a mask of `SplitState`."""

    MISPREDICTED = "mispredicted"
    CORRECTED = "corrected"
    DECIDED = "decided"
    UNLABELLED = "unlabelled"
    FLAGGED = "flagged"
    EXCLUDED = "excluded"


@dataclass(frozen=True)
class Selection:
    """A search, filters and a sort order.

    `where` is a column and its required value. `sort` is a column, `length` or `error`.
    """

    search: str = ""
    match: MatchMode = MatchMode.SUBSTRING
    label: str | None = None
    where: tuple[str, str] | None = None
    only: RowStatus | None = None
    sort: str | None = None
    descending: bool = False

    @property
    def needs_predictions(self) -> bool:
        return self.only == RowStatus.MISPREDICTED or self.sort == "error"

    def __str__(self) -> str:
        terms = [
            self.search and f"{self.match} “{self.search}”",
            self.label and f"label {self.label}",
            self.where and "=".join(self.where),
            self.only,
            self.sort and f"by {self.sort} {'↓' if self.descending else '↑'}",
        ]
        return " · ".join(term for term in terms if term)


def select_rows(
    split: Split,
    selection: Selection,
    predictions: RowPredictions | None = None,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> Positions:
    """Return the positions of the rows that match `selection`, in its order.

    Args:
        split: The rows.
        selection: The search, filters and sort order.
        predictions: Required if `selection.needs_predictions`.
        is_cancelled: Polled during a search. Once it returns True, the result is incomplete.

    Raises:
        UserError: `selection` is invalid for `split`, or requires missing predictions.
    """
    if selection.needs_predictions and predictions is None:
        raise UserError(f"No run has predicted {split}. Train one first.")
    is_selected = _apply_filters(split, selection, predictions)
    match_scores = (
        _compute_match_scores(split, selection, is_cancelled) if selection.search else None
    )
    if match_scores is not None:
        is_selected &= match_scores > 0
    if selection.sort:
        order = _compute_sort_order(split, selection, predictions)
        return order[is_selected[order]]
    rows = np.flatnonzero(is_selected)
    if match_scores is not None and selection.match == MatchMode.FUZZY:
        rows = rows[np.argsort(100 - match_scores[rows], kind="stable")]
    return rows


def _apply_filters(split: Split, selection: Selection, predictions: RowPredictions | None) -> Mask:
    is_selected = np.ones(len(split), dtype=bool)
    if selection.label is not None:
        if selection.label not in split.manifest.task.labels:
            raise make_choice_error("label", selection.label, split.manifest.task.labels)
        state = split.get_state()
        has_label = [selection.label in labels for labels in state.label_sets]
        is_selected &= np.array([*has_label, False]).take(state.codes)
    if selection.where:
        is_selected &= _match_value(split.get_column(selection.where[0]), selection.where[1])
    if selection.only == RowStatus.MISPREDICTED and predictions:
        is_selected &= split.get_state().labelled & predictions.find_mispredicted(split)
    elif selection.only == RowStatus.UNLABELLED:
        is_selected &= split.get_state().codes == UNLABELLED
    elif selection.only:
        is_selected &= getattr(split.get_state(), selection.only)
    return is_selected


def _match_value(column: pa.ChunkedArray, value: str) -> Mask:
    """Return the rows whose cell, or any item of a list cell, equals `value` as text."""
    import pyarrow.compute as pc

    is_list = pa.types.is_list(column.type) or pa.types.is_large_list(column.type)
    cells = pc.list_flatten(column) if is_list else column
    if pa.types.is_nested(cells.type):
        raise UserError("A column of nested values cannot be filtered by value.")
    hits = to_numpy(
        pc.indices_nonzero(pc.equal(cells.cast(pa.string()), make_string_scalar(value)))
    )
    mask = np.zeros(len(column), dtype=bool)
    mask[to_numpy(pc.list_parent_indices(column))[hits] if is_list else hits] = True
    return mask


def _compute_match_scores(
    split: Split, selection: Selection, is_cancelled: Callable[[], bool]
) -> np.ndarray:
    """Score how well each row's text or pair matches the search, from 0 (no match) to 100."""
    scorer = _build_scorer(selection)

    def score_column(texts: pa.ChunkedArray) -> np.ndarray:
        def score_chunk(start: int) -> np.ndarray:
            chunk = texts.slice(start, CHUNK_ROW_COUNT)
            return np.zeros(len(chunk), np.uint8) if is_cancelled() else scorer(chunk)

        with ThreadPoolExecutor(THREAD_COUNT) as executor:
            return np.concatenate(
                list(executor.map(score_chunk, range(0, len(texts), CHUNK_ROW_COUNT)))
            )

    columns = split.manifest.columns
    match_scores = score_column(split.table[columns.text])
    if edited_texts := split.get_state().texts:
        match_scores[list(edited_texts)] = scorer(make_string_array(list(edited_texts.values())))
    return (
        np.maximum(match_scores, score_column(split.table[columns.pair]))
        if columns.pair
        else match_scores
    )


def _build_scorer(selection: Selection) -> Callable[[pa.ChunkedArray], np.ndarray]:
    import pyarrow.compute as pc

    query = selection.search
    if selection.match == MatchMode.FUZZY:
        from rapidfuzz import fuzz, process

        def score_fuzzy(texts: pa.ChunkedArray) -> np.ndarray:
            lowered = pc.utf8_lower(texts).to_pylist()
            scores: np.ndarray = process.cdist(
                [query.lower()],
                lowered,
                scorer=fuzz.partial_ratio,
                score_cutoff=MIN_FUZZY_SCORE,
                dtype=np.uint8,
            )[0]
            # `partial_ratio` also finds a short text inside the query, which is no match.
            scores[to_numpy(pc.utf8_length(texts)) < len(query) * MIN_FUZZY_SCORE / 100] = 0
            return scores

        return score_fuzzy

    # Arrow's regular expressions are faster than its plain search. Capitals make case matter.
    literal = "".join(rf"\x{{{ord(character):x}}}" for character in query)
    pattern = query if selection.match == MatchMode.REGEX else literal

    def score_exact(texts: pa.ChunkedArray) -> np.ndarray:
        try:
            hits = pc.match_substring_regex(texts, pattern, ignore_case=query == query.lower())
        except pa.ArrowInvalid as error:
            raise UserError(str(error)) from error
        return to_numpy(hits).view(np.uint8)

    return score_exact


def _compute_sort_order(
    split: Split, selection: Selection, predictions: RowPredictions | None
) -> Positions:
    import pyarrow.compute as pc

    columns = split.manifest.columns
    state = split.get_state()
    keys: NDArray[np.number]
    if selection.sort in (columns.label, "labels"):
        label_sets = state.label_sets
        ranks = np.argsort(sorted(range(len(label_sets)), key=label_sets.__getitem__))
        keys = np.r_[ranks, len(ranks)].astype(np.int32)[state.codes]
    elif selection.sort == "error" and predictions:
        keys = predictions.compute_error_scores(split)
    elif selection.sort == "length" and "length" not in split.table.column_names:
        keys = to_numpy(pc.utf8_length(split.table[columns.text])).copy()
        keys[list(state.texts)] = [len(text) for text in state.texts.values()]
    else:
        column = split.get_column(str(selection.sort))
        if pa.types.is_nested(column.type):
            raise UserError(f"{selection.sort} holds nested values, which have no order.")
        direction = "descending" if selection.descending else "ascending"
        return to_numpy(pc.array_sort_indices(_cast_for_sorting(column), order=direction)).astype(
            np.intp
        )
    return argsort_stable(-keys if selection.descending else keys)


def _cast_for_sorting(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast a text column to numbers if possible, since delimited files are stored as text."""
    import pyarrow.compute as pc

    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if not pa.types.is_string(column.type):
        return column
    is_blank = pc.equal(column, make_string_scalar(""))
    try:
        return pc.if_else(is_blank, pa.nulls(1, pa.string())[0], column).cast(pa.float64())
    except pa.ArrowInvalid:
        return column
