"""Comparison of trained runs and runs imported from external predictions."""

import csv
import json

import numpy as np
import pytest

from jobs.errors import UserError
from workbench.comparison.comparison import find_unique_rows

LABELS = ["a_1%", "=b|c"]
GOLD = [LABELS[row % 2] for row in range(40)]


def make_predictions(error_indices):
    return [LABELS[(row + (row in error_indices)) % 2] for row in range(40)]


@pytest.fixture
def import_predictions(workspace, jsonl):
    """Return a function that imports a run whose predictions are wrong at `error_indices`."""
    rows = [
        {"text": "word " * (1 + index // 10) + str(index), "label": label, "half": index // 20}
        for index, label in enumerate(GOLD)
    ]
    workspace.import_data(jsonl(rows), "d", split="dev", multi_label=False)

    def import_run(name, error_indices):
        path = jsonl([{"labels": [label]} for label in make_predictions(error_indices)], "p.jsonl")
        return workspace.import_run(path, "d", name)

    return import_run


def test_mcnemar_counts_the_rows_that_only_one_run_gets_right(workspace, import_predictions):
    for name, error_indices in [
        ("old", range(12)),
        ("new", [0, 39]),
        ("same", [*range(1, 12), 20]),
    ]:
        import_predictions(name, error_indices)
    first, second, _ = workspace.compare("old", "new", "same").to_json()["comparisons"]
    assert first["details"]["seeds"][0]["only_b"] == 11
    assert (first["test"], first["p"]) == ("mcnemar", pytest.approx(2 * 13 / 2**12))
    assert first["effect"] == pytest.approx(11 / 12 - 0.5) and first["p_holm"] == pytest.approx(
        3 * first["p"]
    )
    assert first["verdict"].startswith("new is better than old: +25.00 accuracy")
    assert "not shown to be better or worse" in second["verdict"]


def test_breakdowns_find_the_rows(workspace, import_predictions):
    from workbench.comparison import breakdown, tables

    import_predictions("old", range(6))
    import_predictions("new", [0, 39])
    (comparison,) = workspace.compare("old", "new").comparisons
    old, new = (breakdown.get_arm_predictions(comparison, name) for name in ("old", "new"))
    assert breakdown.find_exclusively_correct_rows(comparison, new, old).tolist() == [1, 2, 3, 4, 5]
    assert breakdown.compute_confusion(comparison, old)[tuple(LABELS)] == [0, 2, 4]
    assert tables.build_slice_table(comparison, "half").rows == [
        ["0", "20", "70.00", "95.00"],
        ["1", "20", "100.00", "95.00"],
    ]
    assert tables.build_slice_table(comparison, "length").rows[0] == [
        "2 words",
        "10",
        "40.00",
        "90.00",
    ]


def test_names_stay_text_in_every_format(workspace, import_predictions, working_directory):
    import_predictions("old_1", range(12))
    import_predictions("new", [0])
    paths = workspace.compare("old_1", "new").write("out", "png")
    assert [path.suffix for path in paths] == [".md", ".tex", ".csv", ".json", ".png"]
    markdown, latex, table, data = (path.read_text() for path in paths[:4])
    assert r"| =b\|c |" in markdown and r"| a\_1% |" in markdown and "version 0" in markdown
    assert (
        r"old\_1 & 70.00" in latex
        and r"accuracy \%" in latex
        and latex.partition("begin")[2].isascii()
    )
    assert [row["accuracy"] for row in csv.DictReader(table.splitlines())] == [
        "0.7",
        "0.975",
        "0.5",
    ]
    assert json.loads(data)["datasets"][0]["version"] == 0
    assert paths[4].read_bytes().startswith(b"\x89PNG")


def test_runs_on_different_rows_are_not_compared_silently(trained, jsonl):
    trained.import_run(jsonl([{"label": "good"}] * 15), "films", "theirs", "test")
    with pytest.raises(UserError, match="different rows: dev, test"):
        trained.compare("ngram-1", "theirs")
    with pytest.raises(UserError, match="no predictions of films/dev"):
        trained.compare("ngram-1", "theirs", split="dev")
    assert "theirs predicts one class" in str(trained.compare("ngram-1", "theirs", split="test"))
    with pytest.raises(UserError, match="two or more different"):
        trained.compare("ngram-1", "ngram-1")


def test_a_difference_within_one_group_is_not_significant(workspace, jsonl):
    workspace.import_data(
        jsonl(
            [{"text": f"t{index}", "label": "ab"[index % 2], "group": "g"} for index in range(8)]
        ),
        "d",
    )
    for name, first in [("old", "b"), ("new", "a")]:
        workspace.import_run(jsonl([{"label": label} for label in first + "bababab"]), "d", name)
    report = workspace.compare("old", "new", metric="macro_f1")
    assert report.to_json()["comparisons"][0]["p"] > 0.5 and "only 1 group." in str(report)


@pytest.mark.parametrize("label_count", [3, 70])
def test_distinct_rows_match_numpy_unique(label_count):
    masks = np.random.default_rng(0).random((500, label_count)) < 1 / label_count
    distinct, indices = find_unique_rows(masks)
    assert np.array_equal(distinct, np.unique(masks, axis=0))
    assert np.array_equal(distinct[indices], masks)
