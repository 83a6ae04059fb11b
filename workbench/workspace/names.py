"""Validate and generate names. They are also directory names, so they are restricted."""

import re
from collections.abc import Iterable
from pathlib import Path

from jobs.errors import UserError

MAX_NAME_LENGTH = 60


def validate_name(kind: str, name: str) -> str:
    """Return `name`, or raise `UserError` if it is invalid for a `kind` such as "dataset"."""
    if not re.fullmatch(rf"\w[\w.+-]{{0,{MAX_NAME_LENGTH - 1}}}", name):
        raise UserError(
            f"{name!r} cannot name a {kind}. Use up to {MAX_NAME_LENGTH} letters, digits and _ . "
            "+ -, "
            "starting with a letter or digit."
        )
    return name


def derive_dataset_name(source: str | Path) -> str:
    """Derive a valid dataset name from a path or a Hugging Face id."""
    stem = Path(source).name.lstrip(".").partition(".")[0]
    return re.sub(r"[^\w+-]+", "-", stem).strip("+-")[: MAX_NAME_LENGTH - 5] or "data"


def make_numbered_name(stem: str, existing_names: Iterable[str]) -> str:
    """Return `stem-N`, where N exceeds the number of every such name in `existing_names`."""
    matches = [
        re.fullmatch(rf"{re.escape(stem)}-(\d+)", name, re.IGNORECASE) for name in existing_names
    ]
    return f"{stem}-{max((int(match[1]) for match in matches if match), default=0) + 1}"
