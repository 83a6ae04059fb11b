"""An on-disk cache of expensive per-item results, shared by all processes and runs."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from jobs.files import atomic

# Smaller batches are faster to recompute than to look up on disk.
MIN_STORED_BATCH_SIZE = 100
MAX_MEMORY_ENTRIES = 1_000_000


@dataclass
class DiskCache:
    """Maps items to bytes, in memory and in one `.npz` file per computed batch."""

    directory: Path
    values: dict[int, bytes] = field(default_factory=dict)
    _loaded_paths: set[Path] = field(default_factory=set)

    def get[T](
        self, items: Sequence[T], compute: Callable[[list[T]], Sequence[bytes]]
    ) -> list[bytes]:
        """Return the result for each of `items`.

        Args:
            items: The inputs. They are keyed by a hash of their `ascii` representation.
            compute: Returns the results for the distinct items that are not cached.
        """
        keys = [xxh3_64_intdigest(ascii(item).encode()) for item in items]
        if len(items) >= MIN_STORED_BATCH_SIZE:
            self._load_new_files()
        missing = {
            key: item for key, item in zip(keys, items, strict=True) if key not in self.values
        }
        if missing:
            computed = dict(zip(missing, compute([*missing.values()]), strict=True))
            self.values.update(computed)
            if len(computed) >= MIN_STORED_BATCH_SIZE:
                self._save_batch(computed)
        return [self.values[key] for key in keys]

    def _load_new_files(self) -> None:
        if len(self.values) > MAX_MEMORY_ENTRIES:
            self.values.clear()
        for path in set(self.directory.glob("[0-9a-f]*.npz")) - self._loaded_paths:
            with np.load(path) as saved:
                data = saved["data"].tobytes()
                offsets = saved["ends"].tolist()
                results = map(data.__getitem__, map(slice, offsets[:-1], offsets[1:], strict=True))
                self.values.update(zip(saved["keys"].tolist(), results, strict=True))
            self._loaded_paths.add(path)

    def _save_batch(self, results: dict[int, bytes]) -> None:
        path = self.directory / f"{secrets.token_hex(8)}.npz"
        data = b"".join(results.values())
        offsets = np.cumsum([0, *map(len, results.values())])
        with suppress(OSError):  # The workspace may be read-only.
            self.directory.mkdir(parents=True, exist_ok=True)
            with atomic(path) as temporary_path:
                keys = np.array([*results], np.uint64)
                np.savez(
                    temporary_path, keys=keys, ends=offsets, data=np.frombuffer(data, np.uint8)
                )
            self._loaded_paths.add(path)
