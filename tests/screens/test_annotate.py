import psutil

from screens.navigation import NavigationState
from tests.screens.driver import open_app
from workbench import Workspace

LABEL_SETS = [{"text": f"sentence {n}", "labels": ["nb", "nn"][: n % 2 + 1]} for n in range(6)]


def read_row(position, name="set"):
    return Workspace.open().dataset(name).split().row(position)


async def test_the_first_launch_leads_through_the_starter_set_to_its_mispredictions(
    working_directory,
):
    async with open_app() as driver:
        await driver.wait_for_text("starter set", "Download SLIDE", "Import a file")
        await driver.press("s")
        await driver.wait_for_text("[Annotate]", "Mispredictions · ngram-1", "s skip", "t retrain")


async def test_digits_toggle_a_set_and_enter_saves_it(workspace, jsonl):
    workspace.import_data(jsonl(LABEL_SETS), "set")
    async with open_app() as driver:
        await driver.open_all_rows()
        await driver.press("1", "2")
        await driver.wait_for_text("□ nb", "■ nn")
        assert not read_row(0).decided
        await driver.press("enter")
        await driver.wait_for_text("sentence 1", "nb → nn")
        assert read_row(0).labels == ("nn",)
        await driver.press("1", "2", "enter")
        await driver.wait_for_text("No label is selected")
        await driver.press("n", "k", "y")
        await driver.wait_for_text("sentence 2", "kept nb nn")
        assert read_row(1).decided and not read_row(1).corrected


async def test_a_row_is_skipped_flagged_noted_fixed_and_excluded(workspace, jsonl):
    dataset = workspace.import_data(jsonl(LABEL_SETS), "set")
    async with open_app() as driver:
        await driver.open_all_rows()
        await driver.press("s", "s", "b")
        await driver.wait_for_text("2 of 6")
        assert dataset.version == 0
        await driver.press("!")
        await driver.answer_dialog("N", "Note", "qu")
        await driver.wait_for_text("note: qu")
        await driver.answer_dialog("E", "Fix the text", "!")
        await driver.wait_for_text("sentence 1!")
        await driver.press("h")
        await driver.wait_for_text("History", "Imported as nb nn", "flagged", "text fixed")
        await driver.press("escape", "x")
        await driver.wait_for_text("3 of 6")
        await driver.answer_dialog("o", "Queue", "fl")
        await driver.wait_for_text("Flagged rows", "1 of 1")
    row = read_row(1)
    assert (row.text, row.note, row.flagged, row.excluded) == ("sentence 1!", "qu", True, True)


async def test_one_key_decides_a_single_label_and_undo_survives_a_restart(trained):
    async with open_app() as driver:
        await driver.press("A")
        await driver.wait_for_text("Mispredictions", "● bad")
        await driver.press("m", "k", "3")
        await driver.wait_for_text("3 done")
    assert sorted(read_row(n, "films").labels for n in (0, 3, 6)) == [("bad",), ("good",), ("odd",)]
    async with open_app() as driver:
        await driver.wait_for_text("[Annotate]", "Mispredictions")
        await driver.press("u", "u", "u")
        await driver.wait_for_text("undone", "bad → good")
        await driver.press("u")
        await driver.wait_for_text("nothing of yours")
    assert not any(read_row(n, "films").decided for n in (0, 3, 6))


async def test_one_of_many_labels_is_picked_by_typing(workspace, jsonl):
    workspace.import_data(jsonl([(f"text {n}", f"topic{n % 30}") for n in range(90)]), "set")
    async with open_app() as driver:
        await driver.open_all_rows()
        await driver.wait_for_text("among 20 more")
        await driver.answer_dialog("/", "type to filter", "27")
        await driver.wait_for_text("2 of 90")
    assert read_row(0).labels == ("topic27",)


async def test_unlabelled_text_gets_its_first_labels(workspace, jsonl):
    workspace.import_data(jsonl([{"text": f"text {n}"} for n in range(3)]), "set")
    async with open_app() as driver:
        await driver.press("A")
        await driver.wait_for_text("Unlabelled rows", "no labels yet")
        await driver.press("m", "k", "1", "enter")
        await driver.answer_dialog("/", "type to filter", "ok")
        await driver.press("y")
        await driver.wait_for_text("2 of 3")
        await driver.wait_until(lambda: driver.app.split.manifest.task.labels)
        await driver.wait_for_text("○ ok")
        await driver.press("1")
        await driver.wait_for_text("3 of 3")
    assert [read_row(n).labels for n in range(3)] == [("ok",), ("ok",), None]


async def test_a_new_label_can_be_saved_at_once(workspace, jsonl, monkeypatch):
    monkeypatch.setattr("screens.job_poller.POLL_SECONDS", 600)
    workspace.import_data(jsonl(LABEL_SETS), "set")
    async with open_app() as driver:
        await driver.open_all_rows()
        await driver.answer_dialog("/", "type to filter", "da")
        await driver.press("y")
        await driver.wait_for_text("■ da")
        await driver.press("enter")
    assert read_row(0).labels == ("da", "nb")


async def test_after_retraining_a_chosen_run_the_app_opens_on_the_new_one(trained):
    NavigationState("annotate", "films", "train", "ngram-1").save(trained.root)
    async with open_app() as driver:
        await driver.wait_for_text("Mispredictions")
        await driver.answer_dialog("t", "Retrain ngram-1", "")
        await driver.wait_for_text("ngram-2")
    assert NavigationState.load(trained.root).run is None


async def test_retraining_shows_the_scores_before_and_after(trained):
    async with open_app() as driver:
        await driver.press("A")
        await driver.wait_for_text("Mispredictions")
        await driver.press("m", "m", "m", "t", "enter")
        await driver.wait_for_text(
            "ngram-1 → ngram-2", "same labels", "train ", "dev 100.00 → 100.00"
        )


async def test_keys_are_handled_while_the_inference_process_hangs_and_after_it_dies(trained):
    async with open_app() as driver:
        await driver.press("A")
        await driver.answer_dialog("o", "Queue", "unc")
        await driver.wait_for_text("Least certain", " +")
        children = [
            child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE
        ]
        (inference_process,) = [
            child
            for child in children
            if "workbench.workspace.predicting.inference_client" in child.cmdline()
        ]
        inference_process.suspend()
        await driver.press("m", "m")
        await driver.wait_for_text("2 done")
        inference_process.kill()
        await driver.press("m")
        await driver.wait_for_text("3 done")
        await driver.press("s")
        await driver.wait_for_text("5 of", " +")


async def test_a_queue_opened_after_the_last_row_shows_its_own_labels(workspace, jsonl):
    workspace.import_data(jsonl([("first", "a"), ("last", "b")]), "set")
    async with open_app() as driver:
        await driver.open_all_rows()
        await driver.press("!", "s")
        await driver.wait_for_text("● b")
        await driver.press("s")
        await driver.wait_for_text("That was the last row")
        await driver.answer_dialog("o", "Queue", "fl")
        await driver.wait_for_text("Flagged rows", "● ")
        assert "● a" in driver.text


async def test_the_palette_reaches_another_screens_action(trained):
    async with open_app() as driver:
        await driver.press("A")
        await driver.wait_for_text("Mispredictions")
        await driver.press(":", *"export the corr")
        await driver.wait_for_text("On the Data screen")
        await driver.press("enter")
        await driver.wait_for_text("Export films")


async def test_long_labels_keep_their_distinguishing_suffix(workspace, jsonl):
    stem = "customer_support/billing_and_payments/refund_"
    workspace.import_data(jsonl([("one", stem + "late"), ("two", stem + "denied")]), "set")
    async with open_app() as driver:
        await driver.open_all_rows()
        await driver.wait_for_text("refund_late", "refund_denied")
