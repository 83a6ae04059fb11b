"""Compare active learning, by a simulated annotator, with up to 3 times as many random labels.

python -m benchmarks.live_queue FILE [--label COLUMN] [--dev FILE] [--seeds 3]

The annotator answers with the file's label. Without --dev, a fifth of the file is scored.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from benchmarks.fits import fit_model
from workbench import Workspace
from workbench.annotation.active_learning_client import create_ranker
from workbench.annotation.queues import build_queue
from workbench.annotation.session import AnnotationSession
from workbench.data.examples import Examples, Task
from workbench.evaluation.queues import QueueKind

SEED_ROW_COUNT = 100
LABEL_BUDGET = 1000
RANDOM_SAMPLE_SIZES = (1000, 2000, 3000)
# In the app the ranking lags by at most two decisions.
DECISIONS_PER_RANKING = 10


def simulate_annotation(workspace: Workspace, name: str, task: Task, pool: Examples) -> np.ndarray:
    """Annotate from the live queue, after `SEED_ROW_COUNT` rows; return the labelled indices."""
    gold_labels = [list(task.decode_label_set(row)) for row in pool.targets]
    seed_labels = [
        labels if task.multi_label else labels[0] for labels in gold_labels[:SEED_ROW_COUNT]
    ]
    table = pa.table(
        {"text": pool.texts, "label": seed_labels + [None] * (len(pool) - SEED_ROW_COUNT)}
    )
    dataset = workspace.import_data(table, name)
    dataset.add_labels(*task.labels)
    split = dataset.split()
    kind = QueueKind.UNLABELLED
    review = AnnotationSession(split, build_queue(split, kind))
    model = create_ranker(workspace, split, kind, None, None)
    for number in range(LABEL_BUDGET - SEED_ROW_COUNT):
        if number % DECISIONS_PER_RANKING == 0:
            review.reorder(model.compute_ranking().rows, {})
        review.decide(gold_labels[review.row.position])
    return np.flatnonzero(split.get_state().labelled)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--label")
    parser.add_argument("--dev", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory:
        workspace = Workspace.open(directory)
        workspace.import_data(arguments.file, "source", label=arguments.label)
        if arguments.dev:
            source = workspace.import_data(arguments.dev, "source", split="dev")
        else:
            source = workspace.hold_out("source", {"dev": 0.2})
        task = source.task
        train, dev = (s.get_examples(np.arange(len(s)), task) for s in source.splits.values())

        def compute_accuracy(rows: Examples) -> float:
            chosen = fit_model("ngram", {}, task, rows).predict(dev).chosen
            return 100 * (chosen == dev.targets).all(axis=1).mean()

        print(
            f"Accuracy, and words read, for {LABEL_BUDGET} from the queue, "
            f"then {RANDOM_SAMPLE_SIZES} at random"
        )
        results = []
        for seed in range(arguments.seeds):
            pool = train.take(np.random.default_rng(100 + seed).permutation(len(train)))
            selections = [
                simulate_annotation(workspace, f"pool-{seed}", task, pool),
                *map(np.arange, RANDOM_SAMPLE_SIZES),
            ]
            samples = [pool.take(rows) for rows in selections]
            results.append([(compute_accuracy(s), len(" ".join(s.texts).split())) for s in samples])
            print(f"seed {seed}", *(f"{a:.1f} ({n:,})" for a, n in results[-1]), flush=True)
        print("mean  ", *(f"{a:.1f} ({n:,.0f})" for a, n in np.mean(results, axis=0)))


if __name__ == "__main__":
    main()
