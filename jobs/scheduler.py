"""Allocation of GPUs and threads to the queued jobs on this host."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from jobs.job import Job
from jobs.resources import Gpu

MIN_CPU_JOBS = 2  # An import need not wait for a long run, even on one core.
MAX_CPU_JOBS = 8  # Each job loads its own libraries and data, so memory runs out before cores do.
# Fractions of a GPU's total memory.
MAX_IDLE_MEMORY_FRACTION = 0.1
MAX_EXTERNAL_MEMORY_FRACTION = 0.5
MAX_SHARED_MEMORY_FRACTION = 0.9
MAX_JOBS_PER_GPU = 4
# A detailed reason names the jobs on each GPU, so its record is rewritten whenever those change.
MAX_DETAILED_REASONS = 20
GIGABYTE = 2**30


@dataclass(frozen=True)
class Allocation:
    """The resources that are allocated to one job."""

    threads: int
    gpus: tuple[Gpu, ...] = ()


def allocate_resources(
    ready: Sequence[Job], running: Sequence[Job], cores: int, gpus: Sequence[Gpu]
) -> tuple[dict[int, Allocation], dict[int, str]]:
    """Decide which jobs start now.

    Args:
        ready: The queued jobs whose dependencies are done.
        running: The jobs that are running on this host.
        cores: The number of usable CPU cores.
        gpus: The host's GPUs.

    Returns:
        The allocation of each job that can start, and the reason why each other job waits, both by
            job id.
    """
    slots = min(MAX_CPU_JOBS, max(MIN_CPU_JOBS, cores)) - sum(not job.gpus for job in running)
    pool = GpuPool(gpus, running)
    starting: list[tuple[Job, tuple[Gpu, ...]]] = []
    reasons: dict[int, str] = {}
    for job in sorted(ready, key=lambda job: -job.placement.priority):
        allowed = (
            filter_visible_gpus(gpus, job.settings.get("CUDA_VISIBLE_DEVICES"))
            if job.gpu_count
            else []
        )
        if allowed:
            if assigned := pool.assign_gpus(job, allowed):
                starting.append((job, assigned))
            else:
                reason = pool.reserve_gpus(job, allowed)
                reasons[job.id] = (
                    reason if len(reasons) < MAX_DETAILED_REASONS else "waits for a GPU"
                )
        elif slots > 0:
            slots -= 1
            starting.append((job, ()))
        else:
            reasons[job.id] = "waits for CPU cores"

    # A running job cannot release threads, so a new job's fair share may oversubscribe the cores.
    fair_share = max(1, cores // max(1, len(running) + len(starting)))
    spare_cores = cores - sum(job.threads or 0 for job in running)
    allocations: dict[int, Allocation] = {}
    # Jobs that need the fewest threads go first, and the others divide the remainder.
    starting.sort(key=lambda pair: pair[0].threads or _limit_threads(pair[0], cores))
    for job, assigned in starting:
        share = max(fair_share, spare_cores // (len(starting) - len(allocations)))
        threads = job.threads or _limit_threads(job, job.placement.cpus or share)
        allocations[job.id] = Allocation(threads, assigned)
        spare_cores -= threads
    return allocations, reasons


def _limit_threads(job: Job, thread_count: int) -> int:
    return min(thread_count, job.max_threads or thread_count, job.placement.cpus or thread_count)


class GpuPool:
    """The assignment of jobs to GPUs. Jobs that set `gpu_memory` share once no GPU is empty."""

    def __init__(self, gpus: Sequence[Gpu], running: Sequence[Job]) -> None:
        self._jobs = {gpu.index: [job for job in running if gpu.index in job.gpus] for gpu in gpus}
        self._unavailable = {
            gpu.index: reason
            for gpu in gpus
            if (
                reason := describe_foreign_use(gpu)
                or (not self._jobs[gpu.index] and describe_memory_use(gpu))
            )
        }

    def assign_gpus(self, job: Job, allowed: Sequence[Gpu]) -> tuple[Gpu, ...]:
        """Assign the least loaded GPUs of `allowed` to `job`; none if too few have capacity."""
        candidates = [gpu for gpu in allowed if self._has_capacity(gpu, job)]
        candidates.sort(key=lambda gpu: len(self._jobs[gpu.index]))
        if len(candidates) < job.gpu_count:
            return ()
        for gpu in candidates[: job.gpu_count]:
            self._jobs[gpu.index].append(job)
        return tuple(candidates[: job.gpu_count])

    def reserve_gpus(self, job: Job, allowed: Sequence[Gpu]) -> str:
        """Reserve `allowed` for `job`, so that smaller jobs cannot starve it. Return the reason."""
        if len(allowed) < job.gpu_count:
            return f"waits for {job.gpu_count} GPUs, and may use only {len(allowed)}"
        descriptions = []
        for gpu in allowed:
            names = ", ".join(other.name for other in self._jobs[gpu.index])
            description = f"runs {names}" if names else self._unavailable.get(gpu.index, "is free")
            descriptions.append(f"gpu{gpu.index} {description}")
            self._unavailable.setdefault(gpu.index, f"is kept for {job.name}")
        needed = f"{job.gpu_count} GPUs" if job.gpu_count > 1 else "a GPU"
        return f"waits for {needed}: {', '.join(descriptions)}"

    def _has_capacity(self, gpu: Gpu, job: Job) -> bool:
        current_jobs = self._jobs[gpu.index]
        required_bytes = [
            (other.placement.gpu_memory or math.inf) * GIGABYTE for other in [*current_jobs, job]
        ]
        fits = (
            max(sum(required_bytes[:-1]), gpu.memory_used) + required_bytes[-1]
            <= MAX_SHARED_MEMORY_FRACTION * gpu.memory_total
        )
        return gpu.index not in self._unavailable and (
            not current_jobs or (fits and len(current_jobs) < MAX_JOBS_PER_GPU)
        )


def filter_visible_gpus(gpus: Sequence[Gpu], setting: str | None) -> list[Gpu]:
    """Return the GPUs that a value of CUDA_VISIBLE_DEVICES allows.

    As in CUDA, the entries after an invalid one are ignored.
    """
    if setting is None:
        return list(gpus)
    allowed = []
    for entry in map(str.strip, setting.split(",")):
        matches = [
            gpu
            for gpu in gpus
            if entry == str(gpu.index) or (entry.startswith("GPU-") and gpu.uuid.startswith(entry))
        ]
        if len(matches) != 1:
            break
        allowed += matches
    return allowed


def describe_foreign_use(gpu: Gpu) -> str | None:
    """Return a description if another user has a process on `gpu`, or else None."""
    for pid in gpu.pids:
        try:
            process = psutil.Process(pid)
            if process.uids().real != os.getuid():
                return f"is in use by {process.username()}"
        except psutil.Error:
            return "is in use"
    return None


def describe_memory_use(gpu: Gpu) -> str | None:
    """Return a description if a GPU without our jobs has too much memory in use, or else None.

    A small process of the same user is tolerated.
    """
    # Inside a container the driver lists no outside processes, and only their memory shows.
    limit = MAX_EXTERNAL_MEMORY_FRACTION if gpu.pids else MAX_IDLE_MEMORY_FRACTION
    if gpu.memory_used > limit * gpu.memory_total:
        return f"has {gpu.memory_used / GIGABYTE:.1f} GB in use"
    return None
