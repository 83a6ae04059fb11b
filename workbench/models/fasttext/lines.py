"""Encoding of rows in fastText's line format, escaped so that no text is parsed as a label."""

import numpy as np

from workbench.data.examples import Examples, Mask
from workbench.models.text import words

# Python treats these characters as whitespace and fastText does not, so no word contains them.
LABEL_PREFIX = "\x1f"
PAIR_PREFIX = "\x1e"


def encode_lines(examples: Examples, *, lowercase: bool) -> list[bytes]:
    """Encode each row as an unlabelled line. Words of a second text get `PAIR_PREFIX`."""

    def encode_text(text: str, prefix: str) -> bytes:
        # fastText reads NUL as a space, and `</s>` as the end of the line.
        tokens = words(text.replace("\0", " "), lowercase=lowercase)
        joined = "".join(f"{prefix}{word} " for word in tokens)
        return joined.replace("</s>", "</ s>").encode(errors="replace")

    if examples.pairs is None:
        return [encode_text(text, "") + b"\n" for text in examples.texts]
    pairs = zip(examples.texts, examples.pairs, strict=True)
    return [encode_text(text, "") + encode_text(pair, PAIR_PREFIX) + b"\n" for text, pair in pairs]


def add_labels(line: bytes, targets: Mask) -> bytes:
    """Prefix `line` with the column indices of its labels.

    fastText would skip a row without labels, so such a row gets an extra, unused label.
    """
    columns = np.flatnonzero(targets).tolist() or [len(targets)]
    return "".join(f"{LABEL_PREFIX}{column} " for column in columns).encode() + line


def parse_label_column(label: str) -> int:
    """Return the column index that a fastText label encodes."""
    return int(label.removeprefix(LABEL_PREFIX))
