"""Array operations: Arrow conversions, chunked access, sorting and hash lookups.

The conversions replace `pa.array`, `pa.scalar` and `Array.to_numpy`, which import pandas and would
add half a second to the app's start-up time.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from workbench.data.examples import Mask, Positions

Hashes = NDArray[np.uint64]

# Intermediate arrays of this many rows fit in the CPU cache.
CHUNK_ROW_COUNT = 65_536
# Up to this many rows, reading cells one by one is faster than grouping them by chunk.
MAX_SCALAR_READS = 1000
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# The size of the bitmap in `_find_candidates`.
SLOTS_PER_HASH = 32
MAX_SLOT_COUNT = 1 << 27


def to_arrow(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """Convert numbers or booleans to an Arrow array that is null where `valid` is false."""
    data = (
        _pack_bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    )
    buffers = [None if valid is None else _pack_bits(valid), data]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def to_numpy(numbers: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """Convert numbers or booleans without nulls to NumPy. The result may be a read-only view."""
    if isinstance(numbers, pa.ChunkedArray):
        # With no chunks, `combine_chunks` would call `pa.array`.
        numbers = pa.concat_arrays([pa.nulls(0, numbers.type), *numbers.chunks])
    if pa.types.is_boolean(numbers.type):
        return to_numpy(numbers.cast(pa.uint8())).view(bool)
    return np.from_dlpack(numbers)


def make_string_array(values: Sequence[str | None]) -> pa.Array:
    """Convert `values` to an Arrow string array. None becomes null."""
    encoded = [value.encode() if value else b"" for value in values]
    buffers = [
        _pack_bits(_get_validity_mask(values)),
        _make_offset_buffer(encoded),
        pa.py_buffer(b"".join(encoded)),
    ]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def make_large_string_array(values: Sequence[bytes]) -> pa.Array:
    """Convert UTF-8 `values` to a string array without nulls or a limit on its total size."""
    offsets = np.zeros(len(values) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, values), np.int64, len(values)), out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.large_string(), len(values), buffers)


def make_string_scalar(value: str) -> pa.Scalar:
    return make_string_array([value])[0]


def infer_array(values: Sequence[Any]) -> pa.Array | None:
    """Convert strings, numbers, booleans or flat lists to an Arrow array.

    Returns:
        The array, or None if no single Arrow type represents all `values` exactly.
    """
    types = set(map(type, values)) - {type(None)}
    if not types:
        return pa.nulls(len(values))
    if types == {str}:
        return make_string_array(values)
    if types == {list}:
        return _infer_list_array(values)
    if types != {bool} and not types <= {int, float}:
        return None
    max_integer = 2**53 if float in types else 2**63 - 1
    if any(type(value) is int and abs(value) > max_integer for value in values):
        return None
    dtype = bool if bool in types else np.float64 if float in types else np.int64
    return to_arrow(np.array([value or 0 for value in values], dtype), _get_validity_mask(values))


def compute_start_offsets(sizes: NDArray[Any]) -> NDArray[Any]:
    """Return the start offset of each of the consecutive segments that have these `sizes`."""
    return np.asarray(np.cumsum(sizes, dtype=np.int64) - sizes)


def concatenate_ranges(starts: NDArray[Any], sizes: NDArray[Any]) -> NDArray[Any]:
    """Concatenate `range(start, start + size)` for each pair of `starts` and `sizes`."""
    return np.asarray(
        np.repeat(starts - compute_start_offsets(sizes), sizes) + np.arange(sizes.sum())
    )


def _infer_list_array(values: Sequence[list[Any] | None]) -> pa.Array | None:
    flat = list(chain.from_iterable(value or [] for value in values))
    types = set(map(type, flat))
    if types <= {str}:
        return make_list_array(make_string_array(flat), values)
    items = infer_array(flat) if types == {int} else None
    return None if items is None else make_list_array(items, values)


def make_list_array(items: pa.Array, template: Sequence[Sequence[object] | None]) -> pa.Array:
    """Group `items` into lists with the lengths of those in `template`, and null for None."""
    buffers = [
        _pack_bits(_get_validity_mask(template)),
        _make_offset_buffer([row or () for row in template]),
    ]
    return pa.Array.from_buffers(pa.list_(items.type), len(template), buffers, children=[items])


def _get_validity_mask(values: Sequence[object]) -> NDArray[np.bool_]:
    return np.array([value is not None for value in values], dtype=bool)


def _pack_bits(flags: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _make_offset_buffer(values: Sequence[Sequence[object]]) -> pa.Buffer:
    return pa.py_buffer(np.cumsum([0, *map(len, values)], dtype=np.int32))


def iter_chunks(row_count: int) -> Iterator[slice]:
    """Yield slices of `CHUNK_ROW_COUNT` rows that cover `row_count` rows."""
    return (slice(start, start + CHUNK_ROW_COUNT) for start in range(0, row_count, CHUNK_ROW_COUNT))


def take_cells(column: pa.ChunkedArray, rows: Positions) -> list[Any]:
    """Return the Python values at `rows`. Arrow's `take` would first concatenate all chunks."""
    if len(rows) <= MAX_SCALAR_READS:
        return [column[row].as_py() for row in rows.tolist()]
    order = np.argsort(rows, kind="stable")
    sorted_rows = rows[order]
    offsets = np.cumsum([0, *map(len, column.chunks)])
    bounds = np.searchsorted(sorted_rows, offsets)
    values: list[Any] = []
    for index in np.flatnonzero(np.diff(bounds)).tolist():
        chunk_rows = sorted_rows[bounds[index] : bounds[index + 1]] - offsets[index]
        values += column.chunk(index).take(to_arrow(chunk_rows)).to_pylist()
    if np.array_equal(sorted_rows, rows):
        return values
    return list(map(values.__getitem__, np.argsort(order).tolist()))


def argsort_stable(keys: NDArray[Any]) -> Positions:
    """Return a stable `np.argsort`, ten times faster for 32-bit `keys` without NaN."""
    if keys.dtype not in (np.float32, np.int32) or np.isnan(keys.min(initial=0)):
        return np.argsort(keys, kind="stable")
    # With its index in the low 32 bits, each key is unique, so any sort is stable.
    bits = (keys + 0).view(np.int32)  # Adding 0 converts -0.0 to 0.0.
    if keys.dtype == np.float32:
        bits ^= (bits >> 31) & 0x7FFFFFFF
    packed = bits.astype(np.int64)
    packed <<= 32
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= 0xFFFFFFFF
    return np.asarray(packed, np.intp)


def extend_hashes(hashes: Hashes, item_hashes: Hashes | np.uint64) -> Hashes:
    """Return the hashes of the sequences `hashes` after appending one item to each."""
    mixed: Hashes = hashes >> np.uint64(29)
    mixed ^= hashes
    mixed *= HASH_MULTIPLIER
    mixed += item_hashes
    mixed *= HASH_MULTIPLIER
    return mixed


def hash_values(values: Sequence[object]) -> Hashes:
    """Hash each value's `ascii` representation, which is the same in every process."""
    return np.array([xxh3_64_intdigest(ascii(value).encode()) for value in values], np.uint64)


def find_indices(hashes: Hashes, targets: Hashes) -> Positions:
    """Return `np.flatnonzero(np.isin(hashes, targets))` without sorting all of `hashes`."""
    if not (len(hashes) and len(targets)):
        return np.empty(0, np.intp)
    if len(targets) == 1:
        return np.flatnonzero(hashes == targets[0])
    indices = _find_candidates(hashes, targets)
    candidates = hashes[indices]
    if len(targets) > len(candidates):
        targets = targets[_find_candidates(targets, candidates)]
    targets = np.sort(targets)
    # With sorted keys, each binary search starts where the previous one ended.
    order = np.argsort(candidates)
    candidates = candidates[order]
    is_match = np.searchsorted(targets, candidates, "right") > np.searchsorted(targets, candidates)
    return np.sort(indices[order[is_match]])


def isin_hashes(hashes: Hashes, targets: Hashes) -> Mask:
    """Return `np.isin(hashes, targets)` without sorting all of `hashes`."""
    mask = np.zeros(len(hashes), bool)
    mask[find_indices(hashes, targets)] = True
    return mask


def _find_candidates(hashes: Hashes, targets: Hashes) -> Positions:
    """Return the indices of the `hashes` whose low bits match those of any of `targets`."""
    slot_count = min(1 << (SLOTS_PER_HASH * len(targets)).bit_length(), MAX_SLOT_COUNT)
    signed = hashes.view(np.int64)
    bitmap = np.zeros(slot_count, bool)
    bitmap[targets.view(np.int64) & (slot_count - 1)] = True
    return np.concatenate(
        [
            np.flatnonzero(bitmap.take(signed[chunk] & (slot_count - 1))) + chunk.start
            for chunk in iter_chunks(len(hashes))
        ]
    )
