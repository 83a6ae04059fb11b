"""Property tests: each parser round-trips the output of a minimal writer of its format."""

import json
from collections import Counter

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from jobs.errors import UserError
from tests.seeded import EDGE_CASE_TEXT, WORDS, deterministic_settings
from workbench.data import formats, span_cells
from workbench.data import spans as tags
from workbench.data.columns import ImportOptions
from workbench.data.examples import Span, Task
from workbench.data.formats import fasttext
from workbench.data.formats.source import SourceFile
from workbench.data.labels import parse_labels
from workbench.data.parts import Columns
from workbench.workspace.corrections.spans import parse_spans

LINE_ENDINGS = st.sampled_from(["\n", "\r\n", "\r"])
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
LABEL_NAMES = ["da", "nb", "nn", "no", "null", "007"]
SET_FORMATTERS = [
    ",".join,
    "; ".join,
    " | ".join,
    json.dumps,
    repr,
    lambda names: repr(tuple(names)),
]


@st.composite
def tagged_sentences(draw):
    """Generate tokens and entity spans that align with token boundaries."""
    tokens = []
    spans = []
    runs = st.tuples(st.lists(WORDS, min_size=1, max_size=3), st.sampled_from(["", "X", "a-b"]))
    for words, label in draw(st.lists(runs, min_size=1, max_size=4)):
        start = len(" ".join([*tokens, ""]))
        tokens += words
        if label:
            spans.append(Span(start, len(" ".join(tokens)), label))
    return tokens, tuple(spans)


def encode_bio(tokens, spans):
    return tags.encode_tags(tags.compute_token_spans(tokens), spans)


def read_rows(path):
    return [
        row
        for table in formats.read(SourceFile(path, ImportOptions()))
        for row in table.to_pylist()
    ]


@deterministic_settings(60)
@given(
    st.lists(st.sampled_from(LABEL_NAMES), min_size=1, unique=True),
    st.sampled_from(SET_FORMATTERS),
    st.sampled_from([str, str.upper, " {} ".format]),
)
def test_a_label_set_is_independent_of_its_notation(names, format_set, perturb):
    cell = perturb(format_set(names))
    interpretation = parse_labels(Counter([*LABEL_NAMES, *LABEL_NAMES, cell]))
    assert interpretation.sets[cell] == tuple(sorted(names))


@deterministic_settings(100)
@given(st.lists(EDGE_CASE_TEXT, max_size=4), st.sampled_from([None, True, False]))
def test_any_label_cells_give_normalized_names_or_an_error(cells, choice):
    try:
        interpretation = parse_labels(Counter(cells), choice)
    except UserError as error:
        assert "-label" in str(error)
        return
    for names in filter(None, interpretation.sets.values()):
        assert all(name and name == name.strip() and name.encode() for name in names)
        assert interpretation.multi_label or len(names) == 1


@deterministic_settings(60)
@given(tagged_sentences(), st.sampled_from(["BIES", "BILU", "BMES"]))
def test_every_tagging_scheme_decodes_to_the_same_entities(sentence, prefixes):
    tokens, spans = sentence
    bio_tags = encode_bio(tokens, spans)
    is_last = [not following.startswith("I") for following in [*bio_tags[1:], "O"]]
    prefix_by_position = dict(
        zip([("B", False), ("I", False), ("I", True), ("B", True)], prefixes, strict=True)
    )
    scheme_tags = [
        prefix_by_position.get((tag[0], last), "O") + tag[1:]
        for tag, last in zip(bio_tags, is_last, strict=True)
    ]
    token_offsets = tags.compute_token_spans(tokens)
    assert (
        tags.decode_tags(token_offsets, bio_tags)
        == tags.decode_tags(token_offsets, scheme_tags)
        == spans
    )


@deterministic_settings(40)
@given(
    st.lists(tagged_sentences(), min_size=1, max_size=3),
    st.sampled_from(["\t", " ", "  ", " \t"]),
    st.sampled_from(["", "\t", " \n"]),
    LINE_ENDINGS,
    ENCODINGS,
)
def test_conll_sentences_survive_any_spacing(
    write_file, sentences, separator, blank_line, line_ending, encoding
):
    rows = [{"tokens": tokens, "tags": encode_bio(tokens, spans)} for tokens, spans in sentences]
    blocks = ["\n".join(map(separator.join, zip(*row.values(), strict=True))) for row in rows]
    content = f"\n{blank_line}\n".join(blocks).replace("\n", line_ending)
    assert read_rows(write_file("a.conll", content.encode(encoding))) == rows


@deterministic_settings(40)
@given(
    st.lists(st.lists(st.tuples(WORDS, st.booleans()), min_size=1, max_size=5), max_size=3),
    LINE_ENDINGS,
    ENCODINGS,
)
def test_conllu_tokens_reconstruct_the_sentence_text(write_file, sentences, line_ending, encoding):
    lines = []
    rows = []
    for sentence_index, tokens in enumerate(sentences):
        lines.append(f"# sent_id = {sentence_index}")
        for index, (form, has_space_after) in enumerate(tokens, 1):
            lines.append(
                "\t".join([str(index), form, *"_" * 7, "_" if has_space_after else "SpaceAfter=No"])
            )
        lines.append("")
        text = "".join(
            f"{form} " if has_space_after else form for form, has_space_after in tokens
        ).rstrip()
        rows.append({"text": text, "sent_id": str(sentence_index)})
    assert read_rows(write_file("a.conllu", line_ending.join(lines).encode(encoding))) == rows


@deterministic_settings(60)
@given(st.lists(WORDS, min_size=1).map(" ".join), st.lists(WORDS, max_size=3), st.integers(0, 3))
def test_fasttext_labels_may_precede_or_follow_the_text(text, names, leading_count):
    words = [fasttext.LABEL_PREFIX + name for name in names]
    assert fasttext.parse_line(
        " ".join([*words[:leading_count], text, *words[leading_count:]])
    ) == (
        text,
        names,
    )


SPAN_CELL_BUILDERS = [
    lambda tokens, spans: [span._asdict() for span in spans],
    lambda tokens, spans: {name: [getattr(s, name) for s in spans] for name in Span._fields},
    lambda tokens, spans: [list(span) for span in spans],
    encode_bio,
]


@deterministic_settings(60)
@given(tagged_sentences(), st.sampled_from(SPAN_CELL_BUILDERS), st.sampled_from([json.dumps, repr]))
def test_a_span_cell_gives_its_entities_in_any_form(sentence, build_cell, serialize):
    tokens, spans = sentence
    table = pa.table({"text": [" ".join(tokens)], "spans": [serialize(build_cell(tokens, spans))]})
    assert span_cells.read_spans(table, Columns("text", label="spans"), "tagging") == [spans]


JSON_VALUES = st.recursive(
    st.none() | st.integers(-1, 5) | st.floats() | st.sampled_from(["", "a", "O", "B-X", "1"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from([*Span._fields, "text", "answer_start"]), inner)
    ),
    max_leaves=8,
)


@deterministic_settings(100)
@given(JSON_VALUES.map(json.dumps) | EDGE_CASE_TEXT, st.sampled_from(["tagging", "qa"]))
def test_any_span_cell_gives_spans_within_the_text_or_an_error(cell, kind):
    table = pa.table({"text": ["a b a"], "spans": [cell]})
    try:
        (spans,) = span_cells.read_spans(table, Columns("text", label="spans"), kind)
    except span_cells.RowError as error:
        assert error.row == 0
    else:
        assert all(0 <= start < end <= 5 for start, end, _ in spans or ())


@deterministic_settings(60)
@given(tagged_sentences())
def test_typed_spans_parse_correctly_or_the_error_suggests_offsets(sentence):
    tokens, spans = sentence
    task = Task("tagging", ("X", "a-b"))
    text = " ".join(tokens)
    assert parse_spans(task, text, [f"@{a}:{b}={label}" for a, b, label in spans], "set") == spans
    assert parse_spans(task, text, encode_bio(tokens, spans), "set") == spans
    for start, end, label in spans:
        try:
            (span,) = parse_spans(task, text, [f"{text[start:end]}={label}"], "set")
        except UserError as error:
            assert "Give one of @" in str(error)
        else:
            assert (text[span.start : span.end], span.label) == (text[start:end], label)
