"""Per-text measurements: word, sentence and syllable counts, spaCy tags and VADER sentiment."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from vaderSentiment import vaderSentiment as vader

from workbench.models.classical.vectorizer import count_items
from workbench.models.preprocessing import WORD_PATTERN

SPACY_MODEL = "en_core_web_sm"
SPACY_INSTALL_COMMAND = f"pip install spacy && python -m spacy download {SPACY_MODEL}"
# spaCy's memory use grows with a text's length, so long texts are split into chunks.
MAX_CHUNK_CHARACTERS = 20_000
# VADER's rules inspect this many words before and after a word of its lexicon.
WORDS_BEFORE = 3
WORDS_AFTER = 2
SENTIMENT_SCORES = {"positive": "pos", "negative": "neg", "neutral": "neu", "compound": "compound"}

_SENTENCE_END = re.compile(r"[.!?…。！？][\"'”’)\]]*$")
_ABBREVIATION = re.compile(
    r"\W*(?:(?:[^\W\d]\.)+|(?:mrs?|ms|dr|prof|st|jr|sr|vs|fig|al|gen|gov|sen|rep|lt|col|sgt|capt|mt"
    r"|inc|co|corp|ltd|jan|feb|aug|sept?|oct|nov|dec)\.)",
    re.IGNORECASE,
)
_VOWELS = re.compile("[aeiouy]+")
_SILENT_ENDING = re.compile(
    r"(?:[^laeiouy]e|[aeiouy]le|[^aeiouysxzcghl]es|[aeiouy]les|[^aeiouytd]ed)$"
)
_EXTRA_SYLLABLE = re.compile(r"[^ctgs]i[ao]|[^qg]u[ao]|[aeiouy]ing|sm$|[^aeiouy]n't$")


def count_syllables(word: str) -> int:
    """Estimate the syllables of a lower-case English word from its vowel groups."""
    syllable_count = (
        len(_VOWELS.findall(word))
        - bool(_SILENT_ENDING.search(word))
        + len(_EXTRA_SYLLABLE.findall(word))
    )
    return max(syllable_count, 1)


def is_sentence_end(token: str) -> bool:
    """Return whether `token` ends with sentence-final punctuation and is no abbreviation."""
    return bool(_SENTENCE_END.search(token)) and not _ABBREVIATION.fullmatch(token)


def count_text_units(
    tokens: Sequence[list[str]], vocabulary: Counter[str]
) -> dict[str, NDArray[np.float32]]:
    """Count each text's words, distinct words, sentences and syllables.

    `tokens` has each text split at whitespace. Each distinct token is analysed only once. The word
    frequencies are added to `vocabulary`.
    """
    by_token, distinct = count_items(tokens)
    normalised = (
        unicodedata.normalize("NFC", token.lower()).replace("’", "'") for token in distinct
    )
    by_word, words = count_items([WORD_PATTERN.findall(token) for token in normalised])
    counts = by_token @ by_word
    vocabulary.update(dict(zip(words, counts.sum(axis=0).astype(int).tolist(), strict=True)))
    sentence_ends = by_token @ np.fromiter(
        map(is_sentence_end, distinct), np.float32, len(distinct)
    )
    unfinished = [bool(text) and not is_sentence_end(text[-1]) for text in tokens]
    word_counts = counts.sum(axis=1)
    return {
        "words": word_counts,
        "vocabulary": np.diff(counts.indptr).astype(np.float32),
        "sentences": np.minimum(sentence_ends + unfinished, word_counts),
        "syllables": counts @ np.fromiter(map(count_syllables, words), np.float32, len(words)),
    }


def is_spacy_installed() -> bool:
    """Return whether spaCy and its English model are installed."""
    return bool(find_spec("spacy") and find_spec(SPACY_MODEL))


def measure_grammar(texts: Sequence[str]) -> dict[str, Any]:
    """Return the frequencies of parts of speech and named entities in `texts`, using spaCy."""
    import spacy

    tags = Counter[str]()
    entities = Counter[str]()
    chunks = (
        text[start : start + MAX_CHUNK_CHARACTERS]
        for text in texts
        for start in range(0, len(text), MAX_CHUNK_CHARACTERS)
    )
    for document in spacy.load(SPACY_MODEL, exclude=["parser", "lemmatizer"]).pipe(
        chunks, batch_size=16
    ):
        tags.update(token.pos_ for token in document if not token.is_space)
        entities.update(entity.label_ for entity in document.ents)
    return {
        "texts": len(texts),
        "parts_of_speech": {tag: count / tags.total() for tag, count in tags.most_common()},
        "entities_per_text": entities.total() / len(texts),
        "entities": {label: count / len(texts) for label, count in entities.most_common()},
    }


class SentimentScorer:
    """VADER sentiment scores, in time linear in a text's length.

    The library rescans the whole text for each word of its lexicon. Here it is given only the
    window that its rules inspect. A test checks that the scores equal the library's.
    """

    def __init__(self) -> None:
        self._vader = vader.SentimentIntensityAnalyzer()
        self._emojis = {
            ord(emoji): f" {name}" for emoji, name in self._vader.emojis.items() if len(emoji) == 1
        }
        self._scored_words = self._vader.lexicon.keys() - vader.BOOSTER_DICT.keys() | {"but"}
        self._strip_punctuation = lru_cache(200_000)(_strip_punctuation)

    def score_text(self, text: str) -> dict[str, float]:
        """Return the positive, negative, neutral and compound scores of `text`."""
        text = text if text.isascii() else text.translate(self._emojis)
        words = list(map(self._strip_punctuation, text.split()))
        uppercase_count = sum(map(str.isupper, words))
        window = SimpleNamespace(is_cap_diff=0 < uppercase_count < len(words))
        matches = [
            (position, word)
            for position, word in enumerate(map(str.lower, words))
            if word in self._scored_words
        ]
        valences: list[float] = []
        for position, word in matches:
            window.words_and_emoticons = context = words[
                max(0, position - WORDS_BEFORE) : position + WORDS_AFTER + 1
            ]
            context_position = min(position, WORDS_BEFORE)
            if (
                word == "kind"
                and context[context_position + 1 :]
                and context[context_position + 1].lower() == "of"
            ):
                valences.append(0)
            else:
                self._vader.sentiment_valence(
                    0, window, context[context_position], context_position, valences
                )
        valences = self._vader._but_check([word for _, word in matches], valences)
        scores = self._vader.score_valence(valences + [0] * (len(words) - len(matches)), text)
        return {name: scores[key] for name, key in SENTIMENT_SCORES.items()}


def _strip_punctuation(token: str) -> str:
    """Strip outer punctuation, unless so little remains that `token` may be an emoticon."""
    stripped = token.strip(string.punctuation)
    return stripped if len(stripped) > 2 else token
