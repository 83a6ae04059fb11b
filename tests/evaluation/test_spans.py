import random

import pytest

from workbench.data import spans as tags
from workbench.data.examples import Span, Task
from workbench.evaluation.metrics import is_span_match, tally_answers, tally_entities

TEXT = "It was the Royal Opera, in 1869."
OPERA = Span(11, 22)
THE_OPERA = Span(7, 23)
ROYAL = Span(11, 16)
YEAR = Span(27, 31)


@pytest.mark.parametrize("prefixes", ["BI", "BIES"])
def test_entity_scores_match_seqeval(prefixes):
    from seqeval import metrics

    generator = random.Random(0)
    names = ["O"] * 4 + [f"{prefix}-{label}" for prefix in prefixes for label in "xyz"]
    gold = [generator.choices(names, k=12) for _ in range(200)]
    predicted = [
        [tag if generator.random() < 0.8 else generator.choice(names) for tag in row]
        for row in gold
    ]
    tokens = tags.compute_token_spans(["w"] * 12)
    tallies = tally_entities(
        "xyz", *([tags.decode_tags(tokens, row) for row in rows] for rows in (gold, predicted))
    )
    scores = tallies.compute_scores()
    report = metrics.classification_report(gold, predicted, output_dict=True)
    for metric, seqeval_metric in {
        "f1": "f1-score",
        "precision": "precision",
        "recall": "recall",
    }.items():
        assert scores.metrics[metric] == pytest.approx(report["micro avg"][seqeval_metric])
        assert getattr(scores.per_label["y"], metric) == pytest.approx(report["y"][seqeval_metric])
    assert scores.metrics["macro_f1"] == pytest.approx(report["macro avg"]["f1-score"])


@pytest.mark.parametrize(
    ("gold", "predicted", "exact", "f1"),
    [
        ((OPERA,), (THE_OPERA,), 1, 1),
        ((OPERA,), (ROYAL,), 0, 2 / 3),
        ((OPERA, YEAR), (YEAR,), 1, 1),
        ((OPERA,), (), 0, 0),
        ((), (YEAR,), 0, 0),
        ((), (), 1, 1),
    ],
)
def test_answers_are_compared_without_case_articles_and_punctuation(gold, predicted, exact, f1):
    assert tally_answers([TEXT], [gold], [predicted]).compute_scores().metrics == pytest.approx(
        {"exact": exact, "f1": f1}
    )
    assert is_span_match(Task("qa"), TEXT, gold, predicted) == exact
