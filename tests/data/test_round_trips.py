"""Round trips of pairs, spans and task-specific formats. `test_export` covers classification."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.test_parsers import encode_bio, tagged_sentences
from tests.seeded import EDGE_CASE_TEXT, WORDS, deterministic_settings
from workbench.data.examples import Span, Task
from workbench.data.export import export_splits
from workbench.data.spans import find_word_spans

TABLE_FILES = ["a.jsonl", "a.csv", "a.tsv", "a.parquet"]
CLASSES = st.sampled_from(["NA", "no", "007", "a,b", "=x", "(a)"])


def get_spans(imported):
    rows = imported.part.spans.take(np.arange(len(imported.texts)))
    return [None if code < 0 else row for code, row in zip(imported.part.codes, rows, strict=True)]


def get_contents(imported):
    pairs = imported.columns.pair and imported.table[imported.columns.pair].to_pylist()
    return imported.part.kind, imported.multi_label, imported.rows, pairs, get_spans(imported)


@pytest.fixture(scope="session")
def assert_round_trip(import_part, write_file):
    def assert_round_trip(rows, name, tool=None, **choices):
        first = import_part(
            "source.jsonl", "".join(json.dumps(row) + "\n" for row in rows), **choices
        )
        names = tuple(sorted({label for labels in first.part.label_sets for label in labels}))
        task = Task(first.part.kind or "classification", names, first.multi_label)
        corrected_split = replace(
            first.to_corrected_split(), spans=get_spans(first) if task.has_spans else ()
        )
        export_splits(
            [corrected_split], first.columns, task, path := write_file(name, ""), tool=tool
        )
        assert get_contents(import_part(path)) == get_contents(first)

    return assert_round_trip


def short_lists(rows):
    return st.lists(rows, min_size=1, max_size=4)


@st.composite
def texts_with_spans(draw):
    """Generate a text and the spans of up to three of its words."""
    text = draw(EDGE_CASE_TEXT) + " " + draw(WORDS)
    return text, sorted(draw(st.sets(st.sampled_from(find_word_spans(text)), max_size=3)))


@deterministic_settings(30)
@given(
    st.sampled_from(TABLE_FILES), short_lists(st.tuples(EDGE_CASE_TEXT, EDGE_CASE_TEXT, CLASSES))
)
def test_pairs(assert_round_trip, name, rows):
    rows = [
        {"premise": premise, "hypothesis": hypothesis, "label": label}
        for premise, hypothesis, label in rows
    ]
    assert_round_trip(rows, name, multi_label=False)


@deterministic_settings(30)
@given(st.sampled_from(TABLE_FILES), short_lists(EDGE_CASE_TEXT.filter(str.strip)))
def test_unlabelled_texts(assert_round_trip, name, texts):
    assert_round_trip([{"text": text} for text in texts], name)


@deterministic_settings(30)
@given(st.sampled_from([*TABLE_FILES, "a.conll"]), short_lists(tagged_sentences()))
def test_tagged_tokens(assert_round_trip, name, sentences):
    assert_round_trip(
        [{"tokens": tokens, "tags": encode_bio(tokens, spans)} for tokens, spans in sentences], name
    )


@deterministic_settings(30)
@given(st.sampled_from(TABLE_FILES), short_lists(texts_with_spans()), CLASSES)
def test_entities_by_offsets(assert_round_trip, name, rows, label):
    assert_round_trip(
        [
            {"text": text, "spans": [Span(start, end, label) for start, end, _ in spans]}
            for text, spans in rows
        ],
        name,
    )


@deterministic_settings(30)
@given(st.sampled_from([*TABLE_FILES, "a.json"]), short_lists(texts_with_spans()), EDGE_CASE_TEXT)
def test_answers(assert_round_trip, name, rows, question):
    def make_row(text, spans):
        answers = [{"text": text[start:end], "answer_start": start} for start, end, _ in spans]
        return {"context": text, "question": question, "answers": answers}

    assert_round_trip([make_row(*row) for row in rows], name)


@deterministic_settings(20)
@given(short_lists(st.tuples(st.lists(WORDS).map(" ".join), st.sampled_from(["NA", "007", "=x"]))))
def test_fasttext(assert_round_trip, rows):
    assert_round_trip(
        [{"text": text, "label": label} for text, label in rows], "a.ft", multi_label=False
    )


@deterministic_settings(30)
@given(
    st.sampled_from([("a.jsonl", "prodigy"), ("a.jsonl", "doccano"), ("a.json", "label-studio")]),
    short_lists(st.tuples(EDGE_CASE_TEXT, CLASSES)),
)
def test_annotation_tools(assert_round_trip, target, rows):
    assert_round_trip(
        [{"text": text, "label": label} for text, label in rows], *target, multi_label=False
    )
