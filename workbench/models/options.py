"""Listing and validation of the options that a pydantic class declares."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from jobs.errors import UserError, make_choice_error

if TYPE_CHECKING:
    from pydantic import BaseModel

    from workbench.models.contract import Config


BOOLEANS = ("true", "false")
TYPE_NAMES = {"integer": "a whole number", "number": "a number", "string": "text"}
BOUND_NAMES = {
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
}


@dataclass(frozen=True)
class Option:
    """A field of a config. `choices` holds the allowed strings, or is empty if unrestricted."""

    key: str
    default: object
    help: str
    choices: tuple[str, ...] = ()

    @property
    def default_text(self) -> str:
        """The default value as it is written on the command line."""
        if isinstance(self.default, bool):
            return str(self.default).lower()
        return "" if self.default in (None, []) else str(self.default)


def list_config_options(config_type: type[Config]) -> list[Option]:
    """List the options of `config_type`.

    Reads the fields directly, since building each JSON schema would slow `workbench models`.
    """
    from pydantic_core import to_jsonable_python

    options = []
    for key, field in config_type.model_fields.items():
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        literals = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        choices = BOOLEANS if field.annotation is bool else tuple(map(str, literals))
        options.append(Option(key, to_jsonable_python(default), field.description or "", choices))
    return options


def check_leading_zeros(name: str, value: object) -> None:
    """Refuse a number that was typed with a leading zero, such as `064`.

    Args:
        name: What the error calls the value.
        value: The value as it was given.

    Raises:
        UserError: If `value` is a string whose integer part has a leading zero.
    """
    if isinstance(value, str) and re.match(r"\s*[+-]?0_?\d", value):
        raise UserError(f"{name} cannot be {value!r}. Give a number without leading zeros.")


def validate_fields[ModelT: "BaseModel"](
    model_type: type[ModelT],
    values: Mapping[str, object],
    *,
    owner: str = "",
    key_prefix: str = "",
    describe: Callable[[Mapping[str, Any]], str] | None = None,
) -> ModelT:
    """Validate `values`, and report the first error with its key and the allowed values.

    Args:
        model_type: The pydantic class that declares the fields.
        values: The values by field name.
        owner: The model or command that the fields are options of. Empty for a recipe's table.
        key_prefix: The path of a recipe's table, with its trailing dot.
        describe: Describes a field's allowed values, given its JSON schema. The default is
            `describe_allowed_values`.

    Returns:
        The validated instance.

    Raises:
        UserError: If a key is unknown or missing, or a value is invalid.
    """
    from pydantic import ValidationError

    for key in values:
        if key not in model_type.model_fields:
            noun = f"{owner} option" if owner else "key"
            raise make_choice_error(noun, f"{key_prefix}{key}", model_type.model_fields)
    try:
        return model_type.model_validate(values)
    except ValidationError as error:
        first_error = error.errors()[0]
        if not first_error["loc"]:
            reason = first_error["msg"].removeprefix("Value error, ")
            raise UserError(f"Bad options for {owner or key_prefix[:-1]}: {reason}") from None
        key = str(first_error["loc"][0])
        path = f"{owner} option {key}" if owner else f"{key_prefix}{key}"
        schema = model_type.model_json_schema()["properties"][key]
        if "pattern" in schema:
            # The value is not echoed, since it may be an API key.
            raise UserError(f"Bad {path}. {schema['description']}") from None
        problem = f"cannot be {values[key]!r}" if key in values else "is missing"
        expected = (describe or describe_allowed_values)(schema)
        raise UserError(f"{path} {problem}. Give {expected}.") from None


def build_config[ConfigT: "Config"](
    config_type: type[ConfigT], name: str, options: Mapping[str, object]
) -> ConfigT:
    """Build a config from options, whose values may be strings from the command line.

    Args:
        config_type: The config's class.
        name: The name of the model or command, for error messages.
        options: The values by option name.

    Raises:
        UserError: If an option is unknown or its value is invalid.
    """
    config = validate_fields(config_type, options, owner=name)
    for key, value in options.items():
        if isinstance(getattr(config, key), int | float):
            check_leading_zeros(f"{name} option {key}", value)
    return config


def _get_choices(schema: Mapping[str, Any]) -> tuple[str, ...]:
    if schema.get("type") == "boolean":
        return BOOLEANS
    return tuple(str(choice) for choice in schema.get("enum", ()))


def describe_allowed_values(schema: Mapping[str, Any]) -> str:
    """Describe the values that a field's JSON schema allows, for an error message."""
    if choices := _get_choices(schema):
        return "one of: " + ", ".join(choices)
    bounds = [
        f"{phrase} {schema[bound]}" for bound, phrase in BOUND_NAMES.items() if bound in schema
    ]
    type_name = TYPE_NAMES.get(schema.get("type", ""), "a value of its type")
    return f"{type_name} that is {' and '.join(bounds)}" if bounds else type_name
