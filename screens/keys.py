"""Key bindings: the key bar, the help dialog, palette commands and the user's keys.toml."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from rich.cells import cell_len
from textual.app import SystemCommand
from textual.binding import ActiveBinding, Binding, BindingType
from textual.content import Content
from textual.keys import KEY_ALIASES, Keys, key_to_character
from textual.screen import Screen

from jobs.errors import UserError, make_choice_error
from screens.widgets.text import LineView, escape_line

if TYPE_CHECKING:
    from screens.widgets.dialogs import TextDialog

KEY_STYLE = "bold $text-accent"
GAP = Content("  ")
DIGITS = "1234567890"
MODIFIERS = {"ctrl", "shift", "alt"}


def with_priority(bindings: Iterable[Binding]) -> list[BindingType]:
    """Return `bindings` as priority bindings, so that a burst of keys is handled in order.

    A binding's `id` is its name in users' keys.toml, so it must not change.
    """
    return [replace(binding, priority=True) for binding in bindings]


def make_label_bindings(action: str, tooltip: str) -> list[Binding]:
    """Return a binding for each digit, which calls `action` with the label's index."""
    return [
        Binding(digit, f"{action}({index})", "label", id=f"label-{index + 1}", tooltip=tooltip)
        for index, digit in enumerate(DIGITS)
    ]


class OrderedKeysScreen(Screen[None], inherit_bindings=False):
    """A screen whose keys have a fixed display order, even if the user has rebound some."""

    @classmethod
    def get_ordered_bindings(cls) -> list[Binding]:
        """Return the bindings of the screen and of its focused widget, in display order."""
        return cast(list[Binding], cls.BINDINGS)


def _get_active_actions(screen: Screen[Any]) -> list[tuple[str, ActiveBinding]]:
    """Return the key text and binding of each enabled action. Numbered actions are merged."""
    # In `active_bindings`, a rebound key comes last.
    ordered_bindings = (
        screen.get_ordered_bindings() if isinstance(screen, OrderedKeysScreen) else []
    )
    positions = {binding.id: index for index, binding in enumerate(ordered_bindings)}
    actions: dict[str, dict[object, ActiveBinding]] = {}
    for active in sorted(
        screen.active_bindings.values(),
        key=lambda active: (positions.get(active.binding.id, -1), len(active.binding.key) > 1),
    ):
        if (binding := active.binding).id or binding.show:
            actions.setdefault(binding.description, {}).setdefault(binding.id, active)
    groups = [list(group.values()) for group in actions.values()]
    return [
        (_format_keys([screen.app.get_key_display(active.binding) for active in group]), group[0])
        for group in groups
    ]


def _format_keys(keys: list[str]) -> str:
    """Join key names, and collapse digits at their default positions, as in `1 z 3-5`."""
    parts = []
    for is_default, group in groupby(enumerate(keys, 1), lambda item: str(item[0]) == item[1]):
        names = [name for _, name in group]
        parts += [f"{names[0]}-{names[-1]}"] if is_default and len(names) > 1 else names
    return " ".join(parts)


def describe_binding(binding: Binding) -> str:
    """Return the capitalised tooltip of `binding`, or else its description."""
    text = binding.tooltip or binding.description
    return text[:1].upper() + text[1:]


class KeyBar(LineView):
    """A footer with as many key hints as fit. The help key is always shown, last."""

    DEFAULT_CSS = "KeyBar { dock: bottom; height: 1; padding: 0 1; background: $panel; }"

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.on_resize())

    def on_resize(self) -> None:
        hints = {
            active.binding.action: Content.assemble(
                (name, KEY_STYLE), " ", active.binding.description
            )
            for name, active in _get_active_actions(self.screen)
            if active.binding.show
        }
        last = [hints.pop("keys")] if "keys" in hints else []
        # Use `cell_len`: `join` overstates the width of parts with a cached `cell_length`.
        shown = []
        free_width = self.size.width - sum(cell_len(hint.plain) for hint in last)
        for hint in hints.values():
            if (free_width := free_width - cell_len(hint.plain) - len(GAP)) >= 0:
                shown.append(hint)
        self.show_lines([GAP.join(shown + last)])


def make_help_dialog(screen: Screen[Any]) -> "TextDialog":
    """Return a dialog that lists the enabled keys of `screen`."""
    from screens.widgets.dialogs import TextDialog

    lines = [
        escape_line(name.rjust(9), KEY_STYLE) + GAP + describe_binding(active.binding)
        for name, active in _get_active_actions(screen)
    ]
    return TextDialog("Keys", lines)


def get_key_commands(screen: Screen[Any]) -> list[SystemCommand]:
    """Return a palette command for each enabled key of `screen`."""
    return [
        SystemCommand(
            describe_binding(active.binding),
            f"Key: {name}",
            partial(screen.app.run_action, active.binding.action, active.node),
        )
        for name, active in _get_active_actions(screen)
    ]


def get_config_directory() -> Path:
    """Return the user's configuration directory, which may not exist."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "workbench")


def get_keymap_path() -> Path:
    """Return the path of the user's keys.toml."""
    return get_config_directory() / "keys.toml"


def load_keymaps(screens: Iterable[str]) -> dict[str, dict[str, str]]:
    """Read keys.toml, and return its tables by screen name.

    Raises:
        UserError: If the file is not valid TOML, or has a table that is not in `screens`.
    """
    try:
        tables = tomllib.loads(get_keymap_path().read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise UserError(f"{get_keymap_path()}: {error}") from None
    for name, table in tables.items():
        if name not in screens or not isinstance(table, dict):
            raise make_choice_error(f"screen, in {get_keymap_path()}, named", name, screens)
    return tables


def group_bindings_by_id(bindings: Iterable[BindingType]) -> dict[str, list[Binding]]:
    """Return the bindings by id, with one binding for each key."""
    bindings_by_id: dict[str, list[Binding]] = {}
    for binding in Binding.make_bindings(bindings):
        bindings_by_id.setdefault(str(binding.id), []).append(binding)
    return bindings_by_id


def validate_keymap(
    screen: str, bindings: Iterable[BindingType], overrides: Mapping[str, object]
) -> dict[str, str]:
    """Check a screen's table of keys.toml, and convert it to a Textual keymap.

    Textual itself would silently drop an action whose key another action has taken.

    Args:
        screen: The screen's name, for error messages.
        bindings: The screen's default bindings.
        overrides: The user's key, or list of keys, for each binding id.

    Raises:
        UserError: If an id or a key is unknown, or two actions would share a key.
    """
    bindings_by_id = group_bindings_by_id(bindings)
    keymap = {}
    for binding_id, value in overrides.items():
        if binding_id not in bindings_by_id:
            raise make_choice_error(
                f"action of {screen}, in {get_keymap_path()}, named",
                binding_id,
                bindings_by_id,
                "See `workbench keys`.",
            )
        keymap[binding_id] = [
            _parse_key(str(key)) for key in (value if isinstance(value, list) else [value])
        ]
    keys_by_id = {
        binding_id: [binding.key for binding in group]
        for binding_id, group in bindings_by_id.items()
    } | keymap
    default_keys = {
        binding_id: {binding.key for binding in group}
        for binding_id, group in bindings_by_id.items()
    }
    for binding_id, keys in keymap.items():
        for other_id in keys_by_id:
            if other_id == binding_id:
                continue
            # Some keys are shared on purpose, by actions that never apply at once.
            shared = default_keys[binding_id] & default_keys[other_id]
            for key in set(keys).intersection(keys_by_id[other_id]) - shared:
                raise UserError(
                    f"{get_keymap_path()}: {key} would be both {binding_id} and {other_id} "
                    f"in {screen}. Give {other_id} another key too."
                )
    # Textual unbinds a rebound action's default keys from every action that the keymap omits.
    for _ in range(2):
        freed = {key for binding_id in keymap for key in default_keys[binding_id]}
        keymap |= {
            binding_id: keys_by_id[binding_id]
            for binding_id in bindings_by_id
            if freed.intersection(keys_by_id[binding_id])
        }
    return {binding_id: ",".join(keys) for binding_id, keys in keymap.items()}


def _parse_key(text: str) -> str:
    """Return Textual's name for the key `text`."""
    if text == ",":
        return "comma"
    text = text if len(text) == 1 else text.lower()
    *modifiers, base_key = text.split("+") if len(text) > 1 else [text]
    names = {key.value for key in Keys} | set(KEY_ALIASES)
    is_named_key = base_key in names or (key_to_character(base_key) or "¿").isascii()
    if not (len(base_key) == 1 or is_named_key) or not set(modifiers) <= MODIFIERS:
        raise UserError(
            f"{get_keymap_path()}: {text!r} is not a key. Give one such as y, space or ctrl+k."
        )
    return next(iter(Binding.make_bindings([Binding(text, "")]))).key
