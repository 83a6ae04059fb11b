import json

import numpy as np
import pyarrow as pa
import pytest

from tests import factories
from workbench import UserError
from workbench.annotation.queues import order_queue_rows
from workbench.data.examples import Span, Task
from workbench.data.predictions import SpanPredictions, Surprisals
from workbench.evaluation.queues import QueueKind
from workbench.workspace import formatting
from workbench.workspace.corrections.log import CorrectionLog
from workbench.workspace.corrections.spans import find_occurrences
from workbench.workspace.predicting.records import iter_records
from workbench.workspace.predicting.row_predictions import RowPredictions
from workbench.workspace.score_reports import format_run_report, load_dev_scores
from workbench.workspace.selection import RowStatus, Selection, select_rows
from workbench.workspace.split import Split


def get_rows(dataset):
    return {
        name: [
            (row.text, row.pair, row.spans)
            for row in map(split.row, range(len(split)))
            if not row.excluded
        ]
        for name, split in dataset.splits.items()
    }


def format_spans(split, position):
    return formatting.format_current_labels(split.manifest.task, split.row(position))


def test_examples_have_spans_and_a_sentence_without_entities_is_labelled(workspace):
    ner = factories.import_tagging_dataset(workspace)
    dev = ner.split("dev")
    assert ner.task == Task("tagging", ("LOC", "PER"))
    assert dev.get_state().labelled.all()
    ner.correct(1, ["New Yrok=LOC"], "dev")
    examples = dev.get_examples(np.array([2, 1]), ner.task)
    assert (examples.spans, examples.targets) == ([(), (Span(8, 16, "LOC"),)], None)
    unlabelled = dev.get_examples(np.array([1]), Task("text"))
    assert (unlabelled.spans, unlabelled.targets) == (None, None)
    assert dev.get_state().corrected.tolist() == [False, True, False, False]
    assert formatting.format_row_history(dev, dev.row(1))[-1].endswith("−[Bob]PER +[New Yrok]LOC")
    ner.undo()
    assert format_spans(dev, 1) == "[Bob]PER"


@pytest.mark.parametrize(
    "spans", [["Bob=PER"], ["@0:3=PER"], [(0, 4, "PER")], ["B-PER", "O", "O", "O"]]
)
def test_spans_are_given_by_words_offsets_or_tags(workspace, spans):
    ner = factories.import_tagging_dataset(workspace)
    ner.correct(1, spans, "dev")
    row = ner.split("dev").row(1)
    assert (row.spans, row.decided, row.corrected) == ((Span(0, 3, "PER"),), True, False)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"spans": ["Ada=ORG"]}, "No label 'ORG'"),
        ({"spans": ["Eve=PER"]}, "does not have 'Eve'"),
        ({"spans": ["Kin=PER"]}, "only part of the word 'King'"),
        ({"spans": ["i=PER"]}, "3 times.*@5:6"),
        ({"spans": ["Ada"]}, "WORDS=LABEL"),
        ({"spans": ["Ada=PER", "Ada King=PER"]}, "overlap"),
        ({"spans": [(0, 99, "PER")]}, "not within"),
        ({"spans": [(0.5, 2, "PER")]}, "is not"),
        ({"labels": ["PER"]}, "take spans"),
        ({"text": "Ada King lives in Bergen"}, "'Oslo'. Clear that entity first"),
    ],
)
def test_an_invalid_change_is_refused(workspace, change, cause):
    ner = factories.import_tagging_dataset(workspace)
    with pytest.raises(UserError, match=cause):
        ner.split("dev").correct(0, change)
    assert ner.version == 0


def test_spans_are_remapped_when_a_text_edit_is_undone(workspace):
    dev = factories.import_tagging_dataset(workspace).split("dev")
    dev.correct(1, {"text": "Then Bob saw New York"})
    assert (format_spans(dev, 1), dev.row(1).decided) == ("[Bob]PER", False)
    log = CorrectionLog(dev.log.directory)
    log.who = "colleague"
    Split(workspace.root, dev.manifest, "dev", log).correct(1, {"spans": ["New York=LOC"]})
    dev.log.undo()
    assert format_spans(dev, 1) == "[New Yrok]LOC"
    assert dev.get_spans(np.array([1])) == [(Span(8, 16, "LOC"),)]


def test_corrections_survive_a_new_split_and_a_reordered_import_with_duplicates(workspace, jsonl):
    duplicates = [{"text": "Ada Bob", "spans": [[start, start + 3, "PER"]]} for start in (0, 4)]
    others = [{"text": f"row {index}", "spans": [[0, 3, "X"]]} for index in range(20)]
    workspace.import_data(jsonl([*duplicates, *others]), "set").correct(0, [])
    dataset = workspace.import_data(jsonl([*duplicates[::-1], *others]), "set")
    assert [format_spans(dataset.split(), index) for index in (0, 1)] == ["[Bob]PER", "no entities"]
    rows_by_split = get_rows(workspace.hold_out("set", {"dev": 0.5}))
    assert sorted(rows_by_split["train"] + rows_by_split["dev"]) == sorted(
        get_rows(dataset)["train"]
    )


def test_questions_on_one_article_or_context_stay_in_one_split(workspace, jsonl):
    questions = [
        {
            "title": f"t{index // 6}" if index < 30 else None,
            "context": f"c{index // 3}",
            "question": f"{index}?",
        }
        for index in range(60)
    ]
    assert workspace.import_data(jsonl(questions), "set").task.kind == "qa"
    splits = workspace.hold_out("set", {"dev": 0.4}).splits.values()
    for column in ("title", "context"):
        train, dev = (set(split.table[column].to_pylist()) for split in splits)
        assert train & dev <= {None}


def test_unlabelled_text_joins_a_span_task_and_classes_do_not(workspace, jsonl):
    factories.import_tagging_dataset(workspace)
    ner = workspace.import_data(jsonl([{"text": "Eve sings"}]), "ner", split="pool")
    assert order_queue_rows(ner.split("pool"), QueueKind.UNLABELLED, None).tolist() == [0]
    workspace.import_data(jsonl([("fine", "good")]), "films")
    with pytest.raises(UserError, match="for classification, and these rows are for tagging"):
        workspace.import_data(jsonl([{"text": "a", "spans": []}]), "films", split="dev")


def test_spans_added_to_unlabelled_text_survive_a_reimport(workspace, jsonl):
    path = jsonl([{"text": "Eve sings"}])
    dataset = workspace.import_data(path, "set", task="tagging")
    dataset.add_labels("PER")
    dataset.correct(0, "Eve=PER")
    workspace.delete_dataset("set")
    assert format_spans(workspace.import_data(path, "set").split(), 0) == "[Eve]PER"


def test_a_second_headerless_file_reuses_the_column_mapping(workspace, working_directory):
    (working_directory / "a.tsv").write_text("1\ttrue\tone claim\n2\tfalse\tanother claim\n")
    (working_directory / "b.tsv").write_text("3\tfalse\ta third claim\n")
    (working_directory / "c.tsv").write_text("false\ta claim\nfalse\tone more\n")
    workspace.import_data("a.tsv", "set", text="3", label="2")
    row = workspace.import_data("b.tsv", "set", split="dev").split("dev").row(0)
    assert (row.text, row.labels) == ("a third claim", ("false",))
    with pytest.raises(UserError, match="Cannot tell which column"):
        workspace.import_data("c.tsv", "set", split="test")


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "tsv", "parquet", "conll", "conll.gz"])
def test_corrected_entities_round_trip(workspace, suffix):
    ner = factories.import_tagging_dataset(workspace)
    ner.correct(1, ["New Yrok=LOC"])
    ner.split().correct(1, {"text": "= Bob saw New York ."})
    ner.split().correct(3, {"excluded": True})
    split_name = "train" if "conll" in suffix else None
    ner.export(f"out.{suffix}", split_name, pytest.fail)
    reimported = workspace.import_data(f"out.{suffix}", "again")
    assert get_rows(reimported) == {
        name: split_rows for name, split_rows in get_rows(ner).items() if split_name in (None, name)
    }
    assert reimported.manifest.columns == ner.manifest.columns


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_an_entity_inside_a_token_is_exported_by_offsets(workspace, jsonl, suffix):
    factories.import_tagging_dataset(workspace)
    ner = workspace.import_data(jsonl([{"text": "Eve,  sings"}]), "ner", append=True)
    ner.correct(0, ["@0:2=PER"])
    ner.export(f"out.{suffix}")
    assert get_rows(workspace.import_data(f"out.{suffix}", "again")) == get_rows(ner)


def test_a_lossy_conll_export_is_reported(workspace, jsonl, working_directory):
    texts = [{"text": "Eve, sings", "spans": [[0, 3, "PER"]]}, {"text": "unlabelled"}]
    notes = []
    workspace.import_data(jsonl(texts), "set").export("out.conll", notify=notes.append)
    assert (working_directory / "out.conll").read_text() == "Eve\tB-PER\n,\tO\nsings\tO\n\n"
    assert "spacing changed" in notes[0] and "left out" in notes[1]


def test_other_token_columns_are_exported_while_the_tokens_match(workspace, working_directory):
    (working_directory / "a.conll").write_text("Eve NNP B-PER\n\nBob NNP B-PER\n")
    dataset = workspace.import_data("a.conll", "set")
    dataset.split().correct(1, {"text": "Bob sings"})
    dataset.export("out.conll")
    assert (
        working_directory / "out.conll"
    ).read_text() == "Eve\tNNP\tB-PER\n\nBob\t_\tB-PER\nsings\t_\tO\n\n"


def test_extra_span_fields_of_the_source_are_exported(workspace, jsonl, working_directory):
    spans = [{"start": 0, "end": 3, "label": "PER", "kb": "Q1"}]
    workspace.import_data(jsonl([{"text": "Eve", "spans": spans}]), "set").export("out.jsonl")
    assert json.loads((working_directory / "out.jsonl").read_text())["imported_spans"] == spans


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet", "json"])
def test_corrected_answers_round_trip(workspace, suffix):
    factories.import_qa_dataset(workspace)
    unlabelled = pa.table({"context": ["c"], "question": ["q"]})
    qa = workspace.import_data(unlabelled, "qa", append=True)
    qa.correct(1, ["Ada King", "King"])
    qa.correct(2, [])
    qa.split().correct(0, {"text": "Well. " + factories.CONTEXT})
    qa.export(f"out.{suffix}")
    assert get_rows(workspace.import_data(f"out.{suffix}", "again")) == get_rows(qa)
    assert qa.to_arrow()["answers"][0].as_py() == {"text": ["1932"], "answer_start": [27]}


def test_entities_are_scored_queued_and_filtered_against_the_current_spans(workspace):
    run = factories.create_tagging_run(workspace)
    dev = workspace.dataset("ner").split("dev")
    predictions = RowPredictions.from_run(run, dev)
    assert run.evaluate(dev).metrics["f1"] == pytest.approx(2 * 3 / (4 + 5))
    assert order_queue_rows(dev, QueueKind.MISPREDICTED, predictions).tolist() == [3, 1]
    assert order_queue_rows(dev, QueueKind.UNCERTAIN, predictions).tolist() == [2, 1, 0, 3]
    dev.correct(3, {"spans": ["Rome=LOC"]})
    assert run.evaluate(dev).metrics["f1"] == pytest.approx(2 * 4 / (4 + 5))
    assert select_rows(dev, Selection(only=RowStatus.MISPREDICTED), predictions).tolist() == [1]
    assert select_rows(dev, Selection(label="LOC")).tolist() == [0, 3]
    frame = run.predictions(dev)
    assert frame.spans[3] == [{"start": 0, "end": 4, "label": "LOC", "text": "Rome"}]
    assert frame.predicted[3][0]["score"] == pytest.approx(0.95)


def test_displayed_spans_are_remapped_to_an_edited_text_until_predicted_again(workspace):
    run = factories.create_tagging_run(workspace)
    dev = workspace.dataset("ner").split("dev")
    earlier_predictions = RowPredictions.from_run(run, dev)
    dev.correct(0, {"text": "Now Ada King lives in Oslo"})
    assert run.needs_prediction_job(dev)
    for predictions in earlier_predictions, RowPredictions.load(run, dev):
        assert (
            formatting.format_predicted_labels(predictions, dev.row(0)) == "[Ada King]PER [Oslo]LOC"
        )
        assert not predictions.find_mispredicted(dev)[0]


def test_answers_are_scored_and_queued(workspace):
    run = factories.create_qa_run(workspace)
    dev = workspace.dataset("qa").split("dev")
    assert run.evaluate(dev).metrics == pytest.approx({"f1": 1 / 3, "exact": 1 / 3})
    assert order_queue_rows(
        dev, QueueKind.MISPREDICTED, RowPredictions.from_run(run, dev)
    ).tolist() == [1, 2]
    assert run.predictions(dev).question[1] == "Who shut it?"
    with pytest.raises(UserError, match="is for qa, and the task of ner is tagging"):
        run.evaluate(factories.import_tagging_dataset(workspace).split())


def test_a_language_model_is_scored_on_every_row_and_predicts_no_labels(workspace, jsonl):
    pairs = [
        {"text": f"t{index}", "pair": "p", "label": "a" if index else None} for index in range(3)
    ]
    dataset = workspace.import_data({"train": jsonl(pairs), "dev": jsonl(pairs)}, "set")
    surprisals = Surprisals(np.array([1, 3, 5], np.int32), np.array([2, 6, 90], np.float32))
    run = factories.create_run(workspace, dataset, surprisals, supervised=False)
    dev = dataset.split("dev")
    dev.correct(2, {"excluded": True})
    assert load_dev_scores(workspace, [run])[0].metrics["perplexity"] == pytest.approx(np.exp(2))
    assert run.predictions(dev).tokens.tolist() == [1, 3]
    assert "perplexity" in "".join(format_run_report(workspace, run))
    assert workspace.list_compatible_runs(dev) == [] and not run.is_costly(dataset.split())
    with pytest.raises(UserError, match="language model"):
        RowPredictions.from_run(run, dev)


def test_each_kind_of_prediction_is_printed_in_its_own_form():
    predictions = SpanPredictions.from_rows([{Span(0, 7, "LOC"): 0.5}, {}], [0.5, 0.25])
    texts = ["Ny Oslo, nå", ""]
    assert next(iter_records(Task("tagging"), texts, predictions)) == {
        "labels": ["LOC"],
        "spans": [{"start": 0, "end": 7, "label": "LOC", "text": "Ny Oslo", "score": 0.5}],
        "tokens": ["Ny", "Oslo,", "nå"],
        "tags": ["B-LOC", "I-LOC", "O"],
    }
    assert list(iter_records(Task("qa"), texts, predictions)) == [
        {"answer": "Ny Oslo", "start": 0, "end": 7, "score": 0.5},
        {"answer": "", "start": None, "end": None, "score": 0.25},
    ]
    surprisals = Surprisals(np.array([2, 0], np.int32), np.array([0, 0], np.float32))
    assert list(iter_records(Task("text"), texts, surprisals)) == [
        {"perplexity": 1, "tokens": 2},
        {"perplexity": None, "tokens": 0},
    ]


def test_overlapping_occurrences_are_all_found():
    assert find_occurrences("1 1 1", "1 1") == [Span(0, 3), Span(2, 5)]
