"""Validate a training request and build its `RunSpec`, so that errors precede queueing."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from jobs.errors import UserError
from workbench.data.examples import LabelSet, Task
from workbench.models import registry
from workbench.models.threshold import apply_default_fpr
from workbench.workspace.concatenated_splits import ConcatenatedSplits
from workbench.workspace.dataset import Dataset
from workbench.workspace.domains import find_calibration_column
from workbench.workspace.manifest import RunSpec
from workbench.workspace.names import validate_name
from workbench.workspace.split import Split

MAX_SEED = 2**31 - 1
SAMPLE_ROW_COUNT = 500


def plan_run(
    dataset: Dataset,
    model: str,
    options: Mapping[str, object],
    *,
    name: str,
    seed: int,
    splits: Sequence[str],
    dev: str | None,
    version: int | None,
    runs: Collection[str],
) -> RunSpec:
    """Build the spec of a new run. `Workspace.train` documents the arguments.

    `runs` has the names of the existing runs, which may serve as base models.

    Raises:
        UserError: An argument is invalid, or the model cannot be trained on these rows.
    """
    if isinstance(positive := options.get("positive"), str):
        # An earlier run's options may use a label's former name.
        options = {**options, "positive": dataset.task.resolve_label(positive)}
    config = registry.build_model_config(model, options)
    model_class = registry.get_model_class(model)
    if not 0 <= seed <= MAX_SEED:
        raise UserError(f"The seed is {seed}, and must be from 0 to {MAX_SEED}.")
    train = [dataset.split(split).name for split in dict.fromkeys(splits)] or [dataset.split().name]
    if dev is not None:
        dataset.split(dev)
    elif dataset.dev_split_name not in train:
        dev = dataset.dev_split_name
    if any(split.casefold() == "test" for split in [*train, dev or ""]):
        raise UserError(
            "A split named test is never used for training or validation. Score it with `eval`."
        )
    if not splits and dataset.split().is_test:
        raise UserError(
            f"{dataset.name} has no training split. To use {train[0]}, give --split {train[0]}."
        )
    if dev in train:
        raise UserError(f"{dev} cannot be both trained on and the dev split.")

    snapshot = dataset.take_snapshot(version)
    if model_class.supervised:
        _check_training_rows(
            dataset if version is None else Dataset.from_snapshot(dataset.root, snapshot), train
        )
    check_model_supports_task(model, dataset.task)
    config = apply_default_fpr(config, dataset.task)
    config.check_task(dataset.task)
    find_calibration_column(
        ConcatenatedSplits(dataset, tuple(train)), config
    )  # validates the option domain
    resolved_config = model_class.resolve_config(
        config, sample_texts(dataset.split(train[0])), runs
    )
    stored_config = resolved_config.model_dump(mode="json")
    return RunSpec(
        validate_name("run", name),
        model,
        stored_config,
        seed,
        snapshot,
        train,
        dev,
        supervised=model_class.supervised,
    )


def sample_texts(rows: Split | ConcatenatedSplits) -> Sequence[str]:
    """Return at most `SAMPLE_ROW_COUNT` evenly spaced texts."""
    return rows.get_examples(np.arange(0, len(rows), len(rows) // SAMPLE_ROW_COUNT + 1)).texts


def check_model_supports_task(model: str, task: Task) -> None:
    """Raise `UserError` if the registered `model` cannot be trained on `task`."""
    if registry.get_model_class(model).needs_graph and not task.graph:
        raise UserError(f"{model} needs claims that are tied to a graph: `data import --graph`.")
    if model not in (supported := list_supported_models(task)):
        raise UserError(f"{model} cannot do {task.kind}. Choose from: {', '.join(supported)}.")


def list_supported_models(task: Task) -> list[str]:
    """Return the names of the models that support `task`."""
    model_classes = {name: registry.get_model_class(name) for name in registry.list_model_names()}
    supported = [
        name
        for name, model_class in model_classes.items()
        if task.kind in model_class.task_kinds or not model_class.supervised
    ]
    # For claims, the models that read the graph come first.
    supported = [name for name in supported if task.graph or not model_classes[name].needs_graph]
    return sorted(supported, key=lambda name: not model_classes[name].needs_graph)


def _check_training_rows(dataset: Dataset, train: Sequence[str]) -> None:
    label_sets = set()
    for name in train:
        current = dataset.split(name).get_state()
        used = np.flatnonzero(np.bincount(current.codes[current.labelled]))
        label_sets |= {current.label_sets[code] for code in used}
    split_description = f"{dataset.name}/{'+'.join(train)}"
    if not label_sets:
        raise UserError(
            f"{split_description} has no labelled rows. "
            "Label some, or import it again with --label COLUMN."
        )
    check_class_count(dataset.task, label_sets, split_description)
    if dataset.task.kind == "tagging" and not dataset.task.labels:
        raise UserError(f"{split_description} has no entities. Mark some first.")


def check_class_count(task: Task, label_sets: Collection[LabelSet], split_description: str) -> None:
    """Raise `UserError` if a classification task's training rows have only one label set."""
    if task.kind == "classification" and len(label_sets) == 1:
        label = " ".join(next(iter(label_sets))) or "nothing"
        raise UserError(
            f"Every labelled row of {split_description} has the label {label!r}. "
            "Training needs at least 2 classes."
        )
