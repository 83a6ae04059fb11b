import random

import numpy as np
import pytest

from workbench import UserError
from workbench.annotation.queues import build_queue
from workbench.annotation.session import AnnotationSession
from workbench.annotation.statistics import compute_wilson_interval
from workbench.evaluation.queues import QueueKind

WORDS = {"nb": "jeg ikke hva noe", "nn": "eg ikkje kva noko", "other": "ich nicht was etwas"}
SHARED_WORDS = "det er bra vi har tid"


def generate_sentences(row_count):
    generator = random.Random(0)
    for index in range(row_count):
        label = list(WORDS)[index % 3]
        filler = generator.sample(SHARED_WORDS.split(), 3) if label != "other" else []
        yield {
            "text": " ".join([*generator.sample(WORDS[label].split(), 2), *filler, str(index)]),
            "labels": [label],
        }


def get_row_indices(queue):
    return [row["row"] for row in queue]


def test_the_default_queue_finds_flipped_labels_and_makes_no_run(workspace, jsonl):
    rows = list(generate_sentences(300))
    for index in (3, 60, 150):
        rows[index]["labels"] = ["other"]
    dataset = workspace.import_data(jsonl(rows), "set")
    queued_rows = workspace.label_queue("set", limit=3)
    assert sorted(get_row_indices(queued_rows)) == [3, 60, 150]
    assert {row["predicted"] for row in queued_rows} == {("nb",)}
    dataset.correct(60, "nb")
    assert 60 not in get_row_indices(workspace.label_queue("set"))
    assert [job.kind for job in workspace.jobs()] == ["errors"]
    assert not workspace.runs()


def test_errors_in_a_held_out_split_are_found_without_a_new_job(trained):
    job_count = len(trained.jobs())
    assert trained.label_queue("films", "dev") == []
    assert len(trained.jobs()) == job_count


def test_a_sentence_of_shared_words_is_ambiguous(workspace, jsonl):
    rows = [*generate_sentences(300), {"text": "Det er bra, Kari!", "labels": ["nb"]}]
    workspace.import_data(jsonl(rows), "set")
    (queued_row,) = workspace.label_queue("set", kind="ambiguous")
    assert (queued_row["row"], *queued_row["others"].values()) == (300, ("nn",))


def test_only_sets_can_be_ambiguous(trained):
    with pytest.raises(UserError, match="--multi-label"):
        trained.label_queue("films", kind="ambiguous")


def test_the_disagreement_queue_lists_rows_where_two_runs_differ(trained, jsonl):
    with pytest.raises(UserError, match="two runs"):
        trained.label_queue("films", "dev", kind="disagreement")
    predictions = [{"label": label} for label in ["good", "bad", "odd"] * 5]
    predictions[4] = {"label": "odd"}
    trained.import_run(jsonl(predictions), "films", "outside", "dev")
    (queued_row,) = trained.label_queue("films", "dev", run="ngram-1", against="outside")
    assert (queued_row["row"], queued_row["predicted"], queued_row["others"]) == (
        4,
        ("bad",),
        {"outside": ("odd",)},
    )


def test_the_audit_is_blind_and_counts_errors_that_were_fixed_elsewhere(workspace, jsonl):
    rows = list(generate_sentences(600))
    true_labels = [row["labels"] for row in rows]
    mislabelled = range(0, 600, 6)
    for index in mislabelled:
        rows[index] = rows[index] | {"labels": ["other"]}
    dataset = workspace.import_data(jsonl(rows), "set")
    split = dataset.split()
    split.correct_all(np.array(mislabelled[:80]), {"labels": ["nb"]})
    assert workspace.noise("set") is None
    session = AnnotationSession(split, build_queue(split, QueueKind.AUDIT))
    for _ in range(200):
        assert session.row.labels is None and session.get_prediction(session.row.position) is None
        session.decide(true_labels[session.row.position])
    noise = workspace.noise("set")
    assert noise.sampled > 200 and noise.skipped == 0
    assert noise.low < 1 / 6 < noise.high
    session.move_cursor(1)
    session.decide(true_labels[session.row.position])
    assert "1 were skipped" in str(workspace.noise("set"))


@pytest.mark.parametrize(("successes", "trials"), [(0, 20), (7, 200), (5, 5)])
def test_the_wilson_interval_matches_statsmodels(successes, trials):
    from statsmodels.stats.proportion import proportion_confint

    expected = proportion_confint(successes, trials, method="wilson")
    assert compute_wilson_interval(successes, trials) == pytest.approx(expected, abs=1e-6)


def test_one_decision_applies_to_all_duplicates_and_one_undo_reverts_it(workspace, jsonl):
    rows = [("same", "a"), ("other", "b"), ("same", "a"), ("same", "b"), ("same", "a")]
    split = workspace.import_data(jsonl(rows), "set").split()
    split.correct(4, {"text": "fixed"})
    session = AnnotationSession(split, build_queue(split, QueueKind.AUDIT))
    session.rows = np.array([0, 2, 3, 1])
    session.applies_to_duplicates = True
    assert len(session.decide(["b"])) == 3
    assert session.row.position == 1
    assert [split.row(index).decided for index in range(5)] == [True, False, True, True, False]
    session.undo()
    assert session.row.position == 0
    assert not split.get_state().decided.any() and split.row(4).text == "fixed"
