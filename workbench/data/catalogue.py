"""Download public datasets, from a built-in catalogue or from the Hugging Face Hub."""

import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from shutil import copyfileobj, rmtree
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa

from jobs.errors import UserError, make_choice_error
from workbench.data.columns import ImportOptions
from workbench.data.ingest import ImportedPart, ImportSource, ProgressCallback, ingest_sources

DOWNLOAD_TIMEOUT = 30
# The approximate fraction of the time that is spent downloading; the rest is spent importing.
DOWNLOAD_FRACTION = 0.8


@dataclass(frozen=True)
class CatalogueEntry:
    """A public dataset.

    Attributes:
        id: The name by which users request it.
        title: A one-line description.
        source: Its citation and home page.
        licence: Its terms of use.
        files: Each split's URL, ending in `#member` for a file in a zip archive.
        preprocess: Edits a downloaded file in place before it is imported.
        options: The import options that cannot be inferred.
        hub: Its id on the Hugging Face Hub. Such an entry has no `files`.
    """

    id: str
    title: str
    source: str
    licence: str
    files: Mapping[str, str] = field(default_factory=dict)
    preprocess: Callable[[Path], None] = lambda path: None
    options: Mapping[str, Any] = field(default_factory=dict)
    hub: str | None = None


def _fill_other_label(path: Path) -> None:
    """Replace the empty language lists in SLIDE's training file, which mean `other`."""
    path.write_bytes(re.sub(rb'("languages":\s*)\[\s*\]', rb'\1["other"]', path.read_bytes()))


# Pinned to a commit, so that every download gives the same rows.
_SLIDE = "https://raw.githubusercontent.com/ltgoslo/slide/fae2fd52c5d8999b61914505f4cef5fa5f9214c2"
_WNUT = "https://raw.githubusercontent.com/leondz/emerging_entities_17/master"
_SQUAD = "https://rajpurkar.github.io/SQuAD-explorer/dataset"
_XQUAD = "https://raw.githubusercontent.com/google-deepmind/xquad/master"
_LIAR = "https://www.cs.ucsb.edu/~william/data/liar_dataset.zip"
_COVID = (
    "https://raw.githubusercontent.com/posuer/Check-COVID/3ae70f8cac4df13a3ce56878e20d8e76790e422d"
)
_COVID_SOURCE = "Wang et al. 2023; https://github.com/posuer/Check-COVID"
_NEWS = "isarth/chatgpt-news-articles"
_ENTRIES = [
    CatalogueEntry(
        id="slide",
        title="SLIDE: multi-label Scandinavian language identification",
        source="Fedorova et al. 2025, arXiv:2502.06692; https://github.com/ltgoslo/slide",
        licence="none found in its repository; Universal Dependencies treebanks have their own",
        files={
            "train": f"{_SLIDE}/training_data/ud/multilabel_ud_sentences_v2.jsonl",
            "dev": f"{_SLIDE}/validation_data/validation_annotated.jsonl",
            "test": f"{_SLIDE}/test_data/test_other_2_new.jsonl",
        },
        preprocess=_fill_other_label,
    ),
    CatalogueEntry(
        id="wnut17",
        title="WNUT-17: emerging and rare entities in user-generated text",
        source="Derczynski et al. 2017; https://github.com/leondz/emerging_entities_17",
        licence="CC BY 4.0",
        files={
            "train": f"{_WNUT}/wnut17train.conll",
            "dev": f"{_WNUT}/emerging.dev.conll",
            "test": f"{_WNUT}/emerging.test.annotated",
        },
        options={"format": "conll"},
    ),
    CatalogueEntry(
        id="squad",
        title="SQuAD 1.1: questions on Wikipedia paragraphs",
        source="Rajpurkar et al. 2016; https://rajpurkar.github.io/SQuAD-explorer",
        licence="CC BY-SA 4.0",
        files={"train": f"{_SQUAD}/train-v1.1.json", "dev": f"{_SQUAD}/dev-v1.1.json"},
    ),
    CatalogueEntry(
        id="squad2",
        title="SQuAD 2.0: the same, with unanswerable questions",
        source="Rajpurkar et al. 2018; https://rajpurkar.github.io/SQuAD-explorer",
        licence="CC BY-SA 4.0",
        files={"train": f"{_SQUAD}/train-v2.0.json", "dev": f"{_SQUAD}/dev-v2.0.json"},
    ),
    CatalogueEntry(
        id="xquad",
        title="XQuAD in English: a test set drawn from SQuAD 1.1's dev split",
        source="Artetxe et al. 2020; https://github.com/google-deepmind/xquad",
        licence="CC BY-SA 4.0",
        files={"test": f"{_XQUAD}/xquad.en.json"},
    ),
    CatalogueEntry(
        id="imdb",
        title="IMDB: positive and negative film reviews",
        source="Maas et al. 2011; https://huggingface.co/datasets/stanfordnlp/imdb",
        licence="none stated; its authors ask to be cited",
        hub="stanfordnlp/imdb",
    ),
    CatalogueEntry(
        id="liar",
        title="LIAR: political statements with PolitiFact's six ratings",
        source=f"Wang 2017; {_LIAR}",
        licence="research use only; the original sources keep their copyright",
        files={
            "train": f"{_LIAR}#train.tsv",
            "dev": f"{_LIAR}#valid.tsv",
            "test": f"{_LIAR}#test.tsv",
        },
        options={"text": "3", "label": "2"},
    ),
    CatalogueEntry(
        id="check-covid",
        title="Check-COVID: news claims on COVID-19, checked against abstracts",
        source=_COVID_SOURCE,
        licence="MIT",
        files={
            split: f"{_COVID}/Check-COVID/{split}/covidCheck_{split}_composed+extracted.json"
            for split in ("train", "dev", "test")
        },
        options={"group": "cord_id"},
    ),
    CatalogueEntry(
        id="check-covid-abstracts",
        title="The CORD-19 abstracts that Check-COVID's claims refer to",
        source=_COVID_SOURCE,
        licence="MIT; the abstracts keep their publishers' terms",
        files={"train": f"{_COVID}/Check-COVID/corpus.json"},
        options={"text": "abstract", "task": "text"},
    ),
    CatalogueEntry(
        id="vitaminc",
        title="VitaminC: claims with contrasting evidence from Wikipedia revisions",
        source="Schuster et al. 2021; https://huggingface.co/datasets/tals/vitaminc",
        licence="CC BY-SA 3.0",
        hub="tals/vitaminc",
        options={"text": "claim", "pair": "evidence", "label": "label"},
    ),
    CatalogueEntry(
        id="cnn-dailymail",
        title="CNN/DailyMail: news articles with their highlights",
        source="Hermann et al. 2015; https://huggingface.co/datasets/abisee/cnn_dailymail",
        licence="Apache 2.0; the articles keep their publishers' copyright",
        hub="abisee/cnn_dailymail:3.0.0",
        options={"text": "article", "task": "text"},
    ),
    *(
        CatalogueEntry(
            id=f"news-{writer}",
            title=f"About 25,000 CNN/DailyMail stories: {description}",
            source=f"https://huggingface.co/datasets/{_NEWS}",
            licence="see its card; the articles keep their publishers' copyright",
            hub=_NEWS,
            options={"text": column, "task": "text"},
        )
        for writer, column, description in [
            ("human", "article", "the journalists' articles"),
            ("chatgpt", "chatgpt", "ChatGPT's articles from their highlights"),
        ]
    ),
]
CATALOGUE = {entry.id: entry for entry in _ENTRIES}


def fetch_dataset(
    dataset_id: str,
    directory: Path,
    options: ImportOptions,
    progress: ProgressCallback | None = None,
) -> list[ImportedPart]:
    """Download a public dataset and import it.

    Args:
        dataset_id: The id of a catalogue entry, or a Hub dataset as `owner/name[:config]`.
        directory: Where the parts are written.
        options: Overrides the entry's import options. `options.split` selects a single split.
        progress: Called with the completed fraction.

    Returns:
        One imported part per split.

    Raises:
        UserError: The dataset or split is unknown, or the download or import failed.
    """
    report = progress or (lambda fraction: None)
    if dataset_id not in CATALOGUE and "/" not in dataset_id:
        raise make_choice_error(
            "dataset", dataset_id, CATALOGUE, "A hub dataset is named owner/name."
        )
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory) as download_directory:
        entry = CATALOGUE.get(dataset_id)
        defaults = entry.options if entry else {}
        overrides = {name: vars(options)[name] or value for name, value in defaults.items()}
        options = replace(options, **overrides)
        sources: dict[str, ImportSource] = {}
        if entry is None or entry.hub:
            tables = _load_hub_tables((entry and entry.hub) or dataset_id)
            sources = {split: tables[split] for split in _select_splits(list(tables), options)}
        else:
            splits = _select_splits(list(entry.files), options)
            for index, split in enumerate(splits):

                def report_download(fraction: float, completed_count: int = index) -> None:
                    report(DOWNLOAD_FRACTION * (completed_count + fraction) / len(splits))

                path = _fetch_file(entry.files[split], Path(download_directory), report_download)
                entry.preprocess(path)
                sources[split] = path
        return _ingest_splits(sources, options, directory, report)


def _select_splits(splits: Sequence[str], options: ImportOptions) -> Sequence[str]:
    if options.split and options.split not in splits:
        raise make_choice_error("split", options.split, splits)
    return [options.split] if options.split else splits


def _ingest_splits(
    sources: Mapping[str, ImportSource],
    options: ImportOptions,
    directory: Path,
    progress: ProgressCallback,
) -> list[ImportedPart]:
    """Import each split. If one fails, delete the parts of the earlier ones."""
    results: list[ImportedPart] = []
    with ExitStack() as rollback:
        for completed_count, (split, source) in enumerate(sources.items(), 1):
            known_labels = {
                label
                for earlier in results
                for label_set in earlier.part.label_sets
                for label in label_set
            }
            (result,) = ingest_sources(
                [source],
                replace(options, split=split),
                directory,
                existing=results[0].part.columns if results else None,
                known_labels=sorted(known_labels),
                multi_label=any(earlier.multi_label for earlier in results),
            )
            rollback.callback(rmtree, result.part.directory)
            results.append(result)
            progress(DOWNLOAD_FRACTION + (1 - DOWNLOAD_FRACTION) * completed_count / len(sources))
        rollback.pop_all()
    return results


def _fetch_file(url: str, directory: Path, progress: ProgressCallback) -> Path:
    """Download `url` unless `directory` already has it, and extract its `#member`, if any."""
    url, _, member = url.partition("#")
    path = directory / Path(urlsplit(url).path).name
    if not path.exists():
        _download_file(url, path, progress)
    if not member:
        return path
    try:
        with zipfile.ZipFile(path) as archive, (directory / member).open("wb") as file:
            copyfileobj(archive.open(member), file)
    except (zipfile.BadZipFile, zlib.error, KeyError) as error:
        raise UserError(f"Could not extract {member} from {url}: {error.args[0]}.") from None
    return directory / member


def _download_file(url: str, path: Path, progress: ProgressCallback) -> None:
    import ssl

    import httpx  # Imported on first use, to keep start-up fast.

    if mirror := os.environ.get("WORKBENCH_MIRROR"):
        url = mirror.rstrip("/") + urlsplit(url).path
    try:
        # The system's certificate store has an institution's own authorities, which certifi lacks.
        context = ssl.create_default_context()
        with httpx.stream(
            "GET", url, follow_redirects=True, timeout=DOWNLOAD_TIMEOUT, verify=context
        ) as response:
            response.raise_for_status()
            size = int(response.headers.get("Content-Length", 0))
            with path.open("wb") as file:
                for chunk in response.iter_bytes():
                    file.write(chunk)
                    # Both numbers count the bytes before any decompression.
                    progress(response.num_bytes_downloaded / size if size else 0.0)
    except (OSError, ValueError, httpx.HTTPError, httpx.InvalidURL) as error:
        cause = str(error).removesuffix(".")
        if isinstance(error, httpx.HTTPStatusError):
            cause = f"HTTP {error.response.status_code} {error.response.reason_phrase}"
        raise UserError(
            f"Could not download {url}: {cause}. Try again, or set WORKBENCH_MIRROR."
        ) from None


def _load_hub_tables(dataset_id: str) -> dict[str, pa.Table]:
    """Return each non-empty split, memory-mapped from the `datasets` cache."""
    import datasets  # This takes seconds, and imports pandas.

    name, _, config = dataset_id.partition(":")
    try:
        dataset = datasets.load_dataset(name, config or None)
    except Exception as error:  # Its errors share no base class: they come from several libraries.
        cause = " ".join(str(error.__cause__ or error).split())[:300]
        raise UserError(f"Could not load {dataset_id}: {cause}") from None
    return {str(split): rows.data.table for split, rows in dataset.items() if len(rows)}
