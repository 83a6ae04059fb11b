"""Shuffle the word order of texts."""

import random
from collections.abc import Sequence
from itertools import islice
from typing import Literal

ShuffleScope = Literal["none", "texts", "corpus"]


def shuffle_words(texts: Sequence[str], within: ShuffleScope, seed: int) -> Sequence[str]:
    """Shuffle words within each text, or across the corpus. Each text keeps its word count."""
    if within == "none":
        return texts
    rng = random.Random(seed)
    if within == "texts":
        return [" ".join(rng.sample(words, len(words))) for words in map(str.split, texts)]
    # Intern the words. Otherwise a large corpus would take ten times its size in memory.
    interned: dict[str, str] = {}
    all_words = [interned.setdefault(word, word) for text in texts for word in text.split()]
    rng.shuffle(all_words)
    stream = iter(all_words)
    return [" ".join(islice(stream, len(text.split()))) for text in texts]
