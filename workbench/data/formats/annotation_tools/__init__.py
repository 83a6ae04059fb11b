"""Import and export the text-classification files of Prodigy, doccano and Label Studio.

Each tool's module defines `can_read`, `read`, `make_record` and `SUFFIXES`. Exports use the first
of `SUFFIXES`.
"""

from collections.abc import Iterable, Iterator
from typing import IO

import orjson
import pyarrow as pa

from jobs.errors import UserError, make_choice_error
from workbench.data.examples import LabelSet, Task
from workbench.data.formats.annotation_tools import doccano, label_studio, prodigy
from workbench.data.formats.annotation_tools.records import Record
from workbench.data.formats.source import SourceFile

TOOLS = {"prodigy": prodigy, "doccano": doccano, "label-studio": label_studio}


def get_export_suffix(tool: str) -> str:
    """Return the suffix of files exported for `tool`. Raise `UserError` if it is unknown."""
    if tool not in TOOLS:
        raise make_choice_error("annotation tool", tool, TOOLS)
    return str(TOOLS[tool].SUFFIXES[0])


def read(tool: str, file: SourceFile) -> Iterator[pa.Table]:
    """Read a file exported by `tool`. Raise `UserError` if its structure is unexpected."""
    try:
        yield from TOOLS[tool].read(file)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"This is not a text-classification file of {tool} ({error!r}).") from None


def write(
    tool: str, rows: Iterable[tuple[str, LabelSet | None, Record]], task: Task, file: IO[bytes]
) -> None:
    """Write rows in the import format of an annotation tool.

    Args:
        tool: A key of `TOOLS`.
        rows: Each row's text, labels (None if unlabelled) and extra columns.
        task: The dataset's task.
        file: The output stream.
    """
    is_array = get_export_suffix(tool) == ".json"
    if is_array:
        file.write(b"[\n")
    for index, row in enumerate(rows):
        separator = b"," if is_array and index > 0 else b""
        encoded = orjson.dumps(TOOLS[tool].make_record(*row, task), default=str)
        file.write(separator + encoded + b"\n")
    if is_array:
        file.write(b"]\n")
