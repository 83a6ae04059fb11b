"""The `encoder` model: a pre-trained transformer, fine-tuned for the dataset's task."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field

from jobs.errors import UserError
from workbench.data.examples import Examples, Task
from workbench.data.predictions import Predictions, SpanPredictions
from workbench.models.classifier import (
    MASKED_LOGIT,
    NO_LABELS_MESSAGE,
    Classifier,
    Floats,
    targets_of,
)
from workbench.models.decisions import LabelCounts
from workbench.models.graph_options import RetrievalOptions
from workbench.models.holdout import restrict_to_rows, select_held_out
from workbench.models.languages.options import LanguageOptions
from workbench.models.neural.options import SupervisedOptions
from workbench.models.neural.torch_model import TransformerModel
from workbench.training.fitting import Fitting, NullReporter, ProgressReporter

if TYPE_CHECKING:
    from torch import Tensor

    from workbench.training.objectives.objective import Objective
    from workbench.training.tokens import TextTokenizer


class EncoderConfig(LanguageOptions, RetrievalOptions, SupervisedOptions):
    """Options of `encoder`."""

    stride: int = Field(128, ge=0, description="Token overlap between windows, in tagging and QA.")

    def check_task(self, task: Task) -> None:
        super().check_task(task)
        if task.has_spans and self.has_preprocessing:
            raise UserError(
                "Preprocessing options cannot be used with spans, which index the original text."
            )


class Encoder(TransformerModel[EncoderConfig], Classifier[EncoderConfig]):
    """A fine-tuned transformer, for classification, tagging or extractive QA."""

    config_type = EncoderConfig
    task_kinds = ("classification", "tagging", "qa")

    def build_objective(self, tokens: "TextTokenizer") -> "Objective":
        from workbench.training.objectives import answering, classification, tagging

        if self.task.kind == "tagging":
            return tagging.TaggingObjective(tokens, self.task, self.config.stride)
        if self.task.kind == "qa":
            return answering.QuestionAnsweringObjective(tokens, self.config.stride)
        return classification.ClassificationObjective(
            tokens, self.task, self.config.windows, self.config.preprocess_texts
        )

    def fit(self, train: Examples, fitting: Fitting) -> None:
        if self.task.kind == "classification":
            train = self.config.augment_examples(self.task, train, fitting)
            self.label_counts = LabelCounts.of(targets_of(train))
        elif not train.spans:
            raise UserError(NO_LABELS_MESSAGE)
        if not self.config.tune_thresholds:
            super().fit(self._attach_evidence(train, fitting.report), fitting)
            return
        is_held_out = select_held_out(train, self.config.holdout, fitting)
        train_rows = np.flatnonzero(~is_held_out)
        validation = train.take(np.flatnonzero(is_held_out))
        super().fit(
            self._attach_evidence(train.take(train_rows), fitting.report),
            restrict_to_rows(fitting, train_rows),
        )
        logits = self.compute_logits(validation)
        targets = targets_of(validation)
        offsets = self.config.compute_logit_bias(self.task, logits, targets, self.label_counts)
        if (bias := self._get_head_bias()) is not None:
            bias += bias.new_tensor(offsets)
            label_offsets = zip(self.task.labels, offsets, strict=True)
            summary = (
                ", ".join(f"{label} {offset:+g}" for label, offset in label_offsets if offset)
                or "none"
            )
            fitting.report.note(f"Logit bias from {len(validation):,} held-out rows: {summary}.")

    def raw_logits(self, examples: Examples) -> Floats:
        if not len(examples):
            return np.empty((0, len(self.task.labels)), np.float32)
        logits: Floats = self.runner.predict(self._attach_evidence(examples, NullReporter()))
        return logits

    def _attach_evidence(self, claims: Examples, reporter: ProgressReporter) -> Examples:
        """Return `claims` with their linearised triples as second texts, if there is a graph."""
        if not self.task.graph or self.config.retrieval == "none" or claims.pairs is not None:
            return claims
        evidence = self.config.retrieve_evidence(self.task, claims, reporter)
        return replace(claims, pairs=[subgraph.text for subgraph in evidence])

    def predict(self, examples: Examples) -> Predictions | SpanPredictions:  # type: ignore[override]
        if self.task.kind == "classification":
            return super().predict(examples)
        return self.runner.predict(examples) if len(examples) else SpanPredictions.from_rows([], [])

    def save(self, folder: Path) -> None:
        if self.task.kind == "classification":
            self.label_counts.save(folder)
            if (bias := self._get_head_bias()) is not None:
                bias[(self.label_counts.rows == 0).tolist()] = float(MASKED_LOGIT)
        super().save(folder)

    @classmethod
    def load(cls, folder: Path, config: EncoderConfig, task: Task) -> Self:
        model = super().load(folder, config, task)
        if task.kind == "classification":
            model.label_counts = LabelCounts.load(folder)
        return model

    def start(self, train: Examples, fitting: Fitting) -> None:
        super().start(train, fitting)
        if self.task.kind == "qa":
            self.runner.model.config.may_abstain = not all(train.spans or ())

    def _get_head_bias(self) -> "Tensor | None":
        """Return the output layer's bias, or None if it has none.

        Label masking and the logit bias are written into it, so that plain `transformers` gives
        the same scores.
        """
        import torch

        model = self.runner.model
        backbone_modules = set(model.base_model.modules())
        head = [
            module
            for module in model.modules()
            if isinstance(module, torch.nn.Linear) and module not in backbone_modules
        ][-1]
        return None if head.bias is None else head.bias.data
