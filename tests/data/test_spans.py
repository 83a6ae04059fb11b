import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobs.errors import UserError
from workbench.data import spans as tags
from workbench.data.examples import Span
from workbench.data.predictions import SpanPredictions
from workbench.data.spans import SpanColumn, find_word_spans, normalize_spans, remap_spans


def get_span_texts(text, spans):
    return [span and text[span.start : span.end] for span in spans]


@pytest.mark.parametrize(
    "scheme",
    ["B-P I-P B-P O B-L", "I-P I-P B-P O I-L", "B-P E-P S-P O S-L", "B-P L-P U-P O U-L"],
)
def test_every_tagging_scheme_gives_the_same_entities(scheme):
    tokens = tags.find_token_spans("Ada King Bob in Oslo")
    spans = tags.decode_tags(tokens, scheme.split())
    assert spans == ((0, 8, "P"), (9, 12, "P"), (16, 20, "L"))
    assert tags.encode_tags(tokens, spans) == ["B-P", "I-P", "B-P", "O", "B-L"]


def test_words_keep_combining_marks_and_unspaced_scripts_split_by_character():
    text = "it's हिन्दी, 北京 e\u0301t\u00e9"
    assert get_span_texts(text, find_word_spans(text)) == [
        "it",
        "'",
        "s",
        "हिन्दी",
        ",",
        "北",
        "京",
        "e\u0301t\u00e9",
    ]


def test_spans_are_ordered_and_trimmed_and_only_answers_may_overlap():
    assert normalize_spans("a bc d", [Span(5, 6), Span(1, 5), Span(2, 4), Span(2, 6)]) == (
        Span(2, 4),
        Span(2, 6),
        Span(5, 6),
    )
    with pytest.raises(UserError, match="'bc' and 'bc d' overlap"):
        normalize_spans("a bc d", [Span(2, 4, "x"), Span(2, 6, "x")])


@pytest.mark.parametrize(
    ("new_text", "expected"),
    [
        ("Yesterday we saw New Yrok today", "New Yrok"),
        ("saw New Yrok", "New Yrok"),
        ("we saw New York today", "New York"),
        ("we saw NewYrok today", "NewYrok"),
        ("we saw (New Yrok), today", "New Yrok"),
        ("we saw New Delhi today", None),
        ("we saw today", None),
        ("we saw the zoo today", None),
    ],
)
def test_a_span_is_remapped_after_an_edit_or_dropped(new_text, expected):
    assert get_span_texts(
        new_text, remap_spans("we saw New Yrok today", new_text, [Span(7, 15)])
    ) == [expected]


def test_a_span_stays_on_the_same_occurrence_of_a_repeated_word():
    assert remap_spans("Oslo or Oslo now", "So Oslo or Oslo", [Span(8, 12)]) == [Span(11, 15)]


SPAN_ROWS = st.lists(
    st.lists(st.builds(Span, st.integers(0, 9), st.integers(0, 9), st.text("aø", max_size=3))).map(
        tuple
    ),
    min_size=1,
)


@given(SPAN_ROWS, SPAN_ROWS)
def test_stored_spans_round_trip_in_any_order(tmp_path_factory, first, second):
    directory = tmp_path_factory.mktemp("spans")
    SpanColumn.from_rows(first).save(directory)
    column = SpanColumn.concatenate(
        [SpanColumn.load(directory), SpanColumn.create_empty(1), SpanColumn.from_rows(second)]
    )
    rows = [*first, (), *second]
    assert column.take(np.arange(len(rows))[::-1]) == rows[::-1]


def test_predictions_are_patched_row_by_row():
    rows = [{Span(0, 1, "a"): 0.5}, {}, {Span(1, 2, "b"): 0.25}]
    patched = SpanPredictions.from_rows(rows, [0.5, 1, 0.25]).replace_rows({0: {}, 1: rows[2]})
    assert patched.to_scored_spans() == [{}, rows[2], rows[2]]
    assert patched.certainty.tolist() == [0.5, 1, 0.25]
