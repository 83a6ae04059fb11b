import math

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from jobs.errors import UserError
from workbench.corpus.profile import measures, report
from workbench.corpus.profile.measures import SENTIMENT_SCORES, SentimentScorer, count_syllables
from workbench.training.perplexity import compute_model_perplexity

EDGE_CASE_WORDS = (
    "good GOOD bad, great! no not isn't never so this without doubt but BUT kind of least at very "
    "VERY the bomb yeah right to die for or nor sort :) 😁 ❤️x ?? film barely shit kiss death"
)


def test_sentiment_matches_vader_exactly():
    analyzer = SentimentScorer()
    reference = SentimentIntensityAnalyzer()

    @settings(max_examples=1500, deadline=None, derandomize=True)
    @given(st.lists(st.sampled_from(EDGE_CASE_WORDS.split()), max_size=25).map(" ".join))
    def check_scores(text):
        expected = reference.polarity_scores(text)
        assert analyzer.score_text(text) == {
            name: expected[key] for name, key in SENTIMENT_SCORES.items()
        }

    check_scores()


def test_syllable_counts_of_common_spelling_patterns():
    words = {"make": 1, "table": 2, "walked": 1, "wanted": 2, "boxes": 2, "smiles": 1, "the": 1}
    words |= {"going": 2, "media": 3, "nation": 2, "actual": 3, "didn't": 2, "whole": 1, "1999": 1}
    assert {word: count_syllables(word) for word in words} == words


def test_a_profile_matches_hand_computed_values(workspace, jsonl):
    rows = ['Mr. Fox ran. "The fox is happy!"', "the end", "", "dropped"]
    dataset = workspace.import_data(jsonl([{"text": t, "title": "One two"} for t in rows]), "d")
    dataset.split().correct(3, {"excluded": True})
    result = workspace.profile("d", "d/train:title", grammar=False)
    text, title = result.facts["corpora"]
    sizes = [text[key] for key in ("texts", "words", "vocabulary", "sentences")]
    assert sizes == [3, 9, 7, 3] and (title["words"], title["entropy"]) == (6, 1)
    assert text["entropy"] == pytest.approx(math.log2(9) - 4 / 9)
    ease = [206.835 - 1.015 * 3.5 - 84.6 * 8 / 7, 206.835 - 1.015 * 2 - 84.6]
    assert text["reading_ease"] == pytest.approx(sum(ease) / 2)
    assert "90 or more very easy" in str(result) and "d/train:title" in str(result)
    with pytest.raises(UserError, match="No column 'titel'"):
        workspace.profile("d:titel")


def test_a_missing_spacy_model_gives_install_instructions(workspace, jsonl):
    workspace.import_data(jsonl([{"text": "Ada Lovelace flew to Oslo on Monday."}]), "d")
    (facts,) = workspace.profile("d").facts["corpora"]
    if measures.is_spacy_installed():
        assert facts["grammar"]["entities"]["GPE"] == 1
    else:
        assert facts["grammar"] is None
    assert "spacy download" in "".join(
        report.format_profiles({"corpora": [facts | {"grammar": None}]})
    )


def test_a_causal_perplexity_matches_transformers(tiny_base):
    base = tiny_base("gpt2")
    text = "we saw Ada near the film"
    ids = transformers.AutoTokenizer.from_pretrained(base)(text, return_tensors="pt").input_ids
    with torch.no_grad():
        loss = transformers.AutoModelForCausalLM.from_pretrained(base)(ids, labels=ids).loss
    assert compute_model_perplexity(base, [text, ""]) == pytest.approx(math.exp(loss), rel=1e-4)
    with pytest.raises(UserError, match="no language-modelling head"):
        compute_model_perplexity(tiny_base(), [text])
