from collections import Counter

import pytest

from workbench import Workspace

ROWS = [("one", "a"), ("two", "b"), ("same", "a"), ("same", "b"), ("three", "c"), ("junk", "c")]
CORRECTED = [("one", "b"), ("two!", "b"), ("same", "a"), ("same", "c"), ("three", "c")]


def get_rows(split=None):
    table = Workspace.open().dataset("set").to_arrow(split)
    return [(row["text"], row["label"]) for row in table.to_pylist()]


@pytest.fixture
def corrected_workspace(workspace, jsonl):
    dataset = workspace.import_data(jsonl(ROWS), "set")
    dataset.correct(0, "b")
    dataset.correct(3, "c")
    dataset.split().correct(1, {"text": "two!"})
    dataset.split().correct(5, {"excluded": True})
    return workspace


def test_duplicates_are_corrected_one_by_one(corrected_workspace):
    assert get_rows() == CORRECTED


def test_an_appended_duplicate_does_not_inherit_a_correction(corrected_workspace, jsonl):
    corrected_workspace.import_data(jsonl([("one", "a"), ("new", "d")]), "set", append=True)
    assert get_rows() == [*CORRECTED, ("one", "a"), ("new", "d")]


def test_a_duplicate_in_a_new_split_does_not_inherit_a_correction(corrected_workspace, jsonl):
    corrected_workspace.import_data(jsonl([("one", "a")]), "set", split="dev")
    assert (get_rows(), get_rows("dev")) == (CORRECTED, [("one", "a")])


def test_corrections_survive_a_reordered_import(corrected_workspace, jsonl):
    corrected_workspace.import_data(jsonl(ROWS[::-1]), "set")
    assert get_rows() == CORRECTED[::-1]


@pytest.mark.parametrize("file_name", ["out.jsonl", "out.csv", "out.parquet"])
def test_an_export_imports_again_over_its_dataset(corrected_workspace, file_name):
    corrected_workspace.dataset("set").export(file_name)
    dataset = corrected_workspace.import_data(file_name, "set")
    assert get_rows() == CORRECTED
    assert dataset.split().row(3).decided and not dataset.split().row(2).decided


def test_an_excluded_row_does_not_exclude_its_duplicate_on_reimport(workspace, jsonl):
    dataset = workspace.import_data(jsonl([("same", "a"), ("same", "a"), ("x", "b")]), "set")
    dataset.split().correct(0, {"excluded": True})
    dataset.export("out.jsonl")
    workspace.import_data("out.jsonl", "set")
    assert get_rows() == [("same", "a"), ("x", "b")]


def test_corrections_follow_rows_into_a_new_split(corrected_workspace):
    corrected_workspace.hold_out("set", {"dev": 0.4})
    assert Counter(get_rows("train") + get_rows("dev")) == Counter(CORRECTED)


def test_corrections_are_restored_after_a_delete_and_an_import(corrected_workspace, jsonl):
    corrected_workspace.dataset("set").add_labels("mine")
    corrected_workspace.dataset("set").correct(4, "mine")
    corrected_workspace.delete_dataset("set")
    assert not any((corrected_workspace.root / "datasets").iterdir())
    corrected_workspace.import_data(jsonl(ROWS), "set")
    assert get_rows() == [*CORRECTED[:4], ("three", "mine")]


def test_a_hold_out_keeps_groups_and_duplicates_together(workspace, jsonl):
    source = [
        {"text": f"t{index % 90}", "label": "ab"[index % 2], "doc": index // 2}
        for index in range(100)
    ]
    workspace.import_data(jsonl(source), "set", group="doc")
    dataset = workspace.hold_out("set", {"dev": 0.3})
    train = dataset.to_arrow("train").to_pydict()
    dev = dataset.to_arrow("dev").to_pydict()
    assert set(train["text"]).isdisjoint(dev["text"])
    assert set(train["doc"]).isdisjoint(dev["doc"])
    assert dev["label"].count("a") == dev["label"].count("b") == pytest.approx(15, abs=1)
