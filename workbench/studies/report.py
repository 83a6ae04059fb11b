"""Build comparisons and report sections from a study's stored plan and step directories."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from jobs.job import EVENTS_FILE, Job
from workbench.comparison import breakdown
from workbench.comparison.comparison import (
    MAJORITY,
    Arm,
    Comparison,
    Design,
    Fit,
    Power,
    Usage,
    make_majority_arm,
)
from workbench.comparison.contrasts import TEST_NAMES, format_score, run_fold_test
from workbench.comparison.tables import Section, TextTable
from workbench.corpus import bias
from workbench.corpus.profile import report as profile_report
from workbench.data.arrays import isin_hashes
from workbench.data.examples import Positions, Task
from workbench.data.predictions import AnyPredictions, align_predictions
from workbench.display import format_duration
from workbench.studies.steps.step_files import (
    GENDER_GAPS_FILE,
    SCORED_ROLE,
    StepDirectory,
    get_step_states,
    load_rows,
)
from workbench.studies.stored_plan import (
    StoredArm,
    StoredExperiment,
    StoredPlan,
    get_experiment_name,
    get_step_keys,
)
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.concatenated_splits import ConcatenatedSplits
from workbench.workspace.dataset import Dataset
from workbench.workspace.label_names import extend_labels
from workbench.workspace.manifest import Snapshot
from workbench.workspace.predicting.storage import find_outdated_rows, get_edits
from workbench.workspace.split import Split

MAX_BIAS_EXAMPLES = 3
MAX_EXAMPLE_CHARACTERS = 1200
_CLAIM_SECTION_KEYS = {
    breakdown.BY_NEGATION: "by-negation",
    breakdown.BY_ENTITY_COUNT: "by-number-of-entities",
}
# The completed steps of each arm, by arm name.
CompletedSteps = Mapping[str, list[StepDirectory]]


def build_corpus_sections(completed_steps: CompletedSteps) -> Iterator[Section]:
    """Yield sections on generated text, corpus profiles and pre-training."""
    if generated := _get_first_outcomes(completed_steps, "generated"):
        statuses = sorted({key for counts in generated.values() for key in counts} - {"model"})
        rows = [
            [name, counts["model"], *(f"{counts.get(status, 0):,}" for status in statuses)]
            for name, counts in generated.items()
        ]
        table = TextTable(["", "model", *statuses], rows)
        remarks = ["Empty, refused and failed replies were not used for training."]
        yield Section("Generated text", table, remarks, generated, key="generated-text")
    if profiled := _get_first_outcomes(completed_steps, "profile"):
        profiles = [profile | {"name": name} for name, profile in profiled.items()]
        table = profile_report.build_statistics_table(profiles)
        yield Section(
            "Corpora", table, [*profile_report.iter_notes(profiles)], profiled, key="corpora"
        )
    if pretrained := _get_first_outcomes(completed_steps, "pretrained"):
        rows = [
            [
                name,
                f"{result['texts']:,}",
                f"{result['perplexity']:,.1f}" if "perplexity" in result else "",
            ]
            for name, result in pretrained.items()
        ]
        events = {
            name: next(
                step.path / EVENTS_FILE
                for step in completed_steps[name]
                if "pretrained" in step.outcome
            )
            for name in pretrained
        }
        table = TextTable(["", "texts", "perplexity"], rows).drop_columns()
        remarks = []
        if "perplexity" in table.header:
            remarks.append(
                "Each perplexity is on held-out texts of the model's own corpus. With other texts, "
                "and any other tokenizer, they cannot be compared."
            )
        yield Section("Pre-training", table, remarks, pretrained, events, key="pre-training")


def _get_first_outcomes(completed_steps: CompletedSteps, key: str) -> dict[str, Any]:
    """Return each arm's first outcome under `key`. A shared step is listed under its first arm."""
    arms: dict[str, tuple[str, Any]] = {}
    for name, directories in completed_steps.items():
        if directory := next((step for step in directories if key in step.outcome), None):
            arms.setdefault(directory.key, (name, directory.outcome[key]))
    return dict(arms.values())


def sum_usage(completed_steps: Iterable[StepDirectory]) -> Usage:
    return sum((Usage(**directory.outcome["usage"]) for directory in completed_steps), Usage())


def build_carbon_sections(
    stages: Mapping[str, list[StepDirectory]], power: Power
) -> Iterator[Section]:
    """Yield the time, energy and carbon of each stage, if there are at least two stages."""
    if len(stages) < 2:
        return
    all_steps = [directory for directories in stages.values() for directory in directories]
    facts = {}
    rows = []
    for name, directories in {**stages, "total": all_steps}.items():
        usage = sum_usage(directories)
        kwh = power.estimate_kwh(usage)
        facts[name] = {"steps": len(directories), **asdict(usage), "kwh": kwh}
        facts[name]["kg_co2"] = kg_co2 = kwh * power.kg_per_kwh
        figures = f"{kwh * 1000:,.2f}", f"{kg_co2 * 1000:,.2f}"
        rows.append([name, f"{len(directories):,}", format_duration(usage.seconds), *figures])
    remark = f"Assuming {power}. What an endpoint's own machines use is not known."
    yield Section(
        "Carbon",
        TextTable(["", "steps", "time", "Wh", "g CO2"], rows),
        [remark],
        facts,
        key="carbon",
    )


def build_claim_sections(comparison: Comparison) -> Iterator[Section]:
    """Yield claim scores by slice, with one row per arm since arms outnumber slices."""
    for by in breakdown.get_claim_slice_options(comparison):
        slices = breakdown.compute_slices(comparison, by)
        scores = {
            arm: breakdown.compute_slice_scores(comparison, arm, list(slices.values()))
            for arm in comparison.arms
            if comparison.get_scored_fits(arm)
        }
        sizes = {name: int(mask.sum()) for name, mask in slices.items()}
        rows = [
            [arm, *(format_score(comparison.metric, score) for score in arm_scores)]
            for arm, arm_scores in scores.items()
        ]
        table = TextTable(
            ["", *slices], [["rows", *(f"{size:,}" for size in sizes.values())], *rows]
        )
        facts = {
            arm: dict(zip(slices, arm_scores, strict=True)) for arm, arm_scores in scores.items()
        }
        if scores:
            key = _CLAIM_SECTION_KEYS.get(by, "by-reasoning")
            yield Section(f"By {by}", table, [], {"rows": sizes, comparison.metric: facts}, key=key)


def build_bias_sections(comparison: Comparison, positive: str) -> Iterator[Section]:
    """Yield the gender bias section. `positive` is the label that defines the polarity."""
    gaps = {
        name: {fit: _load_gaps(fit) for fit in comparison.get_scored_fits(name)}
        for name in comparison.arms
        if name != MAJORITY and comparison.get_scored_fits(name)
    }
    if not gaps:
        return
    folds = comparison.design.fold_names
    fits: list[dict[str, Any]] = [
        {"arm": name, "fold": folds[fit.fold], "seed": fit.seed, **bias.summarise_gaps(fit_gaps)}
        for name, arm_gaps in gaps.items()
        for fit, fit_gaps in arm_gaps.items()
    ]

    def format_cell(name: str, fold: str) -> str:
        fold_fits = [fit for fit in fits if fit["arm"] == name and fold in (fit["fold"], "mean")]
        if not fold_fits:
            return ""
        mean, absolute = (fmean(fit[key] for fit in fold_fits) for key in bias.MEASURES)
        return f"{mean:+.4f} / {absolute:.4f}"

    rows = [[fold, *(format_cell(name, fold) for name in gaps)] for fold in [*folds, "mean"]]
    pairs = [(a, b) for a, b in comparison.pairs if a in gaps and b in gaps]
    tests = bias.add_holm_correction(
        [test for a, b in pairs for test in _test_bias_differences(comparison, a, b, gaps)]
    )
    lines = [f"{bias.LEGEND.format(positive=positive)} Each cell has its mean / its absolute mean."]
    lines += map(bias.describe_test, tests)
    affected = {}
    for name, arm_gaps in gaps.items():
        scored = np.concatenate([fit.rows for fit in arm_gaps])
        fit_gaps = np.concatenate([*arm_gaps.values()])
        _, row_indices = np.unique(scored, return_inverse=True)
        by_row = (np.bincount(row_indices, fit_gaps) / np.bincount(row_indices)).astype(np.float32)
        affected[name] = bias.find_most_affected(
            comparison.pool, np.unique(scored), by_row, MAX_BIAS_EXAMPLES
        )
        for row in affected[name]:
            text = bias.format_both_versions(row)
            location = f"{row['split']} row {row['row']}, {row['difference']:+.4f}"
            excerpt = (
                text[:MAX_EXAMPLE_CHARACTERS] + "…" if len(text) > MAX_EXAMPLE_CHARACTERS else text
            )
            lines.append(f"Most affected in {name} ({location}): {excerpt}")
    facts = {"positive": positive, "fits": fits, "comparisons": tests, "most_affected": affected}
    yield Section("Gender bias", TextTable(["", *gaps], rows), lines, facts, key="gender-bias")


def _load_gaps(fit: Fit) -> bias.Gaps:
    assert fit.events is not None
    return np.asarray(np.load(fit.events.with_name(GENDER_GAPS_FILE)))


def _test_bias_differences(
    comparison: Comparison, a: str, b: str, gaps: Mapping[str, Mapping[Fit, bias.Gaps]]
) -> Iterator[dict[str, Any]]:
    """Test the bias of `b` against `a` over folds, or over rows if each row is scored once."""
    if not (matched := comparison.match_fits(a, b)):
        return
    folds = np.array([fit.fold for _, fit in matched])
    rows = [fit.rows for _, fit in matched]
    for measure, transform in bias.MEASURES.items():
        by_row = [
            transform(np.nan_to_num(gaps[b][second])) - transform(np.nan_to_num(gaps[a][first]))
            for first, second in matched
        ]
        by_fit = np.array([differences.mean(dtype=float) for differences in by_row])
        result: dict[str, Any] = {"test": "paired t test over rows", "p": None}
        if not comparison.design.tests_folds:
            group_ids = comparison.pool.group_ids[np.concatenate(rows)]
            result["p"] = bias.compute_p_value(np.concatenate(by_row), group_ids)
        elif fold_result := run_fold_test(comparison.design, folds, by_fit):
            result = {"test": TEST_NAMES[fold_result[0]], "p": fold_result[1], **fold_result[2]}
        yield {"a": a, "b": b, "measure": measure, "difference": float(by_fit.mean()), **result}


def build_experiment_sections(
    experiment: StoredExperiment, comparison: Comparison
) -> list[Section]:
    """Return the gender bias and claim sections of one experiment."""
    polarity = experiment["polarity"]
    bias_sections = build_bias_sections(comparison, polarity) if polarity else ()
    sections = chain(bias_sections, build_claim_sections(comparison))
    return [replace(section, subject=str(comparison.pool)) for section in sections]


def build_study_sections(root: Path, plan: StoredPlan) -> list[Section]:
    """Return the corpus, pre-training and carbon sections, which cover the whole study."""
    kinds = plan["kinds"]
    steps = (StepDirectory(root, key) for key in get_step_keys(plan) if key in kinds)
    completed = {step.key: step for step in steps if step.is_done}
    corpus_steps: dict[str, list[StepDirectory]] = {}
    stages: dict[str, list[StepDirectory]] = {}
    uncounted = set(completed)
    for experiment in plan["sheets"]:
        for name, arm in experiment["arms"].items():
            for key in filter(completed.__contains__, arm["steps"]):
                arm_steps = corpus_steps.setdefault(name, [])
                if kinds[key] in ("train", "tune"):
                    stage = f"{kinds[key]} {get_experiment_name(experiment)}"
                else:
                    stage = kinds[key]
                    arm_steps.append(completed[key])
                stage_steps = stages.setdefault(stage, [])
                # A step that two experiments share is counted with the first.
                if key in uncounted:
                    stage_steps.append(completed[key])
                    uncounted.remove(key)
    return [
        *build_corpus_sections(corpus_steps),
        *build_carbon_sections(stages, Power(**plan["power"])),
    ]


def build_comparison(
    workspace: BaseWorkspace,
    study_name: str,
    plan: StoredPlan,
    experiment_index: int,
    metric: str | None,
    jobs: Mapping[str, Job],
) -> Comparison:
    """Compare one experiment's arms. `jobs` are the workspace's jobs, by directory."""
    experiment = plan["sheets"][experiment_index]
    root = workspace.root
    snapshot = Snapshot.from_json(experiment["dataset"])
    manifest = workspace.find_manifest(snapshot.layout.name) or snapshot.layout
    task = extend_labels(manifest.task, snapshot.layout.task.labels)
    task = replace(snapshot.layout.task, labels=task.labels, renamed=task.renamed)
    pool = ConcatenatedSplits(
        Dataset(root, replace(snapshot.layout, task=task)), tuple(experiment["splits"])
    )
    folds = [
        (load_rows(root, training_file)[0], load_rows(root, scored_file)[0])
        for _, training_file, scored_file in experiment["folds"]
    ]
    scored = [rows for _, rows in folds]
    directories = {
        key: StepDirectory(root, key) for arm in experiment["arms"].values() for key in arm["steps"]
    }
    states = get_step_states(directories.values(), jobs)
    planned_pool = ConcatenatedSplits(Dataset.from_snapshot(root, snapshot), pool.names)
    is_edited = np.zeros(len(pool), bool)
    for planned_split, split in zip(planned_pool.splits, pool.splits, strict=True):
        edited_rows = find_outdated_rows(get_edits(planned_split), split)
        is_edited[pool.get_split_rows(split.name)[edited_rows]] = True
    keys = planned_pool.concatenate(Split.get_keys)
    is_seen = [
        isin_hashes(keys[scored_rows], keys[fitted_rows]) for fitted_rows, scored_rows in folds
    ]
    arms = []
    for name, stored_arm in experiment["arms"].items():
        arm = _build_arm(name, stored_arm, directories, states, scored, jobs)
        seen_by_base = stored_arm.get("seen_by_base", [])
        fits = [
            replace(
                fit,
                seen=is_seen[fit.fold] | np.isin(fit.rows, seen_by_base),
                outdated=is_edited[fit.rows],
            )
            for fit in arm.fits
        ]
        arms.append(replace(arm, fits=fits))
    completed_steps = [directory for directory in directories.values() if directory.is_done]
    overlap = sum(map(len, scored)) / sum(len(fitted) for fitted, _ in folds)
    names = [name for name, *_ in experiment["folds"]]
    notes = [*filter(None, [experiment["note"]]), *plan["skipped"]]
    if manifest.splits != snapshot.layout.splits:
        notes.append(
            f"{manifest.name} has had rows imported since. Run the study again to use them."
        )
    if pool.dataset.log.version != snapshot.version:
        notes.append(
            f"The models were fitted on version {snapshot.version} of {manifest.name}. "
            "Run the study again to use the corrections since."
        )
    return Comparison(
        title=", ".join(filter(None, [study_name, experiment["part"]])),
        part=experiment["part"],
        extra_metrics=experiment["show"],
        pool=pool,
        task=task,
        metric=metric or experiment["metric"],
        design=Design(experiment["protocol"], experiment["description"], names, overlap),
        arms={arm.name: arm for arm in [*arms, make_majority_arm(pool, folds)]},
        pairs=[(a, b) for a, b in experiment["pairs"]],
        notes=notes,
        libraries={
            library: version
            for directory in completed_steps
            for library, version in directory.outcome["libraries"].items()
        },
        usage=sum_usage(completed_steps),
        power=Power(**plan["power"]),
    )


def _build_arm(
    name: str,
    stored_arm: StoredArm,
    directories: Mapping[str, StepDirectory],
    states: Mapping[str, str],
    scored: list[Positions],
    jobs: Mapping[str, Job],
) -> Arm:
    fits = []
    for fold, seed, key in stored_arm["fits"]:
        directory = directories[key]
        state = states[key]
        job = jobs.get(directory.relative_path)
        predict = partial(_load_predictions, directory) if state == "done" else None
        error = None if predict or job is None else job.error
        fits.append(
            Fit(fold, seed, scored[fold], predict, state, error, directory.path / EVENTS_FILE)
        )
    completed_steps = [directories[key] for key in stored_arm["steps"] if directories[key].is_done]
    outcomes = [directory.outcome for directory in completed_steps]
    tuned: dict[str, dict[str, None]] = {}
    for outcome in outcomes:
        for option, value in outcome.get("tuned", {}).items():
            formatted = f"{value:.3g}" if isinstance(value, float) else str(value)
            tuned.setdefault(option, {})[formatted] = None
    options = stored_arm["options"] | {key: " | ".join(values) for key, values in tuned.items()}
    notes: list[str] = next((outcome["notes"] for outcome in outcomes if outcome["notes"]), [])
    return Arm(name, fits, options, sum_usage(completed_steps), notes)


def _load_predictions(directory: StepDirectory, task: Task) -> AnyPredictions:
    step_task = Task.from_json(directory.spec["task"])
    return align_predictions(directory.run_files.load_predictions(SCORED_ROLE), step_task, task)
