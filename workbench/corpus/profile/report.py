"""Format corpus profiles side by side, as tables and histograms."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import inf
from typing import Any

from workbench.comparison.tables import TextTable
from workbench.corpus.profile.job import HISTOGRAM_BINS
from workbench.corpus.profile.measures import SPACY_INSTALL_COMMAND
from workbench.display import align_columns, format_bar

# The title and format spec of each statistic.
STATISTICS = {
    "texts": ("texts", ",d"),
    "words": ("words", ",d"),
    "vocabulary": ("vocabulary", ",d"),
    "sentences": ("sentences", ",d"),
    "words_per_text": ("words per text", ",.1f"),
    "vocabulary_per_text": ("vocabulary per text", ",.1f"),
    "sentences_per_text": ("sentences per text", ",.1f"),
    "words_per_sentence": ("words per sentence", ",.1f"),
    "type_token_ratio": ("type-token ratio", ".4f"),
    "entropy": ("entropy, bits a word", ".2f"),
    "reading_ease": ("Flesch Reading Ease", ".1f"),
    "grade": ("Flesch-Kincaid grade", ".1f"),
    "positive": ("VADER positive", ".3f"),
    "negative": ("VADER negative", ".3f"),
    "neutral": ("VADER neutral", ".3f"),
    "compound": ("VADER compound", "+.3f"),
}
READING_EASE_BANDS = (
    "extremely difficult",
    "very difficult",
    "difficult",
    "fairly difficult",
    "standard",
    "fairly easy",
    "easy",
    "very easy",
)
BAR_WIDTH = 14
Profile = dict[str, Any]


def build_statistics_table(profiles: Sequence[Profile]) -> TextTable:
    """Build a table with a row for each statistic and a column for each profile."""
    rows = [
        [title, *(format(profile[key], format_spec) for profile in profiles)]
        for key, (title, format_spec) in STATISTICS.items()
    ]
    if all(profile.get("grammar") for profile in profiles):
        rows.append(
            [
                "entities per text",
                *(f"{profile['grammar']['entities_per_text']:.1f}" for profile in profiles),
            ]
        )
    if all("perplexity" in profile for profile in profiles):
        rows.append(
            ["perplexity", *(f"{profile['perplexity']['value']:,.1f}" for profile in profiles)]
        )
    return TextTable(["", *(profile["name"] for profile in profiles)], rows)


def iter_notes(profiles: Sequence[Profile]) -> Iterator[str]:
    """Yield notes on how to interpret `profiles`, and on what was skipped or sampled."""
    if len(profiles) > 1:
        yield "Vocabulary, type-token ratio and entropy also change with a corpus's size."
    for profile in profiles:
        if count := profile["texts_without_words"]:
            yield f"Wordless texts of {profile['name']}, with no readability or VADER: {count:,}."
    if any(profile.get("grammar", True) is None for profile in profiles):
        yield f"Parts of speech and entities need spaCy's model: {SPACY_INSTALL_COMMAND}"
    for key, tool in (("grammar", "spaCy"), ("perplexity", "The language model")):
        for profile in profiles:
            if profile.get(key) and profile[key]["texts"] < profile["texts"]:
                yield f"{tool} read {profile[key]['texts']:,} texts of {profile['name']} at random."


def format_profiles(facts: dict[str, Any]) -> Iterator[str]:
    """Format a profile job's result as lines of text."""
    profiles = facts["corpora"]
    yield from (*build_statistics_table(profiles).format_lines(), *iter_notes(profiles))
    for key, edges in HISTOGRAM_BINS.items():
        names = [_format_bin(low, high, key) for low, high in pairwise([*edges, inf])]
        if key == "reading_ease":
            names = [f"{name} {band}" for name, band in zip(names, READING_EASE_BANDS, strict=True)]
        columns = [
            dict(zip(names, profile["histograms"][key], strict=True)) for profile in profiles
        ]
        yield from _format_histogram(STATISTICS[key][0], profiles, columns, ".0%")
    if all(profile.get("grammar") for profile in profiles):
        for key, title, format_spec in (
            ("parts_of_speech", "parts of speech", ".1%"),
            ("entities", "entities per text", ".2f"),
        ):
            yield from _format_histogram(
                title, profiles, [profile["grammar"][key] for profile in profiles], format_spec
            )


def _format_bin(low: float, high: float, key: str) -> str:
    if low == -inf or high == inf:
        return f"under {high:g}" if low == -inf else f"{low:g} or more"
    return f"{low:g}–{high - 1:g}" if key == "words_per_text" else f"{low:g} to {high:g}"


def _format_histogram(
    title: str, profiles: Sequence[Profile], columns: list[dict[str, float]], format_spec: str
) -> list[str]:
    """Format one histogram per profile, omitting the empty bins at either end."""
    names = list(dict.fromkeys(name for column in columns for name in column))
    non_empty = [
        index for index, name in enumerate(names) if any(column.get(name) for column in columns)
    ]
    if not non_empty:
        return []
    maximum = max(value for column in columns for value in column.values())

    def format_cell(value: float) -> str:
        return (
            f"{value:{format_spec}}".rjust(5)
            + " "
            + (format_bar(value / maximum, BAR_WIDTH) if value else " " * BAR_WIDTH)
        )

    rows = [
        [name, *(format_cell(column.get(name, 0)) for column in columns)]
        for name in names[non_empty[0] : non_empty[-1] + 1]
    ]
    return [
        "",
        *align_columns(
            [[title, *(profile["name"][: BAR_WIDTH + 6] for profile in profiles)], *rows]
        ),
    ]
