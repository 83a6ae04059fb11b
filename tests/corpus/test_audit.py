import random

import pytest

from jobs.errors import UserError
from tests import factories


def generate_leaky_rows(row_count, seed):
    """Yield rows in which a domain-specific word leaks the label and machine texts are longer."""
    generator = random.Random(seed)
    for index in range(row_count):
        label = ["human", "machine"][index % 2]
        domain = f"d{index // 2 % 6}"
        filler = [
            f"w{generator.randrange(40)}" for _ in range(generator.randint(8, 16) + index % 2 * 2)
        ]
        word = "plaintiff" if index % 10 == 0 else "and"
        yield {
            "text": " ".join([word, f"{label}{domain}", *filler]),
            "label": label,
            "Domain": domain,
        }


def test_audit_finds_leaking_words_length_bias_duplicates_and_domain_shift(workspace, jsonl):
    train, dev = list(generate_leaky_rows(600, 0)), list(generate_leaky_rows(20, 1))
    train.append({**train[0], "label": "machine"})
    workspace.import_data(
        {"train": jsonl(train), "dev": jsonl([*dev, *train[2:5]], "d.jsonl")}, "d"
    )
    audit = workspace.audit("d")
    facts = audit.facts
    assert "plaintiff" in [entry["word"] for entry in facts["labels"]["human"]["words"][:7]]
    assert 0.6 < facts["length_only"]["auroc"] < 0.85
    assert facts["domains"]["inside"]["auroc"] > 0.95 > 0.7 > facts["domains"]["across"]["auroc"]
    (cross_split,) = facts["duplicates"]["across_splits"]
    assert (cross_split["duplicates"], facts["duplicates"]["conflicting"]) == (3, 1)
    assert "dev: 3 of 23 rows are also in train" in str(audit)
    assert "On unseen values of Domain (6 in all), auroc changes by -0." in str(audit)

    assert workspace.audit("d") == audit and len(workspace.jobs()) == 1
    workspace.dataset("d").correct(600, "human")
    assert workspace.audit("d", "").facts["duplicates"]["conflicting"] == 0


def test_tiny_one_class_and_span_datasets_get_an_audit(workspace, jsonl):
    workspace.import_data(jsonl([{"text": "only", "label": "a", "source": "s"}]), "one")
    assert "No baseline was fitted" in str(workspace.audit("one"))
    assert set(
        workspace.audit(factories.import_tagging_dataset(workspace).name).facts["labels"]
    ) == {
        "PER",
        "LOC",
    }


def test_an_invalid_audit_is_rejected_before_a_job_is_submitted(workspace, jsonl):
    workspace.import_data(jsonl([{"text": "a"}]), "plain")
    workspace.import_data(jsonl([("a", "x")]), "labelled")
    with pytest.raises(UserError, match="no labels"):
        workspace.audit("plain")
    with pytest.raises(UserError, match=r"'topic'\. Choose from: text, label"):
        workspace.audit("labelled", "topic")
    assert not workspace.jobs()
