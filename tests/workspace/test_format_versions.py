"""`formats/N.tar.xz` is a workspace written by the release that used format version N."""

import tarfile
from pathlib import Path

import pytest

from workbench import Workspace


@pytest.mark.parametrize(
    "archive_path",
    sorted((Path(__file__).parent / "formats").iterdir()),
    ids=lambda path: path.name,
)
def test_a_workspace_of_each_released_format_opens_with_all_its_data(
    working_directory, archive_path
):
    with tarfile.open(archive_path) as archive:
        archive.extractall(working_directory, filter="data")
    workspace = Workspace.open()
    films = workspace.dataset("films")
    run = workspace.run("ngram-1")
    assert films.split().row(0).labels == ("bad",)
    assert run.evaluate(films.split("dev")).metrics["accuracy"] == 1
    assert run.predict(["a dull film"])[0]["labels"] == ["bad"]
    report = workspace.study("s").report().to_json()
    assert [
        (comparison["a"], comparison["b"], comparison["test"])
        for comparison in report["comparisons"]
    ] == [("a", "b", "corrected-t")]
    assert workspace.run_study("s").wait().states() == {"done": 4}
    assert workspace.retrain(run).wait().name == "ngram-2"
