"""Forms that import, download and export a dataset. Their file readers are slow to import."""

import asyncio
import glob
from pathlib import Path
from typing import get_args

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.suggester import SuggestFromList
from textual.widgets import Static

from jobs.errors import UserError
from jobs.job import Job
from screens.dialogs.overwrite import OutputForm
from screens.widgets.dialogs import Dialog
from screens.widgets.form import Field, Form, PreviewForm
from screens.widgets.line_input import LineInput, PathSuggester, list_path_completions
from screens.widgets.text import MUTED, Prose, escape_line, escape_paragraph, get_max_width
from workbench.data.catalogue import CATALOGUE
from workbench.data.columns import ImportOptions, normalize_column_name
from workbench.data.examples import TaskKind
from workbench.data.export import get_export_suffixes
from workbench.data.formats.annotation_tools import TOOLS
from workbench.data.ingest import ImportPreview, preview_file
from workbench.data.tables import format_cell
from workbench.display import format_count
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.dataset import Dataset
from workbench.workspace.importing.conflicts import Preference
from workbench.workspace.importing.destinations import (
    choose_dataset_name,
    choose_default_splits,
    is_split_of,
)
from workbench.workspace.importing.pipeline import ImportPlan
from workbench.workspace.manifest import DatasetManifest
from workbench.workspace.names import derive_dataset_name

PREVIEW_DEBOUNCE_SECONDS = 0.1
COLUMN_ROLES = {
    "text": "The column that holds the text: its name or number.",
    "pair": "The second text in a task on pairs, or the question.",
    "label": "The column that holds the labels, tags, entities or answers.",
    "group": "Rows with the same value here stay on one side of every split.",
}
LABELS_PER_ROW = {"inferred": None, "one": False, "a set": True}
LABEL_CASE = {"merge": False, "keep": True}
TASKS = {"inferred": None, **{kind: kind for kind in get_args(TaskKind)}}
NO_GRAPH = "(none)"
IF_EXISTS_CHOICES = ("ask", "append", "replace")
ALL_SPLITS = "(all)"
NO_TOOL = "(no tool)"


def _create_role_fields() -> list[Field]:
    return [
        Field(role, help=help_text, placeholder="inferred")
        for role, help_text in COLUMN_ROLES.items()
    ]


def _create_label_case_field() -> Field:
    help_text = "Whether labels such as CO and Co are merged or kept distinct."
    return Field("label case", "merge", help_text, list(LABEL_CASE))


def _parse_import_options(values: dict[str, str]) -> ImportOptions:
    return ImportOptions(
        text=values["text"] or None,
        pair=values["pair"] or None,
        label=values["label"] or None,
        group=values["group"] or None,
        task=TASKS[values.get("task", "inferred")],
        multi_label=LABELS_PER_ROW[values.get("labels per row", "inferred")],
        format=values.get("format") or None,
        encoding=values.get("encoding") or None,
        split=values["split"] or None,
        graph=None if values.get("graph") == NO_GRAPH else values.get("graph"),
        keep_case=LABEL_CASE[values["label case"]],
    )


class ImportForm(Form[Job]):
    """Submits an import job, and previews the file's first rows.

    Args:
        workspace: The workspace to import into.
        path: The initial value of the file field.
        open_manifest: The open dataset. A file that is named like a split of it joins it.
    """

    DEFAULT_CSS = """
    ImportForm #outlook { height: 5; margin-top: 1; }
    ImportForm #remark { margin-top: 0; }
    """

    def __init__(
        self, workspace: BaseWorkspace, path: str = "", open_manifest: DatasetManifest | None = None
    ) -> None:
        super().__init__("Import a file", "import")
        self._workspace = workspace
        self._open_manifest = open_manifest
        self._path = path
        self._preview = Prose(id="outlook")
        self._graphs = [graph.directory.name for graph in workspace.graphs()]
        # A graph that no dataset uses yet is the most likely graph for a file of claims.
        self._unused_graphs = set(self._graphs) - {
            manifest.task.graph for manifest in workspace.list_manifests()
        }

    def compose_fields(self) -> ComposeResult:
        names = SuggestFromList([manifest.name for manifest in self._workspace.list_manifests()])
        yield Field(
            "file",
            self._path,
            "A file, several (as in data/*.csv), or a directory of texts by label. Tab completes.",
            suggester=PathSuggester(),
        )
        help_text = "Name an existing dataset to add a split to it."
        yield Field("dataset", help=help_text, placeholder="the file's name", suggester=names)
        yield Field("split", help="A split named test is never trained on.", placeholder="train")
        yield Field(
            "if it exists", "ask", "Whether to ask before rows are lost.", IF_EXISTS_CHOICES
        )
        if self._graphs:
            help_text = "For claims, the graph to check them against."
            yield Field("graph", NO_GRAPH, help_text, [NO_GRAPH, *self._graphs])
        yield from _create_role_fields()
        yield Field("task", "inferred", "Choose it to mark spans in unlabelled text.", list(TASKS))
        yield Field("labels per row", "inferred", "One label, or a set.", list(LABELS_PER_ROW))
        yield Field(
            "format",
            help="Needed only if the extension does not identify it.",
            placeholder="inferred",
        )
        yield Field("encoding", help="If it is not recognised.", placeholder="inferred")
        yield _create_label_case_field()
        yield self._preview

    def on_mount(self) -> None:
        self._update_preview()

    def handle_change(self, field: Field) -> None:
        if field.key == "graph":
            self._unused_graphs.clear()
        self._update_preview()

    def _plan_import(self, values: dict[str, str]) -> ImportPlan:
        """Return the import that `values` describe. This reads the disk."""
        paths = _find_paths(values["file"])
        name = values["dataset"]
        if (
            not name
            and self._open_manifest
            and paths
            and all(is_split_of(path, self._open_manifest) for path in paths)
        ):
            name = self._open_manifest.name
        return ImportPlan(
            name or (choose_dataset_name(paths) if paths else derive_dataset_name(values["file"])),
            paths,
            choices=_parse_import_options(values),
            append=values["if it exists"] == "append",
            overwrite=values["if it exists"] == "replace",
        )

    def _preview_import(
        self, values: dict[str, str]
    ) -> tuple[ImportPlan, list[str], ImportPreview | None]:
        """Return the import, each file's split and a preview. Runs in a thread."""
        plan = self._plan_import(values)
        if not plan.sources:
            return plan, [], None
        existing = self._workspace.find_manifest(plan.name)
        columns = existing.columns if existing else None
        headerless = existing.headerless if existing else []
        file_preview = preview_file(plan.sources[0], plan.choices, columns, headerless)
        if file_preview.split_column:
            return plan, [f"by the column {file_preview.split_column}"], file_preview
        splits = [
            plan.choices.split or ("?" if default.ambiguity else default.name)
            for default in choose_default_splits(plan.sources, existing)
        ]
        return plan, splits, file_preview

    def _set_placeholder(self, field_key: str, text: str) -> None:
        for field in self.query(Field):
            if field.key == field_key and isinstance(field.control, LineInput):
                field.control.placeholder = text

    @work(exclusive=True, group="preview")
    async def _update_preview(self) -> None:
        await asyncio.sleep(PREVIEW_DEBOUNCE_SECONDS)
        values = self.get_values()
        width = self._preview.size.width - 1
        plan, splits, file_preview = await asyncio.to_thread(self._preview_import, values)
        self._set_placeholder("dataset", plan.name if file_preview else "the file's name")
        self._set_placeholder("split", ", ".join(dict.fromkeys(splits)) or "train")
        if (
            file_preview
            and file_preview.columns
            and normalize_column_name(file_preview.columns.text) == "claim"
            and self._unused_graphs
        ):
            field = next(field for field in self.query(Field) if field.key == "graph")
            field.set_choices([NO_GRAPH, *self._graphs], min(self._unused_graphs))
            self._unused_graphs.clear()
        if file_preview and len(splits) > 1:
            pairs = zip(plan.sources, splits, strict=True)
            summary = escape_line(", ".join(f"{path.name} → {split}" for path, split in pairs))
            self._preview.show([summary, *_format_preview(file_preview, width)])
            return
        if file_preview and not plan.sources[0].is_dir():
            self._preview.show(_format_preview(file_preview, width))
            return
        # A directory may be the source, or only a prefix of the path that is being typed.
        names = [
            path.rstrip("/").rpartition("/")[2] for path in list_path_completions(values["file"])
        ]
        listing = escape_line("  ".join(names[:100]) or "No such file.", MUTED)
        if file_preview and file_preview.columns and file_preview.columns.label:
            self._preview.show(
                [listing.truncate(width, ellipsis=True), *_format_preview(file_preview, width)]
            )
        else:
            self._preview.show([listing])

    def process_values(self, values: dict[str, str]) -> Job:
        plan = self._plan_import(values)
        if not plan.sources:
            raise UserError(f"{values['file']!r} is not a file or a directory.")
        is_new = self._workspace.find_manifest(plan.name) is None
        if is_new and (problem := preview_file(plan.sources[0], plan.choices).error):
            raise UserError(problem)
        return self._workspace.submit_import(plan)


def _find_paths(text: str) -> list[Path]:
    """Return the path `text` if it exists, or else the matches of its glob patterns.

    The result is empty if any pattern has no match.
    """

    def expand_home(word: str) -> str:
        return str(Path(word).expanduser()) if word.startswith("~/") else word

    if text and Path(expand_home(text)).exists():
        return [Path(expand_home(text))]
    matches = [sorted(glob.glob(expand_home(word))) for word in text.split()]  # noqa: PTH207
    return (
        [Path(match) for word_matches in matches for match in word_matches] if all(matches) else []
    )


def _format_preview(file_preview: ImportPreview, width: int) -> list[Content]:
    """Format the first rows as a table. Columns with a role come first, and are marked."""
    roles = (
        {name: role for role, name in vars(file_preview.columns).items()}
        if file_preview.columns
        else {}
    )
    names = file_preview.table.column_names
    columns = sorted(names, key=lambda name: name not in roles)[:6]
    headers = [f"{roles.get(name, names.index(name) + 1)}: {name}" for name in columns]
    rows = [
        [format_cell(file_preview.table, name, row)[:width] for name in columns]
        for row in range(len(file_preview.table))
    ]
    widths = [get_max_width(cells) for cells in zip(headers, *rows, strict=True)]
    while sum(widths) + 2 * len(widths) > width > 0:
        widths[widths.index(max(widths))] -= 1

    def format_row(cells: list[str], role_style: str) -> Content:
        return Content("  ").join(
            escape_line(cell, role_style if name in roles else MUTED).truncate(
                column_width, ellipsis=True, pad=True
            )
            for cell, name, column_width in zip(cells, columns, widths, strict=True)
        )

    problem = [escape_paragraph(file_preview.error, "$text-warning")] if file_preview.error else []
    return [
        *problem,
        format_row(headers, "bold underline"),
        *(format_row(cells, "") for cells in rows),
    ]


class DownloadForm(Form[Job]):
    """Submits a job that downloads a dataset from the catalogue or the hub."""

    DEFAULT_CSS = "DownloadForm Prose { max-height: 9; margin-top: 1; }"

    def __init__(self, workspace: BaseWorkspace) -> None:
        super().__init__("Download a dataset", "download")
        self._workspace = workspace
        self._description = Prose()

    def compose_fields(self) -> ComposeResult:
        help_text = f"From the catalogue ({', '.join(CATALOGUE)}), or a hub dataset as owner/name."
        yield Field("id", next(iter(CATALOGUE)), help_text, suggester=SuggestFromList(CATALOGUE))
        yield Field("dataset", help="Its name here.", placeholder="the id")
        yield Field("split", help="Only this split.", placeholder="all")
        yield from _create_role_fields()
        yield _create_label_case_field()
        yield self._description

    def handle_change(self, field: Field) -> None:
        entry = CATALOGUE.get(self.get_values()["id"])
        lines = (
            [entry.title, f"Source: {entry.source}", f"Licence: {entry.licence}"] if entry else []
        )
        self._description.show([escape_line(line) for line in lines])

    def process_values(self, values: dict[str, str]) -> Job:
        name = values["dataset"] or derive_dataset_name(values["id"])
        if not values["id"]:
            raise UserError("Give the id of a dataset.")
        return self._workspace.submit_import(
            ImportPlan(name, [], values["id"], _parse_import_options(values))
        )


class PreferenceDialog(Dialog[Preference]):
    """Asks which labels to keep where corrections contradict an import. It has no default."""

    BINDINGS = [
        Binding("1", "dismiss('corrections')", "keep the corrections", priority=True),
        Binding("2", "dismiss('imported')", "use the imported labels", priority=True),
    ]

    def __init__(self, contradictions: str) -> None:
        super().__init__()
        self._contradictions = contradictions

    def compose(self) -> ComposeResult:
        keys = "1 keep the corrections · 2 use the imported labels · esc cancel"
        with self.create_frame("Corrections contradict this import", keys):
            yield Static(escape_paragraph(self._contradictions))


class ExportForm(OutputForm[str], PreviewForm[str]):
    """Exports the corrected data. Returns a message for the user."""

    DEFAULT_CSS = "ExportForm #outlook { height: 3; }"

    def __init__(self, dataset: Dataset, split: str) -> None:
        super().__init__(f"Export {dataset.name}", "export")
        self._dataset = dataset
        self._split = split

    def compose_fields(self) -> ComposeResult:
        extensions = " ".join(get_export_suffixes(self._dataset.task))
        help_text = f"Tab completes. The extension sets the format: {extensions}, with .gz or not."
        yield Field(
            "file", f"{self._dataset.name}-corrected.jsonl", help_text, suggester=PathSuggester()
        )
        splits = [*self._dataset.splits, ALL_SPLITS]
        yield Field("split", self._split, "With (all), a column holds each row's split.", splits)
        if not (self._dataset.task.has_spans or self._dataset.task.paired):
            help_text = "Write for an annotation tool: .jsonl, or .json for Label Studio."
            yield Field("for", NO_TOOL, help_text, [NO_TOOL, *TOOLS])
        yield self.preview_panel

    def build_preview(self, values: dict[str, str]) -> list[Content]:
        name = values["split"]
        splits = (
            self._dataset.splits.values() if name == ALL_SPLITS else [self._dataset.split(name)]
        )
        columns = dict.fromkeys(column for split in splits for column in split.table.column_names)
        excluded_count = sum(int(split.get_state().excluded.sum()) for split in splits)
        corrected_count = (
            sum(int(split.get_state().corrected.sum()) for split in splits) - excluded_count
        )
        row_count = format_count(sum(map(len, splits)) - excluded_count, "row")
        return [
            escape_line(
                f"{row_count}, {corrected_count:,} of them corrected; {excluded_count:,} excluded."
            ),
            escape_line(f"Columns: {', '.join(columns)}"),
        ]

    def write_output(self, values: dict[str, str], overwrite: bool) -> str:
        path = Path(values["file"]).expanduser().absolute()
        notes: list[str] = []
        split = None if values["split"] == ALL_SPLITS else values["split"]
        tool = values.get("for", NO_TOOL)
        format_name = None if tool == NO_TOOL else tool
        row_count = self._dataset.export(
            path, split, notes.append, format_name, overwrite=overwrite
        )
        return " ".join([f"Wrote {format_count(row_count, 'row')} to {path}.", *notes])
