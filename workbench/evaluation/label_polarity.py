"""Infer from two labels' names which is positive, and whether it means machine-written."""

import re
from dataclasses import dataclass
from functools import lru_cache

MODEL_WORDS = {
    *("gpt", "chatgpt", "openai", "davinci", "claude", "gemini", "gemma", "bard", "llama"),
    *("mistral", "mixtral", "qwen", "deepseek"),
}
MACHINE_WORDS = {"machine", "ai", "llm", "bot", "chatbot", "synthetic", "artificial", *MODEL_WORDS}
HUMAN_WORDS = {"human", "humans"}
POSITIVE_WORDS = {
    *("positive", "pos", "fake", "spam", "fraud", "phishing", "toxic", "abusive", "offensive"),
    "hate",
}
NEGATIVE_WORDS = {"negative", "neg", "real", "genuine", "authentic", "original", "ham"}
NEGATIONS = {"not", "non", "no", "un", "never", "without", "false"}
NEUTRAL_WORDS = {
    *("is", "an", "by", "true", "yes", "label", "class", "text", "content", "written", "made"),
    *("authored", "created", "produced"),
}
# Alone it means a machine, but human_generated and user_generated do not.
GENERATED = "generated"

_POLARITIES = {
    **dict.fromkeys(MACHINE_WORDS | POSITIVE_WORDS, 1),
    **dict.fromkeys(HUMAN_WORDS | NEGATIVE_WORDS, -1),
}
_KNOWN_WORDS = {*_POLARITIES, *NEGATIONS, *NEUTRAL_WORDS, GENERATED}
_KNOWN_WORD = re.compile("|".join(sorted(_KNOWN_WORDS, key=lambda word: (-len(word), word))))
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


@dataclass(frozen=True)
class LabelPolarity:
    """The interpretation of one label's name.

    Attributes:
        sign: 1 for a positive class (`ai`, `not_human`, `spam`), -1 for a negative class
            (`human`, `non-AI`, `real`), and 0 if the name has no known word or contradicts itself.
        is_authorship: Whether the name says human or machine.
        is_certain: False if an unknown word may change the meaning, as in `machine learning`.
    """

    sign: int
    is_authorship: bool
    is_certain: bool


@lru_cache(maxsize=1024)
def parse_label(label: str) -> LabelPolarity:
    """Interpret a label's name, in any letter case and with any separators.

    Args:
        label: The label's name.

    Returns:
        Its polarity.
    """
    words = _split_words(label)
    # A model's name is followed by arbitrary words, as in gpt-3.5-turbo.
    is_certain = _KNOWN_WORDS.issuperset(words) or not MODEL_WORDS.isdisjoint(words)
    if GENERATED in words and is_certain and _POLARITIES.keys().isdisjoint(words):
        words[words.index(GENERATED)] = "machine"
    signs: list[int] = []
    is_negated = False
    for word in words:
        if word in NEGATIONS:
            is_negated = not is_negated
        elif word in _POLARITIES:
            signs.append(-_POLARITIES[word] if is_negated else _POLARITIES[word])
    if words and words[-1] in NEGATIONS and _count_negations(words) == 1:  # as in ai_false
        signs = [-sign for sign in signs]
    is_authorship = any(word in MACHINE_WORDS or word in HUMAN_WORDS for word in words)
    return LabelPolarity(signs[0] if len(set(signs)) == 1 else 0, is_authorship, is_certain)


def infer_positive_label(first: str, second: str) -> tuple[str, bool] | None:
    """Infer the positive one of two labels from their names. Their order is irrelevant.

    Args:
        first: One label.
        second: The other label.

    Returns:
        The positive label and whether it stands for machine-written text, or None if the names
        are unclear. `0`/`1` and `true`/`false` are: they may answer "is it human?" or "is it AI?".
    """
    negative_label, positive_label = sorted((first, second), key=lambda x: parse_label(x).sign)
    negative = parse_label(negative_label)
    positive = parse_label(positive_label)
    if negative.sign == positive.sign:
        return None
    if negative.sign and positive.sign:
        return positive_label, negative.is_authorship or positive.is_authorship
    if positive.sign and positive.is_certain:
        return positive_label, positive.is_authorship
    # Any other author is a machine, but the counterpart of `negative` may be `neutral`.
    if negative.sign and negative.is_certain and negative.is_authorship:
        return positive_label, True
    return None


def is_machine_label(label: str) -> bool:
    """Return whether `label`, read without its counterpart, names machine-written text."""
    polarity = parse_label(label)
    return polarity.sign > 0 and polarity.is_authorship


def _count_negations(words: list[str]) -> int:
    return sum(word in NEGATIONS for word in words)


def _split_words(label: str) -> list[str]:
    """Split at separators, digits and case changes, and within compounds such as `nonai`."""
    words: list[str] = []
    for token in re.findall(r"[^\W\d_]+", label):
        if known_words := _split_compound(token):
            words += known_words
            continue
        for part in _CAMEL_CASE_BOUNDARY.split(token):
            words += _split_compound(part) or [part.casefold()]
    return words


def _split_compound(token: str) -> list[str]:
    """Return the known words that make up the whole of `token`, or an empty list."""
    words = _KNOWN_WORD.findall(token.casefold())
    return words if "".join(words) == token.casefold() else []
