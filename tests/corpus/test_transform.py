from collections import Counter
from unicodedata import normalize

import pytest

from jobs.errors import UserError
from tests import factories
from tests.screens.driver import open_app
from workbench.corpus.gender import convert_gender
from workbench.corpus.transform import (
    TransformOptions,
    compile_keyword_pattern,
    operations,
    transform_dataset,
)

ROWS = [
    ("COVID-19 spreads by air", "true"),
    ("covid-19  spreads by AIR", "true"),
    ("The coronavirus is a hoax", "false"),
    ("Anticovid talk", "false"),
    ("She told her brother that taxes rose last year", "unsure"),
]


@pytest.fixture
def transform_texts(workspace, jsonl):
    workspace.import_data(jsonl(ROWS), "claims")
    return lambda **options: (
        workspace.transform("claims", "new", print, **options).to_arrow()["text"].to_pylist()
    )


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"keyword": "covid, corona"}, [0, 1, 2]),
        ({"without": ["covid", "(x"]}, [2, 3, 4]),
        ({"without": ["covid,corona", ""]}, [3, 4]),
        ({"label": ["true", "unsure"]}, [0, 1, 4]),
        ({"min_words": 3, "max_words": 5}, [0, 1, 2]),
        ({"deduplicate": True}, [0, 2, 3, 4]),
    ],
)
def test_filters_keep_the_matching_rows(transform_texts, options, rows):
    assert transform_texts(**options) == [ROWS[row][0] for row in rows]


@pytest.mark.parametrize(
    ("keyword", "text", "is_match"),
    [
        ("вид", "Виды спорта", True),
        ("вид", "ковид", False),
        ("ιός", "κορωνοϊός και κορονοιός", False),
        ("疫苗", "新冠疫苗", True),
        ("covid", "新冠covid_19", True),
        ("blåbær", normalize("NFD", "Blåbærsaft"), True),
        ("bær", normalize("NFD", "blåbær"), False),
    ],
)
def test_a_keyword_matches_at_a_word_start_in_any_script(keyword, text, is_match):
    assert bool(compile_keyword_pattern([keyword]).search(text)) == is_match


def test_rows_are_processed_in_chunks_with_progress_and_the_same_result(
    workspace, transform_texts, monkeypatch
):
    options = {"deduplicate": True, "without": "hoax", "gender": "both", "shuffle": "corpus"}
    unchunked = transform_texts(**options)
    fractions = []
    monkeypatch.setattr(operations, "CHUNK_ROWS", 1)
    result = transform_dataset(
        workspace,
        "claims",
        "again",
        TransformOptions(**options),
        print,
        lambda fraction, _: fractions.append(fraction),
    )
    assert result.to_arrow()["text"].to_pylist() == unchunked
    assert fractions == sorted(fractions) and len(set(fractions)) > len(ROWS)


def test_duplicates_whose_entities_differ_are_kept(workspace, jsonl):
    tags = [["B-PER", "O"], ["B-LOC", "O"], ["B-PER", "O"]]
    workspace.import_data(jsonl([{"tokens": ["Paris", "won"], "tags": t} for t in tags]), "d")
    result = workspace.transform("d", "e", print, deduplicate=True).split()
    assert [result.row(n).spans[0].label for n in range(len(result))] == ["PER", "LOC"]


def test_duplicates_whose_labels_differ_are_kept_and_counted(workspace, jsonl):
    workspace.import_data(jsonl([("a", "x"), ("A", "y"), ("a ", "x")]), "d")
    notes = []
    assert len(workspace.transform("d", "e", notes.append, deduplicate=True).split()) == 2
    assert notes == [
        "Repeats dropped from train: 1. Kept, as their labels differ from a copy's: 1."
    ]


def test_corrections_are_applied_and_the_origin_records_the_options(workspace, transform_texts):
    claims = workspace.dataset("claims")
    claims.split().correct(0, {"excluded": True})
    claims.correct(3, "unsure")
    assert transform_texts(label="unsure", lowercase=True, sample=5)[0] == "anticovid talk"
    assert (
        "claims v2 (rows.jsonl) with label=['unsure']" in workspace.dataset("new").manifest.origin
    )


@pytest.mark.parametrize("scope", ["texts", "corpus"])
def test_a_shuffle_keeps_the_words_and_each_texts_length(transform_texts, scope):
    before = [text.split() for text, _ in ROWS]
    after = [text.split() for text in transform_texts(shuffle=scope)]
    assert before != after and [*map(len, before)] == [*map(len, after)]
    assert sum(map(Counter, before), Counter()) == sum(map(Counter, after), Counter())
    assert ([*map(sorted, before)] == [*map(sorted, after)]) == (scope == "texts")


def test_both_gender_versions_stay_in_the_same_split(workspace, transform_texts):
    transform_texts(gender="both", into="dev=0.4")
    splits = [workspace.dataset("new").to_arrow(name).to_pydict() for name in ("train", "dev")]
    assert set(splits[0]["group"]).isdisjoint(splits[1]["group"])
    assert "He told his brother that taxes rose last year" in splits[0]["text"] + splits[1]["text"]


@pytest.mark.parametrize(
    ("female", "male"),
    [
        ("I couldn't spot her either.", "I couldn't spot him either."),
        (
            "Her mother's film is hers, not her aunt's.",
            "His father's film is his, not his uncle's.",
        ),
        ("They gave her a role in her own film", "They gave him a role in his own film"),
        (
            "It made her happy. We found her home town.",
            "It made him happy. We found his home town.",
        ),
        ("SHE's a WOMAN; ask her!", "HE's a MAN; ask him!"),
        ('her well-known "Queen" and her 2 girls', 'his well-known "Queen" and his 2 boys'),
        ("Guy Ritchie and Stephen King met a queen", "Guy Ritchie and Stephen King met a king"),
        ("written just for her plucky heroine", "written just for his plucky hero"),
    ],
)
def test_gender_versions_follow_the_grammar_and_keep_names(female, male):
    assert (convert_gender(female, "male"), convert_gender(male, "female")) == (male, female)
    assert (convert_gender(female, "female"), convert_gender(male, "male")) == (female, male)


@pytest.fixture
def abstracts(workspace, jsonl):
    papers = [{"id": 7, "title": "T", "abstract": ["One.", "Two.", "Three."]}]
    claims = [
        {"claim": "c1", "label": "a", "id": "x", "paper": "7", "set": [{"at": 2}, {"at": 0}]},
        {"claim": "c2", "label": "b", "id": "y", "paper": "8", "set": []},
    ]
    workspace.import_data(jsonl(claims), "claims")
    return workspace.import_data(jsonl(papers), "papers", text="abstract")


def test_claims_are_joined_with_their_abstracts_and_evidence(workspace, abstracts):
    notes = []
    options = {"join": "papers", "on": "paper=id", "sentences": "set", "pair": "evidence"}
    result = workspace.transform("claims", "new", notes.append, **options)
    rows = result.to_arrow().to_pydict()
    assert result.task.paired and rows["evidence"] == ["One. Three.", ""]
    assert rows["abstract"] == ["One. Two. Three.", None] and notes[0].endswith("empty cells: 1.")
    assert workspace.transform("papers", "low", lowercase=True).split().row(0).text[:4] == "one."


@pytest.mark.parametrize(
    "make_dataset", [factories.import_tagging_dataset, factories.import_qa_dataset]
)
def test_span_datasets_can_be_sampled_but_not_rewritten(workspace, make_dataset):
    source = make_dataset(workspace)
    result = workspace.transform(source.name, "new", sample=9)
    assert result.task == source.task and result.split().row(0).spans == source.split().row(0).spans
    with pytest.raises(UserError, match="span offsets would become invalid"):
        workspace.transform(source.name, "low", lowercase=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keyword": "zzz"}, "No row of claims matches the filters"),
        ({"label": "c"}, "No label 'c'"),
        ({"join": "papers"}, "join and on go together"),
        ({"join": "papers", "on": "id"}, "No id is among"),
        ({"join": "papers", "on": "paper=id", "sentences": "label"}, "Row 0: a is not"),
        ({"into": "dev=0.01"}, "too few"),
        ({"detection": True}, "has no pairs"),
    ],
)
def test_an_invalid_transform_names_its_cause_and_creates_no_dataset(
    workspace, abstracts, options, message
):
    with pytest.raises(UserError, match=message):
        workspace.transform("claims", "new", lambda _: None, **options)
    assert workspace.find_manifest("new") is None


async def test_the_app_transforms_and_profiles(workspace, transform_texts):
    async with open_app() as user:
        await user.wait_for_text("rows ·")
        await user.press("m")
        await user.wait_for_text("Transform claims")
        await user.press(*["down"] * 9, *"hoax", "enter")
        await user.wait_for_text("claims-2/train", "1 row")
        await user.answer_dialog("P", "Profile claims-2", "")
        await user.wait_for_text("Profile of claims-2/train", "Flesch Reading Ease")
