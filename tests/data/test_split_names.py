from pathlib import Path

import pytest

from workbench import UserError
from workbench.data.split_names import find_splits
from workbench.workspace.importing.destinations import choose_dataset_name


def get_sizes(dataset):
    return [(name, len(split)) for name, split in dataset.splits.items()]


@pytest.fixture
def write_files(working_directory, jsonl):
    """Return a function that writes two unique rows to each named file."""

    def write(*names):
        for name in names:
            (working_directory / name).parent.mkdir(exist_ok=True)
        return [jsonl([(f"{name} 1", "a"), (f"{name} 2", "b")], name) for name in names]

    return write


@pytest.mark.parametrize(
    ("expected", "names"),
    [
        (["train"], "ud-train.jsonl.gz wnut17train.conll train-v2.0.json TrainSet.csv eng.train"),
        (["dev"], "validation.jsonl.gz snli_1.0_dev.jsonl eng.testa valid.tsv myDev.csv val_1.txt"),
        (["test"], "test-sample.jsonl eng.testb TEST.csv testset.csv emerging.test.annotated"),
        ([], "contest.csv latest.csv device.csv interval.csv trains.csv values.csv LATEST.csv"),
    ],
)
def test_only_whole_words_name_a_split(expected, names):
    assert {name: find_splits(name) for name in names.split()} == dict.fromkeys(
        names.split(), expected
    )


@pytest.mark.parametrize(
    "names",
    [
        "test.jsonl validation.jsonl train.jsonl",
        "test-run-train.jsonl test-run-dev.jsonl test-run-test.jsonl",
        "train/rows.jsonl dev/rows.jsonl test/rows.jsonl",
        "contest.jsonl dev.jsonl test.jsonl",
    ],
)
def test_files_given_together_are_split_by_name(workspace, write_files, names):
    dataset = workspace.import_data(write_files(*names.split()), "d")
    assert get_sizes(dataset) == [("train", 2), ("dev", 2), ("test", 2)]


def test_shards_and_files_without_split_names_are_concatenated(workspace, write_files):
    shards = write_files("train-0.jsonl", "train-1.jsonl", "test-0.jsonl")
    assert get_sizes(workspace.import_data(shards, "d")) == [("train", 4), ("test", 2)]
    others = write_files("latest.jsonl", "device.jsonl")
    assert get_sizes(workspace.import_data(others, "e")) == [("train", 4)]


@pytest.mark.parametrize("name", ["extra.jsonl", "dev_test.jsonl"])
def test_an_ambiguous_name_is_refused(workspace, write_files, name):
    with pytest.raises(UserError, match=rf"{name}: .*--split"):
        workspace.import_data(write_files("train.jsonl", "dev.jsonl", name), "d")
    assert workspace.datasets() == []


def test_the_split_option_and_a_split_column_take_precedence(workspace, write_files, jsonl):
    files = write_files("train.jsonl", "dev.jsonl")
    assert get_sizes(workspace.import_data(files, "d", split="all")) == [("all", 4)]
    extra = jsonl([{"text": "x", "label": "a", "split": "test"}], "extra.jsonl")
    dataset = workspace.import_data([*files, extra], "e")
    assert dict(get_sizes(dataset)) == {"train": 2, "dev": 2, "test": 1}


def test_a_single_file_is_added_as_the_split_that_it_names(workspace, write_files):
    train, dev, test = write_files("train.jsonl", "dev.jsonl", "test.jsonl")
    workspace.import_data({"train": train, "validation": dev}, "d")
    workspace.import_data(dev, "d")
    dataset = workspace.import_data(test, "d")
    assert get_sizes(dataset) == [("train", 2), ("validation", 2), ("test", 2)]


def test_a_first_file_is_the_training_split_also_when_imported_again(workspace, write_files):
    (path,) = write_files("dev.jsonl")
    workspace.import_data(path, "dev")
    workspace.import_data(path, "dev").export("dev-corrected.jsonl")
    assert get_sizes(workspace.import_data("dev-corrected.jsonl", "dev")) == [("train", 2)]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("/glue/sst/train.tsv /glue/sst/dev.tsv", "sst"),
        ("/slide/ud-train.jsonl.gz /slide/validation.jsonl.gz", "slide"),
        ("/a/snli_train.jsonl /a/snli_dev.jsonl", "snli"),
        ("/a/eng.train /a/eng.testa", "eng"),
        ("/a/reviews.csv /a/reviews-test.csv", "reviews"),
        ("/news/train/rows.csv /news/test/rows.csv", "news"),
        ("/a/one.csv /a/two.csv", "one"),
    ],
)
def test_the_default_dataset_name_is_what_the_files_share(names, expected):
    assert choose_dataset_name([*map(Path, names.split())]) == expected
