"""Time a large graph's import, opening and retrieval, and a cold start against a pickled dict.

python -m benchmarks.graph [--triples 30000000]
"""

import argparse
import json
import pickle
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.isolation import run_in_subprocess
from workbench import Workspace

CLAIM_COUNT = 10_000
PICKLED_TRIPLE_COUNT = 3_000_000
RELATION_COUNT = 600
SYLLABLES = [c + v for c in "bdfghklmnprstvz" for v in "aeiou"]
# As in FactKG's baselines: edges between the claim's entities, or else all their edges.
BASELINE_SCRIPT = """
import json, pickle, sys
kg = pickle.load(open(sys.argv[1], "rb"))
for _, entities in json.load(open(sys.argv[2])):
    edges = [(e, r, t) for e in entities for r, tails in kg.get(e, {}).items() for t in tails]
    evidence = [triple for triple in edges if triple[2] in entities] or edges
"""
WORKBENCH_SCRIPT = """
import json, sys
from workbench.data.examples import Examples, Links
from workbench.graph.retrieval import Retriever
from workbench.graph.store import open_graph
texts, entities = zip(*json.load(open(sys.argv[2])))
links = [Links(tuple(names), complete=sys.argv[4] == "complete") for names in entities]
Retriever(open_graph(sys.argv[1]), sys.argv[3]).retrieve_examples(Examples(texts, links=links))
"""


def make_words(numbers: np.ndarray, syllable_count: int) -> pa.Array:
    """Encode each of `numbers` as a capitalised word of `syllable_count` syllables."""
    digits = [numbers // len(SYLLABLES) ** n % len(SYLLABLES) for n in range(syllable_count)]
    return pc.utf8_capitalize(
        pc.binary_join_element_wise(*map(pa.array(SYLLABLES).take, digits), "")
    )


def write_graph(directory: Path, triple_count: int) -> None:
    """Write `graph.tsv`, with five triples per entity, and `claims.json`.

    Tails follow a power law, so that the largest hubs have hundreds of thousands of edges.
    """
    random = np.random.default_rng(0)
    entity_count = triple_count // 5
    codes = random.choice(len(SYLLABLES) ** 5, entity_count, replace=False)
    first_names = make_words(codes, 2)
    last_names = make_words(codes // len(SYLLABLES) ** 2, 3)
    names = pc.binary_join_element_wise(first_names, last_names, "_")
    relations = pc.utf8_lower(make_words(np.arange(RELATION_COUNT), 3))
    heads = random.integers(entity_count, size=triple_count)
    tails = (entity_count * random.random(triple_count) ** 4).astype(int)
    relation_ids = (RELATION_COUNT * random.random(triple_count) ** 3).astype(int)
    with (directory / "graph.tsv").open("w") as file:
        for rows in np.array_split(np.arange(triple_count), triple_count // 500_000 + 1):
            cells = (
                names.take(heads[rows]),
                relations.take(relation_ids[rows]),
                names.take(tails[rows]),
            )
            print(*pc.binary_join_element_wise(*cells, "\t").to_pylist(), sep="\n", file=file)
    claims = []
    for number, row in enumerate(random.integers(triple_count, size=CLAIM_COUNT)):
        # A triple's head and tail, and up to two entities of other triples.
        entity_ids = [
            heads[row],
            tails[row],
            *tails[random.integers(triple_count, size=number % 3)],
        ]
        entities = names.take(entity_ids).to_pylist()
        mentions = [name.replace("_", " ") for name in entities]
        claims.append(
            [
                f"{mentions[0]} has {relations[relation_ids[row]]} {' and '.join(mentions[1:])}.",
                entities,
            ]
        )
    (directory / "claims.json").write_text(json.dumps(claims))


def write_pickle(directory: Path) -> None:
    kg: dict[str, dict[str, list[str]]] = {}
    for line in (directory / "graph.tsv").open():
        head, relation, tail = map(sys.intern, line.rstrip("\n").split("\t"))
        kg.setdefault(head, {}).setdefault(relation, []).append(tail)
        kg.setdefault(tail, {}).setdefault(sys.intern(f"~{relation}"), []).append(head)
    (directory / "graph.pickle").write_bytes(pickle.dumps(kg))


def time_import(directory: Path) -> tuple[float, float]:
    """Import the graph, and return the seconds taken and the peak memory in GB."""
    start = time.perf_counter()
    Workspace.open(directory / "workspace").import_graph(directory / "graph.tsv", "g")
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def benchmark_retrieval(directory: Path) -> None:
    """Time entity linking and retrieval for one claim at a time, with no cache."""
    from workbench.data.examples import Links
    from workbench.graph.retrieval import Retriever

    start = time.perf_counter()
    graph = Workspace.open(directory / "workspace").graph("g")
    graph.name(0)
    print(f"open: {(time.perf_counter() - start) * 1000:.1f} ms")
    print(f"largest hub: {np.diff(graph['firsts']).max():,} edges")
    times = []
    for claim, _ in json.loads((directory / "claims.json").read_text())[:2000]:
        start = time.perf_counter()
        Retriever(graph).retrieve_claim(claim, Links())
        times.append((time.perf_counter() - start) * 1000)
    print(
        "linking and paths: median {:.1f} ms, 95% {:.1f} ms".format(*np.percentile(times, [50, 95]))
    )


def time_script(script: str, *arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", script, *map(str, arguments)], check=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--triples", type=int, default=30_000_000, help="0 skips the large graph")
    if triple_count := parser.parse_args().triples:
        with tempfile.TemporaryDirectory() as name:
            run_in_subprocess(write_graph, Path(name), triple_count)
            print(
                "import: {:.0f} s, {:.1f} GB".format(*run_in_subprocess(time_import, Path(name))),
                flush=True,
            )
            run_in_subprocess(benchmark_retrieval, Path(name))
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        run_in_subprocess(write_graph, directory, PICKLED_TRIPLE_COUNT)
        run_in_subprocess(write_pickle, directory)
        run_in_subprocess(time_import, directory)
        claims = directory / "claims.json"
        graph = directory / "workspace/graphs/g"
        baseline_seconds = time_script(BASELINE_SCRIPT, directory / "graph.pickle", claims)
        print(f"pickled dict: {baseline_seconds:.1f} s")
        for entities, method in product(["complete", "also linked"], ["direct-or-step", "paths"]):
            shutil.rmtree(graph / "cache", ignore_errors=True)
            seconds = time_script(WORKBENCH_SCRIPT, graph, claims, method, entities)
            print(
                f"{method}, entities {entities}: {seconds:.2f} s, {baseline_seconds / seconds:.1f}×"
            )


if __name__ == "__main__":
    main()
