"""Time `workbench predict` with `ngram` against fastText's batch prediction, end to end.

python -m benchmarks.language_id DIRECTORY [--rows 1000000]

DIRECTORY is as for benchmarks.scandinavian. Both read lines of text, and write a line for each.
"""

import argparse
import os
import random
import subprocess
import sys
import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import fasttext

from benchmarks.scandinavian import TASK, read_examples
from workbench import Workspace

# The baseline writes plain labels, whereas workbench writes JSON. Its `predict` uses one core.
BASELINE_SCRIPT = """
import sys, fasttext
model = fasttext.load_model(sys.argv[1])
lines = open(sys.argv[2]).read().lower().split("\\n")[:-1][int(sys.argv[3]) :: int(sys.argv[4])]
labels, _ = model.predict(lines, k=-1, threshold=0.5)
print("\\n".join(map(" ".join, labels)))
"""
# fastText's default model size, and one that fits in a CPU cache.
SIZES = {"usual": {}, "small": {"dim": 16, "bucket": 200_000}}
# The fraction of synthetic words that are compounds, most of them out of vocabulary.
COMPOUND_FRACTION = 0.04


def generate_sentences(texts: list[str], row_count: int) -> list[str]:
    """Sample distinct sentences from a bigram model of `texts`, with some new compounds."""
    generator = random.Random(0)
    successors = defaultdict(list)
    sentences = {}
    for words in map(str.split, texts):
        for word, successor in pairwise(words):
            successors[word].append(successor)
    all_words = [word for text in texts for word in text.split()]
    while len(sentences) < row_count:
        words = generator.choice(texts).split()
        for index in range(1, len(words)):
            words[index] = generator.choice(successors.get(words[index - 1]) or all_words)
        compounds = (
            w + generator.choice(all_words) if generator.random() < COMPOUND_FRACTION else w
            for w in words
        )
        sentences[" ".join(compounds)] = None
    return list(sentences)


def time_commands(commands: list[list[str]], source: Path) -> float:
    start = time.perf_counter()
    with source.open() as lines:
        processes = [subprocess.Popen(c, stdin=lines, stdout=subprocess.DEVNULL) for c in commands]
        assert not any(process.wait() for process in processes)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    train, _ = read_examples(arguments.folder, "train")
    real_texts = [
        " ".join(t.split())
        for t in read_examples(arguments.folder, "train", "dev", "reviewed")[0].texts
    ]
    inputs = {
        "real sentences, repeated": random.Random(0).choices(real_texts, k=arguments.rows),
        "distinct sentences, synthetic": generate_sentences(real_texts, arguments.rows),
        "distinct real sentences": list(dict.fromkeys(real_texts)),
    }
    with TemporaryDirectory() as name:
        directory = Path(name)
        core_count = os.cpu_count()
        workspace = Workspace.open(directory / "w")
        workspace.import_data(arguments.folder / "train.jsonl", "set")
        workspace.train("set", "ngram", name="run").wait()
        with (directory / "train.txt").open("w") as file:
            for text, row in zip(train.texts, train.targets, strict=True):
                labels = (f"__label__{label}" for label in TASK.decode_label_set(row))
                print(*labels, *text.lower().split(), file=file)
        for size, options in SIZES.items():
            options = options | {"loss": "ova", "minn": 2, "maxn": 5, "verbose": 0}
            fasttext.train_supervised(f"{name}/train.txt", **options).save_model(f"{name}/{size}")

        source = directory / "lines.txt"
        workbench_command = [sys.executable, "-m", "workbench", "-w", f"{name}/w", "predict", "run"]
        default_command, small_command = (
            [sys.executable, "-c", BASELINE_SCRIPT, f"{name}/{s}", str(source)] for s in SIZES
        )
        candidates = {
            "from standard input": [workbench_command],
            "from a file": [[*workbench_command, str(source)]],
            "fastText": [[*default_command, "0", "1"]],
            "small fastText": [[*small_command, "0", "1"]],
            "a small one on each core": [
                [*small_command, str(n), str(core_count)] for n in range(core_count)
            ],
        }
        for title, texts in inputs.items():
            source.write_text("".join(f"{text}\n" for text in texts))
            distinct = len({word for text in texts for word in text.split()})
            print(f"{len(texts):,} {title}; {distinct:,} distinct words")
            best = {
                k: min(time_commands(c, source) for _ in range(2)) for k, c in candidates.items()
            }
            for key, seconds in best.items():
                print(f"  {key:24} {seconds:6.2f} s", flush=True)


if __name__ == "__main__":
    main()
