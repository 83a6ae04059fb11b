"""Parse the cells of a label column, including lists written as text, into label sets."""

import ast
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from jobs.errors import UserError
from workbench.data.arrays import make_string_scalar, to_numpy
from workbench.data.examples import LabelSet
from workbench.data.parts import UNLABELLED
from workbench.data.tables import get_column_values, is_text_field, to_text

# A raw label cell: a string that may encode a set, a list of labels, or None.
LabelCell = str | tuple[str, ...] | None

SEPARATOR = re.compile(r"(?:(?<!\s)\s++)?[,;|]\s*")
_WEAK_SEPARATOR = re.compile(r"[\s/+]+")
_ZERO_WIDTH_CHARACTERS = dict.fromkeys(map(ord, "\u200b\ufeff"))
_JOIN_DELIMITER = "\0\x1f\0"

DOUBLE_QUOTED = r'"(?:[^"\\]|\\.)*"'
_LIST_ITEM = re.compile(DOUBLE_QUOTED + r"|'(?:[^'\\]|\\.)*'|-?\d++")
# The commas are optional because NumPy prints arrays without them.
_LIST = re.compile(rf"\[\s*+(?:(?:{_LIST_ITEM.pattern})[\s,]*+)*+\]")
_STRAIGHT_QUOTES = str.maketrans("“”‘’", "\"\"''")


def parse_list_literal(text: str) -> list[str] | None:
    """Return the items of a flat list in JSON, Python or NumPy syntax, or None for other `text`."""
    if not _LIST.fullmatch(text):
        return None
    return [_parse_literal(item) for item in _LIST_ITEM.findall(text)]


def parse_lenient_list(text: str) -> list[str] | None:
    """Parse a list literal, or quoted names with curly quotes, other brackets or no brackets."""
    if (items := parse_list_literal(text)) is not None:
        return items
    is_bracketed = text[0] + text[-1] in ("[]", "()", "{}")
    inner = (text[1:-1] if is_bracketed else text).translate(_STRAIGHT_QUOTES).strip()
    items = parse_list_literal(f"[{inner}]") if inner.startswith(("'", '"')) else None
    return items if items and (is_bracketed or len(items) > 1) else None


def _parse_literal(item: str) -> str:
    if item[0] == '"':
        return str(json.loads(item))
    return str(ast.literal_eval(item)) if item[0] == "'" else item


@dataclass(frozen=True)
class ParsedLabels:
    """The result of parsing a label column.

    Attributes:
        sets: The label set of each distinct cell, or None if the cell is unlabelled.
        multi_label: Whether the column holds sets instead of single labels.
        notes: Messages for the user about what was inferred.
    """

    sets: dict[LabelCell, LabelSet | None]
    multi_label: bool
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _QuotedLabel:
    """A name in double quotes, which is a single label even if it contains separators."""

    name: str


def encode_cells(table: pa.Table, column: str) -> tuple[list[LabelCell], NDArray[np.int32]]:
    """Dictionary-encode `column`: return its distinct cells, and each row's index into them."""
    array = table[column]
    if is_text_field(table.field(column)):
        return _dictionary_encode(array)
    if array.type == pa.list_(pa.string()) and not pc.list_flatten(array).null_count:
        # Arrow cannot hash lists, but joining them is much faster than a loop over the rows.
        joined, indices = _dictionary_encode(
            pc.binary_join(array, make_string_scalar(_JOIN_DELIMITER))
        )
        cells: list[LabelCell] = [
            tuple(text.split(_JOIN_DELIMITER)) if isinstance(text, str) else None for text in joined
        ]
        return cells, indices
    index_by_cell: dict[LabelCell, int] = {}
    rows = [
        index_by_cell.setdefault(_to_cell(value), len(index_by_cell))
        for value in get_column_values(table, column)
    ]
    return list(index_by_cell), np.array(rows, dtype=np.int32)


def _to_cell(value: object) -> LabelCell:
    if isinstance(value, list):
        return tuple(_to_label_name(item) or "" for item in value)
    return _to_label_name(value)


def parse_labels(
    counts: Mapping[LabelCell, int],
    multi_label_option: bool | None = None,
    known_labels: Sequence[str] = (),
    known_multi_label: bool = False,
    keep_case: bool = False,
) -> ParsedLabels:
    """Parse the distinct cells of a label column.

    Args:
        counts: The number of rows that have each cell.
        multi_label_option: Whether the user declared the cells to be sets. None infers it.
        known_labels: The labels of the dataset being extended.
        known_multi_label: Whether that dataset is multi-label.
        keep_case: See `resolve_spellings`.

    Raises:
        UserError: A cell is ambiguous, or has several labels in a single-label import.
    """
    parsed = {cell: _parse_cell(cell, multi_label_option, known_labels) for cell in counts}
    if multi_label_option is not False:
        parsed |= _parse_unquoted_lists(parsed, known_labels)
        parsed |= _parse_weakly_separated(
            parsed, known_labels, sets_expected=bool(multi_label_option or known_multi_label)
        )
    texts = [value for value in parsed.values() if isinstance(value, str)]
    known_keys = {_normalize_label(name) for name in known_labels}
    joined = [
        text
        for text in texts
        if SEPARATOR.search(text) and _normalize_label(text) not in known_keys
    ]
    lists = [value for value in parsed.values() if isinstance(value, tuple)]
    notes = []
    if multi_label_option is not None:
        should_split = multi_label_option
    elif not joined:
        should_split = False
    else:
        standalone_labels = {
            *known_labels,
            *(set(texts) - set(joined)),
            *chain.from_iterable(lists),
        }
        should_split = _are_sets(joined, standalone_labels, known_multi_label or bool(lists))
        interpretation = "a set" if should_split else "one label"
        opposite_option = "single" if should_split else "multi"
        notes.append(
            f"{joined[0]!r} was read as {interpretation}. If not, give --{opposite_option}-label."
        )

    to_split = set(joined) if should_split else set()
    names: dict[LabelCell, Sequence[str]] = {}
    for cell, value in parsed.items():
        if isinstance(value, str):
            names[cell] = _split_items(value) if value in to_split else [value]
        elif isinstance(value, _QuotedLabel):
            names[cell] = [value.name]
        elif value is not None:
            names[cell] = value
            if multi_label_option is False and len(set(value)) > 1:
                raise UserError(f"A row has the labels {list(value)}. Leave out --single-label.")

    spelling, merge_notes = resolve_spellings(names, counts, known_labels, keep_case)
    multi_label = multi_label_option
    if multi_label is None:
        multi_label = should_split or bool(lists) or known_multi_label
    sets: dict[LabelCell, LabelSet | None] = dict.fromkeys(counts)
    for cell, cell_names in names.items():
        if cell_names or multi_label:
            sets[cell] = tuple(sorted({spelling[name] for name in cell_names}))
    return ParsedLabels(sets, multi_label, (*notes, *merge_notes))


def quote_label(names: Sequence[str]) -> str | None:
    """Format a single label as a cell, in quotes if it would otherwise be parsed as a set."""
    if names and (SEPARATOR.search(names[0]) or names[0].startswith(tuple("[({\"'“”‘’"))):
        return json.dumps(names[0], ensure_ascii=False)
    return names[0] if names else None


def assign_codes(sets: Sequence[LabelSet]) -> dict[LabelSet | None, int]:
    """Map each of `sets` to its index, and None to `UNLABELLED`."""
    return dict(zip([None, *sets], [UNLABELLED, *range(len(sets))], strict=True))


def _dictionary_encode(array: pa.ChunkedArray) -> tuple[list[LabelCell], NDArray[np.int32]]:
    encoded = pc.dictionary_encode(array.combine_chunks(), null_encoding="encode")
    return encoded.dictionary.to_pylist(), to_numpy(encoded.indices)


def _to_label_name(value: object) -> str | None:
    if isinstance(value, dict | list):
        raise UserError("The label column holds nested values. Choose another with --label.")
    if isinstance(value, float):
        # pandas writes a column of integers that has gaps as floats and NaN.
        return None if np.isnan(value) else to_text(int(value) if value.is_integer() else value)
    return None if value is None else to_text(value)


def _parse_cell(
    cell: LabelCell, multi_label_option: bool | None, known_labels: Sequence[str]
) -> _QuotedLabel | LabelCell:
    """Strip `cell`, and parse it if it is a list or a quoted label."""
    if isinstance(cell, tuple):
        return tuple(name.strip() for name in cell if name.strip())
    text = (cell or "").strip()
    if not text or text in known_labels:
        return text or None
    with suppress(ValueError, SyntaxError):
        if re.fullmatch(DOUBLE_QUOTED, text) and (name := json.loads(text).strip()):
            return _QuotedLabel(name)
        items = parse_lenient_list(text)
        if items is not None and (multi_label_option is not False or len(items) == 1):
            return _parse_cell(tuple(items), multi_label_option, known_labels)
    return text


def _parse_unquoted_lists(
    parsed: Mapping[LabelCell, _QuotedLabel | LabelCell], known_labels: Sequence[str]
) -> dict[LabelCell, LabelCell]:
    """Parse `[nb]` as a list if a cell like `[nb, nn]` exists. Otherwise it is a name: `[CLS]`."""
    lists = {
        cell: tuple(_split_items(text))
        for cell, text in parsed.items()
        if isinstance(text, str)
        and text not in known_labels
        and re.fullmatch(r"\[[^][]*\]|\{[^{}]*\}", text)
    }
    return dict(lists) if any(len(names) > 1 for names in lists.values()) else {}


def _parse_weakly_separated(
    parsed: Mapping[LabelCell, _QuotedLabel | LabelCell],
    known_labels: Sequence[str],
    sets_expected: bool,
) -> dict[LabelCell, LabelCell]:
    """Parse `nb nn` and `nb/nn` as sets if there are other sets and each item is itself a label."""
    texts = {cell: text for cell, text in parsed.items() if isinstance(text, str)}
    lists = [value for value in parsed.values() if isinstance(value, tuple)]
    standalone_keys = set(
        map(_normalize_label, chain(known_labels, *lists, *map(_split_items, texts.values())))
    )
    sets: dict[LabelCell, LabelCell] = {}
    for cell, text in texts.items():
        items = tuple(_WEAK_SEPARATOR.split(text))
        keys = set(map(_normalize_label, items))
        if len(keys) > 1 and keys <= standalone_keys and text not in known_labels:
            sets[cell] = items
    if sets and not (sets_expected or lists or any(map(SEPARATOR.search, texts.values()))):
        raise _make_ambiguity_error(texts[next(iter(sets))])
    return sets


def _make_ambiguity_error(text: str) -> UserError:
    return UserError(
        f"{text!r} could be one label or several. Give --multi-label or --single-label."
    )


def _split_items(text: str) -> list[str]:
    inner = text[1:-1].strip() if text[0] + text[-1] in ("[]", "{}") else text
    return [item for item in SEPARATOR.split(inner) if item]


def _are_sets(joined: Sequence[str], standalone_labels: Iterable[str], sets_expected: bool) -> bool:
    """Return whether cells such as `nb,nn` are sets, given the labels that occur on their own."""
    standalone_keys = {_normalize_label(name) for name in standalone_labels}
    items_by_text = {
        text: [_normalize_label(item) for item in _split_items(text)] for text in joined
    }
    if sets_expected or any(standalone_keys.issuperset(items) for items in items_by_text.values()):
        return True
    item_counts = Counter(item for items in items_by_text.values() for item in items)
    repeated = {item for item, count in item_counts.items() if count > 1}
    shared = repeated | standalone_keys.intersection(item_counts)
    # Prose has a space after each comma, and words that are longer than a language code.
    is_prose = (
        not any(re.search(r",\S|[;|]", text) for text in joined) and max(map(len, item_counts)) > 3
    )
    if is_prose == bool(shared):
        raise _make_ambiguity_error(joined[0])
    return not is_prose


def _normalize_label(name: str, keep_case: bool = False) -> str:
    """Normalize `name`: macOS decomposes å, and pandas writes 1 as 1.0 in a column with nulls."""
    name = " ".join(unicodedata.normalize("NFKC", name).translate(_ZERO_WIDTH_CHARACTERS).split())
    name = name if keep_case else name.casefold()
    return name.removesuffix(".0") if re.fullmatch(r"-?\d+\.0", name) else name


def has_case_variants(names: Sequence[str]) -> bool:
    """Return whether two of `names` differ only in letter case, as `CO` and `Co` do."""
    case_sensitive_keys = {_normalize_label(name, keep_case=True) for name in names}
    return len(set(map(_normalize_label, names))) < len(case_sensitive_keys)


def find_unused_labels(
    declared: Iterable[str], parsed: ParsedLabels, known_labels: Sequence[str], keep_case: bool
) -> list[str]:
    """Return the `declared` labels that no cell has, in the spelling of `known_labels`."""
    used = {name for names in parsed.sets.values() for name in names or ()}
    names = [name.strip() for name in declared if name.strip()]
    spelling, _ = resolve_spellings({None: names}, {None: 1}, [*used, *known_labels], keep_case)
    return sorted(set(spelling.values()) - used)


def resolve_spellings(
    names: Mapping[LabelCell, Sequence[str]],
    counts: Mapping[LabelCell, int],
    known_labels: Sequence[str],
    keep_case: bool = False,
) -> tuple[dict[str, str], list[str]]:
    """Map each label name to its known spelling, or else to its most frequent one.

    Args:
        names: The label names in each cell.
        counts: The number of rows that have each cell.
        known_labels: The labels of the dataset being extended.
        keep_case: Whether letter case distinguishes labels. It also does if `known_labels` has
            case variants. The cells cannot decide this: `CO` and `Co` look the same as `POS` and
            `Pos` from two annotators.

    Returns:
        The mapping, and a note for the user if it changes any name.
    """
    keep_case = keep_case or has_case_variants(known_labels)
    name_counts: Counter[str] = Counter()
    for cell, cell_names in names.items():
        name_counts.update(dict.fromkeys(cell_names, counts[cell]))
    # Ties go to the shortest UTF-8 encoding, and then to lower case, which sorts last.
    ranked = sorted(name_counts, key=lambda name: (name_counts[name], -len(name.encode()), name))
    canonical = {_normalize_label(name, keep_case): name for name in [*ranked, *known_labels]}
    spelling = {
        name: name if name in known_labels else canonical[_normalize_label(name, keep_case)]
        for name in name_counts
    }
    changes = [f"{old!r} → {new!r}" for old, new in spelling.items() if old != new]
    if not changes:
        return spelling, []
    note = f"Spellings of a label merged: {', '.join(changes[:5])}."
    if any(has_case_variants(pair) for pair in spelling.items()):
        note += " If letter case matters, import with --keep-case."
    return spelling, [note]
