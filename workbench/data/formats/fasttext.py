"""Read and write fastText's format: one row per line, with `__label__NAME` words in the text."""

import re
from collections.abc import Iterator, Sequence
from typing import IO

import pyarrow as pa

from workbench.data.arrays import infer_array, make_string_array
from workbench.data.examples import LabelSet
from workbench.data.formats.plain import iter_non_blank_lines
from workbench.data.formats.source import SourceFile, split_lines, strip_byte_order_marks
from workbench.data.labels import quote_label

LABEL_PREFIX = "__label__"
_LABEL_PATTERN = re.compile(rf"(?<!\S){LABEL_PREFIX}(\S+)\s?")


def can_read(file: SourceFile) -> bool:
    """Return whether a line starts with a label, or most lines contain one.

    A single label within a line is not enough, since plain text may mention one.
    """
    lines = [line.strip() for line in split_lines(file.head) if line.strip()]
    labelled_lines = [line for line in lines if _LABEL_PATTERN.search(line)]
    return any(map(_LABEL_PATTERN.match, labelled_lines)) or len(labelled_lines) * 2 > len(lines)


def read(file: SourceFile) -> Iterator[pa.Table]:
    """Read the `text` and `label` columns. Labels are lists if any line has several."""
    all_lines = (
        line for block in file.scan_blocks() for line in split_lines(strip_byte_order_marks(block))
    )
    multi_label = any(
        line.count(LABEL_PREFIX) > 1 and len(parse_line(line)[1]) > 1 for line in all_lines
    )
    for lines in iter_non_blank_lines(file):
        rows = [parse_line(line) for line in lines]
        labels = [(names if multi_label else names[0]) if names else None for _, names in rows]
        yield pa.table(
            {"text": make_string_array([text for text, _ in rows]), "label": infer_array(labels)}
        )


def parse_line(line: str) -> tuple[str, list[str]]:
    """Split a line into its text and its labels."""
    parts = _LABEL_PATTERN.split(line)
    text = "".join(parts[::2])
    return text if parts[-1] else text.rstrip(), parts[1::2]


def write(
    file: IO[bytes],
    texts: Sequence[str],
    pairs: Sequence[str] | None,
    label_sets: Sequence[LabelSet | None],
    multi_label: bool,
) -> dict[str, str]:
    """Write one line per row.

    Args:
        file: The output stream.
        texts: Each row's text.
        pairs: Each row's second text, which is appended to the first, or None.
        label_sets: Each row's labels, or None for an unlabelled row.
        multi_label: Whether the task is multi-label.

    Returns:
        A mapping from each feature that the format cannot represent to how it was handled.
    """
    losses = {}
    if pairs is not None:
        texts = [f"{text} {pair}" for text, pair in zip(texts, pairs, strict=True)]
        losses["pairs"] = "the two texts were joined"
    unique_sets = {labels for labels in set(label_sets) if labels is not None}
    if () in unique_sets:
        losses["empty label sets"] = "those rows are unlabelled"
    if multi_label and all(len(labels) < 2 for labels in unique_sets):
        losses["sets when no row has two labels"] = "import it with --multi-label"
    if not multi_label and any(
        quote_label(labels) != labels[0] for labels in unique_sets if labels
    ):
        losses["labels that look like sets"] = "import it with --single-label"
    prefixes: dict[LabelSet | None, str] = {None: ""}
    for labels in unique_sets:
        escaped_labels = tuple(re.sub(r"[\s\0]", "_", label) for label in labels)
        if escaped_labels != labels:
            losses["spaces in labels"] = "they became underscores"
        prefixes[labels] = "".join(f"{LABEL_PREFIX}{label} " for label in escaped_labels)
    for text, label_set in zip(texts, label_sets, strict=True):
        if "\n" in text or "\r" in text:
            text = re.sub(r"[\r\n]+", " ", text)
            losses["line breaks in texts"] = "they became spaces"
        if LABEL_PREFIX in text:
            text = text.replace(LABEL_PREFIX, "_label_")
            losses[f"{LABEL_PREFIX} in texts"] = "it became _label_"
        if not (label_set or text.strip()):
            losses["rows with no text and no label"] = "they are blank lines"
        file.write(f"{prefixes[label_set]}{text}\n".encode())
    return losses
