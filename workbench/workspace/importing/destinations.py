"""Choose the dataset and the splits for an import's rows when the user names none.

That includes keeping held-out rows in their splits when their source file is imported again.
"""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os.path import commonpath
from pathlib import Path

import numpy as np
import pyarrow as pa

from workbench.data.arrays import Hashes, isin_hashes, to_arrow
from workbench.data.examples import Mask
from workbench.data.formats import get_format_suffix
from workbench.data.ingest import ImportedPart, ImportSource
from workbench.data.parts import SOURCE_FILE, Part
from workbench.data.spans import SpanColumn
from workbench.data.split_names import (
    DefaultSplit,
    find_splits,
    get_split_for_word,
    infer_splits,
    split_words,
)
from workbench.workspace.importing.conflicts import hash_texts
from workbench.workspace.manifest import DatasetManifest
from workbench.workspace.names import derive_dataset_name
from workbench.workspace.split import Split


def choose_default_splits(
    sources: Sequence[ImportSource], existing: DatasetManifest | None
) -> list[DefaultSplit]:
    """Choose each source's split by its file name.

    Args:
        sources: The paths and tables of one import.
        existing: The dataset that they are imported into, if it exists.

    Returns:
        A split for each source. A single file that starts a dataset is its training split.
    """
    paths = [source if isinstance(source, Path) else Path("table") for source in sources]
    if len(paths) == 1 and existing:
        defaults = [_choose_added_split(paths[0], existing)]
    elif len(paths) == 1:
        splits = find_splits(paths[0].name)
        if len(splits) != 1 or splits == ["train"]:
            return [DefaultSplit()]
        note = f"A dataset's first file is its train split. For {splits[0]}: --split {splits[0]}."
        return [DefaultSplit(note=note)]
    else:
        defaults = infer_splits(paths)
    return [_use_existing_name(default, existing) for default in defaults]


def _choose_added_split(path: Path, existing: DatasetManifest) -> DefaultSplit:
    # The export `dev-corrected.jsonl` of a dataset named `dev` is no dev split.
    name = re.sub(rf"(?i)^{re.escape(existing.name)}(?=[\W_])", "", path.name)
    (default,) = infer_splits([Path(name)])
    is_first_file = path.name == existing.origin and "train" in existing.splits
    if is_first_file and _use_existing_name(default, existing).name not in existing.splits:
        return DefaultSplit()
    return DefaultSplit() if is_first_file and default.ambiguity else default


def _use_existing_name(default: DefaultSplit, existing: DatasetManifest | None) -> DefaultSplit:
    """Use an existing synonym, so that a dataset with `validation` gets no second dev split."""
    if existing is None or default.name in existing.splits:
        return default
    synonyms = (
        name for name in existing.splits if get_split_for_word(name.lower()) == default.name
    )
    name = next(synonyms, default.name)
    return replace(default, name=name, note=default.note.replace(default.name, name))


def choose_dataset_name(paths: Sequence[Path]) -> str:
    """Name a dataset after its files.

    Args:
        paths: The files or directories, at least one.

    Returns:
        The first file's name. If the files are several splits, the start that their names share,
        or else the name of their directory.
    """
    if len({default.name for default in infer_splits(paths)}) == 1:
        return derive_dataset_name(paths[0])
    prefixes = {_get_prefix_before_split(path).strip("-_. ") for path in paths}
    is_shared = len(prefixes) == 1 and len({path.name for path in paths}) > 1
    prefix = prefixes.pop() if is_shared else ""
    return derive_dataset_name(prefix or commonpath([path.parent.resolve() for path in paths]))


def _get_prefix_before_split(path: Path) -> str:
    name = path.name.removesuffix(".gz")
    for word in split_words(name):
        if get_split_for_word(word):
            return re.split(rf"(?i){word}", name, maxsplit=1)[0]
    return Path(name).stem


def is_split_of(path: Path, manifest: DatasetManifest) -> bool:
    """Whether `path` is named as an evaluation split of a dataset, as `snli_dev.csv` is of `snli`.

    Args:
        path: The file.
        manifest: The dataset, whose name and origin may have the file name's other words.
    """
    words = set(split_words(path.name)) - {"gz", get_format_suffix(path).lstrip(".")}
    other_words = {word for word in words if not get_split_for_word(word)}
    is_related = other_words <= set(split_words(f"{manifest.name} {manifest.origin}"))
    return is_related and find_splits(path.name) not in ([], ["train"])


def keep_held_out(
    staged: Sequence[ImportedPart], splits: Mapping[str, Split], directory: Path
) -> list[ImportedPart]:
    """Move staged rows to the splits that `data split` has moved them to.

    Otherwise, importing a file again would copy its held-out rows into the training split.

    Args:
        staged: The parts of an import that replaces splits.
        splits: The dataset's splits before it.
        directory: Where to write the divided parts.

    Returns:
        `staged`, divided where the rows for a split have most of its rows and most of another's.
    """
    staged_splits = {item.split for item in staged}
    others = [split for name, split in splits.items() if name not in staged_splits]
    # For each staged split, the content hashes that go to each other split.
    held_out: dict[str, dict[str, Hashes]] = {name: {} for name in staged_splits}
    for name in staged_splits & splits.keys() if others else ():
        contents = np.concatenate(
            [item.part.content_hashes for item in staged if item.split == name]
        )
        is_new = ~isin_hashes(contents, np.concatenate(hash_texts(splits[name])))
        if _has_most_rows(contents[~is_new], splits[name]):
            for other in others:
                if _has_most_rows(contents[is_new], other):
                    hashes = np.concatenate(hash_texts(other))
                    held_out[name][other.name] = contents[is_new & isin_hashes(contents, hashes)]
    return [
        piece for item in staged for piece in _divide_part(item, held_out[item.split], directory)
    ]


def _has_most_rows(contents: Hashes, split: Split) -> bool:
    return 2 * int(isin_hashes(split.content_hashes, contents).sum()) > len(split)


def _divide_part(
    item: ImportedPart, held_out: Mapping[str, Hashes], directory: Path
) -> list[ImportedPart]:
    is_remaining = np.ones(len(item.part.content_hashes), bool)
    moved = []
    for split, hashes in held_out.items():
        mask = is_remaining & isin_hashes(item.part.content_hashes, hashes)
        is_remaining &= ~mask
        if mask.any():
            part = _write_subset(item.part, mask, directory / secrets.token_hex(8))
            note = f"Rows that stay in {split}, instead of going to {item.split}: {mask.sum():,}."
            moved.append(replace(item, split=split, part=part, notes=(note,)))
    if not moved:
        return [item]
    if not is_remaining.any():
        return moved
    # Under the same name, by which `commit_import` recognises an import that it has committed.
    part = _write_subset(item.part, is_remaining, directory / item.part.directory.name)
    return [replace(item, part=part), *moved]


def _write_subset(source: Part, mask: Mask, directory: Path) -> Part:
    directory.mkdir()
    part = Part(directory)
    with pa.ipc.new_file(str(directory / SOURCE_FILE), source.source.schema) as writer:
        start = 0
        for batch in source.source.to_batches():
            writer.write_batch(batch.filter(to_arrow(mask[start : start + len(batch)])))
            start += len(batch)
    part.write_index(
        source.columns, source.label_sets, source.codes[mask], source.content_hashes[mask]
    )
    if source.kind:
        part.write_spans(source.kind, SpanColumn.from_rows(source.spans.take(np.flatnonzero(mask))))
    return part
