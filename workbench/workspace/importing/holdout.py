"""Move a fraction of one split's rows to new splits."""

import re
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from jobs.errors import UserError
from workbench.data.arrays import to_arrow
from workbench.data.examples import Positions
from workbench.data.parts import SOURCE_FILE, Part
from workbench.data.spans import SpanColumn
from workbench.data.splits import assign_splits
from workbench.workspace.catalog import open_catalog
from workbench.workspace.dataset import Dataset
from workbench.workspace.grouping import compute_group_ids
from workbench.workspace.importing.pipeline import delete_unused_parts, store_part
from workbench.workspace.names import validate_name
from workbench.workspace.split import Split


def parse_shares(items: Iterable[str]) -> dict[str, float]:
    """Parse items such as `dev=0.1` or `dev=10%` into a fraction per split name."""
    shares = {}
    for item in items:
        if not (match := re.fullmatch(r"([^=]+)=(\d*\.?\d+)(%?)", item)):
            raise UserError(f"{item!r} is not a split and its share. Write it as in dev=0.1.")
        shares[match[1]] = float(match[2]) / (100 if match[3] else 1)
    return shares


def hold_out(dataset: Dataset, shares: Mapping[str, float], source: str | None, seed: int) -> None:
    """Move rows to new splits, as `Workspace.hold_out` documents. Rows keep their ids."""
    split = dataset.split(source)
    for name in shares:
        if validate_name("split", name) in dataset.splits:
            raise UserError(f"{dataset.name} already has a split named {name}.")
    if not shares or min(shares.values()) <= 0 or sum(shares.values()) >= 1:
        raise UserError("Give shares above 0 that add up to less than 1, such as dev=0.1.")
    shares = {split.name: 1 - sum(shares.values()), **shares}
    group_ids = compute_group_ids([split])
    assignment = assign_splits(split.get_state().codes, group_ids, list(shares.values()), seed)
    if len(np.unique(assignment)) < len(shares):
        raise UserError(f"{split} has too few unrelated rows to fill each of these splits.")

    root = dataset.root
    with TemporaryDirectory(dir=root / "imports") as staging_directory:
        rows = {
            name: np.flatnonzero(assignment == split_index)
            for split_index, name in enumerate(shares)
        }
        parts = {name: _write_subset(split, rows[name], Path(staging_directory)) for name in shares}
        with open_catalog(root, write=True) as catalog:
            if catalog.find_manifest(dataset.name) != dataset.manifest:
                raise UserError(f"{dataset.name} changed meanwhile. Try again.")
            new_splits = {
                name: [store_part(root, parts[name], split.ids[rows[name]])] for name in shares
            }
            catalog.put_manifest(
                replace(dataset.manifest, splits={**dataset.manifest.splits, **new_splits})
            )
    delete_unused_parts(root, dataset.manifest.parts)


def _write_subset(split: Split, rows: Positions, staging_directory: Path) -> Part:
    split = split.with_stored_label_names()
    part = Part(staging_directory / secrets.token_hex(8))
    part.directory.mkdir()
    with pa.ipc.new_file(str(part.directory / SOURCE_FILE), split.table.schema) as writer:
        start = 0
        for batch in split.table.to_batches():
            batch_rows = rows[slice(*np.searchsorted(rows, [start, start + len(batch)]))]
            writer.write_batch(batch.take(to_arrow(batch_rows - start)))
            start += len(batch)
    label_sets, codes = split.source_labels
    part.write_index(split.manifest.columns, label_sets, codes[rows], split.content_hashes[rows])
    if split.manifest.task.has_spans:
        part.write_spans(
            split.manifest.task.kind, SpanColumn.from_rows(split.source_spans.take(rows))
        )
    return part
