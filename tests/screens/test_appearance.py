import re

import pytest
from rich.cells import cell_len

from benchmarks.terminal import Terminal
from screens.widgets.text import truncate_middle
from tests.screens.driver import open_app
from tests.test_main_loop import COMMAND


async def test_the_light_theme_is_remembered(working_directory, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(working_directory))
    async with open_app() as driver:
        await driver.press("T")
        await driver.wait_until((working_directory / "workbench/theme").exists)
    async with open_app() as driver:
        assert not driver.app.current_theme.dark


def test_no_color_leaves_the_terminal_its_own_colours(trained, working_directory, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    with Terminal(COMMAND, cwd=working_directory) as terminal:
        for key, expected in [("", "90 rows"), ("t", "epochs")]:
            terminal.send(key)
            terminal.wait_for(expected)
            cells = [cell for line in terminal.screen.buffer.values() for cell in line.values()]
            assert {(cell.fg, cell.bg) for cell in cells} == {("default", "default")}


@pytest.mark.parametrize("width", range(5, 12))
def test_a_wide_name_loses_only_its_middle(width):
    cell = truncate_middle("肯定的な意見の映画", width).plain
    assert cell_len(cell) == width and re.fullmatch("[^…]*…[^…]*画 ?", cell)


async def test_a_form_marks_the_field_that_has_the_focus(trained):
    async with open_app() as driver:
        await driver.press("t", "down", "down")
        await driver.wait_for_text("The split to fit")
        strips = driver.app.screen._compositor.render_strips()
        marked = {s.text.strip() for strip in strips for s in strip if s.style and s.style.reverse}
        assert "train on" in marked and "model" not in marked
