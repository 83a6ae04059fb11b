"""The schema of a study's plan, as stored in the catalog. The keys are part of the format."""

from typing import Any, NotRequired, TypedDict


class StoredArm(TypedDict):
    """One arm of an experiment.

    Attributes:
        options: The arm's options, by dotted key.
        fits: The fold index, seed and step key of each fit.
        steps: The keys of all the arm's steps, in dependency order.
        seen_by_base: The scored rows that a base run was trained on. Older plans lack it.
    """

    options: dict[str, Any]
    fits: list[tuple[int, int, str]]
    steps: list[str]
    seen_by_base: NotRequired[list[int]]


class StoredExperiment(TypedDict):
    """One part of a recipe on one dataset.

    Attributes:
        dataset: The dataset's snapshot at planning time.
        folds: Each fold's name, and the file ids of its training rows and its scored rows.
    """

    dataset: dict[str, Any]
    part: str
    protocol: str
    pairs: list[tuple[str, str]]
    show: list[str]
    polarity: str
    note: str
    splits: tuple[str, ...]
    metric: str
    description: str
    folds: list[tuple[str, str, str]]
    arms: dict[str, StoredArm]


class StoredPlan(TypedDict):
    """A study's plan. Its tuples are read back from JSON as lists.

    Attributes:
        source: The recipe's text and origin.
        skipped: A message for each part or input that was skipped.
        kinds: The kind of each step, by step key.
        sheets: The experiments.
        parts: The dataset part files that the steps read, which must not be deleted.
    """

    source: dict[str, Any]
    title: str
    skipped: list[str]
    kinds: dict[str, str]
    power: dict[str, float]
    sheets: list[StoredExperiment]
    parts: list[str]


def get_dataset_name(experiment: StoredExperiment) -> str:
    return str(experiment["dataset"]["layout"]["name"])


def get_experiment_name(experiment: StoredExperiment) -> str:
    """Return the dataset's name, followed by the part's name if it has one."""
    return ", ".join(filter(None, [get_dataset_name(experiment), experiment["part"]]))


def get_step_keys(plan: StoredPlan) -> list[str]:
    """Return the distinct keys of all steps in `plan`."""
    arms = [arm for experiment in plan["sheets"] for arm in experiment["arms"].values()]
    return list(dict.fromkeys(key for arm in arms for key in arm["steps"]))
