"""Options for text preprocessing, n-gram extraction and term weighting, shared by many models."""

import unicodedata
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Literal, Self

import regex
import Stemmer
from pydantic import Field, model_validator

from workbench.models.contract import Config
from workbench.models.text import insert_placeholders
from workbench.models.threshold import ThresholdOptions

# Unlike in `re`, `\w` in `regex` matches combining marks, which many scripts need.
WORD_PATTERN = regex.compile(r"\w+(?:['’]\w+)*")
_PUNCTUATION_PATTERN = regex.compile(r"[^\w\s'’]|(?<!\w)['’]|['’](?!\w)")
WORD_CACHE_SIZE = 200_000


class PlaceholderOptions(Config):
    """The option to mask language-neutral tokens."""

    placeholders: bool = Field(False, description="Mask numbers, URLs and e-mail addresses.")


class PreprocessingOptions(PlaceholderOptions):
    """Options that transform a text before it is tokenised."""

    lowercase: bool = Field(False, description="Lower-case the text first.")
    strip_punctuation: bool = Field(False, description="Drop punctuation and symbols.")
    stop_words: bool = Field(False, description="Drop English stop words.")
    stem: bool = Field(False, description="Apply the Snowball stemmer.")
    stem_language: str = Field("english", description="The stemmer's language.")

    @model_validator(mode="after")
    def _validate_stem_language(self) -> Self:
        if self.stem_language not in Stemmer.algorithms():
            languages = ", ".join(Stemmer.algorithms())
            raise ValueError(
                f"stem_language cannot be {self.stem_language!r}. Give one of: {languages}."
            )
        return self

    @property
    def has_preprocessing(self) -> bool:
        """Whether any preprocessing step is enabled."""
        steps = self.lowercase, self.strip_punctuation, self.stop_words, self.stem
        return self.placeholders or any(steps)

    def get_preprocessor(self) -> Callable[[str], str]:
        """Return a function that preprocesses one token. Equal options return the same object."""
        language = self.stem_language if self.stem else None
        return _build_preprocessor(
            self.placeholders, self.lowercase, self.strip_punctuation, self.stop_words, language
        )

    def preprocess_texts(self, texts: Sequence[str]) -> Sequence[str]:
        """Return `texts` with the enabled preprocessing steps applied."""
        if not self.has_preprocessing:
            return texts
        preprocess = self.get_preprocessor()
        return [" ".join(filter(None, map(preprocess, text.split()))) for text in texts]


@cache
def _build_preprocessor(
    placeholders: bool,
    lowercase: bool,
    strip_punctuation: bool,
    stop_words: bool,
    language: str | None,
) -> Callable[[str], str]:
    stem = Stemmer.Stemmer(language).stemWord if language else str
    stop_list: frozenset[str] = frozenset()
    if stop_words:
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        stop_list = ENGLISH_STOP_WORDS

    def filter_and_stem(match: regex.Match[str]) -> str:
        return "" if match[0].lower() in stop_list else stem(match[0].replace("’", "'"))

    @lru_cache(WORD_CACHE_SIZE)
    def preprocess(word: str) -> str:
        word = insert_placeholders(word) if placeholders else word
        word = unicodedata.normalize("NFC", word.lower() if lowercase else word)
        if strip_punctuation:
            word = _PUNCTUATION_PATTERN.sub(" ", word)
        if stop_list or language:
            word = WORD_PATTERN.sub(filter_and_stem, word)
        return " ".join(word.split())

    return preprocess


class NgramOptions(ThresholdOptions):
    """Options of the models that use character and word n-grams."""

    min_chars: int = Field(1, ge=1, le=10, description="Shortest character n-gram.")
    max_chars: int = Field(5, ge=0, le=10, description="Longest character n-gram; 0 for none.")
    word_ngrams: int = Field(2, ge=1, le=5, description="Longest word n-gram.")
    lowercase: bool = Field(True, description="Ignore case.")

    @model_validator(mode="after")
    def _validate_ngram_range(self) -> Self:
        if 0 < self.max_chars < self.min_chars:
            raise ValueError(
                f"min_chars={self.min_chars} is above max_chars={self.max_chars}. "
                "Give a min_chars that is at most max_chars."
            )
        return self


class TermOptions(PreprocessingOptions):
    """Options of the models that use a term-count matrix."""

    lowercase: bool = Field(True, description="Ignore case.")
    weighting: Literal["tfidf", "bow"] = Field(
        "tfidf", description="Term weighting: TF-IDF, or raw counts (bag of words)."
    )
    terms: Literal["words", "characters"] = Field(
        "words", description="Words and punctuation, or character 1- to 5-grams within words."
    )
