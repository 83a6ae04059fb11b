import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.svm import LinearSVC

from jobs.errors import UserError
from workbench.data.examples import Examples, Task
from workbench.models import registry
from workbench.models.classical import vectorizer

TASK = Task("classification", ("human", "machine"))
REFERENCE_MODELS = {
    "nb": MultinomialNB(),
    "pa": SGDClassifier(penalty=None, learning_rate="pa1", eta0=1.0, random_state=0),
    "svm": LinearSVC(random_state=0),
}


def make_noisy_rows(row_count, seed, length=12):
    random = np.random.default_rng(seed)
    labels = random.random(row_count) < 0.6
    words = random.normal(20 + 3 * labels[:, None], 8, (row_count, length)).astype(int).clip(0)
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    return Examples(texts, None, np.stack([~labels, labels], axis=1))


@pytest.mark.parametrize("name", REFERENCE_MODELS)
@pytest.mark.parametrize("weighting", ["bow", "tfidf"])
def test_margins_match_a_scikit_learn_pipeline(fit, name, weighting):
    train, test = make_noisy_rows(200, 0), make_noisy_rows(50, 1)
    counter = CountVectorizer() if weighting == "bow" else TfidfVectorizer(sublinear_tf=True)
    reference = REFERENCE_MODELS[name].fit(counter.fit_transform(train.texts), train.targets[:, 1])
    matrix = counter.transform(test.texts)
    expected = (
        np.diff(reference.predict_log_proba(matrix))[:, 0]
        if name == "nb"
        else 2 * reference.decision_function(matrix)
    )
    logits = fit(
        name, TASK, train, weighting=weighting, **{"alpha" if name == "nb" else "c": 1}
    ).compute_logits(test)
    np.testing.assert_allclose(np.sinh(np.diff(logits)[:, 0]), expected, atol=0.02)


def test_character_terms_match_scikit_learn():
    texts = ["Blåbær i skogen", "skogen, skogen"]
    counts, terms = vectorizer.count_terms(texts, str.lower, "characters")
    reference = CountVectorizer(analyzer="char_wb", ngram_range=(1, 5)).fit(texts)
    assert sorted(terms) == sorted(reference.vocabulary_)
    expected = reference.transform(texts).toarray()[
        :, [reference.vocabulary_[term] for term in terms]
    ]
    np.testing.assert_array_equal(counts.toarray(), expected)


def test_a_text_is_tokenised_once_for_all_folds_and_models(fit, monkeypatch):
    tokenised_texts = []
    original = vectorizer.count_terms
    monkeypatch.setattr(
        vectorizer, "count_terms", lambda t, *a: tokenised_texts.extend(t) or original(t, *a)
    )
    rows = make_noisy_rows(100, 7)
    for name in ("nb", "svm", "stacking", "bagging"):
        for fold in (np.arange(80), np.arange(20, 100)):
            fit(name, TASK, rows.take(fold), weighting="bow" if name == "nb" else "tfidf").predict(
                rows
            )
    assert sorted(tokenised_texts) == sorted(rows.texts)


def test_a_fit_does_not_depend_on_the_term_count_cache(fit, monkeypatch):
    rows = make_noisy_rows(100, 8)
    fit("pa", TASK, rows.take(np.arange(99, 30, -1)))
    cached_logits = fit("pa", TASK, rows).compute_logits(rows)
    monkeypatch.setattr(vectorizer, "MAX_CACHE_SIZE", 0)
    np.testing.assert_array_equal(fit("pa", TASK, rows).compute_logits(rows), cached_logits)


def test_long_texts_do_not_saturate_to_equal_probabilities(fit):
    scores = (
        fit("nb", TASK, make_noisy_rows(200, 0), weighting="bow")
        .predict(make_noisy_rows(50, 1, 2000))
        .scores
    )
    assert len(np.unique(scores[:, 1])) == 50


@pytest.mark.parametrize(
    ("options", "prepared"),
    [
        ({}, "the dogs weren’t running, (really)! हिन्दी"),
        ({"strip_punctuation": True}, "the dogs weren’t running really हिन्दी"),
        ({"stop_words": True, "lowercase": False}, "Dogs weren't running, (really)! हिन्दी"),
        ({"stem": True}, "the dog weren't run, (realli)! हिन्दी"),
    ],
)
def test_each_preprocessing_option_applies_independently(options, prepared):
    text = "The Dogs weren’t running, (really)! हिन्दी"
    assert registry.build_model_config("svm", options).preprocess_texts([text]) == [prepared]


def test_boosting_improves_on_a_weak_learner(fit):
    texts = ["a b", "a", "b", "c"] * 10 + ["a"] * 60
    is_machine = np.array([text in ("a", "b") for text in texts])
    rows = Examples(texts, None, np.stack([~is_machine, is_machine], axis=1))
    errors = [
        (fit(name, TASK, rows, **options).predict(rows).chosen != rows.targets).sum()
        for name, options in [("nb", {}), ("boosting", {"members": "nb", "rounds": 40})]
    ]
    assert errors[1] < errors[0]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("bagging", {"members": "nb, lstm"}, "some of nb, pa, svm"),
        ("svm", {"stem_language": "klingon"}, "klingon.*danish"),
        ("nb", {"weighting": "idf"}, "tfidf, bow"),
    ],
)
def test_invalid_options_list_the_allowed_values(name, options, message):
    with pytest.raises(UserError, match=message):
        registry.build_model_config(name, options)
