"""Time every command as a process on a small and a large workspace, worst ratio first.

python -m benchmarks.commands [--sizes small large] [--only REGEX] [--folder DIR] [--seed N]
"""

import argparse
import os
import pty
import re
import select
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from benchmarks.sizes import SIZES, prepare_workspace
from workbench.display import align_columns

INSTANT_SECONDS = 0.4
PANDAS_PREAMBLE = "import pandas as pd; rows = pd.read_parquet('train.parquet'); "
FASTTEXT_PREAMBLE = "import fasttext; "
FASTTEXT_OPTIONS = "minn=2, maxn=5, verbose=0"


@dataclass(frozen=True)
class Baseline:
    """Python `code` equivalent to a command, run in the same directory after the untimed `setup`.

    The pandas baselines read a Parquet copy of the rows.
    """

    name: str
    code: str
    setup: str = ""


def make_pandas_baseline(code: str) -> Baseline:
    return Baseline("pandas", PANDAS_PREAMBLE + code)


def make_fasttext_setup(split: str) -> str:
    return (
        f"import pandas as pd; rows = pd.read_parquet('{split}.parquet'); "
        f"('__label__' + rows.label + ' ' + rows.text).to_csv('out/{split}.ft', index=False); "
    )


def make_fasttext_baseline(split: str) -> Baseline:
    code = f"{FASTTEXT_PREAMBLE}fasttext.train_supervised('out/{split}.ft', {FASTTEXT_OPTIONS})"
    return Baseline("fastText", code, make_fasttext_setup(split))


def make_bootstrap_baseline(split: str, row_count: int | None = None) -> Baseline:
    """Return a baseline that bootstraps three models' accuracies with 2,000 resamples."""
    return Baseline(
        "SciPy",
        "import pandas as pd; from scipy import stats; "
        f"labels = pd.read_parquet('{split}.parquet', columns=['label']).label[:{row_count}]\n"
        "for name in ('law', 'arts', 'sport'): stats.bootstrap([(labels == name).to_numpy()], "
        "lambda hits, axis: hits.mean(axis), n_resamples=2000, batch=50, method='percentile')",
    )


ONE_PASS = Baseline("a loop over the words", "for line in open('train.csv'): set(line.split())")
SKLEARN = Baseline(
    "scikit-learn",
    "import pandas as pd; from sklearn.metrics import classification_report as report; "
    "codes = pd.read_parquet('train.parquet', columns=['label']).label.factorize()[0]; "
    "report(codes, codes)",
)
TAR = Baseline("tar", "import os; os.system('tar cf out/peer.tar --hard-dereference .workbench')")
# Includes the startup of a job's supervisor and worker processes.
JOB_SECONDS = 2.0

# Timed as the best of three runs, so with warm caches. The last cases time cold caches.
READ_ONLY_COMMANDS = (
    "--help",
    "--version",
    "train --help",
    "keys",
    "models",
    "config",
    "disk",
    "clean --dry-run",
    "data get",
    "data list",
    "data show news",
    "data show news --only corrected",
    "data show news --label law",
    "data show tagged",
    "label stats news",
    "label history news 7",
    "label guide news",
    "label agreement news",
    "label queue news --kind conflicts --limit 20",
    "label queue news --kind overlap --limit 20",
    "label queue news --kind flagged --limit 20",
    "label queue news --kind audit --limit 20",
    "label queue news --split dev --kind mispredicted --limit 20",
    "kg list",
    "kg search world 'Baba Kolifu'",
    "kg show claims 3",
    "runs list",
    "runs show newest",
    "eval newest news",
    "study list",
    "jobs list",
    "jobs logs newest",
)
# Each command with its baseline or a reference time in seconds. Later cases depend on earlier ones.
CASES: list[tuple[str, Baseline | float]] = [
    *(
        (line, INSTANT_SECONDS)
        for line in (
            *READ_ONLY_COMMANDS,
            "label set news 7 law",
            "label edit news 8 --note odd",
            "label undo",
            "label add news spare",
            "label describe news spare 'Nothing yet'",
            "label rename news spare extra",
            "label remove news extra",
            "label merge news arts law --into law",
            "label restore news arts",
            "jobs pause",
            "train news --model ngram --split sample --name held --detach",
            "jobs priority held 3",
            "jobs cancel held",
            "jobs retry",
            "jobs unpause",
            "runs delete held",
            "jobs curves newest out/curves.csv",
            "runs export newest out/model",
            "study new detection out/recipe.toml",
        )
    ),
    ("doctor", JOB_SECONDS),
    ("backup out/all.tar", TAR),
    ("-w out/restored restore out/all.tar", TAR),
    ("study run study.toml --plan", JOB_SECONDS),
    ("compare newest rival", make_bootstrap_baseline("dev")),
    ("study report study", make_bootstrap_baseline("dev", 1000)),
    ("jobs run -- true", JOB_SECONDS),
    (
        "data show news --search bøba",
        make_pandas_baseline("rows[rows.text.str.contains('bøba', case=False)]"),
    ),
    (
        "data show news --search 'ba.+ki$' --match regex",
        make_pandas_baseline("rows.text.str.contains('ba.+ki$')"),
    ),
    (
        "data show news --search 'babakoli dedefø' --match fuzzy",
        make_pandas_baseline(
            "from rapidfuzz import process, fuzz; process.extract('babakoli dedefø', "
            "rows.text.tolist(), scorer=fuzz.partial_ratio, score_cutoff=80)"
        ),
    ),
    ("data show news --where source=Baba", make_pandas_baseline("rows[rows.source == 'Baba']")),
    (
        "data show news --sort length",
        make_pandas_baseline("rows.text.str.len().sort_values(kind='stable')"),
    ),
    ("data show news --sort text", make_pandas_baseline("rows.sort_values('text', kind='stable')")),
    ("data show news --only mispredicted", SKLEARN),
    ("eval newest news --split train", SKLEARN),
    ("compare newest rival --split train", SKLEARN),
    ("label queue news --kind mispredicted --limit 20", SKLEARN),
    ("label queue news --kind uncertain --limit 20", SKLEARN),
    ("label queue news --kind disagreement --limit 20", SKLEARN),
    ("label queue news --kind errors --limit 20", SKLEARN),
    ("label similar news 7", ONE_PASS),
    ("label export-log news out/log.jsonl", JOB_SECONDS),
    ("label merge-log news out/log.jsonl", JOB_SECONDS),
    (
        "label apply news --flag --where source=Baba --label law",
        make_pandas_baseline("rows.source == 'Baba'"),
    ),
    ("data export news out/rows.csv", make_pandas_baseline("rows.to_csv('out/peer.csv')")),
    (
        "data export news out/rows.parquet",
        make_pandas_baseline("rows.to_parquet('out/peer.parquet')"),
    ),
    (
        "data export news out/rows.jsonl",
        make_pandas_baseline("rows.to_json('out/peer.jsonl', orient='records', lines=True)"),
    ),
    ("data export tagged out/rows.conll", JOB_SECONDS),
    ("data import tagged.conll --name tags", JOB_SECONDS),
    (
        "data import out/rows.jsonl --name again",
        Baseline(
            "pandas",
            "import pandas as pd\nfor _ in pd.read_json('out/rows.jsonl', lines=True, "
            "chunksize=500_000): pass",
        ),
    ),
    ("data delete again", INSTANT_SECONDS),
    (
        "data import train.csv --name copy",
        Baseline("pandas", "import pandas; pandas.read_csv('train.csv')"),
    ),
    ("data import dev.csv --name copy --append", JOB_SECONDS),
    (
        "data split copy dev=0.1",
        make_pandas_baseline(
            "from sklearn.model_selection import train_test_split as split\n"
            "for side in split(rows, test_size=0.1, stratify=rows.label): "
            "side.to_feather('out/peer.arrow')"
        ),
    ),
    (
        "data transform news --split train --name unique --deduplicate --min-words 8",
        make_pandas_baseline(
            "rows = rows.drop_duplicates('text'); "
            "rows[rows.text.str.count(' ') >= 7].to_feather('out/peer.arrow')"
        ),
    ),
    ("data audit news", ONE_PASS),
    ("data profile news", ONE_PASS),
    ("bias newest --positive law", JOB_SECONDS),
    (
        "kg import graph.tsv --name other",
        Baseline(
            "pandas",
            "import pandas as pd; rows = pd.read_csv('graph.tsv', sep='\\t'); "
            "[pd.factorize(rows[c]) for c in rows]",
        ),
    ),
    ("kg delete other", INSTANT_SECONDS),
    (
        "predict newest train.csv > out/predicted.jsonl",
        Baseline(
            "fastText",
            f"{FASTTEXT_PREAMBLE}from itertools import islice; "
            "model = fasttext.load_model('out/ft.bin')\n"
            "lines = open('train.csv')\n"
            "while batch := [line[:-1] for line in islice(lines, 65_536)]: model.predict(batch)",
            f"{make_fasttext_setup('sample')}{make_fasttext_baseline('sample').code}.save_model('out/ft.bin')",
        ),
    ),
    (
        "runs import out/predicted.jsonl --dataset news --split train --name outside",
        Baseline(
            "pandas",
            "import pandas as pd\nfor _ in pd.read_json('out/predicted.jsonl', lines=True, "
            "chunksize=500_000): pass",
        ),
    ),
    ("label queue copy --kind errors --limit 20", ONE_PASS),
    ("train copy --model ngram", make_fasttext_baseline("train")),
    ("study delete study", INSTANT_SECONDS),
    ("study run study.toml", 10 * JOB_SECONDS),
    ("clean", JOB_SECONDS),
    ("data list # without a cache", JOB_SECONDS),
    ("runs list # without a cache", JOB_SECONDS),
]


@dataclass(frozen=True)
class Timing:
    """A process's duration, peak memory (excluding its jobs) and longest gap in terminal output."""

    seconds: float
    megabytes: float
    max_output_gap: float


def time_process(argv: list[str], directory: Path, output: str = os.devnull) -> Timing:
    master_fd, slave_fd = pty.openpty()
    exit_read_fd, exit_write_fd = os.pipe()
    with (directory / output).open("wb") as sink:
        start = time.perf_counter()
        process = subprocess.Popen(
            argv, cwd=directory, stdout=sink, stderr=slave_fd, pass_fds=[exit_write_fd]
        )
    os.close(exit_write_fd)
    stderr_tail = b""
    times = [start]
    while select.select([master_fd, exit_read_fd], [], [])[0] != [exit_read_fd]:
        stderr_tail = stderr_tail[-2000:] + os.read(master_fd, 1 << 16)
        times.append(time.perf_counter())
    times.append(time.perf_counter())
    _, status, usage = os.wait4(process.pid, 0)
    for descriptor in (master_fd, slave_fd, exit_read_fd):
        os.close(descriptor)
    if status:
        raise RuntimeError(f"{shlex.join(argv)} failed: {stderr_tail.decode(errors='replace')}")
    max_output_gap = max(after - before for before, after in pairwise(times))
    return Timing(times[-1] - start, usage.ru_maxrss / 1024, max_output_gap)


def time_command(line: str, directory: Path) -> Timing:
    command, _, output = line.partition(" > ")
    argv = [str(Path(sys.executable).with_name("workbench")), *shlex.split(command, comments=True)]
    return time_process(argv, directory, output or os.devnull)


def time_baseline(baseline: Baseline, directory: Path) -> float:
    subprocess.run([sys.executable, "-c", baseline.setup], cwd=directory, check=True)
    seconds = time_process([sys.executable, "-c", baseline.code], directory).seconds
    for path in directory.glob("out/peer.*"):
        path.unlink()
    return seconds


def parse_arguments(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["small", "large"])
    parser.add_argument("--only", default="", help="a regular expression")
    parser.add_argument("--folder", type=Path, help="directory that keeps the workspaces for reuse")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--alone", action="store_true", help="skip the baselines")
    # Allow bytecode caching, since an installed package is compiled.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments(__doc__)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for size in arguments.sizes:
            directory = prepare_workspace(
                arguments.folder or Path(temporary_directory), size, arguments.seed
            )
            baseline_times: dict[Baseline, float] = {}
            rows = []
            for line, baseline in CASES:
                if not re.search(arguments.only, line):
                    continue
                timings = [
                    time_command(line, directory)
                    for _ in range(3 if line in READ_ONLY_COMMANDS else 1)
                ]
                best = min(timings, key=lambda timing: timing.seconds)
                baseline_name = "fixed time"
                seconds = baseline
                if isinstance(baseline, Baseline):
                    if baseline not in baseline_times:
                        baseline_times[baseline] = (
                            float("inf") if arguments.alone else time_baseline(baseline, directory)
                        )
                    baseline_name = baseline.name
                    seconds = baseline_times[baseline]
                cells = f"{best.seconds:.2f}", f"{best.megabytes:.0f}", f"{best.max_output_gap:.1f}"
                rows.append((best.seconds / seconds, line, *cells, f"{seconds:.2f}", baseline_name))
                print(size, *rows[-1][1:], sep=" | ", file=sys.stderr, flush=True)
            header = "ratio", size, "s", "MB", "silent", "baseline", ""
            worst_first = [(f"{ratio:.2f}", *cells) for ratio, *cells in sorted(rows, reverse=True)]
            print(*align_columns([header, *worst_first]), "", sep="\n")


if __name__ == "__main__":
    main()
