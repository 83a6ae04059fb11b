"""End-to-end tests of transformer training jobs, from submission to model export."""

import os
import signal
import time

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers

from jobs.curves import History
from jobs.errors import UserError
from tests import tiny

TRAINING_OPTIONS = {"lr": 3e-3, "batch_size": 8, "epochs": 2}


@pytest.fixture
def dataset(workspace):
    def make_table(row_count, seed):
        task, rows = tiny.generate_examples("single", row_count, seed)
        return pa.table(
            {
                "text": rows.texts,
                "label": [task.decode_label_set(target)[0] for target in rows.targets],
            }
        )

    return workspace.import_data({"train": make_table(200, 0), "dev": make_table(120, 1)}, "names")


def read_history(run):
    events = History(run.directory.path / "events.jsonl")
    events.poll()
    return events


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_language_model_trained_from_scratch_is_the_base_of_an_exported_classifier(
    workspace, dataset, working_directory
):
    dataset.add_labels("a`b")
    first = workspace.train("names", "mlm", {"size": "tiny", "max_length": 32, "batch_size": 8})
    second = workspace.train(
        "names", "encoder", {**TRAINING_OPTIONS, "lr": 1e-3, "base": first.name}
    )
    with pytest.raises(UserError, match="encoder-1 starts from mlm-1"):
        first.wait()
        workspace.delete_run(first.name)
    second.wait()
    assert first.evaluate(dataset.split("dev")).metrics["perplexity"] < 200
    accuracy = second.evaluate(dataset.split("dev")).metrics["accuracy"]
    assert read_history(second).curves["dev_accuracy"].values[-1] == accuracy
    assert not (second.directory.path / "checkpoints").exists()

    workspace.export_run(second.name, "out")
    texts = ["we saw Ada", "near Oslo " * 4]
    tokenizer = transformers.AutoTokenizer.from_pretrained("out")
    model = transformers.AutoModelForSequenceClassification.from_pretrained("out")
    with torch.no_grad():
        inputs = tokenizer(texts, truncation=True, padding=True, return_tensors="pt")
        expected = model(**inputs).logits.softmax(1)
    actual = [
        [row["scores"][label] for label in model.config.id2label.values()]
        for row in second.predict(texts)
    ]
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    model_card = (working_directory / "out" / "README.md").read_text()
    assert f"`accuracy` {accuracy:.4f}" in model_card and "`` a`b ``" in model_card
    assert not any(
        str(working_directory).encode() in path.read_bytes()
        for path in (working_directory / "out").iterdir()
    )
    (working_directory / "out" / "README.md").write_text("edited")
    with pytest.raises(UserError, match="not an empty directory"):
        workspace.export_run(second.name, "out")


def test_a_run_resumed_after_cancel_and_kill_equals_an_uninterrupted_run(
    workspace, dataset, tiny_base
):
    options = {**TRAINING_OPTIONS, "base": tiny_base(), "max_steps": 400}
    queue = workspace.queue
    uninterrupted_run = workspace.train("names", "encoder", options).wait()
    run = workspace.train("names", "encoder", options)
    wait_until(lambda: read_history(run).progress > 0.1)
    assert queue.wait(queue.cancel(run.job_id).id).state == "cancelled"
    stopped_step = read_history(run).curves["loss"].steps[-1]
    queue.resume(run.job_id)
    wait_until(lambda: read_history(run).curves["loss"].steps[-1] > stopped_step + 20)
    os.kill(run.job.pid, signal.SIGKILL)
    assert queue.wait(run.job_id).state == "interrupted"
    queue.resume(run.job_id)
    run.wait()

    assert f"Resumed after step {stopped_step:,}." in read_history(run).notes
    assert np.array_equal(
        read_history(run).curves["loss"], read_history(uninterrupted_run).curves["loss"]
    )
    weights = [
        (finished_run.directory.path / "model/model.safetensors").read_bytes()
        for finished_run in (run, uninterrupted_run)
    ]
    assert weights[0] == weights[1]


def test_a_run_that_diverges_fails_with_its_cause(workspace, dataset, tiny_base):
    run = workspace.train("names", "encoder", {"base": tiny_base(), "lr": 1e30})
    with pytest.raises(UserError, match=r"became (nan|inf) at step \d+.*lower learning rate"):
        run.wait()


def test_an_invalid_base_model_is_refused_before_any_job_is_queued(trained):
    for base, cause in [("ngram-1", "not of a transformer"), ("no such/thing/", "not a hub id")]:
        with pytest.raises(UserError, match=cause):
            trained.train("films", "encoder", {"base": base})
    assert len(trained.runs()) == 1
