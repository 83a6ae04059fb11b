"""Reader for ALTA 2023: JSON Lines with `id`, `text` and `label` (0 is machine, 1 is human)."""

from collections.abc import Iterator

import pyarrow as pa

from jobs.errors import UserError
from workbench.data.arrays import make_string_array
from workbench.data.formats import json
from workbench.data.formats.source import SourceFile
from workbench.data.tables import get_column_values, to_text

LABEL_NAMES = {"0": "machine", "1": "human"}


def read(file: SourceFile) -> Iterator[pa.Table]:
    """Read a data file, or an answer file (which has no texts), and decode its labels."""
    for table in json.read(file):
        if "label" in table.column_names:
            codes = [to_text(cell).strip() for cell in get_column_values(table, "label")]
            if invalid_codes := set(codes) - {*LABEL_NAMES, ""}:
                example = invalid_codes.pop()[:40]
                raise UserError(f"ALTA's labels are 0 and 1, and a row has {example!r}.")
            labels = make_string_array([LABEL_NAMES.get(code) for code in codes])
            table = table.set_column(table.column_names.index("label"), "label", labels)
        yield table
