"""Dialogs that audit, profile, transform and generate from a dataset, and measure bias."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.content import Content
from textual.suggester import SuggestFromList

from jobs.job import Job
from screens.main_screen import MainScreen
from screens.tasks import report_progress
from screens.widgets.dialogs import SelectDialog
from screens.widgets.form import Field, Form, PreviewForm
from screens.widgets.line_input import NameSuggester
from screens.widgets.text import escape_paragraph
from workbench.corpus.audit import request_audit
from workbench.corpus.bias import request_bias
from workbench.corpus.generation.job import GenerateOptions, plan_generation
from workbench.corpus.profile.job import ProfileOptions, request_profile
from workbench.corpus.transform import TransformOptions, transform_dataset
from workbench.models.contract import Config
from workbench.models.options import build_config, list_config_options
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.dataset import Dataset
from workbench.workspace.domains import find_default_domain_column
from workbench.workspace.run import Run
from workbench.workspace.split import Split

# The estimate is updated on every key press, so it reads at most this many rows.
MAX_ESTIMATED_ROWS = 20_000


class OptionsForm[T](Form[T]):
    """A form with a field for each option of `config_type`."""

    DEFAULT_CSS = "OptionsForm #options { height: auto; max-height: 55vh; }"
    config_type: ClassVar[type[Config]]

    def __init__(self, workspace: BaseWorkspace, split: Split, verb: str) -> None:
        super().__init__(f"{verb.capitalize()} {split.manifest.name}", verb.split()[0])
        self.workspace = workspace
        self.split = split
        self.source = split.manifest.name

    def make_option_fields(self, **initial_values: str) -> VerticalScroll:
        """Return a field for each option. `initial_values` override the defaults."""
        names = [
            *self.split.table.column_names,
            *(manifest.name for manifest in self.workspace.list_manifests()),
        ]
        fields = [
            Field(
                option.key,
                initial_values.get(option.key, option.default_text),
                option.help,
                option.choices,
                "",
                SuggestFromList(names),
            )
            for option in list_config_options(self.config_type)
        ]
        return VerticalScroll(*fields, id="options", can_focus=False)

    def get_options(self, values: dict[str, str]) -> dict[str, str]:
        """Return the non-empty options in `values`."""
        return {key: values[key] for key in self.config_type.model_fields if values[key]}


class TransformForm(OptionsForm[tuple[Dataset, Sequence[str]]]):
    """Transforms a dataset. Returns the new dataset, and warnings for the user."""

    config_type = TransformOptions

    def compose_fields(self) -> ComposeResult:
        yield Field("name", f"{self.source}-2", "The new dataset's name. The rest apply in order.")
        yield self.make_option_fields()

    def process_values(self, values: dict[str, str]) -> tuple[Dataset, Sequence[str]]:
        notes: list[str] = []
        config = build_config(TransformOptions, "transform", self.get_options(values))
        dataset = transform_dataset(
            self.workspace, self.source, values["name"], config, notes.append, report_progress
        )
        return dataset, notes


class GenerateForm(OptionsForm[Job], PreviewForm[Job]):
    """Submits a generation job, and previews its token count and cost."""

    DEFAULT_CSS = """
    GenerateForm #outlook { height: 3; }
    GenerateForm #options { max-height: 45vh; }
    """
    config_type = GenerateOptions

    def compose_fields(self) -> ComposeResult:
        yield Field(
            "name",
            f"{self.source}-generated",
            "The new dataset's name. Press ↓ for more options, such as a budget.",
        )
        yield self.make_option_fields(split=self.split.name)
        yield self.preview_panel

    def build_preview(self, values: dict[str, str]) -> list[Content]:
        options = {"model": "any"} | self.get_options(values)
        # A half-typed name is not looked up on the hub.
        generation = plan_generation(self.workspace, self.source, options, find_model=False)
        row_count = len(generation.dataset.split(generation.options.split or None))
        if (
            row_count := min(row_count, generation.options.limit or row_count)
        ) <= MAX_ESTIMATED_ROWS:
            return [escape_paragraph(generation.estimate(), "bold")]
        limited_options = generation.options.model_copy(update={"limit": MAX_ESTIMATED_ROWS})
        estimate = replace(generation, options=limited_options).estimate()
        return [escape_paragraph(f"Only the first rows of {row_count:,}: {estimate}", "bold")]

    def process_values(self, values: dict[str, str]) -> Job:
        generation = plan_generation(self.workspace, self.source, self.get_options(values))
        return generation.submit(self.workspace, values["name"])


class ProfileForm(OptionsForm[Job]):
    """Submits a job that profiles one corpus or compares two."""

    config_type = ProfileOptions

    def compose_fields(self) -> ComposeResult:
        help_text = "A dataset, optionally with /SPLIT and :COLUMN."
        splits = [
            f"{manifest.name}/{name}"
            for manifest in self.workspace.list_manifests()
            for name in manifest.splits
        ]
        original_corpus = (
            f"{self.split}:original" if "original" in self.split.table.column_names else ""
        )
        yield Field("corpus", str(self.split), help_text, suggester=SuggestFromList(splits))
        yield Field(
            "beside",
            original_corpus,
            help_text,
            placeholder="none",
            suggester=SuggestFromList(splits),
        )
        yield self.make_option_fields()

    def process_values(self, values: dict[str, str]) -> Job:
        corpora = list(filter(None, [values["corpus"], values["beside"]]))
        config = build_config(ProfileOptions, "profile", self.get_options(values))
        return request_profile(self.workspace, corpora, config)


class BiasForm(Form[Job]):
    """Submits a gender bias job. `get_selected_run` supplies the default run."""

    def __init__(
        self, workspace: BaseWorkspace, split: Split, get_selected_run: Callable[[], Run | None]
    ) -> None:
        super().__init__(f"Gender bias on {split}", "measure")
        self._workspace = workspace
        self._split = split
        self._get_selected_run = get_selected_run

    def compose_fields(self) -> ComposeResult:
        names = NameSuggester(lambda: (run.name for run in reversed(self._workspace.runs())))
        yield Field("runs", "", "Several are tested against the first.", (), "the one shown", names)
        yield Field("positive", "", "The label whose probability is the polarity.", (), "inferred")

    def process_values(self, values: dict[str, str]) -> Job:
        runs = values["runs"].replace(",", " ").split()
        split = self._split
        if not runs and (selected_run := self._get_selected_run()):
            runs = [selected_run.name]
        return request_bias(
            self._workspace, runs, split.manifest.name, split.name, values["positive"]
        )


async def audit_dataset(screen: MainScreen) -> None:
    """Ask for the domain column, and audit the open dataset for shortcuts."""
    app = screen.workbench_app
    dataset = screen.dataset
    roles = vars(dataset.manifest.columns).values()
    columns = [name for name in screen.split.table.column_names if name not in roles]
    choices = {name: name for name in filter(None, [find_default_domain_column(dataset)])}
    choices |= {"(none)": ""} | {name: name for name in columns}

    def start_audit(domain: str) -> None:
        request = partial(request_audit, app.workspace, dataset.name, domain)
        screen.run_write("queueing the audit", request, app.notifier.show_analysis)

    if dataset.task.kind == "text":
        choices = {"(none)": ""}
    await screen.show_dialog(
        SelectDialog("Audit: which column has the domains?", choices), start_audit
    )


async def profile_corpus(screen: MainScreen) -> None:
    """Open the profile form, and show the report when its job is done."""
    form = ProfileForm(screen.workbench_app.workspace, screen.split, "profile")
    await screen.show_dialog(form, screen.workbench_app.notifier.show_analysis)


async def open_transform_form(screen: MainScreen) -> None:
    """Open the transform form, and then the new dataset."""

    def open_result(result: tuple[Dataset, Sequence[str]]) -> None:
        dataset, notes = result
        screen.workbench_app.open_split(dataset.split())
        for note in notes:
            screen.workbench_app.show_message(note, "warning")

    await screen.show_dialog(
        TransformForm(screen.workbench_app.workspace, screen.split, "transform"), open_result
    )


async def generate_texts(screen: MainScreen) -> None:
    """Open the generation form, and await its job."""

    def report_start(job: Job) -> None:
        screen.workbench_app.await_job(job)
        screen.workbench_app.show_message(
            f"Generating {job.name}. It opens when it is done; J shows its job."
        )

    await screen.show_dialog(
        GenerateForm(screen.workbench_app.workspace, screen.split, "generate from"), report_start
    )


async def measure_bias(screen: MainScreen) -> None:
    """Open the bias form, and show the report when its job is done."""
    app = screen.workbench_app
    split = screen.split
    await screen.show_dialog(
        BiasForm(app.workspace, split, partial(app.get_selected_run, split)),
        app.notifier.show_analysis,
    )
