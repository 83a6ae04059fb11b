import numpy as np

from workbench.data.predictions import Predictions
from workbench.evaluation.queues import (
    compute_error_scores,
    find_mispredicted,
    sort_by_error_score,
    sort_by_uncertainty,
)


def make_predictions(*scores):
    scores = np.array(scores, np.float32)
    return Predictions(scores, scores > 0.5)


def test_a_missing_or_an_extra_label_is_a_misprediction():
    gold = np.array([[1, 0], [1, 1], [1, 0]], bool)
    predictions = make_predictions([0.9, 0.1], [0.9, 0.1], [0.9, 0.9])
    assert find_mispredicted(gold, predictions).tolist() == [False, True, True]


def test_the_most_confident_disagreement_is_first_and_ties_keep_their_order():
    gold = np.array([[1, 0]] * 4, bool)
    predictions = make_predictions([0, 1], [0.4, 0.6], [0.1, 0.9], [0.4, 0.6])
    assert sort_by_error_score(
        np.array([1, 2, 3]), compute_error_scores(gold, predictions)
    ).tolist() == [
        2,
        1,
        3,
    ]


def test_single_label_uncertainty_is_the_margin_between_the_top_two_scores():
    predictions = make_predictions([0.5, 0.25, 0.25], [0.35, 0.34, 0.31], [0.9, 0.1, 0])
    assert sort_by_uncertainty(np.arange(3), predictions, multi_label=False).tolist() == [1, 0, 2]


def test_multi_label_uncertainty_uses_the_score_nearest_one_half():
    predictions = make_predictions([0.99, 0.99], [0.99, 0.52], [0.3, 0.01])
    assert sort_by_uncertainty(np.arange(3), predictions, multi_label=True).tolist() == [1, 2, 0]
