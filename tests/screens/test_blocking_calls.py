"""Tests that the app handles keys and shows a status while library calls block."""

from threading import Event

import pytest

from tests.screens.driver import open_app
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.corrections.log import CorrectionLog
from workbench.workspace.dataset import Dataset
from workbench.workspace.split import Split


@pytest.fixture
def block_method(monkeypatch):
    """A function that makes a method block until the returned event is set."""
    release = Event()

    def patch_method(owner, name):
        method = getattr(owner, name)

        def blocking_method(*arguments, **options):
            assert release.wait(20), f"{name} was called on the event loop"
            return method(*arguments, **options)

        monkeypatch.setattr(owner, name, blocking_method)
        return release

    yield patch_method
    release.set()


async def test_rows_are_browsed_and_decided_while_slow_reads_are_pending(trained, block_method):
    block_method(Split, "get_state")
    block_method(Split, "find_duplicates")
    block_method(BaseWorkspace, "datasets")
    release = block_method(BaseWorkspace, "list_compatible_runs")
    async with open_app() as driver:
        await driver.wait_for_text("a fine film, take 0")
        await driver.wait_until(lambda: "counting…" in driver.text or "listing…" in driver.text)
        for key, title in [
            ("w", "Export"),
            ("t", "Train"),
            ("r", "Show the predictions of · reading"),
        ]:
            await driver.press(key)
            await driver.wait_for_text(title)
            await driver.press("escape")
        await driver.press("enter", "1")
        await driver.wait_for_text("2 of 90")
        await driver.answer_dialog("d", "Dataset", "dev")
        release.set()
        await driver.wait_for_text("films/dev")


async def test_an_export_continues_after_its_form_is_closed(trained, block_method):
    release = block_method(Dataset, "export")
    async with open_app() as driver:
        await driver.answer_dialog("w", "Export films", "")
        await driver.press("escape", "right")
        await driver.wait_for_text("15 rows", "working…")
        release.set()
        await driver.wait_for_text("Wrote 90 rows")


async def test_each_undo_of_a_burst_reverts_one_step(trained, block_method):
    for row in (1, 2):
        trained.dataset("films").correct(row, "good")
    release = block_method(CorrectionLog, "undo")
    async with open_app() as driver:
        await driver.press("u", "u")
        await driver.wait_for_text("undoing…")
        release.set()
        await driver.wait_until(lambda: not driver.app.split.log.read_active_entries())


async def test_no_row_is_decided_unseen_while_a_large_step_is_undone(trained, block_method):
    trained.dataset("films").split().correct_all([4, 5], {"flagged": True})
    release = block_method(CorrectionLog, "undo")
    async with open_app() as driver:
        await driver.open_all_rows()
        await driver.press("u", "1")
        await driver.wait_for_text("saving…")
        release.set()
        await driver.wait_for_text("undone, 2 rows", "0 done")
