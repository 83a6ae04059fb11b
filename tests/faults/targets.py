"""A training target that spends about half its time saving, so that kills interrupt checkpoints."""

from workbench.training import checkpoints
from workbench.workspace.run_jobs import train_job


def train(context):
    checkpoints.MIN_INTERVAL_SECONDS = 0
    checkpoints.SAVE_TIME_FRACTION = 1
    return train_job(context)
