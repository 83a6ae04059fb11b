from tests.screens.driver import open_app


async def test_a_claim_is_found_understood_and_corrected(workspace, working_directory):
    async with open_app() as driver:
        await driver.press("G")
        await driver.wait_for_text("no knowledge graph")
        await driver.press("s")
        await driver.wait_for_text("graph-features-1 gets", "graph-features-1 says")
        dev = workspace.dataset("starter-claims").split("dev")
        await driver.press("down", "1")
        await driver.wait_for_text(
            "Saved row 1: true → false", "✗true", "━ birthPlace → ◆ Helsinki"
        )
        await driver.press("e")
        await driver.wait_for_text("mispredicted ·", "Tove Jansson was born in Helsinki")
        await driver.press("u")
        await driver.wait_for_text("Undid dev row 1")

        await driver.answer_dialog("l", "Link to", "Finlnd")
        await driver.wait_for_text("entities: Tove_Jansson; Helsinki; Finland", "new ")
        await driver.press("tab", "-")
        await driver.wait_for_text("entities: Helsinki; Finland")
        dev.log.refresh()
        assert dev.get_claim(1)[1].entities == ("Helsinki", "Finland")

        await driver.answer_dialog("y", "A claim", "Ibsen's Peer Gynt is by someone born in Skien")
        await driver.wait_for_text("typed", "says true", "creator → ")
        await driver.answer_dialog("m", "Retrieval", "none")
        await driver.wait_for_text("none: 0 triples", "gone", "No evidence")
        await driver.answer_dialog("slash", "Find an entity", "norwey")
        await driver.wait_for_text("capital → Oslo")
        await driver.press("down", "enter")
        await driver.wait_for_text("◆ Oslo")
        await driver.answer_dialog("w", "Export", "")
        await driver.wait_until((working_directory / "subgraph.dot").exists)
        assert '"Norway" -> "Oslo"' in (working_directory / "subgraph.dot").read_text()
