import shutil

import numpy as np
import pytest

from workbench.data.examples import Examples, Task
from workbench.models.decisions import LabelCounts
from workbench.models.languages import silver
from workbench.models.languages.options import BiasTuner, augment_texts
from workbench.models.languages.silver import infer_silver_labels
from workbench.models.text import insert_placeholders, tokenise_texts, words

TASK = Task("classification", ("nb", "nn", "other"), multi_label=True)


def make_examples(*rows, decided=None):
    texts, labels = zip(*rows, strict=True)
    return Examples(
        texts, None, TASK.encode_label_sets([(label,) for label in labels]), decided=decided
    )


def test_arrow_and_python_tokenise_identically():
    texts = ["", "  ΟΔΟΣ İ\x1ca\x85b\xa0c\u2028 ", "a\u030a Å \u0301x\0y", "\u200b \u3000"]
    vocabulary, rows, word_ids = tokenise_texts(texts, lowercase=True)
    actual = [[vocabulary[n] for n in word_ids[rows == row]] for row in range(len(texts))]
    assert actual == [words(text, lowercase=True) for text in texts]
    assert len(set(vocabulary)) == len(vocabulary)


def test_placeholders_replace_numbers_urls_and_email_addresses():
    masked = insert_placeholders("Ring 22.30, se https://a.no/b?c=1 eller ola.n@uio.no.")
    assert masked == "Ring 0, se § eller @."


def test_augmenting_changes_some_rows_and_keeps_their_other_words():
    texts = [f"Han møtte {name} i går." for name in ("Kari", "Ola", "Per")] * 100
    changed = augment_texts(texts, ["punctuation", "numbers", "names"], 0)
    assert 50 < sum(a != b for a, b in zip(texts, changed, strict=True)) < 150
    assert all("møtte" in text and "går" in text for text in changed)
    assert changed == augment_texts(texts, ["punctuation", "numbers", "names"], 0)


def test_silver_labels_skip_decided_rows_and_the_catch_all(tmp_path):
    rows = [("jeg er bra", "nb"), ("eg er bra", "nn"), ("ich er bra", "other")] * 20
    decided = np.arange(63) == 61
    last_rows = [("er bra", "nb"), ("bra er", "nb"), ("er bra", "other")]
    added_labels = infer_silver_labels(
        TASK, make_examples(*rows, *last_rows, decided=decided), "words", tmp_path
    )
    assert np.argwhere(added_labels).tolist() == [[60, 1]]


@pytest.mark.skipif(not shutil.which("apertium"), reason="needs Apertium")
def test_apertium_leaves_a_sentence_of_both_languages_unchanged(tmp_path):
    rows = make_examples(
        ("Det er\nbra, Kari.", "nb"), ("Jeg vet ikke.", "nb"), ("^$ [x] blorf", "nb")
    )
    assert np.argwhere(infer_silver_labels(TASK, rows, "apertium", tmp_path)).tolist() == [[0, 1]]


def test_a_text_that_breaks_apertium_output_does_not_affect_other_texts(monkeypatch):
    replacements = str.maketrans({"!": "\n\n", "y": "*y", "Y": "*Y"})
    monkeypatch.setattr(silver, "_run_apertium", lambda _, text: text.translate(replacements))
    assert silver.check_unchanged("a-b", ["x", "a!b", "y", "Y"]) == [True, False, False, True]


def make_tuner(margins, is_other):
    """Return an offset tuner for logit `margins` of `other` over `nb`, and gold `is_other`."""
    task = Task("classification", TASK.labels)
    logits = np.array([[0, -9, margin] for margin in margins], np.float32)
    targets = task.encode_label_sets([("other",) if flag else ("nb",) for flag in is_other])
    return BiasTuner(task, logits, targets, LabelCounts.of(targets))


def test_the_catch_all_gets_the_largest_offset_that_keeps_accuracy():
    separated = make_tuner([-1.2] * 100 + [3] * 100, [False] * 100 + [True] * 100)
    assert separated.add_catch_all_bias(separated.zero_bias, 2).tolist() == [0, 0, 1]
    close = make_tuner([-0.1] * 100 + [3] * 100, [False] * 100 + [True] * 100)
    assert not close.add_catch_all_bias(close.zero_bias, 2).any()


def test_tuning_moves_a_threshold_only_for_a_clear_gain():
    assert make_tuner([-0.7] * 5 + [-3] * 9, [True] * 5 + [False] * 9).tune_bias().tolist() == [
        -1,
        0,
        0,
    ]
    assert not make_tuner([-0.7] * 2 + [-3] * 9, [True] * 2 + [False] * 9).tune_bias().any()


def test_a_name_exposed_by_another_augmentation_is_unchanged():
    texts = augment_texts(["hei\tKari"] * 500, ["numbers", "names"], 0)
    assert all("Kari" in text for text in texts)
