"""CPU, memory and GPU usage of this host."""

import math
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import psutil

CPU_QUOTA_PATH = Path("/sys/fs/cgroup/cpu.max")


@dataclass(frozen=True)
class Gpu:
    """One GPU's state. `load` is a fraction, and memory is in bytes."""

    index: int
    uuid: str
    load: float
    memory_used: int
    memory_total: int
    pids: tuple[int, ...]


@dataclass(frozen=True)
class ResourceUsage:
    """The host's resource usage. `cpu` is a fraction, and memory is in bytes."""

    cpu: float
    memory_used: int
    memory_total: int
    gpus: list[Gpu]


def count_usable_cores() -> int:
    """Return the number of cores that the CPU affinity and the cgroup quota allow."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = CPU_QUOTA_PATH.read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def read_gpus() -> list[Gpu]:
    """Return every GPU that NVML can query, or an empty list without an NVIDIA driver."""
    nvml = _load_nvml()
    if nvml is None:
        return []

    def query_or_default[T](query: Callable[[], T], default: T) -> T:
        # Partitioned, old or faulty GPUs reject some queries.
        try:
            return query()
        except nvml.NVMLError:
            return default

    def read_gpu(index: int) -> Gpu:
        handle = nvml.nvmlDeviceGetHandleByIndex(index)
        memory = query_or_default(lambda: nvml.nvmlDeviceGetMemoryInfo(handle), None)
        load = query_or_default(lambda: nvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100, 0.0)
        processes: list[Any] = query_or_default(
            lambda: nvml.nvmlDeviceGetComputeRunningProcesses(handle), []
        )
        used, total = (memory.used, memory.total) if memory else (0, 0)
        pids = tuple(process.pid for process in processes)
        return Gpu(index, nvml.nvmlDeviceGetUUID(handle), load, used, total, pids)

    gpus = []
    for index in range(query_or_default(nvml.nvmlDeviceGetCount, 0)):
        with suppress(nvml.NVMLError):
            gpus.append(read_gpu(index))
    return gpus


def read_gpu_joules() -> float | None:
    """Return the energy counter of this job's GPU in joules, or None if there is none."""
    uuid = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if not uuid.startswith("GPU-") or (nvml := _load_nvml()) is None:
        return None
    try:
        handle = nvml.nvmlDeviceGetHandleByUUID(uuid)
        return float(nvml.nvmlDeviceGetTotalEnergyConsumption(handle)) / 1000
    except nvml.NVMLError:
        return None


class UsageMeter:
    """Samples resource usage."""

    def __init__(self) -> None:
        self._times = psutil.cpu_times()

    def read(self) -> ResourceUsage:
        """Return the current usage. The CPU load is the mean since the previous call."""
        # psutil.cpu_percent keeps its baseline per thread, and callers run in a thread pool.
        before = self._times
        self._times = psutil.cpu_times()
        busy = sum(
            getattr(self._times, mode) - getattr(before, mode)
            for mode in ("user", "nice", "system")
        )
        total = busy + self._times.idle - before.idle
        memory = psutil.virtual_memory()
        used = memory.total - memory.available
        return ResourceUsage(busy / total if total > 0 else 0.0, used, memory.total, read_gpus())


@cache
def _load_nvml() -> Any:
    import pynvml  # Takes 35 ms, and most jobs need no GPU.

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml
