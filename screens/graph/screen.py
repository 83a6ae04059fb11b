"""The Graph screen: browse claims and their evidence, and correct labels and entity links."""

from functools import partial
from typing import Any

import numpy as np
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container, Vertical
from textual.content import Content
from textual.widgets import Static

from jobs.errors import UserError
from screens.graph.evidence import Claim, EvidencePane
from screens.graph.lists import ClaimList
from screens.keys import KEY_STYLE, make_label_bindings, with_priority
from screens.main_screen import MainScreen
from screens.navigation import ScreenRequest
from screens.predictions import PredictionStatus, get_prediction_status
from screens.widgets.text import MUTED, LineView, Menu, escape_line
from workbench.graph.evidence import Evidence
from workbench.graph.retrieval import Retriever
from workbench.graph.store import Graph
from workbench.workspace.corrections.entries import Change, Correction
from workbench.workspace.formatting import describe_correction
from workbench.workspace.run import Run
from workbench.workspace.split import Split

WELCOME_HINTS = {
    "s": "Try the starter graph and its claims",
    "i": "Import a graph: TSV, N-Triples, Turtle or FactKG's pickle",
    "D": "Then import claims in Data with i, and name their graph",
}
NO_GRAPH_ACTIONS = {"add_starter", "import_graph", "keys"}
CLAIM_ACTIONS = {
    "filter_mispredicted",
    "choose_run",
    "train",
    "link_entity",
    "unlink_entity",
    "undo",
}


class GraphScreen(MainScreen):
    """Shows the list of claims, and the evidence for the selected claim."""

    BINDINGS = with_priority(
        [
            Binding(
                "tab",
                "switch_pane",
                "claims/tree",
                id="claims-tree",
                tooltip="go between the claims and the tree",
            ),
            Binding(
                "e",
                "filter_mispredicted",
                "mispredicted",
                id="errors",
                tooltip="list only the mispredicted claims, or all again",
            ),
            *make_label_bindings("toggle_label", "give the claim that label"),
            Binding(
                "l", "link_entity", "link", id="link", tooltip="link the claim to another entity"
            ),
            Binding(
                "minus",
                "unlink_entity",
                "unlink",
                id="unlink",
                tooltip="unlink the claim from the entity under the cursor",
            ),
            Binding(
                "u",
                "undo",
                "undo",
                id="undo",
                tooltip="undo your latest change; repeat to undo more",
            ),
            Binding(
                "m", "switch_method", "method", id="method", tooltip="switch the retrieval method"
            ),
            Binding(
                "y", "type_claim", "try", id="new-claim", tooltip="type a claim and get a verdict"
            ),
            Binding(
                "slash",
                "search_entity",
                "search",
                id="search",
                tooltip="find an entity by approximate name",
            ),
            Binding(
                "v",
                "show_encoder_input",
                "text",
                id="text",
                tooltip="view the text that an encoder is given",
            ),
            Binding(
                "w",
                "export_subgraph",
                "export",
                id="export",
                tooltip="write the subgraph as DOT or GraphML",
            ),
            Binding(
                "enter",
                "open",
                "follow",
                id="follow",
                tooltip="go into the tree; there, follow the entity",
            ),
            Binding(
                "right",
                "expand(1)",
                "expand",
                id="expand",
                tooltip="expand; again shows more of its edges",
            ),
            Binding(
                "left",
                "expand(-1)",
                "collapse",
                id="collapse",
                tooltip="collapse, or go to the parent",
            ),
            Binding(
                "escape",
                "back",
                "back",
                id="back",
                tooltip="go back from an entity, a typed claim or the tree",
            ),
            Binding("t", "train", "train", id="train", tooltip="train a verifier"),
            Binding(
                "r",
                "choose_run",
                "run",
                id="run",
                tooltip="choose the run whose verdicts are shown",
            ),
            Binding(
                "d", "dataset", "dataset", id="dataset", tooltip="choose claims, or a graph alone"
            ),
            Binding("i", "import_graph", "import", id="import", tooltip="import a graph"),
            Binding(
                "s",
                "add_starter",
                "starter",
                id="starter",
                tooltip="open the starter graph and its claims",
            ),
            Binding(
                "delete",
                "delete_graph",
                "delete",
                show=False,
                id="delete",
                tooltip="delete a graph",
            ),
            Binding("down", "move(1)", "down", show=False, id="down"),
            Binding("up", "move(-1)", "up", show=False, id="up"),
            Binding("pagedown", "page(1)", "page down", show=False, id="page-down"),
            Binding("pageup", "page(-1)", "page up", show=False, id="page-up"),
            Binding("home", "page(-1000000000)", "first line", show=False, id="first-line"),
            Binding("end", "page(1000000000)", "last line", show=False, id="last-line"),
            *MainScreen.COMMON_BINDINGS,
        ]
    )

    def __init__(self) -> None:
        super().__init__()
        self.claims = ClaimList()
        self.evidence_pane = EvidencePane(self, self.focus_tree)
        self.is_tree_focused = False
        self._status = LineView(id="status")
        self._missing_reason = ""
        self._empty = Container(Static(_format_welcome()), id="empty")
        self._board = Container(
            Vertical(self._status, self.claims, id="claims"), self.evidence_pane, id="board"
        )
        # A graph that was opened without claims, and the dataset that was open then.
        self._graph_only: tuple[str | None, str] = None, ""

    def compose_body(self) -> ComposeResult:
        yield self._empty
        yield self._board

    def shows_rows(self) -> bool:
        return self.claims.split is not None

    def check_action(self, action: str, parameters: tuple[Any, ...]) -> bool:
        if not super().check_action(action, parameters):
            return False
        split = self.claims.split
        pane = self.evidence_pane
        if pane.retriever is None:
            return action in NO_GRAPH_ACTIONS
        if action == "toggle_label":
            return split is not None and parameters[0] < len(split.manifest.task.labels)
        if action in CLAIM_ACTIONS:
            return split is not None
        requirements = {
            "show_encoder_input": pane.evidence,
            "export_subgraph": pane.tree_view.subgraph,
        }
        return bool(requirements.get(action, True))

    # Loading and drawing

    def update(self, request: ScreenRequest | None = None) -> None:
        app = self.workbench_app
        pane = self.evidence_pane
        previous_split = self.claims.split
        dataset, graph_name = self._graph_only
        graphs = {graph.directory.name: graph for graph in app.workspace.graphs()}
        is_graph_only = graph_name in graphs and dataset == app.navigation.dataset
        split = (
            app.split if app.split and app.split.manifest.task.graph and not is_graph_only else None
        )
        graph = split.graph if split else graphs.get(graph_name, next(iter(graphs.values()), None))
        self._empty.display = graph is None
        self._board.display = graph is not None
        self.claims.split = pane.split = split
        previous_graph = pane.retriever.graph if pane.retriever else None
        if (split and split.key, graph) != (previous_split and previous_split.key, previous_graph):
            pane.retriever = None if graph is None else Retriever(graph)
            pane.verifier = None
            pane.method = None
            self._missing_reason = ""
            self.claims.predictions = self.claims.mispredicted_rows = pane.predictions = None
            self._list_claims(False)
        if graph is not None:
            self.run_read(
                "reading verdicts", partial(self._load_verifier, split, graph), self._apply_verifier
            )
        self.draw()

    def _load_verifier(
        self, split: Split | None, graph: Graph
    ) -> tuple[Retriever, Run | None, PredictionStatus]:
        """Return the retriever, the selected run and its predictions. Runs in a thread."""
        from workbench.workspace.predicting.triple_attribution import get_retriever

        run = self.workbench_app.get_selected_run(split) if split else None
        if split is None or run is None:
            is_training = any(
                job.active and job.kind == "train" for job in self.workbench_app.jobs.values()
            )
            status = PredictionStatus(message="training…" if is_training else "t trains a verifier")
        elif (status := get_prediction_status(run, split)).costly_run:
            status = PredictionStatus(None, f"{run.name} trained on these; F fits folds", run)
        return get_retriever(run, graph), run, status

    def _apply_verifier(self, result: tuple[Retriever, Run | None, PredictionStatus]) -> None:
        pane = self.evidence_pane
        retriever, run, status = result
        is_new_run = run != pane.verifier
        pane.retriever = retriever
        pane.verifier = run
        self.claims.predictions = status.predictions
        self._missing_reason = status.message.partition("\n")[0]
        self.set_fold_run(status.costly_run)
        has_new_folds = pane.predictions is None and status.predictions is not None
        pane.predictions = status.predictions
        if (is_new_run and not self.claims.only_mispredicted) or (has_new_folds and not is_new_run):
            pane.show_claim(pane.claim)
        self.update_mispredicted(relist=is_new_run and self.claims.only_mispredicted)

    def update_mispredicted(self, *, relist: bool = False) -> None:
        """Find the mispredicted claims by the current labels. With `relist`, list only those."""

        def apply_result(rows: Any) -> None:
            self.claims.mispredicted_rows = rows
            if relist:
                self._list_claims(True)
            self.draw()

        self.run_with_deadline("counting errors", self.claims.find_mispredicted, apply_result)

    def _list_claims(self, only_mispredicted: bool, row: int | None = None) -> None:
        self.claims.list_claims(only_mispredicted, row)
        self.show_selected_claim()

    def show_selected_claim(self) -> None:
        """Show the evidence for the claim under the cursor."""
        split = self.claims.split
        row = self.claims.row
        self.evidence_pane.show_claim(
            None if split is None or row is None else Claim(split.row(row).text, row)
        )
        self.draw()

    def draw(self) -> None:
        """Redraw the status line and the cursors."""
        retriever = self.evidence_pane.retriever
        tree = self.evidence_pane.tree_view
        name = retriever.graph.directory.name if retriever else ""
        graph_only_hint = f"Graph “{name}” · d open claims · y type a claim · / find an entity"
        status = (
            graph_only_hint
            if self.claims.split is None
            else self.claims.format_status(self._missing_reason)
        )
        self._status.show_lines([escape_line(status, MUTED)])
        self._board.set_class(self.claims.split is None, "no-claims")
        self.claims.has_cursor = not self.is_tree_focused
        tree.has_cursor = self.is_tree_focused
        for menu in self.claims, tree:
            menu.move_to(menu.cursor)
        self.refresh_bindings()

    # Navigation

    @property
    def _focused_menu(self) -> Menu:
        return self.evidence_pane.tree_view if self.is_tree_focused else self.claims

    def focus_tree(self) -> None:
        self.is_tree_focused = True
        self.draw()

    def action_switch_pane(self) -> None:
        self.is_tree_focused = not self.is_tree_focused
        self.draw()

    def action_move(self, offset: int) -> None:
        self._focused_menu.move_to(self._focused_menu.cursor + offset)
        if not self.is_tree_focused:
            self.evidence_pane.show_message("")
            self.show_selected_claim()

    def action_page(self, pages: int) -> None:
        self.action_move(pages * self._focused_menu.size.height)

    def on_menu_clicked(self, event: Menu.Clicked) -> None:
        self.is_tree_focused = event.menu is self.evidence_pane.tree_view
        self.action_move(0)
        self.draw()

    def action_expand(self, direction: int) -> None:
        if not self.is_tree_focused:
            self.focus_tree()
        elif direction > 0:
            self.evidence_pane.tree_view.expand_node()
        else:
            self.evidence_pane.tree_view.collapse_node()

    def action_open(self) -> None:
        if (
            self.is_tree_focused
            and (line := self.evidence_pane.tree_view.line)
            and not line.is_placeholder
        ):
            self.evidence_pane.follow_entity(line.node.entity)
        else:
            self.action_expand(1)

    def action_back(self) -> None:
        if self.evidence_pane.history:
            self.evidence_pane.go_back()
            return
        self.is_tree_focused = False
        self.action_move(0)

    def action_filter_mispredicted(self) -> None:
        claims = self.claims
        self.is_tree_focused = False
        if claims.only_mispredicted:
            self._list_claims(False, claims.row)
        elif claims.predictions:
            self.update_mispredicted(relist=True)
        else:
            raise UserError(
                f"There are no verdicts yet: {self._missing_reason or 'they are being read'}"
            )

    async def action_dataset(self) -> None:
        from screens.dialogs.datasets import list_split_choices
        from screens.widgets.dialogs import ChoiceSet, SelectDialog

        app = self.workbench_app

        def list_choices() -> ChoiceSet[Split | Graph]:
            all_splits, hints = list_split_choices(app.workspace)
            claims = {
                name: split for name, split in all_splits.items() if split.manifest.task.graph
            }
            graphs = {
                f"the graph {graph.directory.name}": graph for graph in app.workspace.graphs()
            }
            return {**claims, **graphs}, hints

        def open_choice(choice: Split | Graph) -> None:
            if isinstance(choice, Split):
                self._graph_only = None, ""
                app.open_split(choice)
            else:
                self._graph_only = app.navigation.dataset, choice.directory.name
                self.synchronize()

        await self.show_dialog(
            SelectDialog.from_loader("Claims, or a graph alone", list_choices), open_choice
        )

    async def action_switch_method(self) -> None:
        await self.evidence_pane.switch_method()

    async def action_type_claim(self) -> None:
        await self.evidence_pane.type_claim()

    async def action_search_entity(self) -> None:
        await self.evidence_pane.search_entity()

    async def action_show_encoder_input(self) -> None:
        await self.evidence_pane.show_encoder_input()

    async def action_export_subgraph(self) -> None:
        await self.evidence_pane.export_subgraph()

    async def action_train(self) -> None:
        from screens.dialogs import runs

        await runs.open_train_form(self, show_job=False)

    async def action_choose_run(self) -> None:
        from screens.dialogs import runs

        await runs.choose_run(self)

    async def action_import_graph(self) -> None:
        from screens.dialogs import graphs

        await graphs.import_graph(self)

    async def action_add_starter(self) -> None:
        from screens.dialogs import graphs

        await graphs.import_starter_graph(self)

    async def action_delete_graph(self) -> None:
        from screens.dialogs import graphs

        await graphs.delete_graph(self)

    def _get_claim_row(self) -> tuple[Split, int]:
        split = self.claims.split
        claim = self.evidence_pane.claim
        if split is None or claim is None or claim.row is None:
            raise UserError("Only a claim of the list can be corrected. Esc goes back to it.")
        return split, claim.row

    def _get_evidence(self) -> Evidence:
        self._get_claim_row()
        if self.evidence_pane.evidence is None:
            raise UserError("The claim's entities are still being found.")
        return self.evidence_pane.evidence

    def _correct_claim(self, change: Change) -> None:
        split, row = self._get_claim_row()
        predictions = self.claims.predictions
        pane = self.evidence_pane
        shown = (
            {"run": predictions.name, "predicted": predictions.get_labels(row)}
            if predictions
            else {}
        )
        entry = split.correct(row, change, shown)
        pane.show_message(f"Saved row {row:,}: {describe_correction(entry)}. u undoes it.")
        if "entities" in change:
            pane.show_claim(pane.claim, pane.evidence)
        pane.draw()
        self.update_mispredicted()

    def action_toggle_label(self, index: int) -> None:
        split, row = self._get_claim_row()
        task = split.manifest.task
        current_labels = set(split.row(row).labels or ()) if task.multi_label else set()
        self._correct_claim({"labels": sorted(current_labels ^ {task.labels[index]})})

    async def action_link_entity(self) -> None:
        from screens.dialogs.graphs import EntityDialog

        evidence = self._get_evidence()
        line = self.evidence_pane.tree_view.line
        linked = evidence.entities
        graph = evidence.graph
        initial_query = (
            graph.name(line.node.entity) if line and line.node.entity not in linked else ""
        )
        await self.show_dialog(
            EntityDialog("Link to", graph, initial_query),
            lambda entity: self._correct_claim({"entities": [*map(graph.name, [*linked, entity])]}),
        )

    def action_unlink_entity(self) -> None:
        evidence = self._get_evidence()
        line = self.evidence_pane.tree_view.line
        if not (self.is_tree_focused and line and line.node.entity in evidence.entities):
            raise UserError("In the tree, put the cursor on an entity that is marked ◆.")
        kept = [
            evidence.graph.name(entity)
            for entity in evidence.entities
            if entity != line.node.entity
        ]
        self._correct_claim({"entities": kept})

    def action_undo(self) -> None:
        split = self.split
        claims = self.claims

        def report_undo(step: list[Correction]) -> None:
            entry = step[0]
            shown = step[0].shown
            self.evidence_pane.show_message(
                f"Undid {shown['split']} row {shown['position']}: {describe_correction(entry)}"
            )
            if claims.split and claims.split.key == split.key:
                for row in np.flatnonzero(split.ids == entry.row_id):
                    claims.select_row(int(row))
            self.show_selected_claim()

        self.run_write("undoing", split.log.undo, report_undo)


def _format_welcome() -> Content:
    hints = [escape_line(f"{name}  ", KEY_STYLE) + title for name, title in WELCOME_HINTS.items()]
    return Content("\n\n").join(
        [escape_line("There is no knowledge graph here yet.", "bold"), *hints]
    )
