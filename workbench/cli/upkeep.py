"""Workspace commands: `config`, `doctor`, `disk`, `clean`, `backup`, `restore` and `share`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from workbench.cli import options
from workbench.cli.options import JsonFlag, OverwriteFlag, print_write_result
from workbench.cli.output import print_json, print_result, print_table, print_text, progress_bar

# These commands are added at the top level, so the group needs no help text.
app = options.create_group("")


@app.command("config")
def configure_jobs(
    context: typer.Context,
    changes: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Settings to change. KEY= removes one."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show or change the workspace's default job settings."""
    from jobs import placement

    workspace = options.open_workspace(context)
    if changes:
        workspace.configure(**options.parse_assignments(changes, "partition=gpu"))
    workspace.check_exists()
    if as_json:
        print_json(asdict(placement.resolve_placement(workspace.root, {})))
        return
    settings = {"executor": placement.LOCAL} | placement.load_job_config(workspace.root)
    rows = [
        (key, str(settings.get(key, "")), setting.help)
        for key, setting in placement.PLACEMENT_SETTINGS.items()
    ]
    print_table([], rows)


@app.command("doctor")
def run_diagnostics(context: typer.Context, as_json: JsonFlag = False) -> None:
    """Check the installation and the workspace for problems.

    Checks library versions, devices and the file system. Exits with status 1 if it finds a problem.
    """
    from workbench.upkeep.doctor import format_findings, run_diagnostics
    from workbench.workspace.base import resolve_root

    with progress_bar("checking"):
        findings = run_diagnostics(resolve_root(context.obj))
    is_healthy = not any(finding.remedy for finding in findings)
    report = {"ok": is_healthy, "findings": [asdict(finding) for finding in findings]}
    print_result(as_json, report, "\n".join(format_findings(findings)))
    raise typer.Exit(0 if is_healthy else 1)


@app.command("disk")
def show_disk_usage(context: typer.Context, as_json: JsonFlag = False) -> None:
    """List the disk usage of each run, study and dataset."""
    from workbench.upkeep.disk import format_disk_items, measure_disk_usage

    items = measure_disk_usage(options.open_workspace(context))
    print_result(
        as_json, [asdict(item) for item in items], "\n".join(format_disk_items(items, "in all"))
    )


@app.command("clean")
def clean_files(
    context: typer.Context,
    failed: Annotated[
        bool, typer.Option("--failed", help="Also delete your runs that ended with no model.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list what would be deleted.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Delete caches and unused files.

    Corrections are kept, and so is every file that a remaining run needs.
    """
    from workbench.upkeep.disk import clean_workspace, format_disk_items

    items = clean_workspace(options.open_workspace(context), failed=failed, dry_run=dry_run)
    total_label = "can go" if dry_run else "freed"
    print_result(
        as_json, [asdict(item) for item in items], "\n".join(format_disk_items(items, total_label))
    )


@app.command("backup")
def create_backup(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A new .tar or .tar.gz file.")],
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Back up the workspace to one archive.

    Jobs and annotation can continue during the backup.
    """
    from workbench.display import format_size
    from workbench.upkeep.backup import create_backup

    workspace = options.open_workspace(context)
    workspace.check_exists()
    with progress_bar(file.name) as set_progress:
        file_count = create_backup(workspace.root, file, set_progress, overwrite=overwrite)
    message = (
        f"Wrote {file}, {format_size(file.stat().st_size)}." if file.is_file() else f"Wrote {file}."
    )
    print_write_result(file, as_json, {"file": str(file), "files": file_count}, message)


@app.command("restore")
def restore_archive(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="An archive from `workbench backup`.")],
    as_json: JsonFlag = False,
) -> None:
    """Create a workspace from a backup.

    The workspace is created in ./.workbench, or in the new directory given by -w.
    """
    from workbench.upkeep import backup
    from workbench.workspace.base import DEFAULT_DIRECTORY_NAME, resolve_root

    root = resolve_root(context.obj or DEFAULT_DIRECTORY_NAME)
    with progress_bar(file.name):
        backup.restore_backup(file, root)
    print_result(as_json, {"workspace": str(root)}, f"Restored {file} to {root}.")


@app.command("share")
def share_with_group(
    context: typer.Context,
    group: Annotated[str, typer.Argument(help="A Unix group.")],
    as_json: JsonFlag = False,
) -> None:
    """Give a Unix group read and write access to the workspace."""
    from workbench.upkeep import sharing
    from workbench.workspace.base import resolve_root

    with progress_bar("sharing"):
        root = resolve_root(context.obj)
        sharing.share_workspace(root, group)
    print_result(as_json, {"workspace": str(root), "group": group}, f"Shared {root} with {group}.")
    if not as_json:
        print_text("Its members must also be able to enter its parent directories.")
