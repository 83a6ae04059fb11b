"""`workbench kg`: import and search knowledge graphs, and show the evidence for a claim."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jobs.errors import UserError, make_choice_error
from workbench.cli import completion, options
from workbench.cli.options import STDOUT_DESCRIPTOR, JsonFlag, OverwriteFlag
from workbench.cli.output import (
    print_json,
    print_result,
    print_stderr,
    print_table,
    print_text,
    progress_bar,
)

if TYPE_CHECKING:
    from workbench.graph.store import Graph, Triple
    from workbench.graph.tree import EvidenceTree

app = options.create_group("Import knowledge graphs and inspect the evidence for claims.")

GraphArgument = Annotated[
    str, typer.Argument(metavar="GRAPH", help="A graph.", autocompletion=completion.complete_graphs)
]


@app.command("import")
def import_graph(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="TSV, N-Triples, Turtle, or FactKG's pickle.")],
    name: Annotated[
        str | None, typer.Option(help="The graph's name. By default the file's name.")
    ] = None,
    format: options.FormatOption = None,
    encoding: options.EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Import a file of triples as a knowledge graph."""
    from workbench.workspace.names import derive_dataset_name

    workspace = options.open_workspace(context)
    name = name or derive_dataset_name(file)
    with progress_bar(name) as set_progress:
        graph = workspace.import_graph(
            file, name, format=format, encoding=encoding, progress=set_progress
        )
    summary = _graph_to_json(graph)
    counts = "{triples:,} triples, {entities:,} entities, {relations:,} relations"
    hint = f"`workbench data import FILE --graph {name}` adds claims."
    print_result(as_json, summary, f"{name}: {counts.format_map(summary)}. {hint}")


@app.command("list")
def list_graphs(context: typer.Context, as_json: JsonFlag = False) -> None:
    """List the graphs."""
    summaries = [_graph_to_json(graph) for graph in options.open_workspace(context).graphs()]
    if as_json:
        print_json(summaries)
        return
    header = ["name", "triples", "entities", "relations", "origin"]
    rows = [[summary[key] for key in header] for summary in summaries]
    print_table(header, rows, "No graphs. Try `workbench kg import`.")


@app.command("search")
def search_graph(
    context: typer.Context,
    name: GraphArgument,
    query: Annotated[str, typer.Argument(help="An entity name, which may be approximate.")],
    limit: Annotated[int, typer.Option(min=1, help="The maximum number of entities.")] = 10,
    as_json: JsonFlag = False,
) -> None:
    """List the entities whose names best match a query."""
    from workbench.graph.search import search_entities

    graph = options.open_workspace(context).graph(name)
    entity_ids = search_entities(graph, query, limit)
    rows = list(
        zip(map(graph.name, entity_ids), graph.get_degrees(entity_ids).tolist(), strict=True)
    )
    if as_json:
        print_json([{"entity": entity, "edges": edge_count} for entity, edge_count in rows])
    else:
        print_table(["entity", "edges"], rows, "No entity matches the query.")


@app.command("show")
def show_subgraph(
    context: typer.Context,
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="A dataset of claims, or a graph.",
            autocompletion=completion.complete_datasets,
        ),
    ],
    row: Annotated[
        int | None, typer.Argument(metavar="ROW", help="The row index of a claim, from 0.")
    ] = None,
    split: options.SplitOption = None,
    claim: Annotated[str | None, typer.Option(help="The text of a claim, instead of ROW.")] = None,
    entity: Annotated[str | None, typer.Option(help="An entity whose edges to list.")] = None,
    limit: Annotated[
        int, typer.Option(min=1, help="The maximum number of edges, with --entity.")
    ] = 50,
    method: Annotated[
        str | None, typer.Option(help="The retrieval method. By default the run's, or paths.")
    ] = None,
    run: Annotated[
        str | None,
        typer.Option(
            help="Add this run's prediction and triple weights.",
            autocompletion=completion.complete_runs,
        ),
    ] = None,
    text: Annotated[
        bool, typer.Option("--text", help="Print the subgraph as the text that an encoder reads.")
    ] = False,
    export: Annotated[
        Path | None, typer.Option(help="Also write the subgraph to a .dot or .graphml file.")
    ] = None,
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Print a claim's subgraph, or an entity's edges, as a tree."""
    from workbench.data.examples import Links
    from workbench.graph import retrieval
    from workbench.graph.evidence import Evidence
    from workbench.graph.search import resolve_entity
    from workbench.graph.tree import EvidenceTree
    from workbench.workspace.predicting import triple_attribution

    if [row, claim, entity].count(None) != 2:
        raise typer.BadParameter("Give one of ROW, --claim and --entity.")
    if method is not None and method not in retrieval.RETRIEVAL_METHODS:
        raise make_choice_error("retrieval method", method, retrieval.RETRIEVAL_METHODS)
    workspace = options.open_workspace(context)
    links = Links()
    heading_lines = []
    if row is None and not workspace.find_manifest(name):
        graph = workspace.graph(name)
    else:
        data_split = workspace.dataset(name).split(split)
        graph = data_split.graph
        if row is not None:
            claim, links = data_split.get_claim(row)
            if labels := data_split.row(row).labels:
                heading_lines.append(f"Labelled {', '.join(labels)}.")

    prediction = {}
    if claim is None:
        tree = EvidenceTree(Evidence.from_entity(graph, resolve_entity(graph, str(entity))))
        tree.expand(tree.roots[0], limit)
    else:
        model_run = workspace.run(run) if run else None
        if model_run and model_run.spec.task.graph not in ("", graph.directory.name):
            raise UserError(
                f"{model_run.name} reads the graph {model_run.spec.task.graph}, not this one."
            )
        tree = EvidenceTree(
            triple_attribution.get_retriever(model_run, graph, method).retrieve_claim(claim, links)
        )
        heading_lines.insert(0, claim)
        if model_run:
            prediction = triple_attribution.predict_claim(model_run.model, claim, links, method)
            heading_lines.append(
                f"{triple_attribution.summarize_record(model_run.name, prediction)}."
            )
            if "triples" not in prediction:
                heading_lines.append(triple_attribution.GRAPH_UNUSED_NOTE)
        heading_lines += [*tree.evidence.get_warnings(), ""]

    subgraph = tree.get_visible_evidence()
    weights = triple_attribution.get_triple_weights(prediction, tree.evidence)
    if export:
        from jobs.outputs import get_descriptor
        from workbench.graph.export import write_subgraph

        networkx_graph = subgraph.to_networkx(weights)
        write_subgraph(networkx_graph, export.expanduser(), workspace.root, overwrite=overwrite)
        print_stderr(f"Wrote {export}.")
        if get_descriptor(export) == STDOUT_DESCRIPTOR:
            return
    if as_json:
        evidence_fields = triple_attribution.serialize_evidence(subgraph, weights)
        print_json({"claim": claim, **prediction, **evidence_fields, "text": subgraph.text})
    elif text:
        print_text(subgraph.text)
    else:
        print_text("\n".join([*heading_lines, *_format_tree(tree, weights)]))


@app.command("delete")
def delete_graph(context: typer.Context, name: GraphArgument, as_json: JsonFlag = False) -> None:
    """Delete a graph that is not in use."""
    options.open_workspace(context).delete_graph(name)
    print_result(as_json, {"deleted": name}, f"Deleted {name}.")


def _graph_to_json(graph: "Graph") -> dict[str, object]:
    return {"name": graph.directory.name, **graph.metadata, "relations": len(graph.relations)}


def _format_tree(tree: "EvidenceTree", weights: "dict[Triple, float]") -> list[str]:
    """Return the lines of `tree` and its legend, with a weight column if there are `weights`."""
    from workbench.display import to_plain_text
    from workbench.graph.tree import LEGEND

    padding = " " * 7 if weights else ""
    lines = []
    for line in tree.render_lines():
        prefix = f"{weights[line.triple]:+6.2f} " if line.triple in weights else padding
        lines.append(prefix + to_plain_text(line).plain)
    if tree.evidence.triples:
        lines += ["", LEGEND]
    return lines
