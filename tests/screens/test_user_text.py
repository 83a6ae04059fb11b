from tests.screens.driver import open_app
from workbench.display import to_plain_text

TEXT = "[CLS] [/INST] \x1b[2J"
DISPLAYED_TEXT = "[CLS] [/INST] ␛[2J"


def test_no_control_character_is_left_and_offsets_hold():
    controls = "".join(map(chr, [*range(0x20), *range(0x7F, 0xA0), 0x2028, 0x202E]))
    assert to_plain_text(controls).plain.isprintable()
    assert len(to_plain_text(controls).plain) == len(controls)


async def test_markup_and_escape_sequences_are_shown_as_text(workspace, jsonl):
    rows = [{"text": TEXT, "label": label, "[/c]": TEXT} for label in ("[/a]\x1b", "[b]x")]
    dataset = workspace.import_data(jsonl(rows), "set")
    async with open_app() as driver:
        await driver.wait_for_text(DISPLAYED_TEXT, "[/a]␛")
        for keys, title in [
            ("v", "row 0"),
            ("f", "Filter"),
            ("w", "Columns"),
            (["enter", "!", "h"], "History"),
            ("/", "type to filter"),
            ("E", "Fix the text"),
        ]:
            await driver.press(*keys)
            await driver.wait_for_text(title)
            assert "\x1b" not in driver.text
            await driver.press("escape")
        await driver.wait_for_text(DISPLAYED_TEXT, "[/a]␛", "[b]x")
        await driver.answer_dialog("E", "Fix the text", "!")
        await driver.wait_for_text(DISPLAYED_TEXT + "!")
    assert dataset.split().row(0).text == TEXT + "!"
