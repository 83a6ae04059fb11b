"""The list of claims, and the tree of a claim's triples."""

from collections.abc import Collection, Mapping

import numpy as np
from textual.content import Content

from screens.widgets.text import MUTED, Menu, escape_line, get_max_width, truncate_middle
from workbench.data.claims import REASONING_COLUMNS, find_column
from workbench.data.examples import Positions
from workbench.data.tables import format_cell
from workbench.display import format_count
from workbench.evaluation.queues import sort_by_error_score
from workbench.graph.store import Triple
from workbench.graph.tree import EvidenceTree, TreeLine
from workbench.workspace.formatting import format_labels
from workbench.workspace.predicting.row_predictions import RowPredictions
from workbench.workspace.split import Split

# In log-odds. A weight below this is drawn faintly.
MIN_HIGHLIGHTED_WEIGHT = 0.05


class ClaimList(Menu):
    """Lists a split's claims with their labels and verdicts."""

    def __init__(self) -> None:
        super().__init__()
        self.split: Split | None = None
        self.predictions: RowPredictions | None = None
        self.only_mispredicted = False
        self.rows: Positions = np.empty(0, np.intp)
        # The mispredicted rows, most confident first. None until they have been computed.
        self.mispredicted_rows: Positions | None = None

    @property
    def row(self) -> int | None:
        """The position in the split of the claim under the cursor, if any."""
        return int(self.rows[self.cursor]) if len(self.rows) else None

    def list_claims(self, only_mispredicted: bool, row: int | None = None) -> None:
        """List all claims or only the mispredicted ones, and move the cursor to `row`.

        A corrected claim stays listed until this is called again.
        """
        mispredicted_rows = self.mispredicted_rows if only_mispredicted else None
        self.only_mispredicted = mispredicted_rows is not None
        self.rows = (
            np.arange(len(self.split or ())) if mispredicted_rows is None else mispredicted_rows
        )
        self.show_range(len(self.rows), self._format_item)
        if row is not None:
            self.select_row(row)

    def select_row(self, row: int) -> None:
        """Move the cursor to the claim at position `row`, if it is listed."""
        for index in np.flatnonzero(self.rows == row):
            self.move_to(int(index))

    def format_status(self, missing_reason: str) -> str:
        """Return the status line. `missing_reason` is shown while there are no verdicts."""
        row_count = len(self.rows)
        count = (
            f"{row_count:,} mispredicted"
            if self.only_mispredicted
            else format_count(row_count, "claim")
        )
        if row_count:
            count = f"{self.cursor + 1:,} of {count}"
        if self.predictions and self.mispredicted_rows is not None:
            missing_reason = f"{self.predictions.name} gets {len(self.mispredicted_rows):,} wrong"
        columns = "label, verdict, type" if self._reasoning_column else "label, verdict"
        return " · ".join(filter(None, [count, missing_reason, columns]))

    def find_mispredicted(self) -> Positions | None:
        """Return the mispredicted rows, most confident first, or None without predictions."""
        split = self.split
        predictions = self.predictions
        if split is None or predictions is None:
            return None
        mispredicted = np.flatnonzero(
            predictions.find_mispredicted(split) & split.get_state().labelled
        )
        return sort_by_error_score(mispredicted, predictions.compute_error_scores(split))

    @property
    def _reasoning_column(self) -> str | None:
        assert self.split is not None
        return find_column(self.split.table.column_names, REASONING_COLUMNS)

    def _format_item(self, index: int) -> Content:
        split = self.split
        predictions = self.predictions
        assert split is not None
        row = split.row(int(self.rows[index]))
        label_width = min(get_max_width(split.manifest.task.labels) or 10, 12)
        predicted = predictions.get_labels(row.position) if predictions else None
        mispredicted = None not in (predicted, row.labels) and predicted != row.labels
        cells = [
            escape_line(f"{row.position:>{len(str(len(split)))}}", MUTED),
            truncate_middle(format_labels(row.labels), label_width)
            + ("✎" if row.decided or row.has_corrected_entities else " "),
            escape_line("✗" if mispredicted else " ", "$text-error")
            + truncate_middle(", ".join(predicted or ()), label_width),
        ]
        if self._reasoning_column:
            cells.append(
                truncate_middle(
                    format_cell(split.table, self._reasoning_column, row.position), 11, MUTED
                )
            )
        return Content(" ").join(
            [*cells, escape_line(row.text[:400], f"strike {MUTED}" if row.excluded else "")]
        )


class TreeView(Menu):
    """Draws a subgraph as a collapsible tree, with the weight of each triple."""

    def __init__(self) -> None:
        super().__init__()
        self.subgraph: EvidenceTree | None = None
        self.weights: Mapping[Triple, float] = {}
        self._new_triples: Collection[Triple] = ()
        self._lines: list[TreeLine] = []

    @property
    def line(self) -> TreeLine | None:
        return self._lines[self.cursor] if self._lines else None

    def show(
        self, tree: EvidenceTree | None, new_triples: Collection[Triple] = (), cursor: int = 0
    ) -> None:
        """Show `tree`, and mark the triples in `new_triples`."""
        self.subgraph = tree
        self._new_triples = new_triples
        self.weights = {}
        self._draw(cursor)

    def set_weights(self, weights: Mapping[Triple, float]) -> None:
        self.weights = weights
        self._draw(self.cursor)

    def expand_node(self) -> None:
        """Expand the node under the cursor, or show more of its edges."""
        if self.subgraph and self.line:
            self.subgraph.expand(self.line.node)
            self._draw(self.cursor)

    def collapse_node(self) -> None:
        """Collapse the node under the cursor, or else move to its parent."""
        if (line := self.line) is None:
            return
        node = line.node
        if node.open and node.children:
            node.open = False
        else:
            node = node.parent or node
        self._draw(
            next(index for index, candidate in enumerate(self._lines) if candidate.node is node)
        )

    def _draw(self, cursor: int) -> None:
        self._lines = self.subgraph.render_lines() if self.subgraph else []
        self.show_range(len(self._lines), self._format_item, cursor)

    def _format_item(self, index: int) -> Content:
        line = self._lines[index]
        weight = Content(" " * 6)
        if line.triple and line.triple in self.weights:
            value = self.weights[line.triple]
            style = "$text-success" if value > 0 else "$text-warning"
            weight = escape_line(
                f"{value:+6.2f}", MUTED if abs(value) < MIN_HIGHLIGHTED_WEIGHT else style
            )
        name_style = MUTED if line.is_placeholder else ""
        return Content.assemble(
            weight,
            " ",
            escape_line(line.prefix, "$text-primary" if "━" in line.prefix else MUTED),
            escape_line("new " if line.triple in self._new_triples else "", "$text-accent"),
            escape_line(line.relation, "italic"),
            escape_line(line.name, "bold" if line.in_claim else name_style),
            escape_line(line.degree, MUTED),
        )
