"""The language-identification options from SLIDE: augmentation, silver labels and logit bias.

Augmentations preserve a sentence's language, so that a model does not learn punctuation, numbers
or names as cues. A logit bias, tuned on held-out rows, moves a label's decision threshold.
"""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from jobs.errors import UserError, make_choice_error
from workbench.data.examples import Examples, Mask, Task
from workbench.models.classifier import Floats, probabilities, targets_of
from workbench.models.contract import Config
from workbench.models.decisions import CATCH_ALL_LABEL, LabelCounts, choose
from workbench.training.fitting import Fitting, make_phase_callback

AUGMENTED_SHARE = 0.15
SENTENCE_SUFFIXES = ("", "", ".", "!", "?", ":", " .")
SENTENCE_PREFIXES = ("", "", "", "- ", "– ")
_NAME_PATTERN = re.compile(r"(?<=[^\W\d_] )([^\W\d_]{2,})")

Augmentation = Callable[[str, random.Random, Sequence[str]], str]

# In order of magnitude, so that the smaller bias wins a tie.
BIAS_CANDIDATES = (0.5, -0.5, 1, -1, 1.5, -1.5, 2, -2)
MIN_GAIN_IN_ROWS = 3
MAX_TUNED_LABELS = 100
CATCH_ALL_BIAS_CANDIDATES = (2.5, 2, 1.5, 1, 0.5)
# The share of held-out rows that the catch-all label's bias may turn from correct to wrong.
MAX_ACCURACY_LOSS = 0.002
MIN_HELD_OUT_ROWS = 100


def _vary_punctuation(text: str, rng: random.Random, names: Sequence[str]) -> str:
    core = text.strip().lstrip("-– ").rstrip(".!?: ")
    return rng.choice(SENTENCE_PREFIXES) + core + rng.choice(SENTENCE_SUFFIXES) if core else text


def _insert_number(text: str, rng: random.Random, names: Sequence[str]) -> str:
    words = text.split()
    words.insert(rng.randint(0, len(words)), str(rng.randrange(10 ** rng.randint(1, 4))))
    return " ".join(words)


def _replace_names(text: str, rng: random.Random, names: Sequence[str]) -> str:
    return _NAME_PATTERN.sub(
        lambda word: rng.choice(names or [word[0]]) if word[0].istitle() else word[0], text
    )


AUGMENTATIONS: dict[str, Augmentation] = {
    "punctuation": _vary_punctuation,
    "numbers": _insert_number,
    "names": _replace_names,
}


def augment_texts(texts: Sequence[str], augmentation_names: Sequence[str], seed: int) -> list[str]:
    """Apply each augmentation to a random share of `texts`.

    Texts are replaced rather than added, so no near-duplicate can leak into held-out rows. A name
    is a capitalised word inside a sentence, and is replaced by a name from any of the texts.

    Args:
        texts: The training texts.
        augmentation_names: Keys of `AUGMENTATIONS`, in the order to apply them.
        seed: The random seed.
    """
    rng = random.Random(seed)
    names = [word for text in texts for word in _NAME_PATTERN.findall(text) if word.istitle()]
    augmented_texts = list(texts)
    for augment in (AUGMENTATIONS[name] for name in augmentation_names):
        augmented_texts = [
            augment(text, rng, names) if rng.random() < AUGMENTED_SHARE else text
            for text in augmented_texts
        ]
    return augmented_texts


@dataclass(frozen=True)
class BiasTuner:
    """Tunes a logit bias per label for exact-match accuracy on held-out rows."""

    task: Task
    logits: Floats
    targets: Mask
    counts: LabelCounts

    @property
    def zero_bias(self) -> Floats:
        """A bias of 0 for every label."""
        return np.zeros(len(self.task.labels), np.float32)

    def tune_bias(self) -> Floats:
        """Greedily choose each label's bias, starting with the most frequent label."""
        bias = self.zero_bias
        for column in np.argsort(-self.counts.rows)[:MAX_TUNED_LABELS]:
            best = max(
                (_add_bias(bias, column, step) for step in BIAS_CANDIDATES), key=self._count_correct
            )
            if self._count_correct(best) - self._count_correct(bias) >= MIN_GAIN_IN_ROWS:
                bias = best
        return bias

    def add_catch_all_bias(self, bias: Floats, column: int) -> Floats:
        """Add the largest bias for the catch-all label at `column` that barely lowers accuracy.

        Held-out rows resemble the training rows, but the label exists for out-of-distribution
        text. There the evidence for every label is weak, and the bias decides the prediction.
        """
        if len(self.targets) < MIN_HELD_OUT_ROWS:
            return bias
        min_correct = self._count_correct(bias) - MAX_ACCURACY_LOSS * len(self.targets)
        for step in CATCH_ALL_BIAS_CANDIDATES:
            candidate = _add_bias(bias, column, step)
            if self._count_correct(candidate) >= min_correct:
                return candidate
        return bias

    def _count_correct(self, bias: Floats) -> int:
        chosen = choose(self.task, probabilities(self.task, self.logits + bias), self.counts)
        return int((chosen == self.targets).all(axis=1).sum())


def _add_bias(bias: Floats, column: int, step: float) -> Floats:
    shifted = bias.copy()
    shifted[column] += step
    return shifted


class LanguageOptions(Config):
    """Options that add to the training rows, or that bias the logits."""

    augment: str = Field(
        "", description=f"Augment the training rows: any of {', '.join(AUGMENTATIONS)}."
    )
    silver: Literal["none", "words", "apertium"] = Field(
        "none", description="Also train on the extra labels that this method infers."
    )
    tune_thresholds: bool = Field(
        False, description="Tune each label's threshold on held-out rows."
    )
    catch_all: str = Field(
        CATCH_ALL_LABEL,
        description="The catch-all label, which gets a logit bias if it exists; or none.",
    )

    @property
    def _augmentation_names(self) -> list[str]:
        return self.augment.replace(",", " ").split()

    @model_validator(mode="after")
    def _validate_augment(self) -> Self:
        for name in set(self._augmentation_names) - set(AUGMENTATIONS):
            raise ValueError(
                f"augment cannot have {name!r}. Give any of: {', '.join(AUGMENTATIONS)}."
            )
        return self

    def check_task(self, task: Task) -> None:
        super().check_task(task)
        if task.has_spans and (self.augment or self.tune_thresholds):
            raise UserError(f"augment and tune_thresholds are for labels, not for {task}.")
        if self.silver != "none" and (not task.multi_label or task.paired):
            raise UserError("silver adds labels to single texts. Import with --multi-label.")
        if self.catch_all not in (CATCH_ALL_LABEL, "none", *task.labels):
            raise make_choice_error("label for catch_all named", self.catch_all, task.labels)
        if self.silver == "apertium":
            from workbench.models.languages.silver import find_apertium_modes

            find_apertium_modes(task.labels)

    def augment_examples(self, task: Task, train: Examples, fitting: Fitting) -> Examples:
        """Return `train` with silver labels added and augmentations applied, if enabled."""
        if self.silver != "none":
            from workbench.models.languages.silver import infer_silver_labels

            progress = make_phase_callback(fitting.report, "silver labels")
            cache_directory = fitting.cache or fitting.directory
            silver = infer_silver_labels(task, train, self.silver, cache_directory, progress)
            fitting.report.note(f"{silver.any(axis=1).sum():,} rows got silver labels.")
            train = replace(train, targets=targets_of(train) | silver)
        if self.augment:
            train = replace(
                train, texts=augment_texts(train.texts, self._augmentation_names, fitting.seed)
            )
        return train

    def compute_logit_bias(
        self, task: Task, logits: Floats, targets: Mask, counts: LabelCounts
    ) -> Floats:
        """Return each label's logit bias, given the `logits` and `targets` of held-out rows."""
        tuner = BiasTuner(task, logits, targets, counts)
        bias = tuner.tune_bias() if self.tune_thresholds else tuner.zero_bias
        for column, label in enumerate(task.labels):
            if label.casefold() == self.catch_all.casefold() != "none" and len(task.labels) > 2:
                bias = tuner.add_catch_all_bias(bias, column)
        return bias
