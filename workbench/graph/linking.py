"""Entity linking: finding the spans of a claim that name entities, dates and numbers."""

import calendar
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
from rapidfuzz import fuzz

from workbench.data.examples import Links
from workbench.graph import names, search
from workbench.graph.names import normalise_number
from workbench.graph.store import Graph

_MONTHS = {name[:3].lower(): number for number, name in enumerate(calendar.month_name) if name}
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_DAY = r"(?:the )?(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"[, ]+(?:in |of )?(?P<year>\d{4})"
_DATES = [
    re.compile(rf"\b{pattern}\b", re.IGNORECASE)
    for pattern in (
        rf"{_DAY}[ ,]+(?:of )?{_MONTH}{_YEAR}",
        rf"{_MONTH},? {_DAY}{_YEAR}",
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.](?P<year>\d{4})",
    )
]
_SCALES = {"thousand": 1e3, "million": 1e6, "billion": 1e9}
_NUMBER = re.compile(
    rf"(?<![\w.])(\d{{1,3}}(?:,\d{{3}})+|\d{{1,30}})(\.\d+)?(e[-+]?\d\d?)?"
    rf"(?: ({'|'.join(_SCALES)}))?",
    re.IGNORECASE,
)
_WORD = re.compile(r"[^\W_](?:[^\W_]|[\u0300-\u036f])*|&")
MAX_CLAIM_LENGTH = 2000
MAX_NAME_WORDS = 14
MAX_MENTIONS = 12
MAX_NEIGHBOURS = 300
MIN_FUZZY_SCORE = 88
# The fraction of a neighbour's name that a partial mention must cover.
MIN_NAME_COVERAGE = 0.6


def find_dates_and_numbers(claim: str) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the start, end and possible spellings of each date and number in `claim`.

    The numbers within a date are also yielded separately.
    """
    for pattern in _DATES:
        for match in pattern.finditer(claim):
            year = match["year"]
            day = int(match["day"])
            month = _MONTHS.get(match["month"].lower()) or int(match["month"])
            orders = [(month, day)]
            # In a numeric date, the order of the day and the month is ambiguous.
            if match["month"].isdecimal():
                orders.append((day, month))
            yield *match.span(), [f"{year}{first:02}{second:02}" for first, second in orders]
    for match in _NUMBER.finditer(claim):
        number = float("".join(filter(None, match.groups()[:3])).replace(",", ""))
        scale = _SCALES.get((match[4] or "").lower(), 1)
        yield *match.span(), list(dict.fromkeys(map(normalise_number, [number * scale, number])))


class Mention(NamedTuple):
    """The span `claim[start:end]` and its candidate entities, which are empty if it is unknown.

    `is_confident` is false for a common word, or for a partial match of a neighbour's name.
    """

    start: int
    end: int
    entities: tuple[int, ...]
    is_confident: bool = True


class Word(NamedTuple):
    """A word of the claim. `is_name` is true for a capitalised word or a number."""

    start: int
    end: int
    spelling: str
    is_name: bool


def link_entities(graph: Graph, claim: str, given: Links) -> list[Mention]:
    """Find the entity mentions of a claim.

    Args:
        graph: The knowledge graph.
        claim: The claim's text.
        given: Entities that are already known, which take precedence over those found in the text.
            If `given.complete`, no others are linked.

    Returns:
        At most `MAX_MENTIONS` mentions, in order of position.
    """
    claim = claim[:MAX_CLAIM_LENGTH]
    known = [
        entity
        for entity in search.resolve_entity_names(graph, given.entities).values()
        if entity >= 0
    ]
    if given.complete and (verbatim := _match_verbatim(graph, claim, known)) is not None:
        return sorted(verbatim)[:MAX_MENTIONS]
    words = [_parse_word(match) for match in _WORD.finditer(claim)]
    candidates = _find_candidates(graph, claim, words)
    if given.complete:
        return sorted(_locate_entities(graph, known, candidates, words, len(claim)))[:MAX_MENTIONS]
    mentions = _disambiguate(graph, claim, _select_longest(candidates), set(known))
    partial = _match_neighbours(graph, mentions, words)
    mentions = [mention for mention in mentions if not _overlaps(mention, partial)] + partial
    mentions += _find_unknown_names(graph, claim, mentions, words)
    linked = {entity for mention in mentions for entity in mention.entities}
    unlinked = [entity for entity in known if entity not in linked]
    for located in _locate_entities(graph, unlinked, candidates, words, len(claim)):
        mentions = _merge_mention(mentions, located)
    return sorted(sorted(mentions, key=lambda mention: not mention.is_confident)[:MAX_MENTIONS])


def _match_verbatim(graph: Graph, claim: str, entities: list[int]) -> list[Mention] | None:
    """Return the mentions if each entity's full name occurs exactly once, or else None."""
    display_names = {entity: names.format_name(graph.name(entity)) for entity in entities}
    if any(claim.count(name) != 1 for name in display_names.values()):
        return None
    return [
        Mention(start := claim.find(name), start + len(name), (entity,))
        for entity, name in display_names.items()
    ]


def _parse_word(match: re.Match[str]) -> Word:
    spelling = names.normalise_spelling(match[0])
    is_name = not match[0].islower() and spelling not in names.STOP_WORDS
    return Word(*match.span(), spelling, is_name)


def _find_candidates(graph: Graph, claim: str, words: list[Word]) -> list[Mention]:
    """Return every word n-gram, date and number that matches an entity's spelling."""
    spans = []
    spellings = []
    for first, word in enumerate(words):
        spelling = ""
        is_name = False
        has_content_word = False
        for last in words[first : first + MAX_NAME_WORDS]:
            spelling += last.spelling
            is_name = is_name or last.is_name
            has_content_word = has_content_word or last.spelling not in names.STOP_WORDS
            # A short span cannot start with a lower-case stop word: "a TV" is not "ATV".
            has_valid_start = (
                word.spelling not in names.STOP_WORDS
                or claim[word.start].isupper()
                or last.end - word.start > 8
            )
            if (
                has_content_word
                and has_valid_start
                and len(spelling) > 1
                and not spelling.isdecimal()
            ):
                singulars = [spelling.removesuffix(end) for end in ("s", "es") if len(spelling) > 4]
                for variant in dict.fromkeys([spelling, *singulars]):
                    spans.append((word.start, last.end, is_name))
                    spellings.append(variant)
    for start, end, value_spellings in find_dates_and_numbers(claim):
        spans += [(start, end, True)] * len(value_spellings)
        spellings += value_spellings
    by_span: dict[tuple[int, int, bool], list[int]] = {}
    for span, entities in zip(spans, search.find_by_spelling(graph, spellings), strict=True):
        if entities:
            by_span.setdefault(span, []).extend(entities)
    return [
        Mention(start, end, tuple(dict.fromkeys(entities)), is_confident)
        for (start, end, is_confident), entities in by_span.items()
    ]


def _overlaps(span: Mention | Word, others: Iterable[Mention]) -> bool:
    return any(span.start < other.end and other.start < span.end for other in others)


def _select_longest(candidates: list[Mention]) -> list[Mention]:
    """Select non-overlapping mentions, longest first.

    A nested candidate that covers over half of a mention adds its entities to that mention.
    """
    selected: list[Mention] = []
    longest_first = sorted(candidates, key=lambda span: (span.start - span.end, span.start))
    for candidate in longest_first:
        if not _overlaps(candidate, selected):
            selected.append(candidate)
    for index, outer in enumerate(selected):
        inner = [
            entity
            for candidate in candidates
            if outer.start <= candidate.start < candidate.end <= outer.end
            and 2 * (candidate.end - candidate.start) > outer.end - outer.start
            for entity in candidate.entities
        ]
        selected[index] = outer._replace(entities=tuple(dict.fromkeys([*outer.entities, *inner])))
    return selected


def _disambiguate(
    graph: Graph, claim: str, mentions: list[Mention], known: set[int]
) -> list[Mention]:
    """Keep the candidates with an edge to another mention's, and the best-ranked candidate."""
    mentions = sorted(mentions, key=lambda mention: not mention.is_confident)[: 2 * MAX_MENTIONS]
    entities = np.array([entity for mention in mentions for entity in mention.entities], int)
    owners = np.repeat(np.arange(len(mentions)), [len(mention.entities) for mention in mentions])
    first, second = np.nonzero((owners[:, None] != owners) & (entities[:, None] != entities))
    connected = set(
        entities[first[graph.find_edges_between(entities[first], entities[second], 1)[1]]].tolist()
    )
    degrees = dict(zip(entities.tolist(), graph.get_degrees(entities).tolist(), strict=True))

    def select_entities(mention: Mention) -> tuple[int, ...]:
        mention_spelling = names.normalise_spelling(claim[mention.start : mention.end])

        def rank_entity(entity: int) -> tuple[object, ...]:
            name = graph.name(entity)
            similarity = max(
                fuzz.ratio(mention_spelling, spelling) for spelling in names.get_spellings(name)
            )
            tie_breakers = entity in connected, not names.is_literal(name), entity in known
            return similarity, *tie_breakers, degrees[entity]

        best = max(mention.entities, key=rank_entity)
        with_edges = [entity for entity in mention.entities if entity in connected]
        return tuple(dict.fromkeys([*with_edges, best]))[:3]

    return [mention._replace(entities=select_entities(mention)) for mention in mentions]


@lru_cache(maxsize=20_000)
def _get_neighbour_stems(graph: Graph, entity: int) -> list[tuple[int, frozenset[str]]]:
    others = graph.get_targets(graph.sample_edges(np.array([entity]), MAX_NEIGHBOURS)[0])
    return [(other, names.get_stems(graph.name(other))) for other in np.unique(others).tolist()]


def _match_neighbours(graph: Graph, mentions: list[Mention], words: list[Word]) -> list[Mention]:
    """Find word runs that cover most of a neighbour's name, and extend any mention they overlap."""
    linked = {entity for mention in mentions for entity in mention.entities}
    content_words = [
        (names.stem_word(word.spelling), word)
        for word in words
        if word.spelling not in names.STOP_WORDS
    ]
    claim_stems = {stem for stem, _ in content_words}
    matches = []
    for anchor in (mention for mention in mentions if mention.is_confident):
        for neighbour, stems in (
            pair for entity in anchor.entities for pair in _get_neighbour_stems(graph, entity)
        ):
            if (
                neighbour not in linked
                and stems
                and len(stems & claim_stems) >= MIN_NAME_COVERAGE * len(stems)
            ):
                runs = groupby(content_words, lambda pair, stems=stems: pair[0] in stems)  # type: ignore[misc]
                run = max(
                    ([word for _, word in group] for inside, group in runs if inside), key=len
                )
                matches.append((-len(run) / len(stems), -len(run), neighbour, run, anchor))
    new_mentions: list[Mention] = []
    matches.sort(key=lambda match: match[:3])
    for negative_coverage, _, neighbour, run, anchor in matches:
        is_name = any(word.is_name for word in run)
        extended = Mention(run[0].start, run[-1].end, (neighbour,), is_name)
        replaced = [mention for mention in mentions if _overlaps(mention, [extended])]
        covers_replaced = all(
            extended.start <= mention.start and mention.end <= extended.end for mention in replaced
        )
        is_improvement = (
            all(mention[:2] != extended[:2] for mention in replaced) and anchor not in replaced
        )
        if (
            -negative_coverage >= MIN_NAME_COVERAGE
            and covers_replaced
            and is_improvement
            and not _overlaps(extended, new_mentions)
        ):
            new_mentions.append(extended)
    return new_mentions


def _find_unknown_names(
    graph: Graph, claim: str, mentions: list[Mention], words: list[Word]
) -> list[Mention]:
    """Return the unlinked runs of capitalised words and numbers: misspelt or unknown names."""
    new_mentions = []
    runs = groupby(words, lambda word: word.is_name and not _overlaps(word, mentions))
    for is_unlinked, run in runs:
        run_words = list(run)
        # The first word of a sentence is always capitalised.
        if is_unlinked and run_words != words[:1]:
            spelling = "".join(word.spelling for word in run_words)
            is_alphabetic = len(spelling) > 4 and not any(map(str.isdecimal, spelling))
            closest = (
                search.find_fuzzy_match(graph, spelling, MIN_FUZZY_SCORE) if is_alphabetic else None
            )
            entities = () if closest is None else (closest,)
            new_mentions.append(Mention(run_words[0].start, run_words[-1].end, entities))
    return new_mentions


def _locate_entities(
    graph: Graph, entities: Sequence[int], candidates: list[Mention], words: list[Word], end: int
) -> list[Mention]:
    """Locate each entity at the longest match of its name, or else at the offset `end`."""
    located = []
    for entity in dict.fromkeys(entities):
        spans = [
            (mention.start, mention.end) for mention in candidates if entity in mention.entities
        ]
        stems = names.get_stems(graph.name(entity))
        runs = groupby(words, lambda word, stems=stems: names.stem_word(word.spelling) in stems)  # type: ignore[misc]
        spans += [
            (run[0].start, run[-1].end) for inside, group in runs if inside and (run := list(group))
        ]
        located.append(
            Mention(*max(spans, key=lambda span: span[1] - span[0], default=(end, end)), (entity,))
        )
    return located


def _merge_mention(mentions: list[Mention], given: Mention) -> list[Mention]:
    """Merge `given` into the mention that it overlaps most, or else append it."""
    if not _overlaps(given, mentions):
        return [*mentions, given]
    anchor = max(
        mentions, key=lambda mention: min(mention.end, given.end) - max(mention.start, given.start)
    )
    merged = anchor._replace(entities=anchor.entities + given.entities)
    return [merged if mention is anchor else mention for mention in mentions]
