import csv
import gzip
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobs.errors import UserError
from tests.seeded import deterministic_settings
from workbench.data.formats import source
from workbench.data.tables import get_column_values

ROWS = [("Blåbær, på brød", ("nb",)), ("NA", ("no",)), ("007", ("null",))]
CSV = 'text,label\n"Blåbær, på brød",nb\nNA,no\n007,null\n'
TSV = "text\tlabel\nBlåbær, på brød\tnb\nNA\tno\n007\tnull\n"
RECORDS = [{"text": text, "label": label} for text, (label,) in ROWS]
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
FASTTEXT = "".join(f"__label__{label} {text}\n" for text, (label,) in ROWS)
FILES = {
    "a.csv": CSV,
    "a.tsv": TSV,
    "excel.txt": TSV,
    "a.jsonl": JSONL,
    "lines.json": JSONL,
    "array.json": json.dumps(RECORDS, indent=2, ensure_ascii=False),
    "a.ft": FASTTEXT,
    "fasttext.txt": FASTTEXT,
    "fasttext.train": FASTTEXT,
    "A.CSV.gz": CSV,
    "commas.txt": CSV,
    "titled.txt": f"Sentences\n\n{TSV}",
    "records.txt": JSONL,
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}, ensure_ascii=False),
    "pandas.json": json.dumps({k: dict(enumerate(r[k] for r in RECORDS)) for k in RECORDS[0]}),
}
LONG_FILE_LINE_COUNT = source.HEAD_SIZE // 4


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_every_text_format_in_every_encoding_gives_the_same_rows(import_part, name, encoding):
    assert import_part(name, FILES[name].replace("\n", "\r\n").encode(encoding)).rows == ROWS


@pytest.mark.parametrize(
    "content",
    [
        TSV.replace("\t", ";"),
        TSV,
        CSV.replace("\n", "\r"),
        CSV.rstrip(),
        "Sentences, spring 2024\n\n" + CSV,
        "Text;\n;\n" + TSV.replace("\t", ";"),
        "Exported,today\nBy,me\n\n" + CSV,
        CSV.replace("text,label", " TEXT ,Label "),
        CSV.replace("NA,", "\n,\n  \nNA,") + ",\n",
        CSV.replace("\n", ",\n"),
        CSV.replace("NA,", "\ufeffText,label\nNA,"),
        'label, text\nnb, "Blåbær, på brød"\nno, NA\nnull, 007\n',
    ],
)
def test_csv_dialects_and_layouts_give_the_same_rows(import_part, content):
    imported = import_part("a.csv", content)
    assert imported.rows == ROWS
    assert imported.table.num_columns == 2


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_late_non_ascii_character_determines_the_encoding(import_part, encoding):
    imported = import_part(
        "a.txt", ("plain line\n" * LONG_FILE_LINE_COUNT + "smør\n").encode(encoding)
    )
    assert imported.texts[-1] == "smør"
    assert ("cp1252" in imported.notes) == (encoding == "cp1252")


@pytest.mark.parametrize("text", ["Å", "æøå", "ÆØÅ æ ø å", "it’s £5"])
def test_short_cp1252_text_is_not_detected_as_another_script(import_part, text):
    assert import_part("a.txt", f"{text}\n".encode("cp1252")).texts == [text]


@pytest.mark.parametrize("name", ["a.jsonl", "a.ft"])
def test_concatenated_files_may_each_have_a_byte_order_mark(import_part, name):
    assert import_part(name, FILES[name].encode("utf-8-sig") * 2).rows == ROWS * 2


def test_a_text_that_mentions_a_fasttext_label_stays_whole(import_part):
    assert (
        import_part("a.txt", "Write __label__x first\nb\nc\n").texts[0] == "Write __label__x first"
    )


@pytest.mark.parametrize("late_row", ["sentence\tlanguage\n", "\nclaim\tIt is so\n"])
def test_a_row_of_a_headerless_file_that_has_column_names_is_data(import_part, late_row):
    imported = import_part(
        "a.tsv", f"news\tfine\nnews\tdull\n{late_row}news\todd\n", text="2", label="1"
    )
    assert len(imported.rows) == 4


def test_a_single_column_may_have_commas_with_or_without_quotes(import_part):
    assert import_part("a.csv", 'Text\nJa, da\n"Nei; nei, nei"\n').texts == [
        "Ja, da",
        "Nei; nei, nei",
    ]


def test_a_single_column_may_have_a_title_directly_above_its_header(import_part):
    assert import_part("a.csv", "Spring\nText\nHei på deg\nHej då\n").texts == [
        "Hei på deg",
        "Hej då",
    ]


def test_split_names_are_normalized_for_case_and_whitespace(write_file, import_parts):
    path = write_file("a.csv", "text,Split\na,Train\nb, TEST\nc,train \nd,test\n")
    assert [(p.split, p.texts) for p in import_parts(path)] == [
        ("train", ["a", "c"]),
        ("test", ["b", "d"]),
    ]


def test_an_encoding_can_be_given(import_part):
    assert import_part("a.txt", "příliš\n".encode("cp1250"), encoding="cp1250").texts == ["příliš"]


@pytest.mark.parametrize(
    ("name", "template"),
    [("a.txt", "{}"), ("a.ft", "__label__x {}"), ("a.csv", "text\n{}"), ("a.jsonl", '"{}"')],
)
def test_unicode_line_separators_stay_inside_their_line(import_part, name, template):
    text = "one\x85two\u2028three"
    assert import_part(name, template.format(text) + "\n").texts == [text]


def test_a_headerless_file_with_stray_quotes_loses_no_row(import_part):
    texts = ['"Says he', "plain", 'and so on"', '"Yes," she said']
    content = "".join(f"{index}\tclaim\t{text}\t\n" for index, text in enumerate(texts))
    imported = import_part("liar.tsv", content, text="3", label="2")
    assert imported.rows == [(text, ("claim",)) for text in texts]
    assert "no header" in imported.notes


def test_in_csv_quotes_are_text_only_if_they_cannot_be_quoting(import_part):
    assert import_part("a.csv", 'text,label\n"a, b\nc",x\n').texts == ["a, b\nc"]
    assert import_part("a.csv", 'text,label\n"Hi" she said,x\n').texts == ['"Hi" she said']


def test_a_header_is_detected_when_columns_are_given_by_number(import_part):
    assert import_part("a.csv", CSV, text="1", label="2").rows == ROWS


def test_a_single_column_of_sentences_keeps_its_first_row(import_part):
    assert import_part("a.csv", "Hei på deg\nHej då\n").texts == ["Hei på deg", "Hej då"]


def test_a_header_with_unusual_names_is_distinguished_from_prose(import_part):
    assert import_part("a.csv", "setning\nHei på deg\n").texts == ["Hei på deg"]
    rows = "Hei på deg,nb\n" * 5
    assert len(import_part("a.csv", "setning,språk\n" + rows, text="1", label="2").rows) == 5
    assert len(import_part("a.csv", "Hei,nb\n" + rows, text="1", label="2").rows) == 6


def test_utf_8_detection_ignores_markers_in_the_text(import_part):
    text = '%PDF-1 <meta charset="windows-1252"> blå\x01\x02'
    assert import_part("a.txt", text).texts == [text]


def test_a_leading_apostrophe_in_an_external_file_is_kept(import_part):
    assert import_part("a.csv", "text,label\n'-ish,x\n").texts == ["'-ish"]


@deterministic_settings(60)
@given(
    st.lists(st.text("aø\",;\t\n\r '\ufeff"), min_size=1, max_size=12),
    st.sampled_from(",;\t"),
    st.integers(20, 60),
)
def test_rows_that_the_csv_module_wrote_survive_any_block_size(
    import_part, texts, separator, block_size
):
    buffer = io.StringIO()
    rows = [["text", "id", "n"], *([text, index, index] for index, text in enumerate(texts))]
    csv.writer(buffer, delimiter=separator).writerows(rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "HEAD_SIZE", block_size)
        patch.setattr(source, "BLOCK_SIZE", block_size)
        assert import_part("a.csv", buffer.getvalue()).texts == texts


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize(
    "late_fields",
    [
        {"when": "2024-01-02", "new": "first seen late"},
        {"when": 7, "count": "007"},
        {"count": 2**70, "score": 2**60 + 1},
        {"count": 1.5, "empty": [1], "tags": [{"a": 1}, {"b": None}]},
        {"count": True, "tags": "a"},
    ],
)
def test_json_values_survive_a_late_change_of_type(import_part, late_fields, as_array):
    early_record = {
        "text": "a",
        "when": "2024-01-01",
        "count": 1,
        "score": 0.5,
        "empty": None,
        "tags": [],
    }
    records = [early_record] * 1000 + [early_record | late_fields]
    content = (
        json.dumps(records)
        if as_array
        else "".join(json.dumps(record) + "\n" for record in records)
    )
    table = import_part("a.json", content).table
    for name in records[-1]:
        assert get_column_values(table, name) == [record.get(name) for record in records]


def test_a_label_column_first_seen_late_is_found(import_part):
    imported = import_part(
        "a.jsonl", '{"text": "a"}\n' * LONG_FILE_LINE_COUNT + '{"text": "b", "label": "x"}\n'
    )
    assert imported.labels[-2:] == [None, ("x",)]


def test_fasttext_labels_may_be_several_missing_or_last(import_part):
    imported = import_part("a.ft", "__label__a __label__b one\ntwo\nthree __label__a\n")
    assert imported.rows == [("one", ("a", "b")), ("two", None), ("three", ("a",))]
    assert imported.multi_label


def test_conllu_gives_a_row_per_sentence_with_its_comments(import_part):
    def format_token(index, form, misc="_"):
        return "\t".join([index, form, *"_" * 7, misc]) + "\n"

    first = "# newdoc\n# sent_id = 1\n# text = a = b\n" + format_token("1", "a")
    second = format_token("1-2", "du") + format_token("1", "de") + format_token("2", "le")
    second += (
        format_token("3", "pain", "SpaceAfter=No")
        + format_token("3.1", "x")
        + format_token("4", ".")
    )
    assert import_part("a.conllu", f"{first}\n{second}").table.to_pylist() == [
        {"text": "a = b", "comments": "newdoc", "sent_id": "1"},
        {"text": "du pain.", "comments": None, "sent_id": None},
    ]


def test_a_workbook_may_have_a_title_gaps_and_numbers(import_part, tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["My data"], [], ["Text", "Label"], ["007", 1], [], [12, 0.5]]:
        workbook.active.append(row)
    workbook.create_sheet("Cover", 0).append(["Exported today"])
    workbook.save(tmp_path / "a.xlsx")
    imported = import_part(tmp_path / "a.xlsx")
    assert imported.rows == [("007", ("1",)), ("12", ("0.5",))]
    assert "Only the sheet" in imported.notes


@pytest.mark.parametrize("name", ["a.parquet", "a.parquet.gz"])
def test_hub_classes_in_parquet_become_their_names(import_part, name):
    classes = {"_type": "ClassLabel", "names": ["Arts", "Arts, Culture"]}
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": classes}}})}
    text = pa.array(["a", None, "c"], pa.large_string()).dictionary_encode()
    buffer = io.BytesIO()
    pq.write_table(pa.table({"text": text, "label": [1, 0, -1]}, metadata=metadata), buffer)
    imported = import_part(name, buffer.getvalue())
    assert imported.rows == [("a", ("Arts, Culture",)), ("", ("Arts",)), ("c", None)]
    assert imported.table["text"].type == pa.string()


INVALID_FILES = [
    ("a.csv", "", "no rows"),
    ("a.csv", "text,label\n", "no rows"),
    ("a.json", "[]", "no rows"),
    ("a.csv", 'text,label\n"a\nb",x\nc,d,x\n', "line 4: The row has 3 cells"),
    (
        "a.csv",
        "text,label\n" + "a,x\n" * 2 * LONG_FILE_LINE_COUNT + "b\n",
        f"line {2 * LONG_FILE_LINE_COUNT + 2}: .* 1 cell ",
    ),
    ("a.csv", 'text,label\n"a, b",x\n"open,x\nc,y\n', "line 3: A quote is not closed"),
    (
        "a.jsonl",
        '{"text": "a"}\n' * LONG_FILE_LINE_COUNT + '{"text": "b"\n{}\n',
        f"line {LONG_FILE_LINE_COUNT + 1}: .* not valid",
    ),
    (
        "a.jsonl",
        '{"text": "a"}\n' * LONG_FILE_LINE_COUNT + "null\n",
        f"line {LONG_FILE_LINE_COUNT + 1}: .* an object",
    ),
    ("a.json", '[{"text": "a"},\n', "truncated"),
    ("a.jsonl", '{"text": "\\ud83d"}', "surrogate"),
    ("a.jsonl", '{"text": ["a"]}', "not text.*--text"),
    (
        "a.txt",
        "på\n".encode() * 4 * LONG_FILE_LINE_COUNT + b"p\xe5\n",
        f"line {4 * LONG_FILE_LINE_COUNT + 1}: .* not utf-8",
    ),
    ("a.txt", "blåbær\n".encode() * 200 + b"bl\xe5b\xe6r\n", "line 201: .* not utf-8"),
    ("a.csv", b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "line 1: .* not utf-8"),
    ("a.csv", gzip.compress(CSV.encode())[:-12], "gzip"),
    ("a.json", "```json\n[]\n```", "not valid JSON.*```json"),
    ("a.json", json.dumps({"train": RECORDS, "test": RECORDS}), "could be in train or test"),
    ("a.csv", "text,split\na,train\nb,\nc,test\n", "'split' has empty cells.*--split"),
    ("a.conllu", "# text = a\n1 a\n", "line 2"),
    ("a.txt", "blåbær\n".encode() + b"bl\xe5b\xe6r\n", "mixes UTF-8"),
    ("a.txt", "Здравствуйте".encode("cp1251"), "unknown.*--encoding"),
    ("a.txt", "今天天气很好。".encode("gb18030"), "unknown, .*--encoding"),
    ("a.parquet", CSV, "Parquet"),
    ("a.xlsx", CSV, "Excel"),
    ("a.dat", "a b\n", "--format"),
]


@pytest.mark.parametrize(
    ("name", "content", "cause"), INVALID_FILES, ids=[case[2] for case in INVALID_FILES]
)
def test_an_invalid_file_is_refused_with_its_name_and_the_cause(import_part, name, content, cause):
    with pytest.raises(UserError, match=f"^{name}.*{cause}"):
        import_part(name, content)


@pytest.mark.parametrize("preamble", ["", "Merking\n", "Merking, mai\n\n"])
@pytest.mark.parametrize("cell", ["Ja", '"Ja\nnei"'])
def test_a_table_with_unusual_names_is_not_parsed_as_plain_lines(import_part, preamble, cell):
    content = f"{preamble}Nr;Setning;Språk\n1;Hei;nb\n2;{cell};nb\n3;Eg veit;nn\n"
    with pytest.raises(UserError, match="Setning"):
        import_part("a.csv", content)


def test_ambiguous_input_produces_a_note(import_part):
    assert "--format tsv" in import_part("a.txt", "Setning\tSpråk\nHei\tnb\n").notes
    imported = import_part("a.csv", "text;label\n'@user hei;a\n'tis;b\n")
    assert imported.texts == ["@user hei", "'tis"] and "or @: 1." in imported.notes
