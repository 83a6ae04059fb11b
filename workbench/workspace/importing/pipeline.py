"""Import rows in two phases: stage them as parts, then commit those in one transaction."""

import json
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pyarrow as pa

from jobs.errors import UserError, make_choice_error
from jobs.files import fsync_path, write_json
from workbench.data.arrays import Hashes, isin_hashes
from workbench.data.catalogue import CATALOGUE, fetch_dataset
from workbench.data.columns import ImportOptions
from workbench.data.examples import Task, TaskKind
from workbench.data.ingest import ImportedPart, ImportSource, ProgressCallback, ingest_sources
from workbench.data.parts import Part
from workbench.data.split_names import SPLIT_ORDER
from workbench.workspace.catalog import open_catalog
from workbench.workspace.corrections.entries import Change
from workbench.workspace.corrections.log import CorrectionLog
from workbench.workspace.dataset import Dataset, open_log
from workbench.workspace.importing.conflicts import (
    ImportConflictError,
    Preference,
    describe_contradictions,
    describe_corrections,
    describe_loss,
    find_contradictions,
    hash_texts,
    is_export_of,
    revoke_corrections,
)
from workbench.workspace.importing.destinations import choose_default_splits, keep_held_out
from workbench.workspace.importing.row_ids import assign_row_ids
from workbench.workspace.label_names import extend_labels
from workbench.workspace.manifest import DatasetManifest
from workbench.workspace.names import validate_name
from workbench.workspace.split import IDS_FILE, Split

if TYPE_CHECKING:
    from jobs.job import Job
    from jobs.worker import Context


CONFLICT_FILE = "conflict.json"
DECISION_FILE = "decision.json"


@dataclass(frozen=True)
class ImportPlan:
    """The sources, destination and options of an import.

    Attributes:
        name: The destination dataset.
        sources: The paths or tables to read.
        public: The id of a public dataset to download instead.
        choices: The import options.
        append: Whether to add to a split instead of replacing it.
        made_by: The origin of generated or transformed rows.
        overwrite: Whether the import may destroy rows, labels or columns.
        prefer: Which labels win where a correction contradicts the imported ones.
    """

    name: str
    sources: Sequence[ImportSource] = ()
    public: str | None = None
    choices: ImportOptions = field(default_factory=ImportOptions)
    append: bool = False
    made_by: str = ""
    overwrite: bool = False
    prefer: Preference | None = None

    def __post_init__(self) -> None:
        if self.prefer not in (None, *get_args(Preference)):
            raise make_choice_error("value of prefer", self.prefer, get_args(Preference))

    @property
    def origin(self) -> str:
        """The description of the rows' source that the manifest stores."""
        if self.public in CATALOGUE:
            entry = CATALOGUE[self.public]
            return f"{entry.source} ({entry.licence})"
        files = [source.name for source in self.sources if isinstance(source, Path)]
        return self.made_by or self.public or ", ".join(files) or "Python"

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "sources": [str(source.absolute()) for source in self.sources]}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> ImportPlan:
        sources = [Path(source) for source in stored["sources"]]
        return cls(**{**stored, "sources": sources, "choices": ImportOptions(**stored["choices"])})


def stage_import(
    plan: ImportPlan,
    existing: DatasetManifest | None,
    staging_directory: Path,
    progress: ProgressCallback | None,
    root: Path | None = None,
) -> list[ImportedPart]:
    """Read an import's rows into parts.

    Args:
        plan: The import.
        existing: The dataset's manifest, if it exists.
        staging_directory: The staging directory.
        progress: Called with the fraction done.
        root: The workspace, if the rows may be an export of one of its datasets.

    Returns:
        A part for each split of each source.
    """
    if plan.public:
        return fetch_dataset(plan.public, staging_directory, plan.choices, progress)
    if existing and existing.task.graph and not plan.choices.graph:
        plan = replace(plan, choices=replace(plan.choices, graph=existing.task.graph))
    defaults = choose_default_splits(plan.sources, existing)
    order = list(range(len(defaults)))
    if not plan.choices.split:
        # The first file decides the columns, and a test file may have no labels.
        ranks = {name: rank for rank, name in enumerate(SPLIT_ORDER)}
        order.sort(key=lambda index: ranks.get(defaults[index].name, 1))
    read_sources = partial(
        ingest_sources,
        [plan.sources[index] for index in order],
        directory=staging_directory,
        default_splits=[defaults[index] for index in order],
        known_contents=partial(_load_known_contents, root, plan.name, existing),
        progress=progress,
    )
    if existing is None:
        return read_sources(plan.choices)
    splits = {plan.choices.split or default.name for default in defaults}
    keeps_other_rows = plan.append or not set(existing.splits) <= splits
    return read_sources(
        inherit_span_task(plan.choices, existing) if keeps_other_rows else plan.choices,
        existing=existing.columns,
        headerless=existing.headerless,
        known_labels=existing.task.labels,
        multi_label=existing.task.multi_label and keeps_other_rows,
    )


def _load_known_contents(
    root: Path | None, name: str, existing: DatasetManifest | None
) -> Iterator[Hashes]:
    """Yield the content hashes of the dataset `name`, and then those of all stored parts."""
    if root is None:
        return
    log = open_log(root, name)
    splits = Dataset(root, existing, log).splits.values() if existing else ()
    # A deleted dataset leaves its log, and the id of a first copy is its content hash.
    yield np.concatenate(
        [log.get_changed_row_ids(), *(hashes for split in splits for hashes in hash_texts(split))]
    )
    contents = [np.empty(0, np.uint64)]
    for directory in (root / "datasets").iterdir():
        with suppress(OSError):  # deleted meanwhile, or no part
            contents.append(Part(directory).content_hashes)
    yield np.concatenate(contents)


def inherit_span_task(options: ImportOptions, existing: DatasetManifest) -> ImportOptions:
    """Default `options.task` to the existing dataset's, if that is a span task."""
    if existing.task.has_spans and options.task is None:
        return replace(options, task=existing.task.kind)
    return options


def stage_imports(
    root: Path,
    plans: Sequence[ImportPlan],
    existing: DatasetManifest | None,
    staging_directory: Path,
) -> list[ImportedPart]:
    """Stage imports for one commit. Each is read against the manifest that earlier ones give."""
    staged: list[ImportedPart] = []
    for plan in plans:
        items = stage_import(
            plan, existing, staging_directory, None, None if plan.made_by else root
        )
        changes = open_log(root, plan.name).index.get_active_changes()
        existing = _extend_manifest(
            replace(plan, append=True) if staged else plan, existing, items, changes
        )
        staged += items
    return staged


def commit_import(root: Path, plan: ImportPlan, staged: Sequence[ImportedPart]) -> list[str]:
    """Add staged parts to their dataset, in one transaction.

    Args:
        root: The workspace.
        plan: The import.
        staged: Its parts.

    Returns:
        Notes for the user.

    Raises:
        ImportConflictError: It needs `plan.overwrite` or `plan.prefer`. Nothing has changed.
    """
    with (
        TemporaryDirectory(dir=root / "imports") as directory,
        open_catalog(root, write=True) as catalog,
    ):
        previous = catalog.find_manifest(plan.name)
        if previous and staged[0].part.directory.name in previous.parts:
            return []  # already committed, by a supervisor that died before recording it
        log = open_log(root, plan.name)
        old = Dataset(root, previous, log).splits if previous else {}
        if not (plan.append or plan.choices.split):
            staged = keep_held_out(staged, old, Path(directory))
        notes = [note for item in staged for note in item.notes]
        if not (plan.append or plan.overwrite):
            staged = _drop_own_exports(staged, old, notes)
            if not staged:
                return notes
        manifest = _extend_manifest(plan, previous, staged, log.index.get_active_changes())
        new = Dataset(root, _assign_ids(root, manifest, log, staged, plan.append), log)
        # Only the staged rows, since an append leaves the others as they were.
        added_parts: dict[str, list[str]] = {}
        for item in staged:
            added_parts.setdefault(item.split, []).append(str(item.part.directory.absolute()))
        added = Dataset(root, replace(manifest, splits=added_parts), log).splits
        replaced = [] if plan.append else [old[name] for name in added if name in old]

        losses = (
            []
            if plan.overwrite
            else [describe_loss(split, added[split.name]) for split in replaced]
        )
        contradictions = [
            contradiction
            for split in added.values()
            for contradiction in find_contradictions(split, [*old.values()])
        ]
        is_undecided = bool(contradictions) and plan.prefer is None
        if any(losses) or is_undecided:
            description = describe_contradictions(contradictions) if is_undecided else ""
            raise ImportConflictError(" ".join(filter(None, losses)), description)
        if plan.prefer == "imported":
            # Before the commit: after a kill between the two, importing again completes it.
            revoke_corrections(log, contradictions)

        manifest = _extend_manifest(plan, previous, staged, _get_applied_changes(new))
        if previous:
            old_labels = previous.task.labels
            if new_labels := [label for label in manifest.task.labels if label not in old_labels]:
                notes.append(f"New labels: {', '.join(new_labels)}.")
        for split in replaced:
            notes.append(f"Replaced the {len(split):,} rows of {split.name}. --append adds rows.")
        notes += describe_corrections([*added.values()], len(contradictions), plan.prefer)
        for item in staged:
            _move_part(root, item.part)
        splits = {
            name: [Path(path).name for path in parts] for name, parts in new.manifest.splits.items()
        }
        catalog.put_manifest(replace(manifest, splits=splits))
    if previous:
        delete_unused_parts(root, previous.parts)
    return notes


def _drop_own_exports(
    staged: Sequence[ImportedPart], splits: Mapping[str, Split], notes: list[str]
) -> list[ImportedPart]:
    """Keep a split that is imported as its own export, with its original labels and its undo."""
    part_counts = Counter(item.split for item in staged)
    remaining = []
    for item in staged:
        split = splits.get(item.split)
        if split is not None and part_counts[item.split] == 1 and is_export_of(item.part, split):
            notes.append(f"{split} already has these rows and corrections, and is unchanged.")
        else:
            remaining.append(item)
    return remaining


def _assign_ids(
    root: Path,
    manifest: DatasetManifest,
    log: CorrectionLog,
    staged: Sequence[ImportedPart],
    append: bool,
) -> DatasetManifest:
    """Save the staged rows' ids. The result refers to their parts by absolute path."""
    replacing = set() if append else set(manifest.splits)
    for item in staged:
        splits = Dataset(root, manifest, log).splits
        name = validate_name("split", item.split)
        replaced = splits[name] if name in replacing else None
        replacing.discard(name)
        np.save(
            item.part.directory / IDS_FILE,
            assign_row_ids(item.part, list(splits.values()), replaced),
        )
        parts = [] if replaced is not None else manifest.splits.get(name, [])
        parts = [*parts, str(item.part.directory.absolute())]
        manifest = replace(manifest, splits={**manifest.splits, name: parts})
    return manifest


def _get_applied_changes(dataset: Dataset) -> list[Change]:
    """Return the active changes to its rows. The log may also have a deleted dataset's."""
    log_index = dataset.log.index
    applies = np.zeros(len(log_index), bool)
    for split in dataset.splits.values():
        applies |= isin_hashes(log_index["row"], split.ids[split.find_positions(log_index["row"])])
    summary_indices = np.unique(log_index["summary"][applies & log_index.is_active])
    return [log_index.summaries[summary_index].change for summary_index in summary_indices.tolist()]


def _extend_manifest(
    plan: ImportPlan,
    previous: DatasetManifest | None,
    staged: Sequence[ImportedPart],
    changes: Sequence[Change],
) -> DatasetManifest:
    """Return the manifest with the staged rows' task and columns. Its splits are unchanged."""
    columns = staged[0].part.columns
    manifest = previous or DatasetManifest(plan.name, Task("text"), columns, {}, plan.origin)
    labels = {label for item in staged for labels in item.part.label_sets for label in labels}
    labels.update(label for item in staged for label in item.unused_labels)
    kind = _get_span_kind(staged)
    if previous is None or (
        not plan.append and set(manifest.splits) <= {item.split for item in staged}
    ):
        unlabelled = not (labels or plan.choices.task or kind)
        if unlabelled and (manifest.task.has_spans or any("spans" in change for change in changes)):
            kind = "qa" if columns.pair else "tagging"
        # Nothing of the old rows stays, so what was inferred from them goes too.
        staged_labels = set(map(manifest.task.resolve_label, labels))
        kept = tuple(name for name in manifest.task.labels if name in staged_labels or not labels)
        kept = kept if (kind or "text") == _get_task_family(manifest.task) else ()
        task = Task(
            kind or "text", kept, paired=columns.pair is not None, renamed=manifest.task.renamed
        )
        manifest = replace(manifest, task=task, columns=columns, origin=plan.origin)
    elif kind and manifest.task.kind == "text":
        manifest = replace(manifest, task=replace(manifest.task, kind=kind))
    elif (kind or labels) and (kind or "text") != _get_task_family(manifest.task):
        raise UserError(
            f"{manifest.name} is for {manifest.task.kind}, and these rows are for "
            f"{kind or 'classification'}. Use another name."
        )
    if (columns.pair is None) != (manifest.columns.pair is None):
        expected = "pairs" if manifest.task.paired else "single texts"
        actual = "single texts" if manifest.task.paired else "pairs"
        raise UserError(
            f"{manifest.name} holds {expected}, and these rows are {actual}. Use another name."
        )

    corrected_labels = [change.get("labels", []) for change in changes]
    if manifest.task.has_spans:
        corrected_spans = [
            change.get("spans", []) for change in changes if manifest.task.kind == "tagging"
        ]
        corrected_labels = [[label for _, _, label in spans if label] for spans in corrected_spans]
    task = extend_labels(manifest.task, labels.union(*corrected_labels))
    graph = plan.choices.graph or (previous.task.graph if previous else "")
    if graph and (task.has_spans or task.paired):
        raise UserError("A claim is one text with a label, and these rows are pairs or spans.")
    multi_label = not task.has_spans and (
        task.multi_label
        or bool(plan.choices.multi_label)
        or any(item.multi_label for item in staged)
        or any(len(labels) > 1 for labels in corrected_labels)
    )
    return replace(
        manifest,
        task=replace(task, multi_label=multi_label, graph=graph),
        headerless=list(staged[-1].headerless or manifest.headerless),
        columns=replace(
            manifest.columns,
            label=manifest.columns.label or columns.label,
            group=manifest.columns.group or columns.group,
        ),
    )


def _get_span_kind(staged: Sequence[ImportedPart]) -> TaskKind | None:
    """Return the staged rows' span task, if any. Raise `UserError` if their tasks differ."""
    kinds = {item.part.kind for item in staged if item.part.kind or item.part.label_sets}
    if len(kinds) > 1:
        names = " and ".join(sorted(kind or "classification" for kind in kinds))
        raise UserError(f"These files are for different tasks: {names}. Import them apart.")
    return next(iter(kinds), None)


def _get_task_family(task: Task) -> TaskKind:
    """Map classification to `text`, since unlabelled text becomes that with its first label."""
    return task.kind if task.has_spans else "text"


def store_part(root: Path, part: Part, ids: np.ndarray) -> str:
    """Save a staged part's row ids, move it into the workspace, and return its name."""
    np.save(part.directory / IDS_FILE, ids)
    return _move_part(root, part)


def _move_part(root: Path, part: Part) -> str:
    for path in [*part.directory.iterdir(), part.directory]:
        fsync_path(path)
    part.directory.rename(root / "datasets" / part.directory.name)
    fsync_path(root / "datasets")
    return part.directory.name


def delete_unused_parts(root: Path, parts: Iterable[str]) -> None:
    """Delete those of `parts` that no dataset, run or study refers to."""
    with open_catalog(root) as catalog:
        unused = set(parts) - catalog.get_used_parts()
    for part in unused:
        shutil.rmtree(root / "datasets" / part, ignore_errors=True)


def import_job(context: "Context") -> dict[str, Any]:
    """Stage an import in the job's directory. `commit_import_job` commits it afterwards."""
    plan = ImportPlan.from_json(context.payload["plan"])
    stored_manifest = context.payload["present"]
    manifest = stored_manifest and DatasetManifest.from_json(stored_manifest)
    staged = stage_import(plan, manifest, context.folder, context.report.progress, context.root)
    for item in staged:
        for note in item.notes:
            context.report.note(note)
    return serialize_staged(staged)


def serialize_staged(staged: Sequence[ImportedPart]) -> dict[str, Any]:
    """Return the job result from which `commit_import_job` commits the staged parts."""
    return {"staged": [{**vars(item), "part": item.part.directory.name} for item in staged]}


def commit_import_job(root: Path, job: "Job", result: dict[str, Any]) -> None:
    """Commit the parts that a job has staged, and add the notes to its `result`.

    Raises:
        ImportConflictError: It needs a decision, which `read_conflict` then returns.
    """
    directory = root / job.folder
    staged = [
        ImportedPart(**{**item, "part": Part(directory / item["part"])})
        for item in result["staged"]
    ]
    plan = replace(ImportPlan.from_json(job.payload["plan"]), **_read_decision(directory))
    (directory / CONFLICT_FILE).unlink(missing_ok=True)
    try:
        result["notes"] = commit_import(root, plan, staged)
    except ImportConflictError as error:
        conflict = {"loss": error.loss, "contradictions": error.contradictions}
        write_json(directory / CONFLICT_FILE, conflict)
        raise
    finally:
        for item in staged:
            shutil.rmtree(item.part.directory, ignore_errors=True)


def read_conflict(root: Path, job: "Job") -> ImportConflictError | None:
    """Return the conflict that an import job failed on, or None if it failed on none."""
    path = root / job.folder / CONFLICT_FILE
    return ImportConflictError(**json.loads(path.read_bytes())) if path.exists() else None


def save_decision(root: Path, job: "Job", overwrite: bool, prefer: Preference | None) -> None:
    """Store the answer to a job's conflict, which applies when the job is resumed."""
    directory = root / job.folder
    decision = {"overwrite": overwrite, "prefer": prefer}
    answers = {key: value for key, value in decision.items() if value}
    write_json(directory / DECISION_FILE, _read_decision(directory) | answers)
    (directory / CONFLICT_FILE).unlink(missing_ok=True)


def _read_decision(directory: Path) -> dict[str, Any]:
    path = directory / DECISION_FILE
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def build_import_plans(
    source: Any, name: str, append: bool, options: dict[str, Any]
) -> list[ImportPlan]:
    """Return one plan, or one per split if `source` maps split names to sources."""
    allowed = [field.name for field in fields(ImportOptions)]
    if unknown_options := set(options) - set(allowed):
        raise make_choice_error("import option", min(unknown_options), allowed)
    by_split = source if isinstance(source, Mapping) else {options.get("split"): source}
    if not by_split:
        raise UserError("There is nothing to import: the mapping has no splits.")
    return [
        ImportPlan(
            name,
            [
                _convert_source(item)
                for item in (items if isinstance(items, list | tuple) else [items])
            ],
            choices=ImportOptions(**{**options, "split": split and str(split)}),
            append=append,
        )
        for split, items in by_split.items()
    ]


def _convert_source(item: Any) -> ImportSource:
    if isinstance(item, str | PathLike):
        return Path(item).expanduser()
    if hasattr(item, "with_format"):
        return item.with_format("arrow")[:]
    try:
        return pa.table(item)
    except (TypeError, ValueError) as error:
        raise UserError(f"Cannot import this {type(item).__name__}: {error}") from error
