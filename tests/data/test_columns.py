import pytest

from jobs.errors import UserError
from workbench.data.columns import ImportOptions, select_columns
from workbench.data.parts import Columns


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("Sentence,Gold Label", Columns("Sentence", label="Gold Label")),
        ("text,language,label,group", Columns("text", label="label", group="group")),
        ("hypothesis,premise,label", Columns("premise", "hypothesis", "label")),
        ("sentence_1,Sentence 2", Columns("sentence_1", "Sentence 2")),
        ("id,setning,label", Columns("setning", label="label")),
        ("anything", Columns("anything")),
    ],
)
def test_roles_are_inferred_from_usual_names(names, expected):
    assert select_columns(names.split(","), ImportOptions()) == expected


def test_a_column_is_given_by_name_in_any_case_or_by_number():
    assert select_columns(["a", "B", "c"], ImportOptions(text="b", label="3")) == Columns(
        "B", label="c"
    )


def test_the_text_task_ignores_labels():
    assert select_columns(["text", "label", "labels"], ImportOptions(task="text")) == Columns(
        "text"
    )


def test_the_column_names_of_an_existing_dataset_take_precedence():
    existing_columns = Columns("article", label="verdict")
    assert (
        select_columns(["text", "article", "label", "verdict"], ImportOptions(), existing_columns)
        == existing_columns
    )


@pytest.mark.parametrize(
    ("names", "choices", "message"),
    [
        ("a,b", ImportOptions(), "--text: 1 'a', 2 'b'"),
        ("text,label,labels", ImportOptions(), "'label' or 'labels'.*--label"),
        ("text,b", ImportOptions(label="c"), "No column 'c'.*text, b"),
        ("text,b", ImportOptions(label="3"), "No column '3'"),
        ("text,b", ImportOptions(task="classification"), "--label"),
        ("text,b", ImportOptions(text="b", label="2"), "two of"),
    ],
)
def test_unresolved_columns_raise_an_error(names, choices, message):
    with pytest.raises(UserError, match=message):
        select_columns(names.split(","), choices)
