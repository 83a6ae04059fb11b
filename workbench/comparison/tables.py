"""Text tables of a comparison, shared by the terminal, Markdown and LaTeX output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from workbench.comparison import breakdown
from workbench.comparison.comparison import MAJORITY, Comparison, Summary
from workbench.comparison.contrasts import Contrast, format_p_value, format_score, get_display_scale
from workbench.display import align_columns, format_count, format_duration

MAX_LISTED_ERRORS = 3


@dataclass(frozen=True)
class TextTable:
    """A header and rows of formatted cells."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def drop_columns(self, *names: str) -> TextTable:
        """Return the table without the columns `names`, and without any empty column."""
        kept_indices = [
            index
            for index, name in enumerate(self.header)
            if name not in names and any(row[index] for row in self.rows)
        ]
        header, *rows = (
            [row[index] for index in kept_indices] for row in [self.header, *self.rows]
        )
        return TextTable(header, rows)

    def rename_labels(self, names: Mapping[str, str]) -> TextTable:
        """Return the table with `names` applied to the header and the first column."""
        rows = [[names.get(first, first), *rest] for first, *rest in self.rows]
        return TextTable([names.get(cell, cell) for cell in self.header], rows)

    def format_lines(self) -> list[str]:
        return align_columns([self.header, *self.rows]) if self.rows else []


@dataclass(frozen=True)
class Section:
    """A part of a report other than the scores.

    Attributes:
        facts: The section's data in JSON output.
        events: Event logs by name, whose losses are plotted.
        subject: The dataset that the section is about, if it is about one.
        key: The section's stable id, used in JSON output and in file names.
    """

    title: str
    table: TextTable
    remarks: Sequence[str]
    facts: Mapping[str, Any]
    events: Mapping[str, Path] = field(default_factory=dict)
    subject: str = ""
    key: str = field(default="", kw_only=True)

    @property
    def heading(self) -> str:
        return f"{self.title} on {self.subject}" if self.subject else self.title


def build_score_table(comparison: Comparison, results: Sequence[Contrast]) -> TextTable:
    """Return one row per arm. The last columns compare it with the baseline."""
    metric = comparison.metric
    rows = []
    results_by_arm = {result.b: result for result in results if result.a == results[0].a}
    for name, summary in comparison.summaries.items():
        contrast = results_by_arm.get(name, Contrast("", ""))
        deviation = (
            "" if summary.deviation is None else f" ± {format_score(metric, summary.deviation)}"
        )
        has_wins = summary.planned > 1 and contrast.difference is not None
        rows.append(
            [
                f"{name} !" if summary.flags else name,
                _format_progress(summary),
                *(
                    format_score(extra, comparison.compute_mean_metric(name, extra))
                    for extra in comparison.extra_metrics
                ),
                format_score(metric, summary.mean) + deviation,
                "–".join(format_score(metric, end) for end in summary.interval or ()),
                format_score(metric, summary.unseen),
                format_score(metric, summary.original),
                "base"
                if results and name == results[0].a
                else format_score(metric, contrast.difference, "+"),
                f"{contrast.wins}–{contrast.losses}" if has_wins else "",
                format_p_value(contrast.p_holm) + ("*" if contrast.significant else ""),
                f"{contrast.effect:+.2f}" if contrast.test == "mcnemar" else "",
            ]
        )
    title = f"{metric} %" if get_display_scale(metric) > 1 else metric
    header = [
        "",
        "fits",
        *comparison.extra_metrics,
        title,
        "95% interval",
        "unseen",
        "original",
        "Δ",
        "wins",
        "p",
        "effect",
    ]
    return TextTable(header, rows).drop_columns()


def build_option_table(comparison: Comparison) -> TextTable:
    """Return the options whose values differ between arms."""
    arms = [arm for arm in comparison.arms.values() if arm.options]
    rows = []
    for key in dict.fromkeys(key for arm in arms for key in arm.options):
        values = [str(arm.options[key]) if key in arm.options else "" for arm in arms]
        if len(set(values)) > 1:
            rows.append([key, *values])
    rows.sort(key=lambda row: len(set(row[1:]) - {""}) < 2)
    return TextTable(["", *(arm.name for arm in arms)], rows)


def build_label_table(comparison: Comparison) -> TextTable:
    """Return each arm's F1 per label."""
    scores = {
        name: breakdown.compute_label_f1(comparison, name) for name in _get_model_names(comparison)
    }
    labels = [
        label
        for label in comparison.task.labels
        if any(label in arm_scores for arm_scores in scores.values())
    ]
    rows = [
        [label, *(format_score("f1", arm_scores.get(label)) for arm_scores in scores.values())]
        for label in labels
    ]
    return TextTable(["F1 %", *scores], rows)


def build_slice_table(comparison: Comparison, by: str) -> TextTable:
    """Return each arm's score per slice."""
    slices = breakdown.compute_slices(comparison, by)
    names = _get_model_names(comparison)
    columns = [
        breakdown.compute_slice_scores(comparison, name, list(slices.values())) for name in names
    ]
    rows = [
        [
            title,
            f"{mask.sum():,}",
            *(format_score(comparison.metric, column[index]) for column in columns),
        ]
        for index, (title, mask) in enumerate(slices.items())
    ]
    return TextTable([by, "rows", *names], rows)


def collect_remarks(comparison: Comparison) -> list[str]:
    """Return the caveats that a reader needs in order to interpret the scores."""
    lines = list(comparison.notes)
    if group_count := comparison.too_few_groups:
        lines.append(
            f"The scored rows are in only {format_count(group_count, 'group')}. "
            "They were resampled "
            "one by one, so the results may not hold for other groups."
        )
    for name, summary in comparison.summaries.items():
        lines += [f"{name} {flag}." for flag in summary.flags]
        arm = comparison.arms[name]
        failed_fits = [fit for fit in arm.fits if fit.failed]
        for fit in failed_fits[:MAX_LISTED_ERRORS]:
            fit_name = ", ".join(
                filter(None, [comparison.design.fold_names[fit.fold], f"seed {fit.seed}"])
            )
            lines.append(f"{name}, {fit_name}, {fit.state}{f': {fit.error}' if fit.error else '.'}")
        if len(failed_fits) > MAX_LISTED_ERRORS:
            lines.append(f"{name} lacks {len(failed_fits) - MAX_LISTED_ERRORS:,} more fits.")
        lines += [f"{name}: {note}" for note in arm.notes]
    if comparison.unseen:
        seen_count = len(np.unique(np.concatenate(list(comparison.seen_rows.values()))))
        consequence = "“unseen” has the scores on the other rows."
        if not comparison.unseen.scored:
            consequence = "No unseen row is left, so these scores do not measure generalisation."
        lines.append(f"Scored rows that repeat training rows: {seen_count:,}. {consequence}")
    usable = comparison.pool.get_usable_mask(comparison.task)
    outdated = {row for rows in comparison.outdated_rows.values() for row in rows[usable[rows]]}
    if outdated:
        lines.append(
            "Left out, with no prediction of the current text: "
            f"{format_count(len(outdated), 'row')}."
        )
    if any(summary.original is not None for summary in comparison.summaries.values()):
        lines.append(
            "The labels have been corrected. Correcting one model's errors flatters it, so "
            "“original” has the scores against the labels as imported."
        )
    return lines


def describe_provenance(comparison: Comparison) -> dict[str, str]:
    """Return the data version, protocol, seeds, libraries and cost of the comparison."""
    seeds = {
        fit.seed for name in _get_model_names(comparison) for fit in comparison.arms[name].fits
    }
    dataset = comparison.pool.dataset
    kwh = comparison.power.estimate_kwh(comparison.usage)
    fields = {
        "data": f"{comparison.pool}, version {dataset.log.version}",
        "protocol": comparison.design.description,
        "seeds": ", ".join(map(str, sorted(seeds))) if comparison.design.protocol != "runs" else "",
        "time": format_duration(comparison.usage.seconds),
        "energy": f"{kwh * 1000:.3g} Wh, {kwh * comparison.power.kg_per_kwh * 1000:.3g} g CO2",
        "assuming": str(comparison.power),
        "libraries": ", ".join(map(" ".join, comparison.libraries.items())),
    }
    return {name: value for name, value in fields.items() if value}


def _get_model_names(comparison: Comparison) -> list[str]:
    return [name for name in comparison.arms if name != MAJORITY]


def _format_progress(summary: Summary) -> str:
    if summary.done == summary.planned:
        return str(summary.done) if summary.planned > 1 else ""
    progress = f"{summary.done}/{summary.planned}"
    return f"{progress} ✗{summary.failed}" if summary.failed else progress
