from collections import defaultdict
from pathlib import Path

import pytest

from benchmarks.terminal import Terminal
from screens.keys import group_bindings_by_id
from screens.navigation import SCREEN_NAMES, NavigationState
from screens.registry import get_screen_class
from tests import factories
from tests.screens.driver import open_app
from tests.test_main_loop import COMMAND
from workbench import UserError

# The keys with one meaning on every screen, and the ids of the actions that have that meaning.
GENERAL_KEYS = {
    "c": "cancel",
    "d": "dataset",
    "e": "errors",
    "f": "filter",
    "i": "import",
    "n": "new new-study generate",
    "r": "run resume run-again",
    "t": "train retrain new",
    "u": "undo",
    "v": "view scores text why",
    "w": "export report",
    "x": "exclude pairs",
    "y": "try new-claim",
    "slash": "search type-label find",
    "delete": "delete",
    "escape": "back clear",
    "enter": "annotate save scores compare follow",
}
BINDINGS_BY_SCREEN = {
    screen: group_bindings_by_id(get_screen_class(screen).get_ordered_bindings())
    for screen in SCREEN_NAMES
}


def test_a_general_key_has_no_other_meaning_on_any_screen():
    for screen, actions in BINDINGS_BY_SCREEN.items():
        for name, bindings in actions.items():
            for key in GENERAL_KEYS.keys() & {binding.key for binding in bindings}:
                assert name in GENERAL_KEYS[key].split(), f"{key} is {name} in {screen}"


def test_an_action_has_the_same_key_on_every_screen():
    keys_by_action = defaultdict(set)
    for actions in BINDINGS_BY_SCREEN.values():
        for name, bindings in actions.items():
            keys_by_action[name].add(bindings[0].key)
    assert keys_by_action.pop("back") == {"escape", "b"}  # Close a view; go to the previous row.
    assert {
        name: action_keys for name, action_keys in keys_by_action.items() if len(action_keys) > 1
    } == {}


def test_every_name_that_a_keys_file_may_have_is_still_known():
    for line in Path(__file__).with_name("key-names.txt").read_text().splitlines():
        screen, *names = line.split()
        assert set(names) <= BINDINGS_BY_SCREEN[screen].keys()


@pytest.fixture
def write_keymap(working_directory, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(working_directory))
    (working_directory / "workbench").mkdir()
    return (working_directory / "workbench/keys.toml").write_text


async def test_a_changed_key_leaves_the_actions_that_shared_it(workspace, write_keymap):
    write_keymap('[annotate]\nskip = "z"')
    factories.create_tagging_run(workspace)
    NavigationState("annotate", "ner").save(workspace.root)
    async with open_app() as driver:
        await driver.open_split("ner/dev")
        await driver.wait_for_text("selected “Rome”", "z skip")
        await driver.press("right")
        await driver.wait_for_text("selected “is”")


async def test_enter_does_not_confirm_a_deletion(trained):
    async with open_app() as driver:
        await driver.press("delete", "enter")
        await driver.wait_for_text("Delete the rows")
    assert trained.datasets()


async def test_the_skip_key_adds_no_starter_set_to_a_users_data(trained):
    async with open_app() as driver:
        await driver.press("s")
        await driver.wait_for_text("Add the starter set")
    assert len(trained.datasets()) == 1


def test_keys_after_enter_in_a_burst_are_not_part_of_the_input(trained, working_directory):
    with Terminal(COMMAND, cwd=working_directory) as terminal:
        terminal.wait_for("90 rows")
        terminal.send("\r")
        terminal.wait_for("1 of 90")
        terminal.send("Nodd\r\rzz")
        terminal.wait_for("note: odd")
    assert trained.dataset("films").split().row(0).note == "odd"


async def test_keys_are_rebound_on_their_own_screen(trained, write_keymap):
    write_keymap('[annotate]\nskip = ["y", ","]\nlabel-2 = "z"')
    async with open_app() as driver:
        await driver.open_all_rows()
        await driver.press("s", "y", ",", "z")
        await driver.wait_for_text("4 of 90", "1 done", "z ○ good", "y skip", "1 z 3 label")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[annotate]\nskip = "k"', "both skip and keep"),
        ('[annotate]\nskp = "z"', "skp"),
        ('[annotate]\nskip = "spcae"', "not a key"),
        ('[annotate]\nskip = "banana"', "not a key"),
        ('skip = "z"', "No screen"),
    ],
)
async def test_a_keymap_that_cannot_work_is_refused(trained, write_keymap, text, cause):
    write_keymap(text)
    with pytest.raises(UserError, match=cause):
        async with open_app():
            pass
