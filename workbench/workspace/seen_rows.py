"""Which rows a run has seen: duplicates of its training rows, and of its base runs'.

Everything here reads run directories only, so workers can use it too.
"""

import filecmp
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jobs.errors import UserError
from jobs.files import atomic
from workbench.data.arrays import Hashes, isin_hashes
from workbench.data.examples import Mask, Task, TaskKind
from workbench.workspace.dataset import Dataset
from workbench.workspace.manifest import RunSpec, Snapshot
from workbench.workspace.run_files import RunDirectory
from workbench.workspace.split import Split

ANCESTORS_FILE = "ancestors.npz"
WEIGHTS_FILE = "model.safetensors"
# Below this share of a split, seen rows are reported beside the score instead of being refitted.
INCIDENTAL_SHARE = 0.1


class TrainingRows(NamedTuple):
    """The duplicate keys and the ids of the rows that a run was trained on."""

    keys: Hashes
    ids: Hashes


@dataclass(frozen=True, eq=False)
class Ancestor:
    """A run whose weights another run started from, directly or through further runs.

    Attributes:
        name: The run's name when it was used.
        kind: Its task's kind. `text` is a language model, which saw no labels.
        keys: The duplicate keys of its training rows.
    """

    name: str
    kind: TaskKind
    keys: Hashes


def load_training_rows(root: Path, spec: RunSpec) -> TrainingRows:
    """Return the run's training rows. An imported run has none."""
    snapshot = json.dumps(asdict(spec.dataset))
    return _load_training_rows(root, snapshot, tuple(spec.train), spec.task)


@lru_cache(maxsize=4)
def _load_training_rows(
    root: Path, snapshot: str, split_names: tuple[str, ...], task: Task
) -> TrainingRows:
    dataset = Dataset.from_snapshot(root, Snapshot.from_json(json.loads(snapshot)))
    keys = [np.empty(0, np.uint64)]
    ids = [np.empty(0, np.uint64)]
    for split in map(dataset.split, split_names):
        usable = split.get_usable_mask(task)
        keys.append(split.get_key_versions()[usable].ravel())
        ids.append(split.ids[usable])
    return TrainingRows(np.concatenate(keys), np.concatenate(ids))


def match_rows(split: Split, keys: Hashes) -> Mask:
    """Return the rows of `split` whose imported or current text has one of `keys`."""
    versions = split.get_key_versions()
    return np.asarray(isin_hashes(versions.ravel(), keys).reshape(versions.shape).any(axis=1))


def needs_folds(root: Path, spec: RunSpec, split: Split) -> bool:
    """Return whether the run's training rows in `split` are predicted out-of-fold.

    That is the case for its training data under any name. The final model predicts the splits
    that the run held out, and those whose overlap with the training rows is incidental.
    """
    if spec.is_imported or not spec.supervised:
        return False
    parts = split.manifest.splits[split.name]
    for name, run_parts in spec.dataset.layout.splits.items():
        if run_parts == parts:
            return name in spec.train
    training_rows = load_training_rows(root, spec)
    if split.is_evaluation:
        # A row that was moved out of the training split keeps its id. A mere duplicate has another.
        overlap = isin_hashes(split.ids, training_rows.ids)
    else:
        overlap = isin_hashes(split.source_keys, training_rows.keys)
    threshold = min(INCIDENTAL_SHARE * len(split), len(training_rows.ids) / 2)
    return bool(np.count_nonzero(overlap) >= threshold)


def find_seen_rows(run_directory: RunDirectory, spec: RunSpec, split: Split) -> Mask:
    """Return the rows of `split` that are predicted by a model which was trained on a duplicate."""
    root = run_directory.path.parents[1]
    seen = np.zeros(len(split), bool)
    if not needs_folds(root, spec, split):
        seen |= match_rows(split, load_training_rows(root, spec).keys)
    for ancestor in select_ancestors(load_ancestors(run_directory, spec), spec.task):
        seen |= match_rows(split, ancestor.keys)
    return seen


def select_ancestors(ancestors: Iterable[Ancestor], task: Task) -> list[Ancestor]:
    """Return those that learnt what `task` predicts: its kind of labels, or for `text` any text."""
    return [ancestor for ancestor in ancestors if task.kind in ("text", ancestor.kind)]


def check_ancestors(ancestors: Iterable[Ancestor], task: Task, split: Split, rows: Mask) -> None:
    """Refuse to treat `rows` as held out if a base run was trained on their labels.

    Raises:
        UserError: If an ancestor has seen more than an incidental share of `rows`.
    """
    row_count = int(np.count_nonzero(rows))
    for ancestor in select_ancestors(ancestors, task):
        seen_count = int(np.count_nonzero(match_rows(split, ancestor.keys) & rows))
        if seen_count and seen_count >= INCIDENTAL_SHARE * row_count:
            raise UserError(
                f"The base run {ancestor.name} was trained on the labels of {seen_count:,} of "
                f"these {row_count:,} rows of {split}, so no fold can hold them out. "
                "Use rows that it has not seen, or another base model."
            )


def load_ancestors(run_directory: RunDirectory, spec: RunSpec) -> list[Ancestor]:
    """Return the ancestors that the run recorded, or without a record, those of its bases now."""
    return list(_iter_ancestors(run_directory, spec, {spec.name}))


def find_ancestors(root: Path, bases: Sequence[str]) -> list[Ancestor]:
    """Return the runs among `bases`, and their own ancestors."""
    return list(_iter_base_ancestors(root, bases, set()))


def record_ancestors(run_directory: RunDirectory) -> None:
    """Store the ancestors' keys with the run, since a base run can be deleted or replaced."""
    spec = run_directory.spec
    if not spec.base_models:
        return
    ancestors = load_ancestors(run_directory, spec)
    names = np.array([(ancestor.name, ancestor.kind) for ancestor in ancestors], np.str_)
    with atomic(run_directory.path / ANCESTORS_FILE) as temporary_path:
        np.savez(temporary_path, *(ancestor.keys for ancestor in ancestors), names=names)


def _iter_ancestors(
    run_directory: RunDirectory, spec: RunSpec, visited: set[str]
) -> Iterator[Ancestor]:
    path = run_directory.path / ANCESTORS_FILE
    if not path.exists():
        yield from _iter_base_ancestors(run_directory.path.parents[1], spec.base_models, visited)
        return
    with np.load(path) as arrays:
        for index, (name, kind) in enumerate(arrays["names"].tolist()):
            yield Ancestor(name, kind, arrays[f"arr_{index}"])


def _iter_base_ancestors(root: Path, bases: Sequence[str], visited: set[str]) -> Iterator[Ancestor]:
    for base in bases:
        base_directory = _find_base_run(root, base, visited)
        if base_directory is None:
            continue
        spec = base_directory.read_spec()
        visited.add(spec.name)
        yield Ancestor(spec.name, spec.task.kind, load_training_rows(root, spec).keys)
        yield from _iter_ancestors(base_directory, spec, visited)


def _find_base_run(root: Path, base: str, visited: set[str]) -> RunDirectory | None:
    """Return the run that `base` names, or the run whose weights the directory `base` holds."""
    weights = Path(base, WEIGHTS_FILE)
    candidates = []
    if "/" not in base:
        candidates = [root / "runs" / base]
    elif weights.is_absolute() and weights.is_file():
        stored_weights = (root / "runs").glob(f"*/model/{WEIGHTS_FILE}")
        candidates = [path.parents[1] for path in stored_weights if filecmp.cmp(weights, path)]
    for path in candidates:
        if path.name not in visited and (path / "run.json").is_file():
            return RunDirectory(path)
    return None
