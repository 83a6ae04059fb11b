import json
import sys
from pathlib import Path

from benchmarks.terminal import Terminal
from workbench import Workspace

COMMAND = [Path(sys.executable).with_name("workbench")]
RIGHT_ARROW = "\x1b[C"
BRAILLE_PATTERN = "[\u2801-\u28ff]"


def test_a_dropped_connection_loses_neither_corrections_nor_the_retraining(working_directory):
    with Terminal(COMMAND, cwd=working_directory, size=(80, 24)) as terminal:
        terminal.wait_for("Try the starter set")
        terminal.send("s")
        terminal.wait_for("Mispredictions · ngram-1")

        terminal.send("J")
        terminal.wait_for(r"\[Jobs\]")
        terminal.send("n")
        terminal.wait_for("‹ ngram ›")
        terminal.send(RIGHT_ARROW)
        terminal.wait_for("‹ fasttext ›")
        terminal.send("\r")
        terminal.wait_for(rf"(?s)fasttext-1[^\n]*done.*loss.*{BRAILLE_PATTERN}")

        terminal.send("A")
        terminal.wait_for(r"\[Annotate\]")
        terminal.send("r")
        terminal.wait_for("Show the predictions of")
        terminal.send("ngram\r")
        terminal.wait_for(r"Mispredictions · ngram-1 · re-ranked live +1 of")
        for done_count in range(1, 21):
            terminal.send("m")
            terminal.wait_for(f"· {done_count} done")
        terminal.send("t\r")
        terminal.wait_for("Retraining as ngram-2")
        terminal.hang_up()

    run = Workspace.open().run("ngram-2").wait()
    assert run.spec.dataset.version == 20

    with Terminal(COMMAND, cwd=working_directory, size=(80, 24)) as terminal:
        terminal.wait_for(r"\[Annotate\]")
        terminal.send("J")
        terminal.wait_for(r"ngram-2 +train +done")
        terminal.send("D")
        terminal.wait_for(r"\[Data\]")
        terminal.send("f")
        terminal.wait_for("Filter")
        terminal.send("corrected\r")
        terminal.wait_for(r" 20 of \d+ rows")
        terminal.send("w")
        terminal.wait_for("20 of them corrected")
        terminal.send("\r")
        terminal.wait_for("Wrote")
        terminal.send("q")
        assert terminal.process.wait() == 0

    split = Workspace.open().dataset("starter").split()
    rows = [split.row(position) for position in range(len(split))]
    exported = map(
        json.loads, (working_directory / "starter-corrected.jsonl").read_text().splitlines()
    )
    labels = [tuple(sorted(line["languages"])) for line in exported]
    assert labels == [row.labels for row in rows]
    assert sum(new != row.source_labels for new, row in zip(labels, rows, strict=True)) == 20
