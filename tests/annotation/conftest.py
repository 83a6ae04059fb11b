import pytest

from workbench import Workspace
from workbench.workspace.corrections.entries import ANNOTATOR_VARIABLE


@pytest.fixture
def open_as_annotator(monkeypatch):
    """Return a function that opens the dataset `name` as `annotator`."""

    def open_dataset(annotator, name="films", root=None):
        monkeypatch.setenv(ANNOTATOR_VARIABLE, annotator)
        return Workspace.open(root).dataset(name)

    return open_dataset
