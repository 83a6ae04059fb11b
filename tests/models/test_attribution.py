import numpy as np
import pytest

from workbench.data.examples import Task
from workbench.data.predictions import Predictions
from workbench.models.attribution import MAX_CHARACTERS, MAX_OMISSIONS, attribute_words
from workbench.models.classifier import Classifier, probabilities
from workbench.models.contract import Config
from workbench.models.decisions import LabelCounts


class CountingClassifier(Classifier):
    """A stub whose first logit is `bias` plus 2 for each 'yes' in the text."""

    def __init__(self, bias=0, multi_label=False):
        super().__init__(Config(), Task("classification", ("yes", "no"), multi_label))
        self.label_counts = LabelCounts.of(np.eye(2, dtype=bool))
        self.bias = bias
        self.calls = []

    def raw_logits(self, examples):
        self.calls.append(examples)
        logits = [[self.bias + 2 * text.count("yes"), 0] for text in examples.texts]
        return np.array(logits, np.float32)

    fit = save = load = None


class ProbabilityOnlyModel:
    config = Config()

    def __init__(self, model):
        self.model = model
        self.task = model.task

    def predict(self, examples):
        scores = probabilities(self.task, self.model.compute_logits(examples))
        return Predictions(scores, scores > 0.5)


@pytest.mark.parametrize(
    "model",
    [
        CountingClassifier(),
        CountingClassifier(bias=500),
        CountingClassifier(bias=-500, multi_label=True),
        ProbabilityOnlyModel(CountingClassifier(bias=40)),
        ProbabilityOnlyModel(CountingClassifier(bias=-40, multi_label=True)),
    ],
)
def test_attributions_are_log_odds_at_any_confidence(model):
    log_odds = [word.attributions[0] for word in attribute_words(model, "well yes indeed")]
    assert log_odds == pytest.approx([0, 2, 0], abs=1e-3)


def test_offsets_index_the_unnormalised_text():
    text = " bla\u030a\n🙂  yes."
    assert [
        text[word.start : word.end] for word in attribute_words(CountingClassifier(), text)
    ] == text.split()


def test_a_blank_text_has_no_words():
    assert attribute_words(CountingClassifier(), " \n") == []


@pytest.mark.parametrize("word_count", [300, 20_000])
def test_a_long_text_takes_one_bounded_prediction(word_count):
    model = CountingClassifier()
    text = "so " * word_count + "yes"
    attributions = attribute_words(model, text)
    (examples,) = model.calls
    assert len(examples) <= MAX_OMISSIONS + 1
    assert sum(map(len, examples.texts)) <= MAX_CHARACTERS + len(text)
    assert len(attributions) == word_count + 1
    assert sum(word.attributions[0] for word in attributions) == pytest.approx(2)
