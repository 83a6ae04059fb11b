import pytest

ROWS = [
    {"text": f"t{index}", "label": "ab"[index % 2], "doc": f"d{index // 2}"} for index in range(4)
]


@pytest.mark.parametrize(
    ("name", "tool"),
    [
        *((f"out.{suffix}", None) for suffix in ("csv", "jsonl", "xlsx", "parquet")),
        ("out.jsonl", "prodigy"),
        ("out.jsonl", "doccano"),
        ("out.json", "label-studio"),
    ],
)
def test_an_export_keeps_its_group_column(workspace, jsonl, name, tool):
    rows = [row | {"group": "control"} for row in ROWS]
    first = workspace.import_data(jsonl(rows), "first", group="doc")
    first.export(name, format=tool)
    second = workspace.import_data(name, "second")
    assert second.manifest.columns.group == "doc"
    assert second.to_arrow().to_pylist() == rows


def test_a_squad_export_keeps_a_group_other_than_the_title(workspace, jsonl):
    answers = {"text": ["Oslo"], "answer_start": [0]}
    row = {"context": "Oslo", "question": "Where?", "answers": answers, "title": "t", "doc": "d"}
    workspace.import_data(jsonl([row]), "first", group="doc").export("out.json")
    assert workspace.import_data("out.json", "second").manifest.columns.group == "doc"


def test_the_group_option_overrides_the_marker(workspace, jsonl):
    path = jsonl([row | {"author": "x", "grouped_by": "doc"} for row in ROWS])
    assert workspace.import_data(path, "d", group="author").manifest.columns.group == "author"


def test_a_source_column_with_the_markers_name_is_kept(workspace, jsonl):
    dataset = workspace.import_data(jsonl([row | {"grouped_by": "Ada"} for row in ROWS]), "d")
    assert dataset.manifest.columns.group is None
    assert "grouped_by" in dataset.to_arrow().column_names


def test_generated_pairs_are_grouped_by_pair_id(workspace, jsonl):
    path = jsonl([row | {"pair_id": "p", "generated_by": "model"} for row in ROWS])
    assert workspace.import_data(path, "d").manifest.columns.group == "pair_id"


def test_a_format_without_columns_reports_the_lost_groups(workspace, jsonl):
    notes = []
    workspace.import_data(jsonl(ROWS), "d", group="doc").export("out.ft", notify=notes.append)
    assert "cannot hold groups" in notes[0]
