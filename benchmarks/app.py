"""Measure the app in a pseudo-terminal: launch time, key latency, CPU use and output rate.

python -m benchmarks.app SENTENCES.jsonl
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

import psutil

from benchmarks.corpus import write_rows
from benchmarks.terminal import Terminal
from workbench import Workspace

WORKBENCH = Path(sys.executable).with_name("workbench")
MINIMAL_APP = """
from textual.app import App
from textual.widgets import Static

class Minimal(App):
    def compose(self):
        yield Static("ready")

Minimal().run()
"""
KEY_COUNT = 200


def time_first_frame(argv: list[str | Path], marker: str) -> float:
    start = time.perf_counter()
    with Terminal(argv) as terminal:
        return terminal.wait_for_output(marker) - start


def benchmark_launch(workspace: Workspace, repeats: int = 11) -> None:
    marker = workspace.datasets()[-1].split().row(1).text[:8]
    workbench_times = []
    baseline_times = []
    for _ in range(repeats):
        workbench_times.append(time_first_frame([WORKBENCH, "-w", workspace.root], marker))
        baseline_times.append(time_first_frame([sys.executable, "-c", MINIMAL_APP], "ready"))
    print(
        f"launch: {median(workbench_times):.3f} s, "
        f"a minimal Textual app {median(baseline_times):.3f} s; "
        f"{median(workbench_times) / median(baseline_times):.2f}×"
    )


def benchmark_key_latency(terminal: Terminal, scenario: str) -> None:
    current_row = int(terminal.wait_for(r"(\d+) of [\d,]+ ·")[1])
    latencies = []
    for row in range(current_row + 1, current_row + 1 + KEY_COUNT):
        start = time.perf_counter()
        terminal.send("m")
        latencies.append((terminal.wait_for_output(f" {row} of ") - start) * 1000)
        terminal.read_for(0.08)
    print(
        f"key to next row, {scenario}: median {median(latencies):.1f} ms, "
        f"95% under {quantiles(latencies, n=20)[-1]:.1f} ms"
    )


def benchmark_resource_use(terminal: Terminal, scenario: str, seconds: float = 10) -> None:
    terminal.read_for(2)
    process = psutil.Process(terminal.process.pid)
    process.cpu_percent()
    byte_count = terminal.read_for(seconds)
    print(
        f"{scenario}: {byte_count / seconds:,.0f} bytes/s, {process.cpu_percent():.1f}% of a core"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path, help="JSON Lines with a text and labels")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only-launch", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        workspace = Workspace.open(Path(directory, "workspace"))
        large_file = Path(directory, "large.jsonl")
        write_rows(arguments.sentences, large_file, arguments.rows)
        sentences = workspace.import_data(arguments.sentences, "sentences")
        workspace.import_data(large_file, "large")
        benchmark_launch(workspace)
        if arguments.only_launch:
            return

        workspace.train("sentences", "ngram").evaluate(sentences.split())
        with Terminal([WORKBENCH, "-w", workspace.root]) as terminal:
            terminal.wait_for("large/train")
            benchmark_resource_use(terminal, "idle on Data")
            terminal.send("dsent\r")
            terminal.wait_for(r"sentences/train\s*\n")
            terminal.send("A")
            benchmark_key_latency(terminal, "nothing running")
            benchmark_resource_use(terminal, "idle on Annotate")
            terminal.send("J")
            benchmark_resource_use(terminal, "idle on Jobs")
            run = workspace.train("sentences", "ngram", {"epochs": 100})
            terminal.wait_for("running")
            terminal.send("\x1b[A" * 3)
            terminal.wait_for(rf"▸.*{run.name}[\s\S]*loss")
            benchmark_resource_use(terminal, "watching a run")
            terminal.send("A")
            benchmark_key_latency(terminal, "while training")
            # Cancelling fails if the run has ended, in which case it was not training throughout.
            workspace.queue.wait(workspace.queue.cancel(run.job_id).id)


if __name__ == "__main__":
    main()
