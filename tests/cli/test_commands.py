import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests import factories


def test_data_is_imported_split_and_exported(run_json, run_cli, jsonl):
    jsonl([(f"text {index}", "ab"[index % 2]) for index in range(20)])
    assert run_json("data list") == []
    assert run_json("data import rows.jsonl --name set")["labels"] == ["a", "b"]
    assert run_json("data import rows.jsonl --name set --append")["splits"] == {"train": 40}
    assert run_json("data split set dev=20%")["splits"] == {"train": 32, "dev": 8}
    assert run_json("data show set --label a")["matches"] == 16
    assert run_json("data export set out.csv --split dev") == {"file": "out.csv", "rows": 8}
    assert len([json.loads(line) for line in run_cli("data export set -")[1].splitlines()]) == 40
    assert run_json("data delete set") == {"deleted": "set"}
    assert all(entry["licence"] and entry["source"] for entry in run_json("data get"))


def test_a_named_workspace_is_created_and_used(run_json, working_directory, jsonl):
    jsonl([("x", "a"), ("y", "b")])
    run_json("-w deep/store data import rows.jsonl")
    assert [data["name"] for data in run_json("-w deep/store data list")] == ["rows"]
    assert not (working_directory / ".workbench").exists()


def test_labels_are_queued_set_and_undone(trained, run_json):
    queued = run_json("label queue films --limit 3")
    assert {row["row"] for row in queued} == {0, 3, 6}
    assert (queued[0]["labels"], queued[0]["predicted"]) == (["bad"], ["good"])
    assert run_json("label add films great")["labels"][-1] == "great"
    assert run_json("label set films 0 great")["labels"] == ["great"]
    assert run_json("label edit films 0 --flag --note hm")["note"] == "hm"
    assert [row["row"] for row in run_json("label queue films --kind flagged")] == [0]
    assert run_json("label undo")["change"] == {"note": "hm", "flagged": True}
    assert len(run_json("label history films 0")) == 3
    assert run_json("label stats films")["splits"]["train"]["corrected"] == 1


def test_a_run_is_trained_scored_and_deleted_beside_a_users_own_jobs_package(trained, run_json):
    run_info = run_json("train films --model ngram --name mine --seed 3 --set epochs=4")
    assert (run_info["state"], run_info["seed"], run_info["config"]["epochs"]) == ("done", 3, 4)
    assert run_json("eval mine films")["metrics"] == run_info["metrics"]
    assert run_json("eval mine films --split test")["rows"] == 15
    assert "numpy" in run_json("runs show mine")["libraries"]
    assert "Fitting ngram on 90 rows" in run_json("jobs logs mine")["log"]
    job = run_json("jobs list")[-1]
    assert (job["run"], job["state"], job["progress"]) == ("mine", "done", 1)
    assert run_json("runs delete mine") == {"deleted": "mine"}
    assert [entry["name"] for entry in run_json("runs list")] == ["ngram-1"]
    assert {"ngram", "fasttext"} <= {model["name"] for model in run_json("models")}


def test_a_failed_job_exits_with_its_cause_and_can_be_resumed(
    trained, run_cli, run_json, working_directory
):
    model_directory = trained.root / "runs/ngram-1/model"
    moved_directory = model_directory.rename(working_directory / "model")
    run_json("data split films more=0.4 --from test")
    status, output, errors = run_cli("eval ngram-1 films --split more")
    assert (status, output) == (1, "")
    assert "failed" in errors and len(errors.splitlines()) <= 2
    moved_directory.rename(model_directory)
    assert run_json("jobs resume ngram-1")["state"] == "done"


def test_a_detached_job_can_be_cancelled(trained, run_json):
    job = run_json("train films --model ngram --set epochs=1000 --detach")["job"]
    assert run_json(f"jobs cancel {job}")["state"] == "cancelled"


def test_the_installed_command_predicts_a_line_per_line_of_input(trained, run_cli):
    command = [Path(sys.executable).with_name("workbench"), "predict", "ngram-1"]
    output = subprocess.check_output(command, input="a fine film\n\na dull film\n", text=True)
    first, _, last = map(json.loads, output.splitlines())
    assert (first["labels"], last["labels"]) == (["good"], ["bad"])
    assert sum(first["scores"].values()) == pytest.approx(1, abs=1e-4)


def test_a_file_is_predicted_row_by_row(trained, run_cli, jsonl):
    jsonl([{"text": "a weird\nfilm"}, {"text": "a fine film"}])
    lines = run_cli("predict ngram-1 rows.jsonl")[1].splitlines()
    assert [json.loads(line)["labels"] for line in lines] == [["odd"], ["good"]]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("data list", "train 90"),
        ("data show films", "a fine film"),
        ("label queue films", "predicted"),
        ("label stats films", "Version 0"),
        ("label history films 0", "Imported as bad"),
        ("eval ngram-1 films --split train", "out-of-fold"),
        ("runs list", "ngram-1"),
        ("runs show ngram-1", "dev accuracy"),
        ("jobs list", "100%"),
        ("models", "epochs="),
    ],
)
def test_results_are_also_printed_as_text(trained, run_cli, command, expected):
    status, output, _ = run_cli(command)
    assert status == 0 and expected in output


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("data import missing.csv", 1, "missing.csv"),
        ("data show flims", 1, "films"),
        ("data show films --split nope", 1, "dev"),
        ("data show films --search ( --match regex", 1, "regular expression"),
        ("data split films more", 1, "dev=0.1"),
        ("data export films out.xyz", 1, "xyz"),
        ("label set films 0 great", 1, "good"),
        ("label set films 900 good", 1, "0 to 89"),
        ("label set films first good", 2, "ROW"),
        ("label edit films 0", 1, "--text"),
        ("label undo", 1, "no corrections"),
        ("train films", 2, "--model"),
        ("train films --model forest", 1, "ngram"),
        ("train films --model ngram --set epoch=1", 1, "epochs"),
        ("train films --model ngram --set epochs", 1, "no value"),
        ("predict nope", 1, "ngram-1"),
        ("eval nope films", 1, "ngram-1"),
        ("runs show nope", 1, "ngram-1"),
        ("jobs logs 99", 1, "99"),
        ("jobs resume 1", 1, "done"),
        ("jobs watch", 1, "terminal"),
        ("open missing.csv", 1, "missing.csv"),
        ("", 1, "terminal"),
        ("frobnicate", 2, "frobnicate"),
    ],
)
def test_an_error_is_short_and_names_its_cause(trained, run_cli, command, status, cause):
    exit_code, output, errors = run_cli(command)
    assert (exit_code, output) == (status, "")
    assert cause in errors and len(errors.splitlines()) <= 2


def test_markup_and_escape_sequences_are_printed_as_text(run_cli, jsonl):
    jsonl([("[CLS] [/INST] \x1b[2J", "[b]"), ("y", "b")])
    run_cli("data import rows.jsonl")
    output = run_cli("data show rows")[1]
    assert "[CLS] [/INST] ␛[2J" in output and "\x1b" not in output


def test_spans_are_set_listed_and_scored(workspace, run_cli, run_json):
    factories.create_tagging_run(workspace)
    first, _ = run_json("label queue ner --split dev")
    assert (first["row"], first["labels"], first["predicted"]) == (3, ["PER"], ["LOC"])
    assert first["predicted_spans"][0]["text"] == first["spans"][0]["text"] == "Rome"
    assert "[Rome]LOC" in run_cli("label queue ner --split dev")[1]
    assert run_json("label set ner 3 Rome=LOC --split dev")["labels"] == ["LOC"]
    assert run_json("label set ner 1 --none --split dev")["spans"] == []
    assert run_cli("label set ner 1 --split dev")[0] == 2
    assert run_json("eval encoder-1 ner")["metrics"]["recall"] == 1
    assert "[Ada King]PER [Oslo]LOC" in run_cli("data show ner")[1]
    assert run_json("label queue ner --kind flagged") == [] and len(workspace.jobs()) == 1


def test_runs_are_imported_compared_and_exported(
    run_json, run_cli, trained, jsonl, working_directory
):
    jsonl([{"label": "good"}] * 15, "theirs.jsonl")
    assert run_json("runs import theirs.jsonl --dataset films --name theirs")["state"] == "done"
    (comparison,) = run_json("compare theirs ngram-1")["comparisons"]
    assert (comparison["a"], comparison["test"], comparison["effect"]) == ("theirs", "mcnemar", 0.5)
    assert comparison["p"] == pytest.approx(2 / 2**10)
    assert len(run_json("label queue films --split dev --run theirs")) == 10
    assert r"\toprule" in run_cli("compare theirs ngram-1 --format latex")[1]
    run_json("runs export ngram-1 out")
    assert "`accuracy` 1.0000" in (working_directory / "out/README.md").read_text()


def test_a_study_is_copied_planned_run_and_reported(run_json, run_cli, trained, working_directory):
    assert "scandinavian" in [entry["name"] for entry in run_json("study list")]
    run_json("study new scandinavian --dataset films")
    with (working_directory / "scandinavian.toml").open("a") as file:
        file.write("[scales.light]\narms.encoder = false\nprotocol.seeds = [0]\n")
    assert run_json("study run scandinavian.toml --scale light --plan")["to_do"] == 2
    assert len(run_json("study run scandinavian.toml --scale light")["fits"]) == 3
    assert run_json("study run scandinavian-light")["to_do"] == 0
    assert "fasttext" in run_cli("study report scandinavian-light --out out")[1]
    assert (working_directory / "out/scores.svg").exists()

    with (working_directory / "scandinavian.toml").open("a") as file:
        file.write("arms.fasttext.train.lr = 1e9\n")
    status, output, errors = run_cli("study run scandinavian-light")
    assert status == 1 and "diverged" in output and "1 failed" in errors
    assert run_json("study delete scandinavian-light") == {"deleted": "scandinavian-light"}


def test_the_starter_sets_are_loaded_once(run_json):
    for _ in range(2):
        assert run_json("data starter")["multi_label"]
        assert run_json("data starter --claims")["graph"] == "starter-graph"
    assert [entry["model"] for entry in run_json("runs list")] == ["ngram", "graph-features"]


def test_a_comparison_reports_slices_confusion_and_sample_rows(trained, jsonl, run_json, run_cli):
    jsonl([{"predicted": "good"}] * 15, "predicted.jsonl")
    run_json("runs import predicted.jsonl --dataset films --name naive")
    command = "compare ngram-1 naive --by label --confusion --rows 2"
    slices, confusion, better, worse = (entry["facts"] for entry in run_json(command)["findings"])
    assert slices["slices"]["bad"] == {"rows": 5, "arms": {"ngram-1": 1, "naive": 0, "majority": 1}}
    cell = {"gold": "odd", "predicted": "good", "arms": {"ngram-1": 0, "naive": 5}}
    assert cell in confusion["cells"]
    assert (better["rows"], [row["row"] for row in better["sample"]], worse["rows"]) == (
        10,
        [1, 2],
        0,
    )
    assert "a dull film, take 30" in run_cli(command)[1]


def test_similar_rows_and_the_labels_of_words_are_listed(trained, run_json, run_cli):
    run_json("label set films 4 bad")
    result = run_json("label similar films 1")
    assert [(entry["row"], entry["labels"]) for entry in result["similar"]] == [(4, ["bad"])]
    assert result["words"]["dull"] == {"bad": 29}
    assert "a dull film, take 1" in run_cli("label similar films 1")[1]


def test_a_predictions_file_is_written_atomically(trained, working_directory, run_cli):
    (working_directory / "texts.txt").write_text("a fine film\n")
    assert run_cli("predict ngram-1 texts.txt --out predicted.jsonl")[:2] == (0, "")
    content = (working_directory / "predicted.jsonl").read_text()
    assert json.loads(content)["labels"] == ["good"]
    assert run_cli("predict ngram-1 gone.txt --out predicted.jsonl --overwrite")[0] == 1
    assert "End the name" in run_cli("predict ngram-1 texts.txt --out predicted.csv")[2]
    assert "replace the texts" in run_cli("predict ngram-1 texts.txt --out texts.txt")[2]
    assert (working_directory / "predicted.jsonl").read_text() == content


def test_input_mistakes_are_normalized_or_reported(
    trained, working_directory, run_json, run_cli, monkeypatch
):
    monkeypatch.setenv("WORKBENCH_ANNOTATOR", "")
    assert run_json("--as Bo label set films 1 GOOD")["labels"] == ["good"]
    run_json("--as bo label set films 2 good")
    assert run_json("label stats films")["people"] == {"Bo": 2}
    assert "goes before the command" in run_cli("label stats films --as bo")[2]
    assert "from: curvature" in run_cli("train films --model curvatrue")[2]
    (working_directory / "taken.csv").mkdir()
    assert "is a directory" in run_cli("data export films taken.csv")[2]
    assert "End the name" in run_cli("data export films .")[2]


def test_the_starter_command_refuses_a_user_dataset_with_its_name(workspace, jsonl, run_cli):
    workspace.import_data(jsonl([("x", "a")]), "starter")
    assert "of your own" in run_cli("data starter")[2]


@pytest.mark.parametrize("command", ["data list", "runs list", "study list", "disk", "config"])
def test_a_reading_command_names_a_missing_workspace(run_cli, working_directory, command):
    status, _, errors = run_cli(f"-w typo {command}")
    assert status == 1 and str(working_directory / "typo") in errors
    assert not (working_directory / "typo").exists()


def test_a_reimport_takes_overwrite_and_prefer(run_cli, run_json, workspace, jsonl):
    workspace.import_data(jsonl([("one", "a"), ("two", "b")]), "rows").correct(0, "b")
    jsonl([("one", "c")])
    status, _, errors = run_cli("data import rows.jsonl")
    assert status == 1 and "--overwrite" in errors and "--prefer" in errors
    assert run_json("data import rows.jsonl --overwrite --prefer imported")["labels"] == ["c"]
