"""Tokenise texts, add special tokens, and truncate or split long sequences."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

from tokenizers import Encoding, Tokenizer, normalizers
from transformers import PreTrainedTokenizerBase

from jobs.errors import UserError

CHUNK_CHARACTERS = 1_000_000
_SURROGATE = re.compile("[\ud800-\udfff]")


class TextTokenizer:
    """A `transformers` tokenizer with a maximum sequence length.

    Texts are tokenised without truncation, so that callers can count or keep the overflow.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, max_length: int) -> None:
        self.hf_tokenizer = tokenizer
        self.max_length = max_length
        self._progress: Callable[[float], None] | None = None
        self._backend = backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        backend.no_padding()
        backend.no_truncation()
        backend.normalizer = normalizers.Sequence(
            [normalizers.NFC(), *filter(None, [backend.normalizer])]
        )
        self._templates = {
            False: _extract_template(backend.encode("a")),
            True: _extract_template(backend.encode("a", "a")),
        }

    @contextmanager
    def report_progress(self, progress: Callable[[float], None]) -> Iterator[None]:
        """Within this context, `encode` calls `progress` with the completed fraction."""
        self._progress = progress
        try:
            yield
        finally:
            self._progress = None

    def encode(self, texts: Sequence[str], *, offsets: bool = False) -> Iterator[Encoding]:
        """Tokenise `texts` without special tokens. Character `offsets` make it slower."""
        encode = self._backend.encode_batch if offsets else self._backend.encode_batch_fast
        chunk = []
        character_count = 0
        for done_count, text in enumerate(texts, 1):
            chunk.append(replace_surrogates(text))
            if (character_count := character_count + len(text) + 1) > CHUNK_CHARACTERS:
                yield from encode(chunk, add_special_tokens=False)
                chunk = []
                character_count = 0
                if self._progress:
                    self._progress(done_count / len(texts))
        yield from encode(chunk, add_special_tokens=False)

    def get_capacity(self, *, paired: bool = False) -> int:
        """Return the number of text tokens that fit in a sequence beside the special tokens."""
        capacity = self.max_length - sum(len(ids) for ids, _ in self._templates[paired] if ids)
        if capacity < 2:
            raise UserError(f"max_length={self.max_length} leaves no room for text. Raise it.")
        return capacity

    def add_special_tokens(self, *texts: list[int]) -> tuple[list[int], list[int], int]:
        """Add the special tokens to the ids of one text or a pair.

        Returns:
            The token ids, the token type ids, and the position at which the last text starts.
        """
        ids: list[int] = []
        types: list[int] = []
        parts = iter(texts)
        start = 0
        for special_ids, type_ids in self._templates[len(texts) == 2]:
            if special_ids:
                ids += special_ids
                types += type_ids
            else:
                start = len(ids)
                text = next(parts)
                ids += text
                types += type_ids[:1] * len(text)
        # Without special tokens, an empty text would give an empty sequence.
        return ids or [self.hf_tokenizer.pad_token_id], types or [0], start


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which tokenizers reject, with U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _extract_template(probe: Encoding) -> list[tuple[list[int], list[int]]]:
    """Return the segments of `probe` as (ids, type ids). A segment without ids is a text slot."""
    tokens = zip(probe.sequence_ids, probe.ids, probe.type_ids, strict=True)
    segments = [
        (sequence_id, list(run)) for sequence_id, run in groupby(tokens, key=lambda token: token[0])
    ]
    return [
        (
            [token_id for _, token_id, _ in run] if sequence_id is None else [],
            [type_id for _, _, type_id in run],
        )
        for sequence_id, run in segments
    ]


def truncate_pair_lengths(first: int, second: int, capacity: int) -> tuple[int, int]:
    """Return a pair's lengths after truncation, longest first as in `transformers`."""
    if first > second:
        second, first = truncate_pair_lengths(second, first, capacity)
        return first, second
    first = min(first, capacity // 2) if first + second > capacity else first
    return first, min(second, capacity - first)


def split_evenly(ids: list[int], count: int) -> list[list[int]]:
    """Split `ids` into `count` slices of about equal length."""
    return [
        ids[len(ids) * index // count : len(ids) * (index + 1) // count] for index in range(count)
    ]


def get_window_starts(length: int, capacity: int, overlap: int) -> range:
    """Return the starts of windows of `capacity` tokens that cover `length` tokens.

    `overlap` is limited to half a window.
    """
    overlap = min(overlap, capacity // 2)
    return range(0, max(1, length - overlap), capacity - overlap)
