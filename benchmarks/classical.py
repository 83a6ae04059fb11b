"""Time a study of the classical detectors against a loop over the same scikit-learn pipelines.

python -m benchmarks.classical TEXTS.jsonl
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.app import WORKBENCH
from workbench import Workspace

SINGLE_MODELS = [
    f"{model}-{weighting}" for weighting in ("bow", "tfidf") for model in ("nb", "pa", "svm")
]
ARMS = {
    "single": SINGLE_MODELS,
    "all": [*SINGLE_MODELS, "voting", "stacking", "bagging", "boosting"],
}
# The baseline's ensembles do as many fits as workbench's: bagging and boosting give each learner
# 4 of the 12 rounds.
BASELINE_SCRIPT = """
import json, re, sys, warnings
import numpy as np, Stemmer
from sklearn import ensemble
from sklearn.feature_extraction import text
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import f1_score
from sklearn.model_selection import GroupShuffleSplit
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

warnings.simplefilter("ignore")
rows = [json.loads(line) for line in open(sys.argv[1])]
texts, labels = (np.array([row[key] for row in rows], object) for key in ("text", "label"))
groups = [row.get("group", number) for number, row in enumerate(rows)]
stem = Stemmer.Stemmer("english").stemWords
stops = text.ENGLISH_STOP_WORDS
words = re.compile(r"\\w+(?:'\\w+)*").findall
analyse = lambda document: stem([word for word in words(document.lower()) if word not in stops])
learners = {
    "nb": MultinomialNB(),
    "pa": SGDClassifier(penalty=None, learning_rate="pa1", eta0=1.0),
    "svm": LinearSVC(),
}
wrap_all = lambda wrap: [(name, wrap(model, n_estimators=4)) for name, model in learners.items()]
models = learners | {
    "voting": ensemble.VotingClassifier([*learners.items()]),
    "stacking": ensemble.StackingClassifier([*learners.items()]),
    "bagging": ensemble.VotingClassifier(wrap_all(ensemble.BaggingClassifier)),
    "boosting": ensemble.VotingClassifier(wrap_all(ensemble.AdaBoostClassifier)),
}
scores = {}
folds = GroupShuffleSplit(5, test_size=0.2, random_state=0).split(texts, None, groups)
for fitted, scored in folds:
    for arm in sys.argv[2:]:
        counter = text.CountVectorizer(analyzer=analyse)
        if arm.endswith("tfidf"):
            counter = text.TfidfVectorizer(analyzer=analyse, sublinear_tf=True)
        learners["nb"].alpha = 0.1 if arm.endswith("tfidf") else 1
        pipeline = make_pipeline(counter, models[arm.partition("-")[0]])
        predicted = pipeline.fit(texts[fitted], labels[fitted]).predict(texts[scored])
        scores.setdefault(arm, []).append(f1_score(labels[scored], predicted, average="macro"))
print(json.dumps({arm: np.mean(values) for arm, values in scores.items()}))
"""


def make_recipe(arms: list[str]) -> str:
    lines = ['datasets = ["texts"]', 'metric = "macro_f1"', 'protocol.kind = "repeated-holdout"']
    for arm in arms:
        model, _, weighting = arm.partition("-")
        options = f'model = "{model}", weighting = "{weighting or "bow"}", stem = true'
        lines.append(
            f"arms.{arm}.train = {{{options}, stop_words = true, strip_punctuation = true}}"
        )
    return "\n".join(lines)


def time_json_command(command: list[object]) -> tuple[float, dict]:
    start = time.perf_counter()
    output = subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout
    return time.perf_counter() - start, json.loads(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "texts", type=Path, help="JSON Lines with a text, a label and optionally a group"
    )
    texts = parser.parse_args().texts
    for name, arms in ARMS.items():
        with tempfile.TemporaryDirectory() as directory:
            Workspace.open(directory).import_data(texts, "texts")
            (path := Path(directory, "classical.toml")).write_text(make_recipe(arms))
            seconds, report = time_json_command(
                [WORKBENCH, "-w", directory, "study", "run", path, "--json"]
            )
        baseline_seconds, baseline_scores = time_json_command(
            [sys.executable, "-c", BASELINE_SCRIPT, texts, *arms]
        )
        print(
            f"{name}: workbench {seconds:.1f} s, scikit-learn {baseline_seconds:.1f} s, "
            f"{baseline_seconds / seconds:.2f}×"
        )
        means = {arm["name"]: arm["mean"] for arm in report["arms"]}
        print(
            *(f"  {arm}: macro F1 {means[arm]:.3f}, {baseline_scores[arm]:.3f}" for arm in arms),
            sep="\n",
        )


if __name__ == "__main__":
    main()
