"""Significance tests and the paired bootstrap, for comparing models. P-values are two-sided.

SciPy is imported on first use, since importing it takes longer than the rest of `Workspace.open()`.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.data.examples import Mask, Positions
from workbench.evaluation.detection import split_metric
from workbench.evaluation.ranking import RANKING_METRICS, compute_ranking_metric
from workbench.evaluation.tallies import FloatArray, Tallies

RESAMPLE_COUNT = 2000
# The maximum number of elements in one matrix of resampling weights.
CHUNK_WEIGHT_COUNT = 4_000_000
# With more groups than this, groups are assigned at random to this many blocks, and the blocks are
# resampled. Blocks are as independent as groups, so the variance of the resamples is unchanged.
MAX_UNIT_COUNT = 100_000


@dataclass(frozen=True)
class McNemar:
    """McNemar's exact test, extended to groups of related rows.

    Attributes:
        only_first: The number of rows that only the first model predicts correctly.
        only_second: The number of rows that only the second model predicts correctly.
        group_margins: For each group, the absolute difference between those two counts.
            None if every row is independent.
    """

    only_first: int
    only_second: int
    group_margins: tuple[int, ...] | None = None

    @classmethod
    def from_masks(cls, first: Mask, second: Mask, group_ids: Positions | None = None) -> McNemar:
        """Build the test from each model's mask of correct rows, and each row's group."""
        counts = int((first & ~second).sum()), int((second & ~first).sum())
        differs = first != second
        if group_ids is None or np.bincount(group_ids[differs]).max(initial=0) <= 1:
            return cls(*counts)
        margins = np.abs(np.bincount(group_ids[differs], np.where(second[differs], 1, -1)))
        return cls(*counts, tuple(margins[margins > 0].astype(int).tolist()))

    @property
    def p_value(self) -> float:
        """The probability of so large a difference if each group favours a random model."""
        from scipy.special import bdtr

        if self.group_margins is None:
            smaller_count = min(self.only_first, self.only_second)
            return min(1.0, 2 * float(bdtr(smaller_count, self.only_first + self.only_second, 0.5)))
        # The distribution of the summed margins of the groups that favour the first model,
        # from its characteristic function.
        total = sum(self.group_margins)
        frequencies = -2j * np.pi * np.fft.rfftfreq(total + 1)
        spectrum = np.ones_like(frequencies)
        for margin, count in Counter(self.group_margins).items():
            spectrum *= ((1 + np.exp(frequencies * margin)) / 2) ** count
        distribution = np.fft.irfft(spectrum, total + 1)
        smaller_sum = (total - abs(self.only_second - self.only_first)) // 2
        return float(np.clip(2 * distribution[: smaller_sum + 1].sum(), 0, 1))

    @property
    def cohen_g(self) -> float:
        """Cohen's g, from −0.5 to 0.5. It is positive if the second model is better."""
        discordant_count = self.only_first + self.only_second
        return self.only_second / discordant_count - 0.5 if discordant_count else 0.0


def compute_majority_p_value(tests: Sequence[McNemar], direction: float) -> float:
    """Combine the tests of several seeds on the same rows into the p-value that most reach.

    This is Rüger's bound, n/k times the k-th smallest p-value, which holds under any dependence.
    A test whose effect does not have the sign of `direction` counts as 1.
    """
    p_values = sorted(test.p_value if test.cohen_g * direction > 0 else 1.0 for test in tests)
    majority = len(p_values) // 2 + 1
    return min(1.0, p_values[majority - 1] * len(p_values) / majority)


def run_5x2cv_t_test(differences: FloatArray) -> tuple[float, float]:
    """Return Dietterich's t statistic and its p-value, from `differences` of shape (5, 2)."""
    return _run_t_test(differences[0, 0], float(_compute_repeat_variances(differences).mean()), 5)


def run_5x2cv_f_test(differences: FloatArray) -> tuple[float, float]:
    """Return Alpaydin's combined F statistic and its p-value. Unlike t, it uses all ten folds."""
    from scipy.special import fdtrc

    statistic = _divide(
        float((differences**2).sum()), 2 * float(_compute_repeat_variances(differences).sum())
    )
    return statistic, float(fdtrc(10, 5, statistic))


def run_paired_t_test(differences: FloatArray, test_train_ratio: float = 0) -> tuple[float, float]:
    """Return the paired t statistic of `differences` and its p-value.

    A non-zero `test_train_ratio`, the held-out row count over the training row count, gives Nadeau
    and Bengio's corrected resampled t-test.
    """
    count = len(differences)
    variance = (1 / count + test_train_ratio) * float(differences.var(ddof=1))
    return _run_t_test(float(differences.mean()), variance, count - 1)


def compute_bootstrap_p_value(differences: FloatArray, group_count: int | None = None) -> float:
    """Return the p-value of the `differences` in paired resamples.

    It is never 0, which finitely many resamples cannot show, and never below the probability that
    all `group_count` groups favour the same model.
    """
    tail_count = min((differences <= 0).sum(), (differences >= 0).sum())
    lower_bound = 0.5 ** (group_count - 1) if group_count else 0
    return min(1.0, max(lower_bound, 2 * (int(tail_count) + 1) / (len(differences) + 1)))


def adjust_p_values(p_values: Sequence[float]) -> list[float]:
    """Apply the Holm-Bonferroni correction for multiple comparisons."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(p_values), 0, -1))
    return list(adjusted.clip(max=1).tolist())


def _compute_repeat_variances(differences: FloatArray) -> FloatArray:
    return np.asarray(differences.var(axis=1, ddof=1))


def _run_t_test(mean: float, variance: float, degrees_of_freedom: int) -> tuple[float, float]:
    from scipy.special import stdtr

    statistic = _divide(mean, math.sqrt(variance))
    return statistic, float(2 * stdtr(degrees_of_freedom, -abs(statistic)))


def _divide(numerator: float, denominator: float) -> float:
    """Divide, with 0 for a zero `numerator` and infinity for a zero `denominator` otherwise."""
    if not numerator:
        return 0.0
    return float(numerator / denominator) if denominator else math.copysign(math.inf, numerator)


@dataclass(frozen=True)
class FitTallies:
    """The `tallies` of one fit, with its `seed` and the indices of the `rows` that it scored."""

    seed: int
    rows: Positions
    tallies: Tallies


def bootstrap_metric(
    models: Mapping[str, Sequence[FitTallies]], metric: str, group_ids: Positions
) -> dict[str, FloatArray]:
    """Run a paired bootstrap, in which every model is scored on the same resamples.

    Args:
        models: Each model's fits, by name. If they have several seeds, those are resampled too.
        metric: The metric's name.
        group_ids: Each row's group. The rows of a group are drawn together.

    Returns:
        For each model, the mean of `metric` over its fits in each resample.
    """
    fits = [fit for model_fits in models.values() for fit in model_fits]
    seeds = sorted({fit.seed for fit in fits})
    rng = np.random.default_rng(0)
    is_used = np.zeros(group_ids.max() + 1, bool)
    for fit in fits:
        is_used[group_ids[fit.rows]] = True
    unit_count = int(is_used.sum())
    unit_by_group = is_used.cumsum() - 1
    if unit_count > MAX_UNIT_COUNT:
        unit_by_group = rng.permutation(unit_count)[unit_by_group] % MAX_UNIT_COUNT
        unit_count = MAX_UNIT_COUNT
    scorers = {
        id(fit): _make_scorer(fit.tallies, metric, unit_by_group[group_ids[fit.rows]])
        for fit in fits
    }
    chunks: dict[str, list[FloatArray]] = {name: [] for name in models}
    for weights in _iter_resample_weights(rng, unit_count):
        seed_counts = rng.multinomial(len(seeds), [1 / len(seeds)] * len(seeds), len(weights))
        for name, model_fits in models.items():
            values = np.array([scorers[id(fit)](weights) for fit in model_fits])
            seed_indices = [seeds.index(fit.seed) for fit in model_fits]
            fit_weights = seed_counts.T[seed_indices] * ~np.isnan(values)
            with np.errstate(invalid="ignore"):
                chunks[name].append(
                    (np.nan_to_num(values) * fit_weights).sum(0) / fit_weights.sum(0)
                )
    return {name: np.concatenate(arrays) for name, arrays in chunks.items()}


def compute_confidence_interval(values: FloatArray) -> tuple[float, float] | None:
    """Return the 95% percentile interval of `values`, or None if all are NaN."""
    if np.isnan(values).all():
        return None
    low, high = np.nanquantile(values, [0.025, 0.975]).tolist()
    return low, high


def _make_scorer(
    tallies: Tallies, metric: str, unit_ids: Positions
) -> Callable[[FloatArray], FloatArray]:
    """Return a function from resampling weights to `metric`, given each row's sampling unit."""
    if (name := split_metric(metric)[0]) in RANKING_METRICS:
        rankings = tallies.build_rankings(metric)
        chunk_size = max(1, CHUNK_WEIGHT_COUNT // len(unit_ids))

        def score_rankings(weights: FloatArray) -> FloatArray:
            chunks = np.split(weights, range(chunk_size, len(weights), chunk_size))
            return np.concatenate(
                [
                    compute_ranking_metric(name, rankings, chunk.take(unit_ids, 1))
                    for chunk in chunks
                ]
            )

        return score_rankings
    is_used = np.bincount(unit_ids) > 0
    if is_used.sum() < len(unit_ids):
        tallies = tallies.aggregate_groups(metric, (is_used.cumsum() - 1)[unit_ids])
        unit_ids = np.flatnonzero(is_used)
    return lambda weights: tallies.compute_metric(metric, weights.take(unit_ids, 1))


def _iter_resample_weights(rng: np.random.Generator, unit_count: int) -> Iterator[FloatArray]:
    chunk_size = max(1, CHUNK_WEIGHT_COUNT // unit_count)
    for start in range(0, RESAMPLE_COUNT, chunk_size):
        weights = np.empty((min(chunk_size, RESAMPLE_COUNT - start), unit_count), np.float32)
        for resample in weights:
            resample[:] = np.bincount(
                rng.integers(unit_count, size=unit_count), minlength=unit_count
            )
        yield weights
