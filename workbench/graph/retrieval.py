"""Evidence retrieval: selecting the triples for each claim.

Claims are processed in batches, and the work per entity is bounded, even for hubs.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, combinations, pairwise, product, zip_longest
from typing import Literal

import numpy as np
import orjson
from rapidfuzz import fuzz, process

from workbench.data.examples import Examples, Links
from workbench.graph import names
from workbench.graph.evidence import Evidence, get_claim_stems
from workbench.graph.linking import MAX_CLAIM_LENGTH, Mention, link_entities
from workbench.graph.store import Graph, Ids, Triple, get_graph_cache

MAX_PARALLEL_EDGES = 6
# Paths are searched from the end with the lower degree. Each hop expands at most this many edges.
MAX_TWO_HOP_EDGES = 2000
MAX_THREE_HOP_EDGES = 20
MAX_PATHS_PER_PAIR = 2
# For each of a claim's mentions, its candidate entities.
MentionCandidates = Sequence[Sequence[int]]
# A hub's edges are evenly subsampled to this number.
MAX_SCANNED_EDGES = 100_000
RetrievalMethod = Literal[
    "paths", "direct", "direct-or-step", "contextual", "single-step", "fuzzy", "none"
]
RETRIEVAL_METHODS: dict[RetrievalMethod, str] = {
    "paths": "ranked paths of up to three hops, then one edge of each relation",
    "direct": "edges between the claim's entities",
    "direct-or-step": "direct, or single-step where that finds nothing",
    "contextual": "direct, and edges whose relation is a word of the claim",
    "single-step": "all edges of the claim's entities",
    "fuzzy": "direct, and edges whose relation is like a proposed one",
    "none": "the claim alone",
}
DEFAULT_BUDGET = 24
CLAIM_BATCH_SIZE = 500
MAX_TAILS_PER_RELATION = 3
FUZZY_SCORE_THRESHOLD = 90
MAX_FUZZY_MATCHES = 2
# Increment this whenever the results of linking or retrieval change, to invalidate the caches.
CACHE_VERSION = 2


def find_connecting_paths(
    graph: Graph, claims: Sequence[MentionCandidates], hops: int
) -> list[list[list[Triple]]]:
    """Find the paths of at most `hops` edges between the mentions of each claim.

    Longer paths are searched only between mentions that shorter ones leave unconnected.

    Returns:
        Each claim's paths, ranked by length, and then by the degrees of the entities they pass
        through, lowest first.
    """
    pairs = [
        (claim_index, first, second, source, target)
        for claim_index, groups in enumerate(claims)
        for first, second in combinations(range(len(groups)), 2)
        for source, target in product(groups[first], groups[second])
        if source != target
    ]
    results: list[list[list[Triple]]] = [[] for _ in claims]
    components: dict[tuple[int, int], set[int]] = {}
    for length in range(1, hops + 1):
        pairs = [pair for pair in pairs if pair[2] not in components.get(pair[:2], ())]
        if not pairs:
            break
        ends = np.array(pairs)[:, 3:]
        swap = np.diff(graph.get_degrees(ends.ravel()).reshape(-1, 2))[:, 0] < 0
        ends[swap] = ends[swap, ::-1]
        pair_indices, steps = _find_paths_of_length(graph, ends[:, 0], ends[:, 1], length)
        triples = zip(*map(graph.get_triples, steps), strict=True)
        for pair_index, path in zip(pair_indices.tolist(), triples, strict=True):
            claim_index, first, second, *_ = pairs[pair_index]
            results[claim_index].append(list(path))
            first_component = components.get((claim_index, first), {first})
            component = first_component | components.get((claim_index, second), {second})
            components.update(((claim_index, mention), component) for mention in component)
    return results


def _find_paths_of_length(
    graph: Graph, sources: Ids, targets: Ids, length: int
) -> tuple[Ids, list[Ids]]:
    """Find paths of exactly `length` edges. Return each one's pair index, and the edges by hop."""
    pair_indices = np.arange(len(sources))
    frontier = sources
    cost = np.zeros(len(sources))
    steps: list[Ids] = []
    for _ in range(length - 1):
        edges, parents = graph.sample_edges(
            frontier, MAX_TWO_HOP_EDGES if length == 2 else MAX_THREE_HOP_EDGES
        )
        neighbours = graph.get_targets(edges)
        is_unvisited = neighbours != frontier[parents]
        is_unvisited &= neighbours != sources[pair_indices[parents]]
        is_unvisited &= neighbours != targets[pair_indices[parents]]
        edges = edges[is_unvisited]
        parents = parents[is_unvisited]
        frontier = neighbours[is_unvisited]
        pair_indices = pair_indices[parents]
        steps = [*(step[parents] for step in steps), edges]
        cost = cost[parents] + np.log(graph.get_degrees(frontier))
    # Search from the target's side, so that one pair's lookups are close together in memory.
    edges, parents = graph.find_edges_between(
        targets[pair_indices], frontier, MAX_PARALLEL_EDGES if length == 1 else 1
    )
    pair_indices = pair_indices[parents]
    cost = cost[parents]
    steps = [*(step[parents] for step in steps), edges]
    if length == 1:
        return pair_indices, steps
    order = np.lexsort((cost, pair_indices))
    ranks = np.arange(len(order)) - np.searchsorted(pair_indices[order], pair_indices[order])
    best = order[ranks < MAX_PATHS_PER_PAIR]
    best = best[np.lexsort((cost[best], ranks[ranks < MAX_PATHS_PER_PAIR]))]
    return pair_indices[best], [step[best] for step in steps]


class EdgeCodes:
    """An entity's distinct edge codes (relation and direction), the outbound ones first."""

    def __init__(self, graph: Graph, entity: int) -> None:
        first, end = graph["firsts"][entity : entity + 2].tolist()
        self._graph = graph
        self._edges = range(first, end, (end - first) // MAX_SCANNED_EDGES + 1)
        self._codes = graph["codes"][first : end : self._edges.step]
        self._present = set(self._codes.tolist())

    def __contains__(self, code: int) -> bool:
        return code in self._present

    def __iter__(self) -> Iterator[int]:
        return iter(sorted(self._present, key=lambda code: (code & 1, code)))

    def get_triples(self, code: int, limit: int) -> list[Triple]:
        """Return up to `limit` of the entity's triples that have `code`."""
        indices = (self._codes == code).nonzero()[0][:limit].tolist()
        return [self._graph.get_triple(self._edges[index]) for index in indices]

    def get_first_triples(self, limit: int) -> list[Triple]:
        """Return one triple for each of the first `limit` codes."""
        return [self.get_triples(code, 1)[0] for code in list(self)[:limit]]


@lru_cache(maxsize=20_000)
def get_edge_codes(graph: Graph, entity: int) -> EdgeCodes:
    """Return the entity's edge codes, from a cache."""
    return EdgeCodes(graph, entity)


@dataclass(frozen=True)
class Retriever:
    """Links claims to a graph and retrieves their evidence, with a disk cache.

    Attributes:
        graph: The knowledge graph.
        method: A key of `RETRIEVAL_METHODS`.
        budget: The maximum number of triples per claim.
        given: Whether to use the entities that a dataset supplies. Those that an annotator has
            corrected are always used.
    """

    graph: Graph
    method: RetrievalMethod = "paths"
    budget: int = DEFAULT_BUDGET
    given: bool = True

    def retrieve_claim(self, claim: str, links: Links) -> Evidence:
        """Return the evidence for one claim."""
        return self.retrieve_examples(Examples([claim], links=[links]))[0]

    def retrieve_examples(self, examples: Examples) -> list[Evidence]:
        """Return the evidence for each example, without the triples that annotators left out."""
        given = examples.links or [Links()] * len(examples)
        links = [
            Links(row.entities if self.given or row.complete else (), row.relations, row.complete)
            for row in given
        ]
        claims = list(zip(examples.texts, links, strict=True))
        linked = get_graph_cache(self.graph, f"links-{CACHE_VERSION}").get(
            claims, self._link_and_serialise
        )
        rows = [(*claim, mentions.decode()) for claim, mentions in zip(claims, linked, strict=True)]
        name = f"{self.method}-{self.budget}-{CACHE_VERSION}"
        results = get_graph_cache(self.graph, name).get(rows, self._retrieve_and_serialise)
        evidence = [
            Evidence(
                self.graph,
                text,
                _parse_mentions(mentions),
                [*map(tuple, triples)],
                count,
                row_links.entities,
            )
            for (text, row_links, mentions), (triples, count) in zip(
                rows, map(orjson.loads, results), strict=True
            )
        ]
        return [
            result.without_triples(row.left_out) if row.left_out else result
            for result, row in zip(evidence, given, strict=True)
        ]

    def _link_and_serialise(self, claims: Sequence[tuple[str, Links]]) -> list[bytes]:
        return [_serialise([*map(tuple, link_entities(self.graph, *claim))]) for claim in claims]

    def _retrieve_and_serialise(self, rows: Sequence[tuple[str, Links, str]]) -> list[bytes]:
        claims = [
            (text, _parse_mentions(mentions), links.relations) for text, links, mentions in rows
        ]
        return [
            _serialise([evidence.triples, evidence.connecting_count])
            for evidence in self.retrieve(claims)
        ]

    def retrieve(
        self, claims: Sequence[tuple[str, list[Mention], Sequence[str]]]
    ) -> list[Evidence]:
        """Retrieve evidence from each claim's text, mentions and proposed relations, uncached."""
        hops = {"paths": 3, "none": 0}.get(self.method, 1)
        results = []
        for start in range(0, len(claims), CLAIM_BATCH_SIZE):
            batch = claims[start : start + CLAIM_BATCH_SIZE]
            groups = [[mention.entities for mention in mentions] for _, mentions, _ in batch]
            paths = find_connecting_paths(self.graph, groups, hops)
            for (text, mentions, proposed), claim_paths in zip(batch, paths, strict=True):
                triples: dict[Triple, None] = {}
                for path in claim_paths:
                    if len(triples.keys() | path) <= self.budget:
                        triples.update(dict.fromkeys(path))
                evidence = Evidence(self.graph, text, mentions, [*triples], len(triples))
                for triple in self._get_neighbourhood(evidence, proposed):
                    if len(triples) >= self.budget:
                        break
                    triples[triple] = None
                # An edge that is parallel to an edge of a path also counts as connecting.
                endpoints = {frozenset(triple[::2]) for triple in evidence.triples}
                on_paths = [triple for triple in triples if frozenset(triple[::2]) in endpoints]
                ranked = [*dict.fromkeys([*on_paths, *triples])]
                results.append(Evidence(self.graph, text, mentions, ranked, len(on_paths)))
        return results

    def _get_neighbourhood(self, evidence: Evidence, proposed: Sequence[str]) -> Iterable[Triple]:
        """Interleave the triples around each entity, so that no hub fills the budget."""
        graph = self.graph
        method = self.method
        if method in ("none", "direct") or (method == "direct-or-step" and evidence.triples):
            return ()
        if method in ("single-step", "direct-or-step"):
            return _interleave(
                _sample_triples(graph, entity, self.budget) for entity in evidence.entities
            )
        # The neighbours of a common word, such as "country", are noise if the claim has a name.
        confident = [
            entity
            for mention in evidence.mentions
            if mention.is_confident
            for entity in mention.entities
        ]
        entity_codes = [
            get_edge_codes(graph, entity)
            for entity in dict.fromkeys(confident or evidence.entities)
        ]
        stems = get_claim_stems(evidence.claim, evidence.mentions)
        if method == "fuzzy":
            relations = self._match_relations(
                entity_codes, proposed or _extract_phrases(evidence.claim)
            )
        else:
            relations = {
                relation
                for stem in names.add_compounds(stems)
                for relation in _index_relations_by_stem(graph).get(stem, ())
            }
        tail_count = 1 if method == "paths" else MAX_TAILS_PER_RELATION
        codes = [2 * relation + inbound for inbound in (0, 1) for relation in sorted(relations)]
        matching = _interleave(
            [
                triple
                for code in codes
                if code in edge_codes
                for triple in edge_codes.get_triples(code, tail_count)
            ]
            for edge_codes in entity_codes
        )
        if method != "paths" or evidence.connecting_count:
            return matching
        # A claim about one entity, such as "she had a spouse", depends on which relations it has.
        samples = _interleave(
            edge_codes.get_first_triples(self.budget) for edge_codes in entity_codes
        )
        return chain(matching, samples)

    def _match_relations(self, entity_codes: list[EdgeCodes], proposed: Sequence[str]) -> set[int]:
        """Return the relations that match a proposed one, and those that match any of these."""
        spellings = [
            {
                code >> 1: names.normalise_spelling(self.graph.relations[code >> 1])
                for code in edge_codes
            }
            for edge_codes in entity_codes
        ]

        def find_matches(queries: Iterable[str]) -> dict[int, str]:
            return {
                relation: spelling
                for query in queries
                for choices in spellings
                for spelling, score, relation in process.extract(
                    query,
                    choices,
                    scorer=fuzz.ratio,
                    limit=MAX_FUZZY_MATCHES,
                    score_cutoff=FUZZY_SCORE_THRESHOLD,
                )
                if score > FUZZY_SCORE_THRESHOLD
            }

        direct_matches = find_matches(set(map(names.normalise_spelling, proposed)))
        return {*direct_matches, *find_matches(set(direct_matches.values()))}


def _serialise(value: object) -> bytes:
    """Serialise to JSON. The result is copied, since orjson allocates at least 4 KB."""
    return bytes(memoryview(orjson.dumps(value)))


def _parse_mentions(stored: str) -> list[Mention]:
    return [
        Mention(start, end, tuple(ids), confident)
        for start, end, ids, confident in orjson.loads(stored)
    ]


def _extract_phrases(claim: str) -> list[str]:
    words = names.split_words(claim[:MAX_CLAIM_LENGTH])
    content_words = [word for word in words if word not in names.STOP_WORDS]
    return [*content_words, *map(names.stem_word, content_words), *map("".join, pairwise(words))]


def _interleave(lists: Iterable[list[Triple]]) -> Iterable[Triple]:
    return filter(None, chain.from_iterable(zip_longest(*lists)))


def _sample_triples(graph: Graph, entity: int, limit: int) -> list[Triple]:
    return graph.get_triples(graph.sample_edges(np.array([entity]), limit)[0])


@lru_cache(maxsize=4)
def _index_relations_by_stem(graph: Graph) -> dict[str, list[int]]:
    by_stem: dict[str, list[int]] = {}
    for relation_id, relation in enumerate(graph.relations):
        for stem in names.get_stems(relation):
            by_stem.setdefault(stem, []).append(relation_id)
    return by_stem
