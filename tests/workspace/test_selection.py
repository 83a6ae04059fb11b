import pytest

from workbench import UserError
from workbench.workspace.selection import MatchMode, RowStatus, Selection, select_rows

ROWS = [
    {"text": "Blåbær (ferske)", "labels": ["nb"], "year": "10"},
    {"text": "blåbær i skogen", "labels": ["nb", "nn"], "year": "9"},
    {"text": "typo", "labels": ["da"], "year": "100"},
    {"text": "skogen", "labels": None, "year": "9"},
]


@pytest.fixture
def split(workspace, jsonl):
    split = workspace.import_data(jsonl(ROWS), "set").split()
    split.correct(2, {"text": "jordbær", "labels": ["nn"]})
    split.correct(0, {"flagged": True, "labels": ["nb"]})
    return split


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        (Selection("blåbær"), [0, 1]),
        (Selection("Blåbær"), [0]),
        (Selection("(f"), [0]),
        (Selection("jord"), [2]),
        (Selection("typo"), []),
        (Selection("^sk|r$", MatchMode.REGEX), [2, 3]),
        (Selection("blåbær i skugen", MatchMode.FUZZY), [1]),
        (Selection(label="nn"), [1, 2]),
        (Selection(where=("year", "9")), [1, 3]),
        (Selection(only=RowStatus.CORRECTED), [2]),
        (Selection(only=RowStatus.DECIDED), [0, 2]),
        (Selection(only=RowStatus.FLAGGED), [0]),
        (Selection(only=RowStatus.UNLABELLED), [3]),
        (Selection(sort="year"), [1, 3, 0, 2]),
        (Selection("bær", label="nb", sort="year"), [1, 0]),
        (Selection(sort="length"), [3, 2, 0, 1]),
    ],
    ids=str,
)
def test_a_selection_matches_the_corrected_rows(split, selection, expected):
    assert select_rows(split, selection).tolist() == expected


@pytest.mark.parametrize(
    "selection",
    [
        Selection("(", MatchMode.REGEX),
        Selection(label="sv"),
        Selection(where=("month", "1")),
        Selection(sort="month"),
        Selection(only=RowStatus.MISPREDICTED),
    ],
    ids=str,
)
def test_an_invalid_selection_is_a_user_error(split, selection):
    with pytest.raises(UserError):
        select_rows(split, selection)
