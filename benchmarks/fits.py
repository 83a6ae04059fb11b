"""In-process model fitting, without a workspace or a job."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from workbench.data.examples import Examples, Task
from workbench.models import registry
from workbench.training.fitting import Fitting, NullReporter, retain_freed_memory


class NotePrinter(NullReporter):
    """A reporter that prints notes and discards progress and metrics."""

    def note(self, text: str, *, warning: bool = False) -> None:
        print(text, flush=True)


def fit_model(name: str, options: dict, task: Task, rows: Examples, cache: Path | None = None):
    retain_freed_memory()
    config = registry.build_model_config(name, options)
    model = registry.get_configured_class(name, config)(config, task)
    threads = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count())
    with TemporaryDirectory() as directory:
        model.fit(rows, Fitting(NotePrinter(), Path(directory), threads=threads, cache=cache))
    return model
