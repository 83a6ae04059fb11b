from tests.screens.driver import open_app


async def test_runs_are_compared_and_a_cells_rows_open_in_annotate(trained, jsonl):
    trained.import_run(jsonl([{"label": n} for n in ["good", "bad", "bad"] * 5]), "films", "theirs")
    async with open_app() as driver:
        await driver.press("C")
        await driver.wait_for_text("Studies and runs", "□ theirs")
        await driver.press("enter")
        await driver.wait_for_text("Select two or more")
        await driver.press("space", "enter")
        await driver.wait_for_text(
            "films/dev", "base", "+33.33", "ngram-1 is not shown to be better"
        )
        for view, text in [
            ("2", "model"),
            ("3", "loss"),
            ("4", "F1 %"),
            ("5", "words"),
            ("7", "5 rows"),
        ]:
            await driver.press(view)
            await driver.wait_for_text(text)
        await driver.press("shift+tab", "6")
        await driver.wait_for_text("Label odd ↓, predicted bad →: 5 rows")
        await driver.press("enter")
        await driver.wait_for_text("[Annotate]", "odd predicted as bad · theirs", "1 of 5", "weird")
        await driver.press("m", "C", "1")
        await driver.wait_for_text("original", "73.33", "66.67")


async def test_a_study_is_started_read_and_written_out(trained, working_directory):
    arms = "".join(f"arms.e{n}.train = {{model = 'ngram', epochs = {n}}}\n" for n in (1, 2))
    (working_directory / "mine.toml").write_text(
        f"datasets = ['films']\nprotocol.folds = 3\n{arms}"
    )
    async with open_app() as driver:
        await driver.press("C", "n")
        await driver.wait_for_text("Run a study")
        await driver.press("end", "ctrl+u", *"mine.toml")
        await driver.wait_for_text("6 of 6 steps are to do")
        await driver.press("enter")
        await driver.wait_for_text("mine · films/train · 3 folds", "e2 is not shown")
        await driver.answer_dialog("m", "Metric", "macro")
        await driver.wait_for_text("macro_f1 %", "bootstrap")
        await driver.answer_dialog("w", "Write a report", "")
        await driver.wait_for_text("Wrote report.md")
    assert {"loss.svg", "scores.svg", "report.tex"} < {
        p.name for p in (working_directory / "mine-report").iterdir()
    }
    async with open_app() as driver:
        await driver.wait_for_text("[Compare]", "mine · films/train")
        await driver.press("escape")
        await driver.wait_for_text("6 of 6 steps done")
