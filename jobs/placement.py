"""Placement settings: where a job runs, with which resources, and at what priority."""

import json
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jobs.errors import UserError
from jobs.files import atomic

CONFIG_FILE = "config.toml"
LOCAL = "local"
SLURM = "slurm"
SLURM_ONLY_KEYS = ("partition", "account", "qos", "gpu_type", "memory", "time")


@dataclass(frozen=True)
class Placement:
    """Parsed placement settings. Memory is in GB and time in minutes; None is the default."""

    executor: str = LOCAL
    gpus: int | None = None
    gpu_memory: float | None = None
    processes: int | None = None
    cpus: int | None = None
    priority: int = 0
    retries: int = 0
    partition: str = ""
    account: str = ""
    qos: str = ""
    gpu_type: str = ""
    memory: float | None = None
    time: int = 240


@dataclass(frozen=True)
class Setting:
    """The definition of one placement setting."""

    parse: Callable[[str], Any]
    """Converts the text of a value, and raises `ValueError` if it is invalid."""
    allowed: str
    """The valid values, for error messages."""
    help: str
    metavar: str


def merge_settings(*layers: Mapping[str, object]) -> dict[str, str]:
    """Merge and validate unparsed settings. Later layers override earlier ones.

    An empty value removes a setting. A Slurm-only setting implies `executor=slurm`.

    Raises:
        UserError: A key or a value is invalid.
    """
    merged: dict[str, str] = {}
    for layer in layers:
        normalised = {_normalise_key(key): str(value).strip() for key, value in layer.items()}
        if any(map(normalised.get, SLURM_ONLY_KEYS)):
            normalised.setdefault("executor", SLURM)
        merged = {key: value for key, value in (merged | normalised).items() if value}
    parse_settings(merged)
    return merged


def resolve_placement(root: Path, overrides: Mapping[str, str]) -> Placement:
    """Return the workspace's placement, with `overrides` applied."""
    return Placement(**parse_settings(load_job_config(root)) | parse_settings(overrides))


def _normalise_key(name: str) -> str:
    if (key := name.lower().replace("-", "_")) not in PLACEMENT_SETTINGS:
        raise UserError(
            f"No setting for jobs is named {name!r}. Choose from: {', '.join(PLACEMENT_SETTINGS)}."
        )
    return key


def _make_integer_parser(minimum: int, maximum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not minimum <= int(text) <= maximum:
            raise ValueError
        return int(text)

    return parse


def _make_pattern_parser(pattern: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError
        return text

    return parse


def _parse_gigabytes(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([mgt]?)i?b?", text.lower())
    # Slurm takes a bare number for megabytes, and nobody means thousands of gigabytes.
    if not match or not float(match[1]) or (not match[2] and float(match[1]) >= 1000):
        raise ValueError
    return float(match[1]) * {"m": 1 / 1024, "t": 1024}.get(match[2], 1)


def _parse_minutes(text: str) -> int:
    """Parse a time limit. Reject "2:30", which Slurm reads as minutes and people as hours."""
    match = re.fullmatch(r"(?:(\d+)d)?(?:(\d+)h)?(?:(\d+)(?:m|min)?)?()", text.lower())
    match = match or re.fullmatch(r"(\d+)-(\d+)(?::(\d+)(?::(\d+))?)?", text)
    match = match or re.fullmatch(r"()(\d+):(\d+):(\d+)", text)
    days, hours, minutes, seconds = (
        (int(part or 0) for part in match.groups()) if match else (0, 0, 0, 0)
    )
    if not (total := (days * 24 + hours) * 60 + minutes + -(-seconds // 60)):
        raise ValueError
    return total


def _make_integer_setting(minimum: int, maximum: int, help: str) -> Setting:
    return Setting(_make_integer_parser(minimum, maximum), f"{minimum} to {maximum}", help, "N")


def _make_name_setting(help: str) -> Setting:
    return Setting(_make_pattern_parser(r"[\w.,:+-]*"), "a name", help, "NAME")


def _make_size_setting(help: str) -> Setting:
    return Setting(_parse_gigabytes, "a size, such as 16G or 500M", help, "SIZE")


PLACEMENT_SETTINGS = {
    "executor": Setting(
        _make_pattern_parser("local|slurm"),
        "local or slurm",
        "Where training and commands run.",
        "NAME",
    ),
    "gpus": _make_integer_setting(0, 64, "GPUs for a job that can use one; by default 1."),
    "gpu_memory": _make_size_setting("A job's peak GPU memory. Jobs that set it share GPUs."),
    "processes": _make_integer_setting(1, 64, "Training processes; by default one per GPU."),
    "cpus": _make_integer_setting(1, 4096, "Threads; by default a fair share, or 4 on Slurm."),
    "priority": _make_integer_setting(-1000, 1000, "Higher starts sooner on this machine."),
    "retries": _make_integer_setting(0, 100, "Retries if a job fails or is killed."),
    "partition": _make_name_setting("Slurm's partition."),
    "account": _make_name_setting("Slurm's account."),
    "qos": _make_name_setting("Slurm's quality of service."),
    "gpu_type": _make_name_setting("The GPU type to request from Slurm, such as a100."),
    "memory": _make_size_setting("Memory to request from Slurm."),
    "time": Setting(
        _parse_minutes,
        "such as 90m, 4h or 1-12:00:00",
        "Slurm's time limit; by default 4h.",
        "TIME",
    ),
}


def parse_settings(settings: Mapping[str, object]) -> dict[str, Any]:
    """Parse settings into fields of `Placement`. Raise `UserError` if any is invalid."""
    values = {}
    for name, value in settings.items():
        key = _normalise_key(name)
        setting = PLACEMENT_SETTINGS[key]
        try:
            values[key] = setting.parse(str(value).strip())
        except ValueError:
            raise UserError(f"{key} cannot be {value!r}. Give {setting.allowed}.") from None
    return values


def load_job_config(root: Path) -> dict[str, object]:
    """Return the workspace's job settings, validated but unparsed."""
    path = root / CONFIG_FILE
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {}
        if set(tables) - {"jobs"} or not isinstance(settings := tables.get("jobs", {}), dict):
            raise UserError("Its settings go under [jobs].")
        parse_settings(settings)
    except (ValueError, RecursionError, UserError) as error:
        raise UserError(f"{path}: {error}") from None
    return settings


def update_job_config(root: Path, changes: Mapping[str, object]) -> None:
    """Update the workspace's job settings. An empty value removes a setting."""
    settings = load_job_config(root) | {
        _normalise_key(key): value for key, value in changes.items()
    }
    parse_settings(settings := {key: value for key, value in settings.items() if value != ""})
    lines = [
        f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items()
    ]
    with atomic(root / CONFIG_FILE) as temporary_path:
        temporary_path.write_text("".join(["[jobs]\n", *lines]), "utf-8")
