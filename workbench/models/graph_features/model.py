"""The `graph-features` model: gradient-boosted trees, stacked on linear models.

A linear SVM scores each type of sparse term. The trees combine these scores with the claim's dense
features.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from xxhash import xxh3_64_intdigest

from jobs.errors import UserError
from workbench.data.examples import Examples, Mask, Task
from workbench.data.splits import iter_folds
from workbench.models.classifier import Classifier, Floats, targets_of
from workbench.models.decisions import LabelCounts
from workbench.models.graph_options import GraphOptions
from workbench.models.holdout import assign_partitions
from workbench.models.storage import load_arrays, save_arrays
from workbench.models.threshold import ThresholdOptions
from workbench.training.fitting import Fitting, split_into_batches

if TYPE_CHECKING:
    from scipy.sparse import csr_array


MAX_DEPTH = 8
LEARNING_RATE = 0.025

TREES_FILE = "trees.npz"
LINEAR_WEIGHTS_FILE = "readers.npz"
BUCKET_COUNT = 1 << 19
FOLD_COUNT = 5
SVM_C = 0.3
CHUNK_ROWS = 2000


@dataclass(frozen=True)
class BoostedTrees:
    """Gradient-boosted trees, fitted by scikit-learn and stored as plain arrays.

    The nodes of all trees are concatenated. A leaf is its own child, and has a value per label.
    """

    roots: NDArray[np.int64]
    features: NDArray[np.int64]
    thresholds: NDArray[np.float64]
    children: NDArray[np.int64]
    values: NDArray[np.float64]

    @classmethod
    def fit(cls, features: Floats, targets: Mask, rounds: int, seed: int, monitor: Any) -> Self:
        """Fit `rounds` boosting stages. scikit-learn calls `monitor` after each."""
        from sklearn.ensemble import GradientBoostingClassifier

        booster = GradientBoostingClassifier(
            n_estimators=rounds,
            learning_rate=LEARNING_RATE,
            max_depth=MAX_DEPTH,
            min_samples_leaf=min(10, len(features) // 20 + 1),
            subsample=0.6,
            max_features=0.15,
            init="zero",
            random_state=seed,
        ).fit(features, targets.argmax(axis=1), monitor=monitor)
        # In a binary task, only the second label has trees.
        labels = booster.classes_[-booster.estimators_.shape[1] :]
        parts = []
        node_offset = 0
        for (_, label_index), estimator in np.ndenumerate(booster.estimators_):
            tree = estimator.tree_
            node_ids = np.arange(tree.node_count)
            child_ids = np.stack([tree.children_left, tree.children_right], axis=1)
            values = np.zeros((len(node_ids), targets.shape[1]))
            values[:, labels[label_index]] = LEARNING_RATE * tree.value.ravel()
            children = np.where(child_ids < 0, node_ids[:, None], child_ids) + node_offset
            parts.append(([node_offset], tree.feature.clip(0), tree.threshold, children, values))
            node_offset += len(node_ids)
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def compute_logits(self, features: Floats) -> Floats:
        """Return the sum of all trees' leaf values for each row."""
        nodes = np.tile(self.roots, (len(features), 1))
        for _ in range(MAX_DEPTH):
            goes_right = (
                np.take_along_axis(features, self.features[nodes], 1) > self.thresholds[nodes]
            )
            nodes = self.children[nodes, goes_right.astype(int)]
        return np.asarray(self.values[nodes].sum(axis=1), np.float32)


class GraphFeaturesConfig(ThresholdOptions, GraphOptions):
    """Options of `graph-features`."""

    rounds: int = Field(450, ge=1, le=10_000, description="Number of boosting rounds.")
    features: Literal["all", "degree"] = Field(
        "all", description="degree is a baseline that uses only the entities' node degrees."
    )


class GraphFeatures(Classifier[GraphFeaturesConfig]):
    """Boosted trees on the graph connectivity of a claim's entities: trains in seconds."""

    config_type = GraphFeaturesConfig
    needs_graph = True

    def fit(self, train: Examples, fitting: Fitting) -> None:
        from scipy.sparse import vstack

        targets = targets_of(train)
        self.label_counts = LabelCounts.of(targets)
        if np.count_nonzero(self.label_counts.rows) < 2:
            raise UserError(
                "The training rows have only one label. Training needs at least 2 classes."
            )
        reporter = fitting.report
        chunks = []
        for rows in split_into_batches(np.arange(len(train)), CHUNK_ROWS):
            reporter.progress(0.6 * int(rows[0]) / len(train), "retrieving")
            chunks.append(self._extract_features(train.take(rows)))
        subjects, dense_features, *matrices = zip(*chunks, strict=True)
        # Folds are grouped by subject, so the trees see linear scores for unseen entities.
        group_ids = np.unique(np.concatenate(subjects), return_inverse=True)[1]
        fitting = replace(fitting, group_ids=lambda: group_ids)
        reporter.progress(0.6, "fitting linear models")
        self._linear_weights: dict[str, Floats] = {}
        columns = [np.concatenate(dense_features)]
        for index, matrix_chunks in enumerate(matrices):
            linear_scores, self._linear_weights[str(index)] = self._fit_linear_model(
                vstack(matrix_chunks), train, targets, fitting
            )
            columns.append(linear_scores)

        def report_round(step: int, booster: Any, _: object) -> None:
            reporter.progress(0.7 + 0.3 * step / self.config.rounds, "boosting")
            reporter.metrics(step + 1, loss=booster.train_score_[step] / 2)

        self._trees = BoostedTrees.fit(
            np.hstack(columns), targets, self.config.rounds, fitting.seed, report_round
        )
        reporter.progress(1)

    def _fit_linear_model(
        self, matrix: "csr_array", train: Examples, targets: Mask, fitting: Fitting
    ) -> tuple[Floats, Floats]:
        """Return a linear SVM's out-of-fold scores, and its weights averaged over the folds."""
        from workbench.models.classical.learners import LinearLearner

        fold_ids = assign_partitions(train, [1] * FOLD_COUNT, fitting)
        fold_count = len(np.unique(fold_ids))
        scores = np.zeros(targets.shape, np.float32)
        mean_weights = np.zeros((BUCKET_COUNT + 1, targets.shape[1]), np.float32)
        if fold_count < 2:
            return scores, mean_weights
        learner = LinearLearner("svm", SVM_C)
        for _, train_rows, held_out_rows in iter_folds(fold_ids):
            weights = learner.fit(
                self.task, matrix[train_rows], targets[train_rows], None, fitting.seed
            )
            # A label that is absent from the fold's training rows has a masked bias.
            weights[-1] = weights[-1].clip(-5, 5)
            scores[held_out_rows] = matrix[held_out_rows] @ weights[:-1] + weights[-1]
            mean_weights += weights / fold_count
        return scores, mean_weights

    def _extract_features(self, rows: Examples) -> tuple[Any, ...]:
        """Return the rows' subjects, dense features, and a sparse matrix per type of term."""
        from workbench.models.graph_features.features import ClaimFeatureExtractor

        extractors = list(
            map(
                ClaimFeatureExtractor,
                self.config.build_retriever(self.task).retrieve_examples(rows),
            )
        )
        subjects = np.array([extractor.subject for extractor in extractors])
        if self.config.features == "degree":
            degree_features = [extractor.compute_degree_features() for extractor in extractors]
            return subjects, np.array(degree_features, np.float32)
        wording = [extractor.extract_wording_terms() for extractor in extractors]
        relations = [extractor.extract_relation_terms() for extractor in extractors]
        existence = _hash_terms([extractor.extract_existence_terms() for extractor in extractors])
        signs = [-1 if extractor.is_denial else 1 for extractor in extractors]
        existence.data *= np.repeat(signs, np.diff(existence.indptr))
        dense_features = np.array(
            [extractor.compute_dense_features() for extractor in extractors], np.float32
        )
        return subjects, dense_features, _hash_terms(wording), _hash_terms(relations), existence

    def raw_logits(self, examples: Examples) -> Floats:
        logits = np.empty((len(examples), len(self.task.labels)), np.float32)
        for rows in split_into_batches(np.arange(len(examples)), CHUNK_ROWS):
            _, dense_features, *matrices = self._extract_features(examples.take(rows))
            linear_weights = [self._linear_weights[str(index)] for index in range(len(matrices))]
            linear_scores = [
                matrix @ weights[:-1] + weights[-1]
                for matrix, weights in zip(matrices, linear_weights, strict=True)
            ]
            features = np.hstack([dense_features, *linear_scores], dtype=np.float32)
            logits[rows] = self._trees.compute_logits(features)
        return logits

    def save(self, folder: Path) -> None:
        super().save(folder)
        np.savez(folder / TREES_FILE, **vars(self._trees))
        save_arrays(folder / LINEAR_WEIGHTS_FILE, **self._linear_weights)

    @classmethod
    def load(cls, folder: Path, config: GraphFeaturesConfig, task: Task) -> Self:
        model = super().load(folder, config, task)
        model._linear_weights = load_arrays(folder / LINEAR_WEIGHTS_FILE)
        with np.load(folder / TREES_FILE) as saved:
            model._trees = BoostedTrees(**saved)
        return model


def _hash_terms(rows: Sequence[list[str]]) -> "csr_array":
    """Return a length-normalised matrix of each row's hashed terms."""
    from scipy.sparse import csr_array

    columns = [
        xxh3_64_intdigest(term.encode(errors="replace")) % BUCKET_COUNT
        for row in rows
        for term in row
    ]
    sizes = np.array([len(row) for row in rows])
    indptr = np.append(0, sizes.cumsum()).astype(np.int32)
    return csr_array(
        (np.repeat(sizes.clip(1) ** -0.35, sizes), np.array(columns, np.int32), indptr),
        (len(rows), BUCKET_COUNT),
    )
