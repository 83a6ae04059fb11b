"""Annotate opens on training rows, and an evaluation split is marked wherever it is open."""

import pytest

from screens.navigation import NavigationState
from tests.screens.driver import open_app
from workbench.data.split_names import is_evaluation_name
from workbench.workspace.run import Run

BANNER = "EVALUATION SPLIT"


@pytest.mark.parametrize(
    "name", ["dev", "Validation", "val_matched", "test2", "testa", "devset", "held-out", "ood.test"]
)
def test_variants_of_evaluation_names_are_recognised(name):
    assert is_evaluation_name(name)


@pytest.mark.parametrize("name", ["train", "trainval", "train_dev", "latest", "devices", "values"])
def test_other_names_are_not_evaluation_names(name):
    assert not is_evaluation_name(name)


async def test_launch_opens_the_training_split(trained):
    NavigationState("annotate", "films", "dev").save(trained.root)
    async with open_app() as driver:
        await driver.wait_for_text("films/train", "Mispredictions", "1 of")
        assert BANNER not in driver.text


async def test_the_errors_key_in_jobs_opens_the_training_split(trained):
    async with open_app() as driver:
        await driver.press("right", "J")
        await driver.wait_for_text("ngram-1")
        await driver.press("e")
        await driver.wait_for_text("[Annotate]", "films/train", "Mispredictions · ngram-1")


async def test_an_imported_dev_split_is_shown_in_data_but_not_in_annotate(trained):
    async with open_app() as driver:
        driver.app.open_split(trained.dataset("films").split("dev"), chosen=False)
        await driver.wait_for_text(f"{BANNER} dev")
        await driver.press("A")
        await driver.wait_for_text("films/train", "Mispredictions")


async def test_a_chosen_evaluation_split_is_marked_until_the_next_training(trained):
    async with open_app() as driver:
        await driver.open_split("films/dev")
        await driver.press("l")
        await driver.wait_for_text("Decide 15 rows")
        assert driver.app.screen.query_one("EvaluationBanner").display
        await driver.press("escape", "A")
        await driver.wait_for_text("[Annotate]", f"{BANNER} dev")
        await driver.press("D")
        await driver.answer_dialog("t", "epochs", "")
        await driver.wait_for_text("[Jobs]")
        await driver.press("A")
        await driver.wait_for_text("[Annotate]", "Mispredictions")
        assert driver.app.split.name == "train" and BANNER not in driver.text


async def test_a_runs_dev_split_is_an_evaluation_split_under_any_name(trained):
    trained.hold_out("films", {"later": 0.2}, "train")
    trained.train("films", "ngram", dev="later")
    async with open_app() as driver:
        await driver.open_split("films/later")
        await driver.wait_for_text(f"{BANNER} later")


async def test_a_costly_run_gets_the_errors_queue_and_can_be_retrained(trained, monkeypatch):
    monkeypatch.setattr(Run, "is_costly", lambda run, split: split.name == "train")
    monkeypatch.setattr(Run, "find_prediction_job", lambda run, split: None)
    async with open_app() as driver:
        await driver.press("J")
        await driver.wait_for_text("ngram-1")
        await driver.press("e")
        await driver.wait_for_text("Likely label errors", "1 of", "F fits five folds of ngram-1")
        await driver.press("t")
        await driver.wait_for_text("Retrain ngram-1")
