"""Label descriptions and annotation guidelines, stored beside the correction log."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

from jobs.errors import UserError, make_choice_error
from jobs.files import write_json
from workbench.workspace.split import Split

GUIDE_FILE = "guide.json"


@dataclass(frozen=True)
class Guide:
    """A dataset's label descriptions and guidelines."""

    descriptions: dict[str, str] = field(default_factory=dict)
    guidelines: str = ""

    @classmethod
    def from_split(cls, split: Split) -> Self:
        """Load the guide of the split's dataset. A renamed label keeps its description."""
        stored = cls._load(split)
        task = split.manifest.task
        under_current_names = {
            task.resolve_label(label): text for label, text in stored.descriptions.items()
        }
        descriptions = under_current_names | stored.descriptions
        return replace(
            stored,
            descriptions={
                label: descriptions[label] for label in task.labels if descriptions.get(label)
            },
        )

    @classmethod
    def _load(cls, split: Split) -> Self:
        try:
            return cls(**json.loads(_get_guide_path(split).read_bytes()))
        except FileNotFoundError:
            return cls()
        except (ValueError, TypeError) as error:
            raise UserError(f"{_get_guide_path(split)} is damaged. Repair or remove it.") from error


def describe_label(split: Split, label: str, description: str) -> None:
    """Store the description of `label`. Raise `UserError` if the dataset has no such label."""
    if label not in split.manifest.task.labels:
        raise make_choice_error("label", label, split.manifest.task.labels)
    guide = Guide._load(split)
    _save_guide(
        split, replace(guide, descriptions=guide.descriptions | {label: description.strip()})
    )


def set_guidelines(split: Split, text: str) -> None:
    """Store the guidelines of the split's dataset."""
    _save_guide(split, replace(Guide._load(split), guidelines=text.strip()))


def _save_guide(split: Split, guide: Guide) -> None:
    split.log.directory.mkdir(exist_ok=True)
    write_json(_get_guide_path(split), asdict(guide))


def _get_guide_path(split: Split) -> Path:
    return split.log.directory / GUIDE_FILE
