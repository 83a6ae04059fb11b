"""Generation of large benchmark input files from a small seed file."""

import csv
import json
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any


def write_rows(seed_file: Path, path: Path, row_count: int) -> None:
    """Write `row_count` rows to a `.csv` or `.jsonl` file by repeating those of `seed_file`."""
    seed_rows = [json.loads(line) for line in seed_file.read_bytes().splitlines() if line.strip()]
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, list(seed_rows[0]))
            writer.writeheader()
            for row in _repeat_rows(seed_rows, row_count):
                writer.writerow(
                    {k: ",".join(v) if isinstance(v, list) else v for k, v in row.items()}
                )
        else:
            for row in _repeat_rows(seed_rows, row_count):
                file.write(json.dumps(row, ensure_ascii=False) + "\n")


def _repeat_rows(seed_rows: list[dict[str, Any]], row_count: int) -> Iterator[dict[str, Any]]:
    # The number keeps the repeats from being duplicates.
    for number, row in enumerate(islice(cycle(seed_rows), row_count)):
        yield {**row, "text": f"{row['text']} {number}"}
