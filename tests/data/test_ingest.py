import io
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

from jobs.errors import UserError
from workbench.data.columns import ImportOptions
from workbench.data.ingest import ingest_sources, preview_file
from workbench.data.parts import Columns
from workbench.data.texts import read_texts


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ([1, None], [("1",), None]),
        ([1.0, float("nan")], [("1",), None]),
        ([True, False], [("true",), ("false",)]),
        ([[2, 1], []], [("1", "2"), ()]),
        ([["b", None], None], [("b",), None]),
    ],
)
def test_labels_of_any_type_become_names(import_part, cells, labels):
    assert import_part(pa.table({"text": ["a", "b"], "label": cells})).labels == labels


def test_content_hashes_never_change(import_part):
    assert import_part("a.txt", "blåbær").part.content_hashes.tolist() == [0xF2CEDB0D814E4791]
    assert import_part("a.csv", "premise,hypothesis\nblå,bær").part.content_hashes.tolist() == [
        0x37CB2AA65592518F
    ]


def test_skipped_rows_empty_texts_and_unused_columns_are_noted(import_part):
    notes = import_part("a.csv", "text,verdict\na,x\n\n,y\n").notes
    assert "Blank rows skipped: 1" in notes
    assert "empty text" in notes
    assert "unlabelled" in notes and "verdict" in notes


def test_a_split_column_divides_the_rows_unless_a_split_is_given(write_file, import_parts):
    path = write_file("a.csv", "text,split\na,train\nb,reviewed\nc,train\n")
    parts = import_parts(path)
    assert [(part.split, part.texts) for part in parts] == [
        ("train", ["a", "c"]),
        ("reviewed", ["b"]),
    ]
    assert parts[0].table.column_names == ["text"]
    (part,) = import_parts(path, split="dev")
    assert (part.split, part.table.column_names) == ("dev", ["text", "split"])


def test_a_split_column_that_holds_something_else_is_kept(import_part):
    assert import_part("a.csv", "text,split\na,yes\nb,no\n").table.column_names == ["text", "split"]


def test_multi_label_inference_is_shared_between_files(write_file, import_parts):
    first, second = import_parts(
        write_file("a.tsv", "text\tlabel\na\tnb,nn\n"), write_file("b.tsv", "text\tlabel\nb\tnb\n")
    )
    assert first.labels == [("nb", "nn")]
    assert second.multi_label


def test_a_failed_import_leaves_nothing(write_file, tmp_path):
    with pytest.raises(UserError, match=r"missing\.csv: No such file"):
        ingest_sources(
            [write_file("a.txt", "a"), tmp_path / "missing.csv"], ImportOptions(), tmp_path
        )
    assert not list(tmp_path.iterdir())


def test_progress_increases_monotonically_to_one(write_file, tmp_path):
    fractions = []
    files = [write_file(name, "a line\n" * 20_000) for name in ["a.txt", "b.txt.gz"]]
    ingest_sources(files, ImportOptions(), tmp_path, progress=fractions.append)
    assert fractions == sorted(fractions)
    assert fractions[-1] == pytest.approx(1)


def test_a_preview_reads_only_the_head(write_file):
    path = write_file("a.csv", "text,label\n" + "a,x\n" * 50_000 + '"never closed\n')
    result = preview_file(path, ImportOptions())
    assert (result.table.num_rows, result.columns) == (5, Columns("text", label="label"))


def test_a_preview_shows_the_rows_along_with_the_problem(write_file):
    result = preview_file(write_file("a.csv", "a,b\n1,2\n"), ImportOptions())
    assert result.table.to_pylist() == [{"a": "1", "b": "2"}]
    assert result.columns is None and "--text" in result.error


def test_texts_are_read_for_prediction_whatever_the_labels(write_file):
    path = write_file("a.jsonl", '{"premise": "a", "hypothesis": null, "label": {"x": 1}}')
    ((batch, _),) = read_texts(path, ImportOptions())
    assert (batch.texts, batch.pairs) == (["a"], [""])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_every_line_of_standard_input_is_a_row(monkeypatch, encoding):
    stdin_bytes = io.BytesIO("på\r\n\nb, c".encode(encoding))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stdin_bytes))
    ((batch, _),) = read_texts(Path("-"), ImportOptions())
    assert batch.texts == ["på", "", "b, c"]


def test_an_undecodable_line_of_standard_input_is_reported(monkeypatch):
    stdin_bytes = io.BytesIO("på\n".encode() * 9000 + b"p\xe5\n")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stdin_bytes))
    with pytest.raises(UserError, match=r"Line 9001 .* not utf-8"):
        list(read_texts(Path("-"), ImportOptions()))


def test_import_and_export_do_not_load_pandas(write_file, tmp_path):
    script = """
import sys
from pathlib import Path
import numpy as np
from workbench.data.columns import ImportOptions
from workbench.data.examples import Task
from workbench.data.corrected_split import CorrectedSplit
from workbench.data.export import export_splits
from workbench.data.ingest import ingest_sources, preview_file
from workbench.data.tables import combine_parts, format_cell

directory, *paths = map(Path, sys.argv[1:])
parts = [result.part for result in ingest_sources(paths, ImportOptions(), directory)]
columns, table = parts[0].columns, combine_parts(parts, parts[0].columns)
[format_cell(table, name, 0) for name in table.column_names]
first = np.arange(len(table)) == 0
codes = first - np.int32(1)
split = CorrectedSplit("train", table, [("a",)], codes, np.array([0]), {0: "x"}, first)
for name in ["a.jsonl", "a.csv", "a.parquet", "a.ft"]:
    splits = [split] * (1 if name == "a.ft" else 2)
    export_splits(splits, columns, Task("classification"), directory / name)
    assert preview_file(directory / name, ImportOptions()).error is None
    ingest_sources([directory / name], ImportOptions(), directory)
assert preview_file(directory / "missing.csv", ImportOptions()).error
assert "pandas" not in sys.modules
"""
    record = '{"text": null, "label": ["a"], "n": 1, "f": 0.5, "b": true}\n'
    paths = [write_file("a.csv", "text,label,n\nå,a,1\n"), write_file("a.jsonl", record * 2000)]
    subprocess.run([sys.executable, "-c", script, tmp_path, *paths], check=True)


def test_on_standard_input_a_question_comes_before_its_context(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"Who?\tAda\tsings\n")))
    ((batch, _),) = read_texts(Path("-"), ImportOptions(task="qa"), Columns("context", "question"))
    assert (batch.texts, batch.pairs) == (("Ada\tsings",), ("Who?",))
