import numpy as np
import pytest
import torch
import transformers

from jobs.errors import UserError
from tests import tiny
from workbench.data.examples import Examples, Task

TASK = Task("classification", ("human", "machine"))
TEXTS = ["we saw Ada near the film", "the pear of Oslo and a hammer", "Ole Ole Ole"]


def make_examples(texts, is_machine):
    return Examples(texts, None, np.stack([~np.array(is_machine), is_machine], axis=1))


@pytest.fixture
def fit_curvature(fit, tiny_base):
    return lambda architecture="gpt2", **options: fit(
        "curvature",
        TASK,
        make_examples(TEXTS, [True, False, False]),
        base=tiny_base(architecture),
        **options,
    )


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_analytic_curvature_matches_the_monte_carlo_estimate(
    fit_curvature, tiny_base, architecture
):
    base = tiny_base(architecture)
    curvatures = fit_curvature(architecture).extract_features(Examples(TEXTS))[:, 0]
    model = transformers.AutoModelForCausalLM.from_pretrained(base).eval()
    torch.manual_seed(0)
    for text, curvature in zip(TEXTS, curvatures, strict=True):
        ids = transformers.AutoTokenizer.from_pretrained(base)(text, return_tensors="pt").input_ids
        with torch.no_grad():
            next_token = torch.distributions.Categorical(logits=model(ids).logits[0, :-1])
        sampled_log_probs = next_token.log_prob(next_token.sample((40_000,))).sum(1)
        estimate = (
            next_token.log_prob(ids[0, 1:]).sum() - sampled_log_probs.mean()
        ) / sampled_log_probs.std()
        assert curvature == pytest.approx(float(estimate), abs=0.05)


def test_the_labels_cannot_invert_the_score_direction(fit):
    rows = tiny.generate_examples("single", 40)[1]
    curvatures = fit("curvature", TASK, rows).extract_features(rows)[:, 0]
    model = fit("curvature", TASK, make_examples(rows.texts, curvatures < np.median(curvatures)))
    assert (np.argsort(model.predict(rows).scores[:, 1]) == np.argsort(curvatures)).all()
    assert "does not separate the labels" in model.reported.notes[0]


def test_short_texts_get_a_note_and_long_texts_are_not_truncated(fit_curvature):
    model = fit_curvature(max_length=16)
    prefix = "the film " * 200
    scores = model.predict(Examples(["", "the", prefix + "of Ada", prefix + "of Oslo"])).scores
    assert np.isfinite(scores).all() and scores[2, 0] != scores[3, 0]
    assert model.pop_warnings() == ["Texts too short to measure, which get the mean curvature: 2."]


def test_a_bidirectional_base_model_is_rejected(fit, tiny_base, tmp_path):
    with pytest.raises(UserError, match="not a causal language model"):
        fit("curvature", TASK, make_examples(TEXTS, [True, False, False]), base=tiny_base("bert"))
    transformers.AutoModelForMaskedLM.from_pretrained(tiny_base()).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny_base()).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="not a causal language model"):
        fit("curvature", TASK, make_examples(TEXTS, [True, False, False]), base=str(tmp_path))
