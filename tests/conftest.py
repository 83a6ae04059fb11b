import atexit
import json
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import pytest

from jobs.garbage_collection import reduce_garbage_collection
from tests import forking

reduce_garbage_collection()

# One thread per process: the models are tiny, and tests run in parallel.
os.environ["OMP_NUM_THREADS"] = "1"
# The hub's HTTP client raises OverflowError on a timeout that `epoll` cannot represent.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 3600:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "3600"
os.environ["XDG_STATE_HOME"] = os.environ["XDG_CONFIG_HOME"] = tempfile.mkdtemp(prefix="tests-")
atexit.register(shutil.rmtree, os.environ["XDG_STATE_HOME"], ignore_errors=True)

WORD_BY_LABEL = {"good": "fine", "bad": "dull", "odd": "weird"}
# These tests check process management, so their workers start without the fork server.
UNFORKED_TESTS = (
    "jobs/",
    "faults/",
    "manual/",
    "test_install",
    "test_main_loop",
    "test_distributed_runs",
)


def pytest_addoption(parser):
    parser.addoption(
        "--kills",
        type=int,
        default=8,
        help="Number of SIGKILLs in the fault suite; use 200 for a long run",
    )
    parser.addoption("--fault-seed", type=int, default=0)


def stop_jobs(directory):
    """Kill the supervisor and the jobs of every queue under `directory`."""
    from tests.jobs.harness import QueueHarness

    for database in directory.rglob("jobs.db"):
        QueueHarness(database.parent).close()


@pytest.fixture(scope="session")
def forks():
    """The environment variables that make job workers run as forks of a preloaded server."""
    server = forking.run_server("tests.forking", forking.WORKER_SITECUSTOMIZE, lambda _: {})
    with server as (_, variables):
        yield variables


@pytest.fixture
def working_directory(tmp_path, monkeypatch, request):
    """An empty working directory. The jobs of its workspaces are killed at teardown."""
    if not any(part in request.node.nodeid for part in UNFORKED_TESTS):
        for name, value in request.getfixturevalue("forks").items():
            monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    stop_jobs(tmp_path)


@pytest.fixture
def workspace(working_directory):
    from workbench import Workspace

    return Workspace.open()


@pytest.fixture
def jsonl(working_directory):
    """A function that writes rows (dicts or (text, label) pairs) as JSONL and returns the path."""

    def write_rows(rows, name="rows.jsonl"):
        rows = [r if isinstance(r, dict) else {"text": r[0], "label": r[1]} for r in rows]
        (working_directory / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return working_directory / name

    return write_rows


@pytest.fixture(scope="session")
def trained_once(tmp_path_factory):
    import pyarrow as pa

    from workbench import Workspace

    def build_rows(numbers):
        return [
            {"text": f"a {word} film, take {number}", "label": label}
            for number in numbers
            for label, word in WORD_BY_LABEL.items()
        ]

    train = build_rows(range(30))
    for row in train[0:9:3]:
        row["label"] = "bad"
    splits = {"train": train, "dev": build_rows(range(30, 35)), "test": build_rows(range(35, 40))}
    directory = tmp_path_factory.mktemp("trained")
    workspace = Workspace.open(directory / ".workbench")
    films = workspace.import_data({k: pa.Table.from_pylist(v) for k, v in splits.items()}, "films")
    try:
        workspace.train("films", "ngram").get_current_predictions(films.split())
    finally:
        stop_jobs(directory)
    return workspace.root


@pytest.fixture
def trained(trained_once, working_directory):
    """A workspace with `films` and the run `ngram-1`. Training rows 0, 3 and 6 are mislabelled."""
    from workbench import Workspace

    shutil.copytree(trained_once, Path(".workbench"))
    return Workspace.open()


@pytest.fixture(scope="session")
def tiny_base(tmp_path_factory):
    """A cached `tiny.write_base_model`, which returns the directory of a random base model."""
    from tests import tiny

    @cache
    def get_base_model(*arguments, **options):
        return tiny.write_base_model(tmp_path_factory.mktemp("base"), *arguments, **options)

    return get_base_model
