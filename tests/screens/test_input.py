"""Typed input reaches the field that it was meant for, and edits are never dropped silently."""

from threading import Event

import pytest

from screens.app import WorkbenchApp
from screens.navigation import NavigationState
from tests import factories
from tests.screens.driver import open_app
from workbench import UserError
from workbench.models import registry

LABEL_SETS = [{"text": f"sentence {n}", "labels": ["nb", "nn"][: n % 2 + 1]} for n in range(6)]
DISCARD_QUESTION = "Discard the unsaved changes"


@pytest.mark.parametrize("key", ["down", "tab"])
async def test_typing_replaces_a_default_and_arrows_edit_it(trained, key):
    async with open_app() as driver:
        driver.send_burst("t", *[key] * 5, "7", key, key, "right", "0")
        await driver.wait_for_text("epochs")
        option = registry.list_options("ngram")[0]
        expected = {"seed": "7", option.key: f"{option.default_text}0"}
        await driver.wait_until(
            lambda: (
                driver.app.screen.is_modal
                and expected.items() <= driver.app.screen.get_values().items()
            )
        )


async def test_typing_replaces_the_default_of_a_clicked_field_and_of_a_prompt(trained):
    async with WorkbenchApp(trained).run_test() as pilot:
        await pilot.press("t")
        seed = next(field for field in pilot.app.screen.query("Field") if field.key == "seed")
        await pilot.click(seed.control, offset=(5, 0))
        await pilot.press("7")
        assert seed.value == "7"
        await pilot.press("escape", "p", "x")
        assert pilot.app.focused.value == "x"


@pytest.mark.parametrize("options", [{"max_length": "064"}, {"lr": "00.1"}])
def test_leading_zeros_are_refused(options):
    with pytest.raises(UserError, match="leading zeros"):
        registry.build_model_config("encoder", options)


def test_zeros_elsewhere_are_accepted():
    assert registry.build_model_config("encoder", {"lr": "3e-05", "base": "007"}).lr == 3e-5
    assert registry.build_model_config("encoder", {"lr": "0.01"}).lr == 0.01


async def test_keys_typed_ahead_of_the_retrain_form_reach_it(workspace, jsonl, monkeypatch):
    dataset = workspace.import_data(jsonl(LABEL_SETS), "set")
    workspace.train("set", "ngram", {"epochs": 3}).wait()
    async with open_app() as driver:
        await driver.open_all_rows()
        released = Event()
        get_selected_run = WorkbenchApp.get_selected_run
        monkeypatch.setattr(driver.app.main_screen.panel.session, "predictions", None)
        monkeypatch.setattr(
            WorkbenchApp, "get_selected_run", lambda *a: released.wait(20) and get_selected_run(*a)
        )
        driver.send_burst("t", *["down"] * 5, "7", "enter")
        await driver.wait_for_text("…")
        released.set()
        await driver.wait_for_text("Retraining as ngram-2")
    spec = workspace.run("ngram-2").spec
    assert (spec.retrains, spec.seed, spec.config["epochs"]) == ("ngram-1", 7, 3)
    assert dataset.version == 0


async def test_keys_typed_ahead_of_a_follow_up_dialog_reach_it(trained):
    async with open_app() as driver:
        await driver.open_all_rows()
        driver.send_burst("l", *"add", "enter", *"mk1", "enter")
        await driver.wait_until(lambda: "mk1" in driver.app.split.manifest.task.labels)
    assert trained.dataset("films").version == 0


@pytest.mark.parametrize("key", [*"sbqodDJ]xkm", "ctrl+q"])
async def test_leaving_a_row_with_unsaved_spans_asks_first(workspace, key):
    factories.create_tagging_run(workspace)
    NavigationState("annotate", "ner").save(workspace.root)
    async with open_app() as driver:
        await driver.open_split("ner/dev")
        await driver.wait_for_text("Mispredictions", "1 of 2")
        await driver.press("minus", key)
        await driver.wait_for_text(DISCARD_QUESTION)
        await driver.press("n")
        await driver.wait_for_text("1 of 2", "unsaved ·")
    assert workspace.dataset("ner").version == 0


async def test_toggled_labels_are_discarded_only_by_confirmation_or_undo(workspace, jsonl):
    dataset = workspace.import_data(jsonl(LABEL_SETS), "set")
    async with open_app() as driver:
        await driver.open_all_rows()
        await driver.press("2", "s")
        await driver.wait_for_text(DISCARD_QUESTION)
        await driver.press("y")
        await driver.wait_for_text("2 of 6")
        await driver.press("k", "2", "u", "s")
        await driver.wait_for_text("4 of 6")
        await driver.press("2", "2", "s", "2", "q")
        await driver.wait_for_text(DISCARD_QUESTION)
        await driver.press("y")
        assert driver.app.return_code == 0
    assert dataset.version == 1


async def test_a_mistyped_label_offers_the_nearest_and_adds_nothing(trained):
    async with open_app() as driver:
        await driver.open_all_rows()
        await driver.answer_dialog("/", "type to filter", "godo")
        await driver.wait_for_text("The nearest is “good”")
        await driver.press("enter")
        await driver.wait_for_text("2 of 90")
        await driver.answer_dialog("/", "type to filter", "xyz")
        await driver.press("enter")
        await driver.wait_for_text("There is no label “xyz”")
    dataset = trained.dataset("films")
    assert dataset.split().row(0).labels == ("good",)
    assert (dataset.version, set(dataset.task.labels)) == (1, {"good", "bad", "odd"})
