import numpy as np
import pytest

from jobs.errors import UserError
from tests import tiny
from workbench.data.examples import Examples
from workbench.evaluation.metrics import score_rows
from workbench.models import registry
from workbench.models.neural.watching import watched
from workbench.training.fitting import Fitting

SMALL_REAL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.mark.parametrize("kind", ["tagging", "qa"])
def test_span_models_are_validated_and_survive_save_and_load(fit, kind, tmp_path):
    task, train = tiny.generate_examples(kind, 300)
    dev = tiny.generate_examples(kind, seed=1)[1]
    model = fit("encoder", task, train, dev=dev)
    assert model.reported.curves["dev_f1"][-1][1] > 0.9
    model.save(tmp_path)
    loaded = type(model).load(tmp_path, model.config, task)
    assert loaded.predict(dev).to_scored_spans() == model.predict(dev).to_scored_spans()
    assert loaded.predict(dev.take([])).to_scored_spans() == []


def test_truncated_texts_are_counted(fit):
    model = fit(
        "encoder",
        *tiny.generate_examples("single", max_filler_words=40),
        max_length=16,
        max_steps=1,
    )
    (note,) = model.reported.notes
    assert note.startswith("Texts truncated to max_length=16 tokens: ")
    model.predict(Examples(["the " * 15, "the " * 14]))
    assert model.pop_warnings() == []
    model.runner.objective.windows = "never"
    model.predict(Examples(["the " * 15, "the " * 14]))
    assert model.pop_warnings() == ["Texts truncated to max_length=16 tokens: 1."]


def test_early_stopping_holds_out_whole_groups_and_does_not_select_on_dev(tmp_path):
    task, train = tiny.generate_examples("single", 100)
    train = Examples([f"{row // 5} {row}" for row in range(100)], None, train.targets)
    fitting = Fitting(
        tiny.RecordingReporter(), tmp_path, train, group_ids=lambda: np.arange(100) // 5
    )
    training_rows, validators = watched(
        task, registry.build_model_config("encoder", {"patience": 2}), train, fitting, None
    )
    assert [validator.name for validator in validators] == ["holdout_accuracy", "dev_accuracy"]
    assert (
        80 <= len(training_rows) == 5 * len({text.split()[0] for text in training_rows.texts}) < 100
    )


def test_best_on_dev_requires_a_dev_split(fit):
    with pytest.raises(UserError, match="needs a dev split"):
        fit("encoder", *tiny.generate_examples("single"), best_on="dev")


def test_a_real_model_tags_unseen_names(fit):
    from workbench.data.examples import Span
    from workbench.training.hub import resolve_base_model

    try:
        base = resolve_base_model(SMALL_REAL_MODEL, [])
    except UserError as error:
        pytest.skip(str(error))
    task, train = tiny.generate_examples("tagging", 200, max_filler_words=5)
    model = fit("encoder", task, train, base=base, lr=2e-4, max_steps=40)
    unseen = Examples(
        ["we saw Maria near the Paris"], spans=[(Span(7, 12, "person"), Span(22, 27, "place"))]
    )
    assert score_rows(task, unseen, model.predict(unseen)).metrics["f1"] == 1


def test_an_architecture_off_the_fast_path_is_validated_under_autocast(fit, tiny_base):
    task, train = tiny.generate_examples("single", 300)
    dev = tiny.generate_examples("single", seed=1)[1]
    model = fit("encoder", task, train, dev=dev, base=tiny_base("deberta-v2"), precision="bf16")
    assert model.reported.curves["dev_accuracy"][-1][1] > 0.9


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_a_tuned_threshold_is_added_to_the_head_bias(
    fit, topics, tiny_base, architecture, monkeypatch
):
    task, train = topics("single")
    offsets = np.arange(len(task.labels), dtype=np.float32) * 100
    monkeypatch.setattr(
        "workbench.models.neural.encoder.EncoderConfig.compute_logit_bias", lambda *_: offsets
    )
    model = fit(
        "encoder", task, train, base=tiny_base(architecture), max_steps=1, tune_thresholds=True
    )
    np.testing.assert_allclose(model.raw_logits(train.take(np.arange(1)))[0], offsets, atol=10)


def test_tokenising_reports_progress(fit, monkeypatch):
    monkeypatch.setattr("workbench.training.tokens.CHUNK_CHARACTERS", 50)
    model = fit("encoder", *tiny.generate_examples("single"), max_steps=1)
    assert len({phase for phase in model.reported.phases if phase.startswith("tokenising ")}) > 3
