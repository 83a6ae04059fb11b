import json

import numpy as np
import pyarrow as pa
import pytest

from jobs.errors import UserError
from workbench.data.columns import ImportOptions
from workbench.data.formats import source
from workbench.data.ingest import preview_file
from workbench.data.texts import read_texts

CONLL = "Åse\tB-PER\nLund\tI-PER\nsings\tO\n\n#\tO\n#oslo\tB-LOC\n\nno\tO\n"
SENTENCES = [
    ("Åse Lund sings", [("Åse Lund", "PER")]),
    ("# #oslo", [("#oslo", "LOC")]),
    ("no", []),
]
CONTEXT = "Åse sings in Oslo."


def get_span_texts(imported):
    part = imported.part
    return [
        (text, None if code < 0 else [(text[start:end], label) for start, end, label in spans])
        for text, code, spans in zip(
            imported.texts, part.codes, part.spans.take(np.arange(len(part.codes))), strict=True
        )
    ]


def to_jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def make_squad_json(*questions, context=CONTEXT):
    qas = [
        {"id": f"q{index}", "question": "Where?", **question}
        for index, question in enumerate(questions)
    ]
    paragraphs = [{"qas": qas, "context": context}]
    return json.dumps({"version": "2", "data": [{"title": "Åse", "paragraphs": paragraphs}]})


def make_answer(text, start):
    return {"answers": [{"text": text, "answer_start": start}]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conll", CONLL),
        ("a.iob", CONLL.replace("\n", "\r\n")),
        ("a.bio.gz", CONLL.replace("\n", "\r")),
        ("a.txt", CONLL.replace("\t", "  ")),
        ("a.tsv", CONLL.replace("\n\n", "\n\t\n")),
        ("a.tsv", "token\ttag\n" + CONLL),
        ("eng.testa", "-DOCSTART- -X- -X- O\n\n" + CONLL.replace("\t", " NN I-NP ")),
        ("a.conll", CONLL.replace("B-", "I-").encode("utf-16")),
        ("a.conll", CONLL.replace("I-PER", "i-per").replace("\tO", "\to")),
        ("a.txt", "# sent_id = 1\n# text = Åse\n" + CONLL.replace("\n\n", "\n\n# id = 2\n")),
        ("a.conll", "\n\n" + CONLL.replace("\n", " \n").rstrip()),
    ],
)
def test_conll_is_read_however_it_is_written(import_part, name, content):
    imported = import_part(name, content)
    assert (imported.part.kind, get_span_texts(imported)) == ("tagging", SENTENCES)


def test_an_inner_conll_column_is_kept_and_can_be_the_label(import_part):
    content = "a DT B-NP O\ncat NN I-NP O\n"
    assert import_part("a.conll", content).table["column 2"].to_pylist() == [["DT", "NN"]]
    assert get_span_texts(import_part("a.conll", content, label="3")) == [
        ("a cat", [("a cat", "NP")])
    ]


def test_a_token_index_column_is_not_the_text(import_part):
    assert get_span_texts(import_part("a.conll", "1 Åse B-PER\n2 sings O\n\n1 no O\n")) == [
        ("Åse sings", [("Åse", "PER")]),
        ("no", []),
    ]


def test_entity_labels_merge_into_the_known_or_else_the_most_frequent_spelling(import_part):
    content = "a B-LOC\nb B-LOC\nc B-loc\nd B-per\n\ne B-LOC\n"
    imported = import_part("a.conll", content, dataset={"known_labels": ["PER"]})
    assert [label for _, label in get_span_texts(imported)[0][1]] == ["LOC", "LOC", "LOC", "PER"]
    assert (
        imported.part.label_sets == [("LOC",), ("LOC", "PER")] and "'loc' → 'LOC'" in imported.notes
    )


def test_classes_named_like_tags_are_not_detected_as_conll(import_part):
    assert import_part("a.tsv", "text\tlabel\nfine\tO\ndull\tB\n").rows == [
        ("fine", ("O",)),
        ("dull", ("B",)),
    ]
    assert import_part("a.jsonl", to_jsonl({"text": "x", "labels": ["B-movie"]})).labels == [
        ("B-movie",)
    ]


TOKENS = {"tokens": ["Åse", "Lund", "sings"]}
TAGS = ["B-PER", "I-PER", "O"]
TEXT = {"text": "Åse Lund sings"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", to_jsonl({**TOKENS, "ner_tags": TAGS, "lang": "nb", "spans": ["PER: Åse"]})),
        ("a.jsonl", to_jsonl({**TOKENS, "labels": TAGS})),
        ("a.jsonl", to_jsonl({**TOKENS, "tags": TAGS, "text": "as it was typed"})),
        ("a.jsonl", to_jsonl({**TEXT, "ner_tags": TAGS})),
        ("a.jsonl", to_jsonl({**TEXT, "spans": [{"start": 0, "end": 8, "label": "PER"}]})),
        ("a.jsonl", to_jsonl({**TEXT, "entities": {"start": [0], "end": [9], "type": ["PER"]}})),
        ("a.jsonl", to_jsonl({**TEXT, "label": [[0, 8, "PER"]]})),
        ("a.csv", f'tokens,ner_tags\n"{TOKENS["tokens"]}",{np.array(TAGS)}\n'),
        ("a.csv", "text,entities\nÅse Lund sings,\"[(0, 8, 'PER')]\"\n"),
    ],
)
def test_entities_are_found_in_rows_of_every_usual_shape(import_part, name, content):
    assert get_span_texts(import_part(name, content)) == SENTENCES[:1]


def test_hub_tag_numbers_become_their_names(import_part):
    names = {"feature": {"_type": "ClassLabel", "names": ["O", "B-PER", "I-PER"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": {"ner_tags": names}}})}
    table = pa.table({"tokens": [TOKENS["tokens"]], "ner_tags": [[1, 2, 0]]}, metadata=metadata)
    assert get_span_texts(import_part(table)) == SENTENCES[:1]


def test_an_empty_span_list_is_labelled_and_null_is_unlabelled(import_part):
    rows = [{"text": "a", "spans": []}] * 3000 + [{"text": "b", "spans": None}]
    imported = import_part("a.jsonl", to_jsonl(*rows, {"text": "c", "spans": [[0, 1, "X"]]}))
    assert get_span_texts(imported)[-3:] == [("a", []), ("b", None), ("c", [("c", "X")])]


def test_class_labels_take_precedence_over_spans_unless_the_task_is_given(import_part):
    content = to_jsonl({**TEXT, "label": "music", "spans": [[0, 8, "PER"]]})
    imported = import_part("a.jsonl", content)
    assert imported.labels == [("music",)] and "--task tagging" in imported.notes
    assert get_span_texts(import_part("a.jsonl", content, task="tagging")) == SENTENCES[:1]


def test_squad_has_answers_unanswerable_questions_and_withheld_answers(import_part):
    duplicated = {
        "answers": make_answer("Oslo", 13)["answers"] * 2 + make_answer("in Oslo", 10)["answers"]
    }
    unanswerable, withheld = ({"answers": [], "is_impossible": flag} for flag in (True, False))
    imported = import_part("a.json", make_squad_json(duplicated, unanswerable, withheld, {}))
    assert [row for _, row in get_span_texts(imported)] == [
        [("in Oslo", ""), ("Oslo", "")],
        [],
        None,
        None,
    ]
    columns = imported.columns
    assert (imported.part.kind, columns.pair, columns.group) == ("qa", "question", "title")


def test_a_squad_file_may_be_one_line_longer_than_any_row(import_part, write_file):
    context = CONTEXT + " " * 9000
    article = json.loads(make_squad_json(make_answer("Oslo", 13), context=context))["data"]
    content = json.dumps({"data": article * (source.MAX_ROW_LENGTH // 9000 + 1)})
    path = write_file("a.json", content)
    assert len(import_part(path).texts) == source.MAX_ROW_LENGTH // 9000 + 1
    assert preview_file(path, ImportOptions()).columns.text == "context"


@pytest.mark.parametrize(
    "answers", [{"text": ["Oslo"], "answer_start": [13]}, make_answer("Oslo", 13)["answers"]]
)
def test_questions_are_imported_from_flat_rows(import_part, answers):
    unanswerable = {"text": [], "answer_start": []} if isinstance(answers, dict) else []
    rows = [
        {"context": CONTEXT, "question": "?", "answers": row_answers}
        for row_answers in (unanswerable, answers)
    ]
    for imported in (
        import_part("a.jsonl", to_jsonl(*rows)),
        import_part(pa.Table.from_pylist(rows)),
    ):
        assert get_span_texts(imported) == [(CONTEXT, []), (CONTEXT, [("Oslo", "")])]


INVALID_FILES = [
    ("a.conll", "a O\nb\n", "line 2: 'b' has 1 column"),
    ("a.conll", "a;O\nb;B-PER\n", "line 2: .* needs a tab"),
    ("a.conll", "a O\n\nb PER\n", "line 3: 'PER' is not a tag"),
    ("a.txt", "a B-X\n" + "b O\n" * 20 + "c 0\n", "line 22: '0' is not a tag"),
    ("a.jsonl", to_jsonl({**TOKENS, "tags": ["O"]}), r"Row 1: .*tokens \(3\) and tags \(1\)"),
    ("a.jsonl", to_jsonl({**TOKENS, "tags": [1, 2, 0]}), "numbers with their names"),
    ("a.jsonl", to_jsonl({**TEXT, "id": 7, "spans": [[9, 40, "X"]]}), r"\(id 7\): .*14 characters"),
    ("a.jsonl", to_jsonl({**TEXT, "spans": [[0, 8, "X"], [4, 8, "Y"]]}), "overlap"),
    ("a.jsonl", to_jsonl({**TEXT, "spans": [{"start": 0, "end": 3}]}), "needs a start"),
    (
        "a.jsonl",
        to_jsonl({**TEXT, "spans": [{"start": 5, "end": 9, "label": "X", "text": "Lund"}]}),
        "'Lund' has the start offset 5, where the text has 'und '. It occurs at 4",
    ),
    ("a.json", make_squad_json({}, make_answer("Oslo", 12)), r"Row 2 \(id q1\): .* occurs at 13"),
    ("a.json", make_squad_json(make_answer("Rome", 13)), "occurs nowhere"),
    ("a.json", make_squad_json(make_answer("Oslo", -5)), "whole number from 0"),
    ("a.json", make_squad_json({**make_answer("Oslo", 13), "is_impossible": True}), "q0 is marked"),
    ("a.json", make_squad_json({"question": None}), 'q0 has no "question"'),
    ("a.json", make_squad_json({})[:-3], "not valid JSON"),
    ("a.jsonl", to_jsonl({"context": "a", "question": "b", "answers": ["a"]}), "answer_start"),
]


@pytest.mark.parametrize(
    ("name", "content", "cause"), INVALID_FILES, ids=[case[2] for case in INVALID_FILES]
)
def test_an_invalid_span_is_refused_with_its_file_location_and_cause(
    import_part, name, content, cause
):
    with pytest.raises(UserError, match=f"^{name}.*{cause}"):
        import_part(name, content)


def test_files_are_read_for_prediction_whatever_their_tags_and_answers(write_file):
    ((batch, _),) = read_texts(write_file("a.conll", "a ?\nb ?\n\nc ?\n"), ImportOptions())
    assert batch.texts == ["a b", "c"]
    ((batch, _),) = read_texts(
        write_file("a.json", make_squad_json(make_answer("Rome", 0))), ImportOptions()
    )
    assert (batch.texts, batch.pairs) == ([CONTEXT], ["Where?"])
