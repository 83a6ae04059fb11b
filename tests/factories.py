"""Factories for small span datasets, and for runs with fixed predictions and no fitted model."""

from dataclasses import asdict

import pyarrow as pa

from jobs.files import write_json
from jobs.job import Request
from workbench.data.examples import Span
from workbench.data.predictions import SpanPredictions
from workbench.workspace.catalog import open_catalog
from workbench.workspace.manifest import RunSpec
from workbench.workspace.predicting.storage import SplitPredictions

SENTENCES = {
    "Ada King lives in Oslo": "B-PER I-PER O O B-LOC",
    "Bob saw New Yrok": "B-PER O O O",
    "nothing here": "O O",
    "Rome is old": "B-PER O O",
}
PREDICTED_SPANS = [
    {Span(0, 8, "PER"): 0.9, Span(18, 22, "LOC"): 0.8},
    {Span(0, 3, "PER"): 0.9, Span(8, 16, "LOC"): 0.7},
    {},
    {Span(0, 4, "LOC"): 0.95},
]
CONFIDENCES = [0.8, 0.7, 0.6, 0.95]
CONTEXT = "The bridge opened in 1932. " + "Nothing happened. " * 150 + "It was shut by Ada King."
YEAR_SPAN = Span(21, 25)
NAME_SPAN = Span(len(CONTEXT) - 9, len(CONTEXT) - 1)


def import_tagging_dataset(workspace):
    def build_table(suffix):
        rows = [(f"{text}{suffix}".split(), tags.split()) for text, tags in SENTENCES.items()]
        padded = [{"tokens": tokens, "tags": [*tags, "O"][: len(tokens)]} for tokens, tags in rows]
        return pa.Table.from_pylist(padded)

    return workspace.import_data({"train": build_table(" ."), "dev": build_table("")}, "ner")


def import_qa_dataset(workspace):
    def build_table(suffix):
        answers = {"text": ["1932"], "answer_start": [YEAR_SPAN.start]}
        questions = ["When did it open", "Who shut it", "Who built it"]
        rows = [{"context": CONTEXT, "question": q + suffix, "answers": answers} for q in questions]
        return pa.Table.from_pylist(rows)

    return workspace.import_data({"train": build_table(" first?"), "dev": build_table("?")}, "qa")


def create_run(workspace, dataset, predicted, *, supervised=True):
    """Create a finished transformer run on `train`, with stored predictions for `dev`."""
    model = "encoder" if supervised else "mlm"
    spec = RunSpec(
        f"{model}-1", model, {}, 0, dataset.take_snapshot(), ["train"], "dev", None, supervised
    )
    directory = workspace.root / "runs" / spec.name
    directory.mkdir()
    write_json(directory / "run.json", asdict(spec))
    request = Request(spec.name, "train", "builtins:print", {}, f"runs/{spec.name}")
    with open_catalog(workspace.root, write=True) as catalog:
        catalog.add_run(spec, workspace.queue.submit(request).id)
    run = workspace.run(spec.name).wait()
    SplitPredictions(predicted).save(run.directory.get_predictions_path(dataset.split("dev").key))
    return run


def create_tagging_run(workspace):
    return create_run(
        workspace,
        import_tagging_dataset(workspace),
        SpanPredictions.from_rows(PREDICTED_SPANS, CONFIDENCES),
    )


def create_qa_run(workspace):
    predictions = SpanPredictions.from_rows(
        [{YEAR_SPAN: 0.9}, {NAME_SPAN: 0.8}, {}], [0.9, 0.8, 0.6]
    )
    return create_run(workspace, import_qa_dataset(workspace), predictions)
