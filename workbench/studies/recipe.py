"""Parse and validate a study's TOML recipe."""

import math
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from pydantic import Field

from jobs.errors import UserError, make_choice_error
from workbench.comparison.comparison import MAJORITY, Power
from workbench.studies.protocols import Protocol
from workbench.studies.recipe_tables import (
    RecipeTable,
    flatten_table,
    merge_tables,
    prefix_key_path,
    require_table,
)

# The scale that applies no overrides to the recipe.
FULL_SCALE = "paper"
MAX_ARM_COUNT = 500
MAX_NESTING_DEPTH = 32
StepTables = dict[str, dict[str, Any]]


class PowerTable(RecipeTable):
    """The `power` table of a recipe."""

    core_watts: float = Field(Power.core_watts, ge=0)
    gpu_watts: float = Field(Power.gpu_watts, ge=0)
    kg_per_kwh: float = Field(Power.kg_per_kwh, ge=0)


class RecipeDocument(RecipeTable):
    """The top-level table of a recipe, after a scale's and a part's overrides are applied."""

    title: str = ""
    datasets: list[str] = Field(min_length=1, description='a list of datasets, such as ["reviews"]')
    baseline: str = ""
    compare: list[list[str]] = Field([], description='pairs of arms, such as [["a", "b"]]')
    metric: str = ""
    keep_weights: bool = False
    protocol: dict[str, Any] = Field({}, description="a table")
    power: dict[str, Any] = Field({}, description="a table")
    scales: dict[str, Any] = Field({}, description="a table for each scale")
    parts: dict[str, Any] = Field({}, description="a table for each part")
    optional: bool = False
    show: list[str] = Field([], description="a list of metrics")
    bias: bool | str = Field(False, description="true, or the label that is the polarity")
    note: str = ""
    inputs: dict[str, str] = Field({}, description="a description for each dataset's name")
    every: dict[str, dict[str, Any]] = Field({}, description="options for each kind of step")
    arms: dict[str, Any] = Field(min_length=1, description="a table for each arm, such as [arms.a]")


@dataclass(frozen=True)
class Part:
    """One part of a recipe. The grids of `arms` are expanded; each of `pairs` is baseline first."""

    name: str
    datasets: list[str]
    metric: str
    protocol: Protocol
    arms: dict[str, StepTables]
    pairs: list[tuple[str, str]]
    optional: bool
    show: list[str]
    bias: bool | str
    note: str
    inputs: dict[str, str]


@dataclass(frozen=True)
class Recipe:
    """A validated recipe. One that declares no parts has a single, unnamed part."""

    title: str
    keep_weights: bool
    power: Power
    parts: list[Part]


def get_scale_names(text: str) -> list[str]:
    """Return the names of the scales in the recipe `text`, starting with `FULL_SCALE`."""
    return list(
        dict.fromkeys([FULL_SCALE, *require_table(_parse_toml(text).get("scales", {}), "scales")])
    )


def read_recipe(text: str, scale: str | None = None, datasets: Sequence[str] = ()) -> Recipe:
    """Parse and validate a recipe.

    Args:
        text: The recipe's TOML.
        scale: The scale whose overrides are applied.
        datasets: Replacement datasets, each as `NAME` or `NAME=OTHER`.

    Raises:
        UserError: The recipe is invalid, or `scale` or a replaced dataset is not in it.
    """
    document = _parse_toml(text)
    if scale is not None:
        if scale not in get_scale_names(text):
            raise make_choice_error("scale", scale, get_scale_names(text))
        document = _apply_overrides(
            document, document.get("scales", {}).get(scale, {}), f"scales.{scale}"
        )
    document = _replace_datasets(document, datasets)
    tables = require_table(document.pop("parts", {}), "parts") or {"": {}}
    recipe_tables = []
    parts = []
    for name, table in tables.items():
        if table is not False:
            with prefix_key_path(f"parts.{name}" if name else ""):
                recipe_tables.append(
                    RecipeDocument.from_table(_apply_overrides(document, table, "it"), "")
                )
                parts.append(_build_part(name, recipe_tables[-1]))
    if not parts:
        raise UserError("Every part is switched off.")
    power = Power(**PowerTable.from_table(recipe_tables[0].power, "power").model_dump())
    return Recipe(recipe_tables[0].title, recipe_tables[0].keep_weights, power, parts)


def _replace_datasets(document: dict[str, Any], datasets: Sequence[str]) -> dict[str, Any]:
    """A plain name replaces the recipe's `datasets`. `NAME=OTHER` replaces NAME wherever it is."""
    replacements = dict(item.split("=", 1) for item in datasets if "=" in item)
    referenced_names: dict[str, None] = {}

    def replace_names(key: str, value: Any) -> Any:
        if key == "inputs" and isinstance(value, dict):
            referenced_names.update(dict.fromkeys(value))
            return {
                name: description for name, description in value.items() if name not in replacements
            }
        if isinstance(value, dict):
            return {name: replace_names(name, item) for name, item in value.items()}
        if key == "datasets" and isinstance(value, list):
            return [replace_names("dataset", item) for item in value]
        if key == "dataset" and isinstance(value, str):
            referenced_names[value] = None
            return replacements.get(value, value)
        return value

    document = dict(replace_names("", document))
    for name in replacements.keys() - referenced_names.keys():
        raise make_choice_error("dataset in this recipe named", name, referenced_names)
    if plain_names := [item for item in datasets if "=" not in item]:
        if "parts" in document and "datasets" not in document:
            example = f"{next(iter(referenced_names), 'NAME')}={plain_names[0]}"
            raise UserError(f"Its parts name their own datasets. Replace one as in {example}.")
        document["datasets"] = plain_names
    return document


def _apply_overrides(document: dict[str, Any], overrides: object, where: str) -> dict[str, Any]:
    """Merge `overrides` into `document`. A protocol that sets `kind` replaces the old one."""
    overrides = require_table(overrides, where)
    if "kind" in require_table(overrides.get("protocol", {}), f"{where}.protocol"):
        document = {key: value for key, value in document.items() if key != "protocol"}
    return merge_tables(document, overrides)


def _build_part(title: str, recipe_table: RecipeDocument) -> Part:
    protocol = Protocol.from_table(recipe_table.protocol, "protocol")
    protocol.check()
    arms: dict[str, StepTables] = {}
    for name, table in recipe_table.arms.items():
        if name == MAJORITY:
            raise UserError(f"arms.{name}: every study has that arm already. Choose another name.")
        if table is not False:
            arms |= _expand_grid(name, _resolve_arm(recipe_table, name))
    if not arms:
        raise UserError("Every arm is switched off.")
    datasets = list(dict.fromkeys(recipe_table.datasets))
    shared_fields = recipe_table.model_dump(include={"optional", "show", "bias", "note", "inputs"})
    return Part(
        title,
        datasets,
        recipe_table.metric,
        protocol,
        arms,
        _get_tested_pairs(recipe_table, arms),
        **shared_fields,
    )


def _parse_toml(text: str) -> dict[str, Any]:
    try:
        document = tomllib.loads(text)
        if _get_nesting_depth(document) <= MAX_NESTING_DEPTH:
            return document
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"This is not valid TOML. {error}.") from None
    except RecursionError:
        pass
    raise UserError(
        f"Its tables and lists are nested deeper than the limit of {MAX_NESTING_DEPTH}."
    )


def _get_nesting_depth(value: object) -> int:
    if not isinstance(value, dict | list) or not value:
        return 0
    children = value.values() if isinstance(value, dict) else value
    return 1 + max(map(_get_nesting_depth, children))


def _resolve_arm(recipe_table: RecipeDocument, name: str) -> dict[str, Any]:
    """Merge an arm over the arm named by `like`, and its steps over the defaults in `every`."""
    table = require_table(recipe_table.arms[name], f"arms.{name}")
    if (like := table.pop("like", None)) is not None:
        base_arms = [
            key
            for key, arm in recipe_table.arms.items()
            if isinstance(arm, dict) and "like" not in arm
        ]
        if like not in base_arms:
            raise make_choice_error(f"arm for arms.{name}.like named", like, base_arms)
        table = merge_tables(recipe_table.arms[like], table)
    steps: dict[str, Any] = {}
    for key, options in table.items():
        defaults = recipe_table.every.get(key.partition("-")[0], {})
        if key == "train" and isinstance(options, dict):
            # The defaults in `every.train` do not apply to an arm that uses a different model.
            if options.get("model", defaults.get("model")) != defaults.get(
                "model", options.get("model")
            ):
                defaults = {}
            elif "tune" in recipe_table.every and "tune" not in table:
                steps["tune"] = recipe_table.every["tune"]
        if options is not False:
            steps[key] = merge_tables(defaults, options) if isinstance(options, dict) else options
    return steps


def _expand_grid(name: str, table: dict[str, Any]) -> dict[str, StepTables]:
    """Return one arm for each combination of the values in the arm's grid."""
    grid = flatten_table(require_table(table.pop("grid", {}), f"arms.{name}.grid"))
    if "model" in table:
        raise UserError(f"arms.{name}.model belongs to a step. Write train.model instead.")
    for key in table.keys() & RecipeDocument.model_fields:
        raise UserError(
            f"arms.{name}.{key} belongs at the top of the file, above the first [table]."
        )
    steps = {key: require_table(options, f"arms.{name}.{key}") for key, options in table.items()}
    for key, values in grid.items():
        if key.partition(".")[0] not in steps or key.count(".") != 1:
            raise UserError(
                f"arms.{name}.grid.{key} must name one of the arm's steps and an option, "
                "as in grid.train.lr."
            )
        if not isinstance(values, list) or not values:
            raise UserError(f"arms.{name}.grid.{key} cannot be {values!r}. Give a list of values.")
    if math.prod(map(len, grid.values())) > MAX_ARM_COUNT:
        raise UserError(
            f"arms.{name}.grid has more combinations than the limit of {MAX_ARM_COUNT}."
        )
    arms = {}
    for values in product(*grid.values()):
        arm_steps = steps
        name_parts = [name]
        for key, value in zip(grid, values, strict=True):
            step, option = key.split(".")
            arm_steps = merge_tables(arm_steps, {step: {option: value}})
            is_unique = sum(other.endswith(f".{option}") for other in grid) == 1
            if len(grid[key]) > 1:
                name_parts.append(f"{option if is_unique else key}={value}")
        arms[" ".join(name_parts)] = arm_steps
    return arms


def _get_tested_pairs(
    recipe_table: RecipeDocument, arms: dict[str, StepTables]
) -> list[tuple[str, str]]:
    baseline = recipe_table.baseline or next(iter(arms))
    if baseline not in arms:
        raise make_choice_error("arm for baseline named", baseline, arms)
    pairs = [(baseline, name) for name in arms if name != baseline]
    for pair in recipe_table.compare:
        if len(set(pair)) != 2 or len(pair) != 2:
            raise UserError(f"compare has {pair!r}. Give pairs of two different arms.")
        for name in pair:
            if name not in arms and recipe_table.arms.get(name) is not False:
                raise make_choice_error("arm for compare named", name, arms)
        if set(pair) <= set(arms) and set(pair) not in map(set, pairs):
            pairs.append((pair[0], pair[1]))
    return pairs
