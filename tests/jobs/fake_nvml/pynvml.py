"""A fake NVML that reads its GPUs from the JSON file at $FAKE_GPUS."""

import json
import os
from pathlib import Path
from types import SimpleNamespace


class NVMLError(Exception):
    pass


def _read_gpus():
    return json.loads(Path(os.environ["FAKE_GPUS"]).read_text())


def nvmlInit():
    if "FAKE_GPUS" not in os.environ:
        raise NVMLError


def nvmlDeviceGetCount():
    return len(_read_gpus())


def nvmlDeviceGetHandleByIndex(index):
    if _read_gpus()[index].get("broken"):
        raise NVMLError
    return _read_gpus()[index]


def nvmlDeviceGetUUID(gpu):
    return gpu["uuid"]


def nvmlDeviceGetMemoryInfo(gpu):
    return SimpleNamespace(used=gpu.get("gigabytes", 0) * 2**30, total=80 * 2**30)


def nvmlDeviceGetUtilizationRates(gpu):
    raise NVMLError


def nvmlDeviceGetComputeRunningProcesses(gpu):
    return [SimpleNamespace(pid=pid) for pid in gpu.get("pids", [])]
