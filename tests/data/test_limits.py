import io
import json
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jobs.errors import UserError
from workbench.data.formats.source import (
    MAX_COLUMNS,
    MAX_NESTING_DEPTH,
    MAX_ROW_LENGTH,
    MAX_SENTENCE_TOKENS,
)

NESTED_LIST = json.loads("[" * MAX_NESTING_DEPTH + "]" * MAX_NESTING_DEPTH)


def make_squad_json(context="a", **extra_fields):
    paragraph = {"context": context, "qas": [{"question": "?", "answers": []}]}
    return json.dumps({"data": [{"paragraphs": [paragraph], **extra_fields}]})


def make_parquet_bytes(**columns):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer)
    return buffer.getvalue()


ROW_SERIALIZERS = {
    "a.txt": "{}".format,
    "a.csv": "text,label\n{},x\n".format,
    "lines.csv": lambda text: f'text,label\n"{text[:-999]}\n{text[:999]}",x\n',
    "a.jsonl": lambda text: json.dumps({"text": text}),
    "squad.json": make_squad_json,
    "a.parquet": lambda text: make_parquet_bytes(text=[text]),
}


@pytest.mark.parametrize("name", ROW_SERIALIZERS)
def test_a_row_that_is_too_long_is_refused(import_part, name):
    with pytest.raises(UserError, match=f"limit of {MAX_ROW_LENGTH:,} characters"):
        import_part(name, ROW_SERIALIZERS[name]("a" * (MAX_ROW_LENGTH + 1)))


OVER_LIMIT_FILES = [
    ("a.jsonl", json.dumps({"text": "a", "x": NESTED_LIST}), MAX_NESTING_DEPTH),
    ("unclosed.jsonl", '{"x": ' + "[" * 100_000, MAX_NESTING_DEPTH),
    ("squad.json", make_squad_json(x=NESTED_LIST), MAX_NESTING_DEPTH),
    (
        "a.pickle",
        pickle.dumps({"a": {"Entity_set": [], "Evidence": NESTED_LIST}}),
        MAX_NESTING_DEPTH,
    ),
    ("a.csv", "text" + ",c" * 10 * MAX_COLUMNS + "\na\n", MAX_COLUMNS),
    ("keys.jsonl", json.dumps(dict.fromkeys(range(MAX_COLUMNS + 1))), MAX_COLUMNS),
    ("a.conll", "a O\n" * (MAX_SENTENCE_TOKENS + 1), MAX_SENTENCE_TOKENS),
    ("a.conllu", "# a\n" * (MAX_SENTENCE_TOKENS + 1), MAX_SENTENCE_TOKENS),
]


@pytest.mark.parametrize(
    ("name", "content", "limit"), OVER_LIMIT_FILES, ids=[case[0] for case in OVER_LIMIT_FILES]
)
def test_a_row_that_is_too_deep_or_too_wide_is_refused(import_part, name, content, limit):
    with pytest.raises(UserError, match=f"limit of {limit:,}"):
        import_part(name, content)


@pytest.mark.timeout(20)
def test_a_long_run_of_spaces_in_a_label_is_parsed_in_linear_time(import_part):
    assert (
        import_part("a.csv", f"text,label\na,x{' ' * 300_000}y\nb,x y\nc,x y\n").labels
        == [("x y",)] * 3
    )
