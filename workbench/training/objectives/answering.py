"""Extractive question answering, over windows of the context."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor
from transformers import PreTrainedModel

from workbench.data.examples import Examples, Span
from workbench.data.predictions import SpanPredictions
from workbench.training.learner import Inputs
from workbench.training.objectives.objective import (
    Floats,
    InferFunction,
    Objective,
    make_label_config,
)
from workbench.training.sequences import EncodedSequence, Integers, Sequences
from workbench.training.tokens import get_window_starts

MAX_QUESTION_TOKENS = 64
MAX_ANSWER_TOKENS = 30


@dataclass(frozen=True)
class Window:
    """A question with one window of its context.

    Attributes:
        row: The index of the example.
        ids: The token ids.
        types: The token type ids.
        context_start: The position of the first context token.
        null_position: The position that represents "no answer".
        offsets: The character offsets of the context tokens.
    """

    row: int
    ids: list[int]
    types: list[int]
    context_start: int
    null_position: int
    offsets: Integers


@dataclass
class QuestionAnsweringObjective(Objective):
    """Predict an answer's start and end tokens. Windows overlap by `stride` tokens."""

    auto_class = "AutoModelForQuestionAnswering"
    title = "question answering"

    stride: int

    def get_config_overrides(self) -> dict[str, Any]:
        return make_label_config(["start", "end"])

    def prepare_model(self, model: PreTrainedModel) -> None:
        self._config = model.config

    def encode(self, examples: Examples) -> Sequences:
        answers = examples.spans or ()
        covered_rows: set[int] = set()

        def iter_encoded() -> Iterator[EncodedSequence]:
            for window in self._iter_windows(examples):
                answer_positions = (
                    _find_answer_positions(window, answers[window.row][0])
                    if answers[window.row]
                    else None
                )
                if answer_positions or not answers[window.row]:
                    covered_rows.add(window.row)
                targets = np.zeros((len(window.ids), 2), np.int8)
                targets[answer_positions or window.null_position, [0, 1]] = 1
                yield EncodedSequence(
                    window.ids, window.types, range(len(targets)), targets.tolist()
                )

        sequences = Sequences.from_encoded(iter_encoded())
        uncovered_count = len(examples) - len(covered_rows)
        self.warning_counts["Answers that fit in no window, which a larger stride may help"] += (
            uncovered_count
        )
        return sequences

    def count_loss_terms(self, sequences: Sequences) -> int:
        return 2 * len(sequences)

    def compute_loss(self, outputs: Tensor, inputs: Inputs) -> Tensor:
        """Sum the start and end cross-entropies, each normalised over its own window."""
        window_indices = inputs["owners"][:, None].expand_as(outputs)
        zeros = outputs.new_zeros(len(outputs) + 1, 2)
        maxima = zeros.scatter_reduce(
            0, window_indices, outputs.detach(), "amax", include_self=False
        )
        shifted = outputs - maxima.gather(0, window_indices)
        totals = zeros.scatter_add(0, window_indices, shifted.exp()).gather(0, window_indices)
        return torch.where(inputs["targets"] == 1, totals.log() - shifted, 0).sum()

    def predict(self, examples: Examples, infer: InferFunction) -> SpanPredictions:
        windows = list(self._iter_windows(examples))
        sequences = Sequences.from_encoded(
            EncodedSequence(window.ids, window.types, range(len(window.ids))) for window in windows
        )
        logits = np.split(infer(sequences), sequences.starts[1:])
        best: dict[int, tuple[float, Span, float]] = {}
        null_scores = [(np.inf, 1.0)] * len(examples)
        for window, window_logits in zip(windows, logits, strict=True):
            probabilities = softmax(window_logits, axis=0)
            null_score = (
                float(window_logits[window.null_position].sum()),
                float(probabilities[window.null_position].prod()),
            )
            null_scores[window.row] = min(null_scores[window.row], null_score)
            if len(window.offsets):
                candidate = _find_best_span(window, window_logits, probabilities)
                best[window.row] = max(best.get(window.row, candidate), candidate)
        may_abstain = getattr(self._config, "may_abstain", False)
        rows = []
        certainty = []
        for row, (null_logit, probability) in enumerate(null_scores):
            answer = {}
            if row in best and not (may_abstain and null_logit > best[row][0]):
                _, span, probability = best[row]
                answer[_extend_to_words(examples.texts[row], span)] = probability
            rows.append(answer)
            certainty.append(probability)
        return SpanPredictions.from_rows(rows, certainty)

    def _iter_windows(self, examples: Examples) -> Iterator[Window]:
        tokenizer = self.tokenizer
        texts = examples.texts
        capacity = tokenizer.get_capacity(paired=True)
        cls_token_id = tokenizer.hf_tokenizer.cls_token_id
        max_question_length = min(MAX_QUESTION_TOKENS, capacity // 2)
        # Questions on the same context are usually adjacent, so it is tokenised only once.
        is_new_context = [row == 0 or text != texts[row - 1] for row, text in enumerate(texts)]
        contexts = tokenizer.encode(list(compress(texts, is_new_context)), offsets=True)
        for row, question in enumerate(tokenizer.encode(examples.pairs or ())):
            if is_new_context[row]:
                context = next(contexts)
                context_ids = context.ids
                offsets = np.array(context.offsets).reshape(-1, 2)
            self.warning_counts[f"Questions truncated to {max_question_length} tokens"] += (
                len(question) > max_question_length
            )
            question_ids = question.ids[:max_question_length]
            window_size = capacity - len(question_ids)
            for start in get_window_starts(len(context_ids), window_size, self.stride):
                ids, types, context_start = tokenizer.add_special_tokens(
                    question_ids, context_ids[start : start + window_size]
                )
                null_position = len(ids) - 1 if ids[-1] == cls_token_id != ids[0] else 0
                yield Window(
                    row,
                    ids,
                    types,
                    context_start,
                    null_position,
                    offsets[start : start + window_size],
                )


def _find_answer_positions(window: Window, answer: Span) -> list[int] | None:
    """Return the positions of the answer's first and last token, if both are in `window`."""
    starts, ends = window.offsets.T
    inside = np.flatnonzero((ends > answer.start) & (starts < answer.end))
    if not len(inside) or starts[0] > answer.start or ends[-1] < answer.end:
        return None
    return [window.context_start + int(inside[0]), window.context_start + int(inside[-1])]


def _find_best_span(
    window: Window, logits: Floats, probabilities: Floats
) -> tuple[float, Span, float]:
    """Return the summed logits, the span and the probability of the best answer in `window`."""
    start_logits, end_logits = logits[window.context_start :][: len(window.offsets)].T
    candidate_ends = np.lib.stride_tricks.sliding_window_view(
        np.pad(end_logits, (0, MAX_ANSWER_TOKENS - 1), constant_values=-np.inf), MAX_ANSWER_TOKENS
    )
    totals = start_logits[:, None] + candidate_ends
    first, end_offset = divmod(int(totals.argmax()), MAX_ANSWER_TOKENS)
    span = Span(int(window.offsets[first, 0]), int(window.offsets[first + end_offset, 1]))
    probability = (
        probabilities[window.context_start + first, 0]
        * probabilities[window.context_start + first + end_offset, 1]
    )
    return float(totals.max()), span, float(probability)


def _extend_to_words(text: str, span: Span) -> Span:
    """Strip leading whitespace from `span`, and extend it to whole words in cased scripts."""

    def is_inside_word(position: int) -> bool:
        return 0 < position < len(text) and all(
            character.lower() != character.upper()
            for character in text[position - 1 : position + 1]
        )

    start, end, _ = span
    while start < end - 1 and text[start].isspace():
        start += 1
    while is_inside_word(start):
        start -= 1
    while is_inside_word(end):
        end += 1
    return Span(start, end)
