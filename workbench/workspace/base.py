"""`BaseWorkspace`: access to a workspace's datasets, graphs, runs and job queue."""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self

from jobs.errors import UserError, make_choice_error
from jobs.job import Job, Request, State
from jobs.placement import merge_settings, update_job_config
from jobs.queue import Queue
from workbench.graph.store import Graph
from workbench.workspace import graphs, run_management
from workbench.workspace.catalog import (
    CATALOG_FILE,
    SUBDIRECTORIES,
    create_or_migrate,
    open_catalog,
)
from workbench.workspace.dataset import Dataset
from workbench.workspace.manifest import DatasetManifest
from workbench.workspace.names import derive_dataset_name, validate_name
from workbench.workspace.run import Run
from workbench.workspace.run_planning import plan_run
from workbench.workspace.split import Split

if TYPE_CHECKING:
    from workbench.workspace.importing.conflicts import Preference
    from workbench.workspace.importing.pipeline import ImportPlan


DEFAULT_DIRECTORY_NAME = ".workbench"


def resolve_root(path: str | Path | None) -> Path:
    """Resolve `path`, or find the nearest `.workbench` at or above the working directory."""
    if path is not None:
        return Path(path).expanduser().resolve()
    working_directory = Path.cwd()
    candidates = (
        parent / DEFAULT_DIRECTORY_NAME
        for parent in [working_directory, *working_directory.parents]
    )
    return next(filter(Path.is_dir, candidates), working_directory / DEFAULT_DIRECTORY_NAME)


class BaseWorkspace:
    """A directory of datasets, graphs, runs and jobs, shared by the API, the CLI and the app.

    `workbench.Workspace` extends it with the features of the higher layers, such as studies.

    Attributes:
        root: The workspace's directory.
        placement_overrides: The job settings given to `on`, in order.
    """

    def __init__(self, root: Path, *, missing_ok: bool = True) -> None:
        self.root = root
        self._missing_ok = missing_ok
        self._dataset_cache: dict[str, Dataset] = {}
        self.placement_overrides: tuple[Mapping[str, object], ...] = ()

    def on(self, **placement: object) -> Self:
        """Override the settings of new jobs, as in `workspace.on(partition="gpu").train(...)`.

        Args:
            **placement: Job settings, such as `executor`, `gpus` or `partition`.

        Returns:
            A view of the same workspace that submits jobs with these settings.

        Raises:
            UserError: A setting is unknown or has an invalid value.
        """
        merge_settings(placement)
        workspace = copy(self)
        workspace.placement_overrides = (*self.placement_overrides, placement)
        return workspace

    @classmethod
    def open(cls, path: str | Path | None = None, *, missing_ok: bool = True) -> Self:
        """Open a workspace. One that does not exist is created by the first write.

        Args:
            path: Its directory. By default the nearest `.workbench`, or else one in the current
                directory.
            missing_ok: Read a `path` with no workspace as an empty one. Otherwise reads raise.

        Returns:
            The workspace, migrated to this release's format.

        Raises:
            UserError: The directory has a newer format, or other content under a workspace's names.
        """
        root = resolve_root(path)
        if any((root / name).exists() for name in (CATALOG_FILE, *SUBDIRECTORIES)):
            create_or_migrate(root)
        return cls(root, missing_ok=missing_ok or path is None)

    def __repr__(self) -> str:
        return f"<Workspace {self.root}>"

    @property
    def exists(self) -> bool:
        """Whether the workspace has been created."""
        return (self.root / CATALOG_FILE).exists()

    def check_exists(self) -> bool:
        """Check for the workspace before reading it.

        Returns:
            Whether it exists. If not, it reads as empty.

        Raises:
            UserError: It was opened by a path that is missing, or that holds only other files.
        """
        if self.exists:
            return True
        if self._missing_ok or (self.root.is_dir() and not any(self.root.iterdir())):
            return False
        raise UserError(
            f"There is no workspace at {self.root}. Check the path, or import data to create one."
        )

    def create(self) -> Self:
        """Create the workspace unless it exists, and return it."""
        create_or_migrate(self.root)
        return self

    @property
    def queue(self) -> Queue:
        """The job queue, with the settings given to `on`."""
        self.check_exists()
        return Queue(self.root, *self.placement_overrides)

    def get_change_token(self) -> object:
        """Return a cheap token that changes whenever a job, a dataset or the list of runs does."""
        return self.exists and (
            self.queue.get_change_token(),
            (self.root / CATALOG_FILE).stat().st_mtime_ns,
        )

    def jobs(self) -> list[Job]:
        """Return all jobs, in any state."""
        return self.queue.list() if self.check_exists() else []

    def configure(self, **placement: object) -> None:
        """Store default settings for the workspace's jobs.

        Args:
            **placement: Job settings, as for `on`. An empty value removes a setting.

        Raises:
            UserError: A setting is unknown or has an invalid value.
        """
        create_or_migrate(self.root)
        update_job_config(self.root, placement)

    def run_command(self, command: Sequence[str], name: str | None = None) -> Job:
        """Queue an external program, without waiting for it.

        Args:
            command: The program and its arguments.
            name: The job's name; by default derived from `command`.

        Returns:
            The queued job.

        Raises:
            UserError: `command` is empty or a string, needs a shell, or names no program.
        """
        from jobs.command import make_command_request

        request = make_command_request(command, name)
        create_or_migrate(self.root)
        return self.queue.submit(request)

    def export_curves(self, job: Job, path: str | Path, *, overwrite: bool = False) -> list[str]:
        """Export the metric curves that a job has logged.

        Args:
            job: The job.
            path: A `.csv` file, or a new directory for TensorBoard events.
            overwrite: Replace an existing `path`.

        Returns:
            The curves' names.

        Raises:
            UserError: `path` exists and may not be replaced.
        """
        from jobs.curves import export_curves

        return export_curves(self.root, job, Path(path).expanduser(), overwrite=overwrite)

    # Datasets

    def datasets(self) -> list[Dataset]:
        """Return all datasets, oldest first."""
        return [self._get_cached_dataset(manifest) for manifest in self.list_manifests()]

    def list_manifests(self) -> list[DatasetManifest]:
        """Return the manifests of all datasets, oldest first."""
        if not self.check_exists():
            return []
        with open_catalog(self.root) as catalog:
            return catalog.list_manifests()

    def dataset(self, name: str) -> Dataset:
        """Return the dataset `name`, ignoring case.

        Raises:
            UserError: There is no such dataset.
        """
        manifest = self.find_manifest(name)
        if manifest is None:
            names = [manifest.name for manifest in self.list_manifests()]
            raise make_choice_error("dataset", name, names, "`workbench data import` adds one.")
        return self._get_cached_dataset(manifest)

    def find_manifest(self, name: str) -> DatasetManifest | None:
        """Return the manifest of the dataset `name`, or None if there is no such dataset."""
        if not self.check_exists():
            return None
        with open_catalog(self.root) as catalog:
            return catalog.find_manifest(name)

    def _get_cached_dataset(self, manifest: DatasetManifest) -> Dataset:
        dataset = self._dataset_cache.get(manifest.name)
        if dataset is None or dataset.manifest != manifest:
            dataset = Dataset(self.root, manifest, dataset.log if dataset else None)
            self._dataset_cache[manifest.name] = dataset
        return dataset

    def get_last_corrected_dataset(self) -> Dataset:
        """Return the dataset that has this user's latest active correction."""
        latest = {
            entry.time: dataset
            for dataset in self.datasets()
            if (entry := dataset.log.get_latest_entry())
        }
        if not latest:
            raise UserError("You have made no corrections in this workspace.")
        return latest[max(latest)]

    def import_data(
        self,
        source: Any,
        name: str,
        append: bool = False,
        *,
        overwrite: bool = False,
        prefer: "Preference | None" = None,
        notify: Callable[[str], object] = lambda note: None,
        origin: str = "",
        **choices: Any,
    ) -> Dataset:
        """Import rows into a new or existing dataset.

        Args:
            source: A path, a list of paths, a DataFrame, an Arrow table, a `datasets` object, or
                a mapping from split names to these.
            name: The dataset.
            append: Add to a split, instead of replacing it.
            overwrite: Replace a split even if that destroys rows, labels or columns.
            prefer: Which labels win where a correction contradicts the imported ones.
            notify: Called with each note, such as how many corrections apply.
            origin: Where the rows come from, if not from the named files.
            **choices: The options of `workbench data import`: split, text, pair, label, group...

        Returns:
            The dataset.

        Raises:
            UserError: The rows cannot be read, or the import needs `overwrite` or `prefer`.
        """
        from workbench.workspace.importing.pipeline import (
            build_import_plans,
            commit_import,
            stage_imports,
        )

        import_plans = [
            replace(plan, made_by=origin, overwrite=overwrite, prefer=prefer)
            for plan in build_import_plans(source, name, append, choices)
        ]
        for plan in import_plans:
            existing = self._prepare_import(plan)
        with TemporaryDirectory(dir=self.root / "imports") as staging_directory:
            staged = stage_imports(self.root, import_plans, existing, Path(staging_directory))
            notes = commit_import(self.root, import_plans[0], staged)
        for note in notes:
            notify(note)
        return self.dataset(name)

    def get_data(
        self,
        public: str,
        name: str | None = None,
        *,
        overwrite: bool = False,
        prefer: "Preference | None" = None,
        notify: Callable[[str], object] = lambda note: None,
        **choices: Any,
    ) -> Dataset:
        """Download and import a public dataset.

        Args:
            public: An id that `workbench data get` lists, or that of any Hugging Face dataset.
            name: The dataset to import into; by default derived from `public`.
            overwrite: As for `import_data`.
            prefer: As for `import_data`.
            notify: As for `import_data`.
            **choices: As for `import_data`.

        Returns:
            The dataset.

        Raises:
            UserError: The download fails, or the import needs `overwrite` or `prefer`.
        """
        from workbench.data.columns import ImportOptions
        from workbench.workspace.importing.pipeline import ImportPlan

        plan = ImportPlan(
            name or derive_dataset_name(public),
            public=public,
            choices=ImportOptions(**choices),
            overwrite=overwrite,
            prefer=prefer,
        )
        for note in self.run_import(plan):
            notify(note)
        return self.dataset(plan.name)

    def run_import(
        self, plan: "ImportPlan", progress: Callable[[float], None] | None = None
    ) -> list[str]:
        """Run an import in this process, and return its notes for the user."""
        from workbench.workspace.importing.pipeline import commit_import, stage_import

        existing = self._prepare_import(plan)
        with TemporaryDirectory(dir=self.root / "imports") as staging_directory:
            staged = stage_import(plan, existing, Path(staging_directory), progress, self.root)
            return commit_import(self.root, plan, staged)

    def submit_import(self, plan: "ImportPlan") -> Job:
        """Queue an import as a job, and return the job."""
        existing = self._prepare_import(plan)
        return self.queue.submit(
            Request(
                name=plan.name,
                kind="import",
                target="import",
                payload={"plan": plan.to_json(), "present": existing and asdict(existing)},
                folder=f"imports/{secrets.token_hex(4)}",
                on_done="commit-import",
            )
        )

    def get_import_notes(self, job: Job) -> list[str]:
        """Return the notes for the user from a completed import job."""
        return list((job.result or {}).get("notes", ()))

    def resume_import(
        self, job: Job, *, overwrite: bool = False, prefer: "Preference | None" = None
    ) -> Job:
        """Queue an import or generation job again, with the decision that it failed for.

        Args:
            job: The failed job.
            overwrite: As for `import_data`.
            prefer: As for `import_data`.

        Returns:
            The queued job.
        """
        from workbench.workspace.importing.pipeline import save_decision

        save_decision(self.root, job, overwrite, prefer)
        return self.queue.resume(job.id)

    def _prepare_import(self, plan: "ImportPlan") -> DatasetManifest | None:
        """Validate `plan`, create the workspace, and return the dataset's manifest if it exists."""
        validate_name("dataset", plan.name)
        if plan.choices.split is not None:
            validate_name("split", plan.choices.split)
        if plan.choices.graph:
            self.graph(plan.choices.graph)
        create_or_migrate(self.root)
        return self.find_manifest(plan.name)

    def hold_out(
        self, name: str, shares: Mapping[str, float], source: str | None = None, seed: int = 0
    ) -> Dataset:
        """Move rows to new splits, stratified by label and keeping related rows together.

        Args:
            name: The dataset.
            shares: Each new split's fraction of the rows, as in `{"dev": 0.1, "test": 0.1}`.
            source: The split to take the rows from; by default the training split.
            seed: The random seed.

        Returns:
            The dataset with its new splits.

        Raises:
            UserError: A split exists already, `shares` are not positive with a sum below 1, or
                there are too few unrelated rows.
        """
        from workbench.workspace.importing.holdout import hold_out

        hold_out(self.dataset(name), shares, source, seed)
        return self.dataset(name)

    def delete_dataset(self, name: str) -> None:
        """Delete the dataset `name`. Its corrections apply again if that name is imported later.

        Raises:
            UserError: There is no such dataset.
        """
        from workbench.workspace.importing.pipeline import delete_unused_parts

        manifest = self.dataset(name).manifest
        with open_catalog(self.root, write=True) as catalog:
            catalog.delete_manifest(manifest.name)
        delete_unused_parts(self.root, manifest.parts)

    # Graphs

    def graph(self, name: str) -> Graph:
        """Return the knowledge graph `name`.

        Raises:
            UserError: There is no such graph.
        """
        self.check_exists()
        return graphs.get_graph(self.root, name)

    def graphs(self) -> list[Graph]:
        """Return all knowledge graphs, sorted by name."""
        self.check_exists()
        return [self.graph(name) for name in graphs.list_graph_names(self.root)]

    def import_graph(self, path: str | Path, name: str, **options: Any) -> Graph:
        """Import a file of triples as a knowledge graph.

        Args:
            path: The file.
            name: The new graph's name.
            **options: `format`, `encoding`, and `progress`, which receives the fraction done.

        Returns:
            The graph.

        Raises:
            UserError: `name` is invalid or taken, or the file cannot be read.
        """
        create_or_migrate(self.root)
        return graphs.import_graph(self.root, Path(path), name, **options)

    def delete_graph(self, name: str) -> None:
        """Delete the knowledge graph `name`.

        Raises:
            UserError: There is no such graph, or a dataset, run or study uses it.
        """
        self.check_exists()
        graphs.delete_graph(self.root, name)

    # Runs

    def runs(self) -> list[Run]:
        """Return all runs, oldest first."""
        if not self.check_exists():
            return []
        with open_catalog(self.root) as catalog:
            return [Run(self.root, spec, job) for spec, job in catalog.list_runs()]

    def find_run(self, name: str) -> Run | None:
        """Return the run `name`, or None if there is no such run."""
        if not self.check_exists():
            return None
        with open_catalog(self.root) as catalog:
            entry = catalog.find_run(name)
        return entry and Run(self.root, *entry)

    def run(self, name: str) -> Run:
        """Return the run `name`.

        Raises:
            UserError: There is no such run.
        """
        if run := self.find_run(name):
            return run
        raise make_choice_error(
            "run", name, reversed(self.list_run_names()), "`workbench train` makes one."
        )

    def list_run_names(self) -> list[str]:
        """Return the names of all runs, oldest first."""
        if not self.check_exists():
            return []
        with open_catalog(self.root) as catalog:
            return catalog.list_run_names()

    def list_compatible_runs(self, split: Split) -> list[Run]:
        """Return the trained runs that can predict `split`: its dataset's first, newest first."""
        done = {job.id for job in self.jobs() if job.state == State.DONE}
        return [run for run in self._iter_compatible_runs(split) if run.job_id in done]

    def find_default_run(self, split: Split) -> Run | None:
        """Return the newest trained run of the split's dataset, or else one with equal labels."""
        labels = set(split.manifest.task.labels)
        for run in self._iter_compatible_runs(split):
            is_same_dataset = run.spec.dataset.layout.name == split.manifest.name
            is_candidate = is_same_dataset or set(run.spec.task.labels) == labels
            if is_candidate and run.job.state == State.DONE:
                return run
        return None

    def _iter_compatible_runs(self, split: Split) -> Iterator[Run]:
        if not self.exists:
            return
        with open_catalog(self.root) as catalog:
            specs = catalog.iter_newest_runs(split.manifest.name)
        for run in (Run(self.root, spec, job) for spec, job in specs):
            if run.is_compatible(split.manifest.task) and (
                not run.spec.is_imported or run.has_predictions(split)
            ):
                yield run

    def train(
        self,
        dataset: str,
        model: str,
        options: Mapping[str, object] | None = None,
        *,
        name: str | None = None,
        seed: int = 0,
        splits: Sequence[str] = (),
        dev: str | None = None,
        version: int | None = None,
    ) -> Run:
        """Queue a training run, without waiting for it.

        Args:
            dataset: The dataset's name.
            model: The model's registered name, such as `ngram` or `encoder`.
            options: The model's options.
            name: The run's name; by default `MODEL-N`.
            seed: The random seed.
            splits: The splits to train on; by default the training split.
            dev: The split to evaluate on during training; by default the dev split, if any.
            version: The dataset version to train on; by default the latest.

        Returns:
            The run. `Run.wait` blocks until it is trained.

        Raises:
            UserError: An argument or option is invalid, `name` is taken, or the model cannot be
                trained on these rows.
        """
        spec = plan_run(
            self.dataset(dataset),
            model,
            options or {},
            name=name or model,
            seed=seed,
            splits=splits,
            dev=dev,
            version=version,
            runs=self.list_run_names(),
        )
        return run_management.submit_run(self, spec, generate_name=name is None)

    def retrain(
        self,
        run: Run,
        options: Mapping[str, object] | None = None,
        *,
        name: str | None = None,
        seed: int | None = None,
    ) -> Run:
        """Queue a run's configuration again, on the latest version of its dataset.

        Args:
            run: The run to repeat.
            options: Model options that override the run's.
            name: The new run's name; by default `MODEL-N`.
            seed: The random seed; by default the run's.

        Returns:
            The new run.

        Raises:
            UserError: `run` was imported, or as for `train`.
        """
        previous = run.spec
        if previous.is_imported:
            raise UserError(f"{run.name} is another tool's predictions, so it cannot be retrained.")
        spec = plan_run(
            self.dataset(previous.dataset.layout.name),
            previous.model,
            previous.config | dict(options or {}),
            name=name or previous.model,
            seed=previous.seed if seed is None else seed,
            splits=previous.train,
            dev=previous.dev,
            version=None,
            runs=self.list_run_names(),
        )
        return run_management.submit_run(
            self,
            replace(spec, retrains=previous.name),
            generate_name=name is None,
            inherited_settings=run.job.inheritable_settings,
        )

    def import_run(
        self, path: str | Path, dataset: str, name: str, split: str | None = None, **choices: Any
    ) -> Run:
        """Import another tool's predictions as a run, or add a split to an imported run.

        Args:
            path: A file with one prediction per row of the split, in the split's order.
            dataset: The dataset's name.
            name: The run's name.
            split: The predicted split; by default the dataset's dev or test split.
            **choices: `label`, the column with the predictions; `format`; `encoding`.

        Returns:
            The run.

        Raises:
            UserError: The file does not match the split, `name` belongs to another kind of run, or
                the run already has predictions of the split.
        """
        return run_management.import_run(self, Path(path), dataset, name, split, choices)

    def export_run(self, name: str, folder: str | Path, *, overwrite: bool = False) -> None:
        """Export a run's model with a model card. A transformer loads in plain `transformers`.

        Args:
            name: The run's name.
            folder: The output directory.
            overwrite: Replace an existing directory.

        Raises:
            UserError: The run has no model, or `folder` may not be written.
        """
        from workbench.workspace.model_export import export_run

        export_run(self, self.run(name), Path(folder).expanduser(), overwrite=overwrite)

    def delete_run(self, name: str) -> None:
        """Delete the run `name`, with its model, predictions and jobs.

        Raises:
            UserError: The run does not exist, belongs to another user, has an active job, or is the
                base model of a run that is not trained yet.
        """
        run_management.delete_run(self, name)
