"""The evidence for a claim: its entity mentions and the triples retrieved for it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from workbench.graph import names
from workbench.graph.linking import MAX_CLAIM_LENGTH, Mention
from workbench.graph.search import resolve_entity_names
from workbench.graph.store import Graph, Triple

if TYPE_CHECKING:
    import networkx

NO_EVIDENCE_MESSAGE = "No evidence either way: no triple joins or matches what the claim names."


@dataclass(frozen=True)
class Evidence:
    """A claim's subgraph.

    Attributes:
        graph: The knowledge graph.
        claim: The claim's text.
        mentions: The spans of the claim that name entities.
        triples: The retrieved triples, in rank order.
        connecting_count: How many of the first `triples` lie on paths between the claim's entities.
        given_names: The entity names that the dataset or an annotator supplied.
    """

    graph: Graph
    claim: str
    mentions: list[Mention]
    triples: list[Triple]
    connecting_count: int
    given_names: tuple[str, ...] = ()

    @classmethod
    def from_entity(cls, graph: Graph, entity: int) -> Evidence:
        """Return evidence with no claim, as a starting point for browsing from `entity`."""
        return cls(graph, "", [Mention(0, 0, (entity,))], [], 0)

    def get_warnings(self) -> list[str]:
        """Return warnings about unknown entities and missing evidence."""
        unknown = [
            self.claim[start:end] for start, end, entities, _ in self.mentions if not entities
        ]
        unknown += [
            name
            for name, entity in resolve_entity_names(self.graph, self.given_names).items()
            if entity < 0
        ]
        warnings = []
        if unknown:
            display_names = dict.fromkeys(map(names.format_name, unknown))
            warnings.append(f"Not in the graph: {', '.join(display_names)}.")
        if not self.relevant_triples:
            warnings.append(NO_EVIDENCE_MESSAGE)
        return warnings

    @property
    def entities(self) -> list[int]:
        """The distinct entities of all mentions, in order."""
        return list(
            dict.fromkeys(entity for mention in self.mentions for entity in mention.entities)
        )

    @property
    def relevant_triples(self) -> list[Triple]:
        """The connecting triples, and those whose relation matches a word of the claim."""
        stems = get_claim_stems(self.claim, self.mentions)
        relations = self.graph.relations
        rest = self.triples[self.connecting_count :]
        matching = [triple for triple in rest if names.score_relation(relations[triple[1]], stems)]
        return self.triples[: self.connecting_count] + matching

    @property
    def text(self) -> str:
        """The triples as the text that an encoder reads after the claim."""

        def verbalise(triples: list[Triple]) -> str:
            return "; ".join(
                " ".join(
                    [names.format_name(head), *names.split_words(relation), names.format_name(tail)]
                )
                for head, relation, tail in map(self.graph.get_triple_names, triples)
            )

        links = verbalise(self.triples[: self.connecting_count])
        others = verbalise(self.triples[self.connecting_count :])
        text = f"links: {links or 'none'}."
        return f"{text} also: {others}." if others else text

    def without_triples(self, triples: Collection[Triple]) -> Evidence:
        """Return a copy with `triples` removed."""
        removed_count = sum(triple in triples for triple in self.triples[: self.connecting_count])
        kept = [triple for triple in self.triples if triple not in triples]
        return replace(self, triples=kept, connecting_count=self.connecting_count - removed_count)

    def to_networkx(
        self, weights: Mapping[Triple, float] | None = None
    ) -> "networkx.MultiDiGraph[str]":
        """Convert the subgraph to NetworkX.

        Args:
            weights: Optional weights by triple, such as attributions.

        Returns:
            A graph whose nodes are entity names, with the attribute `in_claim`. Edges have
                `relation`, `connecting`, and `weight` if one is given.
        """
        import networkx

        subgraph: networkx.MultiDiGraph[str] = networkx.MultiDiGraph(claim=self.claim)
        in_claim = self.entities
        for entity in [*in_claim, *(triple[end] for triple in self.triples for end in (0, 2))]:
            subgraph.add_node(self.graph.name(entity), in_claim=entity in in_claim)
        for index, triple in enumerate(self.triples):
            head, relation, tail = self.graph.get_triple_names(triple)
            attributes: dict[str, Any] = (
                {"weight": weights[triple]} if weights and triple in weights else {}
            )
            subgraph.add_edge(
                head,
                tail,
                relation=relation,
                connecting=index < self.connecting_count,
                **attributes,
            )
        return subgraph


def get_claim_stems(claim: str, mentions: list[Mention]) -> frozenset[str]:
    """Return the stems of the claim's words, except stop words and confident mentions."""
    for start, end, _, is_confident in reversed(mentions):
        claim = f"{claim[:start]} {claim[end:]}" if is_confident else claim
    words = names.split_words(claim[:MAX_CLAIM_LENGTH])
    return frozenset(names.stem_word(word) for word in words if word not in names.STOP_WORDS)
