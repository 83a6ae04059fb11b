"""Publication figures of a comparison's scores and training losses."""

from collections.abc import Mapping
from itertools import cycle
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from workbench.comparison.comparison import MAJORITY, Comparison
from workbench.comparison.contrasts import format_score, get_display_scale
from workbench.comparison.curves import Curve, load_arm_curves, load_mean_curves

FIGURE_WIDTH_INCHES = 6
MAX_POINT_COUNT = 100


def draw_figures(comparison: Comparison) -> dict[str, Figure | None]:
    """Return the score and loss figures by name. A figure with no data is None."""
    losses = {name: load_arm_curves(arm).get("loss") for name, arm in comparison.arms.items()}
    return {"scores": _plot_scores(comparison), "loss": _plot_losses(losses)}


def draw_losses(events: Mapping[str, Path]) -> Figure | None:
    """Plot the loss of each named event log, or return None if none has a loss."""
    return _plot_losses(
        {name: load_mean_curves([path]).get("loss") for name, path in events.items()}
    )


def _plot_scores(comparison: Comparison) -> Figure | None:
    names = [
        name for name in comparison.arms if name != MAJORITY and comparison.get_scored_fits(name)
    ]
    if not names:
        return None
    metric = comparison.metric
    factor = get_display_scale(comparison.metric)
    figure = Figure((FIGURE_WIDTH_INCHES, 1.1 + 0.35 * len(names)), layout="constrained")
    axes = figure.subplots()
    for index, name in enumerate(names):
        values = (
            np.array([comparison.values[fit] for fit in comparison.get_scored_fits(name)]) * factor
        )
        if interval := comparison.summaries[name].interval:
            axes.hlines(index, interval[0] * factor, interval[1] * factor, "C0")
        axes.plot(values, [index + 0.2] * len(values), "|", color="grey")
        axes.plot(values.mean(), index, "o", color="C0")
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set_ylim(len(names) - 0.5, -0.5)
    majority_score = format_score(metric, comparison.get_mean_score(MAJORITY))
    unit = " %" if factor > 1 else ""
    label = f"{metric}{unit}: mean, 95% interval and single fits"
    if majority_score:
        label += f" (majority {majority_score})"
    axes.set_xlabel(label, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _plot_losses(losses: Mapping[str, Curve | None]) -> Figure | None:
    """Plot against the percentage of training, since the models' step counts differ."""
    curves = {name: curve for name, curve in losses.items() if curve}
    if not curves:
        return None
    figure = Figure((FIGURE_WIDTH_INCHES, 3 + 0.2 * len(curves)), layout="constrained")
    axes = figure.subplots()
    for (steps, values), dashes in zip(curves.values(), cycle(["-", "--", "-.", ":"])):
        xs, ys = (
            [chunk.mean() for chunk in np.array_split(series, min(len(series), MAX_POINT_COUNT))]
            for series in (steps / steps[-1] * 100, values)
        )
        axes.plot(xs, ys, dashes)
    legend = figure.legend(axes.lines, list(curves), loc="outside lower left", frameon=False)
    for text in legend.texts:
        text.set_parse_math(False)
    axes.set(xlabel="% of training", ylabel="training loss")
    axes.spines[["top", "right"]].set_visible(False)
    return figure
