"""The profile job. Texts are read in chunks, and only a few statistics of each are kept."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from jobs.errors import UserError, make_choice_error
from jobs.job import Job
from jobs.worker import Context
from workbench.corpus.analysis import load_job_datasets, request_analysis
from workbench.corpus.profile import measures
from workbench.data.arrays import to_arrow
from workbench.data.examples import Positions, Task
from workbench.data.tables import format_column
from workbench.models.contract import Config
from workbench.training import hub
from workbench.training.fitting import ProgressRange, ProgressReporter
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.split import Split

CHUNK_CHARACTERS = 3_000_000
# The lower edge of each histogram bin. They are fixed, so that any two corpora can be compared.
HISTOGRAM_BINS = {
    "words_per_text": [0, *(2**power for power in range(2, 14))],
    "words_per_sentence": list(range(0, 45, 5)),
    "reading_ease": [-np.inf, 10, 30, 50, 60, 70, 80, 90],
    "grade": [-np.inf, *range(2, 20, 2)],
    "compound": [-1, -0.75, -0.5, -0.05, 0.05, 0.5, 0.75],
}
TextReader = Callable[[Positions], Sequence[str]]


class ProfileOptions(Config):
    """The options of `data profile`."""

    model: str = Field("", description="For perplexity: a model's hub id or directory, or a run.")
    sample_words: int = Field(
        50_000, ge=1, description="Approximate words sampled per corpus for spaCy and perplexity."
    )
    grammar: bool = Field(True, description="Count parts of speech and entities, with spaCy.")


@dataclass(frozen=True)
class Corpus:
    """A corpus of `size` texts, which `read_texts` loads by index."""

    name: str
    size: int
    read_texts: TextReader


def request_profile(
    workspace: BaseWorkspace, corpora: Sequence[str], options: ProfileOptions
) -> Job:
    """Submit a job that profiles one or two `corpora`, each given as `NAME[/SPLIT][:COLUMN]`."""
    if not 1 <= len(corpora) <= 2:
        raise UserError("Give one corpus, or two to set side by side.")
    datasets = []
    sources = []
    for reference in corpora:
        split_path, _, column = reference.partition(":")
        name, _, split_name = split_path.partition("/")
        datasets.append(workspace.dataset(name))
        split = datasets[-1].split(split_name or None)
        if column and column not in split.table.column_names:
            raise make_choice_error("column", column, split.table.column_names)
        sources.append([reference, split.name, column])
    runs = {run.name: run for run in workspace.runs()}
    if base_run := runs.get(options.model):
        base_run.check_has_model()
    model = options.model and hub.resolve_base_model(options.model, runs)
    payload = {
        "corpora": sources,
        "options": options.model_dump() | {"model": model},
        # These only invalidate the cached result when they change.
        "made_with": [base_run and base_run.job_id, measures.is_spacy_installed()],
    }
    title = " and ".join(corpora)
    return request_analysis(workspace, "profile", title, datasets, payload, gpu=bool(model))


def run_profile_job(context: Context) -> dict[str, Any]:
    """Profile each requested corpus, and return the result."""
    options = ProfileOptions.model_validate(context.payload["options"])
    profiles = []
    datasets = load_job_datasets(context)
    for index, (name, split, column) in enumerate(context.payload["corpora"]):
        reporter = ProgressRange(context.report, index / len(datasets), (index + 1) / len(datasets))
        corpus = _open_corpus(name, datasets[index].split(split), column)
        profiles.append(compute_profile(corpus, options, reporter, context))
    return {"corpora": profiles}


def _open_corpus(name: str, split: Split, column: str) -> Corpus:
    rows = np.flatnonzero(split.get_usable_mask(Task("text")))

    def read_texts(indices: Positions) -> Sequence[str]:
        if not column:
            return split.get_examples(rows[indices]).texts
        return format_column(split.table.select([column]).take(to_arrow(rows[indices])), column)

    return Corpus(name, len(rows), read_texts)


def compute_profile(
    corpus: Corpus, options: ProfileOptions, reporter: ProgressReporter, context: Context
) -> dict[str, Any]:
    """Compute the statistics and histograms of `corpus`."""
    per_text, vocabulary = _measure_texts(corpus, reporter)
    word_count, sentence_count = (
        per_text[name].sum(dtype=float) for name in ("words", "sentences")
    )
    if not word_count:
        raise UserError(f"{corpus.name} has no words.")
    # Readability and sentiment are undefined for a text without words.
    with_words = {name: values[per_text["words"] > 0] for name, values in per_text.items()}
    sentence_length = with_words["words"] / with_words["sentences"]
    syllables_per_word = with_words["syllables"] / with_words["words"]
    distributions = {
        "words_per_text": per_text["words"],
        "words_per_sentence": sentence_length,
        "reading_ease": 206.835 - 1.015 * sentence_length - 84.6 * syllables_per_word,
        "grade": 0.39 * sentence_length + 11.8 * syllables_per_word - 15.59,
        "compound": with_words["compound"],
    }
    frequencies = np.fromiter(vocabulary.values(), float) / word_count
    facts = {
        "name": corpus.name,
        "texts": corpus.size,
        "texts_without_words": corpus.size - len(sentence_length),
        "words": int(word_count),
        "vocabulary": len(vocabulary),
        "sentences": int(sentence_count),
        "vocabulary_per_text": _mean(per_text["vocabulary"]),
        "sentences_per_text": sentence_count / corpus.size,
        "type_token_ratio": len(vocabulary) / word_count,
        "entropy": float(abs(frequencies @ np.log2(frequencies))),
        **{name: _mean(values) for name, values in distributions.items()},
        **{name: _mean(with_words[name]) for name in ("positive", "negative", "neutral")},
        "histograms": {
            name: (np.histogram(values, [*HISTOGRAM_BINS[name], np.inf])[0] / len(values)).tolist()
            for name, values in distributions.items()
        },
    }
    order = np.random.default_rng(0).permutation(np.flatnonzero(per_text["words"]))
    sample = order[: np.searchsorted(per_text["words"][order].cumsum(), options.sample_words) + 1]
    if options.grammar:
        reporter.progress(0.6, "tagging")
        installed = measures.is_spacy_installed()
        facts["grammar"] = (
            measures.measure_grammar(corpus.read_texts(np.sort(sample))) if installed else None
        )
    if options.model:
        from workbench.training.perplexity import compute_model_perplexity

        reporter.progress(0.8, "perplexity")
        source = hub.get_model_source(options.model, context.root / "runs")
        value = compute_model_perplexity(source, corpus.read_texts(np.sort(sample)))
        facts["perplexity"] = {"model": options.model, "texts": len(sample), "value": value}
    return facts


def _measure_texts(
    corpus: Corpus, reporter: ProgressReporter
) -> tuple[dict[str, NDArray[np.float32]], Counter[str]]:
    """Return the per-text statistics of `corpus`, and its word frequencies."""
    sentiment = measures.SentimentScorer()
    vocabulary = Counter[str]()
    chunks: dict[str, list[Any]] = defaultdict(list)
    for start, texts in _iter_chunks(corpus):
        reporter.progress(0.6 * start / corpus.size, "counting")
        scores = list(map(sentiment.score_text, texts))
        statistics = measures.count_text_units([text.split() for text in texts], vocabulary)
        statistics |= {
            name: np.array([text_scores[name] for text_scores in scores], np.float32)
            for name in measures.SENTIMENT_SCORES
        }
        for name, column in statistics.items():
            chunks[name].append(column)
    if not chunks:
        raise UserError(f"{corpus.name} has no rows that are not excluded.")
    return {name: np.concatenate(text_scores) for name, text_scores in chunks.items()}, vocabulary


def _iter_chunks(corpus: Corpus) -> Iterator[tuple[int, Sequence[str]]]:
    """Yield (start index, texts) chunks, whose size adapts to the texts' length."""
    start = 0
    chunk_size = 100
    while start < corpus.size:
        texts = corpus.read_texts(np.arange(start, min(start + chunk_size, corpus.size)))
        yield start, texts
        start += len(texts)
        chunk_size = min(
            4 * chunk_size,
            CHUNK_CHARACTERS * chunk_size // (sum(map(len, texts)) + 20 * chunk_size) + 1,
        )


def _mean(values: NDArray[np.floating]) -> float:
    return float(values.mean(dtype=float))
