"""Job requests, and the records that the queue stores for them."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from jobs.placement import SLURM, Placement
from jobs.process import Process, get_current_user

# The files in a job's directory.
DESCRIPTION_FILE = "job.json"
EVENTS_FILE = "events.jsonl"
LOG_FILE = "log.txt"
RESULT_FILE = "result.json"


class State(StrEnum):
    """The lifecycle state of a job."""

    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"

    @property
    def is_retryable(self) -> bool:
        """Whether the job ended unsuccessfully without being cancelled."""
        return self in (State.FAILED, State.INTERRUPTED)


@dataclass(frozen=True)
class Request:
    """A description of a job to submit to the queue."""

    name: str
    """The name shown in job lists."""
    kind: str
    """The job's category, such as "command"."""
    target: str
    """An id of `targets.TARGETS`, or `module:function`. The worker calls `function(context)`,
    which returns a dict or None."""
    payload: dict[str, Any]
    """JSON-serialisable arguments, passed as `Context.payload`."""
    folder: str
    """The job's directory, relative to the workspace."""
    gpu: bool = False
    """Whether to use a GPU if the machine has one."""
    threads: int | None = None
    """The maximum number of threads that the job can use."""
    after: tuple[int, ...] = ()
    """The ids of the jobs that must succeed first."""
    on_done: str | None = None
    """`module:function`, called by the supervisor as `function(root, job, result)` before the
    job is marked as done. After a crash it may be called again."""
    warm: bool = False
    """Whether the job leaves no state in its process, which may then run another warm job."""
    after_folders: tuple[str, ...] = ()
    """Like `after`, but by directory, for jobs that are submitted with this one or before it."""
    placeable: bool = False
    """Whether the `executor` setting applies. Short jobs and downloads stay local."""
    divisible: bool = False
    """Whether the function divides its work among `Context.processes`, to use several GPUs."""
    gpu_memory: float | None = None
    """The peak GPU memory in GB, if known. Jobs that declare it can share a GPU."""
    fetch: tuple[tuple[str, str], ...] = ()
    """Pairs of a target and a name, each called as `function(root, name)` before submission to
    Slurm."""


@dataclass(frozen=True)
class Ticket:
    """A Slurm submission. `batch` is stored before the job is submitted, and `id` after."""

    batch: str
    id: str = ""
    node: str = ""
    held: bool = False


@dataclass(frozen=True)
class Job:
    """The stored record of a job: its request, placement, state and outcome."""

    id: int
    name: str
    kind: str
    state: State
    folder: str
    payload: dict[str, Any]
    after: tuple[int, ...]
    user: str
    created: float
    target: str
    on_done: str | None = None
    wants_gpu: bool = False
    warm: bool = False
    max_threads: int | None = None
    settings: dict[str, str] = field(default_factory=dict)
    """The part of the submitter's environment that is safe to store."""
    process: Process | None = None
    placement: Placement = field(default_factory=Placement)
    asked: dict[str, str] = field(default_factory=dict)
    """This job's own placement settings, which override the workspace's."""
    placeable: bool = False
    divisible: bool = False
    fetch: tuple[tuple[str, str], ...] = ()
    ticket: Ticket | None = None
    retried: int = 0
    gpus: tuple[int, ...] = ()
    threads: int | None = None
    started: float | None = None
    ended: float | None = None
    waiting: str = ""
    """Why a queued job has not started."""
    cancelling: bool = False
    blocked_by: int | None = None
    """The id of the unsuccessful dependency that caused this job's cancellation."""
    error: str | None = None
    result: dict[str, Any] | None = None

    @property
    def active(self) -> bool:
        return self.state in (State.QUEUED, State.RUNNING)

    @property
    def resumable(self) -> bool:
        return not self.active and self.state is not State.DONE

    @property
    def host(self) -> str | None:
        if self.process:
            return self.process.host
        return self.ticket.node if self.ticket and self.ticket.node else None

    @property
    def inheritable_settings(self) -> dict[str, str]:
        """The placement overrides that a follow-up job inherits; none from another user's job."""
        return self.asked if self.user == get_current_user() else {}

    @property
    def on_slurm(self) -> bool:
        return self.placeable and self.placement.executor == SLURM

    @property
    def gpu_count(self) -> int:
        """The number of GPUs that the job requests."""
        if not self.wants_gpu:
            return 0
        requested = 1 if self.placement.gpus is None else self.placement.gpus
        return requested if self.divisible else min(requested, 1)

    @property
    def processes(self) -> int:
        """The number of processes that share the job's work."""
        return self.placement.processes or max(self.gpu_count, 1) if self.divisible else 1

    @property
    def pid(self) -> int | None:
        return self.process.pid if self.process else None
