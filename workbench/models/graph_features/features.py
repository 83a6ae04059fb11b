"""Extraction of dense features and sparse terms from a claim and its retrieved subgraph.

The order of the dense features and the spelling of the terms are fixed by saved models.
"""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from workbench.data.claims import NEGATION
from workbench.graph import names
from workbench.graph.evidence import Evidence, get_claim_stems
from workbench.graph.linking import MAX_CLAIM_LENGTH
from workbench.graph.retrieval import get_edge_codes

# The distance between mentions that have no shorter path.
UNREACHABLE = 4
# Such an opening presupposes the opposite of what follows it.
_COUNTERFACTUAL_PATTERN = re.compile(
    r"\b(?:if only|wish(?:ed)?|imagined?|pretend(?:ed)?)\b", re.IGNORECASE
)
_ASIDE_PATTERN = re.compile(
    r"^no[,.!]|^\w+n['’]t\b|(?:not|n['’]t) (?:sure|only|know|you)\b|\bor not\b", re.IGNORECASE
)
# Replaces the result of `_compute_mention_features` where there is no such mention.
MISSING_MENTION_FEATURES = [-1.0] * 7


@dataclass(frozen=True)
class ClaimFeatureExtractor:
    """Computes the features of one claim. Mentions are identified by their index in `evidence`."""

    evidence: Evidence

    @cached_property
    def distances(self) -> list[list[int]]:
        """The hop count between each pair of mentions in the subgraph, or `UNREACHABLE`."""
        neighbours: dict[int, set[int]] = {}
        for head, _, tail in self.evidence.triples:
            neighbours.setdefault(head, set()).add(tail)
            neighbours.setdefault(tail, set()).add(head)
        mentions = self.evidence.mentions
        rows = []
        for source in mentions:
            frontiers = [set(source.entities)]
            for _ in range(UNREACHABLE - 1):
                frontiers.append(
                    {other for entity in frontiers[-1] for other in neighbours.get(entity, ())}
                )
            rows.append([_find_distance(frontiers, target.entities) for target in mentions])
        return rows

    @cached_property
    def nearest_distances(self) -> list[int]:
        """Each mention's distance to its nearest other mention."""
        return [min(row) for row in self.distances]

    @cached_property
    def active_mentions(self) -> list[int]:
        """The mentions that are names, and the common words adjacent to another mention."""
        mentions = self.evidence.mentions
        return [
            index
            for index, mention in enumerate(mentions)
            if mention.is_confident or self.nearest_distances[index] == 1
        ]

    @cached_property
    def log_degrees(self) -> list[float]:
        """For each mention, the log of the highest degree among its entities."""
        graph = self.evidence.graph
        return [
            math.log1p(graph.get_degrees(mention.entities).max(initial=0))
            for mention in self.evidence.mentions
        ]

    @cached_property
    def negation_offsets(self) -> list[int]:
        """The offsets of negations, except those in a name or an aside such as "not sure"."""
        claim = self.evidence.claim[:MAX_CLAIM_LENGTH]
        mentions = self.evidence.mentions
        names_with_negation = [
            mention
            for index, mention in enumerate(mentions)
            if any(
                NEGATION.search(names.format_name(name)) for name in self._get_entity_names(index)
            )
        ]
        ignored_spans = [mention[:2] for mention in names_with_negation] + [
            match.span() for match in _ASIDE_PATTERN.finditer(claim)
        ]
        offsets = (match.start() for match in NEGATION.finditer(claim))
        return [
            offset
            for offset in offsets
            if not any(start <= offset < end for start, end in ignored_spans)
        ]

    @cached_property
    def is_counterfactual(self) -> bool:
        return bool(_COUNTERFACTUAL_PATTERN.search(self.evidence.claim, 0, 40))

    @property
    def is_denial(self) -> bool:
        """Whether the claim is negated or counterfactual, but not both."""
        return bool(self.negation_offsets) != self.is_counterfactual

    @cached_property
    def stems(self) -> frozenset[str]:
        """The stems of the claim's words, except those in names."""
        return get_claim_stems(self.evidence.claim, self.evidence.mentions)

    @property
    def subject(self) -> int:
        """The non-literal entity with the lowest degree, or -1 if there is none."""
        graph = self.evidence.graph
        candidates = [
            entity for entity in self.evidence.entities if not names.is_literal(graph.name(entity))
        ]
        return candidates[graph.get_degrees(candidates).argmin()] if candidates else -1

    def compute_degree_features(self) -> list[float]:
        """Return the features of the `degree` baseline."""
        log_degrees = [
            self.log_degrees[index]
            for index, mention in enumerate(self.evidence.mentions)
            if mention.entities and mention.is_confident
        ]
        return [len(log_degrees), *_summarise(log_degrees)]

    def compute_dense_features(self) -> list[float]:
        """Return all dense features."""
        mentions = self.evidence.mentions
        active = self.active_mentions
        nearest_distances = self.nearest_distances
        known = [index for index in active if mentions[index].entities]
        unlinked = [index for index in known if nearest_distances[index] > 1]
        inactive = [index for index in range(len(mentions)) if index not in active]
        unknown = [mentions[index] for index in active if index not in known]
        features: list[float] = [len(active), len(unlinked), len(inactive), len(unknown)]
        features += [
            sum(nearest_distances[index] == distance for index in known)
            for distance in range(1, UNREACHABLE + 1)
        ]
        features += [self._count_components(known, distance) for distance in (1, 2, 3)]
        features += [
            sum(nearest_distances[index] == 2 for index in inactive),
            sum(not mentions[index].is_confident for index in active),
        ]
        features += [max((mention.end - mention.start for mention in unknown), default=0)]
        features += [sum(self.evidence.claim[mention.start].isdecimal() for mention in unknown)]
        features += [sum(map(self._is_literal, group)) for group in (known, unlinked)]
        features += [
            value
            for group in (known, unlinked, inactive)
            for value in _summarise([self.log_degrees[index] for index in group])
        ]
        features += [min((self._compute_name_similarity(index) for index in unlinked), default=-1)]
        features += [len(self.stems), len(self.evidence.claim), self.evidence.connecting_count]
        features += [self.is_counterfactual, self.is_denial, *self._compute_relation_features()]
        paths = self.evidence.triples[: self.evidence.connecting_count]
        path_entities = {entity for triple in paths for entity in triple[::2]}
        intermediate_entities = path_entities.difference(self.evidence.entities)
        features += _summarise(self.evidence.graph.get_degrees([*intermediate_entities]).tolist())
        for position in (0, 1, 2, -1):
            if -len(active) <= position < len(active):
                features += self._compute_mention_features(active[position])
            else:
                features += MISSING_MENTION_FEATURES
        features += self._compute_role_features(known, unlinked)
        return features + self._compute_negation_features() + self._compute_clause_features()

    def _compute_role_features(self, known: list[int], unlinked: list[int]) -> list[float]:
        """Measure if each unlinked entity could fill another's relation, as a substitute would."""
        graph = self.evidence.graph
        mentions = self.evidence.mentions
        roles = {
            index: {
                code
                for entity in mentions[index].entities
                for code in get_edge_codes(graph, entity)
            }
            for index in known
        }
        # A role code is the relation id, followed by one bit for the direction.
        compatible_relations = [
            {
                code >> 1
                for other in known
                if other != index
                for code in roles[other]
                if code ^ 1 in roles[index]
            }
            for index in unlinked
        ]
        matches = [
            max(map(self._score_relation_match, relations), default=-1)
            for relations in compatible_relations
        ]
        outbound_counts = [sum(code & 1 == 0 for code in roles[index]) for index in known]
        return (
            _summarise([len(relations) for relations in compatible_relations])
            + _summarise(matches)
            + _summarise(outbound_counts)
        )

    def _count_components(self, mentions: list[int], max_distance: int) -> int:
        """Count the connected components of `mentions`, with edges up to `max_distance` long."""
        components: list[set[int]] = []
        for mention in mentions:
            adjacent = [
                component
                for component in components
                if any(self.distances[mention][other] <= max_distance for other in component)
            ]
            components = [component for component in components if component not in adjacent]
            components.append({mention}.union(*adjacent))
        return len(components)

    def _get_entity_names(self, mention: int) -> list[str]:
        return list(map(self.evidence.graph.name, self.evidence.mentions[mention].entities))

    def _is_literal(self, mention: int) -> bool:
        return all(map(names.is_literal, self._get_entity_names(mention)))

    def _compute_name_similarity(self, mention: int) -> float:
        """Return 1 if the mention has an entity's full name, and less for a shorter form."""
        start, end, *_ = self.evidence.mentions[mention]
        name_lengths = [
            len(names.normalise_spelling(name)) or 1 for name in self._get_entity_names(mention)
        ]
        mention_length = len(names.normalise_spelling(self.evidence.claim[start:end]))
        return max(
            (min(mention_length, length) / max(mention_length, length) for length in name_lengths),
            default=0,
        )

    def _compute_mention_features(self, index: int) -> list[float]:
        mention = self.evidence.mentions[index]
        link_count = sum(self.distances[index][other] == 1 for other in self.active_mentions)
        properties = (
            self.log_degrees[index],
            self._is_literal(index),
            self._compute_name_similarity(index),
            mention.is_confident,
        )
        return [self.nearest_distances[index], link_count, *properties, mention.end - mention.start]

    def _score_relation_match(self, relation: int) -> float:
        return names.score_relation(self.evidence.graph.relations[relation], self.stems)

    def _compute_relation_features(self) -> list[float]:
        evidence = self.evidence
        best_matches: dict[frozenset[int], float] = {}
        for head, relation, tail in evidence.triples[: evidence.connecting_count]:
            endpoints = frozenset((head, tail))
            best_matches[endpoints] = max(
                best_matches.get(endpoints, 0), self._score_relation_match(relation)
            )
        other_matches = [
            self._score_relation_match(relation)
            for _, relation, _ in evidence.triples[evidence.connecting_count :]
        ]
        return [
            *_summarise([*best_matches.values()]),
            max(other_matches, default=-1),
            sum(map(bool, other_matches)),
        ]

    def _find_adjacent_mentions(self, offset: int) -> tuple[int | None, int | None]:
        """Return the active mentions before and after the character `offset`, or None."""
        mentions = self.evidence.mentions
        before = [index for index in self.active_mentions if mentions[index].start < offset]
        after = (index for index in self.active_mentions if index not in before)
        return next(reversed(before), None), next(after, None)

    def _compute_negation_features(self) -> list[float]:
        """Describe the negations. Each applies to the next mention, or else the previous one."""
        features: list[float] = [len(self.negation_offsets)]
        mentions = self.evidence.mentions
        negated = set()
        for offset in self.negation_offsets:
            before, after = self._find_adjacent_mentions(offset)
            negated.add(before if after is None else after)
        for is_linked in (True, False):
            group = [
                index
                for index in self.active_mentions
                if (self.nearest_distances[index] == 1) == is_linked
            ]
            features += [
                sum(index in negated for index in group),
                sum(index not in negated for index in group),
            ]
        for position in (0, -1):
            if not self.negation_offsets:
                features += [-1.0] * 5 + MISSING_MENTION_FEATURES * 2
                continue
            offset = self.negation_offsets[position]
            before, after = self._find_adjacent_mentions(offset)
            features += [
                sum(mentions[index].start < offset for index in self.active_mentions),
                sum(mentions[index].start > offset for index in self.active_mentions),
                -1 if before is None or after is None else self.distances[before][after],
                -1 if before is None else offset - mentions[before].end,
                -1 if after is None else mentions[after].start - offset,
            ]
            for neighbour in (before, after):
                features += (
                    MISSING_MENTION_FEATURES
                    if neighbour is None
                    else self._compute_mention_features(neighbour)
                )
        return features

    @cached_property
    def clauses(self) -> list[tuple[bool, int]]:
        """For each later mention: whether it is negated, and its distance to an earlier one."""
        mentions = self.evidence.mentions
        active = self.active_mentions
        boundaries = [
            0,
            *(mentions[index].start for index in active[1:-1]),
            len(self.evidence.claim),
        ]
        return [
            (
                any(start <= offset < end for offset in self.negation_offsets),
                min(self.distances[active[position]][earlier] for earlier in active[:position]),
            )
            for position, (start, end) in enumerate(pairwise(boundaries), 1)
            if position < len(active)
        ]

    def _compute_clause_features(self) -> list[float]:
        """Count the violated clauses: negated links in the graph, and asserted links not in it."""
        features: list[float] = []
        for max_distance in (1, 2):
            contradicted = sum(
                negated and distance <= max_distance for negated, distance in self.clauses
            )
            missing = sum(
                not negated and distance > max_distance for negated, distance in self.clauses
            )
            features += [
                contradicted,
                missing,
                bool(contradicted + missing) != self.is_counterfactual,
            ]
        return features

    def extract_wording_terms(self) -> list[str]:
        """Return word n-grams, with each mention replaced by a token for its connectivity."""
        claim = self.evidence.claim[:MAX_CLAIM_LENGTH]
        position = 0
        tokens = ["<?" if self.is_counterfactual else "<"]
        for index in self.active_mentions:
            start, end, entities, _ = self.evidence.mentions[index]
            tokens += _tokenise(claim[position:start])
            tokens.append(f"@{min(self.nearest_distances[index], 3) if entities else '?'}")
            position = max(position, end)
        tokens += [*_tokenise(claim[position:]), ">"]
        outline = [token for token in tokens if token[0] in "@<>" or token == "not"]
        known = [index for index in self.active_mentions if self.evidence.mentions[index].entities]
        component_count = self._count_components(known, 1)
        shape = f"{min(len(known), 3)}{component_count}{min(len(self.negation_offsets), 2)}"
        if self.is_counterfactual:
            shape += "?"
        terms = [
            *tokens,
            *map(" ".join, pairwise(tokens)),
            *(f"{shape} {token}" for token in tokens),
        ]
        terms += [
            " ".join(outline[start : start + size])
            for size in (3, 4)
            for start in range(len(outline))
        ]
        return [*terms, f"{shape} {' '.join(outline)}", f"{self.is_counterfactual} {self.clauses}"]

    def extract_relation_terms(self) -> list[str]:
        """Pair each stem with each relation of the connecting paths, or else of all triples."""
        evidence = self.evidence
        entities = set(self.evidence.entities)
        links = evidence.triples[: evidence.connecting_count]
        sign = "-" if self.is_denial else "+"
        role = f"{sign}{'link' if links else 'alone' if len(self.active_mentions) < 2 else 'apart'}"
        relations = {
            f"{role}{head in entities:d}{tail in entities:d} {relation}"
            for head, relation, tail in links or evidence.triples
        }
        stems = sorted(self.stems)[:40]
        return [f"{stem} {cue}" for cue in [role, *sorted(relations)] for stem in ["", *stems]]

    def extract_existence_terms(self) -> list[str]:
        """Return terms for a claim with one name, as in "she had a spouse".

        The caller negates their values if the claim is a denial.
        """
        named = [mention for mention in self.evidence.mentions if mention.is_confident]
        if len(named) != 1:
            return []
        entities = set(named[0].entities)
        edges = {
            f"{head in entities:d} {relation}"
            for head, relation, tail in self.evidence.triples
            if head in entities or tail in entities
        }
        degree_bin = int(self.log_degrees[self.evidence.mentions.index(named[0])] * 1.5)
        matches = {
            f"match {edge[0]}{self._score_relation_match(int(edge[2:])):.1f}" for edge in edges
        }
        cues = [*sorted(edges), *sorted(matches), f"degree {degree_bin}", "any"]
        return [f"{stem} {cue}" for cue in cues for stem in ["", *sorted(self.stems)[:10]]]


def _find_distance(frontiers: list[set[int]], entities: Collection[int]) -> int:
    """Return the first frontier that has any of `entities`. A shared entity is not a path."""
    for distance, frontier in enumerate(frontiers):
        if not frontier.isdisjoint(entities):
            return distance or UNREACHABLE
    return UNREACHABLE


def _tokenise(text: str) -> list[str]:
    return re.findall(r"\w+|,", NEGATION.sub(" not ", text).lower())


def _summarise(values: Sequence[float]) -> list[float]:
    """Return the minimum, mean and maximum of `values`, or three times -1 if it is empty."""
    return [min(values), sum(values) / len(values), max(values)] if values else [-1.0] * 3
