"""Single-label and multi-label classification of texts or text pairs."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from workbench.data.arrays import compute_start_offsets
from workbench.data.examples import Examples, Task
from workbench.training.learner import Inputs
from workbench.training.objectives.objective import (
    Floats,
    InferFunction,
    Objective,
    make_label_config,
)
from workbench.training.sequences import IGNORE_INDEX, EncodedSequence, Sequences
from workbench.training.tokens import TextTokenizer, split_evenly, truncate_pair_lengths

# With several tokenizers, their ids are concatenated, each offset by its index times this value.
TOKENIZER_ID_OFFSET = 1 << 24
# One tokenizer's ids for a row's text, and for its second text if it has one.
RowTokenIds = tuple[list[int], ...]


@dataclass
class ClassificationObjective(Objective):
    """Sequence classification.

    Attributes:
        task: The labels, and whether a row can have several.
        windows: When a long text is split into windows instead of truncated. The windows' logits
            are averaged.
        prepare: Preprocesses texts before tokenisation.
        extra_tokenizers: The tokenizers of any further backbones.
    """

    auto_class = "AutoModelForSequenceClassification"
    title = "classification"

    task: Task
    windows: Literal["scoring", "always", "never"] = "scoring"
    prepare: Callable[[Sequence[str]], Sequence[str]] = list
    extra_tokenizers: Sequence[TextTokenizer] = ()

    def get_config_overrides(self) -> dict[str, Any]:
        prefix = "multi" if self.task.multi_label else "single"
        return make_label_config(list(self.task.labels)) | {
            "problem_type": f"{prefix}_label_classification"
        }

    def encode(self, examples: Examples) -> Sequences:
        targets: NDArray[Any] | None = examples.targets
        if targets is not None and not self.task.multi_label:
            targets = targets.argmax(axis=1)
        return Sequences.from_encoded(
            window if targets is None else window._replace(targets=[targets[row]])
            for row, windows in enumerate(
                self._iter_row_windows(examples, self.windows == "always")
            )
            for window in windows
        )

    def predict(self, examples: Examples, infer: InferFunction) -> Floats:
        window_counts: list[int] = []

        def iter_encoded() -> Iterator[EncodedSequence]:
            for windows in self._iter_row_windows(examples, self.windows != "never"):
                window_counts.append(len(windows))
                yield from windows

        logits = infer(Sequences.from_encoded(iter_encoded()))
        sizes = np.array(window_counts)
        return np.asarray(
            np.add.reduceat(logits, compute_start_offsets(sizes)) / sizes[:, None], np.float32
        )

    def compute_loss(self, outputs: Tensor, inputs: Inputs) -> Tensor:
        if not self.task.multi_label:
            return super().compute_loss(outputs, inputs)
        targets = inputs["targets"]
        return nn.functional.binary_cross_entropy_with_logits(
            outputs, (targets == 1).float(), (targets != IGNORE_INDEX).float(), reduction="sum"
        )

    def _iter_row_windows(
        self, examples: Examples, use_windows: bool
    ) -> Iterator[list[EncodedSequence]]:
        tokenizers = [self.tokenizer, *self.extra_tokenizers]
        paired = examples.pairs is not None
        columns = [self.prepare(texts) for texts in (examples.texts, examples.pairs) if texts]
        capacities = [tokenizer.get_capacity(paired=paired) for tokenizer in tokenizers]
        streams = [zip(*map(tokenizer.encode, columns), strict=True) for tokenizer in tokenizers]
        for row in zip(*streams, strict=True):
            tokenised = [
                (tuple(encoding.ids for encoding in encodings), capacity)
                for encodings, capacity in zip(row, capacities, strict=True)
            ]
            window_count = max(
                math.ceil(sum(map(len, row_ids)) / capacity) for row_ids, capacity in tokenised
            )
            tokenizer_windows: list[list[RowTokenIds]]
            if use_windows and window_count > 1 and not paired:
                tokenizer_windows = [
                    [(window_ids,) for window_ids in split_evenly(ids, window_count)]
                    for (ids,), _ in tokenised
                ]
            else:
                self.count_truncation(window_count > 1)
                tokenizer_windows = [
                    [_truncate(row_ids, capacity)] for row_ids, capacity in tokenised
                ]
            yield [
                _concatenate(tokenizers, window) for window in zip(*tokenizer_windows, strict=True)
            ]


def _truncate(row_ids: RowTokenIds, capacity: int) -> RowTokenIds:
    lengths = (
        truncate_pair_lengths(len(row_ids[0]), len(row_ids[1]), capacity)
        if row_ids[1:]
        else (capacity,)
    )
    return tuple(ids[:length] for ids, length in zip(row_ids, lengths, strict=True))


def _concatenate(
    tokenizers: Sequence[TextTokenizer], window: Sequence[RowTokenIds]
) -> EncodedSequence:
    """Add each tokenizer's special tokens, and concatenate the results into one sequence."""
    ids, types, _ = tokenizers[0].add_special_tokens(*window[0])
    for index in range(1, len(tokenizers)):
        extra_ids, extra_types, _ = tokenizers[index].add_special_tokens(*window[index])
        ids += [token_id + index * TOKENIZER_ID_OFFSET for token_id in extra_ids]
        types += extra_types
    return EncodedSequence(ids, types, [0])
