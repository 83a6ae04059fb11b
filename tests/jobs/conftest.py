import pytest

from tests.jobs.harness import PROJECT_ROOT, QueueHarness


@pytest.fixture
def queue(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PROJECT_ROOT))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    harness = QueueHarness(tmp_path / "workspace")
    yield harness
    harness.close()
