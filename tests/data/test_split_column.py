import openpyxl
import pytest

from workbench import UserError


def count_rows(dataset):
    return {name: len(split) for name, split in dataset.splits.items()}


def create_rows(**columns):
    return [
        {"text": f"t{index}", "label": "a", **dict(zip(columns, cells, strict=True))}
        for index, cells in enumerate(zip(*columns.values(), strict=True))
    ]


def write_workbook(path, row_counts, headers=None):
    workbook = openpyxl.Workbook()
    for name, row_count in row_counts.items():
        sheet = workbook.create_sheet(name)
        sheet.append((headers or {}).get(name, ["text", "label"]))
        for index in range(row_count):
            sheet.append([f"{name} {index}", "a"])
    workbook.save(path)
    return path


@pytest.mark.parametrize("name", ["subset", "Set", "partition", "fold", "origin"])
def test_a_column_of_split_names_divides_the_rows_and_is_kept(workspace, jsonl, name):
    notes = []
    path = jsonl(create_rows(**{name: ["Test", "train", "train"]}))
    dataset = workspace.import_data(path, "d", notify=notes.append)
    assert count_rows(dataset) == {"train": 2, "test": 1}
    assert dataset.to_arrow("test")[name].to_pylist() == ["Test"]
    assert name in notes[0]


@pytest.mark.parametrize(
    "columns",
    [{"topic": ["train", "test", "bus"]}, {"kind": ["valid"] * 3}, {"fold": ["0", "1", "test"]}],
)
def test_a_column_of_other_values_gives_no_splits(workspace, jsonl, columns):
    assert count_rows(workspace.import_data(jsonl(create_rows(**columns)), "d")) == {"train": 3}


def test_two_candidate_columns_are_an_error_unless_one_is_named_split(workspace, jsonl):
    first = ["train", "test", "test"]
    second = ["test", "train", "train"]
    with pytest.raises(UserError, match="'fold_1' or 'fold_2'"):
        workspace.import_data(jsonl(create_rows(fold_1=first, fold_2=second)), "d")
    dataset = workspace.import_data(jsonl(create_rows(fold_1=first, split=second)), "d")
    assert count_rows(dataset) == {"train": 2, "test": 1}


def test_an_export_of_pooled_rows_stays_one_split(workspace, jsonl):
    path = jsonl(create_rows(subset=["train", "test"]))
    workspace.import_data(path, "d", split="train").export("out.csv")
    assert count_rows(workspace.import_data("out.csv", "copy")) == {"train": 2}


def test_sheets_named_as_splits_are_splits(workspace, working_directory):
    path = write_workbook(
        working_directory / "a.xlsx", {"test": 1, "all": 6, "Training data": 3, "dev": 2}
    )
    assert count_rows(workspace.import_data(path, "d")) == {"train": 3, "dev": 2, "test": 1}
    assert count_rows(workspace.import_data(path, "e", split="train")) == {"train": 3}
    with pytest.raises(UserError, match="sheet"):
        workspace.import_data(path, "f", split="pool")


def test_a_test_sheet_is_not_selected_as_the_main_sheet(workspace, working_directory):
    path = write_workbook(working_directory / "a.xlsx", {"test": 1, "data": 3})
    assert count_rows(workspace.import_data(path, "d")) == {"train": 3}
    assert count_rows(workspace.import_data(path, "d", split="test")) == {"train": 3, "test": 1}


def test_sheets_with_renamed_columns_are_an_error(workspace, working_directory):
    path = write_workbook(
        working_directory / "a.xlsx", {"train": 2, "test": 1}, {"test": ["tweet", "label"]}
    )
    with pytest.raises(UserError, match="The sheet 'test' has the columns"):
        workspace.import_data(path, "d")
