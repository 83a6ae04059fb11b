"""Conformance tests that every registered model must pass."""

import subprocess
import sys
import unicodedata
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from jobs.errors import UserError
from workbench.data.examples import Examples, Task
from workbench.evaluation.metrics import get_primary_metric, score_rows
from workbench.models import registry
from workbench.models.attribution import attribute_words

EDGE_CASE_TEXTS = [
    "",
    " \t ",
    "two\nlines\r\n",
    "__label__fruit __label__0 \x1f1",
    "apple </s> hammer </S>",
    "nul\0byte \x85 \u2028",
    "\ud800 half a pair",
    "🙂 日本語 العربية",
    "x" * 3000,
]
MODEL_CLASSES = {name: registry.get_model_class(name) for name in registry.list_model_names()}
# Models that need a graph are tested in tests/graph.
CLASSIFIERS = [
    name for name, cls in MODEL_CLASSES.items() if cls.supervised and not cls.needs_graph
]
# `curvature` and `length` classify by one statistic of a text, so they cannot learn its words.
LEXICAL_CLASSIFIERS = [name for name in CLASSIFIERS if name not in ("curvature", "length")]
ITERATIVE_CLASSIFIERS = ["ngram", "fasttext", "lstm", "encoder", "encoder-cnn", "encoder-concat"]
PICKLE_HEADERS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))


def group_by_model(names):
    """Return parameters that `--dist loadgroup` runs in one worker per model, sharing its fits."""
    return [
        pytest.param(name, marks=pytest.mark.xdist_group(f"conformance-{name}")) for name in names
    ]


@pytest.fixture(scope="module", params=group_by_model(CLASSIFIERS))
def name(request):
    return request.param


@pytest.fixture(scope="module", params=["single", "multi", "paired"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def dev(topics, kind):
    return topics(kind, rows=60, seed=1)[1]


@pytest.fixture(scope="module")
def fit_cached(fit, topics):
    return cache(lambda name, kind: fit(name, *topics(kind), dev=topics(kind, rows=60, seed=1)[1]))


@pytest.fixture
def model(fit_cached, name, kind):
    return fit_cached(name, kind)


def parametrize_models(names):
    return pytest.mark.parametrize("name", group_by_model(names), indirect=True)


def get_short_fit_options(name):
    """Return options that shorten a fit whose accuracy is not tested."""
    return {"max_steps": 10} if "max_steps" in MODEL_CLASSES[name].config_type.model_fields else {}


def make_examples(model, texts):
    return Examples(texts, texts if model.task.paired else None)


@parametrize_models(LEXICAL_CLASSIFIERS)
def test_learns_from_rows_sorted_by_label(model, dev, name):
    if name == "probe" and model.task.paired:
        pytest.skip("a random base model's hidden states barely encode a word's segment")
    assert score_rows(model.task, dev, model.predict(dev)).metrics["exact"] >= 0.9


def test_scores_are_probabilities_and_a_label_is_always_chosen(model):
    predictions = model.predict(make_examples(model, EDGE_CASE_TEXTS))
    assert predictions.scores.dtype == np.float32
    assert predictions.scores.shape == (len(EDGE_CASE_TEXTS), len(model.task.labels))
    assert ((predictions.scores >= 0) & (predictions.scores <= 1)).all()
    assert predictions.chosen.any(axis=1).all()
    if not model.task.multi_label:
        np.testing.assert_allclose(predictions.scores.sum(axis=1), 1, atol=1e-5)
        assert (predictions.chosen.sum(axis=1) == 1).all()


def test_a_label_without_training_rows_is_never_chosen(model):
    predictions = model.predict(make_examples(model, EDGE_CASE_TEXTS))
    assert not predictions.chosen[:, model.task.labels.index("unused")].any()


@parametrize_models(LEXICAL_CLASSIFIERS)
def test_has_low_confidence_on_an_empty_text(model):
    if model.config.uses_gpu:
        pytest.skip("a transformer's input always has special tokens, as it does after export")
    assert model.predict(make_examples(model, [""])).scores.max() < 0.9


def test_predicts_an_empty_array_for_zero_rows(model):
    assert model.predict(make_examples(model, [])).scores.shape == (0, len(model.task.labels))


def test_a_row_does_not_depend_on_its_batch(model, dev):
    texts = [*EDGE_CASE_TEXTS, *dev.texts[::6]]
    batched = model.predict(make_examples(model, texts)).scores
    unbatched = [model.predict(make_examples(model, [text])).scores[0] for text in texts]
    np.testing.assert_allclose(batched, unbatched, atol=1e-5)


def test_nfc_and_nfd_texts_get_equal_scores(model):
    texts = [unicodedata.normalize(form, "blåbær") for form in ("NFC", "NFD")]
    np.testing.assert_allclose(*model.predict(make_examples(model, texts)).scores, atol=1e-6)


def test_save_and_load_round_trip_without_pickles(model, dev, tmp_path):
    model.save(tmp_path)
    loaded = type(model).load(tmp_path, model.config, model.task)
    np.testing.assert_array_equal(loaded.predict(dev).scores, model.predict(dev).scores)
    np.testing.assert_array_equal(loaded.predict(dev).chosen, model.predict(dev).chosen)
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        assert path.suffix == ".safetensors" or not path.read_bytes().startswith(PICKLE_HEADERS)
        if zipfile.is_zipfile(path):
            with np.load(path, allow_pickle=False) as arrays:
                assert all(array.dtype != object for array in arrays.values())


def test_reports_progress_from_start_to_end(model):
    fractions = model.reported.fractions
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)


@parametrize_models(ITERATIVE_CLASSIFIERS)
def test_reports_a_decreasing_loss(model):
    steps, losses = zip(*model.reported.curves["loss"], strict=True)
    assert len(steps) >= 100
    assert any(phase.startswith("epoch 2/") for phase in model.reported.phases)
    assert list(steps) == sorted(set(steps))
    assert np.mean(losses[-10:]) < np.mean(losses[:10])


@parametrize_models(ITERATIVE_CLASSIFIERS)
def test_reports_the_dev_score_and_ends_on_the_final_one(model, dev):
    curve = model.reported.curves[f"dev_{get_primary_metric(model.task)}"]
    assert len(curve) >= 10
    assert curve[-1][1] == score_rows(model.task, dev, model.predict(dev)).metrics["exact"]


@parametrize_models(LEXICAL_CLASSIFIERS)
def test_the_discriminative_word_has_the_highest_attribution(model):
    if model.task.paired:
        assert len(attribute_words(model, "the hammer", pair="a pear")) == 2
        return
    text = "the  hammer here"
    tools = model.task.labels.index("tools")
    word = max(attribute_words(model, text), key=lambda word: word.attributions[tools])
    assert text[word.start : word.end] == "hammer"


def test_the_fit_depends_on_the_seed_and_not_on_dev(fit, topics, name):
    task, train = topics("single", rows=60)
    first = fit(name, task, train, seed=1, **get_short_fit_options(name))
    validated = fit(
        name,
        task,
        train,
        seed=1,
        dev=topics("single", rows=30, seed=5)[1],
        **get_short_fit_options(name),
    )
    other = fit(name, task, train, seed=2, **get_short_fit_options(name))
    np.testing.assert_array_equal(first.predict(train).scores, validated.predict(train).scores)
    assert first.reported.curves.get("loss") == validated.reported.curves.get("loss")
    is_deterministic = name in ("nb", "svm", "curvature", "probe", "length")
    assert is_deterministic or (first.predict(train).scores != other.predict(train).scores).any()


@parametrize_models(LEXICAL_CLASSIFIERS)
def test_trains_on_edge_case_texts_and_label_names(fit, name):
    task = Task("classification", ("two words", "__label__x", "", "ny\nlinje"))
    texts = ["red", "green", "blue", "black"]
    rows = [f"{prefix[:50]} {text}" for prefix in EDGE_CASE_TEXTS for text in texts] + [""] * 4
    model = fit(name, task, Examples(rows, None, np.tile(np.eye(4, dtype=bool), (10, 1))))
    np.testing.assert_array_equal(model.predict(Examples(texts)).chosen, np.eye(4, dtype=bool))


@parametrize_models(LEXICAL_CLASSIFIERS)
def test_predicts_the_empty_set_where_training_had_it(fit, topics, name):
    task, train = topics("multi")
    train.targets[:, task.labels.index("other")] = False
    assert not fit(name, task, train).predict(Examples(["zzyx qwop the"])).chosen.any()


@pytest.mark.parametrize("text", ["word", ""])
@parametrize_models([name for name in CLASSIFIERS if name != "stacking"])
def test_trains_on_one_row_with_one_label(fit, name, text):
    task = Task("classification", ("only",))
    model = fit(
        name,
        task,
        Examples([text], None, task.encode_label_sets([("only",)])),
        **get_short_fit_options(name),
    )
    assert model.predict(Examples(["anything"])).chosen.all()


def test_rejects_an_empty_training_set(fit, topics, name):
    task, _ = topics("single")
    with pytest.raises(UserError, match="no labelled rows"):
        fit(name, task, Examples([], None, task.encode_label_sets([])))


@pytest.mark.parametrize("name", registry.list_model_names())
def test_has_a_summary_and_option_help(name):
    assert registry.get_summary(name)
    assert all(option.help for option in registry.list_options(name))


def test_listing_models_and_options_imports_no_heavy_module_and_builds_no_schema():
    script = """
import sys
from workbench.models import registry
names = registry.list_model_names()
assert not {"numpy", "pydantic"} & set(sys.modules)
for name in names:
    registry.list_options(name)
    assert not registry.get_model_class(name).config_type.__pydantic_complete__, name
heavy = {"scipy", "sklearn", "fasttext_pybind", "torch", "pandas", "pyarrow.compute"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
