"""Time finding every match in a million loaded rows against VisiData's select-by-regex.

python -m benchmarks.search SENTENCES.jsonl
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import visidata

from benchmarks.corpus import write_rows
from workbench import Workspace
from workbench.workspace.selection import MatchMode, Selection, select_rows

QUERIES = [
    ("ikke", MatchMode.SUBSTRING),
    ("på grunn av", MatchMode.SUBSTRING),
    ("zyx", MatchMode.SUBSTRING),
    (r"(19|20)\d\d,", MatchMode.REGEX),
    (r"[a-zæøå]+heten[ .]", MatchMode.REGEX),
]


def time_search(search: Callable[[], int], repeats: int) -> tuple[float, int]:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        match_count = search()
        times.append(time.perf_counter() - start)
    return min(times), match_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path, help="JSON Lines with a 'text' key")
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.csv")
        write_rows(arguments.sentences, path, arguments.rows)
        split = Workspace.open(Path(directory, "workspace")).import_data(path, "large").split()
        vd = visidata.vd
        sheet = vd.openSource(visidata.Path(path))
        vd.sync(sheet.reload())

        def search_workbench(query: str, match: MatchMode) -> int:
            return len(select_rows(split, Selection(query, match)))

        def search_visidata(query: str) -> int:
            column = [sheet.column("text")]
            return len(list(vd.searchRegex(sheet, regex=query, regex_flags="I", columns=column)))

        for query, match in QUERIES:
            seconds, match_count = time_search(lambda q=query, m=match: search_workbench(q, m), 3)
            baseline_seconds, baseline_count = time_search(lambda q=query: search_visidata(q), 2)
            print(
                f"{query:22} workbench {seconds:.3f} s, {match_count:,} rows; VisiData "
                f"{baseline_seconds:.2f} s, {baseline_count:,} rows; "
                f"{baseline_seconds / seconds:.1f}×"
            )
        seconds, match_count = time_search(
            lambda: search_workbench("regjeringa", MatchMode.FUZZY), 1
        )
        print(f"fuzzy, which VisiData lacks: {seconds:.2f} s, {match_count:,} rows")


if __name__ == "__main__":
    main()
