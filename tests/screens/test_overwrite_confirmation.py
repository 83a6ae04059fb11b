from tests.screens.driver import open_app


async def test_a_form_asks_before_it_overwrites(trained, working_directory):
    path = working_directory / "mine.toml"
    path.write_text("mine")
    async with open_app() as driver:
        await driver.press("C", "N")
        await driver.submit_form("Copy a built-in recipe", file="mine.toml")
        await driver.wait_for_text("Overwrite?")
        await driver.press("n")
        await driver.wait_for_text("Nothing was written")
        assert path.read_text() == "mine"
        await driver.press("enter")
        await driver.wait_for_text("Overwrite?")
        await driver.press("y")
        await driver.wait_for_text("Wrote mine.toml")
    assert "datasets" in path.read_text()


async def test_an_action_asks_before_it_overwrites(trained, working_directory):
    path = working_directory / "b.tar"
    path.write_text("mine")
    async with open_app() as driver:
        await driver.run_palette_command("Back up the workspace")
        await driver.answer_dialog("ctrl+u", "Back up to", "b.tar")
        await driver.wait_for_text("b.tar exists. Overwrite?")
        assert path.read_text() == "mine"
        await driver.press("y")
        await driver.wait_for_text("Wrote b.tar")
    assert b"workspace.db" in path.read_bytes()
