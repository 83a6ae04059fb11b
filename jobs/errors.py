"""Errors that are shown to the user without a traceback."""

from collections.abc import Iterable

MAX_LISTED_CHOICES = 12


class UserError(Exception):
    """An error that the user can fix. Its message names the cause and the remedy."""


def make_choice_error(
    kind: str, value: object, choices: Iterable[object], hint: str = ""
) -> UserError:
    """Build the error for a value that is not among `choices`.

    Args:
        kind: What the value names, such as "model".
        value: The invalid value.
        choices: The valid values. A long list is truncated, with the closest matches first.
        hint: A sentence to append to the message.
    """
    names = [str(choice) for choice in choices]
    if len(names) > MAX_LISTED_CHOICES:
        from difflib import get_close_matches

        names = list(dict.fromkeys([*get_close_matches(str(value), names), *names]))
    listing = ", ".join(names[:MAX_LISTED_CHOICES])
    if len(names) > MAX_LISTED_CHOICES:
        listing += f" and {len(names) - MAX_LISTED_CHOICES} more"
    suggestion = f"Choose from: {listing}." if names else "There are none yet."
    return UserError(f"No {kind} {value!r}. {suggestion} {hint}".rstrip())
