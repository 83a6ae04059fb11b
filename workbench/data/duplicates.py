"""The definition of a duplicate: texts that are equal up to spacing, case and Unicode form.

Splits, folds, queues, scores, studies, the audit and deduplication all compare these keys.
Row ids do not use them: an id is a hash of the exact text.
"""

from collections.abc import Sequence
from unicodedata import normalize

import numpy as np
from xxhash import xxh3_64_intdigest

from workbench.data.arrays import Hashes, extend_hashes

EMPTY_TEXT_KEY = xxh3_64_intdigest(b"")


def normalize_text(text: str) -> str:
    """Return `text` in NFKC, case-folded, with one space between words and none around them."""
    folded = normalize("NFKC", text).casefold().strip()
    # The space is the only printable whitespace character, so most texts need no splitting.
    if folded.isprintable() and "  " not in folded:
        return folded
    return " ".join(folded.split())


def compute_text_keys(columns: Sequence[Sequence[str]]) -> Hashes:
    """Hash each normalized text.

    Args:
        columns: The rows' texts and, in a paired task, their second texts.

    Returns:
        An array of shape (row_count, len(columns)).
    """
    keys = np.empty((len(columns[0]), len(columns)), np.uint64)
    for index, texts in enumerate(columns):
        encoded = (normalize_text(text).encode(errors="surrogatepass") for text in texts)
        keys[:, index] = np.fromiter(map(xxh3_64_intdigest, encoded), np.uint64, len(texts))
    return keys


def combine_text_keys(text_keys: Hashes) -> Hashes:
    """Return one key per row of `compute_text_keys`' result. Duplicate rows have equal keys."""
    if text_keys.shape[1] == 1:
        return text_keys[:, 0]
    return extend_hashes(text_keys[:, 0], text_keys[:, 1])
