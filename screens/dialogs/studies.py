"""Dialogs that start, cancel and delete a study, copy a recipe and write a report."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from textual.app import ComposeResult
from textual.content import Content

from screens.compare.model import ComparisonTarget, build_report
from screens.dialogs.overwrite import OutputForm
from screens.dialogs.placement import apply_placement, make_placement_field
from screens.widgets.form import Field, PreviewForm
from screens.widgets.line_input import PathSuggester
from screens.widgets.text import escape_paragraph
from workbench.comparison.report import Report
from workbench.studies.launch import launch_study, plan_study
from workbench.studies.plan import Plan
from workbench.studies.recipe import read_recipe
from workbench.studies.recipe_source import (
    RecipeSource,
    copy_recipe,
    find_recipe_source,
    load_builtin_recipes,
)
from workbench.studies.study import find_study
from workbench.workspace.base import BaseWorkspace

if TYPE_CHECKING:
    from screens.compare.screen import CompareScreen


class StudyForm(PreviewForm[str]):
    """Starts a study and previews its plan. Returns the study's name."""

    DEFAULT_CSS = "StudyForm #outlook { height: 42vh; }"

    def __init__(self, workspace: BaseWorkspace, open_dataset: str | None, study: str = "") -> None:
        super().__init__("Run a study", "start")
        self._workspace = workspace
        self._open_dataset = open_dataset
        self._study = study
        self._recipe_names = list(load_builtin_recipes())

    def compose_fields(self) -> ComposeResult:
        help_text = f"A TOML file, a study, or a built-in recipe: {', '.join(self._recipe_names)}."
        yield Field("recipe", self._study or "scandinavian", help_text, suggester=PathSuggester())
        help_text = "A built-in recipe has paper and quick. quick takes minutes on a CPU."
        yield Field("scale", "", help_text, placeholder="quick for a built-in recipe")
        help_text = "Overrides the recipe's. Separate with spaces. NAME=OTHER replaces one."
        yield Field(
            "datasets", "", help_text, placeholder=f"{self._open_dataset} for a built-in recipe"
        )
        yield make_placement_field(self._workspace)
        yield self.preview_panel

    def build_preview(self, values: dict[str, str]) -> list[Content]:
        source, plan = self._plan_study(values)
        return [escape_paragraph(source.name, "bold"), *map(escape_paragraph, plan.format_lines())]

    def _plan_study(self, values: dict[str, str]) -> tuple[RecipeSource, Plan]:
        recipe = values["recipe"]
        scale = values["scale"]
        datasets = values["datasets"].split()
        if recipe in self._recipe_names and recipe != self._study:
            scale = scale or "quick"
            parts = read_recipe(load_builtin_recipes()[recipe], scale).parts
            # The open dataset replaces a recipe's only dataset, if the workspace lacks that.
            (first, *others) = dict.fromkeys(name for part in parts for name in part.datasets)
            if self._open_dataset and not (
                datasets or others or self._workspace.find_manifest(first)
            ):
                datasets = [self._open_dataset]
        source = find_recipe_source(self._workspace, recipe, scale=scale or None, datasets=datasets)
        return source, plan_study(self._workspace, source)

    def process_values(self, values: dict[str, str]) -> str:
        return launch_study(
            apply_placement(self._workspace, values), *self._plan_study(values)
        ).name


class RecipeForm(OutputForm[str]):
    """Copies a built-in recipe to a file. Returns a message for the user."""

    def __init__(self) -> None:
        super().__init__("Copy a built-in recipe, to edit", "write")

    def compose_fields(self) -> ComposeResult:
        recipe_names = list(load_builtin_recipes())
        yield Field("recipe", recipe_names[0], "It has comments that explain it.", recipe_names)
        yield Field(
            "file", help="A new file.", placeholder="RECIPE.toml", suggester=PathSuggester()
        )
        yield Field("datasets", help="Separate several with spaces.", placeholder="the recipe's")

    def write_output(self, values: dict[str, str], overwrite: bool) -> str:
        path = Path(values["file"] or f"{values['recipe']}.toml").expanduser()
        datasets = values["datasets"].split()
        root = self.get_workspace_root()
        copy_recipe(values["recipe"], path, datasets, root, overwrite=overwrite)
        return f"Wrote {path}. Edit it; then press n, and give it as the recipe."


class ReportForm(OutputForm[str]):
    """Writes a comparison report to a directory. Returns a message for the user."""

    def __init__(self, name: str, build_report: Callable[[], Report]) -> None:
        super().__init__("Write a report", "write")
        self._default_directory = f"{name}-report"
        self._build_report = build_report

    def compose_fields(self) -> ComposeResult:
        help_text = "Markdown, LaTeX, CSV, JSON and the figures. It replaces an unedited report."
        yield Field("directory", self._default_directory, help_text, suggester=PathSuggester())
        yield Field("figures", "svg", "The format of the loss and score figures.", ["svg", "png"])

    def write_output(self, values: dict[str, str], overwrite: bool) -> str:
        paths = self._build_report().write(
            values["directory"], values["figures"], overwrite=overwrite
        )
        return f"Wrote {', '.join(path.name for path in paths)} in {paths[0].parent.absolute()}."


async def start_study(screen: "CompareScreen", rerun: bool = False) -> None:
    """Open the study form. With `rerun`, prefill it with the selected study."""
    study = (screen.study or "") if rerun else ""
    form = StudyForm(screen.workbench_app.workspace, screen.split.manifest.name, study)
    await screen.show_dialog(form, lambda name: screen.set_target(ComparisonTarget(study=name)))


async def open_recipe_form(screen: "CompareScreen") -> None:
    """Open the form that copies a built-in recipe."""
    await screen.show_dialog(RecipeForm(), screen.workbench_app.show_message)


async def open_report_form(screen: "CompareScreen") -> None:
    """Open the report form for the open comparison."""
    if target := screen.target:
        build = partial(build_report, screen.workbench_app.workspace, target)
        await screen.show_dialog(
            ReportForm(screen.study or "runs", build), screen.workbench_app.show_message
        )


async def cancel_study(screen: "CompareScreen") -> None:
    """Cancel the selected study, after a confirmation."""
    workspace = screen.workbench_app.workspace
    name = screen.study or ""
    await screen.confirm(
        f"Stop {name}? Finished steps are kept, and r resumes it.",
        lambda: screen.run_write("stopping", lambda: find_study(workspace, name).cancel()),
    )


async def delete_study(screen: "CompareScreen") -> None:
    """Delete the selected study, after a confirmation."""
    workspace = screen.workbench_app.workspace
    name = screen.study or ""

    def remove() -> None:
        screen.run_write(
            "deleting",
            lambda: find_study(workspace, name).delete(),
            lambda _: screen.set_target(None),
        )

    await screen.confirm(f"Delete {name}, and the fits that no other study uses?", remove)
