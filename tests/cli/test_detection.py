import json
import random

import pytest


@pytest.fixture
def alta_dataset(run_json, jsonl):
    """Import ALTA-format splits in which the word "delve" predicts label 0 (machine)."""

    def generate_alta_rows(row_count, seed):
        generator = random.Random(seed)
        for index in range(row_count):
            words = [f"w{generator.randrange(30)}" for _ in range(6)]
            if generator.random() < (0.2 if index % 2 else 0.8):
                words.append("delve")
            yield {"id": index + 7, "text": " ".join(words), "label": index % 2}

    jsonl(generate_alta_rows(1200, 0), "training.json")
    jsonl(generate_alta_rows(1000, 1), "validation.json")
    assert run_json("data import training.json --name alta --format alta")["labels"] == [
        "human",
        "machine",
    ]
    run_json("data import validation.json --name alta --format alta --split dev")


def test_alta_files_are_imported_and_predictions_round_trip(
    alta_dataset, run_json, run_cli, jsonl, working_directory
):
    trained_metrics = run_json("train alta --model nb --set fpr=0")["metrics"]
    jsonl([{"id": 3, "text": "delve delve"}, {"id": 9, "text": "w1 w2"}], "test.json")
    answers = run_cli("predict nb-1 test.json --format alta")[1]
    assert answers == '{"id":3,"label":0}\n{"id":9,"label":1}\n'
    (working_directory / "answer.json").write_text(
        run_cli("predict nb-1 validation.json --format alta")[1]
    )
    imported_metrics = run_json("runs import answer.json --format alta --dataset alta --name sent")[
        "metrics"
    ]
    assert imported_metrics["accuracy"] == trained_metrics["accuracy"] > 0.6
    jsonl([{"id": 1, "text": "a", "label": 2}], "odd.json")
    assert (
        "labels are 0 and 1, and a row has '2'" in run_cli("data import odd.json --format alta")[2]
    )


def test_a_threshold_limits_the_false_positive_rate(alta_dataset, run_json, run_cli):
    def get_false_positive_rate(name):
        return 1 - run_json(f"eval {name} alta")["per_label"]["human"]["recall"]

    run_json("train alta --model svm --name plain --set fpr=0")
    assert "Predicting machine above" in run_cli("train alta --model svm --name calibrated")[2]
    assert get_false_positive_rate("calibrated") < 0.09 < 0.15 < get_false_positive_rate("plain")

    scores = run_json("eval plain alta --fpr 0.02")
    threshold = scores["threshold"]
    assert threshold["fpr"] <= 0.02 and scores["metrics"]["tpr_at_1_fpr"] <= threshold["tpr"]
    lines = run_cli(f"predict plain validation.json --threshold {threshold['threshold']}")[
        1
    ].splitlines()
    assert (
        sum(json.loads(line)["labels"] == ["machine"] for line in lines[1::2])
        == threshold["fpr"] * 500
    )
    assert "takes 9,999 unseen rows" in run_cli("train alta --model nb --set fpr=0.0001")[2]
    assert "No label for positive" in run_cli("train alta --model nb --set positive=ai")[2]


def test_predict_explain_and_data_audit_report_the_predictive_word(
    alta_dataset, run_json, run_cli, jsonl
):
    run_json("train alta --model nb")
    jsonl([{"text": "w1 delve w2"}])
    assert run_json("predict nb-1 rows.jsonl --explain")["words"][0]["text"] == "delve"
    assert run_json("data audit alta")["labels"]["machine"]["words"][0]["word"] == "delve"


def generate_rows(machine_label, human_label, row_count=600, seed=0):
    generator = random.Random(seed)
    for index in range(row_count):
        is_machine = index % 2 == 0
        words = [f"w{generator.randrange(30)}" for _ in range(6)]
        words += [
            f"style{n}" for n in range(3) if generator.random() < (0.7 if is_machine else 0.2)
        ]
        yield {
            "id": index,
            "text": " ".join(words),
            "label": machine_label if is_machine else human_label,
            "domain": f"d{index // 100}",
        }


@pytest.fixture
def import_with_labels(run_json, jsonl):
    def import_dataset(machine_label, human_label):
        run_json(
            f"data import {jsonl(generate_rows(machine_label, human_label), 'a.jsonl')} --name d"
        )
        dev = jsonl(generate_rows(machine_label, human_label, seed=1), "b.jsonl")
        run_json(f"data import {dev} --name d --split dev")

    return import_dataset


@pytest.mark.parametrize(("machine_label", "human_label"), [("ai", "not_ai"), ("fake", "true")])
def test_fpr_limits_errors_on_the_human_label(
    import_with_labels, run_json, machine_label, human_label
):
    import_with_labels(machine_label, human_label)
    run_json("train d --model svm --set fpr=0.01")
    scores = run_json("eval svm-1 d")
    assert scores["positive"] == machine_label and scores["per_label"][human_label]["recall"] > 0.96


def test_every_command_refuses_an_ambiguous_positive_label_before_any_job(
    import_with_labels, run_json, run_cli
):
    import_with_labels("0", "1")
    for name in ("a", "b"):
        assert "tpr_at_5_fpr" not in run_json(f"train d --model nb --name {name}")["metrics"]
    job_count = len(run_json("jobs list"))
    for command, option in {
        "train d --model svm --set fpr=0.01": "positive=LABEL",
        "eval a d --split train --fpr 0.05": "--positive",
        "predict a b.jsonl --threshold 0.9": "--positive",
        "predict a b.jsonl --format alta": "--positive",
        "compare a b --split train --metric tpr_at_5_fpr": "--metric tpr_at_5_fpr:LABEL",
    }.items():
        status, _, errors = run_cli(command)
        assert status and option in errors and "'0' or '1'" in errors
    assert len(run_json("jobs list")) == job_count

    scores = run_json("eval a d --fpr 0.05 --positive 0")
    assert scores["positive"] == scores["threshold"]["positive"] == "0"
    assert '["0"]' not in run_cli("predict a b.jsonl --threshold 1 --positive 0")[1]
    assert (
        '"label":0' not in run_cli("predict a b.jsonl --format alta --threshold 1 --positive 1")[1]
    )
    expected = f"{scores['metrics']['tpr_at_5_fpr'] * 100:.2f}"
    assert expected in run_cli("compare a b --metric tpr_at_5_fpr:0")[1]

    declared = run_json("train d --model nb --name c --set positive=0")["metrics"]
    assert declared == scores["metrics"]
    assert expected in run_cli("compare a c --metric tpr_at_5_fpr")[1]
    run_json("train d --model nb --name e --set positive=1")
    assert "Which label is positive" in run_cli("compare c e --metric tpr_at_5_fpr")[2]


def test_the_default_fpr_applies_to_runs_and_recipes(
    import_with_labels, run_json, run_cli, working_directory
):
    import_with_labels("AI", "non-AI")
    assert "held-out domains (6)" in run_cli("train d --model nb")[2]
    assert "held-out domains (6)" in run_cli("runs again nb-1")[2]
    assert "600 held-out rows" in run_cli("runs again nb-1 --set domain=none")[2]
    assert "Calibrated" not in run_cli("runs again nb-1 --set fpr=0")[2]
    assert "No column for domain named 'site'" in run_cli("runs again nb-1 --set domain=site")[2]

    recipe = 'datasets = ["d"]\nprotocol.folds = 2\narms.a.train.model = "svm"\n'
    (working_directory / "recipe.toml").write_text(recipe)
    run_json("study run recipe.toml")
    logs = [path.read_text() for path in working_directory.glob("**/steps/*/events.jsonl")]
    assert len(logs) == 2 and all("held-out domains (6)" in log for log in logs)


def test_label_queues_ignore_the_threshold(import_with_labels, run_json):
    import_with_labels("machine", "human")
    run_json("train d --model ngram --name calibrated")
    run_json("train d --model ngram --name plain --set fpr=0")
    for kind in ("errors", "mispredicted"):
        command = f"label queue d --kind {kind} --limit 600 --run"
        assert run_json(f"{command} calibrated") == run_json(f"{command} plain") != []
    assert run_json("eval calibrated d --split train")["per_label"]["human"]["recall"] > 0.9
