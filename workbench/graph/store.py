"""A knowledge graph stored as memory-mapped arrays, and the cache of results computed from it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from jobs.errors import UserError
from workbench.data.arrays import concatenate_ranges
from workbench.data.disk_cache import DiskCache

METADATA_FILE = "graph.json"
Ids = NDArray[np.int64]
# A head, a relation and a tail, by their ids.
Triple = tuple[int, int, int]
LOW_32_BITS = 2**32 - 1
CACHE_DIRECTORY = "cache"


@dataclass(frozen=True, eq=False)
class Graph:
    """A read-only knowledge graph. Its arrays are memory-mapped on first use.

    Each triple is stored as two edges, one from each end. Edges are sorted, so those between two
    entities are found by binary search, whatever their degrees. `graph[name]` returns an array:

    | Array | Indexed by | Content |
    |---|---|---|
    | `edges` | edge | the source entity in the high 32 bits, and the target in the low 32 bits |
    | `codes` | edge | 2 × the relation, plus 1 if the edge is inbound |
    | `firsts` | entity | the index of its first edge |
    | `text`, `text_ends` | entity | the UTF-8 names, and their offsets |
    | `hashes`, `hash_ids` | name | the sorted hashes, and the entity of each |
    | `keys`, `key_ids` | spelling | the sorted keys, and the entity of each |
    """

    directory: Path

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The entity and triple counts, the source file's name, and the relation names."""
        return dict(json.loads((self.directory / METADATA_FILE).read_bytes()))

    @property
    def relations(self) -> list[str]:
        return self.metadata["relations"]  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return int(self.metadata["entities"])

    def __repr__(self) -> str:
        return f"<Graph {self.directory.name} ({self.metadata['triples']:,} triples)>"

    @cached_property
    def _arrays(self) -> dict[str, NDArray[Any]]:
        files = self.directory.glob("*.npy")
        return {path.stem: np.asarray(np.load(path, mmap_mode="r")) for path in files}

    def __getitem__(self, array: str) -> NDArray[Any]:
        return self._arrays[array]

    def name(self, entity: int) -> str:
        ends = self["text_ends"]
        return self["text"][ends.item(entity) : ends.item(entity + 1)].tobytes().decode()

    def get_triple_names(self, triple: Triple) -> tuple[str, str, str]:
        """Return the names of a triple's head, relation and tail."""
        return self.name(triple[0]), self.relations[triple[1]], self.name(triple[2])

    def find_ids(self, names: Sequence[str]) -> Ids:
        """Return the entity id of each name, or -1 for an unknown one."""
        hashes = np.array(
            [xxh3_64_intdigest(name.encode(errors="replace")) for name in names], np.uint64
        )
        indices = self["hashes"][:-1].searchsorted(hashes)
        return np.where(self["hashes"][indices] == hashes, self["hash_ids"][indices], -1).astype(
            int
        )

    def get_degrees(self, entities: Ids | Sequence[int]) -> Ids:
        """Return each entity's number of edges, inbound and outbound."""
        entities = np.asarray(entities, int)
        return np.asarray(self["firsts"][entities + 1] - self["firsts"][entities])

    def sample_edges(self, entities: Ids, limit: int) -> tuple[Ids, Ids]:
        """Return each entity's edges, evenly subsampled to at most `limit`.

        Returns:
            The edge ids, and for each the index of its source in `entities`.
        """
        degrees = self.get_degrees(entities)
        sizes = np.minimum(degrees, limit)
        source_indices = np.repeat(np.arange(len(entities)), sizes)
        offsets = (
            concatenate_ranges(np.zeros_like(sizes), sizes)
            * degrees[source_indices]
            // sizes[source_indices]
        )
        return self["firsts"][entities][source_indices] + offsets, source_indices

    def find_edges_between(self, sources: Ids, targets: Ids, limit: int) -> tuple[Ids, Ids]:
        """Return up to `limit` edges from each source to the target at the same index.

        Returns:
            The edge ids, and for each the index of its pair.
        """
        packed = sources << 32 | targets
        edges = self["edges"]
        starts = np.searchsorted(edges, packed)
        hits = np.flatnonzero(edges[starts.clip(max=len(edges) - 1)] == packed)
        sizes = np.minimum(np.searchsorted(edges, packed[hits], "right") - starts[hits], limit)
        return concatenate_ranges(starts[hits], sizes), np.repeat(hits, sizes)

    def get_targets(self, edges: Ids) -> Ids:
        """Return the target entity of each edge."""
        return np.asarray(self["edges"][edges] & LOW_32_BITS)

    def get_triple(self, edge: int) -> Triple:
        """Return the triple that `edge` represents."""
        source, target = divmod(self["edges"].item(edge), LOW_32_BITS + 1)
        code = self["codes"].item(edge)
        return (target, code >> 1, source) if code & 1 else (source, code >> 1, target)

    def get_triples(self, edges: Ids) -> list[Triple]:
        """Return the triple that each edge represents."""
        packed = self["edges"][edges]
        codes = self["codes"][edges]
        source = packed >> 32
        target = packed & LOW_32_BITS
        inbound = codes & 1 == 1
        columns = np.where(inbound, target, source), codes >> 1, np.where(inbound, source, target)
        return list(zip(*(column.tolist() for column in columns), strict=True))


@lru_cache(maxsize=4)
def _open_cached(directory: Path, modified_time: int) -> Graph:
    """Cache instances. `modified_time` is only a cache key, which changes on a new import."""
    return Graph(directory)


def open_graph(directory: Path | str) -> Graph:
    """Open the graph in `directory`. Raise `UserError` if there is none."""
    try:
        return _open_cached(Path(directory), Path(directory, METADATA_FILE).stat().st_mtime_ns)
    except FileNotFoundError:
        name = Path(directory).name
        raise UserError(f"There is no graph {name}. `workbench kg import` adds one.") from None


@lru_cache(maxsize=8)
def get_graph_cache(graph: Graph, name: str) -> DiskCache:
    """Return the disk cache `name`, which is stored in the graph's directory."""
    return DiskCache(graph.directory / CACHE_DIRECTORY / name)
