import numpy as np
import pytest

from tests.annotation.test_queues import generate_sentences
from workbench.annotation import active_learning
from workbench.annotation.active_learning_client import create_ranker
from workbench.annotation.queues import build_queue
from workbench.annotation.session import AnnotationSession, RowPrediction
from workbench.annotation.similar_rows import SimilarRowSearch
from workbench.evaluation.queues import QueueKind


@pytest.fixture
def partly_labelled(workspace, jsonl):
    """A dataset with 30 labelled rows, 60 similar unlabelled rows and 5 in a new language."""
    rows = [
        row if index < 30 else {"text": row["text"]}
        for index, row in enumerate(generate_sentences(90))
    ]
    rows += [{"text": f"jag inte vad något särskilt {index}"} for index in range(5)]
    dataset = workspace.import_data(jsonl(rows), "set")
    dataset.add_labels("sv")
    return dataset


@pytest.mark.parametrize("refits_fully", [True, False])
def test_a_decision_updates_the_model_and_an_undo_reverts_it(
    workspace, partly_labelled, monkeypatch, refits_fully
):
    if not refits_fully:
        monkeypatch.setattr(active_learning, "MAX_REFIT_CHARACTERS", 0)
    model = create_ranker(workspace, partly_labelled.split(), QueueKind.UNLABELLED, None, None)
    before = model.compute_ranking()
    assert before.rows[0] >= 90 and before.rows[1] < 95
    partly_labelled.correct(90, "sv")
    after = model.compute_ranking()
    assert 90 not in after.rows
    assert after.predictions.get_scores(91)["sv"] > before.predictions.get_scores(91)["sv"]
    partly_labelled.undo()
    undone = model.compute_ranking()
    assert undone.rows.tolist() == before.rows.tolist()
    assert undone.predictions.get_scores(91) == before.predictions.get_scores(91)


def test_decisions_update_the_scores_of_similar_mispredicted_rows(trained):
    split = trained.dataset("films").split()
    model = create_ranker(trained, split, QueueKind.MISPREDICTED, "ngram-1", None)
    before = model.compute_ranking()
    assert sorted(before.rows) == [0, 3, 6]
    split.correct_all(np.arange(9, 90, 3), {"labels": ["bad"]})
    assert (
        model.compute_ranking().predictions.get_scores(3)["bad"]
        > before.predictions.get_scores(3)["bad"] + 0.1
    )
    split.log.undo()
    assert model.compute_ranking().predictions.get_scores(3) == before.predictions.get_scores(3)


def test_reordering_preserves_the_shown_rows_and_their_predictions(partly_labelled):
    split = partly_labelled.split()
    session = AnnotationSession(split, build_queue(split, QueueKind.UNLABELLED))
    first = RowPrediction(("nb",), {})
    second = RowPrediction(("nn",), {})
    session.reorder(np.array([50, 30, 40, 31]), {30: first, 50: first})
    session.move_cursor(1)
    session.move_cursor(-1)
    session.reorder(np.array([31, 50, 40]), {30: second, 50: second, 31: second})
    assert session.rows.tolist() == [30, 50, 31, 40]
    assert [session.get_prediction(row) for row in (30, 50, 31)] == [first, first, second]


def test_similar_rows_are_decided_rows_and_word_counts_exclude_the_query_row(workspace, jsonl):
    rows = [("Det er bra.", "nb"), ("Det er så bra!", "nb"), ("det er bra nok", "nn"), ("Ja", "nn")]
    dataset = workspace.import_data(jsonl(rows), "set")
    for row in (0, 2, 3):
        dataset.correct(row, "nn")
    search = SimilarRowSearch(dataset, dataset.split())
    assert [
        (similar_row.row, similar_row.labels) for similar_row in search.find_similar_rows(0)
    ] == [(2, ("nn",))]
    assert search.count_word_labels(1) == {
        "det": {"nn": 2},
        "er": {"nn": 2},
        "så": {},
        "bra": {"nn": 2},
    }
