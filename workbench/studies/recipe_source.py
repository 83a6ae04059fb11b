"""Locate a study's recipe: a file, a built-in recipe in the package, or a stored study."""

import json
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from jobs.errors import UserError, make_choice_error
from jobs.outputs import write_file
from workbench.data.columns import ImportOptions
from workbench.data.formats.source import SourceFile, prefix_errors
from workbench.sibling_packages import ASSETS
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.catalog import open_catalog
from workbench.workspace.names import derive_dataset_name, validate_name

MAX_RECIPE_CHARACTERS = 1_000_000


def load_builtin_recipes() -> dict[str, str]:
    """Return the text of each recipe that ships with the package, by name."""
    paths = sorted((ASSETS / "studies").iterdir(), key=lambda path: path.name)
    return {
        path.name.removesuffix(".toml"): path.read_text(encoding="utf-8")
        for path in paths
        if path.name.endswith(".toml")
    }


def get_recipe_title(text: str) -> str:
    return str(tomllib.loads(text).get("title", ""))


def copy_recipe(
    name: str, path: Path, datasets: list[str], root: Path | None = None, *, overwrite: bool = False
) -> None:
    """Copy a built-in recipe. It is edited as text, to keep its comments.

    Args:
        name: The built-in recipe.
        path: The output file.
        datasets: Replacement datasets, each as `NAME` or `NAME=OTHER`.
        root: The workspace, which `path` must be outside of.
        overwrite: Whether to replace an existing file.

    Raises:
        UserError: `name` is unknown, or `path` exists or is inside a workspace.
    """
    from workbench.studies.recipe import read_recipe

    recipes = load_builtin_recipes()
    if name not in recipes:
        raise make_choice_error("built-in recipe", name, recipes)
    text = recipes[name]
    read_recipe(text, datasets=datasets)
    replacements = dict(item.split("=", 1) for item in datasets if "=" in item)

    def replace_names(match: re.Match[str]) -> str:
        return re.sub(
            '"(.*?)"', lambda old: _format_toml_value(replacements.get(old[1], old[1])), match[0]
        )

    text = re.sub(r'\bdataset = ".*?"|\bdatasets = \[.*?]', replace_names, text)
    if plain_names := [item for item in datasets if "=" not in item]:
        text = re.sub(
            r"(?m)^datasets = .*",
            lambda _: f"datasets = {_format_toml_value(plain_names)}",
            text,
            count=1,
        )
    with write_file(path, root, kind=None, overwrite=overwrite) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def _format_toml_value(names: str | list[str]) -> str:
    return json.dumps(names, ensure_ascii=False)


@dataclass(frozen=True)
class RecipeSource:
    """A recipe's text and origin, with the study name, scale and datasets to run it with."""

    name: str
    text: str
    path: str | None = None
    scale: str | None = None
    datasets: list[str] = field(default_factory=list)

    @property
    def origin(self) -> str:
        """The file name or recipe name that prefixes error messages."""
        return Path(self.path).name if self.path else self.name


def find_recipe_source(
    workspace: BaseWorkspace,
    recipe: str | Path,
    *,
    name: str | None = None,
    scale: str | None = None,
    datasets: Sequence[str] = (),
) -> RecipeSource:
    """Resolve `recipe` as a file, a stored study or a built-in recipe, in that order.

    A stored study uses the current text of its file, or its stored text if the file is gone.

    Raises:
        UserError: `recipe` is unknown, or the study name is invalid or belongs to another file.
    """
    path = Path(recipe).expanduser()
    builtin_recipes = load_builtin_recipes()
    studies = {}
    if workspace.exists:
        with open_catalog(workspace.root) as catalog:
            studies = catalog.get_study_plans()
    if path.is_file():
        source = RecipeSource(
            derive_dataset_name(path), _read_recipe_file(path), str(path.resolve())
        )
    elif str(recipe) in studies:
        source = RecipeSource(**studies[str(recipe)]["source"])
        if source.path and Path(source.path).is_file():
            source = replace(source, text=_read_recipe_file(Path(source.path)))
    elif str(recipe) in builtin_recipes:
        source = RecipeSource(str(recipe), builtin_recipes[str(recipe)])
    else:
        raise make_choice_error(
            "recipe file, study or built-in recipe", str(recipe), [*studies, *builtin_recipes]
        )
    if scale not in (None, source.scale):
        stem = source.name.removesuffix(f"-{source.scale}")
        source = replace(source, scale=scale, name=stem if scale == "paper" else f"{stem}-{scale}")
    selected_datasets = list(datasets) or source.datasets
    previous_path = studies.get(source.name, {}).get("source", {}).get("path")
    if name is None and previous_path not in (None, source.path) and Path(previous_path).is_file():
        raise UserError(f"The study {source.name} is from {previous_path}. Give this one a --name.")
    return replace(
        source, name=validate_name("study", name or source.name), datasets=selected_datasets
    )


def _read_recipe_file(path: Path) -> str:
    with prefix_errors(path.name), SourceFile(path, ImportOptions()).open_text() as stream:
        text = stream.read(MAX_RECIPE_CHARACTERS + 1)
        if len(text) > MAX_RECIPE_CHARACTERS:
            raise UserError(
                f"It is longer than a recipe's limit of {MAX_RECIPE_CHARACTERS:,} characters."
            )
        return text
