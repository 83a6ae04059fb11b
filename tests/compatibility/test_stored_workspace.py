"""A workspace that release 0.4.0 wrote opens whole, with its runs and its queued jobs."""

import json
import pkgutil
from dataclasses import asdict
from pathlib import Path

import pytest

from screens.navigation import NavigationState

# What each stored run predicted and scored in release 0.4.0.
EXPECTED_RUNS = json.loads(Path(__file__).with_name("run-predictions.json").read_text())
STORED_TARGETS = [
    "jobs.command:run",
    "workbench.annotation.screening:job",
    "workbench.corpus.audit:job",
    "workbench.corpus.bias:job",
    "workbench.corpus.generation.job:generate_job",
    "workbench.corpus.profile:job",
    "workbench.studies.steps.generating:job",
    "workbench.studies.steps.pretraining:job",
    "workbench.studies.steps.profiling:job",
    "workbench.studies.steps.training:job",
    "workbench.studies.steps.tuning:job",
    "workbench.training.fetching:fetch",
    "workbench.workspace.fitting:predict_job",
    "workbench.workspace.fitting:train_job",
    "workbench.workspace.graphs:import_job",
    "workbench.workspace.imports:enter_job",
    "workbench.workspace.imports:import_job",
]


def get_target_names(record):
    """Return the `target`, `on_done` and `fetch` names of a job record."""
    names = [record["target"], record["on_done"], *(name for name, _ in record["fetch"])]
    return [name for name in names if name]


def approximate(value):
    """Return a JSON value whose floats compare with a tolerance for other processors."""
    if isinstance(value, dict):
        return {key: approximate(item) for key, item in value.items()}
    if isinstance(value, list):
        return [approximate(item) for item in value]
    if isinstance(value, float):
        return pytest.approx(value, rel=1e-3, abs=1e-3)
    return value


def test_archive_holds_every_stored_target(stored_jobs):
    names = {name for record in stored_jobs for name in get_target_names(record)}
    assert sorted(names) == STORED_TARGETS


def test_every_job_is_listed(paused_workspace, stored_jobs):
    keys = ("id", "name", "kind", "state", "folder", "payload")
    actual = [[getattr(job, key) for key in keys] for job in paused_workspace.jobs()]
    # The two fixtures are extracted to different directories, so payloads compare by their keys.
    assert [[*values, payload.keys()] for *values, payload in actual] == [
        [*(record[key] for key in keys[:-1]), record["payload"].keys()] for record in stored_jobs
    ]


def test_every_target_resolves_after_migration(paused_workspace):
    resolve_target = pkgutil.resolve_name("jobs.targets:resolve_target")
    names = {name for job in paused_workspace.jobs() for name in get_target_names(vars(job))}
    assert len(names) == len(STORED_TARGETS)
    assert [name for name in names if not callable(resolve_target(name))] == []


@pytest.mark.parametrize("name", EXPECTED_RUNS)
def test_stored_run_predicts_as_in_its_release(paused_workspace, name):
    expected = EXPECTED_RUNS[name]
    run = paused_workspace.run(name)
    assert run.predict(expected["texts"]) == approximate(expected["predictions"])
    if "metrics" in expected:
        metrics = run.evaluate(paused_workspace.dataset(expected["dataset"]).split("dev")).metrics
        assert {key: metrics[key] for key in expected["metrics"]} == approximate(
            expected["metrics"]
        )


def test_stored_corrections_apply(paused_workspace):
    split = paused_workspace.dataset("films").split("train")
    assert split.row(0).labels == ("positive",)  # corrected, then undone
    assert (split.row(1).note, split.row(1).flagged) == ("checked", True)
    assert split.row(2).excluded
    assert split.row(3).text == "a very dull film"
    assert split.row(4).labels == ("negative",)
    assert paused_workspace.dataset("entities").split("train").row(0).spans == ((0, 3, "place"),)


def test_stored_study_reports(paused_workspace):
    report = paused_workspace.study("finished").report().to_json()
    assert [(pair["a"], pair["b"]) for pair in report["comparisons"]] == [("a", "b")]
    assert [fit["arm"] for fit in report["fits"]][:4] == ["a", "a", "b", "b"]


def test_queued_jobs_finish_after_unpausing(resumed_workspace, stored_jobs):
    jobs = {job.id: job for job in resumed_workspace.jobs()}
    assert [(job.name, job.error) for job in jobs.values() if job.state == "failed"] == []
    finished_targets = {
        name
        for record in stored_jobs
        if record["state"] == "queued" and jobs[record["id"]].state == "done"
        for name in get_target_names(record)
    }
    assert set(STORED_TARGETS) - finished_targets == {
        "workbench.corpus.generation.job:generate_job",
        "workbench.studies.steps.generating:job",
        "workbench.studies.steps.pretraining:job",
        "workbench.training.fetching:fetch",
    }
    assert resumed_workspace.study("queued").states().keys() == {"done"}
    assert len(resumed_workspace.dataset("imported").split()) == 6
    assert resumed_workspace.graph("imported").metadata["triples"] == 10


def test_cancelled_run_resumes_from_its_checkpoint(resumed_workspace):
    job = resumed_workspace.run("checkpointed").job
    assert job.state == "done", job.error


def test_stored_navigation_state_loads(paused_workspace, monkeypatch):
    monkeypatch.setenv("WORKBENCH_ANNOTATOR", "root")
    stored = json.loads((paused_workspace.root / "place-root.json").read_text())
    assert stored.items() <= asdict(NavigationState.load(paused_workspace.root)).items()
