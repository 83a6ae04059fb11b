"""Dialogs that choose, import, download, split, export and delete a dataset."""

from functools import partial
from pathlib import Path

from jobs.job import Job
from screens.main_screen import MainScreen
from screens.widgets.dialogs import ChoiceSet, InputDialog, SelectDialog
from workbench.display import format_count
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.dataset import Dataset
from workbench.workspace.split import Split


def list_split_choices(workspace: BaseWorkspace) -> ChoiceSet[Split]:
    """Return every split of `workspace` by name, and a hint for each."""
    choices = {
        str(split): split for dataset in workspace.datasets() for split in dataset.splits.values()
    }
    hints = {
        name: f"{format_count(len(split), 'row')}; {split.manifest.task}"
        for name, split in choices.items()
    }
    return choices, hints


async def choose_dataset(screen: MainScreen) -> None:
    """Ask for a dataset and split, and open it."""
    await screen.show_dialog(
        SelectDialog.from_loader(
            "Dataset", partial(list_split_choices, screen.workbench_app.workspace)
        ),
        screen.workbench_app.open_split,
    )


def open_file(screen: MainScreen, path: Path) -> None:
    """Import the file that `workbench open` names, or ask for what cannot be inferred."""
    from screens.dialogs.dataset_forms import ImportForm
    from workbench.workspace import quickstart

    app = screen.workbench_app

    async def handle_result(result: Dataset | Job | None) -> None:
        if isinstance(result, Dataset):
            app.open_split(result.split())
        elif result:
            app.await_job(result)
        else:
            await screen.show_dialog(ImportForm(app.workspace, str(path)), app.await_job)

    screen.run_write("importing", partial(quickstart.open_file, app.workspace, path), handle_result)


async def import_starter(screen: MainScreen) -> None:
    """Import the starter set, after a confirmation if there is other data, and annotate it."""
    from workbench.workspace.quickstart import add_starter

    def open_annotate(dataset: Dataset) -> None:
        screen.workbench_app.navigate(
            screen="annotate", dataset=dataset.name, split=None, run=None, queue=None
        )

    start_import = partial(
        screen.run_write,
        "importing",
        partial(add_starter, screen.workbench_app.workspace),
        open_annotate,
    )
    if screen.workbench_app.split:
        await screen.confirm(
            "Add the starter set to this workspace, and train on it?", start_import
        )
    else:
        start_import()


async def import_file(screen: MainScreen) -> None:
    """Open the import form, and await its job."""

    from screens.dialogs.dataset_forms import ImportForm

    app = screen.workbench_app
    form = ImportForm(app.workspace, open_manifest=app.split.manifest if app.split else None)
    await screen.show_dialog(form, app.await_job)


async def download_dataset(screen: MainScreen) -> None:
    """Open the download form, and await its job."""

    from screens.dialogs.dataset_forms import DownloadForm

    await screen.show_dialog(
        DownloadForm(screen.workbench_app.workspace), screen.workbench_app.await_job
    )


def resolve_conflict(screen: MainScreen, job: Job) -> None:
    """Ask how to resolve a failed import's conflict and resume it, or else show its error."""
    from screens.dialogs.dataset_forms import PreferenceDialog
    from workbench.workspace.importing.conflicts import ImportConflictError, Preference
    from workbench.workspace.importing.pipeline import read_conflict

    app = screen.workbench_app

    def resume(overwrite: bool, prefer: Preference | None) -> None:
        work = partial(app.workspace.resume_import, job, overwrite=overwrite, prefer=prefer)
        screen.run_write("importing", work, app.await_job)

    async def ask_preference(conflict: ImportConflictError) -> None:
        if conflict.contradictions:
            await screen.show_dialog(
                PreferenceDialog(conflict.contradictions), partial(resume, bool(conflict.loss))
            )
        else:
            resume(overwrite=True, prefer=None)

    async def ask_overwrite(conflict: ImportConflictError | None) -> None:
        if conflict is None:
            app.show_message(f"{job.name} {job.state}: {job.error}", "error")
        elif conflict.loss:
            await screen.confirm(f"{conflict.loss} Overwrite?", partial(ask_preference, conflict))
        else:
            await ask_preference(conflict)

    screen.run_write("importing", partial(read_conflict, app.workspace.root, job), ask_overwrite)


async def export_dataset(screen: MainScreen) -> None:
    """Open the export form for the open dataset."""

    from screens.dialogs.dataset_forms import ExportForm

    await screen.show_dialog(
        ExportForm(screen.dataset, screen.split.name), screen.workbench_app.show_message
    )


async def hold_out_rows(screen: MainScreen) -> None:
    """Ask for fractions, and move that many rows of the open split to new splits."""
    from workbench.workspace.importing.holdout import parse_shares

    split = screen.split
    workspace = screen.workbench_app.workspace

    def move_rows(text: str) -> None:
        fractions = parse_shares(text.split())
        screen.run_write(
            "splitting", lambda: workspace.hold_out(split.manifest.name, fractions, split.name)
        )

    await screen.show_dialog(
        InputDialog(f"Move fractions of {split} to new splits", "dev=0.1 test=0.1"), move_rows
    )


async def delete_dataset(screen: MainScreen) -> None:
    """Delete the open dataset's rows, after a confirmation."""
    name = screen.split.manifest.name
    await screen.confirm(
        f"Delete the rows of {name}? Its corrections and runs stay.",
        lambda: screen.run_write(
            "deleting", partial(screen.workbench_app.workspace.delete_dataset, name)
        ),
    )
