"""Linear classifiers on a term matrix, and their bagged and boosted ensembles."""

import re
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from workbench.data.examples import Examples, Mask, Task
from workbench.models.classifier import Classifier, Floats, probabilities, targets_of
from workbench.models.decisions import LabelCounts, choose
from workbench.models.ensembles import MemberList
from workbench.models.preprocessing import TermOptions
from workbench.models.threshold import ThresholdOptions
from workbench.training.fitting import Fitting, ProgressRange, split_into_batches

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from workbench.models.classical.learners import LinearLearner


WEIGHTS_FILE = "linear.npz"
VECTORIZING_SHARE = 0.2
PREDICTION_BATCH_SIZE = 5000

LEARNER_NAMES = ("nb", "pa", "svm")


class LinearOptions(ThresholdOptions, TermOptions):
    """Options of all models in this module."""


class LinearClassifier[OptionsT: LinearOptions](Classifier[OptionsT]):
    """A weighted vote of one or more linear classifiers that share a vocabulary.

    Each voter is a matrix with a row of weights per term, and a last row for the bias.
    """

    @abstractmethod
    def fit_voters(
        self, matrix: "csr_array", targets: Mask, fitting: Fitting
    ) -> list[tuple[Floats, float]]:
        """Return each voter's weight matrix and its weight in the vote."""

    def fit(self, train: Examples, fitting: Fitting) -> None:
        from workbench.models.classical.vectorizer import Vocabulary

        targets = targets_of(train)
        self.label_counts = LabelCounts.of(targets)
        reporter = ProgressRange(fitting.report, 0, VECTORIZING_SHARE, "counting")
        reporter.progress(0)
        self._vocabulary, matrix = Vocabulary.fit(train, self.config, reporter)
        fitting.report.progress(VECTORIZING_SHARE, "fitting")
        voters, vote_weights = zip(*self.fit_voters(matrix, targets, fitting), strict=True)
        self._voters = np.array(voters)
        self._vote_weights = np.array(vote_weights)
        fitting.report.progress(1)

    def raw_logits(self, examples: Examples) -> Floats:
        logits = np.zeros((len(examples), len(self.task.labels)), np.float32)
        for rows in split_into_batches(np.arange(len(examples)), PREDICTION_BATCH_SIZE):
            matrix = self._vocabulary.transform(examples.take(rows), self.config)
            for voter, vote_weight in zip(
                self._voters, self._vote_weights / self._vote_weights.sum(), strict=True
            ):
                logits[rows] += vote_weight * self.compute_vote(
                    compute_voter_logits(self.task, matrix, voter)
                )
        return logits

    def compute_vote(self, logits: Floats) -> Floats:
        """Convert one voter's logits to its contribution to the vote."""
        return logits

    def save(self, folder: Path) -> None:
        super().save(folder)
        np.savez(
            folder / WEIGHTS_FILE,
            voters=self._voters,
            says=self._vote_weights,
            **vars(self._vocabulary),
        )

    @classmethod
    def load(cls, folder: Path, config: OptionsT, task: Task) -> Self:
        from workbench.models.classical.vectorizer import Vocabulary

        model = super().load(folder, config, task)
        with np.load(folder / WEIGHTS_FILE) as saved:
            model._vocabulary = Vocabulary(saved["hashes"], saved["rarity"])
            model._voters = saved["voters"]
            model._vote_weights = saved["says"]
        return model


def compute_voter_logits(task: Task, matrix: "csr_array", voter: Floats) -> Floats:
    """Return a voter's margins, compressed by arcsinh.

    Raw margins grow with the length of a text, until probabilities saturate and tie at 0 and 1.
    """
    margins = matrix @ voter[:-1] + voter[-1]
    if not task.multi_label:
        margins -= margins.max(axis=1, keepdims=True)
    return np.asarray(np.arcsinh(margins), np.float32)


class BayesConfig(LinearOptions):
    """Options of `nb`."""

    alpha: float = Field(0, ge=0, description="Smoothing; 0 for 1 on counts, and 0.1 on TF-IDF.")

    @property
    def strength(self) -> float:
        return self.alpha


class MarginConfig(LinearOptions):
    """Options of `pa` and `svm`."""

    c: float = Field(1.0, gt=0, description="Inverse regularisation strength.")

    @property
    def strength(self) -> float:
        return self.c


class SingleLearnerClassifier(LinearClassifier[BayesConfig | MarginConfig]):
    """Base class of the models that consist of one linear classifier."""

    learner_name: ClassVar[str]

    def fit_voters(
        self, matrix: "csr_array", targets: Mask, fitting: Fitting
    ) -> list[tuple[Floats, float]]:
        from workbench.models.classical.learners import LinearLearner

        learner = LinearLearner.from_options(
            self.learner_name, self.config.weighting, self.config.strength
        )
        return [(learner.fit(self.task, matrix, targets, None, fitting.seed), 1)]


class NaiveBayes(SingleLearnerClassifier):
    """Multinomial naive Bayes over a bag of words or TF-IDF."""

    config_type = BayesConfig
    learner_name = "nb"


class PassiveAggressive(SingleLearnerClassifier):
    """A passive-aggressive classifier over a bag of words or TF-IDF."""

    config_type = MarginConfig
    learner_name = "pa"


class Svm(SingleLearnerClassifier):
    """A linear support vector machine over a bag of words or TF-IDF."""

    config_type = MarginConfig
    learner_name = "svm"


class ResamplingConfig(LinearOptions):
    """Options of `bagging` and `boosting`."""

    members: MemberList = Field(
        "nb, pa, svm", description="Base learners, used in rotation: any of nb, pa and svm."
    )
    rounds: int = Field(12, ge=1, le=300, description="Total number of base learners to fit.")

    @property
    def learner_names(self) -> list[str]:
        return re.findall(r"[^\s,+]+", self.members)

    @model_validator(mode="after")
    def _validate_learners(self) -> Self:
        if not self.learner_names or not set(self.learner_names) <= set(LEARNER_NAMES):
            raise ValueError(
                f"members cannot be {self.members!r}. Give some of {', '.join(LEARNER_NAMES)}. "
                "voting and stacking take any models."
            )
        return self


class ResamplingEnsemble(LinearClassifier[ResamplingConfig]):
    """Base class of the ensembles that fit each learner on a new sample of the training rows."""

    config_type = ResamplingConfig

    def iter_learners(self, fitting: Fitting) -> Iterator["LinearLearner"]:
        """Yield the learner of each round, and report progress."""
        from workbench.models.classical.learners import LinearLearner

        names = self.config.learner_names
        round_count = self.config.rounds
        for index in range(round_count):
            fraction = VECTORIZING_SHARE + (1 - VECTORIZING_SHARE) * index / round_count
            fitting.report.progress(fraction, f"round {index + 1}/{round_count}")
            yield LinearLearner.from_options(names[index % len(names)], self.config.weighting)


class Bagging(ResamplingEnsemble):
    """Bagging of nb, pa and svm on bootstrap samples, with equal weights."""

    def fit_voters(
        self, matrix: "csr_array", targets: Mask, fitting: Fitting
    ) -> list[tuple[Floats, float]]:
        rng = np.random.default_rng(fitting.seed)
        uniform = np.ones(len(targets)) / len(targets)
        voters: list[tuple[Floats, float]] = []
        for learner in self.iter_learners(fitting):
            draw_counts = _draw_bootstrap_counts(rng, uniform, targets)
            voters.append((learner.fit(self.task, matrix, targets, draw_counts, fitting.seed), 1))
        return voters


class Boosting(ResamplingEnsemble):
    """AdaBoost over nb, pa and svm: each round upweights the misclassified rows."""

    def fit_voters(
        self, matrix: "csr_array", targets: Mask, fitting: Fitting
    ) -> list[tuple[Floats, float]]:
        """Run SAMME by resampling. With sample weights, pa and svm would reach zero error."""
        rng = np.random.default_rng(fitting.seed)
        uniform = np.ones(len(targets)) / len(targets)
        class_count = max(2, len(np.unique(targets, axis=0)))
        row_weights = uniform
        voters = []
        for learner in self.iter_learners(fitting):
            draw_counts = _draw_bootstrap_counts(rng, row_weights, targets)
            voter = learner.fit(self.task, matrix, targets, draw_counts, fitting.seed)
            chosen = self.compute_vote(compute_voter_logits(self.task, matrix, voter)) > 0
            is_wrong = (chosen != targets).any(axis=1)
            error = np.clip(row_weights @ is_wrong, 0.5 / (len(targets) + 1), 1 - 1e-9)
            vote_weight = np.log((1 - error) / error * (class_count - 1))
            # A learner no better than chance gets a negligible vote, and the row weights reset.
            voters.append((voter, max(vote_weight, 1e-6)))
            row_weights = (
                row_weights * np.exp(vote_weight * is_wrong) if vote_weight > 0 else uniform
            )
            row_weights = row_weights / row_weights.sum()
        return voters

    def compute_vote(self, logits: Floats) -> Floats:
        """Vote +1 for the predicted labels and -1 for the rest. Probabilities break ties."""
        scores = probabilities(self.task, logits)
        return np.asarray(2 * choose(self.task, scores, self.label_counts) - 1 + scores / 100)


def _draw_bootstrap_counts(
    rng: np.random.Generator, row_weights: np.ndarray, targets: Mask
) -> np.ndarray:
    """Return each row's count in a bootstrap sample.

    A label that is absent from the sample gets its row with the highest weight.
    """
    draw_counts = rng.multinomial(len(row_weights), row_weights)
    missing_labels = targets.any(axis=0) & ~targets[draw_counts > 0].any(axis=0)
    draw_counts[(row_weights[:, None] * targets[:, missing_labels]).argmax(axis=0)] = 1
    return draw_counts
