"""The worker side of a run: its training and prediction jobs. Nothing here opens the catalog.

Executed as a script, this module is one of ranks 1 to N-1 of a multi-GPU training job.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from jobs.errors import UserError
from jobs.files import atomic
from jobs.worker import Context
from jobs.worker_process import THREAD_VARIABLES
from workbench.data.examples import Examples
from workbench.data.splits import make_folds
from workbench.models.contract import Model
from workbench.training.fitting import (
    CHECKPOINT_DIRECTORY,
    DivergenceError,
    Fitting,
    NullReporter,
    ProcessRank,
    ProgressRange,
    retain_freed_memory,
)
from workbench.workspace.catalog import CACHE_DIRECTORY
from workbench.workspace.concatenated_splits import ConcatenatedSplits
from workbench.workspace.dataset import Dataset
from workbench.workspace.domains import read_domains
from workbench.workspace.manifest import RunSpec, Snapshot
from workbench.workspace.predicting.storage import (
    FINAL_MODEL,
    FOLD_COUNT,
    Folds,
    PredictionStore,
    predict_split,
)
from workbench.workspace.run_files import (
    DIVERGED_FILE,
    FOLDS_DIRECTORY,
    RunDirectory,
    get_imported_versions,
)
from workbench.workspace.seen_rows import (
    load_training_rows,
    match_rows,
    needs_folds,
    record_ancestors,
)
from workbench.workspace.split import Split

TRAINING_PROGRESS_SHARE = 0.95


def train_job(context: Context) -> dict[str, Any]:
    """Train the run's model, unless a resumed job finds it saved, and predict held-out splits."""
    run_directory = RunDirectory(context.folder)
    spec = run_directory.spec
    dataset = Dataset.from_snapshot(context.root, spec.dataset)
    stage = ProgressRange(context.report, 0, TRAINING_PROGRESS_SHARE)
    record_ancestors(run_directory)
    model = (
        run_directory.load_model()
        if run_directory.has_model()
        else _train_and_save(run_directory, dataset, stage, context)
    )
    shutil.rmtree(run_directory.path / CHECKPOINT_DIRECTORY, ignore_errors=True)

    held_out = [
        split
        for name, split in dataset.splits.items()
        if name not in spec.train and split.get_usable_mask(spec.task).any()
    ]
    progress_bounds = np.linspace(TRAINING_PROGRESS_SHARE, 1, len(held_out) + 1).tolist()
    for split, start, end in zip(held_out, progress_bounds, progress_bounds[1:], strict=False):
        stage = ProgressRange(context.report, start, end)
        predictions = predict_split(split, None, None, lambda *_: model, stage)
        predictions.save(run_directory.get_predictions_path(split.key))
    return {"libraries": get_imported_versions()}


def fit_on_training_rows(
    model: Model[Any], spec: RunSpec, dataset: Dataset, fitting: Fitting
) -> None:
    """Fit `model` on the usable rows of the training splits that `spec` names."""
    training_splits = ConcatenatedSplits(dataset, tuple(spec.train))
    rows = np.flatnonzero(training_splits.get_usable_mask(spec.task))
    print(f"Fitting {spec.model} on {len(rows):,} rows of {dataset.name}: {spec.config}")
    dev = _load_dev_examples(dataset, spec)
    fitting = replace(
        fitting,
        dev=dev,
        group_ids=lambda: training_splits.group_ids[rows],
        domains=lambda: read_domains(training_splits, rows, model.config),
    )
    examples = training_splits.get_examples(rows, spec.task)
    if dev and dev.targets is not None and examples.targets is not None:
        is_missing = dev.targets.any(axis=0) & ~examples.targets.any(axis=0)
        if labels := ", ".join(spec.task.decode_label_set(is_missing)):
            fitting.report.note(f"Labels in {spec.dev} that no training row has: {labels}.")
    model.fit(examples, fitting)


def _train_and_save(
    run_directory: RunDirectory, dataset: Dataset, stage: ProgressRange, context: Context
) -> Model[Any]:
    spec = run_directory.spec
    model = run_directory.create_model()
    try:
        with start_worker_ranks(context) as process_rank:
            fitting = replace(create_fitting(context, stage, spec.seed), process_rank=process_rank)
            fit_on_training_rows(model, spec, dataset, fitting)
    except DivergenceError as error:
        if error.usable:
            (run_directory.path / DIVERGED_FILE).touch()
            run_directory.save_model(model)
        raise
    run_directory.save_model(model)
    return model


def create_fitting(context: Context, stage: ProgressRange, seed: int) -> Fitting:
    """Create the `Fitting` for training inside the job `context`."""
    retain_freed_memory()
    return Fitting(
        stage,
        context.folder,
        seed=seed,
        threads=context.threads,
        catch_stop=context.catch_stop,
        runs=context.root / "runs",
        cache=context.root / CACHE_DIRECTORY,
    )


def predict_job(context: Context) -> None:
    """Predict a split, or only its rows that were edited since it was last predicted."""
    run_directory = RunDirectory(context.folder.parent)
    spec = run_directory.spec
    dataset = Dataset.from_snapshot(context.root, Snapshot.from_json(context.payload["dataset"]))
    split = dataset.split(context.payload["split"])
    fold_models = None
    if needs_folds(context.root, spec, split):
        fold_models = _FoldModels(run_directory, context)

    def get_model(fold: int, stage: ProgressRange) -> Model[Any]:
        if fold_models and not run_directory.has_model(fold):
            return fold_models.train_fold(fold, stage)
        return run_directory.load_model(fold)

    store = PredictionStore(run_directory, spec, split)
    folds = fold_models.match_folds(split) if fold_models else None
    store.update(folds, get_model, ProgressRange(context.report, 0, 1))


class _FoldModels:
    """The models that each held out one fold of a run's training rows. Each is trained once."""

    def __init__(self, run_directory: RunDirectory, context: Context) -> None:
        self._run_directory = run_directory
        self._context = context
        self._spec = run_directory.spec
        self._training_splits = ConcatenatedSplits(
            Dataset.from_snapshot(context.root, self._spec.dataset), tuple(self._spec.train)
        )
        self._rows = np.flatnonzero(self._training_splits.get_usable_mask(self._spec.task))
        self._folds = self._load_assignment()

    def _load_assignment(self) -> Folds:
        """Return each training row's fold, from 1. It is stored with the models that rely on it."""
        path = self._run_directory.path / FOLDS_DIRECTORY / "assignment.npy"
        if not path.exists():
            strata = self._training_splits.concatenate(lambda split: split.get_state().codes)[
                self._rows
            ]
            held_out = make_folds(
                strata, self._training_splits.group_ids[self._rows], FOLD_COUNT, self._spec.seed
            )
            if len(held_out) < 2:
                raise UserError(
                    "The training rows are all one group, so none can be held out in a fold."
                )
            assignment = np.empty(len(self._rows), np.int8)
            for fold, indices in enumerate(held_out, 1):
                assignment[indices] = fold
            path.parent.mkdir(exist_ok=True)
            with atomic(path) as temporary_path:
                np.save(temporary_path, assignment)
        return np.asarray(np.load(path))

    def match_folds(self, split: Split) -> Folds:
        """Return for each row of `split` the fold that holds its duplicates, or `FINAL_MODEL`."""
        source_keys = self._training_splits.concatenate(lambda part: part.source_keys)[self._rows]
        keys = np.concatenate(
            [source_keys, self._training_splits.concatenate(Split.get_keys)[self._rows]]
        )
        order = np.argsort(keys)
        sorted_keys = keys[order]
        sorted_folds = np.tile(self._folds, 2)[order]
        row_folds = np.full(len(split), FINAL_MODEL, np.int8)
        for row_keys in reversed(split.get_key_versions().T):
            indices = np.searchsorted(sorted_keys, row_keys).clip(max=len(keys) - 1)
            is_match = sorted_keys[indices] == row_keys
            row_folds[is_match] = sorted_folds[indices[is_match]]
        return row_folds

    def train_fold(self, fold: int, stage: ProgressRange) -> Model[Any]:
        """Train and store the model that holds out `fold`."""
        spec = self._spec
        rows = self._rows[self._folds != fold]
        uses_dev = spec.config.get("best_on") == "dev"
        fitting = replace(
            create_fitting(self._context, stage, spec.seed),
            directory=self._context.folder / f"fold-{fold}",
            dev=_load_dev_examples(self._training_splits.dataset, spec) if uses_dev else None,
            group_ids=lambda: self._training_splits.group_ids[rows],
            domains=lambda: read_domains(self._training_splits, rows, spec.options),
            parent_model=self._run_directory.path / "model",
        )
        fitting.directory.mkdir(exist_ok=True)
        model = self._run_directory.create_model()
        model.fit(self._training_splits.get_examples(rows, spec.task), fitting)
        try:
            self._run_directory.save_model(model, fold)
        except OSError:
            # A job for another split may have stored this fold first. Its model is the one to use.
            if not self._run_directory.has_model(fold):
                raise
            model = self._run_directory.load_model(fold)
        shutil.rmtree(fitting.directory)
        return model


def _load_dev_examples(dataset: Dataset, spec: RunSpec) -> Examples | None:
    """Return the dev rows for the training curve, without duplicates of the training rows."""
    if spec.dev is None:
        return None
    split = dataset.split(spec.dev)
    usable = split.get_usable_mask(spec.task)
    unseen = usable & ~match_rows(split, load_training_rows(dataset.root, spec).keys)
    if not unseen.any() and spec.config.get("best_on") == "dev":
        raise UserError(f"best_on=dev needs unseen rows, and every row of {split} is in training.")
    return split.get_examples(np.flatnonzero(unseen), spec.task) or None


@contextmanager
def start_worker_ranks(context: Context) -> Iterator[ProcessRank | None]:
    """Start ranks 1 to N-1, and kill them on exit. Yield rank 0, or None if N is 1."""
    world_size = context.processes
    if world_size == 1:
        yield None
        return
    import torch

    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    thread_count = max(1, context.threads // world_size)
    finished_event = threading.Event()
    torch.set_num_threads(thread_count)
    with TemporaryDirectory() as directory:
        rendezvous_file = Path(directory, "meeting")
        processes = []
        # SIGTERM reaches every rank, and rank 0 needs the others to finish its step.
        previous_handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for rank in range(1, world_size):
            environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(thread_count))
            # Each rank sees every GPU, with its own first.
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[rank:] + gpus[:rank])
            arguments = map(str, [context.root, context.folder, rank, world_size, rendezvous_file])
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *arguments], env=environment
            )
            processes.append(process)
            threading.Thread(
                target=_monitor_process, args=[process, finished_event], daemon=True
            ).start()
        signal.signal(signal.SIGTERM, previous_handler)
        try:
            yield ProcessRank(0, world_size, rendezvous_file)
        finally:
            finished_event.set()
            for process in processes:
                process.kill()
            torch.set_num_threads(context.threads)


def _monitor_process(process: subprocess.Popen[bytes], finished_event: threading.Event) -> None:
    """Exit if `process` fails, since rank 0 could otherwise wait for it for hours."""
    if process.wait() and not finished_event.wait(1):
        print(f"One of the fit's processes ended with status {process.returncode}.", flush=True)
        os._exit(1)


def main(root: Path, run_path: Path, process_rank: ProcessRank) -> None:
    """Train as one of ranks 1 to N-1. Only rank 0 reports and saves."""
    run_directory = RunDirectory(run_path)
    fitting = Fitting(
        NullReporter(),
        run_path,
        seed=run_directory.spec.seed,
        runs=root / "runs",
        cache=root / CACHE_DIRECTORY,
        process_rank=process_rank,
    )
    fit_on_training_rows(
        run_directory.create_model(),
        run_directory.spec,
        Dataset.from_snapshot(root, run_directory.spec.dataset),
        fitting,
    )


if __name__ == "__main__":
    _, root, run_path, rank, world_size, rendezvous_file = sys.argv
    main(Path(root), Path(run_path), ProcessRank(int(rank), int(world_size), Path(rendezvous_file)))
