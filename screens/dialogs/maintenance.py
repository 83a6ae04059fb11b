"""Dialogs that configure, clean, check, back up, restore and share the workspace."""

import time
from functools import partial
from pathlib import Path

from screens.dialogs.overwrite import write_output
from screens.dialogs.placement import ConfigForm
from screens.main_screen import MainScreen
from screens.tasks import report_progress
from screens.widgets.dialogs import InputDialog, SelectDialog, TextDialog
from screens.widgets.line_input import PathSuggester
from workbench.upkeep import backup, disk, doctor, sharing
from workbench.workspace.base import DEFAULT_DIRECTORY_NAME

MAX_CONFIRMATION_LINES = 12


async def open_workspace_menu(screen: MainScreen) -> None:
    """Ask for an action of `WORKSPACE_MENU`, and run it."""
    await screen.show_dialog(
        SelectDialog("Workspace", WORKSPACE_MENU), lambda action: action(screen)
    )


async def configure_placement(screen: MainScreen) -> None:
    """Open the form for the default job placement."""
    await screen.show_dialog(ConfigForm(screen.workbench_app.workspace))


async def show_disk_usage(screen: MainScreen) -> None:
    """Show the workspace's disk usage."""
    workspace = screen.workbench_app.workspace
    await screen.show_dialog(
        TextDialog.from_loader(
            "Disk use", lambda: disk.format_disk_items(disk.measure_disk_usage(workspace), "in all")
        )
    )


async def clean_workspace(screen: MainScreen, failed: bool = False) -> None:
    """List removable files, with failed runs if `failed`, and remove them after a confirmation."""
    remove = partial(disk.clean_workspace, screen.workbench_app.workspace, failed=failed)

    def report_freed(items: list[disk.DiskItem]) -> None:
        screen.workbench_app.show_message(disk.format_disk_items(items, "freed")[-1])

    async def confirm_removal(items: list[disk.DiskItem]) -> None:
        lines = disk.format_disk_items(items, "can go")
        omitted = [f"… and {len(lines) - MAX_CONFIRMATION_LINES:,} more"]
        if len(lines) > MAX_CONFIRMATION_LINES:
            lines = [*lines[: MAX_CONFIRMATION_LINES - 1], *omitted, lines[-1]]
        question = "\n".join([*lines, "", "Remove it?"])
        await screen.confirm(question, lambda: screen.run_write("cleaning", remove, report_freed))

    screen.run_read("looking for leftovers", partial(remove, dry_run=True), confirm_removal)


async def clean_failed_runs(screen: MainScreen) -> None:
    """Like `clean_workspace`, and also remove failed runs."""
    await clean_workspace(screen, failed=True)


async def show_diagnostics(screen: MainScreen) -> None:
    """Show the results of the installation checks."""
    root = screen.workbench_app.workspace.root
    await screen.show_dialog(
        TextDialog.from_loader(
            "Doctor", lambda: doctor.format_findings(doctor.run_diagnostics(root))
        )
    )


async def back_up_workspace(screen: MainScreen) -> None:
    """Ask for a path, and write a backup archive to it."""
    app = screen.workbench_app

    def write(text: str) -> None:
        path = Path(text).expanduser()
        work = partial(backup.create_backup, app.workspace.root, path, report_progress)
        write_output(screen, "backing up", work, lambda _: app.show_message(f"Wrote {path}."))

    await screen.show_dialog(
        InputDialog("Back up to", f"workbench-{time.strftime('%Y-%m-%d')}.tar", PathSuggester()),
        write,
    )


async def restore_backup(screen: MainScreen) -> None:
    """Restore a backup to a new directory, never over the open workspace.

    If no workspace exists yet, the restored one opens.
    """
    app = screen.workbench_app

    async def ask_directory(archive: str) -> None:
        def unpack(text: str) -> None:
            root = Path(text).expanduser().resolve()
            hint = "" if root == app.workspace.root else f" Open it with `workbench -w {text}`."
            work = partial(backup.restore_backup, Path(archive).expanduser(), root)
            screen.run_write(
                "restoring", work, lambda _: app.show_message(f"Restored {archive}.{hint}")
            )

        directory = "restored" if app.workspace.exists else DEFAULT_DIRECTORY_NAME
        await screen.show_dialog(
            InputDialog("Restore it to the new directory", directory, PathSuggester()), unpack
        )

    await screen.show_dialog(
        InputDialog("The backup to restore", "", PathSuggester()), ask_directory
    )


async def share_workspace(screen: MainScreen) -> None:
    """Ask for a Unix group, and give it access to the workspace after a confirmation."""
    app = screen.workbench_app

    async def confirm(text: str) -> None:
        group = text.strip()
        work = partial(sharing.share_workspace, app.workspace.root, group)
        message = (
            f"Shared with {group}. Its members must also have access to its parent directories."
        )
        await screen.confirm(
            f"Let all members of {group} read and change this workspace?",
            lambda: screen.run_write("sharing", work, lambda _: app.show_message(message)),
        )

    await screen.show_dialog(InputDialog("Share the workspace with the Unix group"), confirm)


WORKSPACE_MENU = {
    "set where jobs run": configure_placement,
    "see the disk use": show_disk_usage,
    "clean up caches and leftovers": clean_workspace,
    "clean up failed runs too": clean_failed_runs,
    "check the installation (doctor)": show_diagnostics,
    "back up the workspace": back_up_workspace,
    "restore a backup": restore_backup,
    "share the workspace with a group": share_workspace,
}
