"""Construction of a `Graph`'s arrays from a file of triples."""

from array import array
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from jobs.errors import UserError
from jobs.files import write_json
from workbench.data.arrays import make_large_string_array, to_numpy
from workbench.data.columns import ImportOptions
from workbench.data.formats.source import SourceFile, prefix_errors
from workbench.graph import names
from workbench.graph.readers import detect_graph_format, read_triples, shorten_iris
from workbench.graph.store import METADATA_FILE, Graph

# The fraction of the work that is done after each phase.
PROGRESS_AFTER_READING = 0.4
PROGRESS_AFTER_SORTING = 0.6
NAME_CHUNK_SIZE = 200_000
# The tail of such a relation is indexed as an alias of its head.
ALIAS_RELATIONS = ("label", "prefLabel", "altLabel")
Int32Array = NDArray[np.int32]


def build_graph(
    path: Path, options: ImportOptions, directory: Path, progress: Callable[[float], None]
) -> None:
    """Read a file of triples, and write it as a graph.

    Args:
        path: The source file.
        options: The import options, of which the format and the encoding apply.
        directory: The graph's directory, which must not exist yet.
        progress: Receives the fraction of the work that is done.

    Raises:
        UserError: The file is malformed or has no triples.
    """
    with prefix_errors(path.name):
        file = SourceFile(
            path, options, progress=lambda fraction: progress(PROGRESS_AFTER_READING * fraction)
        )
        batches = [batch for batch in read_triples(file) if len(batch[0])]
        if not batches:
            raise UserError("There are no triples.")
    columns = [list(column) for column in zip(*batches, strict=True)]
    del batches
    relation_names, relations = _encode_names(columns.pop(1))
    entities, ends = _encode_names(columns.pop(0) + columns.pop())
    heads, tails = np.split(ends, 2)
    relation_list = relation_names.to_pylist()
    if detect_graph_format(file) in ("nt", "turtle"):
        local_names = [name.encode() for name in shorten_iris(entities.to_pylist())]
        entities = make_large_string_array(local_names)
        relation_list = shorten_iris(relation_list)
    is_alias = np.isin(
        relations,
        [relation for relation, name in enumerate(relation_list) if name in ALIAS_RELATIONS],
    )

    directory.mkdir()
    _write_names(directory, entities)
    triple_count = _write_edges(directory, len(entities), heads, relations, tails)
    progress(PROGRESS_AFTER_SORTING)
    metadata = {
        "entities": len(entities),
        "triples": triple_count,
        "origin": path.name,
        "relations": relation_list,
    }
    write_json(directory / METADATA_FILE, metadata)
    aliases = zip(heads[is_alias].tolist(), tails[is_alias].tolist(), strict=True)
    _write_indexes(
        directory,
        entities,
        aliases,
        lambda fraction: progress(PROGRESS_AFTER_SORTING + (1 - PROGRESS_AFTER_SORTING) * fraction),
    )


def _encode_names(chunks: list[pa.Array]) -> tuple[pa.Array, Int32Array]:
    """Dictionary-encode `chunks`, and clear that list to free its memory.

    Returns:
        The distinct names, sorted so that ids do not depend on the file's order, and each cell's
            id.
    """
    encoded = pc.dictionary_encode(pa.chunked_array(chunks).cast(pa.large_string()))
    chunks.clear()
    distinct = encoded.chunk(encoded.num_chunks - 1).dictionary
    order = pc.array_sort_indices(distinct)
    ranks = np.empty(len(order), np.int32)
    ranks[to_numpy(order)] = np.arange(len(order))
    ids = np.concatenate([ranks[to_numpy(chunk.indices)] for chunk in encoded.chunks])
    del encoded
    pa.default_memory_pool().release_unused()
    return distinct.take(order), ids


def _write_names(directory: Path, entities: pa.Array) -> None:
    _, ends, text = entities.buffers()
    np.save(directory / "text_ends.npy", np.frombuffer(ends, np.int64)[: len(entities) + 1])
    np.save(directory / "text.npy", np.frombuffer(text, np.uint8))


def _write_edges(
    directory: Path, entity_count: int, heads: Int32Array, relations: Int32Array, tails: Int32Array
) -> int:
    """Write the sorted, deduplicated edges. Return the number of distinct triples."""
    edges = np.concatenate([heads, tails], dtype=np.int64)
    edges <<= 32
    edges |= np.concatenate([tails, heads])
    codes = np.concatenate([2 * relations, 2 * relations + 1])
    order = np.argsort(edges)
    edges = edges[order]
    codes = codes[order]
    del order
    # Few edges are parallel, so only those are sorted by their relation too.
    repeats = np.flatnonzero(edges[1:] == edges[:-1])
    parallel = np.union1d(repeats, repeats + 1)
    codes[parallel] = codes[parallel][np.lexsort((codes[parallel], edges[parallel]))]
    duplicates = repeats[codes[repeats] == codes[repeats + 1]]
    edges = np.delete(edges, duplicates)
    codes = np.delete(codes, duplicates)
    np.save(directory / "edges.npy", edges)
    np.save(directory / "codes.npy", codes)
    np.save(directory / "firsts.npy", np.searchsorted(edges, np.arange(entity_count + 1) << 32))
    return len(edges) // 2


def _write_indexes(
    directory: Path,
    entities: pa.Array,
    aliases: Iterator[tuple[int, int]],
    progress: Callable[[float], None],
) -> None:
    """Write the indexes from name hashes and from spelling keys to entities."""
    hashes = array("Q")
    keys = array("Q")
    key_entities = array("i")
    graph = Graph(directory)

    def index_name(entity: int, name: str) -> None:
        for spelling in names.get_spellings(name):
            keys.append(names.compute_key(spelling))
            key_entities.append(entity)

    for start in range(0, len(entities), NAME_CHUNK_SIZE):
        progress(start / len(entities))
        for entity, name in enumerate(entities[start : start + NAME_CHUNK_SIZE].to_pylist(), start):
            hashes.append(xxh3_64_intdigest(name.encode()))
            index_name(entity, name)
    for entity, alias in aliases:
        index_name(entity, graph.name(alias))
    _write_sorted(
        directory, ("hashes", "hash_ids"), hashes, np.arange(len(entities), dtype=np.int32)
    )
    _write_sorted(directory, ("keys", "key_ids"), keys, np.array(key_entities))


def _write_sorted(directory: Path, files: tuple[str, str], keys: Any, entities: Int32Array) -> None:
    order = np.argsort(keys := np.array(keys), kind="stable")
    for name, column in zip(files, (keys, entities), strict=True):
        np.save(directory / f"{name}.npy", column[order])
