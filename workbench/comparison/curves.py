"""Training curves, averaged over an arm's fits."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from jobs.curves import History
from workbench.comparison.comparison import Arm

MAX_AVERAGED_FITS = 10
Curve = tuple[NDArray[np.float64], NDArray[np.float64]]


def load_arm_curves(arm: Arm) -> dict[str, Curve]:
    """Return the mean curves of the arm's first `MAX_AVERAGED_FITS` fits, by name."""
    return load_mean_curves([fit.events for fit in arm.fits[:MAX_AVERAGED_FITS] if fit.events])


def load_mean_curves(events: Sequence[Path]) -> dict[str, Curve]:
    """Return each curve's mean over the event logs `events`, at the steps of the longest."""
    histories = [History(path) for path in events]
    curves_by_name: dict[str, list[Curve]] = {}
    for history in histories:
        history.poll()
        for name, (steps, values) in history.curves.items():
            if len(steps):
                curves_by_name.setdefault(name, []).append(
                    (np.array(steps, float), np.array(values))
                )
    return {name: _average_curves(curves) for name, curves in curves_by_name.items()}


def _average_curves(curves: list[Curve]) -> Curve:
    steps = max((steps for steps, _ in curves), key=lambda curve_steps: curve_steps[-1])
    reached = np.array([steps <= curve_steps[-1] for curve_steps, _ in curves])
    values = np.array([np.interp(steps, *curve) for curve in curves])
    return steps, np.where(reached, values, 0).sum(axis=0) / reached.sum(axis=0)
