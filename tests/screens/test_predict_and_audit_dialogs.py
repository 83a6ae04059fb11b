from textual import events

from tests.screens.driver import open_app


async def test_pasted_text_gets_a_prediction_and_word_attributions(trained):
    async with open_app() as driver:
        await driver.wait_for_text("rows ·")
        await driver.answer_dialog("y", "Try ngram-1", "")
        await driver.wait_for_text("no text here yet")
        driver.app.post_message(events.Paste("[b]a weird\r\nfilm\x1b[2J"))
        await driver.wait_for_text("film␛[2J")
        await driver.press("enter")
        await driver.wait_for_text("● odd", "For odd: weird +", "[b]a weird")
        await driver.press("ctrl+l", *"dull", "enter")
        await driver.wait_for_text("● bad")


async def test_an_audit_opens_when_it_is_done_and_again_from_its_job(trained):
    async with open_app() as driver:
        await driver.wait_for_text("rows ·")
        await driver.answer_dialog("a", "which column", "")
        await driver.wait_for_text("Audit of films", "weird", "length only")
        await driver.press("escape", "J")
        await driver.wait_for_text("audit")
        await driver.press("up", "up", "enter")
        await driver.wait_for_text("Words that predict")
