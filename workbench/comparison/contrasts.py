"""Pairwise significance tests between arms, and the formatting of their results."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.comparison.comparison import Comparison, Design, Fit
from workbench.data.examples import Mask, Positions
from workbench.display import format_count
from workbench.evaluation import significance
from workbench.evaluation.significance import McNemar, compute_confidence_interval
from workbench.evaluation.tallies import LOWER_IS_BETTER, FloatArray

ALPHA = 0.05
TEST_NAMES = {
    "mcnemar": "exact McNemar",
    "bootstrap": "paired bootstrap",
    "5x2cv-f": "5×2cv combined F test",
    "corrected-t": "corrected resampled t test",
    "paired-t": "paired t test over the groups",
}
MatchedFits = Sequence[tuple[Fit, Fit]]


def get_display_scale(metric: str) -> int:
    """Return the display factor of `metric`: 100 for proportions, otherwise 1."""
    return 1 if metric in LOWER_IS_BETTER else 100


def format_score(metric: str, value: float | None, sign: str = "") -> str:
    """Format a score, or None as "". `sign` is the format spec's sign option, such as "+"."""
    return "" if value is None else f"{value * get_display_scale(metric):{sign}.2f}"


def format_p_value(p: float | None, name: str = "") -> str:
    """Format a p-value as "0.012" or "<0.001", or with `name` as "p = 0.012"."""
    if p is None:
        return ""
    relation, number = ("<", "0.001") if p < 0.001 else ("=", f"{p:.3f}")
    return f"{name} {relation} {number}" if name else relation.strip("=") + number


@dataclass(frozen=True)
class Contrast:
    """The test of arm `b` against arm `a`.

    Attributes:
        difference: The mean score of `b` minus that of `a`.
        wins: The number of fits in which `b` is better.
        losses: The number of fits in which `b` is worse.
        test: A key of `TEST_NAMES`. It and `p` are None until all fits of both arms have ended.
        p_holm: `p`, adjusted for the number of pairs by Holm's method.
        effect: Cohen's g for McNemar's test, otherwise `difference`.
        unseen: The same test on the rows that no arm was trained on, if any arm has seen some.
    """

    a: str
    b: str
    difference: float | None = None
    interval: tuple[float, float] | None = None
    wins: int = 0
    losses: int = 0
    test: str | None = None
    p: float | None = None
    p_holm: float | None = None
    effect: float | None = None
    details: dict[str, Any] = field(default_factory=dict)
    verdict: str = ""
    unseen: Contrast | None = None

    @property
    def significant(self) -> bool:
        return self.p_holm is not None and self.p_holm < ALPHA


def compute_contrasts(comparison: Comparison) -> list[Contrast]:
    """Test each of `comparison.pairs`, with the test that suits the protocol."""
    results = [_compare_pair(comparison, a, b) for a, b in comparison.pairs]
    # A pair that is not tested yet still counts, or early results would look too strong.
    adjusted = significance.adjust_p_values(
        [1.0 if contrast.p is None else contrast.p for contrast in results]
    )
    results = [
        contrast if contrast.p is None else replace(contrast, p_holm=p)
        for contrast, p in zip(results, adjusted, strict=True)
    ]
    results = [
        replace(contrast, verdict=_describe_contrast(comparison, contrast, len(results)))
        for contrast in results
    ]
    if comparison.unseen is None or not comparison.unseen.scored:
        return results
    return list(
        map(_add_unseen_contrast, results, compute_contrasts(comparison.unseen), strict=True)
    )


def _add_unseen_contrast(contrast: Contrast, unseen: Contrast) -> Contrast:
    """Also state the verdict on unseen rows, unless it is the same."""
    agrees = contrast.significant == unseen.significant
    if agrees and contrast.significant:
        agrees = (contrast.difference or 0) * (unseen.difference or 0) > 0
    if agrees:
        return replace(contrast, unseen=unseen)
    verdict = f"On unseen rows, {unseen.verdict} On all rows, {contrast.verdict}"
    return replace(contrast, unseen=unseen, verdict=verdict)


def _compare_pair(comparison: Comparison, a: str, b: str) -> Contrast:
    if not (matched := comparison.match_fits(a, b)):
        return Contrast(a, b)
    differences = np.array(
        [comparison.values[b_fit] - comparison.values[a_fit] for a_fit, b_fit in matched]
    )
    resamples = comparison.resamples
    if not len(matched) == len(comparison.get_scored_fits(a)) == len(comparison.get_scored_fits(b)):
        resamples = comparison.resample(
            {a: [a_fit for a_fit, _ in matched], b: [b_fit for _, b_fit in matched]}
        )
    resampled_differences = resamples[b] - resamples[a]
    gains = differences * comparison.sign
    contrast = Contrast(
        a,
        b,
        float(differences.mean()),
        compute_confidence_interval(resampled_differences),
        int(sum(gains > 0)),
        int(sum(gains < 0)),
    )
    fits = [*comparison.arms[a].fits, *comparison.arms[b].fits]
    if not all(fit.predict or fit.state == "failed" for fit in fits):
        return contrast
    return _add_test_result(
        comparison,
        contrast,
        matched,
        differences,
        resampled_differences[~np.isnan(resampled_differences)],
    )


def _add_test_result(
    comparison: Comparison,
    contrast: Contrast,
    matched: MatchedFits,
    differences: FloatArray,
    resampled_differences: FloatArray,
) -> Contrast:
    if comparison.design.tests_folds:
        folds = np.array([fit.fold for fit, _ in matched])
        if (fold_result := run_fold_test(comparison.design, folds, differences)) is None:
            return contrast
        test, p, details = fold_result
        return replace(contrast, test=test, p=p, details=details, effect=contrast.difference)

    contrast = replace(contrast, effect=contrast.difference)
    by_seed = _run_mcnemar_tests(comparison, matched)
    if not by_seed:
        rows = np.concatenate([comparison.scored[fit].rows for fit, _ in matched])
        unit_count = int(np.count_nonzero(np.bincount(comparison.sampling_units[rows])))
        return replace(
            contrast,
            test="bootstrap",
            p=significance.compute_bootstrap_p_value(resampled_differences, unit_count),
        )
    tests = by_seed.values()
    pooled = McNemar(
        sum(test.only_first for test in tests), sum(test.only_second for test in tests)
    )
    seeds = [
        {
            "seed": seed,
            "only_a": test.only_first,
            "only_b": test.only_second,
            "p": test.p_value,
            "g": test.cohen_g,
        }
        for seed, test in by_seed.items()
    ]
    p = significance.compute_majority_p_value(list(by_seed.values()), pooled.cohen_g)
    return replace(contrast, test="mcnemar", p=p, effect=pooled.cohen_g, details={"seeds": seeds})


def run_fold_test(
    design: Design, folds: Positions, differences: FloatArray
) -> tuple[str, float, dict[str, Any]] | None:
    """Test the per-fit `differences`, averaged by fold.

    Returns:
        The test's id, p-value and statistics, or None if too few folds are present.
    """
    by_fold = np.array([differences[folds == fold].mean() for fold in np.unique(folds)])
    if len(by_fold) < (len(design.fold_names) if design.protocol == "5x2cv" else 2):
        return None
    if design.protocol == "5x2cv":
        f, p = significance.run_5x2cv_f_test(by_fold.reshape(5, 2))
        t, t_p = significance.run_5x2cv_t_test(by_fold.reshape(5, 2))
        return "5x2cv-f", p, {"f": f, "t": t, "t_p": t_p}
    is_repeated = design.protocol == "repeated-holdout"
    t, p = significance.run_paired_t_test(by_fold, design.overlap if is_repeated else 0)
    return "corrected-t" if is_repeated else "paired-t", p, {"t": t}


def _run_mcnemar_tests(comparison: Comparison, matched: MatchedFits) -> dict[int, McNemar]:
    """Return a test per seed, or {} if the metric is not a proportion of correct rows."""
    correct_by_seed: dict[int, list[Mask]] = {}
    rows_by_seed: dict[int, list[Positions]] = {}
    for first, second in matched:
        a, b = (
            comparison.scored[fit].tallies.get_correct_mask(comparison.metric)
            for fit in (first, second)
        )
        if a is not None and b is not None:
            correct_by_seed.setdefault(first.seed, []).append(np.stack([a, b]))
            rows_by_seed.setdefault(first.seed, []).append(comparison.scored[first].rows)
    tests = {}
    for seed, correct in correct_by_seed.items():
        a, b = np.concatenate(correct, axis=1)
        tests[seed] = McNemar.from_masks(
            a, b, comparison.sampling_units[np.concatenate(rows_by_seed[seed])]
        )
    return tests


def _describe_contrast(comparison: Comparison, contrast: Contrast, pair_count: int) -> str:
    a = contrast.a
    b = contrast.b
    metric = comparison.metric
    if contrast.difference is None:
        return f"{b} and {a} have no scored fit in common."
    difference_text = f"{format_score(metric, contrast.difference, '+')} {metric}"
    if contrast.interval:
        low, high = (format_score(metric, end, "+") for end in contrast.interval)
        difference_text += f", 95% interval {low} to {high}"
    if contrast.test is None or contrast.p_holm is None:
        return f"{b} against {a} so far: {difference_text}. The test needs the remaining fits."
    test_text = f"{TEST_NAMES[contrast.test]}, {format_p_value(contrast.p_holm, 'p')}"
    if pair_count > 1:
        test_text += " after Holm"
    if contrast.test == "mcnemar" and comparison.extra_metrics:
        test_text += f", g = {contrast.effect:+.2f}"
    if "t_p" in contrast.details:
        test_text += (
            f"; its paired t test alone gives {format_p_value(contrast.details['t_p'], 'p')}"
        )
    if contrast.significant:
        direction = "better" if contrast.difference * comparison.sign > 0 else "worse"
        scope = ""
        if comparison.too_few_groups and not comparison.design.tests_folds:
            scope = f" within the {format_count(comparison.too_few_groups, 'scored group')}"
        return f"{b} is {direction} than {a}{scope}: {difference_text} ({test_text})."
    return (
        f"{b} is not shown to be better or worse than {a}: {difference_text} ({test_text}). "
        "That does not make them equal."
    )
