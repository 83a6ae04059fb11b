"""Time importing a million rows against VisiData's full load, each as a whole process.

python -m benchmarks.importing SENTENCES.jsonl
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.corpus import write_rows

# The exit status is 1 if the speedup over VisiData is lower.
MIN_SPEEDUP = 2.0
BIN_DIRECTORY = Path(sys.executable).parent


def measure_command(*command: str | Path) -> tuple[float, float]:
    """Run `command`, and return its duration in seconds and its peak memory in MB."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{command[0]} failed:\n{output.read().decode()}")
    return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def compare_imports(path: Path, repeats: int) -> float:
    """Print the best of `repeats` runs of each program, interleaved, and return the speedup."""
    workspace = path.with_name("workspace")
    results = []
    baseline_results = []
    for _ in range(repeats):
        results.append(
            measure_command(
                BIN_DIRECTORY / "workbench",
                "-w",
                workspace,
                "data",
                "import",
                path,
                "--name",
                "big",
            )
        )
        shutil.rmtree(workspace)
        # In batch mode with no output file, VisiData loads every row and exits.
        baseline_results.append(measure_command(BIN_DIRECTORY / "vd", "--batch", "--nothing", path))
    seconds, memory = min(results)
    baseline_seconds, baseline_memory = min(baseline_results)
    ratio = baseline_seconds / seconds
    print(
        f"{path.suffix:7} workbench {seconds:.2f} s, {memory:.0f} MB; "
        f"VisiData {baseline_seconds:.2f} s, {baseline_memory:.0f} MB; {ratio:.1f}×"
    )
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path, help="JSON Lines with a 'text' key")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    ratios = []
    for name in ["rows.csv", "rows.jsonl"]:
        with tempfile.TemporaryDirectory() as directory:
            write_rows(arguments.sentences, Path(directory, name), arguments.rows)
            ratios.append(compare_imports(Path(directory, name), arguments.repeats))
    sys.exit(min(ratios) < MIN_SPEEDUP)


if __name__ == "__main__":
    main()
