import numpy as np
import pytest
from sklearn.metrics import roc_curve

from jobs.errors import UserError
from workbench.data.examples import Task
from workbench.data.predictions import Predictions
from workbench.evaluation.detection import (
    FPR_BY_METRIC,
    Threshold,
    find_machine_label,
    require_positive_label,
)
from workbench.evaluation.metrics import check_metric, list_metrics, tally_labels


@pytest.mark.parametrize("seed", range(5))
def test_detection_rates_match_the_roc_curve_with_ties_and_weights(seed):
    generator = np.random.default_rng(seed)
    is_machine = generator.random(900) < 0.4
    weights = generator.integers(3, size=(2, 900)).astype(float)
    score = (generator.random(900) * 0.7 + 0.3 * is_machine).round(2).astype(np.float32)
    scores = np.stack([score, 1 - score], 1)
    gold = np.stack([is_machine, ~is_machine], 1)
    task = Task("classification", ("AI", "person"))
    tallies = tally_labels(task, gold, Predictions(scores, scores > 0.5))
    for metric, rate in FPR_BY_METRIC.items():
        for row_weights, actual in zip(
            weights, tallies.compute_metric(metric, weights), strict=True
        ):
            fpr, tpr, _ = roc_curve(
                is_machine, score, sample_weight=row_weights, drop_intermediate=False
            )
            assert actual == pytest.approx(tpr[fpr <= rate].max())


MACHINE_AND_HUMAN_LABELS = [
    ("machine", "human"),
    ("ai-generated", "other"),
    ("claude", "Human"),
    ("my_model", "human"),
    ("gpt-3.5-turbo", "student"),
    ("ai", "not_ai"),
    ("AI", "non-AI"),
    ("AI", "NonAI"),
    ("ai", "nonai"),
    ("AIGenerated", "notAIGenerated"),
    ("not_human", "human"),
    ("nonhuman", "human"),
    ("isNotHuman", "isHuman"),
    ("other", "is_human"),
    ("is_human_false", "is_human_true"),
    ("ai_yes", "ai_no"),
    ("generated", "not generated"),
    ("machine_generated", "human_generated"),
    ("ai-generated", "user-generated"),
    ("llmEssay", "humanEssay"),
    ("ai", "human_not_ai"),
    ("0_machine", "1_human"),
    ("fake", "human"),
]
OTHER_CLEAR_LABELS = [
    ("fake", "real"),
    ("fake", "true"),
    ("not_real", "real"),
    ("spam", "not spam"),
    ("toxic", "non-toxic"),
    ("pos", "neg"),
]
UNCLEAR_LABELS = [
    ("0", "1"),
    ("false", "true"),
    ("no", "yes"),
    ("LABEL_0", "LABEL_1"),
    ("cat", "dog"),
    ("ai", "ai_free"),
    ("ai", "kein_ai"),
    ("human=0", "human=1"),
    ("gpt4", "claude"),
    ("machine learning", "biology"),
    ("human resources", "finance"),
    ("negative", "neutral"),
    ("safe", "not_safe"),
    ("", "?"),
]


@pytest.mark.parametrize("labels", MACHINE_AND_HUMAN_LABELS + OTHER_CLEAR_LABELS)
def test_the_positive_label_is_inferred_in_either_order(labels):
    expected_machine = labels[0] if labels in MACHINE_AND_HUMAN_LABELS else None
    for ordered in (labels, labels[::-1]):
        task = Task("classification", ordered)
        assert require_positive_label(task) == labels[0]
        assert find_machine_label(task) == expected_machine


@pytest.mark.parametrize("labels", UNCLEAR_LABELS)
def test_an_ambiguous_positive_label_must_be_specified(labels):
    task = Task("classification", labels)
    with pytest.raises(UserError) as raised:
        require_positive_label(task)
    assert all(part in str(raised.value) for part in (*map(repr, labels), "--positive"))
    assert find_machine_label(task) is None
    assert require_positive_label(task, labels[1]) == labels[1]


def test_detection_rates_need_a_positive_label():
    task = Task("classification", ("0", "1"))
    gold = task.encode_label_sets([("0",), ("0",), ("1",), ("1",), ("1",)])
    score = np.array([0.9, 0.4, 0.5, 0.2, 0.1], np.float32)
    scores = np.stack([score, 1 - score], 1)
    predictions = Predictions(scores, scores > 0.5)

    tallies = tally_labels(task, gold, predictions)
    assert FPR_BY_METRIC.keys().isdisjoint(tallies.compute_scores().metrics)
    assert tallies.compute_metric("tpr_at_5_fpr:1")[0] == pytest.approx(2 / 3)
    declared = tally_labels(task, gold, predictions, "0").compute_scores()
    assert (declared.positive, declared.metrics["tpr_at_5_fpr"]) == ("0", 0.5)
    with pytest.raises(UserError, match=r"'0' or '1'.*--metric tpr_at_5_fpr:LABEL"):
        check_metric(task, "tpr_at_5_fpr")
    for metric in list_metrics(task):
        check_metric(task, metric)


def test_a_declared_positive_label_follows_a_rename():
    task = Task("classification", ("a", "b"), renamed=(("0", "a"),))
    assert require_positive_label(task, "0") == "a"


def test_a_threshold_keeps_its_rate_on_new_negatives():
    generator = np.random.default_rng(0)
    is_positive = np.zeros(59, bool)
    thresholds = [
        Threshold.calibrate("x", is_positive, generator.random(59), 0.05).threshold
        for _ in range(2000)
    ]
    assert 1 - np.mean(thresholds) == pytest.approx(0.05, abs=0.002)


def test_too_few_negatives_give_no_threshold():
    with pytest.raises(UserError, match="takes 99 unseen rows that are not x, and there are 98"):
        Threshold.calibrate("x", np.zeros(98, bool), np.zeros(98), 0.01)
