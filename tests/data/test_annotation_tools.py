import json

import pytest

from workbench import UserError

TOOL_SUFFIXES = {"prodigy": "jsonl", "doccano": "jsonl", "label-studio": "json"}


def get_labels(dataset):
    return [dataset.split().row(index).labels for index in range(len(dataset.split()))]


def make_annotation(*labels, name="topic", **extra_fields):
    result = {"from_name": name, "to_name": "text", "type": "choices", "value": {"choices": labels}}
    return {"result": [result], **extra_fields}


@pytest.mark.parametrize("tool", TOOL_SUFFIXES)
@pytest.mark.parametrize("labels", [[None, "a, b", "c"], [["a", "b"], None, ["b"], []]])
def test_an_export_round_trips(workspace, jsonl, tool, labels):
    rows = [
        {"text": f"=på\n{index}", "label": label, "source": "007"}
        for index, label in enumerate(labels)
    ]
    first = workspace.import_data(jsonl(rows), "first", multi_label=isinstance(labels[0], list))
    first.export(f"out.{TOOL_SUFFIXES[tool]}", format=tool)
    second = workspace.import_data(f"out.{TOOL_SUFFIXES[tool]}", "second")
    assert (second.task, get_labels(second)) == (first.task, get_labels(first))
    assert second.to_arrow().select(["text", "source"]) == first.to_arrow().select(
        ["text", "source"]
    )


def test_a_rejected_prodigy_label_is_not_assigned_to_the_row(workspace, jsonl):
    answers = [("SPORT", "accept"), ("SPORT", "reject"), ("SPORT", "ignore"), ("NEWS", "accept")]
    rows = [
        {"text": f"t{index}", "label": label, "answer": answer}
        for index, (label, answer) in enumerate(answers)
    ]
    assert get_labels(workspace.import_data(jsonl(rows), "a")) == [
        ("SPORT",),
        None,
        None,
        ("NEWS",),
    ]
    assert get_labels(workspace.import_data(jsonl(rows[:3]), "b")) == [("SPORT",), (), None]


def test_doccanos_csv_joins_labels_with_a_hash(workspace, working_directory):
    (working_directory / "all.csv").write_text(
        "id;text; Label;Comments\n1;one;a#b;\n2;two;;\n3;three;C#;\n"
    )
    assert get_labels(workspace.import_data("all.csv", "set")) == [("a", "b"), None, ("C#",)]


def test_label_studio_import_uses_the_ground_truth_or_latest_annotation(workspace, jsonl):
    annotations = [
        [make_annotation("a", updated_at="2024-02"), make_annotation("b", updated_at="2024-01")],
        [make_annotation("b", ground_truth=True), make_annotation("a", updated_at="2024-01")],
        [{"result": [], "was_cancelled": True}],
    ]
    tasks = [
        {"data": {"text": f"t{index}"}, "annotations": task_annotations}
        for index, task_annotations in enumerate(annotations)
    ]
    path = jsonl([], "tasks.json")
    path.write_text(json.dumps(tasks, indent=1))
    assert get_labels(workspace.import_data(path, "set")) == [("a",), ("b",), None]
    tasks[2]["annotations"] = [make_annotation("yes", name="urgent")]
    path.write_text(json.dumps(tasks))
    with pytest.raises(UserError, match="--label: topic, urgent"):
        workspace.import_data(path, "other")
    assert get_labels(workspace.import_data(path, "other", label="urgent"))[2] == ("yes",)


def test_label_studios_minimal_export(workspace, working_directory):
    metadata = {"id": 1, "annotation_id": 1, "lead_time": 2.5}
    rows = [
        metadata | {"text": "x", "topic": "a"},
        metadata | {"id": 2, "text": "y", "topic": {"choices": ["a", "b"]}},
    ]
    (working_directory / "min.json").write_text(json.dumps(rows))
    assert get_labels(workspace.import_data("min.json", "set")) == [("a",), ("a", "b")]
    rows.append(metadata | {"text": "x", "topic": "b", "updated_at": "Z"})
    (working_directory / "min.json").write_text(json.dumps(rows))
    assert get_labels(workspace.import_data("min.json", "twice")) == [("b",), ("a", "b")]
    cell = '"{""choices"": [""a"", ""b""]}"'
    (working_directory / "min.csv").write_text(
        f"annotation_id,id,lead_time,text,topic\n1,1,2,x,{cell}\n"
    )
    assert get_labels(workspace.import_data("min.csv", "table")) == [("a", "b")]


def test_prodigys_answers_on_one_text_are_one_row_and_numbered_options_have_names(workspace, jsonl):
    answers = [("A", "accept"), ("B", "reject"), ("C", "accept")]
    rows = [
        {"text": "x", "_input_hash": 7, "label": label, "answer": answer}
        for label, answer in answers
    ]
    assert get_labels(workspace.import_data(jsonl(rows), "a")) == [("A", "C")]
    row = {"text": "x", "options": [{"id": 0, "text": "glad"}], "accept": [0], "answer": "accept"}
    assert get_labels(workspace.import_data(jsonl([row]), "b")) == [("glad",)]


def test_rejected_prodigy_entities_are_not_imported(workspace, jsonl):
    spans = {"spans": [{"start": 0, "end": 3, "label": "PER"}]}
    rows = [
        {"text": "Ada", "answer": "accept"} | spans,
        {"text": "And", "answer": "reject"} | spans,
    ]
    dataset = workspace.import_data(jsonl([*rows, {"text": "No", "answer": "accept"}]), "set")
    assert (dataset.task.kind, get_labels(dataset)) == ("tagging", [("PER",), None, ()])


def test_prodigy_rejections_give_the_empty_set_only_if_they_cover_every_label(workspace, jsonl):
    answers = {
        "accepted": {"A": "reject", "B": "accept"},
        "rejected": {"A": "reject", "B": "reject"},
        "partial": {"A": "reject"},
        "ignored": {"A": "reject", "B": "ignore"},
    }
    rows = [
        {"text": text, "label": label, "answer": answer}
        for text, label_answers in answers.items()
        for label, answer in label_answers.items()
    ]
    dataset = workspace.import_data(jsonl(rows), "d")
    assert get_labels(dataset) == [("B",), (), None, None]
    assert dataset.task.labels == ("A", "B")


def test_doccano_csv_keeps_a_marked_empty_set_unless_it_was_labelled_since(
    workspace, working_directory
):
    rows = "1,one,,,True\n2,two,,,\n3,three,a,,True\n"
    (working_directory / "all.csv").write_text(f"id,text,label,Comments,empty_label_set\n{rows}")
    assert get_labels(workspace.import_data("all.csv", "d")) == [(), None, ("a",)]
