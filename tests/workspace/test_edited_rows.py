"""Edited texts are predicted again, and scores on the original labels are still reported."""

import pytest

from tests import tiny
from workbench.models.attribution import explain_scores
from workbench.workspace.predicting.row_predictions import RowPredictions
from workbench.workspace.score_reports import load_dev_scores


def test_identical_runs_stay_equal_when_dev_texts_are_edited_between_them(trained):
    dev = trained.dataset("films").split("dev")
    for position in range(0, len(dev), 3):
        dev.correct(position, {"text": f"a dull film, take {100 + position}"})
    second = trained.retrain(trained.run("ngram-1")).wait()
    report = trained.compare("ngram-1", second.name).to_json()
    assert report["comparisons"][0]["difference"] == 0
    assert report["arms"][0]["mean"] == pytest.approx(2 / 3)

    for _ in range(5):
        trained.dataset("films").undo()
    assert load_dev_scores(trained, [second])[0].metrics["accuracy"] == 1


def test_an_edited_training_row_is_predicted_and_explained_by_its_own_fold(trained):
    run = trained.run("ngram-1")
    split = trained.dataset("films").split()
    before = RowPredictions.from_run(run, split)
    split.correct(1, {"text": "a weird film"})
    after = RowPredictions.from_run(run, split)
    assert (before.get_labels(1), after.get_labels(1)) == (("bad",), ("odd",))
    assert after.get_fold(1) == before.get_fold(1) > 0
    for position in (0, 1, 2):
        model = run.directory.load_model(after.get_fold(position))
        explanation = explain_scores(model, split.row(position).text, None)
        assert explanation["scores"] == pytest.approx(after.get_scores(position), abs=1e-5)


def test_edited_entity_rows_are_predicted_again(workspace, tiny_base, jsonl):
    def write_rows(row_count, seed):
        _, rows = tiny.generate_examples("tagging", row_count, seed)
        records = [
            {"text": text, "spans": spans}
            for text, spans in zip(rows.texts, rows.spans, strict=True)
        ]
        return jsonl(records, f"rows-{seed}.jsonl")

    dataset = workspace.import_data({"train": write_rows(200, 0), "dev": write_rows(8, 1)}, "ner")
    options = {"base": tiny_base(), "lr": 3e-3, "batch_size": 8}
    run = workspace.train("ner", "encoder", options).wait()
    dev = dataset.split("dev")
    text = f"near Oslo {dev.row(0).text}"
    dev.correct(0, {"text": text})
    assert run.score_stored_predictions(dev).outdated_rows == 1
    predicted_spans = run.predictions(dev)["predicted"][0]
    expected = run.predict([text])[0]["spans"]
    assert [span["text"] for span in predicted_spans] == [span["text"] for span in expected]
    assert predicted_spans[0]["text"] == "Oslo" and run.evaluate(dev).outdated_rows == 0


def test_imported_predictions_of_edited_rows_are_left_out_for_every_run(trained, jsonl):
    dev = trained.dataset("films").split("dev")
    path = jsonl([{"predicted": row.labels[0]} for row in dev.get_rows(range(len(dev)))])
    imported = trained.import_run(path, "films", "external")
    dev.correct(0, {"text": "a dull film", "labels": ["bad"]})
    scores = imported.evaluate(dev)
    assert (scores.rows, scores.outdated_rows, scores.metrics["accuracy"]) == (14, 1, 1)
    report = trained.compare("external", "ngram-1")
    assert report.to_json()["comparisons"][0]["difference"] == 0
    assert "no prediction of the current text: 1 row" in str(report)


def test_corrected_scores_include_the_scores_on_the_original_labels(trained):
    run = trained.run("ngram-1")
    dev = trained.dataset("films").split("dev")
    assert run.evaluate(dev).original is None
    dev.correct(0, {"labels": ["odd"]})
    dev.correct(1, {"excluded": True})
    scores = run.evaluate(dev)
    assert scores.metrics["accuracy"] == pytest.approx(13 / 14)
    assert (scores.original.rows, scores.original.metrics["accuracy"]) == (15, 1)
