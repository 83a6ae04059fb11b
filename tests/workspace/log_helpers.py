"""Helpers for the tests of the correction log."""

from workbench.workspace.corrections.entries import Change
from workbench.workspace.corrections.log import CorrectionLog


def get_row_changes(log: CorrectionLog) -> dict[int, Change]:
    """Return the merged change of each row that has an active entry, by row id."""
    return {row_id: log.get_row_change(row_id) for row_id in log.get_changed_row_ids().tolist()}
