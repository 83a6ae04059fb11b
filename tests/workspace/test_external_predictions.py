import json

import pytest

from jobs.errors import UserError

ROWS = [("one", "no"), ("two", "yes"), ("three", "no")]
FILES = {
    "p.jsonl": '{"labels": ["no"]}\n{"labels": ["no"]}\n{"labels": ["no"]}\n',
    "p.csv": "Text;Label;Predicted\r\none;no;No\r\ntwo;yes; no\r\nthree;no;no\r\n",
    "top.jsonl": '{"labels": ["no"], "scores": {"no": 0.9}}\n' * 3,
    "y.csv": "text,label,y_pred\none,no,no\ntwo,yes,no\nthree,no,no\n",
    "ft.txt": "__label__no\n" * 3,
    "one.csv": "prediction\nno\nno\nno\n",
    "p.txt": "no\nno\nno\n",
    "scores.csv": "label,p_no,p_yes\nno,.9,.1\nno,.6,.4\nno,.8,.2\n",
}
INVALID_FILES = {
    "label\nno\nno\n": "It has 2 rows, and d/train has 3",
    "label\nno\nmaybe\nno\n": "row 1 named 'maybe'. Choose from: no, yes",
    "text,label\none,no\nthree,no\ntwo,no\n": "Row 1 has the text 'three'",
    "label,bert\nno,no\nyes,no\nno,no\n": "Which column has the predictions",
    "statement,pred\ntwo,no\none,no\nthree,no\n": "Row 0 has the statement 'two'",
    "id,label\n1,no\n2,\n3,no\n": "Row 1 has no prediction",
    "label,no,yes\nno,3,-2\nno,1,0\nno,1,0\n": "must be probabilities",
}


@pytest.fixture
def score_predictions(workspace, working_directory):
    def import_and_score(name, content, dataset="d"):
        (working_directory / name).write_text(content)
        run = workspace.import_run(name, dataset, "theirs")
        return run.evaluate(workspace.dataset(dataset).split()).metrics

    return import_and_score


@pytest.mark.parametrize("name", FILES)
def test_predictions_are_read_from_common_output_formats(workspace, jsonl, score_predictions, name):
    workspace.import_data(jsonl(ROWS), "d")
    metrics = score_predictions(name, FILES[name])
    assert metrics["accuracy"] == pytest.approx(2 / 3)
    assert metrics.get("auroc") == (1 if name == "scores.csv" else None)


@pytest.mark.parametrize(("content", "cause"), INVALID_FILES.items())
def test_a_file_that_does_not_match_the_split_creates_no_run(
    workspace, jsonl, score_predictions, content, cause
):
    workspace.import_data(jsonl(ROWS), "d")
    with pytest.raises(UserError, match=cause):
        score_predictions("p.csv", content)
    assert not workspace.runs()


def test_predictions_of_an_export_align_despite_excluded_rows(workspace, jsonl, score_predictions):
    workspace.import_data(jsonl(ROWS), "d").split().correct(0, {"excluded": True})
    assert score_predictions("p.csv", "label\nyes\nno\n")["accuracy"] == 1


def test_imported_predict_output_gives_the_same_scores(trained, working_directory):
    run = trained.run("ngram-1")
    dev = trained.dataset("films").split("dev")
    records = run.predict([dev.row(index).text for index in range(len(dev))])
    (working_directory / "p.jsonl").write_text("\n".join(map(json.dumps, records)))
    copy = trained.import_run("p.jsonl", "films", "copy")
    assert copy.evaluate(dev) == run.evaluate(dev)
    for attempt in (lambda: copy.predict(["x"]), lambda: trained.retrain(copy)):
        with pytest.raises(UserError, match="another tool's"):
            attempt()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.conll", "Ada B-per B-per\nleft O O\n\nin O O\nOslo B-loc O\n"),
        (
            "p.jsonl",
            '{"labels": ["per"], "spans": [{"start": 0, "end": 3, "label": "per"}]}\n{"spans": []}',
        ),
    ],
)
def test_entities_come_from_the_last_tag_or_from_offsets(
    workspace, working_directory, score_predictions, name, content
):
    (working_directory / "d.conll").write_text("Ada B-per\nleft O\n\nin O\nOslo B-loc\n")
    workspace.import_data("d.conll", "d")
    metrics = score_predictions(name, content)
    assert (metrics["precision"], metrics["recall"]) == (1, 0.5)


@pytest.mark.parametrize(
    "content",
    [
        '{"answer": "oslo."}\n{"answer": "Ada", "start": 0}',
        '{"answer": "Oslo", "prediction_text": "Oslo"}\n{"answer": "Oslo", "prediction_text": ""}',
        '{"Which?": "Ada", "Where?": "Oslo"}',
    ],
)
def test_answers_are_found_in_their_contexts(workspace, jsonl, score_predictions, content):
    answers = {"text": ["Oslo"], "answer_start": [7]}
    rows = [
        {"context": "Ada in Oslo", "question": question, "answers": answers, "id": question}
        for question in ("Where?", "Which?")
    ]
    workspace.import_data(jsonl(rows), "d")
    assert score_predictions("p.json", content)["exact"] == 0.5


@pytest.mark.parametrize(
    "content",
    [
        "text,label,output\none,no,0\ntwo,yes,0\nthree,no,0\n",
        "label,output\nyes,0\nyes,0\nno,0\n",
        "label,bert\nno,0\nyes,0\nno,0\n",
        "label,score\nno,.1\nyes,.2\nno,.9\n",
        "label,p_no,p_yes\nno,.9,.1\nyes,.6,.4\nno,.8,.2\n",
    ],
)
def test_gold_labels_are_not_scored_as_predictions(workspace, jsonl, score_predictions, content):
    workspace.import_data(jsonl(ROWS), "d").split().correct(2, {"labels": ["yes"]})
    with pytest.raises(UserError, match="Give --label"):
        score_predictions("p.csv", content)
    assert workspace.import_run("p.csv", "d", "theirs", label="label").name == "theirs"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("label,seconds\nno,1\nno,2\nno,3\n", 2 / 3),
        ("text,label\none,no\ntwo,yes\nthree,no\n", 1),
        ("label,p_no,p_yes\nno,.9,.1\nyes,.4,.6\nno,.8,.2\n", 1),
    ],
)
def test_predictions_in_a_label_column_need_no_option(
    workspace, jsonl, score_predictions, content, expected
):
    workspace.import_data(jsonl(ROWS), "d")
    assert score_predictions("p.csv", content)["accuracy"] == pytest.approx(expected)


def test_gold_spans_are_not_scored_as_predictions(workspace, working_directory, score_predictions):
    (working_directory / "d.conll").write_text("Ada B-per\nleft O\n")
    workspace.import_data("d.conll", "d")
    with pytest.raises(UserError, match="equals the gold labels"):
        score_predictions("p.jsonl", '{"tags": ["B-per", "O"], "bert": ["O", "O"]}')


def test_labels_that_differ_in_case_have_their_own_scores(workspace, jsonl, score_predictions):
    workspace.import_data(jsonl([("one", "CO"), ("two", "Co")]), "d", keep_case=True)
    metrics = score_predictions("p.csv", "pred,p_CO,p_Co\nCO,.9,.1\nCo,.2,.8\n")
    assert (metrics["accuracy"], metrics["auroc"]) == (1, 1)
