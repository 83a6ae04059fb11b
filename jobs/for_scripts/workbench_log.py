"""Log metrics to workbench's Jobs screen, from any script that `workbench jobs run` starts.

    from workbench_log import log
    log(step, loss=0.31, dev_accuracy=0.9, progress=step / steps)

    from workbench_log import Callback
    Trainer(..., callbacks=[Callback()])

This file needs only the standard library of Python 3.8, and can be copied beside a script.
Outside a job it does nothing, and in a distributed one only the first process logs.
"""

from __future__ import annotations

import atexit
import json
import os
import threading
from contextlib import suppress
from typing import Any

FLUSH_SECONDS = 0.2
_IGNORED_SUFFIXES = (
    "epoch",
    "_runtime",
    "_per_second",
    "total_flos",
    "train_loss",
    "preparation_time",
)

_lock = threading.Lock()
_pending_lines: list[str] = []
_latest = {"step": 0, "progress": 0.0}


def log(step: int | None = None, progress: float | None = None, **values: Any) -> None:
    """Log metrics for one step.

    Args:
        step: The step number. By default, the previous step plus one.
        progress: The fraction of the job that is done, from 0 to 1.
        **values: Metrics by name, as numbers or one-element tensors.
    """
    if not os.environ.get("WORKBENCH_EVENTS") or os.environ.get("RANK", "0") != "0":
        return
    metrics = {name: float(value) for name, value in values.items()}
    with _lock:
        _latest["step"] = _latest["step"] + 1 if step is None else int(step)
        if progress is not None:
            _latest["progress"] = min(1.0, max(0.0, float(progress)))
        if not _pending_lines:
            timer = threading.Timer(FLUSH_SECONDS, _flush)
            timer.daemon = True
            timer.start()
        _pending_lines.append(json.dumps({"step": _latest["step"], "metrics": metrics}))


@atexit.register
def _flush() -> None:
    with _lock:
        if _pending_lines:
            _pending_lines.append(json.dumps({"progress": [_latest["progress"], "", None]}))
            # A full disk must not end the script.
            with suppress(OSError), open(os.environ["WORKBENCH_EVENTS"], "a") as file:  # noqa: PTH123
                file.write("\n" + "\n".join(_pending_lines) + "\n")
            _pending_lines.clear()


def __getattr__(name: str) -> Any:
    """Create `Callback` on first use, so that `log` works without transformers."""
    if name != "Callback":
        raise AttributeError(name)
    from transformers import TrainerCallback

    class Callback(TrainerCallback):
        """Forwards the logs of a `transformers.Trainer` to `log`."""

        def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
            values = {
                "lr" if key == "learning_rate" else key.replace("eval_", "dev_", 1): value
                for key, value in (kwargs.get("logs") or {}).items()
                if isinstance(value, (int, float)) and not key.endswith(_IGNORED_SUFFIXES)
            }
            if state.is_world_process_zero:
                log(state.global_step, state.global_step / max(state.max_steps, 1), **values)

    return Callback
