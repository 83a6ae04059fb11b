import random
import string

import pytest

from workbench import UserError
from workbench.annotation.queues import order_queue_rows
from workbench.evaluation.queues import QueueKind
from workbench.workspace import score_reports
from workbench.workspace.predicting.row_predictions import RowPredictions
from workbench.workspace.score_reports import describe_retraining


def test_no_row_is_predicted_by_a_model_trained_on_it_or_its_duplicate(workspace, jsonl):
    # The texts are random, so only a model trained on a text can predict its label.
    generator = random.Random(0)
    noise = [
        ("".join(generator.choices(string.ascii_letters, k=20)), "ab"[index % 2])
        for index in range(400)
    ]
    train = noise[:200]
    test = noise[200:]
    dataset = workspace.import_data(
        {"train": jsonl(train * 2, "train.jsonl"), "test": jsonl(test, "test.jsonl")}, "noise"
    )
    run = workspace.train("noise", "ngram").wait()
    records = run.predict([text for text, _ in train])
    assert (
        sum(record["labels"] == [row[1]] for record, row in zip(records, train, strict=True)) > 190
    )
    assert run.evaluate(dataset.split("train")).metrics["accuracy"] < 0.65
    assert run.evaluate(dataset.split("test")).metrics["accuracy"] < 0.65
    assert (run.spec.train, run.spec.dev) == (["train"], None)


def test_a_dataset_with_only_a_test_split_is_not_fitted(workspace, jsonl):
    workspace.import_data(jsonl([("x", "a"), ("y", "b")]), "set", split="test")
    with pytest.raises(UserError, match="never used for training"):
        workspace.train("set", "ngram")


def test_mislabelled_rows_are_queued_until_they_are_decided(trained):
    split = trained.dataset("films").split()
    predictions = RowPredictions.from_run(trained.run("ngram-1"), split)
    assert set(order_queue_rows(split, QueueKind.MISPREDICTED, predictions)[:3]) == {0, 3, 6}
    split.correct(0, {"labels": ["bad"]})
    split.correct(3, {"excluded": True})
    assert {0, 3, 6} & set(order_queue_rows(split, QueueKind.MISPREDICTED, predictions)) == {6}


def test_scores_use_the_current_labels(trained):
    run = trained.run("ngram-1")
    films = trained.dataset("films")
    assert run.evaluate(films.split("dev")).metrics["accuracy"] == 1
    films.correct(0, "odd", "dev")
    assert run.evaluate(films.split("dev")).metrics["accuracy"] == pytest.approx(14 / 15)


def test_a_retrained_run_learns_the_corrections_and_is_scored_on_the_same_labels(trained):
    films = trained.dataset("films")
    for split in ("train", "dev"):
        for row in range(2, len(films.split(split)), 3):
            films.correct(row, "bad", split)
    new_run = trained.retrain(trained.run("ngram-1"))
    old_run = trained.train("films", "ngram", version=0)
    assert new_run.wait().predict(["a weird film"])[0]["labels"] == ["bad"]
    assert "dev 66.67 → 100.00 (+33.33)" in describe_retraining(
        trained, new_run, films.split("dev")
    )
    assert old_run.wait().predict(["weird"]) == trained.run("ngram-1").predict(["weird"])


def test_a_run_keeps_its_rows_until_it_is_deleted(trained):
    trained.delete_dataset("films")
    assert any((trained.root / "datasets").iterdir())
    trained.delete_run("ngram-1")
    assert not any((trained.root / "datasets").iterdir())
    assert trained.runs() == trained.jobs() == []


def test_cached_scores_are_invalidated_by_label_changes(trained, monkeypatch):
    monkeypatch.setattr(score_reports, "MIN_RUNS_TO_CACHE", 1)
    run = trained.run("ngram-1")
    films = trained.dataset("films")
    (scores,) = score_reports.load_dev_scores(trained, [run], only_primary_metric=True)
    assert scores.metrics == {"accuracy": 1}
    with monkeypatch.context() as patched:
        patched.delattr(score_reports, "_score_run")
        assert score_reports.load_dev_scores(trained, [run], only_primary_metric=True) == [scores]
    for change in (
        lambda: films.correct(0, "bad", "dev"),
        lambda: films.split("dev").correct(1, {"excluded": True}),
        lambda: films.merge_labels("good", "bad", into="bad"),
    ):
        before = score_reports.load_dev_scores(trained, [run])
        change()
        expected = [run.evaluate(films.split("dev"))]
        assert before != score_reports.load_dev_scores(trained, [run]) == expected
        assert score_reports.load_dev_scores(trained, [run]) == expected


def test_the_training_split_is_found_by_its_name_and_not_by_its_order(workspace, jsonl):
    path = jsonl([("x", "a"), ("y", "b")])
    dataset = workspace.import_data(path, "set", split="testing")
    with pytest.raises(UserError, match="no training split"):
        workspace.train("set", "ngram")
    for split in ("val_matched", "training"):
        dataset = workspace.import_data(
            jsonl([(split, "a"), (f"{split}!", "b")]), "set", split=split
        )
    run = workspace.train("set", "ngram")
    assert (run.spec.train, run.spec.dev, dataset.scoring_split_name) == (
        ["training"],
        *["val_matched"] * 2,
    )
