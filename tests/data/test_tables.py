import pyarrow as pa

from workbench.data.tables import combine_parts, format_cell, get_column_values


def test_parts_with_different_columns_combine_without_loss(import_part):
    first = import_part("a.csv", "text,label,id\na,x,007\n")
    record = '{"claim": "b", "text": "other", "labels": ["x", "y"], "id": 7}'
    second = import_part("b.jsonl", record, text="claim")
    table = combine_parts([first.part, second.part], first.columns)
    assert {name: get_column_values(table, name) for name in table.column_names} == {
        "text": ["a", "b"],
        "label": ["x", ["x", "y"]],
        "id": ["007", 7],
        "text_2": [None, "other"],
    }
    assert [format_cell(table, name, 1) for name in table.column_names] == [
        "b",
        "x, y",
        "7",
        "other",
    ]
    assert [format_cell(table, name, 0) for name in table.column_names] == ["a", "x", "007", ""]


def test_parts_with_the_same_columns_are_not_copied(import_part):
    imported = import_part("a.txt", "a line\n" * 1000)
    before = pa.total_allocated_bytes()
    table = combine_parts([imported.part, imported.part], imported.columns)
    assert table.num_rows == 2000
    assert pa.total_allocated_bytes() <= before
