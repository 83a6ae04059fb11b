"""Compact storage of mostly-zero arrays in an uncompressed `.npz` file."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


def save_arrays(path: Path, **arrays: NDArray[Any]) -> None:
    """Save each array as its shape, a bit mask of its non-zero entries, and their values."""
    entries: dict[str, Any] = {}
    for name, array in arrays.items():
        is_nonzero = array != 0
        entries[f"{name}.shape"] = np.array(array.shape)
        entries[f"{name}.present"] = np.packbits(is_nonzero)
        entries[f"{name}.values"] = array[is_nonzero]
    np.savez(path, **entries)


def load_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Load the arrays that `save_arrays` wrote, by name."""
    arrays = {}
    with np.load(path) as entries:
        for name in {key.partition(".")[0] for key in entries}:
            values = entries[f"{name}.values"]
            array = np.zeros(entries[f"{name}.shape"], values.dtype)
            is_nonzero = np.unpackbits(entries[f"{name}.present"], count=array.size).view(bool)
            array.ravel()[np.flatnonzero(is_nonzero)] = values
            arrays[name] = array
    return arrays
