"""Validation and merging of a recipe's TOML tables. Errors name the key's full path."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from jobs.errors import UserError
from workbench.models.options import describe_allowed_values, validate_fields


class RecipeTable(BaseModel):
    """Base class of a recipe's tables. A field's description states its allowed values."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    @classmethod
    def from_table(cls, value: object, key_path: str) -> Self:
        """Validate a table.

        Args:
            value: The parsed TOML value.
            key_path: The table's dotted key, or an empty string for the top level.

        Raises:
            UserError: If `value` is not a table, or has an unknown, missing or invalid key.
        """
        return validate_fields(
            cls,
            require_table(value, key_path),
            key_prefix=f"{key_path}." if key_path else "",
            describe=lambda schema: schema.get("description") or describe_allowed_values(schema),
        )


def require_table(value: object, key_path: str) -> dict[str, Any]:
    """Return `value` as a dict. Raise `UserError` naming `key_path` if it is not a table."""
    if not isinstance(value, Mapping):
        raise UserError(f"{key_path} cannot be {value!r}. Give a table of keys and values.")
    return dict(value)


@contextmanager
def prefix_key_path(key_path: str) -> Iterator[None]:
    """Prefix the message of any `UserError` with `key_path`, unless that is empty."""
    try:
        yield
    except UserError as error:
        if not key_path:
            raise
        raise UserError(f"{key_path}: {error}") from None


def merge_tables(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `overrides`, merging nested tables recursively."""
    nested_keys = {
        key
        for key in overrides
        if isinstance(overrides[key], dict) and isinstance(base.get(key), dict)
    }
    return {
        **base,
        **overrides,
        **{key: merge_tables(base[key], overrides[key]) for key in nested_keys},
    }


def flatten_table(table: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten nested tables into one table with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        nested = flatten_table(value) if isinstance(value, dict) else {"": value}
        flat |= {f"{key}.{subkey}".rstrip("."): leaf for subkey, leaf in nested.items()}
    return flat
