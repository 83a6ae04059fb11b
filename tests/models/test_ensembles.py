import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobs.errors import UserError
from tests.tiny import RecordingReporter
from workbench.data.examples import Examples
from workbench.models import registry
from workbench.models.classical.models import NaiveBayes
from workbench.models.ensembles import Member, parse_members
from workbench.models.neural.encoder import Encoder
from workbench.training.fitting import Fitting


@pytest.mark.parametrize("text", ["nb,svm(c=2)", "nb + svm( c = 2, )", " nb svm (c=2),"])
def test_members_are_parsed_with_any_separator(text):
    assert parse_members(text) == [Member("nb", {}), Member("svm", {"c": "2"})]


@given(st.text(st.characters(min_codepoint=32, exclude_categories=["Cs"])))
def test_any_member_option_value_round_trips(value):
    member = Member("encoder", {"base": value, "lr": "1"})
    assert parse_members(f"{member}, nb")[0] == member


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"members": "nb, svn"}, "No model 'svn'"),
        ({"members": "nb(c=1)"}, "No nb option 'c'"),
        ({"members": "svm(c=1"}, "cannot be read from"),
        ({"members": ""}, "cannot be read"),
        ({"members": "mlm"}, "predicts no labels"),
        ({"weights": "1, 2"}, "each member a weight above 0"),
        ({"weights": "a, b, c"}, "each member a weight above 0"),
        ({"weights": "0, 0, 0"}, "each member a weight above 0"),
    ],
)
def test_an_invalid_member_is_rejected_with_the_cause(options, message):
    with pytest.raises(UserError, match=message):
        registry.build_model_config("voting", options)


def test_vectorizer_options_apply_only_to_members_with_a_vectorizer():
    config = registry.build_model_config(
        "voting", {"members": ["nb", "pa(stem=false)", "lstm"], "stem": 1}
    )
    assert [member_config.stem for _, member_config in config.build_member_configs()] == [
        True,
        False,
        False,
    ]
    assert config.uses_gpu and not registry.build_model_config("voting", {}).uses_gpu


def test_a_majority_outvotes_a_member_and_weights_can_overturn_it(fit, topics):
    task, rows = topics("single")
    options = {"members": "length, length, svm", "rule": "majority"}
    assert len(np.unique(fit("voting", task, rows, **options).predict(rows).chosen, axis=0)) == 1
    weighted = fit("voting", task, rows, **options, weights=[1, 1, 3])
    np.testing.assert_array_equal(weighted.predict(rows).chosen, rows.targets)


def test_stacking_scores_members_on_held_out_groups(fit, topics, monkeypatch):
    task, rows = topics("single", rows=60)
    rows = Examples([f"{text} f{n // 3}" for n, text in enumerate(rows.texts)], None, rows.targets)
    original_fit = NaiveBayes.fit
    original_logits = NaiveBayes.raw_logits
    in_training_group = []

    def record_groups(self, train, fitting):
        self.training_groups = {text.split()[-1] for text in train.texts}
        original_fit(self, train, fitting)

    def check_groups(self, examples):
        in_training_group.extend(
            text.split()[-1] in self.training_groups for text in examples.texts
        )
        return original_logits(self, examples)

    monkeypatch.setattr(NaiveBayes, "fit", record_groups)
    monkeypatch.setattr(NaiveBayes, "raw_logits", check_groups)
    fit("stacking", task, rows, members="nb", group_ids=lambda: np.arange(60) // 3)
    assert in_training_group == [False] * 60


@pytest.mark.parametrize("name", ["voting", "stacking"])
def test_any_models_can_be_members_and_a_finished_one_is_not_fitted_again(
    name, topics, tiny_base, tmp_path, monkeypatch
):
    task, rows = topics("single")
    members = f"encoder(base={tiny_base()} max_steps=2), curvature(base={tiny_base('gpt2')}), svm"
    config = registry.build_model_config(name, {"members": members})
    ensemble_class = registry.get_model_class(name)
    first = ensemble_class(config, task)
    resumed = ensemble_class(config, task)
    reporter = RecordingReporter()
    first.fit(rows, Fitting(reporter, tmp_path))
    assert reporter.curves["loss"] and reporter.fractions == sorted(reporter.fractions)
    assert (first.predict(rows).chosen == rows.targets).mean() > 0.9
    monkeypatch.setattr(Encoder, "fit", None)
    resumed.fit(rows, Fitting(RecordingReporter(), tmp_path))
    (tmp_path / "saved").mkdir()
    resumed.save(tmp_path / "saved")
    loaded = ensemble_class.load(tmp_path / "saved", config, task)
    np.testing.assert_allclose(loaded.compute_logits(rows), first.compute_logits(rows), atol=1e-5)
