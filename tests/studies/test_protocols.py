import numpy as np
import pytest

from jobs.errors import UserError
from workbench.studies.protocols import Protocol, make_folds

PROTOCOL_CASES = {
    "holdout": ({"share": 0.25}, 1),
    "repeated-holdout": ({"repeats": 3}, 3),
    "kfold": ({"folds": 4}, 4),
    "5x2cv": ({}, 10),
    "leave-one-group-out": ({"column": "source"}, 4),
}


def build_folds(dataset, **protocol):
    return make_folds(Protocol(**protocol), dataset)


@pytest.mark.parametrize("kind", PROTOCOL_CASES)
def test_folds_are_stratified_keep_groups_together_and_ignore_corrections(films, kind):
    options, fold_count = PROTOCOL_CASES[kind]
    folds = build_folds(films, kind=kind, **options).folds
    assert len(folds) == fold_count == len({fold.scored_rows.tobytes() for fold in folds})
    for fold in folds:
        assert sorted([*fold.training_rows, *fold.scored_rows]) == list(range(120))
        assert not set(fold.training_rows // 3) & set(fold.scored_rows // 3)
        assert (fold.scored_rows % 3 == 0).mean() == pytest.approx(1 / 3)
    films.correct(1, "bad")
    films.split().correct(2, {"excluded": True})
    corrected_folds = build_folds(films, kind=kind, **options).folds
    assert all(
        np.array_equal(a.scored_rows, b.scored_rows)
        for a, b in zip(folds, corrected_folds, strict=True)
    )


def test_a_holdout_scores_the_dev_split_and_fits_none_of_its_duplicates(workspace, films, jsonl):
    duplicate = {"text": films.split("dev").row(0).text, "label": "bad"}
    dataset = workspace.import_data(jsonl([duplicate]), "films", append=True)
    (fold,) = build_folds(dataset, kind="holdout").folds
    assert fold.training_rows.tolist() == list(range(120)) and len(fold.scored_rows) == 45


def test_a_group_column_merges_groups_and_keep_related_can_be_disabled(films):
    for fold in build_folds(films, folds=2, group="source").folds:
        assert not set(fold.training_rows // 3 % 4) & set(fold.scored_rows // 3 % 4)
    fold = build_folds(films, keep_related=False).folds[0]
    assert set(fold.training_rows // 3) & set(fold.scored_rows // 3)
    with pytest.raises(UserError, match="too few unrelated rows"):
        build_folds(films, folds=5, group="source")


def test_reserved_rows_are_fitted_and_never_scored(films):
    folds = build_folds(films, reserve=0.2, rows=90)
    scored = np.concatenate([fold.scored_rows for fold in folds.folds])
    assert (len(folds.reserved), len(scored)) == (18, 72)
    assert not set(folds.reserved) & set(scored)
    assert set(folds.reserved) <= set(folds.folds[0].training_rows)
