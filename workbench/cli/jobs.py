"""`workbench jobs`: manage the background job queue."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jobs.errors import UserError, make_choice_error
from workbench.cli import completion, options
from workbench.cli.options import (
    DetachFlag,
    JsonFlag,
    OverwriteFlag,
    add_job_options,
    print_write_result,
)
from workbench.cli.output import (
    make_waiter,
    print_json,
    print_result,
    print_stderr,
    print_table,
    stop_progress,
)

if TYPE_CHECKING:
    from jobs.job import Job
    from workbench.workspace.base import BaseWorkspace

# The job attributes that the JSON output includes unchanged.
JSON_FIELDS = (
    "kind",
    "state",
    "pid",
    "host",
    "gpus",
    "threads",
    "created",
    "started",
    "ended",
    "error",
)

app = options.create_group("Run, monitor, prioritise, cancel and resume background jobs.")

JobArgument = Annotated[
    str,
    typer.Argument(
        metavar="JOB", help="A job id or a run name.", autocompletion=completion.complete_jobs
    ),
]
JobsArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="JOB...", help="Job ids or run names.", autocompletion=completion.complete_jobs
    ),
]


@app.command("list")
def list_jobs(context: typer.Context, as_json: JsonFlag = False) -> None:
    """List the jobs, oldest first."""
    workspace = options.open_workspace(context)
    summaries = [_job_to_json(workspace, job) for job in workspace.jobs()]
    if as_json:
        print_json(summaries)
        return
    keys = ["id", "run", "kind", "state"]
    rows = [
        [
            *map(summary.get, keys),
            f"{summary['progress']:.0%}",
            summary["error"] or summary["phase"],
        ]
        for summary in summaries
    ]
    print_table([*keys, "progress", ""], rows, "No jobs. Try `workbench train`.")
    if workspace.queue.paused:
        print_stderr("Your queue is paused. `workbench jobs unpause` resumes it.")


@app.command("watch")
def monitor_jobs(
    context: typer.Context,
    which: Annotated[
        str | None,
        typer.Argument(
            metavar="[JOB]",
            help="The job to select at first.",
            autocompletion=completion.complete_jobs,
        ),
    ] = None,
) -> None:
    """Monitor the queue and live training curves.

    Opens only the Jobs screen of the app.
    """
    from screens.launch import launch_monitor

    workspace = options.open_workspace(context)
    job_id = _find_job(workspace, which).id if which else None
    stop_progress()
    launch_monitor(workspace, job_id)


@app.command("logs")
def show_log(context: typer.Context, which: JobArgument, as_json: JsonFlag = False) -> None:
    """Print a job's log."""
    from jobs.job import LOG_FILE

    workspace = options.open_workspace(context)
    job = _find_job(workspace, which)
    path = workspace.root / job.folder / LOG_FILE
    log = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    print_result(as_json, {"id": job.id, "log": log}, log.rstrip("\n"))


@app.command("cancel")
def cancel_jobs(context: typer.Context, several: JobsArgument, as_json: JsonFlag = False) -> None:
    """Cancel jobs, and the jobs that depend on them."""
    workspace = options.open_workspace(context)
    jobs = workspace.queue.cancel_all(_resolve_job_ids(workspace, several))
    jobs = [workspace.queue.wait(job.id) if job.active else job for job in jobs]
    _print_states(workspace, jobs, as_json)


@app.command("resume")
@add_job_options
def resume_jobs(
    context: typer.Context,
    several: JobsArgument,
    detach: DetachFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Resume failed, cancelled or interrupted jobs.

    A job continues from its checkpoint, if it has one.
    """
    workspace = options.open_workspace(context)
    jobs = workspace.queue.resume_all(_resolve_job_ids(workspace, several))
    _wait_and_report(workspace, jobs, detach, as_json)


@app.command("retry")
@add_job_options
def retry_jobs(
    context: typer.Context,
    several: Annotated[
        list[str] | None, typer.Argument(metavar="[JOB]...", help="Retry only these jobs.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Requeue all your failed and interrupted jobs.

    Does not wait for them.
    """
    workspace = options.open_workspace(context)
    if several:
        jobs = workspace.queue.resume_all(_resolve_job_ids(workspace, several))
    else:
        jobs = workspace.queue.retry_failed()
    job_ids = ", ".join(str(job.id) for job in jobs)
    message = f"Queued again: {job_ids}." if jobs else "No job of yours has failed."
    print_result(as_json, [_job_to_json(workspace, job) for job in jobs], message)


@app.command("run", context_settings={"allow_interspersed_args": False})
@add_job_options
def run_command(
    context: typer.Context,
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="A program and its arguments.")
    ],
    name: Annotated[
        str | None, typer.Option(help="The job's name. By default the script's name.")
    ] = None,
    detach: DetachFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Queue any command, with a GPU if there is one.

    To plot curves, a Python script calls: from workbench_log import log; log(step, loss=loss)
    """
    workspace = options.open_workspace(context)
    _wait_and_report(workspace, [workspace.run_command(command, name)], detach, as_json)


# Unknown options are allowed so that a negative priority is parsed as an argument.
@app.command("priority", context_settings={"ignore_unknown_options": True})
def set_priority(
    context: typer.Context,
    which: JobArgument,
    priority: Annotated[int, typer.Argument(help="Higher starts sooner. The default is 0.")],
    as_json: JsonFlag = False,
) -> None:
    """Set the priority of a queued job."""
    workspace = options.open_workspace(context)
    job = workspace.queue.prioritise(_find_job(workspace, which).id, priority)
    message = f"Job {job.id} ({job.name}) has priority {priority}."
    print_result(as_json, _job_to_json(workspace, job), message)


@app.command("pause")
def pause_queue(context: typer.Context, as_json: JsonFlag = False) -> None:
    """Stop your queued jobs from starting.

    This applies locally and on Slurm. Running jobs continue.
    """
    options.open_workspace(context).queue.pause()
    print_result(as_json, {"paused": True}, "Paused, until `workbench jobs unpause`.")


@app.command("unpause")
def unpause_queue(context: typer.Context, as_json: JsonFlag = False) -> None:
    """Let your queued jobs start again."""
    options.open_workspace(context).queue.pause(False)
    print_result(as_json, {"paused": False}, "Your jobs can start again.")


@app.command("curves")
def export_job_curves(
    context: typer.Context,
    which: JobArgument,
    path: Annotated[Path, typer.Argument(help="A .csv file, or a new directory for TensorBoard.")],
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Export the training curves of a run or a job."""
    from jobs.curves import export_curves

    workspace = options.open_workspace(context)
    matching_run = workspace.find_run(which)
    job = matching_run.job if matching_run else _find_job(workspace, which)
    curve_names = export_curves(workspace.root, job, path.expanduser(), overwrite=overwrite)
    message = f"Wrote {', '.join(curve_names)} to {path}."
    print_write_result(path, as_json, {"path": str(path), "curves": curve_names}, message)


def _find_job(workspace: "BaseWorkspace", id_or_name: str) -> "Job":
    if id_or_name.isdecimal() and len(id_or_name) < 10:
        with suppress(UserError):  # A lookup by id avoids loading all jobs.
            return workspace.queue.get(int(id_or_name))
    return _match_job(workspace.jobs(), id_or_name)


def _resolve_job_ids(workspace: "BaseWorkspace", ids_or_names: list[str]) -> list[int]:
    jobs = workspace.jobs()
    return list(dict.fromkeys(_match_job(jobs, id_or_name).id for id_or_name in ids_or_names))


def _match_job(jobs: list["Job"], id_or_name: str) -> "Job":
    """Return the job with this id, or else one with this name.

    Among command jobs with the same name, the latest is chosen. Among other jobs, the first that
    is not done is chosen, or else the first.
    """
    matches = [job for job in jobs if str(job.id) == id_or_name]
    matches = matches or [job for job in jobs if job.name == id_or_name]
    if not matches:
        raise make_choice_error(
            "job", id_or_name, [f"{job.id} ({job.name})" for job in reversed(jobs)]
        )
    if matches[0].kind == "command":
        return matches[-1]
    return next((job for job in matches if job.state != "done"), matches[0])


def _job_to_json(workspace: "BaseWorkspace", job: "Job") -> dict[str, Any]:
    from jobs.events import Progress, read_latest_progress
    from jobs.job import EVENTS_FILE

    if job.state == "done":
        progress = Progress(1.0)
    else:
        progress = read_latest_progress(workspace.root / job.folder / EVENTS_FILE)
    is_running = job.state == "running"
    return {
        "id": job.id,
        "run": job.name,
        **{key: getattr(job, key) for key in JSON_FIELDS},
        "priority": job.placement.priority,
        "executor": "slurm" if job.on_slurm else "local",
        "slurm_id": (job.ticket.id or None) if job.ticket else None,
        "progress": progress.fraction,
        "phase": progress.phase if is_running else job.waiting,
        "seconds_left": progress.seconds_left if is_running else None,
    }


def _wait_and_report(
    workspace: "BaseWorkspace", jobs: list["Job"], detach: bool, as_json: bool
) -> None:
    from workbench.workspace.waiting import require_success

    if not detach:
        # Wait for all jobs before raising for any that failed.
        jobs = list(map(make_waiter(workspace), jobs))
        jobs = list(map(require_success, jobs))
    _print_states(workspace, jobs, as_json)


def _print_states(workspace: "BaseWorkspace", jobs: list["Job"], as_json: bool) -> None:
    """Print each job's state. The JSON is an object for one job, and a list for several."""
    summaries = [_job_to_json(workspace, job) for job in jobs]
    lines = (f"Job {job.id} ({job.name}) is {job.state}." for job in jobs)
    print_result(as_json, summaries if len(jobs) > 1 else summaries[0], "\n".join(lines))
