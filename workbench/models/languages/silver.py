"""Silver labels: extra language labels inferred for training, and never stored in a dataset.

There are two sources. With `words`, a lexicon of the labels that each word occurs under estimates
which other labels a text could have. With `apertium`, a sentence that machine translation leaves
unchanged is valid in the target language too.
"""

import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import regex
from numpy.typing import NDArray

from jobs.errors import UserError
from workbench.data.disk_cache import DiskCache
from workbench.data.examples import Examples, Mask, Positions, Task
from workbench.models.classifier import targets_of
from workbench.models.decisions import CATCH_ALL_LABEL, LabelCounts
from workbench.models.text import tokenise_texts
from workbench.training.fitting import split_into_batches

LANGUAGE_ALIASES = {
    "nob": ("nb", "bokmål", "bokmaal"),
    "nno": ("nn", "nynorsk"),
    "dan": ("da", "danish", "dansk"),
    "swe": ("sv", "swedish", "svenska"),
}
# Nynorsk allows infinitives in -e, as in Bokmål, and the plain mode would change them to -a.
PREFERRED_MODES = {"nob-nno": "nob-nno_e"}
DEBIAN_PACKAGES = "apertium apertium-nno-nob apertium-dan-nor apertium-swe-nor apertium-swe-dan"
# Apertium marks an unknown word with `*` and leaves it untranslated. That is valid only for a name.
_UNKNOWN_MARK_PATTERN = re.compile(r"\*(?=(\w))")

_HEADWORD_PATTERN = regex.compile(r"\W*(\p{L}[\p{L}\p{M}]*(?:['’-][\p{L}\p{M}]+)*)\W*")
# In log-odds. Fitted to Apertium's results on Scandinavian training sentences.
PRIOR_LOG_ODDS = 1.1
RARE_WORD_PENALTY = 0.7
UNSEEN_WORD_PENALTY = 1.3
CHUNK_ROWS = 5000

SilverSource = Literal["words", "apertium"]
MIN_SILVER_PROBABILITY = 0.5
# Longer sentences are rarely translated unchanged, and would dominate the running time.
MAX_TRANSLATED_WORDS = 14
TRANSLATION_BATCH_SIZE = 4000


def find_apertium_modes(labels: Sequence[str]) -> dict[tuple[str, str], str]:
    """Return the installed Apertium mode for each (source, target) pair of labels.

    A label may be a language name, an ISO 639-1 code or Apertium's own code.

    Raises:
        UserError: If Apertium is not installed, or has no mode for any pair.
    """
    if not shutil.which("apertium"):
        raise UserError(f"Apertium is not installed. On Debian: apt install {DEBIAN_PACKAGES}")
    installed = _run_apertium(["-l"], "").split()
    code_by_name = {name: code for code, names in LANGUAGE_ALIASES.items() for name in names}
    label_codes = {label: code_by_name.get(label.lower(), label.lower()) for label in labels}
    pair_modes = {}
    for source, target in permutations(labels, 2):
        mode = f"{label_codes[source]}-{label_codes[target]}"
        if PREFERRED_MODES.get(mode) in installed:
            pair_modes[source, target] = PREFERRED_MODES[mode]
        elif mode in installed:
            pair_modes[source, target] = mode
    if not pair_modes:
        raise UserError(f"Apertium has no pair among {', '.join(labels[:8])}. See `apertium -l`.")
    return pair_modes


def check_unchanged(mode: str, texts: Sequence[str]) -> list[bool]:
    """Return whether translation with `mode` leaves each text unchanged, ignoring case."""
    lines = [" ".join(text.split()) or "." for text in texts]
    translations = _run_apertium([mode], "\n\n".join(lines) + "\n").rstrip("\n").split("\n\n")
    if len(translations) == len(lines):
        return [
            _unmark_names(translation).casefold().split() == line.casefold().split()
            for line, translation in zip(lines, translations, strict=True)
        ]
    if len(texts) == 1:
        return [False]
    # Some text changed the number of output paragraphs, so bisect to isolate it.
    half = len(texts) // 2
    return check_unchanged(mode, texts[:half]) + check_unchanged(mode, texts[half:])


def _unmark_names(translation: str) -> str:
    return _UNKNOWN_MARK_PATTERN.sub(lambda match: "*" if match[1].islower() else "", translation)


def _run_apertium(arguments: list[str], text: str) -> str:
    process = subprocess.run(
        ["apertium", *arguments],
        input=text,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if process.returncode and not process.stdout.strip():
        raise UserError(f"apertium {arguments[0]} failed: {process.stderr.strip()[-200:]}")
    return process.stdout


def get_headword(token: str) -> str:
    """Return `token` in lower case without surrounding punctuation; "" for a number or URL."""
    match = _HEADWORD_PATTERN.fullmatch(token)
    return match[1].lower() if match else ""


@dataclass(frozen=True)
class Lexicon:
    """The headwords of labelled texts, and their frequency under each label.

    Attributes:
        word_ids: Each headword's column. Column 0 is for tokens without a headword.
        presence: A sparse binary matrix of shape (row count, headword count).
        targets: The rows' labels.
        counts: For each headword and label, the number of rows that have both.
    """

    word_ids: dict[str, int]
    presence: Any
    targets: Mask
    counts: NDArray[np.float32]

    @classmethod
    def from_texts(
        cls, texts: Sequence[str], targets: Mask, *, include_names: bool = False
    ) -> Self:
        """Build a lexicon. Capitalised words within a text count only if `include_names` is set."""
        from scipy.sparse import csr_array

        vocabulary, rows, token_ids = tokenise_texts(texts, lowercase=False)
        word_ids = {"": 0}
        headword_ids = np.array(
            [word_ids.setdefault(get_headword(word), len(word_ids)) for word in vocabulary], np.intp
        )
        is_capitalised = np.array(
            [word != word.lower() and not include_names for word in vocabulary], bool
        )
        # A capitalised word after the first is a name, which is not specific to a language.
        is_name = is_capitalised[token_ids] & (np.diff(rows, prepend=-1) == 0)
        is_informative = (headword_ids[token_ids] > 0) & ~is_name
        coordinates = rows[is_informative], headword_ids[token_ids][is_informative]
        presence = csr_array(
            (np.ones(len(coordinates[0]), np.float32), coordinates),
            shape=(len(texts), len(word_ids)),
        )
        presence.data[:] = 1
        return cls(word_ids, presence, targets, presence.T @ targets.astype(np.float32))

    def count_rows_with_word(self, word: str, excluded_rows: Positions) -> NDArray[np.intp]:
        """For each label, count the rows that contain `word`, other than `excluded_rows`."""
        word_id = self.word_ids.get(word, 0)
        has_word = self.presence[excluded_rows][:, [word_id]]
        excluded_counts = has_word.T @ self.targets[excluded_rows].astype(np.float32)
        return np.asarray(self.counts[word_id] - excluded_counts[0], np.intp)

    def estimate_validity(self) -> NDArray[np.float32]:
        """For each row and label, estimate the probability that the row is valid under it.

        A word penalises a label if it is rarer under that label than the row's own labels predict,
        and more so if it never occurs under it. Each row is excluded from its own counts.
        """
        label_sizes = np.maximum(self.counts.sum(axis=0), 1)
        logits = np.empty(self.targets.shape, np.float32)
        for start in range(0, len(logits), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            presence = self.presence[chunk]
            row_targets = np.repeat(self.targets[chunk], np.diff(presence.indptr), axis=0)
            observed = self.counts[presence.indices] - row_targets
            rates = observed / label_sizes * row_targets
            expected = rates.max(axis=1, keepdims=True, initial=0) * label_sizes
            penalties = RARE_WORD_PENALTY * np.log(np.maximum((expected + 1) / (observed + 1), 1))
            penalties += UNSEEN_WORD_PENALTY * (observed == 0)
            totals = np.cumsum(np.pad(penalties, ((1, 0), (0, 0))), axis=0, dtype=np.float64)
            logits[chunk] = PRIOR_LOG_ODDS - np.diff(totals[presence.indptr], axis=0)
        return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def infer_silver_labels(
    task: Task,
    rows: Examples,
    source: SilverSource,
    cache_directory: Path,
    progress: Callable[[float], None] = lambda fraction: None,
) -> Mask:
    """Infer the labels to add to each row.

    A row that an annotator has decided, or that has several labels, gets none.

    Args:
        task: A multi-label task whose labels are languages.
        rows: The labelled rows.
        source: The inference method.
        cache_directory: Where Apertium's results are cached.
        progress: Called with the completed fraction.

    Returns:
        A boolean array of shape (row count, label count).
    """
    targets = targets_of(rows)
    is_eligible = targets.sum(axis=1) == 1
    if rows.decided is not None:
        is_eligible &= ~rows.decided
    if source == "words":
        return np.asarray(
            (estimate_missing_labels(task, rows) > MIN_SILVER_PROBABILITY) & is_eligible[:, None]
        )
    is_eligible &= [len(text.split()) <= MAX_TRANSLATED_WORDS for text in rows.texts]
    silver = np.zeros_like(targets)
    pair_modes = find_apertium_modes(task.labels)
    for index, ((source_label, target_label), mode) in enumerate(pair_modes.items()):
        progress(index / len(pair_modes))
        cache = DiskCache(cache_directory / f"apertium-{mode}")
        candidates = np.flatnonzero(is_eligible & targets[:, task.labels.index(source_label)])
        for batch in split_into_batches(candidates, TRANSLATION_BATCH_SIZE):
            results = cache.get(rows.take(batch).texts, partial(_encode_unchanged, mode))
            silver[batch, task.labels.index(target_label)] = [result == b"=" for result in results]
    return silver


def estimate_missing_labels(task: Task, rows: Examples) -> NDArray[np.float32]:
    """Estimate, from its words, each row's probability of each missing, compatible label."""
    targets = targets_of(rows)
    counts = LabelCounts.of(targets)
    # If no row has two labels yet, every label would appear to be exclusive.
    is_exclusive = counts.find_exclusive_labels() & counts.rows_with_company.any()
    is_exclusive |= [label.casefold() == CATCH_ALL_LABEL for label in task.labels]
    is_possible = (
        ~targets
        & ~is_exclusive
        & (counts.rows > 0)
        & ~(targets & is_exclusive).any(axis=1, keepdims=True)
    )
    return np.asarray(Lexicon.from_texts(rows.texts, targets).estimate_validity() * is_possible)


def _encode_unchanged(mode: str, texts: list[str]) -> list[bytes]:
    """Return `check_unchanged` as bytes, for the disk cache."""
    return [b"=" if is_unchanged else b"" for is_unchanged in check_unchanged(mode, texts)]
