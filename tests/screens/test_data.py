import shutil

from tests.screens.driver import open_app


async def test_a_search_narrows_as_it_is_typed_and_enter_opens_what_it_found(trained):
    async with open_app() as driver:
        await driver.wait_for_text("90 rows")
        await driver.press("/", *"weird")
        await driver.wait_for_text("30 of 90 rows")
        await driver.press("tab", "(")
        await driver.wait_for_text("✗", "regular expression")
        await driver.press(*".*29)")
        await driver.wait_for_text("1 of 90 rows", "regex")
        await driver.press("enter", "enter")
        await driver.wait_for_text("[Annotate]", "1 of 1", "a weird film, take 29")


async def test_rows_are_filtered_ordered_and_listed_again(trained):
    async with open_app() as driver:
        await driver.wait_for_text("90 rows")
        await driver.answer_dialog("f", "Filter", "odd")
        await driver.wait_for_text("30 of 90 rows", "label odd")
        await driver.answer_dialog("o", "Order", ["t", "e", "x", "down"])
        await driver.wait_for_text("by text ↓")
        assert driver.app.screen.table.row.text == "a weird film, take 9"
        await driver.press("escape")
        await driver.answer_dialog("f", "Filter", "mis")
        await driver.wait_for_text("3 of 90 rows", "mispredicted")
        await driver.press("escape", "right")
        await driver.wait_for_text("films/dev", "15 rows")


async def test_the_import_form_completes_a_path_and_previews_its_columns(
    workspace, working_directory
):
    (working_directory / "reviews.csv").write_text("text,label\nfine,good\ndull,bad\n")
    async with open_app() as driver:
        await driver.answer_dialog("i", "Import a file", "rev")
        await driver.wait_for_text("is not a file")
        await driver.press("tab")
        await driver.wait_for_text("reviews.csv", "text: text", "label: label", "dull")
        await driver.press("enter")
        await driver.wait_for_text("reviews/train", "2 rows")


async def test_a_failed_import_shows_its_cause(workspace, jsonl):
    path = jsonl([(f"text {n}", "ab"[n % 2]) for n in range(50_000)])
    path.write_text(path.read_text() + "{torn\n")
    async with open_app(path) as driver:
        await driver.wait_for_text("✗", "line 50")
    assert workspace.datasets() == []


async def test_the_export_form_overwrites_only_when_told_to(trained, working_directory):
    file = working_directory / "films-corrected.jsonl"
    file.write_text("mine")
    async with open_app() as driver:
        await driver.answer_dialog("w", "Export films", "")
        await driver.wait_for_text("Overwrite?")
        assert file.read_text() == "mine"
        await driver.press("y")
        await driver.wait_for_text("Wrote 90 rows")
    assert len(file.read_text().splitlines()) == 90


async def test_the_train_form_refuses_a_bad_value_and_then_starts_a_run(trained):
    async with open_app() as driver:
        await driver.answer_dialog("t", "epochs", [*["down"] * 5, "x"])
        await driver.wait_for_text("whole number")
        await driver.press("backspace", "7", "enter")
        await driver.wait_for_text("[Jobs]", "ngram-2")
    assert trained.run("ngram-2").spec.seed == 7


async def test_a_failed_job_shows_its_cause_in_annotate_and_in_jobs(trained):
    shutil.rmtree(trained.root / "runs/ngram-1/model")
    trained.hold_out("films", {"more": 0.4}, "test")
    async with open_app() as driver:
        await driver.press("A")
        await driver.answer_dialog("d", "Dataset", "more")
        await driver.wait_for_text("could not predict")
        cause = trained.jobs()[-1].error[:15]
        await driver.wait_for_text(cause)
        driver.app.clear_notifications()
        await driver.press("J")
        await driver.wait_for_text("[Jobs]", "failed", cause)


async def test_a_dataset_is_deleted_only_after_a_yes(trained):
    async with open_app() as driver:
        await driver.press("delete", "n")
        assert trained.datasets()
        await driver.press("delete", "y")
        await driver.wait_for_text("no data here yet")


async def test_a_file_named_like_a_split_joins_the_open_dataset(workspace, jsonl):
    workspace.import_data(jsonl([("one", "a"), ("two", "b")]), "set")
    jsonl([("three", "a")], "dev.jsonl")
    async with open_app() as driver:
        await driver.answer_dialog("i", "Import a file", "dev.jsonl")
        await driver.wait_for_text("set/dev")


async def test_the_import_form_splits_several_files_by_name(workspace, working_directory, jsonl):
    (working_directory / "films").mkdir()
    jsonl([("one", "a"), ("two", "b")], "films/train.jsonl")
    jsonl([("three", "a")], "films/valid.jsonl")
    async with open_app() as driver:
        await driver.press("i")
        await driver.wait_for_text("Import a file")
        await driver.press(*"films/*")
        await driver.wait_for_text("train.jsonl → train, valid.jsonl → dev")
        await driver.press("enter")
        await driver.wait_for_text("films/train", "2 rows")
    assert len(workspace.dataset("films").split("dev")) == 1


async def test_an_import_asks_before_it_overwrites_rows_or_corrections(workspace, jsonl):
    workspace.import_data(jsonl([("one", "a"), ("two", "b")]), "rows").correct(0, "b")
    jsonl([("one", "c"), ("new", "a"), ("newer", "a")])
    async with open_app() as driver:
        await driver.answer_dialog("i", "Import a file", "rows.jsonl")
        await driver.wait_for_text("remove 1 of its 2 rows")
        await driver.press("y")
        await driver.wait_for_text("Corrections contradict", "imported as c")
        assert len(workspace.dataset("rows").split()) == 2
        await driver.press("2")
        await driver.wait_for_text("3 rows ·")
    assert workspace.dataset("rows").split().row(0).labels == ("c",)
