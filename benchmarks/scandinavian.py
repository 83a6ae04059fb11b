"""Cross-validate exact-match accuracy on reviewed sentences, always training on train and dev.

python -m benchmarks.scandinavian DIRECTORY [--model encoder --folds 2 --only 1] [KEY=VALUE]...

DIRECTORY has train.jsonl, dev.jsonl and reviewed.jsonl, with `text`, `languages` and `source`.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.fits import fit_model
from workbench.data.examples import Examples, Task

TASK = Task("classification", ("da", "nb", "nn", "other", "sv"), multi_label=True)
# Held out by --sources: four unseen languages, and four unseen corpora of seen languages.
HELD_OUT_SOURCES = ["ud-de_gsd", "ud-fi_tdt", "ud-nl_alpino", "ud-is_pud"]
HELD_OUT_SOURCES += ["webbnyheter", "xsid-da", "tatoeba-nb", "tatoeba-nn"]


def read_examples(directory: Path, *names: str) -> tuple[Examples, np.ndarray]:
    """Return the named files' rows and their sources. Reviewed rows are marked as decided."""
    lines = [
        line for name in names for line in (directory / f"{name}.jsonl").read_bytes().splitlines()
    ]
    rows = list(map(json.loads, lines))
    sources = np.array([row.get("source", "") for row in rows])
    targets = TASK.encode_label_sets([row["languages"] for row in rows])
    texts = [row["text"] for row in rows]
    return Examples(texts, None, targets, decided=np.full(len(rows), "reviewed" in names)), sources


def format_scores(chosen: np.ndarray, gold: np.ndarray) -> str:
    is_correct = (chosen == gold).all(axis=1)
    is_multi_label = gold.sum(axis=1) > 1
    is_other = gold[:, TASK.labels.index("other")]
    return (
        f"{is_correct.mean():.2%} of {len(gold):,} exact; "
        f"{is_correct[is_other].mean():.1%} of other; "
        f"{is_correct[is_multi_label].sum()} of {is_multi_label.sum()} with several labels"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("options", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--model", default="ngram")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--only", type=int, help="score only this fold, counted from 0")
    parser.add_argument("--sources", action="store_true", help="also hold out eight sources")
    parser.add_argument("--cache", type=Path, help="directory that caches Apertium's results")
    parser.add_argument("--scores", type=Path, help="save the probabilities as .npy")
    arguments = parser.parse_intermixed_args()
    options = dict(assignment.split("=", 1) for assignment in arguments.options)
    base, sources = read_examples(arguments.folder, "train", "dev")
    reviewed, _ = read_examples(arguments.folder, "reviewed")

    row_folds = np.random.default_rng(0).permutation(len(reviewed)) % arguments.folds
    predicted = []
    gold = []
    seconds = []
    for fold_index in range(arguments.folds) if arguments.only is None else [arguments.only]:
        train = Examples.concatenate([base, reviewed.take(np.flatnonzero(row_folds != fold_index))])
        start = time.perf_counter()
        model = fit_model(arguments.model, options, TASK, train, arguments.cache)
        seconds.append(time.perf_counter() - start)
        held_out = reviewed.take(np.flatnonzero(row_folds == fold_index))
        predicted.append(model.predict(replace(held_out, targets=None)))
        gold.append(held_out.targets)
        for member in getattr(model, "members", ()):
            print(
                f"{type(member).__name__}: "
                f"{format_scores(member.predict(held_out).chosen, held_out.targets)}"
            )
    chosen = np.concatenate([predictions.chosen for predictions in predicted])
    print(
        f"Reviewed: {format_scores(chosen, np.concatenate(gold))}; "
        f"a fit takes {np.median(seconds):.1f} s"
    )
    if arguments.scores:
        np.save(arguments.scores, np.concatenate([predictions.scores for predictions in predicted]))
    if arguments.sources:
        is_held_out = np.isin(sources, HELD_OUT_SOURCES)
        train, held_out = (base.take(np.flatnonzero(mask)) for mask in (~is_held_out, is_held_out))
        model = fit_model(arguments.model, options, TASK, train, arguments.cache)
        print(f"Other sources: {format_scores(model.predict(held_out).chosen, held_out.targets)}")


if __name__ == "__main__":
    main()
