import sqlite3
from contextlib import closing

import pytest

from workbench import UserError, Workspace


def read_contents(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def test_reading_creates_nothing_and_importing_creates_a_private_directory(workspace, jsonl):
    assert workspace.datasets() == workspace.runs() == workspace.jobs() == []
    assert not workspace.root.exists()
    workspace.import_data(jsonl([("x", "a"), ("y", "b")]), "set")
    assert workspace.root.stat().st_mode & 0o077 == 0


def test_the_workspace_is_found_from_a_subdirectory(trained, working_directory, monkeypatch):
    (working_directory / "a/b").mkdir(parents=True)
    monkeypatch.chdir(working_directory / "a/b")
    assert Workspace.open().root == trained.root


def test_a_moved_workspace_keeps_its_corrections_and_runs(trained, working_directory):
    trained.dataset("films").correct(0, "good")
    moved = Workspace.open(trained.root.rename(working_directory / "else where"))
    assert moved.dataset("films").split().row(0).labels == ("good",)
    assert moved.run("ngram-1").predict(["a dull film"])[0]["labels"] == ["bad"]
    assert moved.retrain(moved.run("ngram-1")).wait().name == "ngram-2"


def test_a_newer_format_is_refused_and_left_untouched(trained):
    with closing(sqlite3.connect(trained.root / "workspace.db")) as database:
        database.execute("PRAGMA user_version = 99")
    before = read_contents(trained.root)
    with pytest.raises(UserError, match=r"format 99.*Upgrade"):
        Workspace.open()
    assert read_contents(trained.root) == before


def test_a_directory_with_other_content_is_refused(working_directory):
    (working_directory / "runs").mkdir()
    with pytest.raises(UserError, match="not a workspace"):
        Workspace.open(working_directory)


INVALID_CALLS = {
    "missing.csv": lambda workspace: workspace.import_data("missing.csv", "films"),
    "line 2": lambda workspace: workspace.import_data("truncated.jsonl", "films"),
    "empty.csv": lambda workspace: workspace.import_data("empty.csv", "films"),
    "body": lambda workspace: workspace.import_data("good.csv", "films", text="body"),
    "colour": lambda workspace: workspace.import_data("good.csv", "films", colour="red"),
    "cannot name a dataset": lambda workspace: workspace.import_data("good.csv", "my films"),
    "pairs": lambda workspace: workspace.import_data("good.csv", "films", append=True, pair="more"),
    "truncated.jsonl": lambda workspace: workspace.import_data(
        {"train": "good.csv", "dev": "truncated.jsonl"}, "films"
    ),
    "nothing to import": lambda workspace: workspace.import_data({}, "films"),
    "great": lambda workspace: workspace.dataset("films").correct(0, "great"),
    "one label": lambda workspace: workspace.dataset("films").correct(0, ["good", "bad"]),
    "no row -1": lambda workspace: workspace.dataset("films").correct(-1, "good"),
    "empty": lambda workspace: workspace.dataset("films").split().correct(0, {"text": " "}),
    "kind of change": lambda workspace: (
        workspace.dataset("films").split().correct(0, {"label": "good"})
    ),
    "already has": lambda workspace: workspace.hold_out("films", {"dev": 0.1}),
    "less than 1": lambda workspace: workspace.hold_out("films", {"more": 1}),
    "epochs": lambda workspace: workspace.train("films", "ngram", {"epochs": -1}),
    "no version 5": lambda workspace: workspace.train("films", "ngram", version=5),
    "run named": lambda workspace: workspace.train("films", "ngram", name="NGRAM-1"),
    "never used for training": lambda workspace: workspace.train("films", "ngram", splits=["test"]),
    "or validation": lambda workspace: workspace.train("films", "ngram", dev="test"),
}


@pytest.mark.parametrize("cause", INVALID_CALLS)
def test_bad_input_names_its_cause_and_changes_nothing(trained, working_directory, cause):
    (working_directory / "truncated.jsonl").write_text(
        '{"text": "x", "label": "good"}\n{"text": \n'
    )
    (working_directory / "empty.csv").touch()
    (working_directory / "good.csv").write_text("text,more,label\nx,p,good\ny,q,bad\n")
    before = read_contents(trained.root)
    with pytest.raises(UserError, match=cause):
        INVALID_CALLS[cause](trained)
    assert read_contents(trained.root) == before


READ_OPERATIONS = {
    "datasets": lambda workspace: workspace.datasets(),
    "dataset": lambda workspace: workspace.dataset("films"),
    "jobs": lambda workspace: workspace.jobs(),
    "job": lambda workspace: workspace.queue.get(1),
    "graphs": lambda workspace: workspace.graphs(),
    "placed": lambda workspace: workspace.on(partition="gpu").datasets(),
}


@pytest.mark.parametrize("operation", READ_OPERATIONS)
def test_reading_a_missing_workspace_names_it_and_creates_nothing(working_directory, operation):
    with pytest.raises(UserError, match=r"no workspace at .*typo"):
        READ_OPERATIONS[operation](Workspace.open("typo", missing_ok=False))
    assert list(working_directory.iterdir()) == []


def test_reading_a_directory_of_other_files_creates_nothing_in_it(working_directory):
    (working_directory / "notes.txt").touch()
    with pytest.raises(UserError, match="no workspace at"):
        Workspace.open(working_directory, missing_ok=False).datasets()
    assert [path.name for path in working_directory.iterdir()] == ["notes.txt"]


def test_an_empty_directory_reads_as_an_empty_workspace(working_directory):
    assert (
        Workspace.open(working_directory, missing_ok=False).datasets()
        == Workspace.open("new").runs()
        == []
    )
    assert list(working_directory.iterdir()) == []


def test_a_named_workspace_is_created_by_the_first_write(working_directory, jsonl):
    workspace = Workspace.open("a/new")
    workspace.import_data(jsonl([("x", "a"), ("y", "b")]), "set")
    assert [dataset.name for dataset in workspace.datasets()] == ["set"]
    assert Workspace.open("other").create().datasets() == []
