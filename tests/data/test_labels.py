from collections import Counter

import pytest

from jobs.errors import UserError
from workbench.data.labels import parse_labels


def parse_cells(*cells, **options):
    interpretation = parse_labels(Counter(cells), **options)
    return [interpretation.sets[cell] for cell in cells], interpretation.multi_label


@pytest.mark.parametrize(
    "cell",
    [
        "nb,nn",
        "nn; nb",
        "NB, nn ",
        "nb|nn",
        '["nb", "nn"]',
        "['nb', 'nn']",
        "['nb' 'nn']",
        "[nb, nn]",
        "('nb', 'nn')",
        "{'nb', 'nn'}",
        "[“nb”, “nn”]",
        '"nb", "nn"',
    ],
)
def test_a_label_set_is_parsed_from_many_notations(cell):
    assert parse_cells(cell, "nb") == ([("nb", "nn"), ("nb",)], True)


def test_an_empty_cell_is_unlabelled_and_an_empty_list_is_a_set():
    assert parse_cells(None, " ", "[]", ()) == ([None, None, (), ()], True)


@pytest.mark.parametrize("name", ["Arts, Culture", "[CLS]", "a b"])
def test_a_name_without_evidence_of_a_set_is_not_split(name):
    assert parse_cells(name, "Sports") == ([(name,), ("Sports",)], False)


@pytest.mark.parametrize("cells", [("nb,nn", "sv"), ("Arts, Culture", "Arts")])
def test_ambiguous_cells_require_the_multi_label_option(cells):
    with pytest.raises(UserError, match="--multi-label or --single-label"):
        parse_cells(*cells)
    assert len(parse_cells(*cells, multi_label_option=True)[0][0]) == 2
    assert parse_cells(*cells, multi_label_option=False)[0][0] == (cells[0],)


def test_a_known_label_is_never_split():
    known = ["Arts", "Culture", "Arts, Culture"]
    assert parse_cells("Arts, Culture", "arts, culture", known_labels=known) == (
        [(known[2],)] * 2,
        False,
    )


def test_spellings_merge_into_the_known_or_else_the_most_frequent_one():
    assert parse_cells("Pos", "Pos ", "pos")[0] == [("Pos",)] * 3
    assert parse_cells("Pos", known_labels=["POS"])[0] == [("POS",)]
    assert "'pos' → 'Pos'" in parse_labels({"Pos": 2, "pos": 1}).notes[0]


@pytest.mark.parametrize(
    "cells", [("very good", "Very  good", "very\xa0good"), ("1", "1.0"), ("nb", "ｎｂ", "\u200bnb")]
)
def test_visually_or_numerically_equal_spellings_are_one_label(cells):
    assert parse_cells(*cells)[0] == [(cells[0],)] * len(cells)


def test_a_name_in_brackets_is_a_list_only_beside_a_longer_one():
    assert parse_cells("[nb]", "[nb, nn]")[0] == [("nb",), ("nb", "nn")]
    assert parse_cells("[nb]", "[nn]", "007", "7")[0] == [("[nb]",), ("[nn]",), ("007",), ("7",)]


def test_single_label_is_refused_for_a_row_with_two():
    with pytest.raises(UserError, match="--single-label"):
        parse_cells(("a", "b"), multi_label_option=False)


@pytest.mark.parametrize("cell", ["nb nn", "nn/nb", "NB + nn"])
def test_weak_separators_form_a_set_only_in_multi_label_data(cell):
    counts = dict.fromkeys(["nb", "nn", "not nb"], 2) | {cell: 1}
    with pytest.raises(UserError, match="one label or several"):
        parse_labels(counts)
    assert parse_labels(counts, False).sets[cell] == (cell,)
    for interpretation in (parse_labels(counts, True), parse_labels(counts | {"nb,nn": 1})):
        assert (interpretation.sets[cell], interpretation.sets["not nb"]) == (
            ("nb", "nn"),
            ("not nb",),
        )


def test_keep_case_merges_only_other_differences():
    assert parse_cells("CO", "Co", "Ｃo", keep_case=True)[0] == [("CO",), ("Co",), ("Co",)]
    assert "--keep-case" in parse_labels({"CO": 2, "Co": 1}).notes[0]


def test_case_variants_survive_corrections_exports_and_later_imports(
    workspace, jsonl, working_directory
):
    rows = [("one", "CO"), ("two", "Co"), ("three", "Co")]
    dataset = workspace.import_data(jsonl(rows), "d", keep_case=True)
    dataset.split().correct(2, {"labels": ["CO"]})
    notes = []
    workspace.dataset("d").export("out.csv", notify=notes.append)
    assert "--keep-case" in notes[0]
    assert (working_directory / "out.csv").read_text().split()[1:] == [
        '"one","CO"',
        '"two","Co"',
        '"three","CO"',
    ]
    split = workspace.import_data("out.csv", "d").split()
    assert [row.labels for row in split.get_rows([0, 1, 2])] == [("CO",), ("Co",), ("CO",)]


def test_case_variants_are_typed_exactly_and_kept_in_copies(workspace, jsonl):
    dataset = workspace.import_data(jsonl([("one", "CO"), ("two", "Co")]), "d", keep_case=True)
    with pytest.raises(UserError, match="'co'"):
        dataset.split().correct(0, {"labels": ["co"]})
    copy = workspace.import_data(
        dataset.to_arrow(), "copy", **vars(dataset.manifest.import_options)
    )
    assert copy.task.labels == ("CO", "Co")
