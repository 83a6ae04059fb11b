import pytest

from workbench import UserError

COLUMNS = {"text": ["fine", "dull"], "label": ["good", "bad"], "stars": [5, 1]}


def test_a_data_frame_round_trips_with_its_corrections(workspace):
    import pandas

    dataset = workspace.import_data(pandas.DataFrame(COLUMNS), "set")
    dataset.correct(0, "bad")
    assert dataset.to_pandas().to_dict("list") == {**COLUMNS, "label": ["bad", "bad"]}


def test_a_dataset_dict_keeps_its_splits_and_its_order(workspace):
    import datasets

    rows = datasets.Dataset.from_dict(COLUMNS)
    source = datasets.DatasetDict(train=rows, test=rows.select([1, 0]))
    exported = workspace.import_data(source, "set").to_datasets()
    assert {name: split.to_dict() for name, split in exported.items()} == {
        name: split.to_dict() for name, split in source.items()
    }


def test_a_source_that_is_not_a_table_is_refused(workspace):
    with pytest.raises(UserError, match="int"):
        workspace.import_data(5, "set")


def test_predictions_are_a_data_frame_without_excluded_rows(trained):
    split = trained.dataset("films").split("dev")
    split.correct(0, {"excluded": True})
    frame = trained.run("ngram-1").predictions(split)
    assert list(frame) == ["text", "labels", "predicted", "p_bad", "p_good", "p_odd"]
    assert list(frame.index) == list(range(1, 15))
