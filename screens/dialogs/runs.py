"""Dialogs that train, choose, evaluate and import a run, and predict a file with it."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.suggester import SuggestFromList

from jobs.errors import UserError
from jobs.job import Job
from screens.dialogs.overwrite import OutputForm
from screens.dialogs.placement import apply_placement, make_placement_field
from screens.main_screen import MainScreen
from screens.widgets.dialogs import ChoiceSet, SelectDialog
from screens.widgets.form import Field, Form
from screens.widgets.line_input import NameSuggester, PathSuggester
from workbench.display import format_count
from workbench.models import registry
from workbench.models.options import Option, check_leading_zeros
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.dataset import Dataset
from workbench.workspace.manifest import RunSpec
from workbench.workspace.names import derive_dataset_name
from workbench.workspace.run import Run
from workbench.workspace.run_planning import list_supported_models
from workbench.workspace.score_reports import describe_out_of_fold_cost
from workbench.workspace.split import Split

NO_DEV = "(none)"


def _parse_seed(value: str) -> int:
    if not value.isdecimal():
        raise UserError(f"The seed is {value!r}, and must be a whole number.")
    check_leading_zeros("The seed", value)
    return int(value)


class TrainForm(Form[Run]):
    """Submits a training job, and returns its run. `template` prefills the fields."""

    DEFAULT_CSS = "TrainForm #options { height: auto; max-height: 40vh; margin-top: 1; }"

    def __init__(
        self,
        workspace: BaseWorkspace,
        dataset: Dataset,
        template: RunSpec | None = None,
        title: str = "Train",
    ) -> None:
        super().__init__(title, "start")
        self._workspace = workspace
        self._template = template
        names = [manifest.name for manifest in workspace.list_manifests()]
        initial_model = template.model if template else list_supported_models(dataset.task)[0]
        self._model = Field(
            "model", initial_model, registry.get_summary(initial_model), registry.list_model_names()
        )
        self._dataset = Field("dataset", dataset.name, "Its corrections are applied.", names)
        self._train = Field("train on", "", "The split to fit.", [""])
        self._dev = Field("validate on", "", "The split that is scored during training.", [""])
        option_fields = map(self._build_option_field, registry.list_options(initial_model))
        self._options = VerticalScroll(*option_fields, id="options", can_focus=False)

    def compose_fields(self) -> ComposeResult:
        yield self._model
        yield self._dataset
        yield self._train
        yield self._dev
        yield Field("name", help="By default the model's name and a number.")
        yield Field(
            "seed",
            str(self._template.seed if self._template else 0),
            "The same seed gives the same run.",
        )
        yield make_placement_field(self._workspace)
        yield self._options

    def on_mount(self) -> None:
        self.handle_change(self._dataset)

    def handle_change(self, field: Field) -> None:
        if field is self._model:
            field.help = registry.get_summary(field.value)
            self.show_message(field.help)
            self._options.remove_children()
            self._options.mount_all(
                map(self._build_option_field, registry.list_options(field.value))
            )
        elif field is self._dataset:
            dataset = self._workspace.dataset(field.value)
            self._train.set_choices(list(dataset.splits), dataset.split().name)
            default_dev = (
                dataset.dev_split_name if dataset.dev_split_name != self._train.value else None
            )
            self._set_dev_choices(dataset, default_dev)
            if (template := self._template) and template.dataset.layout.name == dataset.name:
                self._train.set_choices(
                    [*dict.fromkeys([*dataset.splits, " ".join(template.train)])],
                    " ".join(template.train),
                )
                self._set_dev_choices(dataset, template.dev)

    def _set_dev_choices(self, dataset: Dataset, dev: str | None) -> None:
        choices = list(dataset.splits) if dev else [*dataset.splits, NO_DEV]
        self._dev.set_choices(choices, dev or NO_DEV)

    def _list_base_models(self) -> list[str]:
        return [run.name for run in reversed(self._workspace.runs()) if run.spec.can_be_base]

    def _get_initial_value(self, option: Option) -> str:
        config = (
            self._template.config
            if self._template and self._template.model == self._model.value
            else {}
        )
        return replace(option, default=config.get(option.key, option.default)).default_text

    def _build_option_field(self, option: Option) -> Field:
        base_models = NameSuggester(self._list_base_models) if option.key.endswith("base") else None
        value = self._get_initial_value(option)
        return Field(option.key, value, option.help, option.choices, "automatic", base_models)

    def process_values(self, values: dict[str, str]) -> Run:
        options = registry.list_options(values["model"])
        return apply_placement(self._workspace, values).train(
            values["dataset"],
            values["model"],
            {
                option.key: values[option.key]
                for option in options
                if values[option.key] not in ("", option.default_text)
            },
            name=values["name"] or None,
            seed=_parse_seed(values["seed"]),
            splits=values["train on"].split(),
            dev=None if values["validate on"] == NO_DEV else values["validate on"],
        )


class RetrainForm(TrainForm):
    """Starts from a run's settings. With the same model and splits, the two runs are compared."""

    def __init__(self, workspace: BaseWorkspace, dataset: Dataset, run: Run) -> None:
        super().__init__(workspace, dataset, run.spec, f"Retrain {run.name}")
        self._run = run

    def process_values(self, values: dict[str, str]) -> Run:
        spec = self._run.spec
        previous = {
            "model": spec.model,
            "dataset": spec.dataset.layout.name,
            "train on": " ".join(spec.train),
            "validate on": spec.dev or NO_DEV,
        }
        if any(values[key] != value for key, value in previous.items()):
            return super().process_values(values)
        changed_options = {
            option.key: values[option.key] or option.default
            for option in registry.list_options(spec.model)
            if values[option.key] != self._get_initial_value(option)
        }
        return apply_placement(self._workspace, values).retrain(
            self._run,
            changed_options,
            name=values["name"] or None,
            seed=_parse_seed(values["seed"]),
        )


class EvaluationRequest(NamedTuple):
    """What to evaluate a run on. `job` computes the predictions, if they are missing."""

    split: Split
    fpr: float | None
    job: Job | None
    positive: str


def _parse_fraction(values: dict[str, str], key: str) -> float | None:
    try:
        if not values[key] or 0 <= float(values[key]) <= 1:
            return float(values[key]) if values[key] else None
    except ValueError:
        pass
    raise UserError(f"{key} is {values[key]!r}, and must be a number from 0 to 1.")


def _parse_path(values: dict[str, str], key: str) -> Path:
    if not (values[key] and (path := Path(values[key]).expanduser()).exists()):
        raise UserError(f"{values[key]!r} is not a file.")
    return path.absolute()


def _build_positive_field() -> Field:
    return Field("positive", help="The positive label of a binary task.", placeholder="inferred")


class EvalForm(Form[EvaluationRequest]):
    """Asks for a split to evaluate `run` on, and queues any missing predictions."""

    def __init__(self, workspace: BaseWorkspace, run: Run) -> None:
        super().__init__(f"Score {run.name}", "score")
        self._workspace = workspace
        self._run = run

    def compose_fields(self) -> ComposeResult:
        names = SuggestFromList([manifest.name for manifest in self._workspace.list_manifests()])
        dataset_name = self._run.spec.dataset.layout.name
        yield Field(
            "dataset",
            dataset_name,
            "Any dataset with the run's labels. Corrections apply.",
            suggester=names,
        )
        yield Field("split", help="A split's name.", placeholder="dev, test or the first")
        help_text = "Also find the threshold for this maximum false-positive rate."
        yield Field("fpr", help=help_text, placeholder="none")
        yield _build_positive_field()

    def process_values(self, values: dict[str, str]) -> EvaluationRequest:
        run = self._run
        dataset = self._workspace.dataset(values["dataset"])
        split = dataset.split(values["split"] or dataset.scoring_split_name)
        fpr = _parse_fraction(values, "fpr")
        if fpr in (0, 1):
            raise UserError(f"fpr is {fpr:g}, and must be above 0 and below 1, such as 0.01.")
        if fpr is not None or values["positive"]:
            run.get_positive_label(values["positive"], split)
        if run.is_costly(split):
            raise UserError(f"{describe_out_of_fold_cost(run, split)} In Annotate, F starts that.")
        job = run.request_predictions(split) if run.needs_prediction_job(split) else None
        return EvaluationRequest(split, fpr, job, values["positive"])


class PredictForm(OutputForm[Job]):
    """Queues the `predict` command, since the app's process never loads a model."""

    def __init__(self, workspace: BaseWorkspace, run: Run) -> None:
        super().__init__(f"Predict a file with {run.name}", "queue")
        run.check_has_model()
        self._workspace = workspace
        self._run = run

    def compose_fields(self) -> ComposeResult:
        yield Field(
            "texts", help="Any file that can be imported. Tab completes.", suggester=PathSuggester()
        )
        help_text = "It gets a line of JSON for each row."
        yield Field(
            "file", f"{self._run.name}-predictions.jsonl", help_text, suggester=PathSuggester()
        )
        yield Field("text", help="The column that holds the text.", placeholder="inferred")
        yield Field("pair", help="The second text, or the question.", placeholder="inferred")
        yield Field("threshold", help="For a run with two labels.", placeholder="the run's")
        yield _build_positive_field()
        yield make_placement_field(self._workspace)

    def write_output(self, values: dict[str, str], overwrite: bool) -> Job:
        from workbench.workspace.predicting.jsonl_output import check_destination, check_positive

        input_path = _parse_path(values, "texts")
        output_path = Path(values["file"]).expanduser().absolute()
        name = self._run.name
        check_positive(self._run, _parse_fraction(values, "threshold"), values["positive"])
        check_destination(output_path, input_path, overwrite, self._workspace.root)
        keys = ("text", "pair", "threshold", "positive")
        options = [f"--{key}={values[key]}" for key in keys if values[key]]
        if overwrite:
            options.append("--overwrite")
        executable = [sys.executable, "-P", "-m", "workbench", "-w", str(self._workspace.root)]
        command = [
            *executable,
            "predict",
            f"--out={output_path}",
            *options,
            "--",
            name,
            str(input_path),
        ]
        return apply_placement(self._workspace, values).run_command(
            command, f"{name} → {output_path.name}"
        )


class ImportRunForm(Form[Run]):
    """Imports another tool's predictions as a run."""

    def __init__(self, workspace: BaseWorkspace, dataset: Dataset) -> None:
        super().__init__("Import another tool's predictions", "import")
        self._workspace = workspace
        self._dataset = dataset

    def compose_fields(self) -> ComposeResult:
        names = [manifest.name for manifest in self._workspace.list_manifests()]
        help_text = "JSON Lines, CSV or CoNLL, in the split's order. Tab completes."
        yield Field("file", help=help_text, suggester=PathSuggester())
        yield Field("name", help="What to call the run.", placeholder="the file's name")
        yield Field("dataset", self._dataset.name, "The dataset that was predicted.", names)
        yield Field("split", help="A split's name.", placeholder="dev, test or the first")
        yield Field("label", help="The column that holds the predictions.", placeholder="inferred")

    def process_values(self, values: dict[str, str]) -> Run:
        path = _parse_path(values, "file")
        name = values["name"] or derive_dataset_name(path)
        split = values["split"] or None
        return self._workspace.import_run(
            path, values["dataset"], name, split, label=values["label"] or None
        )


def list_run_choices(runs: list[Run]) -> ChoiceSet[str]:
    """Return the names of `runs` as dialog choices. Raise `UserError` if there are none."""
    if not runs:
        raise UserError("No finished run has these labels. Close this, and press t to train one.")
    hints = {
        run.name: f"{run.spec.model} on {run.spec.dataset.layout.name}, "
        f"after {format_count(run.spec.dataset.version, 'correction')}"
        for run in runs
    }
    return {name: name for name in hints}, hints


async def choose_run(screen: MainScreen) -> None:
    """Ask for the run whose predictions are shown."""
    app = screen.workbench_app
    split = screen.split
    dialog = SelectDialog[str].from_loader(
        "Show the predictions of",
        lambda: list_run_choices(app.workspace.list_compatible_runs(split)),
    )
    await screen.show_dialog(dialog, lambda name: app.navigate(run=name))


async def open_train_form(screen: MainScreen, show_job: bool = True) -> None:
    """Open the training form.

    With `show_job`, switch to the new job. Otherwise stay on `screen`, which shows the new run's
    predictions when it is done.
    """

    app = screen.workbench_app
    callback: Callable[[Run], None] = (
        app.show_run_job if show_job else lambda _: app.navigate(run=None)
    )
    await screen.show_dialog(TrainForm(app.workspace, screen.dataset), callback)


async def open_predict_dialog(screen: MainScreen) -> None:
    """Open the prediction dialog for the selected run, or else the newest fitted run."""
    from screens.dialogs.predict import PredictDialog

    app = screen.workbench_app
    split = screen.split

    def find_fitted_run() -> Run:
        dataset_runs = [
            run
            for run in app.workspace.runs()
            if run.spec.dataset.layout.name == split.manifest.name
        ]
        for run in filter(None, [app.get_selected_run(split), *reversed(dataset_runs)]):
            if run.directory.has_model():
                return run
        raise UserError("No run has been fitted on this dataset. Press t to train one.")

    screen.show_dialog_after_read(
        "finding the run", find_fitted_run, lambda run: screen.show_dialog(PredictDialog(run))
    )


async def import_predictions(screen: MainScreen) -> None:
    """Open the form that imports predictions, and show the resulting job."""

    await screen.show_dialog(
        ImportRunForm(screen.workbench_app.workspace, screen.dataset),
        screen.workbench_app.show_run_job,
    )
