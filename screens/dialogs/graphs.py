"""Dialogs that import and delete a graph, find an entity and export a subgraph."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from textual.app import ComposeResult

from jobs.errors import UserError
from jobs.job import Job
from screens.dialogs.overwrite import OutputForm
from screens.main_screen import MainScreen
from screens.widgets.dialogs import SelectDialog
from screens.widgets.form import Field, Form
from screens.widgets.line_input import PathSuggester
from workbench.display import format_count
from workbench.graph.evidence import Evidence
from workbench.graph.search import search_entities
from workbench.graph.store import Graph, Triple
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.graphs import submit_graph_import
from workbench.workspace.names import derive_dataset_name
from workbench.workspace.quickstart import add_starter_claims

MAX_ENTITY_MATCHES = 30


class GraphForm(Form[Job]):
    """Submits a job that imports a knowledge graph."""

    def __init__(self, workspace: BaseWorkspace) -> None:
        super().__init__("Import a graph", "import")
        self._workspace = workspace

    def compose_fields(self) -> ComposeResult:
        help_text = "TSV triples, N-Triples, Turtle or FactKG's pickle. Tab completes."
        yield Field("file", help=help_text, suggester=PathSuggester())
        yield Field(
            "name",
            help="Datasets of claims refer to the graph by this name.",
            placeholder="the file's name",
        )
        yield Field("format", help="tsv, nt, turtle or pickle.", placeholder="inferred")

    def process_values(self, values: dict[str, str]) -> Job:
        if not (path := Path(values["file"]).expanduser()).is_file():
            raise UserError(f"{values['file']!r} is not a file.")
        name = values["name"] or derive_dataset_name(path)
        return submit_graph_import(self._workspace.root, path, name, values["format"] or None)


class SubgraphForm(OutputForm[str]):
    """Exports a subgraph. Returns a message for the user."""

    def __init__(self, evidence: Evidence, weights: Mapping[Triple, float]) -> None:
        super().__init__("Export this subgraph", "export")
        self._evidence = evidence
        self._weights = weights

    def compose_fields(self) -> ComposeResult:
        yield Field(
            "file", "subgraph.dot", "Ending in .dot or .graphml.", suggester=PathSuggester()
        )

    def write_output(self, values: dict[str, str], overwrite: bool) -> str:
        from workbench.graph.export import write_subgraph

        path = Path(values["file"]).expanduser().absolute()
        subgraph = self._evidence.to_networkx(self._weights)
        write_subgraph(subgraph, path, self.get_workspace_root(), overwrite=overwrite)
        return f"Wrote {format_count(len(self._evidence.triples), 'triple')} to {path}."


class EntityDialog(SelectDialog[int]):
    """Selects an entity by approximate name. The search runs in the background.

    `initial_query` is used while the input is empty.
    """

    def __init__(self, title: str, graph: Graph, initial_query: str = "") -> None:
        super().__init__(title, {})
        self._graph = graph
        self._initial_query = initial_query

    def filter_choices(self, query: str) -> None:
        self.start_lookup(
            partial(search_entities, self._graph, query or self._initial_query, MAX_ENTITY_MATCHES),
            self._show_entities,
        )

    def _show_entities(self, entities: list[int]) -> None:
        names = list(map(self._graph.name, entities))
        degrees = self._graph.get_degrees(entities).tolist()
        self.hints = {
            name: format_count(degree, "edge") for name, degree in zip(names, degrees, strict=True)
        }
        self.show_choices(list(zip(names, entities, strict=True)))


async def import_graph(screen: MainScreen) -> None:
    """Open the graph import form, and await its job."""
    await screen.show_dialog(
        GraphForm(screen.workbench_app.workspace), screen.workbench_app.await_job
    )


async def import_starter_graph(screen: MainScreen) -> None:
    """Import the starter graph and claims, after a confirmation if there is another graph."""
    app = screen.workbench_app
    open_split = partial(app.open_split, chosen=False)
    start_import = partial(
        screen.run_write, "importing", partial(add_starter_claims, app.workspace), open_split
    )
    if app.workspace.graphs():
        await screen.confirm(
            "Add the starter graph and its claims, and train on them?", start_import
        )
    else:
        start_import()


async def delete_graph(screen: MainScreen) -> None:
    """Ask for a graph, and delete it after a confirmation."""
    workspace = screen.workbench_app.workspace

    async def confirm(name: str) -> None:
        remove = partial(screen.run_write, "deleting", partial(workspace.delete_graph, name))
        await screen.confirm(f"Delete the graph {name}?", remove)

    names = {graph.directory.name: graph.directory.name for graph in workspace.graphs()}
    await screen.show_dialog(SelectDialog("Delete a graph that nothing uses", names), confirm)
