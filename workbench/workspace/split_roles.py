"""Which splits of a dataset are for evaluation, and which one is for training."""

from pathlib import Path

from workbench.data.split_names import find_split_by_role, is_evaluation_name
from workbench.workspace.catalog import open_catalog
from workbench.workspace.manifest import DatasetManifest


def find_evaluation_splits(root: Path, manifest: DatasetManifest) -> set[str]:
    """Find the splits whose corrections change scores rather than models.

    Args:
        root: The workspace's directory.
        manifest: The dataset's manifest.

    Returns:
        The splits that have an evaluation name, or are the dev split of a fitted run.
    """
    query = """
        SELECT DISTINCT json_extract(spec, '$.dev') FROM runs
        WHERE json_extract(spec, '$.dataset.layout.name') = ?
        AND json_array_length(spec, '$.train') > 0
    """
    with open_catalog(root) as catalog:
        monitored = {name for (name,) in catalog.connection.execute(query, (manifest.name,))}
    return {name for name in manifest.splits if name in monitored or is_evaluation_name(name)}


def find_training_split(manifest: DatasetManifest, evaluation_splits: set[str]) -> str | None:
    """Find the split to correct by default.

    Args:
        manifest: The dataset's manifest.
        evaluation_splits: The result of `find_evaluation_splits`.

    Returns:
        `train`, or else the first split that is not for evaluation, or None if all are.
    """
    candidates = [name for name in manifest.splits if name not in evaluation_splits]
    return find_split_by_role(candidates, "train", None)
