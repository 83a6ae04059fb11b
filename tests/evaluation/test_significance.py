"""Significance tests, checked against other libraries and published results."""

import tracemalloc

import numpy as np
import pytest
from mlxtend.evaluate import combined_ftest_5x2cv, paired_ttest_5x2cv
from scipy import stats
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from workbench.data.examples import Task
from workbench.data.predictions import Predictions
from workbench.evaluation import significance
from workbench.evaluation.metrics import tally_labels
from workbench.evaluation.significance import (
    FitTallies,
    McNemar,
    bootstrap_metric,
    compute_confidence_interval,
)
from workbench.evaluation.tallies import Tallies

# Ten folds' scores of RoBERTa pre-trained on news and on ChatGPT's articles, in thousandths,
# with the expected t statistic, t-test p-value and F-test p-value.
PUBLISHED_RESULTS = [
    (
        [849, 851, 851, 848, 852, 851, 851, 855, 854, 849],
        [857, 858, 859, 855, 858, 858, 856, 860, 861, 857],
        (-12.649, 0.00005, 0),
    ),
    (
        [444, 448, 444, 440, 439, 431, 426, 458, 456, 439],
        [430, 457, 439, 442, 448, 424, 429, 444, 439, 444],
        (1.104, 0.320, 0.774),
    ),
]


@pytest.mark.parametrize("counts", [(0, 0), (0, 1), (5, 5), (3, 12), (40, 9), (2100, 1980)])
def test_mcnemar_matches_the_exact_test_of_statsmodels(counts):
    expected = mcnemar([[7, counts[0]], [counts[1], 7]], exact=True).pvalue
    assert McNemar(*counts).p_value == pytest.approx(expected)


def test_cohens_g_is_above_zero_where_the_second_is_better():
    is_correct = np.array([[1, 1, 0, 0, 0, 0], [1, 0, 1, 1, 1, 0]], bool)
    assert (McNemar.from_masks(*is_correct).cohen_g, McNemar(0, 0).cohen_g) == (0.25, 0)


def test_most_seeds_must_agree():
    significant = McNemar(2, 30)
    insignificant = McNemar(10, 12)
    opposed = McNemar(30, 2)
    assert significance.compute_majority_p_value([significant], 1) == significant.p_value
    assert significance.compute_majority_p_value(
        [significant, significant, insignificant], 1
    ) == pytest.approx(1.5 * significant.p_value)
    assert (
        significance.compute_majority_p_value([significant, insignificant, insignificant], 1) > 0.5
    )
    assert significance.compute_majority_p_value([significant, opposed], 1) == 1


def test_five_by_two_agrees_with_mlxtend():
    scores = np.random.default_rng(0).normal(0.8, 0.02, (5, 2, 2))
    differences = scores[..., 0] - scores[..., 1]
    for implementation, reference in [
        (significance.run_5x2cv_t_test, paired_ttest_5x2cv),
        (significance.run_5x2cv_f_test, combined_ftest_5x2cv),
    ]:
        score_iterator = iter(scores.ravel())
        models = (DummyClassifier(), DummyClassifier())
        rows = np.zeros((8, 1)), np.arange(8) % 2
        expected = reference(
            *models, *rows, scoring=lambda *_, score_iterator=score_iterator: next(score_iterator)
        )
        assert implementation(differences) == pytest.approx(expected)


@pytest.mark.parametrize(("news", "generated", "expected"), PUBLISHED_RESULTS)
def test_five_by_two_gives_the_published_results(news, generated, expected):
    differences = np.subtract(news, generated).reshape(5, 2) / 1000
    actual = (
        *significance.run_5x2cv_t_test(differences),
        significance.run_5x2cv_f_test(differences)[1],
    )
    assert actual == pytest.approx(expected, abs=6e-4)


def test_models_that_never_differ_are_not_significantly_different():
    for test in (significance.run_5x2cv_t_test, significance.run_5x2cv_f_test):
        assert test(np.zeros((5, 2))) == (0, 1)
    assert significance.run_paired_t_test(np.zeros(5)) == (0, 1)
    assert significance.compute_bootstrap_p_value(np.zeros(100)) == 1


def test_the_paired_t_test_matches_scipy_and_its_correction_increases_the_variance():
    differences = np.random.default_rng(0).normal(0.01, 0.01, 8)
    t, p = significance.run_paired_t_test(differences)
    assert (t, p) == pytest.approx(tuple(stats.ttest_1samp(differences, 0)))
    assert significance.run_paired_t_test(differences, 0.25)[0] == pytest.approx(
        t / np.sqrt(1 + 8 * 0.25)
    )


def test_holm_agrees_with_statsmodels():
    values = [0.04, 0.001, 0.03, 0.03, 0.7, 0.012]
    assert significance.adjust_p_values(values) == pytest.approx(
        multipletests(values, method="holm")[1]
    )


def test_weighted_metrics_agree_with_scikit_learn():
    generator = np.random.default_rng(0)
    gold = generator.integers(3, size=200)
    scores = generator.dirichlet([1, 1, 1], 200).round(1)
    predicted = scores.argmax(1)
    weights = generator.integers(4, size=200)
    one_hot = np.eye(3, dtype=bool)
    tallies = tally_labels(
        Task("classification", ("a", "b", "c")),
        one_hot[gold],
        Predictions(scores, one_hot[predicted]),
    )
    expected = {
        "accuracy": metrics.accuracy_score(gold, predicted, sample_weight=weights),
        "macro_f1": metrics.f1_score(gold, predicted, average="macro", sample_weight=weights),
        "auroc": metrics.roc_auc_score(one_hot[gold], scores, sample_weight=weights),
    }
    actual = {
        name: tallies.compute_metric(name, weights[None].astype(float))[0] for name in expected
    }
    assert actual == pytest.approx(expected)


def test_the_paired_bootstrap_matches_scipy_and_resamples_whole_groups():
    generator = np.random.default_rng(0)
    rows = np.arange(1000)
    first = generator.random(1000) < 0.7
    second = first ^ (generator.random(1000) < 0.1)

    def compute_interval(group_ids, copies=1):
        models = {
            name: [
                FitTallies(
                    0,
                    np.arange(1000 * copies),
                    Tallies(1000 * copies, ("exact",), {"exact": np.tile(is_correct, copies)}),
                )
            ]
            for name, is_correct in [("a", first), ("b", second)]
        }
        samples = bootstrap_metric(models, "exact", group_ids)
        return compute_confidence_interval(samples["b"] - samples["a"])

    expected = stats.bootstrap([second * 1.0 - first], np.mean, method="percentile", rng=generator)
    assert compute_interval(rows) == pytest.approx(tuple(expected.confidence_interval), abs=0.003)
    assert compute_interval(np.tile(rows, 4), copies=4) == pytest.approx(compute_interval(rows))


def make_random_scores(row_count):
    generator = np.random.default_rng(0)
    one_hot = np.eye(2, dtype=bool)
    gold = generator.integers(2, size=row_count)
    scores = generator.random((row_count, 2)) + one_hot[gold] / 3
    predicted = Predictions(scores, one_hot[scores.argmax(1)])
    tallies = tally_labels(Task("classification", ("a", "b")), one_hot[gold], predicted)
    return {"a": [FitTallies(0, np.arange(row_count), tallies)]}


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1", "auroc"])
def test_block_resampling_keeps_the_mean_and_standard_deviation(metric, monkeypatch):
    models = make_random_scores(3000)
    group_ids = np.arange(3000)
    by_row = bootstrap_metric(models, metric, group_ids)["a"]
    monkeypatch.setattr(significance, "MAX_UNIT_COUNT", 1000)
    by_block = bootstrap_metric(models, metric, group_ids)["a"]
    assert by_block.mean() == pytest.approx(by_row.mean(), abs=0.001)
    assert by_block.std() == pytest.approx(by_row.std(), rel=0.1)
    assert (by_block != by_row).any()


@pytest.mark.parametrize("metric", ["macro_f1", "auroc"])
def test_bootstrap_memory_is_bounded_with_a_few_large_groups(metric, monkeypatch):
    monkeypatch.setattr(significance, "CHUNK_WEIGHT_COUNT", 100_000)
    models = make_random_scores(5000)
    tracemalloc.start()
    bootstrap_metric(models, metric, np.arange(5000) % 25)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * significance.RESAMPLE_COUNT
