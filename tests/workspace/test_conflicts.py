import pytest

from workbench import UserError
from workbench.workspace.importing.pipeline import ImportPlan, read_conflict

ROWS = [("one", "a"), ("two", "b"), ("three", "c"), ("four", "a")]
# The `dataset` fixture corrects row 0 from "a" to "b". These rows label it "c".
CONFLICTING_ROWS = [("one", "c"), *ROWS[1:]]


def get_rows(dataset, split=None):
    return [(row["text"], row["label"]) for row in dataset.to_arrow(split).to_pylist()]


def read_files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.fixture
def dataset(workspace, jsonl):
    dataset = workspace.import_data(jsonl(ROWS), "d")
    dataset.correct(0, "b")
    return dataset


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("other", "a")], "remove 4 of its 4 rows"),
        ([*ROWS[:3], ("other", "a")], "remove 1 of its 4 rows"),
        ([*ROWS[:3], ("four", "b")], "labels of 1 row"),
        ([{"text": text} for text, _ in ROWS], "labels of 3 rows"),
    ],
)
def test_destroying_rows_or_labels_needs_overwrite(workspace, dataset, jsonl, rows, message):
    before = read_files(workspace.root)
    with pytest.raises(UserError, match=f"{message}.*--overwrite"):
        workspace.import_data(jsonl(rows), "d")
    assert read_files(workspace.root) == before
    assert len(workspace.import_data(jsonl(rows), "d", overwrite=True).split()) == len(rows)


def test_dropping_a_column_or_a_duplicate_needs_overwrite(workspace, jsonl):
    row = {"text": "one", "label": "a", "source": "web"}
    workspace.import_data(jsonl([row, row]), "d")
    with pytest.raises(UserError, match=r"remove 1 of .* drop 1 column \(source\)"):
        workspace.import_data(jsonl([("one", "a")]), "d")


@pytest.mark.parametrize("rows", [ROWS, ROWS[::-1], [("new", "a"), *ROWS]])
def test_the_same_rows_or_more_need_no_option(workspace, dataset, jsonl, rows):
    notes = []
    reimported = workspace.import_data(jsonl(rows), "d", notify=notes.append)
    assert ("one", "b") in get_rows(reimported)
    assert "Earlier corrections apply to 1 row." in notes


def test_the_source_and_an_export_replace_each_other(workspace, dataset, jsonl):
    dataset.split().correct(1, {"text": "two!", "labels": ["c"]})
    dataset.split().correct(2, {"excluded": True})
    expected = get_rows(dataset)
    dataset.export("export.csv")
    assert get_rows(workspace.import_data("export.csv", "d")) == expected
    assert get_rows(workspace.import_data(jsonl(ROWS), "d")) == expected


def test_importing_an_export_keeps_the_original_labels_and_the_undo(workspace, dataset):
    dataset.split().correct(1, {"text": "two!", "labels": ["c"]})
    dataset.split().correct(2, {"excluded": True})
    dataset.export("export.csv")
    reimported = workspace.import_data("export.csv", "d")
    assert reimported.manifest == dataset.manifest
    while reimported.log.get_latest_entry():
        reimported.undo()
    assert get_rows(reimported) == ROWS


def test_held_out_rows_stay_held_out_when_their_file_is_imported_again(workspace, jsonl):
    rows = [(f"text {index}", "ab"[index % 2]) for index in range(20)]
    workspace.import_data(jsonl(rows), "d")
    dataset = workspace.hold_out("d", {"dev": 0.2, "test": 0.2})
    dataset.split("dev").correct(0, {"text": "fixed"})
    expected = {name: get_rows(dataset, name) for name in dataset.splits}
    expected["train"].append(("new", "a"))
    dataset = workspace.import_data(jsonl([*rows, ("new", "a")]), "d")
    assert {name: get_rows(dataset, name) for name in dataset.splits} == expected


@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize(("prefer", "expected"), [("corrections", "b"), ("imported", "c")])
def test_a_contradiction_needs_a_choice(workspace, dataset, jsonl, is_deleted, prefer, expected):
    if is_deleted:
        workspace.delete_dataset("d")
    before = read_files(workspace.root)
    with pytest.raises(UserError, match=r"'one': imported as c, corrected to b.*--prefer"):
        workspace.import_data(jsonl(CONFLICTING_ROWS), "d", overwrite=True)
    assert read_files(workspace.root) == before
    workspace.import_data(jsonl(CONFLICTING_ROWS), "d", prefer=prefer)
    assert get_rows(workspace.import_data(jsonl(CONFLICTING_ROWS), "d"))[0] == ("one", expected)
    for path in dataset.log.directory.iterdir():
        assert path.read_bytes().startswith(before.get(path, b""))


def test_a_kept_label_contradicts_a_newer_one(workspace, dataset, jsonl):
    dataset.correct(3, "a")
    with pytest.raises(UserError, match="'four': imported as b, corrected to a"):
        workspace.import_data(jsonl([*ROWS[:3], ("four", "b")]), "d")


@pytest.mark.parametrize("label", ["a", "b", None])
def test_the_seen_label_the_correction_and_no_label_are_no_contradiction(
    workspace, dataset, jsonl, label
):
    workspace.delete_dataset("d")
    reimported = workspace.import_data(jsonl([("one", label), *ROWS[1:]]), "d")
    assert get_rows(reimported)[0] == ("one", "b")


def test_preferring_the_import_keeps_the_rest_of_a_correction(workspace, dataset, jsonl):
    dataset.split().correct(0, {"labels": ["b"], "text": "one!", "flagged": True})
    row = workspace.import_data(jsonl(CONFLICTING_ROWS), "d", prefer="imported").split().row(0)
    assert (row.text, row.labels, row.flagged, row.decided) == ("one!", ("c",), True, False)


def test_an_unknown_preference_is_refused(workspace, dataset, jsonl):
    with pytest.raises(UserError, match="corrections, imported"):
        workspace.import_data(jsonl(CONFLICTING_ROWS), "d", prefer="file")


def test_corrections_of_absent_rows_add_no_labels(workspace, dataset, jsonl):
    workspace.delete_dataset("d")
    assert workspace.import_data(jsonl([("x", "p"), ("y", "q")]), "d").task.labels == ("p", "q")


def test_spans_are_checked_like_labels(workspace, jsonl):
    def write_spans(first, second=(0, 2, "PER")):
        rows = {"Mira in Bergen": first, "Bo left": second}
        return jsonl([{"text": text, "spans": [span]} for text, span in rows.items()])

    workspace.import_data(write_spans((0, 4, "PER")), "d").correct(0, [(0, 7, "PER")])
    with pytest.raises(UserError, match="labels of 1 row"):
        workspace.import_data(write_spans((0, 4, "PER"), (0, 7, "PER")), "d")
    workspace.delete_dataset("d")
    workspace.import_data(write_spans((0, 4, "PER")), "d")
    with pytest.raises(UserError, match=r"imported as \[Bergen\]PER.*--prefer"):
        workspace.import_data(write_spans((8, 14, "PER")), "d")
    dataset = workspace.import_data(write_spans((8, 14, "PER")), "d", prefer="imported")
    assert dataset.split().row(0).spans == ((8, 14, "PER"),)


def test_a_job_fails_on_a_conflict_and_resumes_with_the_decision(workspace, dataset, jsonl):
    job = workspace.queue.wait(
        workspace.submit_import(ImportPlan("d", [jsonl(CONFLICTING_ROWS[:3])])).id
    )
    conflict = read_conflict(workspace.root, job)
    assert "remove 1 of" in conflict.loss and "'one'" in conflict.contradictions
    assert len(workspace.dataset("d").split()) == 4
    job = workspace.queue.wait(workspace.resume_import(job, overwrite=True, prefer="imported").id)
    assert get_rows(workspace.dataset("d")) == CONFLICTING_ROWS[:3]
    assert "undone: 1" in workspace.get_import_notes(job)[-1]


def test_a_transform_under_a_deleted_name_needs_a_choice(workspace, dataset, jsonl):
    workspace.import_data(jsonl(CONFLICTING_ROWS), "source")
    workspace.delete_dataset("d")
    with pytest.raises(UserError, match="--prefer"):
        workspace.transform("source", "d")
    notes = []
    assert (
        get_rows(workspace.transform("source", "d", notes.append, prefer="imported"))
        == CONFLICTING_ROWS
    )
    assert "undone: 1" in notes[-1]
