"""Export of a subgraph as DOT or GraphML, for tools such as Graphviz and Gephi."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import networkx

from jobs.errors import UserError
from jobs.outputs import is_stream, write_file
from workbench.display import to_plain_text
from workbench.graph import names


def write_subgraph(
    subgraph: networkx.MultiDiGraph[str],
    path: Path,
    root: Path | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Write `subgraph` as DOT or GraphML.

    Args:
        subgraph: The result of `Evidence.to_networkx`.
        path: The output file, whose suffix selects the format. A stream without one gets DOT.
        root: The workspace.
        overwrite: Whether to replace a file that is not an unmodified export.

    Raises:
        UserError: `path` exists, is inside a workspace, or names no format.
    """
    if path.suffix not in (".dot", ".gv", ".graphml") and (path.suffix or not is_stream(path)):
        raise UserError(f"{path.name} must end in .dot, .gv or .graphml.")
    with write_file(path, root, "subgraph", overwrite=overwrite) as temporary_path:
        if path.suffix == ".graphml":
            networkx.write_graphml(
                _escape_control_characters(subgraph), temporary_path, edge_id_from_attribute="id"
            )
        else:
            temporary_path.write_text(_format_dot(subgraph), encoding="utf-8")


def _escape_control_characters(subgraph: networkx.MultiDiGraph[str]) -> networkx.MultiDiGraph[str]:
    """Return a copy without control characters, which XML cannot hold."""

    def escape_values(attributes: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: to_plain_text(value).plain if isinstance(value, str) else value
            for key, value in attributes.items()
        }

    copy: networkx.MultiDiGraph[str] = networkx.MultiDiGraph(**escape_values(subgraph.graph))
    for name, attributes in subgraph.nodes(data=True):
        copy.add_node(to_plain_text(name).plain, **attributes)
    for index, (head, tail, attributes) in enumerate(subgraph.edges(data=True)):
        copy.add_edge(
            to_plain_text(head).plain,
            to_plain_text(tail).plain,
            id=f"e{index}",
            **escape_values(attributes),
        )
    return copy


def _format_dot(subgraph: networkx.MultiDiGraph[str]) -> str:
    lines = [f"label={_quote(subgraph.graph['claim'])}", "rankdir=LR"]
    for name, in_claim in subgraph.nodes(data="in_claim"):
        style = ", style=bold, shape=box" if in_claim else ""
        lines.append(f"{_quote(name)} [label={_quote(names.format_name(name))}{style}]")
    for head, tail, attributes in subgraph.edges(data=True):
        label = attributes["relation"] + (
            f" {attributes['weight']:+.2f}" if "weight" in attributes else ""
        )
        style = ", style=bold" if attributes["connecting"] else ""
        lines.append(f"{_quote(head)} -> {_quote(tail)} [label={_quote(label)}{style}]")
    return "digraph {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def _quote(text: str) -> str:
    return '"' + to_plain_text(text).plain.replace("\\", "\\\\").replace('"', '\\"') + '"'
