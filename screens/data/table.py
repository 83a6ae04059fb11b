"""The table of a split's rows, and the dataset summary beside it."""

from dataclasses import dataclass, field

import numpy as np
from textual.content import Content

from screens.widgets.marked import render_inline_spans
from screens.widgets.text import (
    MUTED,
    LineView,
    Menu,
    escape_line,
    escape_paragraph,
    get_max_width,
    truncate_middle,
)
from workbench.data.examples import Positions
from workbench.data.parts import UNLABELLED
from workbench.data.tables import format_cell
from workbench.display import format_bar
from workbench.evaluation.metrics import is_span_match
from workbench.workspace import formatting
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.corrections.spans import format_span
from workbench.workspace.formatting import format_labels
from workbench.workspace.predicting.row_predictions import RowPredictions
from workbench.workspace.rows import Row
from workbench.workspace.split import Split

MAX_MEASURED_LABEL_SETS = 200


def get_status_marks(row: Row) -> list[tuple[str, str]]:
    """Return the symbol and name of each annotation status that applies to `row`."""
    statuses = {
        ("✗", "excluded"): row.excluded,
        ("⚑", "flagged"): row.flagged,
        ("*", "corrected"): row.corrected and not row.excluded,
        ("✓", "kept"): row.decided and not row.corrected,
    }
    return [symbol for symbol, applies in statuses.items() if applies]


class RowTable(Menu):
    """A lazily rendered list of rows, with their labels and any predictions."""

    def __init__(self) -> None:
        super().__init__()
        self.heading = LineView(id="heading")
        self.split: Split | None = None
        self.rows: Positions = np.empty(0, np.intp)
        self.predictions: RowPredictions | None = None
        self._position_width = 0
        self._label_width = 0

    @property
    def row(self) -> Row | None:
        """The row under the cursor, if any."""
        if self.split and len(self.rows):
            return self.split.row(int(self.rows[self.cursor]))
        return None

    def show(
        self, split: Split, rows: Positions, predictions: RowPredictions | None, cursor: int
    ) -> None:
        """List the positions `rows` of `split`, with the cursor at the index `cursor`."""
        self.split = split
        self.rows = rows
        self.predictions = predictions
        label_sets = split.source_labels[0][:MAX_MEASURED_LABEL_SETS]
        max_label_width = get_max_width(
            [*map(format_labels, label_sets), *split.manifest.task.labels]
        )
        available_width = max(self.app.size.width // 10, (self.app.size.width - 60) // 5)
        is_qa = split.manifest.task.kind == "qa"
        self._position_width = max(len(str(len(split))), 3)
        self._label_width = (
            available_width + 2 if is_qa else max(min(max_label_width, available_width), 5)
        )
        names = ("answer", "question") if is_qa else ("label", "text")
        title = self._join_cells("row", " ", names[0], Content("model"), Content(names[1]))
        self.heading.show_lines([(Content("  ") + title).stylize(MUTED)])
        self.show_range(len(rows), self._format_row, cursor)

    def _format_row(self, index: int) -> Content:
        assert self.split is not None
        row = self.split.row(int(self.rows[index]))
        task = self.split.manifest.task
        width = self.app.size.width
        labels = "" if row.labels is None else format_labels(row.labels)
        if task.kind == "qa":
            labels = "" if row.spans is None else formatting.format_current_labels(task, row)
            text = escape_line(f"{row.pair} ‖ {row.text[:width]}"[:width])
        elif task.has_spans:
            labels = labels if row.spans else ""
            text = render_inline_spans(row.text, row.spans or (), width)
        else:
            text = escape_line(
                (row.text if row.pair is None else f"{row.text[:200]} ‖ {row.pair}")[:width]
            )
        symbol = next((symbol for symbol, _ in get_status_marks(row)), " ")
        line = self._join_cells(
            str(row.position), symbol, labels, self._format_prediction(row), text
        )
        return line.stylize(MUTED) if row.excluded else line

    def _format_prediction(self, row: Row) -> Content:
        predictions = self.predictions
        if predictions is None or _matches_labels(predictions, row):
            return Content.styled("=", MUTED)
        if predictions.task.kind == "qa":
            predicted = formatting.format_predicted_labels(predictions, row)
        elif predictions.task.has_spans:
            predicted = " ".join(predictions.get_labels(row.position)) or "none"
        else:
            predicted = format_labels(predictions.get_labels(row.position))
        return self._truncate_label(predicted, "$text-warning")

    def _truncate_label(self, cell: str, style: str) -> Content:
        """Truncate a label in the middle, and an answer or a list of span labels at the end."""
        if self.split and self.split.manifest.task.has_spans:
            return escape_line(cell, style).truncate(self._label_width, ellipsis=True, pad=True)
        return truncate_middle(cell, self._label_width, style)

    def _join_cells(
        self, position: str, symbol: str, labels: str, model: Content, text: Content
    ) -> Content:
        cells = [
            Content.assemble(
                (position.rjust(self._position_width), MUTED), (symbol, "$text-accent")
            ),
            self._truncate_label(labels, "$text-primary"),
        ]
        if self.predictions:
            cells.append(model.truncate(self._label_width, ellipsis=True, pad=True))
        return Content(" ").join([*cells, text])


def _matches_labels(predictions: RowPredictions, row: Row) -> bool:
    if row.spans is None:
        return predictions.get_labels(row.position) == row.labels
    return is_span_match(predictions.task, row.text, row.spans, tuple(predictions.get_spans(row)))


def format_row_details(
    split: Split, row: Row, predictions: RowPredictions | None, max_length: int | None
) -> list[Content]:
    """Return paragraphs with every column of `row`, each cut to `max_length` unless None."""
    columns = split.manifest.columns
    task = split.manifest.task
    fields = {
        "answer" if task.kind == "qa" else "label": formatting.format_current_labels(task, row)
    }
    if (
        imported := formatting.format_imported_labels(task, row)
    ) != formatting.format_current_labels(task, row):
        fields["imported as"] = imported
    if task.kind == "tagging" and row.spans:
        del fields["label"]  # the spans are marked in the text
    if predictions and task.has_spans:
        span_scores = predictions.get_spans(row)
        predicted = [
            f"{format_span(row.text, span)} {span_scores[span]:.2f}" for span in span_scores
        ]
        fields[predictions.name] = ", ".join(predicted) or formatting.format_predicted_labels(
            predictions, row
        )
    elif predictions:
        scores = predictions.get_scores(row.position)
        predicted = [
            f"{label} {scores[label]:.2f}" for label in predictions.get_labels(row.position)
        ]
        fields[predictions.name] = ", ".join(predicted) or format_labels(())
    if row.note:
        fields["note"] = row.note
    extra_columns = [
        (name, format_cell(split.table, name, row.position))
        for name in split.table.column_names
        if name not in (columns.text, columns.pair, columns.label, columns.tokens)
    ]

    def format_fields(pairs: list[tuple[str, str]]) -> Content:
        return Content("   ").join(
            escape_line(f"{name} ", MUTED) + escape_paragraph(value[:max_length])
            for name, value in pairs
        )

    status_text = "".join(f"   {symbol} {name}" for symbol, name in get_status_marks(row))
    texts = [
        escape_paragraph(text[:max_length], "bold")
        for text in (row.text, row.pair)
        if text is not None
    ]
    if task.has_spans:
        is_excerpt = max_length is not None and task.kind == "qa"
        texts = [
            *texts[1:],
            render_inline_spans(row.text, row.spans or (), max_length, lines=True, skip=is_excerpt),
        ]
    fields_line = format_fields(list(fields.items())) + escape_line(status_text, "$text-accent")
    paragraphs = [*texts, fields_line] if task.kind == "tagging" else [fields_line, *texts]
    if max_length:
        return [*paragraphs, format_fields(extra_columns)]
    return [*paragraphs, *(format_fields([column]) for column in extra_columns)]


@dataclass(frozen=True)
class DatasetSummary:
    """The contents of the summary panel.

    Attributes:
        datasets: The name, formatted row count and style of each dataset or split.
        labels: The open split's labels and their row counts, most frequent first.
    """

    datasets: list[tuple[str, str, str]] = field(default_factory=list)
    labels: list[tuple[str, int]] = field(default_factory=list)


def summarize_dataset(workspace: BaseWorkspace, open_split: Split) -> DatasetSummary:
    """Count rows and labels. The dataset of `open_split` comes first, with its splits."""
    lines = []
    for dataset in sorted(
        workspace.datasets(), key=lambda dataset: dataset.name != open_split.manifest.name
    ):
        if dataset.name != open_split.manifest.name:
            lines.append((dataset.name, f"{sum(map(len, dataset.splits.values())):,}", MUTED))
            continue
        lines.append((dataset.name, "", "bold"))
        for name, split in dataset.splits.items():
            mark, style = ("▸", "bold $text-primary") if name == open_split.name else (" ", "")
            lines.append((f"{mark} {name}", f"{len(split):,}", style))
    current = open_split.get_state()
    counts = current.count_labels()
    labels = [(label, counts.get(label, 0)) for label in open_split.manifest.task.labels]
    labels.sort(key=lambda item: -item[1])
    if unlabelled := int((current.codes == UNLABELLED).sum()):
        labels.append(("(none)", unlabelled))
    return DatasetSummary(lines, labels)


class SummaryPanel(LineView):
    """Lists the datasets, and draws the open split's label counts as bars."""

    DEFAULT_CSS = "SummaryPanel { overflow-y: auto; }"
    _summary = DatasetSummary()

    def show(self, summary: DatasetSummary) -> None:
        self._summary = summary
        self.on_resize()

    def on_resize(self) -> None:
        datasets = self._summary.datasets
        labels = self._summary.labels
        width = max(self.size.width - 1, 12)
        max_dataset_lines = max(self.size.height // 2, self.size.height - len(labels) - 2, 6)
        lines = [
            truncate_middle(name, width - len(row_count) - 1, style)
            + escape_line(f" {row_count}", style)
            for name, row_count, style in datasets[:max_dataset_lines]
        ]
        if len(datasets) > max_dataset_lines:
            lines.append(
                escape_line(f"{len(datasets) - max_dataset_lines:,} more; d lists all", MUTED)
            )
        lines.append(Content())
        max_count = max((count for _, count in labels), default=0)
        count_width = len(f"{max_count:,}")
        label_width = min(get_max_width(label for label, _ in labels), width - count_width - 6)

        def get_line(index: int) -> Content:
            if index < len(lines):
                return lines[index]
            label, count = labels[index - len(lines)]
            bar_text = format_bar(count / max(max_count, 1), width - label_width - count_width - 2)
            return Content.assemble(
                truncate_middle(label, label_width),
                " ",
                (bar_text, "$primary"),
                f" {count:>{count_width},}",
            )

        self.show_lazily(len(lines) + len(labels), get_line)
