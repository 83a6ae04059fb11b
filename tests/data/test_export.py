import csv
import json
import unicodedata
from dataclasses import replace
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobs.errors import UserError
from tests.seeded import EDGE_CASE_TEXT, deterministic_settings
from workbench.data.corrected_split import apply_corrections
from workbench.data.export import export_splits

LABEL_NAMES = (EDGE_CASE_TEXT | st.sampled_from(["a", "b", "a,b", "[]", '"a"', "['a']"])).map(
    str.strip
)


def fold_case(name):
    return unicodedata.normalize("NFC", name).casefold()


@st.composite
def datasets(draw):
    names = st.sampled_from(
        draw(st.lists(LABEL_NAMES.filter(bool), min_size=1, unique_by=fold_case))
    )
    multi_label = draw(st.booleans())
    label_sets = st.sets(names, min_size=int(not multi_label), max_size=3 if multi_label else 1)
    label_sets = label_sets.map(sorted).map(tuple)
    other_rows = draw(st.lists(st.tuples(EDGE_CASE_TEXT, st.none() | label_sets), max_size=6))
    return [(draw(EDGE_CASE_TEXT), draw(label_sets)), *other_rows], multi_label


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.tsv.gz", "a.parquet", "a.xlsx"])
@deterministic_settings(50)
@given(dataset=datasets())
def test_an_export_round_trips(import_part, write_file, name, dataset):
    rows, multi_label = dataset
    source = import_part(pa.table({"text": [text for text, _ in rows], "id": range(len(rows))}))
    corrected_split = source.to_corrected_split(
        {row: names for row, (_, names) in enumerate(rows) if names is not None}
    )
    path = write_file(name, "an older file")
    task = replace(source.task, multi_label=multi_label)
    assert export_splits([corrected_split], source.columns, task, path, overwrite=True) == len(rows)
    reimported = import_part(path)
    assert (reimported.rows, reimported.multi_label) == (rows, multi_label)


@pytest.mark.parametrize(
    ("cells", "names", "expected"),
    [
        ([0, 1], ("1",), [1, 1]),
        ([0, 1], ("new",), ["new", "1"]),
        ([0, 1], ("01",), ["01", "1"]),
        ([False, True], ("true",), [True, True]),
        ([["a"], ["c", "b"]], ("a", "b"), [["a", "b"], ["c", "b"]]),
        ([[0], [1]], (), [[], [1]]),
        (["a", "b; a", "b"], ("a", "b"), ["a; b", "b; a", "b"]),
        (["['a']", "['b']"], ("a", "b"), ["['a', 'b']", "['b']"]),
        (["a,b", "a", "b"], ("a",), [["a"], ["a"], ["b"]]),
    ],
)
def test_labels_keep_the_source_representation_where_possible(import_part, cells, names, expected):
    source = import_part(pa.table({"label": cells, "text": ["t"] * len(cells)}))
    table = apply_corrections(source.to_corrected_split({0: names}), source.columns, source.task)
    assert table.column_names == ["label", "text"]
    assert json.dumps(table["label"].to_pylist()) == json.dumps(expected)


def test_edited_texts_are_written_and_excluded_rows_are_not(import_part):
    source = import_part("a.txt", "a\nb\nc\n")
    table = apply_corrections(
        source.to_corrected_split(texts={2: "C"}, exclude=[0]), source.columns, source.task
    )
    assert table.to_pydict() == {"text": ["b", "C"]}


def test_several_splits_round_trip(import_part, import_parts, tmp_path):
    train = import_part("a.csv", "text,label,split\na,x,old\nb,y,old\n", split="train")
    test = import_part("b.csv", "text,label\nc,y\nd,\n", split="test")
    corrected_splits = [
        train.to_corrected_split(exclude=[0]),
        test.to_corrected_split({0: ("z",)}, {1: "D"}),
    ]
    assert export_splits(corrected_splits, train.columns, train.task, tmp_path / "a.csv") == 3
    assert [(part.split, part.rows) for part in import_parts(tmp_path / "a.csv")] == [
        ("train", [("b", ("y",))]),
        ("test", [("c", ("z",)), ("D", None)]),
    ]
    with pytest.raises(UserError, match="--split"):
        export_splits(corrected_splits, train.columns, train.task, tmp_path / "a.ft")


def test_json_columns_of_mixed_type_go_to_standard_output_unchanged(import_part, capfd):
    records = [{"text": "a", "x": "1"}, {"text": "b", "x": 1}, {"text": "c", "x": {"k": [None]}}]
    source = import_part("a.json", json.dumps(records))
    export_splits([source.to_corrected_split()], source.columns, source.task, Path("-"))
    assert list(map(json.loads, capfd.readouterr().out.splitlines())) == records


def test_formulas_stay_text_in_a_spreadsheet(import_part, tmp_path):
    texts = ["=1+1", "+47", "- Hva?", "@you", "'=quoted"]
    source = import_part(pa.table({"text": texts, "=note": texts}))
    export_splits([source.to_corrected_split()], source.columns, source.task, tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["text", "'=note"], *([f"'{text}"] * 2 for text in texts)]
    assert import_part(tmp_path / "a.csv").table == source.table


def test_fasttext_round_trips_representable_rows(import_part, tmp_path):
    source = import_part(
        pa.table({"text": [" a\tb ", "", "c"], "label": [["x", "y,z"], ["x"], None]})
    )
    export_splits([source.to_corrected_split()], source.columns, source.task, tmp_path / "a.txt")
    assert import_part(tmp_path / "a.txt").rows == source.rows


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "a\nb", "label": "x"}, "line breaks"),
        ({"text": "a __label__y", "label": "x"}, "__label__ in texts"),
        ({"text": "a", "label": "x y"}, "spaces in labels"),
        ({"text": "a", "label": []}, "empty label sets"),
        ({"text": "a", "label": ["x"]}, "no row has two"),
        ({"text": "a", "label": '"x,y"'}, "look like sets"),
        ({"premise": "a", "hypothesis": "b"}, "pairs"),
    ],
)
def test_a_lossy_fasttext_export_is_reported(import_part, tmp_path, row, message):
    source = import_part(pa.Table.from_pylist([row]))
    arguments = [source.to_corrected_split()], source.columns, source.task, tmp_path / "a.ft"
    with pytest.raises(UserError, match=message):
        export_splits(*arguments)
    assert not list(tmp_path.iterdir())
    notes = []
    assert export_splits(*arguments, notes.append) == 1
    assert message in notes[0]


@pytest.mark.parametrize(("name", "cause"), [("a.doc", ".jsonl"), ("no/a.csv", "no directory")])
def test_a_path_that_cannot_be_written_is_refused(import_part, tmp_path, name, cause):
    source = import_part("a.txt", "a")
    with pytest.raises(UserError, match=cause):
        export_splits([source.to_corrected_split()], source.columns, source.task, tmp_path / name)


def test_a_workbook_holds_every_text_as_text(workspace, working_directory):
    texts = ["=1+1", "@user", "'-5", "007", "NA", "a\r\nb\x01", "<r>x</r>", "_x0041_", " blåbær "]
    workspace.import_data(pa.table({"text": texts}), "odd").export("a.xlsx")
    assert {cell.data_type for (cell,) in openpyxl.load_workbook("a.xlsx").active} == {"s"}
    assert workspace.import_data("a.xlsx", "again").to_arrow()["text"].to_pylist() == texts
    with pytest.raises(UserError, match="holds 32,767"):
        workspace.import_data(pa.table({"text": ["a" * 40_000]}), "long").export("a.xlsx")


def test_a_single_label_composed_of_other_labels_round_trips(workspace):
    table = pa.table({"text": ["x", "y", "z"], "label": ["a", "b", "a/b"]})
    workspace.import_data(table, "odd", multi_label=False).export("a.csv")
    assert workspace.import_data("a.csv", "again").task.labels == ("a", "a/b", "b")
