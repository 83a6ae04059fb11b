"""Synthetic workspaces for the benchmarks, from small to ten times the typical size."""

import os
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from benchmarks.graph import make_words, write_graph
from jobs.files import write_json
from jobs.job import Request
from workbench import Workspace
from workbench.workspace.catalog import open_catalog
from workbench.workspace.corrections.entries import ANNOTATOR_VARIABLE

LABELS = ("arts", "law", "money", "science", "sport")
VOCABULARY_SIZE = 300_000
CHUNK_ROWS = 500_000
LABEL_NOISE = 0.03
# These files are immutable, so copies of a workspace can hard-link them.
IMMUTABLE_SUFFIXES = (".arrow", ".npy", ".npz")
RECIPE = """
datasets = ["few"]
protocol = {kind = "kfold", folds = 5, seeds = [0, 1]}
arms = {ngram.train.model = "ngram", nb.train.model = "nb"}
"""


@dataclass(frozen=True)
class WorkspaceSize:
    """Item counts. `row_count` is of `news/train`; runs use the splits `sample` and `dev`."""

    row_count: int
    sample: int
    dev: int
    corrections: int
    runs: int
    tagged: int
    triples: int


SIZES = {
    "small": WorkspaceSize(10_000, 2000, 1000, 100, 5, 1000, 100_000),
    "usual": WorkspaceSize(1_000_000, 20_000, 5000, 10_000, 200, 20_000, 1_000_000),
    "large": WorkspaceSize(10_000_000, 20_000, 10_000, 100_000, 2000, 200_000, 10_000_000),
}


def generate_sentences(row_count: int, random: np.random.Generator) -> pa.Table:
    """Generate rows of Zipf-distributed words, a third of them specific to the row's label."""
    labels = random.integers(len(LABELS), size=row_count)
    lengths = 3 + random.poisson(9, row_count)
    ranks = (VOCABULARY_SIZE ** random.random(lengths.sum())).astype(np.int64)
    ranks += (
        (np.repeat(labels, lengths) + 1) * VOCABULARY_SIZE * (random.random(len(ranks)) < 1 / 3)
    )
    distinct, indices = np.unique(ranks, return_inverse=True)
    vocabulary = pc.replace_substring(pc.utf8_lower(make_words(distinct * 7919, 4)), "u", "ø")
    word_lists = pa.ListArray.from_arrays(np.r_[0, lengths.cumsum()], vocabulary.take(indices))
    labels = np.where(
        random.random(row_count) < LABEL_NOISE, random.integers(len(LABELS), size=row_count), labels
    )
    return pa.table(
        {
            "text": pc.binary_join(word_lists, " "),
            "label": pa.array(LABELS).take(labels),
            "source": make_words(random.integers(40, size=row_count), 2),
        }
    )


def prepare_workspace(parent_directory: Path, name: str, seed: int) -> Path:
    """Return a directory with the files of size `name` and a fresh workspace in `.workbench`."""
    directory = parent_directory / f"{name}-{seed}"
    if not (directory / "built").exists():
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        _build_workspace(directory, SIZES[name], np.random.default_rng(seed))
    for subdirectory in (".workbench", "out"):
        shutil.rmtree(directory / subdirectory, ignore_errors=True)
    (directory / "out").mkdir()
    shutil.copytree(directory / "built", directory / ".workbench", copy_function=_link_or_copy)
    return directory


def _link_or_copy(source: str, target: str) -> None:
    (os.link if source.endswith(IMMUTABLE_SUFFIXES) else shutil.copy)(source, target)


def _build_workspace(directory: Path, size: WorkspaceSize, random: np.random.Generator) -> None:
    workspace = Workspace.open(directory / "building")
    write_graph(directory, size.triples)
    workspace.import_graph(directory / "graph.tsv", "world")
    _write_claims(workspace, directory, random)
    _write_tagged(directory / "tagged.conll", size.tagged, random)
    workspace.import_data(directory / "tagged.conll", "tagged")
    for split, row_count in {
        "train": size.row_count,
        "sample": size.sample,
        "dev": size.dev,
    }.items():
        starts = range(0, row_count, CHUNK_ROWS)
        table = pa.concat_tables(
            generate_sentences(min(CHUNK_ROWS, row_count - start), random) for start in starts
        )
        pyarrow.csv.write_csv(table, directory / f"{split}.csv")
        pyarrow.parquet.write_table(table, directory / f"{split}.parquet")
        workspace.import_data(directory / f"{split}.csv", "news", split=split)
    _add_corrections(workspace, size.corrections, random)
    _add_runs(workspace, size.runs)
    (directory / "study.toml").write_text(RECIPE)
    workspace.run_study(directory / "study.toml").wait()
    workspace.root.rename(directory / "built")


def _write_claims(workspace: Workspace, directory: Path, random: np.random.Generator) -> None:
    graph = workspace.graph("world")
    entity_pairs = random.integers(graph.metadata["entities"], size=(2000, 2)).tolist()
    claims = [
        f"{graph.name(a)} is near {graph.name(b)}.".replace("_", " ") for a, b in entity_pairs
    ]
    table = pa.table({"claim": claims, "label": ["true", "false"] * 1000})
    workspace.import_data(table, "claims", graph="world")
    workspace.import_data(generate_sentences(1000, random), "few")


def _write_tagged(path: Path, row_count: int, random: np.random.Generator) -> None:
    tags = dict(zip("abd", ["B-person", "B-place", "B-firm"], strict=True))
    with path.open("w", encoding="utf-8") as file:
        for text in generate_sentences(row_count, random)["text"].to_pylist():
            file.writelines(f"{word}\t{tags.get(word[0], 'O')}\n" for word in text.split())
            file.write("\n")


def _add_corrections(workspace: Workspace, count: int, random: np.random.Generator) -> None:
    """Add corrections by two annotators, one undo step per row. Both correct a tenth of them."""
    split = workspace.dataset("news").split()
    rows = random.choice(len(split), count, replace=False)
    rows[count - count // 10 :] = rows[: count // 10]
    for annotator_name, annotator_rows in zip(
        ["first", "second"], np.array_split(rows, 2), strict=True
    ):
        os.environ[ANNOTATOR_VARIABLE] = annotator_name
        split = Workspace.open(workspace.root).dataset("news").split()
        for row in annotator_rows.tolist():
            change = {"labels": [LABELS[random.integers(len(LABELS))]]}
            change = {"text": f"fixed {row}"} if row % 50 == 0 else change
            change = {"excluded": True} if row % 50 == 1 else change
            split.correct(row, change, {"queue": "errors", "run": "ngram", "predicted": ["law"]})
    del os.environ[ANNOTATOR_VARIABLE]


def _add_runs(workspace: Workspace, count: int) -> None:
    """Add `count` runs: three are trained, and the rest are copies without the large files."""
    base_run = workspace.train("news", "ngram", name="base", splits=["sample"]).wait()
    ignore_large_files = shutil.ignore_patterns(
        f"{workspace.dataset('news').split().key}.*", "ngram.npz"
    )
    for number in range(count - 3):
        spec = replace(base_run.spec, name=f"copy-{number}", seed=number + 1)
        run_directory = f"runs/{spec.name}"
        shutil.copytree(
            base_run.directory.path,
            workspace.root / run_directory,
            ignore=ignore_large_files,
            copy_function=_link_or_copy,
        )
        write_json(workspace.root / run_directory / "run.json", asdict(spec))
        job = workspace.queue.record(Request(spec.name, "train", "", {}, run_directory))
        with open_catalog(workspace.root, write=True) as catalogue:
            catalogue.add_run(spec, job.id)
    workspace.train("news", "ngram", {"max_chars": 2}, name="rival", splits=["sample"]).wait()
    workspace.train("news", "ngram", name="newest", splits=["sample"], seed=1).wait()
