"""A tree view of a subgraph, whose nodes can be expanded into the rest of the graph."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from workbench.graph import names
from workbench.graph.evidence import Evidence
from workbench.graph.store import Ids, Triple

PAGE_SIZE = 50
LEGEND = "◆ in the claim · ━ on a path between them · (n) edges"


@dataclass(eq=False)
class TreeNode:
    """An entity, reached from its parent by `triple`. `pending_edges` are not yet shown."""

    entity: int
    triple: Triple | None = None
    parent: TreeNode | None = None
    children: list[TreeNode] = field(default_factory=list)
    open: bool = True
    pending_edges: Ids | None = None


@dataclass(frozen=True)
class TreeLine:
    """One line of the rendered tree. If `is_placeholder`, it stands for the pending edges."""

    node: TreeNode
    prefix: str
    relation: str
    name: str
    degree: str = ""
    in_claim: bool = False
    is_placeholder: bool = False

    @property
    def triple(self) -> Triple | None:
        return None if self.is_placeholder else self.node.triple

    def __str__(self) -> str:
        return self.prefix + self.relation + self.name + self.degree


class EvidenceTree:
    """The evidence as a forest: the claim's entities are roots, and each triple is a line."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self._graph = evidence.graph
        self._connecting = set(evidence.triples[: evidence.connecting_count])
        self.roots = [TreeNode(entity) for entity in evidence.entities]
        self._in_claim = set(evidence.entities)
        nodes = {root.entity: root for root in self.roots}
        remaining = list(evidence.triples)
        # Attach triples in path order, so that a path reads from one end to the other.
        while remaining and (
            triple := next(
                (candidate for candidate in remaining if nodes.keys() & candidate[::2]), None
            )
        ):
            remaining.remove(triple)
            ends = [nodes[end] for end in triple[::2] if end in nodes]
            path_ends = [node for node in ends if node.parent and node.parent not in ends]
            child = self._attach((path_ends or ends)[0], triple)
            nodes.setdefault(child.entity, child)

    def _attach(self, parent: TreeNode, triple: Triple) -> TreeNode:
        other = triple[2] if triple[0] == parent.entity else triple[0]
        parent.children.append(TreeNode(other, triple, parent))
        return parent.children[-1]

    def expand(self, node: TreeNode, count: int = PAGE_SIZE) -> None:
        """Open a closed node, or add the next `count` edges to an open one.

        Outbound edges come before inbound ones, and each group is sorted by relation.
        """
        if not node.open:
            node.open = True
            return
        if node.pending_edges is None:
            first, end = self._graph["firsts"][node.entity : node.entity + 2]
            codes = self._graph["codes"][first:end]
            node.pending_edges = first + np.lexsort((codes, codes & 1))
        page, node.pending_edges = np.split(node.pending_edges, [count])
        present = {node.triple, *(child.triple for child in node.children)}
        for triple in dict.fromkeys(self._graph.get_triples(page)):
            if triple not in present:
                self._attach(node, triple)

    def render_lines(self) -> list[TreeLine]:
        """Return the visible lines, from top to bottom."""
        return [line for root in self.roots for line in self._render_node(root, "", "")]

    def _render_node(self, node: TreeNode, indent: str, branch: str) -> Iterator[TreeLine]:
        graph = self._graph
        relation = ""
        prefix = ""
        if node.triple and node.parent:
            arrow = "→" if node.triple[0] == node.parent.entity else "←"
            relation = f"{graph.relations[node.triple[1]]} {arrow} "
            prefix = indent + branch + ("━ " if node.triple in self._connecting else "─ ")
            indent += "│  " if branch == "├" else "   "
        in_claim = node.entity in self._in_claim
        name = names.format_name(graph.name(node.entity))
        if in_claim:
            name = f"◆ {name}"
        degree = f" ({graph.get_degrees([node.entity])[0]:,})"
        if not node.open:
            degree += " …"
        yield TreeLine(node, prefix, relation, name, degree, in_claim)
        if node.open:
            pending_count = 0 if node.pending_edges is None else len(node.pending_edges)
            for child in node.children:
                is_last = child is node.children[-1] and not pending_count
                yield from self._render_node(child, indent, "└" if is_last else "├")
            if pending_count:
                yield TreeLine(
                    node, f"{indent}└─ ", "", f"… {pending_count:,} more", is_placeholder=True
                )

    def get_visible_evidence(self) -> Evidence:
        """Return the evidence, extended with the triples of the expanded nodes."""
        opened = filter(None, (line.triple for line in self.render_lines()))
        return replace(self.evidence, triples=[*dict.fromkeys([*self.evidence.triples, *opened])])
