"""Read and write SQuAD 1.1 and 2.0: one row per question, with its context and article title."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import batched, groupby
from typing import IO, Any

import orjson
import pyarrow as pa

from jobs.errors import UserError
from workbench.data.formats.json import format_syntax_error, records_to_table
from workbench.data.formats.source import TOO_DEEP_MESSAGE, LineError, SourceFile, is_too_deep

BATCH_SIZE = 4096
UNANSWERABLE_KEY = "is_impossible"
_DATA_PATTERN = re.compile(r'"data"\s*:\s*\[\s*(?=\{)')
_ARTICLE_KEY_PATTERN = re.compile(r'"(paragraphs|answer_start)"\s*:')

Row = dict[str, Any]


def can_read(file: SourceFile) -> bool:
    """Return whether `file` is a JSON object whose `data` list has SQuAD's keys."""
    head = file.head.lstrip()
    data_match = _DATA_PATTERN.search(head)
    if not head.startswith("{") or data_match is None:
        return False
    return _ARTICLE_KEY_PATTERN.search(head, data_match.end()) is not None


def read(file: SourceFile) -> Iterator[pa.Table]:
    """Read the questions. `answers` is empty for an unanswerable one, and null if withheld."""
    rows = _iter_questions(file, _load_articles(file))
    for batch in batched(rows, BATCH_SIZE, strict=False):
        yield records_to_table(batch)


def _load_articles(file: SourceFile) -> list[Row]:
    """Parse all articles, or only the first for a preview."""
    with file.open_text() as stream:
        text = stream.read()
    if file.head_only and (data_match := _DATA_PATTERN.search(text)):
        with suppress(ValueError, RecursionError):
            return [json.JSONDecoder().raw_decode(text, data_match.end())[0]]
    try:
        return _get_object_list(json.loads(text), "data", "The file")
    except json.JSONDecodeError as error:
        raise LineError(error.lineno, format_syntax_error(error)) from None
    except ValueError:
        raise UserError("A number has too many digits.") from None
    except RecursionError:
        raise UserError(TOO_DEEP_MESSAGE) from None


def _get_object_list(parent: object, key: str, location: str) -> list[Row]:
    """Return `parent[key]`, or raise an error about `location` if it is not a list of objects."""
    items = parent.get(key) if isinstance(parent, dict) else None
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise UserError(f'{location} needs "{key}", a list of objects.')
    return items


def _iter_questions(file: SourceFile, articles: list[Row]) -> Iterator[Row]:
    for number, article in enumerate(articles, 1):
        file.progress(number / len(articles))
        if is_too_deep(article):
            raise UserError(TOO_DEEP_MESSAGE)
        if "question" in article:  # The flat variant, which `transformers` scripts use.
            yield article
            continue
        location = f"Article {number}"
        for paragraph in _get_object_list(article, "paragraphs", location):
            shared_fields = _omit_key(article, "paragraphs") | _omit_key(paragraph, "qas")
            for question in _get_object_list(paragraph, "qas", f"{location}: a paragraph"):
                yield _normalise_row(shared_fields | question, location)


def _omit_key(record: Row, omitted_key: str) -> Row:
    return {key: value for key, value in record.items() if key != omitted_key}


def _normalise_row(row: Row, article_location: str) -> Row:
    """Validate a question, apply `is_impossible` to its answers, and order its columns."""
    location = f"Question {row['id']}" if "id" in row else f"{article_location}: a question"
    for name in ("context", "question"):
        if not isinstance(row.get(name), str):
            raise UserError(f'{location} has no "{name}".')
    answers = row.get("answers")
    if row.get(UNANSWERABLE_KEY) is True:
        if isinstance(answers, list) and any(
            answer.get("text") for answer in _get_object_list(row, "answers", location)
        ):
            raise UserError(f"{location} is marked {UNANSWERABLE_KEY}, and has an answer.")
        answers = answers or []
    elif row.get(UNANSWERABLE_KEY) is False:
        answers = answers or None  # The question has an answer, but the file withholds it.
    leading_columns = [name for name in ("id", "title", "context", "question") if name in row]
    return {**dict.fromkeys(leading_columns), **row, "answers": answers}


def write(file: IO[bytes], rows: Sequence[Mapping[str, Any]]) -> None:
    """Write SQuAD 2.0 if any question is unanswerable, and otherwise 1.1.

    Row order is preserved, so a title that recurs later starts a new article.
    """
    is_version_2 = any(row["answers"] == [] for row in rows)
    articles = []
    for title, article_rows in groupby(enumerate(rows), lambda item: item[1].get("title")):
        paragraphs = []
        for context, context_rows in groupby(article_rows, lambda item: item[1]["context"]):
            questions = [_make_question(index, row, is_version_2) for index, row in context_rows]
            paragraphs.append({"context": context, "qas": questions})
        articles.append({"title": title or "", "paragraphs": paragraphs})
    document = {"version": "v2.0" if is_version_2 else "1.1", "data": articles}
    file.write(orjson.dumps(document, default=str))


def _make_question(index: int, row: Mapping[str, Any], is_version_2: bool) -> Row:
    question = {"id": str(index)} | {
        key: value
        for key, value in row.items()
        if value is not None and key not in ("title", "context")
    }
    if is_version_2 and "answers" in question:
        question[UNANSWERABLE_KEY] = not question["answers"]
    return question
