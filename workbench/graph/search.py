"""Exact and fuzzy lookup of entities by name."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from rapidfuzz import fuzz, process

from jobs.errors import UserError
from workbench.graph import names
from workbench.graph.store import Graph

MAX_HOMONYMS = 50
# In a graph with more names than this, only those with the query's prefix are compared.
MAX_SEARCH_CANDIDATES = 200_000
MAX_LINK_CANDIDATES = 2000


def find_by_spelling(graph: Graph, spellings: Sequence[str]) -> list[list[int]]:
    """Return the entities that match each normalised spelling exactly."""
    keys = np.fromiter(map(names.compute_key, spellings), np.uint64, len(spellings))
    starts, ends = (
        np.searchsorted(graph["keys"], keys, side).tolist() for side in ("left", "right")
    )
    return [
        graph["key_ids"][start : min(end, start + MAX_HOMONYMS)].tolist() if end > start else []
        for start, end in zip(starts, ends, strict=True)
    ]


def find_fuzzy_match(graph: Graph, spelling: str, min_score: int) -> int | None:
    """Return the most similar entity with the same prefix, if it scores `min_score` of 100."""
    entities, spellings = _load_prefix_block(
        graph, names.compute_key(spelling) >> 32 << 32, 32, MAX_LINK_CANDIDATES
    )
    best = process.extractOne(spelling, spellings, scorer=fuzz.ratio, score_cutoff=min_score)
    return entities[best[2]] if best else None


def search_entities(graph: Graph, query: str, count: int) -> list[int]:
    """Return up to `count` entities whose names are most similar to `query`, best first."""
    normalised = names.normalise_spelling(query)
    if not normalised:
        return []
    for bits in (64, 56, 48, 40, 32):
        start = names.compute_key(normalised) >> bits << bits
        if np.diff(_find_key_range(graph, start, bits))[0] <= MAX_SEARCH_CANDIDATES:
            break
    entities, spellings = _load_prefix_block(graph, start, bits, MAX_SEARCH_CANDIDATES)
    full_scores = process.cdist([normalised], spellings, scorer=fuzz.ratio)[0]
    partial_scores = process.cdist([normalised], spellings, scorer=fuzz.partial_ratio)[0]
    can_contain_query = np.fromiter(map(len, spellings), int) >= len(normalised)
    order = np.argsort(-(full_scores + partial_scores * can_contain_query), kind="stable")
    exact = find_by_spelling(graph, names.get_spellings(query)[:1])[0]
    return list(dict.fromkeys([*exact, *(entities[index] for index in order[: 3 * count])]))[:count]


def resolve_entity_names(graph: Graph, queries: Sequence[str]) -> dict[str, int]:
    """Map each query to its entity, by exact name or by an unambiguous spelling, or else to -1.

    An unknown query with commas is split into a list, if any of its parts is known.
    """
    entity_ids = dict(zip(queries, graph.find_ids(queries).tolist(), strict=True))
    for name in [name for name, entity in entity_ids.items() if entity < 0]:
        candidates = find_by_spelling(graph, names.get_spellings(name)[:1] or [""])[0]
        candidates = [
            candidate
            for candidate in candidates
            if names.format_name(graph.name(candidate)) == name
        ] or candidates
        if len(candidates) == 1:
            entity_ids[name] = candidates[0]
        elif "," in name:
            parts = resolve_entity_names(graph, [*filter(None, map(str.strip, name.split(",")))])
            if max(parts.values(), default=-1) >= 0:
                del entity_ids[name]
                entity_ids |= parts
    return entity_ids


def resolve_entity(graph: Graph, query: str) -> int:
    """Return the entity for `query`. Raise `UserError` with suggestions if there is none."""
    if (entity := resolve_entity_names(graph, [query]).get(query, -1)) >= 0:
        return entity
    suggestions = ", ".join(map(graph.name, search_entities(graph, query, 5))) or "none"
    raise UserError(
        f"{graph.directory.name} has no entity {query!r}. The nearest are: {suggestions}."
    )


def _find_key_range(graph: Graph, start: int, bits: int) -> list[int]:
    ends = np.array([start, start + (1 << bits) - 1], np.uint64)
    return list(np.searchsorted(graph["keys"], ends).tolist())


@lru_cache(maxsize=512)
def _load_prefix_block(
    graph: Graph, start: int, bits: int, limit: int
) -> tuple[list[int], list[str]]:
    """Return the entities and spellings whose keys differ from `start` only in the last `bits`."""
    first, end = _find_key_range(graph, start, bits)
    entities = dict.fromkeys(graph["key_ids"][first : min(end, first + limit)].tolist())
    pairs = [
        (entity, spelling)
        for entity in entities
        for spelling in names.get_spellings(graph.name(entity))
    ]
    return [entity for entity, _ in pairs], [spelling for _, spelling in pairs]
