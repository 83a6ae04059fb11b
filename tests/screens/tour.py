"""Use every screen and form, then print the packages that this process has imported."""

import asyncio
import sys
from pathlib import Path

from tests.screens.driver import open_app


async def visit_all_screens():
    arms = "arms.a.train.model = 'ngram'\narms.b.train = {model = 'ngram', epochs = 1}"
    Path("s.toml").write_text(f"datasets = ['a']\nprotocol.folds = 2\n{arms}")
    async with open_app() as driver:
        await driver.answer_dialog("i", "Import a file", "a.csv")
        await driver.wait_for_text("a/train")
        await driver.answer_dialog("p", "Move fractions", "")
        await driver.wait_for_text("test")
        await driver.answer_dialog("t", "epochs", "")
        await driver.wait_for_text("[Jobs]", "2 done")
        await driver.answer_dialog("v", "precision", "")
        await driver.press("A")
        await driver.wait_for_text("Mispredictions")
        await driver.press("m", "!")
        await driver.answer_dialog("E", "Fix the text", "!")
        await driver.press("D", "/", "f", "tab", "i", "tab", "n")
        await driver.wait_for_text("fuzzy “fin”")
        await driver.press("enter")
        await driver.answer_dialog("f", "Filter", "n=1")
        await driver.answer_dialog("o", "Order", "n")
        await driver.wait_for_text("n=1", "by n")
        await driver.answer_dialog("w", "Export", ["end", *["backspace"] * 5, *"parquet"])
        await driver.wait_for_text("Wrote")
        await driver.answer_dialog("?", "search", "")
        await driver.press("C", "n")
        await driver.wait_for_text("Run a study")
        await driver.press("end", "ctrl+u", *"s.toml", "enter")
        await driver.wait_for_text("b is")
        for view, text in [("3", "loss"), ("5", "words"), ("6", "Label"), ("7", "right,")]:
            await driver.press(view)
            await driver.wait_for_text(text)
        await driver.answer_dialog("w", "Write a report", "")
        await driver.wait_for_text("report.md")
        await driver.press("D", "g")
        await driver.wait_for_text("Licence")
        await driver.press("escape", "G", "s")
        await driver.wait_for_text("graph-features-1 says")
        await driver.answer_dialog("l", "Link to", "oslo")
        await driver.wait_for_text("Saved")
        await driver.answer_dialog("w", "Export", "")
        await driver.wait_for_text("Wrote")


if __name__ == "__main__":
    asyncio.run(visit_all_screens())
    print(*{name.partition(".")[0] for name in sys.modules})
