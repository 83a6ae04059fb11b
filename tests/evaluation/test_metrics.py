import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

from workbench.data.examples import Task
from workbench.data.predictions import Predictions
from workbench.evaluation.metrics import get_primary_metric, tally_labels

LABELS = ("a", "b", "c", "d")
SINGLE_LABEL_TASK = Task("classification", LABELS)
MULTI_LABEL_TASK = Task("classification", LABELS, multi_label=True)


def compute_scores(gold, predicted, task=MULTI_LABEL_TASK):
    predicted = task.encode_label_sets(predicted)
    return tally_labels(
        task, task.encode_label_sets(gold), Predictions(predicted.astype(np.float32), predicted)
    ).compute_scores()


@pytest.mark.parametrize("task", [SINGLE_LABEL_TASK, MULTI_LABEL_TASK])
def test_agrees_with_scikit_learn(task):
    generator = np.random.default_rng(0)
    one_hot = np.eye(4, dtype=bool)
    gold = generator.random((300, 4)) < 0.3 if task.multi_label else generator.choice(one_hot, 300)
    # Rounded, so that there are ties.
    scores = (0.3 * gold + 0.7 * generator.random((300, 4))).round(1).astype(np.float32)
    predicted = scores > 0.5 if task.multi_label else one_hot[scores.argmax(axis=1)]

    actual = tally_labels(task, gold, Predictions(scores, predicted)).compute_scores()

    expected = {
        "exact": sklearn_metrics.accuracy_score(gold, predicted),
        "accuracy": sklearn_metrics.accuracy_score(gold, predicted),
        "macro_f1": sklearn_metrics.f1_score(gold, predicted, average="macro"),
        "f1": sklearn_metrics.f1_score(gold, predicted, average="micro"),
        "auroc": sklearn_metrics.roc_auc_score(gold, scores, average="macro"),
    }
    assert actual.rows == 300
    assert {name: actual.metrics[name] for name in expected} == pytest.approx(expected)
    np.testing.assert_allclose(
        [
            (label_scores.precision, label_scores.recall, label_scores.f1, label_scores.support)
            for label_scores in actual.per_label.values()
        ],
        np.transpose(
            sklearn_metrics.precision_recall_fscore_support(gold, predicted, average=None)
        ),
    )


@pytest.mark.parametrize(
    ("gold", "predicted", "exact", "loose"),
    [
        ("ab", "ab", 1, 1),
        ("ab", "a", 0, 1),
        ("ab", "ac", 0, 0),
        ("a", "ab", 0, 0),
        ("a", "", 0, 0),
        ("", "", 1, 1),
    ],
)
def test_loose_accepts_a_non_empty_subset_of_the_gold_set(gold, predicted, exact, loose):
    metrics = compute_scores([gold], [predicted]).metrics
    assert (metrics["exact"], metrics["loose"]) == (exact, loose)


def test_labels_that_never_occur_are_excluded_from_the_averages():
    metrics = compute_scores("aab", "abb", SINGLE_LABEL_TASK).metrics
    assert metrics["macro_f1"] == pytest.approx(
        sklearn_metrics.f1_score([*"aab"], [*"abb"], average="macro")
    )
    assert metrics["auroc"] == pytest.approx(0.75)


def test_auroc_is_left_out_when_all_rows_have_the_same_labels():
    assert "auroc" not in compute_scores("aa", "ab").metrics


def test_no_rows_have_no_metrics():
    assert compute_scores([], []).metrics == {}


def test_the_primary_metric_depends_on_the_task():
    assert (get_primary_metric(SINGLE_LABEL_TASK), get_primary_metric(MULTI_LABEL_TASK)) == (
        "accuracy",
        "exact",
    )
