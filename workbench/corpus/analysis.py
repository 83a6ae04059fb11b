"""Submit analysis jobs and read their results. Identical requests reuse the finished job."""

import json
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from xxhash import xxh3_64_hexdigest

from jobs.job import Job, Request, State
from jobs.worker import Context
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.dataset import Dataset
from workbench.workspace.manifest import Snapshot
from workbench.workspace.run_files import get_version
from workbench.workspace.waiting import Waiter, require_success

# For each kind of job, the function that formats its result. It is imported on first use.
_FORMATTERS = {
    "audit": "workbench.corpus.audit:format_audit",
    "profile": "workbench.corpus.profile.report:format_profiles",
    "bias": "workbench.corpus.bias:format_bias",
}
ANALYSIS_KINDS = tuple(_FORMATTERS)


@dataclass(frozen=True)
class Analysis:
    """The result of an audit, profile or bias job. `str` formats it as a report.

    Attributes:
        kind: The job's kind: "audit", "profile" or "bias".
        facts: The result as JSON-compatible data, as printed by `--json`.
    """

    kind: str
    facts: dict[str, Any]

    @classmethod
    def from_job(cls, workspace: BaseWorkspace, job: Job, wait: Waiter | None = None) -> Analysis:
        """Wait for `job`, with `wait` if given, and return its result.

        Raises:
            UserError: If the job did not succeed.
        """
        finished_job = require_success(wait(job) if wait else workspace.queue.wait(job.id))
        return cls(job.kind, finished_job.result or {})

    def format_lines(self) -> list[str]:
        """Format the result as lines of text."""
        return list(pkgutil.resolve_name(_FORMATTERS[self.kind])(self.facts))

    def __str__(self) -> str:
        return "\n".join(self.format_lines())


def request_analysis(
    workspace: BaseWorkspace,
    kind: str,
    name: str,
    datasets: Sequence[Dataset],
    parameters: Mapping[str, Any],
    *,
    gpu: bool = False,
) -> Job:
    """Submit an analysis job, or return the finished job that had the same inputs.

    Args:
        workspace: The workspace whose queue runs the job.
        kind: One of `ANALYSIS_KINDS`.
        name: The job's display name.
        datasets: The datasets, whose current snapshots are analysed.
        parameters: Further entries of the job's payload.
        gpu: Whether the job can use a GPU.
    """
    payload = {"datasets": [asdict(dataset.take_snapshot()) for dataset in datasets], **parameters}
    inputs = json.dumps([payload, get_version("workbench")], sort_keys=True)
    directory = f"analyses/{kind}-{xxh3_64_hexdigest(inputs.encode())}"
    for job in workspace.jobs():
        if job.folder == directory and job.state == State.DONE:
            return job
    request = Request(name, kind, kind, payload, directory, gpu=gpu, placeable=gpu)
    return workspace.queue.submit_all([request])[0]


def load_job_datasets(context: Context) -> list[Dataset]:
    """Open the job's datasets, at their snapshots from when it was submitted."""
    return [
        Dataset.from_snapshot(context.root, Snapshot.from_json(snapshot))
        for snapshot in context.payload["datasets"]
    ]
