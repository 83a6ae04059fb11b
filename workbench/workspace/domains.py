"""A dataset's domain column, which the audit and threshold calibration hold out."""

from jobs.errors import make_choice_error
from workbench.data.columns import normalize_column_name
from workbench.data.examples import Positions
from workbench.models.contract import Config
from workbench.models.threshold import NO_DOMAIN, ThresholdOptions
from workbench.workspace.concatenated_splits import ConcatenatedSplits
from workbench.workspace.dataset import Dataset

DOMAIN_NAMES = ("domain", "source", "topic", "genre", "category")


def find_default_domain_column(dataset: Dataset) -> str | None:
    """Return the first column, other than the labels', that has one of `DOMAIN_NAMES`."""
    names = [
        name
        for name in dataset.split().table.column_names
        if name != dataset.manifest.columns.label
    ]
    return next(
        (
            name
            for domain_name in DOMAIN_NAMES
            for name in names
            if normalize_column_name(name) == domain_name
        ),
        None,
    )


def find_calibration_column(splits: ConcatenatedSplits, config: Config) -> str | None:
    """Find the column whose values are held out to calibrate a model's threshold.

    Args:
        splits: The training splits.
        config: The model's options.

    Returns:
        The column's name, or None if there is none or the model is not calibrated.

    Raises:
        UserError: The option `domain` names a column that `splits` lacks.
    """
    if not isinstance(config, ThresholdOptions) or config.domain == NO_DOMAIN:
        return None
    if config.domain and config.domain not in splits.column_names:
        raise make_choice_error(
            "column for domain named", config.domain, [*splits.column_names, NO_DOMAIN]
        )
    if not config.fpr:
        return None
    column = config.domain or find_default_domain_column(splits.dataset)
    return column if column in splits.column_names else None


def read_domains(splits: ConcatenatedSplits, rows: Positions, config: Config) -> Positions | None:
    """Read the value of `Fitting.domains`.

    Args:
        splits: The training splits.
        rows: The indices of the fitted rows in `splits`.
        config: The model's options.

    Returns:
        The domain number of each of `rows`, or None without a calibration column.
    """
    column = find_calibration_column(splits, config)
    return None if column is None else splits.encode_column(column)[1][rows]
