"""The command palette's entries: this screen's keys, other screens' actions and menu items."""

from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from textual.app import SystemCommand
from textual.screen import Screen

from screens.dialogs.labels import ANNOTATOR_MENU, LABEL_MENU
from screens.dialogs.maintenance import WORKSPACE_MENU
from screens.keys import describe_binding, get_key_commands
from screens.main_screen import MainScreen
from screens.navigation import SCREEN_NAMES
from screens.registry import get_screen_class

if TYPE_CHECKING:
    from screens.app import WorkbenchApp

# The binding ids of the actions that need no selection on their screen.
GLOBAL_ACTION_IDS = {
    "data": "search train import export download split audit profile transform generate bias try",
    "annotate": "queue",
    "jobs": "command import",
    "compare": "new-study copy-recipe",
    "graph": "import",
}
MENUS = {"Labels": LABEL_MENU, "People": ANNOTATOR_MENU, "Workspace": WORKSPACE_MENU}


def iter_palette_commands(app: "WorkbenchApp", screen: Screen[Any]) -> Iterator[SystemCommand]:
    """Yield the palette commands that are available on `screen`."""

    async def run_on_screen(name: str, action: str) -> None:
        async def switch_and_run() -> None:
            await app.show_screen(name)
            await app.run_action(action, app.screen)

        if app.main_screen:
            await app.main_screen.confirm_leave(switch_and_run)

    key_commands = get_key_commands(screen)
    yield from key_commands
    titles = {command.title for command in key_commands}
    for name in SCREEN_NAMES if app.split else ():
        for binding in get_screen_class(name).get_ordered_bindings():
            if (
                binding.id in GLOBAL_ACTION_IDS[name].split()
                and describe_binding(binding) not in titles
            ):
                run_command = partial(run_on_screen, name, binding.action)
                yield SystemCommand(
                    describe_binding(binding), f"On the {name.title()} screen", run_command
                )
    if isinstance(screen, MainScreen):
        for menu, actions in MENUS.items():
            for title, action in actions.items():
                yield SystemCommand(
                    title.capitalize(), menu, partial(_run_menu_action, screen, action)
                )
    yield SystemCommand("Choose among all themes", "It is remembered", app.search_themes)


async def _run_menu_action(
    screen: MainScreen, action: Callable[[MainScreen], Awaitable[None]]
) -> None:
    with screen.workbench_app.notify_on_error():
        await action(screen)
