"""Replace the gendered terms of an English text with their male or female forms."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from typing import Literal

from workbench.sibling_packages import ASSETS

Gender = Literal["male", "female"]
GENDERS: tuple[Gender, ...] = ("male", "female")
_WORD = re.compile(r"[^\W\d_]+")
# In "his or her own", the word that disambiguates both pronouns follows the second.
_NEXT_WORD = re.compile(
    r"(?:(?:\s+(?:or|and)\s+|/)(?:his|her)\b)?\s+[\"“‘'($]?(\w+(?:-\w+)*)", re.I
)
_LAST_WORD = re.compile(r"(\w+)\s+$")


@dataclass(frozen=True)
class GenderTerms:
    """The word lists of `gender.toml`. The names of the sets are keys of that file."""

    replacements: dict[Gender, dict[str, str]]
    non_noun_words: frozenset[str]
    complements: frozenset[str]
    complement_verbs: frozenset[str]


@cache
def _load_terms() -> GenderTerms:
    word_lists = tomllib.loads((ASSETS / "gender.toml").read_text(encoding="utf-8"))
    pairs = [pair.split() for pair in reversed(word_lists.pop("pairs").split(","))]
    replacements: dict[Gender, dict[str, str]] = {
        "male": {female: male for male, female in pairs},
        "female": dict(pairs) | {"his": "her"},
    }
    replacements["male"]["hers"] = "his"
    return GenderTerms(
        replacements, **{name: frozenset(words.split()) for name, words in word_lists.items()}
    )


def convert_gender(text: str, gender: Gender) -> str:
    """Return `text` with all gendered terms in their `gender` form, keeping the letter case."""
    replacements = _load_terms().replacements[gender]

    def replace_word(match: re.Match[str]) -> str:
        word = match[0]
        if (replacement := replacements.get(word.lower())) is None or _is_name(match):
            return word
        if word.lower() == "her":
            replacement = "his" if _is_possessive(match) else "him"
        elif word.lower() == "his":
            replacement = "her" if _is_possessive(match) else "hers"
        if word.isupper():
            return replacement.upper()
        return replacement.capitalize() if word[0].isupper() else replacement

    return _WORD.sub(replace_word, text)


def _is_name(match: re.Match[str]) -> bool:
    """Return whether the match is a name or another non-gendered use.

    Examples are "Stephen King", "Guy Ritchie", "5 ms" and "man-made".
    """
    word = match[0]
    text = match.string
    if word.lower() == "ms":
        return word == "MS" or text[max(0, match.start() - 2) : match.start()].strip().isdecimal()
    if word.lower() not in ("king", "queen", "prince", "duke", "guy", "gal", "monk"):
        return text.startswith("-made", match.end())
    before = text[max(0, match.start() - 9) : match.start()].rstrip(" ")
    after = _NEXT_WORD.match(text, match.end())
    starts_sentence = not before or before[-1] in ".!?\n"
    return word.istitle() and (not starts_sentence or bool(after and after[1].istitle()))


def _is_possessive(match: re.Match[str]) -> bool:
    """Return whether the matched "his" or "her" is a possessive determiner."""
    terms = _load_terms()
    text = match.string
    if not (after := _NEXT_WORD.match(text, match.end())):
        return False
    following = after[1].lower()
    before = _LAST_WORD.search(text[max(0, match.start() - 20) : match.start()])
    if before and before[1].lower() in terms.complement_verbs and following in terms.complements:
        # "her" is an object in "made her happy", but possessive in "found her home town" and
        # "loved her most recent film".
        word_after_next = _NEXT_WORD.match(text, after.end())
        return bool(
            word_after_next
            and word_after_next[1].lower() not in terms.non_noun_words | terms.complements
        )
    return following not in terms.non_noun_words
