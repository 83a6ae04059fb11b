"""Chance-corrected inter-annotator agreement. An annotation is a set of labels or of spans."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import combinations

AnnotationSet = frozenset[Hashable]


def compute_cohen_kappa(first: Sequence[Hashable], second: Sequence[Hashable]) -> float | None:
    """Return Cohen's kappa, or None if both annotators gave the same single value to every row."""
    row_count = len(first)
    first_counts = Counter(first)
    second_counts = Counter(second)
    agreement_count = sum(a == b for a, b in zip(first, second, strict=True))
    chance_count = sum(count * second_counts[value] for value, count in first_counts.items())
    if chance_count == row_count**2:
        return None
    return (agreement_count * row_count - chance_count) / (row_count**2 - chance_count)


def compute_exact_similarity(a: AnnotationSet, b: AnnotationSet) -> float:
    """Return 1 if the sets are equal, and otherwise 0."""
    return float(a == b)


def compute_masi_similarity(a: AnnotationSet, b: AnnotationSet) -> float:
    """Return Passonneau's MASI: the Jaccard index, weighted by whether one set is a subset."""
    if a == b:
        return 1
    return len(a & b) / len(a | b) * (2 / 3 if a <= b or b <= a else 1 / 3)


def compute_krippendorff_alpha(
    rows: Sequence[Sequence[AnnotationSet]],
    similarity: Callable[[AnnotationSet, AnnotationSet], float] = compute_exact_similarity,
) -> float | None:
    """Compute Krippendorff's alpha.

    Args:
        rows: Each row's annotations. The annotators and their number may differ between rows.
        similarity: Compares two annotations, from 0 to 1. It must be 0 for disjoint sets.

    Returns:
        Alpha, or None if the expected disagreement is 0.
    """
    rows = [row for row in rows if len(row) > 1]
    counts = Counter(annotation for row in rows for annotation in row)
    total = counts.total()
    observed = sum(
        2 * (1 - similarity(a, b)) / (len(row) - 1) for row in rows for a, b in combinations(row, 2)
    )
    # Disjoint sets have a similarity of 0, so only sets that share a member are compared.
    sets_by_member = defaultdict(list)
    for annotation in counts:
        for member in annotation:
            sets_by_member[member].append(annotation)
    total_similarity = sum(
        count * counts[other] * similarity(annotation, other)
        for annotation, count in counts.items()
        for other in {annotation}.union(*(sets_by_member[member] for member in annotation))
    )
    expected = total**2 - total_similarity
    return 1 - (total - 1) * observed / expected if expected > 0 else None
