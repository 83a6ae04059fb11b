import csv

import pandas
import pytest

ROWS = [("@user hi", "+1"), ("- so", "-"), ("'@quoted'", "-"), ("'tis", "+1"), ("plain", "-")]
WRITERS = {
    "saved.csv": lambda frame, path: frame.to_csv(path),
    "excel.csv": lambda frame, path: frame.to_csv(path, sep=";", index=False, encoding="utf-8-sig"),
    "saved.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "saved.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


def get_rows(dataset):
    return [
        (row.text, *row.labels) for row in dataset.split().get_rows(range(len(dataset.split())))
    ]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("target", ["same", "deleted", "other"])
def test_formula_escapes_are_removed_from_a_resaved_export(workspace, jsonl, name, target):
    dataset = workspace.import_data(jsonl(ROWS), "d")
    dataset.correct(0, "-")
    dataset.export("export.csv")
    WRITERS[name](pandas.read_csv("export.csv"), name)
    if target == "deleted":
        workspace.delete_dataset("d")
    dataset = workspace.import_data(name, "e" if target == "other" else "d")
    assert get_rows(dataset) == [("@user hi", "-"), *ROWS[1:]]
    assert dataset.split().row(0).decided == (target != "other")


def test_formula_escapes_from_another_workspace_are_removed_with_a_note(import_part):
    result = import_part("a.csv", "text,label\n'@user it's me,x\n'- so,y\n")
    assert result.texts == ["@user it's me", "- so"]
    assert "removed" in result.notes


@pytest.mark.parametrize(
    ("texts", "quoting"),
    [
        (["'@home' is a film", "'tis"], csv.QUOTE_MINIMAL),
        (["'@user", "@other"], csv.QUOTE_MINIMAL),
        (["'-ish", "- so"], csv.QUOTE_ALL),
    ],
)
def test_apostrophes_in_a_file_that_is_no_export_are_text(import_part, tmp_path, texts, quoting):
    path = tmp_path / "a.csv"
    pandas.DataFrame({"text": texts, "label": "x"}).to_csv(path, index=False, quoting=quoting)
    assert import_part(path).texts == texts


def test_an_apostrophe_that_the_dataset_has_is_text(workspace, jsonl, working_directory):
    workspace.import_data(jsonl([("'@user", "a"), ("plain", "b")]), "d")
    (working_directory / "again.csv").write_text("text,label\n'@user,a\nplain,b\n")
    assert get_rows(workspace.import_data("again.csv", "d")) == [("'@user", "a"), ("plain", "b")]
