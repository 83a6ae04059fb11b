import pytest

from tests import tiny
from workbench.training.fitting import Fitting
from workbench.training.settings import Settings


@pytest.fixture
def fit(tiny_base, tmp_path_factory):
    """Return a function that trains a tiny transformer and stores its reporter in `reported`."""

    def fit_model(
        kind="single",
        *,
        base=None,
        directory=None,
        make_validators=(),
        fitting_options=None,
        row_count=48,
        **settings,
    ):
        task, train = tiny.generate_examples(kind, row_count)
        fitted = tiny.build_transformer(base or tiny_base(), task)
        fitting_options = {"report": tiny.RecordingReporter(), **(fitting_options or {})}
        fitted.reported = fitting_options["report"]
        fitted.fit(
            fitted.objective.encode(train),
            Settings(**{"epochs": 2, "batch_size": 8, "lr": 3e-3, "precision": "fp32", **settings}),
            Fitting(directory=directory or tmp_path_factory.mktemp("run"), **fitting_options),
            make_validators(fitted) if make_validators else (),
        )
        return fitted

    return fit_model
