import json
from dataclasses import replace

import numpy as np
import pytest

from jobs.errors import UserError
from tests.tiny import RecordingReporter
from workbench.data.examples import Examples, Task
from workbench.models import registry
from workbench.models.calibration import CalibrationRows, select_threshold
from workbench.models.classical.models import LinearClassifier, MarginConfig
from workbench.models.threshold import apply_default_fpr
from workbench.training.fitting import Fitting

TASK = Task("classification", ("ai", "not_ai"))


def make_rows(domain_numbers, rows_per_domain=200, seed=0):
    """Return rows and their domains. Humans use each domain's own words, which do not transfer."""
    random = np.random.default_rng(seed)
    slang = {domain: chr(0x4E00 + domain) * 3 for domain in domain_numbers}
    texts = []
    labels = []
    domains = np.repeat(domain_numbers, rows_per_domain)
    for index, domain in enumerate(domains):
        is_machine = index % 2 == 0
        words = [f"w{number}" for number in random.integers(40, size=6)]
        words += [f"style{n}" for n in range(4) if random.random() < (0.7 if is_machine else 0.2)]
        if not is_machine:
            words += [slang[domain]] * 3
        texts.append(" ".join(words))
        labels.append(("ai",) if is_machine else ("not_ai",))
    return Examples(texts, None, TASK.encode_label_sets(labels)), domains


@pytest.fixture
def fit_detector(tmp_path):
    def fit_model(rows, domains=None, name="svm", parent_model=None, **options):
        config = apply_default_fpr(registry.build_model_config(name, options), TASK)
        config.check_task(TASK)
        model = registry.get_configured_class(name, config)(config, TASK)
        model.reported = RecordingReporter()
        fitting = Fitting(model.reported, tmp_path, domains=lambda: domains)
        model.fit(rows, replace(fitting, parent_model=parent_model))
        return model

    return fit_model


@pytest.fixture
def fitted_row_counts(monkeypatch):
    counts = []
    fit = LinearClassifier.fit

    def record_fit(self, train, fitting):
        counts.append(len(train))
        fit(self, train, fitting)

    monkeypatch.setattr(LinearClassifier, "fit", record_fit)
    return counts


def measure_rates(model):
    rows, _ = make_rows(range(100, 105), seed=1)
    is_flagged = model.predict(rows).chosen[:, 0]
    return is_flagged[rows.targets[:, 1]].mean(), is_flagged[rows.targets[:, 0]].mean()


@pytest.mark.parametrize("name", ["svm", "ngram"])
def test_the_default_rate_holds_on_unseen_domains(fit_detector, name):
    rows, domains = make_rows(range(6))
    fpr, tpr = measure_rates(fit_detector(rows, domains, name))
    assert fpr <= 0.1 and tpr > 0.2
    assert measure_rates(fit_detector(rows, domains, name, fpr=0))[0] > 0.3


def test_a_fast_model_learns_every_row_and_an_ensemble_is_calibrated_once(
    fit_detector, fitted_row_counts
):
    model = fit_detector(*make_rows(range(5)), "voting", members="nb, svm")
    assert fitted_row_counts == [800] * 10 + [1000] * 2
    assert not any(hasattr(member, "threshold") for member in model.members)


def test_a_slow_model_is_fitted_once(fit_detector, fitted_row_counts, monkeypatch):
    monkeypatch.setattr(MarginConfig, "is_slow", True)
    model = fit_detector(*make_rows(range(10)))
    assert fitted_row_counts == [1400]
    assert measure_rates(model)[0] <= 0.1
    assert registry.build_model_config("voting", {"members": "nb, fasttext"}).is_slow
    assert registry.build_model_config("encoder", {}).is_slow


def test_an_out_of_fold_fit_reuses_the_threshold(fit_detector, fitted_row_counts, tmp_path):
    rows, domains = make_rows(range(5))
    parent = fit_detector(rows, domains)
    parent.save(tmp_path)
    fitted_row_counts.clear()
    assert fit_detector(rows, domains, parent_model=tmp_path).threshold == parent.threshold
    assert fitted_row_counts == [1000]


@pytest.mark.parametrize("is_slow", [False, True])
@pytest.mark.parametrize("row_count", [2, 3, 4, 20])
def test_few_human_rows_fail_only_a_stricter_rate(fit_detector, monkeypatch, row_count, is_slow):
    monkeypatch.setattr(MarginConfig, "is_slow", is_slow)
    rows, _ = make_rows([0], row_count)
    domains = np.arange(row_count) // 2
    assert fit_detector(rows, domains).threshold >= 0.5
    with pytest.raises(UserError, match="takes 99 unseen rows that are not ai"):
        fit_detector(rows, domains, fpr=0.01)


def test_a_domain_column_that_repeats_the_label_is_not_held_out(fit_detector):
    rows, _ = make_rows(range(3))
    sources = np.where(rows.targets[:, 1], 0, 1 + np.arange(len(rows)) % 4)
    assert fit_detector(rows, sources).threshold == fit_detector(rows).threshold


def test_training_and_held_out_rows_share_no_group():
    indices = np.arange(400)
    group_ids = indices // 2
    domains = (indices + 1) // 40
    folds = CalibrationRows(indices % 2 == 0, group_ids, 0).make_folds(
        domains, 0.05, single_fit=False
    )
    assert len(folds) == 5
    for fold in folds:
        for groups in (group_ids, domains):
            assert set(groups[fold.train_rows]).isdisjoint(groups[fold.held_out_rows])


def test_one_extreme_domain_raises_the_threshold_only_to_half_the_rate():
    scores = np.linspace(0.5, 1, 1000)
    is_positive = np.zeros(1000, bool)

    def compute_fpr(domains):
        threshold = select_threshold(scores, is_positive, domains, 0.05, single_fit=False)
        return (scores > threshold).mean()

    assert compute_fpr(np.arange(1000) % 10) == pytest.approx(0.05, abs=0.002)
    assert compute_fpr(np.arange(1000) // 100) == pytest.approx(0.025, abs=0.002)


def test_separable_labels_get_no_needless_false_positives():
    scores = np.concatenate([np.linspace(0, 0.2, 100), np.linspace(0.8, 1, 100)])
    assert select_threshold(scores, scores > 0.5, None, 0.05, single_fit=False) == 0.5


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        (("human", "machine"), {}, 0.05),
        (("human", "machine"), {"fpr": 0}, 0),
        (("human", "machine"), {"positive": "human"}, None),
        (("ham", "spam"), {}, None),
        (("human", "machine", "mixed"), {}, None),
    ],
)
def test_only_a_detector_gets_the_default_rate(labels, options, expected):
    config = registry.build_model_config("ngram", options)
    assert apply_default_fpr(config, Task("classification", labels)).fpr == expected


def test_a_stored_threshold_keeps_its_label(fit_detector, tmp_path):
    rows, _ = make_rows([0])
    model = fit_detector(rows)
    model.save(tmp_path)
    (tmp_path / "threshold.json").write_text(json.dumps({"positive": "not_ai", "threshold": 0.1}))
    predicted = type(model).load(tmp_path, model.config, TASK).predict(rows)
    assert (predicted.chosen[:, 1] == (predicted.scores[:, 1] > 0.1)).all()
