"""Compare the `errors` queue with cleanlab by precision at k, where k labels are flipped.

python -m benchmarks.label_errors FILE [--label COLUMN] [--rows 20000] [--seeds 3]
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from cleanlab.rank import get_label_quality_scores
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from workbench import Workspace

FLIP_FRACTION = 0.03


def rank_with_cleanlab(texts: list[str], labels: np.ndarray) -> np.ndarray:
    """Rank rows by label quality, from five folds of a logistic regression on character n-grams."""
    vectorizer = TfidfVectorizer(
        analyzer="char_wb", ngram_range=(1, 5), sublinear_tf=True, min_df=2
    )
    model = LogisticRegression(C=10, max_iter=200)
    probabilities = cross_val_predict(
        model, vectorizer.fit_transform(texts), labels, method="predict_proba"
    )
    return np.argsort(get_label_quality_scores(labels, probabilities))


def rank_with_workbench(workspace: Workspace, texts: list[str], labels: np.ndarray) -> np.ndarray:
    name = f"flipped-{len(workspace.datasets())}"
    workspace.import_data(pa.table({"text": texts, "label": labels.astype(str)}), name)
    return np.array([row["row"] for row in workspace.label_queue(name)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--label")
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory:
        workspace = Workspace.open(directory)
        source = workspace.import_data(arguments.file, "source", label=arguments.label)
        rows = source.split().get_examples(np.arange(len(source.split())), source.task)
        single_label_rows = np.flatnonzero(rows.targets.sum(axis=1) == 1)
        label_count = len(source.task.labels)
        for seed in range(arguments.seeds):
            generator = np.random.default_rng(100 + seed)
            sample = rows.take(generator.permutation(single_label_rows)[: arguments.rows])
            labels = sample.targets.argmax(axis=1)
            flips = generator.permutation(len(labels))[: round(FLIP_FRACTION * len(labels))]
            labels[flips] = (
                labels[flips] + generator.integers(1, label_count, len(flips))
            ) % label_count
            for name, rank in (
                ("workbench", lambda *a: rank_with_workbench(workspace, *a)),
                ("cleanlab", rank_with_cleanlab),
            ):
                start = time.perf_counter()
                hit_count = np.isin(rank(sample.texts, labels)[: len(flips)], flips).sum()
                seconds = time.perf_counter() - start
                print(
                    f"seed {seed} {name:9} {hit_count / len(flips):.3f} in {seconds:.0f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
