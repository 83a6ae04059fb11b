"""The public Python API.

`Workspace` extends the base workspace (datasets, runs and jobs) with annotation, corpus analysis,
comparisons, studies and maintenance.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from warnings import warn

from workbench.annotation.agreement import Agreement
from workbench.annotation.queue_selection import load_queue
from workbench.annotation.statistics import NoiseEstimate
from workbench.comparison.report import Report
from workbench.comparison.run_comparison import compare_runs, select_shared_split
from workbench.corpus.analysis import Analysis
from workbench.evaluation.detection import FPR_BY_METRIC
from workbench.models.options import build_config
from workbench.studies.study import Study, find_study, list_studies
from workbench.upkeep.disk import DiskItem, clean_workspace, measure_disk_usage
from workbench.workspace import base
from workbench.workspace.dataset import Dataset
from workbench.workspace.waiting import Waiter, require_success

if TYPE_CHECKING:
    from workbench.annotation.log_exchange import MergeResult
    from workbench.corpus.generation.job import Generation


class Workspace(base.BaseWorkspace):
    """A directory of datasets, corrections, runs, studies and jobs. Use `Workspace.open()`.

    The app, the command line and this class all operate on the same workspace.
    """

    def label_queue(
        self,
        name: str,
        split: str | None = None,
        *,
        kind: str | None = None,
        run: str | None = None,
        against: str | None = None,
        limit: int | None = None,
    ) -> list[dict[str, Any]]:
        """List the rows of an annotation queue, waiting for any jobs that it needs.

        Args:
            name: The dataset's name.
            split: The split's name. Defaults to `train`, or else the first split.
            kind: The queue, as for `workbench label queue --kind`. Defaults to `disagreement` if
                `against` is given, to `unlabelled` if no label is left to review, and else to
                `errors` (`mispredicted` for spans and claims).
            run: The run whose predictions rank the rows. Defaults to the dataset's newest.
            against: The second run, for the `disagreement` queue.
            limit: The maximum number of rows, or None for all.

        Returns:
            One dict per row, in queue order, as printed by `workbench label queue --json`.

        Raises:
            UserError: The dataset, split, queue or run is unknown, `against` is given for
                another queue, or a job fails.
        """
        data_split = self.dataset(name).split(split)
        row_queue = load_queue(self, data_split, kind, run, against)
        return [row_queue.to_json(row) for row in row_queue.get_rows(data_split, limit)]

    def agreement(self, name: str, split: str | None = None) -> Agreement:
        """Measure inter-annotator agreement on the rows that several annotators labelled.

        Args:
            name: The dataset's name.
            split: The split's name. Defaults to all splits.

        Returns:
            Cohen's kappa and Krippendorff's alpha, with details per annotator pair and per label.

        Raises:
            UserError: The dataset or split is unknown.
        """
        return Agreement.from_dataset(self.dataset(name), split)

    def noise(self, name: str, split: str | None = None) -> NoiseEstimate | None:
        """Estimate the fraction of wrong labels from the blind audit.

        Args:
            name: The dataset's name.
            split: The split's name. Defaults to `train`, or else the first split.

        Returns:
            The estimate with its confidence interval, or None if the audit has not begun.

        Raises:
            UserError: The dataset or split is unknown.
        """
        return NoiseEstimate.from_split(self.dataset(name).split(split))

    def export_log(self, name: str, path: str | Path, *, overwrite: bool = False) -> int:
        """Write a dataset's correction log to a file that `merge_log` can read.

        Args:
            name: The dataset's name.
            path: The output file.
            overwrite: Whether to replace a file that is not an unmodified export.

        Returns:
            The number of log entries written.

        Raises:
            UserError: The dataset is unknown, or `path` exists or is inside a workspace.
        """
        from workbench.annotation.log_exchange import export_log

        return export_log(self.dataset(name), Path(path).expanduser(), overwrite=overwrite)

    def merge_log(self, name: str, path: str | Path, who: str | None = None) -> "MergeResult":
        """Merge another annotator's corrections. Merging the same file again adds nothing.

        Args:
            name: The dataset's name.
            path: A file written by `export_log`.
            who: An annotator name that replaces those in the file. It is required if the other
                annotator has the same name as the current user.

        Returns:
            A summary of the added and already known entries, new labels and conflicts.

        Raises:
            UserError: The dataset is unknown, or the file is invalid or belongs to another
                dataset. Nothing is merged in that case.
        """
        from workbench.annotation.log_exchange import merge_log

        return merge_log(self.dataset(name), Path(path).expanduser(), who)

    def audit(self, name: str, domain: str | None = None, wait: Waiter | None = None) -> Analysis:
        """Find shortcuts that reveal a dataset's labels, and wait for the result.

        Args:
            name: The dataset's name.
            domain: The domain column, or `""` for none. Defaults to a column named `domain`,
                `source`, `topic` or `genre`.
            wait: A function that waits for a job and returns it. By default, waits silently.

        Returns:
            The analysis. Print it, or read its `facts`.

        Raises:
            UserError: The dataset is unknown or unlabelled, `domain` is not one of its columns,
                or the job fails.
        """
        from workbench.corpus.audit import request_audit

        return Analysis.from_job(self, request_audit(self, name, domain), wait)

    def profile(self, *corpora: str, wait: Waiter | None = None, **options: Any) -> Analysis:
        """Compute statistics of one corpus, or compare two, and wait for the result.

        Args:
            *corpora: One or two corpora, each as `NAME[/SPLIT][:COLUMN]`.
            wait: A function that waits for a job and returns it. By default, waits silently.
            **options: The options of `workbench data profile`, with `_` for `-`.

        Returns:
            The analysis. Print it, or read its `facts`.

        Raises:
            UserError: A corpus is unknown, there are not one or two, an option is invalid, or
                the job fails.
        """
        from workbench.corpus.profile.job import ProfileOptions, request_profile

        config = build_config(ProfileOptions, "profile", options)
        return Analysis.from_job(self, request_profile(self, corpora, config), wait)

    def bias(
        self,
        *runs: str,
        dataset: str | None = None,
        split: str | None = None,
        positive: str = "",
        wait: Waiter | None = None,
    ) -> Analysis:
        """Measure how P(positive) differs between male and female versions of the same texts.

        Args:
            *runs: The names of sentiment runs. The first is the baseline.
            dataset: The dataset's name. Defaults to that of the first run.
            split: The split's name. Defaults to `dev`, `test` or the first split.
            positive: The label whose probability measures polarity. Inferred by default.
            wait: A function that waits for a job and returns it. By default, waits silently.

        Returns:
            The analysis. Print it, or read its `facts`.

        Raises:
            UserError: No run is given, a run is unknown or has no model, the positive label is
                ambiguous, or the job fails.
        """
        from workbench.corpus.bias import request_bias

        return Analysis.from_job(self, request_bias(self, runs, dataset, split, positive), wait)

    def transform(
        self,
        source: str,
        name: str,
        notify: Callable[[str], None] = warn,
        progress: Callable[[float, str], None] = lambda fraction, phase: None,
        **options: Any,
    ) -> Dataset:
        """Create a dataset by joining, filtering, rewriting or splitting another.

        Args:
            source: The name of the source dataset.
            name: The name of the new dataset.
            notify: Called with each note for the user. Defaults to `warnings.warn`.
            progress: Called with the completed fraction and the name of the current phase.
            **options: The options of `workbench data transform`, with `_` for `-`.

        Returns:
            The new dataset.

        Raises:
            UserError: `source` is unknown, or `name` or an option is invalid.
        """
        from workbench.corpus.transform import TransformOptions, transform_dataset

        config = build_config(TransformOptions, "transform", options)
        return transform_dataset(self, source, name, config, notify, progress)

    def generation(self, source: str, **options: Any) -> "Generation":
        """Plan a call of `generate` without running it.

        Args:
            source: The name of the source dataset.
            **options: The options of `workbench data generate`, with `_` for `-`.

        Returns:
            The plan. Its `estimate()` returns the token counts and the cost.

        Raises:
            UserError: `source` is unknown, or an option is invalid.
        """
        from workbench.corpus.generation.job import plan_generation

        return plan_generation(self, source, options)

    def generate(self, source: str, name: str, **options: Any) -> Dataset:
        """Rewrite each row with a language model, and wait for the result.

        Args:
            source: The name of the source dataset.
            name: The name of the new dataset.
            **options: The options of `workbench data generate`, with `_` for `-`.

        Returns:
            The new dataset.

        Raises:
            UserError: `source` is unknown, an option is invalid, or the job fails.
        """
        job = self.generation(source, **options).submit(self, name)
        require_success(self.queue.wait(job.id))
        return self.dataset(name)

    def compare(
        self,
        *runs: str,
        dataset: str | None = None,
        split: str | None = None,
        metric: str | None = None,
        wait: Waiter | None = None,
    ) -> Report:
        """Compare runs on one split, with significance tests. Missing predictions are computed.

        Args:
            *runs: The names of two or more runs. The first is the baseline.
            dataset: The dataset's name. Required if the runs have different datasets.
            split: The split's name. Defaults to the runs' dev split, and is required if their
                dev splits differ.
            metric: The metric, such as `macro_f1`. Defaults to the task's primary metric.
            wait: A function that waits for a job and returns it. By default, waits silently.

        Returns:
            The comparison report.

        Raises:
            UserError: There are fewer than two distinct runs, a name is unknown, the runs are
                not comparable, or a prediction job fails.
        """
        selected_runs = [self.run(name) for name in runs]
        data_split = select_shared_split(self, selected_runs, dataset, split)
        if metric in FPR_BY_METRIC:
            # Raise for an ambiguous positive label before any prediction job starts.
            compare_runs(self, selected_runs, data_split, metric)
        for run in selected_runs:
            run.get_current_predictions(data_split, wait)
        return Report([compare_runs(self, selected_runs, data_split, metric)])

    def run_study(
        self,
        recipe: str | Path,
        *,
        name: str | None = None,
        scale: str | None = None,
        datasets: Sequence[str] = (),
    ) -> Study:
        """Queue the missing or changed steps of a study, without waiting for them.

        Args:
            recipe: A TOML file, the name of a study, or the name of a built-in recipe.
            name: The study's name. Defaults to the recipe's name with the scale.
            scale: One of the recipe's scales, such as `quick`. Defaults to `paper`.
            datasets: Datasets to use instead of the recipe's. `NAME=OTHER` replaces one of them.

        Returns:
            The study. Call its `wait()` to block until its jobs end.

        Raises:
            UserError: The recipe is unknown or invalid.
        """
        from workbench.studies.launch import launch_study, plan_study
        from workbench.studies.recipe_source import find_recipe_source

        source = find_recipe_source(self, recipe, name=name, scale=scale, datasets=datasets)
        return launch_study(self, source, plan_study(self, source))

    def study(self, name: str) -> Study:
        """Look up a study.

        Args:
            name: The study's name.

        Returns:
            The study.

        Raises:
            UserError: No study has this name.
        """
        return find_study(self, name)

    def studies(self) -> list[Study]:
        """List the studies.

        Returns:
            All studies in the workspace.
        """
        return list_studies(self)

    def disk(self) -> list[DiskItem]:
        """Measure disk usage.

        Returns:
            The `kind`, `name` and `bytes` of each run, study, dataset, graph and other directory,
            largest first.
        """
        return measure_disk_usage(self)

    def clean(self, *, failed: bool = False, dry_run: bool = False) -> list[DiskItem]:
        """Delete caches and unused files. Corrections and the files that runs need are kept.

        Args:
            failed: Whether to also delete the current user's runs that ended with no model.
            dry_run: Whether to only list the items, and delete nothing.

        Returns:
            The `kind`, `name` and `bytes` of each item that was, or would be, deleted.
        """
        return clean_workspace(self, failed=failed, dry_run=dry_run)

    def back_up(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the workspace to an archive, which `workbench restore` can read.

        Args:
            path: A `.tar` or `.tar.gz` file.
            overwrite: Whether to replace an existing file.

        Raises:
            UserError: The workspace does not exist, or `path` has another suffix, exists without
                `overwrite`, or is inside a workspace.
        """
        from workbench.upkeep.backup import create_backup

        self.check_exists()
        create_backup(self.root, Path(path).expanduser(), overwrite=overwrite)
