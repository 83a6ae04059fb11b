import random

import numpy as np
import pytest

from workbench.data.examples import Examples, Task
from workbench.models.ngram import Ngram, terms
from workbench.models.ngram import model as ngram_model


def test_ngram_hashes_are_equal_only_for_equal_ngrams():
    words = ["banana", "ananas", "å", "🙂a"]
    codes, all_word_indices = terms.encode_code_points(words)
    for length, (all_hashes, is_within_word) in enumerate(
        terms.iter_ngram_hashes(codes, all_word_indices, 1, 5), 1
    ):
        hashes = all_hashes[is_within_word]
        word_indices = all_word_indices[: len(all_hashes)][is_within_word]
        expected = [
            (number, f" {word} "[start : start + length])
            for number, word in enumerate(words)
            for start in range(len(word) + 3 - length)
        ]
        substrings = [substring for _, substring in expected]
        assert word_indices.tolist() == [number for number, _ in expected]
        assert (
            len(set(zip(hashes, substrings, strict=True)))
            == len(set(hashes))
            == len(set(substrings))
        )


def test_learns_new_words_from_one_row_after_loading(fit, topics, tmp_path):
    task, train = topics("single")
    fitted = fit("ngram", task, train)
    fitted.save(tmp_path)
    loaded = Ngram.load(tmp_path, fitted.config, task)
    for text, label in [("mango guava", "fruit"), ("lathe bobbin", "tools"), ("oboe", "unused")]:
        row = Examples([text], None, task.encode_label_sets([(label,)]))
        for model in (fitted, loaded):
            model.learn(row)
            assert task.decode_label_set(model.predict(row).chosen[0]) == (label,)
    np.testing.assert_array_equal(loaded.predict(train).scores, fitted.predict(train).scores)
    np.testing.assert_array_equal(loaded.predict(train).chosen, train.targets)


def test_probabilities_match_the_noise_in_the_labels(fit, topics):
    task, train = topics("single", rows=3000)
    flipped = np.random.default_rng(0).random(len(train)) < 0.25
    train.targets[flipped, :3] = np.roll(train.targets[flipped, :3], 1, axis=1)
    scores = fit("ngram", task, train).predict(topics("single", seed=1)[1]).scores
    assert 0.68 < scores.max(axis=1).mean() < 0.82


def test_detects_whether_a_pair_shares_words(fit):
    task = Task("classification", ("same", "different"), paired=True)
    generator = random.Random(0)
    texts = [f"{generator.getrandbits(40):x} {generator.getrandbits(40):x}" for _ in range(300)]
    pairs = [f"{generator.getrandbits(40):x}" if row % 2 else texts[row] for row in range(300)]
    rows = Examples(texts, pairs, np.tile(np.eye(2, dtype=bool), (150, 1)))
    unseen = rows.take(np.arange(200, 300))
    model = fit("ngram", task, rows.take(np.arange(200)))
    np.testing.assert_array_equal(model.predict(unseen).chosen, unseen.targets)


def test_many_labels_share_a_fixed_amount_of_memory(fit, monkeypatch):
    monkeypatch.setattr(ngram_model, "MAX_CELLS", 1 << 20)
    task = Task("classification", tuple(f"label{number}" for number in range(200)))
    rows = Examples(task.labels * 4, None, np.tile(np.eye(200, dtype=bool), (4, 1)))
    model = fit("ngram", task, rows)
    assert model._bayes.sums.size <= 1 << 20
    np.testing.assert_array_equal(model.predict(rows).chosen, rows.targets)


def test_works_without_character_ngrams(fit, topics):
    task, train = topics("single")
    model = fit("ngram", task, train, max_chars=0, word_ngrams=1)
    np.testing.assert_array_equal(model.predict(train).chosen, train.targets)


@pytest.mark.parametrize("kind", ["multi", "paired"])
def test_rows_are_hashed_in_chunks_with_progress_and_the_same_result(
    fit, topics, monkeypatch, kind
):
    task, train = topics(kind)
    unchunked = fit("ngram", task, train, word_ngrams=3)
    monkeypatch.setattr(ngram_model.Ngram, "_chunk_characters", ngram_model.CHUNK_CHARACTERS)
    monkeypatch.setattr(ngram_model, "CHUNK_CHARACTERS", 500)
    chunked = fit("ngram", task, train, word_ngrams=3)
    np.testing.assert_array_equal(chunked.compute_logits(train), unchunked.compute_logits(train))
    assert (
        sum(fraction < ngram_model.HASHING_SHARE for fraction in set(chunked.reported.fractions))
        > 10
    )
