"""Formula guards: a leading apostrophe that stops a spreadsheet from running text as a formula.

A formula that already starts with apostrophes gets one more, so that guarding is reversible.
"""

import pyarrow as pa
import pyarrow.compute as pc

_FORMULA_PATTERN = r"'*[=+\-@\t\r]"
_NEGATIVE_NUMBER_PATTERN = r"^-\d+(\.\d+)?$"


def add_guards(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Prefix an apostrophe to each cell that starts like a formula, except negative numbers."""
    guarded = pc.replace_substring_regex(cells, f"(?s)^({_FORMULA_PATTERN}.*)", r"'\1")
    return pc.if_else(pc.match_substring_regex(cells, _NEGATIVE_NUMBER_PATTERN), cells, guarded)


def remove_guards(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Remove the apostrophes that `add_guards` adds."""
    mask = is_guarded(cells)
    if not pc.any(mask).as_py():
        return cells
    return pc.if_else(mask, pc.utf8_slice_codeunits(cells, 1), cells)


def is_guarded(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a mask of the cells that start with an apostrophe followed by a formula."""
    has_apostrophe = pc.starts_with(cells, "'")
    # The regular expression is several times slower, and most columns have no such cell.
    if not pc.any(has_apostrophe).as_py():
        return has_apostrophe
    return pc.match_substring_regex(cells, f"^'{_FORMULA_PATTERN}")


def is_unguarded_formula(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a mask of the unguarded formulas, which `add_guards` never outputs."""
    is_formula = pc.match_substring_regex(cells, r"^[=+\-@\t\r]")
    return pc.and_not(is_formula, pc.match_substring_regex(cells, _NEGATIVE_NUMBER_PATTERN))
