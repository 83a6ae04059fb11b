from tests.annotation.test_queues import generate_sentences
from tests.screens.driver import open_app
from workbench import Workspace


async def test_labelled_rows_open_on_their_errors_and_the_model_learns(workspace, jsonl):
    rows = list(generate_sentences(120))
    for index in (3, 6, 9):
        rows[index]["labels"] = ["other"]
    workspace.import_data(jsonl(rows), "set")
    async with open_app() as driver:
        await driver.press("A")
        await driver.wait_for_text("Likely label errors", "re-ranked live", "■ other")
        await driver.press("m", "v")
        await driver.wait_for_text("Evidence", "Other rows with each word", "nb ")
    assert Workspace.open().dataset("set").split().get_state().relabelled.sum() == 1


async def test_unlabelled_rows_get_predictions_without_a_run(workspace, jsonl):
    rows = [row if n < 9 else {"text": row["text"]} for n, row in enumerate(generate_sentences(40))]
    workspace.import_data(jsonl(rows), "set")
    async with open_app() as driver:
        await driver.press("A")
        await driver.answer_dialog("o", "Queue", "unl")
        await driver.wait_for_text("Unlabelled rows")
        assert "model" not in driver.text
        await driver.press("1", "enter")
        await driver.wait_for_text("re-ranked live", "m model right")
    assert not workspace.runs()


async def test_the_audit_hides_labels_and_gives_an_estimate(trained):
    async with open_app() as driver:
        await driver.press("A")
        await driver.answer_dialog("o", "Queue", "aud")
        await driver.wait_for_text("Blind audit", "○ bad")
        assert "●" not in driver.text and "model" not in driver.text
        await driver.press(*"1" * 10)
        await driver.wait_for_text("Of 10 random labels", "95%", "of the last 10 needed a change")


async def test_labels_are_described_and_renamed(trained):
    async with open_app() as driver:
        await driver.open_all_rows()
        await driver.answer_dialog("l", "merge two", "desc")
        await driver.answer_dialog("down", "Describe", "good")
        await driver.answer_dialog("end", "What good means", "[fun]")
        await driver.answer_dialog("l", "merge two", "ren")
        await driver.answer_dialog("down", "Rename", "good")
        await driver.answer_dialog("end", "Rename good", "ish")
        await driver.press("g")
        await driver.wait_for_text("goodish  [fun]")


async def test_the_listed_rows_are_decided_and_undone_as_one(trained):
    async with open_app() as driver:
        await driver.wait_for_text("90 rows")
        await driver.answer_dialog("/", "substring", "fine")
        await driver.wait_for_text("30 of 90")
        await driver.answer_dialog("l", "Decide 30 rows", ["down", "right"])
        await driver.wait_for_text("Saved: train, 30 rows: good")
        await driver.press("u")
        await driver.wait_for_text("Undone")
    assert Workspace.open().dataset("films").version == 60


async def test_a_fixed_text_is_predicted_again_before_its_prediction_can_be_accepted(trained):
    async with open_app() as driver:
        await driver.open_all_rows()
        await driver.wait_for_text("a fine film, take 0", "+fine")
        await driver.answer_dialog("E", "Fix the text", ["home", *["delete"] * 6, *"a weird"])
        await driver.wait_for_text("a weird film, take 0", "+weird")
        await driver.press("m")
    assert Workspace.open().dataset("films").split().row(0).labels == ("odd",)
