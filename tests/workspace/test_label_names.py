import pytest

from workbench import UserError
from workbench.annotation.guidelines import Guide, describe_label


def get_first_labels(dataset, split="train"):
    return dataset.to_arrow(split)["label"].to_pylist()[:3]


def test_a_rename_applies_to_rows_corrections_predictions_and_later_imports(trained, jsonl):
    films = trained.dataset("films")
    films.correct(0, "good")
    describe_label(films.split(), "good", "worth seeing")
    films.rename_label("good", "great")
    assert films.task.labels == ("bad", "great", "odd")
    assert get_first_labels(films) == get_first_labels(films, "dev") == ["great", "bad", "odd"]
    assert not films.split("dev").get_state().corrected.any()
    assert trained.run("ngram-1").evaluate(films.split("dev")).metrics["accuracy"] == 1
    assert Guide.from_split(films.split()).descriptions == {"great": "worth seeing"}
    films = trained.import_data(jsonl([("new", "good")]), "films", split="more")
    assert (films.task.labels, get_first_labels(films, "more")) == (
        ("bad", "great", "odd"),
        ["great"],
    )
    with pytest.raises(UserError, match="former name"):
        films.add_labels("good")
    films.rename_label("great", "good")
    assert get_first_labels(films) == ["good", "bad", "odd"]


def test_merged_labels_can_be_restored_after_a_split(trained):
    trained.dataset("films").merge_labels("odd", "bad", into="poor")
    films = trained.hold_out("films", {"extra": 0.5})
    assert set(get_first_labels(films, "dev")) == set(films.task.labels) == {"good", "poor"}
    scores = trained.run("ngram-1").predictions(films.split("dev"))
    assert (scores.p_good + scores.p_poor).tolist() == pytest.approx([1] * 15, abs=1e-5)
    films.restore_label("bad")
    assert films.split("extra").get_state().count_labels().keys() == {"good", "poor", "bad"}


def test_entities_are_renamed_too(workspace, jsonl):
    row = {"text": "Ada in Oslo", "spans": [[0, 3, "PER"], [7, 11, "LOC"]]}
    dataset = workspace.import_data(jsonl([row, row | {"text": "Bob in Rome"}]), "set")
    dataset.correct(1, [(0, 3, "PER")])
    dataset.rename_label("PER", "PERSON")
    assert [dataset.split().row(index).spans[0].label for index in (0, 1)] == ["PERSON"] * 2
    assert "PER'" not in str(dataset.to_arrow().to_pylist()).replace('"', "'")


def test_only_an_unused_label_is_removed(trained):
    films = trained.dataset("films")
    films.add_labels("godo")
    films.correct(0, "godo")
    with pytest.raises(UserError, match="Merge it"):
        films.remove_label("godo")
    with pytest.raises(UserError, match="merge them"):
        films.rename_label("godo", "Good")
    films.undo()
    films.remove_label("godo")
    assert films.task.labels == ("bad", "good", "odd")


def test_a_label_that_no_row_is_stored_under_is_not_restored(trained):
    films = trained.dataset("films")
    films.merge_labels("odd", into="bad")
    films.export("all.jsonl")
    with pytest.raises(UserError, match="nothing to give"):
        trained.import_data("all.jsonl", "films").restore_label("odd")
