"""Render comparisons as text, Markdown, LaTeX, CSV or JSON, and write them with figures."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from jobs.errors import UserError, make_choice_error
from jobs.outputs import write_files
from workbench.comparison import breakdown, tables
from workbench.comparison.comparison import MAJORITY, Comparison
from workbench.comparison.contrasts import Contrast, compute_contrasts
from workbench.comparison.tables import Section, TextTable
from workbench.data.arrays import make_string_array
from workbench.data.examples import Positions
from workbench.data.formats import formulas
from workbench.display import align_columns
from workbench.workspace.formatting import format_current_labels
from workbench.workspace.rows import Row

SUFFIXES = {"markdown": "md", "latex": "tex", "csv": "csv", "json": "json"}
FORMATS = ("text", *SUFFIXES)
MAX_TEXT_LENGTH = 200
LEGEND = (
    "Mean ± deviation over fits, with a bootstrap interval. Δ, wins and p are against the base; "
    "p is adjusted by Holm's method, and * marks p < 0.05. The effect size is Cohen's g."
)
_LATEX_ESCAPES = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
    "×": r"$\times$",
    "✗": r"$\times$",
    "`": r"\textasciigrave{}",
}


def build_detail_sections(
    comparison: Comparison, by: str | None, confusion: bool, rows: int
) -> Iterator[Section]:
    """Yield the optional sections that `Report.detailed` adds."""
    if by:
        yield _build_slice_section(comparison, by)
    if comparison.task.kind == "text" or not (confusion or rows):
        return
    arms = [name for name in comparison.arms if name != MAJORITY]
    predictions = {
        name: arm_predictions
        for name in arms
        if (arm_predictions := breakdown.get_arm_predictions(comparison, name))
    }
    if confusion:
        yield _build_confusion_section(comparison, predictions)
    if not rows:
        return
    for pair in comparison.pairs:
        if predictions.keys() >= set(pair):
            for winner, loser in (pair, pair[::-1]):
                positions = breakdown.find_exclusively_correct_rows(
                    comparison, predictions[winner], predictions[loser]
                )
                yield _build_row_section(comparison, winner, loser, positions, rows)


def _build_slice_section(comparison: Comparison, by: str) -> Section:
    masks = breakdown.compute_slices(comparison, by)
    scores = {
        name: breakdown.compute_slice_scores(comparison, name, [*masks.values()])
        for name in comparison.arms
    }
    facts = {
        title: {
            "rows": int(mask.sum()),
            "arms": {name: arm_scores[index] for name, arm_scores in scores.items()},
        }
        for index, (title, mask) in enumerate(masks.items())
    }
    table = tables.build_slice_table(comparison, by)
    return _make_section(comparison, "slices", "Slices", table, {"by": by, "slices": facts})


def _build_confusion_section(
    comparison: Comparison, predictions: dict[str, breakdown.ArmPredictions]
) -> Section:
    cells = {
        name: breakdown.compute_confusion(comparison, value) for name, value in predictions.items()
    }
    cell_keys = sorted({cell_key for value in cells.values() for cell_key in value})
    counts = {
        cell_key: {name: len(value.get(cell_key, ())) for name, value in cells.items()}
        for cell_key in cell_keys
    }
    lines = [
        [*cell_key, *(f"{count:,}" for count in row.values())] for cell_key, row in counts.items()
    ]
    facts = [
        {"gold": gold, "predicted": predicted, "arms": row}
        for (gold, predicted), row in counts.items()
    ]
    table = TextTable(["gold", "predicted", *cells], lines)
    return _make_section(comparison, "confusion", "Confusion", table, {"cells": facts})


def _build_row_section(
    comparison: Comparison, winner: str, loser: str, positions: Positions, max_row_count: int
) -> Section:
    listed_rows: list[tuple[str, Row]] = [
        (split.name, row)
        for split, split_positions in comparison.pool.locate_rows(positions[:max_row_count])
        for row in split.get_rows(split_positions.tolist())
    ]
    lines = [
        [
            name,
            str(row.position),
            format_current_labels(comparison.task, row),
            row.text[:MAX_TEXT_LENGTH],
        ]
        for name, row in listed_rows
    ]
    sample = [{"split": name, **row.to_json()} for name, row in listed_rows]
    facts = {"right": winner, "wrong": loser, "rows": len(positions), "sample": sample}
    remark = f"{winner} is right and {loser} wrong on {len(positions):,} of the rows."
    table = TextTable(["split", "row", "label", f"text, where only {winner} is right"], lines)
    return _make_section(comparison, "rows", "Rows", table, facts, remark)


def _make_section(
    comparison: Comparison,
    key: str,
    title: str,
    table: TextTable,
    facts: dict[str, object],
    *remarks: str,
) -> Section:
    return Section(title, table, remarks, facts, subject=comparison.pool.dataset.name, key=key)


def _render_text(comparison: Comparison, results: list[Contrast]) -> list[str]:
    return [
        f"{comparison.title}: {comparison.pool}, {comparison.design.description}",
        "",
        *tables.build_score_table(comparison, results).format_lines(),
        "",
        *(contrast.verdict for contrast in results),
        *tables.collect_remarks(comparison),
        "",
        *align_columns(
            item
            for item in tables.describe_provenance(comparison).items()
            if item[0] in ("data", "time", "energy")
        ),
    ]


def _render_text_section(section: Section) -> list[str]:
    lines = [section.heading, "", *section.table.format_lines()]
    if section.remarks:
        lines += ["", *section.remarks]
    return lines


def _collapse_whitespace(value: str) -> str:
    return " ".join(value.split())


def _escape_markdown(value: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#~&$!])", r"\\\1", _collapse_whitespace(value))


def _render_bullets(lines: Iterable[str]) -> list[str]:
    """Render a Markdown list, escaping a leading `1.` or `-` that would open a nested list."""
    return [
        "- " + re.sub(r"^(\d+(?=[.)])|(?=[-+]))", r"\1\\", _escape_markdown(line)) for line in lines
    ]


def _render_markdown_table(title: str, table: TextTable) -> list[str]:
    rows = [table.header, ["---"] * len(table.header), *table.rows]
    lines = [f"| {' | '.join(map(_escape_markdown, row))} |" for row in rows]
    return [f"## {_escape_markdown(title)}", "", *lines, ""] if table.rows else []


def _render_markdown_section(section: Section) -> list[str]:
    return [
        *_render_markdown_table(section.heading, section.table),
        *_render_bullets(section.remarks),
    ]


def _render_markdown(comparison: Comparison, results: list[Contrast]) -> list[str]:
    statements = [*(contrast.verdict for contrast in results), *tables.collect_remarks(comparison)]
    return [
        f"# {_escape_markdown(f'{comparison.title}: {comparison.pool}')}",
        "",
        *_render_markdown_table("Scores", tables.build_score_table(comparison, results)),
        _escape_markdown(LEGEND),
        "",
        *_render_bullets(statements),
        "",
        *_render_markdown_table("By label", tables.build_label_table(comparison)),
        *_render_markdown_table(
            "By length", tables.build_slice_table(comparison, breakdown.BY_LENGTH)
        ),
        *_render_markdown_table("Options that differ", tables.build_option_table(comparison)),
        "## Record",
        "",
        *(
            f"- {name}: {_escape_markdown(value)}"
            for name, value in tables.describe_provenance(comparison).items()
        ),
    ]


def _render_latex(comparison: Comparison, results: list[Contrast]) -> list[str]:
    flags = [
        f"! {name} {flag}."
        for name, summary in comparison.summaries.items()
        for flag in summary.flags
    ]
    description = f"{comparison.title}: {comparison.pool}, {comparison.design.description}."
    comments = [*(contrast.verdict for contrast in results), *tables.collect_remarks(comparison)]
    comments += [
        f"{name}: {value}" for name, value in tables.describe_provenance(comparison).items()
    ]
    caption = " ".join([description, LEGEND, *flags])
    lines = _render_latex_table(tables.build_score_table(comparison, results), caption, comments)
    return [r"% Needs \usepackage{booktabs}", *lines]


def _render_latex_section(section: Section) -> list[str]:
    return _render_latex_table(section.table, f"{section.heading}.", section.remarks)


def _render_latex_table(table: TextTable, caption: str, comments: Iterable[str]) -> list[str]:
    def escape(value: str) -> str:
        # LaTeX would turn consecutive hyphens into a dash.
        escaped = _collapse_whitespace(value).translate(str.maketrans(_LATEX_ESCAPES))
        return re.sub("-(?=-)", "{-}", escaped).replace("–", "--")

    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in [table.header, *table.rows])
    return [
        *(f"% {_collapse_whitespace(line)}" for line in comments),
        r"\begin{table}",
        r"\centering\small",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
        rf"\caption{{{escape(caption)}}}",
        r"\end{table}",
    ]


ComparisonRenderer = Callable[[Comparison, list[Contrast]], list[str]]
RENDERERS: dict[str, tuple[ComparisonRenderer, Callable[[Section], list[str]]]] = {
    "text": (_render_text, _render_text_section),
    "markdown": (_render_markdown, _render_markdown_section),
    "latex": (_render_latex, _render_latex_section),
}


@dataclass(frozen=True)
class Report:
    """One comparison per dataset, and any further sections. `str(report)` renders it as text."""

    comparisons: Sequence[Comparison]
    sections: Sequence[Section] = ()

    @cached_property
    def contrasts_by_comparison(self) -> list[tuple[Comparison, list[Contrast]]]:
        """Each comparison with the tests of its pairs."""
        return [(comparison, compute_contrasts(comparison)) for comparison in self.comparisons]

    def detailed(self, by: str | None = None, confusion: bool = False, rows: int = 0) -> Report:
        """Add breakdowns to the report.

        Args:
            by: A column to slice the scores by, or "length".
            confusion: Whether to add confusion counts.
            rows: The number of rows to list that only one arm of a pair predicts correctly.

        Returns:
            A new report with the added sections.

        Raises:
            UserError: `by` is not a column of the dataset.
        """
        detail_sections = [
            section
            for comparison in self.comparisons
            for section in build_detail_sections(comparison, by, confusion, rows)
        ]
        return replace(self, sections=[*self.sections, *detail_sections])

    def __str__(self) -> str:
        return self.render("text")

    def render(self, format: str) -> str:
        """Render the report.

        Args:
            format: "text", "markdown", "latex", "csv" or "json".

        Returns:
            The document, ending in a newline.

        Raises:
            UserError: `format` is unknown.
        """
        if format not in FORMATS:
            raise make_choice_error("report format", format, FORMATS)
        if format == "json":
            return json.dumps(self.to_json(), indent=2, ensure_ascii=False) + "\n"
        if format == "csv":
            return _render_csv(self.fits())
        render_comparison, render_section = RENDERERS[format]
        blocks = [
            *(render_comparison(*result) for result in self.contrasts_by_comparison),
            *map(render_section, self.sections),
        ]
        return "\n\n".join(map("\n".join, blocks)) + "\n"

    def fits(self) -> list[dict[str, Any]]:
        """List the fits of all arms.

        Returns:
            One record per fit, with its dataset, arm, fold, seed, state and every metric.
        """
        return [
            {
                **_get_identifying_fields(comparison),
                "arm": name,
                "fold": comparison.design.fold_names[fit.fold],
                "seed": fit.seed,
                "state": fit.state,
                **(
                    comparison.scored[fit].tallies.compute_scores().metrics
                    if fit in comparison.scored
                    else {}
                ),
            }
            for comparison in self.comparisons
            for name, arm in comparison.arms.items()
            for fit in arm.fits
        ]

    def to_json(self) -> dict[str, Any]:
        """Convert the report to JSON-compatible values.

        Returns:
            Lists of records under "comparisons", "arms", "datasets", "fits" and "findings".
        """
        document: dict[str, Any] = {
            "comparisons": [],
            "arms": [],
            "datasets": [],
            "fits": self.fits(),
        }
        for comparison, results in self.contrasts_by_comparison:
            common_fields = {**_get_identifying_fields(comparison), "metric": comparison.metric}
            document["comparisons"] += [
                {**asdict(contrast), "significant": contrast.significant, **common_fields}
                for contrast in results
            ]
            for name, arm in comparison.arms.items():
                arm_fields = {
                    "options": dict(arm.options),
                    "label_f1": breakdown.compute_label_f1(comparison, name),
                }
                arm_fields |= {
                    "means": {
                        metric: comparison.compute_mean_metric(name, metric)
                        for metric in comparison.extra_metrics
                    }
                }
                summary = asdict(comparison.summaries[name])
                document["arms"].append(
                    {"name": name, **common_fields, **summary, **arm_fields, **asdict(arm.usage)}
                )
            kwh = comparison.power.estimate_kwh(comparison.usage)
            document["datasets"].append(
                {
                    **common_fields,
                    "splits": comparison.pool.names,
                    "version": comparison.pool.dataset.log.version,
                    "protocol": comparison.design.description,
                    "remarks": tables.collect_remarks(comparison),
                    "libraries": dict(comparison.libraries),
                    "seconds": comparison.usage.seconds,
                    "kwh": kwh,
                    "kg_co2": kwh * comparison.power.kg_per_kwh,
                    "power": asdict(comparison.power),
                }
            )
        document["findings"] = [
            {"name": section.key, "dataset": section.subject or None, "facts": section.facts}
            for section in self.sections
        ]
        return dict(_replace_non_finite(document))

    def write(
        self, folder: str | Path, figures: str = "svg", *, overwrite: bool = False
    ) -> list[Path]:
        """Write every format and the figures, or nothing if any of the files is refused.

        Args:
            folder: The output directory. It is created if it is missing.
            figures: The figures' format, "svg" or "png".
            overwrite: Whether to replace files that are not those of an unmodified report.

        Returns:
            The paths of the files.

        Raises:
            UserError: One of the files exists, or `folder` is inside a workspace.
        """
        from workbench.comparison.figures import draw_figures, draw_losses

        folder = Path(folder).expanduser()
        if figures not in ("svg", "png"):
            raise make_choice_error("figure format", figures, ("svg", "png"))
        if folder.exists() and not folder.is_dir():
            raise UserError(f"{folder} is a file. Name a directory.")
        figures_by_name = {
            f"{section.key}-loss": draw_losses(section.events) for section in self.sections
        }
        for comparison in self.comparisons:
            prefix = ""
            if len(self.comparisons) > 1:
                prefix = re.sub(
                    r"[^\w.-]+", "-", " ".join([*_get_identifying_fields(comparison).values(), ""])
                )
            figures_by_name |= {
                prefix + name: figure for name, figure in draw_figures(comparison).items()
            }
        formats_by_path = {
            folder / f"report.{suffix}": format for format, suffix in SUFFIXES.items()
        }
        figures_by_path = {
            folder / f"{name}.{figures}": figure
            for name, figure in figures_by_name.items()
            if figure
        }
        paths = [*formats_by_path, *figures_by_path]
        root = self.comparisons[0].pool.dataset.root if self.comparisons else None
        with write_files(
            paths, root, "report", overwrite=overwrite, create_parents=True
        ) as temporary_paths:
            for path, temporary_path in zip(paths, temporary_paths, strict=True):
                if path in formats_by_path:
                    temporary_path.write_text(self.render(formats_by_path[path]), encoding="utf-8")
                else:
                    figures_by_path[path].savefig(temporary_path, dpi=200)
        return paths


def _get_identifying_fields(comparison: Comparison) -> dict[str, str]:
    part = {"part": comparison.part} if comparison.part else {}
    return {"dataset": comparison.pool.dataset.name, **part}


def _render_csv(records: list[dict[str, Any]]) -> str:
    def escape_formula(value: object) -> object:
        return (
            formulas.add_guards(make_string_array([value]))[0].as_py()
            if isinstance(value, str)
            else value
        )

    file = io.StringIO()
    names = list(dict.fromkeys(name for record in records for name in record))
    writer = csv.DictWriter(file, names, lineterminator="\n")
    writer.writeheader()
    writer.writerows(
        {name: escape_formula(value) for name, value in record.items()} for record in records
    )
    return file.getvalue()


def _replace_non_finite(value: Any) -> Any:
    """Replace non-finite floats, which JSON lacks, with None. Equal fold differences give them."""
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
