"""The registry of step kinds. To add one, write a `plan` function and list it in `KINDS`."""

from collections.abc import Callable
from typing import Any

from workbench.studies.steps import filtering, generating, pretraining, profiling, training, tuning
from workbench.studies.steps.base import ArmPlan

# Each function takes the arm's plan so far, the step's table and the table's key in the recipe,
# and returns the updated plan.
KINDS: dict[str, Callable[[ArmPlan, dict[str, Any], str], ArmPlan]] = {
    "filter": filtering.plan,
    "generate": generating.plan,
    "profile": profiling.plan,
    "pretrain": pretraining.plan,
    "tune": tuning.plan,
    "train": training.plan,
}
