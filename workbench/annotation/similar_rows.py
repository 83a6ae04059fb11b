"""Context for deciding a row: similar decided rows, and the label counts of its words."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from rapidfuzz import fuzz, process
from rapidfuzz.utils import default_process

from workbench.annotation.quick_models import get_training_splits
from workbench.data.examples import LabelSet, Positions
from workbench.models.languages.silver import Lexicon, get_headword
from workbench.workspace.dataset import Dataset
from workbench.workspace.split import Split

MAX_SIMILAR_ROWS = 5
MIN_SIMILARITY = 55
MAX_COMPARED_CHARACTERS = 400
MAX_WORD_COUNT = 60
MAX_COUNTED_ROWS = 200_000


@dataclass(frozen=True)
class SimilarRow:
    """A decided row, with its similarity to the query row from 0 to 1."""

    split: str
    row: int
    text: str
    labels: LabelSet
    similarity: float


class SimilarRowSearch:
    """Search a dataset for context on the rows of `split`. Word counts are computed only once."""

    def __init__(self, dataset: Dataset, split: Split) -> None:
        self.dataset = dataset
        self.split = split
        self._pool = get_training_splits(dataset, split)

    def find_similar_rows(self, position: int) -> list[SimilarRow]:
        """Return the decided rows of any split that are most similar to the row at `position`."""
        text = _normalize_text(self.split.row(position).text)
        matches = []
        for split in self.dataset.splits.values():
            rows = np.flatnonzero(split.get_state().decided & split.get_state().labelled)
            rows = rows[rows != position] if split.name == self.split.name else rows
            texts = map(_normalize_text, split.get_examples(rows).texts)
            for _, score, index in process.extract(
                text,
                list(texts),
                scorer=fuzz.token_sort_ratio,
                limit=MAX_SIMILAR_ROWS,
                score_cutoff=MIN_SIMILARITY,
            ):
                row = split.row(int(rows[index]))
                matches.append(
                    SimilarRow(split.name, row.position, row.text, row.labels or (), score / 100)
                )
        return sorted(matches, key=lambda match: -match.similarity)[:MAX_SIMILAR_ROWS]

    def count_word_labels(self, position: int) -> dict[str, dict[str, int]]:
        """For each word of the row, count the other rows that contain it, by label."""
        task = self.dataset.task
        rows, lexicon = self._rows_and_lexicon
        query_indices = np.flatnonzero(rows == self._pool.get_split_rows(self.split.name)[position])
        headwords = dict.fromkeys(
            filter(None, map(get_headword, self.split.row(position).text.split()))
        )
        return {
            word: {
                label: count
                for label, count in zip(
                    task.labels,
                    lexicon.count_rows_with_word(word, query_indices).tolist(),
                    strict=True,
                )
                if count
            }
            for word in list(headwords)[:MAX_WORD_COUNT]
        }

    @cached_property
    def _rows_and_lexicon(self) -> tuple[Positions, Lexicon]:
        task = self.dataset.task
        rows = np.flatnonzero(self._pool.get_usable_mask(task))
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:MAX_COUNTED_ROWS])
        examples = self._pool.get_examples(rows, task)
        blank = np.zeros((len(rows), len(task.labels)), bool)
        targets = blank if examples.targets is None else examples.targets
        return rows, Lexicon.from_texts(examples.texts, targets, include_names=True)


def _normalize_text(text: str) -> str:
    return default_process(text[:MAX_COMPARED_CHARACTERS])
