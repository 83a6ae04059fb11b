"""Overlap with a model's training rows is detected by row content."""

import random
import string
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from workbench import UserError
from workbench.data.duplicates import normalize_text
from workbench.workspace.grouping import compute_group_ids

ENCODER_OPTIONS = {"max_steps": 2, "batch_size": 8}


def make_noise_rows(row_count, seed=0):
    """Return rows with random labels, which only a model that has seen a row can predict."""
    generator = random.Random(seed)
    words = ["".join(generator.choices(string.ascii_lowercase, k=9)) for _ in range(2 * row_count)]
    return [
        {"text": f"{words[2 * index]} på {words[2 * index + 1]}", "label": "ab"[index % 2]}
        for index in range(row_count)
    ]


def import_rows(workspace, name, **splits):
    tables = {split: pa.Table.from_pylist(rows) for split, rows in splits.items()}
    return workspace.import_data(tables, name)


def vary_texts(rows, transform):
    return [{**row, "text": transform(row["text"])} for row in rows]


@pytest.mark.parametrize(
    "variant",
    ["blå  fisk", " blå fisk\n", "BLÅ FISK", "bla\u030a fisk", "blå\u00a0ﬁsk", "blå\tfisk"],
)
def test_spacing_case_and_unicode_form_do_not_distinguish_texts(variant):
    assert normalize_text(variant) == normalize_text("Blå fisk") != normalize_text("bla fisk")


def test_split_audit_and_deduplication_share_one_definition(workspace):
    rows = make_noise_rows(60)
    spaced = vary_texts(rows[:20], lambda text: f"{text} ")
    decomposed = vary_texts(rows[20:40], lambda text: unicodedata.normalize("NFD", text))
    variants = [*spaced, *decomposed, *vary_texts(rows[40:], str.upper)]
    import_rows(workspace, "mixed", train=rows + variants)
    dataset = workspace.hold_out("mixed", {"dev": 0.3})
    train, dev = (
        set(map(normalize_text, dataset.to_pandas(split_name)["text"]))
        for split_name in ("train", "dev")
    )
    assert dev and train.isdisjoint(dev)

    import_rows(workspace, "leaky", train=rows, dev=variants)
    assert workspace.audit("leaky").facts["duplicates"]["across_splits"][0]["duplicates"] == 60
    unique = workspace.transform("mixed", "unique", notify=print, deduplicate=True)
    assert sum(map(len, unique.splits.values())) == 60


def test_an_edited_text_joins_the_group_of_its_new_duplicate(workspace):
    rows = make_noise_rows(4)
    dataset = import_rows(workspace, "set", train=[*rows, rows[0]], dev=rows[2:3])
    split = dataset.split()
    split.correct(0, {"text": rows[1]["text"].upper()})
    group_ids = compute_group_ids([split, dataset.split("dev")])
    assert group_ids[0] == group_ids[1] == group_ids[4] and len(set(group_ids)) == 3


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(
    ("premise_count", "hypothesis_count", "expected_group_count"),
    [(40, 120, 40), (40, 3, 40), (3, 120, 120)],
)
def test_pairs_that_share_a_text_are_grouped_unless_too_few_groups_remain(
    workspace, swapped, premise_count, hypothesis_count, expected_group_count
):
    premises = [f"premise {index * premise_count // 120}" for index in range(120)]
    hypotheses = [f"hypothesis {index % hypothesis_count}" for index in range(120)]
    first, second = (hypotheses, premises) if swapped else (premises, hypotheses)
    table = pa.table({"sentence1": first, "sentence2": second, "label": ["a", "b"] * 60})
    split = workspace.import_data(table, "pairs").split()
    assert len(set(compute_group_ids([split]))) == expected_group_count


def test_a_copy_of_the_training_data_has_the_same_queues(trained):
    trained.transform("films", "copy", notify=print)
    for kind in ("errors", "mispredicted"):
        original, copy = (trained.label_queue(name, kind=kind) for name in ("films", "copy"))
        assert copy == original and {row["row"] for row in copy[:3]} == {0, 3, 6}


def test_training_rows_are_out_of_fold_under_any_name_and_spelling(workspace):
    rows = make_noise_rows(200)
    import_rows(workspace, "noise", train=rows)
    run = workspace.train("noise", "ngram").wait()
    other = import_rows(workspace, "other", train=vary_texts(rows[::-1], lambda text: f" {text} "))
    moved = workspace.hold_out("noise", {"dev": 0.3})
    for split in (other.split(), moved.split("dev")):
        scores = run.evaluate(split)
        assert scores.metrics["accuracy"] < 0.7 and scores.seen_in_training == 0


def test_dev_rows_that_repeat_training_rows_get_a_separate_score(workspace, working_directory):
    rows = make_noise_rows(260)
    repeated = vary_texts(rows[:100], lambda text: f"{text} ")
    dataset = import_rows(workspace, "noise", train=rows[:200], dev=repeated + rows[200:])
    runs = [workspace.train("noise", "ngram", seed=seed).wait() for seed in (0, 1)]
    scores = runs[0].evaluate(dataset.split("dev"))
    frame = runs[0].predictions(dataset.split("dev"))
    expected = np.mean((frame["labels"] == frame["predicted"])[100:])
    assert (scores.seen_in_training, scores.unseen.rows) == (100, 60)
    assert scores.unseen.metrics["accuracy"] == pytest.approx(expected)
    assert scores.metrics["accuracy"] > expected + 0.1

    report = workspace.compare(*(run.name for run in runs))
    assert report.to_json()["arms"][0]["unseen"] == pytest.approx(expected)
    assert "repeat training rows: 100" in str(report)
    workspace.export_run(runs[0].name, "exported")
    assert (
        f"60 unseen rows: accuracy {expected:.4f}"
        in (working_directory / "exported/README.md").read_text()
    )


def test_labels_that_a_base_run_saw_are_never_treated_as_held_out(
    workspace, tiny_base, working_directory
):
    dataset = import_rows(workspace, "noise", train=make_noise_rows(40), dev=make_noise_rows(8, 1))
    first = workspace.train(
        "noise", "encoder", {**ENCODER_OPTIONS, "base": tiny_base()}, name="one"
    )
    language_model = workspace.train("noise", "mlm", {**ENCODER_OPTIONS, "base": first.name})
    members = f"nb, encoder(base={language_model.name} max_steps=2)"
    ensemble = workspace.train("noise", "voting", {"members": members}).wait()
    workspace.export_run(first.name, "exported")
    for base in (first.name, str(working_directory / "exported")):
        recipe = f'datasets = ["noise"]\n[arms.a]\ntrain = {{model = "encoder", base = "{base}"}}'
        (working_directory / "study.toml").write_text(recipe)
        with pytest.raises(UserError, match="base run one was trained on the labels of 40 of"):
            workspace.run_study("study.toml")

    workspace.delete_run(first.name)
    with pytest.raises(UserError, match="base run one was trained on the labels"):
        ensemble.evaluate(dataset.split("train"))
    assert ensemble.evaluate(dataset.split("dev")).seen_in_training == 0


def test_concurrent_requests_queue_one_prediction_job(trained):
    run = trained.train("films", "ngram").wait()
    split = trained.dataset("films").split()
    with ThreadPoolExecutor(4) as executor:
        job_ids = set(executor.map(lambda _: run.request_predictions(split).id, range(4)))
    run.evaluate(split)
    jobs = [job for job in trained.jobs() if job.name == run.name and job.kind == "predict"]
    assert {job.id for job in jobs} == job_ids and len(jobs) == 1
