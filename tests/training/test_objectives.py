from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import tiny
from workbench.data.examples import Examples, Span
from workbench.evaluation.metrics import score_rows
from workbench.training.objectives.masking import MaskedLMObjective
from workbench.training.objectives.tagging import WORD_PATTERN
from workbench.training.pretrained import PretrainedLoader
from workbench.training.tokens import get_window_starts

ARCHITECTURES = ["bert", "roberta", "xlnet"]


def make_oracle(logits):
    """Return a stub model that outputs `logits`, scaled to near certainty, for any input."""
    return lambda sequences: 20 * logits.astype(np.float32)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_texts_and_pairs_are_encoded_and_truncated_like_the_tokenizer(tiny_base, architecture):
    objective = tiny.build_transformer(
        tiny_base(architecture), tiny.generate_examples("paired")[0]
    ).objective
    tokenizer = objective.tokenizer.hf_tokenizer

    @settings(deadline=None, derandomize=True, max_examples=150)
    @given(st.integers(1, 20), st.integers(0, 20), st.integers(8, 24))
    def check_encoding(first_length, second_length, max_length):
        texts = [
            " ".join((tiny.FILLER_WORDS * 2)[:size])
            for size in (first_length, second_length)
            if size
        ]
        objective.tokenizer.max_length = max_length
        actual = objective.encode(Examples(texts[:1], texts[1:] or None))
        expected = tokenizer(
            *texts, truncation=True, max_length=max_length, return_token_type_ids=True
        )
        assert actual.ids.tolist() == expected["input_ids"]
        assert actual.types.tolist() == expected["token_type_ids"]
        assert bool(objective.pop_warnings()) == (len(tokenizer(*texts)["input_ids"]) > max_length)

    check_encoding()


@given(st.integers(0, 200), st.integers(1, 40), st.integers(0, 60))
def test_windows_cover_every_token_and_none_is_redundant(length, capacity, overlap):
    starts = get_window_starts(length, capacity, overlap)
    assert starts[0] == 0 and starts[-1] + capacity >= length
    assert all(after <= before + capacity < length for before, after in pairwise(starts))


def test_leading_and_trailing_punctuation_marks_are_separate_words():
    words = WORD_PATTERN.findall("“Oslo”, U.S. हिन्दी 東京 @a-b")
    assert words == ["“", "Oslo", "”", ",", "U.S", ".", "हिन्दी", "東", "京", "@a-b"]


@pytest.mark.parametrize("max_length", [0, 12])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_entities_survive_sub_words_and_windows(tiny_base, architecture, max_length):
    task, rows = tiny.generate_examples("tagging")
    text = "Smørgrav-Olsen,  Oslo Tromsø."
    names = Span(0, 14, "person"), Span(17, 21, "place"), Span(22, 28, "place")
    rows = Examples([*rows.texts, text, ""], spans=[*rows.spans, names, ()])
    transformer = tiny.build_transformer(tiny_base(architecture), task, max_length)
    sequences = transformer.objective.encode(rows)
    assert (len(sequences) > len(rows)) == bool(
        max_length
    ) and not transformer.objective.pop_warnings()
    predictions = transformer.objective.predict(rows, make_oracle(np.eye(5)[sequences.targets]))
    assert predictions.to_spans() == rows.spans


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_answers_are_found_in_any_window_and_unanswerable_questions_get_none(
    tiny_base, architecture
):
    task, rows = tiny.generate_examples("qa", max_filler_words=60)
    rows = Examples(
        [*rows.texts, "the a", ""], [*rows.pairs, "who", ""], spans=[*rows.spans, (), ()]
    )
    transformer = tiny.build_transformer(tiny_base(architecture), task, 24)
    transformer.model.config.may_abstain = True
    sequences = transformer.objective.encode(rows)
    assert len(sequences) > 2 * len(rows) and not transformer.objective.pop_warnings()
    assert (
        transformer.objective.predict(rows, make_oracle(sequences.targets)).to_spans() == rows.spans
    )


def test_a_model_that_never_saw_an_unanswerable_question_always_answers(tiny_base):
    task, rows = tiny.generate_examples("qa")
    assert all(tiny.build_transformer(tiny_base(), task).predict(rows).to_spans())


def test_masks_are_resampled_at_every_step_with_berts_proportions(tiny_base):
    objective = MaskedLMObjective(
        PretrainedLoader(tiny_base()).load_tokenizer(64), 0.15, packed=True
    )
    unmasked = objective.encode(tiny.generate_examples("mlm", 3000)[1])
    first, second = (objective.augment(unmasked, np.random.default_rng(seed)) for seed in (0, 1))
    positions = first.read_positions + first.starts[first.sequence_indices]
    is_special = np.isin(unmasked.ids, objective.tokenizer.hf_tokenizer.all_special_ids)
    assert not is_special[positions].any() and (unmasked.ids[positions] == first.targets).all()
    assert len(positions) / (~is_special).sum() == pytest.approx(0.15, abs=0.01)
    assert (
        first.ids[positions] == objective.tokenizer.hf_tokenizer.mask_token_id
    ).mean() == pytest.approx(0.8, 0.03)
    assert (first.ids[positions] == first.targets).mean() == pytest.approx(0.1, abs=0.02)
    assert (np.delete(first.ids, positions) == np.delete(unmasked.ids, positions)).all()
    assert (first.ids != second.ids).any()


def test_packing_loses_no_token_and_unpacked_mode_counts_truncated_texts(tiny_base):
    tokens = PretrainedLoader(tiny_base()).load_tokenizer(12)
    rows = tiny.generate_examples("mlm")[1]
    texts = [encoding.ids for encoding in tokens.encode(rows.texts)]
    packed = MaskedLMObjective(tokens, 0.15, packed=True).encode(rows)
    assert set(packed.lengths[:-1]) == {12}
    content_ids = packed.ids[~np.isin(packed.ids, tokens.hf_tokenizer.all_special_ids)]
    assert content_ids.tolist() == [token_id for text in texts for token_id in text]
    by_line = MaskedLMObjective(tokens, 0.15, packed=False)
    assert len(by_line.encode(rows)) == len(rows)
    truncated_count = sum(len(text) > 10 for text in texts)
    assert by_line.pop_warnings() == [
        f"Texts truncated to max_length=12 tokens: {truncated_count}."
    ]


def test_perplexity_is_batch_invariant_and_decreases_with_training(fit, tiny_base):
    task, dev = tiny.generate_examples("mlm", 60, seed=1)
    dev = Examples([*dev.texts, ""])
    fitted = fit("mlm", row_count=200)
    batched = fitted.predict(dev)
    unbatched = [fitted.predict(Examples([text])).nats[0] for text in dev.texts]
    np.testing.assert_allclose(batched.nats, unbatched, atol=1e-4)
    assert batched.tokens[:-1].min() > 0 == batched.tokens[-1]
    before = tiny.build_transformer(tiny_base(), task).predict(dev)
    initial_perplexity, final_perplexity = (
        score_rows(task, dev, predictions).metrics["perplexity"]
        for predictions in (before, batched)
    )
    assert final_perplexity < initial_perplexity / 4
