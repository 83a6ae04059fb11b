import gzip

import numpy as np
import pytest

from workbench.data.columns import ImportOptions
from workbench.data.corrected_split import CorrectedSplit
from workbench.data.examples import Task
from workbench.data.ingest import ingest_sources


class ImportedPart:
    """An ingested part, with its texts and labels as Python lists."""

    def __init__(self, result):
        self.split = result.split
        self.part = result.part
        self.multi_label = result.multi_label
        self.notes = " ".join(result.notes)
        self.columns = self.part.columns
        self.table = self.part.source
        self.texts = self.table[self.columns.text].to_pylist()
        self.labels = [
            self.part.label_sets[code] if code >= 0 else None for code in self.part.codes
        ]
        self.rows = list(zip(self.texts, self.labels, strict=True))
        self.task = Task("classification", multi_label=self.multi_label)

    def to_corrected_split(self, labels=None, texts=None, exclude=()):
        """Apply `labels`, `texts` and `exclude`, all keyed by row index, to the part."""
        label_sets = list(self.part.label_sets)
        codes = self.part.codes.copy()
        for row, names in (labels or {}).items():
            codes[row] = len(label_sets)
            label_sets.append(names)
        relabelled = np.array(sorted(labels or {}), dtype=np.intp)
        keep = ~np.isin(np.arange(len(codes)), exclude)
        return CorrectedSplit(
            self.split, self.table, label_sets, codes, relabelled, texts or {}, keep
        )


@pytest.fixture(scope="session")
def write_file(tmp_path_factory):
    def write_file(name, content):
        path = tmp_path_factory.mktemp("file") / name
        data = content.encode() if isinstance(content, str) else content
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return path

    return write_file


@pytest.fixture(scope="session")
def import_parts(tmp_path_factory):
    def import_parts(*sources, dataset=None, **options):
        directory = tmp_path_factory.mktemp("parts")
        return list(
            map(
                ImportedPart,
                ingest_sources(sources, ImportOptions(**options), directory, **dataset or {}),
            )
        )

    return import_parts


@pytest.fixture(scope="session")
def import_part(write_file, import_parts):
    """Import `source`, a path or a table. If `content` is given, write it to that name first."""

    def import_part(source, content=None, **options):
        (result,) = import_parts(
            source if content is None else write_file(source, content), **options
        )
        return result

    return import_part
