"""Text normalisation and whitespace tokenisation, shared by all models."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from workbench.data.arrays import make_large_string_array, to_numpy
from workbench.data.examples import Examples, Positions

_PLACEHOLDER_PATTERN = re.compile(
    r"(?P<url>\b(?:https?://|www\.)\S*[\w/])"
    r"|(?P<mail>(?<![\w.+-])[\w.+-]++@\w[\w.-]*\w)"
    r"|(?P<num>\d+(?:[.,:]\d+)*)",
    re.IGNORECASE,
)


def insert_placeholders(text: str) -> str:
    """Replace each number, URL and e-mail address with a language-neutral placeholder."""
    return _PLACEHOLDER_PATTERN.sub(
        lambda match: {"url": "§", "mail": "@"}.get(str(match.lastgroup), "0"), text
    )


def words(text: str, *, lowercase: bool) -> list[str]:
    """Split a text at whitespace, after NFC normalisation.

    Args:
        text: The text to split.
        lowercase: Whether to lower-case it first.

    Returns:
        The words in order.
    """
    return unicodedata.normalize("NFC", text.lower() if lowercase else text).split()


class TokenizedTexts(NamedTuple):
    """A vocabulary, and the row index and word id of each token in some texts."""

    vocabulary: list[str]
    rows: Positions
    word_ids: Positions


def split_raw_tokens(texts: Sequence[str]) -> TokenizedTexts:
    """Split `texts` at whitespace, without normalisation. Arrow is far faster at it than Python."""
    import pyarrow.compute as pc

    try:
        encoded = list(map(str.encode, texts))
    except UnicodeEncodeError:
        encoded = [text.encode(errors="replace") for text in texts]
    token_lists = pc.utf8_split_whitespace(make_large_string_array(encoded))
    dictionary_array = pc.dictionary_encode(token_lists.values)
    rows = np.repeat(np.arange(len(texts)), np.diff(to_numpy(token_lists.offsets)))
    tokens = dictionary_array.dictionary.to_pylist()
    word_ids = to_numpy(dictionary_array.indices).astype(np.intp)
    # Leading or trailing whitespace produces an empty token.
    if "" in tokens:
        empty_id = tokens.index("")
        del tokens[empty_id]
        rows = rows[word_ids != empty_id]
        word_ids = word_ids[word_ids != empty_id]
        word_ids -= word_ids > empty_id
    return TokenizedTexts(tokens, rows, word_ids)


def normalise_tokens(tokens: Sequence[str], *, lowercase: bool) -> list[str]:
    """Apply the normalisation of `words` to tokens that contain no whitespace."""
    return words(" ".join(tokens), lowercase=lowercase)


def tokenise_texts(texts: Sequence[str], *, lowercase: bool) -> TokenizedTexts:
    """Tokenise all `texts` at once, with the same result as `words` on each."""
    tokens, rows, word_ids = split_raw_tokens(texts)
    vocabulary: dict[str, int] = {}
    normalised_ids = [
        vocabulary.setdefault(word, len(vocabulary))
        for word in normalise_tokens(tokens, lowercase=lowercase)
    ]
    return TokenizedTexts(list(vocabulary), rows, np.array(normalised_ids, np.intp)[word_ids])


def count_characters(examples: Examples) -> NDArray[np.intp]:
    """Return each row's character count plus 1, since an empty row has a cost too."""
    character_counts = np.fromiter(map(len, examples.texts), np.intp, len(examples)) + 1
    if examples.pairs is not None:
        character_counts += np.fromiter(map(len, examples.pairs), np.intp, len(examples))
    return character_counts


def get_text_columns(examples: Examples) -> list[Sequence[str]]:
    """Return the column of texts, followed by the column of second texts if there is one."""
    return [examples.texts] if examples.pairs is None else [examples.texts, examples.pairs]


def join_text_pairs(examples: Examples) -> Sequence[str]:
    """Return each row's text, joined to any second text by a newline."""
    if examples.pairs is None:
        return examples.texts
    return [f"{text}\n{pair}" for text, pair in zip(examples.texts, examples.pairs, strict=True)]


def hash_texts(examples: Examples) -> list[int]:
    """Return a 64-bit hash of each row's text."""
    return [
        xxh3_64_intdigest(text.encode(errors="surrogatepass")) for text in join_text_pairs(examples)
    ]
