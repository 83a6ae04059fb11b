"""Parse and format user-entered spans, and resolve a row's spans after its corrections."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from jobs.errors import UserError, make_choice_error
from workbench.data.examples import Span, Spans, Task
from workbench.data.spans import (
    TAG_PATTERN,
    decode_tags,
    find_token_spans,
    find_word_spans,
    normalize_spans,
    remap_spans,
)
from workbench.workspace.corrections.log import CorrectionLog

MAX_LISTED_OCCURRENCES = 6
_OFFSETS_PATTERN = re.compile(r"@(\d+):(\d+)")


def get_latest_spans(
    log: CorrectionLog, row_id: int, text: str, spans: Spans | None
) -> tuple[str, Spans | None]:
    """Return the text and spans of the row's latest active span correction.

    Without one, return the imported `text` and `spans`.
    """
    for entry in filter(log.is_active, reversed(log.get_row_history(row_id))):
        if "spans" in entry.change:
            return entry.change.get("text", entry.shown["text"]), deserialize_spans(
                entry.change["spans"]
            )
    return text, spans


def deserialize_spans(spans: Iterable[Sequence[Any]]) -> Spans:
    """Convert a log entry's `[start, end, label]` lists to spans."""
    return tuple(Span(*span) for span in spans)


def remap_all_spans(text: str, annotated_text: str, spans: Spans | None) -> Spans | None:
    """Remap `spans` from `annotated_text` to `text`.

    Return None if any span is lost, so that the row becomes unlabelled rather than wrong.
    """
    remapped = remap_spans(annotated_text, text, spans or ())
    return None if spans is None or None in remapped else tuple(filter(None, remapped))


def check_text_edit(task: Task, text: str, annotated_text: str, spans: Spans | None) -> None:
    """Raise `UserError` if replacing `annotated_text` with `text` would lose one of `spans`."""
    for span, remapped in zip(
        spans or (), remap_spans(annotated_text, text, spans or ()), strict=True
    ):
        if remapped is None:
            noun = "answer" if task.kind == "qa" else "entity"
            raise UserError(
                f"This changes more than the spelling of the {noun} "
                f"{annotated_text[span.start : span.end]!r}. "
                f"Clear that {noun} first, and mark it again."
            )


def parse_spans(task: Task, text: str, items: Sequence[Any], dataset_name: str) -> Spans:
    """Parse and validate spans of `text`.

    Args:
        task: The span task.
        text: The row's text.
        items: Tuples, `WORDS=LABEL` or `@START:END=LABEL` strings, or one tag per word.
        dataset_name: The dataset, for error messages.

    Raises:
        UserError: An item is malformed, ambiguous or out of range, or has an unknown label.
    """
    if task.kind == "tagging" and items and all(map(_is_tag, items)):
        spans = list(decode_tags(find_token_spans(text), items))
    else:
        spans = [
            _parse_span_string(task, text, item) if isinstance(item, str) else _parse_tuple(item)
            for item in items
        ]
    for span in spans:
        if task.kind == "qa" and span.label:
            raise UserError("An answer has a start and an end, and no label.")
        if task.kind == "tagging" and span.label not in task.labels:
            hint = f"Add one with `workbench label add {dataset_name} LABEL`."
            raise make_choice_error("label", span.label, task.labels, hint)
    return normalize_spans(text, spans)


def _is_tag(item: object) -> bool:
    return isinstance(item, str) and "=" not in item and bool(TAG_PATTERN.fullmatch(item))


def _parse_tuple(item: Any) -> Span:
    try:
        start, end, *label = item
        return Span(start.__index__(), end.__index__(), *label)
    except TypeError, ValueError, AttributeError:
        raise UserError(f"{item!r} is not (start, end) or (start, end, label).") from None


def _parse_span_string(task: Task, text: str, span_string: str) -> Span:
    phrase = span_string
    label = ""
    if task.kind == "tagging":
        phrase, separator, label = span_string.rpartition("=")
        if not (separator and phrase):
            raise UserError(f"Write {span_string!r} as WORDS=LABEL, or as @START:END=LABEL.")
    if offsets := _OFFSETS_PATTERN.fullmatch(phrase):
        return Span(int(offsets[1]), int(offsets[2]), label)
    matches = find_occurrences(text, phrase)
    if not matches:
        raise UserError(f"The row's text does not have {phrase!r}.")
    if len(matches) > 1:
        choices = ", ".join(f"@{start}:{end}" for start, end, _ in matches[:MAX_LISTED_OCCURRENCES])
        raise UserError(f"{phrase!r} occurs {len(matches)} times. Give one of {choices} instead.")
    start, end, _ = matches[0]
    for word in find_word_spans(text) if task.kind == "tagging" else ():
        if word.start < start < word.end or word.start < end < word.end:
            raise UserError(
                f"{phrase!r} covers only part of the word {text[word.start : word.end]!r}. "
                f"Give whole words, or @{start}:{end}={label} for exactly this part."
            )
    return matches[0]._replace(label=label)


def find_occurrences(text: str, phrase: str, flags: int = 0) -> list[Span]:
    """Find `phrase` as whole words or, if there is no such match, as a substring."""
    pattern = re.escape(phrase.strip())
    # The lookahead also finds overlapping matches.
    whole_word_matches = list(re.finditer(rf"(?<!\w)(?=({pattern})(?!\w))", text, flags))
    return [
        Span(*match.span(1))
        for match in whole_word_matches or re.finditer(f"(?=({pattern}))", text, flags)
        if match[1]
    ]


def format_span(text: str, span: Span) -> str:
    """Format a span as `[words]LABEL`, or as its words if it has no label."""
    covered = text[span.start : span.end]
    return f"[{covered}]{span.label}" if span.label else covered


def format_spans(task: Task, text: str, spans: Spans | None) -> str:
    """Format a row's entities or answers. None is unlabelled."""
    if spans is None:
        return "unlabelled"
    if task.kind == "qa":
        return " | ".join(format_span(text, span) for span in spans) or "no answer"
    return " ".join(format_span(text, span) for span in spans) or "no entities"
